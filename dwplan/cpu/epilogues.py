"""Epilogues as the executor takes them. Like weights, they are bound to a schedule for each run."""

from __future__ import annotations

from functools import lru_cache

from dwplan._kernels import pack_epilogue
from dwplan.spec.activation import Activation
from dwplan.spec.arguments import Array
from dwplan.spec.expression import Expression, Operand, apply, substitute
from dwplan.spec.residual import Residual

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


def byte_epilogue_of(
    table: Array | None = None, residual: Residual | None = None, last_table: Array | None = None
) -> bytes:
    """What a layer with 8-bit outputs does after its clamp: any of these three, in this order.

    A table has 256 entries of the layer's output type, as `table_steps` takes them. A residual
    gives the epilogue one operand: uint8 or int8, in any strides, of the shape of the result.
    The bits are those of separate steps.
    """
    if table is None and residual is None and last_table is None:
        return b""
    from dwplan.planner.steps.epilogue import byte_epilogue_fields  # late, as above

    return pack_epilogue(byte_epilogue_fields(table, residual, last_table))
