"""What the strategies built on stencil.pxi share: strips, chunks and their costs.

A line is the taps of a kernel that lie along a strip. It is summed in chunks, each of as many taps
as have registers for their weights.
"""

from __future__ import annotations

from dwplan.planner.job import Algorithm
from dwplan.planner.offer import MULTIPLY_ADD, Offer, Request
from dwplan.planner.sizes import (
    CASCADE_STRIP,
    CHUNK_BYTES,
    LINE_BYTES,
    LONGEST_STRIP,
    LONGEST_STRIP_16,
    WIDEST_CHUNK,
)
from dwplan.planner.target import KIB, Arithmetic
from dwplan.planner.tiles import Cut
from dwplan.planner.views import ceil_div
from dwplan.spec.problem import Problem

MOST_SCRATCH = 960 * KIB  # bytes for a tile, which keeps a thread's scratch under 1 MiB
MOST_HALO = MOST_SCRATCH * 2 // 3  # bytes of input for a tile as large as its own halo

# The kernel's rows and columns, and then their strides, for each loop of cascade.pxi.
CASCADES = {(3, 3, 2, 1), (3, 3, 1, 2), (5, 5, 1, 1), (5, 5, 2, 1), (5, 5, 2, 2)}
CASCADE_ROWS = 3  # of input in a view, at least: with fewer, most steps only empty the levels

# Cycles, tuned on a Zen 5.
STRIP = 25  # to start and store a strip
CHUNK = 8  # to start a chunk of taps
STRIP_MULTIPLY_ADD = 1.12 * MULTIPLY_ADD  # with its share of the loop around it
LOAD = 0.8  # of a vector of input
TAP_LATENCY = 3  # at least, for each tap of a strip: a sum waits for its previous addition
SPREAD = 2.5  # to copy inputs into the lanes of one vector of outputs
WEIGHT_LOADS = 2  # loads, not cycles: what each tap adds to a strip, a weight and one more input


def longest_strip(arithmetic: Arithmetic) -> int:
    return LONGEST_STRIP if arithmetic.registers == 32 else LONGEST_STRIP_16


def strip_count(along: Cut, arithmetic: Arithmetic) -> float:
    """Strips that cover an axis. None crosses from one view into another."""
    view = ceil_div(along.axis.out_size, along.period)
    return along.axis.out_size / view * ceil_div(view, longest_strip(arithmetic))


def chunks_of(kernel: int, stride: int) -> list[range]:
    """The taps of a line in chunks. Those of one are a stride apart, so that they share inputs."""
    return [
        range(first, min(first + WIDEST_CHUNK * stride, kernel), stride)
        for residue in range(min(stride, kernel))
        for first in range(residue, kernel, WIDEST_CHUNK * stride)
    ]


def chunk_count(along: Cut) -> int:
    """The length of `chunks_of`, without listing them."""
    each, longer = divmod(along.axis.kernel, along.stride)
    chunks = ceil_div(each, WIDEST_CHUNK), ceil_div(each + 1, WIDEST_CHUNK)
    return (along.stride - longer) * chunks[0] + longer * chunks[1]


def quad_weights(along: Cut) -> int:
    """Vectors of weights in a line of dot products: a chunk's four alignments take three more."""
    return along.axis.kernel + 3 * chunk_count(along)


def strip_cost(along: Cut, real_taps: float, lines: float, arithmetic: Arithmetic) -> float:
    """Cycles for one vector of all outputs along an axis, each the sum of `lines` lines of taps."""
    strips, chunks, axis = strip_count(along, arithmetic), chunk_count(along), along.axis
    loads = chunks * axis.out_size + WEIGHT_LOADS * strips * axis.kernel
    waits = TAP_LATENCY * strips * axis.kernel
    per_line = max(STRIP_MULTIPLY_ADD * real_taps, LOAD * loads, waits)
    return lines * per_line + strips * (STRIP + chunks * CHUNK) + axis.out_size


def can_roll(problem: Problem, rows: Cut, columns: Cut) -> bool:
    """Whether the register tiles for 3×3 kernels apply."""
    square = rows.axis.kernel == columns.axis.kernel == 3 and rows.stride == columns.stride <= 2
    return square and problem.depth == 1


def can_cascade(problem: Problem, rows: Cut, columns: Cut, arithmetic: Arithmetic) -> bool:
    """Whether cascade.pxi has a loop for this kernel, and the views are large enough for it."""
    shape = rows.axis.kernel, columns.axis.kernel, rows.stride, columns.stride
    fits = arithmetic.registers == 32 and not arithmetic.quads
    wide = ceil_div(columns.axis.out_size, columns.period) >= CASCADE_STRIP - 1
    tall = ceil_div(rows.axis.size, rows.axis.dilation) >= CASCADE_ROWS
    tall &= rows.axis.out_size > rows.period  # the sums of a single row would wait for each other
    return shape in CASCADES and fits and wide and tall and problem.depth == problem.multiplier == 1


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
    return LINE_BYTES * lines + CHUNK_BYTES * taps


def with_short_halos(request: Request, rows: Cut, columns: Cut, pixel: int) -> tuple[Cut, Cut]:
    """Cut an axis into views where its halo would otherwise crowd the outputs out of scratch.

    A tile of adjacent outputs loads all the inputs between dilated taps, at `pixel` bytes each.
    """

    def fits() -> bool:
        height = rows.inputs(min(rows.halo + 1, rows.length), padded=True)
        width = columns.inputs(min(columns.halo + 1, columns.length), padded=True)
        return height * width * pixel <= MOST_HALO

    if not fits() and not request.fused:
        rows = rows._replace(views=True)
    if not fits():
        columns = columns._replace(views=True)
    return rows, columns
