"""Size every value for given inputs, and fold the arithmetic that is done on shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dwplan.graph.errors import blaming
from dwplan.graph.ops.movement import ShapeOf
from dwplan.graph.ops.op import Sized, Tensor, Value, evaluate
from dwplan.graph.ops.routines import Result
from dwplan.graph.values import Graph, Node

# Elements that folding one node may touch. A larger one is left to the runs, or else, if some
# shape depends on its result, refused.
FOLDING_BUDGET = 2**12
SHAPING_BUDGET = 2**27  # for all such nodes together
_MOST_CONTROL_ELEMENTS = 16


class Sizes(NamedTuple):
    tensors: dict[Value, Tensor]  # an array for each value that is known
    nodes: list[Node]  # that depend on the inputs' elements


class Shaper:
    def __init__(self, graph: Graph, wanted: Sequence[Value] = ()) -> None:
        """The elements of the `wanted` values are worked out too."""
        self.graph = graph
        self._constants: dict[Value, Tensor] = {
            value: value.data
            for values in (graph.outputs, *(node.inputs for node in graph.nodes))
            for value in values
            if value.data is not None
        }
        # The values whose elements, and not only their shapes, decide the shape of another.
        self.shaping: set[Value] = set(wanted)
        for node in reversed(graph.nodes):
            self.shaping.update(node.inputs[node.op.parameters])
            if node.output in self.shaping and not isinstance(node.op, ShapeOf):
                self.shaping.update(node.inputs)

    def sizes(self, inputs: Sequence[Tensor]) -> Sizes:
        """Those inputs that are `shaping` come as arrays."""
        with np.errstate(all="ignore"):
            return self._sizes(inputs)

    def _sizes(self, inputs: Sequence[Tensor]) -> Sizes:
        tensors = self._constants | dict(zip(self.graph.inputs, inputs, strict=True))
        nodes, budget = [], SHAPING_BUDGET
        try:
            for node in self.graph.nodes:
                op, output, operands = node.op, node.output, [tensors[v] for v in node.inputs]
                shape = op.shape(*operands)
                if type(op) is ShapeOf:
                    tensors[output] = op.evaluate(operands[0])
                    continue
                is_known = 0 in shape
                if not is_known and Sized not in map(type, operands):
                    work = op.work(shape, *operands)
                    is_known = work <= FOLDING_BUDGET or output in self.shaping
                    if is_known and (budget := budget - work) < 0:
                        raise ValueError("it takes over 2**27 elements to work out the shapes")
                if is_known:
                    tensors[output] = evaluate(op, operands, op.kept_type(output.dtype), shape)
                else:
                    tensors[output] = Sized(shape)
                    nodes.append(node)
        except Exception:
            with blaming(f"{node}, given {' and '.join(str(x.shape) for x in operands[:2])}"):
                raise
        return Sizes(tensors, nodes)


def is_control(value: Value) -> bool:
    """Whether an input is a few integers, such as a size or a sample rate, and not data."""
    if value.shape is None or value.dtype.kind not in "biu":
        return False
    sizes = [size if isinstance(size, int) else math.inf for size in value.shape]
    return math.prod(sizes) <= _MOST_CONTROL_ELEMENTS


def measured_values(graph: Graph) -> set[Value]:
    """What is computed from the elements of data. Folding it would run the model in NumPy.

    Reals that are computed from controls, as the embedding of a few tokens is, are data too.
    """
    controls = set(filter(is_control, graph.inputs))
    data, measured = set(graph.inputs) - controls, set()
    for node in graph.nodes:
        if type(node.op) is Result:
            data.add(node.output)
        elif type(node.op) is not ShapeOf:
            reads_controls = not controls.isdisjoint(node.inputs)
            is_real = node.output.dtype.kind == "f"
            if not data.isdisjoint(node.inputs) or (reads_controls and is_real):
                data.add(node.output)
                measured.add(node.output)
            elif reads_controls:
                controls.add(node.output)
    return measured
