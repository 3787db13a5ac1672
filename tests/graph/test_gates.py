"""A gate scales the weights of the 1×1 convolution after it, where the image is the larger."""

import re

import numpy as np
import pytest
from onnx_models import Builder, load, random

SCALED = "multiply weights by gate"

GATES = {
    "sigmoid": lambda net, y: net.Sigmoid(y),
    "hard sigmoid": lambda net, y: net.HardSigmoid(y),
    "relu6": lambda net, y: net.Div(net.Clip(net.Add(y, 3.0), 0.0, 6.0), 6.0),
}


def gated(net, x, channels, gate="sigmoid"):
    squeezed = net.conv(net.GlobalAveragePool(x), channels, channels)
    return net.Mul(GATES[gate](net, squeezed), x)


@pytest.mark.parametrize("outputs", [1, 3, 4, 8, 12, 16, 24, 40, 64, 112, 150])
@pytest.mark.parametrize("channels", [3, 8, 30, 72])
def test_every_packing(channels, outputs):
    net = Builder()
    y = net.conv(gated(net, "x", channels), channels, outputs)
    steps = net.check(random(2, channels, 40, 47), y)
    assert SCALED in steps or "pointwise" not in steps.splitlines()[-1]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("size", [(3, 4), (30, 31), (900,)])
@pytest.mark.parametrize("gate", GATES)
def test_before_a_chain_with_a_residual(gate, size, dtype):
    net = Builder(("n", "c", "h", "w")[: 2 + len(size)], dtype=dtype)
    x = net.conv("x", 8, 24)
    y = net.Add(net.conv(gated(net, x, 24, gate), 24, 8), "x")
    y = net.conv(net.Relu(net.conv(y, 8, 32)), 32, 32, 3, group=32)
    tolerance = 1e-2 if dtype == "float16" else 1e-4
    steps = net.check(random(3, 8, *size, dtype=dtype), y, tolerance=tolerance)
    assert (SCALED in steps) == (size != (3, 4) and dtype != "float64")


def test_before_a_chain_that_pools():
    net = Builder()
    y = net.conv(gated(net, "x", 16), 16, 32)
    y = net.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2])
    assert SCALED in net.check(random(2, 16, 90, 90), y)


@pytest.mark.parametrize("threads", [1, 2])
def test_an_image_has_the_same_bits_in_any_batch(threads):
    net = Builder()
    y = net.conv(gated(net, "x", 16), 16, 8)
    model, x = load(net.model(y), threads), random(11, 16, 18, 19)
    assert re.search(rf"slices of up to [2-9].*{SCALED}", model.describe(x.shape), re.DOTALL)
    alone = [model.run(image[None])[y] for image in x]
    assert model.run(x)[y].tobytes() == np.concatenate(alone).tobytes()


def test_a_closed_gate_leaves_the_bias_and_makes_nan_of_infinity():
    net, bias = Builder(), np.arange(8.0)
    gate = net.HardSigmoid(net.Neg(net.GlobalAveragePool("x")))
    y = net.Conv(net.Mul("x", gate), net.values(8, 16, 1, 1), bias)
    model, x = load(net.model(y)), np.full((1, 16, 30, 30), 9, np.float32)
    x[0, 5, 2, 3] = np.inf
    expected = np.zeros((1, 8, 30, 30)) + bias[:, None, None]
    expected[0, :, 2, 3] = np.nan
    assert SCALED in model.describe(x.shape)
    np.testing.assert_array_equal(model.run(x)[y], expected)


@pytest.mark.parametrize(
    "build",
    [
        lambda net: net.conv(net.Mul("x", net.GlobalAveragePool("x")), 16, 8),
        lambda net: net.conv(net.Mul("x", net.Sigmoid(net.ReduceMean("x", [1]))), 16, 8),
        lambda net: net.conv(gated(net, "x", 16), 16, 8, pads=[1] * 4),
        lambda net: net.conv(gated(net, "x", 16), 16, 8, strides=[2, 2]),
        lambda net: net.conv(gated(net, "x", 16), 16, 8, group=2),
        lambda net: net.conv(gated(net, "x", 16), 16, 8, 3),
    ],
    ids=["unbounded", "per pixel", "padded", "strided", "grouped", "3×3"],
)
def test_other_products_scale_the_image(build):
    net = Builder()
    assert SCALED not in net.check(random(2, 16, 40, 40), build(net))
