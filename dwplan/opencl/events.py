"""Order commands that share a device array, on whichever queues they run."""

from __future__ import annotations

import threading
from typing import Any

import pyopencl as cl

_COMPLETE = cl.command_execution_status.COMPLETE  # earlier states are larger

lock = threading.Lock()  # hold it from `pending` to `record`, or another thread's event may be lost
_last_queue: cl.CommandQueue | None = None


def pending(queue: cl.CommandQueue, *arrays: Any) -> list[cl.Event]:
    """What a command on `queue` must wait for before it reads or writes the arrays."""
    global _last_queue
    if queue is not _last_queue:
        if _last_queue is not None:
            _last_queue.flush()  # or it may hold back a command that this one waits for
        _last_queue = queue
    earlier: list[cl.Event] = []
    for array in arrays:
        earlier += array.events
    return earlier


def record(done: cl.Event, *arrays: Any) -> None:
    """Let a command that waited for `pending` stand for those events.

    An array that is only read gets it too, so that a later write waits for the read.
    """
    for array in arrays:
        kept = [done]
        for event in array.events:
            # To drop the event of a transfer under way would block: it keeps the host array alive.
            if type(event) is cl.NannyEvent and event.command_execution_status > _COMPLETE:
                kept.append(event)
        array.events[:] = kept
