"""Pooling and resizing."""

from functools import partial

import numpy as np
import pytest
from step_runs import FLOATS, assert_close, random_floats, result_in_any_layout, run
from support import assert_same_bits, poisoned

from dwplan.planner.steps import Taps, pool_steps, resize_steps
from dwplan.spec.problem import Axis
from dwplan.spec.slots import Slot

pytestmark = pytest.mark.kernels

CHANNELS = [1, 2, 3, 4, 8, 16, 21, 70, 600]


def random_axis(rng, size):
    """An axis, and a number of outputs that may overhang it."""
    kernel = int(rng.choice([1, 2, 2, 3, 3, 5, 13, 40, size]))
    stride, dilation = int(rng.choice([1, 1, 2, 2, 3, 50])), int(rng.choice([1, 1, 1, 2, 70]))
    before, after = rng.integers(0, kernel + 1, 2).tolist()
    after = max(after, (kernel - 1) * dilation + 1 - size - before)
    axis = Axis(size, kernel, stride, dilation, before, after)
    return axis, axis.out_size + int(rng.integers(2))


def pooled_along(x, number, axis, outputs, kind):
    results = []
    for output in range(outputs):
        at = output * axis.stride - axis.pad_before + np.arange(axis.kernel) * axis.dilation
        taps = x.take(at[(at >= 0) & (at < axis.size)], number)
        if kind == "max":
            results.append(taps.max(number, initial=-np.inf))
        else:
            count = taps.shape[number] if kind == "mean" else sum(at < axis.size + axis.pad_after)
            results.append(taps.sum(number) / max(count, 1))
    return np.stack(results, number)


def random_image(rng):
    channels = int(rng.choice(CHANNELS))
    width = int(rng.choice([1, 7, 40, 3000 // channels + 20]))
    x = random_floats(rng, (rng.integers(1, 3), rng.choice([1, 5, 20]), width, channels))
    if rng.random() < 0.3:
        x.flat[rng.integers(x.size, size=2)] = np.nan, np.inf
    return x


@pytest.mark.parametrize("seed", range(150))
def test_random_pooling(seed):
    rng = np.random.default_rng(seed)
    x, kind = random_image(rng), rng.choice(["max", "mean", "mean_with_padding"])
    (rows, height), (columns, width) = (random_axis(rng, size) for size in x.shape[1:3])
    exact = pooled_along(
        pooled_along(x.astype(float), 1, rows, height, kind), 2, columns, width, kind
    )
    plan = partial(pool_steps, rows=rows, columns=columns, kind=kind)
    assert_close(result_in_any_layout(rng, plan, [x], exact.shape, rng.choice(FLOATS)), exact)


@pytest.mark.parametrize("window", [(1000, 1000), (1, 10**6), (10**6, 1)])
@pytest.mark.parametrize("spare", [0, 1])
def test_a_huge_window_is_accurate_in_little_memory(window, spare):
    x = np.full((1, window[0], window[1] + spare, 1), 1.1, np.float32)
    y = poisoned((1, 1, 1 + spare, 1), np.float32)
    rows, columns = map(Axis, x.shape[1:3], window)
    plan = partial(pool_steps, rows=rows, columns=columns, kind="mean")
    assert_close(run(plan, [x], y), 1.1)
    assert max(step.scratch_size for step in plan(Slot.of(x), Slot.of(y))) < 1 << 16


def random_taps(rng, size):
    outputs = max(int(size * rng.choice([0.1, 0.5, 1, 2, 3.3])), 1)
    count = rng.choice([1, 2, 2, 3, 4, 7, 35])
    indices = (np.arange(outputs) * size // outputs)[:, None] + np.arange(count) - count // 2
    if rng.random() < 0.2:
        indices = rng.integers(size, size=indices.shape)
    indices = indices.clip(0, size - 1)
    indices[rng.random(indices.shape) < rng.choice([0, 0.2])] = -1
    return Taps(indices, (rng.uniform(0.1, 1, indices.shape) / count).astype(np.float32))


def resized_along(x, number, taps):
    x = np.moveaxis(x, number, -1)
    terms = (
        np.where(indices >= 0, x[..., indices] * weights, 0)
        for indices, weights in zip(taps.indices.T, taps.weights.T, strict=True)
    )
    return np.moveaxis(sum(terms), -1, number)


@pytest.mark.parametrize("seed", range(150))
def test_random_resizing(seed):
    rng = np.random.default_rng(seed)
    x = random_image(rng)
    rows, columns = (random_taps(rng, size) for size in x.shape[1:3])
    exact = resized_along(resized_along(x.astype(float), 2, columns), 1, rows)
    plan = partial(resize_steps, rows=rows, columns=columns)
    assert_close(result_in_any_layout(rng, plan, [x], exact.shape, rng.choice(FLOATS), 6), exact)


@pytest.mark.parametrize("channels", [1, 3, 40])
def test_nearest_keeps_every_bit(channels):
    values = np.float32([-0.0, 0.0, 1e-42, np.inf, np.nan, 1.1])
    x = np.random.default_rng(0).choice(values, (1, 40, 40, channels))
    taps = Taps(np.arange(80)[:, None] // 2, np.ones((80, 1), np.float32))
    y = poisoned((1, 80, 80, channels), np.float32)
    run(partial(resize_steps, rows=taps, columns=taps), [x], y)
    assert_same_bits(y, x.repeat(2, 1).repeat(2, 2))
