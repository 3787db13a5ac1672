"""What runs a graph. Most graphs need only `Compiled`; `sections` has the other kinds."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Protocol

import numpy as np

from dwplan._kernels import default_threads
from dwplan.graph.ops.op import channels_last as channels_last_order
from dwplan.graph.schedules import PROGRAMS_KEPT, BatchSchedule, Feed, Feeds, Scheduler
from dwplan.graph.trace import Trace
from dwplan.graph.values import Graph
from dwplan.runtime.program import Context
from dwplan.spec.arguments import Array


class Runner(Protocol):
    """It never changes, but for its caches, so any number of threads may run it at once."""

    shaping: list[bool]  # for each input, whether its elements are known to decide the steps

    def run(
        self, arrays: Sequence[Array], context: Context, channels_last: bool = False
    ) -> list[Array]:
        """New arrays from aligned ones. `channels_last` is the order that they should have."""

    def compiled_for(self, feeds: Feeds) -> Compiled | None:
        """What runs such inputs, if that is one program."""


class Compiled:
    """An optimised graph whose inputs decide all its shapes."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self.scheduler = graph, Scheduler(graph)
        self._schedule = lru_cache(PROGRAMS_KEPT)(self.scheduler.schedule)
        self.shaping = [value in self.scheduler.shaper.shaping for value in graph.inputs]

    def run(
        self, arrays: Sequence[Array], context: Context, channels_last: bool = False
    ) -> list[Array]:
        inputs, feeds = [], []
        for x, is_shaping in zip(arrays, self.shaping, strict=True):
            dense, is_last = (x, False) if x.flags.c_contiguous else _dense(x)
            inputs.append(dense)
            feeds.append(Feed(x.shape, is_last, x.tobytes() if is_shaping else None))
        shapes, parts, sliced = schedule = self.schedule(tuple(feeds), context, channels_last)
        if isinstance(context.clocks, Trace):
            context.clocks.add_schedule(schedule)
        if channels_last:
            shapes = [(*shape[:1], *shape[2:], *shape[1:2]) for shape in shapes]
        outputs = [np.empty(s, v.dtype) for s, v in zip(shapes, self._graph.outputs, strict=True)]
        for (program, _), first, size, count in parts:
            if not sliced:
                program.run(inputs + outputs, context)
                continue
            flags = (*sliced, *[True] * len(outputs))
            parts_of = [x[first:] if f else x for x, f in zip(inputs + outputs, flags, strict=True)]
            steps = tuple(x[:size].nbytes if f else 0 for x, f in zip(parts_of, flags, strict=True))
            program.run(parts_of, context, count, steps)
        return [np.moveaxis(y, -1, 1) for y in outputs] if channels_last else outputs

    def schedule(
        self, feeds: Feeds, context: Context, channels_last: bool = False
    ) -> BatchSchedule:
        is_batch = bool(feeds) and feeds[0].shape[:1] > (1,)
        threads = min(context.n_threads or 2**31, default_threads()) if is_batch else 1
        return self._schedule(feeds, channels_last, threads)

    def compiled_for(self, feeds: Feeds) -> Compiled:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self._graph,)


def _dense(x: Array) -> tuple[Array, bool]:
    """A contiguous array with the elements of `x`, and whether its channels were moved last."""
    moved = x.transpose(channels_last_order(x.ndim))
    return (moved, True) if moved.flags.c_contiguous else (x.copy(), False)
