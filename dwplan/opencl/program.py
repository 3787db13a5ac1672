"""Build the .cl files with a layer's constants, and launch them."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib import resources
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
import pyopencl as cl

from dwplan.opencl import events
from dwplan.opencl.device import work_group_limit
from dwplan.planner.views import ceil_div

Macros: TypeAlias = dict[str, int | str]

_building = threading.Lock()  # warning filters belong to the whole process

_HEADERS = {
    "depthwise": ("geometry", "numbers"),
    "indirect": ("geometry", "numbers"),
    "im2col": ("geometry",),
    "table": ("geometry",),
}


class Grid(NamedTuple):
    """A one-dimensional range of work groups."""

    groups: int
    group_size: int

    @classmethod
    def covering(cls, items: int, group_size: int) -> Grid:
        return cls(ceil_div(items, group_size), group_size)

    def __str__(self) -> str:
        return f"{self.groups:,} work groups of {self.group_size} items"


Configure: TypeAlias = Callable[[int], tuple[Macros, Grid]]


class Launch:
    """The kernel of `name`.cl, ready to run on a grid from any thread.

    `configure` gives its constants and grid, for work groups of at most so many items. Its
    arguments are the x and y of each call, then `fixed`: buffers, and ints that it takes as long.
    Small layers take less time than their launch, so those are set only once.
    """

    def __init__(
        self, context: cl.Context, name: str, configure: Configure, fixed: Sequence[Any]
    ) -> None:
        self._kernel, grid = _fitting_kernel(context, name, configure)
        self._sizes = (grid.groups * grid.group_size,), (grid.group_size,)
        self._fixed = fixed  # a kernel does not keep its buffers alive
        for index, value in enumerate(fixed, self._kernel.num_args - len(fixed)):
            self._kernel.set_arg(index, value if isinstance(value, cl.Buffer) else np.int64(value))

    def __call__(self, queue: cl.CommandQueue, x: Any, y: Any) -> None:
        """Enqueue the kernel after whatever is pending on the device arrays x and y."""
        kernel = self._kernel
        with events.lock:  # arguments too are shared state, until the kernel is enqueued
            kernel.set_arg(0, x.base_data)
            kernel.set_arg(1, y.base_data)
            earlier = events.pending(queue, x, y)
            done = cl.enqueue_nd_range_kernel(queue, kernel, *self._sizes, None, earlier)
            events.record(done, x, y)

    def run_and_wait(self, queue: cl.CommandQueue) -> None:
        """For a kernel whose arguments are all fixed."""
        cl.enqueue_nd_range_kernel(queue, self._kernel, *self._sizes).wait()


def _fitting_kernel(context: cl.Context, name: str, configure: Configure) -> tuple[cl.Kernel, Grid]:
    """A kernel that needs many registers may allow fewer items than its device. A build tells."""
    limit = work_group_limit(context)
    while True:
        macros, grid = configure(limit)
        options = tuple(
            f"-D{key}={value if isinstance(value, str) else int(value)}"
            for key, value in (macros | {"GROUP_SIZE": grid.group_size}).items()
        )
        kernel = cl.Kernel(_build(context, name, options), name)
        limit = _kernel_limit(kernel, context)
        if grid.group_size <= limit:
            return kernel, grid


def _kernel_limit(kernel: cl.Kernel, context: cl.Context) -> int:
    query = cl.kernel_work_group_info.WORK_GROUP_SIZE
    return min(cast(int, kernel.get_work_group_info(query, device)) for device in context.devices)


@lru_cache(maxsize=256)
def _build(context: cl.Context, name: str, options: tuple[str, ...]) -> cl.Program:
    folder = resources.files("dwplan.opencl")
    files = (*_HEADERS[name], name)
    source = "".join(folder.joinpath(f"{file}.cl").read_text("utf-8") for file in files)
    program = cl.Program(context, source)
    with _building, warnings.catch_warnings():
        # NVIDIA's compiler remarks on inlining for every kernel, even with -w.
        warnings.simplefilter("ignore", cl.CompilerWarning)
        program.build(["-cl-std=CL1.2", "-w", *options])
    return program
