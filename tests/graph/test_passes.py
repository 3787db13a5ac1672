"""Every rewrite and every placement in memory leaves a model's results as they were."""

import random as chance

import numpy as np
import pytest
from onnx_models import Builder, assert_close, load, random

X = random(2, 4, 9, 11)

FOLLOWERS = {
    "relu": lambda net, y: net.Relu(y),
    "relu6": lambda net, y: net.Clip(y, 0.0, 6.0),
    "clamp to [-inf, 0.5]": lambda net, y: net.Clip(y, "", 0.5),
    "silu": lambda net, y: net.Mul(net.Sigmoid(y), y),
    "hardswish": lambda net, y: net.Mul(y, net.HardSigmoid(y, alpha=1 / 6)),
}


@pytest.mark.parametrize("activation", FOLLOWERS)
def test_padding_arithmetic_and_activation_fold_into_the_convolution(activation):
    net = Builder()
    y = net.conv(net.Pad("x", [0, 0, 1, 0, 0, 0, 2, 3]), 4, 6, 3)
    statistics = net.values(6), net.values(6) + 1, net.values(6) - 1, net.values(6) ** 2 + 0.1
    y = net.BatchNormalization(net.Identity(y), *statistics)
    y = net.Div(net.Sub(net.Mul(net.values(6, 1, 1), y), net.values(1, 6, 1, 1)), 2.0)
    steps = net.check(X, FOLLOWERS[activation](net, y))
    assert "1 step " in steps and f"4→6 {activation}" in steps


LOOKALIKES = {
    "a constant along the width": lambda net, y: net.Add(y, net.values(11)),
    "a constant of higher rank": lambda net, y: net.Mul(y, net.values(1, 1, 1, 1, 1)),
    "subtraction from a constant": lambda net, y: net.Sub(1.0, y),
    "a square": lambda net, y: net.Mul(y, y),
    "another gate": lambda net, y: net.Mul(y, net.HardSigmoid(y)),
    "a gate on another tensor": lambda net, y: net.Mul(net.Sigmoid(y), net.conv("x", 4, 11)),
    "arithmetic after the activation": lambda net, y: net.Add(net.Relu(y), -1.0),
    "two activations": lambda net, y: net.HardSwish(net.Relu(y)),
    "an inverted clip": lambda net, y: net.Clip(y, 1.0, -1.0),
    "padding with ones": lambda net, y: net.conv(net.Pad(y, [0, 0, 1, 1] * 2, 1.0), 11, 2, 3),
    "reflection": lambda net, y: net.conv(net.Pad(y, [0, 0, 1, 1] * 2, mode="reflect"), 11, 2),
    "padded channels": lambda net, y: net.conv(net.Pad(y, [0, 1, 0, 0] * 2), 13, 2),
    "a broadcast residual": lambda net, y: net.Add(y, net.conv(y, 11, 1)),
    "a residual before the activation": lambda net, y: net.Relu(net.Add(net.conv(y, 11, 11), y)),
    "a product along the width": lambda net, y: net.Add(net.MatMul(y, net.values(11, 5)), 1.0),
}


@pytest.mark.parametrize("case", LOOKALIKES)
def test_what_only_looks_foldable(case):
    net = Builder()
    net.check(X, LOOKALIKES[case](net, net.conv("x", 4, 11, 3)))


SPELLINGS = {
    "hardswish": [
        lambda net, x: net.Div(net.Mul(x, net.Clip(net.Add(x, 3.0), 0.0, 6.0)), 6.0),
        lambda net, x: net.Mul(net.Div(net.Clip(net.Add(3.0, x), 0.0, 6.0), 6.0), x),
        lambda net, x: net.Mul(net.Mul(x, 1 / 6), net.Min(net.Relu(net.Add(x, [3.0])), 6.0)),
        lambda net, x: net.Mul(x, net.Clip(net.Add(net.Mul(x, 1 / 6), 0.5), 0.0, 1.0)),
    ],
    "gelu": [
        lambda net, x: net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, 2**0.5)), 1.0)), 0.5),
        lambda net, x: net.Mul(net.Mul(0.5, x), net.Add(1.0, net.Erf(net.Mul(x, 0.5**0.5)))),
        lambda net, x: net.Mul(x, net.Add(net.Mul(net.Erf(net.Div(x, 2**0.5)), 0.5), 0.5)),
    ],
}


