"""Run consecutive layers as one model, which is read again whenever they change."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dwplan.graph.model import Model
from dwplan.torch.layers import PLAIN_TENSORS, can_read, read, state_of
from dwplan.torch.snapshots import Snapshot


class _Reading(NamedTuple):
    """A model, and the state of the layers from which it was read."""

    model: Model
    settings: list[Any]
    snapshot: Snapshot


class Runner:
    """Keeps the model of the layers that it was last given."""

    def __init__(self) -> None:
        self._reading: _Reading | None = None  # replaced whole, so that threads need no lock

    def __call__(self, layers: Sequence[Any], x: Any) -> Tensor | None:
        """The result, or None if the layers must be left to PyTorch."""
        if type(x) not in PLAIN_TENSORS or x.layout is not torch.strided or x.is_nested:
            return None
        if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            raise ValueError("a trace cannot record dwplan's layers: trace the original module")
        model = self._model_of(layers)
        if model is None:
            return None
        weight = layers[0].weight
        if x.ndim == weight.ndim - 1:
            # A normalisation or a PReLU would take its first axis for the batch.
            return _run(model, layers[0], x[None])[0] if len(layers) == 1 else None
        return _run(model, layers[0], x)

    def _model_of(self, layers: Sequence[nn.Module]) -> Model | None:
        settings, tensors = state_of(layers)
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            return None
        reading = self._reading
        if not (reading and reading.settings == settings and reading.snapshot.matches(tensors)):
            self._reading = reading = None  # frees the old weights before new ones are packed
            if not can_read(layers):
                return None
            snapshot = Snapshot(tensors)
            self._reading = reading = _Reading(read(layers), settings, snapshot)
        return reading.model


def _run(model: Model, first: Any, x: Tensor) -> Tensor:
    _check(first.weight, first.groups, x)
    # NumPy allocates the result, because it asks for huge pages and PyTorch does not.
    source = x.detach().resolve_neg().numpy()
    [y] = model._run_arrays([source], channels_last=_is_channels_last(x))
    return torch.from_numpy(y)


def _check(weight: Tensor, groups: int, x: Tensor) -> None:
    if x.requires_grad and torch.is_grad_enabled():
        raise ValueError("the input needs gradients, and dwplan only infers: use torch.no_grad()")
    channels = weight.shape[1] * groups
    if x.ndim != weight.ndim or x.shape[1] != channels:
        raise ValueError(
            f"the input needs {weight.ndim} axes and {channels} channels, not {tuple(x.shape)}"
        )
    if not x.is_cpu or x.dtype != weight.dtype:
        raise TypeError(
            f"the input must be {weight.dtype} on the CPU, as the weights are, "
            f"not {x.dtype} on {x.device}"
        )


def _is_channels_last(x: Tensor) -> bool:
    """Whether PyTorch would give channels last. Where it would not, callers may `view` the result.

    It asks that the axes lie in memory in the order N, H, W, C, though there may be gaps.
    """
    if x.ndim != 4:
        return False
    (_, channels, height, width), (image, channel, row, column) = x.shape, x.stride()
    is_ordered = image >= row * height and row >= column * width and column >= channel * channels
    return is_ordered and 0 < channel < image
