"""An expression gives the same bits in a layer's store as in a step of its own."""

import pytest
from onnx_models import Builder, load, random

SIZE = 13, 21


def pooled(net, x):
    """An operand that is computed in each run, and is not a layer's result."""
    return net.MaxPool(x, kernel_shape=[1, 1])


def pixels(net):
    return net.ReduceMean("x", [1])


def images(net, channels):
    return net.Mul(net.ReduceMean("x", [1, 2, 3]), net.values(channels, 1, 1))


def full(net, channels):
    return pooled(net, net.conv("x", 8, channels))


EXPRESSIONS = {
    "leaky": lambda net, y, c: net.LeakyRelu(y, alpha=0.1),
    "prelu": lambda net, y, c: net.PRelu(y, net.values(c, 1, 1)),
    "hardswish, scale and shift": lambda net, y, c: net.Add(net.Mul(net.HardSwish(y), 1.5), 0.25),
    "relu, scales and shifts": lambda net, y, c: net.Add(
        net.Mul(net.Relu(y), net.values(c, 1, 1)), net.values(c, 1, 1)
    ),
    "residual": lambda net, y, c: net.Add(full(net, c), y),
    "residual and relu": lambda net, y, c: net.Relu(net.Add(y, full(net, c))),
    "residual and relu6": lambda net, y, c: net.Clip(net.Add(y, full(net, c)), 0.0, 6.0),
    "residual and prelu": lambda net, y, c: net.PRelu(
        net.Add(y, full(net, c)), net.values(c, 1, 1)
    ),
    "slopes for each column": lambda net, y, c: net.PRelu(y, net.values(SIZE[1])),
    "per pixel": lambda net, y, c: net.Sub(pixels(net), net.Tanh(y)),
    "added per pixel": lambda net, y, c: net.Add(y, pixels(net)),
    "per image": lambda net, y, c: net.Add(y, images(net, c)),
    "per row and column": lambda net, y, c: net.Mul(
        net.Add(y, net.values(SIZE[0], 1)), net.values(SIZE[1])
    ),
    "temporaries": lambda net, y, c: net.Div(
        net.Sub(net.Erf(y), net.Sigmoid(y)), net.Add(net.Abs(y), net.Exp(full(net, c)))
    ),
}
LAYERS = {
    "pointwise": lambda net, x, c: net.conv(x, 8, c),
    "dense": lambda net, x, c: net.conv(net.conv(x, 8, 32), 32, c, 3),
    "depthwise": lambda net, x, c: net.conv(net.conv(x, 8, c), c, c, 3, group=c),
    "dilated": lambda net, x, c: net.conv(
        net.conv(x, 8, c), c, c, 5, group=c, dilations=[2, 2], pads=[4] * 4
    ),
}


def count_maps(model, x):
    return model.describe(x.shape).split().count("map")


@pytest.mark.parametrize("channels", [1, 3, 8, 24, 32, 150])
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_fused_or_not_the_bits_are_the_same(expression, layer, channels):
    x, results, maps = random(2, 8, *SIZE), [], []
    for between in (lambda net, y: y), pooled:
        net = Builder()
        # The clamp keeps the expression's arithmetic from folding into the weights.
        y = net.Clip(LAYERS[layer](net, "x", channels), -3.0, 9.0)
        y = pooled(net, EXPRESSIONS[expression](net, between(net, y), channels))
        model = load(net.model(y))
        results.append(model.run(x)[y])
        maps.append(count_maps(model, x))
    assert maps[0] < maps[1]
    assert results[0].tobytes() == results[1].tobytes()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("expression", ["prelu", "residual and relu", "per pixel", "temporaries"])
def test_a_layer_that_writes_the_output(expression, dtype):
    net, tolerance = Builder(dtype=dtype), {"float16": 1e-2, "float32": 1e-5, "float64": 1e-12}
    y = EXPRESSIONS[expression](net, net.conv("x", 8, 20, 3), 20)
    exact = dtype != "float64" or expression != "temporaries"  # the reference's Erf is float32
    x = random(2, 8, *SIZE, dtype=dtype)
    net.check(x, y, tolerance=tolerance[dtype if exact else "float32"])


@pytest.mark.parametrize("n_threads", [1, 3])
def test_every_layer_of_a_fused_block_has_its_own(n_threads):
    net, x = Builder(), random(2, 8, 90, 100)
    y = net.PRelu(net.conv("x", 8, 48), net.values(48, 1, 1))
    y = net.Mul(net.HardSwish(net.conv(y, 48, 48, 3, group=48)), net.values(90, 100))
    y = net.Relu(net.Add(net.conv(y, 48, 8), "x"))
    steps = net.check(x, y, n_threads=n_threads)
    assert "1 step " in steps
    for title in "8→48, prelu", "48→48 hardswish, multiply", "48→8, add maximum":
        assert title in steps


def test_an_expression_that_enlarges_the_result_cuts_the_chain():
    net, x = Builder(), random(2, 8, *SIZE)
    y = net.Mul(net.conv(net.LeakyRelu(net.conv("x", 8, 16)), 16, 1), "x")
    steps = net.check(x, net.LeakyRelu(net.conv(y, 8, 16, 3)))
    assert steps.split().count("map") == 1


def test_more_operands_than_a_store_takes():
    net, x = Builder(), random(2, 8, *SIZE)
    y = net.conv("x", 8, 8)
    for _ in range(6):
        y = net.Max(y, net.values(*SIZE))
    net.check(x, net.conv(y, 8, 4))


@pytest.mark.parametrize("shape", [(5, 8), (2, 5, 8), (2, 3, 5, 8), (2, 2, 3, 5, 8)])
def test_fully_connected_layers(shape):
    net, x = Builder(shape), random(*shape)
    y = net.Tanh(net.Add(net.MatMul("x", net.values(8, 20)), net.values(5, 1)))
    net.check(x, net.Relu(net.Add(net.MatMul(y, net.values(20, 8)), "x")))


def test_an_operand_may_bring_in_the_batch():
    net, x = Builder(), random(40, 8, 60, 60)
    y = net.Add(net.conv(net.ReduceMean("x", [0]), 8, 8), "x")
    net.check(x, net.conv(y, 8, 4), n_threads=2)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("kernel", "group"), [(1, 1), (3, 1), (3, 8), (5, 8)])
def test_a_lone_layer_stays_channels_first(kernel, group, dtype):
    net = Builder(dtype=dtype)
    y = net.LeakyRelu(net.Add(net.conv("x", 8, 8, kernel, group=group), "x"))
    assert "1 step " in net.check(random(2, 8, *SIZE, dtype=dtype), y, tolerance=4e-3)


@pytest.mark.parametrize("channels", [5, 24, 230])
@pytest.mark.parametrize("function", ["Add", "Max"])
def test_an_operand_in_another_layout(function, channels):
    net = Builder()
    y = getattr(net, function)(net.conv("x", channels, channels), "x")
    assert "map" not in net.check(random(2, channels, *SIZE), net.conv(y, channels, 4)).split()


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("channels", [3, 40])
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_store_rounds_a_float16_output_as_a_copy_does(layer, channels, channels_last):
    x, results = random(2, 8, *SIZE, dtype="float16"), []
    for end in (lambda net, y: y), pooled:
        net = Builder(dtype="float16")
        y = end(net, LAYERS[layer](net, "x", channels))
        y = net.Transpose(y, perm=[0, 2, 3, 1]) if channels_last else y
        model = load(net.model(y))
        results.append(model.run(x)[y])
        assert end is pooled or "copy" not in model.describe(x.shape)
    assert results[0].tobytes() == results[1].tobytes()
