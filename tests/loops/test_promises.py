"""What a result promises beyond its value: reproducible bits, and NaN kept to its own windows."""

import numpy as np
import pytest
import reference
from cases import ACTIVATIONS, FLOAT_TYPES, KINDS, random_case, to_layout, usual_case
from support import ARRANGEMENTS, assert_same_bits, each_sample, every_plan, run_poisoned

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("kind", KINDS)
def test_bits_do_not_depend_on_threads(kind):
    for seed in range(15):
        case = random_case(seed, kind)
        alone = case.plan(n_threads=1).run(case.x)
        assert_same_bits(case.plan(n_threads=5).run(case.x), alone, case)
        assert_same_bits(case.plan().run(case.x), alone, case)
        for plan in every_plan(case, n_threads=1):
            split = run_poisoned(plan, case.x, n_threads=2 + seed % 6)
            assert_same_bits(split, plan.run(case.x), (case, plan.name))


@pytest.mark.parametrize("kind", KINDS)
def test_bits_do_not_depend_on_the_batch(kind):
    for seed in range(12):
        one = random_case(seed, kind, layout=("NHWC", "NCHW", "NLC", "NCL")[seed % 4])
        case = one.but(shape=(5, *one.shape[1:]))
        assert_same_bits(one.plan().run(case.x), case.plan().run(case.x), case)
        for plan in every_plan(case):
            one_by_one = np.concatenate([plan.run(image[None]) for image in case.x])
            assert_same_bits(one_by_one, plan.run(case.x), (case, plan.name))


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_bits_do_not_depend_on_how_arrays_lie_in_memory(arrangement):
    arrange = ARRANGEMENTS[arrangement]
    first = 100 * list(ARRANGEMENTS).index(arrangement)
    for seed in range(first, first + 20):
        case = random_case(seed, KINDS[seed % len(KINDS)])
        x = arrange(case.x)
        for plan in every_plan(case):
            clean = plan.run(case.x)
            assert_same_bits(plan.run(x), clean, (case, plan.name, "x"))
            for source in (case.x, x):
                out = arrange(np.zeros_like(clean))
                assert plan.run(source, out) is out
                assert_same_bits(out, clean, (case, plan.name, "out"))


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("kind", [*KINDS, "usual"])
def test_nan_and_infinity_reach_only_their_own_windows(kind, poison):
    for seed in range(60 if kind == "usual" else 18):
        case = usual_case(seed) if kind == "usual" else random_case(seed, kind)
        case = case.but(dtype=FLOAT_TYPES[seed % 3], activation=None)
        marked = np.zeros(case.shape, bool)
        marked.flat[
            [-1 if seed % 2 else 0, *np.random.default_rng(seed).choice(marked.size, 2)]
        ] = 1
        reached = reference.conv(marked, np.ones(case.hwio.shape), **case.geometry) > 0
        reached = to_layout(reached, case.layout)
        x = case.x.copy()
        x[to_layout(marked, case.layout)] = poison
        for plan in every_plan(case):
            y, label = plan.run(x), (case, plan.name)
            assert_same_bits(y[~reached], plan.run(case.x)[~reached], label)
            assert (np.isnan(y) if np.isnan(poison) else ~np.isfinite(y))[reached].all(), label


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
@each_sample
def test_activations_pass_nan_on(case, activation):
    for dtype in FLOAT_TYPES:
        typed = case.but(activation=activation, dtype=dtype, padding_mode="replicate")
        for plan in every_plan(typed):
            assert np.isnan(plan.run(np.full_like(typed.x, np.nan))).all(), (dtype, plan.name)
