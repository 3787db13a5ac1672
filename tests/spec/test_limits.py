"""Absurd arguments give a result or a clear refusal, quickly and in little memory."""

import json
import tracemalloc

import numpy as np
import pytest
from cases import Case, depthwise
from support import SAME_3X3, linux_only, run_code

import dwplan

BIG = 2**31 - 1
REFUSED = None
# Calls on an 8×8 image of ones with 3×3 weights of ones, and the sum of each result.
ABSURD = {
    f"conv(padding={BIG})": REFUSED,
    f"conv(padding={BIG + 1})": REFUSED,
    "conv(padding=10**30)": REFUSED,
    "conv(padding=100_000)": REFUSED,
    f"conv(padding=((0, 0), (0, {BIG})))": REFUSED,
    f"conv(padding=((0, 0), (0, {BIG})), dilation=(1, 2**29))": REFUSED,
    f"conv(dilation={BIG})": REFUSED,
    f"conv(stride={BIG})": 9,
    f"conv(stride={BIG}, padding={BIG})": 9,
    f"conv(dilation={BIG}, padding={BIG})": 64,
    f"conv(dilation={BIG}, padding='same')": 64,
    f"conv(dilation={BIG}, padding={BIG}, stride={BIG})": 1,
    f"conv(dilation={BIG}, padding={BIG}, padding_mode='replicate')": 64 * 9,
    f"conv(dilation={BIG}, padding={BIG}, padding_mode='symmetric')": 64 * 9,
    f"conv(stride={BIG}, padding={BIG}, padding_mode='replicate')": 9 * 9,
    f"conv(n_threads={BIG})": 36 * 9,
    "conv(n_threads=10**30)": 36 * 9,
    f"conv((4000, 8, 8, 4), n_threads={BIG})": 4000 * 36 * 9,
    "conv((10**9, 8, 8, 4))": REFUSED,
    "conv((2**50, 8, 8, 4))": REFUSED,
    "conv((1, 400_000, 400_000, 4))": REFUSED,
    "conv((1, 2**25, 2**25, 4))": REFUSED,
    f"conv((1, 3, {BIG}, 4))": REFUSED,
    "conv((1, 400_000, 400_000, 4), stride=300_000)": 4 * 9,
}
OTHER_CALLS = [
    f"dwplan.im2col(ones((1, 8, 8, 4)), {BIG}, padding={BIG})",
    "dwplan.im2col(ones((1, 8, 8, 4)), 30_000, padding=15_000)",
    f"dwplan.im2col(ones((1, 8, 8, 4)), 3, dilation={BIG}, padding={BIG}, n_threads={BIG})",
    f"dwplan.indirection_table((1, 8, 8, 4), 3, tile={BIG})",
    f"dwplan.indirection_table((1, 8, 8, 4), 3, padding={BIG})",
    f"dwplan.indirection_table((1, 8, 8, 4), 3, dilation={BIG}, padding={BIG})",
    "dwplan.indirection_table((1, 40_000, 40_000, 4), 3)",
    f"dwplan.validate((1, 8, 8, 4), ({BIG}, {BIG}, 4, 4), padding='same')",
    f"dwplan.validate((1, 8, 8, {BIG}), (3, 3, 1, {BIG}), groups={BIG})",
    f"dwplan.validate((2**62, {BIG}, 8, 4), (3, 3, 4, 4), dilation=(2**29, 1))",
    "dwplan.plan_conv((2**50, 8, 8, 4), ones((3, 3, 4, 4))).describe()",
    "dwplan.plan_conv((2**62, 800, 800, 4), ones((3, 3, 4, 4)), n_threads=4).describe()",
    "conv(activation=(0, 10**400))",
    "dwplan.plan_conv((1, 10**5, 10**5, 64), ones((3, 3, 64, 64)), dilation=30_000).describe()",
    "dwplan.plan_depthwise_conv((1, 8, 8, 4), ones((10**5, 10**5, 4)), padding='same')",
]

# Time is the process's own CPU time, which a busy machine does not stretch.
HARNESS = """
import json, resource, time
import numpy as np
import dwplan

resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))

def ones(shape):
    return np.broadcast_to(np.float32(1), shape)

def conv(shape=(1, 8, 8, 4), **options):
    x = ones(shape) if LAYOUT == "NHWC" else ones(shape).transpose(0, 3, 1, 2)
    weights = ones((3, 3, 4 // GROUPS, 4))
    y = dwplan.conv(x, weights, groups=GROUPS, layout=LAYOUT, weights_layout="HWIO", **options)
    return float(y.sum(dtype=np.float64)) / 4 / weights.shape[2]

for call in CALLS:
    start = time.process_time()
    try:
        result, refusal = eval(call), ""
    except (ValueError, MemoryError) as error:
        result, refusal = None, str(error) or "no message"
    total = result if isinstance(result, float) else None
    print(json.dumps([call, total, refusal, time.process_time() - start]))
"""


def outcomes(calls, layout="NHWC", groups=1):
    settings = f"CALLS, LAYOUT, GROUPS = {list(calls)!r}, {layout!r}, {groups}"
    lines = run_code(settings + HARNESS).splitlines()
    assert len(lines) == len(calls)
    for call, total, refusal, seconds in map(json.loads, lines):
        assert refusal != "no message", call
        assert seconds < 1, call
        yield call, total


@linux_only
@pytest.mark.resources
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("groups", [1, 4])
def test_absurd_layers_under_a_2_gb_cap(groups, layout):
    assert dict(outcomes(ABSURD, layout, groups)) == ABSURD


@linux_only
@pytest.mark.resources
def test_other_absurd_calls_under_a_2_gb_cap():
    assert [call for call, _ in outcomes(OTHER_CALLS)] == OTHER_CALLS


def planning_bytes(case, shape):
    sized = case.but(shape=shape)
    sized.weights, sized.bias  # noqa: B018  (made now, so that they are not counted)
    tracemalloc.start()
    try:
        sized.plan(n_threads=2)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "case",
    [
        depthwise((1, 113, 113, 32), dilation=(2, 2), padding=SAME_3X3),
        depthwise((1, 113, 113, 32), layout="NCHW"),
        Case((1, 113, 113, 32), 32, 1, stride=(2, 2), padding=SAME_3X3),
    ],
    ids=["dilated", "channels first", "dense"],
)
def test_a_plan_does_not_grow_with_the_batch_nor_faster_than_the_image(case):
    usual = planning_bytes(case, case.shape)
    assert planning_bytes(case, (10**6, 113, 113, 32)) < usual + 2**14
    assert planning_bytes(case, (1, 1130, 1130, 32)) < 100 * usual


def test_too_many_views_to_list_are_refused():
    weights = np.ones((3, 3), np.float32)
    plan = dwplan.plan_depthwise_conv((9000, 9000), weights, layout="HW", dilation=3000)
    with pytest.raises(ValueError, match="9000000 views"):
        _ = plan.views
