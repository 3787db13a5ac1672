"""A transposed convolution as plain ones, with no zeros inserted between its inputs.

With stride S, outputs p, p + S, p + 2S, ... all use the same taps, each on the input after that of
the one before. So each phase p is a convolution of stride 1 with those taps in reverse, which
writes a strided view of the output. Any dilation that is left becomes views, as in any layer.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

from dwplan.planner.target import LEVEL_2_CACHE
from dwplan.planner.views import ceil_div
from dwplan.spec.arguments import Array
from dwplan.spec.problem import Axis
from dwplan.spec.transposed import TransposedAxis

_MOST_STACKED = 48  # output channels. Wider layers fill their register tiles phase by phase
_MANY_READS = 3  # of each input
_STAGED_BYTES = 4 * LEVEL_2_CACHE
_TURN_OUTPUT = 8 * LEVEL_2_CACHE  # bytes, which the last level of cache can keep


class AxisPhase(NamedTuple):
    """One phase along one axis: `axis` takes these `inputs` to these `outputs`."""

    outputs: range
    inputs: range
    taps: range  # of the whole kernel, in the order of the inputs that they read
    axis: Axis
    stacked: int = 1  # so many adjacent phases, which read the same inputs, run as more channels


class Phase(NamedTuple):
    """One convolution. Without taps it reads an image of zeros, and so writes the bias."""

    rows: AxisPhase
    columns: AxisPhase

    @property
    def has_taps(self) -> bool:
        return bool(self.rows.taps)

    def weights(self, whole: Array) -> Array:
        """Its part of (outputs, inputs per group, kh, kw)."""
        if not self.has_taps:
            return np.zeros((len(whole), 1, 1, 1), whole.dtype)
        rows, taps = whole[:, :, as_slice(self.rows.taps)], np.array(self.columns.taps)
        return np.concatenate([rows[..., taps + index] for index in range(self.columns.stacked)])

    def name(self, spatial_axes: int) -> str:
        """Its first output along each axis."""
        if not self.has_taps:
            return "bias"
        row, column, stacked = self.rows.outputs[0], self.columns.outputs[0], self.columns.stacked
        columns = f"{column}–{column + stacked - 1}" if stacked > 1 else str(column)
        return f"phase {row},{columns}" if spatial_axes == 2 else f"phase {columns}"


def as_slice(indices: range) -> slice:
    return slice(indices.start, None if indices.stop < 0 else indices.stop, indices.step)


def axis_phases(axis: TransposedAxis, start: int, stop: int) -> list[AxisPhase]:
    """Those phases of outputs [start, stop) that read any input."""
    size, kernel, stride, dilation, crop, _ = axis
    common = math.gcd(stride, dilation)
    tap_step, input_step = stride // common, dilation // common
    phases = []
    for last in range(max(kernel - tap_step, 0), kernel):
        taps = range(last, -1, -tap_step)
        before, phase = divmod(last * dilation - crop - start, stride)
        outputs = range(start + phase, stop, stride)
        end = len(outputs) + (len(taps) - 1) * input_step - before
        inputs = range(max(-before, 0), min(end, size))
        if outputs and inputs:
            spacing = input_step if len(taps) > 1 else 1
            plain = Axis(len(inputs), len(taps), 1, spacing, max(before, 0), end - inputs.stop)
            phases.append(AxisPhase(outputs, inputs, taps, plain))
    return sorted(phases, key=lambda phase: phase.outputs.start)


def stacks(columns: TransposedAxis, out_channels: int, groups: int) -> bool:
    """Whether phases of a row run as one layer. Its output pixels must then be adjacent."""
    longer = columns.kernel % columns.stride  # phases, which have one more tap than the others
    have_equal_taps = columns.dilation == 1 < max(longer, columns.stride - longer)
    return have_equal_taps and groups == 1 and out_channels <= _MOST_STACKED


def _stacked_phases(axis: TransposedAxis) -> list[AxisPhase]:
    """In a block of `stride` outputs, those with equally many taps read the same inputs.

    A block that a crop cuts has phases of its own.
    """
    start = min(-axis.crop_before % axis.stride, axis.out_size)
    stop = axis.out_size - (axis.out_size - start) % axis.stride
    stacked = []
    for blocks in (start, stop), (0, start), (stop, axis.out_size):
        for _, (first, *rest) in groupby(axis_phases(axis, *blocks), lambda each: len(each.taps)):
            stacked.append(first._replace(stacked=1 + len(rest)))
    return stacked


@lru_cache(maxsize=256)
def layer_phases(rows: TransposedAxis, columns: TransposedAxis, stack: bool) -> tuple[Phase, ...]:
    """In the order in which they must run.

    There may be far more phases without taps than with, so one first fills the whole output.
    """
    down = axis_phases(rows, 0, rows.out_size)
    across = _stacked_phases(columns) if stack else axis_phases(columns, 0, columns.out_size)
    phases = list(map(Phase._make, product(down, across)))
    if (_written(down), _written(across)) != (rows.out_size, columns.out_size):
        phases.insert(0, Phase(_without_taps(rows.out_size), _without_taps(columns.out_size)))
    return tuple(phases)


def _written(phases: list[AxisPhase]) -> int:
    return sum(len(phase.outputs) * phase.stacked for phase in phases)


def _without_taps(size: int) -> AxisPhase:
    return AxisPhase(range(size), range(size), range(0), Axis(size))


def turn_count(input_bytes: int, output_bytes: int, weights_bytes: int) -> int:
    """In how many turns the phases go through their input.

    A turn's input stays in cache from the first phase to the last, and so does its output, whose
    cache lines they share. That is no gain if the weights would be fetched again for each turn.
    """
    turns = max(ceil_div(input_bytes, LEVEL_2_CACHE), ceil_div(output_bytes, _TURN_OUTPUT))
    return turns if weights_bytes <= LEVEL_2_CACHE // 2 else 1


def rereads_input(phases: Iterable[Phase], pixels: int) -> bool:
    """Whether it pays to turn the input channels last once, and not in each phase's tiles."""
    read = [len(each.rows.inputs) * len(each.columns.inputs) for each in phases if each.has_taps]
    return sum(read) >= _MANY_READS * pixels


def staged_images(image_bytes: int) -> int:
    """How many images are turned channels last at once, by the size of one's input and output."""
    return max(_STAGED_BYTES // image_bytes, 1)
