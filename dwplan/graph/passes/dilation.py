"""Recognise space-to-batch around a convolution as dilation.

TensorFlow pads, moves each place in a block of pixels to the batch, convolves, moves them back and
crops. TFLite has operators for the moves. tf2onnx spells them with SpaceToDepth and DepthToSpace
on a tensor whose batch and channels are swapped, or with a transpose between two reshapes.
Transposes may stand anywhere between, so each value is followed along with its `axes`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dwplan.graph.ops.batch_blocks import BatchToSpace, SpaceToBatch
from dwplan.graph.ops.convolution import Convolution, Filter
from dwplan.graph.ops.elementwise import Elementwise
from dwplan.graph.ops.movement import DepthToSpace, Pad, SpaceToDepth
from dwplan.graph.ops.op import Value, integers
from dwplan.graph.ops.slides import Slide
from dwplan.graph.ops.views import Reshape, Slice, Transpose
from dwplan.graph.passes.folding import filter_of, zero_padding
from dwplan.graph.values import Graph, Node
from dwplan.spec.arguments import Array

_NCHW, _CNHW, _NHWC = (0, 1, 2, 3), (1, 0, 2, 3), (0, 3, 1, 2)
_NHWC_TO_BATCH, _NHWC_TO_SPACE = Transpose((2, 4, 0, 1, 3, 5)), Transpose((2, 3, 0, 4, 1, 5))
_TO_THE_END = 2**31 - 1  # of a slice


class _Image(NamedTuple):
    value: Value
    axes: tuple[int, ...] = _NCHW  # where the layer's N, C, H and W are in it


class _Source(NamedTuple):
    """What was moved to the batch."""

    image: _Image
    block: tuple[int, ...]
    reshape: Node | None = None  # a new node that makes it, in the spelling with reshapes
    sizes: Sequence[int] = ()  # of the small images, in that spelling


def recognise_dilation(graph: Graph) -> Graph:
    if not any(map(_moves_blocks, graph.nodes)):
        return graph
    matcher = _Matcher(graph)
    nodes = [new for node in graph.nodes for new in matcher.rewritten(node)]
    return _without_needless_transposes(graph.with_nodes(nodes))


def _moves_blocks(node: Node) -> bool:
    return isinstance(node.op, (SpaceToBatch, SpaceToDepth)) or node.op == _NHWC_TO_BATCH


class _Matcher:
    def __init__(self, graph: Graph) -> None:
        self._makers = {node.output: node for node in graph.nodes}
        self._readers = graph.sole_readers()
        self._undone: set[Node] = set()  # the nodes whose work a dilated layer does

    def rewritten(self, node: Node) -> list[Node]:
        if node in self._undone:
            return [replace(node, op=Transpose(_NCHW), inputs=node.inputs[:1])]
        if not isinstance(node.op, Convolution):
            return [node]
        layer = filter_of(node)
        is_plain = all(slide.stride == 1 and not slide.same for slide in layer.slides)
        if len(layer.slides) != 2 or not is_plain or layer.padding_mode != "zeros":
            return [node]
        if not (source := self._source(_Image(node.inputs[0]))):
            return [node]
        result = self._after(_Image(node.output), passes_arithmetic=True)
        if not (moves := self._moves_back(result, source, layer.slides, layer.out_channels)):
            return [node]
        self._undone.update(moves)

        x, pads = self._unpadded(source.image, layer)
        pads += np.array([slide[3:5] for slide in layer.slides]) * np.c_[[*source.block]]
        cropped = self._after(result._replace(value=moves[-1].output))
        crop = self._readers.get(cropped.value)
        if crop and (crops := _crops(crop, cropped.axes)) is not None and (crops <= pads).all():
            self._undone.add(crop)
            pads -= crops
        slides = tuple(
            Slide(slide.kernel, 1, slide.dilation * step, *pair)
            for slide, step, pair in zip(layer.slides, source.block, pads.tolist(), strict=True)
        )
        turned = Value(x.value.dtype, ("?",) * 4)
        return [
            *filter(None, [source.reshape]),
            Node(Transpose(x.axes), (x.value,), turned, node.origin),
            replace(node, op=Convolution((replace(layer, slides=slides),)), inputs=(turned,)),
        ]

    def _before(self, image: _Image) -> tuple[_Image, Node | None]:
        """The image before any transposes, and the node that makes that."""
        value, axes = image
        while (node := self._makers.get(value)) and (order := _order(node)):
            value, axes = node.inputs[0], tuple(order[axis] for axis in axes)
        return _Image(value, axes), node

    def _after(self, image: _Image, passes_arithmetic: bool = False) -> _Image:
        value, axes = image
        while node := self._readers.get(value):
            if order := _order(node):
                axes = tuple(map(order.index, axes))
            elif not (passes_arithmetic and _treats_pixels_alike(node, value, axes[1])):
                break
            value = node.output
        return _Image(value, axes)

    def _source(self, image: _Image) -> _Source | None:
        (_, axes), node = self._before(image)
        if not node:
            return None
        x = node.inputs[0]
        if isinstance(node.op, SpaceToBatch) and axes == _NCHW:
            return _Source(_Image(x, axes), node.op.block)
        if isinstance(node.op, SpaceToDepth) and axes == _CNHW and not node.op.channels_first:
            return _Source(_Image(x, axes), (node.op.side,) * 2)
        turn = self._makers.get(x)
        split = turn and turn.op == _NHWC_TO_BATCH and self._makers.get(turn.inputs[0])
        if axes != _NHWC or not split or len(sizes := _reshapes_to(split)) != 6:
            return None
        batch, height, down, width, across, channels = sizes
        if min(sizes[1:]) < 1 or _reshapes_to(node)[1:] != [height, width, channels]:
            return None
        shape = np.array([batch, height * down, width * across, channels])
        inputs = split.inputs[0], Value(shape.dtype, shape.shape, data=shape)
        reshape = replace(split, inputs=inputs, output=Value(x.dtype, ("?",) * 4))
        return _Source(_Image(reshape.output, axes), (down, across), reshape, (height, width))

    def _moves_back(
        self, image: _Image, source: _Source, slides: Sequence[Slide], channels: int
    ) -> list[Node]:
        """The nodes that undo the move of `source`, if they are the only ones to read the image."""
        if not (node := self._readers.get(image.value)):
            return []
        if isinstance(node.op, BatchToSpace):
            return [node] if (node.op.block, image.axes) == (source.block, _NCHW) else []
        if isinstance(node.op, DepthToSpace) and not node.op.channels_first:
            return [node] if ((node.op.side,) * 2, image.axes) == (source.block, _CNHW) else []
        turn, split = self._readers.get(node.output), _reshapes_to(node)
        join = turn and turn.op == _NHWC_TO_SPACE and self._readers.get(turn.output)
        if not (turn and join and _reshapes_to(join) and source.sizes and image.axes == _NHWC):
            return []
        # The last reshape stays, so a 0 in it would copy the size of another axis than it did.
        sizes = [
            slide.over(size).out_size for slide, size in zip(slides, source.sizes, strict=True)
        ]
        fits = [*split[:2], *split[3:]] == [*source.block, *sizes, channels]
        return [node, turn] if fits and 0 not in _reshapes_to(join)[1:] else []

    def _unpadded(self, image: _Image, layer: Filter) -> tuple[_Image, Array]:
        """Also the zeros before and after its rows, and its columns."""
        (_, axes), node = self._before(image)
        if node and node.op == Pad("constant") and (pads := zero_padding(node, axes, layer)):
            return _Image(node.inputs[0], axes), np.array(pads)
        return image, np.zeros((2, 2), int)


def _order(node: Node) -> tuple[int, ...] | None:
    """Of a transpose of four axes."""
    axes = node.op.axes if isinstance(node.op, Transpose) else None
    return axes if axes and tuple(sorted(axes)) == _NCHW else None


def _reshapes_to(node: Node) -> list[int]:
    shape = node.inputs[1].data if isinstance(node.op, Reshape) else None
    return [] if shape is None else integers(shape)


def _treats_pixels_alike(node: Node, x: Value, channel_axis: int) -> bool:
    def is_per_channel(data: Array | None) -> bool:
        if data is None or data.ndim > 4:
            return False
        return bool(data.size == ((1,) * (4 - data.ndim) + data.shape)[channel_axis])

    others = (value.data for value in node.inputs if value is not x)
    return isinstance(node.op, Elementwise) and all(map(is_per_channel, others))


def _crops(node: Node, axes: Sequence[int]) -> Array | None:
    """What a slice takes from each end of the rows and columns of any image, if that is all."""
    parameters = [value.data for value in node.inputs[1:] if value.data is not None]
    if not isinstance(node.op, Slice) or len(parameters) < 4:
        return None
    crops = np.zeros((4, 2), int)
    for axis, part in node.op.slices((_TO_THE_END,) * 4, *parameters).items():
        if part.step != 1 or part.start < 0 or 0 <= part.stop < _TO_THE_END:
            return None
        crops[axes.index(axis)] = part.start, max(-part.stop, 0)
    return None if crops[:2].any() else crops[2:]


def _without_needless_transposes(graph: Graph) -> Graph:
    """Those in a row become one, and one that moves nothing goes."""
    nodes: list[Node] = []
    transposes: dict[Value, tuple[Value, tuple[int, ...]]] = {}
    same: dict[Value, Value] = {}
    for node in graph.nodes:
        node = node.reading(same)
        if order := _order(node):
            x, first = transposes.get(node.inputs[0], (node.inputs[0], _NCHW))
            transposes[node.output] = x, (order := tuple(first[axis] for axis in order))
            node = replace(node, op=Transpose(order), inputs=(x,))
            if order == _NCHW:
                same[node.output] = x
        nodes.append(node)
    return graph.with_nodes(nodes)
