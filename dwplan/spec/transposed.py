"""What a transposed convolution computes."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from dwplan.spec import arguments
from dwplan.spec.arguments import Array
from dwplan.spec.layouts import default_weights_layout
from dwplan.spec.problem import LARGEST_IMAGE, Options, Problem, make_problem, read_sizes


class TransposedAxis(NamedTuple):
    """One spatial axis. Tap k of input i adds to output i·stride + k·dilation - crop_before.

    A negative crop adds outputs that no input reaches.
    """

    size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    crop_before: int = 0
    crop_after: int = 0

    @property
    def full_size(self) -> int:
        """The outputs before any are cropped."""
        return (self.size - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    @property
    def out_size(self) -> int:
        return self.full_size - self.crop_before - self.crop_after

    def cropped_to(self, out_size: int, longer_before: bool = False) -> TransposedAxis:
        """Cropped further, evenly at both ends. Any outputs that it lacks are added at the end."""
        total = self.out_size - out_size
        before = (max(total, 0) + longer_before) // 2
        after = self.crop_after + total - before
        return self._replace(crop_before=self.crop_before + before, crop_after=after)

    def check(self) -> None:
        if self.size < 1 or self.out_size < 1:
            raise ValueError(
                f"an axis of {self.size} inputs has {max(self.full_size, 0)} outputs, and cropping "
                f"{self.crop_before} and {self.crop_after} from its ends leaves none"
            )


class TransposedProblem(NamedTuple):
    rows: TransposedAxis
    columns: TransposedAxis
    pointwise: Problem  # a 1×1 layer with the same input, channels, types and activation

    def output_shape(self, batch: int) -> tuple[int, ...]:
        nhwc = batch, self.rows.out_size, self.columns.out_size, self.pointwise.out_channels
        return self.pointwise.layout.from_nhwc(nhwc)


def outputs_first(weights: Array, groups: int) -> Array:
    """(inputs, outputs per group, *kernel) as (outputs, inputs per group, *kernel)."""
    channels, multiplier, *kernel = weights.shape
    grouped = weights.reshape(groups, channels // groups, multiplier, *kernel)
    return grouped.swapaxes(1, 2).reshape(groups * multiplier, channels // groups, *kernel)


def read_weights(weights: Array, input_shape: tuple[int, ...], options: Options) -> Array:
    """A copy as (outputs, inputs per group, kh, kw).

    The letters of a weights layout are those of the convolution that is transposed. Its outputs
    are this layer's inputs.
    """
    layout, groups = options.layout, options.groups or 1
    channels = read_sizes(input_shape, layout)[3]
    given = f"an input of shape {input_shape} in layout {layout.name!r}"
    if channels % groups:
        raise ValueError(f"groups={groups} must divide the {channels} channels of {given}")
    name = options.weights_layout or default_weights_layout(layout)
    if layout.name == "HW" and weights.ndim == 2:
        weights, name = weights[None, None], "OIHW"
    if weights.ndim != len(name) or weights.shape[name.index("O")] != channels or not weights.size:
        sizes = {"H": "kh", "W": "kw", "L": "k", "I": "out / groups", "O": str(channels)}
        raise ValueError(
            f"weights have shape {weights.shape}, but {given} has {channels} channels and needs "
            f"({', '.join(map(sizes.__getitem__, name))}) as {name!r}, with no size 0"
        )
    ordered = weights.transpose([name.index(letter) for letter in "OIHWL" if letter in name])
    return outputs_first(ordered if ordered.ndim == 4 else ordered[:, :, None], groups).copy()


def make_transposed_problem(
    input_shape: tuple[int, ...],
    dtype: np.dtype[Any],
    weights: Array,
    options: Options,
    output_padding: tuple[int, int],
) -> TransposedProblem:
    """The weights are those of `read_weights`."""
    layout = options.layout
    plain = options._replace(
        weights_layout="OIHW" if layout.spatial_axes == 2 else "OIL", stride=(1, 1), padding="valid"
    )
    shape = (*weights.shape[:2], *[1] * layout.spatial_axes)
    weights_dtype = arguments.data_type("weights", weights.dtype)
    pointwise = make_problem(input_shape, dtype, shape, weights_dtype, plain)
    axes = []
    for index, size in enumerate((pointwise.rows.size, pointwise.columns.size)):
        steps = options.stride[index], options.dilation[index]
        axis = _cropped(TransposedAxis(size, weights.shape[2 + index], *steps), options, index)
        axes.append(axis._replace(crop_after=axis.crop_after - output_padding[index]))
        axes[-1].check()
    problem = TransposedProblem(axes[0], axes[1], pointwise)
    if math.prod(image := problem.output_shape(1)) > LARGEST_IMAGE:
        raise ValueError(f"one output image of {image} is over the limit of 2**40 elements")
    return problem


def _cropped(axis: TransposedAxis, options: Options, index: int) -> TransposedAxis:
    padding = options.padding
    if not isinstance(padding, str):
        return axis._replace(crop_before=padding[index][0], crop_after=padding[index][1])
    if padding == "causal":
        return axis._replace(crop_after=axis.full_size - axis.size * axis.stride)
    return axis.cropped_to(axis.size * axis.stride) if padding == "same" else axis
