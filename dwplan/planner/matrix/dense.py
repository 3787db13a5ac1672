"""The strategies that are one matrix product of pixels by output channels."""

from __future__ import annotations

from dwplan.planner.job import Algorithm, Buffers
from dwplan.planner.matrix import packing, panels
from dwplan.planner.matrix.panels import FEWEST_PIXELS, MOST_SCRATCH
from dwplan.planner.matrix.settings import MatrixSettings
from dwplan.planner.offer import TILE, Draft, Offer, Request
from dwplan.planner.packing import entries
from dwplan.planner.sizes import PRODUCT_BYTES
from dwplan.planner.target import LEVEL_1_CACHE, LEVEL_2_CACHE
from dwplan.planner.tiles import CHANNELS, COLUMNS, ROWS, Shrink
from dwplan.planner.views import ceil_div


def pointwise(request: Request) -> Offer | str:
    """A 1×1 kernel: the input is the matrix."""
    if request.problem.taps > 1:
        return "the kernel is not 1×1"
    return _decline(request) or _Product(request, Algorithm.INDIRECT).offer()


def indirect(request: Request) -> Offer | str:
    """The matrix is gathered through a table of addresses, one per pixel and tap."""
    if request.problem.taps == 1:
        return "a 1×1 kernel has nothing to gather"
    return _decline(request) or _Product(request, Algorithm.INDIRECT).offer()


def im2col(request: Request) -> Offer | str:
    """A whole patch is one long sum, which suits few input channels."""
    if request.problem.groups > 1:
        return "the layer has groups"
    return _Product(request, Algorithm.IM2COL).offer()


def _decline(request: Request) -> str | None:
    return "the layer is depthwise" if request.problem.depth == 1 < request.problem.groups else None


class _Product(Draft):
    """A tile holds one panel of one group, or as many whole groups as fill about a panel."""

    def __init__(self, request: Request, algorithm: Algorithm) -> None:
        problem, self.dots = request.problem, request.problem.quantization is not None
        arithmetic = request.target.arithmetic("int8") if self.dots else request.floats
        self.algorithm, self.unfolds = algorithm, algorithm == Algorithm.IM2COL
        self.fold = 1 if self.unfolds else panels.fold_for(problem, arithmetic)
        group_vectors = arithmetic.vectors(problem.multiplier * self.fold)
        self.vectors = problem.groups * group_vectors
        self.panel = panels.panel_width(group_vectors, arithmetic)
        groups, self.channels = 1, self.panel * arithmetic.lanes
        if group_vectors == self.panel:
            groups = min(max(4 * arithmetic.lanes // problem.multiplier, 1), problem.groups)
            self.channels = groups * problem.multiplier
        super().__init__(request, arithmetic, 1)
        self.padded |= self.unfolds
        self.in_pixel = groups * problem.depth * arithmetic.real_bytes
        self.rows, self.columns = panels.pixel_cuts(request, self.in_pixel)

        self.taps = 1 if self.unfolds else problem.taps
        # The runs of adjacent inputs in a patch, as list_patch of dense.pxi finds them.
        self.runs = 1
        if self.unfolds:
            self.runs = problem.rows.kernel if self.columns.tap_step == 1 else problem.taps
        run = problem.taps // self.taps * problem.depth // self.runs
        steps_per_run = ceil_div(run, 4) if self.dots else run // self.fold
        self.steps_per_tap = request.facts.terms * self.runs * steps_per_run
        self.weights_bytes = self.vectors * self.taps * self.steps_per_tap * arithmetic.vector_bytes

        pixel_taps: float = problem.pixels * self.taps
        if not (self.dots or self.unfolds):  # padding is skipped by blocks, so only some columns'
            down, across = request.real_taps
            pixel_taps = down * (3 * across + problem.columns.out_size * problem.columns.kernel) / 4
        per_tap = self.vectors * self.steps_per_tap * panels.multiply_add_cost(self.panel)
        per_tap += ceil_div(self.vectors, self.panel) + 2 * (self.taps > 1)
        self.cycles = pixel_taps * per_tap + problem.pixels * self.vectors * self.fold

    def buffers(self, height: int, width: int, _: int) -> Buffers:
        pixels, lanes = height * width, self.arithmetic.lanes
        in_columns = self.columns.inputs(width, self.padded)
        if self.unfolds and self.problem.depth <= lanes:  # planes may be loaded, in whole vectors
            in_columns += lanes
        result = pixels * self.arithmetic.whole_vectors(self.channels + lanes - 1)
        return Buffers(
            loaded=self.rows.inputs(height, self.padded) * in_columns * self.in_pixel,
            arranged=self.in_pixel,
            products=8 * self.steps_per_tap + pixels + 8,  # offsets, and the ends of zones
            result=result,
            table=PRODUCT_BYTES + 8 * pixels * (1 + self.taps),
        )

    def work(self, height: int, width: int, _: int) -> float:
        return super().work(height, width, 1) * self.channels / self.problem.out_channels

    def steps(self) -> list[Shrink]:
        rows, columns, scratch, work = self.rows, self.columns, self.scratch, self.work
        # Weights that overflow the cache are fetched for every tile, so tiles are then larger.
        near = LEVEL_2_CACHE if self.weights_bytes > LEVEL_2_CACHE // 2 else 4 * LEVEL_1_CACHE
        halo = rows.halo * (self.unfolds or self.request.planar)
        return [
            Shrink(ROWS, max(ceil_div(2 * FEWEST_PIXELS, columns.length), halo), scratch, near),
            Shrink(COLUMNS, max(2 * FEWEST_PIXELS, 2 * columns.halo), scratch, near),
            Shrink(ROWS, ceil_div(FEWEST_PIXELS, columns.length), work, 1),
            Shrink(COLUMNS, 4 * FEWEST_PIXELS, work, 1),
            Shrink(ROWS, 1, scratch, MOST_SCRATCH),
            Shrink(COLUMNS, 1, scratch, MOST_SCRATCH),
        ]

    def offer(self) -> Offer:
        problem, request, arithmetic = self.problem, self.request, self.arithmetic
        tiling, buffers = self.cut(self.channels, (ROWS, COLUMNS, CHANNELS))
        always_load = self.dots and problem.depth % 4 != 0
        flips = (problem.dtype.kind == "i") != arithmetic.signed_input
        loads = self.unfolds or always_load or (flips if self.dots else request.converts_input)
        per_tile: float = ceil_div(problem.out_channels, self.channels) * TILE
        per_tile += panels.fetch_cost(self.weights_bytes) + self.steps_per_tap
        cycles = self.cycles + tiling.pixel_tiles() * per_tile
        staging = panels.staging_cost(request, arithmetic, tiling, self.padded, loads)
        if self.unfolds and request.planar and problem.depth <= arithmetic.lanes and not self.dots:
            staging /= 2  # planes are loaded as they are
        rows = entries(problem, self.taps * self.steps_per_tap)
        return Offer(
            cycles + staging,
            self.algorithm,
            tiling,
            buffers,
            packing.MatrixPacking(
                packing.pack_unfolded if self.unfolds else packing.pack_gathered,
                arithmetic,
                rows * arithmetic.vector_bytes,
                self.panel,
                self.fold,
                request.facts.terms,
                self.runs if self.dots else 1,
            ),
            MatrixSettings(self.panel, self.fold, request.facts.terms),
            copies=request.copies(loads, False, request.planar),
            group=problem.multiplier,
            channel_lanes=arithmetic.lanes,
            always_load=always_load,
        )
