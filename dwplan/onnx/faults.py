"""Where onnx's reference implementation is known to be wrong: what is repaired, and what refused.

It knows one version of most operators, and passes over some attributes and inputs in silence.
tests/onnx/test_fallback.py compares it with ONNX Runtime.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper

from dwplan.graph.errors import UnsupportedModelError
from dwplan.onnx.nodes import Call

_OLDEST_ONNX = (1, 24)  # earlier releases have many more faults
_ACTIVATIONS = {
    "RNN": [b"tanh"],
    "GRU": [b"sigmoid", b"tanh"],
    "LSTM": [b"sigmoid", b"tanh", b"tanh"],
}


def refusals(call: Call, opset: int) -> Iterator[str]:
    op = call.operator
    if tuple(map(int, onnx.__version__.split(".")[:2])) < _OLDEST_ONNX:
        yield f"operator {op}, without onnx {'.'.join(map(str, _OLDEST_ONNX))} or later"
    attributes = {name: helper.get_attribute_value(a) for name, a in call.attributes.items()}
    yield from (f"{op} with {fault}" for fault in _faults(call, attributes, opset))


def _faults(call: Call, attributes: Mapping[str, Any], opset: int) -> Iterator[str]:
    op, get = call.operator, attributes.get
    if usual := _ACTIVATIONS.get(op):
        if "clip" in attributes or get("input_forget"):
            yield "clip or input_forget"
        if [name.lower() for name in get("activations", usual)] not in (usual, usual * 2):
            yield "other activations than its default ones"
    elif op == "BatchNormalization" and opset < 14:
        yield "the outputs of training, before opset 14"
    elif op == "ConvTranspose" and get("group", 1) != 1:
        yield "groups, and over two spatial axes"
    elif op == "ConvTranspose" and "output_shape" in attributes:
        yield "output_shape, and over two spatial axes"
    elif op == "MaxPool":
        is_dense = {*get("strides", ()), *get("dilations", ())} <= {1}
        if is_dense or get("auto_pad", b"NOTSET") != b"NOTSET":
            yield "indices, and either auto_pad or no stride above 1"
    elif op == "LpPool" and get("ceil_mode") and get("auto_pad", b"NOTSET") != b"NOTSET":
        yield "ceil_mode and auto_pad"
    elif op == "GridSample" and get("padding_mode") == b"border":
        if b"cubic" in get("mode", b""):
            yield "cubic interpolation and border padding"
    elif op == "DFT" and get("inverse") and get("onesided") and any(call.inputs[1:2]):
        yield "inverse, onesided and dft_length"


def repair_operands(node: onnx.NodeProto, operands: dict[str, Any]) -> None:
    """Respell them so that the reference gets them right, or raise if it cannot."""
    op, names = node.op_type, node.input
    if op in _ACTIVATIONS and any(names[4:5]):
        if (operands[names[4]] != operands[names[0]].shape[_attribute(node, "layout", 0)]).any():
            raise UnsupportedModelError("its sequence_lens are not all the full length")
    elif op == "OneHot":  # the reference leaves out this cast, and takes only a scalar depth
        indices, depth = (operands[name].astype(np.int64) for name in names[:2])
        operands |= {names[0]: indices, names[1]: depth.reshape(())}
    elif op == "CumSum":  # exporters also write the axis as a vector
        operands[names[1]] = operands[names[1]].reshape(())
    elif op == "SequenceInsert" and any(names[2:]):
        if operands[names[2]].item() == len(operands[names[0]]):  # it would wrap to the front
            operands[names[2]] = None
    elif op == "QLinearConv" and operands[names[0]].ndim != 4 and operands[names[4]].size > 1:
        raise UnsupportedModelError("it has a scale for each channel, but not two spatial axes")


def repair(model: onnx.ModelProto) -> None:
    """Respell the model's one node, so that the reference gives it the meaning of its opset."""
    [node], [opset] = model.graph.node, model.opset_import
    if node.op_type == "Scatter":
        node.op_type, opset.version = "ScatterElements", 11
    elif node.op_type == "DequantizeLinear":  # the reference has no older one
        opset.version = max(opset.version, 19)
    elif node.op_type == "RoiAlign" and opset.version < 16:
        mode = helper.make_attribute("coordinate_transformation_mode", "output_half_pixel")
        node.attribute.append(mode)
    elif node.op_type in ("Resize", "Upsample") and _attribute(node, "mode", b"") != b"nearest":
        element = model.graph.input[0].type.tensor_type.elem_type
        if (dtype := helper.tensor_dtype_to_np_dtype(element)).kind != "f":
            raise UnsupportedModelError(f"only floats can be interpolated, not {dtype}")


def _attribute(node: onnx.NodeProto, name: str, default: Any) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)
