"""Find the conversions of a map's 8-bit tensors, which its loop does as it loads and stores."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dwplan.planner.steps.grid import are_bytes
from dwplan.spec.expression import Apply, Expression, Operand, replaced, terms
from dwplan.spec.slots import Slot

AS_STORED = (1.0, 0)  # a scale and a zero point


def without_conversions(
    expression: Expression, operands: Sequence[Slot], y: Slot
) -> tuple[Expression, list[tuple[float, int]]]:
    """What is left of the expression, and the scale and zero point of each operand and of y."""
    scalings = []
    for number, x in enumerate(operands):
        expression, scaling = _without_dequantize(expression, Operand(number), x)
        scalings.append(scaling)
    expression, scaling = _without_quantize(expression, y)
    return expression, [*scalings, scaling]


def _without_dequantize(
    expression: Expression, operand: Operand, x: Slot
) -> tuple[Expression, tuple[float, int]]:
    for term in terms(expression) if are_bytes(x) else ():
        centred, scale = _split(term, "multiply")
        stored, zero = _split(centred, "subtract")
        converts = stored == operand and _is_stored(zero or 0.0, x)
        if converts and scale and not _has(replaced(expression, term, 0.0), operand):
            return replaced(expression, term, operand), (scale, int(zero or 0))
    return expression, AS_STORED


def _without_quantize(expression: Expression, y: Slot) -> tuple[Expression, tuple[float, int]]:
    steps, zero = _split(expression, "add")
    if zero is not None:  # which would move ties, unless it follows the rounding
        steps = _argument(steps, "round")
    real, scale = _split(_argument(steps, "nan_to_zero"), "divide")
    if are_bytes(y) and real is not None and scale and _is_stored(zero or 0.0, y):
        return real, (scale, int(zero or 0))
    return expression, AS_STORED


def _split(node: Expression | None, function: str) -> tuple[Expression | None, float | None]:
    """The arguments of function(anything, number), or else the node and None."""
    if isinstance(node, Apply) and node.function == function:
        first, second = node.arguments
        if isinstance(second, float):
            return first, second
    return node, None


def _argument(node: Expression | None, function: str) -> Expression | None:
    return node.arguments[0] if isinstance(node, Apply) and node.function == function else None


def _is_stored(value: float, slot: Slot) -> bool:
    limits = np.iinfo(slot.dtype)
    return value.is_integer() and limits.min <= value <= limits.max


def _has(node: Expression, operand: Operand) -> bool:
    return node == operand or any(operand in term.arguments for term in terms(node))
