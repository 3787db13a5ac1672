"""Operators that move elements, or that work with shapes and indices."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.errors import UnsupportedModelError
from dwplan.graph.ops import indexing, movement, reductions, views
from dwplan.graph.ops.op import Value
from dwplan.onnx.operators.table import Ints, Scalar, Sizes, ints, translates
from dwplan.spec.arguments import Array


@translates("Identity")
def _identity(g: GraphBuilder, x: Value) -> Value:
    return x


@translates("Dropout")
def _dropout(
    g: GraphBuilder, x: Value, ratio: Scalar = None, training: Value | None = None, *, seed: int = 0
) -> Value:
    if training and (training.data is None or training.data.any()):
        raise UnsupportedModelError("training_mode is set, or is only known in a run")
    return x


@translates("Reshape")
def _reshape(g: GraphBuilder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    return g.add(views.Reshape(not allowzero), x, shape)


@translates("Flatten")
def _flatten(g: GraphBuilder, x: Value, *, axis: int = 1) -> Value:
    return g.add(views.Flatten(axis), x)


@translates("Transpose")
def _transpose(g: GraphBuilder, x: Value, *, perm: Sizes = None) -> Value:
    return g.add(views.Transpose(None if perm is None else tuple(perm)), x)


@translates("Squeeze")
def _squeeze(g: GraphBuilder, x: Value, axes: Ints = None) -> Value:
    return g.add(views.Squeeze(), x, ints(g, axes))


@translates("Unsqueeze")
def _unsqueeze(g: GraphBuilder, x: Value, axes: Ints) -> Value:
    return g.add(views.Unsqueeze(), x, ints(g, axes))


@translates("Expand")
def _expand(g: GraphBuilder, x: Value, shape: Value) -> Value:
    return g.add(views.Expand(), x, shape)


@translates("Slice")
def _slice(
    g: GraphBuilder, x: Value, starts: Ints, ends: Ints, axes: Ints = None, steps: Ints = None
) -> Value:
    return g.add(views.Slice(), x, *(ints(g, each) for each in (starts, ends, axes, steps)))


@translates("Split")
def _split(
    g: GraphBuilder, x: Value, split: Ints = None, *, num_outputs: int, axis: int = 0
) -> list[Value]:
    sizes = ints(g, split)
    if sizes.data is None or sizes.data.shape != (num_outputs,):
        return [g.add(views.Split(axis, i, num_outputs), x, sizes) for i in range(num_outputs)]
    # Each part as the middle one of three, so that none has to add up all the sizes.
    ends = sizes.data.cumsum()
    thirds = np.stack([ends - sizes.data, sizes.data, ends[-1] - ends], axis=1)
    return [g.add(views.Split(axis, 1, 3), x, g.constant(each)) for each in thirds]


@translates("Pad")
def _pad(
    g: GraphBuilder,
    x: Value,
    pads: Ints,
    value: Scalar = None,
    axes: Ints = None,
    *,
    mode: movement.PadMode = "constant",
) -> Value:
    filling = value if isinstance(value, Value) else g.constant(value or 0, x.dtype)
    return g.add(movement.Pad(mode), x, filling, ints(g, pads), ints(g, axes))


@translates("Concat")
def _concat(g: GraphBuilder, *parts: Value, axis: int) -> Value:
    return g.add(movement.Concat(axis), *parts)


@translates("Gather")
def _gather(g: GraphBuilder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return g.add(indexing.Gather(axis), x, indices)


@translates("GatherND")
def _gather_nd(g: GraphBuilder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return g.add(indexing.GatherND(batch_dims), x, indices)


@translates("ScatterND")
def _scatter_nd(
    g: GraphBuilder,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    reduction: indexing.Reduction = "none",
) -> Value:
    return g.add(indexing.ScatterND(reduction), x, indices, updates)


@translates("Tile")
def _tile(g: GraphBuilder, x: Value, repeats: Value) -> Value:
    return g.add(movement.Tile(), x, repeats)


@translates("DepthToSpace")
def _depth_to_space(
    g: GraphBuilder, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR"
) -> Value:
    return g.add(movement.DepthToSpace(blocksize, mode == "CRD"), x)


@translates("SpaceToDepth")
def _space_to_depth(
    g: GraphBuilder, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR"
) -> Value:
    return g.add(movement.SpaceToDepth(blocksize, mode == "CRD"), x)


@translates("Range")
def _range(
    g: GraphBuilder, start: Value, limit: Value, step: Value, *, stash_type: Literal[1] = 1
) -> Value:
    return g.add(indexing.Range(), start, limit, step)


@translates("Size")
def _size(g: GraphBuilder, x: Value) -> Value:
    return g.add(reductions.Reduce("product", False), g.add(movement.ShapeOf(), x), ints(g, None))


@translates("Shape")
def _shape(g: GraphBuilder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return g.add(movement.ShapeOf(start, end), x)


@translates("Constant")
def _constant(
    g: GraphBuilder,
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sizes = None,
) -> Value:
    if value is not None:
        return g.constant(value)
    if value_float is None and value_floats is None:
        return g.constant(value_ints if value_int is None else value_int, np.int64)
    return g.constant(value_floats if value_float is None else value_float, np.float32)


@translates("ConstantOfShape")
def _constant_of_shape(g: GraphBuilder, shape: Value, *, value: Array | None = None) -> Value:
    filling = g.constant(np.float32(0) if value is None else value.reshape(()))
    return g.add(views.Expand(), filling, shape)
