"""Every spelling of a layer gives the same result."""

import inspect

import numpy as np
import pytest
from cases import LAYOUTS, Case, depthwise, random_case, to_layout
from support import SAMPLES, assert_same_bits

import dwplan


def without(options, *names):
    return {name: value for name, value in options.items() if name not in names}


@pytest.mark.parametrize("weights_layout", ["HWIO", "OIHW", "OHWI", "IHWO"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_weights_layout_with_every_layout(layout, weights_layout):
    if "L" in layout:
        weights_layout = weights_layout.replace("HW", "L")
    for seed, kind in enumerate(["depthwise", "depthwise", "grouped", "dense"]):
        case = random_case(seed, kind, layout=layout)
        weights = to_layout(case.hwio, weights_layout, "HWIO")
        options = case.options | {"weights_layout": weights_layout}
        expected = case.plan().run(case.x)
        assert_same_bits(dwplan.conv(case.x, weights, case.bias, **options), expected, case)
        if kind == "depthwise":
            y = dwplan.depthwise_conv(case.x, weights, case.bias, **without(options, "groups"))
            assert_same_bits(y, expected, case)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "NLC", "NCL", "HWC", "CHW"])
@pytest.mark.parametrize("groups", [1, 2, 6])
def test_weights_follow_the_layout_by_default(layout, groups):
    rows, kernel = (1, (1, 5)) if "L" in layout else (9, (5, 5))
    case = Case((1, rows, 11, 6), 12, groups, kernel, layout=layout)
    y = dwplan.conv(case.x, case.weights, case.bias, groups=groups, layout=layout)
    case.check(y)


@pytest.mark.parametrize(
    ("multiplier", "tail"), [(1, (6,)), (1, (6, 1)), (1, (1, 6)), (4, (6, 4)), (4, (1, 24))]
)
@pytest.mark.parametrize("layout", ["NHWC", "NLC"])
def test_channels_last_depthwise_weights(layout, multiplier, tail):
    rows, kernel = (1, (1, 3)) if layout == "NLC" else (7, (3, 3))
    case = depthwise((2, rows, 8, 6), kernel, multiplier, layout=layout)
    weights = case.weights.reshape(case.weights.shape[:-2] + tail)
    case.check(dwplan.depthwise_conv(case.x, weights, case.bias, layout=layout))
    case.check(dwplan.plan_depthwise_conv(case.x.shape, weights, case.bias, layout=layout)(case.x))


def test_it_is_cross_correlation():
    y = dwplan.depthwise_conv(np.float32([[0, 0, 1, 0, 0]]), np.float32([[1, 2, 3]]), layout="HW")
    assert y.tolist() == [[3, 2, 1]]


def test_conv_with_a_group_per_channel_takes_the_depthwise_path():
    case = SAMPLES["depthwise"]
    plan = dwplan.plan_depthwise_conv(case.x.shape, case.weights, case.bias, padding=1)
    assert plan.describe() == case.plan().describe()


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (2, ((2, 2), (2, 2))),
        ((1, 2), ((1, 1), (2, 2))),
        ([1, [0, 3]], ((1, 1), (0, 3))),
        (np.array([[1, 2], [3, 4]]), ((1, 2), (3, 4))),
        (np.uint8(1), ((1, 1), (1, 1))),
        ("valid", ((0, 0), (0, 0))),
        ("SAME", ((1, 1), (1, 2))),
    ],
    ids=str,
)
def test_padding_in_two_dimensions(given, meant):
    case = depthwise((1, 7, 8, 5), (3, 4), padding=meant)
    case.check(case.plan(padding=given).run(case.x))


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (2, (2, 2)),
        ((1, 3), (1, 3)),
        ([2], (2, 2)),
        ([(0, 5)], (0, 5)),
        ("causal", (9, 0)),
        ("same", (4, 5)),
    ],
    ids=str,
)
def test_padding_in_one_dimension(given, meant):
    case = depthwise((2, 1, 20, 5), (1, 4), dilation=(1, 3), padding=((0, 0), meant), layout="NLC")
    case.check(case.plan(padding=given).run(case.x))


