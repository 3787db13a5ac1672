"""Convolutions and fully connected layers, together with all that was folded into them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dwplan.cpu.epilogues import RESIDUAL, epilogue_of
from dwplan.graph.errors import UnsupportedModelError
from dwplan.graph.ops import op
from dwplan.graph.ops.elementwise import Elementwise
from dwplan.graph.ops.op import Emitter, Op, Sized, Tensor, Type, Value
from dwplan.graph.ops.slides import Slide, misfit
from dwplan.plans.weights import Weights
from dwplan.runtime.arena import Arenas
from dwplan.runtime.layers import BoundEpilogue, bind_layers
from dwplan.runtime.program import Context, Program
from dwplan.runtime.steps import LayersStep
from dwplan.spec.activation import IDENTITY, Activation
from dwplan.spec.arguments import Array
from dwplan.spec.expression import Operand, apply
from dwplan.spec.layouts import LAYOUTS
from dwplan.spec.problem import Options, Problem, make_problem
from dwplan.spec.slots import Shape, Slot

_RESIDUALS = apply("add", Operand(0), Operand(1)), apply("add", Operand(1), Operand(0))


@dataclass(frozen=True, eq=False)
class Filter:
    """One layer. Without `slides` it is fully connected, and acts on the last axis of its input."""

    weights: Weights  # (outputs, inputs per group, kh, kw), in float32 or float64
    dtype: Type  # of those
    channels: int
    out_channels: int
    groups: int
    slides: tuple[Slide, ...]
    padding_mode: str = "zeros"
    activation: Activation = IDENTITY

    @classmethod
    def of(
        cls,
        weights: Array,
        bias: Array | None,
        slides: Sequence[Slide] = (),
        groups: int = 1,
        padding_mode: str = "zeros",
    ) -> Filter:
        """The weights are (outputs, inputs per group, *kernel), and are not copied."""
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
        sizes = []
        for axis in map(Slide.over, slides, shape[2:]):
            sizes.append(axis.out_size)
            if sizes[-1] < 1:
                raise misfit(axis)
        return (shape[0], self.out_channels, *sizes)

    def problem(self, height: int, width: int, dtype: Type, layout: str) -> Problem:
        rows, columns = map(Slide.over, (Slide(), Slide(), *self.slides)[-2:], (height, width))
        options = Options(
            LAYOUTS[layout],
            "OIHW",
            self.groups,
            (rows.stride, columns.stride),
            (rows.dilation, columns.dilation),
            (rows[-2:], columns[-2:]),
            self.padding_mode,
            self.activation,
            None,
        )
        shape = options.layout.from_nhwc((1, height, width, self.channels))
        return make_problem(shape, dtype, self.weights.shape, self.dtype, options)

    def __str__(self) -> str:
        kind = "conv" if self.groups == 1 else "dw" if self.is_depthwise else f"g{self.groups}"
        words = [kind + "×".join(str(s.kernel) for s in self.slides) if self.slides else "linear"]
        words += [f"s{step}" for step in sorted({s.stride for s in self.slides} - {1})]
        words += [f"d{step}" for step in sorted({s.dilation for s in self.slides} - {1})]
        words.append(f"{self.channels}→{self.out_channels}")
        return " ".join(words if self.activation == IDENTITY else [*words, str(self.activation)])


@dataclass(frozen=True, eq=False)
class Convolution(Op):
    """A chain of layers, which the planner fuses where that pays.

    An `epilogue` follows the last. Its first operand is that layer's result, and the others are
    the node's later inputs.
    """

    filters: tuple[Filter, ...]
    epilogue: Elementwise | None = None

    def result_rank(self, *inputs: Value) -> int | None:
        slides = self.filters[-1].slides
        return len(slides) + 2 if slides else inputs[0].rank

    def _shapes(self, shape: Shape) -> list[Shape]:
        """Of the input, and of each layer's result."""
        return [shape, *[shape := each.shape(shape) for each in self.filters]]

    def shape(self, x: Tensor, *others: Tensor) -> Shape:
        shape = self._shapes(x.shape)[-1]
        return op.broadcast([shape, *(other.shape for other in others)]) if others else shape

    def work(self, shape: Shape, *operands: Tensor) -> int:
        return math.prod(shape) * sum(math.prod(each.weights.shape[1:]) for each in self.filters)

    def evaluate(self, x: Array, *others: Array) -> Array:
        """Through the compiled loops, which the tests of single layers check."""
        x = np.ascontiguousarray(x)
        y = np.empty(self._shapes(x.shape)[-1], x.dtype)
        source, target = Slot.new(x.shape, x.dtype), Slot.new(y.shape, y.dtype)
        if y.size:
            Program(self._steps(source, target, "NHWC"), [source], [target]).run(
                [x, y], Context(1, Arenas())
            )
        return self.epilogue.evaluate(y, *others) if self.epilogue else y

    def lower(self, to: Emitter, x: Slot, *others: Slot) -> None:
        slides, shapes = self.filters[-1].slides, self._shapes(x.shape)
        shape = shapes[-1]
        # Turning channels-first arrays round pays only if a matrix product is then fused.
        is_planar = bool(slides) and to.is_whole_model()
        is_planar &= len(self.filters) == 1 or all(each.is_depthwise for each in self.filters)
        order = op.channels_last(len(shape)) if slides and not is_planar else range(len(shape))
        if self._images(x) is None:
            x, scattered = Slot.new(x.shape, x.dtype), x
            to.copy(scattered, x)

        def takes_tiles(y: Slot) -> bool:
            images = self._images(y)
            return bool(images and y.dtype == to.dtype and y.dtype.itemsize in images.strides[2:])

        epilogue, residual = self.epilogue, None
        adds = epilogue and epilogue.expression in _RESIDUALS
        if adds and others[0].shape == shape and others[0].dtype == to.dtype:
            residual = self._images(others[0])
            epilogue = None if residual else epilogue
        y = Slot.new(shape, to.dtype, order) if epilogue else to.result(order, takes_tiles)
        titles: list[object] = list(self.filters)
        done = 0
        if residual:
            titles[-1] = f"{titles[-1]}, residual"
        for step in self._steps(x, y, "NCHW" if is_planar else "NHWC", residual):
            first, done = done, done + len(step.weights)
            to.emit([step], *titles[first:done], shape=shapes[done])
        if epilogue:
            operands = [y, *others]
            epilogue.lower_into(to, operands, to.result(op.order_like(operands, len(to.shape))))

    def _images(self, x: Slot) -> Slot | None:
        """An input or a result as (N, H, W, C), unless that takes a copy."""
        if self.filters[0].slides:
            return op.as_images(x)
        if x.ndim in (3, 4):
            return x.reshaped((x.shape[0], *(1, *x.shape[1:])[-3:]))
        return x.reshaped((1, 1, math.prod(x.shape[:-1]), x.shape[-1]))

    def _steps(
        self, x: Slot, y: Slot, layout: str, residual: Slot | None = None
    ) -> list[LayersStep]:
        source, target = self._images(x), self._images(y)
        assert source and target
        (_, height, width, _), dtype, layers = source.shape, x.dtype, []
        for each in self.filters:
            problem = each.problem(height, width, dtype, layout)
            layers.append((problem, each.weights))
            height, width, dtype = problem.rows.out_size, problem.columns.out_size, y.dtype
        # The rows of a matrix may be a batch, on whose size no choice of strategy may depend.
        strategy = None if self.filters[0].slides else "pointwise"
        epilogues = [BoundEpilogue(epilogue_of(each.activation)) for each in self.filters]
        if residual:
            packed = epilogue_of(self.filters[-1].activation, RESIDUAL, 1)
            epilogues[-1] = BoundEpilogue(packed, [residual])
        return bind_layers(layers, strategy, source, target, epilogues)

    def keeps_images_apart(self, batched: Sequence[bool], x: Tensor, *others: Tensor) -> bool:
        result = Sized(self._shapes(x.shape)[-1])
        return len(x.shape) > 1 and op.broadcasts_by_image(batched, [result, *others])


