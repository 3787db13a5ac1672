"""Dilation as reduced views, an idea from Arm Compute Library.

With dilation D, outputs d, d + D, d + 2D, ... read only every D-th input. So each phase d is an
undilated convolution over a strided view of the input, and nothing is copied.
"""

from __future__ import annotations

from typing import NamedTuple

from dwplan.spec.arguments import integer
from dwplan.spec.problem import Axis

MOST_VIEWS = 2**20  # that a plan will list; it can run any number


class ReducedView(NamedTuple):
    """One phase of one axis, as an undilated convolution of every D-th input from `start`.

    Attributes
    ----------
    out_size, in_size : int
        How many outputs and inputs the phase has.
    start : int
        The index of its first input on the whole axis.
    pad_before, pad_after : int
        Its own padding, in steps of D.

    Examples
    --------
    >>> view = dwplan.reduced_view(7, 7, phase=1, dilation=2, kernel_size=3, stride=1, pad_before=2)
    >>> list(range(view.start, 7, 2)), view.in_size
    ([1, 3, 5], 3)
    """

    out_size: int
    in_size: int
    start: int
    pad_before: int
    pad_after: int


class View(NamedTuple):
    """One undilated sub-problem of a dilated layer, as `Plan.views` lists them.

    Attributes
    ----------
    phase : (int, int)
        The row and column of its outputs, modulo the dilation.
    rows, columns : ReducedView
        What it reads and writes along each axis.

    Examples
    --------
    >>> view = dwplan.plan_depthwise_conv((1, 9, 9, 4), np.ones((3, 3, 4)), dilation=2).views[1]
    >>> view.phase, view.rows.out_size, view.columns.out_size
    ((0, 1), 3, 2)
    """

    phase: tuple[int, int]
    rows: ReducedView
    columns: ReducedView


def reduced_view(
    out_size: int,
    in_size: int,
    phase: int,
    dilation: int,
    kernel_size: int,
    stride: int,
    pad_before: int,
) -> ReducedView:
    """The undilated convolution that gives outputs phase, phase + dilation, ... of one axis.

    Parameters
    ----------
    out_size, in_size : int
        The lengths of the whole output and input along the axis.
    phase : int
        The first output, from 0 to ``dilation - 1``.
    dilation, kernel_size, stride, pad_before : int
        Those of the dilated convolution, along the axis.

    Returns
    -------
    ReducedView
        No field is negative.

    Examples
    --------
    >>> dwplan.reduced_view(7, 7, phase=1, dilation=2, kernel_size=3, stride=1, pad_before=2)
    ReducedView(out_size=3, in_size=3, start=1, pad_before=1, pad_after=1)
    """
    out_size = integer("out_size", out_size, 0, None)
    in_size = integer("in_size", in_size, 0, None)
    dilation = integer("dilation", dilation, 1)
    phase = integer("phase", phase, 0, dilation - 1)
    kernel_size = integer("kernel_size", kernel_size, 1)
    stride = integer("stride", stride, 1)
    first_tap = phase * stride - integer("pad_before", pad_before, 0, None)

    before = max(ceil_div(-first_tap, dilation), 0)
    start = first_tap + before * dilation
    outputs = max(ceil_div(out_size - phase, dilation), 0)
    inputs = max(ceil_div(in_size - start, dilation), 0)
    needed = (outputs - 1) * stride + kernel_size if outputs else 0
    return ReducedView(outputs, inputs, start, before, max(needed - before - inputs, 0))


def phase_count(axis: Axis, skip: int = 1) -> int:
    """The phases that have outputs. `skip` divides both the stride and the dilation; see Cut."""
    return min(axis.dilation // skip, axis.out_size)


def axis_view(axis: Axis, phase: int) -> ReducedView:
    return reduced_view(
        axis.out_size, axis.size, phase, axis.dilation, axis.kernel, axis.stride, axis.pad_before
    )


def layer_views(rows: Axis, columns: Axis) -> tuple[View, ...]:
    if (count := phase_count(rows) * phase_count(columns)) > MOST_VIEWS:
        raise ValueError(
            f"the layer has {count} views, too many to list (the limit is 2**20): "
            "reduced_view gives any one of them"
        )
    across = [axis_view(columns, phase) for phase in range(phase_count(columns))]
    down = [axis_view(rows, phase) for phase in range(phase_count(rows))]
    return tuple(
        View((i, j), row, column) for i, row in enumerate(down) for j, column in enumerate(across)
    )


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
