"""Join elementwise nodes into expressions, so that nothing between them is written to memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from dwplan.graph.ops.elementwise import Elementwise
from dwplan.graph.ops.op import Value
from dwplan.graph.ops.reductions import Reduce
from dwplan.graph.passes.activations import name_activations, remembered
from dwplan.graph.values import Graph, Node
from dwplan.planner.job import Opcode
from dwplan.planner.sizes import MOST_INPUTS
from dwplan.spec.expression import Apply, Expression, Operand, apply, substitute, terms

_MOST_TERMS = 48  # counting repeats, so that all work on one expression takes bounded time


def fuse_elementwise(graph: Graph) -> Graph:
    """From the outputs back, a node joins the expression that holds all its readers."""
    readers, reduced = graph.readers(), reduced_values(graph)
    roots: dict[Node | None, Node] = {}  # the last node of the expression that each is in
    fused: dict[Node, Node] = {}  # by root
    for node in reversed(graph.nodes):
        if not (plain := _with_numbers(node)):
            continue
        root, *others = {roots.get(reader) for reader in readers[node.output]}
        # A result of reduced size would be computed again for each element of a full one.
        if root and not others and (node.output in reduced) == (root.output in reduced):
            joined = _inline(plain, fused[root])
            if _fits(joined):
                roots[node], fused[root] = root, joined
                continue
        roots[node], fused[node] = node, plain
    for root, node in fused.items():
        fused[root] = expression_node(node, name_activations(expression_of(node)), node.inputs)
    return graph.with_nodes(fused.get(node, node) for node in graph.nodes)


def expression_of(node: Node) -> Expression:
    assert isinstance(node.op, Elementwise)
    return node.op.expression


def expression_node(node: Node, expression: Expression, inputs: Sequence[Value]) -> Node:
    """`node` with another expression, and of `inputs` those that it reads, once each."""
    expression, kept = _compacted(expression, tuple(map(inputs.index, inputs)))
    return Node(Elementwise(expression), tuple([inputs[i] for i in kept]), node.output, node.origin)


@remembered
def _compacted(expression: Expression, firsts: tuple[int, ...]) -> tuple[Expression, list[int]]:
    """Also the operands that are left. `firsts` gives, for each, the first that is the same."""
    leaves = [expression, *(argument for term in terms(expression) for argument in term.arguments)]
    kept = sorted({firsts[leaf.number] for leaf in leaves if isinstance(leaf, Operand)})
    renumbered = [Operand(kept.index(first)) if first in kept else math.nan for first in firsts]
    return substitute(expression, renumbered), kept


def reduced_values(graph: Graph) -> set[Value]:
    """The values that descend only from reductions and constants, and so are likely small."""
    reduced = set()
    for node in graph.nodes:
        if isinstance(node.op, Reduce) or all(
            v in reduced or v.data is not None for v in node.inputs
        ):
            reduced.add(node.output)
    return reduced


def _with_numbers(node: Node) -> Node | None:
    """A floating-point node with its single constants written into it, if it can be fused."""
    if not isinstance(node.op, Elementwise) or node.output.dtype.kind != "f":
        return None
    rank = max((v.rank or 0 for v in node.inputs if v.data is None), default=None)
    if rank is None:
        return None  # all its inputs are constants, over the budget for folding
    arguments: list[Expression] = []
    for number, value in enumerate(node.inputs):
        single = value.data is not None and value.data.size == 1 and value.data.ndim <= rank
        constant = float(value.data.item()) if single and value.data is not None else math.nan
        # Expressions are compared by value, which would mistake NaN and the sign of zero.
        is_plain = constant == constant and (constant or math.copysign(1, constant) > 0)
        arguments.append(constant if is_plain else Operand(number))
    expression = _without_powers(substitute(node.op.expression, arguments))
    plain = expression_node(node, expression, node.inputs)
    return plain if _fits(plain) else None


def _without_powers(expression: Expression) -> Expression:
    """Small whole powers as products, and that of a half as a root, as NumPy takes it."""
    match expression:
        case Apply("power", (x, 0.5)):
            return Apply("sqrt", (x,))
        case Apply("power", (x, float(n))) if n in (-4, -3, -2, -1, 2, 3, 4):
            factor = x if n > 0 else Apply("divide", (1.0, x))
            return functools.reduce(functools.partial(apply, "multiply"), [factor] * int(abs(n)))
    return expression


def _inline(producer: Node, consumer: Node) -> Node:
    position, count = consumer.inputs.index(producer.output), len(consumer.inputs)
    inputs = (*consumer.inputs, *producer.inputs)
    joined = _joined(expression_of(consumer), position, count, expression_of(producer), len(inputs))
    return expression_node(consumer, joined, inputs)


@remembered
def _joined(
    outer: Expression, position: int, count: int, inner: Expression, total: int
) -> Expression:
    """The operands of `inner` follow the `count` of `outer`."""
    operands: list[Expression] = list(map(Operand, range(total)))
    operands[position] = substitute(inner, operands[count:])
    return substitute(outer, operands)


def _fits(node: Node) -> bool:
    return len(node.inputs) <= MOST_INPUTS and is_compiled(expression_of(node))


@remembered
def is_compiled(expression: Expression) -> bool:
    """Whether one compiled loop can run it."""
    functions = [term.function for term in terms(expression)]
    return len(functions) <= _MOST_TERMS and all(
        function in Opcode.__members__ for function in functions
    )
