"""The orders in which matrix products read their weights.

Both are [group][panel][row][vector][lane], with a row for the bias and one for each step of a sum.
"""

from __future__ import annotations

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from dwplan.planner.packing import (
    Matrix,
    aligned_empty,
    as_int16_lanes,
    as_quads,
    deal_panels,
    weights_matrix,
)
from dwplan.planner.target import Arithmetic
from dwplan.planner.tiles import channel_spans
from dwplan.spec.arguments import Array
from dwplan.spec.problem import Problem
from dwplan.spec.slots import Slot


class DensePacking(NamedTuple):
    """Steps go tap by tap, and within a tap through the input channels."""

    arithmetic: Arithmetic
    weights_block: int
    panel: int
    lanes_per_output: int
    paired: bool
    # Dot products take a lane of adjacent inputs at a step, so they pad each run of them.
    # A pixel has `addresses` in the table, and each reaches `runs` runs, once for each term.
    addresses: int = 1
    runs: int = 1
    terms: int = 1
    weights_shift: int = 0

    def pack(self, problem: Problem, weights: Array, bias: Array | None) -> Array:
        widens = self.arithmetic.widens
        matrix = weights_matrix(problem, self.arithmetic, weights, bias, self._in_order, widens)
        if self.lanes_per_output > 1:
            matrix = self._share_lanes(matrix, problem.groups)
        elif self.paired:
            matrix = Matrix(*map(self._twice, matrix))
        packed = deal_panels(matrix, problem.groups, self.arithmetic.lanes, self.panel)
        if self.arithmetic.octets:
            self._join_quads(packed.reshape(problem.groups, -1), *map(len, matrix))
        return packed

    def size(self, outputs: int) -> int:
        """The elements of a packed float matrix of one group."""
        vectors = self.arithmetic.vectors(outputs * self.lanes_per_output)
        return vectors * self.weights_block // self.arithmetic.real_bytes

    def views(self, packed: Slot, depth: int) -> list[tuple[Slot, Slot]]:
        """The biases and the weights of float matrices of one group, one to a row of `packed`.

        There is a pair for the whole panels, and one for any narrower last panel. Each view is
        (matrix, panel, step, column, lane). Of the `depth` inputs, that lane of a step is for
        input `step * lanes + lane`.
        """
        lanes, width = self.lanes_per_output, self.panel * self.arithmetic.lanes
        (count, length), rows = packed.shape, 1 + depth // lanes
        whole, rest = divmod(length // rows, width)
        views, first = [], 0
        for panels, columns in (whole, width), (1, rest):
            if size := panels * rows * columns:
                part = packed.sliced(1, slice(first, first + size))
                view = part.reshaped((count, panels, rows, columns // lanes, lanes))
                assert view
                views.append((view.sliced(2, slice(1)), view.sliced(2, slice(1, None))))
                first += size
        return views

    def copies(self, matrices: Slot, packed: Slot) -> list[tuple[Slot, Slot]]:
        """The sources and targets of copies that pack (matrix, depth, output) with no biases."""
        count, depth, outputs = matrices.shape
        lanes, vector = self.lanes_per_output, self.arithmetic.lanes
        biases, weights = zip(*self.views(packed, depth), strict=True)
        is_padded = lanes > 1 or outputs < vector  # or else a partial vector overlaps another
        in_order = outputs if is_padded else outputs - outputs % vector
        panels, rest = divmod(in_order, weights[0].shape[3])
        last_panel = weights[-1].sliced(1, slice(-1, None))

        zero = Slot.of(np.zeros((), packed.dtype))
        cleared = [packed] if is_padded and outputs * lanes % vector else biases
        copies = [(zero.broadcast_to(target.shape), target) for target in cleared]
        for first, target, is_needed in (
            (0, weights[0].sliced(1, slice(panels)), panels),
            (in_order - rest, last_panel.sliced(3, slice(rest)), rest),
            (outputs - vector, last_panel.sliced(3, slice(-vector, None)), outputs - in_order),
        ):
            if is_needed:
                _, number, steps, width, _ = target.shape
                columns = matrices.sliced(2, slice(first, first + number * width))
                source = columns.reshaped((count, steps, lanes, number, width))
                assert source
                copies.append((source.transpose((0, 3, 1, 4, 2)), target))
        return copies

    def _in_order(self, weights: Array) -> Array:
        if not self.arithmetic.integer_sums:
            return weights
        outputs = weights.shape[-1]
        runs = weights.reshape(self.addresses * self.runs, -1, outputs)
        if self.weights_shift:
            runs = runs + self.weights_shift
        if self.arithmetic.widens:
            return as_int16_lanes(runs)
        if self.arithmetic.octets:
            runs = np.pad(runs, ((0, 0), (0, -runs.shape[1] % 8), (0, 0)))
        quads = as_quads(runs, self.terms)
        return quads.reshape(self.terms, self.addresses, -1, outputs).swapaxes(0, 1)

    def _join_quads(self, groups: Array, header_rows: int, body_rows: int) -> None:
        """Turn every two rows of quads into one of octets, in the panels of each group."""
        rows, widest = header_rows + body_rows, self.panel * self.arithmetic.lanes
        whole, rest = divmod(groups.shape[1] // rows, widest)
        panels = np.split(groups, [whole * rows * widest], axis=1)
        for part, count, width in zip(panels, (whole, 1), (widest, rest), strict=True):
            body = part.reshape(len(groups), count, rows, width)[:, :, header_rows:]
            quads = body.reshape(len(groups), count, body_rows // 2, 2, width)
            body[...] = quads.swapaxes(-1, -2).reshape(body.shape)

    def _twice(self, rows: Array) -> Array:
        """Each column once for each pixel of a pair, and then zeros up to a whole vector."""
        doubled = np.zeros((len(rows), self.panel * self.arithmetic.lanes), rows.dtype)
        doubled[:, : 2 * rows.shape[1]] = rows.repeat(2, axis=1)
        return doubled

    def _share_lanes(self, matrix: Matrix, groups: int) -> Matrix:
        """Deal each output's weights out to adjacent lanes, the first of which gets its bias.

        Zeros fill a group's last vector, which must not overlap: lanes are added across vectors.
        Requantization comes after that, so its scales stay side by side.
        """
        lanes, outputs = self.lanes_per_output, matrix.body.shape[1] // groups
        width = self.arithmetic.vectors(outputs * lanes) * self.arithmetic.lanes
        steps = len(matrix.body) // lanes
        header = np.zeros((len(matrix.header), groups, width), matrix.header.dtype)
        header[0, :, : outputs * lanes : lanes] = matrix.header[0].reshape(groups, outputs)
        header[1:, :, :outputs] = matrix.header[1:].reshape(-1, groups, outputs)
        body = np.zeros((steps, groups, width // lanes, lanes), matrix.body.dtype)
        body[:, :, :outputs] = np.moveaxis(matrix.body.reshape(steps, lanes, groups, -1), 1, -1)
        return Matrix(header.reshape(len(header), -1), body.reshape(steps, -1))


class WinogradPacking(NamedTuple):
    """Steps go plane by plane, and within a plane through the input channels.

    There is a plane for each product of a block, and those at its corners are the kernel's corners.
    In floating point, planes for the `middle_taps` follow, so that a direct sum finds every tap as
    it was given.
    """

    arithmetic: Arithmetic
    weights_block: int
    panel: int

    def pack(self, problem: Problem, weights: Array, bias: Array | None) -> Array:
        arithmetic, lanes = self.arithmetic, self.arithmetic.lanes
        if arithmetic.widens:
            matrix = weights_matrix(problem, arithmetic, weights, bias, self._in_int16, True)
            return deal_panels(matrix, 1, lanes, self.panel)
        per_vector = self.weights_block // arithmetic.real_bytes
        size = arithmetic.vectors(problem.out_channels) * per_vector
        packed = aligned_empty(size, arithmetic.dtype)
        # A panel at a time, so that the several passes over it stay in cache.
        spans = channel_spans(problem.out_channels, self.panel * lanes, problem.multiplier, lanes)
        for start, count in spans.table.tolist():
            these = slice(start, start + count)
            first, end = start // lanes, arithmetic.vectors(start + count)
            into = packed[first * per_vector : end * per_vector]
            # Whole vectors are transformed where they belong, and deal_panels need not move them.
            in_place = count % lanes == 0
            memory = into[count:] if in_place else None
            part = weights[..., these], None if bias is None else bias[these]
            matrix = weights_matrix(problem, arithmetic, *part, partial(self._transformed, memory))
            if in_place and np.may_share_memory(matrix.body, into):
                into[:count] = matrix.header
            else:
                deal_panels(matrix, 1, lanes, self.panel, into)
        return packed

    def _in_int16(self, kernels: Array) -> Array:
        planes = self._transformed(None, kernels)
        return as_int16_lanes(planes[: len(planes) - len(middle_taps(*kernels.shape[:2]))])

    def _transformed(self, memory: Array | None, kernels: Array) -> Array:
        rows, columns, *channels = kernels.shape
        height, width = rows + (rows > 1), columns + (columns > 1)
        middle = middle_taps(rows, columns)
        shape = height * width + len(middle), *channels
        planes = np.empty(shape, self.arithmetic.dtype) if memory is None else memory.reshape(shape)
        mixed = planes[: height * width].reshape(height, width, *channels)
        # Along each axis, taps keep their index but for the last, which moves to the end.
        places = [[*range(taps - 1), -1] for taps in kernels.shape[:2]]
        with np.errstate(all="ignore"):
            for (i, row), (j, column) in product(*map(enumerate, places)):
                mixed[row, column] = kernels[i, j]
            for plane, (i, j) in enumerate(middle, height * width):
                planes[plane] = mixed[places[0][i], places[1][j]]
            for row in places[0]:
                _mix_taps(mixed[row])
            _mix_taps(mixed)
        return planes


def middle_taps(rows: int, columns: int) -> list[tuple[int, int]]:
    """The taps that are not corners: the middle row, and then the rest of the middle column."""
    row = [(1, j) for j in range(columns) if rows == 3]
    return row + [(i, 1) for i in range(0, rows, 2) if columns == 3]


def _mix_taps(taps: Array) -> None:
    """G of Winograd's F(2, 2) or F(2, 3), in place, less the halves that winograd.pxi applies.

    (a, _, b) becomes (a, a + b, b), and (a, b, _, c) becomes (a, a + b + c, a - b + c, c).
    """
    if len(taps) > 1:
        np.add(taps[0], taps[-1], out=taps[-2])
    if len(taps) == 4:
        total = taps[2] + taps[1]
        taps[2] -= taps[1]
        taps[1] = total
