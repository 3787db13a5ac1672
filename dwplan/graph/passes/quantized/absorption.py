"""Have layers, expressions and means take in the conversions around them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dwplan.graph.ops.conversions import Dequantize, Quantize, Scaling
from dwplan.graph.ops.convolution import RESIDUALS
from dwplan.graph.ops.elementwise import Elementwise
from dwplan.graph.ops.op import FLOAT32, Op, Value
from dwplan.graph.ops.pooling import Pool
from dwplan.graph.ops.quantized import Arithmetic, Lookup, every_value
from dwplan.graph.ops.reductions import Reduce
from dwplan.graph.ops.resize import Resize
from dwplan.graph.passes.activations import as_clamp
from dwplan.graph.passes.expressions import is_compiled
from dwplan.graph.passes.folding import LAYERS, filter_of, with_filter
from dwplan.graph.passes.quantized.layers import quantized_layer
from dwplan.graph.passes.quantized.moves import is_per_tensor, scaling_of
from dwplan.graph.values import Graph, Node
from dwplan.planner.steps import Rescaling
from dwplan.spec.activation import Activation
from dwplan.spec.expression import Expression, Operand, dequantized, quantized, substitute
from dwplan.spec.residual import Residual


def absorb_conversions(graph: Graph) -> Graph:
    absorber = _Absorber(graph)
    return graph.with_nodes([new for node in graph.nodes for new in absorber.rewritten(node)])


def quantize_channels_last(graph: Graph) -> Graph:
    """What a layer reads is turned as it is quantized, which spares the layer a copy."""
    nodes = graph.nodes
    images = {n.inputs[0] for n in nodes if isinstance(n.op, LAYERS) and filter_of(n).slides}
    return graph.with_nodes(
        replace(node, op=replace(node.op, channels_last=True))
        if isinstance(node.op, Quantize) and node.output in images
        else node
        for node in nodes
    )


class _Absorber:
    def __init__(self, graph: Graph) -> None:
        self._readers = graph.sole_readers()
        self._makers = {n.output: n for n in graph.nodes if is_per_tensor(n, Dequantize)}
        self._absorbed: set[Node] = set()

    def rewritten(self, node: Node) -> list[Node]:
        if node in self._absorbed:
            return []
        op, reader = node.op, self._readers.get(node.output)
        quantize = reader if reader and is_per_tensor(reader, Quantize) else None
        if isinstance(op, Elementwise):
            return [self._expression(node, op, quantize)]
        is_layer = isinstance(op, LAYERS) and filter_of(node).stored
        if not (is_layer or isinstance(op, (Pool, Reduce, Resize))):
            return [node]
        source = self._makers.get(node.inputs[0])
        if source and quantize and (nodes := self._between(source, node, quantize)):
            self._absorbed.add(quantize)
            return nodes
        if is_layer:  # it stays float, and need not keep its integers
            node = replace(node, op=with_filter(node, replace(filter_of(node), stored=None)))
        return [node]

    def _between(self, source: Node, node: Node, quantize: Node) -> list[Node]:
        """The op from 8 bits to 8 bits, or nothing. A change of type takes a table after it."""
        [x], y, (scale, zero_point, _) = source.inputs, quantize.output, scaling_of(quantize)
        shift = int(np.iinfo(x.dtype).min) - int(np.iinfo(y.dtype).min)
        before, after = scaling_of(source), Scaling(scale, zero_point + shift)
        op: Op
        if isinstance(node.op, (Pool, Reduce, Resize)):
            op = replace(node.op, rescaling=Rescaling(*before[:2], *after[:2]))
        elif layer := quantized_layer(filter_of(node), x.dtype, before, after):
            reader = None if shift else self._readers.get(y)
            if reader and (clamp := _as_clamp(reader, after, layer.activation)):
                self._absorbed.add(reader)
                layer, y = replace(layer, activation=clamp), reader.output
            op = with_filter(node, layer)
        else:
            return []
        result = Value(x.dtype, y.shape) if shift else y
        nodes = [Node(op, (x, *node.inputs[1:]), result, node.origin)]
        if shift:
            table = (every_value(x.dtype).astype(int) - shift).astype(y.dtype)
            nodes.append(Node(Lookup(table), (result,), y, node.origin))
        return nodes

    def _expression(self, node: Node, op: Elementwise, quantize: Node | None) -> Node:
        sources = list(map(self._makers.get, node.inputs))
        is_real = all(value.dtype == FLOAT32 for value in (*node.inputs, node.output))
        if not ((quantize or any(sources)) and is_real and is_compiled(op.expression)):
            return node
        inputs, operands = list(node.inputs), list[Expression](map(Operand, range(len(sources))))
        for number, source in enumerate(sources):
            if source:
                [inputs[number]] = source.inputs
                operands[number] = dequantized(Operand(number), *scaling_of(source).numbers)
        expression, y, residual = substitute(op.expression, operands), node.output, None
        if quantize:
            self._absorbed.add(quantize)
            expression, y = quantized(expression, *scaling_of(quantize).numbers), quantize.output
            residual = _as_residual(op.expression, sources, quantize)
        is_8_bit = quantize and all(x.dtype != FLOAT32 or x.data is not None for x in inputs)
        words = ["dequantize"] * any(sources) + [str(op)] + ["quantize"] * bool(quantize)
        title = f"{op} 8-bit" if is_8_bit else ", ".join(words)
        return Node(Arithmetic(expression, y.dtype, title, residual), tuple(inputs), y, node.origin)


def _as_residual(
    expression: Expression, sources: Sequence[Node | None], quantize: Node
) -> Residual | None:
    total, *bounds = as_clamp(expression)
    pairs = [scaling_of(source)[:2] for source in sources if source]
    if total not in RESIDUALS or len(pairs) != 2:
        return None
    low, high = scaling_of(quantize).quantize(np.array(bounds), quantize.output.dtype).tolist()
    return Residual(pairs[0], pairs[1], scaling_of(quantize)[:2], low, high)


def _as_clamp(node: Node, scaling: Scaling, before: Activation) -> Activation | None:
    """The clamp of real values that does what one `before` and then a table do, if there is one."""
    if not isinstance(node.op, Lookup) or (table := node.op.table).dtype != node.inputs[0].dtype:
        return None
    ends = np.array([table.min(), table.max()])
    if (table != every_value(table.dtype).clip(*ends)).any():
        return None
    return Activation(*np.clip(before[:2], *scaling.dequantize(ends)).tolist())
