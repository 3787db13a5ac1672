"""Have layers, expressions and means take in the conversions around them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dwplan.graph.ops.conversions import Dequantize, Quantize, Scaling
from dwplan.graph.ops.elementwise import Elementwise
from dwplan.graph.ops.op import FLOAT32, Value
from dwplan.graph.ops.pooling import Pool
from dwplan.graph.ops.quantized import Arithmetic, Lookup, every_value
from dwplan.graph.ops.reductions import Reduce
from dwplan.graph.ops.resize import Resize
from dwplan.graph.passes.expressions import is_compiled
from dwplan.graph.passes.folding import LAYERS, filter_of, with_filter
from dwplan.graph.passes.quantized.layers import quantized_layer
from dwplan.graph.passes.quantized.moves import is_per_tensor, scaling_of
from dwplan.graph.values import Graph, Node
from dwplan.planner.steps import Rescaling
from dwplan.spec.activation import Activation
from dwplan.spec.expression import Expression, Operand, dequantized, quantized, substitute


def absorb_conversions(graph: Graph) -> Graph:
    absorber = _Absorber(graph)
    nodes = [new for node in graph.nodes for new in absorber.rewritten(node)]
    return graph.with_nodes(nodes)


class _Absorber:
    def __init__(self, graph: Graph) -> None:
        self._readers = graph.sole_readers()
        self._makers = {n.output: n for n in graph.nodes if is_per_tensor(n, Dequantize)}
        self._absorbed: set[Node] = set()

    def rewritten(self, node: Node) -> list[Node]:
        if node in self._absorbed:
            return []
        reader = self._readers.get(node.output)
        quantize = reader if reader and is_per_tensor(reader, Quantize) else None
        if isinstance(node.op, LAYERS):
            return self._layer(node, quantize)
        if isinstance(node.op, Elementwise):
            return [self._expression(node, node.op, quantize)]
        source = self._makers.get(node.inputs[0]) if quantize else None
        is_average = isinstance(node.op, (Pool, Reduce, Resize))
        if is_average and source and quantize and source.inputs[0].dtype == quantize.output.dtype:
            assert isinstance(node.op, (Pool, Reduce, Resize))
            self._absorbed.add(quantize)
            rescaling = Rescaling(*scaling_of(source)[:2], *scaling_of(quantize)[:2])
            inputs = (*source.inputs, *node.inputs[1:])
            return [
                Node(replace(node.op, rescaling=rescaling), inputs, quantize.output, node.origin)
            ]
        return [node]

    def _layer(self, node: Node, quantize: Node | None) -> list[Node]:
        layer, source = filter_of(node), self._makers.get(node.inputs[0])
        if not layer.stored:
            return [node]
        if source and quantize:
            [x], y, (scale, zero_point, _) = source.inputs, quantize.output, scaling_of(quantize)
            # A layer's result has the type of its input, so another type takes a table.
            shift = int(np.iinfo(x.dtype).min - np.iinfo(y.dtype).min)
            output = Scaling(scale, zero_point + shift)
            if found := quantized_layer(layer, x.dtype, scaling_of(source), output):
                self._absorbed.add(quantize)
                if shift:
                    result = Value(x.dtype, y.shape)
                    table = (every_value(x.dtype).astype(int) - shift).astype(y.dtype)
                    turn = Node(Lookup(table), (result,), y, node.origin)
                    return [Node(with_filter(node, found), (x,), result, node.origin), turn]
                reader = self._readers.get(y)
                if reader and (clamp := _as_clamp(reader, output, found.activation)):
                    self._absorbed.add(reader)
                    found, y = replace(found, activation=clamp), reader.output
                return [Node(with_filter(node, found), (x,), y, node.origin)]
        return [replace(node, op=with_filter(node, replace(layer, stored=None)))]

    def _expression(self, node: Node, op: Elementwise, quantize: Node | None) -> Node:
        sources = list(map(self._makers.get, node.inputs))
        is_real = all(value.dtype == FLOAT32 for value in (*node.inputs, node.output))
        if not ((quantize or any(sources)) and is_real and is_compiled(op.expression)):
            return node
        operands: list[Expression] = [
            dequantized(Operand(number), *scaling_of(source).numbers) if source else Operand(number)
            for number, source in enumerate(sources)
        ]
        expression, y = substitute(op.expression, operands), node.output
        if quantize:
            self._absorbed.add(quantize)
            expression, y = quantized(expression, *scaling_of(quantize).numbers), quantize.output
        inputs = tuple(s.inputs[0] if s else x for x, s in zip(node.inputs, sources, strict=True))
        words = [str(op)]
        if any(x.data is None and not s for x, s in zip(node.inputs, sources, strict=True)):
            words = ["dequantize"] * any(sources) + words + ["quantize"] * bool(quantize)
        elif not quantize:
            words.insert(0, "dequantize")
        return Node(Arithmetic(expression, y.dtype, ", ".join(words)), inputs, y, node.origin)


def _as_clamp(node: Node, scaling: Scaling, before: Activation) -> Activation | None:
    """The clamp of real values that does what one `before` and then a table do, if there is one."""
    if not isinstance(node.op, Lookup) or (table := node.op.table).dtype != node.inputs[0].dtype:
        return None
    ends = np.array([table.min(), table.max()])
    if (table != every_value(table.dtype).clip(*ends)).any():
        return None
    return Activation(*np.clip(before[:2], *scaling.dequantize(ends)).tolist())
