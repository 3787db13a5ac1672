"""The strategies whose vectors hold neighbouring output channels of one pixel."""

from __future__ import annotations

from dwplan.planner.direct import cache_lines, long_kernels, packing, stencil, walks
from dwplan.planner.direct.cache_lines import BAND, pixel_bytes
from dwplan.planner.direct.settings import DirectSettings
from dwplan.planner.direct.stencil import MOST_SCRATCH, SPREAD
from dwplan.planner.direct.walks import Walk, walks_of
from dwplan.planner.job import Algorithm, Buffers
from dwplan.planner.offer import COPY, TILE, Draft, Offer, Request
from dwplan.planner.packing import entries
from dwplan.planner.sizes import SHORT_STRIP
from dwplan.planner.target import CACHE_LINE, LEVEL_1_CACHE, LEVEL_2_CACHE, Arithmetic
from dwplan.planner.tiles import CHANNELS, COLUMNS, ROWS, Cut, Shrink, Tiling
from dwplan.planner.views import ceil_div

MANY_TAPS = 80  # from here on, an input is read often enough to be worth an aligned copy
MOST_PHASES = 512  # in one tile, beyond which a load of it would not fit in scratch
SPREAD_PIXELS = 32  # whose spreading costs as much as setting it up


def channels(request: Request) -> Offer | str:
    return _decline(request, request.floats) or _Channels(request, request.floats).offer()


def dot(request: Request) -> Offer | str:
    """With four 8-bit taps to an instruction."""
    if request.problem.quantization is None:
        return "the layer is not quantized"
    if not request.target.dot_instruction:
        return "the instruction set has no 8-bit dot product"
    if request.facts.terms > 1:
        return "the weights, less their zero point, do not fit int8"
    arithmetic = request.target.arithmetic("int8")
    return _decline(request, arithmetic) or _Channels(request, arithmetic).offer()


def every_walk(request: Request) -> list[Offer]:
    """An offer for each order in which these loops can add a depthwise layer's taps."""
    return [_Channels(request, request.floats, walk).offer() for walk in walks_of(request.problem)]


def _decline(request: Request, arithmetic: Arithmetic) -> str | None:
    problem = request.problem
    dense = problem.groups == 1 and problem.depth > 1
    if dense or problem.depth > min(problem.multiplier, arithmetic.lanes):
        return "it serves depthwise layers, and groups with few inputs and no fewer outputs"
    return None


