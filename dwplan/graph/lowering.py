"""Turn a sized graph into a `Program`. Each op lowers itself; this gives every value its slot."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from dwplan.graph.errors import blaming
from dwplan.graph.ops.op import Op, Sized, Value, channels_last, widened
from dwplan.graph.shapes import Sizes
from dwplan.graph.values import Graph, Node
from dwplan.planner.steps import map_steps
from dwplan.runtime.program import Program
from dwplan.runtime.steps import NumpyStep, Step
from dwplan.spec.arguments import Array
from dwplan.spec.expression import Operand
from dwplan.spec.slots import Shape, Slot


class Label(NamedTuple):
    """What a step is, for people."""

    titles: Sequence[object]  # one for each layer that it runs
    shape: Shape  # of its result


class Lowered(NamedTuple):
    program: Program
    labels: list[Label]  # one for each step


# The node, and its input, that a value may be written straight into.
Sinks: TypeAlias = dict[Value, tuple[Node, int]]


def find_sinks(graph: Graph) -> Sinks:
    """A value with several readers has a sink only in a Concat, which keeps its layout."""
    sinks: Sinks = {}
    sole_readers, outputs = graph.sole_readers(), set(graph.outputs)
    for node in reversed(graph.nodes):
        places, is_bound = node.op.places_inputs, node.output in sinks or node.output in outputs
        if places == "always":
            sinks |= {value: (node, position) for position, value in enumerate(node.inputs)}
        elif places == "bound" and is_bound and node.inputs[0] in sole_readers:
            sinks[node.inputs[0]] = node, 0
    return {value: sink for value, sink in sinks.items() if value not in outputs}


class Lowerer:
    """All that lowering can work out before it knows any size."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.sinks = graph, find_sinks(graph)
        self.shared = {value for value, uses in graph.readers().items() if len(uses) > 1}
        self.has_one_size = all(
            value.shape is not None and str not in map(type, value.shape[1:])
            for value in graph.inputs
        )

    def lower(self, sizes: Sizes, last_inputs: Sequence[bool], last_outputs: bool) -> Lowered:
        """The flags say whether the caller's arrays have their channels last in memory."""
        return _Lowering(self, sizes, last_inputs, last_outputs).lowered()


