"""Decide which layers of a chain run together, band by band, and cut their bands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dwplan.planner import strategies
from dwplan.planner.offer import TILE
from dwplan.planner.schedule import Layer, Schedule
from dwplan.planner.sizes import MOST_STAGES
from dwplan.planner.target import KIB, LEVEL_2_CACHE
from dwplan.planner.views import ceil_div
from dwplan.spec.arguments import Array
from dwplan.spec.problem import Problem

# Cycles per byte, tuned on a Zen 5.
SPILL = 1 / 20  # of a tensor that leaves the core's caches between two layers
SLIDE = 1 / 48  # of the rows that two bands share, which are moved up in scratch
FETCH = 1 / 100  # of weights, which every band reads again

FEWEST_BANDS = 8  # per image, so that threads have something to share
BAND_MULTIPLE = 4  # of the bands of an image, so that two or four threads get equal numbers
MOST_SCRATCH = 2048 * KIB
SCRATCH_GAPS = 2 * KIB  # set aside for the alignment and spare bytes of the held rows
SPILLED_PER_HELD = 8  # each so many bytes of the largest tensor justify holding one


class Group(NamedTuple):
    """Consecutive layers that run as one schedule."""

    cost: float
    layers: tuple[Layer, ...]
    band_rows: int = 0  # of the last layer's output; 0 for a layer on its own


def output_bytes(problem: Problem) -> int:
    return problem.pixels * problem.out_channels * problem.output_dtype.itemsize


def plan_chain(layers: Sequence[Layer]) -> list[Schedule]:
    """The cheapest split into groups. Every layer keeps its strategy, and so its bits."""
    banded = [_in_bands(layer) if len(layers) > 1 else None for layer in layers]
    best: list[tuple[float, list[Group]]] = [(0.0, [])]
    for end in range(1, len(layers) + 1):
        choices = [(end - 1, Group(layers[end - 1].offer.cost, (layers[end - 1],)))]
        for start in range(end - 2, max(end - MOST_STAGES, 0) - 1, -1):
            if (group := _fused(banded[start:end])) is None:
                break
            choices.append((start, group))
        start, group = min(choices, key=lambda choice: best[choice[0]][0] + choice[1].cost)
        cost = best[start][0] + group.cost + _spill_cost(layers[end - 1].problem)
        best.append((cost, [*best[start][1], group]))
    return [
        Schedule(group.layers, _bands(group)) if group.band_rows else Schedule(group.layers)
        for group in best[-1][1]
    ]


def _in_bands(layer: Layer) -> Layer | None:
    """The layer planned for bands of rows, if its packed weights and its sums stay the same."""
    request = replace(layer.request, fused=True)
    offer = strategies.BY_NAME[layer.name].offer(request)
    if isinstance(offer, str) or offer.algorithm != layer.offer.algorithm:
        return None
    return Layer(request, layer.name, offer) if offer.packing == layer.offer.packing else None


def _spill_cost(problem: Problem) -> float:
    size = output_bytes(problem)
    return SPILL * size * min(size / LEVEL_2_CACHE, 1)


def _fused(candidates: Sequence[Layer | None]) -> Group | None:
    """These layers as one group with the tallest bands that fit, if any do."""
    layers = tuple(layer for layer in candidates if layer is not None)
    # Other padding modes read rows that are far from the band.
    if len(layers) < len(candidates) or any(
        layer.problem.padding_mode != "zeros" for layer in layers[1:]
    ):
        return None
    weights = sum(
        layer.offer.packing.weights_block
        * ceil_div(layer.problem.out_channels, layer.offer.channel_lanes)
        for layer in layers
    )

    def held(rows: int) -> int:
        """The bytes kept between layers, for a band of so many rows of the last output."""
        total = 0
        for producer, consumer in zip(layers[-2::-1], layers[:0:-1], strict=True):
            axis = consumer.problem.rows
            rows = min((rows - 1) * axis.stride + axis.reach, axis.size)
            total += rows * output_bytes(producer.problem) // axis.size
        return total

    # A larger tensor would spill to a slower level of memory, so its band may overflow L2 a little.
    largest = max(output_bytes(layer.problem) for layer in layers[:-1])
    room = min(max(LEVEL_2_CACHE, largest // SPILLED_PER_HELD), 2 * LEVEL_2_CACHE) - weights
    room = min(room, MOST_SCRATCH - max(layer.scratch_size for layer in layers) - SCRATCH_GAPS)
    height = layers[-1].problem.rows.out_size
    if held(1) > room or height == 1:
        return None
    rows = ceil_div(height, FEWEST_BANDS)
    while held(rows) > room:
        rows = max(rows * 3 // 4, 1)
    bands = ceil_div(height, rows)
    per_band = held(0) * SLIDE + weights * FETCH
    per_band += TILE * sum(
        len(layer.spans[1].table) * len(layer.spans[2].table) for layer in layers
    )
    return Group(sum(layer.offer.cost for layer in layers) + bands * per_band, layers, rows)


def _bands(group: Group) -> Array:
    """The table that Schedule describes, worked out from the last layer back to the first."""
    height = group.layers[-1].problem.rows.out_size
    count = min(ceil_div(height, BAND_MULTIPLE * group.band_rows) * BAND_MULTIPLE, height)
    edges = np.arange(count + 1) * height // count
    first, end = edges[:-1], edges[1:]
    bands = np.empty((count, len(group.layers), 2), np.intp)
    for index in reversed(range(len(group.layers))):
        bands[:, index, 0], bands[:, index, 1] = first, end - first
        axis = group.layers[index].problem.rows
        empty = end == first
        end = np.clip((end - 1) * axis.stride - axis.pad_before + axis.reach, 0, axis.size)
        first = np.clip(first * axis.stride - axis.pad_before, 0, axis.size)
        end = np.where(empty, first, end)
    return bands
