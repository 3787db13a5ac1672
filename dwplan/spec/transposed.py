"""What a transposed convolution computes."""

from __future__ import annotations

from typing import NamedTuple


class TransposedAxis(NamedTuple):
    """One spatial axis. Tap k of input i adds to output i·stride + k·dilation - crop_before.

    A negative crop adds outputs that no input reaches.
    """

    size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    crop_before: int = 0
    crop_after: int = 0

    @property
    def full_size(self) -> int:
        """The outputs before any are cropped."""
        return (self.size - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    @property
    def out_size(self) -> int:
        return self.full_size - self.crop_before - self.crop_after

    def cropped_to(self, out_size: int, longer_before: bool = False) -> TransposedAxis:
        """Cropped further, evenly at both ends. Any outputs that it lacks are added at the end."""
        total = self.out_size - out_size
        before = (max(total, 0) + longer_before) // 2
        after = self.crop_after + total - before
        return self._replace(crop_before=self.crop_before + before, crop_after=after)

    def check(self) -> None:
        if self.size < 1 or self.out_size < 1:
            raise ValueError(
                f"an axis of {self.size} inputs has {max(self.full_size, 0)} outputs, and cropping "
                f"{self.crop_before} and {self.crop_after} from its ends leaves none"
            )
