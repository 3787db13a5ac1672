"""The strategies whose vectors hold neighbouring output channels of one pixel."""

from __future__ import annotations

from enum import Enum, auto

from dwplan.planner.direct import cache_lines, long_kernels, stencil, twins, walks
from dwplan.planner.direct.cache_lines import BAND, pixel_bytes
from dwplan.planner.direct.packing import ChannelsPacking
from dwplan.planner.direct.settings import DirectSettings
from dwplan.planner.direct.stencil import MOST_SCRATCH, SPREAD
from dwplan.planner.direct.walks import Walk, walks_of
from dwplan.planner.job import Algorithm, Buffers
from dwplan.planner.offer import COPY, TILE, Draft, Offer, Request
from dwplan.planner.packing import entries
from dwplan.planner.sizes import CASCADE_STRIP, ROLLING_STRIP, ROLLING_STRIP_16, SHORT_STRIP
from dwplan.planner.target import CACHE_LINE, LEVEL_1_CACHE, LEVEL_2_CACHE, Arithmetic
from dwplan.planner.tiles import CHANNELS, COLUMNS, ROWS, Cut, Shrink, Tiling
from dwplan.planner.views import ceil_div
from dwplan.spec.problem import Problem

# Thresholds, tuned on a Zen 4, a Zen 5 and a Xeon (Sapphire Rapids).
MANY_TAPS = 80  # from here on, an input is read often enough to be worth an aligned copy
SHORT_VIEW = 4  # outputs: up to here a view is too short for a strip, which may then stay dilated
SHORT_LINE = 5  # taps: the widest kernel that short.pxi has a loop for
SHORT_VECTORS = 4  # in a pixel, at least, for that loop
MOST_PHASES = 512  # that alternate in one tile: a load of more would not fit in scratch
SPREAD_PIXELS = 32  # whose spreading costs as much as setting a spread up
SHORT_RUN = 4  # vectors of pixels: a transpose of shorter rows reads on into the next row
NARROW_PIXEL = 4 * CACHE_LINE  # bytes: up to here, tiles of adjacent pixels read memory faster
NARROW_PERIOD = 4  # but only with at most so many phases
MOST_REALIGNED = LEVEL_2_CACHE // 2  # bytes of weights
SWEPT_VECTORS = 16  # in a pixel, at most, for a 3×3 kernel in square.pxi; tuned on a Zen 3
SET_UP = 2 * TILE  # cycles for each tile

# The sizes that tiles keep while they can, tuned on the same CPUs.
NEAR = 2 * LEVEL_1_CACHE  # bytes of scratch that stay cached from a load until their use
IN_PLACE_STRIPS = 8  # side by side, in a tile that is read in place
LOADED_STRIPS = 4  # in one that is loaded
TRANSPOSED_STRIPS = 16  # in one that is transposed, which is quick on long runs of pixels
LOADED_ROWS = 8
CASCADE_BAND = 2 * BAND  # rows of a 5×5 cascade, which takes four steps to fill its levels
LOADED_VECTORS = 4  # of channels: a copy is quick on long runs of them
CROWDED_VECTORS = 16  # the same, where pixels crowd the cache sets
HALOS = 4  # a loaded tile's length over that of its halo


class LaneMatch(Enum):
    """How each output lane gets the input channels that it needs."""

    ROTATE = auto()  # a group has as many inputs as outputs: rotate the sums past each input
    SHUFFLE = auto()  # one input feeds several outputs: repeat it within the register
    COPY = auto()  # any other group: spread the inputs to their lanes in scratch first


def _lane_match(problem: Problem, arithmetic: Arithmetic) -> LaneMatch:
    """A plain depthwise layer has square groups of one, whose sums need not move."""
    if problem.depth == problem.multiplier and arithmetic.lanes % problem.depth == 0:
        return LaneMatch.ROTATE
    return LaneMatch.SHUFFLE if problem.depth == 1 and not arithmetic.quads else LaneMatch.COPY


def channels(request: Request) -> Offer | str:
    return _decline(request, request.floats) or _Channels(request, request.floats).offer()


def dot(request: Request) -> Offer | str:
    """As `channels`, with dot products of four taps as bytes, or else of two as int16."""
    if request.problem.quantization is None:
        return "the layer is not quantized"
    if not request.facts.exact_in_int32:
        return "a bias could carry its sum past int32"
    if not request.target.dot_instruction or request.facts.terms > 1:
        return twins.offer(request)
    arithmetic = request.target.arithmetic("int8")
    return _decline(request, arithmetic) or _Channels(request, arithmetic).offer()


