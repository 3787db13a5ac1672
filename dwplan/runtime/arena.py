"""One block of memory for all the tensors of a run, in which each reuses the space of others."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import islice

import numpy as np

from dwplan.planner.packing import aligned_empty
from dwplan.planner.target import CACHE_LINE
from dwplan.runtime.steps import Step
from dwplan.spec.arguments import Array
from dwplan.spec.slots import Buffer

_GAPS_TRIED = 32  # for each buffer, so that placing takes linear time in any graph
_LARGEST_ARENA = 2**52  # bytes


def place_buffers(steps: Sequence[Step], ports: Collection[object]) -> int:
    """Give a start to each buffer that is not among `ports`, and return the arena's size."""
    last_uses = {
        slot.buffer: index
        for index, step in enumerate(steps)
        for slot in step.operands
        if type(slot.buffer) is Buffer and slot.buffer not in ports
    }
    starting: list[list[Buffer]] = [[] for _ in steps]
    ending: list[list[Buffer]] = [[] for _ in steps]
    for index, step in enumerate(steps):
        for slot in step.operands:
            if type(slot.buffer) is Buffer and slot.buffer in last_uses:
                starting[index].append(slot.buffer)
                ending[last_uses.pop(slot.buffer)].append(slot.buffer)
    space = _Space()
    for born, dead in zip(starting, ending, strict=True):
        for buffer in born:
            buffer.memory, buffer.start = 0, space.take(buffer.size + -buffer.size % CACHE_LINE)
        for buffer in dead:
            space.free(buffer.start, buffer.start + buffer.size + -buffer.size % CACHE_LINE)
    if space.size > _LARGEST_ARENA:
        raise MemoryError(f"the model's tensors would take {space.size:.3g} bytes")
    return space.size


class _Space:
    """The gaps in an arena that grows when none fits."""

    def __init__(self) -> None:
        self.size = 0
        self._ends: dict[int, int] = {}  # by start, the latest freed last
        self._starts: dict[int, int] = {}  # by end

    def take(self, size: int) -> int:
        """The start of the tightest recent gap, whose lines are likely to be in cache."""
        recent = islice(reversed(self._ends.items()), _GAPS_TRIED)
        fitting = [(end - start, start) for start, end in recent if end - start >= size]
        start = min(fitting)[1] if fitting else self._starts.get(self.size, self.size)
        end = self._ends.pop(start, start)
        self._starts.pop(end, None)
        self.free(start + size, end)
        self.size = max(self.size, start + size)
        return start

    def free(self, start: int, end: int) -> None:
        if start >= end:
            return
        if start in self._starts:
            start = self._starts.pop(start)
            del self._ends[start]
        if end in self._ends:
            end = self._ends.pop(end)
        self._ends[start], self._starts[end] = end, start


class Arenas:
    """A model's arenas: one for each run that has overlapped another, whatever their sizes."""

    def __init__(self) -> None:
        self._idle: list[Array] = []

    def take(self, size: int) -> Array:
        try:
            arena = self._idle.pop()
        except IndexError:
            pass
        else:
            if len(arena) >= size:
                return arena
            del arena  # before its successor is made
        return aligned_empty(size, np.dtype(np.uint8))

    def give_back(self, arena: Array) -> None:
        self._idle.append(arena)
