"""8-bit layers against exact integers, at the edges of their ranges."""

import itertools

import numpy as np
import pytest
import reference
from cases import QUANTIZED_TYPES, Case, depthwise
from support import SAME_3X3, STRATEGY_NAMES, assert_same_bits

import dwplan
from dwplan import Quantization

LAYERS = {
    "depthwise": depthwise((1, 6, 21, 19), padding=SAME_3X3),
    "multiplier": depthwise((1, 6, 21, 3), multiplier=2, padding=SAME_3X3),
    "17x17": depthwise((1, 18, 19, 5), (17, 17), padding=SAME_3X3),
    "grouped": Case((1, 5, 6, 80), 8, 2, padding=SAME_3X3),
    "dense": Case((1, 5, 6, 131), 19, 1, padding=SAME_3X3),
    "pointwise": Case((1, 3, 5, 1031), 19, 1, (1, 1)),
}
each_layer = pytest.mark.parametrize("case", LAYERS.values(), ids=LAYERS)


def check_exact(case, x, weights, bias, parameters, activation=None):
    expected = reference.quantized_conv(x, weights, bias, *parameters, activation, **case.geometry)
    options = case.options | {"quantization": Quantization(*parameters), "activation": activation}
    assert_same_bits(dwplan.conv(x, weights, bias, **options), expected)
    for name in STRATEGY_NAMES:
        try:
            y = dwplan.conv(x, weights, bias, strategy=name, **options)
        except ValueError as refusal:
            assert name in str(refusal)
        else:
            assert_same_bits(y, expected, (name, x.dtype, weights.dtype, parameters))


def extremes(dtype):
    return np.iinfo(dtype).min, np.iinfo(dtype).max


@pytest.mark.kernels
@pytest.mark.parametrize("weights_type", QUANTIZED_TYPES)
@pytest.mark.parametrize("x_type", QUANTIZED_TYPES)
@each_layer
def test_sums_are_exact_at_the_extremes(case, x_type, weights_type):
    middle = sum(extremes(weights_type)) // 2 + 1
    for (value, zero), weight, weights_zero in itertools.product(
        itertools.permutations(extremes(x_type)),
        extremes(weights_type),
        (*extremes(weights_type), middle),
    ):
        x = np.full(case.shape, value, x_type)
        weights = np.full(case.hwio.shape, weight, weights_type)
        bias = np.full(case.out_channels, 2**24 + 1, np.int32)  # which float32 cannot hold
        check_exact(case, x, weights, bias, ((1.0, zero), (1.0, weights_zero), None))


@pytest.mark.kernels
@pytest.mark.parametrize("sign", [1, -1])
@each_layer
def test_the_largest_sum_that_fits_is_exact_and_one_more_is_refused(case, sign):
    x, weights = np.full(case.shape, 255, np.uint8), np.full(case.hwio.shape, 127 * sign, np.int8)
    bias = np.full(case.out_channels, sign * (2**31 - 1 - 255 * 127 * case.terms), np.int32)
    for output in (None, (2.0**24, 128), (1.0, 3), (2.0**-90, 3)):
        check_exact(case, x, weights, bias, ((1.0, 0), (1.0, 0), output))
    options = case.options | {"quantization": Quantization((1.0, 0), (1.0, 0), None)}
    with pytest.raises(ValueError, match="overflow int32"):
        dwplan.conv(x, weights, bias + np.int32(sign), **options)
    plan = dwplan.plan_conv(x.shape, weights, dtype=np.uint8, **options)
    with pytest.raises(ValueError, match="overflow int32"):
        plan.with_weights(weights, bias + np.int32(sign))


@pytest.mark.kernels
@pytest.mark.parametrize("faint", [True, False])
@each_layer
def test_a_bias_that_fills_int32_follows_the_rounding_rule(case, faint):
    """Each channel rounds its bias to a tie, so that the sums fall on both sides of one."""
    rng, most = np.random.default_rng(0), 2 if faint else 127
    x = rng.integers(0, 256, case.shape, np.uint8)
    weights = rng.integers(-most, most + 1, case.hwio.shape, np.int8)
    bias = np.resize(np.int32([2**31 - 1, -(2**31), 2**31 - 300, 77]), case.out_channels)
    scales = (rng.integers(0, 120, case.out_channels) + 0.5) / 2**31
    scales[2::4] *= 1.001  # and these stay clear of it
    parameters = (1.0, 128), (scales, 0), (1.0, 128)
    check_exact(case, x, weights, bias, parameters)
    if faint and case.groups == 1:
        options = case.options | {"quantization": Quantization(*parameters), "dtype": np.uint8}
        assert "of int32" in str(dwplan.plan_conv(x.shape, weights, bias, **options).describe())


