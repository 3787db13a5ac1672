"""The sum of an 8-bit layer's result and another 8-bit tensor."""

from __future__ import annotations

from typing import NamedTuple


class Residual(NamedTuple):
    """quantize(dequantize(result) + dequantize(operand)), held between `low` and `high`.

    Each pair is a scale and a zero point. The sum has the type of the result.
    """

    result: tuple[float, int]
    operand: tuple[float, int]
    total: tuple[float, int]
    low: int  # stored values, within the type
    high: int
