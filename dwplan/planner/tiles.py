"""Cut a layer into tiles: one table of spans per axis, whose product is never stored."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dwplan.planner.views import ceil_div, phase_count
from dwplan.spec.arguments import Array
from dwplan.spec.problem import Axis, Problem

ROWS, COLUMNS, CHANNELS = range(3)
MOST_SPANS = 2**21  # per axis
_MOST_COUNTED_TAPS = 128  # per axis; those of a longer kernel are sampled
_STORE_IN_TAPS = 2  # the cost of storing an output, when spans are weighed against each other


class Cut(NamedTuple):
    """How one spatial axis is cut.

    With `views`, a tile holds outputs of one phase and reads only that phase's reduced view.
    Without, it holds adjacent outputs, and the loops take its phases in turn.

    Where stride and dilation have a common factor, only every so many inputs are read. With that
    factor as `skip`, the axis runs as one with a smaller stride and fewer phases.
    """

    axis: Axis
    views: bool
    size: int = 0  # the most outputs in a tile
    unit: int = 1  # all spans of a view but its last are multiples of this
    skip: int = 1
    block: int = 1  # outputs of one phase that are computed together, so that no span may part them

    @property
    def period(self) -> int:
        """The distance between two successive outputs of one phase."""
        return self.axis.dilation // self.skip

    @property
    def phases(self) -> int:
        return phase_count(self.axis, self.skip)

    @property
    def out_step(self) -> int:
        """The distance in the image between two successive outputs of a tile."""
        return self.period if self.views else 1

    @property
    def in_step(self) -> int:
        """The distance in the image between two successive inputs of a tile."""
        return self.axis.stride if self.axis.kernel == 1 else self.out_step * self.skip

    @property
    def length(self) -> int:
        """Outputs of the longest view."""
        outputs = self.axis.out_size
        return ceil_div(outputs, self.period) if self.views else outputs

    @property
    def tap_step(self) -> int:
        """The distance between two taps, counted in the tile's inputs."""
        return 1 if self.views else self.period

    @property
    def stride(self) -> int:
        """The distance between the first taps of two outputs, counted in the tile's inputs."""
        return 1 if self.axis.kernel == 1 else self.axis.stride // self.skip

    @property
    def span_unit(self) -> int:
        """`unit`, unless tiles had to shrink below it."""
        return self.unit if self.size % self.unit == 0 else 1

    @property
    def grain(self) -> int:
        """Blocks of all the phases start at multiples of this, so the edges of bands must too."""
        return self.block * self.period if self.block > 1 else 1

    @property
    def splits_blocks(self) -> bool:
        """Whether tiles are so small that the places of the blocks depend on their size."""
        return self.block > 1 and self.span_unit != self.unit and self.size < self.length

    @property
    def halo(self) -> int:
        """The inputs that a tile reads beyond the first tap of its last output."""
        return (self.axis.kernel - 1) * self.tap_step

    def inputs(self, outputs: int, padded: bool) -> int:
        """The most inputs that a tile of `outputs` reads, counting padding or not."""
        extent = (outputs - 1) * self.stride + self.halo + 1
        return extent if padded else min(extent, ceil_div(self.axis.size, self.in_step))

    def span_count(self) -> int:
        """Spans, or slightly more where views differ in length."""
        return ceil_div(self.length, self.size) * (self.phases if self.views else 1)

    def inputs_read(self, padded: bool) -> int:
        """Inputs that all spans read together, counting twice what two of them share."""
        count = self.span_count()
        return count * self.inputs(ceil_div(self.axis.out_size, count), padded)


class Tiling(NamedTuple):
    rows: Cut
    columns: Cut
    channels: int  # output channels in a tile
    order: tuple[int, int, int] = (ROWS, COLUMNS, CHANNELS)  # of the loops, outermost first

    def pixel_tiles(self) -> int:
        """About how many tiles cover an image, for each span of channels."""
        return self.rows.span_count() * self.columns.span_count()


class Spans(NamedTuple):
    """The tiles along one axis."""

    table: Array  # (start, count) of each, in elements of the output
    running_cost: Array  # from 0 to 1, with one entry more than the table


class Shrink(NamedTuple):
    """Shorten `axis` of a tile until its `measure` is within `limit`, but not below `least`."""

    axis: int
    least: int
    measure: Callable[[int, int, int], float]
    limit: float


