"""What the two strategies built on stencil.pxi share: strips, chunks and their costs."""

from __future__ import annotations

from dwplan.planner.direct.packing import chunks_of
from dwplan.planner.job import Algorithm
from dwplan.planner.offer import MULTIPLY_ADD, Offer, Request
from dwplan.planner.sizes import CHUNK_BYTES, LONGEST_STRIP, WIDEST_CHUNK
from dwplan.planner.target import KIB, Arithmetic
from dwplan.planner.tiles import Cut
from dwplan.planner.views import ceil_div
from dwplan.spec.problem import Problem

MOST_SCRATCH = 960 * KIB
STRIP = 25  # cycles to start and store one
CHUNK = 8  # and to start each chunk of taps in it
SPREAD = 2.5  # per vector dealt out to the lanes


def longest_strip(arithmetic: Arithmetic) -> int:
    return LONGEST_STRIP if arithmetic.registers == 32 else 8


def strip_count(along: Cut, arithmetic: Arithmetic) -> float:
    """Strips that cover an axis. None crosses from one view into another."""
    view = ceil_div(along.axis.out_size, along.period)
    return along.axis.out_size / view * ceil_div(view, longest_strip(arithmetic))


def chunk_count(along: Cut) -> int:
    each, longer = divmod(along.axis.kernel, along.stride)
    chunks = ceil_div(each, WIDEST_CHUNK), ceil_div(each + 1, WIDEST_CHUNK)
    return (along.stride - longer) * chunks[0] + longer * chunks[1]


def strip_cost(along: Cut, real_taps: float, lines: float, arithmetic: Arithmetic) -> float:
    """Cycles for one vector of all outputs along an axis, each the sum of `lines` lines of taps."""
    strips, chunks, axis = strip_count(along, arithmetic), chunk_count(along), along.axis
    loads = chunks * axis.out_size + 2 * strips * axis.kernel
    waits = 3 * strips * axis.kernel  # a short strip waits for each sum's last addition
    per_line = max(1.12 * MULTIPLY_ADD * real_taps, 0.8 * loads, waits)
    return lines * per_line + strips * (STRIP + chunks * CHUNK) + axis.out_size


def can_roll(problem: Problem, rows: Cut, columns: Cut) -> bool:
    """Whether the register tiles for 3×3 kernels apply."""
    square = rows.axis.kernel == columns.axis.kernel == 3 and rows.stride == columns.stride <= 2
    return square and problem.depth == 1


def tap_order(offer: Offer) -> list[tuple[int, int]]:
    """The (row, column) of a depthwise kernel's taps, as an offer's loop adds them up.

    Offers that agree on this give the same bits.
    """
    down, across = offer.tiling.rows, offer.tiling.columns
    rows, columns = range(down.axis.kernel), range(across.axis.kernel)
    if offer.algorithm == Algorithm.CHANNELS:
        chunks = chunks_of(len(columns), across.stride)
        order = [(row, column) for chunk in chunks for row in rows for column in chunk]
    elif offer.algorithm == Algorithm.CHANNELS_DILATED:
        order = [(row, column) for column in columns for row in rows]
    elif offer.algorithm == Algorithm.ROWS_DOWN:
        chunks = chunks_of(len(rows), down.stride)
        order = [(row, column) for chunk in chunks for column in columns for row in chunk]
    else:
        order = [(row, column) for row in rows for column in columns]
    return [(column, row) for row, column in order] if offer.sideways else order


def table_bytes(lines: int, taps: int) -> int:
    """Room for the offsets and shifts of so many lines, and for the chunks of one."""
    return 16 * lines + CHUNK_BYTES * taps


def with_short_halos(request: Request, rows: Cut, columns: Cut, pixel: int) -> tuple[Cut, Cut]:
    """Adjacent outputs need every input between their taps. Take views where that is too many."""

    def fits() -> bool:
        height = rows.inputs(min(rows.halo + 1, rows.length), padded=True)
        width = columns.inputs(min(columns.halo + 1, columns.length), padded=True)
        return height * width * pixel <= MOST_SCRATCH * 2 // 3

    if not fits() and not request.fused:
        rows = rows._replace(views=True)
    if not fits():
        columns = columns._replace(views=True)
    return rows, columns
