"""Pooling and resizing as one operation: along each axis, outputs combine a few listed inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from dwplan.onnx.errors import UnsupportedModelError
from dwplan.onnx.slides import AutoPad, Slide, read_slides
from dwplan.spec.arguments import Array

NO_TAP = -1


class Taps(NamedTuple):
    """Row i of each table belongs to output i of an axis."""

    indices: Array
    weights: Array


class Sampling(NamedTuple):
    taps: Mapping[int, Taps]  # by axis; other axes pass through
    takes_maximum: bool = False  # in place of the weighted sum

    def output_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        sizes = {axis: len(taps.indices) for axis, taps in self.taps.items()}
        return tuple(sizes.get(axis, size) for axis, size in enumerate(shape))

    def apply(self, x: Array) -> Array:
        """For any rank and type. `_operators.resample` is the fast twin for float32 images."""
        y = x
        for axis, taps in self.taps.items():
            y = np.moveaxis(self._along_last_axis(np.moveaxis(y, axis, -1), taps), -1, axis)
        return y.astype(x.dtype, copy=False)

    def _along_last_axis(self, x: Array, taps: Taps) -> Array:
        picked, is_tap = x[..., taps.indices], taps.indices != NO_TAP
        if self.takes_maximum:
            lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
            return np.asarray(picked.max(-1, where=is_tap, initial=lowest))
        if taps.weights.shape[1] == 1 and (taps.weights == 1).all() and is_tap.all():
            return picked[..., 0]  # exact in every type
        if x.dtype.kind != "f":
            raise UnsupportedModelError(f"only floats can be interpolated, not {x.dtype}")
        return np.asarray((picked * taps.weights).sum(-1, where=is_tap))


def max_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    storage_order: int = 0,  # only orders the indices, an output that is refused
) -> Sampling:
    slides = read_slides(kernel_shape, strides, dilations, pads, auto_pad)
    return Sampling(_pooling_taps(x, slides, ceil_mode, 0), takes_maximum=True)


def average_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Sampling:
    slides = read_slides(kernel_shape, strides, dilations, pads, auto_pad)
    return Sampling(_pooling_taps(x, slides, ceil_mode, count_include_pad))


def _pooling_taps(
    x: Array, slides: Sequence[Slide], ceil_mode: int, counts_padding: int
) -> dict[int, Taps]:
    if x.ndim != len(slides) + 2:
        raise ValueError(f"a {len(slides)}-D window does not suit an input of shape {x.shape}")
    taps = {}
    for axis, slide in enumerate(slides, start=2):
        size = x.shape[axis]
        before, after = slide.padding(size)
        starts = np.arange(slide.pooling_positions(size, bool(ceil_mode))) * slide.stride - before
        indices = starts[:, None] + np.arange(slide.kernel) * slide.dilation
        is_inside = (indices >= 0) & (indices < size)
        counted = (indices < size + after if counts_padding else is_inside).sum(1, keepdims=True)
        taps[axis] = Taps(np.where(is_inside, indices, NO_TAP), is_inside / counted.clip(1))
    return taps


def resize(
    x: Array,
    roi: Array | None = None,  # only crops in a coordinate mode that is refused
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    coordinate_transformation_mode: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
    ] = "half_pixel",
    nearest_mode: Literal[
        "round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "legacy"
    ] = "round_prefer_floor",
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    axes: Sequence[int] | None = None,
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,  # only serves `roi`
) -> Sampling:
    axes = [range(x.ndim)[axis] for axis in axes or range(x.ndim)]
    old_sizes = np.array([x.shape[axis] for axis in axes], np.float32)
    scales, sizes = _scales_and_sizes(old_sizes, scales, sizes, keep_aspect_ratio_policy)
    taps = {}
    for axis, scale, new_size in zip(axes, scales, sizes, strict=True):
        size = x.shape[axis]
        if new_size == size and (scale == 1 or not size):
            continue
        centres = _source_coordinates(coordinate_transformation_mode, size, int(new_size), scale)
        if mode == "nearest":
            indices = _round(nearest_mode, centres, scale).clip(0, size - 1).astype(int)[:, None]
            taps[axis] = Taps(indices, np.ones(indices.shape))
        else:
            width = 1 / min(float(scale), 1.0) if antialias else 1.0
            cubic = cubic_coeff_a if mode == "cubic" else None
            taps[axis] = _filter_taps(centres, size, width, cubic, exclude_outside)
    return Sampling(taps)


def _scales_and_sizes(
    old_sizes: Array, scales: Array | None, sizes: Array | None, policy: str
) -> tuple[Array, Array]:
    given = scales if sizes is None or not sizes.size else sizes
    if given is None or given.shape != old_sizes.shape or not (given >= 0).all():
        raise ValueError(f"it needs a scale or size for each of {len(old_sizes)} axes, not {given}")
    if given is scales:
        return given, np.floor(old_sizes * given)
    scales = given.astype(np.float32) / old_sizes
    if policy == "stretch":
        return scales, given
    scales[:] = scales.min() if policy == "not_larger" else scales.max()
    return scales, np.floor(old_sizes * scales + 0.5)


def _source_coordinates(mode: str, size: int, new_size: int, scale: np.float32) -> Array:
    """In float32, so that ties between two nearest pixels fall as they do in ONNX Runtime."""
    outputs = np.arange(new_size, dtype=np.float32)
    if mode == "asymmetric":
        return outputs / scale
    if mode == "tf_half_pixel_for_nn":
        return (outputs + 0.5) / scale
    if mode in ("align_corners", "pytorch_half_pixel") and new_size == 1:
        return outputs
    if mode == "align_corners":
        return outputs * (size - 1) / (new_size - 1)
    shift = (size - new_size / float(scale)) / 2 if mode == "half_pixel_symmetric" else 0.0
    return shift + (outputs + 0.5) / scale - 0.5


def _round(mode: str, coordinates: Array, scale: np.float32) -> Array:
    if mode == "legacy":  # opsets 9 and 10 leave it open; this is ONNX Runtime's reading
        mode = "ceil" if scale < 1 else "floor"
    half = 0.5 * mode.startswith("round")
    is_upward = mode in ("ceil", "round_prefer_floor")
    return np.asarray(np.ceil(coordinates - half) if is_upward else np.floor(coordinates + half))


def _filter_taps(
    centres: Array, size: int, width: float, cubic: float | None, exclude_outside: int
) -> Taps:
    """A triangle, or Keys's cubic with the parameter `cubic`, stretched by `width`."""
    radius = math.ceil(width * (1 if cubic is None else 2))
    indices = np.floor(centres).astype(int)[:, None] + np.arange(1 - radius, 1 + radius)
    distance = np.abs(indices - centres[:, None]) / width
    if cubic is None:
        weights = (1 - distance).clip(0)
    else:
        near = ((cubic + 2) * distance - (cubic + 3)) * distance**2 + 1
        far = cubic * (distance - 1) * (distance - 2) ** 2
        weights = np.select([distance <= 1, distance < 2], [near, far])
    if exclude_outside:
        weights *= (indices >= 0) & (indices < size)
    # A tap of weight zero is dropped, since it would spread a NaN or an infinity.
    indices = np.where(weights == 0, NO_TAP, indices.clip(0, size - 1))
    return Taps(indices, weights / weights.sum(1, keepdims=True))
