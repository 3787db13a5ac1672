"""What the passes make of arithmetic between conversions. Layers stay `Convolution`s."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dwplan.cpu.epilogues import byte_epilogue_of
from dwplan.graph.ops import op
from dwplan.graph.ops.conversions import Scaling
from dwplan.graph.ops.op import Emitter, Op, Tensor, Type, Value
from dwplan.planner.steps import map_steps, table_steps
from dwplan.planner.steps.rescaling import EVERY_BYTE
from dwplan.spec import expression
from dwplan.spec.arguments import Array
from dwplan.spec.expression import Expression, Operand
from dwplan.spec.residual import Residual
from dwplan.spec.slots import Shape, Slot

_AS_THEY_ARE = Scaling(1.0, 0)


def every_value(dtype: Type) -> Array:
    """Of an 8-bit type, in the order of their bytes, which is that of a table."""
    return EVERY_BYTE.view(dtype)


class EachElement(Op):
    """Its inputs broadcast, as those of an `Elementwise` do."""

    def result_rank(self, *inputs: Value) -> int | None:
        ranks = [value.rank for value in inputs if value.rank is not None]
        return max(ranks) if len(ranks) == len(inputs) else None

    def shape(self, *operands: Tensor) -> Shape:
        return op.broadcast([x.shape for x in operands])

    def keeps_images_apart(self, batched: Sequence[bool], *operands: Tensor) -> bool:
        return op.broadcasts_by_image(batched, operands)


@dataclass(frozen=True, eq=False)
class Lookup(EachElement):
    """Any function of one 8-bit value."""

    table: Array  # of 8-bit results, for `every_value`

    def result_type(self, *inputs: Value) -> Type:
        return self.table.dtype

    def evaluate(self, q: Array) -> Any:
        return self.table[q.view(np.uint8)]

    def lower(self, to: Emitter, q: Slot) -> None:
        self.lower_into(to, [q], to.result(op.order_of(q)))

    def lower_into(self, to: Emitter, operands: Sequence[Slot], y: Slot) -> None:
        if steps := table_steps(self.table, operands[0], y):
            to.emit(steps, self, shape=y.shape)
        else:
            to.emit_numpy(self, operands, y)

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

    def lower(self, to: Emitter, *operands: Slot) -> None:
        self.lower_into(to, operands, to.result(op.order_like(operands, len(to.shape))))

    def lower_into(self, to: Emitter, operands: Sequence[Slot], y: Slot) -> None:
        if steps := map_steps(self.expression, [x.broadcast_to(y.shape) for x in operands], y):
            to.emit(steps, self, shape=y.shape)
        else:
            to.emit_numpy(self, operands, y)

    def exchanged(self) -> Arithmetic:
        """The same residual, for its inputs in the other order."""
        assert self.residual
        first, second, *rest = self.residual
        return replace(
            self,
            expression=expression.substitute(self.expression, [Operand(1), Operand(0)]),
            residual=Residual(second, first, *rest),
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
        first, last = (step and step.table for step in (self.table, self.last_table))
        return byte_epilogue_of(first, self.total and self.total.residual, last)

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
