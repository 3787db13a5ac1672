"""8-bit depthwise layers in products of int16, which _loops/direct/twins.pxi sums in pairs.

It needs no dot-product instruction, and takes weights with any zero point.
"""

from __future__ import annotations

from dwplan.planner.direct import stencil
from dwplan.planner.direct.packing import TwinsPacking, twin_pairs
from dwplan.planner.direct.settings import DirectSettings
from dwplan.planner.direct.stencil import MOST_SCRATCH
from dwplan.planner.job import Algorithm, Buffers
from dwplan.planner.offer import TILE, Draft, Offer, Request
from dwplan.planner.packing import entries, is_scaled
from dwplan.planner.sizes import TWIN_VECTORS
from dwplan.planner.target import LEVEL_1_CACHE
from dwplan.planner.tiles import CHANNELS, COLUMNS, ROWS, Cut, Shrink
from dwplan.planner.views import ceil_div

MOST_TAPS = 121  # the weights of more would not stay in the first cache
NEAR_WEIGHTS = LEVEL_1_CACHE // 2  # bytes, which all the twins of a tile read again
OFFSET_BYTES = 8
TILE_ROWS = 4  # that a tile keeps while it can, so that most of its inputs are cached

# Cycles for one vector of bytes, tuned on a Zen 3.
WIDEN = 1  # a pair of inputs
PAIR = 3  # to add that to one twin, with its share of the store


def offer(request: Request) -> Offer | str:
    problem, arithmetic = request.problem, request.target.arithmetic("int8")
    assert problem.quantization is not None
    if arithmetic.signed_input or arithmetic.isa != request.target.name:
        return "the instruction set does not sum pairs"
    if problem.depth > 1 or problem.multiplier > 1 or request.planar:
        return "pairs serve depthwise layers with channels last and no multiplier"
    if problem.channels < arithmetic.vector_bytes:
        return f"pairs need {arithmetic.vector_bytes} channels"
    if not is_scaled(problem) or problem.quantization.requant_scales.max() >= 1:
        return "pairs need 8-bit outputs, and requantization scales below 1"
    if problem.taps > MOST_TAPS or Cut(problem.columns, False).stride > problem.columns.kernel:
        return f"pairs serve kernels of up to {MOST_TAPS} taps, no narrower than their stride"
    return _Twins(request).offer()


class _Twins(Draft):
    """A tile's units are vectors of bytes."""

    def __init__(self, request: Request) -> None:
        problem, arithmetic = request.problem, request.target.arithmetic("int8")
        self.width = arithmetic.vector_bytes
        super().__init__(request, arithmetic, ceil_div(problem.channels, self.width))
        cuts = Cut(problem.rows, False), Cut(problem.columns, False)
        self.rows, columns = stencil.with_short_halos(request, *cuts, 2 * TWIN_VECTORS * self.width)
        self.columns = columns._replace(unit=2 * columns.tap_step)
        first, second = twin_pairs(problem.rows.kernel, problem.columns.kernel, columns.stride)
        self.pairs, products = second.stop, len(first) + len(second)
        self.weights_block = entries(problem, products) * TWIN_VECTORS * self.width
        whole, rest = divmod(problem.columns.out_size, 2 * columns.period)
        twins = problem.rows.out_size * (whole * columns.period + min(rest, columns.period))
        self.cycles = twins * self.units * (self.pairs * WIDEN + products * PAIR)

    def buffers(self, height: int, width: int, units: int) -> Buffers:
        pixels = self.rows.inputs(height, self.padded) * self.columns.inputs(width, self.padded)
        # Channels that do not fill a last vector join the tile before them.
        channels = min(units + (self.problem.channels % self.width > 0), self.units) * self.width
        return Buffers(
            loaded=pixels * channels * self.arithmetic.real_bytes,
            arranged=channels,  # a pixel of padding
            result=height * width * channels,
            table=2
            * (2 * self.pairs * OFFSET_BYTES + self.width),  # for inner twins, and for the others
        )

    def _weights(self, height: int, width: int, units: int) -> int:
        return units * self.weights_block

    def shrinks(self) -> list[Shrink]:
        height = TILE_ROWS * self.rows.tap_step
        return [
            Shrink(CHANNELS, 1, self._weights, NEAR_WEIGHTS),
            Shrink(ROWS, height, self.scratch, MOST_SCRATCH),
            Shrink(COLUMNS, max(self.columns.unit, self.columns.halo), self.scratch, MOST_SCRATCH),
            Shrink(CHANNELS, 1, self.scratch, MOST_SCRATCH),
            Shrink(ROWS, 1, self.scratch, MOST_SCRATCH),
            Shrink(COLUMNS, 1, self.scratch, MOST_SCRATCH),
            Shrink(ROWS, TILE_ROWS, self.work, 1),
            Shrink(COLUMNS, 32 * self.columns.unit, self.work, 1),
        ]

    def offer(self) -> Offer:
        tiling, buffers = self.cut(self.width, (ROWS, COLUMNS, CHANNELS))
        tiles = tiling.pixel_tiles() * ceil_div(self.problem.channels, tiling.channels)
        return Offer(
            self.cycles + tiles * TILE,
            Algorithm.CHANNELS_TWINS,
            tiling,
            buffers,
            TwinsPacking(self.arithmetic, self.weights_block, self.columns.stride),
            DirectSettings(Algorithm.CHANNELS_TWINS, weights_line=0, strip=2),
            copies=self.request.copies(loads=False, stores=False, transposed=False),
            group=self.problem.channels,
            channel_lanes=self.width,
        )
