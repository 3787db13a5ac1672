"""One planned convolution on an OpenCL device."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyopencl as cl

from dwplan.opencl import arrays, macros
from dwplan.opencl.depthwise import Depthwise
from dwplan.opencl.device import (
    default_queue,
    describe_device,
    refuse_forked_child,
    work_group_limit,
)
from dwplan.opencl.indirect import Indirect
from dwplan.opencl.program import Launch
from dwplan.opencl.strategy import DeviceStrategy
from dwplan.planner.describe import fields
from dwplan.planner.large_biases import within_int32
from dwplan.spec import arguments, operands
from dwplan.spec.arguments import Array
from dwplan.spec.problem import Problem

STRATEGIES = (Depthwise.name, Indirect.name)
MOST_LAUNCHES = 64  # remembered per layer


def check(problem: Problem, strategy: str | None) -> None:
    """Raise ValueError unless `strategy`, or some strategy if it is None, can run `problem`."""
    if strategy is not None and strategy not in STRATEGIES:
        raise ValueError(
            f"with device='opencl', strategy must be one of {arguments.quoted(STRATEGIES)}, "
            f"not {strategy!r}"
        )
    if strategy == Depthwise.name and problem.depth > 1:
        raise ValueError(
            f"strategy {strategy!r} needs one input channel per group, not {problem.depth}"
        )
    rows, columns = problem.rows, problem.columns
    macros.check_limits(
        rows,
        columns,
        one_input_image=rows.size * columns.size * problem.channels,
        one_output_image=problem.pixels * problem.out_channels,
        the_weights=problem.taps * problem.depth * problem.out_channels,
        the_table=0 if _is_direct(problem, strategy) else problem.taps * problem.pixels,
    )


def _is_direct(problem: Problem, strategy: str | None) -> bool:
    return problem.depth == 1 and strategy != Indirect.name


class DeviceLayer:
    """A problem and its weights, which are uploaded once to each context that runs them.

    `weights` is (kh, kw, depth, output channels). It and `bias` have been validated.
    """

    def __init__(
        self, problem: Problem, weights: Array, bias: Array | None, strategy: str | None
    ) -> None:
        self._schedule(problem, strategy)
        self._packed = _pack(problem, self._strategy, weights, bias)
        self._uploaded: dict[cl.Context, list[cl.Buffer]] = {}
        self.storage_size = sum(part.nbytes for part in self._packed)
        with arrays.reporting_memory():
            self._weights_on(default_queue())

    def _schedule(self, problem: Problem, strategy: str | None) -> None:
        check(problem, strategy)
        self._problem = problem
        direct = _is_direct(problem, strategy)
        self._strategy: DeviceStrategy = Depthwise(problem) if direct else Indirect(problem)
        self._tables: dict[cl.Context, tuple[cl.Buffer, ...]] = {}
        # For each signature of x and out, a list that is empty until such arrays have run.
        self._launches: Callable[[Hashable], list[Launch]] = lru_cache(MOST_LAUNCHES)(lambda _: [])
        self.name = self._strategy.name
        self.workspace_size = self._strategy.table_size

    def with_problem(self, problem: Problem) -> DeviceLayer:
        """The same layer for another image size, sharing the weights on the device."""
        other = copy.copy(self)
        other._schedule(problem, self.name)
        return other

    def run(self, x: Any, out: Any) -> Any:
        """The result, in `out` if there is one, and otherwise on the side where `x` is."""
        known = self._launches(arrays.signature(x, out))
        if known and x.queue:  # arrays like these have passed every check below
            refuse_forked_child()
            try:
                known[0](x.queue, x, out)
            except cl.MemoryError as error:
                raise arrays.out_of_memory(error) from error
            return out
        problem, x = self._problem, arrays.read_input(x)
        shape = problem.output_shape(operands.check_input(problem, x.shape, x.dtype))
        target = arrays.read_output(out, shape, problem.output_dtype)
        result = arrays.run_on_device(self._launch_for, x, target, shape, problem.output_dtype)
        return result if out is None else out

    def describe(self, batch: int) -> list[str]:
        queue = default_queue()
        most_items = work_group_limit(queue.context)
        return fields(
            strategy=self.name,
            device=describe_device(queue.device),
            grid=str(self._strategy.grid(batch, most_items)),
            **self._strategy.describe(most_items),
            transfers="NumPy arrays are copied there and back; pyopencl arrays stay in place",
        )

    def _launch_for(self, queue: cl.CommandQueue, x: Any, y: Any) -> Launch:
        known = self._launches(arrays.signature(x, y))
        if not known:
            known.append(self._prepare(queue, x, y))
        return known[0]

    def _prepare(self, queue: cl.CommandQueue, x: Any, y: Any) -> Launch:
        strategy, layout, context = self._strategy, self._problem.layout, queue.context
        source, target = arrays.place("x", x, layout), arrays.place("out", y, layout)
        weights = self._weights_on(queue)
        if context not in self._tables:
            self._tables[context] = strategy.tables(queue)
        batch = layout.to_nhwc(x.shape)[0]
        fixed = (source.start, target.start, batch, *weights, *self._tables[context])
        configure = partial(strategy.configure, source, target, batch)
        return Launch(context, strategy.file, configure, fixed)

    def _weights_on(self, queue: cl.CommandQueue) -> list[cl.Buffer]:
        if queue.context not in self._uploaded:
            if self._packed[0].dtype == np.float64 and not queue.device.double_fp_config:
                raise ValueError(
                    f"this layer computes in float64, which {queue.device.name.strip()} lacks: "
                    "convert the input and the weights to float32"
                )
            buffers = [arrays.upload(queue, "the weights", part) for part in self._packed]
            self._uploaded[queue.context] = buffers
        return self._uploaded[queue.context]


def _pack(
    problem: Problem, strategy: DeviceStrategy, weights: Array, bias: Array | None
) -> tuple[Array, Array, Array]:
    """The weights and the bias in the type of the sums, and the requantization scales."""
    quantization, dtype = problem.quantization, macros.sum_type(problem)
    requant_scales = np.ones(1, np.float32)  # a kernel takes them even where it does not read them
    if quantization is not None:
        weights = quantization.centred_weights(weights)
        if quantization.output is not None:
            fitted = within_int32(problem, weights, bias)
            if fitted is None:
                raise ValueError("a bias is so large that its sum could overflow int32 on a device")
            bias, requant_scales = fitted.bias, np.resize(fitted.scales, problem.out_channels)
    start = np.zeros(problem.out_channels, dtype) if bias is None else bias.astype(dtype)
    return np.array(strategy.pack(weights), dtype, order="C"), start, requant_scales
