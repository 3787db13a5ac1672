"""The plan of a transposed layer. Its phases always run channels last."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dwplan import _kernels
from dwplan._kernels import Executor
from dwplan.cpu import executors
from dwplan.cpu.epilogues import epilogue_of
from dwplan.planner import describe
from dwplan.planner.phases import (
    Phase,
    as_slice,
    layer_phases,
    rereads_input,
    stacks,
    staged_images,
    turn_count,
)
from dwplan.planner.thresholds import CYCLES_PER_THREAD
from dwplan.planner.views import View, layer_views
from dwplan.planner.windows import Window
from dwplan.plans.plan import Plan
from dwplan.plans.recipe import check_same_output, check_same_shape, read_same_channels
from dwplan.plans.weights import PhaseWeights, Weights, describe_held
from dwplan.spec import arguments, operands
from dwplan.spec.activation import IDENTITY
from dwplan.spec.arguments import Array
from dwplan.spec.caching import cached_property
from dwplan.spec.layouts import LAYOUTS, Layout, WeightsOrder
from dwplan.spec.problem import Axis, Options, Problem
from dwplan.spec.transposed import make_transposed_problem, read_weights

_Index: TypeAlias = tuple[slice, slice, slice]


class Settings(NamedTuple):
    """All that a plan is made from, but for the shape of its input and its weights."""

    dtype: np.dtype[Any]
    weights_shape: tuple[int, ...]  # as the caller has them
    options: Options
    output_padding: tuple[int, int]
    n_threads: int | None


class _Layer(NamedTuple):
    executor: Executor
    packed: tuple[Array, ...]

    @classmethod
    def of(cls, like: Problem, rows: Axis, columns: Axis, weights: Weights, groups: int) -> _Layer:
        """A channels-last layer with the types and the activation of another."""
        outputs, depth, *_ = weights.shape
        order = WeightsOrder(
            weights.shape, (2, 3, 1, 0), (rows.kernel, columns.kernel, depth, outputs)
        )
        problem = replace(
            like,
            layout=LAYOUTS["NHWC"],
            rows=rows,
            columns=columns,
            channels=depth * groups,
            out_channels=outputs,
            groups=groups,
            weights_order=order,
        )
        planned = executors.planned_layer(problem, weights.facts(problem), None, True)
        executor = executors.layer_executor(planned, rows.size, columns.size)
        return cls(executor, (weights.packed_for(planned),))


class _Part(NamedTuple):
    """A phase, ready to bind to arrays."""

    layer: _Layer
    inputs: _Index | None  # None without taps
    outputs: _Index
    stacked: int


class _Buffer:
    """Channels-last images of floats, and copies between them and arrays of any strides."""

    def __init__(self, like: Array, count: int, problem: Problem) -> None:
        dtype = arguments.data_type("x", like.dtype)
        self.images = _kernels.aligned_array((count, *like.shape[1:]), dtype, like)
        self._like = replace(
            problem, dtype=dtype, weights_dtype=dtype, output_dtype=dtype, activation=IDENTITY
        )

    @cached_property
    def _identity(self) -> _Layer:
        """A layer that multiplies by one, since the loops transpose far faster than NumPy."""
        _, height, width, channels = self.images.shape
        ones = Weights(np.ones((channels, 1, 1, 1), self.images.dtype), None)
        layer = _Layer.of(self._like, Axis(height), Axis(width), ones, channels)
        (packed,) = layer.packed
        packed[packed == 0] = -0.0  # the only bias that keeps the sign of a zero
        return layer

    def copy(self, x: Array, y: Array, threads: int | None) -> Array:
        return self._identity.executor.run(self._identity.packed, x, y, threads)


class TransposedPlan(Plan):
    def __init__(
        self, input_shape: tuple[int, ...], weights: PhaseWeights, settings: Settings
    ) -> None:
        self._weights, self._settings = weights, settings
        dtype, _, options, output_padding, n_threads = settings
        self._problem = rows, columns, like = make_transposed_problem(
            input_shape, dtype, weights.whole.values, options, output_padding
        )
        super().__init__((like,), input_shape, n_threads)
        self._is_stacked = stacks(columns, like.out_channels, like.groups)
        self._phases: dict[Phase, _Layer] = {}
        for phase in layer_phases(rows, columns, self._is_stacked):
            axes = phase.rows.axis, phase.columns.axis
            groups = like.groups if phase.has_taps else 1
            self._phases[phase] = _Layer.of(like, *axes, weights.of(phase), groups)
        self._epilogues = (epilogue_of(like.activation),)
        self._rereads = rereads_input(self._phases, rows.size * columns.size)
        # Kept between runs, since new memory costs more in page faults than the layer itself.
        self._idle_buffers: list[tuple[_Buffer, _Buffer]] = []

    @classmethod
    def of(
        cls, input_shape: tuple[int, ...], weights: Array, bias: Any, settings: Settings
    ) -> TransposedPlan:
        dtype, _, options, output_padding, _ = settings
        values = read_weights(weights, input_shape, options)
        problem = make_transposed_problem(input_shape, dtype, values, options, output_padding)
        whole = Weights(values, problem.pointwise.read_bias(bias))
        whole.detach()
        return cls(input_shape, PhaseWeights(whole), settings)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self._problem.output_shape(self._batch)

    @cached_property
    def views(self) -> tuple[View, ...]:
        phase = max(self._phases, key=lambda p: p.rows.axis.dilation * p.columns.axis.dilation)
        return layer_views(phase.rows.axis, phase.columns.axis)

    @property
    def name(self) -> str:
        schedules = [layer.executor.schedule for layer in self._phases.values()]
        return ", ".join(dict.fromkeys(schedule.layers[0].name for schedule in schedules))

    @cached_property
    def windows(self) -> tuple[Window, ...]:
        """Each thread has an equal part of the tiles of every phase."""
        each = [layer.executor for layer in self._phases.values()]
        tiles = self._batch * sum(executor.schedule.tiles_per_image for executor in each)
        useful = self._batch * sum(e.cycles_per_image for e in each) / CYCLES_PER_THREAD
        count = max(min(self._asked_threads or _kernels.default_threads(), int(useful)), 1)
        bounds = [tiles * index // count for index in range(count + 1)]
        return tuple(Window(start, stop, 1 / count) for start, stop in pairwise(bounds))

    @cached_property
    def storage_size(self) -> int:
        return sum(layer.packed[0].nbytes for layer in self._phases.values())

    @property
    def workspace_size(self) -> int:
        return self.n_threads * self._scratch_size

    @property
    def _scratch_size(self) -> int:
        return max(layer.executor.schedule.scratch_size for layer in self._phases.values())

    def run(self, x: Any, out: Any = None, *, n_threads: SupportsIndex | None = None) -> Array:
        threads = self._asked_threads if n_threads is None else arguments.thread_count(n_threads)
        like, x = self._problem.pointwise, arguments.array("x", x)
        batch = operands.check_input(like, x.shape, x.dtype)
        if out is None:
            out = y = self._new_output(x, batch)
        else:
            y = operands.view_output(out)
            operands.check_output(self._problem.output_shape(batch), like.output_dtype, y)
            x = x.copy() if operands.share_memory(x, y) else x
        if batch:
            self._run_images(_as_images(x, like.layout), _as_images(y, like.layout), threads)
        return out  # type: ignore[no-any-return]

    __call__ = run

    def _new_output(self, x: Array, batch: int) -> Array:
        """It is channels last in memory if x is."""
        rows, columns, like = self._problem
        layout, size = like.layout, (rows.out_size, columns.out_size)
        is_last = not x.flags.c_contiguous and x.strides[layout.axes[3]] == x.itemsize
        if layout.channels_first and not is_last:
            planes = _kernels.aligned_array((batch, like.out_channels, *size), like.output_dtype, x)
            return planes.reshape(self._problem.output_shape(batch))
        images = _kernels.aligned_array((batch, *size, like.out_channels), like.output_dtype, x)
        return _from_images(images, layout)

    def _run_images(self, x: Array, y: Array, threads: int | None) -> None:
        """Arrays that are not channels last go through buffers that are, a few images at a time."""
        loads = not _has_pixels(x) and x.dtype.kind == "f" and self._rereads
        stores = not (y[0, 0].flags.c_contiguous if self._is_stacked else _has_pixels(y))
        if not (loads or stores):
            self._run_phases(x, y, threads)
            return
        like, count = self._problem.pointwise, staged_images(x[0].nbytes + y[0].nbytes)
        try:
            buffers = self._idle_buffers.pop()
        except IndexError:
            buffers = _Buffer(x, count, like), _Buffer(y, count, like)
        for first in range(0, len(x), count):
            source, target = x[first : first + count], y[first : first + count]
            loaded, result = (buffer.images[: len(source)] for buffer in buffers)
            if loads:
                source = buffers[0].copy(source, loaded, threads)
            self._run_phases(source, result if stores else target, threads)
            if stores:
                buffers[1].copy(result, target, threads)
        self._idle_buffers.append(buffers)

    def _run_phases(self, x: Array, y: Array, threads: int | None) -> None:
        bound = []
        for layer, inputs, outputs, stacked in self._parts:
            if inputs is None:
                zeros = np.broadcast_to(np.zeros(1, x.dtype), (*y.shape[:3], 1))
                layer.executor.run(layer.packed, zeros, y, threads, self._epilogues)
            else:
                target = _widened(y[outputs], stacked) if stacked > 1 else y[outputs]
                bound.append((layer.executor, layer.packed, x[inputs], target))
        turns = turn_count(x.nbytes, y.nbytes, self.storage_size)
        _kernels.run_phases(bound, self._epilogues, turns, threads)

    @cached_property
    def _parts(self) -> list[_Part]:
        parts = []
        for phase, layer in self._phases.items():
            rows, columns = phase
            inputs = _index(rows.inputs, columns.inputs) if phase.has_taps else None
            outputs = _index(rows.outputs, columns.outputs)
            parts.append(_Part(layer, inputs, outputs, columns.stacked))
        return parts

    def run_window(self, x: Any, out: Any, thread_id: SupportsIndex) -> None:
        raise ValueError("a transposed layer has no run_window: call run, on parts of the batch")

    def with_weights(self, weights: Any, bias: Any = None) -> TransposedPlan:
        given = arguments.array("weights", weights)
        check_same_shape(given, self._settings.weights_shape)
        plan = TransposedPlan.of(self.input_shape, given, bias, self._settings)
        check_same_output(plan._problem.pointwise, self._problem.pointwise)
        return plan

    def with_input_shape(self, shape: Sequence[SupportsIndex]) -> TransposedPlan:
        shape = read_same_channels(shape, self._problem.pointwise)
        return TransposedPlan(shape, self._weights, self._settings)

    def describe(self) -> str:
        like = self._problem.pointwise
        layers = {p: layer.executor.schedule.layers[0] for p, layer in self._phases.items()}
        work = sum(describe.flops(layer.problem) for p, layer in layers.items() if p.has_taps)
        return "\n".join(
            [
                f"Transposed convolution: {describe.transposed_title(self._problem)}",
                *describe.fields(
                    input=f"{self.input_shape} {self.dtype}, {like.layout.name}",
                    output=f"{self.output_shape} {self.output_dtype}",
                    work=describe.amount(self._batch * work, "FLOP"),
                    loops=describe.loops(layers[next(reversed(layers))]),
                    copies="x and the result, unless they are channels last in memory",
                ),
                *describe.memory(self.storage_size, self._scratch_size),
                *describe_held([self._weights.whole, *self._weights.parts.values()]),
                *describe.phases(layers, like.layout.spatial_axes),
            ]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return TransposedPlan, (self.input_shape, self._weights, self._settings)


def _index(rows: range, columns: range) -> _Index:
    return slice(None), as_slice(rows), as_slice(columns)


def _widened(images: Array, count: int) -> Array:
    """A view in which each pixel has the channels of `count` adjacent ones, from itself on."""
    *shape, channels = images.shape
    return as_strided(images, (*shape, count * channels), (*images.strides[:3], images.itemsize))


def _has_pixels(images: Array) -> bool:
    """Whether the channels of each pixel are adjacent."""
    return images.shape[3] == 1 or images.strides[3] == images.itemsize


def _as_images(array: Array, layout: Layout) -> Array:
    """A view as (N, H, W, C)."""
    if layout.name == "NHWC":
        return array
    present = array.transpose([axis for axis in layout.axes if axis >= 0])
    return present[tuple([None if axis < 0 else slice(None) for axis in layout.axes])]


def _from_images(images: Array, layout: Layout) -> Array:
    if layout.name == "NHWC":
        return images
    missing = [index for index, axis in enumerate(layout.axes) if axis < 0]
    whole = images.transpose(*missing, *layout.from_nhwc((0, 1, 2, 3)))
    return whole.squeeze(tuple(range(len(missing))))
