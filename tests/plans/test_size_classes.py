"""A plan for the largest image of a class serves every member, with the bits of a fresh plan."""

import random
from unittest.mock import patch

import numpy as np
import pytest
from cases import KINDS, Case, depthwise, random_case
from support import SAME_3X3, assert_same_bits, check_windows, every_plan, guarded, run_poisoned

import dwplan
from dwplan.cpu import executors
from dwplan.graph.ops.convolution import Convolution, Filter
from dwplan.graph.ops.slides import Slide
from dwplan.planner import strategies
from dwplan.planner.classes import largest_axis
from dwplan.planner.offer import Offer
from dwplan.runtime.layers import CLASSES_KEPT
from dwplan.spec.problem import Axis


def grown(case, rng):
    """The same layer on a larger image, so that most of its axes are in a class of several."""
    batch, height, width, channels = case.shape
    if "L" not in case.layout:
        height += rng.randrange(45)
    return case.but(shape=(batch, height, width + rng.randrange(110), channels))


def with_class_tiles(plan, shape):
    """The plan for another shape, tiled as in a model that has met other sizes before."""
    planned_layer = executors.planned_layer
    with patch.object(executors, "planned_layer", lambda *given: planned_layer(*given[:3], False)):
        return plan.with_input_shape(shape)


def test_a_class_is_bounded_by_one_of_its_members():
    rng = random.Random(0)
    for _ in range(3000):
        steps = (rng.randint(1, 7) for _ in range(3))
        axis = Axis(rng.randint(50, 2000), *steps, rng.randrange(9), rng.randrange(9))
        planes = rng.random() < 0.5
        largest = largest_axis(axis, planes)
        assert axis.size <= largest.size
        assert largest.out_size < 2 * axis.out_size
        assert largest[4:] == axis[4:]
        assert largest_axis(largest, planes) == largest


def test_sizes_fall_into_few_classes():
    assert len({largest_axis(Axis(size, 3, 2, 1, 1, 1), False) for size in range(300, 1150)}) == 2


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_tiles_of_a_class_give_the_bits_of_fitted_ones(kind, dtype):
    for seed in range(12):
        small = random_case(seed, kind, dtype=dtype)
        case = grown(small, random.Random(seed))
        x = guarded(case.x, ("start", "end")[seed % 2])
        pairs = [(case.plan(), small.plan())]
        applying = {plan.name: plan for plan in every_plan(small)}
        pairs += [(each, applying[each.name]) for each in every_plan(case) if each.name in applying]
        for fresh, other in pairs:
            resized = with_class_tiles(other, x.shape)
            assert resized.name == fresh.name
            y = run_poisoned(resized, x)
            assert_same_bits(y, fresh(x), f"{fresh.name}: {case}")
        case.check(y)


@pytest.mark.parametrize("kind", KINDS)
def test_the_executor_cuts_the_spans_that_the_planner_lists(kind):
    for seed in range(40):
        small = random_case(seed, kind)
        for plan in every_plan(small):
            executor = with_class_tiles(plan, grown(small, random.Random(seed)).x.shape)._executor
            (layer,) = executor.schedule.layers
            for table, spans, cut in zip(executor.tables, layer.spans, layer.tiling, strict=False):
                np.testing.assert_array_equal(table[: len(spans.table)], spans.table)
                assert spans.table[:, 1].max() <= cut.size


@pytest.mark.kernels
@pytest.mark.parametrize("size", [(145, 145), (147, 288), (288, 150), (201, 233), (288, 288)])
@pytest.mark.parametrize("padding", [SAME_3X3, ((0, 1), (0, 0)), ((5, 7), (2, 2))])
def test_a_fused_block_serves_its_whole_class(size, padding):
    shape, plans = (1, 160, 160, 16), []
    for case in (
        Case((*shape[:3], 16), 48, 1, (1, 1)),
        depthwise((*shape[:3], 48), stride=(2, 2), padding=padding),
        Case((*shape[:3], 48), 32, 1, (1, 1)),
        depthwise((*shape[:3], 32), (5, 5), dilation=(2, 1), padding=padding),
    ):
        plans.append(case.but(shape=shape).plan(n_threads=3))
        shape = plans[-1].output_shape
    block = with_class_tiles(dwplan.fuse(plans), (1, *size, 16))
    assert "+" in block.name
    expected = x = guarded(Case(block.input_shape, 16, 1).x, "end")
    for plan in plans:
        expected = plan.with_input_shape(expected.shape)(expected)
    assert_same_bits(run_poisoned(block, x), expected)
    check_windows(block, x)


@pytest.mark.parametrize(("groups", "stride"), [(1, 1), (1, 2), (24, 1), (24, 2)])
def test_a_model_gives_the_bits_of_a_plan_whatever_ran_before(groups, stride):
    case = Case((1, 9, 9, 24), 24, groups, stride=(stride, stride))
    slides = [Slide(3, stride, same="after")] * 2
    layer = Convolution((Filter.of(case.hwio.transpose(3, 2, 0, 1), case.bias, slides, groups),))
    options, rng = case.options | {"padding": "same"}, np.random.default_rng(0)
    for size in rng.integers(1, 45, (200, 2)):
        x = rng.standard_normal((1, *size, 24), np.float32)
        y = layer.evaluate(x.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)
        assert_same_bits(y, dwplan.conv(x, case.weights, case.bias, **options), size)
        assert len(layer._chains._classes) <= CLASSES_KEPT


def test_an_executor_refuses_an_image_beyond_its_scratch():
    executor = depthwise((1, 20, 20, 16)).plan()._executor
    with pytest.raises(ValueError, match="larger than the one that scratch was sized for"):
        executor.resized(20, 21)


def test_describe_names_the_image_that_the_strategy_was_chosen_for():
    plan = depthwise((1, 20, 50, 16), padding=SAME_3X3).plan()
    for each in (plan, plan.with_input_shape((1, 31, 37, 16))):
        assert "cycles per image of 36×72, the largest in its class" in each.describe()


@pytest.mark.parametrize("kind", ["depthwise", "pointwise"])
def test_strategies_that_are_not_costed_would_not_win(kind):
    for seed in range(150):
        layer = random_case(seed, kind, layout="NHWC", dtype="float32").plan()._layer
        offers = strategies.collect_offers(layer.choice)
        least = min(offer.cost for offer in offers.values() if isinstance(offer, Offer))
        assert offers[layer.name].cost == least
