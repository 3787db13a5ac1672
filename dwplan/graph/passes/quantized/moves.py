"""Move elements while they are 8-bit. Conversions keep the order of values, so no bit changes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from dwplan.graph.ops.batch_blocks import BatchBlocks
from dwplan.graph.ops.conversions import Conversion, Dequantize, Quantize, Scaling
from dwplan.graph.ops.indexing import Gather
from dwplan.graph.ops.movement import Blocks, Concat, Pad, ShapeOf, Tile
from dwplan.graph.ops.op import Value
from dwplan.graph.ops.pooling import Pool
from dwplan.graph.ops.quantized import Lookup
from dwplan.graph.ops.reductions import Reduce
from dwplan.graph.ops.resize import Resize
from dwplan.graph.ops.views import Expand, Reshaping, Transpose, View
from dwplan.graph.values import Graph, Node


def is_per_tensor(node: Node, kind: type[Conversion]) -> bool:
    """Whether it is such a conversion between float32 and 8 bits, with one usable scale."""
    if not isinstance(node.op, kind) or not node.op.scaling.is_plain:
        return False
    return sorted(value.dtype.itemsize for value in (*node.inputs, node.output)) == [1, 4]


def scaling_of(node: Node) -> Scaling:
    assert isinstance(node.op, Conversion)
    return node.op.scaling


def _moved(node: Node) -> int:
    """How many of its first inputs hold the elements that its result is picked from, if it is."""
    match node.op:
        case Concat():
            return len(node.inputs)
        case Pad():
            return 2
        case Expand():  # a conversion after it would visit each repeat
            return 0
        case View() | Blocks() | BatchBlocks() | Tile() | Gather():
            return 1
        case Pool(kind="max") | Resize(method="nearest") | Reduce(function="max" | "min"):
            return 1
    return 0


def scalings_of(graph: Graph) -> dict[Value, tuple[float, int]]:
    """The scale and zero point of each 8-bit value that only moves part from a conversion."""
    found: dict[Value, tuple[float, int]] = {}
    for node in reversed(graph.nodes):
        if is_per_tensor(node, Dequantize):
            found[node.inputs[0]] = scaling_of(node)[:2]
        elif node.output in found:
            found |= dict.fromkeys(node.inputs[: _moved(node)], found[node.output])
    for node in graph.nodes:
        if is_per_tensor(node, Quantize):
            found[node.output] = scaling_of(node)[:2]
        elif count := _moved(node):
            first, *others = set(map(found.get, node.inputs[:count]))
            if first and not others:
                found[node.output] = first
    return found


def dequantize_late(graph: Graph) -> Graph:
    """Equal conversions of one value also become one."""
    nodes: list[Node] = []
    makers: dict[Value, Node] = {}  # of dequantized values
    firsts: dict[object, Value] = {}
    same: dict[Value, Value] = {}
    for node in graph.nodes:
        node = node.reading(same)
        if isinstance(node.op, Conversion):
            same[node.output] = firsts.setdefault((node.op, node.inputs), node.output)
        elif isinstance(node.op, ShapeOf) and node.inputs[0] in makers:
            node = replace(node, inputs=makers[node.inputs[0]].inputs)
        elif (count := _moved(node)) and (found := _stored_forms(node.inputs[:count], makers)):
            maker, stored = found
            moved = Value(stored[0].dtype, node.output.shape)
            nodes.append(replace(node, inputs=(*stored, *node.inputs[count:]), output=moved))
            node = replace(maker, inputs=(moved,), output=node.output)
        if is_per_tensor(node, Dequantize):
            makers[node.output] = node
        nodes.append(node)
    return graph.with_nodes(nodes)


def _stored_forms(
    values: tuple[Value, ...], makers: dict[Value, Node]
) -> tuple[Node, list[Value]] | None:
    """A Dequantize, and 8-bit values of which it makes exactly these."""
    if not (first := next(filter(None, map(makers.get, values)), None)):
        return None
    scaling, dtype, forms = scaling_of(first), first.inputs[0].dtype, []
    for value in values:
        if value.data is not None:
            integers = scaling.quantize(value.data, dtype)
            form = Value(dtype, value.shape, data=integers)
            is_exact = bool((scaling.dequantize(integers) == value.data).all())
        else:
            maker = makers.get(value)
            form = maker.inputs[0] if maker else value
            is_exact = bool(maker and (maker.op, form.dtype) == (first.op, dtype))
        if not is_exact:
            return None
        forms.append(form)
    return first, forms


def quantize_early(graph: Graph) -> Graph:
    return _hoisted(graph, partial(is_per_tensor, kind=Quantize), _moved)


def look_up_early(graph: Graph) -> Graph:
    """That takes a table to the store of a layer, or to fewer elements."""
    return _hoisted(graph, lambda node: isinstance(node.op, Lookup), _rearranged)


def _rearranged(node: Node) -> int:
    """As `_moved`, for the ops that need no order among values and are likely to drop none."""
    return _moved(node) if isinstance(node.op, (Reshaping, Transpose, Resize)) else 0


def _hoisted(graph: Graph, rises: Callable[[Node], bool], moved: Callable[[Node], int]) -> Graph:
    """Each node that `rises` goes up past each move whose result nothing else reads."""
    readers = graph.sole_readers()
    waiting: dict[Value, Node] = {}  # by their inputs, after whose makers they go
    nodes: list[Node] = []  # the last first

    def defer(riser: Node) -> None:
        if riser.inputs[0] in readers:
            waiting[riser.inputs[0]] = riser
        else:
            nodes.append(riser)

    for node in reversed(graph.nodes):
        riser = waiting.pop(node.output, None)
        if riser and (count := moved(node)):
            inputs = list(node.inputs)
            for position, x in enumerate(inputs[:count]):
                data = None if x.data is None else riser.op.evaluate(x.data)
                inputs[position] = Value(riser.output.dtype, x.shape, data=data)
            nodes.append(replace(node, inputs=tuple(inputs), output=riser.output))
            for x, y in zip(node.inputs[:count], inputs, strict=False):
                if y.data is None:
                    defer(replace(riser, inputs=(x,), output=y))
            continue
        if riser:
            nodes.append(riser)
        if rises(node):
            defer(node)
        else:
            nodes.append(node)
    return graph.with_nodes([*waiting.values(), *reversed(nodes)])
