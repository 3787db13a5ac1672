"""The strategy whose vectors hold neighbouring pixels of one row."""

from __future__ import annotations

from math import gcd

from dwplan.planner.direct import long_kernels, packing, stencil
from dwplan.planner.direct.settings import DirectSettings
from dwplan.planner.direct.stencil import MOST_SCRATCH, SPREAD, STRIP
from dwplan.planner.job import Algorithm, Buffers
from dwplan.planner.offer import COPY, TILE, Draft, Offer, Request
from dwplan.planner.packing import entries
from dwplan.planner.target import LEVEL_1_CACHE, LEVEL_2_CACHE
from dwplan.planner.tiles import CHANNELS, COLUMNS, ROWS, Cut, Shrink
from dwplan.planner.views import ceil_div

ROW = 10  # cycles to load one, beyond its vectors
VIEW = 40  # and to start on one view of a plane
DESCENT = 25  # and to start rolling down it
MANY_MASKS = 48  # taps along a row, from which their masks cost more than a padded copy


def rows(request: Request) -> Offer | str:
    problem, lanes = request.problem, request.floats.lanes
    if problem.depth > 1 and problem.multiplier >= lanes:
        return f"groups of {lanes} or more outputs fill the vectors of a matrix product"
    offers = [_Rows(request, period=1).offer()]
    few = max(problem.channels, problem.out_channels) <= 2 * lanes
    if few and problem.out_channels > 1 and not request.planar:
        offers.append(_Rows(request, period=problem.out_channels).offer())
    best = min(offers, key=lambda offer: offer.cost)
    if problem.depth > 1 and sum(best.buffers) > MOST_SCRATCH and not long_kernels.is_long(problem):
        return "the input channels of one group would not fit in scratch"
    return best


