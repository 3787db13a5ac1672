"""Ask Linux whether this process was forked, and which libraries came with it."""

from __future__ import annotations

import ctypes
import os

from dwplan import _kernels

# Fields of /proc/PID/stat, as proc(5) numbers them.
_FLAGS = 9
_STACK_START = 28
_FORKED_WITHOUT_EXEC = 0x40  # the flag PF_FORKNOEXEC
_RTLD_DI_LINKMAP = 2

_importing_process = os.getpid()


class _LinkMap(ctypes.Structure):
    """The start of <link.h>'s entry in the list of loaded libraries."""

    _fields_ = (
        ("base", ctypes.c_void_p),
        ("path", ctypes.c_char_p),
        ("dynamic_section", ctypes.c_void_p),
        ("next", ctypes.c_void_p),
    )


def read_text(path: str | os.PathLike[str]) -> str:
    """A file of /proc or /sys, or nothing where it is missing or forbidden."""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def inherited_libraries() -> list[str]:
    """The loaded libraries that may date from before a fork, and so may have lost threads in it."""
    if not _stat("self", _FLAGS) & _FORKED_WITHOUT_EXEC:
        return []
    paths = _loaded_libraries()
    if os.getpid() == _importing_process:  # so the executor, and all after it, came after the fork
        paths = paths[: paths.index(_kernels.__file__)]
    # A parent with another stack has adopted this process or called exec, and proves nothing.
    parent = os.getppid()
    mapped = read_text(f"/proc/{parent}/maps")
    if mapped and _stat(parent, _STACK_START) == _stat("self", _STACK_START):
        paths = [path for path in paths if os.path.realpath(path) in mapped]
    return paths


def _stat(process: int | str, field: int) -> int:
    from_third_field = read_text(f"/proc/{process}/stat").rpartition(")")[2].split()
    return int(from_third_field[field - 3]) if from_third_field else 0


def _loaded_libraries() -> list[str]:
    """In the order of their loading."""
    program, first = ctypes.CDLL(None), ctypes.c_void_p()
    program.dlinfo(ctypes.c_void_p(program._handle), _RTLD_DI_LINKMAP, ctypes.byref(first))
    paths, address = [], first.value
    while address:
        entry = _LinkMap.from_address(address)
        paths.append(os.fsdecode(entry.path or b""))
        address = entry.next
    return [path for path in paths if "/" in path]  # the program and the vDSO have no path
