"""What is measured on each 8-bit model, and the targets."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from math import inf
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from benchmarks.models.accuracy import MOST_RATIO, Outputs, agreement, outputs_of
from benchmarks.models.engines import at_one_size, installed_engines, on_dwplan
from benchmarks.models.published import Feed, is_quantized, original_of, variants
from benchmarks.network_race import Engine, Job, Report, Result, race
from benchmarks.results import Finding
from benchmarks.worker import Worker

_FLOAT = "dwplan in float"


def _quantized(jobs: Sequence[Job]) -> list[Job]:
    return [job for job in jobs if is_quantized(job.network)]


class _Process:
    def outputs(self, path: Path, feeds: Sequence[Feed]) -> Outputs:
        return outputs_of(on_dwplan(path, 1, None), feeds)


def accuracy(jobs: Sequence[Job], options: argparse.Namespace) -> Report:
    """How far 8-bit models are from their own runtimes' optimised and plain kernels."""
    lines = []
    with closing(Worker(_Process, {"DWPLAN_ISA": "baseline"})) as baseline:
        for job in _quantized(jobs):
            feeds = list(variants(job.input))
            found = agreement(job.network, feeds)
            line = {name.replace("_", " "): f"{each:.1e}" for name, each in found._asdict().items()}
            ours = _Process().outputs(job.network, [job.input])
            theirs = baseline.call("outputs", job.network, [job.input])
            same = "yes" if all(map(np.array_equal, ours, theirs)) else "no"
            lines.append(
                {"network": job.name, **line, "ratio": found.ratio, "baseline's bits": same}
            )
    ratios = defaultdict(list)
    for line in lines:  # the dynamic form has no yardstick, and would hide the others' figure
        form = "dynamic" if line["network"].endswith(".dynamic") else "static"
        ratios[form].append(line["ratio"])
    return lines, [
        Finding(f"worst ratio, {form}", float(np.max(each)), at_most=MOST_RATIO)
        for form, each in ratios.items()
    ]


def _on_original(
    folders: Sequence[Path], path: Path, feed: Feed, threads: int
) -> Callable[[], Any]:
    for original in (folder / original_of(path).name for folder in folders):
        if original.name != path.name and original.exists():
            return at_one_size("dwplan", original, feed, threads)
    raise NotImplementedError(path)


def _race(
    engines: Mapping[str, Engine],
    jobs: Sequence[Job],
    options: argparse.Namespace,
    isa: str | None = None,
) -> list[Result]:
    """Peers whose sums saturate are timed all the same. `accuracy` checks dwplan's results."""
    return race(engines, _quantized(jobs), options, tolerance=inf, isa=isa)


def _line(result: Result) -> dict[str, Any]:
    return {title: cell for title, cell in result.line().items() if title != "error"}


def int8(jobs: Sequence[Job], options: argparse.Namespace) -> Report:
    """8-bit models, with the same input again and again."""
    results = _race(
        installed_engines() | {_FLOAT: partial(_on_original, options.folders)}, jobs, options
    )
    findings = []
    for threads in options.threads:
        if not (these := [result for result in results if result.threads == threads]):
            continue
        speedups = [result.speedup for result in these]
        findings += [
            Finding(f"mean, {threads} threads", geometric_mean(speedups), at_least=1.8),
            Finding("  worst", min(speedups), at_least=1),
        ]
        times = [result.milliseconds for result in these]
        if gains := [each[_FLOAT] / each["dwplan"] for each in times if each[_FLOAT]]:
            findings += [
                Finding("  mean over dwplan in float", geometric_mean(gains)),
                Finding("  worst over dwplan in float", min(gains), at_least=1),
            ]
    return list(map(_line, results)), findings


def int8_avx2(jobs: Sequence[Job], options: argparse.Namespace) -> Report:
    """8-bit models, with dwplan and OpenVINO both held to AVX2."""
    engines = {name: partial(at_one_size, name) for name in ("openvino", "dwplan")}
    results = [r for r in _race(engines, jobs, options, "avx2") if r.milliseconds["openvino"]]
    findings = [
        Finding(f"mean, {threads} threads", geometric_mean(speedups), at_least=1.5)
        for threads in options.threads
        if (speedups := [result.speedup for result in results if result.threads == threads])
    ]
    return list(map(_line, results)), findings
