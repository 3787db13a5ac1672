"""The planner's side of dwplan/_loops/job.pxd: its enumerations, and parts of its structs."""

from __future__ import annotations

from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

from dwplan.spec.layouts import Layout
from dwplan.spec.problem import PADDING_MODES


class Algorithm(IntEnum):
    """The loop that runs a tile. A strategy chooses one."""

    CHANNELS = 0
    CHANNELS_DILATED = auto()
    CHANNELS_ROLLING = auto()
    CHANNELS_CASCADE = auto()
    CHANNELS_SHORT = auto()
    CHANNELS_TWINS = auto()
    ROWS_DOWN = auto()
    ROWS_ROLLING = auto()
    ROWS_ALONG = auto()
    INDIRECT = auto()
    IM2COL = auto()
    IM2COL_PAIRS = auto()
    WINOGRAD = auto()
    UNFOLD = auto()


# In the order of the interpreter's Opcode, which contract.py checks. For the accumulator x and
# sources a and b, the fourth line is x * a + b, x + a * b, and x held between a and b (not NaN).
Opcode = IntEnum(
    "Opcode",
    """load save
    negative absolute floor ceil sqrt exp log erf tanh sigmoid silu hardswish gelu
    add subtract subtract_from multiply divide divide_into maximum minimum prelu
    multiply_add add_product clamp
    round nan_to_zero""",
    start=0,
)
_KINDS = ("f2", "f4", "f8", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "b1")

ENUMERATIONS = {
    "Algorithm": {algorithm.name: algorithm.value for algorithm in Algorithm},
    "Kind": {np.dtype(code).name: number for number, code in enumerate(_KINDS)},
    "PaddingMode": {str(mode): number for number, mode in enumerate(PADDING_MODES)},
    "Opcode": {opcode.name: opcode.value for opcode in Opcode},
}


class Buffers(NamedTuple):
    """Bytes of scratch for each part of a tile. job.pxd says what each holds."""

    loaded: int = 0
    arranged: int = 0
    products: int = 0
    result: int = 0
    table: int = 0


def kind(dtype: np.dtype[Any]) -> int:
    return _KINDS.index(f"{dtype.kind}{dtype.itemsize}")


def form(
    layout: Layout, shape: tuple[int, ...], dtype: np.dtype[Any], sideways: bool
) -> dict[str, Any]:
    """What the executor expects of an array. `sideways` trades rows for columns."""
    batch, rows, columns, channels = layout.axes
    return {
        "ndim": len(shape),
        "shape": (*shape, 0, 0)[:4],
        "axes": (batch, columns, rows, channels) if sideways else layout.axes,
        "type_number": dtype.num,
        "kind": kind(dtype),
    }
