"""Classes of image sizes. A layer is planned once for the largest image of each.

That plan serves every smaller member. Kernel, stride, dilation and padding are the same throughout
a class, so a member's tiles read no more than the planned ones, and fit the same scratch.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from dwplan.planner.views import ceil_div
from dwplan.spec.problem import Axis, Problem

# Classes end at 9, 18, 36, 72, ... outputs of a view. The usual sizes, 7·2ⁿ, 8·2ⁿ and 8·2ⁿ + 1,
# are then all near the top of one.
FIRST_BOUND = 9
# Up to these sizes, each is a class of its own.
SHORT_REACHES = 2  # of the kernel: the share of taps that read padding changes quickly
SHORT_PLANAR_ROW = 72  # outputs: it matters how well they fill their last vector
LONGEST_CLASS = 2**19  # outputs. So is each beyond this, where planning is nothing beside a run


@lru_cache(maxsize=1024)
def largest_axis(axis: Axis, along_planes: bool) -> Axis:
    """The longest axis of this one's class. `along_planes` is for columns, channels first."""
    if axis.kernel == 1:
        axis = axis._replace(dilation=1)
    shortest = max(FIRST_BOUND * axis.dilation, SHORT_PLANAR_ROW * along_planes)
    outputs = axis.out_size
    if not shortest < outputs <= LONGEST_CLASS or axis.size <= SHORT_REACHES * axis.reach:
        return axis
    first = FIRST_BOUND * axis.dilation
    bound = first << (ceil_div(outputs, first) - 1).bit_length()
    size = bound * axis.stride + axis.reach - 1 - axis.pad_before - axis.pad_after
    return Axis(size, *axis[1:])


def largest_problem(problem: Problem) -> Problem:
    """The same layer on the largest image of its class."""
    rows = largest_axis(problem.rows, False)
    columns = largest_axis(problem.columns, problem.layout.channels_first)
    return replace(problem, rows=rows, columns=columns)
