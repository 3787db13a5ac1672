"""A pool gives the same bits from a chain's bands as from a whole tensor."""

import pytest
from onnx_models import Builder, load, random

POOLS = {
    "2×2": ("MaxPool", {"kernel_shape": [2, 2], "strides": [2, 2]}),
    "padded": ("MaxPool", {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}),
    "rounded up": ("MaxPool", {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
    "dilated": ("MaxPool", {"kernel_shape": [3, 2], "dilations": [2, 3], "pads": [2, 0, 1, 1]}),
    "skipping": ("AveragePool", {"kernel_shape": [2, 1], "strides": [3, 4], "ceil_mode": 1}),
    "same": ("AveragePool", {"kernel_shape": [3, 4], "strides": [2, 3], "auto_pad": "SAME_LOWER"}),
    "counted padding": (
        "AveragePool",
        {
            "kernel_shape": [3, 3],
            "strides": [2, 2],
            "pads": [1] * 4,
            "count_include_pad": 1,
            "ceil_mode": 1,
        },
    ),
}
CHAINS = {
    "one layer": lambda net: net.Relu(net.conv("x", 8, 35)),
    "separable": lambda net: net.conv(net.conv("x", 8, 24), 24, 24, 3, group=24),
    "dense": lambda net: net.conv(net.conv("x", 8, 16), 16, 16, 3),
    "residual": lambda net: net.Add(net.conv(net.Relu(net.conv("x", 8, 24)), 24, 8), "x"),
}


@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("pool", POOLS)
def test_fused_or_not_the_bits_are_the_same(pool, chain, n_threads):
    net, (name, attributes) = Builder(), POOLS[pool]
    between = CHAINS[chain](net)
    y = getattr(net, name)(between, **attributes)
    fused = load(net.model(y), n_threads)
    apart = load(net.model(y, between), n_threads)
    for size in (5, 6), (231, 160), (200, 187), (197, 190):  # the last two share a class
        x = random(2, 8, *size)
        assert fused.run(x)[y].tobytes() == apart.run(x)[y].tobytes()
    assert "+ pool" in fused.describe(x.shape)
    assert "+ pool" not in apart.describe(x.shape)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float16", 1e-2), ("float32", 1e-5), ("float64", 1e-12)]
)
def test_every_type_and_layers_after_the_pool(dtype, tolerance):
    net = Builder(dtype=dtype)
    y = net.MaxPool(net.conv("x", 8, 48), kernel_shape=[2, 2], strides=[2, 2])
    y = net.MaxPool(net.conv(y, 48, 96), kernel_shape=[2, 2], strides=[2, 2])
    steps = net.check(random(1, 8, 90, 84, dtype=dtype), y, tolerance=tolerance)
    assert ("+ pool" in steps) == (dtype != "float64")


def test_a_pool_after_an_expression_that_widens_the_result():
    net = Builder()
    y = net.Add(net.conv("x", 8, 1), "x")
    net.check(random(1, 8, 20, 21), net.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2]))
