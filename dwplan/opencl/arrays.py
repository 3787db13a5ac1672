"""Bring operands to the device and results back, and say where their elements lie."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyopencl as cl
from pyopencl.array import Array as DeviceArray

from dwplan.opencl import events
from dwplan.opencl.device import default_queue, refuse_forked_child
from dwplan.opencl.program import Launch
from dwplan.spec import arguments, operands
from dwplan.spec.arguments import Array
from dwplan.spec.layouts import Layout

Prepare: TypeAlias = Callable[[cl.CommandQueue, Any, Any], Launch]

_USE_HOST_PTR = cl.mem_flags.USE_HOST_PTR


def is_device_array(x: object) -> bool:
    return isinstance(x, DeviceArray)


def read_input(x: Any) -> Any:
    return x if isinstance(x, DeviceArray) else arguments.array("x", x)


def read_output(out: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    if out is None:
        return None
    target = out if isinstance(out, DeviceArray) else operands.view_output(out)
    operands.check_output(shape, dtype, target)
    buffer = target.base_data if isinstance(target, DeviceArray) else None
    if isinstance(buffer, cl.MemoryObjectHolder) and buffer.flags & cl.mem_flags.READ_ONLY:
        raise ValueError("out is read-only")
    return target


class Placement(NamedTuple):
    """Where an array's elements lie in its buffer, counted in elements."""

    start: int
    steps: tuple[int, ...]  # between images, rows, columns and channels
    buffer_is_aligned: bool

    def holds_vectors(self, length: int) -> bool:
        """Whether every run of `length` channels can be moved as one aligned word."""
        *outer, channel_step = self.steps
        return length == 1 or (
            self.buffer_is_aligned
            and channel_step == 1
            and all(step % length == 0 for step in (self.start, *outer))
        )

    def transposed(self) -> Placement:
        image, row, column, channel = self.steps
        return self._replace(steps=(image, column, row, channel))


