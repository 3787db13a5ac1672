"""Share the tiles of a batch among threads, by cost."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dwplan.spec.arguments import Array


class Window(NamedTuple):
    """One thread's work, as `Plan.windows` lists it.

    Attributes
    ----------
    start, stop : int
        Its tiles are [start, stop), numbered through the batch image by image.
    share : float
        Its part of the estimated cost.

    Examples
    --------
    >>> plan = dwplan.plan_depthwise_conv((2, 8, 8, 4), np.ones((3, 3, 4)), n_threads=2)
    >>> first, second = plan.windows
    >>> first.stop == second.start, first.share
    (True, 0.5)
    """

    start: int
    stop: int
    share: float  # of the estimated cost


def cut_windows(levels: Sequence[Array], batch: int, n_threads: int) -> Array:
    """The bounds of at most `n_threads` windows, none of them empty unless the batch is.

    `levels` holds the running costs of each tile loop, outermost first. A tile's cost is the
    product of its spans' costs, so each bound is found one level at a time.
    """
    tiles = batch
    for running in levels:
        tiles *= len(running) - 1
    count = max(min(n_threads, tiles), 1)
    numbers = np.arange(count + 1)
    bounds, part = np.divmod(numbers * batch, count)
    rest = part / count
    for running in levels:
        index = np.minimum(running.searchsorted(rest, side="right"), len(running) - 1) - 1
        rest = (rest - running[index]) / (running[index + 1] - running[index])
        bounds = bounds * (len(running) - 1) + index
    bounds += rest > 0.5
    if tiles:  # one costly tile must not leave a neighbouring window with none
        bounds = np.minimum(np.maximum.accumulate(bounds - numbers), tiles - count) + numbers
    return np.ascontiguousarray(bounds, np.int64)


def list_windows(levels: Sequence[Array], batch: int, bounds: Array) -> tuple[Window, ...]:
    before, index = np.zeros(len(bounds)), bounds
    for running in reversed(levels):
        index, span = np.divmod(index, len(running) - 1)
        before = running[span] + before * (running[span + 1] - running[span])
    shares = np.diff(index + before) / max(batch, 1)
    return tuple(map(Window, bounds[:-1].tolist(), bounds[1:].tolist(), shares.tolist()))
