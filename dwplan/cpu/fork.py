"""Keep a forked child from waiting for OpenMP threads that only its parent has.

GNU's runtime keeps a pool for each thread that starts teams, and does not notice a fork. So the
forking thread's pool is released first, and both sides start a new one when they need it. Where
that was not done, the thread is *stranded* in the child: it runs alone. Threads that the child
starts have pools of their own.
"""

from __future__ import annotations

import ctypes
import os
import threading

from dwplan import _kernels
from dwplan.cpu.process import inherited_libraries

_OMP_PAUSE_SOFT = 1


def guard_openmp() -> None:
    library = _kernels.openmp_library()
    if library is None:
        return
    runtime = _Runtime(os.fsdecode(library))
    if not runtime.handles_forks and runtime.path in inherited_libraries():
        _kernels.set_stranded_thread(threading.main_thread().ident or 0)
    os.register_at_fork(
        before=runtime.before_fork,
        after_in_parent=runtime.after_fork_in_parent,
        after_in_child=runtime.after_fork_in_child,
    )


class _Runtime:
    """The OpenMP library that the executor calls.

    Functions are looked up in that very file. Linking would fail where the runtime lacks one, or
    take it from a second runtime.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._library = ctypes.PyDLL(path, os.RTLD_NOLOAD)
        self.handles_forks = hasattr(self._library, "__kmpc_fork_call")  # LLVM's and Intel's do
        self._pause = getattr(self._library, "omp_pause_resource_all", None)  # from GCC 9 on
        self._released_by: set[int] = set()  # threads that are now forking

    def before_fork(self) -> None:
        # Releasing a pool waits for its threads, so a stranded thread must not try.
        if self.handles_forks or self._pause is None or _kernels.is_stranded():
            return
        if self._pause(_OMP_PAUSE_SOFT) == 0:  # it fails inside a parallel region
            self._released_by.add(threading.get_ident())

    def after_fork_in_parent(self) -> None:
        self._released_by.discard(threading.get_ident())

    def after_fork_in_child(self) -> None:
        if self.handles_forks or threading.get_ident() in self._released_by:
            _kernels.set_stranded_thread(0)
        elif _kernels.has_used_openmp():
            self._library.omp_set_num_threads(1)  # or our lost pool would hang PyTorch, say
        self._released_by.clear()
