"""The ways in which 8-bit matrix products meet thin, shallow and grouped layers."""

import re

import numpy as np
import pytest
import reference
from cases import Case
from support import SAME_3X3, assert_same_bits

import dwplan
from dwplan import Quantization
from dwplan.cpu import isa

POINT = (1, 1)
LAYERS = {
    **{f"{n} outputs": Case((1, 3, 11, 32), n, 1, POINT) for n in (1, 2, 3, 4, 5, 8, 13, 24, 70)},
    **{f"{n} inputs": Case((1, 3, 11, n), 17, 1, POINT) for n in (1, 5, 16, 64, 100)},
    "stem": Case((1, 9, 14, 3), 16, 1, stride=(2, 2), padding=SAME_3X3),
    "dilated": Case((1, 7, 9, 9), 24, 1, dilation=(2, 2), padding=SAME_3X3),
    "deep": Case((1, 5, 7, 70), 19, 1, padding=SAME_3X3),
    "thin": Case((1, 5, 7, 16), 3, 1, padding=SAME_3X3),
    "two taps": Case((1, 1, 23, 18), 16, 1, (1, 2)),
    "groups of 8": Case((1, 5, 7, 72), 72, 9, padding=SAME_3X3),
    "groups of 3": Case((1, 5, 7, 15), 10, 5, padding=SAME_3X3),
}
# Of the weights, with their zero points.
WEIGHTS = {"int8": (np.int8, 0), "uint8": (np.uint8, 97), "shifted int8": (np.int8, -20)}


def matrix_results(case, x, weights, bias, **options):
    """By strategy, with channels last and with channels first."""
    results = {}
    for name in "pointwise" if case.kernel == POINT else "indirect", "im2col", "winograd":
        for order in x, np.moveaxis(np.moveaxis(x, 3, 1).copy(), 1, 3):
            try:
                y = dwplan.conv(order, weights, bias, strategy=name, **case.options | options)
            except ValueError as refusal:
                assert "'winograd' does not apply" in str(refusal)
            else:
                results[name, order.strides] = y
    return results


@pytest.mark.kernels
@pytest.mark.parametrize(("weights_type", "zero_point"), WEIGHTS.values(), ids=WEIGHTS)
@pytest.mark.parametrize("case", LAYERS.values(), ids=LAYERS)
def test_every_product_is_exact(case, weights_type, zero_point):
    rng = np.random.default_rng(0)
    weights = rng.integers(0, 256, case.hwio.shape, np.uint8).view(weights_type)
    bias = rng.integers(-9999, 9999, case.out_channels, np.int32)
    scales = rng.uniform(0.5, 2, case.out_channels) / (100 * case.terms**0.5)
    for dtype, output, clamp in (
        (np.uint8, (1.0, 131), None),
        (np.int8, (1.0, -7), (3, 90)),
        (np.uint8, None, None),
    ):
        x = rng.integers(0, 256, case.shape, np.uint8).view(dtype)
        parameters = (1.0, 77), (scales, zero_point), output
        expected = reference.quantized_conv(x, weights, bias, *parameters, clamp, **case.geometry)
        options = {"quantization": Quantization(*parameters), "activation": clamp}
        for way, y in matrix_results(case, x, weights, bias, **options).items():
            assert_same_bits(y, expected, (way, output))


def test_one_zero_point_takes_no_more_weights_than_none():
    weights = np.arange(64 * 32).astype(np.uint8).reshape(1, 1, 64, 32)

    def memory(zero_point):
        quantization = Quantization((1.0, 0), (1.0, zero_point), (1.0, 0))
        plan = dwplan.plan_conv((1, 8, 8, 64), weights, dtype=np.uint8, quantization=quantization)
        (size,) = re.findall(r"(\S+ \S+) of packed weights", str(plan.describe()))
        return size

    assert memory(0) == memory(97) == memory(128)


@pytest.mark.skipif(not isa.TARGET.arithmetic("int8").widens, reason="it needs int16 factors")
def test_winograd_is_exact_up_to_the_depth_at_which_it_declines():
    def run(depth):
        x = np.zeros((1, 4, 4, depth), np.uint8)
        x[:, 1:3, 1:3] = 255  # which the transform of the inputs adds up
        weights = np.full((3, 3, depth, 8), 255, np.uint8)
        quantization = Quantization((1.0, 0), (1.0, 0), None)
        return dwplan.conv(x, weights, quantization=quantization, strategy="winograd")

    assert (run(917) == 4 * 917 * 255 * 255).all()
    with pytest.raises(ValueError, match="could overflow int32"):
        run(918)