@pytest.mark.parametrize(
    ("size", "kernel", "stride", "dilation", "meant"),
    [
        (8, 3, 2, 1, (0, 1)),
        (7, 3, 2, 1, (1, 1)),
        (8, 1, 3, 1, (0, 0)),
        (9, 3, 2, 3, (3, 3)),
        (10, 2, 1, 3, (1, 2)),
        (1, 5, 4, 2, (4, 4)),
    ],
)
def test_same_padding_is_the_least_that_keeps_every_stride(size, kernel, stride, dilation, meant):
    geometry = {"stride": (stride,) * 2, "dilation": (dilation,) * 2, "padding": (meant,) * 2}
    case = depthwise((1, size, size, 4), (kernel,) * 2, **geometry)
    y = case.plan(padding="same").run(case.x)
    assert y.shape[1] == -(-size // stride)
    case.check(y)


@pytest.mark.parametrize(
    ("mode", "padded"),
    [
        ("zeros", [0, 0, 1, 2, 3, 0, 0]),
        ("reflect", [3, 2, 1, 2, 3, 2, 1]),
        ("replicate", [1, 1, 1, 2, 3, 3, 3]),
        ("circular", [2, 3, 1, 2, 3, 1, 2]),
        ("symmetric", [2, 1, 1, 2, 3, 3, 2]),
    ],
)
def test_the_meaning_of_each_padding_mode(mode, padded):
    y = dwplan.depthwise_conv([[1, 2, 3]], [[1]], layout="HW", padding=(0, 2), padding_mode=mode)
    assert y.tolist() == [padded]


def test_any_letter_case_lists_and_numpy_integers():
    case = SAMPLES["dilated"].but(activation="relu6", padding_mode="reflect", stride=(2, 2))
    plan = dwplan.plan_conv(
        np.array(case.shape),
        case.weights,
        case.bias,
        groups=np.int16(case.groups),
        dtype="f4",
        layout="nhwc",
        weights_layout="Hwio",
        stride=np.int64(2),
        dilation=[np.uint8(2), 3],
        padding=[[2, 1], [6, 7]],
        padding_mode="Reflect",
        activation="ReLU6",
        n_threads=np.int32(2),
        strategy=case.plan().name.upper(),
        device="CPU",
    )
    assert_same_bits(plan.run(case.x), case.plan().run(case.x))


def test_one_call_sees_current_values():
    case = SAMPLES["depthwise"]
    weights, bias, clamp = case.weights.copy(), case.bias.copy(), [-1000.0, 1000.0]
    first = dwplan.depthwise_conv(case.x, weights, bias, activation=clamp)
    weights *= 2
    bias *= 2
    assert_same_bits(dwplan.depthwise_conv(case.x, weights, bias, activation=clamp), 2 * first)
    clamp[0] = 0.0
    assert dwplan.depthwise_conv(case.x, weights, bias, activation=clamp).min() == 0


def test_one_call_does_not_confuse_arguments_that_compare_equal():
    case = SAMPLES["depthwise"]
    dwplan.depthwise_conv(case.x, case.weights, stride=1, dilation=(1, 1))
    for options in ({"stride": 1.0}, {"stride": True}, {"dilation": (1.0, 1)}):
        with pytest.raises(TypeError):
            dwplan.depthwise_conv(
                case.x, case.weights, **{"stride": 1, "dilation": (1, 1)} | options
            )


@pytest.mark.parametrize(
    "name", ["conv", "depthwise_conv", "plan_conv", "plan_depthwise_conv", "validate"]
)
def test_signatures_show_every_option(name):
    parameters = inspect.signature(getattr(dwplan, name)).parameters
    options = {*without(SAMPLES["dense"].options, "groups"), "n_threads", "strategy", "device"}
    assert {parameters[option].kind for option in options} == {inspect.Parameter.KEYWORD_ONLY}
