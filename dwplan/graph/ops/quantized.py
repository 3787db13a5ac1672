"""What the passes make of arithmetic between conversions. Layers stay `Convolution`s."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dwplan.graph.ops import op
from dwplan.graph.ops.conversions import Scaling
from dwplan.graph.ops.op import Emitter, Op, Tensor, Type, Value
from dwplan.planner.steps import map_steps, table_steps
from dwplan.planner.steps.rescaling import EVERY_BYTE
from dwplan.spec import expression
from dwplan.spec.arguments import Array
from dwplan.spec.expression import Expression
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
        y = to.result(op.order_of(q))
        if steps := table_steps(self.table, q, y):
            to.emit(steps)
        else:
            to.emit_numpy(self, [q], y)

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

    def result_type(self, *inputs: Value) -> Type:
        return self.dtype

    def evaluate(self, *operands: Array) -> Array:
        reals = [x.astype(op.FLOAT32, copy=False) for x in operands]
        return _stored(expression.evaluate(self.expression, reals, op.FLOAT32), self.dtype)

    def lower(self, to: Emitter, *operands: Slot) -> None:
        y = to.result(op.order_like(operands, len(to.shape)))
        if steps := map_steps(self.expression, [x.broadcast_to(y.shape) for x in operands], y):
            to.emit(steps)
        else:
            to.emit_numpy(self, operands, y)

    def __str__(self) -> str:
        return self.title


def _stored(y: Array, dtype: Type) -> Array:
    return y if dtype == op.FLOAT32 else _AS_THEY_ARE.quantize(y, dtype)
