"""Recognise hardswish, SiLU and GELU by what they compute, however an exporter spelled them.

Each is x times a gate of x. So a product is taken apart into a number and its factors, and each
factor's argument into scale · x + shift.
"""

from __future__ import annotations

import math
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from dwplan.spec.expression import Apply, Expression, apply, terms

_ROUNDING = 2e-7  # relative, of a constant that was stored as float32
_LARGEST_SCALE = 2.0**16  # that may move out of a product, with little effect on its range

# Networks repeat their blocks, so the same few expressions come up again and again.
remembered = lru_cache(maxsize=256)


class Line(NamedTuple):
    """scale · x + shift."""

    x: Expression
    scale: float = 1.0
    shift: float = 0.0


@remembered
def name_activations(expression: Expression) -> Expression:
    """From the top, so that a product is seen with all its numbers."""
    if not isinstance(expression, Apply):
        return expression
    function, arguments = _named(expression) or expression
    return Apply(function, tuple(map(name_activations, arguments)))


def _named(product: Apply) -> Apply | None:
    number, factors = _factors(product)
    for gate in factors if len(factors) > 1 else ():
        for x in (argument for term in terms(gate) for argument in term.arguments):
            own_number, own_factors = _factors(x)
            others = Counter(factors)
            others.subtract([gate, *own_factors])
            if not own_factors or min(others.values()) < 0 or not (named := _gated(x, gate)):
                continue
            scale = number * named[1] / own_number if own_number else math.inf
            if not 1 / _LARGEST_SCALE < abs(scale) < _LARGEST_SCALE:
                continue
            result = apply(named[0], x)
            for other in others.elements():
                result = apply("multiply", result, other)
            return result if _close(scale, 1) else apply("multiply", result, scale)
    return None


def _factors(expression: Expression) -> tuple[float, list[Expression]]:
    match expression:
        case float():
            return expression, []
        case Apply("multiply", (a, b)):
            (first, left), (second, right) = _factors(a), _factors(b)
            return first * second, left + right
        case Apply("divide", (a, float(divisor))) if divisor:
            number, factors = _factors(a)
            return number / divisor, factors
    return 1.0, [expression]


def _line(expression: Expression, x: Expression | None = None) -> Line:
    """As a line in `x`, or else in the innermost term of which it is one."""
    if expression == x:
        return Line(expression)
    match expression:
        case Apply("add", (inner, float(shift)) | (float(shift), inner)):
            line = _line(inner, x)
            return line._replace(shift=line.shift + shift)
        case Apply("multiply", (inner, float(scale)) | (float(scale), inner)):
            line = _line(inner, x)
            return Line(line.x, line.scale * scale, line.shift * scale)
        case Apply("divide", (inner, float(divisor))) if divisor:
            line = _line(inner, x)
            return Line(line.x, line.scale / divisor, line.shift / divisor)
    return Line(expression)


def as_clamp(expression: Expression) -> tuple[Expression, float, float]:
    """(x, low, high), with infinite bounds where it has none."""
    match expression:
        case Apply("maximum", (inner, float(bound)) | (float(bound), inner)):
            x, low, high = as_clamp(inner)
            return x, max(low, bound), max(high, bound)
        case Apply("minimum", (inner, float(bound)) | (float(bound), inner)):
            x, low, high = as_clamp(inner)
            return x, min(low, bound), min(high, bound)
    return expression, -math.inf, math.inf


def _gated(x: Expression, gate: Expression) -> tuple[str, float] | None:
    """The function, and the number by which it is multiplied, that x · gate is."""
    if gate == apply("sigmoid", x):
        return "silu", 1.0
    inner, low, high = as_clamp(gate)
    if low == 0 < high < math.inf and _is_line(inner, x, high / 6, high / 2):
        return "hardswish", high
    match _line(gate):
        case Line(Apply("erf", (inner,)), scale, shift) if scale == shift:
            return ("gelu", 2 * scale) if _is_line(inner, x, math.sqrt(0.5), 0) else None
    return None


def _is_line(expression: Expression, x: Expression, scale: float, shift: float) -> bool:
    line = _line(expression, x)
    return line.x == x and _close(line.scale, scale) and _close(line.shift, shift)


def _close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=_ROUNDING)
