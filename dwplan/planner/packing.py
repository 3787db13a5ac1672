"""Lay weights out in the order that a loop reads them.

Each packer makes a matrix with a column per output channel: its bias, its requantization scale if
it has one, and then its weights. The columns are then grouped into vectors, and those into panels.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from dwplan.planner.large_biases import within_int32
from dwplan.planner.target import CACHE_LINE, Arithmetic
from dwplan.planner.views import ceil_div
from dwplan.spec.arguments import Array
from dwplan.spec.problem import Problem


class Packing(Protocol):
    """An order of weights. It holds all that its packer reads, so equal ones share an array."""

    @property
    def arithmetic(self) -> Arithmetic: ...

    @property
    def weights_block(self) -> int:
        """Bytes per vector, or plane, of output channels."""

    def pack(self, problem: Problem, weights: Array, bias: Array | None) -> Array: ...


class Matrix(NamedTuple):
    header: Array  # a row of biases, and one of requantization scales if there are any
    body: Array  # a row for each weight of an output


def is_scaled(problem: Problem) -> bool:
    return problem.quantization is not None and problem.quantization.output is not None


def entries(problem: Problem, weights: int) -> int:
    """The rows of a packed matrix with so many weights per output."""
    return 1 + is_scaled(problem) + weights


def int8_terms(centred: Array) -> int:
    """How many int8 values it takes to add up to each of these weights."""
    return max(ceil_div(int(centred.max()), 127), ceil_div(-int(centred.min()), 128), 1)


def weights_matrix(
    problem: Problem,
    arithmetic: Arithmetic,
    weights: Array,
    bias: Array | None,
    arrange: Callable[[Array], Array],
    centred_inputs: bool = False,
) -> Matrix:
    """`arrange` puts the weights, less any zero point, in the order in which they are summed.

    `centred_inputs` says that an integer loop subtracts the input's zero point itself.
    """
    quantization, integers = problem.quantization, arithmetic.integer_sums
    if quantization is not None:
        weights = quantization.centred_weights(weights)
        if is_scaled(problem):
            given = bias, quantization.requant_scales
            bias, scales = (integers and within_int32(problem, weights, bias)) or given
        if integers and not centred_inputs:
            bias = _bias_less_zero_point(problem, arithmetic, weights, bias)
    dtype, outputs = arithmetic.dtype, weights.shape[-1]
    weights = arrange(weights)
    header = np.empty((entries(problem, 0), outputs), dtype)
    with np.errstate(over="ignore", under="ignore"):
        header[0] = 0 if bias is None else bias
        body = np.ascontiguousarray(weights, dtype).reshape(-1, outputs)
    if quantization is None:
        body = _without_subnormals(body)
    elif is_scaled(problem):
        header[1] = scales.view(np.int32 if integers else np.float32)
    return Matrix(header, body)


def _without_subnormals(weights: Array) -> Array:
    """Flush subnormal weights to zero: many CPUs take a hundred times longer to multiply them."""
    tiny, bits = np.finfo(weights.dtype).smallest_normal, f"i{weights.itemsize}"
    # Read as signed integers, the least weight is the negative one nearest to zero. Read as
    # unsigned, it is the nearest positive one. These two quick passes spare most layers a copy.
    nearest = (weights.view(kind).min().view(weights.dtype) for kind in (bits, f"u{bits[1]}"))
    if all(abs(weight) >= tiny for weight in nearest):
        return weights
    return np.where(np.abs(weights) < tiny, 0, weights)


def _bias_less_zero_point(
    problem: Problem, arithmetic: Arithmetic, centred: Array, bias: Array | None
) -> Array:
    """Dot products multiply inputs as they are stored, so the bias takes back their zero point."""
    assert problem.quantization is not None
    stored_signed = problem.dtype.kind == "i"
    zero = problem.quantization.input[1] + 128 * (stored_signed - arithmetic.signed_input)
    sums = centred.reshape(-1, problem.out_channels).sum(axis=0, dtype=np.int64)
    # This may wrap around, and so may the loop's sum: the true total fits, so it comes out right.
    return np.asarray((0 if bias is None else bias) - zero * sums).astype(np.int32)


def as_quads(centred: Array, terms: int) -> Array:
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


def as_int16_lanes(centred: Array) -> Array:
    """(taps, depth, outputs) of weights as (taps, depth / 2, outputs) of two int16."""
    taps, depth, outputs = centred.shape
    twos = np.zeros((taps, ceil_div(depth, 2), outputs, 2), np.int16)
    twos[..., 0], twos[:, : depth // 2, :, 1] = centred[:, ::2], centred[:, 1::2]
    return twos.view(np.int32)[..., 0]


def deal_panels(
    matrix: Matrix, groups: int, lanes: int, vectors: int, packed: Array | None = None
) -> Array:
    """As [group][panel][row][vector][lane]. A last, partial vector overlaps the one before."""
    panel = vectors * lanes
    rows, width = len(matrix.header) + len(matrix.body), matrix.body.shape[1] // groups
    whole, padded = width // panel * panel, ceil_div(width, lanes) * lanes
    if packed is None:
        packed = aligned_empty(groups * rows * padded, matrix.body.dtype)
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


def aligned_empty(size: int, dtype: np.dtype[Any]) -> Array:
    """`size` uninitialised elements that start on a cache line."""
    memory = np.empty(size + CACHE_LINE // dtype.itemsize, dtype)
    start = -memory.__array_interface__["data"][0] % CACHE_LINE // dtype.itemsize
    return memory[start : start + size]
