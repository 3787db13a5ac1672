"""The strategies whose vectors hold neighbouring output channels of one pixel."""

from __future__ import annotations

from math import gcd
from typing import NamedTuple

from dwplan.planner import packing, stencil
from dwplan.planner.job import Algorithm, Buffers
from dwplan.planner.offer import COPY, MULTIPLY_ADD, TILE, Draft, Offer, Request
from dwplan.planner.stencil import CHUNK, MOST_SCRATCH, SPREAD, STRIP
from dwplan.planner.target import LEVEL_1_CACHE, LEVEL_2_CACHE, Arithmetic
from dwplan.planner.tiles import CHANNELS, COLUMNS, ROWS, Cut, Step, Tiling
from dwplan.planner.views import ceil_div, phase_count
from dwplan.problem import Problem

MANY_TAPS = 80  # from here on, an input is read often enough to be worth an aligned copy
ROLLING_ROWS = 8  # of input per vector: the next vector must still find its lines in the cache
SPREAD_PIXELS = 32  # whose spreading costs as much as setting it up
CACHE_WAY = 4096  # bytes between addresses that fall into the same set
WAYS = 12  # lines in one set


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
    arithmetic = request.target.arithmetic("dot")
    return _decline(request, arithmetic) or _Channels(request, arithmetic).offer()


class Walk(NamedTuple):
    """How strips go through an image."""

    sideways: bool = False  # they run down its columns
    dilated: bool = False  # their axis keeps its dilation, and is not split into views


def every_walk(request: Request) -> list[Offer]:
    """An offer for each order in which these loops can add a depthwise layer's taps."""
    return [_Channels(request, request.floats, walk).offer() for walk in _walks(request.problem)]


