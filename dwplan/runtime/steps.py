"""The three kinds of step in a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from dwplan._kernels import Executor
from dwplan.planner.schedule import Layer
from dwplan.planner.steps.step import LoopStep
from dwplan.spec.arguments import Array
from dwplan.spec.slots import Buffer, Slot


class LayersStep(NamedTuple):
    """One convolution, or several that are fused."""

    executor: Executor
    weights: tuple[Array, ...]
    epilogues: tuple[bytes | None, ...]
    operands: tuple[Slot, ...]  # the input, the output, and the operands of the epilogues
    pool: LoopStep | None = None  # of one image, if the executor pools. Its operands are not used
    computed_weights: bool = False  # one more operand replaces the first layer's packed weights

    @property
    def first_layer(self) -> Layer:
        layer: Layer = self.executor.planned.layers[0]
        return layer

    def with_weights(self, packed: Slot) -> LayersStep:
        """`packed` has one row of the first layer's weights for each image, or one for all."""
        return self._replace(operands=(*self.operands, packed), computed_weights=True)

    @property
    def cycles(self) -> float:
        pool = self.pool.cycles if self.pool else 0
        return (self.executor.cycles_per_image + pool) * self.operands[0].shape[0]


class NumpyStep(NamedTuple):
    """A Python call. It needs the GIL, so it splits a program's parallel region in two."""

    function: Callable[..., object]  # takes an array for each operand
    operands: tuple[Slot, ...]

    def __call__(self, memories: Sequence[Array], starts: Sequence[int]) -> None:
        with np.errstate(all="ignore"):  # as in the loops, arithmetic overflows in silence
            self.function(*[_as_array(slot, memories, starts) for slot in self.operands])


Step: TypeAlias = LayersStep | LoopStep | NumpyStep


def _as_array(slot: Slot, memories: Sequence[Array], starts: Sequence[int]) -> Array:
    buffer, offset, shape, strides, dtype = slot
    if 0 in shape:
        return np.empty(shape, dtype)
    if isinstance(buffer, Buffer):
        offset += starts[buffer.memory] + buffer.start
        buffer = memories[buffer.memory]
    return np.ndarray(shape, dtype, buffer, offset, strides)
