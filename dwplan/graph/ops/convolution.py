"""Convolutions and fully connected layers, together with all that was folded into them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from dwplan.cpu.epilogues import RESIDUAL, RESULT, epilogue_of
from dwplan.graph.errors import UnsupportedModelError
from dwplan.graph.ops import op
from dwplan.graph.ops.elementwise import Elementwise
from dwplan.graph.ops.op import Emitter, Op, Sized, Tensor, Type, Value
from dwplan.graph.ops.pooling import Pool
from dwplan.graph.ops.quantized import ByteEpilogue
from dwplan.graph.ops.slides import Slide, out_sizes
from dwplan.graph.ops.stored import Constant, Stored, real
from dwplan.planner.schedule import Pooling
from dwplan.plans.weights import ComputedWeights, Weights
from dwplan.runtime.arena import Arenas
from dwplan.runtime.layers import BoundEpilogue, Chains
from dwplan.runtime.program import Context, Program
from dwplan.runtime.steps import LayersStep, NumpyStep
from dwplan.spec.activation import IDENTITY, Activation
from dwplan.spec.arguments import Array
from dwplan.spec.caching import cached_property
from dwplan.spec.expression import Operand, apply, terms
from dwplan.spec.layouts import LAYOUTS
from dwplan.spec.problem import Axis, Options, Problem, make_problem
from dwplan.spec.quantization import Quantization
from dwplan.spec.slots import Shape, Slot

T = TypeVar("T")
# Emits what a chain's first step needs, and returns that step, changed to use it. Its operands are
# channels-last.
Prepare: TypeAlias = Callable[[LayersStep], LayersStep]

_STILL = Slide()  # along an axis that a layer does not have
RESIDUALS = RESIDUAL, apply("add", Operand(1), RESULT)
_ONLY_FLOAT32 = {"log", "erf", "gelu"}  # functions whose compiled forms are no more precise


@dataclass(frozen=True, eq=False)
class Filter:
    """One layer. Without `slides` it is fully connected, and acts on the last axis of its input."""

    weights: Weights  # (outputs, inputs per group, kh, kw), in float32, float64 or 8 bits
    dtype: Type  # of those
    channels: int
    out_channels: int
    groups: int
    slides: tuple[Slide, ...]
    padding_mode: str = "zeros"
    activation: Activation = IDENTITY
    # Of the activation's result, and of so many more operands.
    epilogue: Elementwise | ByteEpilogue | None = None
    operands: int = 0
    stored: tuple[Stored, Constant | None] | None = None  # the weights and bias, if quantized
    quantization: Quantization | None = None  # once a pass has made it an 8-bit layer

    @classmethod
    def of(
        cls,
        weights: Constant,
        bias: Constant | None,
        slides: Sequence[Slide] = (),
        groups: int = 1,
        padding_mode: str = "zeros",
    ) -> Filter:
        """The weights are (outputs, inputs per group, *kernel), and are not copied."""
        stored = (weights, bias) if isinstance(weights, Stored) else None
        weights, bias = real(weights), None if bias is None else real(bias)
        if len(slides) > 2:
            raise UnsupportedModelError(f"only 1-D and 2-D kernels run, not {weights.shape}")
        if weights.dtype.kind != "f":
            raise UnsupportedModelError(f"only float weights run, not {weights.dtype}")
        kernel = tuple(slide.kernel for slide in slides)
        if 0 in weights.shape or weights.ndim < 2:
            raise ValueError(f"weights of shape {weights.shape} make no layer")
        if weights.shape[2:] != kernel or groups < 1 or len(weights) % groups:
            raise ValueError(f"a kernel of {kernel} in {groups} groups is not {weights.shape}")
        if bias is not None and bias.shape != weights.shape[:1]:
            raise ValueError(f"a bias of shape {bias.shape} does not suit weights {weights.shape}")
        dtype = np.promote_types(weights.dtype, np.float32)
        values = weights.astype(dtype, copy=False).reshape(
            *weights.shape[:2], *(1, 1, *kernel)[-2:]
        )
        channels = weights.shape[1] * groups
        return cls(
            Weights(values, bias),
            dtype,
            channels,
            len(weights),
            groups,
            tuple(slides),
            padding_mode,
            stored=stored,
        )

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.channels > 1

    def shape(self, shape: Shape) -> Shape:
        slides = self.slides
        has_rank = len(shape) == len(slides) + 2 if slides else bool(shape)
        if not has_rank or shape[1 if slides else -1] != self.channels:
            raise ValueError(f"{self} does not suit an input of shape {shape}")
        if not slides:
            return (*shape[:-1], self.out_channels)
        return (shape[0], self.out_channels, *out_sizes(slides, shape[2:]))

    def axis(self, index: int, size: int) -> Axis:
        return (_STILL, _STILL, *self.slides)[index - 2].over(size)

    def problem(self, height: int, width: int, dtype: Type, layout: str) -> Problem:
        rows, columns = self.axis(0, height), self.axis(1, width)
        options = Options(
            LAYOUTS[layout],
            "OIHW",
            self.groups,
            (rows.stride, columns.stride),
            (rows.dilation, columns.dilation),
            (rows[-2:], columns[-2:]),
            self.padding_mode,
            self.activation,
            self.quantization,
        )
        shape = options.layout.from_nhwc((1, height, width, self.channels))
        return make_problem(shape, dtype, self.weights.shape, self.dtype, options)

    def images(self, x: Slot) -> Slot | None:
        """An input or a result as (N, H, W, C), unless that takes a copy."""
        if self.slides:
            return op.as_images(x)
        if x.ndim in (3, 4):
            return x.reshaped((x.shape[0], *(1, *x.shape[1:])[-3:]))
        return x.reshaped((1, 1, math.prod(x.shape[:-1]), x.shape[-1]))

    def __str__(self) -> str:
        kind = "conv" if self.groups == 1 else "dw" if self.is_depthwise else f"g{self.groups}"
        words = [kind + "×".join(str(s.kernel) for s in self.slides) if self.slides else "linear"]
        words += [f"s{step}" for step in sorted({s.stride for s in self.slides} - {1})]
        words += [f"d{step}" for step in sorted({s.dilation for s in self.slides} - {1})]
        words.append(f"{self.channels}→{self.out_channels}")
        words += ["8-bit"] * bool(self.quantization)
        return " ".join(words if self.activation == IDENTITY else [*words, str(self.activation)])


def _has_planes(x: Slot) -> bool:
    return x.shape[1] > 1 and x.strides[1] > x.dtype.itemsize


@lru_cache(maxsize=64)
def _activation_alone(activation: Activation) -> BoundEpilogue:
    return BoundEpilogue(epilogue_of(activation))


class Stage(NamedTuple):
    """A layer at one size, with what its store applies."""

    layer: Filter
    shape: Shape  # of its result
    epilogue: BoundEpilogue
    is_whole: bool  # or else the layer's own epilogue is left to a step that follows

    @classmethod
    def plain(cls, layer: Filter, shape: Shape) -> Stage:
        return cls(layer, shape, _activation_alone(layer.activation), not layer.epilogue)

    @classmethod
    def fused(cls, layer: Filter, shape: Shape, operands: Sequence[Slot]) -> Stage | None:
        """None without an epilogue that the store can apply."""
        if not layer.epilogue or op.broadcast([shape, *(x.shape for x in operands)]) != shape:
            return None
        packed: bytes | None
        if isinstance(layer.epilogue, ByteEpilogue):
            packed = layer.epilogue.packed()
        else:
            expression = layer.epilogue.expression
            functions = (term.function for term in terms(expression))
            if layer.dtype != op.FLOAT32 and not _ONLY_FLOAT32.isdisjoint(functions):
                return None
            packed = epilogue_of(layer.activation, expression, len(operands))
        images = [each for x in operands if (each := layer.images(x.broadcast_to(shape)))]
        if packed is None or len(images) < len(operands):
            return None
        return cls(layer, shape, BoundEpilogue(packed, images), True)

    def __str__(self) -> str:
        epilogue = self.layer.epilogue
        if not (epilogue and self.is_whole):
            return str(self.layer)
        is_residual = isinstance(epilogue, Elementwise) and epilogue.expression in RESIDUALS
        return f"{self.layer}, {'residual' if is_residual else epilogue}"


@dataclass(frozen=True, eq=False)
class Convolution(Op):
    """A chain of layers, which the planner fuses where that pays.

    The node's inputs are that of the first layer, and then the operands of each epilogue in turn.
    """

    filters: tuple[Filter, ...]
    pool: Pool | None = None  # of the last layer's result

    def result_rank(self, *inputs: Value) -> int | None:
        slides = self.filters[-1].slides
        return len(slides) + 2 if slides else inputs[0].rank

    def _dealt(self, operands: Sequence[T]) -> Iterator[tuple[Filter, Sequence[T]]]:
        """Each layer, with the operands of its epilogue."""
        first = 0
        for layer in self.filters:
            yield layer, operands[first : first + layer.operands]
            first += layer.operands

    def shape(self, x: Tensor, *others: Tensor) -> Shape:
        shape = x.shape
        for layer, operands in self._dealt(others):
            shape = layer.shape(shape)
            if operands:
                shape = op.broadcast([shape, *(operand.shape for operand in operands)])
        return self.pool.shape(Sized(shape)) if self.pool else shape

    def work(self, shape: Shape, *operands: Tensor) -> int:
        return math.prod(shape) * sum(math.prod(each.weights.shape[1:]) for each in self.filters)

    def evaluate(self, x: Array, *others: Array) -> Array:
        """Through the compiled loops, which the tests of single layers check."""
        for layer, operands in self._dealt(others):
            x = np.ascontiguousarray(x)
            y = np.empty(layer.shape(x.shape), x.dtype)
            source, target = Slot.new(x.shape, x.dtype), Slot.new(y.shape, y.dtype)
            if y.size:
                steps = self._steps([Stage.plain(layer, y.shape)], source, target, "NHWC")
                Program(steps, [source], [target]).run([x, y], Context(1, Arenas()))
            x = layer.epilogue.evaluate(y, *operands) if layer.epilogue else y
        return self.pool.evaluate(x) if self.pool else x

    def lower(self, to: Emitter, x: Slot, *others: Slot) -> None:
        self.lower_with(None, to, x, *others)

    def lower_with(self, prepare: Prepare | None, to: Emitter, x: Slot, *others: Slot) -> None:
        """An epilogue that no store can apply is a step of its own, and cuts the chain."""
        if any(0 in other.shape for other in others) or (self.pool and 0 in to.shape):
            Op.lower(self, to, x, *others)
            return
        stages: list[Stage] = []
        shape = x.shape
        for number, (layer, operands) in enumerate(self._dealt(others), start=1):
            shape, is_last = layer.shape(shape), number == len(self.filters)
            stages.append(Stage.fused(layer, shape, operands) or Stage.plain(layer, shape))
            if layer.epilogue and not stages[-1].is_whole:
                inputs = [self._lower_stages(to, stages, x, prepare, ends_chain=False), *operands]
                prepare = None
                shape = op.broadcast([each.shape for each in inputs])
                order = op.order_like(inputs, len(shape))
                is_result = is_last and not self.pool
                x, stages = to.result(order) if is_result else Slot.new(shape, to.dtype, order), []
                layer.epilogue.lower_into(to, inputs, x)
                if is_last and self.pool:
                    self.pool.lower(to, x)
            elif is_last:
                self._lower_stages(to, stages, x, prepare, ends_chain=True)

    def _lower_stages(
        self, to: Emitter, stages: list[Stage], x: Slot, prepare: Prepare | None, ends_chain: bool
    ) -> Slot:
        layer, shape = stages[-1].layer, stages[-1].shape
        # Turning channels-first arrays round pays only if a matrix product is then fused.
        is_planar = bool(layer.slides) and to.is_whole_model() and not (self.pool or prepare)
        is_planar &= len(self.filters) == 1 or all(each.is_depthwise for each in self.filters)
        rank = len(shape)
        order = op.channels_last(rank) if layer.slides and not is_planar else range(rank)
        if layer.images(x) is None:
            x, scattered = Slot.new(x.shape, x.dtype), x
            to.copy(scattered, x)
        elif layer.quantization and layer.slides and not is_planar and _has_planes(x):
            x, planes = Slot.new(x.shape, x.dtype, order), x  # tiles are slow to gather bytes
            to.copy(planes, x)

        def takes_tiles(y: Slot) -> bool:
            images = layer.images(y)
            is_stored = y.dtype == to.dtype or (y.dtype, to.dtype) == (op.FLOAT16, op.FLOAT32)
            return bool(images and is_stored and y.dtype.itemsize in images.strides[2:])

        pool = self.pool if ends_chain else None
        is_result = ends_chain and not pool
        y = to.result(order, takes_tiles) if is_result else Slot.new(shape, to.dtype, order)
        pooling = pool.in_bands(shape) if pool else None
        layout, done = "NCHW" if is_planar else "NHWC", 0
        for step in self._steps(stages, x, y, layout, pooling, to.has_one_size):
            first, done = done, done + len(step.weights)
            if prepare and first == 0:
                step = prepare(step)
            if pool and step.executor.pools:  # y is then never made
                pooled = to.result(order, takes_tiles)
                operands = (step.operands[0], op.as_images(pooled), *step.operands[2:])
                step = step._replace(operands=operands, pool=pool.band_step(y, pooled))
                to.emit([step], *stages[first:], pool)
                return pooled
            to.emit([step], *stages[first:done], shape=stages[done - 1].shape)
        if pool:
            pool.lower(to, y)
        return y

    def plain_steps(self, x: Slot, y: Slot) -> list[LayersStep]:
        """For one layer without an epilogue, between slots that it takes as they lie."""
        return self._steps([Stage.plain(self.filters[0], y.shape)], x, y, "NHWC")

    def _steps(
        self,
        stages: list[Stage],
        x: Slot,
        y: Slot,
        layout: str,
        pooling: Pooling | None = None,
        fit: bool = False,
    ) -> list[LayersStep]:
        layers, _, epilogues, _ = zip(*stages, strict=True)
        source, target = layers[0].images(x), layers[0].images(y)
        assert source and target
        if y.dtype != op.FLOAT16:
            return self._chains.steps(layers, source, target, layout, epilogues, pooling, fit)
        # The layers stay those of float32, and only the last store rounds.
        wide = target._replace(dtype=op.FLOAT32)
        *steps, last = self._chains.steps(layers, source, wide, layout, epilogues, None, fit)
        before, result, *others = last.operands
        return [*steps, last._replace(operands=(before, result._replace(dtype=y.dtype), *others))]

    @cached_property
    def _chains(self) -> Chains:
        # The rows of a matrix may be a batch, on whose size no choice of strategy may depend.
        return Chains(None if self.filters[0].slides else "pointwise")

    def keeps_images_apart(self, batched: Sequence[bool], x: Tensor, *others: Tensor) -> bool:
        shape, is_batched = x.shape, batched[0]
        for layer, pairs in self._dealt(list(zip(batched[1:], others, strict=True))):
            flags, tensors = zip((is_batched, Sized(layer.shape(shape))), *pairs, strict=True)
            if len(shape) < 2 or not op.broadcasts_by_image(flags, tensors):
                return False
            shape, is_batched = op.broadcast([each.shape for each in tensors]), any(flags)
        return True


@dataclass(frozen=True)
class ComputedConvolution(Op):
    """Its weights, and any bias, are inputs, so they are packed in each run.

    The kernel sizes in `slides` are those of the weights, if they are 0.
    """

    slides: tuple[Slide, ...]
    groups: int

    def result_type(self, *inputs: Value) -> Type:
        return op.one_type(inputs)

    def with_weights(self, weights: Constant, bias: Constant | None = None) -> Convolution:
        kernel = weights.shape[2:]
        slides = self.slides or (Slide(0),) * len(kernel)
        if not kernel or len(slides) != len(kernel):
            raise ValueError(f"its attributes do not suit weights of shape {weights.shape}")
        sized = [s._replace(kernel=s.kernel or k) for s, k in zip(slides, kernel, strict=True)]
        return Convolution((Filter.of(weights, bias, sized, self.groups),))

    def _with_zeros(self, weights: Sequence[Tensor | Slot], dtype: Type) -> Convolution:
        return self.with_weights(*[np.broadcast_to(dtype.type(0), each.shape) for each in weights])

    def shape(self, x: Tensor, *weights: Tensor) -> Shape:
        return self._with_zeros(weights, op.FLOAT32).shape(x)

    def work(self, shape: Shape, *operands: Tensor) -> int:
        return math.prod(shape) * math.prod(operands[1].shape[1:])

    def evaluate(self, x: Array, *weights: Array) -> Any:
        return self.with_weights(*weights).evaluate(x)

    def lower(self, to: Emitter, x: Slot, *weights: Slot) -> None:
        """NumPy packs the weights, since each strategy has an order of its own."""
        (layer,) = self._with_zeros(weights, to.dtype).filters
        unknown = ComputedWeights(layer.weights.shape, layer.dtype)

        def prepare(step: LayersStep) -> LayersStep:
            planned = step.first_layer

            def packed_from(values: Array, bias: Array | None = None) -> Array:
                values = values.astype(layer.dtype, copy=False).reshape(unknown.shape)
                return planned.pack(planned.problem.weights_order.view(values), bias)

            def pack(into: Array, *operands: Array) -> None:
                into[0] = packed_from(*operands).ravel()

            packed = Slot.new((1, packed_from(unknown.values).size), layer.dtype)
            to.emit([NumpyStep(pack, (packed, *weights))], "pack weights", shape=packed.shape)
            return step.with_weights(packed)

        Convolution((replace(layer, weights=unknown),)).lower_with(prepare, to, x)

    def keeps_images_apart(self, batched: Sequence[bool], *operands: Tensor) -> bool:
        return not any(batched[1:])

    def __str__(self) -> str:
        return "conv with computed weights"
