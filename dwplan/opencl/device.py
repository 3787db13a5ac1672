"""Choose a device, and say whether it can be used."""

from __future__ import annotations

import ctypes
import os
import threading
from functools import cache

import pyopencl as cl

from dwplan.cpu.process import inherited_libraries

_choosing = threading.Lock()


def default_queue() -> cl.CommandQueue:
    """The queue on which NumPy arrays are computed. Device arrays may be made on it too.

    Its device is the one that `PYOPENCL_CTX` names, or else the first GPU, or else the first
    device of any kind. The choice is made once per process.

    Returns
    -------
    pyopencl.CommandQueue
        The same queue at every call.

    Raises
    ------
    RuntimeError
        If there is no such device, or this process was forked from one that had used OpenCL.

    Examples
    --------
    >>> import numpy as np
    >>> import pyopencl.array
    >>> import dwplan.opencl
    >>> x = pyopencl.array.to_device(dwplan.opencl.default_queue(), np.float32([[1, 2, 3]]))
    >>> dwplan.depthwise_conv(x, np.float32([[1, 1]]), layout="HW", device="opencl").get()
    array([[3., 5.]], dtype=float32)
    """
    refuse_forked_child()
    with _choosing:
        return _open_queue()


def refuse_forked_child() -> None:
    """Drivers lose their threads in a fork, and the child would hang at its first command."""
    if _owner_of_drivers() != os.getpid():
        raise RuntimeError(
            "OpenCL was in use when this process was forked, and drivers do not survive a fork: "
            "start workers with multiprocessing's 'spawn' method"
        )


def work_group_limit(context: cl.Context) -> int:
    """The most items in a one-dimensional work group, on every device of the context."""
    return min(min(d.max_work_group_size, d.max_work_item_sizes[0]) for d in context.devices)


def describe_device(device: cl.Device) -> str:
    return (
        f"{device.name.strip()} ({device.platform.name}), {device.max_compute_units} compute "
        f"units, {device.global_mem_size / 2**30:.1f} GiB"
    )


@cache
def _owner_of_drivers() -> int | None:
    """The process that may use OpenCL: the first to ask, unless a driver came with its fork."""
    # Every driver exports this function. So does pyopencl's loader, which is harmless.
    entry_points = {_extension_lookup(path) for path in inherited_libraries()}
    return None if entry_points - {None, _extension_lookup(cl._cl.__file__)} else os.getpid()


def _extension_lookup(path: str) -> int | None:
    """The address of clGetExtensionFunctionAddress in a loaded library or its dependencies."""
    try:
        function = ctypes.CDLL(path, os.RTLD_NOLOAD).clGetExtensionFunctionAddress
    except (OSError, AttributeError):
        return None
    return ctypes.cast(function, ctypes.c_void_p).value


@cache
def _open_queue() -> cl.CommandQueue:
    named = os.environ.get("PYOPENCL_CTX")
    try:
        if named:
            return cl.CommandQueue(cl.create_some_context(interactive=False))
        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
        gpus = [device for device in devices if device.type & cl.device_type.GPU]
        return cl.CommandQueue(cl.Context([(gpus or devices)[0]]))
    except (cl.Error, RuntimeError, IndexError) as error:
        wanted = f"that matches PYOPENCL_CTX={named!r}" if named else "at all"
        raise RuntimeError(
            f"device='opencl' found no OpenCL device {wanted} ({error}): install your GPU's OpenCL "
            "driver, or PoCL for a CPU"
        ) from error
