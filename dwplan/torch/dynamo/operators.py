"""ATen's operators in terms of the graph's ops.

A translation takes the operator's own arguments, with a `Value` for each tensor. Its test, `when`,
takes them with tensors that have no elements, and PyTorch runs the calls that fail it.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.ops import movement, reductions, resize, views
from dwplan.graph.ops.convolution import Filter
from dwplan.graph.ops.op import FLOAT32, Value
from dwplan.graph.ops.pooling import Pool
from dwplan.graph.ops.products import MatMul
from dwplan.graph.ops.reductions import Axes
from dwplan.graph.ops.slides import Slide
from dwplan.torch.dynamo.examples import Size, shape_of, size_of, strides_of, symbols_in
from dwplan.torch.dynamo.interpolation import INTERPOLATE
from dwplan.torch.layers import hardsigmoid

aten = torch.ops.aten
Ints: TypeAlias = Sequence[int]
Translation: TypeAlias = Callable[..., Any]

_MOST_SCORES = 2**22  # that attention may keep for one image. PyTorch's kernel keeps none.


class Builder(GraphBuilder):
    """It also knows each value's shape, in terms of the captured graph's symbols."""

    def __init__(self) -> None:
        super().__init__()
        self.shapes: dict[Value, tuple[Size, ...]] = {}
        self.result: Any = None  # what tracing noted for the node that is being translated
        self.size_inputs: dict[tuple[Size, ...], Value] = {}
        self._before_reshape: dict[Value, Value] = {}

    def sizes(self, sizes: Sequence[Size]) -> Value:
        """Sizes that vary are worked out for each call, and given to the model as an input."""
        if not symbols_in(sizes):
            return self.constant(sizes, np.int64)
        if (key := tuple(sizes)) not in self.size_inputs:
            self.size_inputs[key] = self.input(np.dtype(np.int64), (len(key),))
        return self.size_inputs[key]

    def before_reshape(self, x: Value) -> Value:
        """What the last reshape was given, which may itself be a reshape."""
        return self._before_reshape.get(x, x)

    def with_shape(self, x: Value, shape: tuple[Size, ...]) -> Value:
        """Reshapes that undo each other vanish, so that the layers around them can fuse."""
        given = x
        while self.shapes[x] != shape and x in self._before_reshape:
            x = self._before_reshape[x]
        if (old := self.shapes[x]) == shape:
            return x
        # A size that is copied or inferred needs no input, and lets a batch run in slices.
        sizes = [0 if (size,) == old[axis : axis + 1] else size for axis, size in enumerate(shape)]
        if len(varying := [size for size in sizes if not isinstance(size, int)]) == 1:
            sizes[sizes.index(varying[0])] = -1
        y = self.add(views.Reshape(), x, self.sizes(sizes))
        self._before_reshape[y], self.shapes[y] = given, shape
        return y

    def sliced(self, x: Value, axis: int, start: Size, end: Size, step: Size = 1) -> Value:
        return self.add(views.Slice(), x, *(self.sizes([n]) for n in (start, end, axis, step)))


class Operator(NamedTuple):
    translate: Translation
    when: Callable[..., bool] = lambda *args, **kwargs: True
    weights: Ints = ()  # the places of the arguments that must be weights, or None
    is_view: bool = False  # its result shares its first argument's memory
    takes_sizes: bool = False  # its integers may be symbolic


OPERATORS: dict[Any, Operator] = {}


def translates(*targets: Any, **traits: Any) -> Callable[[Translation], Translation]:
    def register(function: Translation) -> Translation:
        OPERATORS.update(dict.fromkeys(targets, Operator(function, **traits)))
        return function

    return register


# Elementwise

# Operators that are one function of spec/expression.py.
_FUNCTIONS = {
    aten._prelu_kernel.default: "prelu",
    aten.abs.default: "absolute",
    aten.div.Scalar: "divide",
    aten.div.Tensor: "divide",
    aten.exp.default: "exp",
    aten.hardswish.default: "hardswish",
    aten.maximum.default: "maximum",
    aten.minimum.default: "minimum",
    aten.mul.Scalar: "multiply",
    aten.mul.Tensor: "multiply",
    aten.neg.default: "negative",
    aten.sigmoid.default: "sigmoid",
    aten.silu.default: "silu",
    aten.sqrt.default: "sqrt",
    aten.tanh.default: "tanh",
}


def _function(name: str) -> Operator:
    return Operator(lambda g, *terms: g.apply(name, *terms))


def _sum(name: str) -> Operator:
    return Operator(lambda g, a, b, alpha=1: g.apply(name, a, b), lambda a, b, alpha=1: alpha == 1)


OPERATORS |= {target: _function(name) for target, name in _FUNCTIONS.items()}
OPERATORS |= {aten.add.Tensor: _sum("add"), aten.sub.Tensor: _sum("subtract")}
OPERATORS[aten.hardsigmoid.default] = Operator(hardsigmoid)


@translates(aten.clone.default)
def _clone(g: Builder, x: Value, memory_format: Any = None) -> Value:
    return x  # if PyTorch reads it, it is an output, and each of those has memory of its own


@translates(aten.relu.default)
def _relu(g: Builder, x: Value) -> Value:
    return g.clamp(x, 0, None)


def _is_interval(x: Tensor, min: float | None = None, max: float | None = None) -> bool:
    low, high = -math.inf if min is None else min, math.inf if max is None else max
    return low <= high


@translates(aten.clamp.default, when=_is_interval)
def _clamp(g: Builder, x: Value, min: float | None = None, max: float | None = None) -> Value:
    return g.clamp(x, min, max)


@translates(aten.hardtanh.default, when=lambda x, low=-1, high=1: low <= high)
def _hardtanh(g: Builder, x: Value, low: float = -1, high: float = 1) -> Value:
    return g.clamp(x, low, high)


@translates(aten.leaky_relu.default)
def _leaky_relu(g: Builder, x: Value, slope: float = 0.01) -> Value:
    return g.apply("prelu", x, slope)


@translates(aten.gelu.default)
def _gelu(g: Builder, x: Value, approximate: str = "none") -> Value:
    return g.gelu(x, approximate == "tanh")


# Layers


def _per_axis(rank: int, *settings: Ints) -> list[list[int]]:
    """One number stands for every axis."""
    return [list(setting) * (rank // len(setting)) for setting in settings]


def _slides(kernel: Ints, stride: Ints, dilation: Ints, padding: Ints) -> tuple[Slide, ...]:
    return tuple(map(Slide, kernel, *_per_axis(len(kernel), stride, dilation, padding, padding)))


@translates(aten.convolution.default, weights=(1, 2), when=lambda x, *rest: x.ndim <= 4)
def _convolution(
    g: Builder,
    x: Value,
    weights: Any,
    bias: Any,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    is_transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Value:
    kernel, arrays = weights.shape[2:], (weights.data, bias and bias.data)
    if not is_transposed:
        return g.convolve(x, Filter.of(*arrays, _slides(kernel, stride, dilation, padding), groups))
    *steps, before, added = _per_axis(len(kernel), stride, dilation, padding, output_padding)
    after = list(map(operator.sub, before, added))
    return g.conv_transpose(x, *arrays, steps[0], steps[1], before, after, groups)


@translates(aten.mm.default, weights=(1,))
def _linear(g: Builder, x: Value, matrix: Any) -> Value:
    """PyTorch flattens a linear layer's input to a matrix, which is undone here."""
    rows = g.before_reshape(x)
    rows = rows if g.shapes[rows][-1:] == g.shapes[x][-1:] else x
    y = g.convolve(rows, Filter.of(matrix.data.T, None))
    g.shapes[y] = (*g.shapes[rows][:-1], matrix.shape[1])
    return g.with_shape(y, shape_of(g.result))


