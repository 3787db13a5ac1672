"""Keep a forked child from waiting for an import that one of its parent's threads had begun.

An import holds its module's lock, which Python leaves locked in the child. dwplan imports its
loops and optional parts on first use, so any thread that plans may be importing.
"""

from __future__ import annotations

import importlib
import logging  # noqa: F401  (see guard_imports)
import os
import sys
import threading
import time
from types import FrameType

_LONGEST_WAIT = 30.0  # seconds, in case the import is itself waiting for the forking thread
_POLL_INTERVAL = 0.001


def guard_imports() -> None:
    # Hooks run last first. That of `logging` must follow this one: it takes a lock that the
    # imports need.
    os.register_at_fork(before=_wait_for_imports, after_in_child=_forget_unfinished_imports)


def _wait_for_imports() -> None:
    forking, give_up = threading.get_ident(), time.monotonic() + _LONGEST_WAIT
    while time.monotonic() < give_up and any(
        _is_importing(frame) for thread, frame in sys._current_frames().items() if thread != forking
    ):
        time.sleep(_POLL_INTERVAL)


def _is_importing(frame: FrameType | None) -> bool:
    """Whether a thread, given by its innermost frame, is importing dwplan or on its behalf."""
    called_import = False
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if _is_ours(module) and (called_import or frame.f_code.co_name == "<module>"):
            return True
        called_import |= module == "importlib._bootstrap"
        frame = frame.f_back
    return False


def _forget_unfinished_imports() -> None:
    """Let the child start afresh on a module that was still being found or read at the fork."""
    locks = importlib._bootstrap._module_locks  # type: ignore[attr-defined]
    for name in filter(_is_ours, list(locks)):
        lock = locks[name]()
        if lock and lock.owner != threading.get_ident():
            del locks[name]
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "dwplan"
