"""A chain of convolutions as steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dwplan.cpu import executors
from dwplan.planner import fusion
from dwplan.plans.weights import Weights
from dwplan.runtime.steps import LayersStep
from dwplan.spec.problem import Problem
from dwplan.spec.slots import Slot


class BoundEpilogue(NamedTuple):
    packed: bytes | None
    operands: Sequence[Slot] = ()  # each with the shape of its layer's result


def bind_layers(
    layers: Sequence[tuple[Problem, Weights]],
    strategy: str | None,
    x: Slot,
    y: Slot,
    epilogues: Sequence[BoundEpilogue],
) -> list[LayersStep]:
    """The slots are (N, H, W, C) whatever the layout, which is that of the tensors between."""
    layout = layers[0][0].layout
    alone = [executors.layer_executor(p, weights.facts(p), strategy) for p, weights in layers]
    planned = [executor.schedule.layers[0] for executor in alone]
    if len(layers) > 1 and not layout.channels_first:
        alone = list(map(executors.bind, fusion.plan_chain(planned)))
    packed = (
        weights.packed_for(layer) for (_, weights), layer in zip(layers, planned, strict=True)
    )

    axes = layout.from_nhwc((0, 1, 2, 3))
    steps: list[LayersStep] = []
    x, done = x.transpose(axes), 0
    for executor in alone:
        schedule, result = executor.schedule, y.transpose(axes)
        if len(steps) < len(alone) - 1:
            result = Slot.new(schedule.output_shape(x.shape[0]), schedule.output_dtype)
        weights = tuple(next(packed) for _ in schedule.layers)
        own = epilogues[done : done + len(weights)]
        operands = (x, result, *(slot.transpose(axes) for each in own for slot in each.operands))
        steps.append(LayersStep(executor, weights, tuple(each.packed for each in own), operands))
        x, done = result, done + len(weights)
    return steps
