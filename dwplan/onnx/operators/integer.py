"""Dynamic quantization, and the products of integers that follow it.

An 8-bit layer needs its input's zero point when it is planned. Where only a run knows that, the
layer multiplies the centred integers as floats. They are float64, which is exact, unless the model
casts the sums to float32 anyway.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.errors import UnsupportedModelError
from dwplan.graph.ops.op import FLOAT32, Type, Value
from dwplan.graph.ops.reductions import Reduce
from dwplan.onnx.operators.quantized import translated
from dwplan.onnx.operators.table import AutoPad, Sizes, ints, translates
from dwplan.spec.expression import Operand, apply
from dwplan.spec.quantization import QUANTIZED_TYPES

_FLOAT64, _INT32 = np.dtype(np.float64), np.dtype(np.int32)


@translates("DynamicQuantizeLinear")
def _dynamic_quantize(g: GraphBuilder, x: Value) -> list[Value]:
    if x.dtype != FLOAT32:
        raise TypeError(f"its input is {x.dtype}, not float32")
    least, most = (g.reshape(g.add(Reduce(end), x, ints(g, None)), ()) for end in ("min", "max"))
    low, high = apply("minimum", Operand(0), 0.0), apply("maximum", Operand(1), 0.0)
    step = apply("divide", apply("subtract", high, low), 255.0)
    is_flat = apply("subtract", 1.0, apply("ceil", apply("minimum", step, 1.0)))
    scale = g.elementwise(apply("add", step, is_flat), least, most)  # 1 for a tensor of zeros
    below = apply("absolute", apply("round", apply("divide", low, Operand(1))))
    zero_point = g.elementwise(apply("minimum", below, 255.0), least, scale)
    steps = g.apply("round", g.apply("divide", x, scale))
    y = g.clamp(g.apply("add", steps, zero_point), 0.0, 255.0)
    q, zero = (g.with_reals(g.quantize(each, 1, 0, np.uint8), each) for each in (y, zero_point))
    return [q, scale, zero]


def _sums(
    g: GraphBuilder,
    multiply: Callable[[Value, Value], Value],
    a: Value,
    a_zero: Value | None,
    b: Value,
    b_zero: Value | None,
) -> Value:
    if a.dtype not in QUANTIZED_TYPES or b.dtype not in QUANTIZED_TYPES:
        raise TypeError(f"it multiplies 8-bit integers, not {a.dtype} and {b.dtype}")
    if a_zero and a_zero.shape not in ((), (1,)):
        raise UnsupportedModelError("its first input may have several zero points")

    def centred(q: Value, zero: Value | None, dtype: Type) -> Value:
        offset = zero.data if zero else np.zeros((), q.dtype)
        if q.data is not None and offset is not None:  # whatever the budget for folding
            return g.constant(np.subtract(q.data, offset, dtype=dtype))
        real = g.cast(q, FLOAT32)
        return g.cast(g.apply("subtract", real, g.cast(zero, FLOAT32)) if zero else real, dtype)

    a_zero = a_zero and (g.reshape(a_zero, ()) if a_zero.rank else a_zero)
    rounded, exact = (
        multiply(centred(a, a_zero, dtype), centred(b, b_zero, dtype))
        for dtype in (FLOAT32, _FLOAT64)
    )
    return g.with_reals(g.cast(exact, _INT32), rounded)


@translates("ConvInteger")
def _conv(
    g: GraphBuilder,
    x: Value,
    weights: Value,
    x_zero: Value | None = None,
    weights_zero: Value | None = None,
    *,
    kernel_shape: Sizes = None,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
) -> Value:
    if weights.rank not in (3, 4):
        raise UnsupportedModelError("its kernel is not known to have one or two axes")
    weights_zero = weights_zero and g.reshape(weights_zero, [-1, *[1] * (weights.rank - 1)])
    window = {"kernel_shape": kernel_shape, "strides": strides, "dilations": dilations}
    convolve = partial(translated, g, "Conv", pads=pads, auto_pad=auto_pad, group=group, **window)
    return _sums(g, convolve, x, x_zero, weights, weights_zero)


@translates("MatMulInteger")
def _matmul(
    g: GraphBuilder, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return _sums(g, partial(translated, g, "MatMul"), a, a_zero, b, b_zero)