@translates(
    aten.addmm.default,
    weights=(0, 2),
    when=lambda bias, x, matrix, beta=1, alpha=1: bias.ndim == alpha == beta == 1,
)
def _linear_with_bias(g: Builder, bias: Value, x: Value, matrix: Value, **factors: float) -> Value:
    product = g.before_reshape(_linear(g, x, matrix))
    y = g.apply("add", product, bias)
    g.shapes[y] = g.shapes[product]
    return g.with_shape(y, shape_of(g.result))


@translates(aten.bmm.default)
def _product(g: Builder, a: Value, b: Value) -> Value:
    return g.add(MatMul(), a, b)


def _is_plain_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0,
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> bool:
    (stack, heads, queries, width), (*key_stack, keys, _) = shape_of(query), shape_of(key)
    return (
        not (dropout_p or is_causal or attn_mask is not None)
        and key_stack == [stack, heads]
        and not symbols_in([heads, queries, keys, width])
        and heads * queries * keys <= _MOST_SCORES
    )


@translates(aten._scaled_dot_product_flash_attention_for_cpu.default, when=_is_plain_attention)
def _attention(
    g: Builder, query: Value, key: Value, value: Value, *_: Any, **settings: Any
) -> Value:
    if (scale := settings.get("scale")) is None:
        scale = g.shapes[query][-1] ** -0.5
    keys = g.add(views.Transpose((0, 1, 3, 2)), key)
    scores = g.add(MatMul(), g.apply("multiply", query, scale), keys)
    return g.add(MatMul(), g.add(reductions.Softmax(Axes(-1)), scores), value)


