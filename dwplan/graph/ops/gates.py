"""A gate, which scales each channel of each image, and the 1×1 convolution that reads the result.

Scaling the layer's weights gives the same sums, and a large image has more elements than they do.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, cast

from dwplan.graph.ops import op
from dwplan.graph.ops.convolution import Convolution
from dwplan.graph.ops.elementwise import Elementwise
from dwplan.graph.ops.op import Emitter, Op, Sized, Tensor, Value
from dwplan.planner.matrix.packing import DensePacking
from dwplan.planner.steps import map_steps
from dwplan.planner.steps.step import LoopStep
from dwplan.runtime.steps import LayersStep, Step
from dwplan.spec.arguments import Array
from dwplan.spec.expression import Operand, apply
from dwplan.spec.slots import Buffer, Shape, Slot

PRODUCT = Elementwise(apply("multiply", Operand(0), Operand(1)))

# Weights are scaled in short lines, and by several steps for each image. In elements of an image:
_COST_OF_A_WEIGHT = 2
_COST_OF_THE_STEPS = 4096

# What cached steps name, in place of the buffers of a program.
_PACKED, _GATE, _GATED = Buffer(0), Buffer(0), Buffer(0)


@dataclass(frozen=True, eq=False)
class GatedConvolution(Op):
    """The node's inputs are a tensor, its gate, and the operands of the chain's epilogues."""

    chain: Convolution  # whose first layer is 1×1, of one group and stride 1

    def result_rank(self, *inputs: Value) -> int | None:
        return self.chain.result_rank(*inputs)

    def shape(self, x: Tensor, gate: Tensor, *others: Tensor) -> Shape:
        return self.chain.shape(Sized(PRODUCT.shape(x, gate)), *others)

    def work(self, shape: Shape, *operands: Tensor) -> int:
        return self.chain.work(shape)

    def evaluate(self, x: Array, gate: Array, *others: Array) -> Array:
        return self.chain.evaluate(PRODUCT.evaluate(x, gate), *others)

    def lower(self, to: Emitter, x: Slot, gate: Slot, *others: Slot) -> None:
        shape = op.broadcast([x.shape, gate.shape])
        if 0 in shape or 0 in to.shape or any(0 in other.shape for other in others):
            Op.lower(self, to, x, gate, *others)
        elif self._suits_weights(x, gate):
            gates = op.as_images(gate.broadcast_to((shape[0], *gate.shape[1:])))
            self.chain.lower(cast("Emitter", _Gating(to, gates)), x.broadcast_to(shape), *others)
        else:
            self.chain.lower(to, _product(to, x, gate), *others)

    def _suits_weights(self, x: Slot, gate: Slot) -> bool:
        """The answer changes the rounding, so it must not depend on the batch."""
        layer = self.chain.filters[0]
        return (
            x.dtype == gate.dtype == layer.dtype == op.FLOAT32
            and gate.shape[1:] == (layer.channels, *(1,) * len(layer.slides))
            and x.shape[1:2] == gate.shape[1:2]
            and x.ndim == gate.ndim
            and layer.shape(x.shape)[2:] == x.shape[2:]  # a NaN gate must not reach any padding
            and (math.prod(x.shape[2:]) - _COST_OF_A_WEIGHT * layer.out_channels) * layer.channels
            >= _COST_OF_THE_STEPS
        )

    def keeps_images_apart(self, batched: Sequence[bool], *operands: Tensor) -> bool:
        product, flags = Sized(PRODUCT.shape(*operands[:2])), (any(batched[:2]), *batched[2:])
        is_apart = op.broadcasts_by_image(batched[:2], operands[:2]) or not flags[0]
        return is_apart and self.chain.keeps_images_apart(flags, product, *operands[2:])


class _Gating:
    """An `Emitter` that applies (N, 1, 1, C) gates to the first layers that it is given."""

    def __init__(self, to: Emitter, gates: Slot) -> None:
        self._to, self._gates, self._is_applied = to, gates, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._to, name)

    def is_whole_model(self) -> bool:
        return False  # which keeps the step's operands channels-last, as the gates are

    def emit(self, steps: Sequence[Step], *titles: object, shape: Shape | None = None) -> None:
        for step in steps:
            if self._is_applied or not isinstance(step, LayersStep):
                self._to.emit([step], *titles, shape=shape)
                continue
            self._is_applied = True
            packing = step.executor.planned.layers[0].offer.packing
            if not isinstance(packing, DensePacking) or packing.paired:
                x = _product(self._to, step.operands[0], self._gates)
                step = step._replace(operands=(x, *step.operands[1:]))
                self._to.emit([step], *titles, shape=shape)
                continue
            for image in range(self._gates.shape[0]):
                gate, *operands = (
                    each.sliced(0, slice(image, image + 1))
                    for each in (self._gates, *step.operands)
                )
                weights = _gated_weights(self._to, packing, Slot.of(step.weights[0]), gate)
                gated = step._replace(operands=(*operands, weights), computed_weights=True)
                self._to.emit([gated], *titles, shape=(1, *(shape or self._to.shape)[1:]))


def _product(to: Emitter, x: Slot, gate: Slot) -> Slot:
    shape = op.broadcast([x.shape, gate.shape])
    y = Slot.new(shape, to.dtype, op.order_like([x, gate], len(shape)))
    PRODUCT.lower_into(to, [x, gate], y)
    return y


def _gated_weights(to: Emitter, packing: DensePacking, packed: Slot, gate: Slot) -> Slot:
    """A copy of packed weights in which each is multiplied by the gate of its input channel."""
    gated = Slot.new(packed.shape, packed.dtype)
    homes = {_PACKED: packed, _GATE: gate, _GATED: gated}

    def bound(x: Slot) -> Slot:
        if not isinstance(x.buffer, Buffer):
            return x
        home = homes[x.buffer]
        return Slot(home.buffer, home.offset + x.offset, x.shape, x.strides, x.dtype)

    for title, step, size in _gating_steps(packing, packed.size, gate.size, gate.strides[-1]):
        to.emit([step._replace(operands=tuple(map(bound, step.operands)))], title, shape=(size,))
    return gated


@lru_cache(maxsize=256)
def _gating_steps(
    packing: DensePacking, size: int, depth: int, gate_stride: int
) -> list[tuple[str, LoopStep, int]]:
    """Each with its title and the size of its result. They serve every size of image."""
    packed, gated = (Slot(each, 0, (size,), (4,), op.FLOAT32) for each in (_PACKED, _GATED))
    lanes, steps = packing.lanes_per_output, []
    strides = lanes * gate_stride, 0, gate_stride
    gate = Slot(_GATE, 0, (depth // lanes, 1, lanes), strides, op.FLOAT32)
    for (biases, weights), (new_biases, new_weights) in zip(
        packing.views(packed, depth), packing.views(gated, depth), strict=True
    ):
        factors = [weights, gate.broadcast_to(weights.shape)]
        copies = map_steps(Operand(0), [biases], new_biases)
        products = map_steps(PRODUCT.expression, factors, new_weights)
        assert copies and products
        steps += [("copy biases", step, biases.size) for step in copies]
        steps += [("multiply weights by gate", step, weights.size) for step in products]
    return steps
