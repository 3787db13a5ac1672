"""Give every tensor a place in one arena, reusing the places of tensors that are no longer needed.

While a program is being made, a tensor is a NumPy view of a placeholder that nothing writes. NumPy
then works out the strides of each slice, transpose and reshape, and `place` turns them into slots.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dwplan.onnx.program import ALIGNMENT, ARENA, Slot, Step
from dwplan.spec.arguments import Array


class Placeholders:
    def __init__(self) -> None:
        self._owners: dict[int, tuple[Array, int]] = {}  # by id: the array, and its memory

    def new(
        self, shape: Sequence[int], dtype: np.dtype[Any], order: Sequence[int], memory: int = ARENA
    ) -> Array:
        """A dense tensor whose axes lie in memory in `order`, from the outermost."""
        owner = np.empty([shape[axis] for axis in order], dtype)
        self._owners[id(owner)] = owner, memory
        return owner.transpose(np.argsort(order)) if order else owner

    def memory_of(self, tensor: object) -> int | None:
        """ARENA or an input's index, or None for a constant."""
        return self._owners.get(_owner_id(tensor), (None, None))[1]

    def place(
        self, steps: Sequence[Step], outputs: Sequence[Array]
    ) -> tuple[list[Step], list[Any], int]:
        """The steps and outputs in terms of slots, and the size of the arena."""
        lifetimes: dict[int, range] = {}
        for time, tensors in enumerate([*(step.arguments for step in steps), outputs]):
            for tensor in tensors:
                if self.memory_of(tensor) == ARENA:
                    key = _owner_id(tensor)
                    lifetimes[key] = range(lifetimes.get(key, [time])[0], time + 1)
        extents = _pack({key: self._owners[key][0].nbytes for key in lifetimes}, lifetimes)

        def slot(tensor: Any) -> Any:
            if (key := _owner_id(tensor)) not in self._owners:
                return tensor
            owner, memory = self._owners[key]
            start = extents[key].start if memory == ARENA else 0
            offset = start + tensor.ctypes.data - owner.ctypes.data if tensor.size else 0
            return Slot(memory, offset, tensor.shape, tensor.strides, tensor.dtype)

        placed = [step._replace(arguments=tuple(map(slot, step.arguments))) for step in steps]
        size = max((extent.stop for extent in extents.values()), default=0)
        return placed, list(map(slot, outputs)), size


def _owner_id(tensor: object) -> int:
    while isinstance(tensor, np.ndarray) and tensor.base is not None:
        tensor = tensor.base
    return id(tensor)


def _pack(sizes: dict[int, int], lifetimes: dict[int, range]) -> dict[int, range]:
    """Largest first, each in the lowest gap among the buffers that are alive along with it."""
    extents: dict[int, range] = {}
    for key in sorted(sizes, key=lambda key: -sizes[key]):
        life, size = lifetimes[key], sizes[key] + -sizes[key] % ALIGNMENT
        taken = [
            extent
            for other, extent in extents.items()
            if lifetimes[other].start < life.stop and life.start < lifetimes[other].stop
        ]
        start = 0
        for extent in sorted(taken, key=lambda extent: extent.start):
            if start + size <= extent.start:
                break
            start = max(start, extent.stop)
        extents[key] = range(start, start + size)
    return extents
