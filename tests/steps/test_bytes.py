"""Steps on 8-bit tensors. Each must have the very bits of its formula in NumPy."""

import itertools
from functools import partial

import numpy as np
import pytest
from step_runs import result_in_any_layout, run
from support import assert_same_bits, poisoned

from dwplan import dequantize, quantize
from dwplan.planner.steps import (
    Rescaling,
    Taps,
    argmax_steps,
    map_steps,
    pool_steps,
    reduce_steps,
    resize_steps,
    table_steps,
)
from dwplan.spec.expression import Operand, apply, dequantized, evaluate, quantized
from dwplan.spec.problem import Axis
from dwplan.spec.slots import Slot

pytestmark = pytest.mark.kernels

BYTES = (np.uint8, np.int8)
X, A = Operand(0), Operand(1)


def random_bytes(rng, shape, dtype=None):
    return rng.integers(0, 256, shape, np.uint8).view(dtype or rng.choice(BYTES))


def random_shape(rng, rank=None):
    while True:
        shape = rng.choice([1, 2, 3, 4, 5, 16, 21, 35, 58, 130, 2500], rank or rng.integers(1, 5))
        if shape.prod() < 80_000:
            return tuple(shape.tolist())


def random_pair(rng, dtype):
    """Scales of a few bits make many ties."""
    scale = rng.choice([0.25, 0.5, rng.uniform(0.2, 0.6)])
    return float(np.float32(scale)), int(random_bytes(rng, 1, dtype)[0]) * (rng.random() < 0.8)


def random_rescaling(rng, x):
    """And the type of the result."""
    pair, dtype = random_pair(rng, x.dtype), rng.choice(BYTES)
    if rng.random() < 0.3:
        return Rescaling(*pair, *pair), x.dtype.type
    return Rescaling(*pair, *random_pair(rng, dtype)), dtype


def mapping(expression):
    return lambda *slots: map_steps(
        expression, [x.broadcast_to(slots[-1].shape) for x in slots[:-1]], slots[-1]
    )


@pytest.mark.parametrize("seed", range(40))
def test_quantize_and_dequantize(seed):
    rng = np.random.default_rng(seed)
    shape, dtype = random_shape(rng), rng.choice(BYTES)
    scale, zero = random_pair(rng, dtype)
    x = (rng.integers(-800, 800, shape) / 8).astype(np.float32)
    x.flat[:5] = [np.nan, np.inf, -np.inf, 3e9, -3e9]
    q = result_in_any_layout(rng, mapping(quantized(X, scale, float(zero))), [x], shape, dtype)
    assert_same_bits(q, quantize(x, scale, zero, dtype))
    plan = mapping(dequantized(X, scale, float(zero)))
    real = result_in_any_layout(rng, plan, [q], shape, np.float32)
    assert_same_bits(real, dequantize(q, scale, zero))


@pytest.mark.parametrize("seed", range(40))
def test_sums_and_products(seed):
    rng = np.random.default_rng(seed)
    shape, dtype, function = random_shape(rng), rng.choice(BYTES), ["add", "multiply"][seed % 2]
    inputs = [random_bytes(rng, [n if rng.random() < 0.8 else 1 for n in shape]) for _ in range(2)]
    pairs, (scale, zero) = [random_pair(rng, x.dtype) for x in inputs], random_pair(rng, dtype)
    terms = [dequantized(x, s, float(z)) for x, (s, z) in zip((X, A), pairs, strict=True)]
    plan = mapping(quantized(apply(function, *terms), scale, float(zero)))
    real = getattr(np, function)(*(dequantize(x, *p) for x, p in zip(inputs, pairs, strict=True)))
    expected = np.broadcast_to(quantize(real, scale, zero, dtype), shape)
    assert_same_bits(result_in_any_layout(rng, plan, inputs, shape, dtype), expected)


