"""Between real values and the 8-bit integers that stand for them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dwplan.graph.ops import op
from dwplan.graph.ops.op import Emitter, Op, Tensor, Type, Value
from dwplan.planner.steps import Rescaling, map_steps
from dwplan.spec.arguments import Array
from dwplan.spec.expression import Expression, Operand, dequantized, quantized
from dwplan.spec.quantization import QUANTIZED_TYPES, to_real, to_stored
from dwplan.spec.slots import Shape, Slot


class Scaling(NamedTuple):
    """real = scale · (stored - zero_point), with one pair for each index of `axis` if given."""

    scale: Any
    zero_point: Any
    axis: int | None = None

    @classmethod
    def of(cls, scale: ArrayLike, zero_point: ArrayLike, axis: int | None = None) -> Scaling:
        scales, zero_points = np.asarray(scale, np.float32), np.asarray(zero_point, np.int64)
        if scales.size == zero_points.size == 1:
            return cls(scales.item(), zero_points.item())
        if axis is None or len({scales.size, zero_points.size} - {1}) > 1:
            counts = f"{scales.size} scales and {zero_points.size} zero points"
            raise ValueError(f"{counts} suit neither a tensor nor one axis")
        scales, zero_points = np.broadcast_arrays(scales.ravel(), zero_points.ravel())
        return cls(tuple(scales.tolist()), tuple(zero_points.tolist()), axis)

    @property
    def is_plain(self) -> bool:
        """Whether it has one scale, and that keeps values in their order."""
        return self.axis is None and bool(0 < self.scale < math.inf)

    def arrays(self, shape: Shape) -> tuple[Array, Array]:
        """The scales and the zero points, such that they broadcast against that shape."""
        scale, zero_point = np.array(self.scale, np.float32), np.array(self.zero_point, np.int64)
        if self.axis is None:
            return scale, zero_point
        axis = op.axis_of(self.axis, len(shape))
        if shape[axis] != len(scale):
            raise ValueError(f"{len(scale)} scales do not suit axis {self.axis} of {shape}")
        sizes = -1, *[1] * (len(shape) - axis - 1)
        return scale.reshape(sizes), zero_point.reshape(sizes)

    def quantize(self, x: Array, dtype: Type) -> Array:
        return to_stored(x, *self.arrays(x.shape), dtype)

    def dequantize(self, q: Array) -> Array:
        return to_real(q, *self.arrays(q.shape))

    @property
    def numbers(self) -> tuple[float, float]:
        """Its one scale and zero point, for an expression."""
        return self.scale, float(self.zero_point)


def through_reals(real_op: Op, rescaling: Rescaling, q: Array, *parameters: Array) -> Array:
    """The reference for an op between 8-bit tensors of one type."""
    x_scale, x_zero, y_scale, y_zero = rescaling
    y = real_op.evaluate((q.astype(np.float32) - x_zero) * np.float32(x_scale), *parameters)
    return Scaling(y_scale, y_zero).quantize(y, q.dtype)


def rescaling_of(x: Slot, given: Rescaling | None, picks: bool) -> Rescaling | None:
    """For the steps. An op that only `picks` elements can take bytes that have no scale."""
    return given or (Rescaling() if picks and x.dtype in QUANTIZED_TYPES else None)


@dataclass(frozen=True)
class Conversion(Op):
    scaling: Scaling

    def expression(self, scale: Expression, zero_point: Expression) -> Expression:
        raise NotImplementedError

    def order(self, x: Slot) -> Sequence[int]:
        return op.order_of(x)

    def result_rank(self, *inputs: Value) -> int | None:
        return inputs[0].rank

    def shape(self, x: Tensor) -> Shape:
        if self.scaling.axis is not None:
            self.scaling.arrays(x.shape)
        return x.shape

    def lower(self, to: Emitter, x: Slot) -> None:
        operands = [x]
        if self.scaling.axis is None:
            expression = self.expression(*self.scaling.numbers)
        else:
            expression = self.expression(Operand(1), Operand(2))
            arrays = (each.astype(np.float32) for each in self.scaling.arrays(x.shape))
            operands += [Slot.of(each).broadcast_to(x.shape) for each in arrays]
        y = to.result(self.order(x))
        if steps := map_steps(expression, operands, y):
            to.emit(steps)
        else:
            to.emit_numpy(self, [x], y)

    def keeps_images_apart(self, batched: Sequence[bool], x: Tensor) -> bool:
        return self.scaling.axis not in (0, -len(x.shape))

    def __str__(self) -> str:
        return type(self).__name__.lower()


@dataclass(frozen=True)
class Quantize(Conversion):
    dtype: Type
    channels_last: bool = False  # in memory, whatever its input is

    def order(self, x: Slot) -> Sequence[int]:
        return op.channels_last(x.ndim) if self.channels_last else super().order(x)

    def result_type(self, *inputs: Value) -> Type:
        return self.dtype

    def expression(self, scale: Expression, zero_point: Expression) -> Expression:
        return quantized(Operand(0), scale, zero_point)

    def evaluate(self, x: Array) -> Array:
        return self.scaling.quantize(x, self.dtype)


class Dequantize(Conversion):
    def result_type(self, *inputs: Value) -> Type:
        return op.FLOAT32

    def expression(self, scale: Expression, zero_point: Expression) -> Expression:
        return dequantized(Operand(0), scale, zero_point)

    def evaluate(self, q: Array) -> Array:
        return self.scaling.dequantize(q)
