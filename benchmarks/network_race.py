"""Times engines on whole networks: what `models`, `eager` and `compiled` have in common."""

import argparse
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from benchmarks.engines import Contender
from benchmarks.race import environment_for
from benchmarks.results import Finding
from benchmarks.timing import helpers_apart, median_seconds
from benchmarks.worker import Worker

TOLERANCE = 1e-4  # of the largest value in each of the first engine's outputs
_TURN_SECONDS = 0.1
_SLOW_CALL_SECONDS = 0.25  # such a call is its own average, so two rounds of it are enough

# Takes a network, its input and a thread count. Gives a call that returns the outputs, or
# raises NotImplementedError if it cannot read that network.
Engine = Callable[[Any, Any, int], Callable[[], Sequence[Any]]]
Report = tuple[list[dict[str, Any]], list[Finding]]  # the lines of a table, and the targets


class Job(NamedTuple):
    name: str
    network: Any
    input: Any  # an array, or a dict of them


class Result(NamedTuple):
    job: Job
    threads: int
    milliseconds: dict[str, float | None]  # None for an engine that cannot read the network
    error: float  # dwplan's largest, in the terms of TOLERANCE
    first_seconds: dict[str, float]

    @property
    def peer_time(self) -> float:
        return min(
            time for engine, time in self.milliseconds.items() if time and "dwplan" not in engine
        )

    @property
    def speedup(self) -> float:
        return self.peer_time / self.milliseconds["dwplan"]

    def line(self) -> dict[str, Any]:
        given = self.job.input
        x = next(iter(given.values())) if isinstance(given, dict) else given
        return {
            "network": self.job.name,
            "input": "×".join(map(str, x.shape)),
            "threads": self.threads,
            **{f"{engine}, ms": time for engine, time in self.milliseconds.items()},
            "speed-up": self.speedup,
            "error": f"{self.error:.0e}",
        }


class _Lane:
    """The part of a race that happens inside an engine's process."""

    def __init__(self, engine: Engine, threads: int) -> None:
        self._engine, self._threads = engine, threads

    def prepare(self, job: Job) -> list[np.ndarray] | None:
        self._run = None  # frees the last network first
        try:
            self._run = self._engine(job.network, job.input, self._threads)
        except NotImplementedError:
            return None
        start = time.perf_counter()
        outputs = self._run()
        self._first_seconds = time.perf_counter() - start
        return [np.asarray(output) for output in outputs]

    def first_seconds(self) -> float:
        return self._first_seconds

    def take_turn(self) -> float:
        with helpers_apart(self._threads):
            return median_seconds(self._run, _TURN_SECONDS)


def race(
    engines: Mapping[str, Engine],
    jobs: Sequence[Job],
    options: argparse.Namespace,
    host: str = "",
    tolerance: float = TOLERANCE,
    isa: str | None = None,
) -> list[Result]:
    """Every engine's outputs are checked against the first that runs, before anything is timed.

    If all of them run inside one library, the `host`, they all get its allocator settings. `isa`
    caps the instruction set of those that allow it.
    """
    results = (
        r
        for n in options.threads
        for r in _race(engines, jobs, n, options.rounds, host, tolerance, isa)
    )
    return list(
        tqdm(
            results, total=len(jobs) * len(options.threads), unit="race", leave=False, disable=None
        )
    )


def _race(
    engines: Mapping[str, Engine],
    jobs: Sequence[Job],
    threads: int,
    rounds: int,
    host: str,
    tolerance: float,
    isa: str | None,
) -> Iterator[Result]:
    with ExitStack() as stack:
        workers = {}
        for name, engine in engines.items():
            environment = environment_for(Contender(host or name, isa=isa, threads=threads))
            workers[name] = Worker(partial(_Lane, engine, threads), environment)
            stack.callback(workers[name].close)
        for job in jobs:
            outputs = {name: worker.call("prepare", job) for name, worker in workers.items()}
            outputs = {name: given for name, given in outputs.items() if given is not None}
            expected = next(iter(outputs.values()))
            errors = {name: _error(given, expected) for name, given in outputs.items()}
            if wrong := {name: error for name, error in errors.items() if not error <= tolerance}:
                raise SystemExit(f"wrong results on {job.name}, with these errors: {wrong}")
            best = dict.fromkeys(outputs, math.inf)
            for round_index in range(rounds):
                if round_index < 2 or min(best.values()) < _SLOW_CALL_SECONDS:
                    best = {name: min(best[name], workers[name].call("take_turn")) for name in best}
            times = dict.fromkeys(engines) | {name: 1e3 * best[name] for name in best}
            firsts = {name: workers[name].call("first_seconds") for name in best}
            yield Result(job, threads, times, errors["dwplan"], firsts)


def _error(outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    pairs = zip(outputs, (each.astype(np.float64) for each in expected), strict=True)
    return float(np.max([abs(y - wanted).max() / (abs(wanted).max() or 1) for y, wanted in pairs]))


def make_parser(module: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m benchmarks.{module}", description=description)
    add = parser.add_argument
    add("-t", "--threads", nargs="+", type=int, default=[1, 2], help="default: 1 2")
    add(
        "--only", nargs="+", default=[""], help="only the networks whose names contain one of these"
    )
    add("--rounds", type=int, default=3, help="turns per engine and network; default: 3")
    return parser
