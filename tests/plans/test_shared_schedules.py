"""One layer may run under a second schedule: fused, resized, or for other strides."""

import numpy as np
import pytest
from cases import Case, depthwise, random_case

import dwplan


def channels_last_in_memory(x, layout):
    axis = layout.index("C")
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, axis, -1)), -1, axis)


@pytest.mark.kernels
@pytest.mark.parametrize("layout", ["NCHW", "NCL", "CHW"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_channels_last_memory_gives_the_same_bits(layout, dtype):
    for seed in range(60):
        case = random_case(seed, "depthwise", dtype=dtype, layout=layout)
        x = channels_last_in_memory(case.x, layout)
        for strategy in ("rows", "channels"):
            plan = case.plan(strategy=strategy)
            expected = plan(case.x)
            assert plan(x).tobytes() == expected.tobytes(), case
            out = np.empty_like(expected)
            assert plan(x, out) is out
            assert out.tobytes() == expected.tobytes(), case


@pytest.mark.parametrize("kernel", [(3, 3), (5, 5), (9, 9), (1, 4)])
def test_a_result_keeps_channels_last_memory(kernel):
    case = depthwise((2, 40, 48, 32), kernel, layout="NCHW")
    x = channels_last_in_memory(case.x, "NCHW")
    for y in (case.plan()(x), dwplan.conv(x, case.weights, case.bias, **case.options)):
        assert y.transpose(0, 2, 3, 1).flags.c_contiguous
        case.check(y)


@pytest.mark.kernels
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_a_residual_has_scratch_whatever_the_strategy(layout):
    case = depthwise((1, 64, 226, 24), (15, 15), padding=((7, 7), (7, 7)), layout=layout)
    for x in (case.x, case.x.astype(">f4")):
        plan = case.plan()
        assert np.array_equal(dwplan.fuse([plan], residual=True)(x), plan(x) + case.x)


@pytest.mark.kernels
def test_8_bit_patches_are_packed_again_when_their_order_changes():
    padding = ((150, 150), (150, 150))
    case = Case((1, 2, 8, 255), 16, 1, dilation=(150, 150), padding=padding, dtype="uint8")
    wider = case.but(shape=(1, 2, 64, 255))
    wider.check(case.plan(strategy="im2col").with_input_shape(wider.shape)(wider.x))


def test_a_clamp_of_numpy_floats_does_not_warn(recwarn):
    clamp = np.float32(0), np.float32(6)
    assert (
        dwplan.depthwise_conv(np.ones((4, 4)), np.ones((3, 3)), layout="HW", activation=clamp) == 6
    ).all()
    assert not recwarn


def test_im2col_fills_a_byte_swapped_complex_out():
    out = np.zeros((1, 4, 18), ">c8")
    dwplan.im2col(np.full((1, 4, 4, 2), 1 + 2j, "c8"), 3, out=out)
    assert (out == 1 + 2j).all()
