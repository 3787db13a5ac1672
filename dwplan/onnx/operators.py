"""ONNX's operators as short NumPy functions.

A signature says what is supported. Inputs arrive by position and attributes by name, so one
parameter serves an attribute that later opsets turned into an input. A `Literal` lists the values
that an attribute may take.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from dwplan.onnx import sampling
from dwplan.onnx.errors import UnsupportedModelError
from dwplan.onnx.layers import Layer, read_conv
from dwplan.spec.arguments import Array

Ints: TypeAlias = Array | Sequence[int]
Out: TypeAlias = Array | None


def _ints(values: Ints) -> list[int]:
    return [int(value) for value in np.ravel(values)]


# Elementwise. Each writes to `out` if it is given.


def _from_ufunc(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda *operands, out=None: ufunc(*operands, out=out)


def _folding(ufunc: np.ufunc) -> Callable[..., Any]:
    def fold(first: Array, *others: Array, out: Out = None) -> Any:
        if not others:
            return np.positive(first, out=out)
        return functools.reduce(functools.partial(ufunc, out=out), others, first)

    return fold


def divide(a: Array, b: Array, *, out: Out = None) -> Any:
    if a.dtype.kind == "f":
        return np.divide(a, b, out=out)
    return np.floor_divide(a - np.fmod(a, b), b, out=out)  # integers round towards zero


def relu(x: Array, *, out: Out = None) -> Any:
    # With two bounds NumPy takes a vector loop, which np.maximum with a scalar does not.
    return x.clip(0, np.inf if x.dtype.kind == "f" else None, out=out)


def leaky_relu(x: Array, *, alpha: Array | float = 0.01, out: Out = None) -> Any:
    return np.add(np.minimum(x, 0) * alpha, relu(x), out=out)


def prelu(x: Array, slope: Array, *, out: Out = None) -> Any:
    return leaky_relu(x, alpha=slope, out=out)


def clip(x: Array, min: Any = None, max: Any = None, *, out: Out = None) -> Any:
    return np.positive(x, out=out) if min is None and max is None else x.clip(min, max, out=out)


def sigmoid(x: Array, *, out: Out = None) -> Any:
    exponential = np.exp(np.negative(x, out=out), out=out)
    return np.reciprocal(np.add(exponential, x.dtype.type(1), out=out), out=out)


def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5, out: Out = None) -> Any:
    return np.add(np.multiply(x, alpha, out=out), beta, out=out).clip(0, 1, out=out)


def hard_swish(x: Array, *, out: Out = None) -> Any:
    return np.multiply(x, hard_sigmoid(x, alpha=1 / 6, out=out), out=out)


def swish(x: Array, *, alpha: float = 1.0, out: Out = None) -> Any:
    return np.multiply(x, sigmoid(x * alpha, out=out), out=out)


# Shape-preserving. Each writes to `out` if it is given.


def normalisation_as_affine(
    scale: Array, shift: Array, mean: Array, variance: Array, *, epsilon: float = 1e-5, **_: Any
) -> tuple[Array, Array]:
    gain = scale / np.sqrt(variance.astype(np.float64) + epsilon)
    return gain, shift - mean * gain


def batch_normalization(
    x: Array,
    *statistics: Array,
    epsilon: float = 1e-5,
    momentum: float = 0.9,  # only matters in training
    training_mode: Literal[0] = 0,
    out: Out = None,
) -> Any:
    gain, shift = (
        term.astype(x.dtype).reshape(-1, *[1] * (x.ndim - 2))
        for term in normalisation_as_affine(*statistics, epsilon=epsilon)
    )
    return np.add(np.multiply(x, gain, out=out), shift, out=out)


def softmax_axes(rank: int, axis: int = -1, spans_later_axes: bool = False) -> tuple[int, ...]:
    first = range(rank)[axis]
    return tuple(range(first, rank if spans_later_axes else first + 1))


def softmax(x: Array, *, axis: int = -1, spans_later_axes: bool = False, out: Out = None) -> Any:
    axes = softmax_axes(x.ndim, axis, spans_later_axes)
    y = np.exp(np.subtract(x, x.max(axes, keepdims=True), out=out), out=out)
    total = y.sum(axes, np.promote_types(y.dtype, np.float32), keepdims=True)
    return np.divide(y, total, out=y)


# Views. None of them reads an element, unless a reshape has to copy.


def identity(x: Array) -> Array:
    return x


def dropout(x: Array, ratio: Any = None, is_training: Any = False, *, seed: int = 0) -> Array:
    if is_training:
        raise UnsupportedModelError("training_mode is set")
    return x


def reshape(x: Array, shape: Ints, *, allowzero: int = 0) -> Array:
    sizes = enumerate(_ints(shape))
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in sizes])


def flatten(x: Array, *, axis: int = 1) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def transpose(x: Array, *, perm: Sequence[int] | None = None) -> Array:
    return x.transpose(perm)


def squeeze(x: Array, axes: Ints | None = None) -> Array:
    return x.squeeze(None if axes is None else tuple(_ints(axes)))


def unsqueeze(x: Array, axes: Ints) -> Array:
    return np.expand_dims(x, _ints(axes))


def expand(x: Array, shape: Ints) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, _ints(shape)))


def slices(
    shape: Sequence[int],
    starts: Ints,
    ends: Ints,
    axes: Ints | None = None,
    steps: Ints | None = None,
) -> tuple[slice, ...]:
    index = [slice(None)] * len(shape)
    axes = range(len(starts)) if axes is None else axes
    steps = [1] * len(starts) if steps is None else steps
    for start, end, axis, step in zip(*map(_ints, (starts, ends, axes, steps)), strict=True):
        # Going backwards from before the axis, ONNX starts at its first element and Python doesn't.
        index[axis] = slice(max(start, -shape[axis]), end, step)
    return tuple(index)


def slice_(
    x: Array, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Array:
    return x[slices(x.shape, starts, ends, axes, steps)]


def split(x: Array, split: Ints | None = None, *, num_outputs: int, axis: int = 0) -> list[Array]:
    size = x.shape[axis]
    sizes = [-(-size // num_outputs)] * num_outputs if split is None else _ints(split)
    if split is not None and (sum(sizes) != size or min(sizes) < 0 or len(sizes) != num_outputs):
        raise ValueError(f"{sizes} does not cut an axis of {size} into {num_outputs} parts")
    return np.split(x, np.cumsum(sizes[:-1], dtype=int), axis)


# The rest.


def conv(x: Array, *weights: Array, n_threads: int | None = None, **attributes: Any) -> Array:
    return read_conv(*weights, **attributes)(x, n_threads)


def layer(x: Array, *, layer: Layer) -> Array:
    return layer(x)


def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    # `a` may have any rank, and only its last two axes are transposed.
    y = (a.swapaxes(-1, -2) if transA and a.ndim > 1 else a) @ (b.T if transB else b)
    y = y if alpha == 1 else y * alpha
    if c is not None and beta:
        y = y + np.broadcast_to(c if beta == 1 else c * beta, np.shape(y))
    return y.astype(a.dtype, copy=False)


def reduce_mean(
    x: Array, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Array:
    listed = [] if axes is None else _ints(axes)
    if not listed and noop_with_empty_axes:
        return x
    reduced = sorted({range(x.ndim)[axis] for axis in listed or range(x.ndim)})
    # NumPy adds along outer axes one element at a time. Axis by axis, those sums stay short.
    total = x
    for axis in reduced:
        total = np.add.reduce(total, axis, np.promote_types(x.dtype, np.float32), keepdims=True)
    mean = np.asarray(total / math.prod(x.shape[axis] for axis in reduced), x.dtype)
    return mean if keepdims else mean.squeeze(tuple(reduced))


def _image_axes(x: Array) -> tuple[int, ...]:
    if 0 in x.shape[2:]:
        raise ValueError("its input has no pixels")
    return tuple(range(2, x.ndim))


def global_average_pool(x: Array) -> Array:
    return reduce_mean(x, _image_axes(x), noop_with_empty_axes=1)


def global_max_pool(x: Array) -> Any:
    return x.max(_image_axes(x), keepdims=True)


def arg_max(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
    index = (np.flip(x, axis) if select_last_index else x).argmax(axis, keepdims=bool(keepdims))
    return np.asarray(x.shape[axis] - 1 - index if select_last_index else index, np.int64)


def pad_widths(rank: int, pads: Ints, axes: Ints | None = None) -> Array:
    """(before, after) for each axis."""
    widths = np.zeros((rank, 2), int)
    widths[slice(None) if axes is None else _ints(axes)] = np.reshape(pads, (2, -1)).T
    return widths


def pad(
    x: Array,
    pads: Ints,
    value: Any = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Any:
    widths = pad_widths(x.ndim, pads, axes)
    if (x.shape + widths.sum(1) < 0).any():
        raise ValueError(f"pads of {_ints(pads)} remove more than all of {x.shape}")
    kept = tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in widths)
    if mode == "constant":  # a negative pad may reach into the padding of the other side
        return np.pad(x, widths.clip(0), constant_values=0 if value is None else value)[kept]
    return np.pad(x[kept], widths.clip(0), mode)


def concat(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


def gather(x: Array, indices: Array, *, axis: int = 0) -> Any:
    return x.take(indices, axis)


def shape(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    return x.astype(tensor_dtype_to_np_dtype(to))  # the other attributes are for 8-bit floats


def constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Array:
    if value is not None:
        return value
    if value_float is None and value_floats is None:
        return np.array(value_ints if value_int is None else value_int, np.int64)
    return np.array(value_floats if value_float is None else value_float, np.float32)


def constant_of_shape(shape: Ints, *, value: Array | None = None) -> Array:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), _ints(shape))


class Operator(NamedTuple):
    function: Callable[..., Any]
    kind: Literal["elementwise", "preserving", "view", "sampling", "general"] = "general"
    shaping_inputs: slice = slice(0)  # the inputs whose values decide the shape of the result
    signature: Callable[..., Any] | None = None  # lists the attributes, if `function` doesn't

    def compute(self, *operands: Array | None, **attributes: Any) -> list[Array]:
        result = self.function(*operands, **attributes)
        if self.kind == "sampling":
            result = result.apply(operands[0])
        return result if isinstance(result, list) else [np.asarray(result)]


_LATER = slice(1, None)

OPERATORS = {
    "Abs": Operator(_from_ufunc(np.abs), "elementwise"),
    "Add": Operator(_from_ufunc(np.add), "elementwise"),
    "Ceil": Operator(_from_ufunc(np.ceil), "elementwise"),
    "Clip": Operator(clip, "preserving"),
    "Div": Operator(divide, "elementwise"),
    "Exp": Operator(_from_ufunc(np.exp), "elementwise"),
    "Floor": Operator(_from_ufunc(np.floor), "elementwise"),
    "HardSigmoid": Operator(hard_sigmoid, "elementwise"),
    "HardSwish": Operator(hard_swish, "elementwise"),
    "LeakyRelu": Operator(leaky_relu, "elementwise"),
    "Max": Operator(_folding(np.maximum), "elementwise"),
    "Min": Operator(_folding(np.minimum), "elementwise"),
    "Mul": Operator(_from_ufunc(np.multiply), "elementwise"),
    "Neg": Operator(_from_ufunc(np.negative), "elementwise"),
    "PRelu": Operator(prelu, "elementwise"),
    "Relu": Operator(relu, "elementwise"),
    "Sigmoid": Operator(sigmoid, "elementwise"),
    "Sqrt": Operator(_from_ufunc(np.sqrt), "elementwise"),
    "Sub": Operator(_from_ufunc(np.subtract), "elementwise"),
    "Sum": Operator(_folding(np.add), "elementwise"),
    "Swish": Operator(swish, "elementwise"),
    "Tanh": Operator(_from_ufunc(np.tanh), "elementwise"),
    "BatchNormalization": Operator(batch_normalization, "preserving"),
    "Softmax": Operator(softmax, "preserving"),
    "Dropout": Operator(dropout, "view", _LATER),
    "Expand": Operator(expand, "view", _LATER),
    "Flatten": Operator(flatten, "view"),
    "Identity": Operator(identity, "view"),
    "Reshape": Operator(reshape, "view", _LATER),
    "Slice": Operator(slice_, "view", _LATER),
    "Split": Operator(split, "view", _LATER),
    "Squeeze": Operator(squeeze, "view", _LATER),
    "Transpose": Operator(transpose, "view"),
    "Unsqueeze": Operator(unsqueeze, "view", _LATER),
    "AveragePool": Operator(sampling.average_pool, "sampling"),
    "MaxPool": Operator(sampling.max_pool, "sampling"),
    "Resize": Operator(sampling.resize, "sampling", _LATER),
    "ArgMax": Operator(arg_max),
    "Cast": Operator(cast),
    "Concat": Operator(concat),
    "Constant": Operator(constant),
    "ConstantOfShape": Operator(constant_of_shape, shaping_inputs=slice(None)),
    "Conv": Operator(conv, signature=read_conv),
    "Equal": Operator(lambda a, b: a == b),
    "Gather": Operator(gather),
    "Gemm": Operator(gemm),
    "GlobalAveragePool": Operator(global_average_pool),
    "GlobalMaxPool": Operator(global_max_pool),
    "MatMul": Operator(lambda a, b: a @ b),
    "Pad": Operator(pad, shaping_inputs=_LATER),
    "ReduceMean": Operator(reduce_mean, shaping_inputs=_LATER),
    "Shape": Operator(shape),
    "Where": Operator(lambda condition, a, b: np.where(condition, a, b)),
    # Not ONNX's: what `simplify` makes of a Conv, Gemm or MatMul with constant weights.
    "Layer": Operator(layer),
}
