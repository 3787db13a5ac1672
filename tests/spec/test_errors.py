"""A bad value raises ValueError and a bad type TypeError, by name, before anything is written."""

import numpy as np
import pytest
from support import SAMPLES

import dwplan

X = np.ones((2, 8, 9, 6), np.float32)
WEIGHTS = np.ones((3, 3, 1, 6), np.float32)
OUT_SHAPE = (2, 6, 7, 6)

BAD_OPTIONS = [
    ({"layout": "NWHC"}, ValueError, "layout.*'NHWC'.*'NWHC'"),
    ({"layout": 3}, TypeError, "layout"),
    ({"layout": "NLC"}, ValueError, "layout.*'NHWC'"),
    ({"weights_layout": "OIL"}, ValueError, "weights_layout.*'OIHW'"),
    ({"stride": 0}, ValueError, "stride.*at least 1.*0"),
    ({"stride": 1.5}, TypeError, "stride.*1.5"),
    ({"stride": (1, 1, 1)}, ValueError, "stride"),
    ({"stride": 2**31}, ValueError, "stride.*2147483647"),
    ({"dilation": -1}, ValueError, "dilation.*-1"),
    ({"dilation": None}, TypeError, "dilation"),
    ({"dilation": 4}, ValueError, "dilation 4 covers 9.*height of 8"),
    ({"padding": -1}, ValueError, "padding.*-1"),
    ({"padding": "full"}, ValueError, "padding.*'same'.*'full'"),
    ({"padding": "causal"}, ValueError, "causal.*1-D"),
    ({"padding": (1, 1, 1, 1)}, ValueError, "padding"),
    ({"padding": 0.5}, TypeError, "padding"),
    ({"padding_mode": "wrap"}, ValueError, "padding_mode.*'circular'.*'wrap'"),
    ({"padding_mode": "reflect", "padding": 8}, ValueError, "reflect.*at most 7"),
    ({"padding_mode": "circular", "padding": 9}, ValueError, "circular.*at most 8"),
    ({"activation": "gelu"}, ValueError, "activation.*'relu'.*'gelu'"),
    ({"activation": (1, 0)}, ValueError, "low <= high"),
    ({"activation": (0, float("nan"))}, ValueError, "activation"),
    ({"activation": abs}, TypeError, "activation"),
    ({"quantization": (1.0, 0)}, TypeError, "quantization"),
    ({"n_threads": 0}, ValueError, "n_threads.*0"),
    ({"n_threads": -1}, ValueError, "n_threads.*-1"),
    ({"n_threads": 2.0}, TypeError, "n_threads"),
    ({"strategy": "fft"}, ValueError, "strategy.*'fft'"),
    ({"strategy": 1}, TypeError, "strategy"),
    ({"strategy": "winograd", "stride": 2}, ValueError, "winograd"),
    ({"strategy": "pointwise"}, ValueError, "pointwise"),
    ({"device": "cuda"}, ValueError, "device.*'cpu'.*'cuda'"),
    ({"groups": 0}, ValueError, "groups.*0"),
    ({"groups": 4}, ValueError, "groups=4.*6 channels"),
    ({"groups": "6"}, TypeError, "groups"),
    ({"groups": None}, TypeError, "groups"),
]
BAD_ARRAYS = [
    ({"x": X[0]}, ValueError, r"\(8, 9, 6\).*'HWC'"),
    ({"x": X[:, :0]}, ValueError, "only its batch may be empty"),
    ({"x": X.astype(np.complex64)}, TypeError, "complex64"),
    ({"x": X.astype("M8[s]")}, TypeError, "datetime64"),
    ({"x": "image.png"}, TypeError, "x must be an array"),
    ({"x": None}, TypeError, "x must be an array"),
    ({"x": [[1, 2], [3]]}, TypeError, "x cannot be viewed"),
    ({"weights": WEIGHTS[..., :5]}, ValueError, r"weights.*\(3, 3, 1, 5\).*6 channels"),
    ({"weights": WEIGHTS[:0]}, ValueError, "weights"),
    ({"weights": WEIGHTS.transpose(3, 2, 0, 1)}, ValueError, "weights_layout='OIHW'"),
    ({"weights": WEIGHTS.astype(object)}, TypeError, "weights"),
    ({"bias": np.ones(5)}, ValueError, r"bias.*\(5,\).*\(6,\)"),
    ({"bias": 1.0}, ValueError, "bias"),
    ({"bias": np.ones(6, complex)}, TypeError, "bias"),
]


def label(value):
    return "-".join(value) if isinstance(value, dict) else ""


@pytest.mark.parametrize(("arguments", "error", "message"), BAD_OPTIONS + BAD_ARRAYS, ids=label)
def test_a_call_is_refused_before_it_writes(arguments, error, message):
    out = np.zeros(OUT_SHAPE, np.float32)
    with pytest.raises(error, match=message):
        dwplan.conv(**{"x": X, "weights": WEIGHTS, "groups": 6, "out": out} | arguments)
    assert not out.any()


