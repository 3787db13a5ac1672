"""Operations that copy elements into a new arrangement, and the one that reads a shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from dwplan.graph.ops import op
from dwplan.graph.ops.op import Emitter, Op, Tensor, Type, Value, axis_of, integers
from dwplan.spec.arguments import Array
from dwplan.spec.slots import Shape, Slot

PadMode: TypeAlias = Literal["constant", "reflect", "edge", "wrap"]


@dataclass(frozen=True)
class ShapeOf(Op):
    """Sizes [start, end) of its input, whose elements it never reads."""

    start: int = 0
    end: int | None = None

    def result_type(self, *inputs: Value) -> Type:
        return np.dtype(np.int64)

    def shape(self, x: Tensor) -> Shape:
        return (len(x.shape[self.start : self.end]),)

    def evaluate(self, x: Tensor) -> Array:
        return np.array(x.shape[self.start : self.end], np.int64)


@dataclass(frozen=True)
class Concat(Op):
    axis: int
    places_inputs = "always"

    def result_type(self, *inputs: Value) -> Type:
        return op.one_type(inputs)

    def result_rank(self, *inputs: Value) -> int | None:
        return inputs[0].rank

    def shape(self, *parts: Tensor) -> Shape:
        first = parts[0].shape
        axis = axis_of(self.axis, len(first))
        before, after = first[:axis], first[axis + 1 :]
        for part in parts:
            if len(part.shape) != len(first) or part.shape != (*before, part.shape[axis], *after):
                raise ValueError(f"shapes {first} and {part.shape} differ off axis {axis}")
        return (*before, sum(part.shape[axis] for part in parts), *after)

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def lower(self, to: Emitter, *parts: Slot) -> None:
        y = to.result(op.order_like(parts, len(to.shape)))
        places = self.place_inputs(y, [part.shape for part in parts])
        for part, place in zip(parts, places, strict=True):
            to.copy(part, place)

    def place_inputs(self, y: Slot, shapes: Sequence[Shape]) -> list[Slot]:
        axis, start, places = self.axis % y.ndim, 0, []
        for shape in shapes:
            places.append(y.sliced(axis, slice(start, start + shape[axis])))
            start += shape[axis]
        return places

    def keeps_images_apart(self, batched: Sequence[bool], *parts: Tensor) -> bool:
        return all(batched) and self.axis % len(parts[0].shape) != 0

    def moves_elements_of(self, position: int) -> bool:
        return True


@dataclass(frozen=True)
class Pad(Op):
    """Its inputs are x, the value that pads, and two parameters.

    Those are the widths, all befores and then all afters, and their axes, or none for all.
    """

    mode: PadMode
    parameters = slice(2, None)

    @staticmethod
    def widths(rank: int, pads: Array, axes: Array) -> list[tuple[int, int]]:
        """(before, after) for each axis. A negative one crops."""
        listed, sizes, widths = integers(axes) or range(rank), integers(pads), [(0, 0)] * rank
        half = len(sizes) // 2
        for axis, before, after in zip(listed, sizes[:half], sizes[half:], strict=True):
            widths[axis_of(axis, rank)] = before, after
        return widths

    def result_rank(self, *inputs: Value) -> int | None:
        return inputs[0].rank

    def shape(self, x: Tensor, value: Tensor, pads: Array, axes: Array) -> Shape:
        widths = self.widths(len(x.shape), pads, axes)
        shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
        if min(shape, default=0) < 0:
            raise ValueError(f"pads of {integers(pads)} remove more than all of {x.shape}")
        if math.prod(value.shape) != 1:
            raise ValueError(f"it pads with one value, not {value.shape} of them")
        return shape

    def evaluate(self, x: Array, value: Array, pads: Array, axes: Array) -> Any:
        widths = self.widths(x.ndim, pads, axes)
        kept = tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in widths)
        if self.mode == "constant":  # a negative pad may reach into the padding of the other side
            return np.pad(x, np.maximum(widths, 0), constant_values=value.reshape(()))[kept]
        return np.pad(x[kept], np.maximum(widths, 0), self.mode)

    def lower(self, to: Emitter, x: Slot, value: Slot, pads: Array, axes: Array) -> None:
        widths = self.widths(x.ndim, pads, axes)
        room = {"constant": math.inf, "edge": math.inf, "reflect": -1, "wrap": 0}[self.mode]
        if not all(0 <= w <= x.shape[a] + room for a, pair in enumerate(widths) for w in pair):
            return super().lower(to, x, value, pads, axes)
        # The middle first. Each axis then grows by its borders, which are as wide as what is done.
        y = to.result(op.order_of(x), lambda y: y.dtype == to.dtype)
        grown = [y]
        for axis, (before, _) in enumerate(widths):
            grown.append(grown[-1].sliced(axis, slice(before, before + x.shape[axis])))
        to.copy(x, grown[-1])
        for axis, (before, after) in reversed(list(enumerate(widths))):
            whole, middle, size = grown[axis], grown[axis + 1], x.shape[axis]
            borders = slice(before), slice(before + size, None)
            for border, source in zip(borders, self._sources(size, before, after), strict=True):
                if (target := whole.sliced(axis, border)).size:
                    filling = middle.sliced(axis, source)
                    if self.mode == "constant":
                        filling = value._replace(shape=(), strides=())
                    to.copy(filling.broadcast_to(target.shape), target)
        return None

    def _sources(self, size: int, before: int, after: int) -> tuple[slice, slice]:
        """The parts of an axis that its two borders repeat."""
        if self.mode == "reflect":
            return slice(before, 0, -1), slice(-2, -2 - after, -1)
        if self.mode == "wrap":
            return slice(size - before, size), slice(after)
        return slice(1), slice(size - 1, size)

    def keeps_images_apart(
        self, batched: Sequence[bool], x: Tensor, value: Tensor, pads: Array, axes: Array
    ) -> bool:
        return not batched[1] and self.widths(len(x.shape), pads, axes)[0] == (0, 0)


class Tile(Op):
    """Its parameter says how often each axis repeats."""

    parameters = slice(1, None)

    def result_rank(self, *inputs: Value) -> int | None:
        return inputs[0].rank

    def shape(self, x: Tensor, repeats: Array) -> Shape:
        if repeats.size != len(x.shape) or (repeats < 0).any():
            raise ValueError(f"{integers(repeats)} are not repeats for each axis of {x.shape}")
        return tuple(size * count for size, count in zip(x.shape, integers(repeats), strict=True))

    def evaluate(self, x: Array, repeats: Array) -> Array:
        return np.tile(x, integers(repeats))

    def lower(self, to: Emitter, x: Slot, repeats: Array) -> None:
        pairs = list(zip(integers(repeats), x.shape, strict=True))
        y = to.result(op.order_of(x)).split([size for pair in pairs for size in pair])
        to.copy(x.split([size for _, own in pairs for size in (1, own)]).broadcast_to(y.shape), y)

    def keeps_images_apart(self, batched: Sequence[bool], x: Tensor, repeats: Array) -> bool:
        return batched[0]


@dataclass(frozen=True)
class Blocks(Op):
    """It moves elements between the channels and square blocks of pixels."""

    side: int
    channels_first: bool = False  # whether the elements of one block are adjacent channels

    def result_rank(self, *inputs: Value) -> int:
        return 4

    def _sizes(self, x: Tensor) -> Shape:
        if len(x.shape) != 4 or self.side < 1:
            raise ValueError(f"{x.shape} is not a batch of images in blocks of {self.side}")
        return x.shape

    def _splits(self, deep: Shape) -> tuple[Shape, Shape, Shape]:
        """Six axes for the deep tensor, their order in the wide one, and its six axes."""
        (batch, depth, height, width), side = deep, self.side
        channels = depth // side**2
        wide = batch, channels, height, side, width, side
        if self.channels_first:
            return (batch, channels, side, side, height, width), (0, 1, 4, 2, 5, 3), wide
        return (batch, side, side, channels, height, width), (0, 3, 4, 1, 5, 2), wide

    def _aligned(self, deep: Slot, wide: Slot) -> tuple[Slot, Slot]:
        sizes, order, wide_sizes = self._splits(deep.shape)
        return deep.split(sizes).transpose(order), wide.split(wide_sizes)

    def keeps_images_apart(self, batched: Sequence[bool], x: Tensor) -> bool:
        return True


class DepthToSpace(Blocks):
    def shape(self, x: Tensor) -> Shape:
        (batch, depth, height, width), side = self._sizes(x), self.side
        if depth % side**2:
            raise ValueError(f"{depth} channels do not fill blocks of {side}×{side}")
        return batch, depth // side**2, height * side, width * side

    def evaluate(self, x: Array) -> Array:
        sizes, order, _ = self._splits(x.shape)
        return x.reshape(sizes).transpose(order).reshape(self.shape(x))

    def lower(self, to: Emitter, x: Slot) -> None:
        to.copy(*self._aligned(x, to.result(op.channels_last(4))))


class SpaceToDepth(Blocks):
    def shape(self, x: Tensor) -> Shape:
        (batch, channels, height, width), side = self._sizes(x), self.side
        if height % side or width % side:
            raise ValueError(f"blocks of {side}×{side} do not tile {height}×{width} pixels")
        return batch, channels * side**2, height // side, width // side

    def evaluate(self, x: Array) -> Array:
        _, order, sizes = self._splits(self.shape(x))
        return x.reshape(sizes).transpose(np.argsort(order)).reshape(self.shape(x))

    def lower(self, to: Emitter, x: Slot) -> None:
        deep, wide = self._aligned(to.result(op.channels_last(4)), x)
        to.copy(wide, deep)
