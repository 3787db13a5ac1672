"""Seeded random graphs against the reference evaluator, and the corners that such graphs reach."""

import tracemalloc
from random import Random

import numpy as np
import pytest
from onnx_models import Builder, ReferenceEvaluator, assert_close, load, parse, random


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def random_graph(rng, dtype):
    """Every value is (n, 4, 4, 4), so that any operator may read any earlier one."""
    net, values = Builder(("n", 4, 4, 4), opset=19, dtype=dtype), ["x"]

    def joined(x, axis):
        whole = net.Concat(x, rng.choice(values), axis=axis)
        return net.Slice(whole, *rng.choice([([2], [6], [axis]), ([-1], [-9], [axis], [-2])]))

    def padded(x, axis):
        whole = net.Pad(x, [1, 2], "", [axis], mode=rng.choice(["constant", "reflect", "wrap"]))
        return net.Split(whole, [4, 3], axis=axis, outputs=2)[0]

    operators = [
        joined,
        padded,
        lambda x, axis: net.Transpose(x, perm=[0, *rng.sample([1, 2, 3], 3)]),
        lambda x, axis: net.Reshape(net.Flatten(x, axis=axis), net.Shape("x")),
        lambda x, axis: net.Add(x, rng.choice(values)),
        lambda x, axis: net.Mul(net.Sigmoid(x), net.values(*[4, 1, 1][:axis])),
        lambda x, axis: net.conv(x, 4, 4, rng.choice([1, 3]), rng.choice([1, 4])),
        lambda x, axis: net.MatMul(x, net.values(4, 4)),
        lambda x, axis: net.MatMul(net.Softmax(x, axis=rng.choice([0, axis])), x),
        lambda x, axis: net.Sub(x, net.ReduceMean(x, [axis])),
        lambda x, axis: net.LayerNormalization(x, net.values(*[4] * (4 - axis)), axis=axis),
    ]
    for _ in range(rng.randint(1, 8)):
        values.append(rng.choice(operators)(rng.choice(values[-2:]), rng.randint(1, 3)))
    last = net.Concat(values[-1], rng.choice(values), axis=rng.randint(1, 3))
    return net.model(last, *rng.choices(values, k=2))


@pytest.mark.parametrize("seed", range(60))
def test_a_random_graph_is_right_and_has_the_same_bits_for_any_threads_and_strides(seed):
    rng, dtype = Random(seed), (np.float32, np.float64)[seed % 2]
    proto, x = random_graph(rng, dtype), random(rng.randint(1, 9), 4, 4, 4, dtype=dtype)
    results, others = load(proto, 1).run(x), load(proto, 3).run(channels_last(x))
    expected = ReferenceEvaluator(proto).run(None, {"x": x})
    for port, wanted in zip(proto.graph.output, expected, strict=True):
        assert_close(results[port.name], wanted)
        np.testing.assert_array_equal(others[port.name], results[port.name])


def test_a_product_over_an_empty_axis_is_not_folded_for_a_batch_of_any_size():
    net = Builder(("n", 3))
    model = load(net.model(y := net.MatMul(net.Slice("x", [0], [0], [1]), net.values(0, 1))))
    tracemalloc.start()
    try:
        assert model.run(random(2, 3))[y].tolist() == [[0], [0]]
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(5,), (0, 1, 4, 4), (2, 1, 0), (2, 1)])
def test_batch_norm_of_an_undeclared_rank_takes_vectors_and_empty_tensors(shape):
    text = "(float[] x) => (float[] y) { y = BatchNormalization<epsilon=0.0>(x, s, s, s, s) }"
    x = random(*shape)
    assert_close(load(parse(text, s=np.float32([4]))).run(x)["y"], (x - 4) * 2 + 4)


def test_concat_names_parts_that_differ_in_rank():
    model = load(parse("(float[] x) => (float[] y) { y = Concat<axis=1>(x, c) }", c=random(3)))
    with pytest.raises(ValueError, match="differ off axis 1"):
        model.run(random(3, 2))
