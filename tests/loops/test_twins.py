"""8-bit depthwise layers whose taps are summed in pairs of int16."""

import numpy as np
import pytest
from cases import QUANTIZED_TYPES, depthwise
from support import ARRANGEMENTS, guarded, poisoned

import dwplan
from dwplan.cpu.isa import TARGET

INT8 = TARGET.arithmetic("int8")
pytestmark = [
    pytest.mark.kernels,
    pytest.mark.skipif(
        INT8.signed_input or INT8.isa != TARGET.name, reason="the CPU does not sum pairs"
    ),
]


def wide_weights(case):
    """The case with weights that need nine bits, so that no dot product of bytes takes it."""
    vars(case)["hwio"] = case.hwio.view(np.uint8)
    (given_input, (scale, _), _) = case.scales_and_zero_points
    zero = 255 * (np.arange(case.out_channels) % 2)
    vars(case)["scales_and_zero_points"] = given_input, (scale, zero.tolist()), (0.08, 100)
    return case


def plan_of(case):
    plan = case.plan(strategy="dot", n_threads=2)
    assert "channels_twins" in plan.describe()
    return plan


@pytest.mark.parametrize("dtype", QUANTIZED_TYPES)
@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("kernel", [(3, 3), (5, 5), (1, 4), (2, 3), (4, 1), (11, 11)])
def test_kernels_at_every_border_and_with_a_last_output_that_has_no_twin(kernel, stride, dtype):
    for seed, (dilation, channels) in enumerate([(1, 64), (2, 65), (3, 112)]):
        reach = [dilation * taps for taps in kernel]
        case = depthwise(
            (1, 5, 9 + seed, channels),
            kernel,
            stride=(1 + seed % 2, stride),
            dilation=(dilation, dilation),
            padding=((reach[0], 1), (seed, reach[1] + 2)),
            dtype=dtype,
            activation=[None, "relu6", (-0.75, 1.25)][seed],
            seed=seed,
        )
        plan = plan_of(wide_weights(case))
        for side in ("start", "end"):
            out = guarded(poisoned(plan.output_shape, plan.output_dtype), side)
            case.check(plan.run(guarded(case.x, side), out))


@pytest.mark.parametrize("padding_mode", ["zeros", "reflect"])
@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_arrays_of_any_strides_in_several_tiles_of_channels(arrangement, padding_mode):
    fields = {"padding": ((1, 1), (1, 1)), "padding_mode": padding_mode, "dtype": "int8"}
    case, arrange = wide_weights(depthwise((2, 6, 7, 700), **fields)), ARRANGEMENTS[arrangement]
    plan = plan_of(case)
    case.check(plan.run(arrange(case.x), arrange(poisoned(plan.output_shape, plan.output_dtype))))


@pytest.mark.parametrize(("scale", "most"), [(1 - 2.0**-24, 2**31 - 1), (1000, 2**23)])
def test_the_largest_sums_saturate_at_any_scale(scale, most):
    x, weights = np.full((1, 3, 4, 64), 255, np.uint8), np.full((3, 3, 64), 255, np.uint8)
    bias = np.resize(np.int32([1, -1]) * (most - 9 * 255**2), 64)
    quantization = dwplan.Quantization((1.0, 0), (scale, 0), (1.0, 7))
    y = dwplan.depthwise_conv(x, weights, bias, padding=0, quantization=quantization)
    assert (y == np.resize([255, 0], 64)).all()
