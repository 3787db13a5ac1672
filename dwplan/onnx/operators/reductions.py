"""Reductions and normalisations."""

from typing import Literal

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.ops import reductions
from dwplan.graph.ops.op import Value
from dwplan.graph.ops.reductions import Axes
from dwplan.onnx.operators.table import Ints, ints, translates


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


@translates("ReduceMean")
def _reduce_mean(
    g: GraphBuilder,
    x: Value,
    axes: Ints = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    op = reductions.Reduce("mean", bool(keepdims), "none" if noop_with_empty_axes else "all")
    return g.add(op, x, ints(g, axes))


@translates("GlobalAveragePool")
def _global_average_pool(g: GraphBuilder, x: Value) -> Value:
    return g.add(reductions.Reduce("mean", default="pixels"), x, ints(g, None))


@translates("GlobalMaxPool")
def _global_max_pool(g: GraphBuilder, x: Value) -> Value:
    return g.add(reductions.Reduce("max", default="pixels"), x, ints(g, None))


@translates("ArgMax")
def _arg_max(
    g: GraphBuilder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    return g.add(reductions.ArgMax(axis, bool(keepdims), bool(select_last_index)), x)
