"""A Schedule is everything that the executor needs, as plain data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from dwplan.planner import job, strategies
from dwplan.planner.job import Buffers
from dwplan.planner.offer import Offer, Request
from dwplan.planner.packing import is_scaled
from dwplan.planner.target import CACHE_LINE
from dwplan.planner.tiles import (
    COLUMNS,
    ROWS,
    Cut,
    Spans,
    channel_spans,
    check_span_count,
    spatial_spans,
)
from dwplan.planner.views import ceil_div
from dwplan.planner.windows import Window, cut_windows, list_windows
from dwplan.spec.arguments import Array
from dwplan.spec.caching import cached_property
from dwplan.spec.problem import PADDING_MODES, Axis, Problem

_SPARE = 3 * CACHE_LINE  # bytes after each buffer: loops run whole vectors past the end of a line
FEWEST_BANDS = 8  # per image, so that threads have something to share
BAND_MULTIPLE = 4  # of the bands of an image, so that two or four threads get equal numbers


def padded_size(size: int) -> int:
    return ceil_div(size, CACHE_LINE) * CACHE_LINE + _SPARE if size else 0


class Layer:
    """One layer with its strategy chosen and its tiles sized.

    `choice` is the request that the strategy was chosen for, if that is another image's.
    """

    def __init__(
        self, request: Request, name: str, offer: Offer, choice: Request | None = None
    ) -> None:
        self.request, self.problem, self.name, self.offer = request, request.problem, name, offer
        self.choice = choice or request
        self.tiling = tiling = offer.tiling
        check_span_count(max(tiling.rows.span_count(), tiling.columns.span_count()))
        self.channel_spans = channel_spans(
            self.problem.out_channels, tiling.channels, offer.group, offer.channel_lanes
        )
        vectors = ceil_div(self.problem.out_channels, offer.channel_lanes)
        self.weights_size = vectors * offer.packing.weights_block
        self.wants_planes = request.planar and name == "rows"  # others are faster on pixels
        self.shares_input = self.problem.groups == 1
        *self._offsets, self.scratch_size = accumulate(map(padded_size, offer.buffers), initial=0)

    @cached_property
    def spans(self) -> tuple[Spans, Spans, Spans]:
        rows, columns = map(spatial_spans, self.tiling[:2])
        return rows, columns, self.channel_spans

    @cached_property
    def in_bands(self) -> Layer | None:
        """The layer planned for bands, if its sums stay the same."""
        if self.name == "pointwise":  # its one view is the image, so its rows are adjacent already
            return self
        return self._offered_again(replace(self.request, fused=True))

    def fitted_to(self, problem: Problem) -> Layer:
        """With tiles for one member of its class, or itself if those would change the bits."""
        if problem == self.problem:
            return self
        return self._offered_again(replace(self.request, problem=problem)) or self

    def resized(self, problem: Problem) -> Layer:
        """For a member of this layer's class, with the same tiles and scratch."""
        if problem == self.problem:
            return self
        down, across = problem.axes(self.offer.sideways)
        rows = self.tiling.rows._replace(axis=down)
        columns = self.tiling.columns._replace(axis=across)
        offer = self.offer._replace(
            cost=self.offer.cost * problem.pixels / self.problem.pixels,
            tiling=self.tiling._replace(rows=rows, columns=columns),
        )
        return Layer(replace(self.request, problem=problem), self.name, offer, self.choice)

    def _offered_again(self, request: Request) -> Layer | None:
        offer = strategies.BY_NAME[self.name].offer(request)
        if isinstance(offer, str) or not offer.sums_like(self.offer):
            return None
        return Layer(request, self.name, offer, self.choice)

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
    return Layer(request, *strategies.choose(request, strategy))


class Held(NamedTuple):
    """Where in scratch a fused layer keeps its band for the next one. Strides are in bytes."""

    offset: int = 0
    column: int = 0
    channel: int = 0
    kind: int = 0


class Pooling(NamedTuple):
    """The windows of a pool that reads the last layer's bands. A step's loop computes it."""

    rows: Axis
    columns: Axis

    def over(self, height: int, width: int) -> Pooling:
        return Pooling(self.rows._replace(size=height), self.columns._replace(size=width))

    def cuts(self, layer: Layer) -> tuple[Cut, Cut]:
        """Of the pool that follows this layer. It has no tiles of its own here."""
        rows, columns = self.over(layer.problem.rows.out_size, layer.problem.columns.out_size)
        return Cut(rows, False, rows.out_size), Cut(columns, False, columns.out_size)


