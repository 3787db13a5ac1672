"""Arithmetic on each element, and activations."""

import functools
from typing import Literal

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.ops.op import Value
from dwplan.onnx.operators.table import (
    OPERATORS,
    Scalar,
    Translation,
    translates,
)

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
    return g.apply("multiply", x, g.apply("sigmoid", times(g, x, alpha)))


@translates("Gelu")
def _gelu(g: GraphBuilder, x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return g.gelu(x, approximate == "tanh")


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
