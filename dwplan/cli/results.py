"""The folder of results, in which a file is either whole or absent."""

from __future__ import annotations

import os
import uuid
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from dwplan.spec.arguments import Array


class Results:
    """Keeps the outputs for `source / name` in `target / name.npz`."""

    def __init__(self, source: Path, target: Path) -> None:
        self._root = source if source.is_dir() else source.parent
        self._target = target
        # By device and inode, since two names are one file where the disk ignores letter case.
        self._input_of: dict[tuple[int, int], Path] = {}
        target.mkdir(parents=True, exist_ok=True)

    def save(self, path: Path, outputs: Mapping[str, Array]) -> None:
        result = self._result_of(path)
        if other := self._owner(result):
            raise FileExistsError(f"{result} already holds the result of {other}")
        result.parent.mkdir(parents=True, exist_ok=True)
        draft = result.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            _write(draft, outputs)
            draft.replace(result)
        finally:
            draft.unlink(missing_ok=True)
        self._input_of[_identity(result)] = path

    def discard(self, path: Path) -> None:
        """Remove what an earlier run wrote for `path`."""
        result = self._result_of(path)
        if os.path.isfile(result) and not self._owner(result):
            result.unlink()

    def _result_of(self, path: Path) -> Path:
        return self._target / f"{path.relative_to(self._root)}.npz"

    def _owner(self, result: Path) -> Path | None:
        return self._input_of.get(_identity(result)) if os.path.isfile(result) else None


def _identity(path: Path) -> tuple[int, int]:
    status = path.lstat()
    return status.st_dev, status.st_ino


def _write(path: Path, outputs: Mapping[str, Array]) -> None:
    """As `np.savez` would, which cannot take an output that is named like one of its parameters."""
    with zipfile.ZipFile(path, "x") as archive:
        for name, y in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, y)
