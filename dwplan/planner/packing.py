"""Lay weights out in the order that a loop reads them.

Each packer makes a matrix with a column per output channel: its bias, its multiplier if the sums
are requantized, and then its weights. Columns are then dealt into vectors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dwplan.arguments import Array
from dwplan.planner.cache_lines import LINE
from dwplan.planner.tiles import channel_spans
from dwplan.planner.views import ceil_div
from dwplan.problem import Problem

if TYPE_CHECKING:
    from dwplan.planner.offer import Offer

WIDEST_CHUNK = 7  # as in stencil.pxi


class _Matrix(NamedTuple):
    header: Array  # the bias, and any multipliers
    body: Array


def is_scaled(problem: Problem) -> bool:
    return problem.quantization is not None and problem.quantization.output is not None


def entries(problem: Problem, weights: int) -> int:
    """The rows of a packed matrix with so many weights per output."""
    return 1 + is_scaled(problem) + weights


def int8_terms(centred: Array) -> int:
    """How many int8 values it takes to add up to each of these weights."""
    return max(ceil_div(int(centred.max()), 127), ceil_div(-int(centred.min()), 128), 1)


def pack_channels(problem: Problem, offer: Offer, weights: Array, bias: Array | None) -> Array:
    return _panels(_matrix(problem, offer, weights, bias, lambda w: _lines(w, offer)), 1, offer)


def chunks_of(kernel: int, stride: int) -> list[range]:
    """The taps of a line, in the chunks that stencil.pxi takes them in."""
    return [
        range(first, min(first + WIDEST_CHUNK * stride, kernel), stride)
        for residue in range(min(stride, kernel))
        for first in range(residue, kernel, WIDEST_CHUNK * stride)
    ]


def pack_tap_quads(problem: Problem, offer: Offer, weights: Array, bias: Array | None) -> Array:
    """For dot products over taps: each chunk four times, starting at each byte of a quad."""
    columns = offer.tiling.columns
    slots: list[int] = []
    for chunk in chunks_of(columns.axis.kernel, columns.stride):
        for alignment in range(4):
            slots += [-1] * alignment + list(chunk) + [-1] * (-(alignment + len(chunk)) % 4)

    def quads(centred: Array) -> Array:
        lines = _lines(centred, offer).reshape(-1, columns.axis.kernel, problem.out_channels)
        padded = np.zeros((len(lines), columns.axis.kernel + 1, problem.out_channels), np.int8)
        padded[:, :-1] = lines  # slot -1 is a zero
        return _quads(padded.take(slots, axis=1), 1)

    return _panels(_matrix(problem, offer, weights, bias, quads), 1, offer)


def pack_rolling_quads(problem: Problem, offer: Offer, weights: Array, bias: Array | None) -> Array:
    """For 3×3 dot products: each column of the kernel as a quad, in each of four rotations."""

    def quads(centred: Array) -> Array:
        columns = _quads(_lines(centred, offer)[:, 0].swapaxes(0, 1), 1).view(np.uint32)
        bits = np.arange(0, 32, 8, dtype=np.uint32).reshape(4, 1, 1, 1)
        return np.asarray(columns << bits | columns >> (32 - bits) % 32).view(np.int32)

    return _panels(_matrix(problem, offer, weights, bias, quads), 1, offer)


def pack_planes(problem: Problem, offer: Offer, weights: Array, bias: Array | None) -> Array:
    """For each output channel: its bias and multiplier as vectors, and its weights as scalars."""
    header, body = _matrix(problem, offer, weights, bias, lambda w: _lines(w, offer))
    packed = _aligned(problem.out_channels * offer.weights_block // body.itemsize, body.dtype)
    blocks = packed.reshape(problem.out_channels, -1)
    blocks[:, : -len(body)] = header.T.repeat(offer.arithmetic.lanes, axis=1)
    blocks[:, -len(body) :] = body.T
    return packed


def pack_periodic(problem: Problem, offer: Offer, weights: Array, bias: Array | None) -> Array:
    """Each entry repeats with the period, far enough for a vector to start at any channel."""
    matrix = np.concatenate(_matrix(problem, offer, weights, bias, lambda w: _lines(w, offer)))
    return matrix.take(np.arange(offer.period + offer.arithmetic.lanes - 1), axis=1, mode="wrap")


def pack_gathered(problem: Problem, offer: Offer, weights: Array, bias: Array | None) -> Array:
    def arrange(centred: Array) -> Array:
        by_tap = centred.reshape(problem.taps, problem.depth, -1)
        return _quads(by_tap, offer.terms).swapaxes(0, 1) if _takes_quads(offer) else by_tap

    matrix = _matrix(problem, offer, weights, bias, arrange)
    return _panels(_folded(matrix, offer.fold) if offer.fold > 1 else matrix, problem.groups, offer)


def _folded(matrix: _Matrix, fold: int) -> _Matrix:
    """Each column becomes `fold`, which take its weights in turn. The first has its bias."""
    outputs = matrix.body.shape[1]
    header = np.zeros((1, outputs * fold), matrix.header.dtype)
    header[:, ::fold] = matrix.header
    body = matrix.body.reshape(-1, fold, outputs).swapaxes(1, 2)
    return _Matrix(header, body.reshape(-1, outputs * fold))


def pack_unfolded(problem: Problem, offer: Offer, weights: Array, bias: Array | None) -> Array:
    def arrange(centred: Array) -> Array:
        by_run = centred.reshape(offer.runs, -1, problem.out_channels)
        return _quads(by_run, offer.terms) if _takes_quads(offer) else by_run

    return _panels(_matrix(problem, offer, weights, bias, arrange), 1, offer)


def pack_winograd(problem: Problem, offer: Offer, weights: Array, bias: Array | None) -> Array:
    def arrange(kernels: Array) -> Array:
        rows, columns = (taps + (taps > 1) for taps in kernels.shape[:2])
        mixed = np.empty((rows, columns, *kernels.shape[2:]), offer.arithmetic.dtype)
        # Each tap is copied once, to where it is mixed in place. The last goes to the far end.
        homes = [[*range(taps - 1), -1] for taps in kernels.shape[:2]]
        with np.errstate(all="ignore"):
            mixed[np.ix_(*homes)] = kernels
            for row in homes[0]:
                _mix_taps(mixed[row])
            _mix_taps(mixed)
        return mixed

    # A panel at a time, so that the several passes over it stay in cache.
    lanes, dtype = offer.arithmetic.lanes, offer.arithmetic.dtype
    per_vector = offer.weights_block // dtype.itemsize
    packed = _aligned(offer.arithmetic.vectors(problem.out_channels) * per_vector, dtype)
    spans = channel_spans(problem.out_channels, offer.tiling.channels, offer.group, lanes)
    for start, count in spans.table.tolist():
        these = slice(start, start + count)
        part = weights[..., these], None if bias is None else bias[these]
        first, end = start // lanes, ceil_div(start + count, lanes)
        into = packed[first * per_vector : end * per_vector]
        _panels(_matrix(problem, offer, *part, arrange), 1, offer, into)
    return packed


def _mix_taps(taps: Array) -> None:
    """G of Winograd's F(2, 2) or F(2, 3), but for the halves, which winograd.pxi applies."""
    if len(taps) > 1:
        np.add(taps[0], taps[-1], out=taps[-2])
    if len(taps) == 4:
        both = taps[2] + taps[1]
        taps[2] -= taps[1]
        taps[1] = both


