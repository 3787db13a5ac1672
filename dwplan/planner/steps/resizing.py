"""Plan resizing, from tables of taps."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dwplan.planner.sizes import MOST_TERMS
from dwplan.planner.steps.elementwise import map_steps
from dwplan.planner.steps.grid import (
    FLOAT32,
    IN_ORDER,
    LANES,
    VECTOR_BYTES,
    are_floats,
    buffer_size,
    chained,
    grid_step,
    layout_of,
    share,
)
from dwplan.planner.steps.step import LoopStep
from dwplan.planner.views import ceil_div
from dwplan.spec.arguments import Array
from dwplan.spec.expression import Operand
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


def resize_steps(x: Slot, y: Slot, rows: Taps, columns: Taps) -> list[LoopStep] | None:
    """x and y are (N, H, W, C). Sums run along the rows first, each in the order of its taps."""
    if not are_floats(x, y):
        return None
    images, height, width, channels = x.shape
    row_taps, column_taps = rows.indices.shape[1], columns.indices.shape[1]
    if row_taps > MOST_TERMS and column_taps > 1:
        # The ring cannot keep so many rows, so they are all resized first.
        narrow = Slot.new((images, height, *y.shape[2:]), FLOAT32)
        return chained(
            resize_steps(x, narrow, _unchanged(height), columns),
            resize_steps(narrow, y, rows, _unchanged(y.shape[2])),
        )

    planar = channels > 1 and y.strides[2] == y.dtype.itemsize
    run = 1 if planar else channels  # of adjacent channels, in y and so in x
    shuffles = run <= MOST_SHUFFLED_CHANNELS and column_taps <= MOST_SHUFFLED_TAPS
    shuffles &= 2 * LANES <= width * run < 1 << 31
    run = run if shuffles else channels
    in_place = x.dtype == FLOAT32 and (run == 1 or x.strides[3] == 4)
    if not in_place or (shuffles and x.strides[2] != 4 * run):
        copy = Slot.new(x.shape, FLOAT32, (0, 3, 1, 2) if run == 1 else None)
        return chained(map_steps(Operand(0), [x], copy), resize_steps(copy, y, rows, columns))

    length = max(min(ROW // (2 if shuffles else 1), TILE_TAPS // (row_taps * column_taps)), LANES)
    run = share(run, length, LANES)
    tile_width = share(y.shape[2], length // run, LANES if run < LANES else 1)
    length = tile_width * run
    band = share(y.shape[1], min(BAND, TILE_TAPS // (length * row_taps * column_taps)))
    ring_rows = min(1 << (row_taps - 1).bit_length(), MOST_TERMS)
    job = {
        "x": layout_of(x),
        "y": layout_of(y),
        "width": width,
        "row_taps": row_taps,
        "column_taps": column_taps,
        "ring_rows": ring_rows,
        "shuffles": shuffles,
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
