"""ONNX's own node tests: each one either passes or is refused by name."""

import re
import warnings
from functools import cache

import numpy as np
import pytest

import dwplan

onnx = pytest.importorskip("onnx")

from onnx.backend.test.case.node import collect_testcases  # noqa: E402

from dwplan.onnx import UnsupportedModelError, load  # noqa: E402

# All that may be refused.
KNOWN_GAPS = (
    "data type",
    "sequence type",
    "optional type",
    "operator Optional",
    "operator ai.onnx.",
    "opset 1 ",
    "Scan of opset 8",
    "MaxPool with indices",
    "ceil_mode and count_include_pad all at once",
)

# Only the type and the shape of these can be checked.
RANDOM = "bernoulli"
# These spell out log(1 + tiny), and expect what only LogSoftmax itself can give. ONNX Runtime
# misses that too. They are checked to within the rounding of the sum, and do not count as passed.
ILL_CONDITIONED = "small_log_probability.*expanded"


@cache
def node_cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def operators_of(case):
    return {node.op_type for node in case.model.graph.node}


def as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def named_inputs(case):
    names = [port.name for port in case.model.graph.input]
    return dict(zip(names, map(as_array, case.data_sets[0][0]), strict=True))


def check(case, model, inputs):
    outputs = model.run(inputs)
    for name, expected in zip(model.outputs, map(as_array, case.data_sets[0][1]), strict=True):
        result = outputs[name]
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape), case.name
        atol = np.finfo(result.dtype).eps if re.search(ILL_CONDITIONED, case.name) else case.atol
        if RANDOM not in case.name:
            np.testing.assert_allclose(result, expected, case.rtol, atol, err_msg=case.name)


def with_constants(case, count_left):
    """The model with all but its first `count_left` inputs stored in it, as weights are."""
    inputs = list(named_inputs(case).items())
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for name, value in inputs[count_left:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return load(model), dict(inputs[:count_left])


def test_each_is_right_or_refused_by_name():
    passed = 0
    for case in node_cases():
        try:
            model = load(case.model)
        except UnsupportedModelError as error:
            assert any(gap in str(error) for gap in KNOWN_GAPS), case.name
            continue
        check(case, model, named_inputs(case))
        check(case, *with_constants(case, 1))
        check(case, *with_constants(case, 0))
        passed += not re.search(f"{RANDOM}|{ILL_CONDITIONED}", case.name)
    assert passed >= 1600


@pytest.mark.parametrize("operator", ["ConvInteger", "QLinearConv"])
def test_quantized_convolutions_through_conv(operator):
    cases = [case for case in node_cases() if operators_of(case) == {operator}]
    assert cases
    for case in cases:
        [node] = case.model.graph.node
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        inputs = [named_inputs(case).get(name) for name in node.input]
        if operator == "ConvInteger":
            x, weights, x_zero, weights_zero = [*inputs, 0, 0][:4]
            bias, quantization = None, dwplan.Quantization((1, x_zero), (1, weights_zero), None)
        else:
            x, weights, bias = inputs[0], inputs[3], [*inputs, None][8]
            quantization = dwplan.Quantization(inputs[1:3], inputs[4:6], inputs[6:8])
        pads = attributes.get("pads", [0] * 4)
        y = dwplan.conv(
            x,
            weights,
            bias,
            layout="NCHW",
            groups=attributes.get("group", 1),
            stride=attributes.get("strides", 1),
            dilation=attributes.get("dilations", 1),
            padding=[pads[0::2], pads[1::2]],
            quantization=quantization,
        )
        np.testing.assert_array_equal(y, as_array(case.data_sets[0][1][0]), case.name, strict=True)
