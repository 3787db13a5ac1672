"""The default thread count, and fork safety."""

from __future__ import annotations

import math
import os
from itertools import accumulate

from dwplan import _kernels


def cpu_quota(root: str | os.PathLike[str] = "/") -> int | None:
    """The processors that this process's control groups allow it, rounded up, if they limit it."""
    quotas = []
    for line in _read(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        # A limit on any enclosing group holds too, and a container sees its own as the top one.
        top = f"{root}/sys/fs/cgroup/{controllers}"
        for folder in accumulate(filter(None, group.split("/")), os.path.join, initial=top):
            words = " ".join(_read(f"{folder}/{file}") for file in files).split()
            if len(words) == 2 and words[0].isdigit():
                quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return min(quotas, default=None)


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""


def set_up() -> None:
    if quota := cpu_quota():
        _kernels.set_cpu_quota(quota)
    os.register_at_fork(before=_kernels.before_fork, after_in_child=_kernels.after_fork_in_child)
