"""Tensors in the file's order of axes, (N, H, W, C), or in the graph's, (N, C, H, W).

A transpose is free when it runs, but the passes do not see through one. So an image stays in the
graph's order from layer to layer, and is turned back only for an operator that needs the file's.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.errors import UnsupportedModelError
from dwplan.graph.ops.conversions import Scaling
from dwplan.graph.ops.op import Value, axis_of
from dwplan.graph.ops.views import Transpose, Unsqueeze
from dwplan.spec.arguments import Array

Sizes: TypeAlias = tuple[int | str, ...]  # an axis of any size is a string

TO_IMAGE, TO_PLAIN = (0, 3, 1, 2), (0, 2, 3, 1)


class Result(NamedTuple):
    value: Value
    is_image: bool = False  # its axes are in the graph's order


class Tensor:
    """A tensor of the file. Each order of its axes is made when it is first asked for."""

    scaling: Scaling | None = None

    def __init__(self, g: GraphBuilder, result: Result, declared: Sizes, sizes: Sizes) -> None:
        """`sizes` are the `declared` ones if those are checked, and are otherwise empty."""
        value, self.is_image = result
        # The file declares no axes both for a scalar and for a tensor of unknown rank.
        self.rank = (len(declared) or None) if value.rank is None else value.rank
        self.channels = declared[-1] if declared and isinstance(declared[-1], int) else None
        self.dtype, self.sizes = value.dtype, sizes
        self._g, self._orders = g, {self.is_image: value}

    @property
    def stored(self) -> Tensor:
        """Its elements in the type that the file gives them."""
        return self

    @property
    def value(self) -> Value:
        """In the order that it was made in."""
        return self._orders[self.is_image]

    @property
    def plain(self) -> Value:
        return self._ordered(is_image=False)

    @property
    def image(self) -> Value:
        """Missing axes are added in front, as broadcasting does."""
        return self._ordered(is_image=True)

    @property
    def data(self) -> Array:
        """Of an operand that has to be a constant."""
        if (data := self.plain.data) is None:
            raise UnsupportedModelError("its weights, axes or block sizes are not constants")
        return data

    @property
    def known_rank(self) -> int:
        if self.rank is None:
            raise UnsupportedModelError("nothing says how many axes its input has")
        return self.rank

    def axis(self, axis: int) -> int:
        """Where one of the file's axes is in `value`."""
        return moved_axis(axis, self.is_image)

    def like(self, value: Value) -> Result:
        """A result whose axes are in the order of `value`'s."""
        return Result(value, self.is_image)

    def _ordered(self, is_image: bool) -> Value:
        if is_image not in self._orders:
            self._orders[is_image] = self._turned()
        return self._orders[is_image]

    def _turned(self) -> Value:
        """In the order that it was not made in."""
        g, value = self._g, self.value
        if self.is_image:
            return g.add(Transpose(TO_PLAIN), value)
        if self.rank is not None and self.rank < 4:
            value = g.add(Unsqueeze(), value, g.constant(range(4 - self.rank), np.int64))
        return g.add(Transpose(TO_IMAGE), value)


class QuantizedTensor(Tensor):
    """The real values that 8-bit integers stand for, so that translations see only floats."""

    scaling: Scaling

    def __init__(
        self, g: GraphBuilder, result: Result, declared: Sizes, sizes: Sizes, scaling: Scaling
    ) -> None:
        self._stored, self.scaling = Tensor(g, result, declared, sizes), scaling
        real = self._stored.like(g.dequantize(result.value, *scaling))
        super().__init__(g, real, declared, sizes)

    @property
    def stored(self) -> Tensor:
        return self._stored

    def _turned(self) -> Value:
        if self.scaling.axis is not None:
            return super()._turned()
        # The integers are turned, so that nothing stands between an operator and its Dequantize.
        return self._g.dequantize(self._stored._ordered(not self.is_image), *self.scaling)


def moved_axis(axis: int, is_image: bool) -> int:
    return TO_PLAIN[axis_of(axis, 4)] if is_image else axis


def in_one_order(tensors: Sequence[Tensor]) -> tuple[list[Value], bool]:
    """Their values, as images if any of them is one, and whether they are."""
    are_images = any(x.is_image for x in tensors) and all(x.rank in range(5) for x in tensors)
    return [x.image if are_images else x.plain for x in tensors], are_images