def place(name: str, array: Any, layout: Layout) -> Placement:
    size = array.dtype.itemsize
    if not array.dtype.isnative or any(step % size for step in (array.offset, *array.strides)):
        raise ValueError(
            f"{name} is on the device, where its elements must be aligned and in native byte "
            f"order, but it has type {array.dtype}, offset {array.offset} and strides "
            f"{array.strides}"
        )
    steps = tuple(array.strides[axis] // size if axis >= 0 else 0 for axis in layout.axes)
    # A buffer that wraps host memory is only as aligned as that memory.
    return Placement(array.offset // size, steps, not array.base_data.flags & _USE_HOST_PTR)


def signature(x: Any, y: Any) -> Hashable:
    """All that decides whether and how a kernel runs on two arrays. None unless in two buffers."""
    if not (isinstance(x, DeviceArray) and isinstance(y, DeviceArray)):
        return None
    source, target = x.base_data, y.base_data
    if not (
        isinstance(source, cl.MemoryObjectHolder) and isinstance(target, cl.MemoryObjectHolder)
    ):
        return None
    return (
        (x.context, x.shape, x.dtype, x.strides, x.offset, source.flags, source.size),
        (y.context, y.shape, y.dtype, y.strides, y.offset, target.flags, target.size),
        _distance(source, target),
    )


def upload(queue: cl.CommandQueue, name: str, values: Array) -> cl.Buffer:
    check_memory(queue, name, values.nbytes)
    clean = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_ONLY, clean.nbytes)
    # On NVIDIA's driver this is four times as fast as creating the buffer with COPY_HOST_PTR.
    cl.enqueue_copy(queue, buffer, clean.reshape(-1).view(np.uint8)).wait()
    return buffer


def check_memory(queue: cl.CommandQueue, name: str, size: int) -> None:
    device = queue.device
    if size > device.max_mem_alloc_size:
        raise MemoryError(
            f"{name} needs {size:,} bytes, but {device.name.strip()} allows at most "
            f"{device.max_mem_alloc_size:,} in one buffer: use a smaller batch or image"
        )


def out_of_memory(error: Exception) -> MemoryError:
    return MemoryError(
        f"the OpenCL device has too little free memory ({error}): use a smaller batch"
    )


@contextmanager
def reporting_memory() -> Iterator[None]:
    """Drivers allocate lazily, so any command may be the one to find the device full."""
    try:
        yield
    except cl.MemoryError as error:
        raise out_of_memory(error) from error


def run_on_device(
    prepare: Prepare, x: Any, out: Any, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Any:
    """Run `prepare(queue, x, y)` on arrays from either side. Without `out`, y ends up where x is.

    x and out are NumPy or device arrays whose shapes and types have been checked.
    """
    x_on_device, out_on_device = isinstance(x, DeviceArray), isinstance(out, DeviceArray)
    queue = _choose_queue(x if x_on_device else None, out if out_on_device else None)
    for name, array in (("x", x), ("out", out)):
        if isinstance(array, DeviceArray) and array.size:
            _check_buffer(name, array)
    if out is None:
        check_memory(queue, "the result", math.prod(shape) * dtype.itemsize)
    with reporting_memory():
        if out is None and x_on_device:
            out = DeviceArray(queue, shape, dtype, allocator=x.allocator)
            out_on_device = True
        elif out is None:
            out = np.empty(shape, dtype)
        if out.size == 0:
            return out

        y = out
        if not out_on_device:
            check_memory(queue, "out", out.nbytes)
            y = DeviceArray(queue, shape, dtype)
        if not x_on_device:
            x = DeviceArray(queue, x.shape, x.dtype.newbyteorder("="), data=upload(queue, "x", x))
        elif _overlap(x, y):
            x = _snapshot(queue, x)
        prepare(queue, x, y)(queue, x, y)
        if not out_on_device:
            _download(queue, y, out)
    return out


def _choose_queue(x: Any, out: Any) -> cl.CommandQueue:
    refuse_forked_child()
    queue = None
    for name, array in (("x", x), ("out", out)):
        if array is None:
            continue
        queue = queue or array.queue
        if queue is None:
            raise ValueError(
                f"{name} has no command queue to run on: pass {name}.with_queue(queue)"
            )
    if x is not None and out is not None and x.context != out.context:
        raise ValueError("x and out belong to different OpenCL contexts")
    return queue or default_queue()


def _check_buffer(name: str, array: Any) -> None:
    if not isinstance(array.base_data, cl.MemoryObjectHolder):
        raise TypeError(f"{name} must lie in an OpenCL buffer, not in shared virtual memory")
    first, end = _byte_range(array)
    if first < 0 or end > array.base_data.size:
        raise ValueError(
            f"{name} reaches past its buffer of {array.base_data.size:,} bytes: its shape, strides "
            f"and offset span bytes {first:,} to {end:,}"
        )


def _byte_range(array: Any) -> tuple[int, int]:
    reaches = [(size - 1) * step for size, step in zip(array.shape, array.strides, strict=True)]
    return (
        array.offset + sum(reach for reach in reaches if reach < 0),
        array.offset + sum(reach for reach in reaches if reach > 0) + array.dtype.itemsize,
    )


def _distance(first: Any, second: Any) -> int | None:
    """The bytes from one buffer to another, if they are the same one or parts of the same one."""
    if (first.associated_memobject or first) != (second.associated_memobject or second):
        return None
    return int(second.offset - first.offset)


def _overlap(x: Any, y: Any) -> bool:
    shift = _distance(x.base_data, y.base_data)
    if shift is None:
        return False
    (x_first, x_end), (y_first, y_end) = _byte_range(x), _byte_range(y)
    return bool(x_first < y_end + shift and y_first + shift < x_end)


def _snapshot(queue: cl.CommandQueue, x: Any) -> DeviceArray:
    first, end = _byte_range(x)
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, end - first)
    with events.lock:
        earlier = events.pending(queue, x)
        copied = cl.enqueue_copy(
            queue, buffer, x.base_data, byte_count=end - first, src_offset=first, wait_for=earlier
        )
        events.record(copied, x)
    return DeviceArray(
        queue,
        x.shape,
        x.dtype,
        data=buffer,
        offset=x.offset - first,
        strides=x.strides,
        events=[copied],
    )


def _download(queue: cl.CommandQueue, y: Any, out: Array) -> None:
    direct = out.flags.c_contiguous and out.dtype.isnative
    host = out if direct else np.empty(y.shape, y.dtype)
    cl.enqueue_copy(queue, host.reshape(-1).view(np.uint8), y.base_data, wait_for=y.events)
    if not direct:
        out[...] = host
