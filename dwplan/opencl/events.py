"""Order commands that share a device array, on whichever queues they run."""

from __future__ import annotations

import threading
from typing import Any

import pyopencl as cl

lock = threading.Lock()  # hold it from `pending` to `record`, or another thread's event may be lost


def pending(queue: cl.CommandQueue, *arrays: Any) -> list[cl.Event]:
    """What a command on `queue` must wait for before it reads or writes the arrays."""
    earlier = [event for array in arrays for event in array.events]
    for event in earlier:
        # A queue may hold its commands back until it is flushed, however long another waits.
        if (other := event.command_queue) is not None and other != queue:
            other.flush()
    return earlier


def record(done: cl.Event, *arrays: Any) -> None:
    """Let a command that waited for `pending` stand for those events.

    An array that is only read gets it too, so that a later write waits for the read.
    """
    for array in arrays:
        array.events[:] = (*filter(_is_transferring, array.events), done)


def _is_transferring(event: cl.Event) -> bool:
    """Dropping such an event would block, since it keeps the transfer's host array alive."""
    return (
        isinstance(event, cl.NannyEvent)
        and event.command_execution_status > cl.command_execution_status.COMPLETE
    )
