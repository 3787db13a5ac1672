"""One plan on many Python threads, and beside whatever else controls OpenMP."""

import os
import platform
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cases import Case, depthwise
from support import (
    LARGE,
    SAME_3X3,
    assert_same_bits,
    each_sample,
    every_plan,
    linux_only,
    run_code,
)

import dwplan
from dwplan.cpu.threads import cpu_quota


def on_threads(function, count=16):
    start = threading.Barrier(count)

    def work(index):
        start.wait()
        function(index)

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(work, range(count)))


# These need scratch, in which a run that shared it would meet another thread's input.
SCRATCH_USERS = {
    "float16": depthwise((2, 12, 12, 24), dilation=(2, 2), dtype="float16", padding_mode="reflect"),
    "8-bit": depthwise((2, 12, 12, 24), padding=SAME_3X3, dtype="uint8", layout="NCHW"),
    "dense": Case((2, 12, 12, 16), 16, 1, padding=SAME_3X3),
}


@pytest.mark.parametrize("case", SCRATCH_USERS.values(), ids=SCRATCH_USERS)
def test_one_plan_on_16_threads(case):
    inputs = [case.but(seed=seed, shape=(1 + seed % 3, *case.shape[1:])).x for seed in range(16)]
    for plan, twin in zip(every_plan(case), every_plan(case), strict=True):
        expected = [twin.run(x).tobytes() for x in inputs]

        def work(index, plan=plan, expected=expected):
            for run in range(130):
                n_threads = 2 if run % 64 == 1 else (None, 1)[run % 2]
                assert plan.run(inputs[index], n_threads=n_threads).tobytes() == expected[index]

        on_threads(work)


def test_one_call_functions_on_16_threads():
    cases = [depthwise((1, 6, 5 + seed % 150, 4), seed=seed) for seed in range(320)]

    def work(index):
        for case in cases[index::16]:
            case.check(dwplan.depthwise_conv(case.x, case.weights, case.bias))

    on_threads(work)


@each_sample
def test_windows_run_from_a_thread_pool(case):
    for plan in every_plan(case, n_threads=4):
        out = np.zeros(plan.output_shape, plan.output_dtype)
        on_threads(lambda i, plan=plan, out=out: plan.run_window(case.x, out, i), plan.n_threads)
        assert_same_bits(out, plan.run(case.x), plan.name)


@pytest.mark.parametrize("method", ["run", "run_window"])
def test_a_run_releases_the_gil(method):
    plan = LARGE.plan(n_threads=1)
    arguments = (LARGE.x, plan.run(LARGE.x), 0)[: 2 if method == "run" else 3]
    ticks, stop = [], threading.Event()

    def tick():
        while not stop.wait(0.0005):
            ticks.append(None)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that the other thread runs only where this one lets go
    ticker = threading.Thread(target=tick)
    try:
        ticker.start()
        before, give_up = len(ticks), time.monotonic() + 20
        while len(ticks) == before and time.monotonic() < give_up:
            getattr(plan, method)(*arguments)
        assert len(ticks) > before
    finally:
        stop.set()
        ticker.join()
        sys.setswitchinterval(interval)


def test_small_work_stays_on_one_thread():
    assert depthwise((1, 4, 4, 8)).plan().n_threads == 1


def test_an_explicit_count_gives_that_many_windows():
    assert [LARGE.plan(n_threads=count).n_threads for count in (1, 3, 16)] == [1, 3, 16]


PRELUDE = """
        import ctypes, os, numpy as np, threadpoolctl, dwplan
        from support import SAMPLES, assert_same_bits, every_plan
        from support import LARGE

        def os_threads():
            return len(os.listdir("/proc/self/task"))

        def on_an_openmp_team(function, size):
            (pool,) = threadpoolctl.ThreadpoolController().select(user_api="openmp").info()
            callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: function())
            ctypes.CDLL(pool["filepath"]).GOMP_parallel(callback, None, size, 0)
"""


@pytest.fixture(scope="module")
def _openmp():
    code = "import dwplan, threadpoolctl; print(threadpoolctl.threadpool_info())"
    if sys.platform != "linux" or "'user_api': 'openmp'" not in run_code(code):
        pytest.skip("needs Linux and a build with OpenMP")


needs_openmp = pytest.mark.usefixtures("_openmp")


@pytest.mark.parametrize(
    "variable", ["OMP_THREAD_LIMIT=1", "OMP_THREAD_LIMIT=2", "OMP_DYNAMIC=true"]
)
def test_results_are_whole_when_openmp_grants_fewer_threads(variable):
    code = """
        for case in SAMPLES.values():
            for plan in every_plan(case, n_threads=7):
                out = np.full(plan.output_shape, np.nan, np.float32)
                case.check(plan.run(case.x, out), plan.name)
    """
    run_code(PRELUDE + code, **dict([variable.split("=")]))


@needs_openmp
def test_results_are_whole_inside_another_parallel_region():
    code = """
        case, results = SAMPLES["dilated"], []
        plan, x = case.plan(n_threads=5), case.x
        on_an_openmp_team(lambda: results.append(plan.run(x, np.zeros_like(plan.run(x)))), 3)
        assert len(results) == 3
        for y in results:
            case.check(y)
    """
    run_code(PRELUDE + code)


@needs_openmp
def test_threadpoolctl_limits_each_default_run():
    code = """
        plan, alone = LARGE.plan(), os_threads()
        with threadpoolctl.threadpool_limits(1):
            assert LARGE.plan().n_threads == 1
            plan.run(LARGE.x)
        assert os_threads() == alone
        plan.run(LARGE.x)
        assert os_threads() == alone + plan.n_threads - 1
    """
    run_code(PRELUDE + code)


