"""Plan resizing, from tables of taps."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dwplan.planner.sizes import MOST_TERMS
from dwplan.planner.steps.elementwise import map_steps, table_steps
from dwplan.planner.steps.grid import (
    FLOAT32,
    IN_ORDER,
    LANES,
    VECTOR_BYTES,
    are_bytes,
    are_floats,
    buffer_size,
    chained,
    dense_like,
    grid_step,
    layout_of,
    share,
)
from dwplan.planner.steps.rescaling import Rescaling
from dwplan.planner.steps.step import LoopStep
from dwplan.planner.views import ceil_div
from dwplan.spec.arguments import Array
from dwplan.spec.expression import Operand, apply, dequantized
from dwplan.spec.slots import Slot

SHUFFLE_SIZE = 3 * VECTOR_BYTES
MOST_SHUFFLED_TAPS, MOST_SHUFFLED_CHANNELS = 8, 8
ROW = 2048  # elements in a row of a tile
BAND = 16  # rows of a tile
TILE_TAPS = 1 << 22  # about the most multiply-adds of a tile


class Taps(NamedTuple):
    """What each output along an axis is the weighted sum of."""

    indices: Array  # intp[outputs, k]. -1 is no tap
    weights: Array  # float32[outputs, k]


def resize_steps(
    x: Slot, y: Slot, rows: Taps, columns: Taps, rescaling: Rescaling | None = None
) -> list[LoopStep] | None:
    """x and y are (N, H, W, C). Sums run along the rows first, each in the order of its taps.

    With a `rescaling` both are 8-bit. The sums are then of (x - x_zero) * x_scale / y_scale in
    float32, with each product rounded. They are rounded half to even, plus y_zero, saturated.
    """
    if not (are_bytes(x, y) if rescaling else are_floats(x, y)):
        return None
    if not rescaling:
        return _weighted(x, y, rows, columns, None)
    if _picks(rows) and _picks(columns) and all(layout_of(z)["strides"][3] == 1 for z in (x, y)):
        return _picked(x, y, rows, columns, rescaling)
    real = dequantized(Operand(0), rescaling.x_scale, float(rescaling.x_zero))
    steps = dense_like(y, x.shape)
    return chained(
        map_steps(apply("divide", real, rescaling.y_scale), [x], steps),
        _weighted(steps, y, rows, columns, rescaling.y_zero),
    )


def _picks(taps: Taps) -> bool:
    """Whether each output is a copy of one input."""
    return taps.indices.shape[1] == 1 and bool(((taps.weights == 1) & (taps.indices >= 0)).all())


def _picked(
    x: Slot, y: Slot, rows: Taps, columns: Taps, rescaling: Rescaling
) -> list[LoopStep] | None:
    if (table := rescaling.table(x.dtype, y.dtype)) is not None:
        rescaled = Slot.new(x.shape, y.dtype)
        return chained(
            table_steps(table, x, rescaled), _picked(rescaled, y, rows, columns, Rescaling())
        )
    _, height, width, channels = y.shape
    tile = (1, share(height, BAND, 2), share(width, 4 * ROW // channels), channels)
    operands = (x, y, _tables(rows)[0], _tables(columns)[0])
    job = {"x": layout_of(x), "y": layout_of(y)}
    return [grid_step("nearest", job, operands, y.shape, tile, 1 + LANES / channels, 0)]


def _weighted(
    x: Slot, y: Slot, rows: Taps, columns: Taps, zero_point: int | None
) -> list[LoopStep] | None:
    """There is a `zero_point` if the sums are on their way to 8 bits."""
    images, height, width, channels = x.shape
    row_taps, column_taps = rows.indices.shape[1], columns.indices.shape[1]
    if row_taps > MOST_TERMS and column_taps > 1:
        # The ring cannot keep so many rows, so they are all resized first.
        narrow = Slot.new((images, height, *y.shape[2:]), FLOAT32)
        return chained(
            _weighted(x, narrow, _unchanged(height), columns, zero_point),
            _weighted(narrow, y, rows, _unchanged(y.shape[2]), zero_point),
        )

    planar = channels > 1 and y.strides[2] == y.dtype.itemsize
    run = 1 if planar else channels  # of adjacent channels, in y and so in x
    shuffles = run <= MOST_SHUFFLED_CHANNELS and column_taps <= MOST_SHUFFLED_TAPS
    shuffles &= 2 * LANES <= width * run < 1 << 31
    run = run if shuffles else channels
    in_place = x.dtype == FLOAT32 and (run == 1 or x.strides[3] == 4)
    if not in_place or (shuffles and x.strides[2] != 4 * run):
        copy = Slot.new(x.shape, FLOAT32, (0, 3, 1, 2) if run == 1 else None)
        return chained(
            map_steps(Operand(0), [x], copy), _weighted(copy, y, rows, columns, zero_point)
        )

    length = max(min(ROW // (2 if shuffles else 1), TILE_TAPS // (row_taps * column_taps)), LANES)
    run = share(run, length, LANES)
    tile_width = share(y.shape[2], length // run, LANES if run < LANES else 1)
    length = tile_width * run
    band = share(y.shape[1], min(BAND, TILE_TAPS // (length * row_taps * column_taps)))
    ring_rows = min(1 << (row_taps - 1).bit_length(), MOST_TERMS)
    job = {
        "x": layout_of(x),
        "y": layout_of(y, zero_point or 0),
        "width": width,
        "row_taps": row_taps,
        "column_taps": column_taps,
        "ring_rows": ring_rows,
        "shuffles": shuffles,
        "fused": zero_point is None,
        "buffer_size": buffer_size(length),
    }
    scratch = (2 + ring_rows) * buffer_size(length)
    scratch += shuffles * ceil_div(length, LANES) * column_taps * SHUFFLE_SIZE
    along = 2 * column_taps * (1 if shuffles else ceil_div(LANES, run))
    cycles = 3 + row_taps + along * min(height / y.shape[1], row_taps)
    # A table of shuffles serves one range of columns, so its tiles come together.
    order = (2, 0, 3, 1) if shuffles else IN_ORDER
    operands = (x, y, *_tables(rows), *_tables(columns))
    tile = (1, band, tile_width, run)
    return [grid_step("resize", job, operands, y.shape, tile, cycles, scratch, order)]


def _unchanged(size: int) -> Taps:
    return Taps(np.arange(size)[:, None], np.ones((size, 1), np.float32))


def _tables(taps: Taps) -> tuple[Slot, Slot]:
    return (
        Slot.of(np.ascontiguousarray(taps.indices, np.intp)),
        Slot.of(np.ascontiguousarray(taps.weights, np.float32)),
    )
