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
WAYS = 12  # lines in one set
BAND = 8  # rows of input per vector: the next vector must still find their lines in the cache


def pixel_bytes(problem: Problem) -> int:
    return problem.channels * problem.dtype.itemsize


def _row_step(problem: Problem) -> int:
    """Bytes between the rows that a kernel reads."""
    return problem.columns.size * problem.rows.dilation * pixel_bytes(problem)


def rolling_strip(problem: Problem) -> int:
    """Outputs of a 3×3 strip. Each of its pixels is a stream of its own, and beyond the core's
    caches the prefetchers follow only a few dozen."""
    image = problem.rows.size * problem.columns.size * pixel_bytes(problem)
    return ROLLING_STRIP if image <= LEVEL_2_CACHE else 4


def rolling_band(problem: Problem) -> int:
    """Rows that share their sets must fit, with their halo, into a cache of eight ways."""
    return BAND - 2 if _row_step(problem) % WAY == 0 else BAND


class Strips(NamedTuple):
    """A layer as a register tile goes through it."""

    problem: Problem
    rows: Cut
    columns: Cut
    length: int
    rolls: bool

    def _lines_per_set(self, rows: int, columns: int) -> float:
        """For one vector of so many pixels."""
        problem = self.problem
        column = pixel_bytes(problem) * problem.columns.dilation
        return rows * columns * max(gcd(column, _row_step(problem), WAY), CACHE_LINE) / WAY

    def lose_shared_lines(self) -> bool:
        """Narrow types come several vectors to a line, and a strip's lines must stay for all."""
        rows, columns = min(self.rows.length, BAND), min(self.columns.length, self.length)
        return self._lines_per_set(rows, columns) > 2 * WAYS  # a few misses cost less than a copy

    def lose_reread_lines(self, turns: int) -> bool:
        """Each row of a kernel, and each turn of a group, reads an input again.

        Only a long line of taps does enough with each load to hide a miss.
        """
        down, across = self.rows.axis, self.columns.axis
        if self.rolls or down.kernel <= self.rows.stride:
            return False
        rows = min(down.kernel, ceil_div(down.size, down.dilation))
        columns = self.columns.inputs(min(self.columns.length, self.length), padded=False)
        bearable = max(6 * across.kernel / self.columns.stride, WAYS)
        return self._lines_per_set(rows, columns) * turns > bearable

    def gain_from_alignment(self, vectors: int) -> bool:
        """Whether loads within one line each are worth one more vector for each pixel."""
        if self.columns.length <= 2 or self.problem.taps > 49:
            return False  # loads are few, or hidden behind the multiply-adds
        if self.columns.stride > 1:
            return vectors >= 6
        crowded = self.rolls and pixel_bytes(self.problem) % (WAY // 4) == 0
        # Each run moves the weights to match, which takes as long as a dozen pixels.
        return vectors >= 16 and (self.problem.pixels >= 256 or crowded)
