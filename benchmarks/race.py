"""Times contenders on one layer, turn by turn."""

import math
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module

from benchmarks.engines import PEERS, Contender, Runner
from benchmarks.layers import Layer
from benchmarks.reference import Expected, expected_conv, expected_im2col
from benchmarks.timing import helpers_apart, median_seconds
from benchmarks.worker import Worker, WorkerError

# After the first round and after each later one, a peer this many times behind another stops.
_HOPELESS = (4.0, 1.5)

# PyTorch allocates its output in every call. This has glibc hand back the same pages, and gives
# every peer the huge pages that NumPy asks for.
_PEER_MALLOC = (
    "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x100000000:glibc.malloc.hugetlb=1"
)


@dataclass
class Outcome:
    """A contender's best medians, in seconds, or why it has none."""

    seconds: float = math.inf
    allocating_seconds: float = math.inf
    strategy: str = ""
    error: str = ""


class Lane:
    """The part of a race that happens inside a contender's process."""

    runner: Runner | None

    def __init__(self, contender: Contender) -> None:
        self.contender = contender
        if contender.engine in PEERS:  # their log lines would break up the progress bar
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)

    def prepare(self, layer: Layer, expected: Expected) -> str:
        self.runner = None  # frees the last layer's buffers and thread pool first
        engine = import_module(f"benchmarks.engines.{self.contender.engine}")
        self.runner = engine.prepare(layer, self.contender)
        if self.runner.result:
            expected.check(self.runner.result())
        return self.runner.strategy

    def take_turn(self, duration: float) -> tuple[float, float]:
        runner = self.runner
        with helpers_apart(self.contender.threads):
            seconds = max(median_seconds(runner.run, duration), runner.lower_bound())
            if runner.run_allocating is None:
                return seconds, math.inf
            return seconds, median_seconds(runner.run_allocating, duration / 2)


class Track:
    """Keeps a process per contender from one race to the next. Close it when done."""

    def __init__(self, rounds: int, turn_seconds: float) -> None:
        self._rounds = rounds
        self._turn_seconds = turn_seconds
        self._workers: dict[Contender, Worker] = {}

    def race(
        self, layer: Layer, heats: Iterable[Collection[Contender]]
    ) -> dict[Contender, Outcome]:
        """Time every contender. Of each heat, only the fastest one's time has to be precise."""
        heats = [heat for heat in heats if heat]
        outcomes = {contender: Outcome() for heat in heats for contender in heat}
        self._prepare(layer, outcomes)
        running = set(outcomes)
        for round_index in range(self._rounds):
            for contender, outcome in outcomes.items():
                if contender in running and not outcome.error:
                    self._take_turn(contender, outcome)
            margin = _HOPELESS[min(round_index, 1)]
            running = {
                contender
                for heat in heats
                for contender in heat
                if outcomes[contender].seconds <= margin * min(outcomes[c].seconds for c in heat)
            }
        return outcomes

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def _prepare(self, layer: Layer, outcomes: dict[Contender, Outcome]) -> None:
        conv, im2col = (cache(partial(f, layer)) for f in (expected_conv, expected_im2col))
        for contender in outcomes:
            if contender not in self._workers or not self._workers[contender].is_alive:
                self._workers[contender] = Worker(
                    partial(Lane, contender), environment_for(contender)
                )
        for contender in outcomes:  # nothing is being timed, so all of them work at once
            if contender.operation == "im2col":
                expected = im2col(contender.dtype, contender.layout)
            else:
                expected = conv(contender.dtype)
            self._workers[contender].start_call("prepare", layer, expected)
        for contender, outcome in outcomes.items():
            try:
                outcome.strategy = self._workers[contender].finish_call()
            except WorkerError as error:
                outcome.error = str(error)

    def _take_turn(self, contender: Contender, outcome: Outcome) -> None:
        try:
            seconds, allocating = self._workers[contender].call("take_turn", self._turn_seconds)
        except WorkerError as error:
            outcome.error = str(error)
        else:
            outcome.seconds = min(outcome.seconds, seconds)
            outcome.allocating_seconds = min(outcome.allocating_seconds, allocating)


def environment_for(contender: Contender) -> dict[str, str]:
    environment = {"OMP_NUM_THREADS": str(contender.threads), "OPENBLAS_NUM_THREADS": "1"}
    if contender.engine in PEERS:
        environment["GLIBC_TUNABLES"] = _PEER_MALLOC
    if isa := contender.isa:
        environment["DWPLAN_ISA"] = environment["ATEN_CPU_CAPABILITY"] = isa
        environment["ONEDNN_MAX_CPU_ISA"] = environment["MKL_ENABLE_INSTRUCTIONS"] = isa.upper()
        if isa == "avx2":  # dwplan then uses AVX-VNNI if the CPU has it, so oneDNN may too
            environment["ONEDNN_MAX_CPU_ISA"] = "AVX2_VNNI"
    return environment
