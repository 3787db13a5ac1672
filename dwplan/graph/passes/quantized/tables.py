"""Replace each 8-bit function of one 8-bit value with its table, however many nodes spell it."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dwplan.graph.ops.conversions import Conversion
from dwplan.graph.ops.elementwise import Cast, Elementwise
from dwplan.graph.ops.op import Value, evaluate
from dwplan.graph.ops.quantized import Lookup, every_value
from dwplan.graph.values import Graph, Node
from dwplan.spec.arguments import Array
from dwplan.spec.quantization import QUANTIZED_TYPES


class _Function(NamedTuple):
    source: Value
    results: Array  # for `every_value` of the source


def tabulate(graph: Graph) -> Graph:
    """An 8-bit value that other nodes need starts new tables, so that its source can go."""
    functions = _functions(graph, _needed(graph, _sources(graph, ())))
    nodes: list[Node] = []
    same: dict[Value, Value] = {}
    for node in graph.nodes:
        if node.output in functions and node.output.dtype in QUANTIZED_TYPES:
            source, table = functions[node.output]
            if np.array_equal(table, every_value(source.dtype)):
                same[node.output] = same.get(source, source)
                continue
            node = Node(Lookup(table), (source,), node.output, node.origin)
        nodes.append(node.reading(same))
    outputs = tuple(same.get(value, value) for value in graph.outputs)
    return replace(graph, outputs=outputs).with_nodes(nodes)


def _sources(graph: Graph, starts: Container[Value]) -> dict[Value, Value]:
    """For each value that is a function of one 8-bit value, the earliest since any of `starts`."""
    sources: dict[Value, Value] = {}
    for node in graph.nodes:
        op, varying = node.op, [x for x in node.inputs if x.data is None]
        is_conversion = isinstance(op, Conversion) and op.scaling.axis is None
        if not (varying and (is_conversion or isinstance(op, (Elementwise, Cast, Lookup)))):
            continue
        # A constant with more axes would give the result another shape.
        rank = max(x.rank or 0 for x in varying)
        if any(x.data.size != 1 or x.data.ndim > rank for x in node.inputs if x.data is not None):
            continue
        source, *others = {x if x in starts else sources.get(x, x) for x in varying}
        if not others and source.dtype in QUANTIZED_TYPES:
            sources[node.output] = source
    return sources


def _needed(graph: Graph, sources: dict[Value, Value]) -> set[Value]:
    """The 8-bit values that something reads which cannot be part of a table."""
    needed = set(graph.outputs)
    for node in reversed(graph.nodes):
        is_real = node.output.dtype not in QUANTIZED_TYPES
        if node.output not in sources or (is_real and node.output in needed):
            needed.update(node.inputs)
    return {value for value in needed if value.dtype in QUANTIZED_TYPES}


def _functions(graph: Graph, starts: Container[Value]) -> dict[Value, _Function]:
    sources = _sources(graph, starts)
    functions: dict[Value, _Function] = {}
    for node in graph.nodes:
        if source := sources.get(node.output):
            operands = [
                x.data.reshape(())
                if x.data is not None
                else every_value(x.dtype)
                if x is source
                else functions[x].results
                for x in node.inputs
            ]
            dtype = node.op.kept_type(node.output.dtype)
            functions[node.output] = _Function(source, evaluate(node.op, operands, dtype, (256,)))
    return functions
