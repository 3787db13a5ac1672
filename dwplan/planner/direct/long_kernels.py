"""Tiles for kernels so long that the inputs of one output fill much of a cache.

A tile of such a kernel is mostly halo. Shrinking it to a fixed size of scratch would save little
memory and leave too few outputs to fill the registers. So it keeps enough outputs to pay for its
halo, and scratch grows with the kernel instead.
"""

from __future__ import annotations

import math

from dwplan.planner.direct.stencil import MOST_SCRATCH
from dwplan.planner.offer import LARGEST_TILE, Draft
from dwplan.planner.target import KIB
from dwplan.planner.tiles import CHANNELS, COLUMNS, ROWS, Cut, Shrink
from dwplan.planner.views import ceil_div
from dwplan.spec.problem import Problem

LONG_KERNEL = 1024  # taps
FEWEST_VECTORS = 512  # of output in a tile: each tap then costs far more to apply than to load
LONGEST_TILE = 20 * LARGEST_TILE  # cycles, beyond which a tile has fewer vectors even so
MOST_GROWTH = 4  # of scratch, over what a tile of one output needs

# Measured on a Zen 5, with kernels of up to 401×401 and 200,000 taps.
CACHED_WEIGHTS = 2048 * KIB  # bytes for one vector of outputs, beyond which time grows with them
MOST_SLOWDOWN = 5.0  # times the cycles with cached weights, as is the next
MOST_SLOWDOWN_IN_ORDER = 2.5  # for a kernel of one row, which hardware prefetchers follow


def is_long(problem: Problem) -> bool:
    return problem.taps >= LONG_KERNEL


def slowdown(weights_bytes: int, rows: Cut) -> float:
    """The factor on the cycles of a loop that reads a whole vector of weights for each tap.

    Every strip reads them all again, and as many bytes of input, so they may outgrow the caches.
    """
    most = MOST_SLOWDOWN if rows.axis.kernel > 1 else MOST_SLOWDOWN_IN_ORDER
    return min(max(weights_bytes / CACHED_WEIGHTS, 1), most)


def last_shrinks(draft: Draft, height: int, width: int, pixels_per_vector: float) -> list[Shrink]:
    """The end of `Draft.shrinks`. It takes `height` by `width` outputs to fill a register tile."""
    rows, columns = draft.rows, draft.columns
    pixel_cycles = max(draft.cycles / (draft.problem.pixels * draft.units), 1)  # for each unit
    pixels = math.ceil(min(FEWEST_VECTORS * pixels_per_vector, LONGEST_TILE / pixel_cycles))
    # Of all tiles with so many pixels, the one shaped like the kernel has the fewest inputs.
    shaped = math.isqrt(pixels * (rows.halo + 1) // (columns.halo + 1))
    fewest_rows = max(min(shaped, pixels // width), ceil_div(pixels, columns.length), height)
    fewest_columns = max(ceil_div(pixels, min(fewest_rows, rows.length)), width)
    most_scratch = max(MOST_SCRATCH, MOST_GROWTH * draft.scratch(1, 1, 1))

    def cycles(*sizes: int) -> float:
        return pixel_cycles * math.prod(sizes)

    return [
        Shrink(CHANNELS, 1, draft.scratch, MOST_SCRATCH),
        Shrink(ROWS, fewest_rows, draft.scratch, MOST_SCRATCH),
        Shrink(COLUMNS, fewest_columns, draft.scratch, MOST_SCRATCH),
        # Threads share whole tiles, and Ctrl-C is only seen between them.
        Shrink(CHANNELS, 1, cycles, LARGEST_TILE),
        Shrink(ROWS, fewest_rows, cycles, LARGEST_TILE),
        Shrink(COLUMNS, fewest_columns, cycles, LARGEST_TILE),
        # With a large stride, outputs share few inputs, so even that tile may need too much.
        Shrink(COLUMNS, width, draft.scratch, most_scratch),
        Shrink(ROWS, 1, draft.scratch, most_scratch),
        Shrink(COLUMNS, 1, draft.scratch, most_scratch),
    ]
