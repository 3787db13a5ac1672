"""Plan pooling."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from dwplan.planner.sizes import BRANCHES, LEVELS
from dwplan.planner.steps.elementwise import map_steps
from dwplan.planner.steps.grid import (
    FLOAT32,
    LANES,
    are_bytes,
    are_floats,
    buffer_size,
    chained,
    grid_step,
    has_lines,
    layout_of,
    share,
)
from dwplan.planner.steps.reduction import reduce_steps
from dwplan.planner.steps.rescaling import Rescaling
from dwplan.planner.steps.step import LoopStep
from dwplan.planner.views import ceil_div
from dwplan.spec.arguments import Array
from dwplan.spec.expression import Operand, apply
from dwplan.spec.problem import Axis
from dwplan.spec.slots import Slot

LONGEST_REACH = 128  # along a row, of a window that is not large
SUMS = 4096  # elements in a tile's row of vertical sums
LONG_WINDOW = 1 << 16  # taps, from which a tile has only one vector of channels

Kind: TypeAlias = Literal["max", "mean", "mean_with_padding", "sum"]


def pool_steps(
    x: Slot, y: Slot, rows: Axis, columns: Axis, kind: Kind, rescaling: Rescaling | None = None
) -> list[LoopStep] | None:
    """x and y are (N, H, W, C). Taps past the padding are never counted.

    With a `rescaling` both are 8-bit, and small windows are still one step, which can join bands.
    A maximum is dequantized and quantized. A mean is the sum of x - x_zero, times
    float32(x_scale / y_scale / count), rounded half to even, plus y_zero, saturated. So padding
    counts as the zero point. The sum is in float32, and exact for windows of up to 65,793 taps.
    """
    if not (are_bytes(x, y) if rescaling else are_floats(x, y)):
        return None
    if y.shape[1:3] == (1, 1) and _is_whole(rows) and _is_whole(columns):
        return reduce_steps(x, y, "mean" if kind == "mean_with_padding" else kind, rescaling)
    if not _is_large(rows, columns) or rows.kernel == 1 or columns.kernel == 1:
        return [_pool_step(x, y, rows, columns, kind, rescaling or Rescaling())]
    # One axis at a time, so that the work of a tile follows a window's side and not its area.
    shape, each_row, each_column = (*x.shape[:2], *y.shape[2:]), Axis(rows.size), Axis(y.shape[2])
    if not rescaling or kind == "max":
        narrow = Slot.new(shape, x.dtype if rescaling else FLOAT32)
        return chained(
            pool_steps(x, narrow, each_row, columns, kind, rescaling and Rescaling()),
            pool_steps(narrow, y, rows, each_column, kind, rescaling),
        )
    # An 8-bit mean is rounded once, so neither axis divides.
    narrow, sums = Slot.new(shape, FLOAT32), Slot.new(y.shape, FLOAT32)
    counts = np.outer(_counts(rows, kind, y.shape[1]), _counts(columns, kind, y.shape[2]))
    factors = Slot.of((rescaling.ratio / counts[..., None]).astype(FLOAT32)).broadcast_to(y.shape)
    steps = apply("round", apply("multiply", Operand(0), Operand(1)))
    return chained(
        [_pool_step(x, narrow, each_row, columns, "sum", Rescaling(x_zero=rescaling.x_zero))],
        pool_steps(narrow, sums, rows, each_column, "sum"),
        map_steps(apply("add", steps, float(rescaling.y_zero)), [sums, factors], y),
    )


def _is_large(rows: Axis, columns: Axis) -> bool:
    return max(rows.kernel, columns.kernel) > BRANCHES or columns.reach > LONGEST_REACH


def _pool_step(
    x: Slot, y: Slot, rows: Axis, columns: Axis, kind: Kind, rescaling: Rescaling
) -> LoopStep:
    _, _, width, channels = y.shape
    large, on_bytes = _is_large(rows, columns), kind == "max" and are_bytes(x)
    table = rescaling.table(x.dtype, y.dtype) if on_bytes else None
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
        "x": layout_of(x, rescaling.x_zero),
        "y": layout_of(y, rescaling.y_zero),
        "rows": _pool_axis(rows, kind),
        "columns": _pool_axis(columns, kind),
        "maximum": kind == "max",
        "large": large,
        "scale": rescaling.ratio,
        "looks_up": table is not None,
        "table": bytes(256) if table is None else table.tobytes(),
        "buffer_size": buffer,
    }
    cycles *= ceil_div(LANES, channels)
    return grid_step(
        "pool",
        job,
        (x, y),
        y.shape,
        (1, 1, width, channels),
        cycles / (3 if on_bytes else 1),
        scratch,
    )


def _is_whole(axis: Axis) -> bool:
    """Whether the first window is all the inputs, and nothing else."""
    return axis.kernel == axis.reach == axis.size and not axis.pad_before


def _counted(axis: Axis, kind: Kind) -> tuple[int, int]:
    """The range of inputs whose taps a mean divides by. It divides by at least 1."""
    if kind == "mean_with_padding":
        return -axis.pad_before, axis.size + axis.pad_after
    return 0, axis.size if kind == "mean" else 0


def _counts(axis: Axis, kind: Kind, outputs: int) -> Array:
    starts = np.arange(outputs) * axis.stride - axis.pad_before
    first, end = (
        (-((starts - bound) // axis.dilation)).clip(0, axis.kernel)
        for bound in _counted(axis, kind)
    )
    return np.asarray((end - first).clip(1))


def _pool_axis(axis: Axis, kind: Kind) -> dict[str, int]:
    first, end = _counted(axis, kind)
    return {
        "size": axis.size,
        "kernel": axis.kernel,
        "stride": axis.stride,
        "dilation": axis.dilation,
        "pad_before": axis.pad_before,
        "first_counted": first,
        "end_counted": end,
    }
