"""The members of a plan, and `validate`."""

import copy
import pickle
import re

import numpy as np
import pytest
from cases import KINDS, Case, depthwise, random_case
from support import SAME_3X3, SAMPLES, assert_same_bits, each_sample, every_plan, run_code

import dwplan


@each_sample
def test_members_state_what_was_planned(case):
    plan = case.plan(n_threads=2)
    assert (plan.input_shape, plan.output_shape) == (case.x.shape, case.expected.shape)
    assert plan.dtype == plan.output_dtype == np.float32
    assert plan.n_threads == len(plan.windows) == 2
    assert plan.storage_size >= case.weights.nbytes + case.bias.nbytes
    assert plan.workspace_size >= 0
    assert_same_bits(plan(case.x), plan.run(case.x))


@each_sample
def test_the_schedule_is_plain_immutable_data(case):
    plan = case.plan(n_threads=2)
    schedule = plan.views, plan.windows
    assert hash(schedule) == hash(pickle.loads(pickle.dumps(schedule)))


def test_dilation_makes_a_view_per_phase():
    assert len(depthwise((1, 20, 20, 64), dilation=(2, 3)).plan().views) == 6
    assert len(depthwise((1, 20, 20, 64)).plan().views) == 1


@pytest.mark.parametrize("planned", [0, 1, 3])
@each_sample
def test_a_plan_takes_any_batch(case, planned):
    plan = case.but(shape=(planned, *case.shape[1:])).plan()
    assert plan.name in plan.describe()
    for batch in (0, 1, 7, 0, 2):
        other = case.but(shape=(batch, *case.shape[1:]))
        other.check(plan.run(other.x), plan.name)
    assert plan.input_shape[0] == planned


@each_sample
def test_a_plan_owns_its_weights(case):
    weights, bias = case.weights.copy(), case.bias.copy()
    plan = dwplan.plan_conv(case.x.shape, weights, bias, **case.options)
    weights[...] = bias[...] = np.nan
    for derived in (plan, plan.with_input_shape(case.x.shape), pickle.loads(pickle.dumps(plan))):
        case.check(derived.run(case.x), plan.name)


def test_each_run_returns_a_new_contiguous_array():
    case = SAMPLES["depthwise"]
    plan = case.plan()
    first, second = plan.run(case.x), plan.run(case.x)
    assert not np.shares_memory(first, second)
    assert first.flags.c_contiguous and first.flags.writeable


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@each_sample
def test_with_weights(case, dtype):
    case = case.but(dtype=dtype, activation="relu")
    for plan in every_plan(case, n_threads=2):
        for other in (case.but(seed=1), case.but(seed=2, has_bias=False)):
            changed = plan.with_weights(other.weights, other.bias)
            assert (changed.name, changed.windows) == (plan.name, plan.windows)
            other.check(changed.run(other.x), plan.name)
        case.check(plan.run(case.x), plan.name)


def test_with_weights_refuses_another_shape():
    case = SAMPLES["depthwise"]
    with pytest.raises(ValueError, match="weights"):
        case.plan().with_weights(case.weights[:2])
    with pytest.raises(ValueError, match="bias"):
        case.plan().with_weights(case.weights, case.bias[:2])


@pytest.mark.kernels
@pytest.mark.parametrize("kind", KINDS)
def test_with_input_shape_equals_planning_afresh(kind):
    for seed in range(10):
        case = random_case(seed, kind, layout=("NHWC", "NCHW")[seed % 2])
        plan = case.plan()
        n, height, width, channels = case.shape
        for shape in ((n + 1, height + 1, width, channels), (1, height + 9, width + 70, channels)):
            other = case.but(shape=shape)
            y = plan.with_input_shape(other.x.shape).run(other.x)
            assert_same_bits(y, other.plan().run(other.x), other)


def test_with_input_shape_works_out_same_padding_again():
    plan = depthwise((1, 8, 8, 4), stride=(2, 2)).plan(padding="same")
    odd = depthwise((1, 7, 7, 4), stride=(2, 2), padding=SAME_3X3)
    odd.check(plan.with_input_shape(odd.shape).run(odd.x))


