"""One frozen, validated description of a layer, whatever way its arguments were spelled."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from dwplan.spec import arguments, layouts
from dwplan.spec.activation import IDENTITY, Activation, read_activation
from dwplan.spec.arguments import Array
from dwplan.spec.caching import cached_property
from dwplan.spec.layouts import Layout, WeightsOrder
from dwplan.spec.quantization import Quantization, check_quantization

PaddingMode: TypeAlias = Literal["zeros", "reflect", "replicate", "circular", "symmetric"]
PADDING_MODES: tuple[str, ...] = get_args(PaddingMode)
LARGEST_IMAGE = 2**40  # elements of one input or output image
LARGEST_BATCH = 2**50  # and of a batch of them
LARGEST_WEIGHTS = 2**32


class Axis(NamedTuple):
    """One spatial axis. Tap k of output i reads input i·stride + k·dilation - pad_before."""

    size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pad_before: int = 0
    pad_after: int = 0

    @property
    def reach(self) -> int:
        """The length that the dilated kernel covers."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def out_size(self) -> int:
        size, kernel, stride, dilation, before, after = self
        return (size + before + after - (kernel - 1) * dilation - 1) // stride + 1

    def same_padding(self) -> tuple[int, int]:
        """The least that gives ceil(size / stride) outputs, in two parts, the longer last."""
        total = max((self.size - 1) // self.stride * self.stride + self.reach - self.size, 0)
        return total // 2, total - total // 2


class Options(NamedTuple):
    """The options that describe a layer, each in one spelling. They hold for any input size."""

    layout: Layout
    weights_layout: str | None
    groups: int | None  # None for depthwise_conv
    stride: tuple[int, int]
    dilation: tuple[int, int]
    padding: str | tuple[tuple[int, int], tuple[int, int]]
    padding_mode: str
    activation: Activation
    quantization: Quantization | None


@dataclass(frozen=True)
class Problem:
    """A convolution of one image, in (H, W, C) terms. A 1-D layer is a single row."""

    layout: Layout
    rows: Axis
    columns: Axis
    channels: int
    out_channels: int
    groups: int
    padding_mode: str
    activation: Activation
    quantization: Quantization | None
    dtype: np.dtype[Any]
    weights_dtype: np.dtype[Any]
    output_dtype: np.dtype[Any]
    weights_order: WeightsOrder

    @property
    def depth(self) -> int:
        """Input channels per group."""
        return self.channels // self.groups

    @property
    def multiplier(self) -> int:
        """Output channels per group."""
        return self.out_channels // self.groups

    @property
    def taps(self) -> int:
        return self.rows.kernel * self.columns.kernel

    @cached_property
    def pixels(self) -> int:
        """Output pixels of one image."""
        return self.rows.out_size * self.columns.out_size

    @cached_property
    def output_bytes(self) -> int:
        """Of one image."""
        return self.pixels * self.out_channels * self.output_dtype.itemsize

    def resized(self, height: int, width: int) -> Problem:
        """For another input size, with as much padding."""
        rows, columns = Axis(height, *self.rows[1:]), Axis(width, *self.columns[1:])
        return replace(self, rows=rows, columns=columns)

    def axes(self, sideways: bool) -> tuple[Axis, Axis]:
        """The rows and the columns, or those of the layer turned on its side."""
        return (self.columns, self.rows) if sideways else (self.rows, self.columns)

    def input_shape(self, batch: int) -> tuple[int, ...]:
        return self.layout.from_nhwc((batch, self.rows.size, self.columns.size, self.channels))

    def output_shape(self, batch: int) -> tuple[int, ...]:
        nhwc = (batch, self.rows.out_size, self.columns.out_size, self.out_channels)
        return self.layout.from_nhwc(nhwc)

    def read_bias(self, bias: Any) -> Array | None:
        if bias is None:
            return None
        values = arguments.array("bias", bias)
        if self.quantization is None:
            _check_real("bias", values.dtype)
        elif isinstance(bias, (list, tuple)) and (values == values.astype(np.int32)).all():
            values = values.astype(np.int32)  # Python ints have no width of their own
        elif values.dtype.newbyteorder("=") != np.int32:
            raise TypeError(f"with quantization, bias must be int32, not {values.dtype}")
        if values.shape != (self.out_channels,):
            raise ValueError(
                f"bias has shape {values.shape}, but must be ({self.out_channels},): "
                "one value per output channel"
            )
        return values


def read_options(
    groups: int | None,
    layout: Any = "NHWC",
    weights_layout: Any = None,
    stride: Any = 1,
    dilation: Any = 1,
    padding: Any = 0,
    padding_mode: Any = "zeros",
    activation: Any = None,
    quantization: Any = None,
) -> Options:
    if quantization is not None and not isinstance(quantization, Quantization):
        raise TypeError(f"quantization must be a dwplan.Quantization or None, not {quantization!r}")
    layout = layouts.read_layout(layout)
    return Options(
        layout,
        layouts.read_weights_layout(weights_layout, layout),
        groups,
        arguments.per_axis("stride", stride, layout.spatial_axes),
        arguments.per_axis("dilation", dilation, layout.spatial_axes),
        arguments.padding(padding, layout.spatial_axes),
        arguments.choice("padding_mode", padding_mode, PADDING_MODES),
        read_activation(activation),
        quantization,
    )


@lru_cache(maxsize=128)
def make_problem(
    input_shape: tuple[int, ...],
    dtype: np.dtype[Any],
    weights_shape: tuple[int, ...],
    weights_dtype: np.dtype[Any],
    options: Options,
) -> Problem:
    layout, groups = options.layout, options.groups
    batch, height, width, channels = read_sizes(input_shape, layout)
    order = layouts.find_weights_order(
        weights_shape, options.weights_layout, layout, input_shape, groups
    )
    if math.prod(weights_shape) > LARGEST_WEIGHTS:
        raise ValueError(f"weights of shape {weights_shape} are over the limit of 2**32 elements")
    out_channels = order.shape[3]
    if layout.name == "HW" and out_channels > 1:
        raise ValueError(
            f"layout 'HW' has no channel axis for the {out_channels} output channels of weights "
            f"of shape {weights_shape}: use 'HWC' or 'CHW'"
        )
    rows, columns = make_axes((height, width), order.shape[:2], options)
    for name, image in (
        ("input", (height, width, channels)),
        ("output", (rows.out_size, columns.out_size, out_channels)),
    ):
        if math.prod(image) > LARGEST_IMAGE:
            raise ValueError(f"one {name} image of {image} is over the limit of 2**40 elements")
        if batch * math.prod(image) > LARGEST_BATCH:
            raise ValueError(f"a batch of {batch} {name}s is over the limit of 2**50 elements")
    return Problem(
        layout,
        rows,
        columns,
        channels,
        out_channels,
        groups or channels,
        options.padding_mode,
        options.activation,
        options.quantization,
        dtype,
        weights_dtype,
        _output_dtype(dtype, weights_dtype, out_channels, options),
        order,
    )


def read_sizes(input_shape: tuple[int, ...], layout: Layout) -> tuple[int, ...]:
    """(N, H, W, C) of an input."""
    sizes = layout.to_nhwc(input_shape)
    if 0 in sizes[1:]:
        raise ValueError(f"the input has shape {input_shape}, but only its batch may be empty")
    return sizes


def make_axes(
    sizes: tuple[int, int], kernel: tuple[int, int], options: Options
) -> tuple[Axis, Axis]:
    """The rows and columns of a layer, with its padding worked out and checked."""
    axes = []
    names = ("height", "width" if options.layout.spatial_axes == 2 else "length")
    for index, name in enumerate(names):
        axis = Axis(sizes[index], kernel[index], options.stride[index], options.dilation[index])
        before, after = _padding(axis, options.padding, index)
        axis = axis._replace(pad_before=before, pad_after=after)
        if axis.out_size < 1:
            raise ValueError(
                f"a kernel of {axis.kernel} with dilation {axis.dilation} covers {axis.reach}, "
                f"more than the input's padded {name} of {axis.size + before + after} in layout "
                f"{options.layout.name!r}: add padding or use a larger input"
            )
        most = {"reflect": axis.size - 1, "circular": axis.size}.get(options.padding_mode)
        if most is not None and max(before, after) > most:
            raise ValueError(
                f"padding_mode={options.padding_mode!r} allows padding of at most {most} on a "
                f"{name} of {axis.size}, not {(before, after)}"
            )
        # With one tap there is nothing to dilate, and views would only scatter the work.
        axes.append(axis._replace(dilation=1) if axis.kernel == 1 else axis)
    return axes[0], axes[1]


def _padding(axis: Axis, padding: str | tuple[tuple[int, int], ...], index: int) -> tuple[int, int]:
    if not isinstance(padding, str):
        return padding[index]
    if padding == "same":
        return axis.same_padding()
    return (axis.reach - 1 if padding == "causal" else 0), 0


def _output_dtype(
    dtype: np.dtype[Any], weights_dtype: np.dtype[Any], out_channels: int, options: Options
) -> np.dtype[Any]:
    quantization, activation = options.quantization, options.activation
    if quantization is None:
        _check_real("the input", dtype)
        _check_real("weights", weights_dtype)
        promoted = np.result_type(dtype, weights_dtype)
        return promoted if promoted.kind == "f" else np.dtype(np.float64)
    check_quantization(quantization, dtype, weights_dtype, out_channels)
    if activation.curve:
        raise ValueError(f"with quantization, activation must be a clamp, not {activation.curve!r}")
    if quantization.output is None and activation != IDENTITY:
        raise ValueError("int32 sums take no activation: give the quantization an output")
    return np.dtype(np.int32) if quantization.output is None else dtype


def _check_real(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biu" and dtype.char not in "efd":
        raise TypeError(
            f"{name} must be float16, float32, float64, an integer type or bool, not {dtype}"
        )
