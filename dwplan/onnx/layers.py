"""A convolution or a fully connected layer, together with all that was folded into it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import dwplan
from dwplan.onnx.errors import UnsupportedModelError
from dwplan.onnx.slides import AutoPad, Slide, read_slides
from dwplan.spec.activation import IDENTITY, Activation
from dwplan.spec.arguments import Array

_PADDINGS_KEPT = 8  # "same" padding changes with the input's size


@dataclass(frozen=True, eq=False)
class Layer:
    """Without `slides` it is fully connected, and acts on the last axis of its input."""

    weights: Array  # (outputs, inputs per group, *kernel)
    bias: Array
    slides: tuple[Slide, ...] = ()
    groups: int = 1
    activation: Activation = IDENTITY
    _first_plans: dict[Any, dwplan.Plan] = field(default_factory=dict, init=False, repr=False)

    @property
    def channels_in(self) -> int:
        return int(self.weights.shape[1]) * self.groups

    @property
    def channels_out(self) -> int:
        return len(self.weights)

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.channels_in == self.channels_out

    def then_affine(self, scale: Array | float, shift: Array | float) -> Layer:
        """The layer whose output is this one's times `scale` plus `shift`, per channel."""
        scale, dtype = np.asarray(scale, np.float64), self.weights.dtype
        weights = np.ascontiguousarray((self.weights.T * scale).T, dtype)
        return replace(self, weights=weights, bias=(self.bias * scale + shift).astype(dtype))

    def output_shape(self, x: Array) -> tuple[int, ...]:
        if x.dtype != self.weights.dtype:
            raise TypeError(f"its weights are {self.weights.dtype}, but its input is {x.dtype}")
        has_rank = x.ndim == self.weights.ndim or not self.slides
        if not has_rank or x.shape[1 if self.slides else -1] != self.channels_in:
            raise ValueError(f"{self} does not suit an input of shape {x.shape}")
        if not self.slides:
            return (*x.shape[:-1], self.channels_out)
        return (len(x), self.channels_out, *map(Slide.positions, self.slides, x.shape[2:]))

    def channels_last(self, tensor: Array) -> Array:
        """An input or an output as `plan` takes it."""
        if self.slides:
            return np.moveaxis(tensor, 1, -1)
        return tensor.reshape(1, math.prod(tensor.shape[:-1]), tensor.shape[-1])

    def plan(self, shape: tuple[int, ...]) -> dwplan.Plan:
        """A channels-last plan. Plans for different shapes share their packed weights."""
        slides = self.slides or (Slide(1),)
        padding = tuple(map(Slide.padding, slides, shape[1:-1]))
        if first := self._first_plans.get(padding):
            return first.with_input_shape(shape)
        plan = dwplan.plan_conv(
            shape,
            self.weights if self.slides else self.weights[..., None],
            self.bias,
            groups=self.groups,
            layout="NHWC" if len(slides) == 2 else "NLC",
            weights_layout="OIHW" if len(slides) == 2 else "OIL",
            stride=[slide.stride for slide in slides],
            dilation=[slide.dilation for slide in slides],
            padding=padding,
            activation=self.activation.curve or self.activation[:2],
        )
        if len(self._first_plans) < _PADDINGS_KEPT:
            self._first_plans[padding] = plan
        return plan

    def __call__(self, x: Array, n_threads: int | None = None) -> Array:
        shape, source = self.output_shape(x), self.channels_last(x)
        y = self.plan(source.shape).run(source, n_threads=n_threads)
        return np.moveaxis(y, -1, 1) if self.slides else y.reshape(shape)

    def __str__(self) -> str:
        kind = "conv" if self.groups == 1 else "dw" if self.is_depthwise else f"g{self.groups}"
        words = [kind + "×".join(str(s.kernel) for s in self.slides) if self.slides else "linear"]
        words += [f"s{step}" for step in sorted({s.stride for s in self.slides} - {1})]
        words += [f"d{step}" for step in sorted({s.dilation for s in self.slides} - {1})]
        words.append(f"{self.channels_in}→{self.channels_out}")
        return " ".join(words if self.activation == IDENTITY else [*words, str(self.activation)])


def read_conv(
    weights: Array,
    bias: Array | None = None,
    *,
    kernel_shape: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
) -> Layer:
    kernel = weights.shape[2:]
    if len(kernel) not in (1, 2):
        raise UnsupportedModelError(f"only 1-D and 2-D kernels run, not weights {weights.shape}")
    if weights.dtype.kind != "f":
        raise UnsupportedModelError(f"only float weights run, not {weights.dtype}")
    if tuple(kernel_shape or kernel) != kernel or group < 1 or len(weights) % group:
        raise ValueError(f"kernel_shape or group={group} does not suit weights {weights.shape}")
    bias = np.zeros(len(weights), weights.dtype) if bias is None else bias
    if bias.shape != weights.shape[:1]:
        raise ValueError(f"a bias of shape {bias.shape} does not suit weights {weights.shape}")
    return Layer(weights, bias, read_slides(kernel, strides, dilations, pads, auto_pad), group)
