"""What is measured on each model, and the targets."""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

import numpy as np
import onnx

import dwplan
from benchmarks.models import eight_bits
from benchmarks.models.cold import run_cold
from benchmarks.models.engines import at_one_size, installed_engines, own_runtime
from benchmarks.models.published import Feed, is_quantized, make_feed
from benchmarks.network_race import Job, Report, Result, race
from benchmarks.results import Finding

_QUICK_MILLISECONDS = 0.2


def _float(jobs: Sequence[Job]) -> list[Job]:
    return [job for job in jobs if not is_quantized(job.network)]


def steady(jobs: Sequence[Job], options: argparse.Namespace) -> Report:
    """Float models, with the same input again and again."""
    results = race(installed_engines(), _float(jobs), options)
    findings = []
    for threads in options.threads:
        these = [result for result in results if result.threads == threads]
        if large := [result for result in these if not _is_small(result)]:
            speedups = [result.speedup for result in large]
            own = [
                r.milliseconds[own_runtime(r.job.network)] / r.milliseconds["dwplan"] for r in large
            ]
            findings += [
                Finding(f"mean, {threads} threads", geometric_mean(speedups), at_least=1.4),
                Finding("  worst", min(speedups), at_least=1),
                Finding("  mean over the format's own runtime", geometric_mean(own), at_least=1.8),
            ]
        for result in filter(_is_small, these):
            title = f"{result.job.name}, {threads} threads: time over the faster peer's"
            findings.append(Finding(title, 1 / result.speedup, at_most=1.5))
    return [result.line() for result in results], findings


def _is_small(result: Result) -> bool:
    """Its time goes on starting many small steps, so it has a target of its own."""
    return result.peer_time < _QUICK_MILLISECONDS or result.job.name == "gtcrn_stream"


def first_call(jobs: Sequence[Job], options: argparse.Namespace) -> Report:
    """Loading and one run, in a fresh process, and the peak of memory."""
    lines, findings = [], []
    for threads in options.threads:
        ratios = []
        for job in jobs:
            line: dict[str, Any] = {"network": job.name, "threads": threads}
            for title, engine in ("own runtime", own_runtime(job.network)), ("dwplan", "dwplan"):
                cold = run_cold(engine, job.network, [job.input], threads, options.rounds)
                line[f"{title}, ms"] = 1e3 * (cold.load + cold.first[0])
                line[f"{title}, MB"] = cold.megabytes
            ratios.append(line["dwplan, ms"] / line["own runtime, ms"])
            lines.append(line | {"time ratio": ratios[-1]})
        mean = geometric_mean(ratios)
        findings.append(Finding(f"time over the peer's, {threads} threads", mean, at_most=1.3))
    return lines, findings


def _photo_shapes(rng: np.random.Generator) -> Iterator[tuple[int, ...]]:
    """From 0.1 to 1 megapixel, in multiples of 32, as YuNet needs."""
    sizes = [(h, w) for h in range(256, 1200, 32) for w in range(256, 1400, 32)]
    sizes = [(h, w) for h, w in sizes if 1e5 <= h * w <= 1e6 and 0.5 <= h / w <= 1.5]
    return ((1, 3, *sizes[index]) for index in rng.permutation(len(sizes))[:60])


def _line_shapes(rng: np.random.Generator) -> Iterator[tuple[int, ...]]:
    return ((int(lines), 3, 48, 192) for lines in rng.permutation(30) + 1)


_CHANGING = {"yunet_n_dynamic": _photo_shapes, "ppocr_cls": _line_shapes}


def sizes(jobs: Sequence[Job], options: argparse.Namespace) -> Report:
    """Each input has a size that the process has not seen."""
    lines, findings = [], []
    for job in (job for job in jobs if job.name in _CHANGING):
        ports = dwplan.load(job.network).inputs
        shapes = _CHANGING[job.name](np.random.default_rng(0))
        feeds = [make_feed(job.network, ports, shape) for shape in shapes]
        for threads in options.threads:
            peer, ours = (
                run_cold(engine, job.network, feeds, threads, options.rounds)
                for engine in ("onnxruntime", "dwplan")
            )
            for engine, cold in ("onnxruntime", peer), ("dwplan", ours):
                times = {"ms": 1e3 * fmean(cold.first), "repeated, ms": 1e3 * fmean(cold.again)}
                lines.append({"network": job.name, "threads": threads, "engine": engine} | times)
                lines[-1]["MB"] = cold.megabytes
            extra = 1e3 * (fmean(ours.first[1:]) - fmean(ours.again[1:]))
            speedup = sum(peer.first) / sum(ours.first)
            findings += [
                Finding(f"{job.name}, {threads} threads: speed-up", speedup, at_least=1.1),
                Finding("  memory over the peer's", ours.megabytes / peer.megabytes, at_most=1),
                Finding("  a new size, over a repeated one", extra, " ms", at_most=2),
            ]
    return lines, findings


def _in_float16(path: Path, target: Path) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(path), disable_shape_infer=True), target)


def _original_or_half(half: bool, paths: tuple[Path, Path], feed: Feed, threads: int) -> Any:
    feed = {name: x.astype(np.float16) if half else x for name, x in feed.items()}
    return at_one_size("dwplan", paths[half], feed, threads)


def float16(jobs: Sequence[Job], options: argparse.Namespace) -> Report:
    """Each ONNX model converted to float16, against its original."""
    if not (jobs := [job for job in _float(jobs) if job.network.suffix == ".onnx"]):
        return [], []
    with tempfile.TemporaryDirectory() as folder:
        pairs = []
        for job in jobs:
            _in_float16(job.network, half := Path(folder, job.network.name))
            pairs.append(job._replace(network=(job.network, half)))
        engines = {"float32": partial(_original_or_half, False)}
        engines["dwplan"] = partial(_original_or_half, True)
        # Rounding the weights changes the outputs, so this check finds only gross errors.
        results = race(engines, pairs, options, host="dwplan", tolerance=0.25)
    mean = geometric_mean(result.speedup for result in results)
    return [result.line() for result in results], [Finding("mean speed-up", mean, at_least=1)]


SUITES = {
    "steady": steady,
    "first-call": first_call,
    "sizes": sizes,
    "float16": float16,
    "int8": eight_bits.int8,
    "int8-avx2": eight_bits.int8_avx2,
    "accuracy": eight_bits.accuracy,
}
