"""A gate, which scales each channel of each image, and the 1×1 convolution that reads the result.

Scaling the layer's weights gives the same sums, and a large image has more elements than they do.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from dwplan.graph.ops import op
from dwplan.graph.ops.convolution import Convolution
from dwplan.graph.ops.elementwise import Elementwise
from dwplan.graph.ops.op import Emitter, Op, Sized, Tensor, Value
from dwplan.planner.matrix.packing import DensePacking
from dwplan.planner.steps import map_steps
from dwplan.planner.steps.step import LoopStep
from dwplan.runtime.steps import LayersStep
from dwplan.spec.arguments import Array
from dwplan.spec.expression import Operand, apply
from dwplan.spec.slots import Buffer, Shape, Slot

PRODUCT = Elementwise(apply("multiply", Operand(0), Operand(1)))

# Weights are scaled in short lines, and by several steps. In elements of an image:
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
            self.chain.lower_with(partial(_gated, to, gates), to, x.broadcast_to(shape), *others)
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


def _gated(to: Emitter, gates: Slot, step: LayersStep) -> LayersStep:
    """The step with (N, 1, 1, C) gates applied to its first layer."""
    packing = step.first_layer.offer.packing
    if isinstance(packing, DensePacking) and not packing.paired:
        return step.with_weights(_gated_weights(to, packing, Slot.of(step.weights[0]), gates))
    return step._replace(operands=(_product(to, step.operands[0], gates), *step.operands[1:]))


def _product(to: Emitter, x: Slot, gate: Slot) -> Slot:
    shape = op.broadcast([x.shape, gate.shape])
    y = Slot.new(shape, to.dtype, op.order_like([x, gate], len(shape)))
    PRODUCT.lower_into(to, [x, gate], y)
    return y


def _gated_weights(to: Emitter, packing: DensePacking, packed: Slot, gates: Slot) -> Slot:
    """A copy of packed weights for each image, each multiplied by the gate of its input channel."""
    gated = Slot.new((gates.shape[0], packed.size), packed.dtype)
    homes = {_PACKED: packed, _GATE: gates, _GATED: gated}

    def bound(x: Slot) -> Slot:
        if not isinstance(x.buffer, Buffer):
            return x
        home = homes[x.buffer]
        return Slot(home.buffer, home.offset + x.offset, x.shape, x.strides, x.dtype)

    for title, step, size in _gating_steps(packing, packed.size, gates.shape, gates.strides):
        to.emit([step._replace(operands=tuple(map(bound, step.operands)))], title, shape=(size,))
    return gated


@lru_cache(maxsize=256)
def _gating_steps(
    packing: DensePacking, size: int, gates_shape: Shape, gates_strides: Shape
) -> list[tuple[str, LoopStep, int]]:
    """Each with its title and the size of its result. They serve every size of image."""
    (images, *_, depth), (image, *_, channel) = gates_shape, gates_strides
    packed = Slot(_PACKED, 0, (images, size), (0, 4), op.FLOAT32)
    gated = Slot(_GATED, 0, (images, size), (4 * size, 4), op.FLOAT32)
    lanes, steps = packing.lanes_per_output, []
    strides = image, 0, lanes * channel, 0, channel
    gate = Slot(_GATE, 0, (images, 1, depth // lanes, 1, lanes), strides, op.FLOAT32)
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