class _Lowering:
    """It is the `Emitter` of each node in turn."""

    def __init__(
        self, lowerer: Lowerer, sizes: Sizes, last_inputs: Sequence[bool], last_outputs: bool
    ) -> None:
        self._graph, self._sinks, self._shared = lowerer.graph, lowerer.sinks, lowerer.shared
        self.has_one_size = lowerer.has_one_size
        self._tensors, self._nodes, self._last_outputs = *sizes, last_outputs
        self._inputs = list(map(self._port, self._graph.inputs, last_inputs))
        self._outputs = [self._port(value, last_outputs) for value in self._graph.outputs]
        self._slots = dict(zip(self._graph.inputs, self._inputs, strict=True))
        # Where values are bound for. That is None if they have a sink, but no place in it.
        self._homes: dict[Value, Slot | None] = dict(
            zip(self._graph.outputs, self._outputs, strict=True)
        )
        self._steps: list[Step] = []
        self._labels: list[Label] = []

    def _port(self, value: Value, is_channels_last: bool) -> Slot:
        shape = self._tensors[value].shape
        return Slot.new(shape, value.dtype, channels_last(len(shape)) if is_channels_last else None)

    def lowered(self) -> Lowered:
        for node in self._needed_nodes():
            op, self._node = node.op, node
            self.shape = self._tensors[node.output].shape
            self.dtype = op.kept_type(node.output.dtype)
            operands: list[Slot | Array] = list(map(self._slot, node.inputs))
            lower = Op.lower if any(0 in slot.shape for slot in operands[:1]) else type(op).lower
            if len(operands) > 1:
                operands[op.parameters] = map(self._array, node.inputs[op.parameters])
            try:
                lower(op, self, *operands)
            except Exception:
                with blaming(node):
                    raise
        for value, y in zip(self._graph.outputs, self._outputs, strict=True):
            self.shape = y.shape
            self.copy(self._slot(value), y, "output")
        return Lowered(Program(self._steps, self._inputs, self._outputs), self._labels)

    def _needed_nodes(self) -> list[Node]:
        """Some are read only for their shapes."""
        needed, nodes = set(self._graph.outputs), []
        for node in reversed(self._nodes):
            if node.output in needed:
                needed.update(node.inputs)
                nodes.append(node)
        return nodes[::-1]

    def _slot(self, value: Value) -> Slot:
        return self._slots.get(value) or Slot.of(self._array(value))

    def _array(self, value: Value) -> Array:
        known = self._tensors[value]
        assert not isinstance(known, Sized)
        return known

    def _home(self, value: Value, order: Sequence[int]) -> Slot | None:
        """The place of a value in what it ends up in. The first to ask chooses that one's order."""
        path = []
        while value not in self._homes and value in self._sinks:
            path.append(node := self._sinks[value][0])
            value, order = node.output, order if node.op.places_inputs == "always" else ()
        for node in reversed(path):
            shape, y = self._tensors[node.output].shape, self._homes.get(node.output)
            if y is None and node.op.places_inputs == "always":
                y = Slot.new(shape, node.op.kept_type(node.output.dtype), order or None)
                self._homes[node.output] = y
            shapes = [self._tensors[each].shape for each in node.inputs]
            places = node.op.place_inputs(y, shapes) if y else [None]
            for position, (each, place) in enumerate(zip(node.inputs, places, strict=False)):
                if self._sinks.get(each) == (node, position):
                    self._homes[each] = place
        return self._homes.get(self._node.output)

    # The Emitter

    def result(self, order: Sequence[int], fits: Callable[[Slot], bool] | None = None) -> Slot:
        value = self._node.output
        y = self._home(value, order) if value in self._sinks else self._homes.get(value)
        # Its other readers would be slow in another layout, and less exact in float16.
        if y and value in self._shared and (y.dtype != self.dtype or not _is_ordered(y, order)):
            y = None
        if not y or (fits and not fits(y)):
            y = Slot.new(self.shape, self.dtype, order)
        self._slots[value] = y
        return y

    def alias(self, slot: Slot) -> None:
        self._slots[self._node.output] = slot

    def is_whole_model(self) -> bool:
        node, graph = self._node, self._graph
        return (
            not self._last_outputs and (node.inputs[0], node.output) == graph.inputs + graph.outputs
        )

    def emit(self, steps: Sequence[Step], *titles: object, shape: Shape | None = None) -> None:
        self._steps += steps
        self._labels += [Label(titles or (self._node.op,), shape or self.shape)] * len(steps)

    def emit_numpy(self, op: Op, operands: Sequence[Slot], y: Slot) -> None:
        self.emit([NumpyStep(partial(_evaluate, op, self._node.origin), (y, *operands))], op)

    def copy(self, x: Slot, y: Slot, title: str | None = None) -> None:
        if 0 in y.shape or _is_same_place(x, y):
            return
        # A map rounds and saturates to an integer, where a cast truncates and wraps.
        alike = x.dtype == y.dtype or y.dtype.kind == "f"
        steps: Sequence[Step] | None = map_steps(Operand(0), [x], y) if alike else None
        if not steps:
            steps = [NumpyStep(_copy, (y, x))]
        self.emit(steps, f"copy for {title}" if title else _CopyFor(self._node.op))


class _CopyFor(NamedTuple):
    op: Op

    def __str__(self) -> str:
        return f"copy for {self.op}"


def _is_ordered(x: Slot, order: Sequence[int]) -> bool:
    steps = [x.strides[axis] for axis in order if x.shape[axis] > 1]
    return steps == sorted(steps, reverse=True)


def _is_same_place(x: Slot, y: Slot) -> bool:
    """The stride of an axis of size 1 is arbitrary."""
    return (
        x.buffer is y.buffer
        and x.offset == y.offset
        and all(
            a == b or size == 1 for size, a, b in zip(x.shape, x.strides, y.strides, strict=True)
        )
    )


def _evaluate(op: Op, origin: str, y: Array, *operands: Array) -> None:
    try:
        y[...] = op.evaluate(*map(widened, operands))
    except Exception:
        with blaming(origin):
            raise


def _copy(y: Array, x: Array) -> None:
    np.copyto(y, x, "unsafe")
