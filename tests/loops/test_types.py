"""Floating-point types, their promotion, and the edges of their ranges."""

import itertools

import numpy as np
import pytest
import reference
from cases import FLOAT_TYPES, Case, depthwise
from support import SAMPLES, assert_same_bits, each_sample, every_plan

import dwplan

pytestmark = pytest.mark.kernels

REAL_TYPES = (
    *FLOAT_TYPES,
    "bool",
    *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)),
)


def strategies_with(case, weights, bias=None):
    return [plan.with_weights(weights, bias) for plan in every_plan(case)]


@pytest.mark.parametrize("name", ["depthwise", "multiplier", "dense", "pointwise"])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_mixed_types_follow_numpy(name, layout):
    case = SAMPLES[name].but(layout=layout)
    x, weights = (case.x > 0), (case.weights > 0)  # exact in every type, as are their sums
    expected = dwplan.conv(x.astype(float), weights.astype(float), **case.options)
    for x_type, weights_type in itertools.product(REAL_TYPES, (*FLOAT_TYPES, "int8", "bool")):
        promoted = np.result_type(x_type, weights_type)
        y = dwplan.conv(x.astype(x_type), weights.astype(weights_type), **case.options)
        assert y.dtype == (promoted if promoted.kind == "f" else np.float64)
        np.testing.assert_array_equal(y, expected, err_msg=f"{x_type} with {weights_type}")


@pytest.mark.parametrize("dtype", REAL_TYPES[4:])
def test_the_extremes_of_integer_inputs(dtype):
    x = np.resize(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 1], dtype), (1, 3, 37, 5))
    y = dwplan.depthwise_conv(x, np.ones((1, 1, 5), np.float32))
    assert_same_bits(y, x.astype(np.result_type(dtype, np.float32)))


@pytest.mark.parametrize("bias_type", ["float64", "float16", "int64"])
def test_the_bias_does_not_change_the_result_type(bias_type):
    case = SAMPLES["depthwise"]
    bias = np.arange(case.out_channels)
    y = dwplan.depthwise_conv(case.x, case.weights, bias.astype(bias_type))
    assert_same_bits(y, dwplan.depthwise_conv(case.x, case.weights, bias.astype(np.float32)))


def test_a_plan_takes_the_type_of_its_weights_unless_told():
    weights = np.ones((3, 3, 3), np.float16)
    assert dwplan.plan_depthwise_conv((1, 8, 8, 3), weights).dtype == np.float16
    plan = dwplan.plan_depthwise_conv((1, 8, 8, 3), weights.astype(np.float32), dtype=np.uint8)
    assert (plan.dtype, plan.output_dtype) == (np.uint8, np.float32)
    assert (plan.run(np.full((1, 8, 8, 3), 255, np.uint8)) == 9 * 255).all()


@pytest.mark.parametrize("case", [depthwise((1, 3, 40, 20)), Case((1, 3, 40, 1), 8, 1)])
def test_float16_accumulates_in_float32(case):
    case = case.but(dtype="float16")
    weights = np.ones_like(case.weights)
    weights[0, 0] = 2048  # in float16, 2048 + 1 is 2048
    for plan in strategies_with(case, weights):
        assert (plan.run(np.ones_like(case.x)) == 2056).all(), plan.name


@pytest.mark.parametrize("factor", [1, 1.5, 1 + 2**-10, 2**-7])
def test_every_float16_value_is_read_exactly_and_rounded_once(factor):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(1, 32, 64, 32)
    with np.errstate(over="ignore", invalid="ignore"):
        expected = (x.astype(np.float32) * np.float32(factor)).astype(np.float16)
    case = depthwise(x.shape, (1, 1), dtype="float16")
    for plan in strategies_with(case, np.full_like(case.weights, factor)):
        np.testing.assert_array_equal(plan.run(x), expected, err_msg=plan.name)


@each_sample
def test_float64_is_computed_in_float64(case):
    case = case.but(dtype="float64", has_bias=False)
    for plan in every_plan(case):
        case.check(plan.run(case.x * 2.0**600) * 2.0**-600, plan.name)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("activation", ["hardswish", "silu"])
def test_curves_are_accurate_over_the_whole_range(activation, dtype):
    powers = np.geomspace(1e-30, np.finfo(dtype).max / 8, 1500)
    x = np.concatenate([np.linspace(-800, 800, 3201), np.linspace(-20, 20, 4001), powers, -powers])
    x = np.append(x, np.inf).astype(dtype)[None]
    y = dwplan.depthwise_conv(x, np.ones((1, 1), dtype), layout="HW", activation=activation)
    eps = np.finfo(dtype).eps
    expected = reference.activate(x.astype(np.float64), activation)
    np.testing.assert_allclose(y, expected, rtol=4 * eps, atol=4 * eps)


@each_sample
def test_subnormal_weights_give_results_near_zero(case):
    for plan in strategies_with(case, np.full_like(case.weights, 1e-42)):
        assert np.abs(plan.run(case.x)).max() < 1e-38, plan.name
