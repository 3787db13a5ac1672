"""Scales and zero points of 8-bit layers, and conversion to and from real values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dwplan.spec import arguments
from dwplan.spec.activation import Activation
from dwplan.spec.arguments import Array
from dwplan.spec.caching import cached_property

QUANTIZED_TYPES = (np.dtype(np.uint8), np.dtype(np.int8))


@dataclass(frozen=True)
class Quantization:
    """The (scale, zero_point) of each tensor: real = scale * (stored - zero_point).

    Parameters
    ----------
    input : (float, int)
        Those of the input.
    weights : (float or sequence, int or sequence)
        Scalars, or one value per output channel.
    output : (float, int), optional
        Those of the result. None asks for the int32 sums.

    Examples
    --------
    >>> quantization = dwplan.Quantization(input=(0.5, 128), weights=(0.25, 0), output=(0.125, 10))
    >>> x, weights = np.uint8([[130, 132]]), np.int8([[4, 2]])
    >>> dwplan.depthwise_conv(x, weights, layout="HW", quantization=quantization)
    array([[26]], dtype=uint8)
    """

    input: tuple[float, int]
    weights: tuple[Any, Any]
    output: tuple[float, int] | None = None

    def __post_init__(self) -> None:
        # Plain floats, ints and tuples make it hashable and independent of the caller's arrays.
        for name in ("input", "weights") if self.output is None else ("input", "weights", "output"):
            object.__setattr__(self, name, _read_pair(name, getattr(self, name)))

    @cached_property
    def requant_scales(self) -> Array:
        """What each output channel's sum is multiplied by, with every step in float32.

        Examples
        --------
        >>> dwplan.Quantization((0.5, 0), ([1.0, 3.0], 0), (2.0, 0)).requant_scales
        array([0.25, 0.75], dtype=float32)
        """
        assert self.output is not None
        with np.errstate(over="ignore", under="ignore"):
            product = np.float32(self.input[0]) * np.array(self.weights[0], np.float32, ndmin=1)
            return np.asarray(product / np.float32(self.output[0]))

    def output_range(self, activation: Activation, dtype: np.dtype[Any]) -> tuple[int, int]:
        """The least and greatest stored output, after the clamp.

        Parameters
        ----------
        activation : Activation
            The clamp, in real values.
        dtype : dtype
            The type of the output.

        Returns
        -------
        low, high : int

        Examples
        --------
        >>> from dwplan.spec.activation import Activation
        >>> quantization = dwplan.Quantization((1.0, 0), (1.0, 0), (0.5, 10))
        >>> quantization.output_range(Activation(0, 6), np.dtype(np.uint8))
        (10, 22)
        """
        assert self.output is not None
        low, high = quantize([activation.low, activation.high], *self.output, dtype).tolist()
        return low, high

    def centred_weights(self, weights: Array) -> Array:
        """Subtract the zero points from the weights.

        Parameters
        ----------
        weights : ndarray
            Stored weights, with the output channels last.

        Returns
        -------
        ndarray
            Of type int16.

        Examples
        --------
        >>> dwplan.Quantization((1.0, 0), (1.0, 128)).centred_weights(np.uint8([0, 255]))
        array([-128,  127], dtype=int16)
        """
        return np.asarray(weights.astype(np.int16) - np.asarray(self.weights[1], np.int16))

    def largest_sum(self, centred: Array, bias: Array | None, dtype: np.dtype[Any]) -> int:
        """Bound every partial sum of a layer.

        Parameters
        ----------
        centred : ndarray
            From `centred_weights`, of shape (kh, kw, inputs per group, outputs).
        bias : ndarray or None
            One int32 per output.
        dtype : dtype
            The type of the input.

        Returns
        -------
        int

        Raises
        ------
        ValueError
            If the bound does not fit int32. The bias counts only where the sums are the result.

        Examples
        --------
        >>> quantization = dwplan.Quantization((1.0, 0), (1.0, 0))
        >>> quantization.largest_sum(np.ones((2, 2, 1, 1), np.int16), None, np.dtype(np.uint8))
        1020
        """
        limits, zero_point = np.iinfo(dtype), self.input[1]
        reach = max(limits.max - zero_point, zero_point - limits.min)
        bounds = reach * np.abs(centred).sum(axis=(0, 1, 2), dtype=np.int64)
        biased = bounds if bias is None else bounds + np.abs(bias.astype(np.int64))
        formula = "max|x - zx| * sum|w - zw|"
        if self.output is None:
            bounds, formula = biased, formula + " + |bias|"
        if bounds.max() >= 2**31:
            raise ValueError(
                f"the sum of output channel {bounds.argmax()} could overflow int32: "
                f"{formula} is {bounds.max()}, and must be below 2**31"
            )
        return int(biased.max())


def check_quantization(
    quantization: Quantization,
    dtype: np.dtype[Any],
    weights_dtype: np.dtype[Any],
    out_channels: int,
) -> None:
    """Raise unless these parameters fit a layer of the given types."""
    for name, given in (("the input", dtype), ("the weights", weights_dtype)):
        if given not in QUANTIZED_TYPES:
            raise TypeError(f"with quantization, {name} must be uint8 or int8, not {given}")
    for name, values in zip(("scale", "zero point"), quantization.weights, strict=True):
        if isinstance(values, tuple) and len(values) != out_channels:
            raise ValueError(
                f"quantization has {len(values)} values for the weights' {name}; give a "
                f"scalar or one per output channel ({out_channels})"
            )
    _check_zero_point("input zero point", quantization.input[1], dtype)
    _check_zero_point("weights zero point", quantization.weights[1], weights_dtype)
    if quantization.output is not None:
        _check_zero_point("output zero point", quantization.output[1], dtype)
        if not np.isfinite(quantization.requant_scales).all():
            raise ValueError("input scale * weights scale / output scale overflows float32")


def weights_type(quantization: Quantization) -> np.dtype[Any]:
    """An 8-bit type that holds the weights' zero points, if either does."""
    return np.dtype(np.int8 if np.min(quantization.weights[1]) < 0 else np.uint8)


