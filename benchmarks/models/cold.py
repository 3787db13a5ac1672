"""What a fresh process pays: loading, the first run of each size, and memory."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from benchmarks.engines import Contender
from benchmarks.models.engines import ENGINES
from benchmarks.models.published import Feed
from benchmarks.race import environment_for
from benchmarks.timing import helpers_apart
from benchmarks.worker import Worker


class Cold(NamedTuple):
    load: float  # seconds, after the imports
    first: list[float]  # of each input's first run
    again: list[float]  # and of a second one straight after it
    megabytes: float  # that all this adds to the peak


def run_cold(engine: str, path: Path, feeds: Sequence[Feed], threads: int, rounds: int) -> Cold:
    """Each figure is its best over several processes."""
    results = []
    for _ in range(rounds):
        # With the default allocator, since the peers' own settings would keep freed memory.
        worker = Worker(_Process, environment_for(Contender("dwplan", threads=threads)))
        try:
            results.append(worker.call("measure", engine, path, feeds, threads))
        finally:
            worker.close()
    loads, firsts, agains, megabytes = zip(*results, strict=True)
    first, again = ([min(times) for times in zip(*runs, strict=True)] for runs in (firsts, agains))
    return Cold(min(loads), first, again, min(megabytes))


class _Process:
    def measure(self, engine: str, path: Path, feeds: Sequence[Feed], threads: int) -> Cold:
        modules = {"dwplan": f"dwplan{path.suffix}", "xnnpack": "ai_edge_litert.interpreter"}
        importlib.import_module(modules.get(engine, engine))
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        before, start = _peak_megabytes(), perf_counter()
        run = ENGINES[engine](path, threads, None)
        load, times = perf_counter() - start, []
        for feed in feeds:
            with helpers_apart(threads):
                for _ in range(2):
                    start = perf_counter()
                    run(feed)
                    times.append(perf_counter() - start)
        return Cold(load, times[::2], times[1::2], _peak_megabytes() - before)


def _peak_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
