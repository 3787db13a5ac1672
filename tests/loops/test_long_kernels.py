"""Kernels of thousands of taps are right, and planned as well as short ones."""

import numpy as np
import pytest
from cases import Case, depthwise
from support import check_every_strategy, run_poisoned

import dwplan
from dwplan.planner.direct.long_kernels import LONGEST_TILE
from dwplan.planner.offer import Request
from dwplan.planner.schedule import plan_layer
from dwplan.planner.target import TARGETS
from dwplan.spec.problem import make_problem, read_options

KERNELS = [(1, 1024), (1, 50_000), (1, 200_000), (1, 10**6), (20_000, 1), (3, 20_000)]
KERNELS += [(size, size) for size in (33, 101, 201, 401, 1001)]


def test_a_long_filter_on_a_minute_of_audio_is_accepted():
    assert dwplan.validate((1, 1, 2_880_000), (1, 1, 200_000), layout="NCL")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(("channels", "groups"), [(1, 1), (3, 3), (3, 1), (64, 64)])
@pytest.mark.parametrize(
    "options",
    [{}, {"stride": 3}, {"dilation": 2}, {"padding": "same", "padding_mode": "reflect"}],
    ids=["plain", "strided", "dilated", "reflected"],
)
def test_tiles_stay_full_brief_and_in_proportion(target, layout, channels, groups, options):
    options = read_options(groups, layout=layout, weights_layout="OIHW", **options)
    dtype = np.dtype(np.float32)
    for kernel in KERNELS:
        size = (1, 2_880_000) if kernel[0] == 1 else [2 * taps + 2000 for taps in kernel]
        shape = (1, *size, channels) if layout == "NHWC" else (1, channels, *size)
        problem = make_problem(
            shape, dtype, (channels, channels // groups, *kernel), dtype, options
        )
        layer = plan_layer(Request(problem, TARGETS[target]), None)
        tiles = np.prod([len(spans.table) for spans in layer.spans])
        assert problem.pixels * channels / tiles >= 32, kernel
        assert layer.offer.cost / tiles <= 4 * LONGEST_TILE, kernel
        assert layer.scratch_size <= 2**21 + 500 * problem.taps * problem.depth, kernel


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "uint8"])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    "case",
    [
        depthwise((1, 50, 60, 19), (33, 35), padding=((3, 0), (20, 9))),
        depthwise((1, 1, 4000, 3), (1, 1100), 2, stride=(1, 3), padding=((0, 0), (600, 5))),
        depthwise((1, 1100, 20, 2), (1030, 1), padding=((9, 9), (0, 0)), padding_mode="reflect"),
        Case((1, 80, 90, 3), 3, 1, (33, 33), dilation=(2, 2)),
    ],
    ids=["square", "wide", "tall", "dense"],
)
def test_every_strategy_is_right(case, layout, dtype):
    check_every_strategy(case.but(layout=layout, dtype=dtype))


@pytest.mark.kernels
@pytest.mark.parametrize("strategy", ["rows", "channels"])
@pytest.mark.parametrize(
    ("kernel", "outputs", "stride"),
    [((401, 401), (30, 130), 1), ((301, 301), (20, 40), 5), ((1, 200_000), (1, 9000), 1)],
)
def test_kernels_that_outgrow_the_caches_are_right(kernel, outputs, stride, strategy):
    """Sums of small integers are exact, so a rounded Fourier transform gives the same."""
    rng = np.random.default_rng(0)
    size = [(count - 1) * stride + taps for count, taps in zip(outputs, kernel, strict=True)]
    x, weights = (rng.integers(-2, 3, shape).astype(np.float32) for shape in (size, kernel))
    x_spectrum, weights_spectrum = (np.fft.rfft2(a.astype(float), size) for a in (x, weights))
    expected = np.fft.irfft2(x_spectrum * weights_spectrum.conj(), size).round()
    plan = dwplan.plan_depthwise_conv(size, weights, layout="HW", stride=stride, strategy=strategy)
    np.testing.assert_array_equal(
        run_poisoned(plan, x), expected[::stride, ::stride][: outputs[0], : outputs[1]]
    )