def _takes_quads(offer: Offer) -> bool:
    return offer.arithmetic.name == "dot"


def _lines(weights: Array, offer: Offer) -> Array:
    """Stencils sum one line of taps for each kernel row and input channel.

    Where sums go round, turn t gives each input's lane the weight of the output t places on.
    """
    if offer.sideways:
        weights = weights.swapaxes(0, 1)
    if offer.turns == 1:
        return weights.swapaxes(1, 2)
    lanes, turns = np.arange(weights.shape[3]), np.arange(offer.turns)[:, None]
    inputs = lanes % offer.turns
    outputs = lanes - inputs + (inputs + turns) % offer.turns
    return weights[:, :, inputs, outputs].transpose(2, 0, 1, 3)


def _matrix(
    problem: Problem,
    offer: Offer,
    weights: Array,
    bias: Array | None,
    arrange: Callable[[Array], Array],
) -> _Matrix:
    """`arrange` puts the weights, less any zero point, in the order in which they are summed."""
    quantization, dot = problem.quantization, _takes_quads(offer)
    if quantization is not None:
        weights = quantization.centred_weights(weights)
        if dot:
            bias = _bias_less_zero_point(problem, offer, weights, bias)
    dtype, outputs = offer.arithmetic.dtype, weights.shape[-1]
    weights = arrange(weights)
    header = np.empty((entries(problem, 0), outputs), dtype)
    with np.errstate(over="ignore", under="ignore"):
        header[0] = 0 if bias is None else bias
        body = np.ascontiguousarray(weights, dtype).reshape(-1, outputs)
    if quantization is None:
        body = _without_subnormals(body)
    elif is_scaled(problem):
        header[1] = quantization.multipliers.view(np.int32 if dot else np.float32)
    return _Matrix(header, body)


