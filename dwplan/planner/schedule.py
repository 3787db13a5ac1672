"""A Schedule is everything that the executor needs, as plain data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from dwplan.planner import job, strategies
from dwplan.planner.job import Buffers
from dwplan.planner.offer import Offer, Request
from dwplan.planner.packing import is_scaled
from dwplan.planner.target import CACHE_LINE
from dwplan.planner.tiles import Cut, channel_spans, spatial_spans
from dwplan.planner.views import ceil_div
from dwplan.planner.windows import Window, cut_windows, list_windows
from dwplan.spec.arguments import Array
from dwplan.spec.caching import cached_property
from dwplan.spec.problem import PADDING_MODES

_SPARE = 3 * CACHE_LINE  # bytes after each buffer: loops run whole vectors past the end of a line


def padded_size(size: int) -> int:
    return ceil_div(size, CACHE_LINE) * CACHE_LINE + _SPARE if size else 0


class Layer:
    """One layer with its strategy chosen and its axes cut."""

    def __init__(self, request: Request, name: str, offer: Offer) -> None:
        self.request, self.problem, self.name, self.offer = request, request.problem, name, offer
        self.tiling = tiling = offer.tiling
        self.spans = (
            spatial_spans(tiling.rows),
            spatial_spans(tiling.columns),
            channel_spans(
                self.problem.out_channels, tiling.channels, offer.group, offer.channel_lanes
            ),
        )
        self.shares_input = self.problem.groups == 1
        *self._offsets, self.scratch_size = accumulate(map(padded_size, offer.buffers), initial=0)

    def pack(self, weights: Array, bias: Array | None) -> Array:
        return self.offer.packing.pack(self.problem, weights, bias)

    def job(self) -> dict[str, Any]:
        """The Job struct of job.pxd."""
        problem, offer, quantization = self.problem, self.offer, self.problem.quantization
        low, high, _ = problem.activation
        output_zero = 0
        if quantization is not None and quantization.output is not None:
            output_zero = quantization.output[1]
            stored = quantization.output_range(problem.activation, problem.output_dtype)
            low, high = (bound - output_zero for bound in stored)
        return {
            "algorithm": offer.algorithm,
            "rows": _axis(self.tiling.rows),
            "columns": _axis(self.tiling.columns),
            "channels": problem.channels,
            "depth": problem.depth,
            "multiplier": problem.multiplier,
            "weights_block": offer.packing.weights_block,
            "tile_channels": self.tiling.channels,
            "always_store": offer.always_store,
            "always_load": offer.always_load,
            "padding_mode": PADDING_MODES.index(problem.padding_mode),
            "scaled": is_scaled(problem),
            "clamped": (low, high) != (-math.inf, math.inf),
            "clamp32": (low, high),
            "clamp64": (low, high),
            "input_zero": quantization.input[1] if quantization else 0,
            "output_zero": output_zero,
            "buffers": dict(zip(Buffers._fields, self._offsets, strict=True)),
            offer.settings.family: offer.settings._asdict(),
        }


def _axis(cut: Cut) -> dict[str, int]:
    fields = {**cut.axis._asdict(), "out_step": cut.out_step, "in_step": cut.in_step}
    del fields["pad_after"]  # the spans say where the outputs end
    return fields


def plan_layer(request: Request, strategy: str | None) -> Layer:
    return Layer(request, *strategies.choose(strategies.collect_offers(request), strategy))


class Held(NamedTuple):
    """Where in scratch a fused layer keeps its rows for the next one. Strides are in bytes."""

    offset: int = 0
    row: int = 0
    column: int = 0
    channel: int = 0
    kind: int = 0


_NO_BANDS = np.zeros((0, 1, 2), np.intp)


class Schedule:
    """One layer tile by tile, or several fused layers band by band.

    `bands[band, layer]` is the (start, count) of the rows of that layer that the band needs.
    """

    def __init__(self, layers: Sequence[Layer], bands: Array = _NO_BANDS) -> None:
        self.layers, self.bands = tuple(layers), bands
        self.output_dtype = layers[-1].problem.output_dtype
        self.cost = sum(layer.offer.cost for layer in layers)
        self.scratch_size = max(layer.scratch_size for layer in layers)
        self.held = []
        for index, layer in enumerate(layers[:-1]):
            problem, element = layer.problem, layer.problem.output_dtype
            pixel = problem.out_channels * element.itemsize
            row = problem.columns.out_size * pixel
            self.held.append(
                Held(self.scratch_size, row, pixel, element.itemsize, job.kind(element))
            )
            self.scratch_size += padded_size(row * int(bands[:, index, 1].max()))
        self.held.append(Held())
        self.tiles_per_image = math.prod(len(running) - 1 for running in self.levels)

    @cached_property
    def levels(self) -> list[Array]:
        """The running costs of each loop over an image's tiles, outermost first."""
        if len(self.layers) > 1:
            rows = np.concatenate([[0], self.bands[:, -1, 1].cumsum()])
            return [rows / rows[-1]]
        return [self.layers[0].spans[axis].running_cost for axis in self.layers[0].tiling.order]

    def output_shape(self, batch: int) -> tuple[int, ...]:
        return self.layers[-1].problem.output_shape(batch)

    def forms(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """What the executor expects of the input and of the output."""
        first, last = self.layers[0].problem, self.layers[-1].problem
        sideways = self.layers[0].offer.sideways
        return (
            job.form(first.layout, first.input_shape(1), first.dtype, sideways),
            job.form(last.layout, last.output_shape(1), last.output_dtype, sideways),
        )

    def cut(self, batch: int, n_threads: int) -> Array:
        """The bounds of the windows, in tiles."""
        return cut_windows(self.levels, batch, n_threads)

    def windows(self, batch: int, n_threads: int) -> tuple[Window, ...]:
        return list_windows(self.levels, batch, self.cut(batch, n_threads))
