"""Every strategy against the reference, over all the geometry, layouts and types."""

import numpy as np
import pytest
from cases import (
    ACTIVATIONS,
    FLOAT_TYPES,
    KINDS,
    LAYOUTS,
    PADDING_MODES,
    QUANTIZED_TYPES,
    Case,
    depthwise,
    random_case,
    usual_case,
)
from support import (
    ARRANGEMENTS,
    SAME_3X3,
    SAMPLES,
    STRATEGY_NAMES,
    assert_same_bits,
    check_every_strategy,
    each_sample,
    every_plan,
    guarded,
    poisoned,
    run_poisoned,
    shifted,
)

from dwplan.cpu.isa import TARGET

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("dtype", FLOAT_TYPES + QUANTIZED_TYPES)
@pytest.mark.parametrize("kind", KINDS)
def test_random_layers(kind, dtype):
    seeds = 20 * (3 if kind == "depthwise" else 1) * (2 if dtype == "float32" else 1)
    first = 1000 * (FLOAT_TYPES + QUANTIZED_TYPES).index(dtype)
    for seed in range(first, first + seeds):
        check_every_strategy(random_case(seed, kind, dtype=dtype))


@pytest.mark.parametrize("first", range(0, 300, 30))
def test_usual_layers(first):
    for seed in range(first, first + 30):
        case, flush_with = usual_case(seed), ("start", "end")[seed % 2]
        arrange = list(ARRANGEMENTS.values())[seed % len(ARRANGEMENTS)]
        for plan in every_plan(case, n_threads=1):
            y = run_poisoned(plan, case.x)
            case.check(y, plan.name)
            for place in (arrange, lambda array, side=flush_with: guarded(array, side)):
                out = plan.run(place(case.x), place(poisoned(y.shape, y.dtype)), n_threads=3)
                assert_same_bits(out, y, (case, plan.name))


@pytest.mark.parametrize("arrangement", ["aligned", "one element off"])
@pytest.mark.parametrize(
    "case",
    [
        depthwise((1, 20, 21, 64), padding=SAME_3X3, activation="relu"),
        depthwise((1, 20, 21, 256), dilation=(2, 3), padding=SAME_3X3),
        depthwise((1, 20, 21, 40), (5, 5), dtype="float64"),
        depthwise((1, 20, 64, 16), padding=SAME_3X3, layout="NCHW"),
        depthwise((1, 7, 7, 100), (5, 5), padding=SAME_3X3, layout="NCHW"),
        depthwise((1, 1, 300, 128), (1, 4), activation="silu"),
    ],
    ids=["3x3", "dilated", "5x5", "channels first", "transposed", "sequence"],
)
def test_runs_large_enough_to_prefetch_tiles_and_to_store_past_the_caches(case, arrangement):
    plan = case.plan()
    y = plan.run(case.x)
    batch = 2**24 // y.nbytes + 2
    out = ARRANGEMENTS[arrangement](poisoned((batch, *y.shape[1:]), y.dtype))
    plan.run(np.broadcast_to(case.x, (batch, *case.x.shape[1:])), out, n_threads=2)
    assert (out == y).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "case",
    [
        depthwise((2, 17, 16, 256), padding=SAME_3X3, activation="relu6"),
        depthwise((1, 15, 17, 112), stride=(2, 2), padding=SAME_3X3, padding_mode="reflect"),
        depthwise((1, 16, 17, 272), (5, 5), dilation=(1, 2), padding=SAME_3X3, activation="silu"),
        Case((1, 16, 16, 272), 272, 136, padding=SAME_3X3),
    ],
    ids=["3x3", "strided", "5x5", "groups"],
)
def test_arrays_that_start_anywhere_in_a_cache_line(case, dtype):
    case = case.but(dtype=dtype)
    plan = case.plan(strategy="channels", n_threads=3)
    y = plan.run(shifted(case.x, 0))
    case.check(y)
    for offset in range(y.itemsize, 64, y.itemsize):
        x = shifted(case.x, offset)
        assert_same_bits(plan.run(x, shifted(poisoned(y.shape, y.dtype), offset)), y, offset)
        assert_same_bits(plan.run(x), y, offset)


