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
from dwplan.onnx.operators import OPERATORS  # noqa: E402

ONNX_OPERATORS = sorted(name for name in (*OPERATORS, "Upsample") if "." not in name)

# All that may be refused in a model made only of supported operators.
KNOWN_GAPS = (
    "data type",
    "sequence type",
    "optional type",
    "opset",
    "the second output of",
    "training",
    "ScatterND with reduction",
    "tf_crop_and_resize",
    "ceil_mode and count_include_pad all at once",
    "more than 2 spatial axes",
)


@cache
def node_cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    for case in cases:
        if operators_of(case) == {"LayerNormalization"}:  # its other outputs are for training
            del case.model.graph.output[1:]
            case.data_sets = [(case.data_sets[0][0], case.data_sets[0][1][:1])]
        if operators_of(case) <= {"And", "Not", "Or", "Xor"}:  # unchanged since very old opsets
            case.model.opset_import[0].version = 9
    # These spell out log(1 + tiny) in float32, and expect what only LogSoftmax itself can give.
    return [case for case in cases if not re.search("small_log_probability.*expanded", case.name)]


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
        np.testing.assert_allclose(result, expected, case.rtol, case.atol, err_msg=case.name)


def with_constants(case, count_left):
    """The model with all but its first `count_left` inputs stored in it, as weights are."""
    inputs = list(named_inputs(case).items())
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for name, value in inputs[count_left:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return load(model), dict(inputs[:count_left])


@pytest.mark.parametrize("operator", ONNX_OPERATORS)
def test_supported_operator(operator):
    passed = 0
    for case in node_cases():
        # A case with several operators belongs to the first of them in the alphabet.
        if min(operators_of(case)) != operator or not operators_of(case) <= set(ONNX_OPERATORS):
            continue
        try:
            check(case, load(case.model), named_inputs(case))
        except UnsupportedModelError as error:
            assert any(gap in str(error) for gap in KNOWN_GAPS), case.name
            continue
        check(case, *with_constants(case, 1))
        check(case, *with_constants(case, 0))
        passed += 1
    assert passed


def test_every_other_operator_is_refused_by_name():
    for case in node_cases():
        if missing := operators_of(case) - set(ONNX_OPERATORS):
            with pytest.raises(UnsupportedModelError) as refusal:
                load(case.model)
            assert all(name in str(refusal.value) for name in missing), case.name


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
