"""Winograd's algorithm within each reduced view: for 3×3, 16 products where others need 36."""

from __future__ import annotations

from dwplan.planner.job import Algorithm, Buffers
from dwplan.planner.matrix import panels, weak_taps
from dwplan.planner.matrix.packing import WinogradPacking, middle_taps
from dwplan.planner.matrix.panels import MOST_SCRATCH
from dwplan.planner.offer import TILE, Draft, Offer, Request
from dwplan.planner.packing import entries
from dwplan.planner.sizes import BLOCK_BYTES
from dwplan.planner.target import CACHE_LINE
from dwplan.planner.tiles import CHANNELS, COLUMNS, ROWS, Shrink
from dwplan.planner.views import ceil_div
from dwplan.spec.arguments import Array
from dwplan.spec.problem import Problem

KERNELS = ((3, 3), (3, 1), (1, 3), (2, 2), (1, 2))  # as in winograd.pxi
_OFFSET_BYTES = 8

# The package's docstring names the CPUs that these numbers were tuned on.
_TRANSFORM = 1.75  # cycles per product and vector, of inputs or of outputs
_SUM_ENDS = 2  # cycles per product and vector of outputs, to clear and store its sum
_PRODUCT_START = TILE / 2  # cycles per product and panel of a tile
_TILE_PRODUCTS = 512  # of all the blocks in a tile: enough to repay a pass over the weights
_LEAST_DEPTH = 4  # input channels: with fewer, the costs above exceed those of a direct sum
_LEAST_2X2_CHANNELS = 32  # in and out. With 24 of each, a direct sum is a fifth faster


def winograd(request: Request) -> Offer | str:
    reason = _decline(request.problem) or _inexact(request) or request.facts.against_winograd
    return reason or _Winograd(request).offer()


def objection(problem: Problem, weights: Array) -> str:
    """Why Winograd should run this layer only if it is forced to, at any size of image, or ""."""
    if _decline(problem):
        return ""
    if problem.depth < _LEAST_DEPTH:
        return "it saves nothing on so few input channels"
    if problem.taps == 4 and min(problem.depth, problem.out_channels) < _LEAST_2X2_CHANNELS:
        return "a 2×2 kernel saves too little on so few channels"
    return weak_taps.objection(weights)


def _decline(problem: Problem) -> str | None:
    rows, columns = problem.rows, problem.columns
    if (rows.kernel, columns.kernel) not in KERNELS or rows.stride * columns.stride > 1:
        return "it needs stride 1 and a 3×3, 3×1, 1×3, 2×2 or 1×2 kernel"
    return "the layer has groups" if problem.groups > 1 else None


def _inexact(request: Request) -> str | None:
    """Why the sums of an 8-bit layer would not be exact."""
    problem, facts = request.problem, request.facts
    if problem.quantization is None:
        return None
    if not request.target.arithmetic("int8").widens:
        return "its transforms do not fit the bytes that dot products take"
    # An input doubles in the transform along one axis, and the sum before a halving doubles again.
    largest = 4 * 255 * min(128 * facts.terms, 255) * problem.taps * problem.depth
    return None if facts.exact_in_int32 and largest < 2**31 else "its sums could overflow int32"


def _blocks(outputs: int, phases: int, side: int) -> int:
    """The blocks of `side` outputs, each within one phase, that cover so many adjacent outputs."""
    each, longer = divmod(outputs, phases)
    return longer * ceil_div(each + 1, side) + (phases - longer) * ceil_div(each, side)


class _Winograd(Draft):
    """A tile holds whole blocks of outputs, by one panel."""

    def __init__(self, request: Request) -> None:
        problem = request.problem
        arithmetic = request.target.arithmetic("int8") if problem.quantization else request.floats
        super().__init__(request, arithmetic, 1)
        self.vectors = arithmetic.vectors(problem.out_channels)
        self.panel = panels.panel_width(self.vectors, arithmetic)
        self.steps = ceil_div(problem.depth, arithmetic.products_per_lane)
        self.pixel_bytes = arithmetic.whole_vectors(problem.depth)  # as loaded
        down, across = problem.rows, problem.columns
        self.block = height, width = min(down.kernel, 2), min(across.kernel, 2)
        self.products = (down.kernel + height - 1) * (across.kernel + width - 1)
        self.weights_bytes = self.products * self.steps * self.vectors * arithmetic.vector_bytes
        rows, columns = panels.pixel_cuts(request, self.pixel_bytes, self.block)
        self.rows = rows._replace(unit=height * rows.tap_step, block=height)
        self.columns = columns._replace(unit=width * columns.tap_step, block=width)

        per_sum = self.steps * panels.multiply_add_cost(self.panel, arithmetic) + _SUM_ENDS
        per_product = self.vectors * per_sum
        per_product += _TRANSFORM * (arithmetic.vectors(self.steps) + self.vectors)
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
            loaded=pixels * self.pixel_bytes,
            arranged=self.products
            * (count * self.arithmetic.whole_vectors(self.steps) + CACHE_LINE),
            products=self.products * (count * self.panel * vector_bytes + CACHE_LINE),
            result=result,
            table=_OFFSET_BYTES * (self.steps + 1) + BLOCK_BYTES * count,
        )

    def shrinks(self) -> list[Shrink]:
        blocks = min(_TILE_PRODUCTS // self.products, panels.MOST_BLOCKS)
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
        loads = problem.depth < arithmetic.lanes or arithmetic.widens
        per_tile = ceil_div(self.vectors, self.panel) * (TILE + self.products * _PRODUCT_START)
        per_tile += panels.fetch_cost(self.weights_bytes)
        cycles = self.cycles + tiling.pixel_tiles() * per_tile
        few_outputs = problem.multiplier < arithmetic.lanes
        cycles += panels.staging_cost(request, arithmetic, tiling, self.padded, loads, few_outputs)
        planes = self.products
        if not arithmetic.integer_sums:
            planes += len(middle_taps(problem.rows.kernel, problem.columns.kernel))
        weights_block = entries(problem, planes * self.steps) * arithmetic.vector_bytes
        return Offer(
            cycles,
            Algorithm.WINOGRAD,
            tiling,
            buffers,
            WinogradPacking(arithmetic, weights_block, self.panel),
            panels.settings(arithmetic, self.panel, self.steps),
            copies=request.copies(True, few_outputs, request.planar),
            group=problem.multiplier,
            channel_lanes=arithmetic.lanes,
            always_load=loads,
        )
