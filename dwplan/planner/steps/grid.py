"""The grid of four axes that every loop walks, as in _loops/steps/parts.pxi."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dwplan.planner.job import ENUMERATIONS
from dwplan.planner.steps.step import LoopStep
from dwplan.planner.views import ceil_div
from dwplan.spec.quantization import QUANTIZED_TYPES
from dwplan.spec.slots import Shape, Slot

FLOAT16, FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)
KINDS = {dtype: ENUMERATIONS["Kind"][dtype.name] for dtype in (FLOAT16, FLOAT32, *QUANTIZED_TYPES)}
# Steps are planned for the widest vectors. Narrower ones divide these sizes.
LANES = 16
VECTOR_BYTES = 64
IN_ORDER = (0, 1, 2, 3)

JointAxis: TypeAlias = tuple[int, Shape]  # its size, and the stride of each of several tensors


def are_floats(*slots: Slot) -> bool:
    return {slot.dtype for slot in slots} <= {FLOAT16, FLOAT32}


def are_bytes(*slots: Slot) -> bool:
    return all(slot.dtype in QUANTIZED_TYPES for slot in slots)


def joint_axes(slots: Sequence[Slot]) -> list[JointAxis]:
    """The axes, with the sizes of the first tensor."""
    strides = zip(*[slot.strides for slot in slots], strict=True)
    return list(zip(slots[0].shape, strides, strict=True))


def merged(axes: Iterable[JointAxis]) -> list[JointAxis]:
    """The same walk in the fewest axes."""
    kept: list[JointAxis] = []
    for size, strides in axes:
        if size > 1:
            if kept and kept[-1][1] == tuple([size * stride for stride in strides]):
                size *= kept.pop()[0]
            kept.append((size, strides))
    return kept


def in_memory_order(axes: Iterable[JointAxis]) -> list[JointAxis]:
    """Sorted by the first tensor's strides, outermost first, and merged."""
    return merged(sorted(axes, key=lambda axis: -abs(axis[1][0])))


def padded(axes: list[JointAxis], count: int, slots: Sequence[Slot]) -> list[JointAxis]:
    """With axes of one element in front. Their strides say that elements are adjacent."""
    return [(1, tuple([slot.dtype.itemsize for slot in slots]))] * (count - len(axes)) + axes


def layouts_of(axes: Sequence[JointAxis], slots: Sequence[Slot]) -> list[dict[str, Any]]:
    each = zip(*[strides for _, strides in axes], strict=True)
    return [
        {"strides": strides, "kind": KINDS[slot.dtype], "zero": 0}
        for strides, slot in zip(each, slots, strict=True)
    ]


def layout_of(image: Slot, zero_point: int = 0) -> dict[str, Any]:
    """For a tensor whose own four axes are the grid's. A lone channel counts as adjacent."""
    size = image.dtype.itemsize
    strides = image.strides if image.shape[3] > 1 else (*image.strides[:3], size)
    return {"strides": strides, "kind": KINDS[image.dtype], "zero": zero_point}


def has_lines(layout: dict[str, Any]) -> bool:
    """Whether loops work on the tensor in place, with no copy in scratch."""
    return (layout["kind"], layout["strides"][3]) == (KINDS[FLOAT32], FLOAT32.itemsize)


def dense_like(x: Slot, shape: Shape | None = None, dtype: np.dtype[Any] = FLOAT32) -> Slot:
    """A new tensor whose axes lie in memory in the order of x's."""
    order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
    return Slot.new(shape or x.shape, dtype, order)


def buffer_size(reals: int) -> int:
    """The bytes of the whole vectors that hold them."""
    return ceil_div(reals, LANES) * VECTOR_BYTES


def share(size: int, most: int, multiple: int = 1) -> int:
    """The length of near-equal pieces of about `most` or less, of which there is at least one."""
    if size <= most:
        return size
    pieces = ceil_div(size, max(most, 1))
    return min(ceil_div(size, pieces * multiple) * multiple, size)


def grid_step(
    loop: str,
    job: dict[str, Any],
    operands: tuple[Slot, ...],
    shape: Shape,
    tile: Shape,
    cycles: float,
    scratch_size: int,
    order: Shape = IN_ORDER,
) -> LoopStep:
    """`cycles` is for one vector of the grid."""
    job["grid"] = {"shape": shape, "tile": tile, "order": order}
    tiles = 1
    for size, length in zip(shape, tile, strict=True):
        tiles *= ceil_div(size, length)
        cycles *= size
    return LoopStep(loop, job, operands, tiles, cycles / LANES, scratch_size)


def chained(*plans: list[LoopStep] | None) -> list[LoopStep] | None:
    """Their steps one after another, unless one of them has declined."""
    return None if None in plans else [step for plan in plans for step in plan or ()]
