"""The strategies that are one matrix product of pixels by output channels."""

from __future__ import annotations

import numpy as np

from dwplan.planner.direct.long_kernels import LONGEST_TILE
from dwplan.planner.job import Algorithm, Buffers
from dwplan.planner.matrix import panels
from dwplan.planner.matrix.packing import DensePacking
from dwplan.planner.matrix.panels import FEWEST_PIXELS, MOST_SCRATCH
from dwplan.planner.offer import LARGEST_TILE, TILE, Draft, Offer, Request
from dwplan.planner.packing import entries
from dwplan.planner.sizes import PRODUCT_BYTES
from dwplan.planner.target import LEVEL_1_CACHE, LEVEL_2_CACHE, Arithmetic
from dwplan.planner.tiles import CHANNELS, COLUMNS, ROWS, Shrink
from dwplan.planner.views import ceil_div

_ADDRESS_BYTES = 8  # and those of an offset

# The package's docstring names the CPUs that these numbers were tuned on.
_GROUP_VECTORS = 4  # of output channels, that a tile of several small groups fills
_NEAR_SCRATCH = 4 * LEVEL_1_CACHE  # bytes of a tile that leave room for the weights in level 2
_PANEL_START = 1  # cycles per pixel, tap and panel
_TABLE_ENTRY = 2  # cycles per pixel and tap, to write its address
_STORE = 1  # cycles per vector of outputs
_SKIPPED_COLUMNS = 0.75  # the share of the taps on left and right padding that whole strips skip

_LONG_KERNEL = 1024  # taps, from which a table of their addresses costs more than loading padding
_FEW_PLANES = 4  # input channels, as in an image
_FEWEST_LISTED = 20  # pixels that keep their addresses in a tile, however long the kernel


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
    """A whole patch is one long sum, which suits few input channels and long kernels."""
    problem = request.problem
    if problem.groups > 1 and problem.taps < _LONG_KERNEL and problem.quantization is None:
        return "the layer has groups and a short kernel"
    return _decline(request) or _Product(request, Algorithm.IM2COL).offer()


def _decline(request: Request) -> str | None:
    return "the layer is depthwise" if request.problem.depth == 1 < request.problem.groups else None


def _in_int8(request: Request) -> tuple[int, int]:
    """How weights less their zero point come to fit int8: as some terms, or with a shift added."""
    problem = request.problem
    assert problem.quantization is not None
    zero_point, *others = np.unique(problem.quantization.weights[1]).tolist()
    if request.facts.terms == 1 or others:
        return request.facts.terms, 0
    return 1, zero_point - 128 * (problem.weights_dtype.kind == "u")


