"""What the strategies built on product.pxi share: register tiles, the cut of pixels, and costs."""

from __future__ import annotations

from dwplan.planner import sizes
from dwplan.planner.matrix.settings import MatrixSettings
from dwplan.planner.offer import COPY, MULTIPLY_ADD, Request
from dwplan.planner.target import CACHE_LINE, KIB, LEVEL_2_CACHE, Arithmetic
from dwplan.planner.tiles import Cut, Tiling
from dwplan.planner.views import ceil_div
from dwplan.spec.problem import Problem

# The package's docstring names the CPUs that these numbers were tuned on.
MOST_SCRATCH = 1900 * KIB  # bytes per thread, unless a long kernel needs more
FEWEST_PIXELS = 48  # that a pass over the weights should serve
MOST_BLOCKS = 96  # of Winograd's in a tile
_FEWEST_VIEW_COLUMNS = 16  # outputs across, for which Winograd gives a view its own tiles
_FEWEST_PAIRED = 8  # outputs across, so that an odd one wastes little

# The vectors, and lanes for each output, of the register tiles that share lanes.
_SHARING_TILES_16 = (1, 2), (1, 4), (2, 2)  # with 16 registers, or integers
_SHARING_TILES = *_SHARING_TILES_16, (3, 2), (3, 4)

_SHORT_SUM = 32  # steps, up to which a strip's stores outlast the next strip's multiply-adds

_WIDENED_MULTIPLY_ADD = 1.3  # times the cycles of one instruction, since it takes two, on a Zen 3
_LOOP_OVERHEAD = 1.03  # times the cycles of the multiply-adds alone
_LONE_VECTOR_OVERHEAD = 1.4  # the same for a panel of one, which has a load for each
_ADD_LANES = 1.5  # cycles to add up the adjacent lanes of two vectors
_LINE_FETCH = 1  # cycles per cache line of weights from beyond the core's own caches


def panel_width(vectors: int, arithmetic: Arithmetic) -> int:
    """The vectors of output channels to compute at once, such that panels come out even."""
    widest = sizes.WIDEST_PANEL if arithmetic.registers == 32 else 2
    # AVX2 has just the registers for three vectors. They serve where that spares a panel of
    # one, or one of a thin layer's three passes over its input.
    is_thin = vectors == 6 and not arithmetic.widens
    if arithmetic.vector_bytes == 32 and (is_thin or (vectors % 2 == 1 and vectors % 3 != 1)):
        widest = 3
    return ceil_div(vectors, ceil_div(vectors, widest))


def _strip_length(panel: int, arithmetic: Arithmetic) -> int:
    """The pixels whose sums fit the registers."""
    if panel == 2 and arithmetic.registers < 32:
        return sizes.STRIP_BY_2_16
    if panel == 3 and arithmetic.registers < 32:
        return sizes.STRIP_BY_3_WIDENED if arithmetic.widens else sizes.STRIP_BY_3_16
    return (sizes.STRIP_BY_1, sizes.STRIP_BY_2, sizes.STRIP_BY_3, sizes.STRIP_BY_4)[panel - 1]


def settings(
    arithmetic: Arithmetic,
    panel: int,
    steps: int,
    lanes_per_output: int = 1,
    paired: bool = False,
) -> MatrixSettings:
    """The register tile for sums of so many steps."""
    strip, short_sums = _strip_length(panel, arithmetic), steps <= _SHORT_SUM
    if panel > 1 and lanes_per_output > 1:
        strip = sizes.SHARING_STRIP
    if arithmetic.integer_sums:
        if short_sums and strip * panel >= sizes.MANY_SUMS:
            strip = ceil_div(2 * strip, 3)
    elif paired or (short_sums and panel * lanes_per_output > 1):
        plain = {1: sizes.PLAIN_STRIP_BY_1, 2: sizes.PLAIN_STRIP_BY_2}
        strip = min(strip, plain.get(panel, sizes.PLAIN_STRIP_BY_MORE))
    return MatrixSettings(panel, strip, short_sums, lanes_per_output, paired)


