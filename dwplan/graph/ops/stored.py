"""Constants that a file stores as integers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from dwplan.spec.arguments import Array


@dataclass(frozen=True, eq=False)
class Stored:
    """A constant's real values, and what they are made of: scale · (integers - zero_point).

    It is rearranged as an array is. The scale and the zero point are scalars, or of its shape.
    """

    real: Array
    integers: Array
    scale: Array
    zero_point: Array

    def moved(self, move: Callable[[Array], Array]) -> Stored:
        """`move` may only rearrange or select elements."""
        shape, parts = self.shape, (self.real, self.integers, self.scale, self.zero_point)
        return Stored(*(move(part) if part.shape == shape else part for part in parts))

    def scaled(self, factors: Array) -> Stored:
        """Times one factor, or one for each index of the first axis."""
        if (factors == 1).all():
            return self
        factors = factors.astype(np.float32).reshape(-1, *[1] * (self.ndim - 1))
        scale = np.broadcast_to(self.scale * factors, self.shape)
        return replace(self, real=self.real * factors, scale=scale)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.real.shape

    @property
    def ndim(self) -> int:
        return self.real.ndim

    @property
    def T(self) -> Stored:
        return self.transpose()

    def transpose(self, *axes: Any) -> Stored:
        return self.moved(lambda part: part.transpose(*axes))

    def reshape(self, *shape: Any) -> Stored:
        return self.moved(lambda part: part.reshape(*shape))

    def ravel(self) -> Stored:
        return self.reshape(-1)

    def __getitem__(self, index: Any) -> Stored:
        return self.moved(lambda part: np.asarray(part[index]))

    def __len__(self) -> int:
        return len(self.real)


Constant: TypeAlias = Array | Stored


def real(constant: Constant) -> Array:
    return constant.real if isinstance(constant, Stored) else constant
