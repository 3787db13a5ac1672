"""Arithmetic on each element. A new function is a row of FUNCTIONS in spec/expression.py."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dwplan.graph.ops import op
from dwplan.graph.ops.op import Emitter, Op, Tensor, Type, Value
from dwplan.planner.steps import map_steps
from dwplan.planner.steps.step import LoopStep
from dwplan.spec import expression
from dwplan.spec.arguments import Array
from dwplan.spec.expression import Apply, Expression
from dwplan.spec.slots import Shape, Slot


class EachElement(Op):
    """A function of one element of each input. They broadcast as in NumPy."""

    @abstractmethod
    def steps(self, operands: Sequence[Slot], y: Slot) -> list[LoopStep] | None:
        """For operands of y's shape. None leaves it to NumPy."""

    def result_rank(self, *inputs: Value) -> int | None:
        ranks = [value.rank for value in inputs if value.rank is not None]
        return max(ranks) if len(ranks) == len(inputs) else None

    def shape(self, *operands: Tensor) -> Shape:
        return op.broadcast([x.shape for x in operands])

    def lower(self, to: Emitter, *operands: Slot) -> None:
        self.lower_into(to, operands, to.result(op.order_like(operands, len(to.shape))))

    def lower_into(self, to: Emitter, operands: Sequence[Slot], y: Slot) -> None:
        if steps := self.steps([x.broadcast_to(y.shape) for x in operands], y):
            to.emit(steps, self, shape=y.shape)
        else:
            to.emit_numpy(self, operands, y)

    def keeps_images_apart(self, batched: Sequence[bool], *operands: Tensor) -> bool:
        return op.broadcasts_by_image(batched, operands)


@dataclass(frozen=True)
class Elementwise(EachElement):
    """An expression of its inputs."""

    expression: Expression

    @property
    def function(self) -> str | None:
        return self.expression.function if isinstance(self.expression, Apply) else None

    def result_type(self, *inputs: Value) -> Type:
        if self.function == "power":  # its exponent may be of any type
            return inputs[0].dtype
        dtype = op.one_type(inputs[self.function == "where" :])
        return np.dtype(bool) if self.function in expression.PREDICATES else dtype

    def evaluate(self, *operands: Array) -> Array:
        return expression.evaluate(self.expression, operands, operands[0].dtype)

    def steps(self, operands: Sequence[Slot], y: Slot) -> list[LoopStep] | None:
        # Integers wrap, which a map's do not.
        return map_steps(self.expression, operands, y) if y.dtype.kind == "f" else None

    def __str__(self) -> str:
        return " ".join(dict.fromkeys(term.function for term in expression.terms(self.expression)))


@dataclass(frozen=True)
class Cast(Op):
    dtype: Type

    def result_type(self, *inputs: Value) -> Type:
        return self.dtype

    def kept_type(self, dtype: Type) -> Type:
        return dtype  # rounding to float16 is what it is for

    def result_rank(self, *inputs: Value) -> int | None:
        return inputs[0].rank

    def shape(self, *operands: Any) -> Shape:
        return tuple(operands[0].shape)

    def evaluate(self, x: Array) -> Array:
        return x.astype(self.dtype)

    def lower(self, to: Emitter, x: Slot) -> None:
        to.copy(x, to.result(op.order_of(x), lambda y: y.dtype == self.dtype))

    def keeps_images_apart(self, batched: Sequence[bool], *operands: Tensor) -> bool:
        return True

    def moves_elements_of(self, position: int) -> bool:
        return self.dtype.kind in "iu" and self.dtype.itemsize >= 4
