"""The programs for given inputs: one for the whole batch, or one for each size of slice."""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from dwplan.graph import batches
from dwplan.graph.batches import ANY_BATCH
from dwplan.graph.lowering import Lowered, Lowerer
from dwplan.graph.ops.op import Sized, Tensor
from dwplan.graph.shapes import Shaper, Sizes
from dwplan.graph.values import Graph
from dwplan.spec.slots import Shape

# A slice holds enough images for its largest tensor to reach this many elements. That keeps its
# tensors in cache, and its steps long beside the cost of starting them.
SLICE_ELEMENTS = 1 << 15
PROGRAMS_KEPT = 8


class Feed(NamedTuple):
    """All that a program depends on, for one input."""

    shape: Shape
    is_channels_last: bool = False
    elements: bytes | None = None  # of an input that decides shapes


Feeds: TypeAlias = tuple[Feed, ...]


class Part(NamedTuple):
    """So many slices of one size, from image `first`."""

    lowered: Lowered
    first: int = 0
    size: int = 0
    slices: int = 1


class BatchSchedule(NamedTuple):
    output_shapes: list[Shape]
    parts: list[Part]
    sliced: tuple[bool, ...] = ()  # for each input, unless the batch runs whole


class _Slicing(NamedTuple):
    output_shapes: list[Shape]  # without the batch axis
    most_images: int  # in one slice


class Scheduler:
    def __init__(self, graph: Graph) -> None:
        self.shaper = shaper = Shaper(graph)
        # The caches hold functions of the graph and not of self, so that no cycle keeps it alive.
        self._lowered = lru_cache(PROGRAMS_KEPT)(partial(_lower, shaper, Lowerer(graph)))
        self._slicing = lru_cache(PROGRAMS_KEPT)(partial(_slicing, shaper))

    def schedule(self, feeds: Feeds, last_outputs: bool, threads: int) -> BatchSchedule:
        batch, sliced = self._batch_of(feeds)
        if batch < 2 or not (slicing := self._slicing(_with_batch(feeds, sliced, ANY_BATCH))):
            lowered, shapes = self._lowered(feeds, last_outputs)
            return BatchSchedule(shapes, [Part(lowered)])
        # Slices come in powers of two, so that few programs serve every batch size.
        parts, first = [], 0
        while first < batch:
            size = min(slicing.most_images, max(batch // threads, 1), batch - first)
            size = 1 << size.bit_length() - 1
            lowered, _ = self._lowered(_with_batch(feeds, sliced, size), last_outputs)
            parts.append(Part(lowered, first, size, (batch - first) // size))
            first += size * parts[-1].slices
        return BatchSchedule([(batch, *shape) for shape in slicing.output_shapes], parts, sliced)

    def keeps_images_apart(self, feeds: Feeds) -> bool:
        batch, sliced = self._batch_of(feeds)
        if self._slicing(_with_batch(feeds, sliced, ANY_BATCH)):
            return True
        graph = self.shaper.graph
        if not batch or not isinstance((graph.inputs[0].shape or "?")[0], int):
            return False
        # A model that fixes its batch size may also have it written into its shapes.
        inputs = [value for value, flag in zip(graph.inputs, sliced, strict=True) if flag]
        return batches.keeps_images_apart(graph, sizes_for(self.shaper, feeds), inputs, batch)

    def _batch_of(self, feeds: Feeds) -> tuple[int, tuple[bool, ...]]:
        """The first input's first size, and the inputs that may share that axis."""
        if not feeds or not feeds[0].shape or feeds[0].elements is not None:
            return 0, (False,) * len(feeds)
        batch = feeds[0].shape[0]
        fixed = [type((value.shape or "?")[0]) is int for value in self.shaper.graph.inputs]
        return batch, tuple(
            feed.shape[:1] == (batch,) and feed.elements is None and is_fixed == fixed[0]
            for feed, is_fixed in zip(feeds, fixed, strict=True)
        )


def _with_batch(feeds: Feeds, sliced: tuple[bool, ...], batch: int) -> Feeds:
    return tuple(
        feed._replace(shape=(batch, *feed.shape[1:])) if is_sliced else feed
        for feed, is_sliced in zip(feeds, sliced, strict=True)
    )


def sizes_for(shaper: Shaper, feeds: Feeds) -> Sizes:
    inputs: list[Tensor] = [
        Sized(shape) if elements is None else np.frombuffer(elements, value.dtype).reshape(shape)
        for (shape, _, elements), value in zip(feeds, shaper.graph.inputs, strict=True)
    ]
    return shaper.sizes(inputs)


def _lower(
    shaper: Shaper, lowerer: Lowerer, feeds: Feeds, last_outputs: bool
) -> tuple[Lowered, list[Shape]]:
    sizes = sizes_for(shaper, feeds)
    lowered = lowerer.lower(sizes, [feed.is_channels_last for feed in feeds], last_outputs)
    return lowered, [sizes.tensors[value].shape for value in shaper.graph.outputs]


def _slicing(shaper: Shaper, feeds: Feeds) -> _Slicing | None:
    """How a batch of any size may be sliced, if at all."""
    graph = shaper.graph
    try:
        sizes = sizes_for(shaper, feeds)
    except ValueError:  # a batch size is written into the model, or the whole batch fails too
        return None
    inputs = [value for value in graph.inputs if sizes.tensors[value].shape[:1] == (ANY_BATCH,)]
    if not batches.keeps_images_apart(graph, sizes, inputs, ANY_BATCH):
        return None
    largest = max(math.prod(tensor.shape) for tensor in sizes.tensors.values()) // ANY_BATCH
    shapes = [sizes.tensors[value].shape[1:] for value in graph.outputs]
    return _Slicing(shapes, max(SLICE_ELEMENTS // max(largest, 1), 1))
