"""TFLite's operators on images, and its other layers with weights, in terms of the graph's ops."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import numpy as np
import tflite

from dwplan.graph.errors import UnsupportedModelError
from dwplan.graph.ops import batch_blocks, indexing, movement, reductions, resize, views
from dwplan.graph.ops.convolution import Filter
from dwplan.graph.ops.op import Value, one_type
from dwplan.graph.ops.pooling import Pool
from dwplan.graph.ops.products import MatMul
from dwplan.graph.ops.slides import Slide
from dwplan.graph.ops.stored import Constant
from dwplan.tflite.file import integers
from dwplan.tflite.tensors import TO_IMAGE, TO_PLAIN, Result, Tensor
from dwplan.tflite.translation import Site, translates

_MEDIAPIPE_SAME = 1  # TfLitePadding, which is not the schema's numbering


def _image(x: Tensor) -> Value:
    if x.rank not in (4, None):
        raise ValueError(f"its input has {x.rank} axes, and an image has 4")
    return x.image


def _weights(
    s: Site, x: Tensor, weights: Tensor, bias: Tensor | None
) -> tuple[Constant, Constant | None]:
    g, stored = s.g, weights.stored.data
    kernel, shift = weights.plain, g.constant(bias.data.ravel()) if bias else None
    if weights.scaling:
        scale, _, axis = weights.scaling
        if not x.scaling and stored.dtype == np.uint8:
            # Early converters declared the signed weights of a float layer as uint8.
            kernel = g.dequantize(g.constant(stored.view(np.int8)), scale, 0, axis)
        elif x.scaling and shift and shift.dtype == np.int32:
            # LiteRT adds it to the sums as it is, whatever scale the file gives it.
            shift = g.dequantize(shift, np.float32(x.scaling.scale) * np.float32(scale), 0, 0)
    one_type([value for value in (x.value, kernel, shift) if value])
    return g.weights(kernel), g.weights(shift) if shift else None


def _is_same(s: Site) -> bool:
    if s.options.Padding() not in (tflite.Padding.SAME, tflite.Padding.VALID):
        raise ValueError("its padding is neither SAME nor VALID")
    return bool(s.options.Padding() == tflite.Padding.SAME)


def _slides(s: Site, kernel: Sequence[int], dilations: Sequence[int] = (1, 1)) -> list[Slide]:
    strides = s.options.StrideH(), s.options.StrideW()
    if min(*kernel, *strides, *dilations) < 1:
        raise ValueError("a kernel size, stride or dilation is below 1")
    slides = [Slide(*axis) for axis in zip(kernel, strides, dilations, strict=True)]
    if not _is_same(s):
        return slides
    # At a stride of 1 the padding is the same for any size, and the passes can add to it.
    slides = [each._replace(same="after") for each in slides]
    return [each if each.stride > 1 else Slide(*each.over(1)[1:], None) for each in slides]


def _convolve(s: Site, x: Tensor, weights: Constant, bias: Constant | None, groups: int) -> Result:
    dilations = s.options.DilationHFactor(), s.options.DilationWFactor()
    layer = Filter.of(weights, bias, _slides(s, weights.shape[2:], dilations), groups)
    return Result(s.activated(s.g.convolve(_image(x), layer)), is_image=True)


@translates("CONV_2D", options=tflite.Conv2DOptions)
def _conv(s: Site, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Result:
    values, shift = _weights(s, x, weights, bias)
    groups = max((x.channels or 0) // values.shape[-1], 1)
    return _convolve(s, x, values.transpose(TO_IMAGE), shift, groups)


@translates("DEPTHWISE_CONV_2D", options=tflite.DepthwiseConv2DOptions)
def _depthwise_conv(s: Site, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Result:
    values, shift = _weights(s, x, weights, bias)
    # LiteRT goes by the shapes, since some converters leave the depth multiplier at 0.
    groups = x.channels or values.shape[-1] // max(s.options.DepthMultiplier(), 1)
    return _convolve(s, x, values.transpose(3, 0, 1, 2), shift, groups)


@translates("FULLY_CONNECTED", options=tflite.FullyConnectedOptions)
def _fully_connected(s: Site, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Result:
    if s.options.WeightsFormat():
        raise UnsupportedModelError("its weights are shuffled")
    matrix, shift = _weights(s, x, weights, bias)
    if x.is_image and s.options.KeepNumDims():
        layer = Filter.of(matrix[..., None, None], shift, [Slide(), Slide()])
        return x.like(s.activated(s.g.convolve(x.value, layer)))
    layer, rows = Filter.of(matrix, shift), x.plain
    if not s.options.KeepNumDims() and (x.rank, x.channels) != (2, layer.channels):
        rows = s.g.reshape(rows, [-1, layer.channels])
    return Result(s.activated(s.g.convolve(rows, layer)))


@translates("BATCH_MATMUL", options=tflite.BatchMatMulOptions)
def _batch_matmul(s: Site, a: Tensor, b: Tensor) -> Result:
    def matrices(x: Tensor, is_transposed: bool) -> Value:
        *stack, rows, columns = range(x.known_rank)
        swap = views.Transpose((*stack, columns, rows))
        return s.g.add(swap, x.plain) if is_transposed else x.plain

    left, right = matrices(a, s.options.AdjX()), matrices(b, s.options.AdjY())
    if right.data is not None and b.rank == 2 and one_type([left, right]).kind == "f":
        return Result(s.g.convolve(left, Filter.of(s.g.weights(right).transpose(1, 0), None)))
    return Result(s.g.add(MatMul(), left, right))


def _conv_transpose(
    s: Site,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    strides: Sequence[int],
    is_same: bool,
    sizes: Sequence[int | str],
) -> Value:
    """`sizes` are the result's. One that is not known is taken to be what Keras would give."""
    values, shift = _weights(s, x, weights, bias)
    values = values.transpose(3, 0, 1, 2)
    if min(strides) < 1:
        raise ValueError("a stride is below 1")
    before, after = [], []
    for kernel, stride, size in zip(values.shape[2:], strides, sizes or "??", strict=True):
        if not isinstance(size, int):
            size = stride if is_same else max(kernel, stride)  # the output of a single pixel
        inputs = -(-size // stride) if is_same else (size - kernel) // stride + 1
        excess = (inputs - 1) * stride + kernel - size
        before.append(max(excess, 0) // 2)
        after.append(excess - before[-1])
    return s.g.conv_transpose(_image(x), values, shift, strides, (1, 1), before, after, 1)


@translates("TRANSPOSE_CONV", options=tflite.TransposeConvOptions)
def _transpose_conv(
    s: Site, shape: Tensor, weights: Tensor, x: Tensor, bias: Tensor | None = None
) -> Result:
    sizes = (s.sizes if shape.value.data is None else shape.data.tolist())[1:3]
    strides = s.options.StrideH(), s.options.StrideW()
    y = s.activated(_conv_transpose(s, x, weights, bias, strides, _is_same(s), sizes))
    if not s.sizes or "?" in s.sizes[1:]:  # each run must then check the sizes that it gets
        wanted = s.g.add(indexing.Gather(0), shape.plain, s.ints(TO_IMAGE))
        y = s.g.add(views.Reshape(False), y, wanted)
    return Result(y, is_image=True)


@translates("Convolution2DTransposeBias")
def _mediapipe_transpose_conv(s: Site, x: Tensor, weights: Tensor, bias: Tensor) -> Result:
    options = bytes(integers(s.call.table, "CustomOptions"))
    padding, across, down = struct.unpack_from("<3i", options)
    y = _conv_transpose(
        s, x, weights, bias, (down, across), padding == _MEDIAPIPE_SAME, s.sizes[1:3]
    )
    return Result(y, is_image=True)


@translates("MAX_POOL_2D", "AVERAGE_POOL_2D", options=tflite.Pool2DOptions)
def _pool(s: Site, x: Tensor) -> Result:
    is_max = s.call.operator == "MAX_POOL_2D"
    kernel = s.options.FilterHeight(), s.options.FilterWidth()
    slides = tuple(_slides(s, kernel))
    if kernel == x.sizes[1:3] and all(
        not _is_same(s) or each.stride >= each.kernel for each in slides
    ):
        # The passes know a squeeze-and-excitation gate by its reduction.
        reduce = reductions.Reduce("max" if is_max else "mean", default="pixels")
        y = s.g.add(reduce, _image(x), s.ints([]))
    else:
        y = s.g.add(Pool("max" if is_max else "mean", slides), _image(x))
    return Result(s.activated(y), is_image=True)


@translates("DEPTH_TO_SPACE", options=tflite.DepthToSpaceOptions)
@translates("SPACE_TO_DEPTH", options=tflite.SpaceToDepthOptions)
def _depth_blocks(s: Site, x: Tensor) -> Result:
    op = movement.DepthToSpace if s.call.operator == "DEPTH_TO_SPACE" else movement.SpaceToDepth
    return Result(s.g.add(op(s.options.BlockSize()), _image(x)), is_image=True)


@translates("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def _batch_blocks(s: Site, x: Tensor, block: Tensor, margins: Tensor) -> Result:
    """The margins are padded before the move to the batch, and cropped after the move back."""
    g, is_sequence = s.g, block.data.size == 1
    if block.data.shape not in ((1,), (2,)) or block.data.min() < 1:
        raise ValueError(f"{block.data} are not the sizes of a block")
    if is_sequence:  # (N, L, C) becomes an image of one row
        y = g.add(views.Transpose(TO_IMAGE), g.add(views.Unsqueeze(), x.plain, s.ints([1])))
    else:
        y = _image(x)
    (down, across), axes = [1, *block.data.tolist()][-2:], s.ints([3] if is_sequence else [2, 3])
    if s.call.operator == "SPACE_TO_BATCH_ND":
        y = g.add(movement.Pad("constant"), y, g.constant(0, x.dtype), s.pads(margins), axes)
        y = g.add(batch_blocks.SpaceToBatch((down, across)), y)
    else:
        starts, crops = (g.add(indexing.Gather(1), margins.plain, s.ints(end)) for end in (0, 1))
        is_whole, ends = g.apply("equal", crops, 0), g.apply("negative", crops)
        ends = g.apply("where", is_whole, g.constant(2**31 - 1, crops.dtype), ends)
        y = g.add(batch_blocks.BatchToSpace((down, across)), y)
        y = g.add(views.Slice(), y, starts, ends, axes, s.ints([]))
    if not is_sequence:
        return Result(y, is_image=True)
    return Result(g.add(views.Squeeze(), g.add(views.Transpose(TO_PLAIN), y), s.ints([1])))


@translates("RESIZE_BILINEAR", options=tflite.ResizeBilinearOptions)
def _resize_bilinear(s: Site, x: Tensor, sizes: Tensor) -> Result:
    coordinates = _coordinates(s, half_pixel="half_pixel")
    return _resize(s, resize.Resize("linear", coordinates, axes=(2, 3)), x, sizes)


@translates("RESIZE_NEAREST_NEIGHBOR", options=tflite.ResizeNearestNeighborOptions)
def _resize_nearest(s: Site, x: Tensor, sizes: Tensor) -> Result:
    coordinates = _coordinates(s, half_pixel="tf_half_pixel_for_nn")
    rounding: resize.Rounding = "round_prefer_ceil" if s.options.AlignCorners() else "floor"
    return _resize(s, resize.Resize("nearest", coordinates, rounding, axes=(2, 3)), x, sizes)


def _coordinates(s: Site, half_pixel: resize.Coordinates) -> resize.Coordinates:
    if not s.options.HalfPixelCenters():
        return "align_corners" if s.options.AlignCorners() else "asymmetric"
    if s.options.AlignCorners():
        raise ValueError("it sets both align_corners and half_pixel_centers")
    return half_pixel


def _resize(s: Site, op: resize.Resize, x: Tensor, sizes: Tensor) -> Result:
    y = s.g.add(op, _image(x), s.g.constant((), np.float32), sizes.plain)
    return Result(y, is_image=True)
