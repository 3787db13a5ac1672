"""Products of two computed tensors. With constant weights, a product is a convolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dwplan.graph.ops import op
from dwplan.graph.ops.op import Op, Tensor, Type, Value
from dwplan.spec.arguments import Array
from dwplan.spec.slots import Shape

_PRODUCTS_PER_CALL = 2**31  # between checks for Ctrl-C


class MatMul(Op):
    """As `np.matmul`."""

    def result_type(self, *inputs: Value) -> Type:
        return op.one_type(inputs)

    def shape(self, a: Tensor, b: Tensor) -> Shape:
        if not a.shape or not b.shape or a.shape[-1] != b.shape[-2:][0]:
            raise ValueError(f"matrices of {a.shape} and {b.shape} do not multiply")
        stack = op.broadcast([a.shape[:-2], b.shape[:-2]])
        return (*stack, *a.shape[-2:-1], *b.shape[1:][-1:])

    def work(self, shape: Shape, *operands: Tensor) -> int:
        return math.prod(shape) * max(operands[0].shape[-1], 1)  # an empty sum is still written

    def evaluate(self, a: Array, b: Array) -> Any:
        shape = self.shape(a, b)
        a, b = map(np.ascontiguousarray, (a, b))  # NumPy's order of sums depends on the strides
        if min(a.ndim, b.ndim) < 2 or self.work(shape, a, b) <= _PRODUCTS_PER_CALL:
            return a @ b
        y = np.empty(shape, a.dtype)
        a, b = (np.broadcast_to(x, (*shape[:-2], *x.shape[-2:])) for x in (a, b))
        # Integers do not go through BLAS, and take a hundred times as long.
        products = _PRODUCTS_PER_CALL // (1 if a.dtype.kind == "f" else 16)
        rows = max(products // math.prod(b.shape[-2:]), 1)
        for index in np.ndindex(shape[:-2]):
            for first in range(0, shape[-2], rows):
                these = slice(first, first + rows)
                np.matmul(a[index][these], b[index], out=y[index][these])
        return y

    def keeps_images_apart(self, batched: Sequence[bool], a: Tensor, b: Tensor) -> bool:
        if len(a.shape) <= 2 and len(b.shape) <= 2:
            return len(a.shape) == 2 and list(batched) == [True, False]
        return op.broadcasts_by_image(batched, [a, b])
