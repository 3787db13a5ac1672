"""What tracing noted about a node's result.

Sizes are read as integers or SymPy expressions, since comparing PyTorch's own symbolic integers
would add guards, and so make Dynamo capture the graph for more sizes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import torch
from torch import Tensor, fx

Size: TypeAlias = Any  # an int, or a SymPy expression of the symbols that the graph is given


def example_of(node: fx.Node) -> Any:
    """A tensor without elements, or a number. Of several results, it is the first."""
    value = node.meta.get("val")
    return value[0] if isinstance(value, (tuple, list)) and value else value


def size_of(number: Any) -> Size:
    if not isinstance(number, torch.SymInt):
        return number
    expression = number.node.expr
    return expression if expression.free_symbols else int(expression)


def shape_of(tensor: Tensor) -> tuple[Size, ...]:
    return tuple(map(size_of, tensor.shape))


def strides_of(tensor: Tensor) -> tuple[Size, ...]:
    return tuple(map(size_of, tensor.stride()))


def symbols_in(sizes: Iterable[Size]) -> set[Any]:
    return {symbol for size in sizes for symbol in getattr(size, "free_symbols", ())}


def memory_order(tensor: Tensor) -> list[int] | None:
    """Its axes, outermost first, unless it has gaps or overlaps."""
    shape, strides = _traced(tensor.shape), _traced(tensor.stride())
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    is_dense = all(
        shape[axis] == 1 or strides[axis] == math.prod(shape[inner] for inner in order[place + 1 :])
        for place, axis in enumerate(order)
    )
    if not is_dense or size_of(tensor.storage_offset()) != 0:
        return None
    # An axis of size 1 could be anywhere. In its own place it is least likely to need a copy.
    longer = (axis for axis in order if shape[axis] > 1)
    return [next(longer) if size > 1 else axis for axis, size in enumerate(shape)]


def _traced(sizes: Iterable[Any]) -> list[int]:
    """As they were in the call that was captured."""
    return [size.node.hint if isinstance(size, torch.SymInt) else size for size in sizes]
