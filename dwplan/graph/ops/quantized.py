"""What the passes make of arithmetic between conversions. Layers stay `Convolution`s."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dwplan.cpu.epilogues import byte_epilogue_of
from dwplan.graph.ops import op
from dwplan.graph.ops.conversions import Scaling
from dwplan.graph.ops.elementwise import EachElement
from dwplan.graph.ops.op import Emitter, Type, Value
from dwplan.planner.steps import map_steps, table_steps
from dwplan.planner.steps.rescaling import EVERY_BYTE
from dwplan.planner.steps.step import LoopStep
from dwplan.spec import expression
from dwplan.spec.arguments import Array
from dwplan.spec.expression import Expression, Operand
from dwplan.spec.residual import Residual
from dwplan.spec.slots import Slot

_AS_THEY_ARE = Scaling(1.0, 0)


def every_value(dtype: Type) -> Array:
    """Of an 8-bit type, in the order of their bytes, which is that of a table."""
    return EVERY_BYTE.view(dtype)


@dataclass(frozen=True, eq=False)
class Lookup(EachElement):
    """Any function of one 8-bit value."""

    table: Array  # of 8-bit results, for `every_value`

    def result_type(self, *inputs: Value) -> Type:
        return self.table.dtype

    def evaluate(self, q: Array) -> Any:
        return self.table[q.view(np.uint8)]

    def steps(self, operands: Sequence[Slot], y: Slot) -> list[LoopStep] | None:
        return table_steps(self.table, operands[0], y)

    def __str__(self) -> str:
        return "table"


@dataclass(frozen=True)
class Arithmetic(EachElement):
    """An expression in float32 that holds its own conversions.

    An 8-bit input is read as its stored integer. An 8-bit result is rounded and saturated.
    """

    expression: Expression
    dtype: Type
    title: str
    residual: Residual | None = None  # if it is that, of its first input and its second

    def result_type(self, *inputs: Value) -> Type:
        return self.dtype

    def evaluate(self, *operands: Array) -> Array:
        reals = [x.astype(op.FLOAT32, copy=False) for x in operands]
        y = expression.evaluate(self.expression, reals, op.FLOAT32)
        return y if self.dtype == op.FLOAT32 else _AS_THEY_ARE.quantize(y, self.dtype)

    def steps(self, operands: Sequence[Slot], y: Slot) -> list[LoopStep] | None:
        return map_steps(self.expression, operands, y)

    def exchanged(self) -> Arithmetic:
        """The same residual, for its inputs in the other order."""
        assert self.residual
        first, second, *_ = self.residual
        return replace(
            self,
            expression=expression.substitute(self.expression, [Operand(1), Operand(0)]),
            residual=self.residual._replace(result=second, operand=first),
        )

    def __str__(self) -> str:
        return self.title


class ByteEpilogue(NamedTuple):
    """What an 8-bit layer's store applies, in this order. It stands in for an `Elementwise`."""

    table: Lookup | None = None
    total: Arithmetic | None = None  # a residual
    last_table: Lookup | None = None

    def then(self, step: Lookup | Arithmetic) -> ByteEpilogue | None:
        """None if it has no room for that."""
        if isinstance(step, Arithmetic):
            return self._replace(total=step) if step.residual and not self.total else None
        if self.total:
            return None if self.last_table else self._replace(last_table=step)
        return None if self.table else self._replace(table=step)

    def packed(self) -> bytes:
        first, last = (step.table if step else None for step in (self.table, self.last_table))
        return byte_epilogue_of(first, self.total.residual if self.total else None, last)

    def evaluate(self, y: Array, *others: Array) -> Array:
        for step in filter(None, self):
            y = step.evaluate(y, *(others if step is self.total else ()))
        return y

    def lower_into(self, to: Emitter, operands: Sequence[Slot], y: Slot) -> None:
        (x, *others), steps = operands, list(filter(None, self))
        for number, step in enumerate(steps, start=1):
            result = y if number == len(steps) else Slot.new(y.shape, y.dtype, op.order_of(y))
            step.lower_into(to, [x.broadcast_to(y.shape), *others * (step is self.total)], result)
            x = result

    def __str__(self) -> str:
        return ", ".join("residual" if x is self.total else str(x) for x in filter(None, self))
