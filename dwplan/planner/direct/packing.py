"""The orders in which the loops of direct convolution read their weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dwplan.planner.packing import aligned_empty, as_quads, deal_panels, weights_matrix
from dwplan.planner.sizes import WIDEST_CHUNK
from dwplan.planner.target import Arithmetic
from dwplan.spec.arguments import Array
from dwplan.spec.problem import Problem


class DirectPacking(NamedTuple):
    packer: Callable[[Problem, DirectPacking, Array, Array | None], Array]
    arithmetic: Arithmetic
    weights_block: int
    sideways: bool
    period: int = 0
    turns: int = 1
    stride: int = 1  # along a strip, where it decides the chunks of taps

    def pack(self, problem: Problem, weights: Array, bias: Array | None) -> Array:
        return self.packer(problem, self, weights, bias)


def pack_channels(
    problem: Problem, packing: DirectPacking, weights: Array, bias: Array | None
) -> Array:
    return deal_panels(
        weights_matrix(problem, packing.arithmetic, weights, bias, lambda w: _lines(w, packing)),
        1,
        packing.arithmetic.lanes,
        1,
    )


def chunks_of(kernel: int, stride: int) -> list[range]:
    """The taps of a line, in the chunks that stencil.pxi takes them in."""
    return [
        range(first, min(first + WIDEST_CHUNK * stride, kernel), stride)
        for residue in range(min(stride, kernel))
        for first in range(residue, kernel, WIDEST_CHUNK * stride)
    ]


def pack_tap_quads(
    problem: Problem, packing: DirectPacking, weights: Array, bias: Array | None
) -> Array:
    """For dot products over taps: each chunk four times, starting at each byte of a quad."""
    kernel = problem.axes(packing.sideways)[1].kernel
    slots: list[int] = []
    for chunk in chunks_of(kernel, packing.stride):
        for alignment in range(4):
            slots += [-1] * alignment + list(chunk) + [-1] * (-(alignment + len(chunk)) % 4)

    def quads(centred: Array) -> Array:
        lines = _lines(centred, packing).reshape(-1, kernel, problem.out_channels)
        padded = np.zeros((len(lines), kernel + 1, problem.out_channels), np.int8)
        padded[:, :-1] = lines  # slot -1 is a zero
        return as_quads(padded.take(slots, axis=1), 1)

    return deal_panels(
        weights_matrix(problem, packing.arithmetic, weights, bias, quads),
        1,
        packing.arithmetic.lanes,
        1,
    )


def pack_rolling_quads(
    problem: Problem, packing: DirectPacking, weights: Array, bias: Array | None
) -> Array:
    """For 3×3 dot products: each column of the kernel as a quad, in each of four rotations."""

    def quads(centred: Array) -> Array:
        columns = as_quads(_lines(centred, packing)[:, 0].swapaxes(0, 1), 1).view(np.uint32)
        bits = np.arange(0, 32, 8, dtype=np.uint32).reshape(4, 1, 1, 1)
        return np.asarray(columns << bits | columns >> (32 - bits) % 32).view(np.int32)

    return deal_panels(
        weights_matrix(problem, packing.arithmetic, weights, bias, quads),
        1,
        packing.arithmetic.lanes,
        1,
    )


def pack_planes(
    problem: Problem, packing: DirectPacking, weights: Array, bias: Array | None
) -> Array:
    """For each output channel: its bias and multiplier as vectors, and its weights as scalars."""
    header, body = weights_matrix(
        problem, packing.arithmetic, weights, bias, lambda w: _lines(w, packing)
    )
    packed = aligned_empty(
        problem.out_channels * packing.weights_block // body.itemsize, body.dtype
    )
    blocks = packed.reshape(problem.out_channels, -1)
    blocks[:, : -len(body)] = header.T.repeat(packing.arithmetic.lanes, axis=1)
    blocks[:, -len(body) :] = body.T
    return packed


def pack_periodic(
    problem: Problem, packing: DirectPacking, weights: Array, bias: Array | None
) -> Array:
    """Each entry repeats with the period, far enough for a vector to start at any channel."""
    matrix = np.concatenate(
        weights_matrix(problem, packing.arithmetic, weights, bias, lambda w: _lines(w, packing))
    )
    return matrix.take(
        np.arange(packing.period + packing.arithmetic.lanes - 1), axis=1, mode="wrap"
    )


def _lines(weights: Array, packing: DirectPacking) -> Array:
    """Stencils sum one line of taps for each kernel row and input channel.

    Where sums go round, turn t gives each input's lane the weight of the output t places on.
    """
    if packing.sideways:
        weights = weights.swapaxes(0, 1)
    if packing.turns == 1:
        return weights.swapaxes(1, 2)
    lanes, turns = np.arange(weights.shape[3]), np.arange(packing.turns)[:, None]
    inputs = lanes % packing.turns
    outputs = lanes - inputs + (inputs + turns) % packing.turns
    return weights[:, :, inputs, outputs].transpose(2, 0, 1, 3)
