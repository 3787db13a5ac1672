"""Plan softmax and normalisation: in one loop where a row fits in cache, and otherwise in passes.

The shape alone decides which, since the two round differently.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dwplan.planner.sizes import MOST_ROWS
from dwplan.planner.steps.elementwise import map_steps
from dwplan.planner.steps.grid import (
    LANES,
    are_floats,
    buffer_size,
    chained,
    dense_like,
    grid_step,
    in_memory_order,
    joint_axes,
    layouts_of,
    padded,
    share,
)
from dwplan.planner.steps.reduction import moments_steps, reduce_steps
from dwplan.planner.steps.step import LoopStep
from dwplan.spec.expression import Expression, Operand, apply
from dwplan.spec.slots import Slot

LONGEST_SOFTMAX, LONGEST_NORMALIZED = 32768, 4096  # of a row that one loop takes
LONGEST_TRANSPOSED_ROW = 2 * LANES
TILE = 2048  # elements

_X, _TOP, _TOTAL = Operand(0), Operand(1), Operand(1)
_POWER = apply("exp", apply("subtract", _X, _TOP))
_SHARE = apply("divide", _X, _TOTAL)

# The first moment about the mean is the mean's rounding error, which a large mean makes visible.
_FIRST, _SECOND, _EPSILON = map(Operand, range(3))
_VARIANCE = apply("maximum", apply("subtract", _SECOND, apply("multiply", _FIRST, _FIRST)), 0.0)
_INVERSE_DEVIATION = apply("divide", 1.0, apply("sqrt", apply("add", _VARIANCE, _EPSILON)))
_MEAN, _ERROR, _FACTOR, _SCALE, _SHIFT = map(Operand, range(1, 6))
_STANDARD = apply("multiply", apply("subtract", apply("subtract", _X, _MEAN), _ERROR), _FACTOR)
_NORMALIZED = apply("add", apply("multiply", _STANDARD, _SCALE), _SHIFT)


def softmax_steps(x: Slot, y: Slot, axes: Sequence[int]) -> list[LoopStep] | None:
    axis = _row_axis(x, axes, LONGEST_SOFTMAX)
    if axis is not None:
        return _rows_steps((x, y), axis, None)
    top, total, powers = _statistic(x, axes), _statistic(x, axes), dense_like(x)
    return chained(
        reduce_steps(x, top, "max"),
        _mapped(_POWER, (x, top), powers),
        reduce_steps(powers, total, "sum"),
        _mapped(_SHARE, (powers, total), y),
    )


def normalize_steps(
    x: Slot, y: Slot, axes: Sequence[int], epsilon: float, scale: Slot, shift: Slot
) -> list[LoopStep] | None:
    """(x - mean) / sqrt(variance + epsilon) * scale + shift, where all four have one shape."""
    axis = _row_axis(x, axes, LONGEST_NORMALIZED)
    if axis is not None:
        return _rows_steps((x, y, scale, shift), axis, epsilon)
    mean, first, second, factor = (_statistic(x, axes) for _ in range(4))
    small = Slot.of(np.array(epsilon, np.float32))
    return chained(
        reduce_steps(x, mean, "mean"),
        moments_steps(x, mean, first, second),
        _mapped(_INVERSE_DEVIATION, (first, second, small), factor),
        _mapped(_NORMALIZED, (x, mean, first, factor, scale, shift), y),
    )


def _row_axis(x: Slot, axes: Sequence[int], longest: int) -> int | None:
    """The one axis of `axes` that is longer than 1, if it fits in a tile."""
    long = [axis % x.ndim for axis in axes if x.shape[axis] > 1]
    return long[0] if len(long) == 1 and x.shape[long[0]] <= longest else None


def _statistic(x: Slot, axes: Sequence[int]) -> Slot:
    shape = list(x.shape)
    for axis in axes:
        shape[axis] = 1
    return dense_like(x, tuple(shape))


def _mapped(expression: Expression, operands: Sequence[Slot], y: Slot) -> list[LoopStep] | None:
    return map_steps(expression, [operand.broadcast_to(y.shape) for operand in operands], y)


def _rows_steps(slots: tuple[Slot, ...], axis: int, epsilon: float | None) -> list[LoopStep] | None:
    """A softmax if there is no epsilon."""
    axes = joint_axes(slots)
    row = axes.pop(axis)
    axes = [*padded(in_memory_order(axes), 3, slots), row]
    if len(axes) > 4 or not are_floats(*slots):
        return None
    shape = tuple([size for size, _ in axes])
    transposes = epsilon is None and shape[3] <= LONGEST_TRANSPOSED_ROW
    rows = TILE // shape[3]
    rows = share(shape[2], rows, LANES) if transposes else share(shape[2], min(rows, MOST_ROWS))
    layouts = layouts_of(axes, slots)
    buffer = buffer_size(rows * shape[3])
    job = {
        "layouts": layouts * (4 // len(slots)),
        "normalizes": epsilon is not None,
        "transposes": transposes,
        "epsilon": epsilon or 0.0,
        "buffer_size": buffer,
    }
    tile = (1, 1, rows, shape[3])
    return [grid_step("rows", job, slots, shape, tile, 15, len(slots) * buffer)]
