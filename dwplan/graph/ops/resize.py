"""Resizing: along each axis, an output is a weighted sum of a few listed inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from dwplan.graph.errors import UnsupportedModelError
from dwplan.graph.ops import op
from dwplan.graph.ops.conversions import rescaling_of, through_reals
from dwplan.graph.ops.op import Emitter, Op, Tensor, Type, Value, axis_of, integers
from dwplan.planner.steps import Rescaling, Taps, resize_steps
from dwplan.spec.arguments import Array
from dwplan.spec.slots import Shape, Slot

Method: TypeAlias = Literal["nearest", "linear", "cubic"]
Coordinates: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
]
# "legacy" rounds up when shrinking and down otherwise, as ONNX Runtime does for opsets 9 and 10.
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "legacy"]
AspectRatio: TypeAlias = Literal["stretch", "not_larger", "not_smaller"]

NO_TAP = -1
_LARGEST_MEANT_DENOMINATOR = 4096


class _Scaling(NamedTuple):
    """Of one axis. The scale is a fraction, so that a tie between two pixels is exact."""

    size: int
    new_size: int
    numerator: int = 1
    denominator: int = 1


@dataclass(frozen=True)
class Resize(Op):
    """Its parameters are a scale or a size for each of `axes`. The other one is empty."""

    method: Method = "nearest"
    coordinates: Coordinates = "half_pixel"
    rounding: Rounding = "round_prefer_floor"
    aspect_ratio: AspectRatio = "stretch"
    axes: tuple[int, ...] | None = None  # by default, all
    antialias: bool = False
    cubic_slope: float = -0.75  # the parameter of Keys's cubic
    excludes_outside: bool = False
    rescaling: Rescaling | None = None  # between 8-bit tensors

    parameters = slice(1, None)
    states_shape = True

    def _scalings(self, shape: Shape, scales: Array, sizes: Array) -> dict[int, _Scaling]:
        """For the axes that change."""
        axes = [axis_of(axis, len(shape)) for axis in self.axes or range(len(shape))]
        old, given = [shape[axis] for axis in axes], (sizes if sizes.size else scales).tolist()
        if np.shape(given) != (len(axes),) or not min(given) >= 0:
            raise ValueError(f"it needs a scale or size for each of {len(axes)} axes, not {given}")
        if not sizes.size:
            new = [
                int(np.float32(size) * np.float32(s)) for size, s in zip(old, given, strict=True)
            ]
            ratios = list(map(_as_meant, given))
        else:
            new = integers(sizes)
            ratios = list(zip(new, old, strict=True))
            if self.aspect_ratio != "stretch":
                choose = min if self.aspect_ratio == "not_larger" else max
                scale = choose(Fraction(*ratio) for ratio in ratios)
                new = [math.floor(size * scale + Fraction(1, 2)) for size in old]
                ratios = [scale.as_integer_ratio()] * len(axes)
        if any(new_size and not size for size, new_size in zip(old, new, strict=True)):
            raise ValueError(f"an input of {shape} has nothing to resize")
        return {
            axis: _Scaling(size, new_size, *ratio)
            for axis, size, new_size, ratio in zip(axes, old, new, ratios, strict=True)
            if ratio[0] != ratio[1] and size
        }

    def result_type(self, *inputs: Value) -> Type:
        if self.method != "nearest" and inputs[0].dtype.kind != "f" and not self.rescaling:
            raise UnsupportedModelError(f"only floats can be interpolated, not {inputs[0].dtype}")
        return inputs[0].dtype

    def result_rank(self, *inputs: Value) -> int | None:
        return inputs[0].rank

    def shape(self, x: Tensor, scales: Array, sizes: Array) -> Shape:
        shape = list(x.shape)
        for axis, scaling in self._scalings(x.shape, scales, sizes).items():
            shape[axis] = scaling.new_size
        return tuple(shape)

    def evaluate(self, x: Array, scales: Array, sizes: Array) -> Array:
        if self.rescaling:
            return through_reals(replace(self, rescaling=None), self.rescaling, x, scales, sizes)
        scalings = self._scalings(x.shape, scales, sizes).items()
        # Axes that shrink go first, so that nothing between is larger than both ends.
        for axis, scaling in sorted(scalings, key=lambda pair: pair[1].new_size > pair[1].size):
            indices, weights = _taps(self, scaling, x.dtype if x.dtype.kind == "f" else op.FLOAT32)
            if self.method == "nearest":
                x = x.take(indices[:, 0], axis)
                continue
            x = x.swapaxes(axis, -1)
            y = np.zeros((*x.shape[:-1], scaling.new_size), x.dtype)
            for index, weight in zip(indices.T, weights.T, strict=True):
                np.add(y, x[..., index] * weight, out=y, where=index != NO_TAP)
            x = y.swapaxes(axis, -1)
        return x

    def lower(self, to: Emitter, x: Slot, scales: Array, sizes: Array) -> None:
        y, scalings = to.result(op.channels_last(x.ndim)), self._scalings(x.shape, scales, sizes)
        steps = None
        if x.ndim in (3, 4) and min(scalings, default=2) >= 2:
            spatial = [
                scalings.get(a) or _Scaling(x.shape[a], x.shape[a]) for a in range(2, x.ndim)
            ]
            rows, columns = (_taps(self, s, op.FLOAT32) for s in [_Scaling(1, 1), *spatial][-2:])
            rescaling = rescaling_of(x, self.rescaling, self.method == "nearest")
            steps = resize_steps(op.as_images(x), op.as_images(y), rows, columns, rescaling)
        if steps:
            to.emit(steps)
        else:
            to.emit_numpy(self, [x, Slot.of(scales), Slot.of(sizes)], y)

    def keeps_images_apart(
        self, batched: Sequence[bool], x: Tensor, scales: Array, sizes: Array
    ) -> bool:
        is_apart = self.aspect_ratio == "stretch" and 0 not in self._scalings(
            x.shape, scales, sizes
        )
        return batched[0] and is_apart

    def __str__(self) -> str:
        return f"resize {self.method}"


@lru_cache(maxsize=64)
def _as_meant(scale: float) -> tuple[int, int]:
    """The small fraction that a float32 scale was rounded from, such as 3/5 for 0.6, if any."""
    small = Fraction(scale).limit_denominator(_LARGEST_MEANT_DENOMINATOR)
    return (small if np.float32(float(small)) == scale else scale).as_integer_ratio()


@lru_cache(maxsize=16)
def _taps(resize: Resize, scaling: _Scaling, dtype: Type) -> Taps:
    size, new_size, numerator, denominator = scaling
    if numerator == denominator:
        return Taps(np.arange(size)[:, None], np.ones((size, 1), dtype))
    centres, shrinks = _centres(resize.coordinates, scaling), numerator < denominator
    if resize.method == "nearest":
        rounding = resize.rounding
        is_upward = shrinks if rounding == "legacy" else rounding in ("ceil", "round_prefer_floor")
        half = 0.5 * rounding.startswith("round")
        nearest = np.ceil(centres - half) if is_upward else np.floor(centres + half)
        indices = nearest.clip(0, size - 1).astype(np.intp)
        return Taps(indices[:, None], np.ones((new_size, 1), dtype))

    # A triangle or Keys's cubic, stretched by `width` to filter what shrinking would alias.
    width = denominator / numerator if resize.antialias and shrinks else 1.0
    radius = math.ceil(width * (1 if resize.method == "linear" else 2))
    indices = np.floor(centres).astype(np.intp)[:, None] + np.arange(1 - radius, 1 + radius)
    distance, slope = np.abs(indices - centres[:, None]) / width, resize.cubic_slope
    if resize.method == "linear":
        weights = np.maximum(1 - distance, 0)
    else:
        near = ((slope + 2) * distance - (slope + 3)) * distance**2 + 1
        far = slope * (distance - 1) * (distance - 2) ** 2
        weights = np.select([distance <= 1, distance < 2], [near, far])
    if resize.excludes_outside:
        weights *= (indices >= 0) & (indices < size)
    # A tap of weight zero is dropped, since it would spread a NaN or an infinity.
    indices = np.where(weights == 0, NO_TAP, indices.clip(0, size - 1))
    return Taps(indices, (weights / weights.sum(1, keepdims=True)).astype(dtype))


def _centres(coordinates: Coordinates, scaling: _Scaling) -> Array:
    """Where each output lies among the inputs: whole numbers, divided once."""
    size, new_size, numerator, denominator = scaling
    outputs = np.arange(new_size, dtype=np.float64)
    if coordinates in ("align_corners", "pytorch_half_pixel") and new_size == 1:
        return outputs
    if coordinates == "align_corners":
        return outputs * (size - 1) / (new_size - 1)
    offset = {
        "asymmetric": 0,
        "tf_half_pixel_for_nn": denominator,
        "half_pixel_symmetric": (size - 1) * numerator - (new_size - 1) * denominator,
    }.get(coordinates, denominator - numerator)
    return np.asarray((outputs * float(2 * denominator) + float(offset)) / float(2 * numerator))
