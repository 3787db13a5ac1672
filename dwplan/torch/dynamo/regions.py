"""Run a region as a model, which is read again whenever its weights change."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, fx, nn

from dwplan.graph.model import Model
from dwplan.spec.arguments import Array
from dwplan.torch.dynamo.examples import Size, example_of, shape_of, strides_of
from dwplan.torch.dynamo.translation import Subgraph, translate
from dwplan.torch.snapshots import Snapshot

_SIZES_KEPT = 256


class _Reading(NamedTuple):
    model: Model
    size_inputs: Callable[[tuple[int, ...]], list[Array]]  # from the values of the symbols
    snapshot: Snapshot
    watches: list[weakref.ref[Tensor]]  # each drops the reading when its weight is freed


class Region(nn.Module):
    """Dynamo gives one graph to every instance of a module, so each set of weights has a model."""

    def __init__(
        self,
        part: Subgraph,
        outputs: Sequence[fx.Node],
        symbols: Sequence[Any],
        n_threads: int | None,
    ) -> None:
        super().__init__()
        self._translate = partial(translate, part, outputs, n_threads=n_threads)
        self._symbols, results = symbols, list(map(example_of, outputs))
        self._shapes = _evaluator(symbols, list(map(shape_of, results)), tuple)
        self._strides = _evaluator(symbols, list(map(strides_of, results)), tuple)
        self._readings: dict[tuple[int, ...], _Reading] = {}  # by the ids of their weights

    def forward(
        self, inputs: Sequence[Tensor], weights: Sequence[Tensor], sizes: Sequence[int]
    ) -> list[Tensor]:
        reading, values = self._reading_of(weights), tuple(sizes)
        arrays = [x.numpy(force=True) for x in inputs] + reading.size_inputs(values)
        outputs = map(torch.from_numpy, reading.model._run_arrays(arrays))
        # Setting the strides, unlike `as_strided`, makes no view, which autograd would restrict.
        return list(map(Tensor.as_strided_, outputs, self._shapes(values), self._strides(values)))

    def _reading_of(self, weights: Sequence[Tensor]) -> _Reading:
        key, readings = tuple(map(id, weights)), self._readings
        if (reading := readings.get(key)) and reading.snapshot.matches(weights):
            return reading
        reading = None
        readings.pop(key, None)  # frees the old weights before new ones are packed
        snapshot = Snapshot(weights)
        model, sizes = self._translate(weights)
        watches = [weakref.ref(weight, partial(readings.pop, key)) for weight in weights]
        size_inputs = _evaluator(self._symbols, sizes, partial(np.array, dtype=np.int64))
        reading = readings[key] = _Reading(model, size_inputs, snapshot, watches)
        return reading


def _evaluator(
    symbols: Sequence[Any], groups: Sequence[Sequence[Size]], pack: Callable[[list[int]], Any]
) -> Callable[[tuple[int, ...]], list[Any]]:
    """A function from the values of the symbols to each group of sizes."""

    @lru_cache(_SIZES_KEPT)
    def evaluate(values: tuple[int, ...]) -> list[Any]:
        known = dict(zip(symbols, values, strict=True))
        return [
            pack([size if isinstance(size, int) else int(size.subs(known)) for size in group])
            for group in groups
        ]

    return evaluate
