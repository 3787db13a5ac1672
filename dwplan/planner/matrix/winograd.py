"""Winograd's algorithm within each reduced view: for 3×3, 16 products where others need 36."""

from __future__ import annotations

from dwplan.planner.job import Algorithm, Buffers
from dwplan.planner.matrix import packing, panels
from dwplan.planner.matrix.panels import MOST_SCRATCH
from dwplan.planner.matrix.settings import MatrixSettings
from dwplan.planner.offer import TILE, Draft, Offer, Request
from dwplan.planner.sizes import BLOCK_BYTES
from dwplan.planner.tiles import CHANNELS, COLUMNS, ROWS, Shrink
from dwplan.planner.views import ceil_div

KERNELS = ((3, 3), (3, 1), (1, 3), (1, 2))  # as in winograd.pxi
TRANSFORM = 1.75  # cycles per product and vector, either way
PRODUCTS = 512  # of all the blocks in a tile: enough for a pass over the weights


def winograd(request: Request) -> Offer | str:
    problem = request.problem
    rows, columns = problem.rows, problem.columns
    if (rows.kernel, columns.kernel) not in KERNELS or rows.stride * columns.stride > 1:
        return "it needs stride 1 and a 3×3, 3×1, 1×3 or 1×2 kernel"
    if problem.groups > 1 or problem.quantization is not None:
        return "it needs floating point and no groups"
    if request.fused:
        return "its blocks cannot follow the bands of a fused block"
    return _Winograd(request).offer()


def _blocks(outputs: int, phases: int, side: int) -> int:
    """The blocks that cover so many adjacent outputs, of which no block has two phases."""
    each, longer = divmod(outputs, phases)
    return longer * ceil_div(each + 1, side) + (phases - longer) * ceil_div(each, side)


class _Winograd(Draft):
    def __init__(self, request: Request) -> None:
        problem, arithmetic = request.problem, request.floats
        super().__init__(request, arithmetic, 1)
        self.vectors = arithmetic.vectors(problem.out_channels)
        self.panel = panels.panel_width(self.vectors, arithmetic)
        self.pitch = arithmetic.whole_vectors(problem.depth)
        down, across = problem.rows, problem.columns
        self.block = height, width = min(down.kernel, 2), min(across.kernel, 2)
        self.products = (down.kernel + height - 1) * (across.kernel + width - 1)
        self.weights_bytes = self.products * problem.depth * self.vectors * arithmetic.vector_bytes
        rows, columns = panels.pixel_cuts(request, self.pitch, self.block)
        self.rows = rows._replace(unit=height * rows.tap_step)
        self.columns = columns._replace(unit=width * columns.tap_step)

        per_product = self.vectors * (problem.depth * panels.multiply_add_cost(self.panel) + 2)
        per_product += TRANSFORM * (arithmetic.vectors(problem.depth) + self.vectors)
        blocks = _blocks(down.out_size, down.dilation, height)
        blocks *= _blocks(across.out_size, across.dilation, width)
        self.cycles = blocks * self.products * per_product

    def blocks(self, height: int, width: int, _: int) -> int:
        down = _blocks(height, self.rows.tap_step, self.block[0])
        return down * _blocks(width, self.columns.tap_step, self.block[1])

    def buffers(self, height: int, width: int, _: int) -> Buffers:
        count, vector_bytes = self.blocks(height, width, 1), self.arithmetic.vector_bytes
        pixels = self.rows.inputs(height, self.padded) * self.columns.inputs(width, self.padded)
        result = height * width * (self.panel + 1) * vector_bytes
        return Buffers(
            loaded=pixels * self.pitch,
            arranged=self.products * (count * self.pitch + 64),
            products=self.products * (count * self.panel * vector_bytes + 64),
            result=result,
            table=BLOCK_BYTES * count + 8 * self.problem.depth,
        )

    def steps(self) -> list[Shrink]:
        blocks = min(PRODUCTS // self.products, panels.MOST_BLOCKS)
        return [
            Shrink(ROWS, self.rows.unit, self.blocks, blocks),
            Shrink(COLUMNS, self.columns.unit, self.blocks, blocks),
            Shrink(COLUMNS, self.columns.unit, self.scratch, MOST_SCRATCH),
            Shrink(ROWS, 1, self.scratch, MOST_SCRATCH),
            Shrink(COLUMNS, 1, self.scratch, MOST_SCRATCH),
        ]

    def offer(self) -> Offer:
        problem, request, arithmetic = self.problem, self.request, self.arithmetic
        tiling, buffers = self.cut(self.panel * arithmetic.lanes, (ROWS, COLUMNS, CHANNELS))
        narrow = problem.depth < arithmetic.lanes
        per_tile = ceil_div(self.vectors, self.panel) * (self.products / 2 + 1) * TILE
        per_tile += panels.fetch_cost(self.weights_bytes)
        cycles = self.cycles + tiling.pixel_tiles() * per_tile
        few_outputs = problem.multiplier < arithmetic.lanes
        return Offer(
            cycles
            + panels.staging_cost(request, arithmetic, tiling, self.padded, narrow, few_outputs),
            Algorithm.WINOGRAD,
            tiling,
            buffers,
            packing.MatrixPacking(
                packing.pack_winograd,
                arithmetic,
                (1 + self.products * problem.depth) * arithmetic.vector_bytes,
                self.panel,
            ),
            MatrixSettings(self.panel),
            copies=request.copies(True, few_outputs, request.planar),
            group=problem.multiplier,
            channel_lanes=arithmetic.lanes,
            always_load=narrow,
        )
