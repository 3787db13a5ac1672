"""The change of scale and zero point from a step's 8-bit input to its 8-bit result."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dwplan.spec.arguments import Array
from dwplan.spec.quantization import quantize

EVERY_BYTE = np.arange(256, dtype=np.uint8)


class Rescaling(NamedTuple):
    """Scales are float32 values. The default changes nothing."""

    x_scale: float = 1.0
    x_zero: Any = 0  # an int, but a resize takes a fraction too
    y_scale: float = 1.0
    y_zero: int = 0

    @property
    def ratio(self) -> float:
        return self.x_scale / self.y_scale

    def table(self, x: np.dtype[Any], y: np.dtype[Any]) -> Array | None:
        """Quantize after Dequantize, as `table_steps` takes it. None if it changes nothing."""
        real = (EVERY_BYTE.view(x).astype(np.float32) - self.x_zero) * np.float32(self.x_scale)
        table = quantize(real, self.y_scale, self.y_zero, y)
        return None if x == y and np.array_equal(table, EVERY_BYTE.view(x)) else table
