"""Link consecutive convolutions into chains, each with its expression, and a pool at the end."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

from dwplan.graph.ops import op
from dwplan.graph.ops.convolution import Convolution, Filter
from dwplan.graph.ops.elementwise import Elementwise
from dwplan.graph.ops.pooling import Pool
from dwplan.graph.ops.quantized import Arithmetic, ByteEpilogue, Lookup
from dwplan.graph.ops.transposed import TransposedConvolution
from dwplan.graph.passes.expressions import reduced_values
from dwplan.graph.passes.folding import LAYERS, filter_of
from dwplan.graph.values import Graph, Node
from dwplan.spec.expression import Operand, substitute

_EXPRESSIONS = Elementwise, Lookup, Arithmetic


def link_chains(graph: Graph) -> Graph:
    """A chain takes the place of its last node, by which time all its inputs are ready."""
    sole_readers, reduced = graph.sole_readers(), reduced_values(graph)
    chains: dict[Node, Node] = {}  # by their last nodes
    linked = set()
    links: dict[Node, Node] = {}  # the node before each
    for node in graph.nodes:  # so an expression of two chains goes to the one that ends later
        follower = sole_readers.get(node.output)
        if not follower or not _can_follow(node, follower, links):
            continue
        # An expression that spreads a reduced result over a full one could be no epilogue.
        if (node.output in reduced) == (follower.output in reduced):
            links[follower] = node
    for last in reversed(graph.nodes):
        if last in linked or last not in links:
            continue
        run = [last]
        while run[-1] in links:
            run.append(links[run[-1]])
        linked.update(run)
        chains[last] = _chain(run[::-1])
    return graph.with_nodes(chains.get(node, node) for node in graph.nodes)


def _can_follow(node: Node, follower: Node, links: dict[Node, Node]) -> bool:
    layer = node
    expressions: list[Elementwise | Lookup | Arithmetic] = []
    while isinstance(layer.op, _EXPRESSIONS) and layer in links:
        expressions.insert(0, layer.op)
        layer = links[layer]
    if isinstance(follower.op, (Lookup, Arithmetic)):
        is_8_bit = isinstance(layer.op, LAYERS) and filter_of(layer).quantization
        if not is_8_bit or follower.output.dtype != node.output.dtype:
            return False
        epilogue: ByteEpilogue | None = ByteEpilogue()
        for step in *expressions, follower.op:
            assert not isinstance(step, Elementwise)
            epilogue = epilogue and epilogue.then(step)
        return epilogue is not None
    if isinstance(follower.op, Elementwise):
        values = (*follower.inputs, follower.output)
        is_one_type = all(value.dtype == node.output.dtype for value in values)
        is_one_type &= node.output.dtype.kind == "f"
        return isinstance(node.op, LAYERS) and is_one_type
    if isinstance(layer.op, Convolution) and isinstance(follower.op, Pool):
        is_2d = len(filter_of(layer).slides) == 2
        return is_2d and follower.op.suits_bands and node.output.dtype.itemsize <= 4
    if not (isinstance(layer.op, Convolution) and isinstance(follower.op, Convolution)):
        return False
    return len(filter_of(layer).slides) == len(filter_of(follower).slides)


def _chain(run: list[Node]) -> Node:
    filters: list[Filter] = [filter_of(run[0])]
    inputs = list(run[0].inputs)
    pool = run[-1].op if isinstance(run[-1].op, Pool) else None
    for before, node in pairwise(run[:-1] if pool else run):
        if not isinstance(node.op, _EXPRESSIONS):
            filters.append(filter_of(node))
            continue
        others = [value for value in node.inputs if value is not before.output]
        layer, step = filters[-1], node.op
        epilogue: Elementwise | ByteEpilogue | None
        if isinstance(step, Elementwise):
            numbers = [Operand(others.index(v) + 1 if v in others else 0) for v in node.inputs]
            epilogue = Elementwise(substitute(step.expression, numbers))
        else:
            if isinstance(step, Arithmetic) and node.inputs[1] is before.output:
                step = step.exchanged()
            assert not isinstance(layer.epilogue, Elementwise)
            epilogue = (layer.epilogue or ByteEpilogue()).then(step)
        filters[-1] = replace(layer, epilogue=epilogue, operands=layer.operands + len(others))
        inputs += others
    chain: op.Op = Convolution(tuple(filters), pool)
    if isinstance(run[0].op, TransposedConvolution):  # only an expression follows one
        chain = replace(run[0].op, layer=filters[0])
    return Node(chain, tuple(inputs), run[-1].output, run[0].origin)
