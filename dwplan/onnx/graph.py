"""A model as plain data, free of protobuf."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dwplan.spec.arguments import Array


class Port(str):
    """The name of a model's input or output, which also carries its declared type and shape.

    In `shape`, an axis of any size is a string. `shape` is None if the model declares none.
    """

    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None

    @property
    def name(self) -> str:
        return str(self)


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    inputs: tuple[str, ...]  # "" stands for an optional input that is left out
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def output(self) -> str:
        return self.outputs[0]

    def __str__(self) -> str:
        return f"{'Conv' if self.op == 'Layer' else self.op} node that makes {self.output!r}"


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]  # each after the nodes that it reads
    constants: Mapping[str, Array]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    def readers(self) -> dict[str, list[Node | None]]:
        """Each use of each tensor. None stands for the caller, who reads the outputs."""
        readers: dict[str, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for name in node.inputs:
                readers[name].append(node)
        for name in self.outputs:
            readers[name].append(None)
        return readers

    def sole_readers(self) -> dict[str, Node]:
        """The tensors that are used once, and so need never exist, with the node that uses each."""
        return {name: uses[0] for name, uses in self.readers().items() if uses[0] and not uses[1:]}

    def with_nodes(self, nodes: Iterable[Node], constants: Mapping[str, Array] = {}) -> Graph:
        """The graph of those `nodes` and constants that an output depends on."""
        needed: set[str] = set(self.outputs)
        kept = []
        for node in reversed(list(nodes)):
            if not needed.isdisjoint(node.outputs):
                needed.update(filter(None, node.inputs))
                kept.append(node)
        known = {**self.constants, **constants}
        used = {name: value for name, value in known.items() if name in needed}
        return replace(self, nodes=tuple(reversed(kept)), constants=used)