@pytest.mark.kernels
@pytest.mark.parametrize("zero_point", [0, 1, -3])
def test_ties_round_to_even_before_the_zero_point_is_added(zero_point):
    x = np.int8([[-5, -3, -1, 1, 3, 5]])
    quantization = Quantization((0.5, 0), (1.0, 0), (1.0, zero_point))
    y = dwplan.depthwise_conv(x, np.int8([[1]]), layout="HW", quantization=quantization)
    assert (y - zero_point).tolist() == [[-2, -2, 0, 0, 2, 2]]


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", QUANTIZED_TYPES)
@each_layer
def test_ties_and_near_ties(case, dtype):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 3, case.shape).astype(dtype)
    weights = rng.integers(-1, 2, case.hwio.shape, np.int8)
    scales = np.resize([0.5, 0.25, 0.1, 1 / 6, 0.3, 1.5], case.out_channels)
    check_exact(case, x, weights, None, ((1.0, 1), (scales, 0), (1.0, 101)))


@pytest.mark.kernels
@pytest.mark.parametrize(
    "activation", ["relu", "relu6", (-0.25, 0.75), (1, 1), (-1e30, 1e30), (900, 1000)], ids=str
)
def test_clamps_are_in_real_units(activation):
    case = LAYERS["depthwise"].but(dtype="uint8")
    parameters = (0.05, 120), (0.002, 7), (0.1, 100)
    check_exact(case, case.x, case.weights, case.bias, parameters, activation)


def test_padding_stands_for_the_zero_point():
    quantization = Quantization((1.0, 200), (1.0, 0), None)
    x, weights = np.uint8([[201]]), np.ones((3, 3), np.int8)
    y = dwplan.depthwise_conv(x, weights, layout="HW", padding=1, quantization=quantization)
    assert_same_bits(y, np.int32([[1]]))


GOOD = {"input": (0.5, 3), "weights": (0.25, 0), "output": (1.0, 7)}


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        *[
            ({name: (scale, 0)}, ValueError, f"{name} scale must be finite and positive")
            for name in GOOD
            for scale in (0.0, -1.0, np.nan, np.inf, 1e-60)
        ],
        ({"input": (1.0, 256)}, ValueError, "input zero point 256.*uint8"),
        ({"output": (1.0, -1)}, ValueError, "output zero point -1.*uint8"),
        ({"weights": (1.0, [0, 0, 128, 0])}, ValueError, "weights zero point 128.*int8"),
        ({"input": (1.0, 0.5)}, TypeError, "zero point"),
        ({"input": 0.5}, TypeError, "scale, zero_point"),
        ({"input": ([1.0] * 4, 0)}, ValueError, "scalars"),
        ({"weights": ([1.0] * 3, 0)}, ValueError, r"3 values.*\(4\)"),
        ({"weights": (1.0, [0] * 5)}, ValueError, r"5 values.*\(4\)"),
        ({"bias": np.zeros(4, np.float32)}, TypeError, "bias must be int32"),
        ({"bias": np.zeros(4, np.int64)}, TypeError, "bias must be int32"),
        ({"x": np.zeros((1, 5, 5, 4), np.float32)}, TypeError, "uint8 or int8"),
        ({"activation": "silu"}, ValueError, "clamp"),
        ({"activation": "relu", "output": None}, ValueError, "activation"),
    ],
)
def test_refusals(changes, error, message):
    arguments = {"x": np.zeros((1, 5, 5, 4), np.uint8)} | GOOD | changes
    parameters = {name: arguments.pop(name) for name in GOOD}
    weights = np.zeros((3, 3, 4), np.int8)
    with pytest.raises(error, match=message):
        dwplan.depthwise_conv(weights=weights, quantization=Quantization(**parameters), **arguments)


def test_quantize_rounds_to_even_and_saturates():
    real = [-1000, -0.75, -0.25, 0.25, 0.75, 1000, np.inf]
    assert dwplan.quantize(real, 0.5, 11, np.uint8).tolist() == [0, 9, 11, 11, 13, 255, 255]
    assert dwplan.quantize(real, 0.5, -1, "int8").tolist() == [-128, -3, -1, -1, 1, 127, 127]


@pytest.mark.parametrize("dtype", QUANTIZED_TYPES)
def test_dequantize_inverts_quantize_per_channel(dtype):
    stored = np.repeat(np.arange(256).astype(dtype)[:, None], 3, axis=1)
    scales, zero_points = [0.1, 3.0, 1e-4], np.array([0, 127, 50], dtype)
    real = dwplan.dequantize(stored, scales, zero_points)
    np.testing.assert_allclose(real, (stored.astype(float) - zero_points) * scales, rtol=2e-7)
    assert_same_bits(dwplan.quantize(real, scales, zero_points, dtype), stored)
