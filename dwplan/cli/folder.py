"""Run a model over a folder of images and .npy files."""

from __future__ import annotations

import itertools
import sys
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from dwplan.cli.inputs import ImageSettings, Reader, find_inputs
from dwplan.onnx import Model
from dwplan.spec.arguments import Array


class _Sample(NamedTuple):
    path: Path
    x: Array  # without the batch axis


def run_folder(
    model: Model, source: Path, target: Path, batch_size: int, settings: ImageSettings
) -> tuple[int, int]:
    """Write each input's results to `target`, and count the files that were done and skipped."""
    if len(model.inputs) != 1 or not model.inputs[0].shape:
        raise ValueError(f"run needs a model with one input of declared shape, not {model!r}")
    fixed_batch = model.inputs[0].shape[0] if isinstance(model.inputs[0].shape[0], int) else None
    reader, runner = Reader(model.inputs[0], settings), _Runner(model, fixed_batch)
    paths = find_inputs(source)
    root = source if source.is_dir() else source.parent
    target.mkdir(parents=True, exist_ok=True)
    with tqdm(total=len(paths), unit="file") as progress:

        def skip(path: Path, error: Exception) -> None:
            progress.write(f"dwplan: skipped {path}: {error}", file=sys.stderr)
            progress.update()

        def readable() -> Iterator[_Sample]:
            for path in paths:
                try:
                    yield _Sample(path, reader.read(path))
                except Exception as error:  # decoders raise many kinds for a damaged file
                    skip(path, error)

        def process(batch: list[_Sample]) -> int:
            try:
                results = runner.run([sample.x for sample in batch])
            except (MemoryError, ValueError) as error:
                if len(batch) > 1:  # many models only claim to take any batch size
                    return sum(process([sample]) for sample in batch)
                skip(batch[0].path, error)
                return 0
            for sample, outputs in zip(batch, results, strict=True):
                _save(target / f"{sample.path.relative_to(root)}.npz", outputs)
            progress.update(len(batch))
            return len(batch)

        done = sum(map(process, _batches(readable(), fixed_batch or batch_size)))
    return done, len(paths) - done


def _batches(samples: Iterable[_Sample], size: int) -> Iterator[list[_Sample]]:
    for _, alike in itertools.groupby(samples, lambda sample: sample.x.shape):
        while batch := list(itertools.islice(alike, size)):
            yield batch


class _Runner:
    """Runs items as one batch, and gives each its part of the outputs."""

    def __init__(self, model: Model, fixed_batch: int | None) -> None:
        self._model, self._fixed_batch = model, fixed_batch
        self._can_batch = True if fixed_batch else None

    def run(self, xs: list[Array]) -> list[dict[str, Array]]:
        if len(xs) > 1 and self._can_batch is None:
            # An output may be as long as the batch by chance, but not for two batch sizes.
            self._can_batch = _leads_with(self._model.run(xs[0][None]), 1)
        size = self._fixed_batch or len(xs)
        if size == 1 or self._can_batch:
            outputs = self._model.run(np.stack(xs + [np.zeros_like(xs[0])] * (size - len(xs))))
            if _leads_with(outputs, size):
                return [{name: y[i] for name, y in outputs.items()} for i in range(len(xs))]
            if size == 1:
                return [outputs]
        raise ValueError("the outputs have no batch axis to split")


def _leads_with(outputs: Mapping[str, Array], size: int) -> bool:
    return all(y.shape[:1] == (size,) for y in outputs.values())


def _save(path: Path, outputs: Mapping[str, Array]) -> None:
    """As `np.savez` would, which cannot take an output that is named like one of its parameters."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, y in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, y)