def test_with_input_shape_refuses_other_channels():
    with pytest.raises(ValueError, match="channels"):
        depthwise((1, 8, 8, 4)).plan().with_input_shape((1, 8, 8, 2))
    plan = dwplan.plan_depthwise_conv((1, 8, 8, 4), np.ones((3, 3, 1, 4)))
    with pytest.raises(ValueError, match="channels"):
        plan.with_input_shape((1, 8, 8, 2))


@pytest.mark.parametrize("kind", KINDS)
def test_plans_pickle_and_copy(kind):
    for seed in range(6):
        case = random_case(seed, kind)
        for plan in every_plan(case, n_threads=3):
            for other in (pickle.loads(pickle.dumps(plan)), copy.copy(plan), copy.deepcopy(plan)):
                assert other.describe() == plan.describe()
                assert_same_bits(other.run(case.x), plan.run(case.x), case)


def test_a_pickle_plans_again_for_the_machine_that_loads_it(tmp_path):
    cases = [case.but(dtype=dtype) for case in SAMPLES.values() for dtype in ("float32", "uint8")]
    (tmp_path / "plans").write_bytes(pickle.dumps([(case, case.plan()) for case in cases]))
    run_code(
        f"""
        import pathlib, pickle
        for case, plan in pickle.loads(pathlib.Path({str(tmp_path / "plans")!r}).read_bytes()):
            assert "baseline" in plan.describe()
            case.check(plan.run(case.x), plan.name)
        """,
        DWPLAN_ISA="baseline",
    )


@each_sample
def test_describe_covers_the_plan(case):
    for plan in every_plan(case, n_threads=2):
        description = plan.describe()
        for word in (plan.name, "float32", "view", "thread", "flop", "scratch"):
            assert word in description.lower(), description


def test_describe_lists_the_candidates():
    case = SAMPLES["dense"]
    description = case.plan().describe()
    assert all(plan.name in description for plan in every_plan(case))


@pytest.mark.parametrize(
    "case",
    [
        depthwise((1, 33, 33, 2048), dilation=(18, 18), padding=((18, 18), (18, 18))),
        depthwise((1, 1, 50000, 64), (1, 3), dilation=(1, 4096), layout="NLC"),
        Case((8, 65, 65, 64), 64, 1, dilation=(12, 12), padding=((12, 12), (12, 12))),
    ],
    ids=["dilation 18", "dilation 4096", "dense"],
)
def test_describe_stays_short(case):
    lines = case.plan(n_threads=64).describe().splitlines()
    assert len(lines) <= 45
    assert max(map(len, lines)) <= 120


@each_sample
def test_a_plan_draws_itself_in_a_notebook(case):
    plan = case.plan(n_threads=3)
    hooks = [getattr(plan, f"_repr_{kind}_", None) for kind in ("html", "svg")]
    assert any(re.search(r"<svg.*</svg>", hook(), re.DOTALL) for hook in hooks if hook)


@pytest.mark.parametrize("kind", KINDS)
def test_validate_agrees_with_planning(kind):
    for seed in range(20):
        case = random_case(seed, kind)
        status = dwplan.validate(case.x.shape, case.weights.shape, dtype=case.dtype, **case.options)
        assert status, (case, status.reason)
        assert status.output_shape == case.plan().output_shape
        assert status.is_optimized


@pytest.mark.parametrize(
    ("input_shape", "weights_shape", "dtype"),
    [
        (None, (3, 3, 4, 4), "float32"),
        ((1, 8, 8, 4), "3x3", "float32"),
        ((1, -8, 8, 4), (3, 3, 4, 4), "float32"),
        ((1, 8, 8, 4), (3, 3, 4), "float32"),
        ((1, 8, 8, 4), (3, 3, 4, 4), "complex64"),
        ((1, 8, 8, 4), (3, 3, 4, 4), "nonsense"),
    ],
)
def test_validate_never_raises(input_shape, weights_shape, dtype):
    status = dwplan.validate(input_shape, weights_shape, dtype=dtype)
    assert not status
    assert status.reason
