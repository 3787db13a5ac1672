"""Schedule depthwise.cl: register tiles over the reduced views."""

from __future__ import annotations

import math

import pyopencl as cl

from dwplan.opencl import macros
from dwplan.opencl.arrays import Placement
from dwplan.opencl.item_tile import choose_item_tile, lane_count, runs_along_rows, tile_count
from dwplan.opencl.program import Grid, Macros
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
        self.item = item = choose_item_tile(problem)
        self.axes = item.axes(problem)
        rows, columns = self.axes
        lanes = lane_count(problem, item.vector)
        counts = {
            "LANE": lanes,
            "RUN": problem.out_channels // (lanes * item.vector),
            "ROW_PHASE": phase_count(rows),
            "ROW_TILE": tile_count(rows, item.rows),
            "COLUMN_PHASE": phase_count(columns),
            "COLUMN_TILE": tile_count(columns, item.columns),
        }
        # Neighbouring items read neighbouring addresses, and nearby ones share their tiles' rims.
        along, down = ("ROW", "COLUMN") if item.transposed else ("COLUMN", "ROW")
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

    def configure(
        self, x: Placement, y: Placement, batch: int, most_items: int
    ) -> tuple[Macros, Grid]:
        problem, item = self.problem, self.item
        channels_first = problem.layout.channels_first
        column_step = 1 if channels_first else problem.out_channels
        row_step = problem.columns.kernel * column_step
        if item.transposed:
            x, y, row_step, column_step = x.transposed(), y.transposed(), column_step, row_step
        input_vector = ceil_div(item.vector, problem.multiplier)
        constants: Macros = {
            **macros.geometry(*self.axes, problem.padding_mode),
            **macros.steps(x, y),
            **macros.numbers(problem, x, y, input_vector, item.vector),
            "MULTIPLIER": problem.multiplier,
            "WEIGHT_VECTOR_BYTES": item.vector * macros.sum_type(problem).itemsize,
            "WEIGHT_ROW_STEP": row_step,
            "WEIGHT_COLUMN_STEP": column_step,
            "WEIGHT_CHANNEL_STEP": problem.taps if channels_first else 1,
            "ROW_TILE": item.rows,
            "COLUMN_TILE": item.columns,
            "CHUNK": item.chunk,
            "UNROLL_ROWS": item.unrolled,
            "IMAGE_ITEMS": self.image_items,
        }
        place = 1
        for name, count in self.digits.items():
            constants |= {f"{name}_PLACE": place, f"{name}_COUNT": count}
            place *= count
        return constants, self.grid(batch, most_items)

    def grid(self, batch: int, most_items: int) -> Grid:
        return Grid.covering(batch * self.image_items, min(GROUP_SIZE, most_items))

    def describe(self, most_items: int) -> dict[str, str]:
        item = self.item
        tile = (item.columns, item.rows) if item.transposed else (item.rows, item.columns)
        channels = f"{item.vector} channel{'s' * (item.vector > 1)}"
        walk = "columns" if item.transposed else "rows"
        return {
            "tile": f"{tile[0]}×{tile[1]} outputs of one view × {channels} per item, "
            f"{self.image_items:,} items per image",
            "loop": f"over input {walk}, {'unrolled' if item.unrolled else 'skipping padding'}, "
            f"{item.chunk} taps at a time",
        }
