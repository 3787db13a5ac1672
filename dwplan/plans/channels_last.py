"""Arrays whose axes are channels first but whose memory is channels last, as PyTorch's may be.

A depthwise layer runs those through a second schedule, made for channels last, that adds each
output's taps in the same order. So the strides change the speed and never the bits.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from dwplan._kernels import Executor
from dwplan.cpu import executors
from dwplan.planner.direct import channels, rows, stencil
from dwplan.planner.offer import Offer
from dwplan.planner.schedule import Layer, Schedule, plan_layer
from dwplan.spec import operands
from dwplan.spec.arguments import Array
from dwplan.spec.layouts import LAYOUTS
from dwplan.spec.problem import Problem


def applies(problem: Problem, x: Any) -> bool:
    """Whether this is a channels-first depthwise layer, and `x` is channels last in memory."""
    if not (problem.layout.channels_first and problem.depth == 1 < problem.channels):
        return False
    axis = problem.layout.axes[3]
    return (
        type(x) is np.ndarray
        and x.ndim == len(problem.layout.name)
        and x.strides[axis] == x.itemsize
        and not x.flags.c_contiguous
    )


@lru_cache(maxsize=32)
def executor_like(executor: Executor) -> Executor | None:
    """The cheapest channels-last executor that gives the same bits as this one, if any does."""
    (layer,) = executor.schedule.layers
    layout = LAYOUTS[layer.problem.layout.name.replace("C", "") + "C"]
    request = replace(layer.request, problem=replace(layer.problem, layout=layout))
    if layer.problem.quantization is not None:  # integer sums are exact in any order
        return executors.bind(Schedule([plan_layer(request, None)]))
    offers = [("channels", offer) for offer in channels.every_walk(request)]
    if isinstance(along_rows := rows.rows(request), Offer):
        offers.append(("rows", along_rows))
    order = stencil.tap_order(layer.offer)
    for name, offer in sorted(offers, key=lambda named: named[1].cost):
        if stencil.tap_order(offer) == order:
            return executors.bind(Schedule([Layer(request, name, offer)]))
    return None


def run(
    executor: Executor,
    packed: tuple[Array, ...],
    epilogues: tuple[bytes | None, ...],
    problem: Problem,
    x: Array,
    out: Any,
    threads: int | None,
) -> Array:
    """Run on transposed views. A new result is channels last in memory too."""
    batch, first = operands.check_input(problem, x.shape, x.dtype), problem.layout.axes[3]
    last = (*range(first), *range(first + 1, x.ndim), first)
    if out is None:
        back = (*range(first), x.ndim - 1, *range(first, x.ndim - 1))
        return executor.run(packed, x.transpose(last), None, threads, epilogues).transpose(back)
    target = operands.view_output(out)
    operands.check_output(problem.output_shape(batch), problem.output_dtype, target)
    executor.run(packed, x.transpose(last), target.transpose(last), threads, epilogues)
    result: Array = out
    return result
