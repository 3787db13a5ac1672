"""Elementwise arithmetic as a tree, and its meaning in NumPy.

Trees compare and hash by value, so equal subtrees are the same subexpression.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dwplan.spec.arguments import Array


class Operand(NamedTuple):
    """One of the tensors that an expression reads. They broadcast against each other."""

    number: int


class Apply(NamedTuple):
    function: str  # a name in FUNCTIONS
    arguments: tuple[Expression, ...]


Expression: TypeAlias = Operand | Apply | float


def apply(function: str, *arguments: Expression) -> Apply:
    return Apply(function, arguments)


def _divide(a: Array, b: Array) -> Any:
    if np.result_type(a, b).kind == "f":
        return np.divide(a, b)
    return np.floor_divide(a - np.fmod(a, b), b)  # integers round towards zero


def _erf(x: Array) -> Any:
    """NumPy has none."""
    return np.fromiter(map(math.erf, np.ravel(x)), x.dtype, x.size).reshape(x.shape)


# The functions whose results are bool.
PREDICATES: dict[str, Callable[..., Any]] = {
    "equal": np.equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "not": np.logical_not,
    "and": np.logical_and,
    "or": np.logical_or,
    "xor": np.logical_xor,
}
# The reference for every function. Those that the compiled loops lack run as these.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "negative": np.negative,
    "absolute": np.absolute,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "nan_to_zero": lambda x: np.where(np.isnan(x), x.dtype.type(0), x),
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "erf": _erf,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "hardswish": lambda x: x * np.clip((x + 3) / 6, 0, 1),
    "gelu": lambda x: x * (1 + _erf(x * math.sqrt(0.5))) / 2,
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": _divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "power": lambda x, exponent: np.power(x, exponent).astype(x.dtype, copy=False),
    "where": np.where,
    "sign": np.sign,
    "sin": np.sin,
    "cos": np.cos,
    "fmod": np.fmod,
    "remainder": np.remainder,
    **PREDICATES,
}


def dequantized(stored: Expression, scale: Expression, zero_point: Expression) -> Expression:
    """As `dwplan.dequantize`. Numbers must be floats."""
    centred = stored if zero_point == 0.0 else apply("subtract", stored, zero_point)
    return apply("multiply", centred, scale)


def quantized(real: Expression, scale: Expression, zero_point: Expression) -> Expression:
    """As `dwplan.quantize`, once it is rounded and saturated to 8 bits. Numbers must be floats."""
    steps = apply("nan_to_zero", apply("divide", real, scale))
    return steps if zero_point == 0.0 else apply("add", apply("round", steps), zero_point)


def evaluate(expression: Expression, operands: Sequence[Array], dtype: np.dtype[Any]) -> Array:
    """Its value in NumPy. The numbers in it are taken as `dtype`."""
    if isinstance(expression, Operand):
        return operands[expression.number]
    if isinstance(expression, Apply):
        arguments = [evaluate(argument, operands, dtype) for argument in expression.arguments]
        return np.asarray(FUNCTIONS[expression.function](*arguments))
    return np.asarray(expression, dtype)


def terms(expression: Expression) -> Iterator[Apply]:
    """Each application of a function in it, innermost first."""
    if isinstance(expression, Apply):
        for argument in expression.arguments:
            yield from terms(argument)
        yield expression


def substitute(expression: Expression, operands: Sequence[Expression]) -> Expression:
    """The expression with each operand replaced."""
    if isinstance(expression, Operand):
        return operands[expression.number]
    if isinstance(expression, Apply):
        arguments = tuple(substitute(argument, operands) for argument in expression.arguments)
        return Apply(expression.function, arguments)
    return expression


def replaced(expression: Expression, part: Expression, by: Expression) -> Expression:
    if expression == part:
        return by
    if not isinstance(expression, Apply):
        return expression
    return Apply(expression.function, tuple(replaced(a, part, by) for a in expression.arguments))