@pytest.mark.parametrize(
    ("name", "spell"), [(name, spell) for name, each in SPELLINGS.items() for spell in each]
)
def test_an_activation_is_recognised_in_any_spelling(name, spell):
    net = Builder()
    words = net.check(3 * X, spell(net, "x")).split()
    assert name in words and not {"multiply", "divide", "add"} & set(words)


def test_a_gate_with_other_constants_is_left_as_it_is():
    net = Builder()
    y = net.Div(net.Mul("x", net.Clip(net.Add("x", 3.001), 0.0, 6.0)), 6.0)
    assert "hardswish" not in net.check(3 * X, y, tolerance=1e-6)


def test_log_is_compiled_and_fused_with_its_neighbours():
    net = Builder()
    steps = net.check(X, net.Mul(net.Log(net.Add(net.Exp("x"), 1.0)), "x"))
    assert "1 step " in steps and "exp add log multiply" in steps and "NumPy" not in steps


def test_a_long_expression_is_cut_into_steps():
    net, y = Builder(), "x"
    for _ in range(200):
        y = net.Add(net.Mul(y, net.Sigmoid(y)), net.values(4, 1, 1) / 4)
    assert "NumPy" not in net.check(X, y)


@pytest.mark.parametrize(
    ("dtype", "weight", "divisor", "x"),
    [("f2", 1e-4, 4096, 30000), ("f2", 300, 1e-3, 1e-3), ("f4", 1e-25, 1e25, 1e30),
     ("f4", 1e25, 1e-25, 1e-30)],
)  # fmt: skip
def test_folding_neither_overflows_nor_underflows(dtype, weight, divisor, x):
    net = Builder(dtype=dtype)
    y = net.Div(net.Conv("x", np.full((1, 1, 1, 1), float(weight))), float(divisor))
    result = load(net.model(y)).run(np.full((1, 1, 1, 1), x, dtype))[y]
    assert result.dtype == dtype
    assert result.item() == pytest.approx(x * weight / divisor, rel=0.01, abs=0)


def test_a_tensor_that_is_also_an_output_is_kept():
    net = Builder()
    y = net.conv("x", 4, 16)
    gate = net.Sigmoid(z := net.conv(y, 16, 16, 3))
    net.check(X, y, net.Relu(y), gate, net.Mul(z, gate), "x", net.Identity(net.values(3)))


def test_a_residual_is_added_by_its_block():
    net = Builder()
    y = net.conv(net.Relu(net.conv(net.Relu(net.conv("x", 4, 24)), 24, 24, 3, group=24)), 24, 4)
    steps = net.check(X, net.Add("x", y))
    assert "residual" in steps and not {"map", "NumPy"} & set(steps.split())


def test_narrow_heads_are_stacked():
    net = Builder()
    heads = [net.conv(net.conv("x", 4, c), c, c, 3, group=c) for c in (1, 4, 10)]
    assert "dw3×3 15→15" in net.check(X, *heads, net.conv(heads[1], 4, 2), net.conv(heads[1], 4, 3))


def test_convolutions_write_straight_into_a_concat():
    net = Builder()
    inner = net.Concat(net.conv("x", 4, 16), net.conv("x", 4, 17, 3), axis=1)
    assert "copy" not in net.check(X, net.Concat(inner, net.conv("x", 4, 18), axis=1))


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
def test_automatic_padding_follows_the_input_size(auto_pad):
    net = Builder()
    y = net.conv("x", 4, 4, 4, strides=[2, 3], auto_pad=auto_pad)
    model = load(net.model(y))
    for size in range(6, 10):
        x = random(1, 4, size, size + 3)
        net.check(x, y)
        np.testing.assert_array_equal(model.run(x)[y], load(net.model(y)).run(x)[y])


@pytest.mark.parametrize(("dtype", "tolerance"), [("f2", 5e-3), ("f4", 1e-5), ("f8", 1e-12)])
@pytest.mark.parametrize("shape", [(2, 4, 30), (2, 4, 9, 11)])
def test_other_types_and_ranks(dtype, tolerance, shape):
    net = Builder(shape, dtype=dtype)
    y = net.Add("x", net.conv(net.Relu(net.conv("x", 4, 8, 3, group=4)), 8, 4))
    y = net.MaxPool(y, kernel_shape=[2] * (len(shape) - 2), strides=[2] * (len(shape) - 2))
    y = net.Gemm(net.Flatten(net.GlobalAveragePool(y)), net.values(3, 4), net.values(3), transB=1)
    net.check(random(*shape, dtype=dtype), y, tolerance=tolerance)


