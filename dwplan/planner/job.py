"""The planner's side of dwplan/_loops/job.pxd, whose enumerations have the same order."""

from __future__ import annotations

from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

from dwplan.spec.layouts import Layout


class Algorithm(IntEnum):
    CHANNELS = 0
    CHANNELS_DILATED = auto()
    CHANNELS_ROLLING = auto()
    CHANNELS_SHORT = auto()
    ROWS_DOWN = auto()
    ROWS_ROLLING = auto()
    ROWS_ALONG = auto()
    INDIRECT = auto()
    IM2COL = auto()
    WINOGRAD = auto()
    UNFOLD = auto()


CURVES = (None, "hardswish", "silu")
_KINDS = ("f2", "f4", "f8", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "b1")


class Buffers(NamedTuple):
    """Bytes of scratch for each part of a tile."""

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
    """What the executor expects of an array. A layer on its side trades rows for columns."""
    batch, rows, columns, channels = layout.axes
    return {
        "ndim": len(shape),
        "shape": (*shape, 0, 0)[:4],
        "axes": (batch, columns, rows, channels) if sideways else layout.axes,
        "type_number": dtype.num,
        "kind": kind(dtype),
    }
