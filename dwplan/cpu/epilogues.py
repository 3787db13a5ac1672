"""Epilogues as the executor takes them. Like weights, they are bound to a schedule for each run."""

from __future__ import annotations

from functools import lru_cache

from dwplan._kernels import pack_epilogue
from dwplan.spec.activation import Activation
from dwplan.spec.expression import Expression, Operand, apply, substitute

RESULT = Operand(0)  # of the layer
RESIDUAL = apply("add", RESULT, Operand(1))


@lru_cache(maxsize=1024)
def epilogue_of(
    activation: Activation, expression: Expression = RESULT, operands: int = 0
) -> bytes | None:
    """What a layer does after its clamp: any curve, and then an expression of `operands` more.

    It is empty if that is nothing, and None if it is too much for a layer's store.
    """
    if activation.curve:
        others = map(Operand, range(1, 1 + operands))
        expression = substitute(expression, [apply(activation.curve, RESULT), *others])
    if expression == RESULT and not operands:
        return b""
    # Imported here, so that programs which run only plain layers never load the planner of steps.
    from dwplan.planner.steps.epilogue import epilogue_fields

    fields = epilogue_fields(expression, operands)
    return pack_epilogue(fields) if fields else None
