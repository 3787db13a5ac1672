"""An array with masked elements is refused, since the values under its mask are not data."""

import numpy as np
import pytest

import dwplan

X, WEIGHTS, BIAS = np.ones((1, 4, 4, 2)), np.ones((3, 3, 2)), np.ones(2)
OUT = np.ones((1, 2, 2, 2))
PLAN = dwplan.plan_depthwise_conv(X.shape, WEIGHTS, n_threads=1)
USES = {
    "x": (X, lambda a: dwplan.depthwise_conv(a, WEIGHTS)),
    "weights": (WEIGHTS, lambda a: dwplan.depthwise_conv(X, a)),
    "bias": (BIAS, lambda a: dwplan.depthwise_conv(X, WEIGHTS, a)),
    "out": (OUT, lambda a: dwplan.depthwise_conv(X, WEIGHTS, out=a)),
    "x of a plan": (X, PLAN.run),
    "x of a block": (X, dwplan.fuse([PLAN]).run),
    "x of a window": (X, lambda a: PLAN.run_window(a, OUT.copy(), 0)),
    "out of a window": (OUT, lambda a: PLAN.run_window(X, a, 0)),
    "weights of a plan": (WEIGHTS, lambda a: dwplan.plan_depthwise_conv(X.shape, a)(X)),
    "weights anew": (WEIGHTS, lambda a: PLAN.with_weights(a)(X)),
    "x of im2col": (X, lambda a: dwplan.im2col(a, 3)),
    "out of im2col": (X.reshape(1, 16, 2), lambda a: dwplan.im2col(X, 1, out=a)),
    "pad_value": (np.array(2.0), lambda a: dwplan.im2col(X, 3, padding=1, pad_value=a)),
    "x of quantize": (X, lambda a: dwplan.quantize(a, 0.5, 0, "int8")),
    "scale of quantize": (BIAS, lambda a: dwplan.quantize(X, a, 0, "int8")),
    "q": (X.astype("int8"), lambda a: dwplan.dequantize(a, 0.5, 0)),
    "weights scale": (BIAS, lambda a: dwplan.Quantization((1, 0), (a, 0)).weights),
}


def masked(values):
    return np.ma.array(values, mask=np.arange(values.size) == values.size - 1, copy=True)


@pytest.mark.parametrize("use", USES)
def test_masked_elements_are_refused(use):
    values, call = USES[use]
    with pytest.raises(ValueError, match=f"^{use.split()[0]}.* has masked elements"):
        call(masked(values))


@pytest.mark.parametrize("mask", [np.ma.nomask, False])
@pytest.mark.parametrize("use", USES)
def test_a_mask_that_hides_nothing_is_accepted(use, mask):
    values, call = USES[use]
    np.testing.assert_equal(call(np.ma.array(values, mask=mask, copy=True)), call(values.copy()))


class Variable:
    """Converts to a masked array, as a netCDF variable does."""

    def __array__(self, dtype=None, copy=None):
        return masked(X)


@pytest.mark.parametrize(
    "x",
    [[masked(X[0])], ([*X[0, 1:], masked(X[0, 0])],), [[[[1, np.ma.masked]] * 4] * 4], Variable()],
    ids=["images", "rows", "scalars", "converted"],
)
def test_a_mask_is_found_inside_other_objects(x):
    with pytest.raises(ValueError, match="masked elements"):
        PLAN.run(x)


def test_a_list_of_arrays_with_nothing_masked_is_accepted():
    np.testing.assert_array_equal(PLAN.run([np.ma.array(X[0])]), PLAN.run(X))


def test_a_list_that_holds_itself_is_refused():
    x = []
    x += [x, x]
    with pytest.raises(TypeError, match="cannot be viewed"):
        PLAN.run(x)