def shrink(
    sizes: list[int], shrinks: Iterable[Shrink], units: tuple[int, int, int] = (1, 1, 1)
) -> list[int]:
    """Shrink a tile of [rows, columns, channels].

    Each size is then evened out, so that the last span of its axis is about as long as the others.
    It is a multiple of the axis's unit, unless it is less than one.
    """
    whole = list(sizes)
    for axis, least, measure, limit in shrinks:
        if sizes[axis] <= least or (large := measure(*sizes)) <= limit:
            continue
        size, sizes[axis] = sizes[axis], least
        small = measure(*sizes)
        if small < limit:  # measures are close to linear in each size
            sizes[axis] += int((size - least) * (limit - small) / (large - small))
            while sizes[axis] > least and measure(*sizes) > limit:
                sizes[axis] = max(sizes[axis] * 7 // 8, least)
        unit = units[axis] if sizes[axis] >= units[axis] else 1
        count = ceil_div(whole[axis], unit)
        sizes[axis] = unit * ceil_div(count, ceil_div(count, sizes[axis] // unit))
    return sizes


def real_taps(axis: Axis) -> int:
    """Pairs of an output and a tap that read the input, rather than its padding."""
    outputs, last = axis.out_size, axis.size - 1
    if not (axis.pad_before or axis.pad_after):
        return outputs * axis.kernel
    step = ceil_div(axis.kernel, _MOST_COUNTED_TAPS)
    total = 0
    for tap in range(step // 2, axis.kernel, step):
        offset = tap * axis.dilation - axis.pad_before
        first = max(-(offset // axis.stride), 0)
        total += max(min((last - offset) // axis.stride + 1, outputs) - first, 0)
    return total * step


def input_taps(problem: Problem) -> tuple[int, int]:
    """Per axis, the pairs of an output and a tap that do not read zero padding."""
    rows, columns = (
        real_taps(axis) if problem.padding_mode == "zeros" else axis.out_size * axis.kernel
        for axis in (problem.rows, problem.columns)
    )
    return rows, columns


def spatial_spans(cut: Cut) -> Spans:
    """The spans that the executor runs (see _tables.pxi), with their costs."""
    axis, count = cut.axis, cut.span_count()
    if count == 1:
        return Spans(np.array([[0, axis.out_size]], np.intp), np.array([0.0, 1.0]))
    pieces = ceil_div(cut.length, cut.size)
    phases = np.arange(count // pieces)[:, None]
    lengths = ceil_div(axis.out_size - phases, cut.out_step)  # type: ignore[arg-type]
    unit = cut.span_unit
    units = ceil_div(lengths, unit)
    edges = np.minimum(ceil_div(units * np.arange(pieces + 1), pieces) * unit, lengths)  # type: ignore[arg-type]
    counts = (edges[:, 1:] - edges[:, :-1]).ravel()
    starts = (phases + edges[:, :-1] * cut.out_step).ravel()
    table = np.stack([starts, counts], axis=1)[counts > 0].astype(np.intp)

    # An output costs a store and its taps outside the padding, as counted in mid-span.
    starts, counts = table.T
    first_tap = (starts + (counts - 1) * (cut.out_step / 2)) * axis.stride - axis.pad_before
    first = np.maximum(-first_tap / axis.dilation, 0)
    end = np.minimum((axis.size - first_tap) / axis.dilation, axis.kernel)
    return _with_costs(table, counts * (_STORE_IN_TAPS + np.maximum(end - first, 0)))


@lru_cache(maxsize=128)
def channel_spans(channels: int, size: int, group: int, lanes: int) -> Spans:
    """Spans of `size` that never straddle a multiple of `group`, unless they hold whole groups.

    A remainder of less than a vector joins the span before it, so that the last vector has
    channels to overlap.
    """
    check_span_count(ceil_div(channels, size))
    if size >= group:
        starts = np.arange(0, channels, size // group * group)
    else:
        within = np.arange(0, max(group - lanes, 0) + 1, size)
        starts = (np.arange(0, channels, group)[:, None] + within).ravel()
    table = np.empty((len(starts), 2), np.intp)
    table[:, 0], table[:-1, 1], table[-1, 1] = (
        starts,
        starts[1:] - starts[:-1],
        channels - starts[-1],
    )
    return _with_costs(table, ceil_div(table[:, 1], lanes))  # type: ignore[arg-type]


def _with_costs(table: Array, costs: Array) -> Spans:
    running = np.zeros(len(costs) + 1)
    running[1:] = costs.cumsum()
    return Spans(table, running / running[-1])


def check_span_count(spans: int) -> None:
    if spans > MOST_SPANS:
        raise ValueError(
            f"an axis of the output would be cut into {spans} tiles, over the limit of 2**21: "
            "split the input into pieces, or use less padding"
        )
