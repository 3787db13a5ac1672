"""The convolution layers that are timed."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

DEPTHWISE_FAMILIES = ("mobile", "dilated", "large", "sequence", "narrow")


@dataclass(frozen=True)
class Layer:
    """A 2-D convolution with zero padding. A sequence has a height of 1."""

    name: str
    family: str
    n: int
    h: int
    w: int
    c: int
    out_c: int
    groups: int
    kernel: tuple[int, int]
    stride: tuple[int, int]
    dilation: tuple[int, int]
    padding: tuple[int, int, int, int]  # top, bottom, left, right
    # Read only by the suites that let each layer choose.
    layout: str = "NHWC"
    dtype: str = "float32"
    subnormal_weights: bool = False
    # A transposed layer crops its padding from its output.
    transposed: bool = False
    output_padding: tuple[int, int] = (0, 0)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Layer":
        return cls(**{key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()})

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.c

    @property
    def pad_pairs(self) -> tuple[tuple[int, int], tuple[int, int]]:
        return self.padding[:2], self.padding[2:]

    @property
    def input_shape(self) -> tuple[int, int, int, int]:
        """In NHWC order."""
        return self.n, self.h, self.w, self.c

    @property
    def output_shape(self) -> tuple[int, int, int, int]:
        """In NHWC order."""
        return self.n, len(self.tap_positions(0)), len(self.tap_positions(1)), self.out_c

    @property
    def weights_shape(self) -> tuple[int, int, int, int]:
        """In OIHW order."""
        return self.out_c, self.c // self.groups, *self.kernel

    @property
    def multiply_adds(self) -> int:
        """How many multiply-adds touch real input and not padding."""
        rows, columns = (int(np.count_nonzero(self.tap_positions(axis) >= 0)) for axis in (0, 1))
        return self.n * rows * columns * self.out_c * (self.c // self.groups)

    def tap_positions(self, axis: int) -> NDArray[np.intp]:
        """The input position that each (output, tap) reads along an axis, or -1 for padding."""
        size = (self.h, self.w)[axis]
        before, after = self.pad_pairs[axis]
        taps = np.arange(self.kernel[axis]) * self.dilation[axis]
        stride = self.stride[axis]
        if self.transposed:
            end = (size - 1) * stride + taps[-1] + 1 - after + self.output_padding[axis]
            positions, between = np.divmod(np.arange(before, end)[:, None] - taps, stride)
            positions[between > 0] = -1
        else:
            positions = np.arange(-before, size + after - taps[-1], stride)[:, None] + taps
        return np.where((positions >= 0) & (positions < size), positions, -1)


def load_layers(file_name: str = "layers.json") -> list[Layer]:
    """Read one of the lists that lie beside this file."""
    return list(map(Layer.from_json, json.loads(Path(__file__).with_name(file_name).read_text())))
