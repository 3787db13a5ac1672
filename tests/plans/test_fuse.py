"""A fused block gives what its layers give one after another."""

import math
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from cases import ACTIVATIONS, CLAMPS, FLOAT_TYPES, PADDING_MODES, Case, depthwise, to_nhwc
from support import (
    ARRANGEMENTS,
    SAME_3X3,
    assert_same_bits,
    check_windows,
    every_plan,
    guarded,
    linux_only,
    run_poisoned,
)

import dwplan
from dwplan.cpu import executors
from dwplan.planner import fusion

# Each layer is the fields of a Case. Without `out_channels` it is depthwise.
EXPAND = {"out_channels": 96, "kernel": (1, 1), "activation": "relu6"}
FILTER = {"padding": SAME_3X3, "activation": "relu6"}
PROJECT = {"out_channels": 16, "kernel": (1, 1)}
STEM = {"out_channels": 32, "stride": (2, 2), "padding": SAME_3X3, "activation": "hardswish"}
DILATED = {"dilation": (4, 4), "padding": ((4, 4), (4, 4)), "activation": "silu"}
BLOCKS = {
    "inverted residual": ((2, 70, 75, 16), [EXPAND, FILTER, PROJECT], True),
    "downsampling": ((1, 91, 90, 16), [EXPAND, FILTER | {"stride": (2, 2)}, PROJECT], False),
    "dilated": ((1, 65, 65, 16), [EXPAND, DILATED, PROJECT | {"activation": "relu"}], True),
    "separable": ((2, 100, 101, 35), [FILTER, PROJECT], False),
    "stem": ((1, 200, 210, 3), [STEM, FILTER], False),
    "small": ((3, 5, 4, 16), [EXPAND, FILTER, PROJECT], True),
    "one layer": ((2, 9, 11, 19), [FILTER], True),
}
each_block = pytest.mark.parametrize("name", BLOCKS)


def nhwc_output_shape(plan, layout):
    return to_nhwc(np.empty(plan.output_shape, bool), layout).shape


def chain(shape, layers, **common):
    """The input, and a plan for each layer."""
    cases, plans = [], []
    for seed, fields in enumerate(layers):
        fields = fields | common | {"seed": seed}
        case = (
            Case(shape, groups=1, **fields)
            if "out_channels" in fields
            else depthwise(shape, **fields)
        )
        cases.append(case)
        plans.append(case.plan())
        shape = nhwc_output_shape(plans[-1], case.layout)
    return cases[0].x, plans


def build(name, **common):
    shape, layers, residual = BLOCKS[name]
    x, plans = chain(shape, layers, **common)
    return x, plans, dwplan.fuse(plans, residual=residual)


def in_turn(plans, x):
    for plan in plans:
        x = plan.run(x)
    return x


def check(y, x, plans, residual):
    expected = in_turn(plans, x)
    if residual and y.dtype == np.float16:  # the block rounds once, after adding the residual
        allowed = 2.0**-10 * (np.abs(expected.astype(float)) + np.abs(x)) + 2.0**-24
        assert (np.abs(y - (expected.astype(float) + x)) <= allowed).all()
    else:
        assert_same_bits(y, expected + x if residual else expected)


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("layout", "dtype"),
    [("NHWC", "float32"), ("NCHW", "float32"), ("NHWC", "float64"), ("NHWC", "float16")],
)
@each_block
def test_blocks(name, layout, dtype):
    x, plans, block = build(name, layout=layout, dtype=dtype)
    check(run_poisoned(block, x), x, plans, BLOCKS[name][2])


def random_layer(rng, shape, common, keep_shape):
    """A layer of any kind. Unless it must keep the shape, it may skip inputs or pad far out."""
    channels = shape[3]
    kind = rng.choice(["pointwise", "pointwise", "depthwise", "depthwise", "dense", "grouped"])
    groups = {"depthwise": channels, "grouped": math.gcd(channels, 4)}.get(kind, 1)
    outputs = rng.choice([channels] * 3 + [groups * m for m in (2, 7, 24, 72) if groups * m < 100])
    axes = []
    for _ in range(2):
        kernel = 1 if kind == "pointwise" else rng.choice([1, 2, 3, 3, 3, 5])
        dilation = rng.choice([1, 1, 1, 2, 5])
        total = (kernel - 1) * dilation
        before = rng.randint(0, total)
        stride, padding = 1, (before, total - before)
        if not keep_shape and rng.random() < 0.3:
            stride, padding = rng.choice([1, 2, 2, 4]), (before + rng.choice([0, 9]), total + 7)
        axes.append((kernel, stride, dilation, padding))
    if common["layout"] == "NLC":
        axes[0] = (1, 1, 1, (0, 0))
    return Case(
        shape,
        outputs,
        groups,
        *zip(*axes, strict=True),
        padding_mode=rng.choice(["zeros"] * 10 + ["replicate", "symmetric"]),
        activation=rng.choice(CLAMPS[1:] if common["dtype"] == "int8" else ACTIVATIONS),
        has_bias=rng.random() < 0.8,
        seed=rng.randrange(1000),
        **common,
    )


