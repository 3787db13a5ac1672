"""Make the programs for given input shapes: one for the whole batch, or one per slice of it."""

from __future__ import annotations

from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from dwplan.onnx.graph import Graph, Node
from dwplan.onnx.lowering import lower
from dwplan.onnx.operators import OPERATORS, pad_widths, slices, softmax_axes
from dwplan.onnx.program import Program
from dwplan.onnx.shapes import ShapedGraph, shape_graph, stand_in
from dwplan.spec.arguments import Array

# A slice of the batch holds enough images for its largest tensor to reach this many bytes. That
# keeps its tensors in cache, and its steps long beside the cost of calling them.
_SLICE_BYTES = 1 << 20


class Feed(NamedTuple):
    """All that a program depends on, for one input."""

    shape: tuple[int, ...]
    is_channels_last: bool = False
    value: bytes | None = None  # of an input that decides shapes


class Schedule(NamedTuple):
    outputs: list[Array]  # stand-ins
    parts: list[tuple[Any, Program]]  # an index into the batch, and the program for it


class Scheduler:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        # Batches of different sizes are cut into the same slices, and so share programs.
        self._programs: WeakValueDictionary[tuple[Feed, ...], Program] = WeakValueDictionary()

    def schedule(self, feeds: tuple[Feed, ...]) -> Schedule:
        with np.errstate(all="ignore"):
            whole = self._shape(feeds)
            parts = self._slices(feeds, whole) or [(..., self._program(feeds, whole))]
        return Schedule([whole.tensors[name] for name in self._graph.outputs], parts)

    def _slices(self, feeds: tuple[Feed, ...], whole: ShapedGraph) -> list[tuple[Any, Program]]:
        """The batch in slices, unless it is small or its images are not independent."""
        batch = feeds[0].shape[0] if feeds and feeds[0].shape else 0
        if batch < 2 or any(feed.shape[:1] != (batch,) or feed.value for feed in feeds):
            return []
        names = [*self._graph.inputs, *(node.output for node in whole.graph.nodes if node.output)]
        largest = max(whole.tensors[name].nbytes for name in names)
        step = max(1, _SLICE_BYTES * batch // max(largest, 1))
        if step >= batch:
            return []
        programs = {}
        for size in {step, batch % step} - {0}:
            part_feeds = tuple(feed._replace(shape=(size, *feed.shape[1:])) for feed in feeds)
            try:
                part = self._shape(part_feeds)
            except ValueError:  # the batch size is written into the model
                return []
            if not _splits_by_batch(whole, part, batch, size):
                return []
            programs[size] = self._program(part_feeds, part)
        starts = range(0, batch, step)
        return [(slice(at, at + step), programs[min(step, batch - at)]) for at in starts]

    def _shape(self, feeds: tuple[Feed, ...]) -> ShapedGraph:
        stand_ins, values = {}, {}
        for port, feed in zip(self._graph.inputs, feeds, strict=True):
            if feed.value is None:
                stand_ins[port.name] = stand_in(feed.shape, port.dtype)
            else:
                values[port.name] = np.frombuffer(feed.value, port.dtype).reshape(feed.shape)
        return shape_graph(self._graph, stand_ins, values)

    def _program(self, feeds: tuple[Feed, ...], shaped: ShapedGraph) -> Program:
        if (program := self._programs.get(feeds)) is None:
            pairs = zip(self._graph.inputs, feeds, strict=True)
            program = lower(shaped, [port for port, feed in pairs if feed.is_channels_last])
            self._programs[feeds] = program
        return program


def _splits_by_batch(whole: ShapedGraph, part: ShapedGraph, batch: int, part_batch: int) -> bool:
    """Whether running `part` on slices of the batch gives what `whole` would.

    It does if both run the same nodes on the same constants, every tensor leads with the batch
    and otherwise keeps its shape, and no node works along that first axis.
    """
    if whole.graph.nodes != part.graph.nodes:
        return False
    made = [name for node in whole.graph.nodes for name in node.outputs if name]
    for name in (*whole.graph.inputs, *made, *whole.graph.outputs):
        shape, part_shape = whole.tensors[name].shape, part.tensors[name].shape
        expected = (part_batch, *shape[1:])
        if name in whole.graph.constants or shape[:1] != (batch,) or part_shape != expected:
            return False
    for node in whole.graph.nodes:
        # These state the result's shape, which has been checked.
        stated = {"Reshape": 1, "Expand": 1, "Resize": 3}.get(node.op, len(node.inputs))
        for name in whole.graph.constants.keys() & node.inputs[:stated]:
            value, part_value = whole.tensors[name], part.tensors[name]
            if value is not part_value and not np.array_equal(value, part_value):
                return False
        if _works_along_first_axis(node, whole.operands(node)):
            return False
    return True


def _works_along_first_axis(node: Node, operands: list[Any]) -> bool:
    """For the operators that can do so and still keep its size."""
    x, attributes = operands[0], node.attributes
    if OPERATORS[node.op].kind == "sampling":
        return 0 in OPERATORS[node.op].function(*operands, **attributes).taps
    if node.op == "Softmax":
        return 0 in softmax_axes(x.ndim, **attributes)
    if node.op == "Slice":
        return slices(x.shape, *operands[1:], **attributes)[0].step not in (None, 1)
    if node.op == "Pad":
        return bool(pad_widths(x.ndim, *operands[1::2] or [attributes["pads"]])[0].any())
    return node.op == "Gather" and attributes.get("axis", 0) % x.ndim == 0
