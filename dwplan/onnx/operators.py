"""ONNX's operators in terms of the graph's ops.

A function's signature says what is supported. Inputs arrive by position and attributes by name,
so one parameter serves an attribute that later opsets turned into an input. A `Literal` lists the
values that an attribute may take.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.errors import UnsupportedModelError
from dwplan.graph.ops import movement, reductions, resize, views
from dwplan.graph.ops.convolution import ComputedConvolution, Filter
from dwplan.graph.ops.op import Value, one_type
from dwplan.graph.ops.pooling import Pool
from dwplan.graph.ops.products import MatMul
from dwplan.graph.ops.reductions import Axes
from dwplan.graph.ops.slides import Slide
from dwplan.spec.arguments import Array

Ints: TypeAlias = Value | Sequence[int] | None
Scalar: TypeAlias = Value | float | None
Sizes: TypeAlias = Sequence[int] | None
AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Translation: TypeAlias = Callable[..., Value | list[Value]]

OPERATORS: dict[str, Translation] = {}


def translates(name: str) -> Callable[[Translation], Translation]:
    return lambda function: OPERATORS.setdefault(name, function)


def _ints(g: GraphBuilder, values: Ints) -> Value:
    """An empty list stands for one that is left out."""
    return values if isinstance(values, Value) else g.constant(values or (), np.int64)


# Elementwise

# Operators that are one function of spec/expression.py, and have no attributes.
_UNARY = {
    "Abs": "absolute",
    "Ceil": "ceil",
    "Erf": "erf",
    "Exp": "exp",
    "Floor": "floor",
    "HardSwish": "hardswish",
    "Log": "log",
    "Neg": "negative",
    "Sigmoid": "sigmoid",
    "Sqrt": "sqrt",
    "Tanh": "tanh",
}
_BINARY = {
    "Add": "add",
    "Div": "divide",
    "Equal": "equal",
    "Mul": "multiply",
    "Pow": "power",
    "PRelu": "prelu",
    "Sub": "subtract",
}
_VARIADIC = {"Max": "maximum", "Min": "minimum", "Sum": "add"}


def _unary(function: str) -> Translation:
    def translate(g: GraphBuilder, x: Value) -> Value:
        return g.apply(function, x)

    return translate


def _binary(function: str) -> Translation:
    def translate(g: GraphBuilder, a: Value, b: Value) -> Value:
        return g.apply(function, a, b)

    return translate


def _variadic(function: str) -> Translation:
    def translate(g: GraphBuilder, *inputs: Value) -> Value:
        return functools.reduce(functools.partial(g.apply, function), inputs)

    return translate


OPERATORS |= {name: _unary(function) for name, function in _UNARY.items()}
OPERATORS |= {name: _binary(function) for name, function in _BINARY.items()}
OPERATORS |= {name: _variadic(function) for name, function in _VARIADIC.items()}


@translates("Where")
def _where(g: GraphBuilder, condition: Value, a: Value, b: Value) -> Value:
    return g.apply("where", condition, a, b)


@translates("Relu")
def _relu(g: GraphBuilder, x: Value) -> Value:
    return g.clamp(x, 0.0, None)


@translates("Clip")
def _clip(g: GraphBuilder, x: Value, min: Scalar = None, max: Scalar = None) -> Value:
    return g.clamp(x, min, max)


@translates("LeakyRelu")
def _leaky_relu(g: GraphBuilder, x: Value, *, alpha: float = 0.01) -> Value:
    return g.apply("prelu", x, alpha)


@translates("HardSigmoid")
def _hard_sigmoid(g: GraphBuilder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return g.clamp(g.apply("add", g.apply("multiply", x, alpha), beta), 0.0, 1.0)


@translates("Swish")
def _swish(g: GraphBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.apply("multiply", x, g.apply("sigmoid", _times(g, x, alpha)))


@translates("Gelu")
def _gelu(g: GraphBuilder, x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return g.gelu(x, approximate == "tanh")


@translates("Cast")
def _cast(
    g: GraphBuilder, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return g.cast(x, tensor_dtype_to_np_dtype(to))  # the other attributes are for 8-bit floats


def _times(g: GraphBuilder, x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    real = x if x.dtype.kind == "f" else g.cast(x, np.dtype(np.float64))
    return g.cast(g.apply("multiply", real, factor), x.dtype)


# Layers


def _slides(kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: AutoPad) -> Any:
    """Without `kernel` its sizes are 0, for the weights to fill in."""
    rank = len(kernel or strides or dilations or ()) or len(pads or ()) // 2
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    if not len(strides) == len(dilations) == len(pads) / 2 == rank:
        raise ValueError(f"strides, dilations and pads do not all suit a kernel of {kernel}")
    if min(1, 1, *(kernel or ()), *strides, *dilations) < 1 or min(pads, default=0) < 0:
        raise ValueError("a kernel size, stride or dilation is below 1, or a pad is below 0")
    same: Any = {"SAME_UPPER": "after", "SAME_LOWER": "before"}.get(auto_pad)
    axes = zip(kernel or [0] * rank, strides, dilations, pads[:rank], pads[rank:], strict=True)
    return tuple(Slide(*axis, same) for axis in axes)


@translates("Conv")
def _conv(
    g: GraphBuilder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    kernel_shape: Sizes = None,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
) -> Value:
    if not (kernel_shape or strides or dilations or pads):
        if not (rank := weights.rank or x.rank):
            raise UnsupportedModelError("nothing says how many axes its kernel has")
        strides = [1] * (rank - 2)
    layer = ComputedConvolution(_slides(kernel_shape, strides, dilations, pads, auto_pad), group)
    given = [weights] if bias is None else [weights, bias]
    arrays = [value.data for value in given if value.data is not None]
    if len(arrays) < len(given):
        return g.add(layer, x, *given)
    one_type([x, *given])
    return g.add(layer.with_weights(*arrays), x)


@translates("MatMul")
def _matmul(g: GraphBuilder, a: Value, b: Value, *, _transposed: bool = False) -> Value:
    matrix = b.data
    if matrix is None or matrix.ndim != 2 or one_type([a, b]).kind != "f" or not matrix.size:
        return g.add(MatMul(), a, g.add(views.Transpose(), b) if _transposed else b)
    return g.convolve(a, Filter.of(matrix if _transposed else matrix.T, None))


@translates("Gemm")
def _gemm(
    g: GraphBuilder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if transA:  # exporters give `a` any rank, and then mean only its last two axes
        *stack, rows, columns = range(a.rank or 2) if a.rank != 1 else (0, 0)
        a = a if a.rank == 1 else g.add(views.Transpose((*stack, columns, rows)), a)
    y = _matmul(g, a, b, _transposed=bool(transB))
    assert isinstance(y, Value)
    if c is None or not beta:
        return _times(g, y, alpha)
    if c.data is not None and c.data.ndim == 2 and len(c.data) == 1:
        c = g.reshape(c, [-1])
    return g.apply("add", _times(g, y, alpha), _times(g, c, beta))


@translates("MaxPool")
def _max_pool(
    g: GraphBuilder,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    storage_order: int = 0,  # only orders the indices, an output that is refused
) -> Value:
    slides = _slides(kernel_shape, strides, dilations, pads, auto_pad)
    return g.add(Pool("max", slides, bool(ceil_mode)), x)


@translates("AveragePool")
def _average_pool(
    g: GraphBuilder,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Value:
    slides = _slides(kernel_shape, strides, dilations, pads, auto_pad)
    return g.add(
        Pool("mean_with_padding" if count_include_pad else "mean", slides, bool(ceil_mode)), x
    )


@translates("Resize")
def _resize(
    g: GraphBuilder,
    x: Value,
    roi: Value | None = None,  # only crops in a coordinate mode that is refused
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: resize.Method = "nearest",
    coordinate_transformation_mode: resize.Coordinates = "half_pixel",
    nearest_mode: resize.Rounding = "round_prefer_floor",
    keep_aspect_ratio_policy: resize.AspectRatio = "stretch",
    axes: Sizes = None,
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,  # only serves `roi`
) -> Value:
    op = resize.Resize(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        keep_aspect_ratio_policy,
        tuple(axes) if axes else None,
        bool(antialias),
        cubic_coeff_a,
        bool(exclude_outside),
    )
    return g.add(op, x, _ints(g, scales), _ints(g, sizes))


# Normalisations and reductions


@translates("BatchNormalization")
def _batch_norm(
    g: GraphBuilder,
    x: Value,
    scale: Value,
    shift: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,  # only matters in training
    training_mode: Literal[0] = 0,
) -> Value:
    return g.batch_norm(x, scale, shift, mean, variance, epsilon)


@translates("InstanceNormalization")
def _instance_norm(
    g: GraphBuilder, x: Value, scale: Value, shift: Value, *, epsilon: float = 1e-5
) -> Value:
    z = g.with_known_rank(x)
    op = reductions.Normalize(Axes(2, onwards=True), epsilon)
    return g.shaped_like(g.add(op, z, g.per_channel(scale, z), g.per_channel(shift, z)), x)


@translates("LayerNormalization")
def _layer_norm(
    g: GraphBuilder,
    x: Value,
    scale: Value,
    shift: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Value:
    op = reductions.Normalize(Axes(axis, onwards=True), epsilon)
    return g.add(op, x, scale, shift or g.constant(0, x.dtype))


@translates("Softmax")
def _softmax(g: GraphBuilder, x: Value, *, axis: int = -1, _onwards: bool = False) -> Value:
    return g.add(reductions.Softmax(Axes(axis, _onwards)), x)


@translates("ReduceMean")
def _reduce_mean(
    g: GraphBuilder,
    x: Value,
    axes: Ints = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    op = reductions.Reduce("mean", bool(keepdims), "none" if noop_with_empty_axes else "all")
    return g.add(op, x, _ints(g, axes))


@translates("GlobalAveragePool")
def _global_average_pool(g: GraphBuilder, x: Value) -> Value:
    return g.add(reductions.Reduce("mean", default="pixels"), x, _ints(g, None))


@translates("GlobalMaxPool")
def _global_max_pool(g: GraphBuilder, x: Value) -> Value:
    return g.add(reductions.Reduce("max", default="pixels"), x, _ints(g, None))


@translates("ArgMax")
def _arg_max(
    g: GraphBuilder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    return g.add(reductions.ArgMax(axis, bool(keepdims), bool(select_last_index)), x)


# Shapes and indices


@translates("Identity")
def _identity(g: GraphBuilder, x: Value) -> Value:
    return x


@translates("Dropout")
def _dropout(
    g: GraphBuilder, x: Value, ratio: Scalar = None, training: Value | None = None, *, seed: int = 0
) -> Value:
    if training and (training.data is None or training.data.any()):
        raise UnsupportedModelError("training_mode is set, or is only known in a run")
    return x


@translates("Reshape")
def _reshape(g: GraphBuilder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    return g.add(views.Reshape(not allowzero), x, shape)


@translates("Flatten")
def _flatten(g: GraphBuilder, x: Value, *, axis: int = 1) -> Value:
    return g.add(views.Flatten(axis), x)


@translates("Transpose")
def _transpose(g: GraphBuilder, x: Value, *, perm: Sizes = None) -> Value:
    return g.add(views.Transpose(None if perm is None else tuple(perm)), x)


@translates("Squeeze")
def _squeeze(g: GraphBuilder, x: Value, axes: Ints = None) -> Value:
    return g.add(views.Squeeze(), x, _ints(g, axes))


@translates("Unsqueeze")
def _unsqueeze(g: GraphBuilder, x: Value, axes: Ints) -> Value:
    return g.add(views.Unsqueeze(), x, _ints(g, axes))


@translates("Expand")
def _expand(g: GraphBuilder, x: Value, shape: Value) -> Value:
    return g.add(views.Expand(), x, shape)


@translates("Slice")
def _slice(
    g: GraphBuilder, x: Value, starts: Ints, ends: Ints, axes: Ints = None, steps: Ints = None
) -> Value:
    return g.add(views.Slice(), x, *(_ints(g, each) for each in (starts, ends, axes, steps)))


@translates("Split")
def _split(
    g: GraphBuilder, x: Value, split: Ints = None, *, num_outputs: int, axis: int = 0
) -> list[Value]:
    sizes = _ints(g, split)
    if sizes.data is None or sizes.data.shape != (num_outputs,):
        return [g.add(views.Split(axis, i, num_outputs), x, sizes) for i in range(num_outputs)]
    # Each part as the middle one of three, so that none has to add up all the sizes.
    ends = sizes.data.cumsum()
    thirds = np.stack([ends - sizes.data, sizes.data, ends[-1] - ends], axis=1)
    return [g.add(views.Split(axis, 1, 3), x, g.constant(each)) for each in thirds]


@translates("Pad")
def _pad(
    g: GraphBuilder,
    x: Value,
    pads: Ints,
    value: Scalar = None,
    axes: Ints = None,
    *,
    mode: movement.PadMode = "constant",
) -> Value:
    filling = value if isinstance(value, Value) else g.constant(value or 0, x.dtype)
    return g.add(movement.Pad(mode), x, filling, _ints(g, pads), _ints(g, axes))


@translates("Concat")
def _concat(g: GraphBuilder, *parts: Value, axis: int) -> Value:
    return g.add(movement.Concat(axis), *parts)


@translates("Gather")
def _gather(g: GraphBuilder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return g.add(movement.Gather(axis), x, indices)


@translates("Shape")
def _shape(g: GraphBuilder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return g.add(movement.ShapeOf(start, end), x)


@translates("Constant")
def _constant(
    g: GraphBuilder,
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sizes = None,
) -> Value:
    if value is not None:
        return g.constant(value)
    if value_float is None and value_floats is None:
        return g.constant(value_ints if value_int is None else value_int, np.int64)
    return g.constant(value_floats if value_float is None else value_float, np.float32)


@translates("ConstantOfShape")
def _constant_of_shape(g: GraphBuilder, shape: Value, *, value: Array | None = None) -> Value:
    filling = g.constant(np.float32(0) if value is None else value.reshape(()))
    return g.add(views.Expand(), filling, shape)
