"""Transposed convolutions, together with all that was folded into them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from dwplan.graph.ops import op
from dwplan.graph.ops.convolution import Filter, Stage
from dwplan.graph.ops.op import Emitter, Op, Sized, Tensor, Type, Value
from dwplan.graph.ops.slides import Slide
from dwplan.graph.ops.stored import Constant, Stored
from dwplan.planner.phases import AxisPhase, Phase, as_slice, layer_phases, stacks
from dwplan.plans.weights import PhaseWeights
from dwplan.runtime.arena import Arenas
from dwplan.runtime.layers import BoundEpilogue, Chains
from dwplan.runtime.program import Context, Program
from dwplan.runtime.steps import LayersStep
from dwplan.spec.arguments import Array
from dwplan.spec.caching import cached_property
from dwplan.spec.quantization import Quantization
from dwplan.spec.slots import Shape, Slot
from dwplan.spec.transposed import TransposedAxis, outputs_first

_FEWEST_FUSED = 4  # output channels. On fewer, an expression is faster as a step of its own


class Upsampling(NamedTuple):
    """A `TransposedAxis` whose size is not known yet, and whose kernel is that of the weights."""

    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    # If given, both ends are cropped further to leave this many outputs.
    out_size: int | Literal["same"] | None = None  # "same" is size · stride
    longer_before: bool = False  # which end then loses the odd one

    def over(self, size: int, kernel: int) -> TransposedAxis:
        axis = TransposedAxis(size, kernel, *self[:4])
        if self.out_size is not None:
            wanted = size * self.stride if self.out_size == "same" else self.out_size
            axis = axis.cropped_to(wanted, self.longer_before)
        axis.check()
        return axis


@dataclass(frozen=True, eq=False)
class TransposedConvolution(Op):
    """The node's inputs are that of the layer, and then the operands of its epilogue."""

    layer: Filter  # with the whole kernel. Only its phases run
    axes: tuple[Upsampling, ...]

    @classmethod
    def of(
        cls, weights: Constant, bias: Constant | None, axes: Sequence[Upsampling], groups: int
    ) -> TransposedConvolution:
        """The weights are (inputs, outputs per group, *kernel)."""
        if not axes or weights.ndim != len(axes) + 2:
            raise ValueError(f"its attributes do not suit weights of shape {weights.shape}")
        if groups < 1 or len(weights) % groups:
            raise ValueError(f"weights of shape {weights.shape} are not in {groups} groups")
        if min(min(axis[:2]) for axis in axes) < 1:
            raise ValueError("a stride or dilation is below 1")
        slides = [Slide(k, *s[:2]) for k, s in zip(weights.shape[2:], axes, strict=True)]
        turn = partial(outputs_first, groups=groups)
        turned = weights.moved(turn) if isinstance(weights, Stored) else turn(weights)
        return cls(Filter.of(turned, bias, slides, groups), tuple(axes))

    def result_rank(self, *inputs: Value) -> int | None:
        return None if inputs[1:] else len(self.axes) + 2

    def _sized(self, sizes: Sequence[int]) -> list[TransposedAxis]:
        kernel = [slide.kernel for slide in self.layer.slides]
        return list(map(Upsampling.over, self.axes, sizes, kernel))

    def _stacks(self, shape: Shape) -> bool:
        return stacks(self._sized(shape[2:])[-1], self.layer.out_channels, self.layer.groups)

    def _layer_shape(self, shape: Shape) -> Shape:
        if len(shape) != len(self.axes) + 2 or shape[1] != self.layer.channels:
            raise ValueError(f"{self} does not suit an input of shape {shape}")
        sizes = [axis.out_size for axis in self._sized(shape[2:])]
        return (shape[0], self.layer.out_channels, *sizes)

    def shape(self, x: Tensor, *others: Tensor) -> Shape:
        return op.broadcast([self._layer_shape(x.shape), *(other.shape for other in others)])

    def work(self, shape: Shape, *operands: Tensor) -> int:
        return math.prod(shape) * math.prod(self.layer.weights.shape[1:])

    def evaluate(self, x: Array, *others: Array) -> Array:
        x = np.ascontiguousarray(x)
        shape, order = self._layer_shape(x.shape), op.channels_last(x.ndim)
        source, target = Slot.new(x.shape, x.dtype), Slot.new(shape, x.dtype, order)
        pixels = np.empty([shape[axis] for axis in order], x.dtype)
        y = np.moveaxis(pixels, -1, 1)
        if y.size:
            epilogue = Stage.plain(self.layer, y.shape).epilogue
            steps = [step for _, step in self._steps(source, target, epilogue, False)]
            Program(steps, [source], [target]).run([x, pixels], Context(1, Arenas()))
        return self.layer.epilogue.evaluate(y, *others) if self.layer.epilogue else y

    def lower(self, to: Emitter, x: Slot, *others: Slot) -> None:
        if 0 in to.shape:
            Op.lower(self, to, x, *others)
            return
        layer, shape = self.layer, self._layer_shape(x.shape)
        is_stacked, order = self._stacks(x.shape), op.channels_last(len(shape))
        stage = self._stage(shape, others, is_stacked)

        def takes_tiles(y: Slot) -> bool:
            if is_stacked:
                return y.dtype == to.dtype and _has_adjacent_pixels(op.as_images(y))
            return y.dtype == to.dtype and y.strides[1] == y.dtype.itemsize

        y = to.result(order, takes_tiles) if stage.is_whole else Slot.new(shape, to.dtype, order)
        for phase, step in self._steps(x, y, stage.epilogue, to.has_one_size):
            size = len(phase.rows.outputs), len(phase.columns.outputs) * phase.columns.stacked
            part = (*shape[:2], *size[-len(self.axes) :])
            to.emit([step], _Title(stage, phase), shape=part)
        if layer.epilogue and not stage.is_whole:
            inputs = [y, *others]
            layer.epilogue.lower_into(to, inputs, to.result(op.order_like(inputs, len(to.shape))))

    def _stage(self, shape: Shape, operands: Sequence[Slot], is_stacked: bool) -> Stage:
        layer = self.layer
        fused = Stage.fused(layer, shape, operands) if layer.out_channels >= _FEWEST_FUSED else None
        if fused and (not is_stacked or all(map(_has_adjacent_pixels, fused.epilogue.operands))):
            return fused
        return Stage.plain(layer, shape)

    def _steps(
        self, x: Slot, y: Slot, epilogue: BoundEpilogue, fit: bool
    ) -> Iterator[tuple[Phase, LayersStep]]:
        *_, rows, columns = TransposedAxis(1), *self._sized(x.shape[2:])
        phases = layer_phases(rows, columns, self._stacks(x.shape))
        x, y = op.as_images(x), op.as_images(y)
        for phase in phases:
            target = _outputs_of(phase, y)
            if phase.has_taps:
                source = _part(x, phase.rows.inputs, phase.columns.inputs)
            else:
                source = Slot.of(np.zeros(1, y.dtype)).broadcast_to((*target.shape[:3], 1))
            operands = [_outputs_of(phase, each) for each in epilogue.operands]
            own = [epilogue._replace(operands=operands)]
            layers = (self._filter(phase),)
            [step] = self._chains.steps(layers, source, target, "NHWC", own, None, fit)
            yield phase, step

    def _filter(self, phase: Phase) -> Filter:
        """The same object for each size, so that it is planned once for a class of them."""
        weights, slides = key = self._weights.of(phase), tuple(map(_slide, phase))
        if key not in self._filters:
            layer = replace(
                self.layer, weights=weights, out_channels=weights.shape[0], slides=slides
            )
            if layer.quantization:
                layer = replace(layer, quantization=_quantization_of(phase, layer.quantization))
            self._filters[key] = layer if phase.has_taps else replace(layer, channels=1, groups=1)
        return self._filters[key]

    @cached_property
    def _weights(self) -> PhaseWeights:
        return PhaseWeights(self.layer.weights)

    @cached_property
    def _filters(self) -> dict[object, Filter]:
        return {}

    @cached_property
    def _chains(self) -> Chains:
        return Chains(None)

    def keeps_images_apart(self, batched: Sequence[bool], x: Tensor, *others: Tensor) -> bool:
        return op.broadcasts_by_image(batched, [Sized(self._layer_shape(x.shape)), *others])

    def __str__(self) -> str:
        return f"transposed {self.layer}"

    def __reduce__(self) -> tuple[Any, ...]:
        return TransposedConvolution, (self.layer, self.axes)


