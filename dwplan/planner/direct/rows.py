"""The strategy whose vectors hold neighbouring pixels of one row."""

from __future__ import annotations

from math import gcd

from dwplan.planner.direct import long_kernels, stencil
from dwplan.planner.direct.packing import RowsPacking
from dwplan.planner.direct.settings import DirectSettings
from dwplan.planner.direct.stencil import MOST_SCRATCH, SPREAD, STRIP
from dwplan.planner.job import Algorithm, Buffers
from dwplan.planner.offer import COPY, TILE, Draft, Offer, Request
from dwplan.planner.packing import entries
from dwplan.planner.sizes import ALONG_VECTORS
from dwplan.planner.target import LEVEL_1_CACHE, LEVEL_2_CACHE
from dwplan.planner.tiles import CHANNELS, COLUMNS, ROWS, Cut, Shrink
from dwplan.planner.views import ceil_div

# Cycles, tuned on a Zen 4, a Zen 5 and a Xeon (Sapphire Rapids).
SET_UP = 2 * TILE  # for each tile
LIST_TAP = 2  # for each tile, to list the offset of one tap
ROW = 10  # to load a row, beyond its vectors
GATHER = 1.5  # to load or store a pixel of a view on its own
VIEW = 40  # to start on one view of a plane
MASK = 3  # to make the mask of one line of a strip
ALONG_TAP = 1.1  # for a tap of one vector along a row, which is a load that straddles cache lines
ALONG_OUTPUT = 2  # to start and store that vector
DESCENT = 25  # to start rolling down a plane
ROLLING_OUTPUT = 6.5  # for an output vector of a 3×3 kernel
ROLLING_STRIDED = 14  # the same with stride 2
ROLLING_STRIDED_DILATED = 20  # and with dilation too

# Parts of those costs, tuned with them.
ALONG_TAIL = 6  # vectors that the end of a row costs as much as: its sums wait for each other
INTERLEAVED_ALONG = 1.25  # factors for weights that are whole vectors, and straddle cache lines
INTERLEAVED_DOWN = 1.15
LONE_COLUMN = 0.5  # vectors more for a rolling column that has no partner
PAIRED_COLUMN = 0.15  # and for one whose partner is in the next plane

# Thresholds, tuned with them.
MOST_INTERLEAVED = 2  # vectors of channels in a pixel
VIEW_ROW = 16  # vectors in a row, from which rows are cut into views
TILE_ROW = 32  # vectors in a row of a tile, while it can keep them
MANY_MASKS = 48  # taps along a row, from which their masks cost more than a padded copy
JOINED_NEAR = 4  # times the scratch for joined phases: more planes share each descent's set-up


def rows(request: Request) -> Offer | str:
    problem, lanes = request.problem, request.floats.lanes
    if problem.depth > 1 and problem.multiplier >= lanes:
        return f"groups of {lanes} or more outputs fill the vectors of a matrix product"
    offers = [_Rows(request, interleave=1).offer()]
    few = max(problem.channels, problem.out_channels) <= MOST_INTERLEAVED * lanes
    if few and problem.out_channels > 1 and not request.planar:
        offers.append(_Rows(request, interleave=problem.out_channels).offer())
    best = min(offers, key=lambda offer: offer.cost)
    if problem.depth > 1 and sum(best.buffers) > MOST_SCRATCH and not long_kernels.is_long(problem):
        return "the input channels of one group would not fit in scratch"
    return best


