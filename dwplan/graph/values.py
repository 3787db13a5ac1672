"""A model as plain data: typed values, and the nodes that compute them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dwplan.graph.ops.op import Op, Value


@dataclass(eq=False, slots=True)
class Node:
    op: Op
    inputs: tuple[Value, ...]
    output: Value
    origin: str  # what the reader called it, for messages

    def reading(self, instead: Mapping[Value, Value]) -> Node:
        """With those inputs replaced, or the very same node if it has none of them."""
        if instead.keys().isdisjoint(self.inputs):
            return self
        return replace(self, inputs=tuple(instead.get(value, value) for value in self.inputs))

    def __str__(self) -> str:
        return self.origin


class Port(str):
    """The name of a model's input or output, which also carries its type and shape.

    Attributes
    ----------
    dtype : numpy.dtype
    shape : tuple or None
        An axis of any size is a string. It is None if the model declares no shape.
    quantization : (float, int) or None
        The scale and zero point of an 8-bit port: real = scale * (stored - zero_point).

    Examples
    --------
    >>> import onnx.parser, dwplan.onnx
    >>> text = '<opset_import: ["": 17]> g (float[n, 3] x) => (float[n, 3] y) { y = Relu(x) }'
    >>> [port] = dwplan.onnx.load(onnx.parser.parse_model(text)).inputs
    >>> port, port.dtype, port.shape
    ('x', dtype('float32'), ('n', 3))
    """

    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None
    quantization: tuple[float, int] | None

    @classmethod
    def _of(
        cls,
        name: str,
        dtype: np.dtype[Any],
        shape: tuple[int | str, ...] | None,
        quantization: tuple[float, int] | None = None,
    ) -> Port:
        port = cls(name)
        port.dtype, port.shape, port.quantization = dtype, shape, quantization
        return port

    @property
    def name(self) -> str:
        """The name as a plain string.

        Examples
        --------
        >>> from dwplan.onnx import Port
        >>> Port("x").name
        'x'
        """
        return str(self)


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]  # each after those that it reads
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    def readers(self) -> dict[Value, list[Node | None]]:
        """Each use of each value. None stands for the caller, who reads the outputs."""
        readers: dict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for value in node.inputs:
                readers[value].append(node)
        for value in self.outputs:
            readers[value].append(None)
        return readers

    def sole_readers(self) -> dict[Value, Node]:
        """The values that are used once, and so need never exist, with the node that uses each."""
        return {
            value: uses[0] for value, uses in self.readers().items() if uses[0] and len(uses) == 1
        }

    def with_nodes(self, nodes: Iterable[Node]) -> Graph:
        """The graph of those `nodes` that an output depends on."""
        needed, kept = set(self.outputs), []
        for node in reversed(list(nodes)):
            if node.output in needed:
                needed.update(node.inputs)
                kept.append(node)
        return replace(self, nodes=tuple(reversed(kept)))
