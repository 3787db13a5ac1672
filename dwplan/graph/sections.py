"""Run a graph that no one program can: cut it where the rest waits for a result's elements.

That is after a routine, and before an op whose parameters are measured from tensors. Each section
is a graph of its own, which is scheduled once its inputs exist.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from dwplan.graph import branches
from dwplan.graph.errors import blaming
from dwplan.graph.ops.op import Value, channels_last
from dwplan.graph.ops.routines import OPAQUE, Body, Result, Routine
from dwplan.graph.passes import optimise
from dwplan.graph.runners import Compiled, Runner
from dwplan.graph.schedules import PROGRAMS_KEPT, Feed, Feeds
from dwplan.graph.shapes import measured_values
from dwplan.graph.trace import Trace
from dwplan.graph.values import Graph, Node
from dwplan.runtime.program import Context
from dwplan.spec.arguments import Array


def runner_of(graph: Graph) -> Runner:
    """For a graph as its builder left it."""
    if any(value.dtype == OPAQUE for value in graph.inputs):  # which no program can even hand on
        return Sectioned(graph, _section_numbers(graph))
    if (deciding := branches.deciding_inputs(graph)) is not None:
        return Branching(graph, deciding)
    return _runner_as_it_is(graph)


def _runner_as_it_is(graph: Graph) -> Runner:
    sections = _section_numbers(graph)
    return Sectioned(graph, sections) if sections else _compiled(graph)


def _compiled(graph: Graph) -> Compiled:
    with np.errstate(all="ignore"):
        return Compiled(optimise(graph))


def _section_numbers(graph: Graph) -> dict[Value, int]:
    """The first section that can read each value, if that is not section 0."""
    sections: dict[Value, int] = {}
    measured = measured_values(graph)
    for node in graph.nodes:
        op, inputs = node.op, node.inputs
        section = max([sections.get(value, 0) for value in inputs], default=0) if sections else 0
        for parameter in inputs[op.parameters]:
            if parameter in measured:
                section = max(section, sections.get(parameter, 0) + 1)
        if type(op) is Result:
            section += 1
        if section:
            sections[node.output] = section
    return sections


class _Call(NamedTuple):
    """It runs a routine as a `Runner` would."""

    node: Node
    bodies: Sequence[Runner]
    results: Sequence[int]  # those that are used

    def run(self, arrays: Sequence[Any], context: Context) -> list[Any]:
        routine, trace = self.node.op, context.clocks
        assert isinstance(routine, Routine)
        bodies: list[Body] = [partial(body.run, context=context) for body in self.bodies]
        with blaming(self.node), np.errstate(all="ignore"):
            if isinstance(trace, Trace):
                bodies = [partial(trace.body, body) for body in bodies]
                call = partial(routine.call, arrays, *bodies)
                results = trace.routine(self.node, routine.runs_as, call)
            else:
                results = routine.call(arrays, *bodies)
        return [results[index] for index in self.results]


class _Piece(NamedTuple):
    runner: Compiled | _Call
    inputs: Sequence[Value]
    outputs: Sequence[Value]


def _pieces(graph: Graph, sections: dict[Value, int]) -> Iterator[_Piece]:
    """Each section, and then the routines that waited for it."""
    members: dict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if type(node.op) is not Result:
            members[sections.get(node.output, 0)].append(node)
    readers = graph.readers()
    for _, all_nodes in sorted(members.items()):
        if nodes := [node for node in all_nodes if not isinstance(node.op, Routine)]:
            inside, made = set(nodes), {node.output for node in nodes}
            read = dict.fromkeys(value for node in nodes for value in node.inputs)
            inputs = tuple(value for value in read if value.data is None and value not in made)
            outputs = tuple(n.output for n in nodes if not inside.issuperset(readers[n.output]))
            yield _Piece(_compiled(Graph(tuple(nodes), inputs, outputs)), inputs, outputs)
        for node in all_nodes:
            if isinstance(node.op, Routine):
                results = {
                    reader.output: reader.op.index
                    for reader in readers[node.output]
                    if reader and isinstance(reader.op, Result)
                }
                call = _Call(node, list(map(runner_of, node.op.bodies)), list(results.values()))
                yield _Piece(call, node.inputs, list(results))


class Sectioned:
    """Programs and routines in turn, which hand each other whole arrays."""

    def __init__(self, graph: Graph, sections: dict[Value, int]) -> None:
        self._inputs, self._outputs = graph.inputs, graph.outputs
        self._pieces = pieces = list(_pieces(graph, sections))
        read = [*graph.outputs, *(value for piece in pieces for value in piece.inputs)]
        self._constants = {
            value: value.data.astype(value.dtype, copy=False)
            for value in read
            if value.data is not None
        }
        last_readers = {value: at for at, piece in enumerate(pieces) for value in piece.inputs}
        self._expiring: list[list[Value]] = [[] for _ in pieces]
        for value in last_readers.keys() - graph.outputs:
            self._expiring[last_readers[value]].append(value)
        programs = [(p.runner, p) for p in pieces if isinstance(p.runner, Compiled)]
        shaping = {value for runner, _ in programs for value in runner.scheduler.shaper.shaping}
        self.shaping = [value in shaping for value in graph.inputs]
        # A routine may return its operand, or one array twice.
        new = {value for _, piece in programs for value in piece.outputs}
        self._is_new = [
            v in new and v not in graph.outputs[:i] for i, v in enumerate(graph.outputs)
        ]

    def run(
        self, arrays: Sequence[Array], context: Context, channels_last: bool = False
    ) -> list[Array]:
        known = self._constants | dict(zip(self._inputs, arrays, strict=True))
        for (runner, inputs, outputs), expiring in zip(self._pieces, self._expiring, strict=True):
            known.update(zip(outputs, runner.run([known[v] for v in inputs], context), strict=True))
            for value in expiring:
                del known[value]
        results = [known[value] for value in self._outputs]
        if channels_last:
            return list(map(_with_channels_last, results))
        return [y if is_new else y.copy() for y, is_new in zip(results, self._is_new, strict=True)]

    def compiled_for(self, feeds: Feeds) -> None:
        return None


def _with_channels_last(y: Array) -> Array:
    order = channels_last(y.ndim)
    return y.transpose(order).copy().transpose(np.argsort(order))


class Branching:
    """A graph with Ifs that shapes and small inputs decide. It runs without the other branches."""

    def __init__(self, graph: Graph, deciding: frozenset[Value]) -> None:
        self._graph, self._deciding = graph, deciding
        self.shaping = [value in deciding for value in graph.inputs]
        self._choices = lru_cache(PROGRAMS_KEPT)(partial(branches.choices, graph, deciding))
        self._runner = lru_cache(PROGRAMS_KEPT)(partial(_runner_after, graph))

    def run(
        self, arrays: Sequence[Array], context: Context, channels_last: bool = False
    ) -> list[Array]:
        feeds = [
            Feed(x.shape, False, x.tobytes() if decides else None)
            for x, decides in zip(arrays, self.shaping, strict=True)
        ]
        return self._runner(self._choices(tuple(feeds))).run(arrays, context, channels_last)

    def compiled_for(self, feeds: Feeds) -> Compiled | None:
        return None if self._deciding else self._runner(self._choices(feeds)).compiled_for(feeds)

    def __reduce__(self) -> tuple[Any, ...]:
        return Branching, (self._graph, self._deciding)


def _runner_after(graph: Graph, choices: Sequence[branches.Choice]) -> Runner:
    for choice in choices:
        graph = branches.inlined(graph, choice)
    return _runner_as_it_is(graph)
