"""Space-to-batch and its inverse, which TensorFlow puts around a convolution to dilate it."""

from __future__ import annotations

from dataclasses import dataclass

from dwplan.graph.ops import op
from dwplan.graph.ops.op import Emitter, Op, Tensor, Value
from dwplan.spec.arguments import Array
from dwplan.spec.slots import Shape, Slot

# From (N, C, H / a, a, W / b, b) to (a, b, N, C, H / a, W / b), and back.
_TO_BATCH, _TO_SPACE = (3, 5, 0, 1, 2, 4), (2, 3, 4, 0, 5, 1)


@dataclass(frozen=True)
class BatchBlocks(Op):
    """Each place in a block of pixels has a copy of the batch."""

    block: tuple[int, int]

    def result_rank(self, *inputs: Value) -> int:
        return 4

    def _splits(self, batched: Shape) -> tuple[Shape, Shape]:
        """Six axes for the tensor of many small images, and six for that of few large ones."""
        (images, channels, height, width), (down, across) = batched, self.block
        batch = images // (down * across)
        return (
            (down, across, batch, channels, height, width),
            (batch, channels, height, down, width, across),
        )

    def _aligned(self, batched: Slot, spatial: Slot) -> tuple[Slot, Slot]:
        small, large = self._splits(batched.shape)
        return batched.split(small), spatial.split(large).transpose(_TO_BATCH)


class SpaceToBatch(BatchBlocks):
    def shape(self, x: Tensor) -> Shape:
        (batch, channels, height, width), (down, across) = x.shape, self.block
        if height % down or width % across:
            raise ValueError(f"blocks of {down}×{across} do not tile {height}×{width} pixels")
        return batch * down * across, channels, height // down, width // across

    def evaluate(self, x: Array) -> Array:
        shape = self.shape(x)
        return x.reshape(self._splits(shape)[1]).transpose(_TO_BATCH).reshape(shape)

    def lower(self, to: Emitter, x: Slot) -> None:
        target, source = self._aligned(to.result(op.channels_last(4)), x)
        to.copy(source, target)


class BatchToSpace(BatchBlocks):
    def shape(self, x: Tensor) -> Shape:
        (images, channels, height, width), (down, across) = x.shape, self.block
        if images % (down * across):
            raise ValueError(f"{images} images do not fill blocks of {down}×{across}")
        return images // (down * across), channels, height * down, width * across

    def evaluate(self, x: Array) -> Array:
        return x.reshape(self._splits(x.shape)[0]).transpose(_TO_SPACE).reshape(self.shape(x))

    def lower(self, to: Emitter, x: Slot) -> None:
        to.copy(*self._aligned(x, to.result(op.channels_last(4))))