def quantize(x: ArrayLike, scale: ArrayLike, zero_point: ArrayLike, dtype: DTypeLike) -> Array:
    """Store real values as 8-bit integers.

    ``x / scale`` is rounded half to even in float32, moved by the zero point and saturated.

    Parameters
    ----------
    x : array_like
        Real values. NaN becomes the zero point.
    scale, zero_point : array_like
        They broadcast against `x`.
    dtype : dtype
        uint8 or int8.

    Returns
    -------
    ndarray
        Of type `dtype`.

    Examples
    --------
    >>> dwplan.quantize([-1.0, 0.25, 100.0], 0.5, 128, np.uint8)
    array([126, 128, 255], dtype=uint8)
    """
    stored = arguments.data_type("dtype", dtype)
    if stored not in QUANTIZED_TYPES:
        raise TypeError(f"dtype must be uint8 or int8, not {stored}")
    real = arguments.array("x", x)
    if real.dtype.kind not in "biuf":
        raise TypeError(f"x must hold real numbers, not {real.dtype}")
    zero_points = _zero_points("zero_point", zero_point)
    _check_zero_point("zero_point", zero_points, stored)
    scales = _scales("scale", scale)
    _check_broadcast(real, scales, zero_points)
    return to_stored(real, scales, zero_points, stored)


def to_stored(real: Array, scales: Array, zero_points: Array, dtype: np.dtype[Any]) -> Array:
    """The arithmetic of `quantize`, with no checks. The scales are float32."""
    limits = np.iinfo(dtype)
    with np.errstate(all="ignore"):
        steps = np.nan_to_num(np.rint(real.astype(np.float32, copy=False) / scales))
    steps = steps + zero_points.astype(np.float32)
    return np.asarray(np.clip(steps, limits.min, limits.max)).astype(dtype)


