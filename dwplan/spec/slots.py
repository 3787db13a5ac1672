"""Where a tensor lies, as arithmetic on shapes and strides. Nothing here holds its elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dwplan.spec.arguments import Array

Shape: TypeAlias = tuple[int, ...]


class Buffer:
    """Memory that a run provides: an input, an output, or a part of the arena."""

    __slots__ = ("memory", "size", "start")

    # A program sets these when it places its buffers.
    memory: int  # 0 for the arena, and then the inputs and the outputs
    start: int

    def __init__(self, size: int) -> None:
        self.size = size  # in bytes


class Slot(NamedTuple):
    """A strided view of a buffer or of a constant. Its methods mean what NumPy's do."""

    buffer: Buffer | Array
    offset: int  # in bytes, as are the strides. In a constant, it counts from the first element
    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]

    @classmethod
    def new(cls, shape: Shape, dtype: np.dtype[Any], order: Sequence[int] | None = None) -> Slot:
        """A dense tensor in a buffer of its own. `order` lists its axes, outermost first."""
        strides, step = [0] * len(shape), dtype.itemsize
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = step
            step *= shape[axis]
        return cls(Buffer(step), 0, shape, tuple(strides), dtype)

    @classmethod
    def of(cls, constant: Array) -> Slot:
        return cls(constant, 0, constant.shape, constant.strides, constant.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def transpose(self, axes: Sequence[int]) -> Slot:
        buffer, offset, shape, strides, dtype = self
        return Slot(
            buffer,
            offset,
            tuple([shape[axis] for axis in axes]),
            tuple([strides[axis] for axis in axes]),
            dtype,
        )

    def sliced(self, axis: int, part: slice) -> Slot:
        buffer, offset, shape, strides, dtype = self
        kept, after = range(shape[axis])[part], axis + 1
        step = strides[axis] * (kept.step if len(kept) > 1 else 1)
        return Slot(
            buffer,
            offset + kept.start * strides[axis] * bool(kept),
            (*shape[:axis], len(kept), *shape[after:]),
            (*strides[:axis], step, *strides[after:]),
            dtype,
        )

    def broadcast_to(self, shape: Shape) -> Slot:
        if shape == self.shape:
            return self
        own = [step * (size > 1) for size, step in zip(self.shape, self.strides, strict=True)]
        strides = (0,) * (len(shape) - len(own)) + tuple(own)
        return Slot(self.buffer, self.offset, shape, strides, self.dtype)

    def reshaped(self, shape: Shape) -> Slot | None:
        """The same elements in another shape, or None where that takes a copy."""
        if 0 in shape:
            return self._replace(shape=shape, strides=(0,) * len(shape))
        # From the innermost, new axes use up runs of evenly spaced elements.
        old = [pair for pair in zip(self.shape, self.strides, strict=True) if pair[0] > 1]
        strides, run, step = [], 1, self.dtype.itemsize
        for size in reversed(shape):
            while run % size:
                length, stride = old.pop()
                if run == 1:
                    step = stride
                elif stride != run * step:
                    return None
                run *= length
            strides.append(step)
            run, step = run // size, step * size
        return Slot(self.buffer, self.offset, shape, tuple(reversed(strides)), self.dtype)

    def split(self, shape: Sequence[int]) -> Slot:
        """In a shape that only splits axes, which never takes a copy."""
        view = self.reshaped(tuple(shape))
        assert view is not None
        return view
