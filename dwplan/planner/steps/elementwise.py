"""Plan an elementwise expression. Copies, conversions, transposes and fills are such."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dwplan.planner.job import Opcode
from dwplan.planner.sizes import ACCUMULATOR, MOST_INPUTS
from dwplan.planner.steps.compiler import compiled
from dwplan.planner.steps.conversions import AS_STORED, without_conversions
from dwplan.planner.steps.grid import (
    IN_ORDER,
    KINDS,
    LANES,
    VECTOR_BYTES,
    JointAxis,
    are_bytes,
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
from dwplan.planner.views import ceil_div
from dwplan.spec.arguments import Array
from dwplan.spec.expression import Expression, Operand, terms
from dwplan.spec.slots import Shape, Slot

AT_ONCE = ACCUMULATOR * LANES  # the elements that the interpreter takes at once
TILE = 8192  # elements: of one tensor, or of all together where some go through scratch
TRANSPOSED_LINES = 2 * LANES  # more lines of y at once would evict each other
MOST_WOVEN = 4  # lines that are transposed by interleaving, and not as squares
MOST_UNROLLED = 16  # steps for one expression of more than four axes
# Lines so many bytes apart share a set of the first cache, which cannot hold a square of them.
CACHE_WAY = 4096


def map_steps(expression: Expression, operands: Sequence[Slot], y: Slot) -> list[LoopStep] | None:
    """y = expression(operands), where each operand has y's shape.

    An 8-bit operand is read as its stored integer. An 8-bit y is rounded half to even and
    saturated, and NaN gives 0: unlike NumPy's, it never wraps or truncates. With
    any such tensor no multiply-add is fused, so arithmetic has the bits of NumPy's float32.
    `quantized` and `dequantized` of spec/expression.py spell the conversions.
    """
    if isinstance(expression, Operand):
        expression, operands = Operand(0), [operands[expression.number]]
    elif isinstance(expression, float) and are_bytes(y) and not math.isnan(expression):
        limits = np.iinfo(y.dtype)
        value = np.array(np.rint(np.float32(expression)).clip(limits.min, limits.max), y.dtype)
        expression, operands = Operand(0), [Slot.of(value).broadcast_to(y.shape)]
    return _steps(expression, operands, y, None)


def table_steps(table: Array, x: Slot, y: Slot) -> list[LoopStep] | None:
    """y = table[x.view(uint8)], for 8-bit tensors of one shape and 256 entries of y's type."""
    assert are_bytes(x, y)
    assert (table.shape, table.dtype) == ((256,), y.dtype)
    return _steps(Operand(0), [x], y, np.ascontiguousarray(table))


def _steps(
    expression: Expression, operands: Sequence[Slot], y: Slot, table: Array | None
) -> list[LoopStep] | None:
    slots = (y, *operands)
    floats = are_floats(*slots)
    copies = expression == Operand(0) and (
        floats or operands[0].dtype == y.dtype or table is not None
    )
    rest, scalings = without_conversions(expression, operands, y)
    code = compiled(rest, len(operands), floats)
    axes = in_memory_order(joint_axes(slots))
    if code is None or len(operands) > MOST_INPUTS or any(x.dtype not in KINDS for x in slots):
        return None
    if len(axes) > 4:
        return _unrolled(expression, slots, axes, table)
    in_place = len(axes) == 1 and axes[0][1] == (4,) * len(slots)
    elements = TILE if copies or in_place else TILE // (len(slots) + 1)
    density = 4 if copies and not floats else 1  # elements in the room of one real
    elements *= density
    axes = padded(axes, 4, slots)
    across = _transposed_axis(axes, slots)
    if across is not None:
        # Bytes are quicker to transpose, so floats on their way to 8 bits keep their order.
        axes.insert(3 if are_bytes(y) and are_floats(*operands) else 2, axes.pop(across))
    shape = tuple([size for size, _ in axes])
    tile = _flat_tile(shape, elements) if across is None else _transposing_tile(shape, elements)
    # The longer side of a transpose is taken for the pixels, which threads share out.
    order = (0, 1, 3, 2) if across is not None and shape[3] > shape[2] else IN_ORDER
    y_layout, *layouts = layouts_of(axes, slots)
    buffer = buffer_size(max(ceil_div(math.prod(tile), density), AT_ONCE))
    for layout, (_, zero_point) in zip((*layouts, y_layout), scalings, strict=True):
        layout["zero"] = zero_point
    first = _first_bytes(rest, code.instructions, operands)
    program, spare = code.instructions[first >= 0 :], MOST_INPUTS - len(operands)
    job = {
        "layouts": layouts + [y_layout] * (1 + spare),
        "scales": [scale for scale, _ in scalings + [AS_STORED] * spare],
        "inputs": len(operands),
        "instructions": len(program),
        "first": first,
        "copies": copies,
        "buffered": shape[2] > MOST_WOVEN and y_layout["strides"][2] % CACHE_WAY == 0,
        "looks_up": table is not None,
        "numbers": len(code.numbers),
        "temporaries": code.temporaries,
        "buffer_size": buffer,
    }
    scratch = len(slots) * buffer + len(code.numbers) * VECTOR_BYTES
    scratch += code.temporaries * buffer_size(AT_ONCE)
    cycles = (code.cycles + len(slots) + 4 * (across is not None)) / density + (not floats)
    tables = (Slot.of(program if table is None else table), Slot.of(code.numbers))
    return [grid_step("map", job, (*operands, y, *tables), shape, tile, cycles, scratch, order)]


def _first_bytes(expression: Expression, program: Array, operands: Sequence[Slot]) -> int:
    """The 8-bit operand that the program loads first and never reads again, or -1."""
    opcode, source, _ = program[0].tolist()
    reads = sum(term.arguments.count(Operand(source)) for term in terms(expression))
    loads_bytes = (
        opcode == Opcode["load"] and source < len(operands) and are_bytes(operands[source])
    )
    return int(source) if loads_bytes and reads <= 1 else -1


def _unrolled(
    expression: Expression, slots: Sequence[Slot], axes: list[JointAxis], table: Array | None
) -> list[LoopStep] | None:
    """The grid has four axes, so the shortest of any more are walked by a step for each index."""
    if math.prod(sorted(size for size, _ in axes)[:-4]) > MOST_UNROLLED:
        return None
    shape = tuple([size for size, _ in axes])
    axis, strides = shape.index(min(shape)), zip(*[each for _, each in axes], strict=True)
    slots = [x._replace(shape=shape, strides=own) for x, own in zip(slots, strides, strict=True)]
    parts = [[x.sliced(axis, slice(i, i + 1)) for x in slots] for i in range(shape[axis])]
    return chained(*(_steps(expression, operands, y, table) for y, *operands in parts))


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
