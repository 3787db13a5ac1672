"""Snapshots of convolutions, and the plans that run consecutive ones on tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import dwplan
from dwplan.spec.activation import ActivationLike
from dwplan.spec.arguments import Array

FLOATS = (torch.float16, torch.float32, torch.float64)
_SHAPES_KEPT = 8


class Affine(NamedTuple):
    """A batch normalisation as a float64 scale and shift per channel."""

    scale: Array
    shift: Array

    @classmethod
    def of(cls, norm: Any) -> Affine:
        scale = (norm.running_var.double() + norm.eps).rsqrt()
        scale = scale if norm.weight is None else norm.weight * scale
        shift = (0.0 if norm.bias is None else norm.bias) - norm.running_mean * scale
        return cls(scale.numpy(), shift.numpy())


class Stage(NamedTuple):
    """A convolution and what has been folded into it."""

    weights: Array
    bias: Array | None
    options: dict[str, Any]
    activation: ActivationLike = None

    @classmethod
    def of(cls, conv: Any) -> Stage:
        names = "groups", "stride", "dilation", "padding", "padding_mode"
        bias = None if conv.bias is None else conv.bias.numpy().copy()
        return cls(conv.weight.numpy().copy(), bias, {name: getattr(conv, name) for name in names})

    @property
    def is_depthwise(self) -> bool:
        return bool(self.weights.shape[1] == 1 and self.options["groups"] > 1)

    def then_affine(self, affine: Affine) -> Stage:
        scale, shift = affine
        bias = shift if self.bias is None else self.bias * scale + shift
        dtype = self.weights.dtype
        return self._replace(
            weights=(self.weights.T * scale).T.astype(dtype), bias=bias.astype(dtype)
        )

    def plan(self, shape: tuple[int, ...], is_channels_last: bool) -> dwplan.Plan:
        axes = "HW" if self.weights.ndim == 4 else "L"
        return dwplan.plan_conv(
            shape,
            self.weights,
            self.bias,
            layout=f"N{axes}C" if is_channels_last else f"NC{axes}",
            weights_layout=f"OI{axes}",
            activation=self.activation,
            **self.options,
        )


class Chain:
    """Consecutive stages as a function of tensors, with plans for the last few input shapes."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = stages
        self._rank = stages[0].weights.ndim
        self._plans: dict[tuple[Any, ...], list[dwplan.Plan]] = {}
        # Turning channels-first input round pays only if a matrix product is then fused.
        self._suits_channels_first = len(stages) == 1 or all(s.is_depthwise for s in stages)

    def __call__(self, x: Tensor) -> Tensor:
        if x.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                "the input needs gradients, and dwplan only infers: use torch.no_grad()"
            )
        if x.ndim == self._rank - 1:
            return self(x[None])[0]
        self._check(x)
        is_channels_last = _is_channels_last(x)
        source = x.detach().resolve_neg().numpy()
        # NumPy allocates the result, because it asks for huge pages and PyTorch does not.
        if self._suits_channels_first and not is_channels_last:
            for plan in self._plans_for(source.shape, is_channels_last=False):
                source = plan.run(source)
            return torch.from_numpy(source)
        to_last = (0, *range(2, self._rank), 1)
        source = source.transpose(to_last)
        [plan] = self._plans_for(source.shape, is_channels_last=True)
        if is_channels_last:
            return torch.from_numpy(plan.run(source).transpose(0, 3, 1, 2))
        _, *sizes, channels = plan.output_shape
        y = np.empty((len(x), channels, *sizes), source.dtype)
        plan.run(source, y.transpose(to_last))
        return torch.from_numpy(y)

    def _check(self, x: Tensor) -> None:
        if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            raise ValueError("a trace cannot record dwplan's layers: trace the original module")
        first = self.stages[0]
        channels = first.weights.shape[1] * first.options["groups"]
        if x.ndim != self._rank or x.shape[1] != channels:
            raise ValueError(
                f"the input needs {self._rank} axes and {channels} channels, not {tuple(x.shape)}"
            )
        if not x.is_cpu or x.dtype not in FLOATS or x.element_size() != first.weights.itemsize:
            raise TypeError(
                f"the input must be {first.weights.dtype} on the CPU, as the weights were when "
                f"they were accelerated, not {x.dtype} on {x.device}"
            )

    def _plans_for(self, shape: tuple[int, ...], is_channels_last: bool) -> list[dwplan.Plan]:
        key = shape[1:], is_channels_last
        if (plans := self._plans.get(key)) is None:
            plans = []
            for stage in self.stages:
                shape = plans[-1].output_shape if plans else (1, *shape[1:])
                plans.append(stage.plan(shape, is_channels_last))
            if is_channels_last and len(plans) > 1:
                plans = [dwplan.fuse(plans)]
            # Replaced and never changed, so that other threads need no lock to read it.
            self._plans = dict([*self._plans.items(), (key, plans)][-_SHAPES_KEPT:])
        return plans


def _is_channels_last(x: Tensor) -> bool:
    """Whether PyTorch would give channels last. Where it would not, callers may `view` the result.

    It asks that the axes lie in memory in the order N, H, W, C, though there may be gaps.
    """
    if x.ndim != 4:
        return False
    (_, channels, height, width), (image, channel, row, column) = x.shape, x.stride()
    is_ordered = image >= row * height and row >= column * width and column >= channel * channels
    return is_ordered and 0 < channel < image
