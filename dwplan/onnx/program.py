"""A model for one input shape: a flat list of calls over one block of memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dwplan.onnx.errors import blaming
from dwplan.spec.arguments import Array

ALIGNMENT = 64  # bytes; no vector load straddles a cache line
ARENA = -1


class Slot(NamedTuple):
    """A strided view of the arena, or of one of the caller's inputs."""

    memory: int  # ARENA, or the index of an input
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]


class Step(NamedTuple):
    function: Callable[..., object]
    arguments: tuple[Any, ...]  # slots, and values that are passed as they are
    takes_threads: bool = False
    culprit: str = ""  # what to blame if it fails


class _Workspace(NamedTuple):
    """An arena, and all that can be bound to it ahead of a run. One run uses it at a time."""

    arena: Array
    calls: list[Callable[[], object]]
    n_threads: int | None


class Program:
    def __init__(
        self,
        steps: Sequence[Step],
        outputs: Sequence[Slot | Array],
        arena_size: int,
        report: Sequence[tuple[str, ...]],
    ) -> None:
        self.steps = steps
        self.arena_size = arena_size
        self.report = report  # rows of what is computed, what runs it, and the shape of the result
        self._outputs = outputs
        self._input_readers = [
            index for index, step in enumerate(steps) if any(map(_is_input, step.arguments))
        ]
        self._idle: list[tuple[_Workspace, list[Any]]] = []

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array], n_threads: int | None) -> None:
        """Read contiguous `inputs` in place, and copy the results to `outputs`."""
        try:
            workspace, results = self._idle.pop()
        except IndexError:
            workspace, results = self._bind(_aligned_bytes(self.arena_size), n_threads)
        if workspace.n_threads != n_threads:
            workspace, results = self._bind(workspace.arena, n_threads)
        memories = [*inputs, workspace.arena]
        calls = workspace.calls.copy()
        for index in self._input_readers:
            calls[index] = _bind_step(self.steps[index], memories, n_threads)
        with np.errstate(all="ignore"):  # ONNX's arithmetic overflows to infinity in silence
            for index, call in enumerate(calls):
                try:
                    call()
                except Exception:
                    with blaming(self.steps[index].culprit):
                        raise
        for output, result in zip(outputs, results, strict=True):
            output[...] = result
        self._idle.append((workspace, results))

    def _bind(self, arena: Array, n_threads: int | None) -> tuple[_Workspace, list[Any]]:
        calls = [
            _unbound if index in self._input_readers else _bind_step(step, [arena], n_threads)
            for index, step in enumerate(self.steps)
        ]
        return _Workspace(arena, calls, n_threads), [_view(slot, [arena]) for slot in self._outputs]


def _unbound() -> None:
    raise AssertionError("a step that reads an input is bound in each run")


def _is_input(argument: object) -> bool:
    return isinstance(argument, Slot) and argument.memory != ARENA


def _view(slot: object, memories: Sequence[Array]) -> Any:
    if not isinstance(slot, Slot):
        return slot
    return np.ndarray(slot.shape, slot.dtype, memories[slot.memory], slot.offset, slot.strides)


def _bind_step(step: Step, memories: Sequence[Array], n_threads: int | None) -> Callable[[], Any]:
    arguments = [_view(argument, memories) for argument in step.arguments]
    if step.takes_threads:
        return partial(step.function, *arguments, n_threads=n_threads)
    return partial(step.function, *arguments)


def _aligned_bytes(size: int) -> Array:
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size]
