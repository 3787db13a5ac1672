"""Transposed convolution, against the plain reference."""

import pickle

import numpy as np
import pytest
import reference

import dwplan

_TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-13}


def random(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def assert_close(y, expected):
    assert y.shape == expected.shape
    limit = _TOLERANCES[y.dtype.name] * np.abs(expected).max()
    np.testing.assert_allclose(y, expected, rtol=0, atol=limit)


@pytest.mark.parametrize("seed", range(200))
def test_random_layers(seed):
    rng = np.random.default_rng(seed)
    groups, depth = rng.choice([1, 1, 1, 3, 20]), rng.choice([1, 1, 5, 24])
    multiplier = rng.choice([1, 3, 16, 70] if groups == 1 else [1, 2])
    kernel, stride, dilation = rng.integers(1, [[6], [5], [4]], (3, 2))
    if seed % 2:  # as in most networks, whose phases have equal taps
        kernel, dilation = stride * rng.integers(1, 3), (1, 1)
    sizes, added = rng.integers(1, 20, 2), rng.integers(0, 4, 2)
    full = (sizes - 1) * stride + (kernel - 1) * dilation + 1
    padding = rng.integers(0, np.minimum((full + 1) // 2, 6), (2, 2)).T
    dtype = rng.choice(["float32", "float32", "float16", "float64"])
    activation = rng.choice([None, "relu6", "silu"])
    x = random(2, *sizes, groups * depth, dtype=dtype)
    weights = random(*kernel, multiplier, groups * depth, dtype=dtype)
    bias = random(groups * multiplier, dtype=dtype)

    crops = padding - np.outer(added, [0, 1])
    sums = reference.conv_transpose(x, weights, bias, groups, stride, dilation, crops)
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    options |= {"output_padding": added, "activation": activation}
    y = np.full(sums.shape, np.nan, dtype)
    assert dwplan.conv_transpose(x, weights, bias, out=y, **options) is y
    limit = _TOLERANCES[dtype] * np.abs(sums).max()
    np.testing.assert_allclose(y, reference.activate(sums, activation), rtol=0, atol=limit)

    planes, weights = x.transpose(0, 3, 1, 2).copy(), weights.transpose(3, 2, 0, 1)
    first = dwplan.conv_transpose(planes, weights, bias, layout="NCHW", **options)
    assert first.flags.c_contiguous
    np.testing.assert_array_equal(first, y.transpose(0, 3, 1, 2))


def test_it_has_pytorchs_meaning():
    torch = pytest.importorskip("torch")
    x, weights, bias = random(2, 6, 7, 8), random(6, 2, 3, 4), random(4)
    options = {"stride": 3, "padding": (1, 2), "output_padding": (2, 1), "dilation": 2, "groups": 2}
    expected = torch.conv_transpose2d(*map(torch.from_numpy, (x, weights, bias)), **options)
    assert_close(
        dwplan.conv_transpose(x, weights, bias, layout="NCHW", **options), expected.numpy()
    )


@pytest.mark.parametrize("kernel", [1, 2, 3, 4, 7])
def test_same_padding_is_the_transpose_of_conv(kernel):
    x, y = random(1, 12, 9, 5, dtype="float64"), random(1, 4, 3, 7, dtype="float64")
    weights, options = random(kernel, kernel, 5, 7), {"stride": 3, "padding": "same"}
    forward = np.vdot(dwplan.conv(x, weights, **options), y)
    assert np.vdot(x, dwplan.conv_transpose(y, weights, **options)) == pytest.approx(forward)


@pytest.mark.parametrize(
    ("layout", "shape", "weights_shape", "expected"),
    [
        ("NLC", (1, 2, 1), (3, 1, 1), (1, 4, 1)),
        ("NCL", (1, 1, 2), (1, 1, 3), (1, 1, 4)),
        ("HWC", (1, 2, 1), (1, 3, 1, 1), (1, 4, 1)),
        ("CHW", (1, 1, 2), (1, 1, 1, 3), (1, 1, 4)),
        ("HW", (1, 2), (1, 3), (1, 4)),
    ],
)
def test_other_layouts_and_integers(layout, shape, weights_shape, expected):
    x, weights = np.reshape([1, 2], shape), np.reshape([1, 10, 100], weights_shape)
    stride, padding = (2, "causal") if "L" in layout else ((1, 2), "same")
    y = dwplan.conv_transpose(x, weights, layout=layout, stride=stride, padding=padding)
    np.testing.assert_array_equal(y, np.reshape([1.0, 10, 102, 20], expected), strict=True)


@pytest.mark.parametrize(("groups", "multiplier"), [(1, 6), (1, 64), (32, 1)])
def test_bits_do_not_depend_on_threads_batch_or_strides(groups, multiplier):
    x, weights = random(3, 60, 70, 32), random(4, 4, multiplier, 32)
    plan = dwplan.plan_conv_transpose(x.shape, weights, groups=groups, stride=2, padding=1)
    y = plan.run(x, n_threads=1)
    assert_close(
        y, reference.conv_transpose(x, weights, None, groups, (2, 2), (1, 1), [[1, 1]] * 2)
    )
    np.testing.assert_array_equal(plan.run(x, n_threads=3), y)
    np.testing.assert_array_equal(plan.run(np.asfortranarray(x[1:2]).astype(">f4")), y[1:2])
    wide = np.zeros((*y.shape[:3], y.shape[3] + 5), np.float32)
    for out in wide[..., 5:], np.empty_like(y, order="F"), np.empty_like(y, ">f4")[:, ::-1]:
        np.testing.assert_array_equal(plan.run(x, out), y)
    assert not wide[..., :5].any()
    assert plan.run(x[:0]).shape == (0, *y.shape[1:])


@pytest.mark.parametrize("channels", [1, 3, 40])
def test_a_large_batch_of_planes_has_the_same_bits_down_to_the_signs_of_zeros(channels):
    x, weights = 9 * random(7, channels, 50, 50), random(channels, 20, 2, 2)
    options = {"layout": "NCHW", "stride": 2, "activation": "hardswish"}
    plan = dwplan.plan_conv_transpose(x.shape, weights, **options)
    pixels = np.empty((7, 100, 100, 20), np.float32).transpose(0, 3, 1, 2)
    plan(x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2), pixels)
    assert np.signbit(pixels[pixels == 0]).any()
    for count in 7, 1:
        assert plan(x[:count]).tobytes() == pixels[:count].tobytes()


def test_channels_last_memory_stays_so():
    x, weights = random(2, 5, 6, 8), random(8, 4, 3, 3)
    y = dwplan.conv_transpose(x.transpose(0, 3, 1, 2), weights, layout="NCHW", stride=2)
    expected = dwplan.conv_transpose(x, weights, weights_layout="OIHW", stride=2)
    assert y.transpose(0, 2, 3, 1).flags.c_contiguous
    np.testing.assert_array_equal(y.transpose(0, 2, 3, 1), expected)


def test_out_may_overlap_x():
    plan = dwplan.plan_conv_transpose((1, 6, 6, 8), random(2, 2, 8, 8), stride=2)
    out = random(*plan.output_shape)
    expected = plan(out[:, :6, :6])
    np.testing.assert_array_equal(plan(out[:, :6, :6], out), expected)


def test_an_infinite_input_reaches_only_its_own_outputs():
    x = np.ones((1, 4, 1))
    x[0, 1] = np.inf
    y = dwplan.conv_transpose(x, np.ones((2, 1, 1)), [5], layout="NLC", stride=3)
    assert y.ravel().tolist() == [6, 6, 5, np.inf, np.inf, 5, 6, 6, 5, 6, 6]


def test_phases_without_taps_cost_one_layer():
    plan = dwplan.plan_conv_transpose((1, 2, 2, 4), random(2, 2, 1, 4), stride=100_000)
    assert "5 phases" in plan.describe()


def test_an_inverse_stft_whose_hop_does_not_divide_its_window_has_few_phases():
    x, weights = random(1, 1, 9, 6), random(1, 400, 1, 6)
    plan = dwplan.plan_conv_transpose(x.shape, weights, stride=(1, 160), padding=(0, 200))
    assert "5 phases" in plan.describe()
    crops = [[0, 0], [200, 200]]
    assert_close(plan(x), reference.conv_transpose(x, weights, None, 1, (1, 160), (1, 1), crops))


@pytest.mark.parametrize("multiplier", [1, 2, 24])
def test_long_rows_of_short_sums(multiplier):
    x, weights = random(1, 40, 101, 24), random(2, 2, multiplier, 24)
    y = dwplan.conv_transpose(x, weights, stride=2)
    assert_close(y, reference.conv_transpose(x, weights, None, 1, (2, 2), (1, 1), [[0, 0]] * 2))
    np.testing.assert_array_equal(
        dwplan.conv_transpose(x, weights, stride=2, out=np.empty_like(y, ">f4")), y
    )


def test_a_plan_owns_its_weights_and_makes_other_plans():
    x, weights, bias = random(1, 9, 7, 8), random(3, 3, 5, 8), random(5)
    expected = dwplan.conv_transpose(x, weights, bias, stride=2)
    plan = dwplan.plan_conv_transpose((1, 1, 1, 8), weights, bias, stride=2)
    doubled = plan.with_weights(2 * weights, 2 * bias)
    weights[:], bias[:] = 0, 0
    np.testing.assert_array_equal(plan.with_input_shape(x.shape)(x), expected)
    np.testing.assert_array_equal(doubled.with_input_shape(x.shape)(x), 2 * expected)
    copy = pickle.loads(pickle.dumps(plan.with_input_shape(x.shape)))
    np.testing.assert_array_equal(copy(x), expected)
    assert (copy.output_shape, copy.n_threads, len(copy.views)) == (expected.shape, 1, 1)


def test_describe_lists_the_phases():
    plan = dwplan.plan_conv_transpose((1, 8, 8, 32), random(3, 3, 1, 32), groups=32, stride=2)
    lines = [line.split() for line in plan.describe().splitlines()]
    assert " ".join(lines[0]) == "Transposed convolution: depthwise 3×3, stride 2"
    kernels = {line[1]: line[4].rstrip(",") for line in lines if line[:1] == ["phase"]}
    assert kernels == {"0,0": "2×2", "0,1": "2×1", "1,0": "1×2", "1,1": "1×1"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padding_mode": "reflect"}, "only padding_mode='zeros'"),
        ({"quantization": dwplan.Quantization((1, 0), (1, 0), None)}, "only quantization=None"),
        ({"strategy": "rows"}, "only strategy=None"),
        ({"device": "opencl"}, "only device='cpu'"),
        ({"output_padding": -1}, "output_padding must be at least 0"),
        ({"padding": 3}, "leaves none"),
        ({"groups": 3}, "groups=3 must divide the 8 channels"),
        ({"layout": "NCHW"}, r"needs \(4, out / groups, kh, kw\)"),
        ({"stride": 2**30}, r"over the limit of 2\*\*40"),
        ({"out": np.empty((1, 4, 4, 5), np.float32)}, "out has shape"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        dwplan.conv_transpose(random(1, 4, 4, 8), random(3, 3, 5, 8), **options)


def test_what_a_transposed_plan_lacks_is_refused():
    plan = dwplan.plan_conv_transpose((1, 4, 4, 8), random(3, 3, 5, 8))
    with pytest.raises(ValueError, match="is transposed"):
        dwplan.fuse([plan])
    with pytest.raises(ValueError, match="has no run_window"):
        plan.run_window(random(*plan.input_shape), random(*plan.output_shape), 0)
    with pytest.raises(ValueError, match="with_input_shape gives a plan for another size"):
        plan(random(1, 5, 4, 8))