class _Product(Draft):
    """A tile holds one panel of one group, or as many whole groups as fill about a panel."""

    def __init__(self, request: Request, algorithm: Algorithm) -> None:
        problem = request.problem
        self.dots = problem.quantization is not None and request.facts.exact_in_int32
        arithmetic = request.target.arithmetic("int8") if self.dots else request.floats
        self.algorithm, self.unfolds = algorithm, algorithm == Algorithm.IM2COL
        self.lanes_per_output, self.paired = self._use_of_lanes(request, arithmetic)
        if self.paired:
            self.algorithm = Algorithm.IM2COL_PAIRS
        lanes = 2 if self.paired else self.lanes_per_output
        group_vectors = arithmetic.vectors(problem.multiplier * lanes)
        self.vectors = problem.groups * group_vectors
        self.panel = panels.panel_width(group_vectors, arithmetic)
        groups, self.channels = 1, self.panel * arithmetic.lanes
        if group_vectors == self.panel:
            # Patches of floats, and those of long kernels, are loaded for one group at a time.
            if not self.unfolds or (self.dots and problem.taps < _LONG_KERNEL):
                fill = _GROUP_VECTORS * arithmetic.lanes // problem.multiplier
                groups = min(max(fill, 1), problem.groups)
            self.channels = groups * problem.multiplier
        super().__init__(request, arithmetic, 1)
        self.groups = groups
        self.padded |= self.unfolds
        self.pixel_bytes = groups * problem.depth * arithmetic.real_bytes  # of a tile's input
        self.rows, self.columns = panels.pixel_cuts(request, self.pixel_bytes, padded=self.padded)

        # A pixel has an address for each tap, or one for its patch. Each address reaches some runs
        # of adjacent inputs, as list_patch of dense.pxi finds them.
        self.addresses, self.runs = problem.taps, 1
        if self.unfolds:
            self.addresses = 1
            joins_taps = self.columns.tap_step == 1 and groups == 1
            self.runs = problem.rows.kernel if joins_taps else problem.taps
        self.run = run = problem.taps * problem.depth // (self.addresses * self.runs)
        self.at_once = 2 if arithmetic.octets else 1  # steps: an octet counts as its two quads
        products = self.at_once * arithmetic.products_per_lane * self.lanes_per_output
        steps_per_run = self.at_once * ceil_div(run, products)
        self.terms, self.weights_shift = _in_int8(request) if arithmetic.quads else (1, 0)
        self.steps_per_address = self.terms * self.runs * steps_per_run
        self.sum_steps = self.addresses * self.steps_per_address
        self.weights_bytes = self.vectors * self.sum_steps * arithmetic.vector_bytes
        self.cycles = self._arithmetic_cycles()

    def _use_of_lanes(self, request: Request, arithmetic: Arithmetic) -> tuple[int, bool]:
        """The lanes that share each sum, and whether pixels go in pairs instead."""
        problem = request.problem
        lanes = panels.lanes_per_output(problem, arithmetic)
        if not self.unfolds or problem.taps >= _LONG_KERNEL or self.dots:
            return lanes, False
        # Deeper layers are faster as "indirect", or as "rows" if they have few outputs.
        few_outputs = 2 * problem.multiplier <= arithmetic.lanes
        if problem.depth > (_FEW_PLANES if few_outputs else arithmetic.lanes - 1):
            return 1, False
        if lanes > 1 and not request.planar:  # planes are faster to load as they are
            return lanes, False
        return 1, panels.pairs_pixels(problem, arithmetic)

    def _arithmetic_cycles(self) -> float:
        problem = self.problem
        addresses: float = problem.pixels * self.addresses
        if not (self.arithmetic.quads or self.unfolds):  # the others skip taps that read padding
            down, across = self.request.real_taps
            padding = problem.columns.out_size * problem.columns.kernel - across
            addresses = down * (across + (1 - _SKIPPED_COLUMNS) * padding)
        each: float = self.vectors * self.steps_per_address
        each *= panels.multiply_add_cost(self.panel, self.arithmetic) / self.at_once
        each += _PANEL_START * ceil_div(self.vectors, self.panel)
        each += _TABLE_ENTRY * (self.addresses > 1)
        if self.paired:
            addresses /= 2
        outputs, arithmetic = problem.multiplier, self.arithmetic
        finish = panels.shared_lanes_cost(outputs, self.lanes_per_output, arithmetic)
        finish += _STORE * arithmetic.vectors(outputs) * (1 + self.paired)
        return addresses * each + problem.pixels * problem.groups * finish

    def buffers(self, height: int, width: int, _: int) -> Buffers:
        pixels, lanes = height * width, self.arithmetic.lanes
        in_columns = self.columns.inputs(width, self.padded)
        if self.unfolds and self.problem.depth <= lanes:  # planes may be loaded, in whole vectors
            in_columns += lanes
        result = pixels * self.arithmetic.whole_vectors(self.channels + lanes - 1)
        in_rows = self.rows.inputs(height, self.padded)
        arranged = 1  # pixel of padding
        if self.paired:  # or both halves of the input, zipped in whole vectors
            arranged = 2 * in_rows * (self.columns.inputs(ceil_div(width, 2), True) + lanes)
        # The offsets come before the ends of zones, which are eight pixels or more, so a byte each.
        # Or they come before each group's excess, an int32 for each pixel.
        after_offsets = 4 * self.groups * pixels if self.weights_shift else pixels
        return Buffers(
            loaded=in_rows * in_columns * self.pixel_bytes,
            arranged=arranged * self.pixel_bytes,
            products=_ADDRESS_BYTES * (self.steps_per_address + 1) + after_offsets,
            result=result,
            table=PRODUCT_BYTES + _ADDRESS_BYTES * pixels * (1 + self.addresses),
        )

    def work(self, height: int, width: int, _: int) -> float:
        return super().work(height, width, 1) * self.channels / self.problem.out_channels

    def tile_cycles(self, height: int, width: int, _: int) -> float:
        outputs = self.problem.pixels * self.problem.out_channels
        return self.cycles * height * width * self.channels / outputs

    def shrinks(self) -> list[Shrink]:
        rows, columns, scratch, work = self.rows, self.columns, self.scratch, self.work
        # Weights that overflow the cache are fetched for every tile, so tiles are then larger.
        near = LEVEL_2_CACHE if self.weights_bytes > LEVEL_2_CACHE // 2 else _NEAR_SCRATCH
        halo = rows.halo * (self.unfolds or self.request.planar)  # rows that each tile loads again
        # One pixel of a long kernel can fill the scratch alone. Tiles of one pixel would save
        # little memory, and read all the weights for each output.
        table = _ADDRESS_BYTES * self.addresses * _FEWEST_LISTED
        most = max(MOST_SCRATCH, 2 * scratch(1, 1, 1) + table)
        return [
            Shrink(ROWS, max(ceil_div(2 * FEWEST_PIXELS, columns.length), halo), scratch, near),
            Shrink(COLUMNS, max(2 * FEWEST_PIXELS, 2 * columns.halo), scratch, near),
            Shrink(ROWS, ceil_div(FEWEST_PIXELS, columns.length), work, 1),
            Shrink(COLUMNS, 4 * FEWEST_PIXELS, work, 1),
            # Ctrl-C is only seen between tiles. Small ones fetch the weights more often, so a tile
            # of long sums may last longer before it gives up its last few strips.
            Shrink(ROWS, ceil_div(FEWEST_PIXELS, columns.length), self.tile_cycles, LARGEST_TILE),
            Shrink(COLUMNS, FEWEST_PIXELS, self.tile_cycles, LARGEST_TILE),
            Shrink(ROWS, 1, self.tile_cycles, LONGEST_TILE),
            Shrink(COLUMNS, 1, self.tile_cycles, LONGEST_TILE),
            Shrink(ROWS, 1, scratch, most),
            Shrink(COLUMNS, 1, scratch, most),
        ]

    def offer(self) -> Offer:
        problem, request, arithmetic = self.problem, self.request, self.arithmetic
        tiling, buffers = self.cut(self.channels, (ROWS, COLUMNS, CHANNELS))
        # A last, partial quad or octet would read past the input, as would the sum of a short run.
        overruns = arithmetic.quads and problem.depth % (4 * self.at_once) != 0
        overruns |= self.weights_shift != 0 and self.run < arithmetic.vector_bytes
        always_load = arithmetic.widens or overruns
        flips = (problem.dtype.kind == "i") != arithmetic.signed_input  # the sign bit of each byte
        loads = self.unfolds or always_load or (flips if self.dots else request.converts_input)
        per_tile: float = ceil_div(problem.out_channels, self.channels) * TILE
        per_tile += panels.fetch_cost(self.weights_bytes) + self.steps_per_address  # offsets
        cycles = self.cycles + tiling.pixel_tiles() * per_tile
        staging = panels.staging_cost(request, arithmetic, tiling, self.padded, loads)
        keeps_planes = self.unfolds and not self.dots and self.lanes_per_output == 1
        if keeps_planes and request.planar and problem.depth <= arithmetic.lanes:
            staging /= 2  # of the two transpositions, only the output's is left
        terms, lanes = self.terms, self.lanes_per_output
        weights_block = entries(problem, self.sum_steps) * arithmetic.vector_bytes
        # Floats have one order whatever the algorithm, so plans for all sizes share their weights.
        order = (self.addresses, self.runs, terms, self.weights_shift) if self.dots else ()
        settings = panels.settings(arithmetic, self.panel, self.sum_steps, lanes, self.paired)
        return Offer(
            cycles + staging,
            self.algorithm,
            tiling,
            buffers,
            DensePacking(arithmetic, weights_block, self.panel, lanes, self.paired, *order),
            settings._replace(terms=terms, weights_shift=self.weights_shift),
            copies=request.copies(loads, False, request.planar),
            group=problem.multiplier,
            channel_lanes=arithmetic.lanes,
            always_load=always_load,
        )
