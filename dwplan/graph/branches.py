"""Fold each If whose condition is known before a run: from shapes, or from a few integers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dwplan.graph.errors import blaming
from dwplan.graph.ops.op import Value
from dwplan.graph.ops.routines import If, Result, Routine, is_true
from dwplan.graph.schedules import Feeds, sizes_for
from dwplan.graph.shapes import Shaper, is_control, measured_values
from dwplan.graph.values import Graph, Node


class Choice(NamedTuple):
    position: int  # of the If among the nodes
    is_true: bool


def deciding_inputs(graph: Graph) -> frozenset[Value] | None:
    """The inputs whose elements the foldable Ifs need. None if there is no such If."""
    needs = [inputs for _, _, inputs in _conditions(graph)]
    return frozenset().union(*needs) if needs else None


def choices(graph: Graph, deciding: frozenset[Value], feeds: Feeds) -> tuple[Choice, ...]:
    """Each applies to the graph that those before it leave, since branches hold more Ifs."""
    made = []
    while found := next((each for each in _conditions(graph) if each[2] <= deciding), None):
        position, shaper, _ = found
        condition = sizes_for(shaper, feeds).tensors[shaper.graph.outputs[0]]
        assert isinstance(condition, np.ndarray)
        with blaming(graph.nodes[position]):
            made.append(Choice(position, is_true(condition)))
        graph = inlined(graph, made[-1])
    return tuple(made)


def inlined(graph: Graph, choice: Choice) -> Graph:
    before, (node, *after) = graph.nodes[: choice.position], graph.nodes[choice.position :]
    assert isinstance(node.op, If)
    branch = node.op.bodies[choice.is_true]
    renamed = dict(zip(branch.inputs, node.inputs[1:], strict=True))
    nodes = list(before)
    for each in (*branch.nodes, *after):
        if isinstance(each.op, Result) and each.inputs[0] is node.output:
            result = branch.outputs[each.op.index]
            renamed[each.output] = renamed.get(result, result)
        else:
            inputs = tuple([renamed.get(value, value) for value in each.inputs])
            nodes.append(Node(each.op, inputs, each.output, each.origin))
    outputs = tuple(renamed.get(value, value) for value in graph.outputs)
    return replace(graph, outputs=outputs).with_nodes(nodes)


def _conditions(graph: Graph) -> Iterator[tuple[int, Shaper, frozenset[Value]]]:
    """Each If that no data decides: its position, what sizes it, and the inputs that it reads."""
    for position, node in enumerate(graph.nodes):
        if type(node.op) is If:
            part = replace(graph, outputs=node.inputs[:1]).with_nodes(graph.nodes[:position])
            if any(isinstance(each.op, Routine) for each in part.nodes):
                continue
            shaper = Shaper(part, wanted=part.outputs)
            inputs = frozenset(shaper.shaping.intersection(graph.inputs))
            if all(map(is_control, inputs)) and shaper.shaping.isdisjoint(measured_values(part)):
                yield position, shaper, inputs
