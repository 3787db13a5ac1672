"""The default thread count: a container's CPU quota lowers it."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from dwplan import _kernels
from dwplan.cpu import fork
from dwplan.cpu.process import read_text

# By file system type. Together they hold the microseconds allowed in a period, and the period.
_QUOTA_FILES = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}


def set_up() -> None:
    if quota := cpu_quota():
        _kernels.set_cpu_quota(quota)
    fork.guard_openmp()


def cpu_quota(root: str | os.PathLike[str] = "/") -> int | None:
    """The processors that this process's control groups allow it, rounded up, if they limit it."""
    quotas = []
    for kind, folder in _enclosing_groups(Path(root)):
        words = " ".join(read_text(folder / file) for file in _QUOTA_FILES[kind]).split()
        if len(words) == 2 and words[0].isdigit():  # no limit is spelled -1 or max
            quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return min(quotas, default=None)


def _enclosing_groups(root: Path) -> Iterator[tuple[str, Path]]:
    """The type and folder of this process's CPU group and of those above it, which bind it too."""
    groups = {}
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines(root / "proc/self/mountinfo"):
        mount, _, file_system = line.partition(" - ")
        kind, *_, options = file_system.split(" ")
        if kind not in groups or (kind == "cgroup" and "cpu" not in options.split(",")):
            continue
        # A container mounts only its own part of the hierarchy, from the group `top` down.
        top, mount_point = map(_unescape, mount.split(" ")[3:5])
        if groups[kind].is_relative_to(top) and ".." not in groups[kind].parts:
            own = groups[kind].relative_to(top)
            for group in (own, *own.parents):
                yield kind, root / mount_point.lstrip("/") / group


def _lines(path: Path) -> Iterator[str]:
    """Not `splitlines`, which also splits at characters that a folder's name may hold."""
    return filter(None, read_text(path).split("\n"))


def _unescape(path: str) -> str:
    """mountinfo spells white space and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), path)