class _Channels(Draft):
    """A tile's units are vectors of channels."""

    def __init__(self, request: Request, arithmetic: Arithmetic, walk: Walk | None = None) -> None:
        problem = request.problem
        super().__init__(request, arithmetic, arithmetic.vectors(problem.out_channels))
        self.dots = arithmetic.quads
        self.transposed = request.planar and problem.channels > 1
        # Sums go round a square group, which a depthwise layer is too. A multiplier is a shuffle
        # of each input. Other inputs are spread in scratch.
        square = problem.depth == problem.multiplier and arithmetic.lanes % problem.depth == 0
        self.turns = problem.depth if square else 1
        self.shares = problem.depth == 1 < problem.multiplier and not self.dots
        self.spreads = not (square or self.shares)

        suitable = list(filter(self._suits, walks_of(problem)))
        self.walk = walk or walks.cheapest(request, arithmetic, suitable)
        self.cycles = self.units * walks.vector_cost(request, arithmetic, self.walk)
        self.rows, self.columns = self._cuts()
        weights_bytes = problem.taps * problem.depth * arithmetic.vector_bytes
        self.cycles *= long_kernels.slowdown(weights_bytes, self.rows)
        self.algorithm = self._register_tile()
        self.rolls = self.algorithm == Algorithm.CHANNELS_ROLLING
        self.strip = stencil.longest_strip(arithmetic)
        self._choose_copies()
        # Where phases take turns at one short strip each, every stream of it reads on in order.
        short = self.algorithm == Algorithm.CHANNELS_SHORT and not (self.loads or self.dots)
        self.alternates = short and 1 < self.columns.period <= MOST_PHASES
        if self.alternates:
            unit = SHORT_STRIP * self.columns.period
            self.columns = self.columns._replace(views=False, unit=unit)
        elif self.columns.length > 2 * self.strip * self.columns.tap_step and not self.walk.dilated:
            self.columns = self.columns._replace(unit=self.strip * self.columns.tap_step)

    def _suits(self, walk: Walk) -> bool:
        if (walk.sideways and self.request.fused) or (walk.skips and self.transposed):
            return False
        short_views = walk.cuts(self.problem)[1].length <= 4
        # Read in place, a long strip of such pixels would crowd one cache set.
        crowds = pixel_bytes(self.problem) % (cache_lines.WAY // 2) == 0
        crowds &= not (self.spreads or self.transposed)
        return not walk.dilated or (short_views and not crowds and not self.dots)

    def _cuts(self) -> tuple[Cut, Cut]:
        """Views on both axes, unless something needs adjacent pixels."""
        problem, (sideways, dilated, _) = self.problem, self.walk
        down, across = self.walk.cuts(problem)
        # A transpose reads runs of pixels: along the image's rows, and across short ones.
        runs_down = self.transposed and (sideways or across.axis.size < 4 * self.arithmetic.lanes)
        runs_across = self.transposed and not sideways
        # It takes many pixels to pay for setting up a spread.
        views = min(down.period * across.period, SPREAD_PIXELS)
        small = self.spreads and problem.pixels <= SPREAD_PIXELS * views
        # Narrow pixels share cache lines with their neighbours, which are in other phases.
        narrow = pixel_bytes(problem) <= 4 * CACHE_LINE and across.period <= 4
        neighbours = narrow and not sideways
        return stencil.with_short_halos(
            self.request,
            down._replace(views=not (self.request.fused or runs_down or small)),
            across._replace(views=not (dilated or runs_across or small or neighbours)),
            self.arithmetic.vector_bytes * (1 + problem.depth * self.spreads),
        )

    def _register_tile(self) -> Algorithm:
        if self.walk.dilated:
            return Algorithm.CHANNELS if self.columns.views else Algorithm.CHANNELS_DILATED
        if stencil.can_roll(self.problem, self.rows, self.columns):
            return Algorithm.CHANNELS_ROLLING
        one_line = self.rows.axis.kernel == self.problem.depth == self.columns.stride == 1
        in_place = not (self.spreads or self.shares or self.transposed)
        if one_line and self.columns.axis.kernel <= 5 and self.units >= 4 and in_place:
            return Algorithm.CHANNELS_SHORT
        return Algorithm.CHANNELS

    def _choose_copies(self) -> None:
        """What goes through scratch even though the arrays are contiguous."""
        problem, request, arithmetic = self.problem, self.request, self.arithmetic
        strips = cache_lines.Strips(problem, self.rows, self.columns, self.strip, self.rolls)
        in_order = self.algorithm == Algorithm.CHANNELS_SHORT
        halves = problem.dtype == "float16" and arithmetic.converts_half
        reads_narrow = self.dots or (halves and self.rolls and problem.multiplier == 1)
        self.crowded = reads_narrow and not in_order and strips.lose_shared_lines()
        rereads = not (self.shares or self.walk.dilated) and strips.lose_reread_lines(self.turns)
        self.always_load = self.crowded or rereads or problem.taps >= MANY_TAPS
        self.loads = (
            self.always_load
            or self.spreads
            or self.transposed
            or problem.channels < arithmetic.lanes
            or (request.converts_input and not reads_narrow)
        )
        # Realigned vectors need a copy of the weights, and lanes that are free to move.
        size = (self.units + 1) * entries(problem, problem.taps) * arithmetic.vector_bytes
        movable = problem.multiplier == 1 and problem.channels % arithmetic.lanes == 0
        in_place = not (self.loads or request.converts_input or request.fused or in_order)
        gains = size <= LEVEL_2_CACHE // 2 and strips.gain_from_alignment(self.units)
        self.realigned_bytes = size if movable and in_place and gains else 0

    def buffers(self, height: int, width: int, vectors: int) -> Buffers:
        problem, arithmetic = self.problem, self.arithmetic
        pixels = self.rows.inputs(height, self.padded) * self.columns.inputs(width, self.padded)
        # A rest of less than a vector joins the last tile.
        vectors = min(vectors + (problem.out_channels % arithmetic.lanes > 0), self.units)
        groups = ceil_div(vectors * arithmetic.lanes - 1, problem.multiplier) + 1
        pitch = vectors * arithmetic.vector_bytes
        if self.dots and vectors * arithmetic.lanes >= 64:
            pitch += 64 * arithmetic.real_bytes  # as pixel_pitch of load.pxi may add
        loaded = groups * problem.depth * arithmetic.real_bytes
        loaded = loaded if self.spreads or self.shares else pitch
        lines = self.rows.axis.kernel * problem.depth
        return Buffers(
            loaded=pixels * loaded,
            arranged=pixels * pitch * problem.depth * self.spreads,
            products=self.realigned_bytes,
            result=height * width * pitch,
            table=stencil.table_bytes(lines, self.columns.axis.kernel),
        )

    def steps(self) -> list[Shrink]:
        steps = self._steps_with_loads() if self.loads else self._steps_in_place()
        if long_kernels.is_long(self.problem):
            height, width = 4 * self.rows.tap_step, self.strip * self.columns.tap_step
            return steps + long_kernels.last_steps(self, height, width, 1)
        return [
            *steps,
            Shrink(COLUMNS, max(self.strip, 2 * self.columns.halo), self.scratch, MOST_SCRATCH),
            Shrink(CHANNELS, 1, self.scratch, MOST_SCRATCH),
            Shrink(ROWS, 1, self.scratch, MOST_SCRATCH),
            Shrink(COLUMNS, 1, self.scratch, MOST_SCRATCH),
        ]

    def _steps_in_place(self) -> list[Shrink]:
        """The executor joins tiles along their channels, so those are the cheapest to cut."""
        rows = self.rows
        band = cache_lines.rolling_band(self.problem) if self.rolls else BAND
        band //= min(rows.stride, 2)
        # Short views stay whole. But threads that share the rows of an image get memory of their
        # own, and the same as in the layers around it, which a quick 3×3 kernel notices.
        if rows.length <= 2 * BAND and not (self.rolls and rows.period == 1):
            band *= 2
        columns = Shrink(COLUMNS, 8 * self.strip, self.work, 1)
        if self.alternates:  # as few strips of each phase as are worth a tile
            strips = ceil_div(LEVEL_1_CACHE, self.columns.unit * pixel_bytes(self.problem))
            columns = Shrink(COLUMNS, strips * self.columns.unit, self.work, 0)
        return [
            Shrink(ROWS, (band if rows.axis.kernel > 1 else 2) * rows.tap_step, self.work, 0),
            columns,
            Shrink(CHANNELS, 1, self.scratch, LEVEL_2_CACHE // 2),
            Shrink(CHANNELS, 1, self.work, 1),
        ]

    def _steps_with_loads(self) -> list[Shrink]:
        """What is loaded should still be in a near cache when it is used."""
        rows, columns, near = self.rows, self.columns, 2 * LEVEL_1_CACHE
        # Loads are quick on long runs: of pixels if they transpose, and otherwise of channels.
        fewest = 1 if self.transposed else 16 if self.crowded else 4
        long_row = (16 if self.transposed else 4) * self.strip
        return [
            Shrink(CHANNELS, fewest, self.scratch, near),
            Shrink(ROWS, max(8 * rows.tap_step, 4 * rows.halo), self.scratch, near),
            Shrink(COLUMNS, max(long_row, 4 * columns.halo), self.scratch, near),
            Shrink(CHANNELS, 1, self.scratch, 4 * near),
            Shrink(CHANNELS, 1, self.work, 1),
            Shrink(ROWS, max(4 * rows.tap_step, 2 * rows.halo), self.work, 1),
            Shrink(COLUMNS, max(4 * self.strip, 2 * columns.halo), self.work, 1),
            # With many taps, even a halo of several times the tile is cheap to load.
            Shrink(ROWS, max(self.strip * rows.tap_step, rows.halo // 2), self.work, 1),
        ]

    def _tile_cost(self, tiling: Tiling) -> float:
        """Cycles to set all tiles up, and to load them."""
        problem, rows, columns = self.problem, tiling.rows, tiling.columns
        tiles = tiling.pixel_tiles()
        if not self.loads:
            return tiles * 2 * TILE
        per_vector = max(self.request.load_cost(self.transposed), COPY)
        loaded = self.arithmetic.vectors(problem.channels) * per_vector
        dealt = self.units * problem.depth * SPREAD * self.spreads
        set_up = ceil_div(problem.out_channels, tiling.channels) * 2 * TILE + dealt * SPREAD_PIXELS
        pixels = rows.inputs_read(self.padded) * columns.inputs_read(self.padded)
        return tiles * set_up + pixels * (loaded + dealt)

    def offer(self) -> Offer:
        problem, request, arithmetic = self.problem, self.request, self.arithmetic
        order = (CHANNELS, ROWS, COLUMNS) if self.transposed else (ROWS, COLUMNS, CHANNELS)
        tiling, buffers = self.cut(arithmetic.lanes, order)
        narrow = problem.out_channels < arithmetic.lanes
        stores = problem.pixels * self.units * request.store_cost(self.transposed, narrow)

        rolls_in_place = self.rolls and not (self.loads or self.dots or request.fused)
        pack, line = packing.pack_channels, self.columns.axis.kernel
        if self.dots:
            pack = packing.pack_rolling_quads if self.rolls else packing.pack_tap_quads
            line += 1 if self.rolls else 3 * stencil.chunk_count(self.columns)
        rows = entries(problem, self.rows.axis.kernel * problem.depth * line)
        return Offer(
            self.cycles + self._tile_cost(tiling) + stores,
            self.algorithm,
            tiling,
            buffers,
            packing.DirectPacking(
                pack,
                arithmetic,
                rows * arithmetic.vector_bytes,
                self.walk.sideways,
                turns=self.turns,
                stride=self.columns.stride if self.dots else 1,
            ),
            DirectSettings(
                weights_line=line * arithmetic.vector_bytes,
                strip=cache_lines.rolling_strip(problem) if rolls_in_place else self.strip,
                turns=self.turns,
                realigns=self.realigned_bytes > 0,
            ),
            copies=request.copies(self.loads, narrow or self.crowded, self.transposed),
            group=problem.out_channels,
            channel_lanes=arithmetic.lanes,
            always_store=self.crowded,
            always_load=self.always_load,
            joins_channels=True,
            sideways=self.walk.sideways,
        )