def every_walk(request: Request) -> list[Offer]:
    """An offer for each order in which these loops can add a depthwise layer's taps."""
    offers = []
    for walk in walks_of(request.problem):
        draft = _Channels(request, request.floats, walk)
        offers.append(draft.offer())
        if draft.cascades and draft.columns.stride > 1:  # chunks add strided taps in another order
            offers.append(_Channels(request, request.floats, walk, may_cascade=False).offer())
    return offers


def _decline(request: Request, arithmetic: Arithmetic) -> str | None:
    problem = request.problem
    dense = problem.groups == 1 and problem.depth > 1
    if dense or problem.depth > min(problem.multiplier, arithmetic.lanes):
        return "it serves depthwise layers, and groups with few inputs and no fewer outputs"
    return None


class _Channels(Draft):
    """A tile's units are vectors of channels."""

    def __init__(
        self,
        request: Request,
        arithmetic: Arithmetic,
        walk: Walk | None = None,
        may_cascade: bool = True,
    ) -> None:
        problem = request.problem
        super().__init__(request, arithmetic, arithmetic.vectors(problem.out_channels))
        self.dots = arithmetic.quads
        self.transposed = request.planar and problem.channels > 1
        self.match = _lane_match(problem, arithmetic)
        self.turns = problem.depth if self.match is LaneMatch.ROTATE else 1
        self.spreads = self.match is LaneMatch.COPY

        suitable = list(filter(self._suits, walks_of(problem)))
        self.walk = walk or walks.cheapest(request, arithmetic, suitable)
        self.cycles = self.units * walks.vector_cost(request, arithmetic, self.walk)
        self.rows, self.columns = self._cuts()
        weights_bytes = problem.taps * problem.depth * arithmetic.vector_bytes
        self.cycles *= long_kernels.slowdown(weights_bytes, self.rows)
        self.algorithm = self._register_tile(may_cascade)
        self.rolls = self.algorithm == Algorithm.CHANNELS_ROLLING
        self.cascades = self.algorithm == Algorithm.CHANNELS_CASCADE
        self.strip = stencil.longest_strip(arithmetic)
        self._choose_copies()
        # Phases that alternate, at one short strip each, together read memory in order.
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
        short_views = walk.cuts(self.problem)[1].length <= SHORT_VIEW
        # A dilated strip is long. Read in place, pixels half a way apart would crowd two sets.
        crowds = pixel_bytes(self.problem) % (cache_lines.WAY // 2) == 0
        crowds &= not (self.spreads or self.transposed)
        return not walk.dilated or (short_views and not crowds and not self.dots)

    def _cuts(self) -> tuple[Cut, Cut]:
        """Views on both axes, unless something needs adjacent pixels."""
        problem, (sideways, dilated, _) = self.problem, self.walk
        down, across = self.walk.cuts(problem)
        # A transpose reads runs of adjacent pixels, along the image's rows and across short ones.
        short_row = SHORT_RUN * self.arithmetic.lanes
        runs_down = self.transposed and (sideways or across.axis.size < short_row)
        runs_across = self.transposed and not sideways
        # Each view would set up a spread of its own, which few pixels do not pay for.
        views = min(down.period * across.period, SPREAD_PIXELS)
        small = self.spreads and problem.pixels <= SPREAD_PIXELS * views
        # Narrow pixels share cache lines with their neighbours, which are in other phases.
        narrow = pixel_bytes(problem) <= NARROW_PIXEL and across.period <= NARROW_PERIOD
        neighbours = narrow and not sideways
        return stencil.with_short_halos(
            self.request,
            down._replace(views=not (self.request.fused or runs_down or small)),
            across._replace(views=not (dilated or runs_across or small or neighbours)),
            self.arithmetic.vector_bytes * (1 + problem.depth * self.spreads),
        )

    def _register_tile(self, may_cascade: bool) -> Algorithm:
        if self.walk.dilated:
            return Algorithm.CHANNELS if self.columns.views else Algorithm.CHANNELS_DILATED
        if stencil.can_roll(self.problem, self.rows, self.columns):
            return Algorithm.CHANNELS if self._sweeps_faster() else Algorithm.CHANNELS_ROLLING
        if may_cascade and stencil.can_cascade(
            self.problem, self.rows, self.columns, self.arithmetic
        ):
            return Algorithm.CHANNELS_CASCADE
        one_line = self.rows.axis.kernel == self.problem.depth == self.columns.stride == 1
        short_line = one_line and self.columns.axis.kernel <= SHORT_LINE
        in_place = self.match is LaneMatch.ROTATE and not self.transposed
        if short_line and in_place and self.units >= SHORT_VECTORS:
            return Algorithm.CHANNELS_SHORT
        return Algorithm.CHANNELS

    def _sweeps_faster(self) -> bool:
        """Whether a 3×3 kernel is better off in square.pxi than rolling. Tuned on a Zen 3.

        With 16 registers a rolling strip is short, and spills. It loads each input only once, but
        in a band that pays only for wide, undilated pixels. With a stride, the bits would differ.
        """
        plain = self.problem.dtype == "float32" and self.problem.multiplier == 1
        few_registers = self.arithmetic.registers == 16
        gains = self.request.fused and (self.units <= SWEPT_VECTORS or self.columns.period > 1)
        return few_registers and plain and gains and self.columns.stride == 1

    def _strip_in(self, columns: Cut) -> int:
        """The most outputs in a strip of the register tile, in tiles that are cut so."""
        strip = self.strip
        if self.algorithm == Algorithm.CHANNELS_SHORT:
            strip = SHORT_STRIP
        elif self.cascades:
            strip = CASCADE_STRIP
        elif self.rolls and self.dots:
            strip //= columns.stride
        elif self.rolls:
            strip = ROLLING_STRIP if self.arithmetic.registers == 32 else ROLLING_STRIP_16
            if not (self.loads or self.request.fused):
                strip = min(strip, cache_lines.rolling_strip(self.problem))
        return min(strip, ceil_div(columns.size, 1 if self.walk.dilated else columns.tap_step))

    def _choose_copies(self) -> None:
        """Decide what goes through scratch even where the arrays are contiguous."""
        problem, request, arithmetic = self.problem, self.request, self.arithmetic
        strips = cache_lines.Strips(problem, self.rows, self.columns, self.strip, self.rolls)
        in_order = self.algorithm == Algorithm.CHANNELS_SHORT
        halves = problem.dtype == "float16" and arithmetic.converts_half
        reads_narrow = self.dots or (halves and self.rolls and problem.multiplier == 1)
        self.crowded = reads_narrow and not in_order and strips.lose_shared_lines()
        rereads = self.match is not LaneMatch.SHUFFLE and not self.walk.dilated
        rereads = rereads and not self.cascades and strips.lose_reread_lines(self.turns)
        self.always_load = self.crowded or rereads or problem.taps >= MANY_TAPS
        self.loads = (
            self.always_load
            or self.spreads
            or self.transposed
            or problem.channels < arithmetic.lanes
            or (request.converts_input and not reads_narrow)
        )
        # Realigning moves channels to other lanes, so it needs a copy of the weights to match.
        size = (self.units + 1) * entries(problem, problem.taps) * arithmetic.vector_bytes
        movable = problem.multiplier == 1 and problem.channels % arithmetic.lanes == 0
        in_place = not (self.loads or request.converts_input or request.fused or in_order)
        gains = size <= MOST_REALIGNED and strips.gain_from_alignment(self.units)
        self.realigned_bytes = size if movable and in_place and gains else 0

    def buffers(self, height: int, width: int, vectors: int) -> Buffers:
        problem, arithmetic = self.problem, self.arithmetic
        pixels = self.rows.inputs(height, self.padded) * self.columns.inputs(width, self.padded)
        # Channels that do not fill a last vector join the tile before them.
        vectors = min(vectors + (problem.out_channels % arithmetic.lanes > 0), self.units)
        groups = ceil_div(vectors * arithmetic.lanes - 1, problem.multiplier) + 1
        pitch = vectors * arithmetic.vector_bytes
        if self.dots and vectors * arithmetic.lanes >= CACHE_LINE:
            pitch += CACHE_LINE * arithmetic.real_bytes  # as pixel_pitch of load.pxi may add
        loaded = groups * problem.depth * arithmetic.real_bytes
        loaded = pitch if self.match is LaneMatch.ROTATE else loaded
        lines = self.rows.axis.kernel * problem.depth
        return Buffers(
            loaded=pixels * loaded,
            arranged=pixels * pitch * problem.depth * self.spreads,
            products=self.realigned_bytes,
            result=height * width * pitch,
            table=stencil.table_bytes(lines, self.columns.axis.kernel),
        )

    def shrinks(self) -> list[Shrink]:
        shrinks = self._shrinks_with_loads() if self.loads else self._shrinks_in_place()
        if long_kernels.is_long(self.problem):
            height, width = self.rows.tap_step, self.strip * self.columns.tap_step
            return shrinks + long_kernels.last_shrinks(self, height, width, 1)
        return [
            *shrinks,
            Shrink(COLUMNS, max(self.strip, 2 * self.columns.halo), self.scratch, MOST_SCRATCH),
            Shrink(CHANNELS, 1, self.scratch, MOST_SCRATCH),
            Shrink(ROWS, 1, self.scratch, MOST_SCRATCH),
            Shrink(COLUMNS, 1, self.scratch, MOST_SCRATCH),
        ]

    def _shrinks_in_place(self) -> list[Shrink]:
        """The executor joins tiles along their channels, so those are the cheapest to cut."""
        rows = self.rows
        band = cache_lines.rolling_band(self.problem) if self.rolls else BAND
        if self.cascades and rows.axis.kernel > 3:
            band = CASCADE_BAND
        band //= min(rows.stride, 2)
        # Views of up to twice BAND stay whole, except for an undilated 3×3 kernel. That is bound
        # by memory, and gains if each thread keeps the same rows from one layer to the next.
        if rows.length <= 2 * BAND and not (self.rolls and rows.period == 1):
            band *= 2
        columns = Shrink(COLUMNS, IN_PLACE_STRIPS * self.strip, self.work, 1)
        if self.alternates:  # the fewest strips of each phase that fill the first cache
            strips = ceil_div(LEVEL_1_CACHE, self.columns.unit * pixel_bytes(self.problem))
            columns = Shrink(COLUMNS, strips * self.columns.unit, self.work, 0)
        return [
            Shrink(ROWS, (band if rows.axis.kernel > 1 else 2) * rows.tap_step, self.work, 0),
            columns,
            Shrink(CHANNELS, 1, self.scratch, LEVEL_2_CACHE // 2),
            Shrink(CHANNELS, 1, self.work, 1),
        ]

    def _shrinks_with_loads(self) -> list[Shrink]:
        """What is loaded should still be in a near cache when it is used."""
        rows, columns, scratch, work = self.rows, self.columns, self.scratch, self.work
        vectors, strips = CROWDED_VECTORS if self.crowded else LOADED_VECTORS, LOADED_STRIPS
        if self.transposed:
            vectors, strips = 1, TRANSPOSED_STRIPS
        height = max(LOADED_ROWS * rows.tap_step, HALOS * rows.halo)
        return [
            Shrink(CHANNELS, vectors, scratch, NEAR),
            Shrink(ROWS, height, scratch, NEAR),
            Shrink(COLUMNS, max(strips * self.strip, HALOS * columns.halo), scratch, NEAR),
            Shrink(CHANNELS, 1, scratch, 4 * NEAR),
            # To give threads enough tiles, halos may take twice the share.
            Shrink(CHANNELS, 1, work, 1),
            Shrink(ROWS, height // 2, work, 1),
            Shrink(COLUMNS, max(LOADED_STRIPS * self.strip, HALOS * columns.halo // 2), work, 1),
            # With many taps, even a halo of several times the tile is cheap to load.
            Shrink(ROWS, max(self.strip * rows.tap_step, rows.halo // 2), work, 1),
        ]

    def _tile_cost(self, tiling: Tiling) -> float:
        """Cycles to set all tiles up, and to load them."""
        problem, rows, columns = self.problem, tiling.rows, tiling.columns
        tiles = tiling.pixel_tiles()
        if not self.loads:
            return tiles * SET_UP
        per_vector = max(self.request.load_cost(self.transposed), COPY)
        loaded = self.arithmetic.vectors(problem.channels) * per_vector
        spread = self.units * problem.depth * SPREAD * self.spreads
        set_up = ceil_div(problem.out_channels, tiling.channels) * SET_UP + spread * SPREAD_PIXELS
        pixels = rows.inputs_read(self.padded) * columns.inputs_read(self.padded)
        return tiles * set_up + pixels * (loaded + spread)

    def offer(self) -> Offer:
        problem, request, arithmetic = self.problem, self.request, self.arithmetic
        order = (CHANNELS, ROWS, COLUMNS) if self.transposed else (ROWS, COLUMNS, CHANNELS)
        tiling, buffers = self.cut(arithmetic.lanes, order)
        narrow = problem.out_channels < arithmetic.lanes
        stores = problem.pixels * self.units * request.store_cost(self.transposed, narrow)

        line = self.columns.axis.kernel  # vectors of weights
        if self.dots:  # a rolling kernel has four rotations of each column: four for each row
            line = 4 if self.rolls else stencil.quad_weights(self.columns)
        weights = entries(problem, self.rows.axis.kernel * problem.depth * line)
        return Offer(
            self.cycles + self._tile_cost(tiling) + stores,
            self.algorithm,
            tiling,
            buffers,
            ChannelsPacking(
                arithmetic,
                weights * arithmetic.vector_bytes,
                self.walk.sideways,
                self.turns,
                rolls=self.dots and self.rolls,
                stride=self.columns.stride if self.dots else 1,
            ),
            DirectSettings(
                self.algorithm,
                weights_line=line * arithmetic.vector_bytes,
                strip=self._strip_in(tiling.columns),
                turns=self.turns,
                realigns=self.realigned_bytes > 0,
            ),
            copies=request.copies(self.loads, narrow or self.crowded, self.transposed),
            group=problem.out_channels,
            channel_lanes=arithmetic.lanes,
            always_store=self.crowded,
            copies_weights=self.realigned_bytes > 0,
            always_load=self.always_load,
            joins_channels=True,
            sideways=self.walk.sideways,
        )
