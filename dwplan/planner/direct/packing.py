"""The orders in which the loops of direct convolution read their weights.

Weights arrive as (kernel rows, kernel columns, input channels of a group, output channels).
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from dwplan.planner.direct.stencil import chunks_of
from dwplan.planner.packing import Matrix, aligned_empty, as_quads, deal_panels, weights_matrix
from dwplan.planner.target import Arithmetic
from dwplan.planner.views import ceil_div
from dwplan.spec.arguments import Array
from dwplan.spec.problem import Problem


class ChannelsPacking(NamedTuple):
    """A block for each vector of output channels, in which every weight is a vector."""

    arithmetic: Arithmetic
    weights_block: int
    sideways: bool
    turns: int
    rolls: bool = False  # this and the next matter only to dot products
    stride: int = 1  # along a strip

    def pack(self, problem: Problem, weights: Array, bias: Array | None) -> Array:
        matrix = weights_matrix(problem, self.arithmetic, weights, bias, self._arrange)
        return deal_panels(matrix, groups=1, lanes=self.arithmetic.lanes, vectors=1)

    def _arrange(self, weights: Array) -> Array:
        lines = _lines(weights, self.sideways)
        if self.turns > 1:
            lines = _by_turn(lines)
        if not self.arithmetic.quads:
            return lines
        return _ring_quads(lines) if self.rolls else _chunk_quads(lines, self.stride)


class TwinsPacking(NamedTuple):
    """A block for each vector of bytes, in which every two weights are four vectors of int16."""

    arithmetic: Arithmetic
    weights_block: int
    stride: int  # between the twins

    def pack(self, problem: Problem, weights: Array, bias: Array | None) -> Array:
        as_stored = self.arithmetic._replace(signed_input=problem.dtype.kind == "i")
        matrix = weights_matrix(problem, as_stored, weights, bias, self._pairs)
        packed = deal_panels(matrix, groups=1, lanes=self.arithmetic.vector_bytes, vectors=1)
        # Of every 16 channels, a vector takes the even or the odd ones of the first or last 8.
        by_channel = packed.reshape(-1, self.arithmetic.vector_bytes // 16, 2, 4, 2)
        packed[:] = by_channel.transpose(0, 2, 4, 1, 3).flatten()
        return packed

    def _pairs(self, weights: Array) -> Array:
        """For each pair of inputs, a row of weights for each twin that reads it."""
        height, width, _, channels = weights.shape
        taps = weights.swapaxes(0, 1).reshape(-1, channels)
        twins = twin_pairs(height, width, self.stride)
        inputs = np.zeros((2, 2 * twins[1].stop, channels), np.uint16)
        inputs[0, : len(taps)] = inputs[1, height * self.stride :][: len(taps)] = taps
        pairs = inputs[:, ::2] | inputs[:, 1::2].astype(np.uint32) << 16
        read = np.array([[pair in twin for twin in twins] for pair in range(twins[1].stop)])
        return np.asarray(pairs.swapaxes(0, 1)[read].view(np.int32))


def twin_pairs(height: int, width: int, stride: int) -> tuple[range, range]:
    """The pairs of inputs that each twin reads, of those under both, column by column."""
    taps, shift = height * width, height * stride
    return range(ceil_div(taps, 2)), range(shift // 2, ceil_div(taps + shift, 2))


class RowsPacking(NamedTuple):
    """A block for each plane, in which every weight is a scalar or a run of its channels."""

    arithmetic: Arithmetic
    weights_block: int
    sideways: bool
    interleave: int

    def pack(self, problem: Problem, weights: Array, bias: Array | None) -> Array:
        arrange = partial(_lines, sideways=self.sideways)
        matrix = weights_matrix(problem, self.arithmetic, weights, bias, arrange)
        return self._planes(matrix) if self.interleave == 1 else self._interleaved(matrix)

    def _planes(self, matrix: Matrix) -> Array:
        """For each output channel: its bias and any scale as vectors, then its weights."""
        header, body = matrix
        taps, channels = body.shape
        packed = aligned_empty(channels * self.weights_block // body.itemsize, body.dtype)
        blocks = packed.reshape(channels, -1)
        blocks[:, :-taps] = header.T.repeat(self.arithmetic.lanes, axis=1)
        blocks[:, -taps:] = body.T
        return packed

    def _interleaved(self, matrix: Matrix) -> Array:
        """Each row of the matrix repeats, far enough for a vector to start at any channel."""
        channels = np.arange(self.interleave + self.arithmetic.lanes - 1)
        return np.concatenate(matrix).take(channels, axis=1, mode="wrap")


def _lines(weights: Array, sideways: bool) -> Array:
    """As (kernel rows, input channels, taps, outputs): a line of taps for each of the first two."""
    return (weights.swapaxes(0, 1) if sideways else weights).swapaxes(1, 2)


def _by_turn(lines: Array) -> Array:
    """As (turns, kernel rows, taps, lanes), for sums that rotate within square groups.

    In turn t, the lane of each input holds the sum of the output that is t places further on.
    """
    size = lines.shape[1]
    lanes, turns = np.arange(lines.shape[3]), np.arange(size)[:, None]
    inputs = lanes % size
    outputs = lanes - inputs + (inputs + turns) % size
    return lines.swapaxes(1, 2)[:, :, inputs, outputs].transpose(2, 0, 1, 3)


def _chunk_quads(lines: Array, stride: int) -> Array:
    """Each chunk of taps four times, starting at each byte of a quad and padded with zeros."""
    *_, kernel, outputs = lines.shape
    slots: list[int] = []
    for chunk in chunks_of(kernel, stride):
        for alignment in range(4):
            slots += [-1] * alignment + list(chunk) + [-1] * (-(alignment + len(chunk)) % 4)
    lines = lines.reshape(-1, kernel, outputs)
    padded = np.zeros((len(lines), kernel + 1, outputs), np.int8)
    padded[:, :-1] = lines  # slot -1 is a zero
    return as_quads(padded.take(slots, axis=1), 1)


def _ring_quads(lines: Array) -> Array:
    """Each column of a 3×3 kernel as a quad, rotated to each of the four places of a ring."""
    columns = as_quads(lines[:, 0].swapaxes(0, 1), 1).view(np.uint32)
    bits = np.arange(0, 32, 8, dtype=np.uint32).reshape(4, 1, 1, 1)
    return np.asarray(columns << bits | columns >> (32 - bits) % 32).view(np.int32)
