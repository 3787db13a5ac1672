"""Arithmetic on each element, and activations."""

import functools
from typing import Literal

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.ops.op import Value
from dwplan.onnx.operators.table import OPERATORS, Scalar, Translation, translates
from dwplan.spec.expression import Expression, Operand, apply

# Operators that are one function of spec/expression.py, and have no attributes.
_UNARY = {
    "Abs": "absolute",
    "Ceil": "ceil",
    "Cos": "cos",
    "Erf": "erf",
    "Exp": "exp",
    "Floor": "floor",
    "HardSwish": "hardswish",
    "Log": "log",
    "Neg": "negative",
    "Not": "not",
    "Round": "round",
    "Sigmoid": "sigmoid",
    "Sign": "sign",
    "Sin": "sin",
    "Sqrt": "sqrt",
    "Tanh": "tanh",
}
_BINARY = {
    "Add": "add",
    "And": "and",
    "Div": "divide",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Or": "or",
    "Pow": "power",
    "PRelu": "prelu",
    "Sub": "subtract",
    "Xor": "xor",
}
_VARIADIC = {"Max": "maximum", "Min": "minimum", "Sum": "add"}

_X = Operand(0)
_POSITIVE, _NEGATIVE = apply("maximum", _X, 0.0), apply("minimum", _X, 0.0)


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


@translates("Mul")
def _mul(g: GraphBuilder, a: Value, b: Value) -> Value:
    product = g.apply("multiply", a, b)
    # Scaled integer sums are quantized again, which magnifies any change of a last bit. So a step
    # that changes nothing keeps this product and the bias after it from being one multiply-add.
    is_scaling = a in g.whole_numbers or b in g.whole_numbers
    return g.apply("subtract", product, 0.0) if is_scaling else product


@translates("Where")
def _where(g: GraphBuilder, condition: Value, a: Value, b: Value) -> Value:
    return g.apply("where", condition, a, b)


@translates("Mod")
def _mod(g: GraphBuilder, a: Value, b: Value, *, fmod: int = 0) -> Value:
    return g.apply("fmod" if fmod else "remainder", a, b)


@translates("Mean")
def _mean(g: GraphBuilder, *inputs: Value) -> Value:
    return g.apply(
        "divide", functools.reduce(functools.partial(g.apply, "add"), inputs), len(inputs)
    )


@translates("Reciprocal")
def _reciprocal(g: GraphBuilder, x: Value) -> Value:
    return g.apply("divide", 1, x)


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
    return g.apply("multiply", x, g.apply("sigmoid", times(g, x, alpha)))


@translates("Gelu")
def _gelu(g: GraphBuilder, x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return g.gelu(x, approximate == "tanh")


def _exponential_unit(alpha: float) -> Expression:
    """x, or below zero alpha · (e^x - 1).

    That is 2t / (1 - t) for t = tanh(x / 2), in which nothing cancels near zero.
    """
    t = apply("tanh", apply("multiply", _NEGATIVE, 0.5))
    ratio = apply("divide", t, apply("subtract", 1.0, t))
    return apply("add", apply("multiply", ratio, 2.0 * alpha), _POSITIVE)


@translates("Elu")
def _elu(g: GraphBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.elementwise(_exponential_unit(alpha), x)


@translates("Selu")
def _selu(
    g: GraphBuilder,
    x: Value,
    *,
    alpha: float = 1.6732632423543772,
    gamma: float = 1.0507009873554805,
) -> Value:
    return times(g, g.elementwise(_exponential_unit(alpha), x), gamma)


def log_of_one_plus(x: Expression) -> Expression:
    """Accurate near zero too, since what the sum rounds away is added back."""
    total = apply("add", x, 1.0)
    lost = apply("subtract", x, apply("subtract", total, 1.0))
    return apply("add", apply("log", total), apply("divide", lost, total))


@translates("Softplus")
def _softplus(g: GraphBuilder, x: Value) -> Value:
    small = apply("exp", apply("negative", apply("absolute", _X)))
    return g.elementwise(apply("add", log_of_one_plus(small), _POSITIVE), x)


@translates("Mish")
def _mish(g: GraphBuilder, x: Value) -> Value:
    """tanh(softplus x) is n / (n + 2) for n = e^x · (e^x + 2), and rounds to 1 past 20."""
    power = apply("exp", apply("minimum", _X, 20.0))
    n = apply("multiply", power, apply("add", power, 2.0))
    return g.elementwise(apply("multiply", _X, apply("divide", n, apply("add", n, 2.0))), x)


@translates("CastLike")
def _cast_like(
    g: GraphBuilder, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return g.cast(x, like.dtype)


@translates("Cast")
def _cast(
    g: GraphBuilder, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return g.cast(x, tensor_dtype_to_np_dtype(to))  # the other attributes are for 8-bit floats


def times(g: GraphBuilder, x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    real = x if x.dtype.kind == "f" else g.cast(x, np.dtype(np.float64))
    return g.cast(g.apply("multiply", real, factor), x.dtype)