def lanes_per_output(problem: Problem, arithmetic: Arithmetic) -> int:
    """The lanes that share the sum of each output, where that is faster; see product.pxi."""
    outputs, per_lane = problem.multiplier, arithmetic.products_per_lane
    products = problem.depth * problem.taps / per_lane

    def cycles(lanes: int) -> float:
        vectors = arithmetic.vectors(outputs * lanes)
        sums = products / lanes * vectors * multiply_add_cost(vectors, arithmetic)
        return sums + shared_lanes_cost(outputs, lanes, arithmetic)

    has_all = arithmetic.registers == 32 and not arithmetic.integer_sums
    tiles = _SHARING_TILES if has_all else _SHARING_TILES_16
    shared = [
        lanes
        for lanes in (2, 4)
        if problem.depth % (lanes * per_lane) == 0
        and (arithmetic.vectors(outputs * lanes), lanes) in tiles
    ]
    return min(1, *shared, key=cycles) if shared and arithmetic.broadcasts_runs else 1


def pairs_pixels(problem: Problem, arithmetic: Arithmetic) -> bool:
    """Whether im2col gains from giving each output a lane for each of two pixels; see pairs.pxi."""
    return (
        arithmetic.broadcasts_runs
        and arithmetic.registers == 32
        and (arithmetic.vectors(2 * problem.multiplier), 2) in _SHARING_TILES
        and problem.columns.out_size >= _FEWEST_PAIRED * problem.columns.dilation
    )


def shared_lanes_cost(outputs: int, lanes_per_output: int, arithmetic: Arithmetic) -> float:
    """Cycles to add up the lanes of one pixel's outputs."""
    halved = [outputs * lanes for lanes in (2, 1) if lanes < lanes_per_output]
    packed = outputs * lanes_per_output % arithmetic.lanes == 0  # pixels then share vectors
    vectors = sum(halved) / arithmetic.lanes if packed else sum(map(arithmetic.vectors, halved))
    return _ADD_LANES * vectors


def multiply_add_cost(panel: int, arithmetic: Arithmetic) -> float:
    """Cycles per vector multiply-add."""
    cycles = MULTIPLY_ADD * (_WIDENED_MULTIPLY_ADD if arithmetic.widens else 1)
    return cycles * (_LONE_VECTOR_OVERHEAD if panel == 1 else _LOOP_OVERHEAD)


def fetch_cost(weights_bytes: int) -> float:
    """Cycles that each pass over the weights waits for them."""
    return _LINE_FETCH * weights_bytes / CACHE_LINE if weights_bytes > LEVEL_2_CACHE else 0


def pixel_cuts(
    request: Request, pixel_bytes: int, block: tuple[int, int] = (1, 1), padded: bool = True
) -> tuple[Cut, Cut]:
    """Choose for each axis whether a tile holds adjacent outputs, or those of one view.

    Adjacent outputs make the largest tiles, unless dilation puts their taps too far apart to load.
    `block` is the rows and columns of outputs, within a view, that the loop computes at once.
    `padded` says whether padding counts among the inputs of a tile.
    """
    problem = request.problem
    rows, columns = Cut(problem.rows, views=False), Cut(problem.columns, views=False)

    def fits() -> bool:
        width = min(columns.length, max(FEWEST_PIXELS, block[1] * columns.tap_step))
        height = min(rows.length, max(ceil_div(FEWEST_PIXELS, width), block[0] * rows.tap_step))
        loaded = rows.inputs(height, padded) * columns.inputs(width, padded) * pixel_bytes
        return loaded <= MOST_SCRATCH // 2

    large_views = problem.pixels // problem.rows.dilation >= FEWEST_PIXELS * max(block)
    if not request.fused and (large_views or not fits()):
        rows = rows._replace(views=True)
    # A tile of adjacent outputs has at least one block for each phase, which can be too many.
    many_blocks = block[1] > 1 and (block[0] > 1 or columns.tap_step > MOST_BLOCKS)
    wide_views = columns.length > _FEWEST_VIEW_COLUMNS * columns.tap_step
    if not fits() or (many_blocks and wide_views and not request.planar):
        columns = columns._replace(views=True)
    return rows, columns


def staging_cost(
    request: Request,
    arithmetic: Arithmetic,
    tiling: Tiling,
    padded: bool,
    loads: bool,
    narrow: bool = False,
) -> float:
    """Cycles to get the input into scratch and the output out of it, where they need that.

    `loads` says that even a clean input is copied, and `narrow` that outputs fill no whole vector.
    """
    problem = request.problem
    read = tiling.rows.inputs_read(padded) * tiling.columns.inputs_read(padded)
    if request.planar:
        read *= arithmetic.vectors(problem.channels)
    else:
        read = arithmetic.vectors(read * problem.channels)
    stored = problem.pixels * problem.groups * arithmetic.vectors(problem.multiplier)
    store_cost = request.store_cost(request.planar, narrow)
    return read * max(request.load_cost(request.planar), COPY * loads) + stored * store_cost
