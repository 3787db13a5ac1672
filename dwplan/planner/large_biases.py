"""Keep 8-bit sums within int32 where the bias alone almost fills it.

A quantizer gives such a bias to a channel whose weights are faint. Its requantization scale is then
tiny, and all its sums round to one output, or to two. Half the bias at twice the scale gives the
same outputs, if it is chosen to pass from one to the other at the same sum of products.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dwplan.spec.arguments import Array
from dwplan.spec.problem import Problem

_INT32 = np.iinfo(np.int32)
_LARGEST_PRODUCT = 255 * 255


class Requantization(NamedTuple):
    bias: Array | None
    scales: Array  # a scalar, or one for each output channel


def within_int32(problem: Problem, centred: Array, bias: Array | None) -> Requantization | None:
    """What gives the layer's outputs from sums that fit int32, or None if nothing was found."""
    assert problem.quantization is not None
    scales = problem.quantization.requant_scales
    room = _INT32.max - _LARGEST_PRODUCT * len(centred.reshape(-1, problem.out_channels))
    if bias is None or -room <= int(bias.min()) <= int(bias.max()) <= room:
        return Requantization(bias, scales)

    ends = _extreme_products(centred, problem.quantization.input[1], problem.dtype) + bias
    large = ~_fit(ends)
    bias, scales = bias.copy(), np.resize(scales, len(bias))
    ends, scale = ends[:, large], scales[large]
    outputs = _rounded(ends, scale)
    # Doubling is exact in float32, so a sum s at twice the scale rounds as 2s does.
    shift = _first_sum_like_last(ends, scale) // 2
    with np.errstate(over="ignore"):
        bias[large], scales[large] = bias[large] - shift, 2 * scale
    is_same = (
        _fit(ends - shift).all()
        and np.isfinite(scales).all()
        and (outputs[1] - outputs[0] <= 1).all()
        and (_rounded(ends - shift, scales[large]) == outputs).all()
    )
    return Requantization(bias, scales) if is_same else None


def _extreme_products(centred: Array, zero_point: int, dtype: np.dtype[Any]) -> Array:
    """The least and the greatest sum of products of each output channel."""
    limits = np.iinfo(dtype)
    inputs = np.array([[limits.min - zero_point], [limits.max - zero_point]], np.int64)
    positive = np.maximum(centred, 0).sum(axis=(0, 1, 2), dtype=np.int64)
    negative = np.minimum(centred, 0).sum(axis=(0, 1, 2), dtype=np.int64)
    return np.asarray(inputs * positive + inputs[::-1] * negative)


def _fit(ends: Array) -> Array:
    return np.asarray((ends[0] >= _INT32.min) & (ends[1] <= _INT32.max))


def _rounded(sums: Array, scales: Array) -> Array:
    """The rounding rule, saturated beyond the reach of any zero point."""
    with np.errstate(over="ignore", under="ignore"):
        return np.asarray(np.rint(sums.astype(np.float32) * scales).clip(-255, 255))


def _first_sum_like_last(ends: Array, scales: Array) -> Array:
    """The least sum from ends[0] on that rounds as ends[1] does, by bisection."""
    (low, high), last = ends, _rounded(ends[1], scales)
    while (low < high).any():
        middle = (low + high) // 2
        reached = _rounded(middle, scales) == last
        low, high = np.where(reached, low, middle + 1), np.where(reached, middle, high)
    return np.asarray(low)
