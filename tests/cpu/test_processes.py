"""Forks, spawned workers, import orders and Ctrl-C."""

import importlib.util

import pytest
from support import linux_only, run_code


@linux_only
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_process_pool_after_a_parallel_run(method):
    run_code(f"""
        import multiprocessing
        from support import SAMPLES, assert_same_bits

        case = SAMPLES["dilated"]
        plan = case.plan(n_threads=2)
        expected = plan.run(case.x)
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            for y in pool.map_async(plan, [case.x] * 4).get(60):
                assert_same_bits(y, expected)
        assert_same_bits(plan.run(case.x), expected)
    """)


FORK = """
        import os, signal
        from support import SAMPLES

        case = SAMPLES["dense"]

        def run_in_a_child(plan, generations=1):
            if (child := os.fork()) == 0:
                signal.alarm(30)  # a hang must not outlive the test
                status = 1
                try:
                    case.check(plan.run(case.x, n_threads=2), plan.name)
                    case.check(case.plan().run(case.x), plan.name)
                    if generations > 1:
                        run_in_a_child(plan, generations - 1)
                    status = 0
                finally:
                    os._exit(status)
            assert os.waitpid(child, 0)[1] == 0
"""


@linux_only
def test_children_and_grandchildren_run_an_inherited_plan():
    code = """
        plan = case.plan(n_threads=2)
        for _ in range(2):
            plan.run(case.x)
            run_in_a_child(plan, generations=2)
    """
    run_code(FORK + code)


@linux_only
def test_a_fork_while_other_threads_are_running():
    code = """
        import threading
        from support import LARGE

        plan, large, x, stop = case.plan(), LARGE.plan(), LARGE.x, threading.Event()
        default = large.n_threads

        def keep_running():
            while not stop.is_set():
                large.run(x)

        threads = [threading.Thread(target=keep_running) for _ in range(2)]
        for thread in threads:
            thread.start()
        try:
            for _ in range(5):
                run_in_a_child(plan)
        finally:
            stop.set()
    """
    run_code(FORK + code)


@linux_only
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
@pytest.mark.parametrize("order", ["torch, dwplan", "dwplan, torch"])
def test_either_import_order_with_pytorch(order):
    code = """
        from support import LARGE

        torch.set_num_threads(2)
        torch.ones(2**20).exp().sum()
        plan = case.plan(n_threads=2)
        case.check(plan.run(torch.from_numpy(case.x)), plan.name)
        run_in_a_child(plan)
        assert torch.ones(2**20).sum() == 2**20
        torch.set_num_threads(1)
        assert LARGE.plan().n_threads == 1
    """
    run_code(f"\n        import {order}{FORK}{code}")


@linux_only
@pytest.mark.parametrize("n_threads", [1, 2])
def test_ctrl_c_ends_a_long_batch(n_threads):
    run_code(f"""
        import signal
        import numpy as np
        import dwplan

        image = np.ones((1, 128, 128, 16), np.float32)
        x = np.broadcast_to(image, (2_000_000, *image.shape[1:]))  # half a million million products
        plan = dwplan.plan_depthwise_conv(x.shape, image[0], n_threads={n_threads})
        out = np.zeros(plan.output_shape, np.float32)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            plan.run(x, out)
        except KeyboardInterrupt:
            pass
        assert np.count_nonzero(out[:, 0, 0, 0]) < len(out) / 10
        assert (plan.run(image) == 128 * 128).all()
    """)


def test_importing_dwplan_imports_nothing_optional():
    loaded = run_code("import sys, dwplan; print(*sys.modules)").split()
    assert not {"torch", "onnx", "pyopencl", "scipy", "dask", "PIL", "tqdm", "Cython"} & set(loaded)


@pytest.mark.parametrize(
    ("package", "extra", "use"),
    [
        ("onnx", "onnx", "dwplan.onnx.load(b'')"),
        ("torch", "torch", "dwplan.torch.accelerate(None)"),
        ("pyopencl", "opencl", "dwplan.conv([[[[1.0]]]], [[[[1.0]]]], device='opencl')"),
    ],
)
def test_a_missing_package_names_its_extra(package, extra, use):
    message = run_code(f"""
        import sys
        sys.modules[{package!r}] = None
        import dwplan
        try:
            {use}
        except ImportError as error:
            print(error)
    """)
    assert f"[{extra}]" in message
