"""A plan holds its weights once where it can, and shares them with its other sizes."""

import gc
import pickle
import tracemalloc

import numpy as np
import pytest
from cases import KINDS, Case, depthwise, random_case
from support import SAME_3X3, SAMPLES, assert_same_bits, each_sample, every_plan

import dwplan


def retained(make):
    """What `make` returns, and the bytes of arrays that stay allocated for it."""
    make()  # fills the caches of schedules
    gc.collect()
    tracemalloc.start()
    try:
        made = make()
        gc.collect()
        return made, tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


@pytest.mark.kernels
@pytest.mark.parametrize("kind", KINDS)
def test_every_packing_gives_the_weights_back(kind):
    for seed in range(25):
        case = random_case(seed, kind)
        for plan in every_plan(case):
            values = plan._recipe.weights.values
            assert values.dtype == case.weights.dtype
            np.testing.assert_array_equal(values, case.weights, err_msg=f"{plan.name}: {case}")


@pytest.mark.parametrize("weights_dtype", ["f2", "f4", ">f4", "f8", "i8"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_unusual_weights_survive_packing(dtype, weights_dtype):
    if weights_dtype == "i8":
        unusual = [2**62 + 1]
    else:
        limits = np.finfo(weights_dtype)
        unusual = [0, np.inf, np.nan, limits.max, limits.smallest_normal, limits.smallest_subnormal]
    for value in unusual:
        weights = np.arange(-100, 215).reshape(3, 3, 5, 7).astype(weights_dtype)
        weights[1, 2, 3, 4] = value
        bias = np.full(7, 1e30)
        plan = dwplan.plan_conv((1, 6, 6, 5), weights, bias, dtype=dtype, strategy="indirect")
        np.testing.assert_array_equal(plan._recipe.weights.values, weights)


@pytest.mark.resources
@pytest.mark.parametrize("strategy", ["pointwise", "im2col"])
def test_a_plan_holds_its_weights_once(strategy):
    weights = np.random.default_rng(0).standard_normal((1, 1, 512, 512), np.float32)
    weights[0, 0, 0] = 0
    plan, held = retained(lambda: dwplan.plan_conv((1, 8, 8, 512), weights, strategy=strategy))
    assert weights.nbytes < plan.storage_size < held < 1.1 * weights.nbytes
    assert "1 MiB packed for all image sizes, and no unpacked copy" in plan.describe()


def test_describe_counts_an_unpacked_copy():
    plan = Case((1, 8, 8, 32), 32, 1, (1, 1), dtype="int8").plan()
    assert "and 1 KiB unpacked" in plan.describe()
    assert "and 1 KiB unpacked" in dwplan.fuse([plan]).describe()


@pytest.mark.parametrize("first", [1, 64])
def test_sizes_share_each_packing_whichever_came_first(first):
    case = Case((1, first, first, 64), 64, 1, padding=SAME_3X3)
    plan = case.plan()
    packed = {}
    for size in (2, 60, 1, 61, 3, 62, 64, 1):
        resized = plan.with_input_shape((1, size, size, 64))
        array = packed.setdefault(resized._layer.offer.packing, resized._packed[0])
        assert resized._packed[0] is array
        x = case.but(shape=resized.input_shape).x
        assert_same_bits(resized(x), dwplan.conv(x, case.weights, case.bias, **case.options))
    assert len(packed) > 1


def test_channels_last_schedules_share_their_packing():
    plan = depthwise((1, 40, 48, 32), layout="NCHW").plan()
    other = plan.with_input_shape((1, 32, 44, 48))
    assert plan._channels_last[1][0] is other._channels_last[1][0]


@each_sample
def test_no_plan_sees_later_changes_to_its_weights(case):
    for plan in every_plan(case):
        weights, bias = case.weights.copy(), case.bias.copy()
        changed = plan.with_weights(weights, bias)
        weights[...] = bias[...] = np.nan
        assert_same_bits(pickle.loads(pickle.dumps(changed))(case.x), plan(case.x), plan.name)


def test_one_pickle_holds_shared_weights_once():
    case = SAMPLES["dense"]
    plan = case.plan()
    sizes = [plan.with_input_shape((1, size, size, 19)) for size in (9, 10, 11)]
    assert len(pickle.dumps(sizes)) < 1.5 * case.weights.nbytes
