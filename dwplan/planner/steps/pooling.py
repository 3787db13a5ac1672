"""Plan pooling."""

from __future__ import annotations

from typing import Literal

from dwplan.planner.sizes import BRANCHES, LEVELS
from dwplan.planner.steps.grid import (
    FLOAT32,
    LANES,
    are_floats,
    buffer_size,
    chained,
    grid_step,
    has_lines,
    layout_of,
    share,
)
from dwplan.planner.steps.reduction import reduce_steps
from dwplan.planner.steps.step import LoopStep
from dwplan.planner.views import ceil_div
from dwplan.spec.problem import Axis
from dwplan.spec.slots import Slot

LONGEST_REACH = 128  # along a row, of a window that is not large
SUMS = 4096  # elements in a tile's row of vertical sums
LONG_WINDOW = 1 << 16  # taps, from which a tile has only one vector of channels


def pool_steps(
    x: Slot, y: Slot, rows: Axis, columns: Axis, kind: Literal["max", "mean", "mean_with_padding"]
) -> list[LoopStep] | None:
    """x and y are (N, H, W, C). Taps past the padding are never counted."""
    if not are_floats(x, y):
        return None
    if y.shape[1:3] == (1, 1) and _is_whole(rows) and _is_whole(columns):
        return reduce_steps(x, y, "max" if kind == "max" else "mean")
    _, _, width, channels = y.shape
    large = max(rows.kernel, columns.kernel) > BRANCHES or columns.reach > LONGEST_REACH
    if large and rows.kernel > 1 and columns.kernel > 1:
        # One axis at a time, so that the work of a tile follows a window's side and not its area.
        narrow = Slot.new((*x.shape[:2], width, channels), FLOAT32)
        return chained(
            pool_steps(x, narrow, Axis(rows.size), columns, kind),
            pool_steps(narrow, y, rows, Axis(width), kind),
        )
    if large:
        taps = min(rows.kernel, rows.size) * min(columns.kernel, columns.size)
        width, channels = 1, share(channels, 4 * LANES if taps < LONG_WINDOW else LANES, LANES)
        buffer = buffer_size(LEVELS * BRANCHES * channels)
        scratch = 2 * buffer + buffer_size(BRANCHES * channels)
        cycles = 2 * taps
    else:
        # Neighbouring tiles repeat the sums that they share, so a tile is a few windows wide.
        channels = share(channels, max(SUMS // (4 * columns.reach), LANES), LANES)
        width = share(width, (SUMS // channels - columns.reach) // columns.stride + 1)
        buffer = buffer_size(((width - 1) * columns.stride + columns.reach) * channels)
        scratch = (2 if has_lines(layout_of(x)) else 2 + rows.kernel) * buffer
        cycles = 2 * rows.kernel * min(columns.stride, columns.size) + columns.kernel
    job = {
        "x": layout_of(x),
        "y": layout_of(y),
        "rows": _pool_axis(rows, kind == "mean_with_padding"),
        "columns": _pool_axis(columns, kind == "mean_with_padding"),
        "maximum": kind == "max",
        "large": large,
        "buffer_size": buffer,
    }
    cycles *= ceil_div(LANES, channels)
    return [grid_step("pool", job, (x, y), y.shape, (1, 1, width, channels), cycles, scratch)]


def _is_whole(axis: Axis) -> bool:
    """Whether the first window is all the inputs, and nothing else."""
    return axis.kernel == axis.reach == axis.size and not axis.pad_before


def _pool_axis(axis: Axis, counts_padding: bool) -> dict[str, int]:
    size, kernel, stride, dilation, before, after = axis
    return {
        "size": size,
        "kernel": kernel,
        "stride": stride,
        "dilation": dilation,
        "pad_before": before,
        "first_counted": -before * counts_padding,
        "end_counted": size + after * counts_padding,
    }
