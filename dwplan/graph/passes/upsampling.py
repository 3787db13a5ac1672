"""Run a 1×1 layer before the upsampling that feeds it, where there are fewer pixels.

A resize mixes pixels with weights that sum to 1, and the layer mixes channels, so they commute. If
the upsampled tensor is one part of a Concat, the layer is split into a sum over the parts. That
spares DeepLab the products of its pooled branch, which are the same at every pixel.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dwplan.graph.batches import ANY_BATCH
from dwplan.graph.ops.convolution import Convolution, Filter
from dwplan.graph.ops.elementwise import Elementwise
from dwplan.graph.ops.indexing import Gather
from dwplan.graph.ops.movement import Concat
from dwplan.graph.ops.op import Op, Sized, Value
from dwplan.graph.ops.resize import Resize
from dwplan.graph.ops.slides import Slide
from dwplan.graph.passes.folding import filter_of
from dwplan.graph.shapes import Shaper
from dwplan.graph.values import Graph, Node
from dwplan.spec.activation import IDENTITY
from dwplan.spec.arguments import Array
from dwplan.spec.expression import Operand, apply
from dwplan.spec.slots import Shape

_LEAST_CHANNELS = 16  # with fewer, the layer costs less than the pass that its activation becomes
_LEAST_GROWTH = 3  # in pixels
_ADD = Elementwise(apply("add", Operand(0), Operand(1)))


def defer_upsampling(graph: Graph) -> Graph:
    readers = graph.sole_readers()
    makers = {node.output: node for node in graph.nodes if node.output in readers}
    found = {}
    for node in filter(_is_pointwise, graph.nodes):
        source = makers.get(node.inputs[0])
        parts = source.inputs if source and source.op in (Concat(1), Concat(-3)) else node.inputs
        if resizes := [makers[x] for x in parts if x in makers and _is_resize(makers[x])]:
            found[node] = parts, resizes
    if not found or not (shapes := _shapes(graph)):
        return graph
    replacements = {}
    for node, (parts, resizes) in found.items():
        paying = [each for each in resizes if _pays(filter_of(node), each, shapes)]
        if paying and all(part in shapes for part in parts):
            replacements[node] = _deferred(node, parts, paying[0], shapes)
    return graph.with_nodes(new for node in graph.nodes for new in replacements.get(node, [node]))


def _is_pointwise(node: Node) -> bool:
    if not isinstance(node.op, Convolution):
        return False
    layer = filter_of(node)
    is_1x1 = [slide._replace(same=None) for slide in layer.slides] == [Slide(), Slide()]
    return is_1x1 and layer.groups == 1 and layer.activation == IDENTITY


def _is_resize(node: Node) -> bool:
    if not isinstance(op := node.op, Resize) or op.aspect_ratio != "stretch" or op.rescaling:
        return False
    # A scale near 1 would mix the channels without changing their number.
    scales = node.inputs[1].data
    keeps_channels = scales is not None and bool((scales.ravel()[:2] == 1).all())
    return op.axes == (2, 3) or (op.axes is None and keeps_channels)


def _shapes(graph: Graph) -> dict[Value, Shape]:
    """Nothing unless the model fixes all its inputs' sizes but the batch."""
    shaper, inputs = Shaper(graph), []
    for x in graph.inputs:
        if x.shape is None or str in map(type, x.shape[1:]) or x in shaper.shaping:
            return {}
        inputs.append(
            Sized(tuple(size if isinstance(size, int) else ANY_BATCH for size in x.shape))
        )
    try:
        return {value: x.shape for value, x in shaper.sizes(inputs).tensors.items()}
    except ValueError:  # a run will say what is wrong, unless the model takes only small batches
        return {}


def _pays(layer: Filter, resize: Node, shapes: dict[Value, Shape]) -> bool:
    small, large = shapes.get(resize.inputs[0], ()), shapes.get(resize.output, ())
    if len(large) != 4 or small[:2] != large[:2]:
        return False
    grows = large[2] * large[3] >= _LEAST_GROWTH * small[2] * small[3]
    return grows and small[1] >= max(layer.out_channels, _LEAST_CHANNELS)


def _deferred(
    node: Node, parts: tuple[Value, ...], resize: Node, shapes: dict[Value, Shape]
) -> list[Node]:
    nodes: list[Node] = []

    def add(op: Op, *inputs: Value) -> Value:
        rank = op.result_rank(*inputs)
        result = Value(inputs[0].dtype, None if rank is None else ("?",) * rank)
        nodes.append(Node(op, inputs, result, node.origin))
        return result

    def convolve(x: Value, weights: Array, bias: Array | None) -> Value:
        return add(Convolution((Filter.of(weights, bias, layer.slides),)), x)

    layer, position = filter_of(node), parts.index(resize.output)
    small, *parameters = resize.inputs
    first = sum(shapes[part][1] for part in parts[:position])
    own = slice(first, first + shapes[small][1])
    y = convolve(small, layer.weights.values[:, own], layer.weights.bias)

    others = parts[:position] + parts[position + 1 :]
    if not others or shapes[small][2:] != (1, 1):  # or else the sum broadcasts it
        assert isinstance(resize.op, Resize)
        if resize.op.axes is None:  # its sizes count the channels, which have changed
            pixels = Value(np.dtype(np.int64), (2,), data=np.array([2, 3], np.int64))
            parameters = [add(Gather(0), p, pixels) if shapes[p][0] else p for p in parameters]
        y = add(replace(resize.op, axes=(2, 3)), y, *parameters)
    if others:
        rest = add(Concat(1), *others) if others[1:] else others[0]
        add(_ADD, convolve(rest, np.delete(layer.weights.values, own, 1), None), y)
    nodes[-1].output = node.output
    return nodes