def test_what_only_resembles_a_conversion():
    x, real = np.arange(256, dtype=np.uint8), dequantized(X, 0.5, 3.0)
    halved = apply("nan_to_zero", apply("divide", X, 2.0))
    for expression in [
        apply("subtract", real, X),
        apply("multiply", real, real),
        apply("subtract", real, dequantized(X, 0.25, 3.0)),
        dequantized(X, 0.5, 2.5),
        apply("add", halved, 1.0),
        quantized(X, 2.0, 1.5),
        quantized(X, 2.0, -20.0),
    ]:
        expected = quantize(evaluate(expression, [np.float32(x)], np.dtype("f")), 1.0, 0, x.dtype)
        assert_same_bits(
            run(mapping(expression), [x], poisoned(256, x.dtype)), expected, expression
        )


def test_no_product_is_fused():
    x = np.arange(256, dtype=np.uint8)
    plan = mapping(apply("add", apply("multiply", X, 0.1), -7.3))
    expected = x * np.float32(0.1) + np.float32(-7.3)
    assert_same_bits(run(plan, [x], poisoned(256, np.float32)), expected)


@pytest.mark.parametrize("seed", range(80))
def test_copies_and_tables(seed):
    rng = np.random.default_rng(seed)
    shape, table = random_shape(rng), random_bytes(rng, 256)
    x = random_bytes(rng, [size if rng.random() < 0.9 else 1 for size in shape])
    y = result_in_any_layout(rng, mapping(X), [x], shape, x.dtype, layouts=6)
    assert_same_bits(y, np.broadcast_to(x, shape))
    z = result_in_any_layout(rng, lambda x, y: table_steps(table, x, y), [y], shape, table.dtype)
    assert_same_bits(z, table[y.view(np.uint8)])


@pytest.mark.parametrize("ways", [2, 3, 4, 5, 21])
@pytest.mark.parametrize("length", [3, 16, 31, 58, 5000])
def test_interleaving_and_its_reverse(ways, length):
    for shape in (3, ways, length), (3, length, ways):
        x = random_bytes(np.random.default_rng(0), shape).swapaxes(1, 2)
        assert_same_bits(run(mapping(X), [x], poisoned(x.shape, x.dtype)), x)


def test_fills_and_conversions_saturate():
    for value, expected in (2.5, 2), (-300.0, -128), (np.nan, 0):
        assert (run(mapping(value), [], poisoned((5, 70), np.int8)) == expected).all()
    x = np.uint8([0, 127, 128, 255])
    assert run(mapping(X), [x], poisoned(4, np.int8)).tolist() == [0, 127, 127, 127]


def requantized_mean(sums, counts, rescaling, dtype):
    factors = np.float32(rescaling.ratio / np.maximum(counts, 1))
    return quantize(sums.astype(np.float32) * factors, 1.0, rescaling.y_zero, dtype)


def requantized(q, rescaling, dtype):
    return quantize(dequantize(q, *rescaling[:2]), *rescaling[2:], dtype)


def windows(x, rows, columns, fill):
    pads = [(0, 0), *((axis.pad_before, axis.pad_after) for axis in (rows, columns)), (0, 0)]
    padded = np.pad(x, pads, constant_values=fill)
    view = np.lib.stride_tricks.sliding_window_view(padded, (rows.reach, columns.reach), (1, 2))
    return view[:, :: rows.stride, :: columns.stride, :, :: rows.dilation, :: columns.dilation]


@pytest.mark.parametrize("seed", range(90))
def test_pools(seed):
    rng = np.random.default_rng(seed)
    kind, axes = ["max", "mean", "mean_with_padding"][seed % 3], []
    for _ in range(2):
        kernel, stride, dilation = (int(rng.choice(n)) for n in ([1, 2, 3, 5, 35], [1, 2], [1, 2]))
        size = (kernel - 1) * dilation + int(rng.choice([1, 4, 13]))
        axes.append(Axis(size, kernel, stride, dilation, *rng.integers(0, 3, 2).tolist()))
    x = random_bytes(rng, (2, axes[0].size, axes[1].size, rng.choice([1, 3, 16, 24, 70])))
    rescaling, dtype = random_rescaling(rng, x)
    if kind == "max":
        tops = windows(x, *axes, np.iinfo(x.dtype).min).max((4, 5))
        expected = requantized(tops, rescaling, dtype)
    else:
        sums = windows(x.astype(int) - rescaling.x_zero, *axes, 0).sum((4, 5))
        counts = windows(np.ones_like(x[..., :1]), *axes, kind != "mean").sum((4, 5))
        expected = requantized_mean(sums, counts, rescaling, dtype)

    def plan(x, y):
        return pool_steps(x, y, *axes, kind, rescaling)

    assert_same_bits(result_in_any_layout(rng, plan, [x], expected.shape, dtype), expected)


