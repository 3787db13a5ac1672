"""A model's steps, for people."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from dwplan.graph.lowering import Label, Lowered
from dwplan.graph.runners import Runner
from dwplan.graph.schedules import BatchSchedule
from dwplan.graph.trace import ProgramRuns, Trace
from dwplan.graph.values import Port
from dwplan.planner.describe import fields, plural, size, table
from dwplan.runtime.program import Context
from dwplan.runtime.steps import LayersStep, NumpyStep, Step
from dwplan.spec.slots import Shape

_MOST_ROUNDS = 1000  # of loops, which made-up inputs might never end
_HEADINGS = "step", "runs as (+ is fused)", "result"


def describe(
    inputs: Sequence[tuple[Port, Shape]], outputs: Sequence[Port], schedule: BatchSchedule
) -> str:
    lines = _ports("input", inputs)
    lines += _ports("output", zip(outputs, schedule.output_shapes, strict=True))
    first = schedule.parts[0]
    program, labels = first.lowered
    if (slices := sum(part.slices for part in schedule.parts)) > 1:
        lines += fields(batch=f"{slices} slices of up to {first.size}, a thread each")
    in_numpy = sum(isinstance(step, NumpyStep) for step in program.steps)
    steps = plural(len(labels), "step") + (f", {in_numpy} of them in NumPy," if in_numpy else "")
    lines += fields(program=f"{steps} over {size(program.arena_size)} of buffers")
    return _text(lines, _program_rows(first.lowered))


def describe_sections(
    inputs: Sequence[tuple[Port, Shape]], outputs: Sequence[Port], runner: Runner, context: Context
) -> str:
    """Only a run tells the shapes that routines make, so it runs the model on ones."""
    lines, trace = _ports("input", inputs), Trace(_MOST_ROUNDS)
    ones = [np.ones(shape, port.dtype) for port, shape in inputs]
    try:
        results = runner.run(ones, context._replace(clocks=trace))
    except ValueError as error:
        lines += fields(stopped=str(error))
    else:
        lines += _ports("output", zip(outputs, [y.shape for y in results], strict=True))
    rows, programs = [], 0
    for entry in trace.entries.values():
        if isinstance(entry, ProgramRuns):
            rows += _program_rows(entry.lowered)
            programs += 1
        else:
            rows.append((entry.title, entry.runs_as, "×".join(map(str, entry.shape))))
    calls = plural(len(trace.entries) - programs, "call")
    lines += fields(sections=f"{plural(programs, 'program')} and {calls}, for inputs of all ones")
    return _text(lines, rows)


def _ports(kind: str, ports: Iterable[tuple[Port, Shape]]) -> list[str]:
    return [
        line for port, shape in ports for line in fields(**{kind: f"{port}  {port.dtype} {shape}"})
    ]


def _text(lines: Sequence[str], rows: Sequence[tuple[str, str, str]]) -> str:
    return "\n".join(["Model", *lines, "", *table([_HEADINGS, *rows], left=(0, 1, 2))])


def _program_rows(lowered: Lowered) -> list[tuple[str, str, str]]:
    steps = zip(lowered.program.steps, lowered.labels, strict=True)
    return [row for step, label in steps for row in _rows(step, label)]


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
