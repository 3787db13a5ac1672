"""Reductions and normalisations."""

from typing import Literal

import numpy as np

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.ops import reductions, views
from dwplan.graph.ops.movement import ShapeOf
from dwplan.graph.ops.op import Value
from dwplan.graph.ops.reductions import Axes
from dwplan.onnx.operators.elementwise import log_of_one_plus
from dwplan.onnx.operators.table import OPERATORS, Ints, Translation, ints, translates
from dwplan.spec.expression import Operand


@translates("BatchNormalization")
def _batch_norm(
    g: GraphBuilder,
    x: Value,
    scale: Value,
    shift: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,  # only matters in training
    training_mode: Literal[0] = 0,
) -> Value:
    return g.batch_norm(x, scale, shift, mean, variance, epsilon)


@translates("InstanceNormalization")
def _instance_norm(
    g: GraphBuilder, x: Value, scale: Value, shift: Value, *, epsilon: float = 1e-5
) -> Value:
    z = g.with_known_rank(x)
    op = reductions.Normalize(Axes(2, onwards=True), epsilon)
    return g.shaped_like(g.add(op, z, g.per_channel(scale, z), g.per_channel(shift, z)), x)


@translates("GroupNormalization")
def _group_norm(
    g: GraphBuilder,
    x: Value,
    scale: Value,
    shift: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Value:
    return g.add(reductions.GroupNormalize(num_groups, epsilon), x, scale, shift)


@translates("LayerNormalization")
def _layer_norm(
    g: GraphBuilder,
    x: Value,
    scale: Value,
    shift: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Value:
    op = reductions.Normalize(Axes(axis, onwards=True), epsilon)
    return g.add(op, x, scale, shift or g.constant(0, x.dtype))


@translates("Softmax")
def _softmax(g: GraphBuilder, x: Value, *, axis: int = -1, _onwards: bool = False) -> Value:
    return g.add(reductions.Softmax(Axes(axis, _onwards)), x)


@translates("LogSoftmax")
def _log_softmax(g: GraphBuilder, x: Value, *, axis: int = -1, _onwards: bool = False) -> Value:
    rows = g.add(views.Flatten(axis), x) if _onwards else x
    axes = ints(g, [-1 if _onwards else axis])
    shifted = g.apply("subtract", rows, g.add(reductions.Reduce("max"), rows, axes))
    # The largest power is 1, and is summed apart lest it swallow the small ones.
    powers = g.apply("exp", shifted)
    ones = g.apply("floor", powers)
    count, rest = (
        g.add(reductions.Reduce("sum"), part, axes)
        for part in (ones, g.apply("subtract", powers, ones))
    )
    excess = g.apply("add", g.apply("subtract", count, 1), rest)
    y = g.apply("subtract", shifted, g.elementwise(log_of_one_plus(Operand(0)), excess))
    return g.add(views.Reshape(False), y, g.add(ShapeOf(), x)) if _onwards else y


def _reduction(function: reductions.Function, is_norm: bool = False) -> Translation:
    """A norm is the root of the reduced squares."""

    def translate(
        g: GraphBuilder,
        x: Value,
        axes: Ints = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        op = reductions.Reduce(function, bool(keepdims), "none" if noop_with_empty_axes else "all")
        if not is_norm:
            return g.add(op, x, ints(g, axes))
        real = x if x.dtype.kind == "f" else g.cast(x, np.dtype(np.float64))
        squares = g.add(op, g.apply("multiply", real, real), ints(g, axes))
        return g.cast(g.apply("sqrt", squares), x.dtype)

    return translate


OPERATORS |= {
    "ReduceL2": _reduction("sum", is_norm=True),
    "ReduceMax": _reduction("max"),
    "ReduceMean": _reduction("mean"),
    "ReduceMin": _reduction("min"),
    "ReduceProd": _reduction("product"),
    "ReduceSum": _reduction("sum"),
}


@translates("GlobalAveragePool")
def _global_average_pool(g: GraphBuilder, x: Value) -> Value:
    return g.add(reductions.Reduce("mean", default="pixels"), x, ints(g, None))


@translates("GlobalMaxPool")
def _global_max_pool(g: GraphBuilder, x: Value) -> Value:
    return g.add(reductions.Reduce("max", default="pixels"), x, ints(g, None))


def _search(kind: type[reductions.ArgMax]) -> Translation:
    def translate(
        g: GraphBuilder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        return g.add(kind(axis, bool(keepdims), bool(select_last_index)), x)

    return translate


OPERATORS |= {"ArgMax": _search(reductions.ArgMax), "ArgMin": _search(reductions.ArgMin)}
