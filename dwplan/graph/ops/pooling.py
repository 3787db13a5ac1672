"""Maxima and means over sliding windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from dwplan.graph.errors import UnsupportedModelError
from dwplan.graph.ops import op
from dwplan.graph.ops.conversions import rescaling_of, through_reals
from dwplan.graph.ops.op import Emitter, Op, Tensor, Type, Value
from dwplan.graph.ops.slides import Slide, misfit
from dwplan.planner.schedule import Pooling
from dwplan.planner.steps import Rescaling, pool_steps
from dwplan.planner.steps.step import LoopStep
from dwplan.spec.arguments import Array
from dwplan.spec.problem import Axis
from dwplan.spec.slots import Shape, Slot

_LONGEST_IN_BANDS = 5  # inputs that a window spans: bands would share too many rows of more


@dataclass(frozen=True)
class Pool(Op):
    """Over the axes after (N, C). A window may overhang the padded axis, which never counts."""

    kind: Literal["max", "mean", "mean_with_padding"]
    slides: tuple[Slide, ...]
    rounds_up: bool = False  # a last window that overhangs gives an output too
    rescaling: Rescaling | None = None  # between 8-bit tensors

    def _axes(self, shape: Shape) -> list[Axis]:
        if len(shape) != len(self.slides) + 2:
            raise ValueError(f"a {len(self.slides)}-D window does not suit an input of {shape}")
        return list(map(Slide.over, self.slides, shape[2:]))

    def _outputs(self, axis: Axis) -> int:
        room = axis.size + axis.pad_before + axis.pad_after - axis.reach
        # ONNX's shape inference and ONNX Runtime divide towards zero, which rounds up below it.
        last = -(-room // axis.stride) if self.rounds_up or room < 0 else room // axis.stride
        if self.rounds_up and last * axis.stride >= axis.pad_before + axis.size:
            last -= 1  # that window would start in the padding
        if last < -1 or not axis.size:
            raise misfit(axis)
        return last + 1

    def result_type(self, *inputs: Value) -> Type:
        if self.kind != "max" and inputs[0].dtype.kind != "f":
            raise UnsupportedModelError(f"only floats can be averaged, not {inputs[0].dtype}")
        return inputs[0].dtype

    def result_rank(self, *inputs: Value) -> int:
        return len(self.slides) + 2

    def shape(self, x: Tensor) -> Shape:
        return (*x.shape[:2], *map(self._outputs, self._axes(x.shape)))

    def work(self, shape: Shape, *operands: Tensor) -> int:
        return super().work(shape, *operands) * sum(slide.kernel for slide in self.slides)

    def evaluate(self, x: Array) -> Array:
        if self.rescaling:
            return through_reals(replace(self, rescaling=None), self.rescaling, x)
        for index, axis in enumerate(self._axes(x.shape), start=2):
            x = self._along_last_axis(x.swapaxes(index, -1), axis).swapaxes(index, -1)
        return x

    def _along_last_axis(self, x: Array, axis: Axis) -> Array:
        """A tap at a time, so that no memory goes with the window."""
        starts = np.arange(self._outputs(axis)) * axis.stride - axis.pad_before
        shape = (*x.shape[:-1], len(starts))
        combine: np.ufunc
        if self.kind == "max":
            lowest = -math.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
            y, combine = np.full(shape, lowest, x.dtype), np.maximum
        else:
            y, combine = np.zeros(shape, np.float64), np.add

        def taps_before(position: int) -> Array:
            return np.asarray(np.clip(-((starts - position) // axis.dilation), 0, axis.kernel))

        first, end = taps_before(0), taps_before(axis.size)
        for tap in range(first.min(initial=axis.kernel), end.max(initial=0)):
            offset = tap * axis.dilation - axis.pad_before
            skipped = max(-(offset // axis.stride), 0)
            inputs = x[..., offset + skipped * axis.stride :: axis.stride]
            outputs = y[..., skipped : skipped + inputs.shape[-1]]
            combine(outputs, inputs[..., : outputs.shape[-1]], out=outputs)
        if self.kind != "max":
            padded = self.kind == "mean_with_padding"
            y /= (taps_before(axis.size + axis.pad_after) if padded else end - first).clip(1)
        return y.astype(x.dtype, copy=False)

    def lower(self, to: Emitter, x: Slot) -> None:
        y, axes, steps = to.result(op.channels_last(x.ndim)), self._axes(x.shape), None
        if len(axes) in (1, 2):
            rows, columns = [Axis(1), *axes][-2:]
            steps = self._steps(op.as_images(x), op.as_images(y), rows, columns)
        if steps:
            to.emit(steps, self)
        else:
            to.emit_numpy(self, [x], y)

    def _steps(self, x: Slot, y: Slot, rows: Axis, columns: Axis) -> list[LoopStep] | None:
        rescaling = rescaling_of(x, self.rescaling, self.kind == "max")
        return pool_steps(x, y, rows, columns, self.kind, rescaling)

    @property
    def suits_bands(self) -> bool:
        reaches = [slide.over(0).reach for slide in self.slides]
        return len(reaches) == 2 and max(reaches) <= _LONGEST_IN_BANDS

    def in_bands(self, shape: Shape) -> Pooling | None:
        """Its windows over any size, if they give as many outputs as a convolution's would."""
        axes = []
        for axis in self._axes(shape):
            outputs = self._outputs(axis)
            if self.rounds_up:
                after = min(axis.pad_after + axis.stride, axis.reach) - 1
                axis = axis._replace(pad_after=after)
            if not 1 < outputs == axis.out_size:
                return None
            axes.append(axis)
        return Pooling(*axes).over(0, 0)

    def band_step(self, x: Slot, y: Slot) -> LoopStep:
        """For the first image. A band has the strides of `x`."""
        images = [op.as_images(each) for each in (x, y)]
        source, target = (each._replace(shape=(1, *each.shape[1:])) for each in images)
        rows, columns = self._axes(x.shape)
        steps = self._steps(source, target, rows, columns)
        assert steps and len(steps) == 1  # as for any small window with several outputs
        return steps[0]

    def keeps_images_apart(self, batched: Sequence[bool], x: Tensor) -> bool:
        return True

    def __str__(self) -> str:
        kernel = "×".join(str(slide.kernel) for slide in self.slides)
        return f"{'max' if self.kind == 'max' else 'mean'} pool {kernel}"