def _without_subnormals(weights: Array) -> Array:
    """Many CPUs take a hundred times longer to multiply them."""
    tiny, bits = np.finfo(weights.dtype).smallest_normal, f"i{weights.itemsize}"
    # As integers, the least signed one is the negative weight nearest to zero, and the least
    # unsigned one the positive: two quick passes that spare most layers the slow one.
    nearest = (weights.view(kind).min().view(weights.dtype) for kind in (bits, f"u{bits[1]}"))
    if all(abs(weight) >= tiny for weight in nearest):
        return weights
    return np.where(np.abs(weights) < tiny, 0, weights)


def _bias_less_zero_point(
    problem: Problem, offer: Offer, centred: Array, bias: Array | None
) -> Array:
    """Dot products multiply inputs as they are stored, so the bias takes back their zero point."""
    assert problem.quantization is not None
    stored_signed = problem.dtype.kind == "i"
    zero = problem.quantization.input[1] + 128 * (stored_signed - offer.arithmetic.signed_input)
    sums = centred.reshape(-1, problem.out_channels).sum(axis=0, dtype=np.int64)
    # This may wrap around, and so may the loop's sum: the true total fits, so it comes out right.
    return np.asarray((0 if bias is None else bias) - zero * sums).astype(np.int32)


def _quads(centred: Array, terms: int) -> Array:
    """(taps, depth, outputs) of weights as (terms, taps, depth / 4, outputs) of four int8."""
    taps, depth, outputs = centred.shape
    fours = np.zeros((terms, taps, ceil_div(depth, 4), outputs, 4), np.int8)
    for index, quads in enumerate(fours):
        term = centred
        if index < terms - 1:
            term = centred.clip(-128, 127)
            centred = centred - term
        for byte in range(min(depth, 4)):  # which keeps NumPy's inner loop long
            quads[:, : ceil_div(depth - byte, 4), :, byte] = term[:, byte::4]
    return fours.view(np.int32)[..., 0]


def _panels(matrix: _Matrix, groups: int, offer: Offer, packed: Array | None = None) -> Array:
    """As [group][panel][row][vector][lane]. A last, partial vector overlaps the one before."""
    lanes, panel = offer.arithmetic.lanes, offer.panel * offer.arithmetic.lanes
    rows, width = len(matrix.header) + len(matrix.body), matrix.body.shape[1] // groups
    whole, padded = width // panel * panel, ceil_div(width, lanes) * lanes
    if packed is None:
        packed = _aligned(groups * rows * padded, matrix.body.dtype)
    by_group = packed.reshape(groups, -1)
    panels = by_group[:, : whole * rows].reshape(groups, -1, rows, panel).transpose(2, 0, 1, 3)
    if whole < width:
        last_panel = by_group[:, whole * rows :].reshape(groups, rows, -1).transpose(1, 0, 2)
        last = np.arange(whole, padded)
        last[-lanes:] -= padded - max(width, lanes)
    first = 0
    for part in matrix:
        columns, these = part.reshape(len(part), groups, width), slice(first, first + len(part))
        panels[these] = columns[..., :whole].reshape(panels[these].shape)
        if whole < width:
            last_panel[these] = columns.take(last, axis=2, mode="clip")
        first += len(part)
    return packed


def _aligned(size: int, dtype: np.dtype[Any]) -> Array:
    memory = np.empty(size + LINE // dtype.itemsize, dtype)
    start = -memory.__array_interface__["data"][0] % LINE // dtype.itemsize
    return memory[start : start + size]
