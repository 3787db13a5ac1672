"""ConvTranspose: its geometry, and what is folded into it."""

import pickle

import numpy as np
import pytest
import reference
from onnx_models import Builder, assert_close, load, random


@pytest.mark.parametrize("seed", range(60))
def test_random_layers(seed):
    rng = np.random.default_rng(seed)
    groups, depth, multiplier = (rng.choice(each) for each in ([1, 1, 3, 20], [1, 5], [1, 2, 19]))
    kernel, stride, dilation = rng.integers(1, [[6], [5], [4]], (3, 2))
    pads, added = rng.integers(0, 3, (2, 2)), rng.integers(0, stride)
    weights, bias = random(groups * depth, multiplier, *kernel), random(groups * multiplier)
    net = Builder()
    y = net.ConvTranspose(
        "x",
        weights,
        bias,
        group=int(groups),
        strides=stride,
        dilations=dilation,
        pads=pads.T.ravel(),
        output_padding=added,
    )
    model, crops = load(net.model(y)), pads - np.outer(added, [0, 1])
    for size in rng.integers(5, 24, (2, 2)):
        x = random(2, groups * depth, *size)
        operands = x.transpose(0, 2, 3, 1), weights.transpose(2, 3, 1, 0), bias
        expected = reference.conv_transpose(*operands, groups, stride, dilation, crops)
        assert_close(model.run(x)[y], expected.transpose(0, 3, 1, 2).astype(np.float32), 1e-5)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, [1, 10, 102, 20, 200]),
        ({"auto_pad": "SAME_UPPER"}, [1, 10, 102, 20]),
        ({"auto_pad": "SAME_LOWER"}, [10, 102, 20, 200]),
        ({"auto_pad": "SAME_UPPER", "output_padding": [1]}, [10, 102, 20, 200]),
        ({"output_shape": [4]}, [10, 102, 20, 200]),
        ({"output_shape": [1, 1, 3]}, [10, 102, 20]),
        ({"output_shape": [6]}, [1, 10, 102, 20, 200, 0]),
        ({"pads": [2, 0], "output_padding": [1]}, [102, 20, 200, 0]),
    ],
)
def test_which_outputs_are_kept(attributes, expected):
    net = Builder((1, 1, "n"))
    y = net.ConvTranspose("x", np.array([[[1.0, 10, 100]]]), strides=[2], **attributes)
    assert load(net.model(y)).run(np.float32([[[1, 2]]]))[y].ravel().tolist() == expected


def upsampled(net, kernel=2, outputs=8):
    weights = net.values(4, outputs, kernel, kernel)
    return net.ConvTranspose("x", weights, net.values(outputs), strides=[2, 2])


def test_normalisation_and_an_activation_are_folded():
    net = Builder()
    statistics = [net.values(8), net.values(8), net.values(8), net.values(8) ** 2 + 1]
    y = net.Relu(net.BatchNormalization(net.Add(upsampled(net), net.values(8, 1, 1)), *statistics))
    text = net.check(random(2, 4, 5, 6), y)
    assert "4→8 relu: phase 1," in text
    assert all("copy" in line for line in text.splitlines() if " map " in line)


@pytest.mark.parametrize("kernel", [1, 2, 3])
@pytest.mark.parametrize("outputs", [8, 40])
def test_an_expression_of_other_tensors_runs_in_every_phase(kernel, outputs):
    net = Builder()
    y = net.Sigmoid(net.Add(upsampled(net, kernel, outputs), upsampled(net, kernel, outputs)))
    net.check(random(2, 4, 5, 6), net.Mul(y, net.values(outputs, 1, 1)))


def test_an_expression_that_broadcasts_the_result_is_a_step_of_its_own():
    net = Builder()
    net.check(random(1, 4, 5, 6), net.Mul(upsampled(net, outputs=1), net.values(3, 1, 1)))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 2e-3), ("float64", 1e-12)])
def test_other_types_and_a_part_of_a_concatenation(dtype, tolerance):
    net = Builder(dtype=dtype)
    y = net.Concat(upsampled(net), upsampled(net, outputs=20), axis=1)
    net.check(random(2, 4, 5, 6, dtype=dtype), y, tolerance=tolerance)


@pytest.mark.parametrize("kernel", [2, 3, 4])
def test_computed_weights(kernel):
    net = Builder()
    y = net.ConvTranspose(net.values(2, 4, 5, 6), "x", strides=[2, 2], pads=[1, 1, 1, 1])
    net.check(random(4, 3, kernel, kernel), y)


def test_a_model_that_has_run_can_be_pickled():
    net, x = Builder(), random(1, 4, 5, 6)
    y = upsampled(net, kernel=3)
    model = load(net.model(y))
    expected = model.run(x)[y]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).run(x)[y], expected)


def test_cropping_every_output_is_refused():
    net = Builder((1, 1, "n"))
    y = net.ConvTranspose("x", np.ones((1, 1, 2)), pads=[2, 2])
    with pytest.raises(ValueError, match=r"ConvTranspose node .* leaves none"):
        load(net.model(y)).run(np.ones((1, 1, 3), np.float32))
