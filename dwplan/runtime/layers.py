"""A chain of convolutions as steps."""

from __future__ import annotations

from collections.abc import Sequence

from dwplan.cpu import executors
from dwplan.planner import fusion
from dwplan.plans.weights import Weights
from dwplan.runtime.steps import LayersStep
from dwplan.spec.problem import Problem
from dwplan.spec.slots import Slot


def bind_layers(
    layers: Sequence[tuple[Problem, Weights]],
    strategy: str | None,
    x: Slot,
    y: Slot,
    residual: Slot | None = None,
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
    ends = tuple(slot.transpose(axes) for slot in (y, residual) if slot)
    steps: list[LayersStep] = []
    x = x.transpose(axes)
    for executor in alone:
        schedule, results = executor.schedule, ends
        if len(steps) < len(alone) - 1:
            results = (Slot.new(schedule.output_shape(x.shape[0]), schedule.output_dtype),)
        weights = tuple(next(packed) for _ in schedule.layers)
        steps.append(LayersStep(executor, weights, (x, *results)))
        x = results[0]
    return steps
