"""Operations that gather whole axes: sums and extremes, softmax and normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from dwplan.graph.ops import op
from dwplan.graph.ops.conversions import rescaling_of, through_reals
from dwplan.graph.ops.op import Emitter, Op, Tensor, Type, Value, axis_of, integers
from dwplan.planner.steps import (
    Rescaling,
    argmax_steps,
    normalize_steps,
    reduce_steps,
    softmax_steps,
)
from dwplan.spec.arguments import Array
from dwplan.spec.slots import Shape, Slot

Function: TypeAlias = Literal["mean", "sum", "max", "min", "product"]


class Axes(NamedTuple):
    """One axis, or that one and all after it, in a tensor of any rank."""

    first: int
    onwards: bool = False

    def among(self, rank: int) -> tuple[int, ...]:
        first = axis_of(self.first, rank)
        return tuple(range(first, rank if self.onwards else first + 1))


def _sum(x: Array, axes: tuple[int, ...]) -> Array:
    """NumPy adds in the order of memory, and along outer axes one element at a time.

    So the order is made the same for any strides, and the sum is kept in float64.
    """
    return np.asarray(np.asarray(x, order="C").sum(axes, np.float64, keepdims=True))


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    return np.asarray(_sum(x, axes) / math.prod(x.shape[axis] for axis in axes))


def _reduced(function: Function, x: Array, axes: tuple[int, ...]) -> Any:
    is_real = x.dtype.kind == "f"
    if function == "mean":
        return _mean(x, axes)
    if function == "sum":
        return _sum(x, axes) if is_real else x.sum(axes)
    if function == "product":
        return np.asarray(x, order="C").prod(axes)
    # The extremes of no elements are the type's opposite ones.
    least, most = (-math.inf, math.inf) if is_real else (0, 1)
    if x.dtype.kind in "iu":
        least, most = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return x.max(axes, initial=least) if function == "max" else x.min(axes, initial=most)


@dataclass(frozen=True)
class Reduce(Op):
    """Over the axes that its parameter lists. If that is empty, over those of `default`."""

    function: Function
    keeps_axes: bool = True
    default: Literal["all", "none", "pixels"] = "all"
    rescaling: Rescaling | None = None  # between 8-bit tensors
    parameters = slice(1, None)

    def _axes(self, shape: Shape, listed: Array) -> tuple[int, ...]:
        if listed.size:
            return tuple(sorted({axis_of(axis, len(shape)) for axis in integers(listed)}))
        if self.default == "pixels" and 0 in shape[2:]:
            raise ValueError("its input has no pixels")
        return tuple(range({"all": 0, "pixels": 2}.get(self.default, len(shape)), len(shape)))

    def result_rank(self, *inputs: Value) -> int | None:
        return inputs[0].rank if self.keeps_axes else None

    def shape(self, x: Tensor, listed: Array) -> Shape:
        axes = self._axes(x.shape, listed)
        if self.keeps_axes:
            return tuple([1 if axis in axes else size for axis, size in enumerate(x.shape)])
        return tuple([size for axis, size in enumerate(x.shape) if axis not in axes])

    def evaluate(self, x: Array, listed: Array) -> Array:
        if self.rescaling:
            return through_reals(replace(self, rescaling=None), self.rescaling, x, listed)
        axes = self._axes(x.shape, listed)
        y = _reduced(self.function, x, axes) if axes else x
        return np.asarray(y).astype(x.dtype).reshape(self.shape(x, listed))

    def lower(self, to: Emitter, x: Slot, listed: Array) -> None:
        axes, y = self._axes(x.shape, listed), to.result(op.order_like([x], len(to.shape)))
        with_axes = y.reshaped(tuple(1 if a in axes else size for a, size in enumerate(x.shape)))
        rescaling = rescaling_of(x, self.rescaling, self.function in ("max", "min"))
        source = x
        if with_axes and self.function in ("max", "min"):  # which may go in the order of memory
            source, with_axes = (each.transpose(op.order_of(x)) for each in (x, with_axes))
        if (
            with_axes
            and self.function != "product"
            and (steps := reduce_steps(source, with_axes, self.function, rescaling))
        ):
            to.emit(steps)
        else:
            to.emit_numpy(self, [x, Slot.of(listed)], y)

    def keeps_images_apart(self, batched: Sequence[bool], x: Tensor, listed: Array) -> bool:
        return 0 not in self._axes(x.shape, listed)

    def __str__(self) -> str:
        return self.function


@dataclass(frozen=True)
class ArgMax(Op):
    axis: int
    keeps_axis: bool
    prefers_last: bool
    smallest: ClassVar[bool] = False

    def result_type(self, *inputs: Value) -> Type:
        return np.dtype(np.int64)

    def shape(self, x: Tensor) -> Shape:
        axis = axis_of(self.axis, len(x.shape))
        return (*x.shape[:axis], *[1] * self.keeps_axis, *x.shape[axis + 1 :])

    def evaluate(self, x: Array) -> Array:
        ordered = np.flip(x, self.axis) if self.prefers_last else x
        search = np.argmin if self.smallest else np.argmax
        index = search(ordered, self.axis, keepdims=self.keeps_axis)
        return np.asarray(x.shape[self.axis] - 1 - index if self.prefers_last else index, np.int64)

    def lower(self, to: Emitter, x: Slot) -> None:
        axis, y = axis_of(self.axis, x.ndim), to.result(op.order_like([x], len(to.shape)))
        with_axis = y.reshaped((*x.shape[:axis], 1, *x.shape[axis + 1 :]))
        if with_axis and (
            steps := argmax_steps(x, with_axis, axis, self.smallest, self.prefers_last)
        ):
            to.emit(steps)
        else:
            to.emit_numpy(self, [x], y)

    def keeps_images_apart(self, batched: Sequence[bool], x: Tensor) -> bool:
        return axis_of(self.axis, len(x.shape)) != 0


class ArgMin(ArgMax):
    smallest = True


@dataclass(frozen=True)
class AlongAxes(Op):
    """An operation that keeps its first input's shape, and mixes elements only along `axes`."""

    axes: Axes

    def result_rank(self, *inputs: Value) -> int | None:
        return inputs[0].rank

    def shape(self, *operands: Tensor) -> Shape:
        shape = operands[0].shape
        self.axes.among(len(shape))
        if op.broadcast([x.shape for x in operands]) != shape:
            raise ValueError(f"its scale or shift is larger than its input of {shape}")
        return shape

    def keeps_images_apart(self, batched: Sequence[bool], *operands: Tensor) -> bool:
        mixes_images = 0 in self.axes.among(len(operands[0].shape))
        return not mixes_images and op.broadcasts_by_image(batched, operands)