@pytest.mark.parametrize("channels", [8, 64, 67, 136])
def test_5x5_strips_of_every_length_with_one_run_of_channels_or_several(channels):
    for width in (*range(3, 10), 16, 27, 41):
        case = depthwise((1, 7, width, channels), (5, 5), padding=((2, 2), (2, 2)))
        plan = case.plan(strategy="channels")
        for side in ("start", "end"):
            out = guarded(poisoned(plan.output_shape, plan.output_dtype), side)
            case.check(plan.run(guarded(case.x, side), out), width)


@pytest.mark.parametrize("stride", [(1, 1), (2, 1), (1, 2), (2, 2)])
@pytest.mark.parametrize("kernel", [3, 5])
def test_low_images_whose_windows_lie_partly_or_wholly_in_padding(kernel, stride):
    for height in range(1, 8):
        for above, below in ((0, 4), (2, 2), (3, 1), (7, 6)):
            shape, dilation = (1, height, 15 + height + above, 24), (1, 1 + height % 2)
            padding = ((above, below), (below, above))
            case = depthwise(
                shape, (kernel, kernel), stride=stride, dilation=dilation, padding=padding
            )
            plan = case.plan(strategy="channels")
            for side in ("start", "end"):
                out = guarded(poisoned(plan.output_shape, plan.output_dtype), side)
                case.check(plan.run(guarded(case.x, side), out), (height, above))


@pytest.mark.parametrize("dilation", [2, 3, 5, 18])
def test_dilated_rows_of_every_width_laid_end_to_end(dilation):
    for width in range(1, 36):
        case = same((1, 9 + width % 14, width, 3), (3, 3), (dilation, dilation), layout="NCHW")
        plan = case.plan(strategy="rows")
        for side in ("start", "end"):
            out = guarded(poisoned(plan.output_shape, plan.output_dtype), side)
            case.check(plan.run(guarded(case.x, side), out), width)


@pytest.mark.parametrize("kernel", [(3, 3), (2, 5)])
@pytest.mark.parametrize("multiplier", [2, 3, 4, 7, 8, 17, 40])
def test_multipliers_with_few_and_many_channels(multiplier, kernel):
    for channels in (3, 15, 16, 17, 50):
        stride = 1 + channels % 2
        case = same((1, 5, 9, channels), kernel, multiplier=multiplier, stride=(stride, stride))
        plan = case.plan(strategy="channels", n_threads=3)
        for x in (guarded(case.x, "start"), guarded(case.x, "end"), shifted(case.x, 20)):
            case.check(run_poisoned(plan, x), channels)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize(("depth", "kernel", "groups"), [(64, 1, 1), (22, 3, 1), (20, 2, 3)])
def test_outputs_too_few_to_fill_their_vectors(depth, kernel, groups, dtype):
    for outputs in (*range(1, 13), 15, 16, 17, 21, 24):
        shape, fields = (1, 5, 7, depth * groups), {"padding": SAME_3X3, "dtype": dtype}
        case = Case(shape, outputs * groups, groups, (kernel, kernel), activation="relu", **fields)
        plan = case.plan(strategy="indirect" if kernel > 1 else "pointwise")
        out = guarded(poisoned(plan.output_shape, plan.output_dtype), "end")
        case.check(plan.run(guarded(case.x, "end"), out), outputs)


def check_in_every_arrangement(case, strategy):
    plan = case.plan(strategy=strategy)
    y = run_poisoned(plan, case.x)
    case.check(y)
    flush = [lambda array, side=side: guarded(array, side) for side in ("start", "end")]
    for place in (*ARRANGEMENTS.values(), *flush):
        assert_same_bits(plan.run(place(case.x), place(poisoned(y.shape, y.dtype))), y, case)


