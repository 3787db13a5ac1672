"""Where onnx's reference implementation is known to be wrong: what is repaired, and what refused.

It knows one version of most operators, and passes over some attributes and inputs in silence.
tests/onnx/test_fallback.py compares it with ONNX Runtime.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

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
    op, attributes = call.operator, call.attributes
    if tuple(map(int, onnx.__version__.split(".")[:2])) < _OLDEST_ONNX:
        yield f"operator {op}, without onnx {'.'.join(map(str, _OLDEST_ONNX))} or later"
    if usual := _ACTIVATIONS.get(op):
        if "clip" in attributes:
            yield f"{op} with clip"
        if "input_forget" in attributes and attributes["input_forget"].i:
            yield f"{op} with input_forget"
        named = attributes["activations"].strings if "activations" in attributes else usual
        if [name.lower() for name in named] not in (usual, usual * 2):
            yield f"{op} with other activations than its default ones"
    if op == "BatchNormalization" and opset < 14:
        yield "BatchNormalization with the outputs of training, before opset 14"


def check_operands(node: onnx.NodeProto, operands: Mapping[str, Any]) -> None:
    if node.op_type in _ACTIVATIONS and (name := "".join(node.input[4:5])):
        time_axis = _attribute(node, "layout", 0)
        if (operands[name] != operands[node.input[0]].shape[time_axis]).any():
            raise UnsupportedModelError("its sequence_lens are not all the full length")


def repair(model: onnx.ModelProto) -> None:
    """Respell the model's one node, so that the reference gives it the meaning of its opset."""
    [node], opset = model.graph.node, model.opset_import[0].version
    if node.op_type == "Scatter":
        node.op_type, model.opset_import[0].version = "ScatterElements", 11
    elif node.op_type == "RoiAlign" and opset < 16:
        _set(node, "coordinate_transformation_mode", "output_half_pixel")
    elif node.op_type == "GridSample":
        _set(node, "mode", _attribute(node, "mode", b"linear").removeprefix(b"bi"))


def _attribute(node: onnx.NodeProto, name: str, default: Any) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


def _set(node: onnx.NodeProto, name: str, value: Any) -> None:
    others = [attribute for attribute in node.attribute if attribute.name != name]
    del node.attribute[:]
    node.attribute.extend([*others, helper.make_attribute(name, value)])
