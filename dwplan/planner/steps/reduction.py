"""Plan sums, means and extremes. The order of a sum follows from the number of its terms alone."""

from __future__ import annotations

from typing import Literal

from dwplan.planner.sizes import MOST_CANDIDATES, PARTIALS
from dwplan.planner.steps.elementwise import map_steps, table_steps
from dwplan.planner.steps.grid import (
    FLOAT32,
    LANES,
    VECTOR_BYTES,
    JointAxis,
    are_bytes,
    are_floats,
    buffer_size,
    chained,
    dense_like,
    grid_step,
    has_lines,
    in_memory_order,
    joint_axes,
    layout_of,
    layouts_of,
    merged,
    padded,
    share,
)
from dwplan.planner.steps.rescaling import Rescaling
from dwplan.planner.steps.step import LoopStep
from dwplan.planner.views import ceil_div
from dwplan.spec.expression import Operand, apply
from dwplan.spec.slots import Slot

RUN = 32 * PARTIALS  # the most terms that a tile reduces. Longer sums take further steps
TILE = 8192  # elements, where they go through scratch
CHANNELS = 256  # of a tile that is read in place


def reduce_steps(
    x: Slot,
    y: Slot,
    function: Literal["mean", "sum", "max", "min"],
    rescaling: Rescaling | None = None,
) -> list[LoopStep] | None:
    """y has x's rank, with a size of 1 on the reduced axes.

    With a `rescaling` both are 8-bit, and a mean or a maximum is as in `pool_steps`. A sum is a
    mean with a count of 1.
    """
    if not (are_bytes(x, y) if rescaling else are_floats(x, y)):
        return None
    if function in ("mean", "sum"):
        return _reduced(x, (y,), function, rescaling or Rescaling())
    if rescaling and (table := rescaling.table(x.dtype, y.dtype)) is not None:
        extremes = dense_like(y, dtype=x.dtype)
        return chained(
            reduce_steps(x, extremes, function, Rescaling()), table_steps(table, extremes, y)
        )
    if function == "max":
        return _reduced(x, (y,), function, Rescaling())
    negated, top, negative = dense_like(x), dense_like(y), apply("negative", Operand(0))
    return chained(
        map_steps(negative, [x], negated),
        _reduced(negated, (top,), "max", Rescaling()),
        map_steps(negative, [top], y),
    )


def moments_steps(x: Slot, centre: Slot, first: Slot, second: Slot) -> list[LoopStep] | None:
    """The means of x - centre and of its square. The last three have one shape and layout."""
    return _reduced(x, (first, second, centre), "mean", Rescaling()) if are_floats(x) else None


def argmax_steps(
    x: Slot, y: Slot, axis: int, smallest: bool, prefers_last: bool
) -> list[LoopStep] | None:
    """x is 8-bit. y is int64, with x's rank and a size of 1 on that axis."""
    axes = joint_axes((x, y.broadcast_to(x.shape)))
    searched, count = axes.pop(axis), x.shape[axis]
    if not are_bytes(x) or count > MOST_CANDIDATES or len(kept := in_memory_order(axes)) > 3:
        return None
    first, second, pixels = padded(kept, 3, (x, y))
    axes = [first, second, searched, pixels]
    x_layout, y_layout = layouts_of(axes, (x, x))  # the loop knows y's type
    job = {"x": x_layout, "y": y_layout, "smallest": smallest, "prefers_last": prefers_last}
    shape, tile = tuple([size for size, _ in axes]), share(pixels[0], 2 * TILE // count, LANES)
    scratch = buffer_size(ceil_div(count * tile, FLOAT32.itemsize)) + VECTOR_BYTES
    return [grid_step("argmax", job, (x, y), shape, (1, 1, count, tile), 6, scratch)]


def _reduced(
    x: Slot, small: tuple[Slot, ...], function: str, rescaling: Rescaling
) -> list[LoopStep] | None:
    """`small` holds the operands after x, as _loops/steps/reduce.pxi lists them."""
    y = small[0]
    axes = list(zip(joint_axes((x, y.broadcast_to(x.shape))), y.shape, strict=True))
    kept = in_memory_order([axis for axis, size in axes if size > 1])
    reduced = merged([axis for axis, size in axes if size == 1]) or [(1, (0, 0))]
    if len(reduced) > 1:
        # The terms must be evenly spaced, in the order of their indices.
        order = sorted(range(x.ndim), key=lambda axis: y.shape[axis] > 1)
        copy = Slot.new(x.shape, x.dtype if are_bytes(x) else FLOAT32, order)
        return chained(map_steps(Operand(0), [x], copy), _reduced(copy, small, function, rescaling))
    if len(kept) > 3:
        return None
    first, second, channels = padded(kept, 3, (x, y))
    scale = rescaling.ratio / (reduced[0][0] if function == "mean" else 1)
    zeros = rescaling.x_zero, rescaling.y_zero
    return _passes([first, second, reduced[0], channels], x, small, function == "max", scale, zeros)


def _passes(
    axes: list[JointAxis],
    x: Slot,
    small: tuple[Slot, ...],
    maximum: bool,
    scale: float,
    zeros: tuple[int, int],
) -> list[LoopStep]:
    """Reduce the third axis in runs, and then the results of the runs."""
    shape = first, second, terms, channels = tuple([size for size, _ in axes])
    run = share(terms, RUN, PARTIALS)
    x_layout, y_layout = layouts_of(axes, (x, small[0]))
    x_layout["zero"], y_layout["zero"] = zeros
    job = {"x": x_layout, "y": y_layout, "centre": y_layout, "scale": scale}
    operands, later = [x, *small], []
    for number, y in enumerate(small[:2] if run < terms else (), start=1):
        runs = operands[number] = Slot.new((first, second, ceil_div(terms, run), channels), FLOAT32)
        strides = zip(runs.strides, y_layout["strides"], strict=True)
        later += _passes(
            list(zip(runs.shape, strides, strict=True)), runs, (y,), maximum, scale, zeros
        )
        job |= {"y": layout_of(runs), "scale": 1.0}
    sums_bytes = are_bytes(x) and x_layout["strides"][3] == 1 and not maximum
    in_place = has_lines(x_layout) or sums_bytes
    most = CHANNELS if in_place else TILE // run
    if not later:  # with no runs to share out, threads share the channels
        most = min(most, ceil_div(channels, 2))
    tile = share(channels, max(most, LANES), LANES)
    buffer = buffer_size(min(run, PARTIALS) * tile)
    job |= {"maximum": maximum, "moments": len(small) > 1, "buffer_size": buffer}
    scratch = 4 * buffer + (0 if in_place else buffer_size(run * tile))
    scratch += sums_bytes * buffer_size(run * LANES)  # for a tile of less than a vector
    cycles = 2 if in_place else 4
    step = grid_step("reduce", job, tuple(operands), shape, (1, 1, run, tile), cycles, scratch)
    return [step, *later]
