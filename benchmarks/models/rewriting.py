"""Replace the nodes of an ONNX model, one at a time."""

from collections.abc import Callable, Iterable
from typing import Any

import onnx


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


def with_nodes_rewritten(
    model: onnx.ModelProto, rewrite: Callable[[onnx.NodeProto], Iterable[onnx.NodeProto]]
) -> onnx.ModelProto:
    """It changes the model in place."""
    nodes = [new for node in model.graph.node for new in rewrite(node)]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model
