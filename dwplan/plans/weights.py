"""A layer's weights, and the packed copies that all its schedules share."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from dwplan.cpu.executors import weight_facts
from dwplan.planner import describe
from dwplan.planner.offer import WeightFacts
from dwplan.planner.packing import Packing
from dwplan.planner.phases import Phase
from dwplan.planner.schedule import Layer
from dwplan.spec.arguments import Array
from dwplan.spec.problem import Problem

# Strategies whose packers only move floating-point weights. Winograd's adds them together.
_PERMUTING = frozenset({"channels", "rows", "pointwise", "indirect", "im2col"})
_MOST_LABELS = 2**30  # there are more normal float32 numbers than this


class Weights:
    """Weights in the caller's order, and a bias. Nobody may change either, short of `detach`.

    The unpacked weights are dropped as soon as a packed copy holds every one of them. No lock is
    needed, since threads that race compute equal arrays.
    """

    def __init__(self, values: Array, bias: Array | None) -> None:
        self.shape, self._dtype, self.bias = values.shape, values.dtype, bias
        self._source: Array | Layer = values  # or the layer whose packed copy replaces them
        self._facts: WeightFacts | None = None
        self._packed: dict[Packing, Array] = {}

    def detach(self) -> None:
        """Copy what is still needed of the given arrays, so that their owner may change them."""
        if not isinstance(self._source, Layer):
            self._source = self._source.copy()
        if self.bias is not None:
            self.bias = self.bias.copy()

    @property
    def values(self) -> Array:
        """The unpacked weights. Once they are dropped, each use rebuilds them."""
        source = self._source
        return self._unpack(source) if isinstance(source, Layer) else source

    def facts(self, problem: Problem) -> WeightFacts:
        if self._facts is None:
            self._facts = weight_facts(problem, problem.weights_order.view(self.values), self.bias)
        return self._facts

    def packed_for(self, layer: Layer) -> Array:
        packing = layer.offer.packing
        if packing not in self._packed:
            values = self.values
            packed = self._packed.setdefault(packing, _pack(layer, values, self.bias))
            if self._source is values and _is_lossless(layer, values, packed.dtype):
                self._source = layer
        return self._packed[packing]

    def _unpack(self, layer: Layer) -> Array:
        """Pack a distinct label in place of each weight, to see where the packer put it."""
        packed, count = self._packed[layer.offer.packing], math.prod(self.shape)
        # Labels are consecutive floats, from the smallest that packers do not flush to zero.
        bits, first = f"i{packed.itemsize}", 1 << np.finfo(packed.dtype).nmant
        labels = np.arange(first, first + count, dtype=bits).view(packed.dtype)
        places = _pack(layer, labels.reshape(self.shape), None).view(bits) - first
        values = np.empty(count + 1, self._dtype)
        with np.errstate(all="ignore"):  # the bias and the padding land in the spare last place
            values[np.maximum(places, -1, out=places)] = packed
        return values[:-1].reshape(self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (self.values, self.bias)


class BorrowedWeights(Weights):
    """The caller's own arrays, for one run of one problem. No packed copy is kept."""

    def facts(self, problem: Problem) -> WeightFacts:
        self._ordered = problem.weights_order.view(self.values)
        return weight_facts(problem, self._ordered, self.bias)

    def packed_for(self, layer: Layer) -> Array:
        return layer.pack(self._ordered, self.bias)


class ComputedWeights(Weights):
    """Weights of which only the shape is known. Each run of a program packs them itself."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        super().__init__(np.broadcast_to(dtype.type(0), shape), None)

    def facts(self, problem: Problem) -> WeightFacts:
        return WeightFacts(against_winograd="its accuracy depends on weights that are not known")

    def packed_for(self, layer: Layer) -> Array:
        return np.empty(0, self._dtype)


class PhaseWeights:
    """The weights of a transposed layer, and the part that each of its phases takes."""

    def __init__(self, whole: Weights) -> None:
        self.whole = whole  # (outputs, inputs per group, kh, kw)
        self.parts: dict[object, Weights] = {}

    def of(self, phase: Phase) -> Weights:
        key = phase.rows.taps, phase.columns.taps, phase.columns.stacked
        if key not in self.parts:
            bias = None if self.whole.bias is None else np.tile(self.whole.bias, key[2])
            self.parts[key] = Weights(phase.weights(self.whole.values), bias)
        return self.parts[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return PhaseWeights, (self.whole,)


def describe_held(weights: Iterable[Weights]) -> list[str]:
    """The line of `Plan.describe` that counts every copy of the weights."""
    packed = unpacked = 0
    for each in set(weights):
        packed += sum(array.nbytes for array in list(each._packed.values()))
        unpacked += 0 if isinstance(each._source, Layer) else each._source.nbytes
    rest = f"{describe.size(unpacked)} unpacked" if unpacked else "no unpacked copy"
    return describe.fields(holds=f"{describe.size(packed)} packed for all image sizes, and {rest}")


def _pack(layer: Layer, values: Array, bias: Array | None) -> Array:
    return layer.pack(layer.problem.weights_order.view(values), bias)


def _is_lossless(layer: Layer, values: Array, packed_type: np.dtype[Any]) -> bool:
    """Whether the packed weights give `values` back, but for the signs of zeros.

    Every packer may clear those signs, so no result depends on them.
    """
    if not (
        layer.name in _PERMUTING
        and values.dtype.kind == packed_type.kind == "f"
        and values.itemsize <= packed_type.itemsize
        and values.size <= _MOST_LABELS
    ):
        return False
    # Packers flush subnormal weights to zero. The first test spares most layers the second.
    magnitudes, tiny = np.abs(values), np.finfo(packed_type).smallest_normal
    return bool(magnitudes.min() >= tiny or not ((magnitudes > 0) & (magnitudes < tiny)).any())
