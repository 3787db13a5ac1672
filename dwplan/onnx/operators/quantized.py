"""Quantized operators, each spelled as Dequantize, the float operator, and Quantize.

Scales and zero points that only a run knows, and other widths than 8 bits, are left to the
reference. The operators of dynamic quantization are in `integer.py`.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from onnx import TensorProto

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.errors import UnsupportedModelError
from dwplan.graph.ops.op import FLOAT32, Value
from dwplan.graph.ops.views import Transpose
from dwplan.onnx.operators.table import OPERATORS, AutoPad, Sizes, translates
from dwplan.spec.arguments import Array
from dwplan.spec.quantization import QUANTIZED_TYPES

_UINT8, _INT8 = QUANTIZED_TYPES


def _numbers(scale: Value, zero_point: Value | None, axis: int | None) -> tuple[Array, Array]:
    zero_points = np.zeros((), int) if zero_point is None else zero_point.data
    if scale.data is None or zero_points is None or scale.dtype != FLOAT32:
        raise UnsupportedModelError("its scales and zero points are not constants in float32")
    if any(each.size > 1 and (axis is None or each.ndim > 1) for each in (scale.data, zero_points)):
        raise UnsupportedModelError("its scales or zero points vary along too many axes")
    return scale.data, zero_points


def real(
    g: GraphBuilder, q: Value, scale: Value, zero_point: Value | None, axis: int | None = None
) -> Value:
    if zero_point and zero_point.dtype != q.dtype:
        raise TypeError(f"its zero point is {zero_point.dtype}, and its input {q.dtype}")
    return g.dequantize(q, *_numbers(scale, zero_point, axis), axis)


def _stored(
    g: GraphBuilder,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    dtype: np.dtype[Any],
    axis: int | None = None,
) -> Value:
    """`dtype` counts only without a zero point."""
    dtype = zero_point.dtype if zero_point else dtype
    if x.dtype != FLOAT32 or dtype not in QUANTIZED_TYPES:
        raise UnsupportedModelError(f"it quantizes {x.dtype} to {dtype}")
    return g.quantize(x, *_numbers(scale, zero_point, axis), dtype, axis)


def translated(g: GraphBuilder, operator: str, *inputs: Value | None, **attributes: Any) -> Value:
    result = OPERATORS[operator](g, *inputs, **attributes)
    assert isinstance(result, Value)
    return result


def _bias(g: GraphBuilder, sums: Value | None, *scales: Value) -> Value | None:
    """It is in units of the product of the scales."""
    if not sums:
        return None
    first, second = (_numbers(scale, None, -1)[0] for scale in scales)
    return g.dequantize(sums, first * second, 0, -1)


@translates("QuantizeLinear")
@translates("com.microsoft.QuantizeLinear")
def _quantize(
    g: GraphBuilder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: Literal[0] = 0,
    output_dtype: Literal[0, 2, 3] = 0,  # none, uint8 or int8
    precision: Literal[0, 1] = 0,  # that of the scale, or float32
    saturate: int = 1,  # only serves 8-bit floats
) -> Value:
    dtype = _INT8 if output_dtype == TensorProto.INT8 else _UINT8
    return _stored(g, x, scale, zero_point, dtype, axis)


@translates("DequantizeLinear")
@translates("com.microsoft.DequantizeLinear")
def _dequantize(
    g: GraphBuilder,
    q: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: Literal[0] = 0,
    output_dtype: Literal[0, 1] = 0,  # that of the scale, or float32
) -> Value:
    return real(g, q, scale, zero_point, axis)


@translates("QLinearConv")
def _conv(
    g: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weights: Value,
    weights_scale: Value,
    weights_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    *,
    kernel_shape: Sizes = None,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
) -> Value:
    inputs = real(g, x, x_scale, x_zero), real(g, weights, weights_scale, weights_zero, 0)
    shift = _bias(g, bias, x_scale, weights_scale)
    window = {"kernel_shape": kernel_shape, "strides": strides, "dilations": dilations}
    y = translated(g, "Conv", *inputs, shift, pads=pads, auto_pad=auto_pad, group=group, **window)
    return _stored(g, y, scale, zero, x.dtype)


@translates("com.microsoft.QGemm")
def _gemm(
    g: GraphBuilder,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    inputs = real(g, a, a_scale, a_zero), real(g, b, b_scale, b_zero, 0 if transB else 1)
    if bias and b_scale.data is not None and b_scale.data.size > 1:
        bias = translated(g, "Expand", bias, g.constant([b_scale.data.size], np.int64))
    shift = _bias(g, bias, a_scale, b_scale)
    y = translated(g, "Gemm", *inputs, shift, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return _stored(g, y, scale, zero, a.dtype) if scale else y


def _binary(operator: str, axis: int | None = None) -> Callable[..., Value]:
    """`axis` is that of the second input's scales."""

    def translate(
        g: GraphBuilder,
        a: Value,
        a_scale: Value,
        a_zero: Value | None = None,
        b: Value | None = None,
        b_scale: Value | None = None,
        b_zero: Value | None = None,
        scale: Value | None = None,
        zero: Value | None = None,
    ) -> Value:
        if not (b and b_scale and scale):
            raise ValueError("it leaves out an input that it needs")
        inputs = real(g, a, a_scale, a_zero), real(g, b, b_scale, b_zero, axis)
        return _stored(g, translated(g, operator, *inputs), scale, zero, a.dtype)

    return translate


