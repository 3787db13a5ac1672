"""Products of two computed tensors. With constant weights, a product is a convolution.

A stack of float products is one pointwise layer. Each matrix of the second operand is packed as
the weights of one image, whose pixels are the rows that it multiplies.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dwplan.cpu.epilogues import RESIDUAL, epilogue_of
from dwplan.graph.ops import op
from dwplan.graph.ops.convolution import Filter
from dwplan.graph.ops.op import Emitter, Op, Sized, Tensor, Type, Value
from dwplan.planner.matrix.packing import DensePacking
from dwplan.planner.matrix.panels import FEWEST_PIXELS
from dwplan.planner.steps import map_steps
from dwplan.planner.views import ceil_div
from dwplan.plans.weights import ComputedWeights
from dwplan.runtime.layers import BoundEpilogue, Chains
from dwplan.spec.activation import IDENTITY
from dwplan.spec.arguments import Array
from dwplan.spec.expression import Operand
from dwplan.spec.slots import Shape, Slot

_PRODUCTS_PER_CALL = 2**27  # between checks for Ctrl-C
_SPARE_BYTES = 2**22  # that padding or repeating an operand may take, however small it is
_LONGEST_SUM = 2**11  # terms that are never split
_PACKED_IN_ANY_SLICE = 2**14  # elements
_PLAIN = BoundEpilogue(epilogue_of(IDENTITY))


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
        """By `einsum`, since `matmul` would start the threads of BLAS."""
        shape = self.shape(a, b)
        a, b = np.atleast_2d(a), b[:, None] if b.ndim == 1 else b
        a, b = map(np.ascontiguousarray, (a, b))  # NumPy's order of sums depends on the strides
        y = np.empty(self.shape(a, b), a.dtype)
        if self.work(shape, a, b) <= _PRODUCTS_PER_CALL:
            return np.einsum("...ik,...kj->...ij", a, b, out=y).reshape(shape)
        a, b = (np.broadcast_to(x, (*y.shape[:-2], *x.shape[-2:])) for x in (a, b))
        rows = max(_PRODUCTS_PER_CALL // max(math.prod(b.shape[-2:]), 1), 1)
        for index in np.ndindex(y.shape[:-2]):
            for these in _pieces(y.shape[-2], rows):
                np.einsum("ik,kj->ij", a[index][these], b[index], out=y[index][these])
        return y.reshape(shape)

    def lower(self, to: Emitter, a: Slot, b: Slot) -> None:
        if to.dtype.kind != "f" or 0 in to.shape:
            Op.lower(self, to, a, b)
            return
        rank = max(a.ndim, b.ndim, 2)
        a = _viewed(a, (1,) * (rank - a.ndim) + a.shape)
        b = _viewed(b, (*(1,) * rank, *b.shape, *(1,) * (b.ndim == 1))[-rank:])
        shape = self.shape(Sized(a.shape), Sized(b.shape))
        y = to.result(range(len(to.shape)), lambda y: _is_dense(y) and y.dtype == to.dtype)
        _lower_stack(to, a, b, _viewed(y, shape))

    def keeps_images_apart(self, batched: Sequence[bool], a: Tensor, b: Tensor) -> bool:
        # Each slice of a batch would pack all of a shared `b`, for the sake of a few rows.
        is_large = math.prod(b.shape) > _PACKED_IN_ANY_SLICE
        if is_large and not batched[1] and math.prod(a.shape[1:-1]) < FEWEST_PIXELS:
            return False
        if len(a.shape) <= 2 and len(b.shape) <= 2:
            return len(a.shape) == 2 and list(batched) == [True, False]
        return op.broadcasts_by_image(batched, [a, b])


def _lower_stack(to: Emitter, a: Slot, b: Slot, y: Slot) -> None:
    """The three have one rank, and `a` and `b` broadcast along all but their last two axes."""
    *stack, rows, columns = range(y.ndim)
    own = [axis for axis in stack if b.shape[axis] > 1]
    shared = [axis for axis in stack if b.shape[axis] == 1]
    repeated = a.broadcast_to((*y.shape[:-1], a.shape[-1]))
    order = *own, *shared, rows, columns
    x, matrices, result = (each.transpose(order) for each in (repeated, b, y))
    count, height = (math.prod(y.shape[axis] for axis in axes) for axes in (own, shared))
    shape = count, height, *a.shape[-2:]

    # A layer has one stride between images, so `a` may have to be written out with its repeats.
    is_large = (x.size - a.size) * x.dtype.itemsize > _SPARE_BYTES
    if is_large and len(own) > 1 and not x.reshaped(shape):
        axis = min(own, key=lambda axis: y.shape[axis])
        for one in _pieces(y.shape[axis], 1):
            _lower_stack(to, *(t.sliced(axis, one) if t.shape[axis] > 1 else t for t in (a, b, y)))
        return

    x = _reshaped(to, x, shape, range(x.ndim))
    b = _reshaped(to, matrices, (count, *b.shape[-2:]), _stack_first(b))
    shape = *shape[:-1], y.shape[-1]
    if images := result.reshaped(shape):
        _lower_sums(to, x, b, images)
    else:
        images = Slot.new(shape, y.dtype)
        _lower_sums(to, x, b, images)
        to.copy(_viewed(images, result.shape), result)


def _lower_sums(to: Emitter, x: Slot, b: Slot, y: Slot) -> None:
    """Long sums go in pieces, which keeps them accurate and the packed weights small."""
    depth, total = x.shape[-1], None
    for terms in _pieces(depth, max(_LONGEST_SUM, 16 * math.isqrt(depth))):
        before, total = total, y if terms.stop >= depth else Slot.new(y.shape, y.dtype)
        _lower_layer(to, x.sliced(3, terms), b.sliced(1, terms), before, total)


def _lower_layer(to: Emitter, x: Slot, b: Slot, addend: Slot | None, y: Slot) -> None:
    """y = x · b + addend, where `b` is (image, input, output) and the others are (N, H, W, C)."""
    count, depth, outputs = b.shape
    layer = Filter(ComputedWeights((outputs, depth, 1, 1), y.dtype), y.dtype, depth, outputs, 1, ())
    if x.dtype != y.dtype:
        x, narrow = Slot.new(x.shape, y.dtype), x
        to.copy(narrow, x)
    epilogue = BoundEpilogue(epilogue_of(IDENTITY, RESIDUAL, 1), [addend]) if addend else _PLAIN
    (step,) = Chains("pointwise").steps((layer,), x, y, "NHWC", [epilogue], None, to.has_one_size)
    packing = step.first_layer.offer.packing
    assert isinstance(packing, DensePacking)
    # Narrow matrices are padded to whole vectors, so a large stack of them goes in parts.
    size, room = packing.size(outputs), max(2 * b.size, _SPARE_BYTES // y.dtype.itemsize)
    for images in _pieces(count, max(room // size, 1)):
        matrices, *operands = (each.sliced(0, images) for each in (b, *step.operands))
        packed = Slot.new((matrices.shape[0], size), y.dtype)
        for source, target in packing.copies(matrices, packed):
            if copy := map_steps(Operand(0), [source], target):
                to.emit(copy, "pack weights", shape=(target.size,))
            else:
                to.copy(source, target)
        to.emit([step._replace(operands=tuple(operands)).with_weights(packed)])


def _pieces(size: int, most: int) -> list[slice]:
    """Near-equal ones."""
    length = ceil_div(size, ceil_div(size, most))
    return [slice(first, first + length) for first in range(0, size, length)]


def _viewed(x: Slot, shape: Shape) -> Slot:
    view = x.reshaped(shape)
    assert view
    return view


def _reshaped(to: Emitter, x: Slot, shape: Shape, order: Sequence[int]) -> Slot:
    """A view, or else a copy with its axes in that order."""
    if view := x.reshaped(shape):
        return view
    to.copy(x, copy := Slot.new(x.shape, to.dtype, order))
    return _viewed(copy, shape)


def _stack_first(x: Slot) -> Sequence[int]:
    """An order in which each matrix is dense, and is not transposed."""
    *stack, rows, columns = range(x.ndim)
    return *stack, *sorted((rows, columns), key=lambda axis: -abs(x.strides[axis]))


def _is_dense(x: Slot) -> bool:
    flat = x.reshaped((x.size,))
    return flat is not None and flat.strides == (x.dtype.itemsize,)
