"""TFLite's arithmetic, reductions and operators on shapes, in terms of the graph's ops."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
import tflite

from dwplan.graph.errors import UnsupportedModelError
from dwplan.graph.ops import indexing, movement, reductions, views
from dwplan.graph.ops.op import FLOAT32, Value, axis_of, integers
from dwplan.spec.arguments import Array
from dwplan.spec.slots import Shape
from dwplan.tflite import file
from dwplan.tflite.tensors import TO_PLAIN, Result, Tensor, in_one_order, moved_axis
from dwplan.tflite.translation import CLAMPS, Site, translates

# Elementwise

# Operators that are one function of spec/expression.py.
_UNARY = {
    "ABS": "absolute",
    "CEIL": "ceil",
    "EXP": "exp",
    "FLOOR": "floor",
    "HARD_SWISH": "hardswish",
    "LOG": "log",
    "LOGISTIC": "sigmoid",
    "NEG": "negative",
    "SQRT": "sqrt",
    "TANH": "tanh",
}
_BINARY = {
    "EQUAL": "equal",
    "MAXIMUM": "maximum",
    "MINIMUM": "minimum",
    "POW": "power",
    "PRELU": "prelu",
}
_ACTIVATED = {"ADD": "add", "DIV": "divide", "MUL": "multiply", "SUB": "subtract"}


def _apply(s: Site, function: str, *operands: Tensor) -> Result:
    values, are_images = in_one_order(operands)
    return Result(s.g.apply(function, *values), are_images)


@translates(*_UNARY)
def _unary(s: Site, x: Tensor) -> Result:
    return _apply(s, _UNARY[s.call.operator], x)


@translates(*_BINARY)
def _binary(s: Site, a: Tensor, b: Tensor) -> Result:
    return _apply(s, _BINARY[s.call.operator], a, b)


@translates("ADD", options=tflite.AddOptions)
@translates("DIV", options=tflite.DivOptions)
@translates("MUL", options=tflite.MulOptions)
@translates("SUB", options=tflite.SubOptions)
def _arithmetic(s: Site, a: Tensor, b: Tensor) -> Result:
    y, is_image = _apply(s, _ACTIVATED[s.call.operator], a, b)
    return Result(s.activated(y), is_image)


@translates("ADD_N")
def _add_n(s: Site, *terms: Tensor) -> Result:
    values, are_images = in_one_order(terms)
    return Result(functools.reduce(functools.partial(s.g.apply, "add"), values), are_images)


@translates("SELECT_V2")
def _select(s: Site, condition: Tensor, a: Tensor, b: Tensor) -> Result:
    return _apply(s, "where", condition, a, b)


@translates("SQUARED_DIFFERENCE")
def _squared_difference(s: Site, a: Tensor, b: Tensor) -> Result:
    difference, is_image = _apply(s, "subtract", a, b)
    return Result(s.g.apply("multiply", difference, difference), is_image)


@translates("SQUARE")
def _square(s: Site, x: Tensor) -> Result:
    return _apply(s, "multiply", x, x)


@translates("RSQRT")
def _rsqrt(s: Site, x: Tensor) -> Result:
    return x.like(s.g.apply("divide", 1, s.g.apply("sqrt", x.value)))


@translates(*CLAMPS)
def _clamp(s: Site, x: Tensor) -> Result:
    return x.like(s.g.clamp(x.value, *CLAMPS[s.call.operator]))


@translates("LEAKY_RELU", options=tflite.LeakyReluOptions)
def _leaky_relu(s: Site, x: Tensor) -> Result:
    return x.like(s.g.apply("prelu", x.value, s.options.Alpha()))


@translates("GELU", options=tflite.GeluOptions)
def _gelu(s: Site, x: Tensor) -> Result:
    return x.like(s.g.gelu(x.value, s.options.Approximate()))


@translates("CAST")
def _cast(s: Site, x: Tensor) -> Result:
    return x.like(s.g.cast(x.stored.value, np.dtype(s.type)))


@translates("QUANTIZE", "DEQUANTIZE")
def _convert(s: Site, x: Tensor) -> Result:
    """The reader converts the 8-bit operands and results of any operator. That leaves float16."""
    if x.dtype.kind != "f":
        raise ValueError(f"its input is {x.dtype}, and has no scale")
    return x.like(s.g.cast(x.value, FLOAT32))


# Reductions

_REDUCTIONS: dict[str, reductions.Function] = {
    "MEAN": "mean",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "SUM": "sum",
}


@translates(*_REDUCTIONS, options=tflite.ReducerOptions)
def _reduce(s: Site, x: Tensor, axes: Tensor) -> Result:
    listed, keeps_axes = integers(axes.data), s.options.KeepDims()
    moved = [*map(x.axis, listed)]
    op = reductions.Reduce(_REDUCTIONS[s.call.operator], keeps_axes, default="none")
    # Without its channels, or without its pixels, an image has the same axes in either order.
    if x.is_image and (keeps_axes or 1 in moved or {2, 3} <= set(moved)):
        return Result(s.g.add(op, x.value, s.ints(moved)), keeps_axes)
    return Result(s.g.add(op, x.plain, s.ints(listed)))


@translates("ARG_MAX")
def _arg_max(s: Site, x: Tensor, axis: Tensor) -> Result:
    y = s.g.add(reductions.ArgMax(axis.data.item(), False, False), x.stored.plain)
    return Result(s.g.cast(y, np.dtype(s.type)))


@translates("SOFTMAX", options=tflite.SoftmaxOptions)
def _softmax(s: Site, x: Tensor) -> Result:
    beta = s.options.Beta()
    scaled = x.value if beta == 1 else s.g.apply("multiply", x.value, beta)
    return x.like(s.g.add(reductions.Softmax(reductions.Axes(x.axis(-1))), scaled))


@translates("L2_NORMALIZATION", options=tflite.L2NormOptions)
def _l2_normalization(s: Site, x: Tensor) -> Result:
    g, squares = s.g, s.g.apply("multiply", x.value, x.value)
    norm = g.apply("sqrt", g.add(reductions.Reduce("sum"), squares, s.ints([x.axis(-1)])))
    return x.like(s.activated(g.apply("divide", x.value, g.clamp(norm, 1e-6, None))))


# Shapes and indices


@translates("SHAPE")
def _shape(s: Site, x: Tensor) -> Result:
    shape = s.g.add(movement.ShapeOf(), x.stored.value)
    if x.is_image:
        shape = s.g.add(indexing.Gather(0), shape, s.ints(TO_PLAIN))
    return Result(s.g.cast(shape, np.dtype(s.type)))


@translates("RESHAPE", options=tflite.ReshapeOptions)
def _reshape(s: Site, x: Tensor, shape: Tensor | None = None) -> Result:
    if shape and shape.rank == 1:
        return Result(s.g.add(views.Reshape(False), x.plain, shape.plain))
    sizes = file.integers(s.options, "NewShape")  # in which [0] stands for a scalar
    return Result(s.g.reshape(x.plain, [] if sizes == [0] else sizes))


@translates("SQUEEZE", options=tflite.SqueezeOptions)
def _squeeze(s: Site, x: Tensor) -> Result:
    axes = s.ints(file.integers(s.options, "SqueezeDims"))
    return Result(s.g.add(views.Squeeze(), x.plain, axes))


@translates("EXPAND_DIMS")
def _expand_dims(s: Site, x: Tensor, axis: Tensor) -> Result:
    return Result(s.g.add(views.Unsqueeze(), x.plain, axis.plain))


@translates("TRANSPOSE")
def _transpose(s: Site, x: Tensor, order: Tensor) -> Result:
    """Those that a converter put around each layer of a channels-first network vanish."""
    axes = tuple(map(x.axis, integers(order.data)))
    if x.rank == 4 and axes in (TO_PLAIN, (0, 1, 2, 3)):
        return Result(x.value, is_image=axes == TO_PLAIN)
    return Result(s.g.add(views.Transpose(axes), x.value))


@translates("BROADCAST_TO")
def _broadcast_to(s: Site, x: Tensor, shape: Tensor) -> Result:
    return Result(s.g.add(views.Expand(), x.plain, shape.plain))


@translates("FILL")
def _fill(s: Site, shape: Tensor, value: Tensor) -> Result:
    return Result(s.g.add(views.Expand(), value.plain, shape.plain))


@translates("CONCATENATION", options=tflite.ConcatenationOptions)
def _concatenation(s: Site, *parts: Tensor) -> Result:
    values, are_images = in_one_order(parts)
    axis = moved_axis(s.options.Axis(), are_images)
    return Result(s.activated(s.g.add(movement.Concat(axis), *values)), are_images)


@translates("PACK", options=tflite.PackOptions)
def _pack(s: Site, *parts: Tensor) -> Result:
    axis = s.options.Axis()
    slices = [s.g.add(views.Unsqueeze(), part.plain, s.ints([axis])) for part in parts]
    return Result(s.g.add(movement.Concat(axis), *slices))


@translates("UNPACK", options=tflite.UnpackOptions)
def _unpack(s: Site, x: Tensor) -> list[Result]:
    axis, count = s.options.Axis(), len(s.call.outputs)
    sizes = s.ints([1] * count)
    slices = (s.g.add(views.Split(axis, index, count), x.plain, sizes) for index in range(count))
    return [Result(s.g.add(views.Squeeze(), each, s.ints([axis]))) for each in slices]


@dataclass(frozen=True)
class _Split(views.Split):
    """One of its sizes may be -1, for what is left."""

    def slices(self, shape: Shape, *parameters: Array) -> dict[int, slice]:
        [sizes] = parameters
        left = shape[axis_of(self.axis, len(shape))] - sizes.sum() - 1
        return super().slices(shape, np.where(sizes == -1, left, sizes))


def _parts(s: Site, x: Tensor, sizes: Value, axis: Tensor) -> list[Result]:
    along, count = x.axis(axis.data.item()), len(s.call.outputs)
    return [x.like(s.g.add(_Split(along, index, count), x.value, sizes)) for index in range(count)]


@translates("SPLIT")
def _split(s: Site, axis: Tensor, x: Tensor) -> list[Result]:
    return _parts(s, x, s.ints(()), axis)


@translates("SPLIT_V")
def _split_v(s: Site, x: Tensor, sizes: Tensor, axis: Tensor) -> list[Result]:
    return _parts(s, x, sizes.plain, axis)


@dataclass(frozen=True)
class _Slice(views.Slicing):
    """Its parameters are starts and sizes, in which -1 takes what is left."""

    is_image: bool

    def slices(self, shape: Shape, *parameters: Array) -> dict[int, slice]:
        slices = {}
        for index, (start, size) in enumerate(zip(*map(integers, parameters), strict=True)):
            axis = moved_axis(index, self.is_image)
            if not 0 <= start <= shape[axis] - max(size, 0) or size < -1:
                raise ValueError(f"{size} elements from {start} do not lie in {shape[axis]}")
            slices[axis] = slice(start, None if size == -1 else start + size)
        return slices


@translates("SLICE")
def _slice(s: Site, x: Tensor, starts: Tensor, sizes: Tensor) -> Result:
    return x.like(s.g.add(_Slice(x.is_image), x.value, starts.plain, sizes.plain))


@dataclass(frozen=True)
class _StridedSlice(views.Slicing):
    """Its parameters are starts, ends and steps. Each mask has a bit for each axis."""

    is_image: bool
    open_starts: int
    open_ends: int
    single: int  # only the element at the start is taken

    def slices(self, shape: Shape, *parameters: Array) -> dict[int, slice]:
        slices = {}
        for index, (start, end, step) in enumerate(zip(*map(integers, parameters), strict=True)):
            bit = 1 << index
            first = None if self.open_starts & bit else start
            part = slice(first, None if self.open_ends & bit else end, step)
            if self.single & bit:
                part = slice(first, (first or 0) + 1 or None)
            slices[moved_axis(index, self.is_image)] = part
        return slices


@translates("STRIDED_SLICE", options=tflite.StridedSliceOptions)
def _strided_slice(s: Site, x: Tensor, starts: Tensor, ends: Tensor, steps: Tensor) -> Result:
    options, parameters = s.options, [starts.plain, ends.plain, steps.plain]
    if options.EllipsisMask() or options.NewAxisMask() or options.Offset():
        raise UnsupportedModelError("it has an ellipsis, new axes or offsets")
    masks = options.BeginMask(), options.EndMask(), options.ShrinkAxisMask()
    if not (dropped := [axis for axis in range(32) if options.ShrinkAxisMask() >> axis & 1]):
        return x.like(s.g.add(_StridedSlice(x.is_image, *masks), x.value, *parameters))
    y = s.g.add(_StridedSlice(False, *masks), x.plain, *parameters)
    return Result(s.g.add(views.Squeeze(), y, s.ints(dropped)))


@translates("GATHER", options=tflite.GatherOptions)
def _gather(s: Site, x: Tensor, indices: Tensor) -> Result:
    if s.options.BatchDims():
        raise UnsupportedModelError("it has batch_dims")
    return Result(s.g.add(indexing.Gather(s.options.Axis()), x.plain, indices.plain))


def _padded(s: Site, x: Tensor, widths: Tensor, mode: movement.PadMode, value: Value) -> Result:
    """An image is padded in the graph's order of axes, so that a layer can absorb the padding."""
    is_image, pads = x.rank == 4, s.pads(widths)
    axes = s.ints(TO_PLAIN if is_image else ())
    y = s.g.add(movement.Pad(mode), x.image if is_image else x.plain, value, pads, axes)
    return Result(y, is_image)


@translates("PAD", "PADV2")
def _pad(s: Site, x: Tensor, widths: Tensor, value: Tensor | None = None) -> Result:
    return _padded(s, x, widths, "constant", value.plain if value else s.g.constant(0, x.dtype))


@translates("MIRROR_PAD", options=tflite.MirrorPadOptions)
def _mirror_pad(s: Site, x: Tensor, widths: Tensor) -> Result:
    if s.options.Mode() == tflite.MirrorPadMode.REFLECT:
        return _padded(s, x, widths, "reflect", s.g.constant(0, x.dtype))
    if widths.data.max(initial=0) > 1:
        raise UnsupportedModelError("it is SYMMETRIC and wider than 1")
    return _padded(s, x, widths, "edge", s.g.constant(0, x.dtype))