@dataclass(frozen=True)
class ComputedConvolution(Op):
    """Its weights, and any bias, are inputs, so they are packed in each run.

    The kernel sizes in `slides` are those of the weights, if they are 0.
    """

    slides: tuple[Slide, ...]
    groups: int

    def result_type(self, *inputs: Value) -> Type:
        return op.one_type(inputs)

    def with_weights(self, weights: Array, bias: Array | None = None) -> Convolution:
        kernel = weights.shape[2:]
        slides = self.slides or (Slide(0),) * len(kernel)
        if not kernel or len(slides) != len(kernel):
            raise ValueError(f"its attributes do not suit weights of shape {weights.shape}")
        sized = [s._replace(kernel=s.kernel or k) for s, k in zip(slides, kernel, strict=True)]
        return Convolution((Filter.of(weights, bias, sized, self.groups),))

    def shape(self, x: Tensor, *weights: Tensor) -> Shape:
        stand_ins = [np.broadcast_to(np.float32(0), each.shape) for each in weights]
        return self.with_weights(*stand_ins).shape(x)

    def work(self, shape: Shape, *operands: Tensor) -> int:
        return math.prod(shape) * math.prod(operands[1].shape[1:])

    def evaluate(self, x: Array, *weights: Array) -> Any:
        return self.with_weights(*weights).evaluate(x)

    def keeps_images_apart(self, batched: Sequence[bool], *operands: Tensor) -> bool:
        return not any(batched[1:])

    def __str__(self) -> str:
        return "conv with computed weights"