def random_block(seed):
    rng = random.Random(seed)
    layout = rng.choice(["NHWC", "NHWC", "NHWC", "NCHW", "NCHW", "HWC", "NLC"])
    common = {"layout": layout, "dtype": rng.choice(["float32", "float32", "int8", *FLOAT_TYPES])}
    size = (
        (1, rng.randint(1, 3000)) if layout == "NLC" else (rng.randint(1, 90), rng.randint(1, 90))
    )
    first = shape = (1 if layout == "HWC" else rng.randint(1, 2), *size, rng.choice([1, 3, 17, 32]))
    residual = common["dtype"] != "int8" and rng.random() < 0.5
    cases, plans, length = [], [], rng.choice([1, 2, 2, 3, 3, 4, 10])
    while len(plans) < length:
        case = random_layer(rng, shape, common, keep_shape=residual)
        if residual and len(plans) == length - 1 and case.out_channels != first[3]:
            case = case.but(groups=1, out_channels=first[3])
        cases.append(case)
        plans.append(rng.choice([case.plan(), rng.choice(every_plan(case))]))
        shape = nhwc_output_shape(plans[-1], layout)
    return cases[0].x, plans, residual


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(60))
def test_random_blocks(seed):
    x, plans, residual = random_block(seed)
    block = dwplan.fuse(plans, residual=residual)
    check(run_poisoned(block, x, n_threads=1 + seed % 3), x, plans, residual)


def check_fused(x, plans):
    """Bands are forced, since whether they pay depends on the instruction set."""
    executors.chain_executors.cache_clear()
    with mock.patch.object(fusion, "SPILL", 100):
        block = dwplan.fuse(plans)
    executors.chain_executors.cache_clear()
    assert "+" in block.name
    for n_threads in (1, 3):
        assert_same_bits(run_poisoned(block, x, n_threads=n_threads), in_turn(plans, x))
    check_windows(block, x)
    return block


@pytest.mark.kernels
@pytest.mark.parametrize("layout", ["NLC", "NCL"])
@pytest.mark.parametrize(
    ("kernel", "stride", "dilation", "padding"),
    [
        (9, 1, 1, (4, 4)),
        (5, 2, 1, (2, 1)),
        (3, 1, 3, (6, 0)),
        (7, 1, 37, (0, 0)),
        (3, 4, 2, (9, 3000)),
    ],
)
def test_a_sequence_is_fused_along_its_length(layout, kernel, stride, dilation, padding):
    along = {"kernel": (1, kernel), "stride": (1, stride), "dilation": (1, dilation)}
    along["padding"] = (0, 0), padding
    layers = [EXPAND | {"out_channels": 72}, along, PROJECT, along | {"out_channels": 16}]
    check_fused(*chain((2, 1, 20011, 16), layers, layout=layout))


