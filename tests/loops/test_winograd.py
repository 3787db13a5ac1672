"""Winograd against the float64 reference, with the inputs and weights that are worst for it."""

import numpy as np
import pytest
import reference
from support import ARRANGEMENTS, SAME_3X3, assert_same_bits, run_poisoned

import dwplan
from dwplan.planner.matrix import weak_taps

pytestmark = pytest.mark.kernels

LARGEST = float(np.finfo(np.float32).max)
MARKERS = (-9999, 1e9, 1e30, LARGEST, -LARGEST, np.nan, np.inf, -np.inf)
KERNELS = ((3, 3), (3, 1), (1, 3), (2, 2), (1, 2))
SHAPE = (1, 32, 32, 32)


def gaussian(shape, seed=0, dtype="float32"):
    """Small enough that no direct sum overflows with markers in one channel."""
    return (np.random.default_rng(seed).standard_normal(shape) / 40).astype(dtype)


def with_markers(marker, shape=SHAPE, dtype="float32"):
    """An area of markers, and lone ones in every position of a block and on the borders."""
    x = np.random.default_rng(1).standard_normal(shape).astype(dtype)
    x[:, 10:20, 10:20, 3] = x[:, ::5, ::7, 3] = x[:, -1, -1, 3] = marker
    return x


def check(y, x, weights, bias=None, *, winograd, **geometry):
    """Assert the bound that docs/numerics.md gives for Winograd, or that for a direct sum."""
    rows, columns, depth, _ = weights.shape
    roundings, sizes = rows * columns * depth + 2, np.abs(weights)
    if winograd:
        roundings = (16 if rows == columns else 4) * (depth + 12)
        sizes = np.broadcast_to(sizes.max(axis=(0, 1)), weights.shape)
    exact = reference.conv(x, weights, bias, **geometry)
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(y[~finite], exact[~finite])
    unit = np.finfo(y.dtype).eps / 2
    magnitude = reference.magnitude(x, sizes, bias, **geometry)[finite]
    assert (np.abs(y[finite] - exact[finite]) <= roundings * unit * magnitude).all()


def structured(name):
    weights, diagonal = gaussian((3, 3, 32, 32)), np.eye(32, dtype="float32")
    causal = np.float32([[1, 1, 1], [1, 0, 0], [0, 0, 0]])
    if name == "causal":
        weights *= causal[..., None, None]
    elif name == "one causal output":
        weights[..., 5] *= causal[..., None]
    elif name == "one causal input":
        weights[:, :, 3] *= causal[..., None]
    elif name == "one causal kernel":
        weights[:, :, 3, 5] *= causal
    elif name == "blind spot":
        weights[1, 1] = 0
    elif name == "identity":
        weights[:] = 0
        weights[1, 1] = diagonal
    elif name == "near identity":
        weights *= 1e-3
        weights[1, 1] += diagonal / 2
    elif name == "sobel":
        weights = np.float32([[1, 0, -1], [2, 0, -2], [1, 0, -1]])[..., None, None] * diagonal / 16
    elif name == "narrow blur":
        weights = np.float32(np.outer(*[[1e-3, 0.9, 1e-3]] * 2))[..., None, None] * diagonal
    else:
        assert name == "pruned"
        weights[np.abs(weights) < 1e-3] = 0
    return weights


@pytest.mark.parametrize(
    "name",
    [
        *("causal", "one causal output", "one causal input", "one causal kernel", "blind spot"),
        *("identity", "near identity", "sobel", "narrow blur", "pruned"),
    ],
)
def test_no_input_leaks_through_a_zero_or_tiny_tap(name):
    weights = structured(name)
    plan = dwplan.plan_conv(SHAPE, weights, padding=1)
    assert "would leak" in plan.describe()
    for marker in MARKERS:
        x = with_markers(marker)
        check(plan.run(x), x, weights, winograd=False, padding=SAME_3X3)
        assert_same_bits(dwplan.conv(x, weights, padding=1), plan.run(x), marker)


def test_new_weights_are_tested_again():
    plan = dwplan.plan_conv(SHAPE, gaussian((3, 3, 32, 32)))
    assert plan.name == "winograd"
    assert plan.with_weights(structured("causal")).name != "winograd"


def test_winograd_can_be_forced_on_any_weights():
    x, weights = with_markers(1e9), structured("identity")
    plan = dwplan.plan_conv(SHAPE, weights, strategy="winograd")
    assert plan.name == "winograd"
    check(plan.run(x), x, weights, winograd=True)


def test_weights_too_large_to_add_up():
    x, weights = gaussian(SHAPE) * 1e-10, np.full((3, 3, 32, 32), LARGEST / 2, "float32")
    check(dwplan.conv(x, weights), x, weights, winograd=False)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_random_weights_keep_winograd(kernel, dtype):
    for seed, channels in enumerate((8, 16, 64, 256)):
        weights = gaussian((*kernel, channels, channels), seed, dtype)
        weights[:, :, 1] = weights[..., 2] = 0  # whole kernels, as channel pruning leaves them
        assert weak_taps.objection(weights) == ""


@pytest.mark.parametrize(("channels", "allowed"), [(16, 0), (64, 1), (256, 4)])
def test_the_zeros_that_pass_for_chance(channels, allowed):
    weights = np.ones((channels, channels, 3, 3), "float32").transpose(2, 3, 1, 0)
    weights[0, 0, -1, :allowed] = 0
    assert weak_taps.objection(weights) == ""
    weights[0, 0, 0, -1] = 0
    assert "would leak" in weak_taps.objection(weights)


