"""Matrix products with very long sums keep their tiles brief, since Ctrl-C waits for a tile."""

import numpy as np
import pytest

from dwplan.planner.direct.long_kernels import LONGEST_TILE
from dwplan.planner.matrix import dense
from dwplan.planner.offer import Request
from dwplan.planner.target import TARGETS
from dwplan.spec.problem import make_problem, read_options


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("strategy", [dense.indirect, dense.im2col])
@pytest.mark.parametrize("channels", [3, 32, 128])
@pytest.mark.parametrize("kernel", [(1, 20_000), (1, 200_000), (20_000, 1), (101, 101), (401, 401)])
def test_tiles_are_brief(target, strategy, channels, kernel):
    size = (1, 2_880_000) if kernel[0] == 1 else [2 * taps + 2000 for taps in kernel]
    dtype, options = np.dtype(np.float32), read_options(1, layout="NHWC", weights_layout="OIHW")
    problem = make_problem(
        (1, *size, channels), dtype, (channels, channels, *kernel), dtype, options
    )
    offer = strategy(Request(problem, TARGETS[target]))
    tiling = offer.tiling
    outputs = tiling.rows.size * tiling.columns.size * min(tiling.channels, channels)
    multiply_adds = outputs * problem.taps * channels / offer.arithmetic.lanes
    assert multiply_adds / 2 <= LONGEST_TILE  # at two in each cycle