@pytest.mark.kernels
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    ("size", "kernel", "dilations"),
    [
        ((203, 131), (3, 3), (1, 1, 1)),
        ((230, 97), (3, 3), (3, 1, 2)),
        ((301, 90), (3, 1), (2, 5, 1)),
        ((151, 170), (1, 3), (1, 2, 1)),
        ((1, 30001), (1, 3), (1, 7, 128)),
        ((1, 30002), (1, 2), (32, 3, 1)),
    ],
)
def test_bands_keep_the_blocks_of_winograd_layers_whole(layout, size, kernel, dilations):
    x, plans = chain((1, *size, 16), [PROJECT], layout=layout)
    for dilation in dilations:
        padding = [((taps - 1) * dilation // 2, taps // 3) for taps in kernel]
        shape = nhwc_output_shape(plans[-1], layout)
        case = Case(shape, 16, 1, kernel, (1, 1), (dilation,) * 2, tuple(padding), layout=layout)
        plans.append(case.plan(strategy="winograd"))
    assert "winograd+winograd" in check_fused(x, plans).name


@pytest.mark.parametrize("size", [(1, 100_003), (251, 401)])
def test_a_block_that_is_large_enough_to_prefetch(size):
    along = {"kernel": (1, 5), "dilation": (1, 3), "padding": ((0, 0), (6, 6))}
    check_fused(*chain((1, *size, 32), [along, PROJECT | {"out_channels": 32}]))


@pytest.mark.parametrize("padding_mode", PADDING_MODES)
def test_padding_modes_inside_a_block(padding_mode):
    x, plans, block = build("inverted residual", padding_mode=padding_mode)
    check(block.run(x, n_threads=2), x, plans, residual=True)


def test_quantized_layers_chain_exactly():
    x, plans, block = build("downsampling", dtype="uint8", activation="relu6")
    assert_same_bits(block.run(x), in_turn(plans, x))


@each_block
def test_bits_do_not_depend_on_threads_batch_or_strides(name):
    x, _, block = build(name)
    y = block.run(x, n_threads=1)
    for n_threads in (2, 7):
        assert_same_bits(block.run(x, n_threads=n_threads), y)
    assert_same_bits(block.run(np.concatenate([x, x[:1]]))[-1], y[0])
    assert block.run(x[:0]).shape == (0, *y.shape[1:])
    for label, arrange in ARRANGEMENTS.items():
        assert_same_bits(block.run(arrange(x), arrange(np.zeros_like(y))), y, label)


@each_block
def test_nan_reaches_the_same_outputs_as_through_the_layers(name):
    x, plans, block = build(name)
    x[0, 0, 0, 0] = x[-1, x.shape[1] // 2, -1, -1] = np.nan
    np.testing.assert_array_equal(np.isnan(block.run(x)), np.isnan(in_turn(plans, x)))


@linux_only
@pytest.mark.kernels
@pytest.mark.parametrize("flush_with", ["start", "end"])
@each_block
def test_a_block_stays_inside_its_arrays(name, flush_with):
    x, _, block = build(name)
    y = block.run(x)
    assert_same_bits(block.run(guarded(x, flush_with), guarded(np.zeros_like(y), flush_with)), y)


@each_block
def test_a_block_is_a_plan_like_any_other(name):
    x, plans, block = build(name)
    y = block.run(x)
    assert (block.input_shape, block.output_shape) == (x.shape, y.shape)
    assert block.dtype == block.output_dtype == np.float32
    assert block.n_threads == len(block.windows)
    assert block.storage_size > 0 <= block.workspace_size
    assert all(plan.name in block.describe() for plan in plans)
    assert len(block.describe().splitlines()) <= 45
    assert_same_bits(pickle.loads(pickle.dumps(block))(x), y)
    check_windows(block, x)
    smaller = x[:, 2:, 1:]
    resized = []
    for plan in plans:
        resized.append(
            plan.with_input_shape(resized[-1].output_shape if resized else smaller.shape)
        )
    check(block.with_input_shape(smaller.shape).run(smaller), smaller, resized, BLOCKS[name][2])


def test_a_residual_block_may_overwrite_its_input():
    x, _, block = build("inverted residual")
    y = block.run(x)
    assert_same_bits(block.run(x, x), y)


def test_blocks_nest():
    x, plans, _ = build("inverted residual")
    nested = dwplan.fuse([dwplan.fuse(plans[:2]), plans[2]], residual=True)
    check(nested.run(x), x, plans, residual=True)


def test_with_weights_takes_a_list_for_the_layers():
    x, plans, block = build("separable")
    cases = [depthwise(x.shape, seed=7), Case(x.shape, 16, 1, (1, 1), seed=8)]
    changed = block.with_weights([case.weights for case in cases], [case.bias for case in cases])
    plans = [plan.with_weights(c.weights, c.bias) for plan, c in zip(plans, cases, strict=True)]
    check(changed.run(x), x, plans, residual=False)


def test_one_block_on_many_threads():
    x, _, block = build("inverted residual")
    inputs = [x + shift for shift in range(8)]
    with ThreadPoolExecutor(8) as pool:
        for y, source in zip(pool.map(block, inputs * 3), inputs * 3, strict=True):
            assert_same_bits(y, block.run(source))


def test_fusing_keeps_large_tensors_between_layers_out_of_memory():
    _, plans = chain((1, 224, 112, 16), [EXPAND, FILTER, PROJECT])
    block = dwplan.fuse(plans)
    between = 4 * np.prod(plans[0].output_shape)
    assert block.workspace_size / block.n_threads < between / 8
    assert "save" in block.describe()


def test_refusals():
    _, (expand, filter_, project) = chain((1, 9, 9, 16), [EXPAND, FILTER, PROJECT])
    _, (in_float64,) = chain((1, 9, 9, 96), [FILTER], dtype="float64")
    for plans, options, error, message in [
        ([], {}, ValueError, "plan"),
        (None, {}, TypeError, "plans"),
        ([expand, "relu"], {}, TypeError, "plan"),
        ([project, filter_], {}, ValueError, r"\(1, 9, 9, 16\).*\(1, 9, 9, 96\)"),
        ([expand, in_float64], {}, (TypeError, ValueError), "float64"),
        ([dwplan.fuse([filter_], residual=True), project], {}, ValueError, "residual"),
        ([expand, filter_], {"residual": True}, ValueError, "residual"),
    ]:
        with pytest.raises(error, match=message):
            dwplan.fuse(plans, **options)
