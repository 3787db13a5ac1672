"""How detectors choose among their candidates. onnx's reference takes seconds for that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from dwplan.graph.ops.op import axis_of, widened
from dwplan.graph.ops.routines import Body, Routine
from dwplan.spec.arguments import Array


@dataclass(frozen=True)
class TopK(Routine):
    """From x and a count, the values and their indices. Among equals, the first comes first."""

    axis: int
    takes_largest: bool

    runs_as = "NumPy"

    def call(self, operands: Sequence[Any], *bodies: Body) -> Sequence[Any]:
        x, count = operands[0], operands[1].item()
        axis = axis_of(self.axis, x.ndim)
        if not 0 <= count <= x.shape[axis]:
            raise ValueError(f"it cannot take {count} of {x.shape[axis]} elements")
        order = _descending(x, axis) if self.takes_largest else x.argsort(axis, kind="stable")
        indices = order.take(np.arange(count), axis).astype(np.int64)
        return np.take_along_axis(x, indices, axis), indices


@dataclass(frozen=True)
class NonMaxSuppression(Routine):
    """Its result has a row of image, class and box for each box that is kept.

    Its operands are the boxes, their scores, the most to keep of each class, the largest overlap
    (intersection over union) and the score to exceed. A limit that is left out is empty.
    """

    has_centres: bool  # whether a box is a centre and a size, and not two corners

    runs_as = "NumPy"

    def call(self, operands: Sequence[Any], *bodies: Body) -> Sequence[Any]:
        boxes, scores, *limits = map(widened, operands)
        if scores.ndim != 3 or boxes.shape != (*scores.shape[::2], 4):
            raise ValueError(f"boxes of {boxes.shape} do not suit scores of {scores.shape}")
        most, overlap, least = (limit.item() if limit.size else None for limit in limits)
        first, second = boxes[..., :2], boxes[..., 2:]
        if self.has_centres:
            lows, highs = first - second / 2, first + second / 2
        else:
            lows, highs = np.minimum(first, second), np.maximum(first, second)
        rows = []
        for image, kind in np.ndindex(scores.shape[:2]):
            own = scores[image, kind]
            passed = np.arange(len(own)) if least is None else np.flatnonzero(own > least)
            ranked = passed[_descending(own[passed], 0)]
            kept = _survivors(lows[image, ranked].T, highs[image, ranked].T, overlap or 0)
            rows += [(image, kind, ranked[at]) for at in islice(kept, max(most or 0, 0))]
        return [np.array(rows, np.int64).reshape(-1, 3)]


def _descending(x: Array, axis: int) -> Array:
    """A stable order. Negating x instead would overflow integers."""
    from_the_end = np.flip(x, axis).argsort(axis, kind="stable")
    return np.asarray(x.shape[axis] - 1 - np.flip(from_the_end, axis))


def _survivors(lows: Array, highs: Array, most_overlap: float) -> Iterator[int]:
    """The boxes that no earlier survivor overlaps by more. The corners are (2, boxes)."""
    lows, highs = lows.copy(), highs.copy()  # so that the long axis is contiguous
    areas = np.multiply(*(highs - lows))
    is_suppressed = np.zeros(len(areas), bool)
    for at in range(len(areas)):
        if is_suppressed[at]:
            continue
        yield at
        low = np.maximum(lows[:, at:], lows[:, at, None])
        high = np.minimum(highs[:, at:], highs[:, at, None])
        shared = np.multiply(*np.maximum(high - low, 0))
        is_suppressed[at:] |= shared / (areas[at] + areas[at:] - shared) > most_overlap
