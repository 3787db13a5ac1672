"""Tools that several test files share."""

import ctypes
import mmap
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cases import ROOT, Case, depthwise

from dwplan.planner.strategies import STRATEGIES

HELPERS = ROOT / "tests" / "helpers"
STRATEGY_NAMES = tuple(strategy.name for strategy in STRATEGIES)
SAME_3X3 = ((1, 1), (1, 1))

# Between them, these float32 layers take every strategy but "dot", with borders and tails.
SAMPLES = {
    "depthwise": depthwise((2, 13, 19, 35), padding=SAME_3X3),
    "dilated": depthwise((2, 17, 21, 19), (3, 5), dilation=(2, 3), padding=((2, 1), (6, 7))),
    "multiplier": depthwise((2, 11, 37, 3), multiplier=2, stride=(2, 2), padding=SAME_3X3),
    "grouped": Case((2, 9, 11, 12), 24, 3, padding=SAME_3X3),
    "dense": Case((2, 11, 13, 19), 21, 1, dilation=(2, 1), padding=((2, 2), (1, 1))),
    "pointwise": Case((2, 7, 9, 21), 35, 1, (1, 1)),
}
LARGE = depthwise((4, 112, 112, 64), (5, 5))
each_sample = pytest.mark.parametrize("case", SAMPLES.values(), ids=SAMPLES)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux interfaces")


def need_opencl():
    """Skip the test unless there is a device to run it."""
    pyopencl = pytest.importorskip("pyopencl")
    try:
        pyopencl.get_platforms()
    except pyopencl.Error:
        pytest.skip("needs an OpenCL platform")


def every_plan(case, **options):
    """A plan for each strategy that applies to the case."""
    plans = []
    for name in STRATEGY_NAMES:
        try:
            plans.append(case.plan(strategy=name, **options))
        except ValueError as refusal:
            assert name in str(refusal), f"{case} was refused for another reason: {refusal}"
    assert plans, f"no strategy takes {case}"
    return plans


def poisoned(shape, dtype):
    """An array in which an output left unwritten shows."""
    return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 91, dtype)


def run_poisoned(plan, x, **options):
    out = poisoned(plan.output_shape, plan.output_dtype)
    # A new thread gets scratch of just the planned size, so AddressSanitizer sees any overrun.
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(plan.run, x, out, **options).result() is out
    return out


def check_every_strategy(case):
    for plan in every_plan(case, n_threads=1 + case.seed % 2):
        case.check(run_poisoned(plan, case.x), plan.name)


def assert_same_bits(actual, expected, label=""):
    assert actual.shape == expected.shape, label
    assert actual.dtype.newbyteorder("=") == expected.dtype, label
    bits = f"u{expected.itemsize}"
    actual = actual.astype(expected.dtype)
    np.testing.assert_array_equal(actual.view(bits), expected.view(bits), err_msg=str(label))


def check_windows(plan, x):
    """Assert that the windows, each run alone, together write every output exactly once."""
    whole = plan.run(x)
    writers = np.zeros(whole.shape, int)
    for thread_id in range(plan.n_threads):
        out = np.invert(whole.view(np.uint8)).view(whole.dtype)  # differs from every output
        untouched = out.copy()
        plan.run_window(x, out, thread_id)
        bits = f"u{out.itemsize}"
        written = out.view(bits) != untouched.view(bits)
        assert written.any(), f"window {thread_id} is empty in\n{plan.describe()}"
        assert_same_bits(out[written], whole[written], plan.describe())
        writers += written
    assert (writers == 1).all(), plan.describe()


def _filled(view, values):
    view[...] = values
    return view


def _sliced(values):
    larger = poisoned([size + 3 for size in values.shape], values.dtype)
    return _filled(larger[tuple(slice(1, size + 1) for size in values.shape)], values)


def _stepped(values):
    larger = poisoned([2 * size for size in values.shape], values.dtype)
    return _filled(larger[(slice(None, None, 2),) * values.ndim], values)


def shifted(values, offset):
    """A copy that starts so many bytes into a cache line."""
    buffer = np.empty(values.nbytes + 128, np.uint8)
    start = -buffer.ctypes.data % 64 + offset
    return _filled(np.ndarray(values.shape, values.dtype, buffer, start), values)


def _record_field(values):
    return _filled(
        np.zeros(values.shape, [("tag", "u1"), ("value", values.dtype)])["value"], values
    )


# Each gives a new, writable array of the same values, laid out in memory in another way.
ARRANGEMENTS = {
    "aligned": lambda values: shifted(values, 0),
    "one element off": lambda values: shifted(values, values.itemsize),
    "one byte off": lambda values: shifted(values, 1),
    "sliced": _sliced,
    "stepped": _stepped,
    "reversed": lambda values: np.flip(np.flip(values).copy()),
    "last axis but one reversed": lambda values: np.flip(
        np.flip(values, values.ndim - 2).copy(), values.ndim - 2
    ),
    "fortran": lambda values: values.copy("F"),
    "last axis second": lambda values: np.moveaxis(
        np.moveaxis(values, -1, 1 % values.ndim).copy(), 1 % values.ndim, -1
    ),
    "second axis last": lambda values: np.moveaxis(
        np.moveaxis(values, 1 % values.ndim, -1).copy(), -1, 1 % values.ndim
    ),
    "byte-swapped": lambda values: values.astype(values.dtype.newbyteorder()),
    "record field": _record_field,
}


def guarded(values, flush_with):
    """A copy whose "start" or "end" touches a page that may not be read or written."""
    page = mmap.PAGESIZE
    inside = -(-values.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    for offset in (0, page + inside):
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page if flush_with == "start" else page + inside - values.nbytes
    return _filled(np.ndarray(values.shape, values.dtype, memory, start), values)


def python(*arguments, cwd=HELPERS, timeout=600, **environment):
    """Run a fresh interpreter that can import the tests' modules, and return what it printed.

    It starts outside the repository root, so that it imports dwplan as installed.
    """
    inherited = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    path = os.pathsep.join(filter(None, [str(HELPERS), os.environ.get("PYTHONPATH")]))
    finished = subprocess.run(
        [sys.executable, "-X", "faulthandler", *map(str, arguments)],
        cwd=cwd,
        env=inherited | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"} | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert finished.returncode == 0, f"{finished.stdout[-6000:]}\n{finished.stderr[-6000:]}"
    return finished.stdout


def run_code(code, **environment):
    return python("-c", textwrap.dedent(code), timeout=120, **environment)
