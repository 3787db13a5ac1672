"""A model's steps, for people."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dwplan.graph.lowering import Label
from dwplan.graph.schedules import BatchSchedule
from dwplan.graph.values import Port
from dwplan.planner.describe import fields, plural, size, table
from dwplan.runtime.steps import LayersStep, NumpyStep, Step
from dwplan.spec.slots import Shape


def describe(
    inputs: Sequence[tuple[Port, Shape]], outputs: Sequence[Port], schedule: BatchSchedule
) -> str:
    lines = []
    for port, shape in inputs:
        lines += fields(input=f"{port}  {port.dtype} {shape}")
    for port, shape in zip(outputs, schedule.output_shapes, strict=True):
        lines += fields(output=f"{port}  {port.dtype} {shape}")
    first = schedule.parts[0]
    program, labels = first.lowered
    if (slices := sum(part.slices for part in schedule.parts)) > 1:
        lines += fields(batch=f"{slices} slices of up to {first.size}, a thread each")
    in_numpy = sum(isinstance(step, NumpyStep) for step in program.steps)
    steps = plural(len(labels), "step") + (f", {in_numpy} of them in NumPy," if in_numpy else "")
    lines += fields(program=f"{steps} over {size(program.arena_size)} of buffers")
    rows = [("step", "runs as (+ is fused)", "result")]
    for step, label in zip(program.steps, labels, strict=True):
        rows += _rows(step, label)
    return "\n".join(["Model", *lines, "", *table(rows, left=(0, 1, 2))])


def runners(step: Step) -> list[str]:
    """What runs each layer of a step, or the step itself."""
    if isinstance(step, LayersStep):
        names = [layer.name for layer in step.executor.schedule.layers]
        return [*names, step.pool.loop] if step.pool else names
    return ["NumPy" if isinstance(step, NumpyStep) else step.loop]


def _rows(step: Step, label: Label) -> Iterator[tuple[str, str, str]]:
    for index, (title, runner) in enumerate(zip(label.titles, runners(step), strict=True)):
        result = "×".join(map(str, label.shape)) if index == len(label.titles) - 1 else ""
        yield str(title), "+ " * (index > 0) + runner, result