class Bands(NamedTuple):
    """How fused layers are cut: into bands of lines: rows, or the columns of a single row."""

    axis: int
    cuts: tuple[Cut, ...]  # of that axis, in each stage
    line_bytes: tuple[int, ...]  # of one line of each layer's output

    @classmethod
    def of(cls, layers: Sequence[Layer], pooling: Pooling | None) -> Bands:
        problems = [layer.problem for layer in layers]
        is_one_row = not pooling and all(p.rows.size == p.rows.out_size == 1 for p in problems)
        cuts = [layer.tiling.columns if is_one_row else layer.tiling.rows for layer in layers]
        lines = [p.output_bytes // cut.axis.out_size for p, cut in zip(problems, cuts, strict=True)]
        cuts += pooling.cuts(layers[-1])[:1] if pooling else ()
        return cls(COLUMNS if is_one_row else ROWS, tuple(cuts), tuple(lines))

    @property
    def length(self) -> int:
        """Of the last stage's output."""
        return self.cuts[-1].axis.out_size

    def held_sizes(self, size: int) -> list[int]:
        """The most bytes that each stage but the last keeps, for a band of this size."""
        sizes, grain = [], self.cuts[-1].grain
        size = ceil_div(size, grain) * grain
        for index in range(len(self.cuts) - 1, 0, -1):
            axis, grain = self.cuts[index].axis, self.cuts[index - 1].grain
            read = (size - 1) * axis.stride + axis.reach
            size = min(ceil_div(read + grain - 1, grain) * grain, axis.size)
            sizes.append(size * self.line_bytes[index - 1])
        return sizes[::-1]

    def steady_sizes(self) -> tuple[int, int]:
        """The bytes held for each line of a band, and those that it keeps of the one before."""
        new, each, shared = 1, 0, 0
        for index in range(len(self.cuts) - 1, 0, -1):
            axis, line = self.cuts[index].axis, self.line_bytes[index - 1]
            new *= axis.stride
            each += new * line
            shared += min(max(axis.reach - axis.stride, 0), axis.size) * line
        return each, shared


def band_count(length: int, band_size: int, grain: int) -> int:
    grains = ceil_div(length, grain)
    count = ceil_div(grains, BAND_MULTIPLE * ceil_div(band_size, grain)) * BAND_MULTIPLE
    return min(max(count, FEWEST_BANDS), grains)


class Schedule:
    """One layer tile by tile, or fused layers in bands of at most `band_size`, in whole grains."""

    def __init__(
        self, layers: Sequence[Layer], band_size: int = 0, pooling: Pooling | None = None
    ) -> None:
        self.layers, self.band_size, self.pooling = tuple(layers), band_size, pooling
        self.output_dtype = layers[-1].problem.output_dtype
        self.scratch_size = max(layer.scratch_size for layer in layers)
        self.held = []
        for index, size in enumerate(self.bands.held_sizes(band_size)):
            pair = layers[index : index + 2]
            element, channels = pair[0].problem.output_dtype, pair[0].problem.out_channels
            column, channel = channels * element.itemsize, element.itemsize
            if any(layer.wants_planes for layer in pair):
                # Planes lie an odd number of cache lines apart, so that they use different sets.
                column, channel = channel, (ceil_div(size, channels * CACHE_LINE) | 1) * CACHE_LINE
                size = channels * channel
            self.held.append(Held(self.scratch_size, column, channel, job.kind(element)))
            self.scratch_size += padded_size(size)
        self.held.append(Held())

    def resized(self, height: int, width: int) -> Schedule:
        """What `Executor.resized` runs: the same tiles and scratch, on an input of this size."""
        schedule, layers = copy(self), []
        for layer in self.layers:
            problem = layer.problem.resized(height, width)
            layers.append(layer.resized(problem))
            height, width = problem.rows.out_size, problem.columns.out_size
        schedule.layers = tuple(layers)
        return schedule

    @property
    def bands(self) -> Bands:
        return Bands.of(self.layers, self.pooling)

    def pool_stage(self) -> tuple[dict[str, int], dict[str, int], tuple[Cut, Cut]]:
        """The rows and columns of the pool's Job, which say what each band needs, and its cuts."""
        assert self.pooling
        rows, columns = cuts = self.pooling.cuts(self.layers[-1])
        return _axis(rows), _axis(columns), cuts

    @property
    def tiles_per_image(self) -> int:
        if self.band_size:
            bands = self.bands
            return band_count(bands.length, self.band_size, bands.cuts[-1].grain)
        return math.prod(len(spans.table) for spans in self.layers[0].spans)

    @property
    def band_edges(self) -> Array:
        """Where bands start in the last stage's output, and where the last one ends."""
        bands, count = self.bands, self.tiles_per_image
        grain = bands.cuts[-1].grain
        edges = np.arange(count + 1) * ceil_div(bands.length, grain) // count * grain
        return np.minimum(edges, bands.length)

    @property
    def levels(self) -> list[Array]:
        """The running costs of each loop over an image's tiles, outermost first."""
        if self.band_size:
            return [self.band_edges / self.bands.length]
        return [self.layers[0].spans[axis].running_cost for axis in self.layers[0].tiling.order]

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