def _walks(problem: Problem) -> list[Walk]:
    return [
        Walk(sideways, dilated)
        for sideways in (False, True)
        for dilated in (False, True)
        if not dilated or problem.axes(sideways)[1].dilation > 1
    ]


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
        self.dots = arithmetic.name == "dot"
        self.transposed = request.planar and problem.channels > 1
        # Sums go round a square group, which a depthwise layer is too. A multiplier is a shuffle
        # of each input. Other inputs are spread in scratch.
        square = problem.depth == problem.multiplier and arithmetic.lanes % problem.depth == 0
        self.turns = problem.depth if square else 1
        self.shares = problem.depth == 1 < problem.multiplier and not self.dots
        self.spreads = not (square or self.shares)

        self.walk = walk or min(filter(self._suits, _walks(problem)), key=self._handicapped_cost)
        self.cycles = self.units * self._vector_cost(self.walk)
        self.rows, self.columns = self._cuts()
        self.algorithm = self._register_tile()
        self.strip = stencil.longest_strip(arithmetic)
        if self.columns.length > 2 * self.strip * self.columns.tap and not self.walk.dilated:
            self.columns = self.columns._replace(unit=self.strip * self.columns.tap)

        short = self.algorithm == Algorithm.CHANNELS_SHORT
        if short and self.pixel_bytes * self.columns.axis.dilation % CACHE_WAY == 0:
            self.strip = 4  # all of a strip's inputs and outputs share one cache set
        self.rolls = self.algorithm == Algorithm.CHANNELS_ROLLING
        halves = self.rolls and square and problem.dtype == "float16" and arithmetic.converts_half
        reads_narrow = self.dots or halves
        self.crowded = reads_narrow and not short and self._crowds_a_cache_set()
        self.always_load = (
            self.crowded or self._rereads_crowded_lines() or problem.taps >= MANY_TAPS
        )
        self.loads = (
            self.always_load
            or self.spreads
            or self.transposed
            or problem.channels < arithmetic.lanes
            or (request.converts_input and not reads_narrow)
        )
        self.realigns = self._realigns()

    @property
    def pixel_bytes(self) -> int:
        return self.problem.channels * self.problem.dtype.itemsize

    @property
    def realigned_bytes(self) -> int:
        vector = packing.entries(self.problem, self.problem.taps)
        return (self.units + 1) * vector * self.arithmetic.vector_bytes

    def _suits(self, walk: Walk) -> bool:
        if walk.sideways and self.request.fused:
            return False
        across = self.problem.axes(walk.sideways)[1]
        short_views = across.out_size <= 4 * across.dilation
        # Read in place, a long strip of such pixels would crowd one cache set.
        crowds = self.pixel_bytes % (CACHE_WAY // 2) == 0 and not (self.spreads or self.transposed)
        return not walk.dilated or (short_views and not crowds and not self.dots)

    def _handicapped_cost(self, walk: Walk) -> float:
        """The plain walk suits the caches best, so another has to be a clear gain."""
        return self._vector_cost(walk) * (1 + sum(walk) / 4)

    def _vector_cost(self, walk: Walk) -> float:
        """Cycles for one vector of channels."""
        problem, arithmetic = self.problem, self.arithmetic
        down, across = problem.axes(walk.sideways)
        taps_down, taps_across = self.request.real_taps[:: -1 if walk.sideways else 1]
        strips = stencil.strip_count(across, arithmetic)
        if walk.dilated:
            strips = ceil_div(across.out_size, stencil.longest_strip(arithmetic))
            chunks = min(strips * across.kernel, 2 * strips * taps_across / across.out_size)
            lines = problem.depth * taps_down * (taps_across + 5 * chunks)
            return lines + down.out_size * (strips * STRIP + chunks * CHUNK + across.out_size)
        if stencil.can_roll(problem):
            per_output = (4.5 if self.dots else 5.5) + 4.5 * (down.stride - 1)
            return problem.pixels * per_output + strips * phase_count(down) * 2 * STRIP
        if not self.dots:
            lines = problem.depth * taps_down / down.out_size
            return down.out_size * stencil.strip_cost(across, taps_across, lines, arithmetic)
        chunks = stencil.chunk_count(across)
        weights = across.kernel + 3 * chunks
        loads = chunks * across.out_size + strips * (across.kernel + weights)
        line = 1.5 * MULTIPLY_ADD * max(loads, weights * across.out_size / 4)
        row = problem.depth * down.kernel * line + strips * STRIP + across.out_size
        return down.out_size * row

    def _cuts(self) -> tuple[Cut, Cut]:
        """Views on both axes, unless something needs adjacent pixels."""
        problem, (sideways, dilated) = self.problem, self.walk
        down, across = problem.axes(sideways)
        # A transpose reads runs of pixels: along the image's rows, and across short ones.
        runs_down = self.transposed and (sideways or across.size < 4 * self.arithmetic.lanes)
        runs_across = self.transposed and not sideways
        # It takes many pixels to pay for setting up a spread.
        views = min(down.dilation * across.dilation, SPREAD_PIXELS)
        small = self.spreads and problem.pixels <= SPREAD_PIXELS * views
        return stencil.with_short_halos(
            self.request,
            Cut(down, views=not (self.request.fused or runs_down or small)),
            Cut(across, views=not (dilated or runs_across or small)),
            self.arithmetic.vector_bytes * (1 + problem.depth * self.spreads),
        )

    def _register_tile(self) -> Algorithm:
        if self.walk.dilated:
            return Algorithm.CHANNELS if self.columns.views else Algorithm.CHANNELS_DILATED
        if stencil.can_roll(self.problem):
            return Algorithm.CHANNELS_ROLLING
        across = self.columns.axis
        one_line = self.rows.axis.kernel == self.problem.depth == across.stride == 1
        in_place = not (self.spreads or self.shares or self.transposed)
        if one_line and across.kernel <= 5 and self.units >= 4 and in_place:
            return Algorithm.CHANNELS_SHORT
        return Algorithm.CHANNELS

    def _lines_per_set(self, rows: int, columns: int) -> float:
        """Of the first cache, for one vector of so many pixels, were they read in place."""
        pixel = self.pixel_bytes * self.problem.columns.dilation
        row = self.pixel_bytes * self.problem.columns.size * self.problem.rows.dilation
        return rows * columns * max(gcd(pixel, row, CACHE_WAY), 64) / CACHE_WAY

    def _crowds_a_cache_set(self) -> bool:
        """Narrow types come several vectors to a line, and a strip's lines must stay for all."""
        rows, columns = min(self.rows.length, ROLLING_ROWS), min(self.columns.length, self.strip)
        return self._lines_per_set(rows, columns) > 2 * WAYS  # a few misses cost less than a copy

    def _rereads_crowded_lines(self) -> bool:
        """Each row of a kernel reads an input again. Only long lines of taps can hide a miss."""
        down, across = self.rows.axis, self.columns.axis
        if self.rolls or self.shares or down.kernel <= down.stride or self.walk.dilated:
            return False
        rows = min(down.kernel, ceil_div(down.size, down.dilation))
        columns = self.columns.inputs(min(self.columns.length, self.strip), padded=False)
        return self._lines_per_set(rows, columns) > max(6 * across.kernel / across.stride, WAYS)

    def _realigns(self) -> bool:
        """Whether vectors within cache lines are worth one more vector for each pixel."""
        problem = self.problem
        plain = not (self.loads or self.dots or self.request.fused or self.request.converts_input)
        if not plain or problem.out_channels % self.arithmetic.lanes:
            return False
        if self.algorithm == Algorithm.CHANNELS_SHORT or self.columns.length <= 2:
            return False  # few lines are in use at once, and they stay in the cache
        if problem.multiplier > 1:  # lanes have to stay in their groups
            return False
        if problem.taps > 49 or self.realigned_bytes > LEVEL_2_CACHE // 2:
            return False
        if self.columns.stride > 1:
            return self.units >= 6
        # Each run moves the weights, which takes as long as a dozen pixels.
        return self.units >= 16 and (problem.pixels >= 256 or self.pixel_bytes % 1024 == 0)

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
            products=self.realigns * self.realigned_bytes,
            result=height * width * pitch,
            table=stencil.table_bytes(lines, self.columns.axis.kernel),
        )

    def steps(self) -> list[Step]:
        return [
            *(self._steps_with_loads() if self.loads else self._steps_in_place()),
            Step(COLUMNS, max(self.strip, 2 * self.columns.halo), self.scratch, MOST_SCRATCH),
            Step(CHANNELS, 1, self.scratch, MOST_SCRATCH),
            Step(ROWS, 1, self.scratch, MOST_SCRATCH),
            Step(COLUMNS, 1, self.scratch, MOST_SCRATCH),
        ]

    def _steps_in_place(self) -> list[Step]:
        """The executor joins tiles along their channels, so those are the cheapest to cut."""
        rows = self.rows
        band = ROLLING_ROWS * (1 + (rows.length <= 2 * ROLLING_ROWS)) // min(rows.stride, 2)
        return [
            Step(ROWS, (band if rows.axis.kernel > 1 else 2) * rows.tap, self.work, 0),
            Step(COLUMNS, 8 * self.strip, self.work, 1),
            Step(CHANNELS, 1, self.scratch, LEVEL_2_CACHE // 2),
            Step(CHANNELS, 1, self.work, 1),
        ]

    def _steps_with_loads(self) -> list[Step]:
        """What is loaded should still be in a near cache when it is used."""
        rows, columns, near = self.rows, self.columns, 2 * LEVEL_1_CACHE
        # Loads are quick on long runs: of pixels if they transpose, and otherwise of channels.
        fewest = 1 if self.transposed else 16 if self.crowded else 4
        long_row = (16 if self.transposed else 4) * self.strip
        return [
            Step(CHANNELS, fewest, self.scratch, near),
            Step(ROWS, max(8 * rows.tap, 4 * rows.halo), self.scratch, near),
            Step(COLUMNS, max(long_row, 4 * columns.halo), self.scratch, near),
            Step(CHANNELS, 1, self.scratch, 4 * near),
            Step(CHANNELS, 1, self.work, 1),
            Step(ROWS, max(4 * rows.tap, 2 * rows.halo), self.work, 1),
            Step(COLUMNS, max(4 * self.strip, 2 * columns.halo), self.work, 1),
            # With many taps, even a halo of several times the tile is cheap to load.
            Step(ROWS, max(self.strip * rows.tap, rows.halo // 2), self.work, 1),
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

        pack, line = packing.pack_channels, self.columns.axis.kernel
        if self.dots:
            pack = packing.pack_rolling_quads if self.rolls else packing.pack_tap_quads
            line += 1 if self.rolls else 3 * stencil.chunk_count(self.columns.axis)
        entries = packing.entries(problem, self.rows.axis.kernel * problem.depth * line)
        return Offer(
            self.cycles + self._tile_cost(tiling) + stores,
            self.algorithm,
            arithmetic,
            tiling,
            buffers,
            pack,
            weights_block=entries * arithmetic.vector_bytes,
            copies=request.copies(self.loads, narrow or self.crowded, self.transposed),
            group=problem.out_channels,
            channel_lanes=arithmetic.lanes,
            weights_line=line * arithmetic.vector_bytes,
            strip=self.strip,
            turns=self.turns,
            always_store=self.crowded,
            always_load=self.always_load,
            realigns=self.realigns,
            joins_channels=True,
            sideways=self.walk.sideways,
        )
