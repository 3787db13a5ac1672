"""Run items through a model, in batches wherever that cannot change a result."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from dwplan.cli.inputs import Item
from dwplan.graph.model import Model
from dwplan.spec.arguments import Array

Outputs = dict[str, Array]

_ROUNDING = 1e-2  # of the largest value: the most by which the results of copies may differ


class Batcher:
    """Gives each item its own outputs, without the batch axis."""

    def __init__(self, model: Model, batch_size: int) -> None:
        if len(model.inputs) != 1 or not model.inputs[0].shape:
            raise ValueError(f"run needs a model with one input of declared shape, not {model!r}")
        declared = model.inputs[0].shape[0]
        self._model = model
        self._fixed_size = declared if isinstance(declared, int) else None
        self._most = self._fixed_size or batch_size

    def run(self, items: Iterable[Item]) -> Iterator[tuple[Item, Outputs | Exception]]:
        for _, alike in itertools.groupby(items, lambda item: item.x.shape):
            while batch := list(itertools.islice(alike, self._most)):
                results = self._together([item.x for item in batch])
                yield from zip(batch, results or (self._alone(x) for _, x, _ in batch), strict=True)

    def _together(self, xs: list[Array]) -> list[Outputs] | None:
        size = self._fixed_size or len(xs)
        try:
            if len(xs) == 1 or not self._model.keeps_images_apart((size, *xs[0].shape)):
                return None
            outputs = self._model.run(np.stack(xs + xs[-1:] * (size - len(xs))))
        except (MemoryError, ValueError):  # many models only claim to take any batch size
            return None
        return [{name: y[index] for name, y in outputs.items()} for index in range(len(xs))]

    def _alone(self, x: Array) -> Outputs | Exception:
        size = self._fixed_size or 1
        try:
            outputs = self._model.run(np.stack([x] * size))
        except (MemoryError, ValueError) as error:
            return error
        if all(_holds_copies(y, size) for y in outputs.values()):
            return {name: y[0] for name, y in outputs.items()}
        return outputs


def _holds_copies(y: Array, size: int) -> bool:
    """Whether the first axis is the batch of copies, and not another that is as long by chance."""
    if y.shape[:1] != (size,):
        return False
    if size == 1 or y.dtype.kind != "f":
        return size == 1 or bool((y == y[0]).all())
    limit = _ROUNDING * np.abs(y).max(initial=0, where=np.isfinite(y))
    return np.allclose(y, y[0], rtol=0, atol=limit, equal_nan=True)
