"""The 8-bit form of a layer whose weights are stored as integers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dwplan.graph.ops.conversions import Scaling
from dwplan.graph.ops.convolution import Filter
from dwplan.graph.ops.op import Type
from dwplan.graph.ops.stored import Constant, Stored, real
from dwplan.plans.weights import Weights
from dwplan.spec.arguments import Array
from dwplan.spec.quantization import QUANTIZED_TYPES, Quantization

_SAME_SCALE = 1e-6  # relative: quantizers multiply the two scales in several precisions


def quantized_layer(layer: Filter, dtype: Type, x: Scaling, y: Scaling) -> Filter | None:
    """For an input of that type. None if it has no 8-bit form."""
    assert layer.stored
    weights, bias = layer.stored
    scales, zero_points = _per_output(weights.scale), _per_output(weights.zero_point)
    if weights.integers.dtype not in QUANTIZED_TYPES or scales is None or zero_points is None:
        return None
    integers = weights.integers.reshape(layer.weights.shape)
    try:
        if (scales < 0).any():  # as a normalisation that was folded in may leave them
            integers, scales = _negated(integers, zero_points, scales < 0), np.abs(scales)
        quantization = Quantization(x[:2], (scales, zero_points), y[:2])
        sums = None if bias is None else _in_units(bias, np.float32(x.scale) * scales, y)
        found = replace(
            layer,
            weights=Weights(integers, sums),
            dtype=integers.dtype,
            stored=None,
            quantization=quantization,
        )
        height, width = (found.axis(index, 1).reach for index in (0, 1))
        found.weights.facts(found.problem(height, width, dtype, "NHWC"))
    except ValueError:  # its scales, its activation or its sums are beyond 8-bit layers
        return None
    return found


def _per_output(values: Array) -> Array | None:
    """None if they vary within an output channel."""
    if not values.ndim:
        return values.reshape(1)
    first = values[(slice(None), *[slice(1)] * (values.ndim - 1))]
    if any(values.strides[1:]) and (values != first).any():
        return None
    return first.ravel()[: 1 if (first == first.flat[0]).all() else None]


def _negated(integers: Array, zero_points: Array, channels: Array) -> Array:
    zero_points, channels = (each.reshape(-1, 1, 1, 1) for each in (zero_points, channels))
    return _as_type(np.where(channels, 2 * zero_points - integers, integers), integers.dtype)


def _in_units(bias: Constant, units: Array, y: Scaling) -> Array:
    """The bias as a part of the int32 sums."""
    if isinstance(bias, Stored) and (np.abs(bias.scale - units) <= _SAME_SCALE * units).all():
        return _as_type(bias.integers.astype(np.int64) - bias.zero_point, np.dtype(np.int32))
    values = real(bias).astype(np.float64)
    counts = np.rint(values / units)
    if (np.abs(counts * units - values) > y.scale / 2).any():
        raise ValueError("the sums are too coarse for the bias")
    return _as_type(counts, np.dtype(np.int32))


def _as_type(integers: Array, dtype: Type) -> Array:
    limits = np.iinfo(dtype)
    if not limits.min <= integers.min() <= integers.max() <= limits.max:
        raise ValueError(f"they do not fit {dtype}")
    return integers.astype(dtype)
