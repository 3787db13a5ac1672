"""Operations that take indices, or make them. Evenly spaced constant indices become strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from dwplan.graph.ops import op
from dwplan.graph.ops.op import Emitter, Op, Tensor, Type, Value, axis_of
from dwplan.spec.arguments import Array
from dwplan.spec.slots import Shape, Slot

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min"]
_UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _positions(indices: Slot, sizes: int | Shape) -> Array | None:
    """Constant indices, counted from the front. None if a run decides them, or must refuse them."""
    buffer, offset, shape, strides, dtype = indices
    if not isinstance(buffer, np.ndarray) or dtype.kind != "i" or not indices.size:
        return None
    listed, ends = np.ndarray(shape, dtype, buffer, offset, strides), np.array(sizes, np.int64)
    return np.asarray(listed % ends) if ((-ends <= listed) & (listed < ends)).all() else None


def _selection(x: Slot, axis: int, count: int, offsets: Array) -> Slot | None:
    """x with `count` axes from `axis` replaced by those of `offsets`, if they are evenly spaced.

    The offsets are in bytes.
    """
    strides = []
    for along in range(offsets.ndim):
        steps = np.diff(offsets, axis=along)
        strides.append(int(steps.flat[0]) if steps.size else x.dtype.itemsize)
        if (steps != strides[-1]).any():
            return None
    return x._replace(
        offset=x.offset + int(offsets.flat[0]),
        shape=(*x.shape[:axis], *offsets.shape, *x.shape[axis + count :]),
        strides=(*x.strides[:axis], *strides, *x.strides[axis + count :]),
    )


@dataclass(frozen=True)
class Gather(Op):
    axis: int

    def result_rank(self, *inputs: Value) -> int | None:
        x, indices = inputs
        return None if not x.rank or indices.rank is None else x.rank + indices.rank - 1

    def shape(self, x: Tensor, indices: Tensor) -> Shape:
        axis = axis_of(self.axis, len(x.shape))
        return (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])

    def evaluate(self, x: Array, indices: Array) -> Any:
        return x.take(indices, self.axis)

    def work(self, shape: Shape, *operands: Tensor) -> int:
        return math.prod(shape)

    def lower(self, to: Emitter, x: Slot, indices: Slot) -> None:
        axis = self.axis % x.ndim
        if (positions := _positions(indices, x.shape[axis])) is not None and (
            view := _selection(x, axis, 1, np.asarray(positions * x.strides[axis]))
        ):
            to.alias(view)
        else:
            super().lower(to, x, indices)

    def keeps_images_apart(self, batched: Sequence[bool], x: Tensor, indices: Tensor) -> bool:
        # Either each image is indexed within itself, or each looks its indices up in one table.
        return list(batched) == ([True, False] if self.axis % len(x.shape) else [False, True])

    def moves_elements_of(self, position: int) -> bool:
        return position == 0


@dataclass(frozen=True)
class GatherND(Op):
    """The last axis of the indices addresses the axes of x that follow the `shared` ones."""

    shared: int

    def shape(self, x: Tensor, indices: Tensor) -> Shape:
        *places, depth = indices.shape or (0,)
        end = self.shared + depth
        fits = 0 <= self.shared <= len(places) and self.shared < end <= len(x.shape)
        if not fits or x.shape[: self.shared] != indices.shape[: self.shared]:
            raise ValueError(f"its indices do not suit its data, with {self.shared} batch axes")
        return (*places, *x.shape[end:])

    def evaluate(self, x: Array, indices: Array) -> Any:
        batch = np.indices(indices.shape[:-1], sparse=True)[: self.shared]
        return x[(*batch, *np.moveaxis(indices, -1, 0))]


@dataclass(frozen=True)
class ScatterND(Op):
    """Its inputs are x, indices whose last axis addresses the first axes of x, and the updates."""

    reduction: Reduction = "none"

    def result_type(self, *inputs: Value) -> Type:
        return op.one_type(inputs[::2])

    def result_rank(self, *inputs: Value) -> int | None:
        return inputs[0].rank

    def shape(self, x: Tensor, indices: Tensor, updates: Tensor) -> Shape:
        *places, depth = indices.shape or (0,)
        if not 0 < depth <= len(x.shape) or updates.shape != (*places, *x.shape[depth:]):
            raise ValueError(f"updates of {updates.shape} do not suit its data and indices")
        return x.shape

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        y, places = x.copy(), tuple(np.moveaxis(indices, -1, 0))
        if self.reduction == "none":
            y[places] = updates
        else:
            _UFUNCS[self.reduction].at(y, places, updates)
        return y

    def lower(self, to: Emitter, x: Slot, indices: Slot, updates: Slot) -> None:
        y, depth = to.result(op.order_of(x)), indices.shape[-1]
        positions = _positions(indices, x.shape[:depth]) if self.reduction == "none" else None
        if positions is not None:
            offsets = np.asarray(positions @ y.strides[:depth])
            # Threads would race for a place that is listed twice.
            if (part := _selection(y, 0, depth, offsets)) and np.diff(np.sort(offsets, None)).all():
                to.copy(x, y)
                to.copy(updates, part)
                return
        to.emit_numpy(self, [x, indices, updates], y)


class Range(Op):
    """Its parameters are the start, the limit and the step."""

    parameters = slice(None)

    def result_type(self, *inputs: Value) -> Type:
        return op.one_type(inputs)

    def result_rank(self, *inputs: Value) -> int:
        return 1

    def shape(self, *bounds: Array) -> Shape:
        start, limit, step = (each.item() for each in bounds)
        if not step or not math.isfinite((limit - start) / step):
            raise ValueError(f"steps of {step} never lead from {start} to {limit}")
        if isinstance(step, int):
            return (len(range(start, limit, step)),)
        return (max(math.ceil((limit - start) / step), 0),)

    def evaluate(self, start: Array, limit: Array, step: Array) -> Array:
        [count] = self.shape(start, limit, step)
        return np.asarray(start.item() + np.arange(count) * step.item(), start.dtype)
