"""ONNX's TopK and NonMaxSuppression."""

from typing import Literal

import numpy as np

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.ops.op import Value
from dwplan.graph.ops.selection import NonMaxSuppression, TopK
from dwplan.onnx.operators.table import translates

_INT64 = np.dtype(np.int64)


@translates("TopK")
def _top_k(
    g: GraphBuilder,
    x: Value,
    k: Value | int,
    *,
    axis: int = -1,
    largest: int = 1,
    sorted: int = 1,  # 0 allows any order
) -> list[Value]:
    count = k if isinstance(k, Value) else g.constant(k)
    work = np.inf if x.data is None else x.data.size
    return g.call(TopK(axis, bool(largest)), [x, count], [x.dtype, _INT64], work)


@translates("NonMaxSuppression")
def _non_max_suppression(
    g: GraphBuilder,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least_score: Value | None = None,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> Value:
    limits = [limit or g.constant([]) for limit in (most, overlap, least_score)]
    return g.call(NonMaxSuppression(bool(center_point_box)), [boxes, scores, *limits], [_INT64])[0]
