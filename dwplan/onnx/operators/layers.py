"""Convolutions, matrix products, pooling and resizing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.errors import UnsupportedModelError
from dwplan.graph.ops import resize, views
from dwplan.graph.ops.convolution import ComputedConvolution, Filter
from dwplan.graph.ops.op import Value, one_type
from dwplan.graph.ops.pooling import Pool
from dwplan.graph.ops.products import MatMul
from dwplan.graph.ops.slides import Slide
from dwplan.graph.ops.transposed import ComputedTransposedConvolution
from dwplan.onnx.operators.elementwise import times
from dwplan.onnx.operators.table import OPERATORS, AutoPad, Sizes, ints, translates
from dwplan.planner.steps import Rescaling
from dwplan.spec.quantization import QUANTIZED_TYPES

_NEARLY_HALF = 0.5 - 2**-12  # so that a whole number which was summed a little short stays whole


def slides_of(
    kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: AutoPad
) -> Any:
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
    layer = ComputedConvolution(slides_of(kernel_shape, strides, dilations, pads, auto_pad), group)
    return add_layer(g, layer, x, weights, bias)


def add_layer(
    g: GraphBuilder,
    layer: ComputedConvolution | ComputedTransposedConvolution,
    x: Value,
    weights: Value,
    bias: Value | None,
) -> Value:
    """Constant weights become part of the op."""
    given = [weights] if bias is None else [weights, bias]
    arrays = [g.weights(value) for value in given if value.data is not None]
    if len(arrays) < len(given):
        return g.add(layer, x, *given)
    one_type([x, *given])
    return g.add(layer.with_weights(*arrays), x)


# The attributes that FusedConv's `activation_params` stand for.
_ACTIVATION_PARAMETERS = {
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "LeakyRelu": ("alpha",),
}


@translates("com.microsoft.FusedConv")
def _fused_conv(
    g: GraphBuilder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: Literal[
        "", "Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"
    ] = "",
    activation_params: Sequence[float] = (),
    kernel_shape: Sizes = None,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
) -> Value | list[Value]:
    window = {"kernel_shape": kernel_shape, "strides": strides, "dilations": dilations}
    y = _conv(g, x, weights, bias, pads=pads, auto_pad=auto_pad, group=group, **window)
    assert isinstance(y, Value)
    y = g.apply("add", y, addend) if addend else y
    names = _ACTIVATION_PARAMETERS.get(activation, ())
    if len(activation_params) < len(names):
        raise ValueError(f"its activation {activation} needs {len(names)} activation_params")
    parameters = dict(zip(names, activation_params, strict=False))
    return OPERATORS[activation or "Identity"](g, y, **parameters)


@translates("MatMul")
def _matmul(g: GraphBuilder, a: Value, b: Value, *, _transposed: bool = False) -> Value:
    matrix = b.data
    if matrix is None or matrix.ndim != 2 or one_type([a, b]).kind != "f" or not matrix.size:
        return g.add(MatMul(), a, g.add(views.Transpose(), b) if _transposed else b)
    weights = g.weights(b)
    return g.convolve(a, Filter.of(weights if _transposed else weights.T, None))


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
    if b.stored is not None and c and c.stored is not None and alpha == beta == 1:
        weights = b.stored if transB else b.stored.T
        if weights.ndim == 2 and c.shape in (weights.shape[:1], (1, len(weights))):
            one_type([a, b, c])
            return g.convolve(a, Filter.of(weights, c.stored.ravel()))  # an int32 bias stays exact
    y = _matmul(g, a, b, _transposed=bool(transB))
    assert isinstance(y, Value)
    if c is None or not beta:
        return times(g, y, alpha)
    if c.data is not None and c.data.ndim == 2 and len(c.data) == 1:
        c = g.reshape(c, [-1])
    return g.apply("add", times(g, y, alpha), times(g, c, beta))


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
    slides = slides_of(kernel_shape, strides, dilations, pads, auto_pad)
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
    slides = slides_of(kernel_shape, strides, dilations, pads, auto_pad)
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
    parameters = ints(g, scales), ints(g, sizes)
    if mode != "linear" or antialias or x.dtype not in QUANTIZED_TYPES:
        return g.add(op, x, *parameters)
    # ONNX names no rounding for integers. ONNX Runtime, whose quantizer writes these, truncates.
    if x.dtype.kind == "u":
        return g.add(replace(op, rescaling=Rescaling(x_zero=_NEARLY_HALF)), x, *parameters)
    y = g.add(op, g.dequantize(x, 1, 0), *parameters)
    return g.quantize(
        g.apply("subtract", y, g.clamp(y, -_NEARLY_HALF, _NEARLY_HALF)), 1, 0, x.dtype
    )
