"""No loop leaves its arrays, and nothing grows with use."""

import numpy as np
import pytest
from cases import KINDS, Case, depthwise, random_case
from support import SAME_3X3, assert_same_bits, every_plan, guarded, linux_only, run_code

import dwplan


@linux_only
@pytest.mark.kernels
@pytest.mark.parametrize("flush_with", ["start", "end"])
@pytest.mark.parametrize("kind", KINDS)
def test_arrays_flush_against_protected_pages(kind, flush_with):
    for seed in range(80 if kind == "depthwise" else 30):
        case = random_case(seed, kind)
        x, weights = guarded(case.x, flush_with), guarded(case.weights, flush_with)
        bias = None if case.bias is None else guarded(case.bias, flush_with)
        for plan in every_plan(case, n_threads=1):
            expected = plan.run(case.x)
            out = guarded(np.zeros_like(expected), flush_with)
            dwplan.conv(x, weights, bias, out=out, strategy=plan.name, **case.options)
            assert_same_bits(out, expected, (case, plan.name))


HUGE_IMAGES = {
    "depthwise": (depthwise((1, 4000, 4000, 64), dilation=(2, 2), padding=SAME_3X3), 2**20),
    "one long row": (depthwise((1, 1, 10**7, 4), (1, 87), dilation=(1, 512)), 2**20),
    "large kernel": (depthwise((1, 4000, 4000, 3), (65, 65)), 2**20),
    "dense": (Case((1, 4000, 4000, 64), 64, 1, padding=SAME_3X3), 2**21),
    "deep": (Case((1, 1000, 1000, 2048), 256, 1, dilation=(12, 12)), 2**21),
    "one output": (Case((1, 336, 1105, 1488), 1, 1, (5, 5), (2, 2)), 2**21),
    "stem": (Case((1, 4000, 4000, 3), 64, 1, (7, 7), (2, 2)), 2**21),
}


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("name", HUGE_IMAGES)
def test_scratch_is_bounded_however_large_the_image(name, layout, dtype):
    case, most = HUGE_IMAGES[name]
    assert case.but(layout=layout, dtype=dtype).plan(n_threads=2).workspace_size <= 2 * most


def growth(step, warm_up, count):
    """Bytes by which `count` steps grow a process that has already taken `warm_up` of them."""
    return int(
        run_code(f"""
        import mmap, pathlib
        import numpy as np
        import dwplan

        def resident():
            return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

        pool = np.ones((200, 200, 3), np.float16)
        weights = np.ones((2, 2, 3), np.float16)
        plan = dwplan.plan_depthwise_conv((1, 3, 3, 3), weights, padding=1, padding_mode="reflect")
        for i in range({warm_up + count}):
            if i == {warm_up}:
                before = resident()
            {step}
        print(resident() - before)
        """)
    )


@linux_only
@pytest.mark.resources
def test_no_growth_over_100_000_runs():
    assert growth("plan.run(pool[None, :3, :3])", 1000, 100_000) < 2**20


@linux_only
@pytest.mark.resources
def test_no_growth_over_10_000_shapes():
    step = "dwplan.depthwise_conv(pool[None, : 2 + i % 110, : 2 + i // 110], weights, n_threads=1)"
    assert growth(step, 2000, 10_000) < 2**22


@linux_only
@pytest.mark.resources
def test_no_growth_over_3000_batch_sizes():
    step = "plan.run(np.broadcast_to(pool[:3, :3], (4000 - i, 3, 3, 3)), n_threads=1)"
    assert growth(step, 1000, 3000) < 2**20


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    "shape", [(1, 8200, 8200, 32), (130, 720, 720, 32)], ids=["image", "batch"]
)
def test_a_tensor_of_more_than_2_to_the_31_elements(shape, layout):
    corner = depthwise(
        (1, 9, 9, 32), padding=SAME_3X3, dtype="uint8", activation="relu", layout=layout
    )
    plan = corner.plan()
    order = (0, 1, 2, 3) if layout == "NHWC" else (0, 3, 1, 2)
    x = np.zeros([shape[axis] for axis in order], np.uint8)
    assert x.size > 2**31
    last = tuple(slice(-size, None) for size in corner.x.shape)
    x[last] = corner.x
    y = plan.with_input_shape(x.shape).run(x)
    inner = tuple(slice(-(1, 8, 8, 32)[axis], None) for axis in order)
    assert_same_bits(y[inner], corner.expected[inner])
    first = tuple(slice((1, 8, 8, 32)[axis]) for axis in order)
    assert_same_bits(y[first], plan.run(np.zeros_like(corner.x))[first])