class _Rows(Draft):
    """Rows hold `period` channels interleaved. A tile's units are planes of such rows."""

    def __init__(self, request: Request, period: int) -> None:
        problem, arithmetic = request.problem, request.floats
        super().__init__(request, arithmetic, problem.out_channels // period)
        self.period, self.in_pixel = period, problem.channels if period > 1 else 1
        self.transposed = (
            period == 1 < problem.channels * problem.out_channels and not request.planar
        )
        self.sideways = problem.columns.size == 1 and not request.fused
        self.sideways &= 4 * problem.columns.out_size <= problem.rows.out_size
        down, across = problem.axes(self.sideways)

        long_rows = across.size * self.in_pixel >= 16 * arithmetic.lanes
        self.rows, self.columns = stencil.with_short_halos(
            request,
            Cut(down, views=long_rows and not request.fused),
            Cut(across, views=False, unit=arithmetic.lanes * min(period, 2)),
            max(problem.depth, self.in_pixel) * arithmetic.real_bytes,
        )
        self.row_vectors = arithmetic.vectors(across.out_size * period)
        self.algorithm, per_plane = self._cheapest_loop()
        self.cycles = self.units * per_plane
        if period > 1:
            weights_bytes = problem.taps * problem.depth * arithmetic.vector_bytes
            self.cycles *= long_kernels.slowdown(weights_bytes, self.rows)

        # Spreading gives each output lane its input channel, and takes a stride out of a row.
        # The rolling loop does both in registers.
        stride, rolls = self.columns.stride, self.algorithm == Algorithm.ROWS_ROLLING
        unmatched = stride > 1 or (period > 1 and problem.depth * problem.multiplier > 1)
        self.spreads = unmatched and not rolls
        self.runs = min(stride // gcd(stride, self.columns.tap_step), across.kernel)
        self.always_load = self.algorithm == Algorithm.ROWS_ALONG and across.kernel >= MANY_MASKS
        self.always_load |= down.kernel >= long_kernels.LONG_KERNEL  # packs its many rows close
        masked = arithmetic.masks and (period == 1 or rolls) and not self.always_load
        self.loads = not masked or self.spreads or self.padded or self.transposed
        self.loads |= request.converts_input or self.columns.in_step > 1

    def _cheapest_loop(self) -> tuple[Algorithm, float]:
        """The register tile, and its cycles per plane."""
        problem, down, vectors = self.problem, self.rows.axis, self.row_vectors
        views = self.rows.phases * VIEW
        takes_stride = down.stride == 1 or self.period == 1
        if takes_stride and stencil.can_roll(problem, self.rows, self.columns):
            return Algorithm.ROWS_ROLLING, self._rolling_cost()
        real_taps = self.request.real_taps[self.sideways]
        lines = problem.depth * self.columns.axis.kernel
        strips = stencil.strip_count(self.rows, self.arithmetic)
        masks = 3 * lines * strips * stencil.chunk_count(self.rows)
        per_vector = stencil.strip_cost(self.rows, real_taps, lines, self.arithmetic)
        downwards = vectors * (per_vector + masks)
        # Up to three vectors of a row are left over, and each then waits for its own sums.
        along = (vectors + 6 * self.period) * (1.1 * real_taps * lines + 2 * down.out_size)
        along += down.out_size * STRIP
        if self.period > 1:  # weights are whole vectors, which straddle cache lines
            along, downwards = 1.25 * along, 1.15 * downwards
        if along < downwards:
            return Algorithm.ROWS_ALONG, along + views
        return Algorithm.ROWS_DOWN, downwards + views

    @property
    def joins_phases(self) -> bool:
        """Whether neighbouring phases of the rows make one long row, as in rows.pxi."""
        down, across = self.rows.axis, self.columns.axis
        clean = not (self.padded or self.transposed or self.request.converts_input)
        gapless = down.stride == self.period == 1 and across.size == across.out_size
        return clean and gapless and self.arithmetic.masks and self.rows.tap_step > 1

    def _rolling_cost(self) -> float:
        """Cycles per plane. Two vectors roll at once: of one row, or else of two planes."""
        down, across = self.rows.axis, self.columns.axis
        per_vector = 6.5 if down.stride == 1 else 14 if across.dilation == 1 else 20
        lone = 0.15 if down.stride == self.period == 1 else 0.5
        height, taller = divmod(down.out_size, down.dilation)
        cycles = 0.0
        for rows, phases in ((height + 1, taller), (height, down.dilation - taller)):
            vectors, lines = self.row_vectors, phases * (rows > 0)
            if self.joins_phases:
                vectors, lines = self.arithmetic.vectors(lines * across.out_size), 1
            descent = per_vector * (vectors + vectors % 2 * lone) * rows
            cycles += lines * (descent + DESCENT * ceil_div(vectors, 2))
        return cycles

    def buffers(self, height: int, width: int, planes: int) -> Buffers:
        problem, whole_vectors = self.problem, self.arithmetic.whole_vectors
        groups = min(ceil_div(planes - 1, problem.multiplier) + 1, problem.groups)
        in_rows = self.rows.inputs(height, self.padded)
        loaded_rows = in_rows * (groups * problem.depth if self.period == 1 else 1)
        run = whole_vectors((width + self.columns.halo // self.columns.stride) * self.period + 1)
        runs = self.runs * in_rows * (groups if self.period == 1 else 1) * problem.depth
        result = planes * height * whole_vectors(width * self.period)
        return Buffers(
            loaded=loaded_rows * whole_vectors(self.columns.inputs(width, True) * self.in_pixel),
            arranged=runs * (run + self.arithmetic.vector_bytes) * self.spreads,
            result=result,
            table=stencil.table_bytes(problem.taps * problem.depth, self.rows.axis.kernel),
        )

    def steps(self) -> list[Shrink]:
        rows, columns, scratch, work = self.rows, self.columns, self.scratch, self.work
        lanes, near = self.arithmetic.lanes, LEVEL_1_CACHE * (1 if self.loads else 2)
        fewest = min(max(self.problem.multiplier, lanes * self.transposed), self.units)
        if self.algorithm == Algorithm.ROWS_ROLLING and self.joins_phases:
            near *= 4  # planes share the setting up of their many short descents
        strip = stencil.longest_strip(self.arithmetic) * rows.tap_step
        if self.algorithm == Algorithm.ROWS_ALONG:
            strip = 1
        long_row = max(32 * lanes // self.period, 4 * columns.halo)

        def thinnest(height: int, width: int, _: int) -> int:
            return scratch(height, width, fewest)

        steps = [
            Shrink(ROWS, max(strip, 2 * rows.halo), thinnest, near),
            Shrink(COLUMNS, long_row, thinnest, near),
            Shrink(CHANNELS, fewest, scratch, near),
            Shrink(CHANNELS, fewest, work, 1),
            Shrink(ROWS, max(strip, rows.halo), work, 1),
            Shrink(COLUMNS, long_row, work, 1),
        ]
        if long_kernels.is_long(self.problem):
            width = lanes * (8 if self.algorithm == Algorithm.ROWS_ALONG else 2)
            return steps + long_kernels.last_steps(self, strip, width, lanes / self.period)
        return [
            *steps,
            Shrink(COLUMNS, max(2 * lanes, columns.halo), scratch, LEVEL_2_CACHE),
            Shrink(ROWS, 1, scratch, MOST_SCRATCH),
            Shrink(CHANNELS, 1, scratch, MOST_SCRATCH),
            Shrink(COLUMNS, 1, scratch, MOST_SCRATCH),
        ]

    def _load_cost(self, rows: Cut, columns: Cut) -> float:
        problem, lanes = self.problem, self.arithmetic.lanes
        in_rows = rows.inputs_read(self.padded) * problem.channels // self.in_pixel
        vectors = self.arithmetic.vectors(columns.inputs_read(True) * self.in_pixel)
        per_vector = self.request.load_cost(self.transposed)
        if self.transposed:
            per_vector *= lanes / min(problem.channels, lanes)
        if columns.in_step > 1:
            per_vector = max(per_vector, 1.5 * lanes / self.in_pixel)
        per_row = vectors * max(per_vector, COPY) + columns.span_count() * ROW
        if self.spreads:
            at_once = min(
                lanes // self.period or 1, ceil_div(2 * lanes, columns.stride * self.in_pixel)
            )
            pixels = columns.axis.out_size + columns.span_count() * columns.halo / columns.stride
            runs = self.runs * (problem.depth if self.period > 1 else 1)
            per_row += runs * (
                pixels / at_once * SPREAD * self.arithmetic.vectors(self.period) + ROW
            )
        return in_rows * per_row

    def offer(self) -> Offer:
        problem, request, arithmetic = self.problem, self.request, self.arithmetic
        lanes, by_plane = arithmetic.lanes, request.planar and problem.groups > 1
        order = (CHANNELS, ROWS, COLUMNS) if by_plane else (ROWS, COLUMNS, CHANNELS)
        tiling, buffers = self.cut(self.period, order)
        rows, columns = tiling.rows, tiling.columns

        tiles = tiling.pixel_tiles() * ceil_div(problem.out_channels, tiling.channels)
        cycles = self.cycles + tiles * (2 * TILE + 2 * problem.taps * problem.depth)
        if self.algorithm == Algorithm.ROWS_ROLLING and self.period > 1:
            cycles += rows.span_count() * self.row_vectors * DESCENT  # each has its own weights
        if self.loads:
            cycles += self._load_cost(rows, columns)
        narrow = columns.axis.out_size * self.period < lanes
        stored = request.store_cost(
            self.transposed, narrow and self.algorithm != Algorithm.ROWS_ROLLING
        )
        if self.transposed:
            stored *= lanes / min(problem.out_channels, lanes)
        stored = max(stored, 1.5 * lanes * (columns.out_step > 1) / self.period)
        cycles += self.units * self.row_vectors * rows.axis.out_size * stored

        entry = (self.period + lanes - 1) * arithmetic.real_bytes
        line = arithmetic.real_bytes if self.period == 1 else entry
        return Offer(
            cycles,
            self.algorithm,
            tiling,
            buffers,
            packing.DirectPacking(
                packing.pack_planes if self.period == 1 else packing.pack_periodic,
                arithmetic,
                entries(problem, 0) * entry + problem.taps * problem.depth * line,
                self.sideways,
                self.period,
            ),
            DirectSettings(line, stencil.longest_strip(arithmetic), self.period),
            copies=request.copies(self.loads, stored > 0, self.transposed),
            group=problem.out_channels,
            channel_lanes=1,
            always_load=self.always_load,
            sideways=self.sideways,
        )
