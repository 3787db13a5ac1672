"""The orders in which matrix products read their weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dwplan.planner.packing import Matrix, aligned_empty, as_quads, deal_panels, weights_matrix
from dwplan.planner.target import Arithmetic
from dwplan.planner.tiles import channel_spans
from dwplan.planner.views import ceil_div
from dwplan.spec.arguments import Array
from dwplan.spec.problem import Problem


class MatrixPacking(NamedTuple):
    packer: Callable[[Problem, MatrixPacking, Array, Array | None], Array]
    arithmetic: Arithmetic
    weights_block: int
    panel: int
    fold: int = 1
    terms: int = 1
    runs: int = 1  # of adjacent inputs in a patch

    def pack(self, problem: Problem, weights: Array, bias: Array | None) -> Array:
        return self.packer(problem, self, weights, bias)


def pack_gathered(
    problem: Problem, packing: MatrixPacking, weights: Array, bias: Array | None
) -> Array:
    def arrange(centred: Array) -> Array:
        by_tap = centred.reshape(problem.taps, problem.depth, -1)
        return (
            as_quads(by_tap, packing.terms).swapaxes(0, 1) if packing.arithmetic.quads else by_tap
        )

    matrix = weights_matrix(problem, packing.arithmetic, weights, bias, arrange)
    return deal_panels(
        _folded(matrix, packing.fold) if packing.fold > 1 else matrix,
        problem.groups,
        packing.arithmetic.lanes,
        packing.panel,
    )


def _folded(matrix: Matrix, fold: int) -> Matrix:
    """Each column becomes `fold`, which take its weights in turn. The first has its bias."""
    outputs = matrix.body.shape[1]
    header = np.zeros((1, outputs * fold), matrix.header.dtype)
    header[:, ::fold] = matrix.header
    body = matrix.body.reshape(-1, fold, outputs).swapaxes(1, 2)
    return Matrix(header, body.reshape(-1, outputs * fold))


def pack_unfolded(
    problem: Problem, packing: MatrixPacking, weights: Array, bias: Array | None
) -> Array:
    def arrange(centred: Array) -> Array:
        by_run = centred.reshape(packing.runs, -1, problem.out_channels)
        return as_quads(by_run, packing.terms) if packing.arithmetic.quads else by_run

    return deal_panels(
        weights_matrix(problem, packing.arithmetic, weights, bias, arrange),
        1,
        packing.arithmetic.lanes,
        packing.panel,
    )


def pack_winograd(
    problem: Problem, packing: MatrixPacking, weights: Array, bias: Array | None
) -> Array:
    def arrange(kernels: Array) -> Array:
        rows, columns = (taps + (taps > 1) for taps in kernels.shape[:2])
        mixed = np.empty((rows, columns, *kernels.shape[2:]), packing.arithmetic.dtype)
        # Each tap is copied once, to where it is mixed in place. The last goes to the far end.
        homes = [[*range(taps - 1), -1] for taps in kernels.shape[:2]]
        with np.errstate(all="ignore"):
            mixed[np.ix_(*homes)] = kernels
            for row in homes[0]:
                _mix_taps(mixed[row])
            _mix_taps(mixed)
        return mixed

    # A panel at a time, so that the several passes over it stay in cache.
    lanes, dtype = packing.arithmetic.lanes, packing.arithmetic.dtype
    per_vector = packing.weights_block // dtype.itemsize
    packed = aligned_empty(packing.arithmetic.vectors(problem.out_channels) * per_vector, dtype)
    spans = channel_spans(problem.out_channels, packing.panel * lanes, problem.multiplier, lanes)
    for start, count in spans.table.tolist():
        these = slice(start, start + count)
        part = weights[..., these], None if bias is None else bias[these]
        first, end = start // lanes, ceil_div(start + count, lanes)
        into = packed[first * per_vector : end * per_vector]
        deal_panels(
            weights_matrix(problem, packing.arithmetic, *part, arrange),
            1,
            packing.arithmetic.lanes,
            packing.panel,
            into,
        )
    return packed


def _mix_taps(taps: Array) -> None:
    """G of Winograd's F(2, 2) or F(2, 3), but for the halves, which winograd.pxi applies."""
    if len(taps) > 1:
        np.add(taps[0], taps[-1], out=taps[-2])
    if len(taps) == 4:
        both = taps[2] + taps[1]
        taps[2] -= taps[1]
        taps[1] = both
