"""Operations that only change shapes and strides. None copies, unless a reshape has to."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dwplan.graph.ops import op
from dwplan.graph.ops.op import Emitter, Op, Tensor, Value, axis_of, integers
from dwplan.planner.steps.elementwise import MOST_WOVEN
from dwplan.spec.arguments import Array
from dwplan.spec.slots import Shape, Slot


class View(Op):
    """Its first input holds the elements, and any others are parameters."""

    parameters = slice(1, None)

    def work(self, shape: Shape, *operands: Tensor) -> int:
        return math.prod(shape)

    def moves_elements_of(self, position: int) -> bool:
        return position == 0


class Reshaping(View):
    """The same elements in the same order. Subclasses differ in how they spell the shape."""

    places_inputs = "bound"

    def evaluate(self, x: Array, *parameters: Array) -> Array:
        return x.reshape(self.shape(x, *parameters))

    def lower(self, to: Emitter, x: Slot, *parameters: Array) -> None:
        def takes_x(y: Slot) -> bool:
            return y.reshaped(x.shape) is not None

        if view := x.reshaped(to.shape):
            to.alias(view)
        else:
            orders = _orders_for_copy(x, to.shape)
            order = next(each for each in orders if takes_x(Slot.new(to.shape, to.dtype, each)))
            target = to.result(order, takes_x).reshaped(x.shape)
            assert target is not None
            to.copy(x, target)

    def place_inputs(self, y: Slot, shapes: Sequence[Shape]) -> list[Slot | None]:
        return [y.reshaped(shapes[0])]

    def keeps_images_apart(self, batched: Sequence[bool], *operands: Any) -> bool:
        return batched[0]


def _orders_for_copy(x: Slot, shape: Shape) -> Iterator[Sequence[int]]:
    """For a reshaped copy of x, the best first. The last of them is always possible."""
    rank = len(shape)
    # A channel shuffle should leave the channels last, but attention joins heads along a row.
    joins_rows = rank == 3 and x.strides[-1] == x.dtype.itemsize and x.shape[-1] > MOST_WOVEN
    if not joins_rows:
        yield op.channels_last(rank)
        yield sorted(range(rank), key=lambda axis: -_distance(x, math.prod(shape[axis + 1 :])))
    yield range(rank)


def _distance(x: Slot, index: int) -> int:
    """The bytes from the first element to that of a flat index."""
    total = 0
    for size, stride in zip(x.shape[:0:-1], x.strides[:0:-1], strict=True):
        index, position = divmod(index, size)
        total += position * stride
    return abs(total + index * x.strides[0])


@dataclass(frozen=True)
class Reshape(Reshaping):
    """To its second input, in which -1 takes what is left."""

    zero_copies_size: bool = True
    states_shape = True

    def result_rank(self, *inputs: Value) -> int | None:
        return None if inputs[1].data is None else inputs[1].data.size

    def shape(self, x: Tensor, wanted: Array) -> Shape:
        sizes, count = integers(wanted), math.prod(x.shape)
        copied = [axis for axis, size in enumerate(sizes) if not size and self.zero_copies_size]
        # The copied axes are left out of the division, so that they may be empty.
        left = math.prod([size for axis, size in enumerate(x.shape) if axis not in copied])
        known = -math.prod([size for axis, size in enumerate(sizes) if axis not in copied])
        if sizes.count(-1) == 1 and known > 0:
            sizes[sizes.index(-1)] = left // known
        for axis in copied:
            sizes[axis] = x.shape[axis]
        if math.prod(sizes) != count or min(sizes, default=0) < 0:
            raise ValueError(f"cannot reshape {x.shape} into {integers(wanted)}")
        return tuple(sizes)


@dataclass(frozen=True)
class Flatten(Reshaping):
    """To a matrix whose columns start at `axis`."""

    axis: int = 1

    def result_rank(self, *inputs: Value) -> int:
        return 2

    def shape(self, x: Tensor) -> Shape:
        return math.prod(x.shape[: self.axis]), math.prod(x.shape[self.axis :])


class Squeeze(Reshaping):
    """Drops the listed axes, or with an empty list all those of size 1."""

    def shape(self, x: Tensor, axes: Array) -> Shape:
        dropped = {axis_of(axis, len(x.shape)) for axis in integers(axes)}
        if any(x.shape[axis] != 1 for axis in dropped):
            raise ValueError(f"axes {integers(axes)} of {x.shape} are not all of size 1")
        if not dropped:
            return tuple(size for size in x.shape if size != 1)
        return tuple(size for axis, size in enumerate(x.shape) if axis not in dropped)

    def keeps_images_apart(self, batched: Sequence[bool], x: Tensor, axes: Array) -> bool:
        return axes.size > 0  # or a slice of one image would lose its batch axis


class Unsqueeze(Reshaping):
    def shape(self, x: Tensor, axes: Array) -> Shape:
        added = sorted({axis_of(axis, len(x.shape) + axes.size) for axis in integers(axes)})
        if len(added) < axes.size:
            raise ValueError(f"axes {integers(axes)} repeat")
        sizes = list(x.shape)
        for axis in added:
            sizes.insert(axis, 1)
        return tuple(sizes)


@dataclass(frozen=True)
class Transpose(View):
    axes: tuple[int, ...] | None = None  # by default, all of them reversed
    places_inputs = "bound"

    def _axes(self, rank: int) -> Sequence[int]:
        if self.axes is None:
            return range(rank)[::-1]
        axes = [axis_of(axis, rank) for axis in self.axes]
        if sorted(axes) != list(range(rank)):
            raise ValueError(f"{self.axes} is not an order of {rank} axes")
        return axes

    def result_rank(self, *inputs: Value) -> int | None:
        return inputs[0].rank if self.axes is None else len(self.axes)

    def shape(self, x: Tensor) -> Shape:
        return tuple([x.shape[axis] for axis in self._axes(len(x.shape))])

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self._axes(x.ndim))

    def lower(self, to: Emitter, x: Slot) -> None:
        to.alias(x.transpose(self._axes(x.ndim)))

    def place_inputs(self, y: Slot, shapes: Sequence[Shape]) -> list[Slot]:
        axes = self._axes(y.ndim)
        return [y.transpose([axes.index(axis) for axis in range(y.ndim)])]

    def keeps_images_apart(self, batched: Sequence[bool], x: Tensor) -> bool:
        return self._axes(len(x.shape))[0] == 0


class Expand(View):
    """Broadcasts against the shape in its second input."""

    states_shape = True

    def shape(self, x: Tensor, wanted: Array) -> Shape:
        if (wanted < 0).any():
            raise ValueError(f"{integers(wanted)} is not a shape")
        return op.broadcast([x.shape, tuple(integers(wanted))])

    def evaluate(self, x: Array, wanted: Array) -> Array:
        return np.broadcast_to(x, self.shape(x, wanted))

    def lower(self, to: Emitter, x: Slot, wanted: Array) -> None:
        to.alias(x.broadcast_to(to.shape))

    def keeps_images_apart(self, batched: Sequence[bool], x: Tensor, wanted: Array) -> bool:
        if batched[0]:
            return len(x.shape) >= wanted.size
        return len(x.shape) < wanted.size or x.shape[0] == 1


class Slicing(View):
    """A range of indices on some axes. Subclasses differ in how they spell the ranges."""

    def slices(self, shape: Shape, *parameters: Any) -> dict[int, slice]:
        raise NotImplementedError

    def result_rank(self, *inputs: Value) -> int | None:
        return inputs[0].rank

    def shape(self, x: Tensor, *parameters: Array) -> Shape:
        sizes = list(x.shape)
        for axis, part in self.slices(x.shape, *parameters).items():
            sizes[axis] = len(range(sizes[axis])[part])
        return tuple(sizes)

    def evaluate(self, x: Array, *parameters: Array) -> Array:
        slices = self.slices(x.shape, *parameters)
        return x[tuple(slices.get(axis, slice(None)) for axis in range(x.ndim))]

    def lower(self, to: Emitter, x: Slot, *parameters: Array) -> None:
        for axis, part in self.slices(x.shape, *parameters).items():
            x = x.sliced(axis, part)
        to.alias(x)

    def keeps_images_apart(self, batched: Sequence[bool], x: Tensor, *parameters: Array) -> bool:
        start, end, step = self.slices(x.shape, *parameters).get(0, slice(None)).indices(2**31 - 1)
        return (start, end, step) == (0, 2**31 - 1, 1)  # all of a batch of any size


class Slice(Slicing):
    """Its parameters are starts, ends, axes and steps. The last two may be empty."""

    def slices(self, shape: Shape, *parameters: Array) -> dict[int, slice]:
        starts, ends, axes, steps = map(integers, parameters)
        listed = zip(
            starts, ends, axes or range(len(starts)), steps or [1] * len(ends), strict=True
        )
        # Going backwards from before the axis, ONNX starts at its first element and Python doesn't.
        return {
            axis_of(axis, len(shape)): slice(max(start, -shape[axis]), end, step)
            for start, end, axis, step in listed
        }


@dataclass(frozen=True)
class Split(Slicing):
    """One of `count` parts of an axis. Its parameter is their sizes, or empty for even ones."""

    axis: int
    index: int
    count: int

    def slices(self, shape: Shape, *parameters: Array) -> dict[int, slice]:
        axis, [sizes] = axis_of(self.axis, len(shape)), parameters
        if not sizes.size:
            size = -(-shape[axis] // self.count)
            return {axis: slice(self.index * size, (self.index + 1) * size)}
        listed = sizes.tolist()
        if len(listed) != self.count or sum(listed) != shape[axis] or min(listed) < 0:
            raise ValueError(f"{listed} does not cut {shape[axis]} into {self.count} parts")
        start = sum(listed[: self.index])
        return {axis: slice(start, start + listed[self.index])}