def dequantize(q: ArrayLike, scale: ArrayLike, zero_point: ArrayLike) -> Array:
    """The real values of stored integers: ``scale * (q - zero_point)``.

    Parameters
    ----------
    q : array_like
        Integers of any width.
    scale, zero_point : array_like
        They broadcast against `q`.

    Returns
    -------
    ndarray
        Of type float32.

    Examples
    --------
    >>> dwplan.dequantize(np.uint8([126, 255]), 0.5, 128)
    array([-1. , 63.5], dtype=float32)
    """
    stored = arguments.array("q", q)
    if stored.dtype.kind not in "iu":
        raise TypeError(f"q must hold integers, not {stored.dtype}")
    zero_points = _zero_points("zero_point", zero_point)
    _check_zero_point("zero_point", zero_points, stored.dtype)
    scales = _scales("scale", scale)
    _check_broadcast(stored, scales, zero_points)
    return to_real(stored, scales, zero_points)


def to_real(stored: Array, scales: Array, zero_points: Array) -> Array:
    """The arithmetic of `dequantize`, with no checks. The scales are float32."""
    centred = np.subtract(stored, zero_points, dtype=np.int64, casting="unsafe")
    return np.asarray(centred.astype(np.float32) * scales)


def _check_broadcast(values: Array, scales: Array, zero_points: Array) -> None:
    try:
        np.broadcast_shapes(values.shape, scales.shape, zero_points.shape)
    except ValueError:
        raise ValueError(
            f"scale of shape {scales.shape} and zero_point of shape {zero_points.shape} must "
            f"broadcast against values of shape {values.shape}"
        ) from None


def read_scaling(name: str, pair: Any, dtype: np.dtype[Any]) -> tuple[float, int]:
    """The (scale, zero_point) of a whole tensor of that type."""
    scale, zero_point = _read_pair(name, pair)
    _check_zero_point(f"{name} zero point", zero_point, dtype)
    return scale, zero_point


def _read_pair(name: str, pair: Any) -> tuple[Any, Any]:
    if not arguments.is_sequence(pair) or len(pair) != 2:
        raise TypeError(f"quantization {name} must be (scale, zero_point), not {pair!r}")
    parts = _scales(f"{name} scale", pair[0]), _zero_points(f"{name} zero point", pair[1])
    for part in parts:
        if part.size != 1 and (name != "weights" or part.size != max(part.shape)):
            wanted = "scalars or one per output channel" if name == "weights" else "scalars"
            raise ValueError(
                f"the {name} scale and zero point must be {wanted}, not of shape {part.shape}"
            )
    scale, zero_point = (p.item() if p.size == 1 else tuple(p.ravel().tolist()) for p in parts)
    return scale, zero_point


def _scales(name: str, value: Any) -> Array:
    given = arguments.array(name, value)
    if given.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a real number, not {value!r}")
    with np.errstate(over="ignore", under="ignore"):
        scales = given.astype(np.float32)
    good = np.isfinite(scales) & (scales > 0)
    if not good.all():
        raise ValueError(f"{name} must be finite and positive in float32, not {given[~good][0]}")
    return scales


def _zero_points(name: str, value: Any) -> Array:
    given = arguments.array(name, value)
    if given.dtype.kind not in "iu":
        raise TypeError(f"{name} must be an integer, not {value!r}")
    return given


def _check_zero_point(name: str, value: ArrayLike, dtype: np.dtype[Any]) -> None:
    limits, values = np.iinfo(dtype), np.asarray(value)
    for extreme in (int(values.min(initial=0)), int(values.max(initial=0))):
        if not limits.min <= extreme <= limits.max:
            raise ValueError(
                f"{name} {extreme} is outside {dtype}'s range of {limits.min} to {limits.max}"
            )
