"""Give a gate, as in squeeze-and-excitation, to the 1×1 convolution that reads its product."""

from __future__ import annotations

import math
from collections.abc import Mapping

from dwplan.graph.ops.convolution import Convolution
from dwplan.graph.ops.elementwise import Elementwise
from dwplan.graph.ops.gates import GatedConvolution
from dwplan.graph.ops.op import Value
from dwplan.graph.ops.views import View
from dwplan.graph.values import Graph, Node
from dwplan.spec.expression import Apply, Expression, Operand, apply

_PRODUCTS = apply("multiply", Operand(0), Operand(1)), apply("multiply", Operand(1), Operand(0))
_UNBOUNDED = -math.inf, math.inf
_LARGEST_GATE = 1 + 2**-20  # one, but for the rounding of a factor such as 1/6


def absorb_gates(graph: Graph) -> Graph:
    """Only a factor that is known to be at most 1 is a gate, so no weight can overflow by it."""
    sole_readers = graph.sole_readers()
    gates: set[Value] = set()
    gated: dict[Node, Node] = {}
    for node in graph.nodes:
        if _is_gate(node, gates):
            gates.add(node.output)
        reader = sole_readers.get(node.output)
        is_product = isinstance(node.op, Elementwise) and node.op.expression in _PRODUCTS
        is_product &= node.output.dtype.kind == "f"
        if not (is_product and reader and isinstance(reader.op, Convolution)):
            continue
        x, gate = node.inputs if node.inputs[1] in gates else node.inputs[::-1]
        layer = reader.op.filters[0]
        is_pointwise = {(slide.kernel, slide.stride) for slide in layer.slides} == {(1, 1)}
        if gate in gates and reader.inputs[0] is node.output and is_pointwise and layer.groups == 1:
            inputs = (x, gate, *reader.inputs[1:])
            gated[reader] = Node(GatedConvolution(reader.op), inputs, reader.output, reader.origin)
    return graph.with_nodes(gated.get(node, node) for node in graph.nodes) if gated else graph


def _is_gate(node: Node, gates: set[Value]) -> bool:
    if isinstance(node.op, Elementwise):
        low, high = _bounds(node.op.expression, {})
    elif isinstance(node.op, Convolution):
        layer = node.op.filters[-1]
        low, high = layer.activation.low, layer.activation.high
        if isinstance(layer.epilogue, Elementwise):
            low, high = _bounds(layer.epilogue.expression, {0: (low, high)})
    else:
        return isinstance(node.op, View) and node.inputs[0] in gates
    return low >= -_LARGEST_GATE and high <= _LARGEST_GATE


def _bounds(
    expression: Expression, operands: Mapping[int, tuple[float, float]]
) -> tuple[float, float]:
    """The least and the greatest value, for the functions that gates are made of."""
    if isinstance(expression, Operand):
        return operands.get(expression.number, _UNBOUNDED)
    if not isinstance(expression, Apply):
        return expression, expression
    function, arguments = expression
    if function in ("sigmoid", "tanh"):
        return -1, 1
    if function in ("minimum", "maximum"):
        lows, highs = zip(*(_bounds(each, operands) for each in arguments), strict=True)
        return (min(lows), min(highs)) if function == "minimum" else (max(lows), max(highs))
    number = arguments[-1]
    if function in ("multiply", "divide") and isinstance(number, float) and 0 < number < math.inf:
        low, high = _bounds(arguments[0], operands)
        factor = number if function == "multiply" else 1 / number
        return low * factor, high * factor
    return _UNBOUNDED
