"""Decide which layers of a chain run together, band by band, and how large their bands may be.

Each layer may be planned for the largest image of its own class, so a layer's output need not have
the size of the next one's input.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from dwplan.planner.offer import TILE
from dwplan.planner.schedule import FEWEST_BANDS, Bands, Layer, Pooling, Schedule
from dwplan.planner.sizes import MOST_STAGES
from dwplan.planner.target import CACHE_LINE, KIB, LEVEL_2_CACHE
from dwplan.planner.tiles import ROWS
from dwplan.planner.views import ceil_div

# Cycles per byte, tuned on a Zen 5.
SPILL = 1 / 20  # of a tensor that leaves the core's caches between two layers
SLIDE = 1 / 48  # of the rows that two bands share, which are moved up in scratch
FETCH = 1 / 100  # of weights, which every band reads again
RELOAD = 1 / 25  # of the halo of a large depthwise kernel, which every band takes into registers

MOST_SCRATCH = 2048 * KIB
SCRATCH_GAPS = 2 * KIB  # set aside for the alignment and spare bytes of the held bands
PLANE_GAP = 2 * CACHE_LINE  # and for each of their planes
SPILLED_PER_HELD = 12  # each so many bytes of the largest tensor justify holding one


class Group(NamedTuple):
    """Consecutive layers that run as one schedule."""

    cost: float
    layers: tuple[Layer, ...]
    band_size: int = 0  # the most lines of the last stage's output; 0 for a layer on its own
    pooling: Pooling | None = None


def plan_chain(layers: Sequence[Layer], pooling: Pooling | None = None) -> list[Schedule]:
    """The cheapest split into groups. Every layer keeps its strategy, and so its bits.

    The last group takes in the pool that follows the chain, if that pays.
    """
    best: list[tuple[float, list[Group]]] = [(0.0, [])]
    for end, last in enumerate(layers, 1):
        groups = [Group(last.offer.cost, (last,)), *_fused_tails(layers[:end], None)]
        if pooling and end == len(layers):
            groups += _fused_tails(layers, pooling)
        splits, spill = [], _spill_cost(last.problem.output_bytes)
        for group in groups:
            cost, earlier = best[end - len(group.layers)]
            splits.append((cost + group.cost + (0 if group.pooling else spill), [*earlier, group]))
        best.append(min(splits, key=lambda split: split[0]))
    return [Schedule(each.layers, each.band_size, each.pooling) for each in best[-1][1]]


def _fused_tails(layers: Sequence[Layer], pooling: Pooling | None) -> Iterator[Group]:
    """Ever longer groups that end with the last layer, or with the pool."""
    pools = pooling is not None
    for count in range(2 - pools, min(len(layers), MOST_STAGES - pools) + 1):
        if (group := _fused(layers[-count:], pooling)) is None:
            return
        yield group


def _spill_cost(size: int) -> float:
    return SPILL * size * min(size / LEVEL_2_CACHE, 1)


def _fused(apart: Sequence[Layer], pooling: Pooling | None) -> Group | None:
    """These layers as one group with the largest bands that fit, if any do."""
    # Most tensors are too small to pay for the bands' tiles, so their layers need no second plan.
    if _spill_cost(apart[0].problem.output_bytes) < FEWEST_BANDS * TILE:
        return None
    # Other padding modes read rows that are far from the band.
    if any(layer.problem.padding_mode != "zeros" for layer in apart[1:]):
        return None
    layers = tuple([banded for layer in apart if (banded := layer.in_bands)])
    if len(layers) < len(apart):
        return None
    bands = Bands.of(layers, pooling)
    if bands.length <= bands.cuts[-1].grain:
        return None
    weights = sum([layer.weights_size for layer in layers])

    # A larger tensor would spill to a slower level of memory, so its band may overflow L2 a little.
    largest = max([layer.problem.output_bytes for layer in layers[: len(bands.cuts) - 1]])
    room = min(max(LEVEL_2_CACHE, largest // SPILLED_PER_HELD), 2 * LEVEL_2_CACHE) - weights
    gaps = SCRATCH_GAPS + PLANE_GAP * sum(
        [a.problem.out_channels for a, b in pairwise(layers) if a.wants_planes or b.wants_planes]
    )
    scratch = MOST_SCRATCH - max([layer.scratch_size for layer in layers]) - gaps
    each, shared = bands.steady_sizes()
    size = min((room - shared) // each, ceil_div(bands.length, FEWEST_BANDS))
    # A thread's first band holds more: the halos of all the later stages.
    while size > 0 and sum(bands.held_sizes(size)) > min(room, scratch):
        size = size * 3 // 4
    if size < bands.cuts[-1].grain:
        return None
    per_band = shared * SLIDE + weights * FETCH
    per_band += TILE * sum([_fewest_tiles(layer, bands.axis) for layer in layers])
    per_band += RELOAD * sum([_halo_bytes(layer, bands.axis) for layer in layers])
    cost = sum([layer.offer.cost for layer in layers]) + ceil_div(bands.length, size) * per_band
    return Group(cost, layers, size, pooling)


def _halo_bytes(layer: Layer, axis: int) -> int:
    """With 3 taps, thin bands are about as fast as tall ones."""
    problem = layer.problem
    along, across = problem.axes(axis != ROWS)
    lines = max(along.kernel - along.stride, 0) * (problem.groups > 1 and along.kernel > 3)
    return lines * across.size * problem.channels * problem.dtype.itemsize


def _fewest_tiles(layer: Layer, axis: int) -> int:
    """In a band that is cut along this axis."""
    columns = layer.tiling.columns
    across = columns.span_count() if axis == ROWS else columns.out_step
    return across * len(layer.channel_spans.table)
