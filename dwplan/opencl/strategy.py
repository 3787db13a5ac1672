"""What a convolution kernel tells the layer that runs it."""

from __future__ import annotations

from typing import Protocol

import pyopencl as cl

from dwplan.opencl.arrays import Placement
from dwplan.opencl.program import Grid, Macros
from dwplan.spec.arguments import Array


class DeviceStrategy(Protocol):
    """One kernel's schedule for one problem. It holds no data, and ignores the batch size."""

    name: str
    file: str  # the .cl file, and the kernel in it
    table_size: int  # bytes

    def pack(self, weights: Array) -> Array:
        """(kh, kw, depth, outputs) in the kernel's order, which the image size never changes."""

    def tables(self, queue: cl.CommandQueue) -> tuple[cl.Buffer, ...]:
        """What the kernel takes after the weights, the bias and the requant_scales."""

    def configure(
        self, x: Placement, y: Placement, batch: int, most_items: int
    ) -> tuple[Macros, Grid]:
        """The kernel's constants and its grid, for work groups of at most `most_items`."""

    def grid(self, batch: int, most_items: int) -> Grid: ...

    def describe(self, most_items: int) -> dict[str, str]: ...
