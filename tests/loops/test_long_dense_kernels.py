"""Dense and grouped layers with very long kernels keep whole register tiles, and stay right."""

import numpy as np
import pytest
from cases import Case
from support import run_poisoned

import dwplan
from dwplan.planner.offer import Request
from dwplan.planner.schedule import plan_layer
from dwplan.planner.target import TARGETS
from dwplan.spec.problem import make_problem, read_options

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(
    ("channels", "outputs", "groups"), [(2, 2, 1), (4, 4, 2), (16, 16, 1), (16, 32, 2)]
)
def test_a_long_filter_on_a_minute_of_audio_is_accepted(channels, outputs, groups):
    weights_shape = (outputs, channels // groups, 200_000)
    status = dwplan.validate((1, channels, 2_880_000), weights_shape, layout="NCL", groups=groups)
    assert status, status.reason


@pytest.mark.parametrize("strategy", ["indirect", "im2col"])
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("kernel", [(1, 4001), (1, 200_001), (101, 101), (401, 401)])
def test_tiles_stay_larger_than_a_strip_in_scratch_like_the_weights(kernel, groups, strategy):
    shape, dtype = (1, 2 * kernel[0] - 1, 2 * kernel[1], 8), np.dtype("float32")
    weights_shape = (*kernel, 8 // groups, 32)
    problem = make_problem(shape, dtype, weights_shape, dtype, read_options(groups))
    for target in TARGETS.values():
        layer = plan_layer(Request(problem, target), strategy)
        assert layer.tiling.rows.size * layer.tiling.columns.size >= 18
        assert layer.scratch_size <= max(2**21, 4 * np.prod(weights_shape))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    ("depth", "multiplier", "groups"), [(4, 2, 1), (2, 5, 3), (3, 70, 2), (6, 21, 2)]
)
def test_long_kernels_are_right(depth, multiplier, groups, layout, dtype):
    for size, kernel, geometry in (
        ((1, 1150), (1, 1100), {"padding": ((0, 0), (9, 4)), "stride": (1, 2)}),
        ((35, 70), (33, 33), {"padding": ((1, 1), (2, 2)), "dilation": (1, 2)}),
    ):
        shape, fields = (1, *size, depth * groups), {"layout": layout, "dtype": dtype}
        case = Case(shape, multiplier * groups, groups, kernel, **geometry, **fields)
        for strategy in ("indirect", "im2col"):
            case.check(run_poisoned(case.plan(strategy=strategy, n_threads=2), case.x), strategy)
