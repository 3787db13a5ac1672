"""Run a model over a folder, and report whatever in it was not run."""

from __future__ import annotations

import errno
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from tqdm import tqdm

from dwplan.cli.batches import Batcher, Outputs
from dwplan.cli.inputs import ImageSettings, Item, Reader
from dwplan.cli.results import Results
from dwplan.cli.search import Search
from dwplan.graph.model import Model
from dwplan.spec.quantization import dequantize

_NO_MORE_WRITES = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


def run_folder(
    model: Model, source: Path, target: Path, batch_size: int, settings: ImageSettings
) -> tuple[int, int]:
    """Write each input's results to `target`, and count what was done and what was skipped."""
    batcher, reader = Batcher(model, batch_size), Reader(model.inputs[0], settings)
    found = Search(source)
    _report_search(found, target)
    if not found.inputs:
        raise ValueError(f"{source} holds no images or .npy files")
    run = _Run(reader, Results(source, target))
    with tqdm(found.inputs, unit="file") as paths:
        for item, outputs in batcher.run(run.read(paths)):
            if isinstance(outputs, Exception):
                run.fail(item.path, outputs)
            else:
                run.save(item, _real(model, outputs))
    return run.done, run.skipped + len(found.unreadable)


def _real(model: Model, outputs: Outputs) -> Outputs:
    """A file has no place for a scale and a zero point, and the integers mean little without."""
    return outputs | {
        port.name: dequantize(outputs[port], *port.quantization)
        for port in model.outputs
        if port.quantization
    }


class _Run:
    """Reads and saves files, and counts how each ended."""

    def __init__(self, reader: Reader, results: Results) -> None:
        self._reader, self._results = reader, results
        self.done = self.skipped = 0

    def read(self, paths: Iterable[Path]) -> Iterator[Item]:
        for path in paths:
            try:
                yield self._reader.read(path)
            except Exception as error:  # decoders raise many kinds for a damaged file
                self.fail(path, error)

    def fail(self, path: Path, error: Exception) -> None:
        self._skip(path, _reason(error))
        try:
            self._results.discard(path)
        except OSError as refusal:
            _say(f"the earlier result of {path} cannot be removed: {_reason(refusal)}")

    def save(self, item: Item, outputs: Outputs) -> None:
        try:
            self._results.save(item.path, outputs)
        except OSError as error:
            if error.errno in _NO_MORE_WRITES:
                raise OSError(
                    f"stopped at {item.path}, with {self.done} done: {_reason(error)}"
                ) from error
            self._skip(item.path, f"its result cannot be written: {_reason(error)}")
            return
        self.done += 1
        if item.has_more_frames:
            self._skip(item.path, "its pages or frames after the first, which was run")

    def _skip(self, path: Path, reason: str) -> None:
        self.skipped += 1
        _say(f"skipped {path}: {reason}")


def _report_search(found: Search, target: Path) -> None:
    for path, error in found.unreadable.items():
        _say(f"skipped {path}: {_reason(error)}")
    for link, name in found.aliases.items():
        _say(f"{link} is the folder {name}, which is read once")
    target = target.resolve()  # it may lie among the inputs, with the results of an earlier run
    kinds = Counter(
        path.suffix.lower() or "without a suffix"
        for path in found.others
        if not (path.suffix == ".npz" and path.resolve().is_relative_to(target))
    )
    if kinds:
        counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
        _say(f"ignored files that are not named as images or .npy files: {counts}")


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _say(message: str) -> None:
    tqdm.write(f"dwplan: {message}", file=sys.stderr)