OPERATORS |= {
    "QLinearMatMul": _binary("MatMul", axis=-1),
    "com.microsoft.QLinearAdd": _binary("Add"),
    "com.microsoft.QLinearMul": _binary("Mul"),
}


@translates("com.microsoft.QLinearWhere")
def _where(g: GraphBuilder, condition: Value, *inputs: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    choices = real(g, a, a_scale, a_zero), real(g, b, b_scale, b_zero)
    return _stored(g, g.apply("where", condition, *choices), scale, zero, a.dtype)


@translates("com.microsoft.QLinearConcat")
def _concat(g: GraphBuilder, scale: Value, zero: Value, *inputs: Value, axis: int) -> Value:
    triples = zip(inputs[::3], inputs[1::3], inputs[2::3], strict=True)
    y = translated(g, "Concat", *(real(g, *triple) for triple in triples), axis=axis)
    return _stored(g, y, scale, zero, zero.dtype)


def _unary(
    g: GraphBuilder,
    operator: str,
    x: Value,
    numbers: Sequence[Value | None],
    channels_last: int = 0,
    **attributes: Any,
) -> Value:
    """`numbers` are the scale and zero point of the input, and then those of the result."""
    x_scale, x_zero, scale, zero = numbers
    if not (x_scale and scale):
        raise ValueError("it leaves out an input that it needs")
    y = real(g, x, x_scale, x_zero)
    if not channels_last:
        return _stored(g, translated(g, operator, y, **attributes), scale, zero, x.dtype)
    if not x.rank:
        raise UnsupportedModelError("nothing says how many axes its input has")
    y = g.add(Transpose((0, -1, *range(1, x.rank - 1))), y)
    y = _stored(g, translated(g, operator, y, **attributes), scale, zero, x.dtype)
    return g.add(Transpose((0, *range(2, x.rank), 1)), y)


@translates("com.microsoft.QLinearSigmoid")
def _sigmoid(
    g: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
) -> Value:
    return _unary(g, "Sigmoid", x, (x_scale, x_zero, scale, zero))


@translates("com.microsoft.QLinearLeakyRelu")
def _leaky_relu(
    g: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    return _unary(g, "LeakyRelu", x, (x_scale, x_zero, scale, zero), alpha=alpha)


@translates("com.microsoft.QLinearSoftmax")
def _softmax(g: GraphBuilder, x: Value, *numbers: Value, opset: int, axis: int = -1) -> Value:
    return _unary(g, "Softmax", x, numbers, axis=axis, _onwards=opset < 13)


@translates("com.microsoft.QLinearGlobalAveragePool")
def _global_pool(g: GraphBuilder, x: Value, *numbers: Value, channels_last: int = 0) -> Value:
    return _unary(g, "GlobalAveragePool", x, numbers, channels_last)


@translates("com.microsoft.QLinearAveragePool")
def _average_pool(
    g: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Sizes = None,
    pads: Sizes = None,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    channels_last: int = 0,
) -> Value:
    window = {"kernel_shape": kernel_shape, "strides": strides, "pads": pads, "auto_pad": auto_pad}
    flags = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    numbers = x_scale, x_zero, scale, zero
    return _unary(g, "AveragePool", x, numbers, channels_last, **window, **flags)
