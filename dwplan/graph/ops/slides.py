"""How a kernel slides along an axis whose size is not known yet."""

from __future__ import annotations

from functools import lru_cache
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

    @lru_cache(maxsize=1024)  # noqa: B019 (a slide holds only numbers)
    def over(self, size: int) -> Axis:
        axis = Axis(size, *self[:5])
        if self.same is None:
            return axis
        short, long = axis.same_padding()
        return Axis(size, *self[:3], *((long, short) if self.same == "before" else (short, long)))


@lru_cache(maxsize=1024)
def out_sizes(slides: tuple[Slide, ...], sizes: tuple[int, ...]) -> tuple[int, ...]:
    """The layers of a model repeat a few of these, for each new size of input."""
    axes = list(map(Slide.over, slides, sizes))
    for axis in axes:
        if axis.out_size < 1:
            raise misfit(axis)
    return tuple([axis.out_size for axis in axes])


def misfit(axis: Axis) -> ValueError:
    return ValueError(
        f"a window of {axis.reach} does not fit an axis of {axis.size} "
        f"with padding {axis.pad_before, axis.pad_after}"
    )
