"""The sliding window of Conv, MaxPool and AveragePool, from ONNX's attributes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


class Slide(NamedTuple):
    """How a window moves along one axis."""

    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    auto_pad: AutoPad = "NOTSET"

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def padding(self, size: int) -> tuple[int, int]:
        if not self.auto_pad.startswith("SAME"):
            return self.before, self.after
        # A stride above the reach can leave inputs over. As in ONNX's shape inference, they are
        # left at the end: padding is never negative.
        total = max(0, (size - 1) // self.stride * self.stride + self.reach - size)
        before = (total + (self.auto_pad == "SAME_LOWER")) // 2
        return before, total - before

    def positions(self, size: int) -> int:
        """The outputs of a convolution, whose window must fit."""
        room = self._room(size)
        if room < 0:
            raise self._misfit(size)
        return room // self.stride + 1

    def pooling_positions(self, size: int, ceil_mode: bool) -> int:
        """The outputs of a pooling, whose window may overhang the padded axis."""
        room = self._room(size)
        # ONNX's shape inference and ONNX Runtime divide towards zero, which rounds up below it.
        last = -(-room // self.stride) if ceil_mode or room < 0 else room // self.stride
        if ceil_mode and last * self.stride >= self.padding(size)[0] + size:
            last -= 1  # that window would start in the padding
        if last < -1 or not size:
            raise self._misfit(size)
        return last + 1

    def _room(self, size: int) -> int:
        """How far the window can move within the padded axis."""
        return size + sum(self.padding(size)) - self.reach

    def _misfit(self, size: int) -> ValueError:
        return ValueError(
            f"a window of {self.reach} does not fit an axis of {size} "
            f"with padding {self.padding(size)}"
        )


def read_slides(
    kernel: Sequence[int],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    auto_pad: AutoPad,
) -> tuple[Slide, ...]:
    rank = len(kernel)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    if not len(strides) == len(dilations) == len(pads) / 2 == rank:
        raise ValueError(f"strides, dilations and pads do not all suit a kernel of {list(kernel)}")
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        raise ValueError("a kernel size, stride or dilation is below 1, or a pad is below 0")
    axes = zip(kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)
    return tuple(Slide(*axis, auto_pad) for axis in axes)