@pytest.mark.parametrize("seed", range(45))
def test_reductions(seed):
    rng = np.random.default_rng(seed)
    x, function = random_bytes(rng, random_shape(rng, 3)), ["mean", "max", "min"][seed % 3]
    axes = tuple(rng.permutation(3)[: rng.integers(1, 3)].tolist())
    rescaling, dtype = random_rescaling(rng, x)
    if function == "mean":
        sums = (x.astype(int) - rescaling.x_zero).sum(axes, keepdims=True)
        expected = requantized_mean(sums, x.size // sums.size, rescaling, dtype)
    else:
        expected = requantized(getattr(x, function)(axes, keepdims=True), rescaling, dtype)

    def plan(x, y):
        return reduce_steps(x, y, function, rescaling)

    assert_same_bits(result_in_any_layout(rng, plan, [x], expected.shape, dtype), expected)


@pytest.mark.parametrize("seed", range(48))
def test_resizing(seed):
    rng = np.random.default_rng(seed)
    x, count = random_bytes(rng, (2, 9, 40, rng.choice([1, 3, 21, 70]))), [1, 2, 4, 18][seed % 4]
    rescaling, dtype = random_rescaling(rng, x)
    sums, taps = dequantize(x, *rescaling[:2]) / np.float32(rescaling.y_scale), {}
    for axis in 2, 1:
        indices = np.sort(rng.integers(0, x.shape[axis], (rng.choice([5, 37]), count)), axis=0)
        weights = rng.choice([0.1, 0.3], indices.shape) if count > 1 else np.ones(indices.shape)
        taps[axis] = Taps(indices, np.float32(weights))
        lines = np.moveaxis(sums, axis, -1)
        sums = sum(lines[..., i] * w for i, w in zip(indices.T, np.float32(weights).T, strict=True))
        sums = np.moveaxis(sums, -1, axis)

    def plan(x, y):
        return resize_steps(x, y, taps[1], taps[2], rescaling)

    y = result_in_any_layout(rng, plan, [x], sums.shape, dtype)
    assert_same_bits(y, quantize(sums, 1.0, rescaling.y_zero, dtype))


def test_bytes_without_a_rescaling_are_declined():
    x, y = (Slot.new((1, size, size, 8), np.dtype(np.uint8)) for size in (4, 1))
    assert reduce_steps(x, y, "sum") is None
    assert pool_steps(x, y, Axis(4, 4), Axis(4, 4), "mean") is None


@pytest.mark.parametrize("smallest", [False, True])
@pytest.mark.parametrize("prefers_last", [False, True])
def test_the_index_of_an_extreme_is_numpys(smallest, prefers_last):
    rng, search = np.random.default_rng(0), np.argmin if smallest else np.argmax
    cases = ((2, 40, 37, 21), 3), ((2, 3, 9, 50), 1), ((3, 1024), 1), ((1, 5), 0), ((300,), 0)
    for (shape, axis), dtype in itertools.product(cases, BYTES):
        x = random_bytes(rng, shape, dtype) | 7  # with many ties
        expected = search(np.flip(x, axis) if prefers_last else x, axis, keepdims=True)
        expected = shape[axis] - 1 - expected if prefers_last else expected
        plan = partial(argmax_steps, axis=axis, smallest=smallest, prefers_last=prefers_last)
        assert_same_bits(result_in_any_layout(rng, plan, [x], expected.shape, np.int64), expected)
