"""How vectors of channels, read in place, fall on the lines and sets of the first cache.

A strip takes one vector from each of many pixels. Where pixels are a power of two apart, those
all fall into a few sets, and push each other out.
"""

from __future__ import annotations

from math import gcd
from typing import NamedTuple

from dwplan.planner.sizes import ROLLING_STRIP
from dwplan.planner.target import CACHE_LINE, LEVEL_2_CACHE
from dwplan.planner.tiles import Cut
from dwplan.planner.views import ceil_div
from dwplan.spec.problem import Problem

WAY = 4096  # bytes between addresses that fall into the same set
WAYS = 12  # cache lines in one set

# Tuned on a Zen 4, a Zen 5 and a Xeon (Sapphire Rapids).
BAND = 8  # rows in a tile: the next vector of channels must still find their lines in the cache
STREAMED_STRIP = 4  # outputs of a 3×3 strip whose image outgrows the core's caches
MOST_SHARED_LINES = 2 * WAYS  # in one set: up to here, the misses cost less than a copy
HIDDEN_LINES = 6  # in one set, for each tap that a loaded input serves

# Where realigning gains. Tuned on the same CPUs.
REALIGN_COLUMNS = 3  # outputs of a view, at least: fewer load too little
REALIGN_TAPS = 49  # at most: more hide the loads behind multiply-adds
REALIGN_VECTORS = 16  # in a pixel, at least, to pay for the one more that it takes
REALIGN_STRIDED_VECTORS = 6  # the same with a stride, where each output loads more
REALIGN_PIXELS = 256  # at least, to pay for moving the weights in every run


def pixel_bytes(problem: Problem) -> int:
    return problem.channels * problem.dtype.itemsize


def _row_step(problem: Problem) -> int:
    """Bytes between the rows that a kernel reads."""
    return problem.columns.size * problem.rows.dilation * pixel_bytes(problem)


def rolling_strip(problem: Problem) -> int:
    """Outputs of a 3×3 strip that reads in place.

    Each pixel under it is a stream of loads, and prefetchers follow only a few dozen streams.
    """
    image = problem.rows.size * problem.columns.size * pixel_bytes(problem)
    return ROLLING_STRIP if image <= LEVEL_2_CACHE else STREAMED_STRIP


def rolling_band(problem: Problem) -> int:
    """Rows in a 3×3 tile. If they share their sets, they and their halo must fit eight ways."""
    return BAND - 2 if _row_step(problem) % WAY == 0 else BAND


class Strips(NamedTuple):
    """The strips of a layer, and what their loads do to the first cache."""

    problem: Problem
    rows: Cut
    columns: Cut
    length: int  # outputs in a strip
    rolls: bool

    def _lines_per_set(self, rows: int, columns: int) -> float:
        """Cache lines that compete for a set, when one vector is read from so many pixels."""
        problem = self.problem
        column = pixel_bytes(problem) * problem.columns.dilation
        return rows * columns * max(gcd(column, _row_step(problem), WAY), CACHE_LINE) / WAY

    def lose_shared_lines(self) -> bool:
        """Whether a cache line of a narrow type is evicted before its other vectors are read."""
        rows, columns = min(self.rows.length, BAND), min(self.columns.length, self.length)
        return self._lines_per_set(rows, columns) > MOST_SHARED_LINES

    def lose_reread_lines(self, turns: int) -> bool:
        """Whether inputs are evicted before the next kernel row, or turn of a group, reads them.

        A wide kernel does enough with each load to hide some misses.
        """
        down, across = self.rows.axis, self.columns.axis
        if self.rolls or down.kernel <= self.rows.stride:
            return False
        rows = min(down.kernel, ceil_div(down.size, down.dilation))
        columns = self.columns.inputs(min(self.columns.length, self.length), padded=False)
        bearable = max(HIDDEN_LINES * across.kernel / self.columns.stride, WAYS)
        return self._lines_per_set(rows, columns) * turns > bearable

    def gain_from_alignment(self, vectors: int) -> bool:
        """Whether loads within one line each are worth one more vector for each pixel."""
        if self.columns.length < REALIGN_COLUMNS or self.problem.taps > REALIGN_TAPS:
            return False
        if self.columns.stride > 1:
            return vectors >= REALIGN_STRIDED_VECTORS
        crowded = self.rolls and pixel_bytes(self.problem) % (WAY // 4) == 0
        return vectors >= REALIGN_VECTORS and (self.problem.pixels >= REALIGN_PIXELS or crowded)
