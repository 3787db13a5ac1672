"""Work out every tensor's shape for given input shapes, and fold the arithmetic done on shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dwplan.onnx.errors import blaming
from dwplan.onnx.graph import Graph, Node
from dwplan.onnx.operators import OPERATORS
from dwplan.spec.arguments import Array


class ShapedGraph(NamedTuple):
    graph: Graph  # only the nodes that depend on the inputs' values
    tensors: Mapping[str, Array]  # constants, and a stand-in for every other tensor

    def operands(self, node: Node) -> list[Any]:
        return [self.tensors.get(name) for name in node.inputs]


def stand_in(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """An array of zeros that takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def shaping_inputs(graph: Graph) -> frozenset[str]:
    """The inputs whose values, and not only their shapes, decide the shape of some tensor."""
    needed: set[str] = set()
    for node in reversed(graph.nodes):
        needed.update(node.inputs[OPERATORS[node.op].shaping_inputs])
        if node.op != "Shape" and not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
    return frozenset(needed.intersection(graph.inputs))


def shape_graph(
    graph: Graph, stand_ins: Mapping[str, Array], values: Mapping[str, Array]
) -> ShapedGraph:
    """`stand_ins` and `values` cover the graph's inputs between them."""
    constants = {**graph.constants, **values}
    tensors = {**constants, **stand_ins}
    nodes = []
    for node in graph.nodes:
        operands = [tensors.get(name) for name in node.inputs]
        is_known = node.op == "Shape" or all(name in constants for name in node.inputs if name)
        shapes = " and ".join(str(operand.shape) for operand in operands[:2] if operand is not None)
        with blaming(f"{node}, given {shapes}"):
            if is_known and all(operand is None or operand.size for operand in operands[:1]):
                results = OPERATORS[node.op].compute(*operands, **node.attributes)
            else:
                results = _infer(node, operands)
        is_known = is_known or not any(result.size for result in results)
        for name, result in zip(node.outputs, results, strict=True):
            if name:
                tensors[name] = result if is_known else stand_in(result.shape, result.dtype)
        if is_known:
            constants.update((name, tensors[name]) for name in node.outputs if name)
        else:
            nodes.append(node)
    return ShapedGraph(graph.with_nodes(nodes, constants), tensors)


def _infer(node: Node, operands: list[Any]) -> list[Array]:
    """Arrays with the shapes and types of a node's results. Cheap operators simply run."""
    operator, x = OPERATORS[node.op], operands[0]
    has_one_type = operator.kind == "elementwise" or node.op == "Concat"
    if has_one_type and any(operand.dtype != x.dtype for operand in operands):
        raise TypeError(f"its inputs differ in type: {[str(each.dtype) for each in operands]}")
    if node.op == "Layer":
        shape = node.attributes["layer"].output_shape(x)
    elif operator.kind == "elementwise":
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    elif operator.kind == "sampling":
        shape = operator.function(*operands, **node.attributes).output_shape(x.shape)
    elif operator.kind == "preserving":
        shape = x.shape
    else:
        return operator.compute(*operands, **node.attributes)
    return [stand_in(shape, x.dtype)]
