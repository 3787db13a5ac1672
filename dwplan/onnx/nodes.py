"""A graph's nodes as plain Python, read once: each access to a protobuf field makes an object."""

from __future__ import annotations

import graphlib
from typing import NamedTuple

from onnx import AttributeProto, GraphProto, NodeProto

DEFAULT_DOMAINS = ("", "ai.onnx")
CONTROL_FLOW = frozenset(["If", "Loop", "Scan"])


class Call(NamedTuple):
    """One node of a file."""

    operator: str  # with its domain in front, unless that is the default
    inputs: list[str]  # "" stands for one that is left out
    outputs: list[str]
    attributes: dict[str, AttributeProto]
    reads: list[str]  # its inputs, and the outer tensors that its bodies read

    @property
    def bodies(self) -> list[GraphProto]:
        return [each.g for each in self.attributes.values() if each.type == AttributeProto.GRAPH]

    def __str__(self) -> str:
        return f"{self.operator} node that makes {next(filter(None, self.outputs))!r}"


def live_calls(graph: GraphProto) -> tuple[list[Call], set[str]]:
    """The nodes that an output depends on, in order, and the names of all that is read."""
    used, live = {port.name for port in graph.output}, []
    for call in reversed(_in_order(list(map(_read_call, graph.node)))):
        if not used.isdisjoint(call.outputs):
            used.update(call.reads)
            used.discard("")
            live.append(call)
    return live[::-1], used


def outer_names(body: GraphProto) -> list[str]:
    calls, used = live_calls(body)
    own = {each.name for each in (*body.input, *body.initializer)}
    return sorted(used.difference(own, *(call.outputs for call in calls)), key=str)


def _read_call(node: NodeProto) -> Call:
    operator = node.op_type if node.domain in DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}"
    inputs, attributes = node.input[:], {each.name: each for each in node.attribute[:]}
    call = Call(operator, inputs, node.output[:], attributes, inputs)
    if operator not in CONTROL_FLOW:
        return call
    outer = [name for body in call.bodies for name in outer_names(body)]
    return call._replace(reads=inputs + outer)


def _in_order(calls: list[Call]) -> list[Call]:
    """The file's order if it is valid, since it tends to use each tensor while that is cached."""
    makers = {name: index for index, call in enumerate(calls) for name in call.outputs if name}
    needs = {
        index: [makers[name] for name in call.reads if name in makers]
        for index, call in enumerate(calls)
    }
    if all(earlier < index for index in needs for earlier in needs[index]):
        return calls
    return [calls[index] for index in graphlib.TopologicalSorter(needs).static_order()]
