"""Decide whether the images of a batch are kept apart, so that it may run in slices.

Nothing is assumed: every op on the way must say so. To answer for all batch sizes at once, the
graph is sized for a batch of `ANY_BATCH`, a number that arises in no other way, and that number is
followed through the shapes. It may be moved about, but never computed with.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from dwplan.graph.ops.movement import ShapeOf
from dwplan.graph.ops.op import Value
from dwplan.graph.shapes import Sizes
from dwplan.graph.values import Graph

ANY_BATCH = 1_000_000_007  # a prime that fits int32


def keeps_images_apart(graph: Graph, sizes: Sizes, inputs: Collection[Value], batch: int) -> bool:
    """`inputs` lead with `batch` images. Unless that is ANY_BATCH, the answer is for it alone."""
    tensors, batched = sizes.tensors, set(inputs)
    counting: set[Value] = set()  # small integers, one of which is the batch size
    for node in graph.nodes:
        op, result = node.op, tensors[node.output]
        flags = [value in batched for value in node.inputs]
        counts = [position for position, value in enumerate(node.inputs) if value in counting]
        if not (any(flags) or counts):
            continue
        if isinstance(result, np.ndarray):
            moves = not any(flags) and all(map(op.moves_elements_of, counts))
            if not (moves or isinstance(op, ShapeOf)):
                return False
            if ANY_BATCH in result:
                counting.add(node.output)
            continue
        stating = range(len(flags))[op.parameters] if op.states_shape else ()
        if result.shape[:1] != (batch,) or any(position not in stating for position in counts):
            return False
        if any(size % ANY_BATCH == 0 for size in result.shape[1:]):
            return False
        if not op.keeps_images_apart(flags, *(tensors[value] for value in node.inputs)):
            return False
        batched.add(node.output)
    return batched.issuperset(graph.outputs)
