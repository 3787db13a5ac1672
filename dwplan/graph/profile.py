"""Where a model's time goes, measured inside its ordinary runs."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

import numpy as np

from dwplan.graph.describe import runners
from dwplan.graph.trace import ProgramRuns, RoutineCalls, Trace
from dwplan.planner.describe import amount, fields, flops, plural, size, table
from dwplan.runtime.steps import LayersStep, Step
from dwplan.spec.arguments import Array

_SECONDS = 0.2  # of runs, of which there are at least one and at most so many:
_MOST_RUNS = 25
_ROWS_SHOWN = 20
_LONGEST_TITLE = 60  # characters
_BAR_HEIGHT, _LONGEST_BAR = 18, 300  # pixels


class Row(NamedTuple):
    """One step, over the whole batch."""

    number: int  # in its program, or 0 for a call between programs
    step: str
    runs_as: str
    shape: tuple[int, ...]  # of its result, for one slice of the batch
    seconds: float
    share: float  # of the time of all steps
    flops: int  # twice its convolutions' multiply-adds
    bytes: int  # of its operands and weights

    @property
    def flops_per_second(self) -> float:
        return self.flops / self.seconds

    @property
    def bytes_per_second(self) -> float:
        return self.bytes / self.seconds


@dataclass(frozen=True)
class Profile:
    """The times of a model's steps. It prints as a table, and a notebook draws it as a bar chart.

    Attributes
    ----------
    seconds : float
        The median time of a whole run.
    rows : list of named tuples
        The steps, slowest first. Each has `number`, `step`, `runs_as`, `shape`, `seconds`, `share`,
        `flops`, `bytes`, `flops_per_second` and `bytes_per_second`.

    Examples
    --------
    >>> import onnx.parser, dwplan.onnx
    >>> text = '<opset_import: ["": 17]> g (float[n,3] x) => (float[n,3] y) { y = Relu(x) }'
    >>> profile = dwplan.onnx.load(onnx.parser.parse_model(text)).profile(np.ones((1, 3), "f"))
    >>> 0 < profile.rows[0].seconds <= profile.seconds
    True
    """

    seconds: float
    rows: list[Row]

    def __repr__(self) -> str:
        work, moved = sum(row.flops for row in self.rows), sum(row.bytes for row in self.rows)
        shares: dict[str, float] = {}
        for row in self.rows:
            kind = "convolution" if row.flops else row.runs_as
            shares[kind] = shares.get(kind, 0) + row.share
        totals = fields(
            time=f"{_time(self.seconds)} for {plural(len(self.rows), 'step')}",
            work=f"{amount(work, 'FLOP')} at {amount(work / self.seconds, 'FLOP/s')}",
            moved=f"{size(moved)} at {amount(moved / self.seconds, 'B/s')}",
            shares=", ".join(
                f"{k} {shares[k]:.0%}" for k in sorted(shares, key=lambda k: -shares[k])
            ),
        )
        cells = [("time", "share", "FLOP/s", "B/s", "result", "runs as", "step")]
        cells += map(_cells, self.rows[:_ROWS_SHOWN])
        if rest := self.rows[_ROWS_SHOWN:]:
            seconds, share = sum(row.seconds for row in rest), sum(row.share for row in rest)
            cells.append((_time(seconds), f"{share:.1%}", "", "", "", "", f"{len(rest)} more"))
        return "\n".join(["Profile", *totals, "", *table(cells, left=(4, 5, 6))])

    def _repr_svg_(self) -> str:
        shown, parts = self.rows[:_ROWS_SHOWN], []
        for index, row in enumerate(shown):
            top, width = index * _BAR_HEIGHT, _LONGEST_BAR * row.seconds / shown[0].seconds
            title = row.step if len(row.step) <= _LONGEST_TITLE else row.step[:_LONGEST_TITLE] + "…"
            parts.append(
                f'<rect y="{top + 2}" width="{width:.1f}" height="{_BAR_HEIGHT - 4}" '
                f'fill="{"#0072b2" if row.flops else "#e69f00"}"/>'
                f'<text x="{width + 6:.1f}" y="{top + 13}">'
                f"{_time(row.seconds)}  {escape(title)}</text>"
            )
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="800" '
            f'height="{len(shown) * _BAR_HEIGHT}" font-family="sans-serif" font-size="12" '
            f'fill="#777">{"".join(parts)}</svg>'
        )


def profile(run: Callable[[Trace | None], object]) -> Profile:
    """`run` runs the model once, and adds to the trace that it is given."""
    run(None)  # warms the caches and the threads
    totals: list[float] = []
    samples: dict[object, list[Array]] = defaultdict(list)  # by program or routine
    while sum(totals) < _SECONDS and len(totals) < _MOST_RUNS:
        trace, start = Trace(), time.perf_counter()
        run(trace)
        totals.append(time.perf_counter() - start)
        for key, entry in trace.entries.items():
            if isinstance(entry, ProgramRuns):
                samples[key].append(trace[entry.lowered.program])
            else:
                samples[key].append(np.array([entry.nanoseconds]))
    rows = [
        row
        for key, entry in trace.entries.items()
        for row in _rows(entry, (np.maximum(np.median(samples[key], axis=0), 1) / 1e9).tolist())
    ]
    seconds = sum(row.seconds for row in rows)
    rows = [row._replace(share=row.seconds / seconds) for row in rows]
    return Profile(float(np.median(totals)), sorted(rows, key=lambda row: -row.seconds))


def _rows(entry: ProgramRuns | RoutineCalls, seconds: list[float]) -> Iterator[Row]:
    """Without their shares."""
    if isinstance(entry, RoutineCalls):
        yield Row(0, entry.title, entry.runs_as, entry.shape, seconds[0], 0, 0, entry.bytes)
        return
    (program, labels), count = entry.lowered, entry.count
    for number, (step, label) in enumerate(zip(program.steps, labels, strict=True)):
        title, runs_as = " + ".join(map(str, label.titles)), "+".join(runners(step))
        work = count * _flops(step), count * _bytes(step)
        yield Row(number, title, runs_as, label.shape, seconds[number], 0, *work)


def _flops(step: Step) -> int:
    if not isinstance(step, LayersStep):
        return 0
    layers = step.executor.schedule.layers
    return step.operands[0].shape[0] * sum(flops(layer.problem) for layer in layers)


def _bytes(step: Step) -> int:
    """An axis that is broadcast counts once."""
    weights = step.weights[step.computed_weights :] if isinstance(step, LayersStep) else ()
    return sum(each.nbytes for each in weights) + sum(
        x.dtype.itemsize
        * math.prod(n for n, stride in zip(x.shape, x.strides, strict=True) if stride)
        for x in step.operands
    )


def _time(seconds: float) -> str:
    return f"{seconds * 1e3:,.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"


def _cells(row: Row) -> tuple[str, str, str, str, str, str, str]:
    return (
        _time(row.seconds),
        f"{row.share:.1%}",
        amount(row.flops_per_second, "").strip() if row.flops else "",
        amount(row.bytes_per_second, "").strip(),
        "×".join(map(str, row.shape)),
        row.runs_as,
        row.step,
    )
