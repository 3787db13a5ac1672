"""What the strategies built on matrix.pxi share: panels, the cut of their pixels, and costs."""

from __future__ import annotations

from dwplan.planner.offer import COPY, MULTIPLY_ADD, Request
from dwplan.planner.sizes import WIDEST_PANEL
from dwplan.planner.target import KIB, LEVEL_2_CACHE, Arithmetic
from dwplan.planner.tiles import Cut, Tiling
from dwplan.planner.views import ceil_div
from dwplan.spec.problem import Problem

MOST_SCRATCH = 1900 * KIB
FEWEST_PIXELS = 48  # that a pass over the weights should serve
MOST_BLOCKS = 96  # of Winograd's in a tile


def panel_width(vectors: int, arithmetic: Arithmetic) -> int:
    """The vectors of output channels to compute at once, such that panels come out even."""
    widest = WIDEST_PANEL if arithmetic.registers == 32 else 2
    return ceil_div(vectors, ceil_div(vectors, widest))


def fold_for(problem: Problem, arithmetic: Arithmetic) -> int:
    """The lanes to give each output of a group, so that fewer are idle; see matrix.pxi."""
    outputs, depth = problem.multiplier, problem.depth
    halves = ceil_div(2 * outputs, arithmetic.lanes)
    if not arithmetic.broadcasts_runs or depth % 2 or depth * problem.taps < 20 * halves:
        return 1  # a short sum does not pay for adding the lanes up
    if 4 * outputs <= arithmetic.lanes and depth % 4 == 0:
        return 4
    return 2 if halves == 1 or (halves == 3 and arithmetic.registers == 32) else 1


def multiply_add_cost(panel: int) -> float:
    """A lone vector needs a load for every multiply-add."""
    return MULTIPLY_ADD * (1.3 if panel == 1 else 1.03)


def fetch_cost(weights_bytes: int) -> float:
    """The wait, per pass, for weights that come from beyond the core's own caches."""
    return weights_bytes / 64 if weights_bytes > LEVEL_2_CACHE else 0


def pixel_cuts(
    request: Request, pixel_bytes: int, block: tuple[int, int] = (1, 1)
) -> tuple[Cut, Cut]:
    """Adjacent outputs make the largest tiles, unless their taps lie too far apart to load.

    `block` is the rows and columns of outputs, within a view, that the loop computes at once.
    """
    problem = request.problem
    rows, columns = Cut(problem.rows, views=False), Cut(problem.columns, views=False)

    def fits() -> bool:
        width = min(columns.length, max(FEWEST_PIXELS, block[1] * columns.tap_step))
        height = min(rows.length, max(ceil_div(FEWEST_PIXELS, width), block[0] * rows.tap_step))
        loaded = rows.inputs(height, True) * columns.inputs(width, True) * pixel_bytes
        return loaded <= MOST_SCRATCH // 2

    large_views = problem.pixels // problem.rows.dilation >= FEWEST_PIXELS * max(block)
    if not request.fused and (large_views or not fits()):
        rows = rows._replace(views=True)
    # The least tile of adjacent outputs has a block for each phase.
    many_blocks = block[1] > 1 and (block[0] > 1 or columns.tap_step > MOST_BLOCKS)
    if not fits() or (
        many_blocks and columns.length > 16 * columns.tap_step and not request.planar
    ):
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
    """Cycles to get the input into scratch and the output out of it, where they need that."""
    problem = request.problem
    read = tiling.rows.inputs_read(padded) * tiling.columns.inputs_read(padded)
    if request.planar:
        read *= arithmetic.vectors(problem.channels)
    else:
        read = arithmetic.vectors(read * problem.channels)
    stored = problem.pixels * problem.groups * arithmetic.vectors(problem.multiplier)
    store_cost = request.store_cost(request.planar, narrow)
    return read * max(request.load_cost(request.planar), COPY * loads) + stored * store_cost
