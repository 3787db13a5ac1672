"""Products of two computed tensors, and convolutions with computed weights."""

import numpy as np
import pytest
from onnx_models import assert_close, load, parse, random

from dwplan.graph.ops import products, views
from dwplan.spec.slots import Slot

TYPES = {"e": "float16", "f": "float", "d": "double", "i": "int32"}


def model_of(a, b, body="y = MatMul(a, b)", n_threads=2):
    """Every axis of the two inputs may have any size."""
    a, b = (
        f"{TYPES[x.dtype.char]}[{', '.join(f'{name}{axis}' for axis in range(x.ndim))}] {name}"
        for name, x in (("a", a), ("b", b))
    )
    return load(parse(f"({a}, {b}) => (y) {{ {body} }}"), n_threads)


def run(a, b, **options):
    return model_of(a, b, **options).run({"a": a, "b": b})["y"]


def steps_of(a, b, **options):
    return model_of(a, b, **options).describe({"a": a.shape, "b": b.shape})


def whole(*shape, seed=0, dtype="f"):
    """Small integers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("depth", [1, 6, 7, 64])
def test_every_way_of_filling_panels(depth, dtype):
    a = whole(3, 9, depth, dtype=dtype)
    model = model_of(a, a)
    for outputs in [*range(1, 36), 47, 48, 49, 63, 64, 65, 80, 97, 127, 130, 200]:
        b = whole(3, depth, outputs, seed=outputs, dtype=dtype)
        np.testing.assert_array_equal(model.run({"a": a, "b": b})["y"], a @ b, strict=True)


SHAPES = [
    ((5,), (5,)),
    ((5,), (2, 3, 5, 4)),
    ((2, 3, 4, 5), (5,)),
    ((4, 5), (3, 5, 20)),
    ((3, 4, 5), (5, 20)),
    ((3, 1, 4, 5), (1, 2, 5, 6)),
    ((3, 1, 4, 5), (3, 2, 5, 6)),
    ((3, 2, 4, 5), (3, 1, 5, 6)),
    ((2, 1, 3, 1, 2, 4, 5), (2, 3, 1, 2, 2, 5, 17)),
    ((5000, 2, 2), (5000, 2, 2)),
    ((2, 20_001), (20_001, 3)),
    ((3, 0), (0, 4)),
    ((3, 4), (4, 0)),
    ((0, 3, 4), (1, 4, 2)),
]


@pytest.mark.parametrize("dtype", "efdi")
@pytest.mark.parametrize(("first", "second"), SHAPES)
def test_vectors_and_stacks(first, second, dtype):
    a, b = whole(*first, dtype=dtype), whole(*second, seed=1, dtype=dtype)
    expected = np.asarray(a.astype("d") @ b.astype("d")).astype(dtype)
    np.testing.assert_array_equal(run(a, b), expected, strict=True)


@pytest.mark.parametrize(("first", "second"), SHAPES[:9])
def test_work_that_goes_in_parts(first, second, monkeypatch):
    monkeypatch.setattr(products, "_SPARE_BYTES", 0)
    monkeypatch.setattr(products, "_PRODUCTS_PER_CALL", 3)
    for dtype in "fi":
        a, b = whole(*first, dtype=dtype), whole(*second, seed=1, dtype=dtype)
        np.testing.assert_array_equal(run(a, b), a @ b)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((10**6, 1, 1), (10**6, 1, 1)),
        ((10**7,), (10**7,)),
        ((4, 1, 500, 500), (4, 1000, 500, 1)),
        ((1000, 1, 500), (500, 500)),
    ],
)
def test_steps_and_memory_are_bounded(first, second):
    a, b = (np.broadcast_to(np.float32(0), shape) for shape in (first, second))
    text = steps_of(a, b)
    program = next(line for line in text.splitlines() if "of buffers" in line).split()
    assert "NumPy" not in text
    assert int(program[1].replace(",", "")) < 700
    assert program[-3] != "GiB"
    assert program[-3] != "MiB" or float(program[-4]) < 20


def test_a_large_matrix_is_packed_once_for_a_batch_of_rows():
    assert "slices" not in steps_of(np.empty((256, 4096), "f"), np.empty((4096, 256), "f"))


def test_a_long_sum_keeps_its_accuracy():
    a = np.full(2_000_001, 0.1, "f")
    np.testing.assert_allclose(run(a, a), a.astype("d") @ a.astype("d"), rtol=5e-4)


@pytest.mark.parametrize("outputs", [3, 8, 20, 70])
def test_bits_depend_on_neither_threads_nor_batch_nor_strides(outputs):
    a, b = random(3, 2, 150, 96), random(3, 2, 96, outputs, seed=1)
    y = run(a, b, n_threads=1)
    np.testing.assert_array_equal(run(a, b), y)
    np.testing.assert_array_equal(run(a[1:2], b[1:2]), y[1:2])
    np.testing.assert_array_equal(run(a[1, 1, 7:8], b[1, 1]), y[1, 1, 7:8])
    turned = "c = Transpose(a) d = Transpose(b) y = MatMul(c, d)"
    np.testing.assert_array_equal(run(a.T.copy(), b.T.copy(), body=turned), y)


@pytest.mark.parametrize("outputs", [3, 8, 20])
def test_special_values_are_those_of_a_plain_sum(outputs):
    a, b = whole(2, 30, 32), whole(2, 32, outputs, seed=1)
    a[0, 1, 2], a[1, 3, 4], b[0, 5, 0], b[1, 6, -1] = np.inf, np.nan, -np.inf, np.inf
    a[0, 7], b[0, :, 1] = 1, 2.0**-140
    with np.errstate(invalid="ignore"):
        expected = (a[..., None] * b[:, None]).sum(axis=2)
    np.testing.assert_array_equal(run(a, b), expected)


@pytest.mark.parametrize("dtype", "efd")
@pytest.mark.parametrize(("groups", "kernel"), [(1, (3, 3)), (1, (1, 1)), (2, (3,)), (32, (3, 3))])
def test_a_convolution_with_computed_weights_is_a_layer(groups, kernel, dtype):
    x = random(2, 32, *(12,) * len(kernel), dtype=dtype)
    weights = random(32, 32 // groups, *kernel, seed=1, dtype=dtype)
    body = f"y = Conv<group={groups}>(a, b)"
    constant = load(parse(f"({TYPES[dtype]}{list(x.shape)} a) => (y) {{ {body} }}", b=weights))
    assert_close(run(x, weights, body=body), constant.run(x)["y"], 1e-3 if dtype == "e" else 1e-5)
    text = steps_of(x, weights, body=body)
    assert "pack weights" in text
    assert "winograd" not in text


def test_a_reshape_that_copies_keeps_the_order_of_memory():
    def strides(x, shape):
        slots = (Slot.new(shape, x.dtype, order) for order in views._orders_for_copy(x, shape))
        return next(y for y in slots if y.reshaped(x.shape)).strides

    heads = Slot.new((2, 4, 10, 8), np.dtype("f")).transpose((0, 2, 1, 3))
    assert strides(heads, (2, 10, 32)) == (1280, 128, 4)
    patches = Slot.new((4, 6, 8), np.dtype("f")).transpose((2, 1, 0))
    assert strides(patches, (16, 3, 2, 2)) == (12, 4, 384, 192)