@translates(aten.max_pool2d_with_indices.default, when=lambda x, *rest: x.ndim == 4)
def _max_pool(
    g: Builder,
    x: Value,
    kernel: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> Value:
    slides = _slides(_per_axis(2, kernel)[0], stride or kernel, dilation, padding)
    return g.add(Pool("max", slides, ceil_mode), x)


@translates(aten.avg_pool2d.default, when=lambda x, *rest: x.ndim == 4 and not any(rest[5:]))
def _average_pool(
    g: Builder,
    x: Value,
    kernel: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: None = None,
) -> Value:
    slides = _slides(_per_axis(2, kernel)[0], stride or kernel, (1,), padding)
    return g.add(Pool("mean_with_padding" if counts_padding else "mean", slides, ceil_mode), x)


def _is_exact_resize(x: Tensor, size: Any, scales: Any, mode: str, align_corners: Any) -> bool:
    """PyTorch finds the nearest pixel in float32, which is exact only for powers of two."""
    if x.ndim not in (3, 4):
        return False
    if mode != "nearest":
        return mode in ("linear", "bilinear") and all(scale % 1 == 0 for scale in scales or ())
    ratios = scales or [size_of(new) / old for new, old in zip(size, shape_of(x)[2:], strict=True)]
    return all(ratio in (1, 2, 4, 8, 16, 32) for ratio in ratios)


@translates(INTERPOLATE, when=_is_exact_resize, takes_sizes=True)
def _interpolate(
    g: Builder, x: Value, size: Any, scales: Any, mode: str, align_corners: bool | None
) -> Value:
    axes = tuple(range(2, g.result.ndim))
    if mode == "nearest":
        op = resize.Resize("nearest", "asymmetric", "floor", axes=axes)
    else:
        op = resize.Resize("linear", "align_corners" if align_corners else "half_pixel", axes=axes)
    return g.add(op, x, g.constant(scales or (), FLOAT32), g.sizes(size or ()))


# Normalisations and reductions


def _or(g: Builder, given: Value | None, default: float) -> Value:
    return given or g.constant(default, FLOAT32)


@translates(aten._native_batch_norm_legit_no_training.default)
def _batch_norm(
    g: Builder,
    x: Value,
    scale: Value | None,
    shift: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    epsilon: float,
) -> Value:
    return g.batch_norm(x, _or(g, scale, 1), _or(g, shift, 0), mean, variance, epsilon)


@translates(aten.native_layer_norm.default, takes_sizes=True)
def _layer_norm(
    g: Builder, x: Value, shape: Ints, scale: Value | None, shift: Value | None, epsilon: float
) -> Value:
    op = reductions.Normalize(Axes(-len(shape), onwards=True), epsilon)
    return g.add(op, x, _or(g, scale, 1), _or(g, shift, 0))


@translates(aten._softmax.default, when=lambda x, *rest: x.ndim > 0)
def _softmax(g: Builder, x: Value, axis: int, half_to_float: bool) -> Value:
    return g.add(reductions.Softmax(Axes(axis)), x)


@translates(aten.mean.dim, when=lambda x, *rest, dtype=None: x.ndim > 0)
def _mean(
    g: Builder, x: Value, axes: Ints | None, keepdim: bool = False, dtype: Any = None
) -> Value:
    return g.add(reductions.Reduce("mean", keepdim), x, g.sizes(axes or ()))


# Copies and views


@translates(aten.cat.default)
def _cat(g: Builder, parts: Sequence[Value], axis: int = 0) -> Value:
    return g.add(movement.Concat(axis), *parts)


@translates(aten.constant_pad_nd.default, when=lambda x, pads, value=0: min(pads, default=-1) >= 0)
def _pad(g: Builder, x: Value, pads: Ints, value: float = 0) -> Value:
    widths, axes = g.sizes([*pads[::2], *pads[1::2]]), g.sizes(range(-1, -1 - len(pads) // 2, -1))
    return g.add(movement.Pad("constant"), x, g.constant(value, FLOAT32), widths, axes)


def _views(*targets: Any, **traits: Any) -> Callable[[Translation], Translation]:
    return translates(*targets, is_view=True, takes_sizes=True, **traits)


def _moves_nothing(x: Tensor, shape: Any, strides: Any, offset: Any = None) -> bool:
    """Global pooling restates the strides of its axes of size 1."""
    pairs = zip(shape_of(x), strides_of(x), map(size_of, strides), strict=False)
    return (
        shape_of(x) == tuple(map(size_of, shape))
        and offset is None
        and all(size == 1 or old == new for size, old, new in pairs)
    )


@_views(aten.as_strided.default, when=_moves_nothing)
@_views(aten.view.default, aten._unsafe_view.default, aten.alias.default, aten.detach.default)
@_views(aten.unsqueeze.default, aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def _reshape(g: Builder, x: Value, *_: Any) -> Value:
    return g.with_shape(x, shape_of(g.result))


@_views(aten.permute.default)
def _permute(g: Builder, x: Value, axes: Ints) -> Value:
    return g.add(views.Transpose(tuple(axes)), x)


@_views(aten.transpose.int, aten.t.default, when=lambda x, *axes: x.ndim > 0)
def _transpose(g: Builder, x: Value, first: int = 0, second: int = -1) -> Value:
    axes = list(range(g.result.ndim))
    axes[first], axes[second] = axes[second], axes[first]
    return g.add(views.Transpose(tuple(axes)), x)


@_views(aten.expand.default)
def _expand(g: Builder, x: Value, *_: Any, implicit: bool = False) -> Value:
    shape = shape_of(g.result)
    return x if shape == g.shapes[x] else g.add(views.Expand(), x, g.sizes(shape))


@_views(aten.slice.Tensor)
def _slice(
    g: Builder, x: Value, axis: int = 0, start: Size = None, end: Size = None, step: Size = 1
) -> Value:
    return g.sliced(x, axis, start or 0, 2**63 - 1 if end is None else end, step)


@_views(aten.select.int, when=lambda x, axis, index: isinstance(index, int))
def _select(g: Builder, x: Value, axis: int, index: int) -> Value:
    part = g.sliced(x, axis, index, index + 1 or 2**63 - 1)
    return g.add(views.Squeeze(), part, g.sizes([axis]))


@_views(aten.unbind.int)
def _unbind(g: Builder, x: Value, axis: int = 0) -> list[Value]:
    return [_select(g, x, axis, index) for index in range(len(g.result))]


@_views(aten.split.Tensor, aten.split_with_sizes.default)
def _split(g: Builder, x: Value, sizes: Any, axis: int = 0) -> list[Value]:
    ends = itertools.accumulate((shape_of(part)[axis] for part in g.result), initial=0)
    return [g.sliced(x, axis, start, end) for start, end in itertools.pairwise(ends)]


@_views(operator.getitem)
def _pick(g: Builder, results: Value | list[Value], index: int) -> Value:
    """Of an operator with several results that are not views, only the first is translated."""
    return results[index] if isinstance(results, list) else results
