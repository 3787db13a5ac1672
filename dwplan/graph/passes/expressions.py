"""Join elementwise nodes into expressions, so that nothing between them is written to memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from dwplan.graph.ops.elementwise import Elementwise
from dwplan.graph.ops.op import Value
from dwplan.graph.ops.reductions import Reduce
from dwplan.graph.passes.activations import name_activations
from dwplan.graph.values import Graph, Node
from dwplan.planner.sizes import MOST_INPUTS
from dwplan.planner.steps.compiler import Opcode
from dwplan.spec.expression import Apply, Expression, Operand, substitute, terms

_MOST_TERMS = 48  # counting repeats, so that all work on one expression takes bounded time


def fuse_elementwise(graph: Graph) -> Graph:
    """From the outputs back, a node joins the expression that holds all its readers."""
    readers, reduced = graph.readers(), _reduced(graph)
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
    read = {a.number for term in terms(expression) for a in term.arguments if type(a) is Operand}
    read |= {expression.number} if isinstance(expression, Operand) else set()
    kept = list(dict.fromkeys(inputs[number] for number in sorted(read)))
    numbers = [Operand(kept.index(value)) if value in kept else math.nan for value in inputs]
    return replace(node, op=Elementwise(substitute(expression, numbers)), inputs=tuple(kept))


def _reduced(graph: Graph) -> set[Value]:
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
    match expression:
        case Apply("power", (x, 2.0)):
            return Apply("multiply", (x, x))
        case Apply("power", (x, 3.0)):
            return Apply("multiply", (Apply("multiply", (x, x)), x))
    return expression


def _inline(producer: Node, consumer: Node) -> Node:
    count = len(consumer.inputs)
    moved = [Operand(count + number) for number in range(len(producer.inputs))]
    inner = substitute(expression_of(producer), moved)
    arguments = [
        inner if v is producer.output else Operand(i) for i, v in enumerate(consumer.inputs)
    ]
    expression = substitute(expression_of(consumer), arguments)
    return expression_node(consumer, expression, (*consumer.inputs, *producer.inputs))


def _fits(node: Node) -> bool:
    """Whether one compiled loop can run it."""
    functions = [term.function for term in terms(expression_of(node))]
    is_short = len(functions) <= _MOST_TERMS and len(node.inputs) <= MOST_INPUTS
    return is_short and all(function in Opcode.__members__ for function in functions)
