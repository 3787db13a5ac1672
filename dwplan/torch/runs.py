"""Run consecutive layers as one model, which is read again whenever they change."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dwplan.graph.model import Model
from dwplan.torch.guards import Guard
from dwplan.torch.layers import can_read, channels_of, is_dense_float, read, state_of
from dwplan.torch.snapshots import Snapshot


class _Reading(NamedTuple):
    """A model, what it takes, and the state of the layers from which it was read."""

    model: Model
    rank: int
    channels: int
    dtype: torch.dtype
    guard: Guard
    settings: list[Any]
    tensors: list[Tensor]
    snapshot: Snapshot


class Run:
    """A convolution and the layers after it, for as long as they pass `are_fit`."""

    def __init__(self, layers: Sequence[Any], are_fit: Callable[[Sequence[Any]], bool]) -> None:
        self.layers, self._are_fit = layers, are_fit
        self._reading: _Reading | None = None  # replaced whole, so that threads need no lock

    def __call__(self, x: Any) -> Tensor | None:
        """The result, or None if the layers must be called instead."""
        if not is_dense_float(x):
            return None
        if torch._C._is_tracing():
            raise ValueError("a trace cannot record dwplan's layers: trace the original module")
        reading = self._reading
        if not (reading and reading.guard.holds() and reading.snapshot.matches(reading.tensors)):
            del reading  # so that its weights can be freed
            if not (reading := self._read_again()):
                return None
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in reading.tensors):
            return None
        if x.ndim == reading.rank - 1:
            # A normalisation or a PReLU would take its first axis for the batch.
            return _run(reading, x[None])[0] if len(self.layers) == 1 else None
        return _run(reading, x)

    def _read_again(self) -> _Reading | None:
        """The model is kept if the layers have only been given equal values."""
        guard, layers, old = Guard(self.layers), self.layers, self._reading
        if not self._are_fit(layers):
            return None
        settings, tensors = state_of(layers)
        if old and old.settings == settings and old.snapshot.matches(tensors):
            reading = self._reading = old._replace(guard=guard, tensors=tensors)
            return reading
        self._reading = old = None  # frees the old weights before new ones are packed
        if not can_read(layers):
            return None
        snapshot, weight = Snapshot(tensors), layers[0].weight
        takes = weight.ndim, channels_of(layers[0])[0], weight.dtype
        reading = self._reading = _Reading(read(layers), *takes, guard, settings, tensors, snapshot)
        return reading


def _run(reading: _Reading, x: Tensor) -> Tensor:
    model, rank, channels, dtype = reading[:4]
    if x.requires_grad and torch.is_grad_enabled():
        raise ValueError("the input needs gradients, and dwplan only infers: use torch.no_grad()")
    if x.dtype != dtype:
        raise TypeError(f"the input must be {dtype}, as the weights are, not {x.dtype}")
    source = x.numpy(force=True) if x.requires_grad or x.is_neg() else x.numpy()
    if source.ndim != rank or source.shape[1] != channels:
        raise ValueError(f"the input needs {rank} axes and {channels} channels, not {source.shape}")
    # NumPy allocates the result, because it asks for huge pages and PyTorch does not.
    [y] = model._run_arrays([source], rank == 4 and _is_channels_last(source.shape, x.stride()))
    return torch.from_numpy(y)


def _is_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether PyTorch would give channels last. Where it would not, callers may `view` the result.

    It asks that the axes lie in memory in the order N, H, W, C, though there may be gaps.
    """
    (_, channels, height, width), (image, channel, row, column) = shape, strides
    is_ordered = image >= row * height and row >= column * width and column >= channel * channels
    return is_ordered and 0 < channel < image