class _Rows(Draft):
    """A row holds `interleave` channels: one, or all. A tile's units are planes of such rows."""

    def __init__(self, request: Request, interleave: int) -> None:
        problem, arithmetic = request.problem, request.floats
        super().__init__(request, arithmetic, problem.out_channels // interleave)
        self.interleave, self.in_pixel = interleave, problem.channels if interleave > 1 else 1
        self.transposed = (
            interleave == 1 < problem.channels * problem.out_channels and not request.planar
        )
        # An image of one long column is taken as one row.
        self.sideways = problem.columns.size == 1 and not request.fused
        self.sideways &= 4 * problem.columns.out_size <= problem.rows.out_size
        down, across = problem.axes(self.sideways)

        long_rows = across.size * self.in_pixel >= VIEW_ROW * arithmetic.lanes
        self.rows, self.columns = stencil.with_short_halos(
            request,
            Cut(down, views=long_rows and not request.fused),
            Cut(across, views=False, unit=arithmetic.lanes * min(interleave, 2)),
            max(problem.depth, self.in_pixel) * arithmetic.real_bytes,
        )
        self.row_vectors = arithmetic.vectors(across.out_size * interleave)
        self.algorithm, per_plane = self._cheapest_loop()
        self.cycles = self.units * per_plane
        if interleave > 1:
            weights_bytes = problem.taps * problem.depth * arithmetic.vector_bytes
            self.cycles *= long_kernels.slowdown(weights_bytes, self.rows)

        # With a stride or several channels to a group, input lanes do not match output lanes.
        # Spreading copies them so that they do. The rolling loop shuffles them in registers.
        stride, rolls = self.columns.stride, self.algorithm == Algorithm.ROWS_ROLLING
        unmatched = stride > 1 or (interleave > 1 and problem.depth * problem.multiplier > 1)
        self.spreads = unmatched and not rolls
        # A spread splits a strided row into this many runs, each of every stride-th input.
        self.runs = min(stride // gcd(stride, self.columns.tap_step), across.kernel)
        self.always_load = self.algorithm == Algorithm.ROWS_ALONG and across.kernel >= MANY_MASKS
        # Every strip of a very tall kernel reads all its rows, which a copy puts close together.
        self.always_load |= down.kernel >= long_kernels.LONG_KERNEL
        masked = arithmetic.masks and (interleave == 1 or rolls) and not self.always_load
        self.loads = not masked or self.spreads or self.padded or self.transposed
        self.loads |= request.converts_input or self.columns.in_step > 1

    def _cheapest_loop(self) -> tuple[Algorithm, float]:
        """The register tile, and its cycles per plane."""
        problem, down, vectors = self.problem, self.rows.axis, self.row_vectors
        views = self.rows.phases * VIEW
        takes_stride = down.stride == 1 or self.interleave == 1
        if takes_stride and stencil.can_roll(problem, self.rows, self.columns):
            return Algorithm.ROWS_ROLLING, self._rolling_cost()
        real_taps = self.request.real_taps[self.sideways]
        lines = problem.depth * self.columns.axis.kernel
        strips = stencil.strip_count(self.rows, self.arithmetic)
        masks = MASK * lines * strips * stencil.chunk_count(self.rows)
        per_vector = stencil.strip_cost(self.rows, real_taps, lines, self.arithmetic)
        downwards = vectors * (per_vector + masks)
        per_vector = ALONG_TAP * real_taps * lines + ALONG_OUTPUT * down.out_size
        along = (vectors + ALONG_TAIL * self.interleave) * per_vector + down.out_size * STRIP
        if self.interleave > 1:
            along, downwards = INTERLEAVED_ALONG * along, INTERLEAVED_DOWN * downwards
        if along < downwards:
            return Algorithm.ROWS_ALONG, along + views
        return Algorithm.ROWS_DOWN, downwards + views

    @property
    def joins_phases(self) -> bool:
        """Whether neighbouring phases of the rows make one long row, as in rows.pxi."""
        down, across = self.rows.axis, self.columns.axis
        clean = not (self.padded or self.transposed or self.request.converts_input)
        gapless = down.stride == self.interleave == 1 and across.size == across.out_size
        return clean and gapless and self.arithmetic.masks and self.rows.tap_step > 1

    def _rolling_cost(self) -> float:
        """Cycles per plane. Two vectors roll at once: of one row, or else of two planes."""
        down, across = self.rows.axis, self.columns.axis
        strided = ROLLING_STRIDED if across.dilation == 1 else ROLLING_STRIDED_DILATED
        per_vector = ROLLING_OUTPUT if down.stride == 1 else strided
        lone = PAIRED_COLUMN if down.stride == self.interleave == 1 else LONE_COLUMN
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
        loaded_rows = in_rows * (groups * problem.depth if self.interleave == 1 else 1)
        run = whole_vectors(
            (width + self.columns.halo // self.columns.stride) * self.interleave + 1
        )
        runs = self.runs * in_rows * (groups if self.interleave == 1 else 1) * problem.depth
        result = planes * height * whole_vectors(width * self.interleave)
        return Buffers(
            loaded=loaded_rows * whole_vectors(self.columns.inputs(width, True) * self.in_pixel),
            arranged=runs * (run + self.arithmetic.vector_bytes) * self.spreads,
            result=result,
            table=stencil.table_bytes(problem.taps * problem.depth, self.rows.axis.kernel),
        )

    def shrinks(self) -> list[Shrink]:
        rows, columns, scratch, work = self.rows, self.columns, self.scratch, self.work
        lanes, near = self.arithmetic.lanes, LEVEL_1_CACHE * (1 if self.loads else 2)
        fewest = min(max(self.problem.multiplier, lanes * self.transposed), self.units)
        if self.algorithm == Algorithm.ROWS_ROLLING and self.joins_phases:
            near *= JOINED_NEAR
        strip = stencil.longest_strip(self.arithmetic) * rows.tap_step
        if self.algorithm == Algorithm.ROWS_ALONG:
            strip = 1
        long_row = max(TILE_ROW * lanes // self.interleave, 4 * columns.halo)

        def thinnest(height: int, width: int, _: int) -> int:
            return scratch(height, width, fewest)

        shrinks = [
            Shrink(ROWS, max(strip, 2 * rows.halo), thinnest, near),
            Shrink(COLUMNS, long_row, thinnest, near),
            Shrink(CHANNELS, fewest, scratch, near),
            Shrink(CHANNELS, fewest, work, 1),
            Shrink(ROWS, max(strip, rows.halo), work, 1),
            Shrink(COLUMNS, long_row, work, 1),
        ]
        if long_kernels.is_long(self.problem):
            width = lanes * (ALONG_VECTORS if self.algorithm == Algorithm.ROWS_ALONG else 2)
            return shrinks + long_kernels.last_shrinks(self, strip, width, lanes / self.interleave)
        return [
            *shrinks,
            Shrink(COLUMNS, max(2 * lanes, columns.halo), scratch, LEVEL_2_CACHE),
            Shrink(ROWS, 1, scratch, MOST_SCRATCH),
            Shrink(CHANNELS, 1, scratch, MOST_SCRATCH),
            Shrink(COLUMNS, 1, scratch, MOST_SCRATCH),
        ]

    def _strip_in(self, rows: Cut, columns: Cut) -> int:
        """The most vectors in a strip of the register tile, in tiles that are cut so."""
        if self.algorithm == Algorithm.ROWS_ROLLING:
            return 2 if self.arithmetic.registers == 32 else 1
        if self.algorithm == Algorithm.ROWS_ALONG:
            return min(ALONG_VECTORS, self.arithmetic.vectors(columns.size))
        return min(stencil.longest_strip(self.arithmetic), ceil_div(rows.size, rows.tap_step))

    def _load_cost(self, rows: Cut, columns: Cut) -> float:
        """Cycles to load all tiles, and to spread them."""
        problem, lanes = self.problem, self.arithmetic.lanes
        in_rows = rows.inputs_read(self.padded) * problem.channels // self.in_pixel
        vectors = self.arithmetic.vectors(columns.inputs_read(True) * self.in_pixel)
        per_vector = self.request.load_cost(self.transposed)
        if self.transposed:
            per_vector *= lanes / min(problem.channels, lanes)
        if columns.in_step > 1:
            per_vector = max(per_vector, GATHER * lanes / self.in_pixel)
        per_row = vectors * max(per_vector, COPY) + columns.span_count() * ROW
        if self.spreads:
            at_once = min(
                lanes // self.interleave or 1, ceil_div(2 * lanes, columns.stride * self.in_pixel)
            )
            pixels = columns.axis.out_size + columns.span_count() * columns.halo / columns.stride
            runs = self.runs * (problem.depth if self.interleave > 1 else 1)
            per_row += runs * (
                pixels / at_once * SPREAD * self.arithmetic.vectors(self.interleave) + ROW
            )
        return in_rows * per_row

    def offer(self) -> Offer:
        problem, request, arithmetic = self.problem, self.request, self.arithmetic
        lanes, by_plane = arithmetic.lanes, request.planar and problem.groups > 1
        order = (CHANNELS, ROWS, COLUMNS) if by_plane else (ROWS, COLUMNS, CHANNELS)
        tiling, buffers = self.cut(self.interleave, order)
        rows, columns = tiling.rows, tiling.columns

        tiles = tiling.pixel_tiles() * ceil_div(problem.out_channels, tiling.channels)
        cycles = self.cycles + tiles * (SET_UP + LIST_TAP * problem.taps * problem.depth)
        if self.algorithm == Algorithm.ROWS_ROLLING and self.interleave > 1:
            cycles += rows.span_count() * self.row_vectors * DESCENT  # each vector reloads weights
        if self.loads:
            cycles += self._load_cost(rows, columns)
        narrow = columns.axis.out_size * self.interleave < lanes
        stored = request.store_cost(
            self.transposed, narrow and self.algorithm != Algorithm.ROWS_ROLLING
        )
        if self.transposed:
            stored *= lanes / min(problem.out_channels, lanes)
        stored = max(stored, GATHER * lanes * (columns.out_step > 1) / self.interleave)
        cycles += self.units * self.row_vectors * rows.axis.out_size * stored

        entry = (self.interleave + lanes - 1) * arithmetic.real_bytes  # a bias, or a scale
        line = arithmetic.real_bytes if self.interleave == 1 else entry
        block = entries(problem, 0) * entry + problem.taps * problem.depth * line
        return Offer(
            cycles,
            self.algorithm,
            tiling,
            buffers,
            RowsPacking(arithmetic, block, self.sideways, self.interleave),
            DirectSettings(self.algorithm, line, self._strip_in(rows, columns), self.interleave),
            copies=request.copies(self.loads, stored > 0, self.transposed),
            group=problem.out_channels,
            channel_lanes=1,
            always_load=self.always_load,
            sideways=self.sideways,
        )
