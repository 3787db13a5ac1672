"""Elementwise programs and copies."""

import inspect

import numpy as np
import pytest
from step_runs import FLOATS, random_floats, result_in_any_layout, run
from support import assert_same_bits, poisoned

from dwplan.planner.job import Opcode
from dwplan.planner.steps import map_steps
from dwplan.planner.steps.compiler import compiled
from dwplan.spec.expression import FUNCTIONS, Operand, apply, evaluate
from dwplan.spec.slots import Slot

pytestmark = pytest.mark.kernels

X, A, B = map(Operand, range(3))
COMPILED = [name for name in FUNCTIONS if name in Opcode.__members__]
# These equal NumPy's float32. Every other function is held to a tolerance.
UNARY = ["negative", "absolute", "floor", "ceil", "round", "nan_to_zero", "sqrt"]
BINARY = ["add", "subtract", "multiply", "divide", "maximum", "minimum", "prelu"]
ABSOLUTE_ERRORS = {"exp": 2e-45, "sigmoid": 1e-38, "silu": 1e-36, "gelu": 2e-7}
SPECIAL = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1e-30, -1e-30, 3e38, -3e38, 2**23 + 1, -2])


def mapping(expression):
    def plan(*slots):
        *operands, y = slots
        return map_steps(expression, [x.broadcast_to(y.shape) for x in operands], y)

    return plan


def mapped(expression, *operands):
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    return run(mapping(expression), operands, poisoned(shape, np.float32))


def reference(expression, operands, dtype):
    with np.errstate(all="ignore"):
        return evaluate(expression, [x.astype(dtype) for x in operands], np.dtype(dtype))


def random_shape(rng):
    while True:
        shape = rng.choice([1, 2, 3, 4, 5, 8, 16, 21, 24, 58, 130, 2500], rng.integers(1, 5))
        if shape.prod() < 60_000:
            return tuple(shape.tolist())


def random_expression(rng, operands):
    """Later nodes draw on all earlier ones, so subtrees are shared."""
    nodes = [*map(Operand, range(operands)), 0.5, -2.0]
    products = set()
    for _ in range(rng.integers(1, 9)):
        function = str(rng.choice(UNARY + BINARY * 2))
        picks = [nodes[-1], nodes[rng.integers(len(nodes))]]
        if rng.random() < 0.3:
            picks[0] = nodes[rng.integers(len(nodes))]
        picks = picks[:: rng.choice([1, -1])][: 1 + (function in BINARY)]
        if function == "add" and products & set(picks):
            function = "subtract"  # a multiply-add is rounded once, and NumPy's twice
        if function == "divide":  # the maximum of 0 and -0 may be either
            picks[1] = apply("absolute", picks[1])
        nodes.append(apply(function, *picks))
        if function == "multiply":
            products.add(nodes[-1])
    return nodes[-1]


@pytest.mark.parametrize("seed", range(150))
def test_random_arithmetic_equals_numpy(seed):
    rng = np.random.default_rng(seed)
    shape, dtype = random_shape(rng), rng.choice(FLOATS)
    operands = [
        random_floats(rng, [size if rng.random() < 0.7 else 1 for size in shape])
        for _ in range(rng.choice([1, 2, 3, 8]))
    ]
    expression = random_expression(rng, len(operands))
    y = result_in_any_layout(rng, mapping(expression), operands, shape, dtype)
    with np.errstate(over="ignore"):
        expected = reference(expression, operands, np.float32).astype(dtype)
    np.testing.assert_array_equal(y, np.broadcast_to(expected, shape))


@pytest.mark.parametrize("seed", range(150))
def test_random_copies(seed):
    rng = np.random.default_rng(seed)
    shape, dtype = random_shape(rng), rng.choice(FLOATS)
    x = random_floats(rng, [size if rng.random() < 0.9 else 1 for size in shape])
    y = result_in_any_layout(rng, mapping(X), [x], shape, dtype, layouts=8)
    assert_same_bits(y, np.broadcast_to(x, shape).astype(dtype))


