"""Shapes from Arm Compute Library's validation sets, and kinds that other libraries got wrong."""

import math

import numpy as np
import pytest
import reference
from cases import Case, depthwise, listed_case, workload
from support import SAME_3X3, assert_same_bits, check_every_strategy

import dwplan


def listed(file_name, *families, multipliers=(1,)):
    """Cases of the families that begin so. Those that take the reference seconds are slow."""
    parameters = []
    for entry in workload(file_name):
        for multiplier in multipliers if entry["family"].startswith(families) else ():
            case = listed_case(entry | {"out_c": entry["out_c"] * multiplier})
            marks = [pytest.mark.slow] * (math.prod(case.shape) * multiplier > 2_000_000)
            parameters.append(pytest.param(case, id=f"{entry['name']}-x{multiplier}", marks=marks))
    absent = pytest.mark.skip(reason=f"needs {file_name} in ../shared/workloads")
    return parameters or [pytest.param(None, marks=absent)]


@pytest.mark.parametrize("case", listed("acl_shapes.json", "dw_", multipliers=(1, 2, 8)))
def test_acl_depthwise(case):
    for layout in ("NHWC", "NCHW"):
        check_every_strategy(case.but(layout=layout))


@pytest.mark.parametrize("case", listed("acl_shapes.json", "conv_", "indirect_conv"))
def test_acl_dense(case):
    check_every_strategy(case)
    check_every_strategy(case.but(layout="NCHW", dtype="uint8"))


@pytest.mark.parametrize("case", listed("acl_shapes.json", "im2col"))
def test_acl_im2col(case):
    geometry = case.kernel, case.stride, case.dilation, case.padding
    options = {"stride": case.stride, "dilation": case.dilation, "padding": case.padding}
    for layout in ("NHWC", "NCHW"):
        columns = dwplan.im2col(case.but(layout=layout).x, case.kernel, layout=layout, **options)
        expected = reference.im2col(case.nhwc, *geometry, channels_first=layout == "NCHW")
        assert_same_bits(columns, expected)


@pytest.mark.parametrize("case", listed("acl_shapes.json", "indirect_precalc"))
def test_acl_tables(case):
    options = {"stride": case.stride, "dilation": case.dilation, "padding": case.padding}
    for tile in (1, 2, 4, 5, 7):
        assert_same_bits(
            dwplan.indirection_table(case.shape, case.kernel, tile=tile, **options),
            reference.indirection_table(case.shape, case.kernel, tile=tile, **options),
        )


SAME_5X5 = ((2, 2), (2, 2))
REPORTED = {
    "8-bit and dilated": depthwise(
        (1, 64, 256, 64), dilation=(2, 2), padding=SAME_5X5, dtype="uint8"
    ),
    "87 taps along a row": depthwise(
        (1, 1, 104, 512), (1, 87), dilation=(1, 2), padding=((0, 0), (86, 86))
    ),
    "87 taps down a column": depthwise(
        (1, 64, 1, 512), (87, 1), dilation=(2, 1), padding=((86, 86), (0, 0))
    ),
    "4x4": depthwise((1, 26, 26, 256), (4, 4)),
    "one long row": depthwise((1, 1, 65536, 1), (1, 3)),
    "8-bit multiplier": depthwise((1, 32, 100, 128), multiplier=2, padding=SAME_3X3, dtype="uint8"),
    "narrower than the padding": depthwise(
        (1, 7, 1, 72), (5, 5), stride=(2, 2), padding=SAME_5X5, dtype="uint8"
    ),
    "uneven padding": depthwise(
        (1, 32, 64, 1), (2, 4), stride=(2, 1), padding=((0, 0), (1, 2)), dtype="int8"
    ),
    "padding as large as the kernel": depthwise((16, 1, 1, 1), (1, 1), padding=((0, 0), (1, 1))),
    "stride with dilation": depthwise((1, 136, 136, 72), stride=(2, 2), dilation=(3, 3)),
    "groups on one pixel": Case((1, 1, 1, 4), 16, 2, (1, 1)),
    "no bias": Case((1, 160, 240, 3), 3, 1, has_bias=False),
    "empty batch": Case((0, 28, 28, 1), 32, 1, (5, 5), padding=SAME_5X5),
    "tiny float16": Case((1, 3, 2, 1), 8, 1, padding=SAME_3X3, dtype="float16"),
    "tiny 8-bit": Case((1, 3, 3, 3), 1, 1, dtype="uint8"),
}


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("case", REPORTED.values(), ids=REPORTED)
def test_reported_shapes(case, layout):
    check_every_strategy(case.but(layout=layout))


@pytest.mark.parametrize(
    "case",
    [
        Case((1, 22, 27, 3), 4, 1, dilation=(2, 2), padding=SAME_5X5, layout="NCHW"),
        depthwise((1, 2, 2, 3), (1, 3), 2, stride=(2, 2), padding=((0, 0), (0, 1))),
    ],
    ids=["dilated", "strided"],
)
def test_reported_same_padding(case):
    plan = case.plan(padding="same")
    case.check(plan.run(case.x), plan.name)


def test_a_late_nan_does_not_reach_earlier_causal_outputs():
    x = np.ones((16, 1, 12), np.float32)
    x[..., -2:] = np.nan
    y = dwplan.conv(x, np.ones((1, 1, 3), np.float32), layout="NCL", padding="causal")
    np.testing.assert_array_equal(y[:, 0], [[1, 2, *[3] * 8, np.nan, np.nan]] * 16)


def check_impulse_response(shape, weights, dilation, **options):
    """Too large for the reference: a lone 1 must draw the flipped kernel and nothing else."""
    x = np.zeros(shape, np.float32)
    at = shape[2] - 100
    x[0, -1, at, at] = 1
    plan = dwplan.plan_conv(
        shape, weights, layout="NCHW", dilation=dilation, n_threads=2, **options
    )
    assert plan.workspace_size <= 2 * 2**21
    y = plan.run(x)[0, -1]
    reach = slice(at - (weights.shape[2] - 1) * dilation, at + 1, dilation)
    np.testing.assert_array_equal(y[reach, reach], weights[-1, -1, ::-1, ::-1])
    assert np.count_nonzero(y) == weights[-1, -1].size


def test_a_65x65_filter_needs_little_scratch():
    weights = np.random.default_rng(0).uniform(1, 2, (3, 1, 65, 65)).astype(np.float32)
    check_impulse_response((1, 3, 576, 576), weights, 1, groups=3)


@pytest.mark.slow
def test_a_layer_whose_im2col_matrix_would_pass_2_to_the_31_elements():
    weights = np.random.default_rng(0).uniform(1, 2, (64, 64, 5, 5)).astype(np.float32)
    check_impulse_response((1, 64, 1167, 1167), weights, 2)