@pytest.mark.parametrize("marker", MARKERS)
@pytest.mark.parametrize("kernel", KERNELS)
def test_markers_are_within_the_bound(kernel, marker):
    for depth, outputs, dilation, mode in ((32, 32, 1, "zeros"), (5, 69, 2, "reflect")):
        x = with_markers(marker, (1, 23, 25, depth))
        weights, bias = gaussian((*kernel, depth, outputs)), gaussian(outputs, 2)
        geometry = {"padding": SAME_3X3, "dilation": (dilation, dilation), "padding_mode": mode}
        plan = dwplan.plan_conv(x.shape, weights, bias, strategy="winograd", **geometry)
        check(run_poisoned(plan, x), x, weights, bias, winograd=True, **geometry)


def with_lone_taps(kernel, depth, size, dtype="float32"):
    """Each of the first outputs has one tap of this relative size, on the channel with markers."""
    weights = gaussian((*kernel, depth, 21), dtype=dtype)
    for output, tap in enumerate(np.ndindex(kernel)):
        weights[(*tap, 3, output)] *= size
    return weights


@pytest.mark.parametrize("size", [0, 1e-7, 1e-5, 1e-3])
@pytest.mark.parametrize("depth", [16, 64])
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_marker_under_a_lone_weak_tap_leaves_the_output_close(kernel, depth, size):
    weights = with_lone_taps(kernel, depth, size)
    plan = dwplan.plan_conv((1, 23, 25, depth), weights, padding=1, strategy="winograd")
    for marker in (1e4, -1e5, 1e6, 1e7, 1e9, -1e15, 1e30):
        one = with_markers(marker, (1, 23, 25, depth))
        every = np.where(one[..., 3:4] == np.float32(marker), one[..., 3:4], one)
        for x in (one, every, np.where(one == np.float32(marker), one, one.clip(0))):
            error = np.abs(plan.run(x) - reference.conv(x, weights, padding=SAME_3X3))
            assert (error <= reference.magnitude(x, weights, padding=SAME_3X3) / (8 * depth)).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_zero_tap_keeps_a_lone_input_out_exactly(kernel, dtype):
    weights, x = with_lone_taps(kernel, 16, 0, dtype), np.zeros((1, 23, 25, 16), dtype)
    x[:, ::5, ::7, 3] = 1e9
    y = dwplan.conv(x, weights, padding=1, strategy="winograd")
    np.testing.assert_array_equal(y == 0, reference.conv(x, weights, padding=SAME_3X3) == 0)


def test_a_marker_changes_no_bit_outside_its_windows():
    weights, x = with_lone_taps((3, 3), 32, 0), with_markers(1e9)
    plan = dwplan.plan_conv(SHAPE, weights, strategy="winograd")
    apart = reference.magnitude(x, np.ones_like(weights)) < 1e9
    assert_same_bits(plan.run(x)[apart], plan.run(with_markers(0))[apart])


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_bound_holds_over_all_magnitudes(kernel):
    rng = np.random.default_rng(0)
    x, weights = (
        np.float32(rng.standard_normal(shape) * 10 ** rng.uniform(-12, 12, shape))
        for shape in ((1, 20, 20, 4), (*kernel, 4, 7))
    )
    check(dwplan.conv(x, weights, strategy="winograd"), x, weights, winograd=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_nodata_marker_stays_finite_and_is_clamped_as_such(dtype):
    x = with_markers(np.finfo(dtype).min, dtype=dtype)
    weights = gaussian((3, 3, 32, 32), dtype=dtype)
    y = dwplan.conv(x, weights)
    assert np.isfinite(y).all()
    np.testing.assert_array_equal(dwplan.conv(x, weights, activation="relu6"), y.clip(0, 6))


def test_a_nan_does_not_hide_an_overflow_beside_it():
    x, weights = with_markers(LARGEST), gaussian((3, 3, 32, 32))
    x[:, 9:21:5, 9:21:5, 7] = np.nan
    check(dwplan.conv(x, weights, strategy="winograd"), x, weights, winograd=True)


@pytest.mark.parametrize("marker", [1e6, 1e9, -LARGEST])
@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_bits_of_outputs_summed_again_depend_only_on_the_problem(arrangement, marker):
    x, weights = with_markers(marker, (3, 23, 25, 19)), np.tile(with_lone_taps((3, 3), 19, 0), 4)
    plan = dwplan.plan_conv(x.shape, weights, padding=1, strategy="winograd")
    alone = np.concatenate([plan.run(image[None], n_threads=1) for image in x])
    arrange = ARRANGEMENTS[arrangement]
    out = arrange(np.zeros_like(alone))
    assert_same_bits(plan.run(arrange(x), out, n_threads=5), alone)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", ">f4"])
def test_weights_of_any_type_are_tested(dtype):
    x, weights = with_markers(1e30), np.zeros((3, 3, 32, 32), dtype)
    weights[1, 1] = np.eye(32)
    np.testing.assert_array_equal(dwplan.conv(x, weights, padding=1), x)


def test_subnormal_weights_count_as_zero():
    x, weights = gaussian(SHAPE), gaussian((3, 3, 32, 32))
    weights[..., 5] *= 1e-38
    y = dwplan.conv(x, weights, strategy="winograd")
    weights[..., 5] = 0
    check(y, x, weights, winograd=True)
