"""A step for a compiled loop, as plain data."""

from __future__ import annotations

from typing import Any, NamedTuple

from dwplan.spec.slots import Slot


class LoopStep(NamedTuple):
    """Its tiles are independent, so threads may share them out in any way."""

    loop: str  # a name in LOOPS of dwplan/_loops/steps/steps.pyx
    job: dict[str, Any]  # the fields of that loop's struct
    operands: tuple[Slot, ...]  # the loop gets their addresses, in this order
    tiles: int
    cycles: float  # an estimate for all tiles, on one core
    scratch_size: int = 0  # bytes for each thread
