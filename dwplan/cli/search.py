"""Find the pictures and .npy files under a folder, and account for everything else in it."""

from __future__ import annotations

import os
from collections import deque
from pathlib import Path

from dwplan.cli.pictures import picture_suffixes


class Search:
    """What `source` holds. Names that start with a dot are passed over.

    Attributes
    ----------
    inputs
        Pictures and .npy files, in order.
    unreadable
        Folders that cannot be listed and links that lead nowhere, each with the reason.
    aliases
        Links to a folder that was read under another name, each with that name.
    others
        Files that are neither pictures nor .npy files.
    """

    def __init__(self, source: Path) -> None:
        self.inputs: list[Path] = []
        self.unreadable: dict[Path, OSError] = {}
        self.aliases: dict[Path, Path] = {}
        self.others: list[Path] = []
        if source.is_file():
            self.inputs.append(source)
        elif source.is_dir():
            self._walk(source)
        else:
            raise ValueError(f"{source} is neither a folder nor a file")
        self.inputs.sort()

    def _walk(self, root: Path) -> None:
        """Read each folder once, since links may form cycles."""
        suffixes = {".npy", *picture_suffixes()}
        names: dict[Path, Path] = {}
        folders = deque([root])
        while folders:
            folder = folders.popleft()
            if (name := names.setdefault(folder.resolve(), folder)) != folder:
                self.aliases[folder] = name
                continue
            for path in self._list(folder):
                if os.path.isdir(path):
                    # Links wait until last, so that a folder keeps its own name if it has one.
                    folders.insert(len(folders) if os.path.islink(path) else 0, path)
                elif path.suffix.lower() in suffixes:
                    self.inputs.append(path)
                else:
                    self._pass_over(path)

    def _list(self, folder: Path) -> list[Path]:
        try:
            return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        except OSError as error:
            self.unreadable[folder] = error
            return []

    def _pass_over(self, path: Path) -> None:
        try:
            path.stat()
            self.others.append(path)
        except OSError as error:  # it may have been a folder of pictures
            self.unreadable[path] = error
