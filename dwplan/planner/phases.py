"""A transposed convolution as plain ones, with no zeros inserted between its inputs.

With stride S, outputs p, p + S, p + 2S, ... all use the same taps, each on the input after that of
the one before. So each phase p is a convolution of stride 1 with those taps in reverse, which
writes a strided view of the output. Any dilation that is left becomes views, as in any layer.
"""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from dwplan.spec.arguments import Array
from dwplan.spec.problem import Axis
from dwplan.spec.transposed import TransposedAxis


class AxisPhase(NamedTuple):
    """One phase along one axis: `axis` takes these `inputs` to these `outputs`."""

    outputs: range
    inputs: range
    taps: range  # of the whole kernel, in the order of the inputs that they read
    axis: Axis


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
        return whole[:, :, as_slice(self.rows.taps), as_slice(self.columns.taps)].copy()


def as_slice(indices: range) -> slice:
    return slice(indices.start, None if indices.stop < 0 else indices.stop, indices.step)


def axis_phases(axis: TransposedAxis) -> list[AxisPhase]:
    """Those phases that read any input."""
    size, kernel, stride, dilation, crop, _ = axis
    common = math.gcd(stride, dilation)
    tap_step, input_step = stride // common, dilation // common
    phases = []
    for last in range(max(kernel - tap_step, 0), kernel):
        taps = range(last, -1, -tap_step)
        before, phase = divmod(last * dilation - crop, stride)
        outputs = range(phase, axis.out_size, stride)
        end = len(outputs) + (len(taps) - 1) * input_step - before
        inputs = range(max(-before, 0), min(end, size))
        if outputs and inputs:
            spacing, padding = (
                input_step if len(taps) > 1 else 1,
                (max(before, 0), end - inputs.stop),
            )
            plain = Axis(len(inputs), len(taps), 1, spacing, *padding)
            phases.append(AxisPhase(outputs, inputs, taps, plain))
    return sorted(phases, key=lambda phase: phase.outputs.start)


@lru_cache(maxsize=256)
def layer_phases(rows: TransposedAxis, columns: TransposedAxis) -> tuple[Phase, ...]:
    """In the order in which they must run.

    There may be far more phases without taps than with, so one first fills the whole output.
    """
    phases = list(map(Phase._make, product(axis_phases(rows), axis_phases(columns))))
    written = sum(len(each.rows.outputs) * len(each.columns.outputs) for each in phases)
    if written < rows.out_size * columns.out_size:
        phases.insert(0, Phase(_without_taps(rows.out_size), _without_taps(columns.out_size)))
    return tuple(phases)


def _without_taps(size: int) -> AxisPhase:
    return AxisPhase(range(size), range(size), range(0), Axis(size))


def outputs_first(weights: Array, groups: int) -> Array:
    """(inputs, outputs per group, *kernel) as (outputs, inputs per group, *kernel)."""
    channels, multiplier, *kernel = weights.shape
    grouped = weights.reshape(groups, channels // groups, multiplier, *kernel)
    return grouped.swapaxes(1, 2).reshape(groups * multiplier, channels // groups, *kernel)