@pytest.mark.parametrize("types", ["ff", "ef", "fe"])
@pytest.mark.parametrize("ways", [2, 3, 4, 5, 21])
@pytest.mark.parametrize("length", [3, 12, 16, 58, 5000])
def test_interleaving_and_its_reverse(types, ways, length):
    rng = np.random.default_rng(0)
    for shape in (3, ways, length), (3, length, ways):
        x = rng.standard_normal(shape).astype(types[0]).swapaxes(1, 2)
        assert_same_bits(run(mapping(X), [x], poisoned(x.shape, types[1])), x.astype(types[1]))


def test_fills_and_scalars():
    rng = np.random.default_rng(0)
    assert (result_in_any_layout(rng, mapping(1.5), [], (3, 50, 7), np.float16) == 1.5).all()
    assert mapped(apply("add", X, 1.0), np.array(2, np.float32)) == 3


@pytest.mark.parametrize("function", UNARY + BINARY)
def test_special_values(function):
    operands = [SPECIAL[:, None], SPECIAL][: 1 + (function in BINARY)]
    expression = apply(function, *(X, A)[: len(operands)])
    expected = reference(expression, operands, np.float32)
    np.testing.assert_array_equal(mapped(expression, *operands), expected)


@pytest.mark.parametrize("function", COMPILED)
def test_every_compiled_function_is_accurate(function):
    sizes = np.concatenate([np.linspace(0, 10, 20_001), np.geomspace(1e-30, 120, 20_000), [88.7]])
    x = np.concatenate([sizes, -sizes, SPECIAL]).astype(np.float32)
    form, rng = FUNCTIONS[function], np.random.default_rng(0)
    count = form.nin if isinstance(form, np.ufunc) else len(inspect.signature(form).parameters)
    operands = [x, *(rng.permutation(x) for _ in range(count - 1))]
    expression = apply(function, *map(Operand, range(count)))
    exact = reference(expression, operands, np.float64)
    with np.errstate(over="ignore"):
        rounded = exact.astype(np.float32)
    exact = np.where(np.isinf(rounded), rounded, exact)
    absolute = ABSOLUTE_ERRORS.get(function, 0)
    if function in BINARY:  # a product or a quotient can underflow
        exact = rounded
    np.testing.assert_allclose(mapped(expression, *operands), exact, rtol=3e-7, atol=absolute)


def test_log_is_accurate_for_every_exponent():
    bits = np.arange(1, 0x7F800000, 4099, dtype=np.uint32)
    near_one = np.arange(0x3F800000 - 500, 0x3F800000 + 500, dtype=np.uint32)
    ends = [np.finfo(np.float32).max, np.finfo(np.float32).tiny, -1e-45]
    x = np.concatenate([bits.view("f"), near_one.view("f"), np.float32(ends), SPECIAL])
    exact = reference(apply("log", X), [x], np.float64)
    np.testing.assert_allclose(mapped(apply("log", X), x), exact, rtol=3e-7)


def test_pairs_and_shared_subtrees_take_one_instruction():
    affine = apply("add", B, apply("multiply", X, A))
    clip = apply("minimum", apply("maximum", affine, 0.0), 6.0)
    expression = apply("add", apply("multiply", X, B), apply("subtract", clip, affine))
    names = [Opcode(opcode).name for opcode in compiled(expression, 3).instructions[:, 0]]
    assert [name for name in names if name not in ("load", "save")] == [
        *("multiply_add", "clamp", "subtract", "add_product")
    ]
    operands = np.random.default_rng(0).integers(-4, 5, (3, 500)).astype(np.float32)
    operands[0, 0] = np.nan
    for tree in expression, clip:
        np.testing.assert_array_equal(mapped(tree, *operands), reference(tree, operands, "f"))


def test_what_is_declined():
    x = Slot.new((2,) * 5, np.dtype(np.float32))
    assert map_steps(X, [x], x)
    assert len(map_steps(X, [x.transpose(range(4, -1, -1))], x)) == 2
    wide = Slot.new((17,) * 5, x.dtype)  # too many steps for a fifth axis
    assert map_steps(X, [wide.transpose(range(4, -1, -1))], wide) is None
    assert map_steps(apply("power", X, 2.5), [x], x) is None
    for dtype in np.dtype(np.float64), np.dtype(np.int32), x.dtype.newbyteorder():
        assert map_steps(X, [Slot.new(x.shape, dtype)], x) is None