@pytest.mark.parametrize("channels", [1, 3, 4, 16, 23, 37])
@pytest.mark.parametrize("n_threads", [1, 3])
def test_compiled_pooling_and_resizing_match_their_numpy_reference(channels, n_threads):
    def run(dtype):
        net = Builder(dtype=dtype)
        window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1], "ceil_mode": 1}
        outputs = [
            net.MaxPool("x", dilations=[1, 2], **window),
            net.AveragePool("x", count_include_pad=1, **window),
            *(
                net.Resize("x", "", np.float32([1, 1, 2, 0.6]), mode=mode)
                for mode in ("nearest", "linear", "cubic")
            ),
        ]
        model = load(net.model(*outputs), n_threads)
        assert ("NumPy" in model.describe(x.shape)) == (dtype == "f8")
        return model.run(x.astype(dtype)).values()

    x = random(2, channels, 40, 33)
    x[0, -1, 5, 7] = x[1, 0, 0, 0] = np.nan
    for compiled, reference in zip(run("f4"), run("f8"), strict=True):
        assert 0 < np.isnan(compiled).sum() < 50
        np.testing.assert_allclose(compiled, reference, atol=1e-5)


@pytest.mark.parametrize("n_threads", [1, 3])
def test_compiled_add_with_and_without_relu(n_threads):
    net, x = Builder(), random(1, 7, 101, 103)
    x[0, 0, 0, :3] = np.nan, np.inf, -np.inf
    other = net.values(*x.shape).astype(np.float32)
    sums = [net.Add("x", other), net.Relu(net.Add(other, "x")), net.Relu(net.Add("x", -1.0))]
    model = load(net.model(*sums), n_threads)
    assert model.describe(x.shape).count(" map ") == 3
    expected = x + other, np.maximum(x + other, 0), np.maximum(x - 1, 0)
    np.testing.assert_array_equal(list(model.run(x).values()), expected)


def test_softmax_before_opset_13_spans_the_later_axes():
    net = Builder(opset=11)
    y = net.Softmax("x", axis=2)
    assert_close(load(net.model(y)).run(X)[y], np.exp(X) / np.exp(X).sum((2, 3), keepdims=True))


def shuffle(net, a, b):
    grouped = net.Transpose(net.Reshape(a, [0, 2, 4, 6, 6]), perm=[0, 2, 1, 3, 4])
    return net.Reshape(grouped, [0, 8, 6, 6])


def swap_halves(net, a, b):
    left, right = net.Split(a, axis=1, num_outputs=2, outputs=2)
    return net.Concat(right, net.conv(left, 4, 4), axis=1)


def stack_and_pool(net, a, b):
    return net.MaxPool(net.Concat(a, b, axis=3), kernel_shape=[1, 2], strides=[1, 2])


SHAPE_KEEPING = [
    shuffle,
    swap_halves,
    stack_and_pool,
    lambda net, a, b: net.conv(a, 8, 8, 3, group=8),
    lambda net, a, b: net.Relu(net.conv(a, 8, 8)),
    lambda net, a, b: net.Add(a, net.conv(a, 8, 8)),
    lambda net, a, b: net.conv(net.Concat(a, b, a, axis=1), 24, 8),
    lambda net, a, b: net.Sum(a, b, a),
    lambda net, a, b: net.Relu(net.Add(a, b)),
    lambda net, a, b: net.Mul(a, net.Sigmoid(net.GlobalAveragePool(b))),
    lambda net, a, b: net.HardSwish(a),
    lambda net, a, b: net.Softmax(a, axis=1),
    lambda net, a, b: net.Transpose(a, perm=[0, 1, 3, 2]),
    lambda net, a, b: net.Slice(a, [-1, -1], [-99, -99], [1, 3], [-1, -1]),
    lambda net, a, b: net.Expand(net.Slice(a, [2], [3], [1]), [1, 8, 1, 1]),
    lambda net, a, b: net.Reshape(net.Flatten(a), net.Shape(b)),
    lambda net, a, b: net.MatMul(a, net.values(6, 6) / 3),
    lambda net, a, b: net.AveragePool(a, kernel_shape=[3, 3], pads=[1] * 4),
]


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(seed):
    """Views, shared buffers and writes into a Concat, in combinations that nobody thought of."""
    choose, net, tensors = chance.Random(seed), Builder(), ["x"]
    for _ in range(12):
        tensors.append(choose.choice(SHAPE_KEEPING)(net, *choose.choices(tensors[-3:], k=2)))
    x = random(1 + seed % 2, 8, 6, 6)
    x = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if seed % 3 else x
    net.check(x, tensors[-1], *choose.sample(tensors[:-1], 2))
