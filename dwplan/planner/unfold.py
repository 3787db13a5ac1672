"""The schedule of `im2col`: a layer whose output channels are the columns of the matrix."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dwplan.planner.job import Algorithm, Buffers, form
from dwplan.planner.offer import Offer, Request, tile_work_limit
from dwplan.planner.schedule import Layer, Schedule
from dwplan.planner.sizes import LANE_MASK_BYTES
from dwplan.planner.target import Arithmetic, Target
from dwplan.planner.tiles import COLUMNS, ROWS, Cut, Shrink, Tiling, shrink
from dwplan.spec.activation import IDENTITY
from dwplan.spec.arguments import Array
from dwplan.spec.layouts import LAYOUTS, Layout, WeightsOrder
from dwplan.spec.problem import Axis, Problem

_BYTES_PER_CYCLE = 24  # of the matrix written, on a Zen 5
_SHORTEST_ROW = 64  # pixels in a tile, before rows are cut to share the work
_FEWEST_TRANSPOSED = 4  # pixels in a tile's row, for a transpose to beat copying elements
_TABLE_ENTRY = 16  # bytes per column of the matrix: its offset and its tap
_LONGEST_TABLE = 12_000  # columns, such that their entries and masks stay under 1 MiB


class UnfoldSettings(NamedTuple):
    channels_first: bool
    transposes: bool
    bias_column: bool

    @property
    def family(self) -> str:
        return "unfold"

    def register_tile(self) -> str:
        return "transposed squares" if self.transposes else "copies"


class _NoPacking(NamedTuple):
    """The weights of im2col are the values of its padding and bias column, as they come."""

    arithmetic: Arithmetic
    weights_block: int = 0

    def pack(self, problem: Problem, weights: Array, bias: Array | None) -> Array:
        return weights


class _UnfoldSchedule(Schedule):
    """Whatever the layout of the input, the matrix comes as (N, OH, OW, columns)."""

    def forms(self) -> tuple[dict[str, Any], dict[str, Any]]:
        problem = self.layers[0].problem
        shape = 1, problem.rows.out_size, problem.columns.out_size, problem.out_channels
        matrix = form(LAYOUTS["NHWC"], shape, self.output_dtype, sideways=False)
        return super().forms()[0], matrix


def plan_unfold(
    target: Target,
    layout: Layout,
    rows: Axis,
    columns: Axis,
    channels: int,
    length: int,
    dtype: np.dtype[Any],
) -> Schedule:
    channels_first = layout.channels_first
    no_weights = WeightsOrder((), (), (rows.kernel, columns.kernel, channels, length))
    problem = Problem(
        layout, rows, columns, channels, length, 1, "zeros", IDENTITY, None,
        dtype, dtype, dtype, no_weights,
    )  # fmt: skip
    cycles = problem.pixels * (length * dtype.itemsize / _BYTES_PER_CYCLE)

    def work(height: int, width: int, _: int) -> float:
        return height * width / problem.pixels

    part = tile_work_limit(cycles)
    shrinks = [Shrink(ROWS, 1, work, part), Shrink(COLUMNS, _SHORTEST_ROW, work, part)]
    height, width, _ = shrink([rows.out_size, columns.out_size, 1], shrinks)
    transposes = channels_first and columns.stride <= 2
    transposes &= width >= _FEWEST_TRANSPOSED and length <= _LONGEST_TABLE
    scratch = Buffers(arranged=2 * LANE_MASK_BYTES * problem.taps, table=_TABLE_ENTRY * length)
    offer = Offer(
        cycles,
        Algorithm.UNFOLD,
        Tiling(Cut(rows, False, height), Cut(columns, False, width), length),
        scratch if transposes else Buffers(),
        _NoPacking(target.arithmetic("float32")),
        UnfoldSettings(channels_first, transposes, length > problem.taps * channels),
        copies="",
        group=length,
        channel_lanes=1,
    )
    return _UnfoldSchedule([Layer(Request(problem, target), "im2col", offer)])
