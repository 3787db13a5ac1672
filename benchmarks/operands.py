"""Seeded data for a layer: every process that asks for it gets the same values."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.layers import Layer

Array = NDArray[Any]

# Repeating a short random run is far quicker than drawing a whole tensor. A prime length keeps
# the repeats from lining up with any axis.
_PERIOD = 65521


@dataclass(frozen=True)
class Scales:
    """8-bit parameters. Weights are symmetric int8; input and output share a zero point."""

    input: np.float32
    weights: NDArray[np.float32]
    output: np.float32
    zero_point: int


@dataclass(frozen=True)
class Operands:
    x: Array
    weights: Array  # OIHW
    bias: Array
    scales: Scales | None = None


def inputs_first(weights: Array, groups: int) -> Array:
    """OIHW weights as a transposed layer takes them: (C, out / groups, kh, kw)."""
    grouped = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    return grouped.reshape(-1, *grouped.shape[2:]).copy()


def to_layout(nhwc: Array, layout: str) -> Array:
    return nhwc if layout == "NHWC" else nhwc.transpose(0, 3, 1, 2)


def to_nhwc(array: Array, layout: str) -> Array:
    return array if layout == "NHWC" else array.transpose(0, 2, 3, 1)


def make_operands(layer: Layer, dtype: str, layout: str = "NHWC") -> Operands:
    """Ordinary C-contiguous NumPy arrays, with whatever alignment NumPy gives them."""
    rng = np.random.default_rng(0)

    def uniform(low: float, high: float, shape: tuple[int, ...], dtype: str) -> Array:
        values = rng.uniform(low, high, min(_PERIOD, math.prod(shape)))
        return np.resize(values.astype(dtype), shape)

    def image(low: float, high: float) -> Array:
        nhwc = uniform(low, high, layer.input_shape, dtype)
        return np.ascontiguousarray(to_layout(nhwc, layout))

    channels = (layer.out_c,)
    if np.dtype(dtype).kind == "f":
        limit = 1e-42 if layer.subnormal_weights else 1.0
        weights = uniform(-limit, limit, layer.weights_shape, dtype)
        return Operands(image(-1, 1), weights, uniform(-1, 1, channels, dtype))

    lowest = int(np.iinfo(dtype).min)
    terms = math.prod(layer.weights_shape[1:])
    scales = Scales(
        input=np.float32(0.02),
        weights=uniform(0.005, 0.01, channels, "float32"),
        output=np.float32(0.025 * math.sqrt(terms)),  # spreads outputs over the type's range
        zero_point=lowest + 125,
    )
    weights = uniform(-127, 127, layer.weights_shape, "int8")
    return Operands(
        image(lowest, lowest + 255), weights, uniform(-5000, 5000, channels, "int32"), scales
    )
