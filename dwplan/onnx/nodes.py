"""A graph's nodes as plain Python, read once: each access to a protobuf field makes an object."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable
from typing import NamedTuple

from onnx import AttributeProto, NodeProto

DEFAULT_DOMAINS = ("", "ai.onnx")


class Call(NamedTuple):
    """One node of a file."""

    operator: str  # with its domain in front, unless that is the default
    inputs: list[str]  # "" stands for one that is left out
    outputs: list[str]
    attributes: dict[str, AttributeProto]

    def __str__(self) -> str:
        return f"{self.operator} node that makes {self.outputs[0]!r}"


def read_calls(nodes: Iterable[NodeProto]) -> list[Call]:
    return [
        Call(
            node.op_type if node.domain in DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}",
            node.input[:],
            node.output[:],
            {attribute.name: attribute for attribute in node.attribute[:]},
        )
        for node in nodes
    ]


def in_order(calls: list[Call]) -> list[Call]:
    """The file's order if it is valid, since it tends to use each tensor while that is cached."""
    makers = {name: index for index, call in enumerate(calls) for name in call.outputs if name}
    needs = {
        index: [makers[name] for name in call.inputs if name in makers]
        for index, call in enumerate(calls)
    }
    if all(earlier < index for index in needs for earlier in needs[index]):
        return calls
    return [calls[index] for index in graphlib.TopologicalSorter(needs).static_order()]