class _Title(NamedTuple):
    stage: Stage
    phase: Phase

    def __str__(self) -> str:
        return f"transposed {self.stage}: {self.phase.name(len(self.stage.layer.slides))}"


def _quantization_of(phase: Phase, whole: Quantization) -> Quantization:
    count = phase.columns.stacked
    scale, zero_point = (each * count if type(each) is tuple else each for each in whole.weights)
    return replace(whole, weights=(scale, zero_point if phase.has_taps else 0))


def _slide(phase: AxisPhase) -> Slide:
    return Slide(*phase.axis[1:], None)


def _part(images: Slot, rows: range, columns: range) -> Slot:
    return images.sliced(1, as_slice(rows)).sliced(2, as_slice(columns))


def _outputs_of(phase: Phase, images: Slot) -> Slot:
    part = _part(images, phase.rows.outputs, phase.columns.outputs)
    if phase.columns.stacked == 1:
        return part
    shape = (*part.shape[:3], part.shape[3] * phase.columns.stacked)
    return part._replace(shape=shape, strides=(*part.strides[:3], part.dtype.itemsize))


def _has_adjacent_pixels(images: Slot) -> bool:
    channels, size = images.shape[3], images.dtype.itemsize
    return images.strides[2] == channels * size and (channels == 1 or images.strides[3] == size)


@dataclass(frozen=True)
class ComputedTransposedConvolution(Op):
    """Its weights, and any bias, are inputs, so they are packed in each run."""

    axes: tuple[Upsampling, ...]
    groups: int

    def result_type(self, *inputs: Value) -> Type:
        return op.one_type(inputs)

    def result_rank(self, *inputs: Value) -> int | None:
        return len(self.axes) + 2

    def with_weights(
        self, weights: Constant, bias: Constant | None = None
    ) -> TransposedConvolution:
        return TransposedConvolution.of(weights, bias, self.axes, self.groups)

    def shape(self, x: Tensor, *weights: Tensor) -> Shape:
        stand_ins = [np.broadcast_to(np.float32(0), each.shape) for each in weights]
        return self.with_weights(*stand_ins).shape(x)

    def work(self, shape: Shape, *operands: Tensor) -> int:
        return math.prod(shape) * math.prod(operands[1].shape) // shape[1]

    def evaluate(self, x: Array, *weights: Array) -> Array:
        return self.with_weights(*weights).evaluate(x)

    def keeps_images_apart(self, batched: Sequence[bool], *operands: Tensor) -> bool:
        return not any(batched[1:])

    def __str__(self) -> str:
        return "transposed conv with computed weights"
