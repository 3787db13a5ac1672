"""Process pools, optional packages and Ctrl-C."""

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
