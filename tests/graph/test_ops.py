"""Ops at the edges of their ranges, both compiled (float32) and in NumPy (float64)."""

from fractions import Fraction
from math import ceil, floor

import numpy as np
import pytest
from onnx_models import Builder, load, random

both_paths = pytest.mark.parametrize("dtype", ["float32", "float64"])
LONG = 5_000_000


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda net, y: net.GlobalAveragePool(y), 1.125),
        (lambda net, y: net.AveragePool(y, kernel_shape=[LONG // 50], strides=[LONG // 50]), 1.125),
        (lambda net, y: net.ReduceMean(net.Mul(net.Softmax(y), 50000.0), [2]), 0.01),
    ],
    ids=["mean", "pool", "softmax"],
)
def test_long_sums_keep_their_accuracy(build, expected, dtype):
    net = Builder((1, 1, "n"), dtype=dtype)
    y = build(net, net.Conv("x", np.full((4, 1, 1), 1.125 / 1.1)))
    result = load(net.model(y)).run(np.full((1, 1, LONG), 1.1, dtype))[y]
    np.testing.assert_allclose(result, expected, rtol=2e-3 if dtype == "float16" else 1e-5)


ROUNDINGS = {
    "round_prefer_floor": lambda x: ceil(x - Fraction(1, 2)),
    "round_prefer_ceil": lambda x: floor(x + Fraction(1, 2)),
    "floor": floor,
    "ceil": ceil,
}
COORDINATES = {
    "half_pixel": lambda i, old, new: Fraction((2 * i + 1) * old, 2 * new) - Fraction(1, 2),
    "asymmetric": lambda i, old, new: Fraction(i * old, new),
    "align_corners": lambda i, old, new: Fraction(i * (old - 1), new - 1),
}


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("coordinates", COORDINATES)
def test_nearest_resize_is_exact_at_ties(coordinates, rounding):
    net = Builder()
    options = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding, "axes": [3]}
    outputs = {new: net.Resize("x", "", "", [new], **options) for new in range(2, 45)}
    model = load(net.model(*outputs.values()))
    for old in 6, 14, 26:
        results = model.run(np.arange(old, dtype="f").reshape(1, 1, 1, old))
        for new, name in outputs.items():
            places = (COORDINATES[coordinates](i, old, new) for i in range(new))
            expected = [min(max(ROUNDINGS[rounding](place), 0), old - 1) for place in places]
            assert results[name].ravel().tolist() == expected, (old, new)


def test_a_scale_stands_for_the_fraction_that_it_was_rounded_from():
    net = Builder()
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    y = net.Resize("x", "", np.float32([1, 1, 1, 0.6]), **options)
    result = load(net.model(y)).run(np.arange(20, dtype="f").reshape(1, 1, 1, 20))[y]
    assert result.ravel().tolist() == [5 * i // 3 for i in range(12)]


@both_paths
@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize(
    "pads", [[0, 1, 2, 0, 0, 2, 1, 3], [0, 0, 4, 6, 0, 0, 4, 1], [0, 0, 9, 0] * 2]
)
def test_padding(pads, mode, dtype):
    net = Builder(opset=19, dtype=dtype)
    x, y = random(2, 3, 5, 7, dtype=dtype), net.Pad("x", pads, 2.5, mode=mode)
    model, filling = load(net.model(y)), {"constant_values": 2.5} if mode == "constant" else {}
    expected = np.pad(x, np.reshape(pads, (2, 4)).T, mode, **filling)
    np.testing.assert_array_equal(model.run(x)[y], expected)
    steps = model.describe(x.shape)
    assert ("NumPy" in steps) == (dtype == "float64" or (9 in pads and mode in ("reflect", "wrap")))


@both_paths
@pytest.mark.parametrize("shape", [(2, 6, 5, 7), (2, 6, 30), (2, 6, 3, 4, 5), None])
def test_normalisations(shape, dtype):
    net, x = Builder(shape, dtype=dtype), random(*shape or (2, 6, 4, 4), dtype=dtype) + 3
    terms = [net.values(6) + i for i in range(3)]
    net.check(
        x,
        net.InstanceNormalization("x", *terms[:2]),
        net.BatchNormalization("x", *terms, terms[0] ** 2),
        net.LayerNormalization("x", net.values(x.shape[-1]), net.values(x.shape[-1])),
    )


def test_float32_statistics_keep_their_range_in_a_float16_model():
    net = Builder((1, 1, 1, 1), dtype="float16")
    y = net.BatchNormalization("x", [1.0], [0.0], np.float32([0]), np.float32([1e8]))
    assert load(net.model(y)).run(np.full(net.shape, 20000, "float16"))[y].item() == 2


def test_a_float16_model_is_rounded_only_where_it_says_so():
    net, x = Builder(dtype="float16"), np.full((1, 1, 1, 1), 2048, "float16")
    kept = net.Sub(net.GlobalMaxPool(net.Add("x", 1.0)), "x")
    rounded = net.Cast(net.Add(net.Cast("x", to=1), np.float32(1)), to=10)
    results = load(net.model(kept, net.Sub(rounded, "x"))).run(x)
    assert [y.item() for y in results.values()] == [1, 0]
