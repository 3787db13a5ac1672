"""A record of what one run did, for `describe` and `profile`."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dwplan.graph.lowering import Lowered
from dwplan.graph.schedules import BatchSchedule
from dwplan.graph.values import Node
from dwplan.runtime.program import Program
from dwplan.spec.arguments import Array
from dwplan.spec.slots import Shape


@dataclass
class ProgramRuns:
    lowered: Lowered
    count: int = 0


@dataclass
class RoutineCalls:
    title: str
    runs_as: str
    shape: Shape = ()  # of the first result
    nanoseconds: int = 0  # without those of its bodies
    bytes: int = 0


class Trace(dict[Program, Array]):
    """The clocks of a run's `Context`, and all that ran, in the order in which it first did."""

    def __init__(self, most_rounds: float = np.inf) -> None:
        self.entries: dict[Program | Node, ProgramRuns | RoutineCalls] = {}
        self._rounds_left = most_rounds
        self._in_bodies = 0  # nanoseconds, within the routine that is being timed

    def add_schedule(self, schedule: BatchSchedule) -> None:
        for lowered, _, _, slices in schedule.parts:
            runs = self.entries.setdefault(lowered.program, ProgramRuns(lowered))
            assert isinstance(runs, ProgramRuns)
            runs.count += slices
            self.setdefault(lowered.program, np.zeros(len(lowered.labels), np.int64))

    def routine(self, node: Node, runs_as: str, call: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        calls = self.entries.setdefault(node, RoutineCalls(str(node.op), runs_as))
        assert isinstance(calls, RoutineCalls)
        self._in_bodies, start = 0, time.perf_counter_ns()
        results = call()
        calls.nanoseconds += time.perf_counter_ns() - start - self._in_bodies
        arrays = [y for y in results if isinstance(y, np.ndarray)]
        calls.shape = arrays[0].shape if arrays else ()
        calls.bytes += sum(y.nbytes for y in arrays)
        return results

    def body(self, run: Callable[[Sequence[Any]], list[Any]], operands: Sequence[Any]) -> list[Any]:
        self._rounds_left -= 1
        if self._rounds_left < 0:
            raise ValueError("it takes too many rounds")
        before, start = self._in_bodies, time.perf_counter_ns()
        results = run(operands)
        self._in_bodies = before + time.perf_counter_ns() - start
        return results
