"""Exhaustive small cases: views, and windows, cover each output exactly once."""

import itertools

import numpy as np
import pytest
from cases import KINDS, depthwise, random_case
from support import check_windows, every_plan

import dwplan


def test_views_read_what_the_dilated_kernel_reads():
    ranges = range(1, 8), range(1, 5), range(1, 4), range(1, 5), range(6), range(6)
    for size, kernel, stride, dilation, before, after in itertools.product(*ranges):
        outputs = (size + before + after - (kernel - 1) * dilation - 1) // stride + 1
        for phase in range(dilation if outputs > 0 else 0):
            view = dwplan.reduced_view(outputs, size, phase, dilation, kernel, stride, before)
            own_outputs = range(phase, outputs, dilation)
            assert min(view) >= 0
            assert view.out_size == len(own_outputs)
            inputs = [view.start + i * dilation for i in range(view.in_size)]
            padded = [None] * view.pad_before + inputs + [None] * view.pad_after
            for (i, output), tap in itertools.product(enumerate(own_outputs), range(kernel)):
                position = output * stride + tap * dilation - before
                assert padded[i * stride + tap] == (position if 0 <= position < size else None)


def test_a_phase_may_have_outputs_but_no_input():
    view = dwplan.reduced_view(3, 1, 0, 2, 3, 1, 3)
    assert (view.out_size, view.in_size) == (2, 0)


def test_a_phase_may_have_no_outputs():
    assert dwplan.reduced_view(2, 10, 3, 4, 3, 1, 0).out_size == 0


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_windows_of_all_small_layers_write_each_output_once(layout):
    for size, kernel, stride, dilation, pad in itertools.product(
        (1, 2, 5, 8), (1, 2, 3), (1, 2, 3), (1, 2, 3), (0, 1, 3)
    ):
        if size + 2 * pad > (kernel - 1) * dilation:
            geometry = {"stride": (stride,) * 2, "dilation": (dilation,) * 2, "layout": layout}
            case = depthwise(
                (2, size, size + 1, 17), (kernel,) * 2, padding=((pad, pad),) * 2, **geometry
            )
            plan = case.plan(n_threads=3)
            case.check(plan.run(case.x), plan.name)
            check_windows(plan, case.x)


@pytest.mark.kernels
@pytest.mark.parametrize("kind", KINDS)
def test_windows_of_every_strategy_write_each_output_once(kind):
    for seed in range(15):
        case = random_case(seed, kind)
        for plan in every_plan(case, n_threads=2 + seed % 7):
            check_windows(plan, case.x)


BUSY = {
    "one image": depthwise((1, 112, 112, 32), padding=((1, 1), (1, 1))),
    "a large batch": depthwise((64, 7, 7, 16), padding=((1, 1), (1, 1))),
    "a small map of many channels": depthwise((1, 7, 7, 960), padding=((1, 1), (1, 1))),
    "many views": depthwise((1, 33, 33, 256), dilation=(18, 18), padding=((18, 18), (18, 18))),
    "one long row": depthwise((1, 1, 65536, 1), (1, 3)),
}


@pytest.mark.parametrize("n_threads", [2, 4])
@pytest.mark.parametrize("case", BUSY.values(), ids=BUSY)
def test_every_thread_gets_a_fair_share(case, n_threads):
    plan = case.plan(n_threads=n_threads)
    assert plan.n_threads == len(plan.windows) == n_threads
    for thread_id in range(n_threads):
        out = np.full(plan.output_shape, np.nan, np.float32)
        plan.run_window(case.x, out, thread_id)
        assert 0.5 < np.isfinite(out).mean() * n_threads < 1.5
