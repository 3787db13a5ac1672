"""A batch runs in slices only where every operator is known to keep its images apart."""

import numpy as np
import pytest
from onnx_models import Builder, load, parse, random, small_classifier


def first_size(net, y):
    return net.Gather(net.Shape(y), 0)


def size_list(net, y):
    return net.Shape(y, end=1)


MIXING_THE_BATCH = {
    "softmax": lambda net, y: net.Softmax(y, axis=0),
    "centring": lambda net, y: net.Sub(y, net.ReduceMean(y, [0])),
    "reversal": lambda net, y: net.Slice(y, [-1], [-99], [0], [-1]),
    "shift": lambda net, y: net.Slice(net.Pad(y, [1] + [0] * 7), [0], [-1], [0]),
    "the first image": lambda net, y: net.Add(y, net.Gather(y, [0])),
    "the first two images": lambda net, y: net.Slice(y, [0], [2], [0]),
    "scaling by its size": lambda net, y: net.Mul(y, net.Cast(first_size(net, y), to=1)),
    "a fixed size": lambda net, y: net.Reshape(y, [3, 16, 128, 128]),
    "transposing": lambda net, y: net.Transpose(y, perm=[1, 0, 2, 3]),
    "a prefix as long as the batch": lambda net, y: net.Slice(y, [0], size_list(net, y), [3]),
    "at most a thousand images": lambda net, y: net.Slice(y, [0], [1000], [0]),
    "a squeeze of whatever is 1": lambda net, y: net.Squeeze(y),
    "a constant for each image": lambda net, y: net.Add(y, net.values(3, 1, 1, 1)),
    "normalising over it": lambda net, y: net.LayerNormalization(y, [1.0], axis=0),
    "its images as weights": lambda net, y: net.Conv(y, net.GlobalAveragePool(y)),
    "all pairs of images": lambda net, y: net.MatMul(z := net.Flatten(y), net.Transpose(z)),
    "doubling": lambda net, y: net.Concat(y, y, axis=0),
}


@pytest.mark.parametrize("case", MIXING_THE_BATCH)
def test_a_batch_whose_images_interact_is_not_sliced(case):
    net = Builder()
    y = MIXING_THE_BATCH[case](net, net.conv("x", 1, 16))
    assert "slices" not in net.check(random(3, 1, 128, 128), y)
    assert not load(net.model(y)).keeps_images_apart((3, 1, 128, 128))


@pytest.mark.parametrize("n_threads", [1, 2, 3])
def test_a_batch_of_independent_images_is_sliced(n_threads):
    net = Builder()
    y = net.Transpose(net.conv("x", 1, 8), perm=[0, 2, 3, 1])
    shape = net.Concat(net.Unsqueeze(first_size(net, y), [0]), [-1, 2], axis=0)
    y = net.Softmax(net.Reshape(y, shape))
    assert "4 slices of up to 2" in net.check(random(7, 1, 32, 64), y, n_threads=n_threads)


@pytest.mark.parametrize("declared", ["3, 1, 1", "c, 1, 1", "n, 1, 1"])
def test_an_input_that_only_happens_to_be_as_long_as_the_batch(declared):
    text = f"(float[n, 3, h, w] x, float[{declared}] mean) => (float[] y) {{ y = Sub(x, mean) }}"
    feed = {"x": np.zeros((3, 3, 224, 224), "f"), "mean": np.float32([1, 2, 3]).reshape(3, 1, 1)}
    assert load(parse(text)).run(feed)["y"][:, :, 0, 0].tolist() == [[-1, -2, -3]] * 3


def test_an_input_without_a_batch_axis_is_shared_by_the_slices():
    model = load(parse("(float[n, k] x, float[k] b) => (float[] y) { y = Add(x, b) }"))
    x, b = random(5, 70_000), random(70_000)
    assert "5 slices" in model.describe({"x": x.shape, "b": b.shape})
    np.testing.assert_array_equal(model.run({"x": x, "b": b})["y"], x + b)


def test_a_fixed_batch_may_be_written_into_shapes():
    net = Builder((4, 6))
    model = load(net.model(net.Reshape("x", [4, 2, 3])))
    assert model.keeps_images_apart((4, 6)) and "slices" not in model.describe()
    assert not load(net.model(net.Softmax("x", axis=0))).keeps_images_apart((4, 6))


@pytest.mark.parametrize("n_threads", [1, 2])
@pytest.mark.parametrize("size", [12, 160])
def test_an_image_has_the_same_bits_in_any_batch(size, n_threads):
    model, x = load(small_classifier(), n_threads), random(23, 3, size, size)
    alone = np.concatenate([model.run(image[None])["y"] for image in x])
    for batch in 2, 7, 16, 23:
        np.testing.assert_array_equal(model.run(x[:batch])["y"], alone[:batch])


def test_slices_pass_through_steps_in_numpy():
    net = Builder()
    y = net.Cast(net.ArgMax(net.conv("x", 1, 16), axis=1), to=1)
    steps = net.check(random(5, 1, 64, 64), net.conv(y, 1, 4), n_threads=2)
    assert "5 slices" in steps and "NumPy" in steps