@pytest.mark.parametrize("outputs", [2, 4, 8, 12, 16, 24, 32, 40, 58, 72])
def test_short_sums_have_the_same_bits_in_plain_strips_and_in_others(outputs):
    for depth in (8, 18, 32):
        case = Case((1, 5, depth - 1, depth), outputs, 1, (1, 1), activation="relu6")
        check_in_every_arrangement(case, "pointwise")


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("outputs", [3, 8, 13, 16, 20, 24])
def test_first_layers_whose_pixels_go_in_pairs(outputs, layout):
    for seed, width in enumerate((17, 24, 35, 66, 131, 700)):
        case = Case(
            (1, 7, width, (3, 1, 5)[seed % 3]),
            outputs,
            1,
            (3, 3 + seed % 2),
            stride=(2, 1 + seed % 2),
            dilation=(1, 1 + seed // 4),
            padding=((1, 3), (seed, 1)),
            padding_mode="reflect" if seed == 3 else "zeros",
            dtype="float16" if seed == 2 else "float32",
            layout=layout,
            activation="relu",
        )
        check_in_every_arrangement(case, "im2col")


@pytest.mark.parametrize("kernel", [(3, 1), (1, 3), (1, 2)])
def test_winograd_along_one_axis(kernel):
    for seed in range(12):
        size, dilation = 5 + 3 * seed, (1 + seed % 3, 1 + seed % 5)
        padding = ((seed % 2, seed % 4), (seed % 5, seed % 3))
        layout = ("NHWC", "NCHW")[seed % 2]
        fields = {"dilation": dilation, "padding": padding, "layout": layout, "seed": seed}
        case = Case((1, 9, size, 19), 69, 1, kernel, **fields)
        case.check(run_poisoned(case.plan(strategy="winograd", n_threads=2), case.x), "winograd")


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(("stride", "dilation"), [(2, 2), (2, 4), (4, 2), (4, 6), (3, 3)])
def test_strides_and_dilations_with_a_common_factor(stride, dilation, dtype):
    for kernel in ((3, 3), (5, 2), (1, 4)):
        fields = {"stride": (stride, stride), "dtype": dtype}
        check_every_strategy(same((1, 23, 50, 70), kernel, (dilation, dilation), **fields))


@pytest.mark.parametrize("dilation", [2, 16, 200, 600])
def test_dilated_sequences_with_short_kernels(dilation):
    check_every_strategy(same((2, 1, 1500, 72), (1, 3), (1, dilation)))
    check_every_strategy(same((1, 1, 1500, 3), (1, 3), (1, dilation), layout="NCHW"))


@pytest.mark.parametrize("padding_mode", PADDING_MODES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_with_every_padding_mode(layout, padding_mode):
    for seed, kind in enumerate(KINDS, 100 * PADDING_MODES.index(padding_mode)):
        check_every_strategy(random_case(seed, kind, layout=layout, padding_mode=padding_mode))


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
@each_sample
def test_activations(case, activation):
    for dtype in FLOAT_TYPES:
        check_every_strategy(case.but(activation=activation, dtype=dtype))


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_every_channel_tail(layout):
    for channels in range(1, 67):
        check_every_strategy(depthwise((1, 4, 5, channels), padding=SAME_3X3, layout=layout))
        check_every_strategy(Case((1, 3, 5, 67 - channels), channels, 1, (1, 1), layout=layout))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_every_row_tail(layout, stride):
    for width in range(1, 67):
        fields = {"stride": (stride, stride), "padding": SAME_3X3, "layout": layout}
        check_every_strategy(depthwise((1, 1 + width % 7, width, 3 + 14 * (width % 2)), **fields))


def same(shape, kernel, dilation=(1, 1), **fields):
    reaches = [(k - 1) * d for k, d in zip(kernel, dilation, strict=True)]
    padding = tuple((reach // 2, reach - reach // 2) for reach in reaches)
    return depthwise(shape, kernel, dilation=dilation, padding=padding, **fields)


UNUSUAL = {
    "4x4": same((1, 14, 14, 20), (4, 4)),
    "31x31": same((1, 20, 35, 17), (31, 31)),
    "65x65": same((1, 9, 70, 1), (65, 65)),
    "1x21": same((1, 9, 40, 20), (1, 21)),
    "49x5": same((1, 52, 9, 18), (49, 5)),
    "87 taps": same((1, 1, 200, 20), (1, 87), (1, 2)),
    "dilation 18": same((1, 33, 33, 20), (3, 3), (18, 18)),
    "dilation beyond the image": same((1, 5, 6, 20), (3, 3), (40, 50)),
    "dilation 2048": depthwise(
        (1, 1, 5000, 5), (1, 3), dilation=(1, 2048), padding=((0, 0), (4096, 0))
    ),
    "a phase with no input": depthwise((1, 1, 1, 9), dilation=(2, 2), padding=((3, 3), (3, 3))),
    "mostly padding": depthwise((2, 2, 3, 9), padding=((20, 3), (5, 70))),
    "stride beyond the kernel": depthwise((1, 40, 90, 9), (2, 2), stride=(7, 11)),
    "global": depthwise((3, 19, 23, 20), (19, 23)),
    "multiplier 40": same((1, 9, 21, 2), (3, 3), multiplier=40),
    "fully connected": Case((3, 7, 7, 30), 10, 1, (7, 7)),
    "one output channel": Case((1, 15, 17, 70), 1, 1, padding=SAME_3X3),
    "patches": Case((1, 32, 48, 3), 40, 1, (16, 16), stride=(16, 16)),
    "padded pointwise": Case((1, 5, 6, 20), 20, 1, (1, 1), (2, 2), padding=((1, 2), (3, 0))),
}

# Too large for one tile along the axis that each is named for.
LARGE = {
    "rows and columns": same((1, 90, 100, 48), (3, 3)),
    "columns": same((1, 4, 9000, 3), (3, 5), (1, 2), padding_mode="reflect"),
    "rows": same((1, 3000, 3, 17), (5, 3), (3, 1), padding_mode="circular"),
    "channels": same((1, 9, 9, 2100), (3, 3), (2, 2)),
    "batch": same((300, 3, 4, 9), (3, 3)),
    "dense pixels": Case((1, 100, 90, 5), 18, 1, padding=SAME_3X3),
    "dense depth": Case((1, 6, 7, 1100), 20, 1, padding=SAME_3X3),
    "dense outputs": Case((1, 6, 7, 20), 1100, 1, padding=SAME_3X3),
    "pointwise depth": Case((1, 9, 9, 4200), 70, 1, (1, 1)),
    "groups": Case((1, 10, 11, 280), 280, 70, padding=SAME_3X3),
}


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("name", UNUSUAL | LARGE)
def test_unusual_and_large_layers(name, layout, dtype):
    check_every_strategy((UNUSUAL | LARGE)[name].but(layout=layout, dtype=dtype))


def test_the_samples_reach_every_strategy():
    reached = {plan.name for case in SAMPLES.values() for plan in every_plan(case)}
    assert reached == set(STRATEGY_NAMES) - {"dot"}


def test_usual_layers_reach_the_dot_products_where_there_are_any():
    reached = any(plan.name == "dot" for seed in range(60) for plan in every_plan(usual_case(seed)))
    assert reached == (TARGET.arithmetic("int8").isa == TARGET.name or bool(TARGET.dot_instruction))


@pytest.mark.parametrize("width", [17, 33, 40])
def test_deep_layers_whose_blocks_follow_zones_of_padding(width):
    padding = ((9, 9), (12, 12))
    case = Case((2, 20, width, 64), 40, 1, dilation=(9, 12), padding=padding)
    case.check(case.plan(strategy="indirect", n_threads=3)(case.x))


def test_a_dilation_wider_than_a_deep_image_leaves_tiles_of_whole_rows():
    case = Case((1, 20, 20, 960), 8, 1, dilation=(36, 36), padding=((36, 36), (36, 36)))
    plan = case.plan(strategy="indirect")
    assert "× 20 columns" in plan.describe()
    case.check(plan(case.x))
