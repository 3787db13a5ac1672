"""Link consecutive convolutions into chains, each with the expression that follows it."""

from __future__ import annotations

from dwplan.graph.ops.convolution import Convolution
from dwplan.graph.ops.elementwise import Elementwise
from dwplan.graph.passes.folding import filter_of
from dwplan.graph.values import Graph, Node
from dwplan.spec.expression import Operand, substitute


def link_chains(graph: Graph) -> Graph:
    """A chain takes the place of its last node, by which time all its inputs are ready."""
    sole_readers = graph.sole_readers()
    chains: dict[Node, Node] = {}  # by their last nodes
    linked = set()
    # An expression of two chains goes to the one that ends later.
    links = {
        follower: node
        for node in graph.nodes
        if isinstance(node.op, Convolution) and (follower := sole_readers.get(node.output))
        if _can_follow(node, follower)
    }
    for last in reversed(graph.nodes):
        if last in linked or last not in links:
            continue
        run = [last]
        while run[-1] in links:
            run.append(links[run[-1]])
        linked.update(run)
        chains[last] = _chain(run[::-1])
    return graph.with_nodes(chains.get(node, node) for node in graph.nodes)


def _can_follow(node: Node, follower: Node) -> bool:
    if isinstance(follower.op, Elementwise):
        return all(v.dtype == node.output.dtype for v in (*follower.inputs, follower.output))
    if not isinstance(follower.op, Convolution):
        return False
    return len(filter_of(node).slides) == len(filter_of(follower).slides)


def _chain(run: list[Node]) -> Node:
    *layers, last = run
    if not isinstance(last.op, Elementwise):
        return Node(
            Convolution(tuple(map(filter_of, run))), run[0].inputs, last.output, run[0].origin
        )
    others = [value for value in last.inputs if value is not layers[-1].output]
    numbers = [Operand(others.index(v) + 1 if v in others else 0) for v in last.inputs]
    epilogue = Elementwise(substitute(last.op.expression, numbers))
    chain = Convolution(tuple(map(filter_of, layers)), epilogue)
    return Node(chain, (*run[0].inputs, *others), last.output, run[0].origin)
