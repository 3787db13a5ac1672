"""No forked child hangs, and a child keeps its threads wherever they are safe."""

import importlib.util
import os
import textwrap
from pathlib import Path

import pytest
from support import linux_only, run_code

from dwplan import _kernels

pytestmark = linux_only

RUNTIME = os.fsdecode(_kernels.openmp_library() or b"")
needs_gnu_openmp = pytest.mark.skipif(
    "libgomp" not in RUNTIME or _kernels.default_threads() < 2,
    reason="needs GNU OpenMP and two processors",
)
needs_pytorch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")

PRELUDE = """
    import ctypes, os, signal, sys, threading, time, traceback

    def in_a_child(function, fork=os.fork):
        if (child := fork()) == 0:
            signal.alarm(60)  # a hang must not outlive the test
            try:
                function()
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0

    def on_a_thread(function):
        thread = threading.Thread(target=function, daemon=True)
        thread.start()
        return thread

    def convolve():
        import numpy as np, dwplan
        x, weights = np.ones((4, 32, 32, 16), np.float32), np.ones((3, 3, 16), np.float32)
        assert (dwplan.depthwise_conv(x, weights, n_threads=2) == 9).all()

    def report():
        import numpy
        before = len(os.listdir("/proc/self/task"))
        convolve()
        print("parallel" if len(os.listdir("/proc/self/task")) > before else "alone", flush=True)

    def on_a_team(runtime, function=int, size=2):
        callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: function())
        runtime.GOMP_parallel(callback, None, size, 0)
"""


def reports(code):
    return run_code(textwrap.dedent(PRELUDE) + textwrap.dedent(code)).split()


def old_runtime(folder, name):
    """A copy of GNU's runtime that calls itself `name`, and lacks what came with OpenMP 5."""
    library = Path(RUNTIME).read_bytes().replace(b"libgomp.so.1\0", name.encode() + b"\0")
    for symbol in b"omp_pause_resource_all\0", b"OMP_5.0\0":
        library = library.replace(symbol, symbol[:-2] + b"X\0")
    (folder / name).write_bytes(library)
    return str(folder / name)


# OpenMP's threads


@needs_gnu_openmp
def test_children_and_grandchildren_keep_their_threads():
    code = """
        for _ in range(2):
            report()
            in_a_child(lambda: (report(), in_a_child(report)))
    """
    assert reports(code) == ["parallel"] * 6


def test_a_child_runs_an_inherited_plan_while_other_threads_were_running():
    reports("""
        from support import LARGE, SAMPLES

        case, large, x, stop = SAMPLES["dense"], LARGE.plan(), LARGE.x, threading.Event()
        plan = case.plan(n_threads=2)

        def keep_running():
            while not stop.is_set():
                large.run(x)

        threads = [on_a_thread(keep_running) for _ in range(2)]
        for _ in range(5):
            plan.run(case.x)
            in_a_child(lambda: case.check(plan.run(case.x), plan.name))
        stop.set()
        for thread in threads:
            thread.join()
    """)


@needs_gnu_openmp
def test_a_child_that_is_the_first_to_import_dwplan():
    code = f"""
        def load():
            return ctypes.CDLL({RUNTIME!r})

        in_a_child(report)
        in_a_child(lambda: (on_a_team(load(), size=1), report()))
        on_a_team(load())
        in_a_child(lambda: (report(), in_a_child(report)))
        in_a_child(lambda: (on_a_thread(report).join(), convolve()))
    """
    assert reports(code) == ["parallel", "parallel", "alone", "alone", "parallel"]


@needs_gnu_openmp
def test_an_orphan_that_is_the_first_to_import_dwplan():
    code = f"""
        def as_an_orphan():
            parent = os.getpid()
            if os.fork() == 0:
                signal.alarm(60)
                while os.getppid() == parent:
                    time.sleep(0.01)
                report()

        in_a_child(as_an_orphan)
        on_a_team(ctypes.CDLL({RUNTIME!r}))
        in_a_child(as_an_orphan)
    """
    assert sorted(reports(code)) == ["alone", "parallel"]


