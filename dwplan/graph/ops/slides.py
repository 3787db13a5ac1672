"""How a kernel slides along an axis whose size is not known yet."""

from __future__ import annotations

from typing import Literal, NamedTuple

from dwplan.spec.problem import Axis


class Slide(NamedTuple):
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    # In place of those: the padding that gives ceil(size / stride) outputs, and its longer side.
    same: Literal["before", "after"] | None = None

    def over(self, size: int) -> Axis:
        axis = Axis(size, *self[:5])
        if self.same is None:
            return axis
        short, long = axis.same_padding()
        return Axis(size, *self[:3], *((long, short) if self.same == "before" else (short, long)))


def misfit(axis: Axis) -> ValueError:
    return ValueError(
        f"a window of {axis.reach} does not fit an axis of {axis.size} "
        f"with padding {axis.pad_before, axis.pad_after}"
    )