class Softmax(AlongAxes):
    def evaluate(self, x: Array) -> Any:
        axes = self.axes.among(x.ndim)
        y = np.exp(x - x.max(axes, keepdims=True))
        return y / _sum(y, axes).astype(y.dtype)

    def lower(self, to: Emitter, x: Slot) -> None:
        y = to.result(op.order_of(x))
        if steps := softmax_steps(x, y, self.axes.among(x.ndim)):
            to.emit(steps)
        else:
            to.emit_numpy(self, [x], y)


@dataclass(frozen=True)
class Normalize(AlongAxes):
    """Layer or instance normalisation. Its inputs are x, a scale and a shift."""

    epsilon: float

    def result_type(self, *inputs: Value) -> Type:
        return op.one_type(inputs)

    def evaluate(self, x: Array, scale: Array, shift: Array) -> Any:
        axes = self.axes.among(x.ndim)
        centred = x - _mean(x, axes)
        normal = centred / np.sqrt(_mean(centred * centred, axes) + self.epsilon)
        return normal.astype(x.dtype) * scale + shift

    def lower(self, to: Emitter, x: Slot, scale: Slot, shift: Slot) -> None:
        self.lower_into(to, x, scale, shift, to.result(op.order_of(x)))

    def lower_into(self, to: Emitter, x: Slot, scale: Slot, shift: Slot, y: Slot) -> None:
        terms = [term.broadcast_to(x.shape) for term in (scale, shift)]
        if steps := normalize_steps(x, y, self.axes.among(x.ndim), self.epsilon, *terms):
            to.emit(steps)
        else:
            to.emit_numpy(self, [x, scale, shift], y)


@dataclass(frozen=True)
class GroupNormalize(Op):
    """Its inputs are x, and a scale and a shift for each channel or for each group of them."""

    groups: int
    epsilon: float

    def result_type(self, *inputs: Value) -> Type:
        return op.one_type(inputs)

    def result_rank(self, *inputs: Value) -> int | None:
        return inputs[0].rank

    def shape(self, x: Tensor, *terms: Tensor) -> Shape:
        if len(x.shape) < 2 or self.groups < 1 or x.shape[1] % self.groups:
            raise ValueError(f"the channels of {x.shape} do not form {self.groups} groups")
        if any(term.shape not in (x.shape[1:2], (self.groups,)) for term in terms):
            raise ValueError(f"its scale or shift suits neither its groups nor {x.shape}")
        return x.shape

    def _grouped(self, x: Shape, *terms: Shape) -> list[Shape]:
        """The operands' shapes, with the groups as an axis."""
        groups, (batch, channels, *sizes) = self.groups, x
        vectors = [(groups, size // groups, *[1] * len(sizes)) for [size] in terms]
        return [(batch, groups, channels // groups, *sizes), *vectors]

    @property
    def _each_group(self) -> Normalize:
        return Normalize(Axes(2, onwards=True), self.epsilon)

    def evaluate(self, *operands: Array) -> Any:
        shapes = self._grouped(*(x.shape for x in operands))
        grouped = map(np.ndarray.reshape, operands, shapes)
        return self._each_group.evaluate(*grouped).reshape(operands[0].shape)

    def lower(self, to: Emitter, *operands: Slot) -> None:
        x, scale, shift = map(Slot.split, operands, self._grouped(*(x.shape for x in operands)))
        y = to.result(op.order_of(operands[0])).split(x.shape)
        self._each_group.lower_into(to, x, scale, shift, y)

    def keeps_images_apart(self, batched: Sequence[bool], *operands: Tensor) -> bool:
        return not any(batched[1:])
