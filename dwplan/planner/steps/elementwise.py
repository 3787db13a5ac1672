"""Plan an elementwise expression. Copies, conversions, transposes and fills are such."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dwplan.planner.sizes import ACCUMULATOR, MOST_INPUTS
from dwplan.planner.steps.compiler import compiled
from dwplan.planner.steps.grid import (
    IN_ORDER,
    LANES,
    VECTOR_BYTES,
    JointAxis,
    are_floats,
    buffer_size,
    chained,
    grid_step,
    in_memory_order,
    joint_axes,
    layouts_of,
    padded,
    share,
)
from dwplan.planner.steps.step import LoopStep
from dwplan.spec.expression import Expression, Operand
from dwplan.spec.slots import Shape, Slot

AT_ONCE = ACCUMULATOR * LANES  # the elements that the interpreter takes at once
TILE = 8192  # elements: of one tensor, or of all together where some go through scratch
TRANSPOSED_LINES = 2 * LANES  # more lines of y at once would evict each other
MOST_WOVEN = 4  # lines that are transposed by interleaving, and not as squares
MOST_UNROLLED = 16  # steps for one expression of more than four axes
# Lines so many bytes apart share a set of the first cache, which cannot hold a square of them.
CACHE_WAY = 4096


def map_steps(expression: Expression, operands: Sequence[Slot], y: Slot) -> list[LoopStep] | None:
    """y = expression(operands), where each operand has y's shape."""
    copies = isinstance(expression, Operand)
    if isinstance(expression, Operand):
        expression, operands = Operand(0), [operands[expression.number]]
    slots = (y, *operands)
    code = compiled(expression, len(operands))
    axes = in_memory_order(joint_axes(slots))
    if code is None or len(operands) > MOST_INPUTS or not are_floats(*slots):
        return None
    if len(axes) > 4:
        return _unrolled(expression, slots, axes)
    in_place = len(axes) == 1 and axes[0][1] == (4,) * len(slots)
    elements = TILE if copies or in_place else TILE // (len(slots) + 1)
    axes = padded(axes, 4, slots)
    across = _transposed_axis(axes, slots)
    if across is not None:
        axes.insert(2, axes.pop(across))
    shape = tuple([size for size, _ in axes])
    tile = _flat_tile(shape, elements) if across is None else _transposing_tile(shape, elements)
    # The longer side of a transpose is taken for the pixels, which threads share out.
    order = (0, 1, 3, 2) if across is not None and shape[3] > shape[2] else IN_ORDER
    y_layout, *layouts = layouts_of(axes, slots)
    buffer = buffer_size(max(math.prod(tile), AT_ONCE))
    job = {
        "layouts": layouts + [y_layout] * (MOST_INPUTS + 1 - len(layouts)),
        "inputs": len(operands),
        "instructions": 0 if copies else len(code.instructions),
        "buffered": shape[2] > MOST_WOVEN and y_layout["strides"][2] % CACHE_WAY == 0,
        "numbers": len(code.numbers),
        "temporaries": code.temporaries,
        "buffer_size": buffer,
    }
    scratch = len(slots) * buffer + len(code.numbers) * VECTOR_BYTES
    scratch += code.temporaries * buffer_size(AT_ONCE)
    cycles = code.cycles + len(slots) + 4 * (across is not None)
    tables = (Slot.of(code.instructions), Slot.of(code.numbers))
    return [grid_step("map", job, (*operands, y, *tables), shape, tile, cycles, scratch, order)]


def _unrolled(
    expression: Expression, slots: Sequence[Slot], axes: list[JointAxis]
) -> list[LoopStep] | None:
    """The grid has four axes, so the shortest of any more are walked by a step for each index."""
    if math.prod(sorted(size for size, _ in axes)[:-4]) > MOST_UNROLLED:
        return None
    shape = tuple([size for size, _ in axes])
    axis, strides = shape.index(min(shape)), zip(*[each for _, each in axes], strict=True)
    slots = [x._replace(shape=shape, strides=own) for x, own in zip(slots, strides, strict=True)]
    parts = [[x.sliced(axis, slice(i, i + 1)) for x in slots] for i in range(shape[axis])]
    return chained(*(map_steps(expression, operands, y) for y, *operands in parts))


def _transposed_axis(axes: list[JointAxis], slots: Sequence[Slot]) -> int | None:
    """The axis along which some input is contiguous, if that input skips along y's innermost."""
    for number, slot in enumerate(slots):
        if abs(axes[3][1][number]) > slot.dtype.itemsize:
            for axis, (size, strides) in enumerate(axes):
                if size > 1 and strides[number] == slot.dtype.itemsize:
                    return axis
    return None


def _flat_tile(shape: Shape, elements: int) -> Shape:
    """Whole lines where they fit, and then as many as fill the accumulator evenly."""
    inner = share(shape[3], elements, AT_ONCE)
    lines, multiple = max(elements // inner, 1), AT_ONCE // math.gcd(inner, AT_ONCE)
    middle = share(shape[2], lines, multiple if multiple <= lines else 1)
    return 1, share(shape[1], lines // middle), middle, inner


def _transposing_tile(shape: Shape, elements: int) -> Shape:
    inner = share(shape[3], elements // min(shape[2], TRANSPOSED_LINES), LANES)
    middle = share(shape[2], max(elements // inner, TRANSPOSED_LINES), LANES)
    return 1, share(shape[1], elements // (inner * middle)), middle, inner