@needs_openmp
def test_omp_num_threads_limits_the_default_but_not_an_explicit_count():
    code = """
        plan, alone = LARGE.plan(), os_threads()
        plan.run(LARGE.x)
        assert (plan.n_threads, os_threads()) == (1, alone)
        plan.run(LARGE.x, n_threads=2)
        assert os_threads() == alone + min(2, len(os.sched_getaffinity(0))) - 1
    """
    run_code(PRELUDE + code, OMP_NUM_THREADS="1")


@linux_only
@pytest.mark.parametrize("when", ["before import", "after import"])
def test_affinity_caps_the_default(when):
    pin = f"\n        import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])\n"
    code = pin + PRELUDE if when == "before import" else PRELUDE + pin
    assert run_code(code + "        print(LARGE.plan().n_threads)", OMP_NUM_THREADS="8") == "1\n"


def mount(folder, kind, options, top="/"):
    return f"37 36 0:33 {top} /sys/fs/cgroup/{folder} rw,relatime shared:9 - {kind} none {options}"


def v1_quota(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": str(quota), f"{folder}/cpu.cfs_period_us": "100000"}


V2 = [mount("", "cgroup2", "rw,nsdelegate")]
DOCKER = [mount("cpu,cpuacct", "cgroup", "rw,cpu,cpuacct", top="/docker/1f")]
CONTROL_GROUPS = {
    "rounded up": ("0::/", V2, {"cpu.max": "150000 100000"}, 2),
    "under one processor": ("0::/", V2, {"cpu.max": "5000 100000"}, 1),
    "no limit": ("0::/", V2, {"cpu.max": "max 100000"}, None),
    "no controller": ("0::/", V2, {}, None),
    "not mounted": ("0::/", [], {"cpu.max": "150000 100000"}, None),
    "outside the namespace": ("0::/../other", V2, {"cpu.max": "150000 100000"}, None),
    "enclosing group": (
        "0::/a/b",
        V2,
        {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"},
        3,
    ),
    "v1, no limit": ("4:cpu,cpuacct:/docker/1f", DOCKER, v1_quota("cpu,cpuacct", -1), None),
    "v1, container": (
        "5:memory:/\n4:cpu,cpuacct:/docker/1f",
        DOCKER,
        v1_quota("cpu,cpuacct", 400000),
        4,
    ),
    "v1, controllers in another order than the folder's": (
        "4:cpuacct,cpu:/docker/1f",
        [mount("cpu,cpuacct", "cgroup", "rw,cpuacct,cpu", top="/docker/1f")],
        v1_quota("cpu,cpuacct", 400000),
        4,
    ),
    "v1, subgroup in a container": (
        "4:cpu,cpuacct:/docker/1f/job",
        DOCKER,
        v1_quota("cpu,cpuacct", 400000) | v1_quota("cpu,cpuacct/job", 200000),
        2,
    ),
    "v1 beside v2, with a space in its folder": (
        "3:cpuset:/b\n1:cpu:/a\n0::/",
        [
            mount("cpuset", "cgroup", "rw,cpuset"),
            mount(r"my\040cpu", "cgroup", "rw,cpu"),
            mount("unified", "cgroup2", "rw"),
        ],
        v1_quota("my cpu/a", 500000),
        5,
    ),
}


@pytest.mark.parametrize("name", CONTROL_GROUPS)
def test_the_cpu_quota_is_read_from_control_groups(name, tmp_path):
    membership, mounts, files, processors = CONTROL_GROUPS[name]
    files = {f"sys/fs/cgroup/{file}": text for file, text in files.items()}
    files |= {"proc/self/cgroup": membership, "proc/self/mountinfo": "\n".join(mounts)}
    for file, text in files.items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(text + "\n")
    assert cpu_quota(tmp_path) == processors


@needs_openmp
def test_the_cpu_quota_caps_the_default():
    code = """
        from dwplan.cpu import threads

        threads.cpu_quota = lambda: 1
        threads.set_up()
        plan, alone = LARGE.plan(), os_threads()
        plan.run(LARGE.x)
        assert (plan.n_threads, os_threads()) == (1, alone)
    """
    run_code(PRELUDE + code)


@needs_openmp
def test_a_run_leaves_the_openmp_limit_alone():
    code = """
        before = threadpoolctl.threadpool_info()
        LARGE.plan(n_threads=3).run(LARGE.x)
        assert threadpoolctl.threadpool_info() == before
    """
    run_code(PRELUDE + code)


@needs_openmp
def test_every_thread_keeps_its_floating_point_mode():
    upward = {"x86_64": 0x800, "aarch64": 0x400000}[platform.machine()]
    code = f"""
        libm, modes = ctypes.CDLL("libm.so.6"), []
        one, tiny = np.float32(1), np.float32(1e-40)

        def note_mode():
            modes.append((libm.fegetround(), bool(one + tiny > one), bool(tiny * one > 0)))

        cases = [case.but(dtype=t) for case in SAMPLES.values() for t in ("float32", "int8")]
        runs = [(plan, case.x, plan.run(case.x)) for case in cases for plan in every_plan(case)]
        on_an_openmp_team(lambda: libm.fesetround({upward}), 2)
        libm.fesetround({upward})  # LLVM's runtime gives the whole team the caller's mode
        for plan, x, expected in runs:
            for n_threads in (1, 2):
                assert_same_bits(plan.run(x, n_threads=n_threads), expected, plan.name)
        on_an_openmp_team(note_mode, 2)
        assert modes == [({upward}, True, True)] * 2, modes
    """
    run_code(PRELUDE + code)
