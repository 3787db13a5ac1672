"""A chain of convolutions as steps."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple, Protocol

import numpy as np

from dwplan._kernels import Executor
from dwplan.cpu import executors
from dwplan.planner.classes import largest_axis
from dwplan.planner.schedule import Pooling
from dwplan.plans.weights import Weights
from dwplan.runtime.steps import LayersStep
from dwplan.spec.arguments import Array
from dwplan.spec.layouts import LAYOUTS
from dwplan.spec.problem import Axis, Problem
from dwplan.spec.slots import Slot

CLASSES_KEPT = 64  # by one `Chains`

Groups = list[tuple[Executor, tuple[Array, ...]]]  # of fused layers, each with its packed weights


class UnsizedLayer(Hashable, Protocol):
    @property
    def weights(self) -> Weights: ...

    def axis(self, index: int, size: int) -> Axis:
        """The rows (0) or columns (1) of `problem`, for a small part of its cost."""

    def problem(self, height: int, width: int, dtype: np.dtype[Any], layout: str) -> Problem: ...


class BoundEpilogue(NamedTuple):
    packed: bytes | None
    operands: Sequence[Slot] = ()  # each with the shape of its layer's result


class Chains:
    """Chains of layers, each planned once for a class of sizes.

    No lock is needed, since threads that race plan equal groups.
    """

    def __init__(self, strategy: str | None) -> None:
        self._strategy = strategy
        self._along = lru_cache(CLASSES_KEPT)(_classes_along)
        self._classes: dict[tuple[object, ...], Groups] = {}

    def steps(
        self,
        layers: tuple[UnsizedLayer, ...],
        x: Slot,
        y: Slot,
        layout: str,
        epilogues: Sequence[BoundEpilogue],
        pooling: Pooling | None,
        fit: bool,
    ) -> list[LayersStep]:
        """The slots are (N, H, W, C) whatever the layout, which is that of the tensors between.

        If the last step's executor takes in the `pooling`, the caller must complete that step.
        With `fit` the tiles are for this very size, which changes no bit.
        """
        batch, height, width, _ = x.shape
        groups = self._groups(layers, x, y, layout, pooling, fit)
        if layout != "NHWC":
            axes = LAYOUTS[layout].from_nhwc((0, 1, 2, 3))
            x, y = x.transpose(axes), y.transpose(axes)
            epilogues = [
                BoundEpilogue(packed, [slot.transpose(axes) for slot in slots])
                for packed, slots in epilogues
            ]
        steps, done = [], 0
        for planned, weights in groups:
            executor, first, done = planned.resized(height, width), done, done + len(weights)
            result = y if done == len(layers) else Slot.new(executor.output_shape(batch), y.dtype)
            packed, slots = zip(*epilogues[first:done], strict=True)
            operands = (x, result, *chain.from_iterable(slots))
            steps.append(LayersStep(executor, weights, packed, operands))
            x, (height, width) = result, executor.output_size
        return steps

    def _groups(
        self,
        layers: tuple[UnsizedLayer, ...],
        x: Slot,
        y: Slot,
        layout: str,
        pooling: Pooling | None,
        fit: bool,
    ) -> Groups:
        (_, height, width, _), planar = x.shape, LAYOUTS[layout].channels_first
        rows, columns = self._along(layers, 0, height, False), self._along(layers, 1, width, planar)
        key = layers, x.dtype, y.dtype, layout, pooling, fit and (height, width), rows, columns
        if (groups := self._classes.get(key)) is None:
            if len(self._classes) >= CLASSES_KEPT:
                self._classes.clear()
            groups = self._classes[key] = self._plan(layers, x, y, layout, pooling, fit)
        return groups

    def _plan(
        self,
        layers: tuple[UnsizedLayer, ...],
        x: Slot,
        y: Slot,
        layout: str,
        pooling: Pooling | None,
        fit: bool,
    ) -> Groups:
        (_, height, width, _), dtype, planned, packed = x.shape, x.dtype, [], []
        for layer in layers:
            problem = layer.problem(height, width, dtype, layout)
            facts = layer.weights.facts(problem)
            planned.append(executors.planned_layer(problem, facts, self._strategy, fit))
            packed.append(layer.weights.packed_for(planned[-1]))
            height, width, dtype = problem.rows.out_size, problem.columns.out_size, y.dtype
        parts = [[each] for each in planned] if LAYOUTS[layout].channels_first else [planned]
        weights = iter(packed)
        return [
            (executor, tuple(islice(weights, executor.layer_count)))
            for part in parts
            for executor in executors.chain_executors(*part, pooling=pooling)
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return Chains, (self._strategy,)


def _classes_along(
    layers: Sequence[UnsizedLayer], index: int, size: int, along_planes: bool
) -> tuple[Axis, ...]:
    """The class of each layer's rows or columns."""
    classes = []
    for layer in layers:
        axis = layer.axis(index, size)
        classes.append(largest_axis(axis, along_planes))
        size = axis.out_size
    return tuple(classes)
