"""Sums, means and maxima, softmax and normalisation."""

from functools import partial

import numpy as np
import pytest
from step_runs import FLOATS, assert_close, random_floats, result_in_any_layout, run
from support import assert_same_bits, poisoned

from dwplan.planner.steps import normalize_steps, reduce_steps, softmax_steps

pytestmark = pytest.mark.kernels


def random_case(seed):
    rng = np.random.default_rng(seed)
    shape = [10**6]
    while np.prod(shape) > 100_000:
        shape = rng.choice([1, 2, 3, 4, 7, 16, 21, 33, 80, 600, 5000], rng.integers(1, 5))
    count = min(rng.choice([1, 1, 2, 3]), len(shape))
    return rng, random_floats(rng, shape), tuple(rng.choice(len(shape), count, False).tolist())


def softmax(x, axes):
    with np.errstate(invalid="ignore"):
        powers = np.exp(x.astype(float) - x.max(axes, keepdims=True))
    return powers / powers.sum(axes, keepdims=True)


def normalizing(axes):
    def plan(x, scale, shift, y):
        scale, shift = scale.broadcast_to(x.shape), shift.broadcast_to(x.shape)
        return normalize_steps(x, y, axes, 1e-5, scale, shift)

    return plan


def normalized(x, axes):
    x = x.astype(float)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


@pytest.mark.parametrize("seed", range(150))
def test_random_reductions(seed):
    rng, x, axes = random_case(seed)
    function = rng.choice(["mean", "sum", "max"])
    x = np.abs(x) if function == "sum" else x  # so that its error is relative to the result
    x.flat[rng.integers(x.size)] = rng.choice([1, 1, np.nan, np.inf])
    exact = getattr(np, function)(x.astype(float), axes, keepdims=True)
    dtype = np.float32 if function == "sum" else rng.choice(FLOATS)
    plan = partial(reduce_steps, function=function)
    assert_close(result_in_any_layout(rng, plan, [x], exact.shape, dtype), exact)


def test_a_long_sum_is_accurate():
    x = np.broadcast_to(np.float32(1.1), 5_000_000)
    assert_close(run(partial(reduce_steps, function="sum"), [x], poisoned(1, "f"), 2), 5.5e6)


@pytest.mark.parametrize("seed", range(120))
def test_random_softmax(seed):
    rng, x, axes = random_case(seed)
    x *= rng.choice([1, 100])
    x.flat[rng.integers(x.size)] = rng.choice([1, np.nan, np.inf, -np.inf])
    plan = partial(softmax_steps, axes=axes)
    assert_close(
        result_in_any_layout(rng, plan, [x], x.shape, rng.choice(FLOATS)), softmax(x, axes)
    )


@pytest.mark.parametrize("seed", range(120))
def test_random_normalisation(seed):
    rng, x, axes = random_case(seed)
    shape = [size if rng.random() < 0.5 else 1 for size in x.shape]
    scale, shift = random_floats(rng, shape), random_floats(rng, shape)
    inputs = [x, scale, shift]
    y = result_in_any_layout(rng, normalizing(axes), inputs, x.shape, rng.choice(FLOATS))
    assert_close(y, normalized(x, axes) * scale + shift, 1e-5)


@pytest.mark.parametrize("axes", [(3,), (1, 2)])
def test_a_large_mean_does_not_spoil_the_normalisation(axes):
    x = np.float32(1e4 + np.random.default_rng(0).standard_normal((2, 40, 50, 96)))
    x[1] = 1000.1
    inputs = [x, np.ones(1, np.float32), np.zeros(1, np.float32)]
    assert_close(run(normalizing(axes), inputs, poisoned(x.shape, "f")), normalized(x, axes), 1e-5)


@pytest.mark.parametrize("channels", [1, 3, 40])
def test_an_image_gives_the_same_bits_in_any_batch(channels):
    x = np.random.default_rng(0).standard_normal((20, 30, 30, channels), np.float32)
    for plan, shape in [
        (partial(reduce_steps, function="mean"), (1, 1, channels)),
        (partial(softmax_steps, axes=[2]), x.shape[1:]),
    ]:
        alone = run(plan, [x[7:8]], poisoned((1, *shape), "f"))
        assert_same_bits(run(plan, [x], poisoned((20, *shape), "f"), 2)[7:8], alone)