@pytest.mark.parametrize(("options", "error", "message"), BAD_OPTIONS, ids=label)
def test_validate_gives_the_reason_that_planning_raises(options, error, message):
    options = {"groups": 6} | options
    with pytest.raises(error, match=message) as refusal:
        dwplan.plan_conv(X.shape, WEIGHTS, **options)
    status = dwplan.validate(X.shape, WEIGHTS.shape, **options)
    assert not status
    assert not status.is_optimized
    assert status.reason == str(refusal.value)


def test_shapes_that_fit_another_layout_name_it():
    with pytest.raises(ValueError, match="layout='NCHW'"):
        dwplan.depthwise_conv(X.transpose(0, 3, 1, 2), WEIGHTS.transpose(3, 2, 0, 1))


def test_pytorch_weights_on_an_rgb_image_are_not_misread():
    image, weights = np.ones((1, 8, 8, 3), np.float32), np.ones((3, 1, 3, 3), np.float32)
    with pytest.raises(ValueError, match="weights_layout"):
        dwplan.depthwise_conv(image, weights)
    assert dwplan.depthwise_conv(image, weights, weights_layout="OIHW").shape == (1, 6, 6, 3)
    assert dwplan.depthwise_conv(image, weights, weights_layout="HWIO").shape == (1, 6, 8, 9)


def overlapping_itself():
    return np.lib.stride_tricks.as_strided(np.zeros(6, np.float32), OUT_SHAPE, (0, 0, 0, 4))


@pytest.mark.parametrize(
    ("out", "error"),
    [
        (np.zeros((2, 6, 7, 5), np.float32), ValueError),
        (np.zeros((1, 6, 7, 6), np.float32), ValueError),
        (np.zeros(OUT_SHAPE, np.float32).ravel(), ValueError),
        (np.zeros(OUT_SHAPE, np.float64), TypeError),
        (np.zeros(OUT_SHAPE, np.int32), TypeError),
        (np.broadcast_to(np.zeros(OUT_SHAPE, np.float32), OUT_SHAPE), ValueError),
        (overlapping_itself(), ValueError),
        (np.zeros(OUT_SHAPE).tolist(), TypeError),
    ],
    ids=["channels", "batch", "flat", "float64", "int32", "read-only", "overlapping", "list"],
)
def test_a_bad_out_is_refused(out, error):
    plan = dwplan.plan_depthwise_conv(X.shape, WEIGHTS)
    for call in (
        lambda: dwplan.depthwise_conv(X, WEIGHTS, out=out),
        lambda: plan.run(X, out),
        lambda: plan.run_window(X, out, 0),
    ):
        with pytest.raises(error, match="out"):
            call()
    assert not np.any(out)


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (X[:, :7], ValueError, r"\(2, 7, 9, 6\)"),
        (X[..., :5], ValueError, r"\(2, 8, 9, 5\)"),
        (X[0], ValueError, r"\(8, 9, 6\)"),
        (X[None], ValueError, r"\(1, 2, 8, 9, 6\)"),
        (np.float32(1), ValueError, r"\(\)"),
        (X.astype(np.float64), TypeError, "float64"),
        (X.view(np.int32), TypeError, "int32"),
        (None, TypeError, "x"),
    ],
    ids=["rows", "channels", "3 axes", "5 axes", "scalar", "float64", "int32", "none"],
)
def test_a_plan_refuses_another_input(x, error, message):
    with pytest.raises(error, match=message):
        dwplan.plan_depthwise_conv(X.shape, WEIGHTS).run(x)


@pytest.mark.parametrize(
    ("n_threads", "error"), [(0, ValueError), (1.0, TypeError), (True, TypeError)]
)
def test_a_run_refuses_a_bad_thread_count(n_threads, error):
    plan = dwplan.plan_depthwise_conv(X.shape, WEIGHTS)
    plan.run(X, n_threads=1)
    with pytest.raises(error, match="n_threads"):
        plan.run(X, n_threads=n_threads)


def test_run_window_needs_the_planned_shape_a_window_and_a_separate_out():
    case = SAMPLES["depthwise"]
    plan, out = case.plan(n_threads=2), np.zeros_like(case.x)
    for arguments, error, message in [
        ((case.x, out, 2), ValueError, "thread_id"),
        ((case.x, out, -1), ValueError, "thread_id"),
        ((case.x, out, 0.0), TypeError, "thread_id"),
        ((case.x, None, 0), TypeError, "out"),
        ((case.x[:1], out[:1], 0), ValueError, "shape"),
        ((out, out, 0), ValueError, "overlap"),
    ]:
        with pytest.raises(error, match=message):
            plan.run_window(*arguments)
    assert not out.any()


def test_a_dask_array_is_sent_to_the_recipe():
    dask_array = pytest.importorskip("dask.array")
    lazy = dask_array.from_array(X)
    for call in (dwplan.plan_depthwise_conv(X.shape, WEIGHTS), lambda x: dwplan.im2col(x, 3)):
        with pytest.raises(TypeError, match=r"Dask.*recipe"):
            call(lazy)
