"""Schedule depthwise.cl: register tiles over the reduced views."""

from __future__ import annotations

import math

import pyopencl as cl

from dwplan.opencl import macros
from dwplan.opencl.arrays import Placement
from dwplan.opencl.program import Grid, Macros
from dwplan.opencl.tiling import choose_tiling, lane_count, runs_along_rows, tile_count
from dwplan.planner.views import ceil_div, phase_count
from dwplan.spec.arguments import Array
from dwplan.spec.problem import Problem

GROUP_SIZE = 128


class Depthwise:
    name = "direct"
    file = "depthwise"
    table_size = 0

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.tiling = tiling = choose_tiling(problem)
        self.axes = tiling.axes(problem)
        rows, columns = self.axes
        lanes = lane_count(problem, tiling.vector)
        counts = {
            "LANE": lanes,
            "RUN": problem.out_channels // (lanes * tiling.vector),
            "ROW_PHASE": phase_count(rows),
            "ROW_TILE": tile_count(rows, tiling.rows),
            "COLUMN_PHASE": phase_count(columns),
            "COLUMN_TILE": tile_count(columns, tiling.columns),
        }
        # Neighbouring items read neighbouring addresses, and nearby ones share their tiles' rims.
        along, down = ("ROW", "COLUMN") if tiling.transposed else ("COLUMN", "ROW")
        if runs_along_rows(problem):
            pixels = (f"{along}_PHASE", f"{along}_TILE", f"{down}_PHASE", f"{down}_TILE")
        else:
            pixels = (f"{along}_TILE", f"{down}_TILE", f"{along}_PHASE", f"{down}_PHASE")
        self.digits = {name: counts[name] for name in ("LANE", *pixels, "RUN")}
        self.image_items = math.prod(counts.values())

    def pack(self, weights: Array) -> Array:
        taps = weights.reshape(self.problem.taps, -1)
        return taps.T if self.problem.layout.channels_first else taps

    def tables(self, queue: cl.CommandQueue) -> tuple[cl.Buffer, ...]:
        return ()

    def macros(self, x: Placement, y: Placement) -> Macros:
        problem, tiling = self.problem, self.tiling
        channels_first = problem.layout.channels_first
        column_step = 1 if channels_first else problem.out_channels
        row_step = problem.columns.kernel * column_step
        if tiling.transposed:
            x, y, row_step, column_step = x.transposed(), y.transposed(), column_step, row_step
        input_vector = ceil_div(tiling.vector, problem.multiplier)
        constants: Macros = {
            **macros.geometry(*self.axes, problem.padding_mode),
            **macros.steps(x, y),
            **macros.numbers(problem, x, y, input_vector, tiling.vector),
            "MULTIPLIER": problem.multiplier,
            "WEIGHT_VECTOR_BYTES": tiling.vector * macros.sum_type(problem).itemsize,
            "WEIGHT_ROW_STEP": row_step,
            "WEIGHT_COLUMN_STEP": column_step,
            "WEIGHT_CHANNEL_STEP": problem.taps if channels_first else 1,
            "ROW_TILE": tiling.rows,
            "COLUMN_TILE": tiling.columns,
            "CHUNK": tiling.chunk,
            "UNROLL_ROWS": tiling.unrolled,
            "IMAGE_ITEMS": self.image_items,
        }
        place = 1
        for name, count in self.digits.items():
            constants |= {f"{name}_PLACE": place, f"{name}_COUNT": count}
            place *= count
        return constants

    def grid(self, batch: int) -> Grid:
        return Grid.covering(batch * self.image_items, GROUP_SIZE)

    def describe(self) -> dict[str, str]:
        tiling = self.tiling
        tile = (tiling.columns, tiling.rows) if tiling.transposed else (tiling.rows, tiling.columns)
        channels = f"{tiling.vector} channel{'s' * (tiling.vector > 1)}"
        walk = "columns" if tiling.transposed else "rows"
        return {
            "tile": f"{tile[0]}×{tile[1]} outputs of one view × {channels} per item, "
            f"{self.image_items:,} items per image",
            "loop": f"over input {walk}, {'unrolled' if tiling.unrolled else 'skipping padding'}, "
            f"{tiling.chunk} taps at a time",
        }