@needs_gnu_openmp
@pytest.mark.parametrize("name", ["libgomp.so.1", "libgomp-copy"], ids=["replaced", "second"])
def test_an_old_runtime_that_is_loaded_first(name, tmp_path):
    """PyTorch 2.1 to 2.6 load theirs globally, under one name or the other."""
    code = f"""
        runtime = ctypes.CDLL({old_runtime(tmp_path, name)!r}, os.RTLD_GLOBAL)
        report()
        in_a_child(lambda: (report(), on_a_team(runtime, size=0), on_a_thread(report).join()))
    """
    assert reports(code) == ["parallel", "alone", "parallel"]


@needs_gnu_openmp
def test_a_second_runtime_that_dwplan_does_not_call(tmp_path):
    code = f"""
        on_a_team(ctypes.CDLL({old_runtime(tmp_path, "libgomp-copy")!r}))
        report()
        in_a_child(report)
    """
    assert reports(code) == ["parallel", "parallel"]


@needs_gnu_openmp
def test_a_fork_that_skips_pythons_hooks():
    assert reports("report(); in_a_child(report, ctypes.PyDLL(None).fork)") == ["parallel", "alone"]


@needs_pytorch
@pytest.mark.parametrize("order", ["torch, dwplan", "dwplan, torch", "torch"])
def test_any_import_order_with_pytorch(order):
    reports(f"""
        import {order}

        torch.set_num_threads(2)
        torch.ones(2**20).exp().sum()
        in_a_child(convolve)
        convolve()
        assert torch.ones(2**20).sum() == 2**20
        torch.set_num_threads(1)

        from support import LARGE
        assert LARGE.plan().n_threads == 1
    """)


# Locks


def test_a_fork_while_another_thread_computes_a_cached_property():
    reports("""
        from dwplan.spec.caching import cached_property

        class Waiter:
            def __init__(self, wait):
                self.wait = wait

            @cached_property
            def value(self):
                return self.wait()

        inside = threading.Event()
        on_a_thread(lambda: Waiter(lambda: (inside.set(), time.sleep(100))).value)
        inside.wait()
        in_a_child(lambda: Waiter(int).value)
    """)


def test_a_fork_while_another_thread_plans():
    reports("""
        import itertools, numpy as np, dwplan

        weights = np.ones((64, 1, 3, 3), np.float32)
        image = np.ones((1, 400, 16, 64), np.float32).transpose(0, 3, 1, 2)

        def plan(rows):
            x = image[:, :, :rows]
            dwplan.plan_depthwise_conv(x.shape, weights, layout="NCHW", padding=1).run(x)

        on_a_thread(lambda: any(map(plan, itertools.cycle(range(20, 300)))))
        for _ in range(40):
            time.sleep(0.002)
            in_a_child(lambda: plan(333))
        os._exit(0)
    """)


@pytest.mark.parametrize(
    ("before", "module", "work"),
    [
        ("pass", "numpy", "import dwplan"),
        ("import dwplan", "dwplan._loops.", "convolve()"),
        (
            "import dwplan; sys.modules.pop('threadpoolctl', 0)",
            "threadpoolctl",
            "dwplan.show_config()",
        ),
        ("import dwplan", "dwplan.cli", "import dwplan.cli"),
    ],
    ids=["dwplan itself", "loops", "another package", "a part that is still being read"],
)
def test_a_fork_while_another_thread_imports(before, module, work):
    reports(f"""
        {before}
        inside = threading.Event()

        def linger(frame, event, _):
            if frame.f_code.co_name == "_load_unlocked" and not inside.is_set():
                if frame.f_locals["spec"].name.startswith({module!r}):
                    inside.set()
                    time.sleep(0.5)

        def work():
            {work}

        thread = on_a_thread(lambda: (sys.settrace(linger), work()))
        assert inside.wait(60)
        in_a_child(work)
        thread.join()
    """)
