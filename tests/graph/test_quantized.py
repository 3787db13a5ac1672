"""What the passes make of quantized models. Results equal those of the reference, bit for bit."""

import pickle

import numpy as np
import pytest
from onnx_models import load, random
from quantized_models import QuantizedBuilder, X

STEP = 1 / 32


@pytest.fixture(params=[np.uint8, np.int8])
def net(request):
    return QuantizedBuilder(stored=request.param)


def inner(net, y, *numbers, **options):
    """The steps between the first conversion and the last."""
    first, *steps, last = net.steps(net.rounded(y, *numbers), **options)
    assert (first, last) == ("quantize", "dequantize")
    return steps


def test_a_block_keeps_its_clamps_and_its_residual(net):
    x = net.rounded("x")
    y = net.rounded(net.Clip(net.layer(x, 8, 24), 0.0, 2.0))
    y = net.rounded(net.Relu(net.rounded(net.layer(y, 24, 24, 3, group=24))))
    y = net.Relu(net.Add(x, net.rounded(net.layer(y, 24, 8), 1 / 64, -9)))
    assert inner(net, y, 1 / 16) == [
        "conv1×1 8→24 8-bit clamp to [0, 2]",
        "dw3×3 24→24 8-bit clamp to [0, 3.875]",
        "conv1×1 24→8 8-bit, residual",
    ]


def hardswish(net, x):
    gate = net.rounded(net.Clip(net.rounded(net.Add(x, 3.0), 1 / 16), 0.0, 6.0))
    return net.Div(net.rounded(net.Mul(x, gate), 1 / 8), 6.0)


@pytest.mark.parametrize(
    "function",
    [
        hardswish,
        lambda net, x: net.Mul(x, net.rounded(net.Sigmoid(x), 1 / 256, -128)),
        lambda net, x: net.Where(net.Less(x, 0.25), net.Sin(x), x),
    ],
)
def test_any_function_of_one_value_is_a_table(net, function):
    y = function(net, net.rounded(net.layer(net.rounded("x"))))
    assert inner(net, y) == ["conv1×1 8→8 8-bit, table"]


def test_a_table_starts_from_a_value_that_is_kept_anyway(net):
    kept = net.rounded(net.Tanh(net.rounded(net.layer(net.rounded("x")))))
    y = net.Mul(net.rounded(net.layer(kept)), net.rounded(net.Neg(kept)))
    assert inner(net, y) == [
        "conv1×1 8→8 8-bit, table",
        "conv1×1 8→8 8-bit",
        "table",
        "multiply 8-bit",
    ]


@pytest.mark.parametrize("pools", [False, True])
def test_tables_around_a_residual(net, pools):
    """A pooled sum is spread over the image, which no store can do."""
    x = net.rounded("x")
    y = net.layer(net.MaxPool(x, kernel_shape=X.shape[2:]) if pools else x)
    y = net.rounded(net.Abs(net.rounded(y)), 1 / 16)
    steps = inner(net, net.LeakyRelu(net.rounded(net.Add(y, x)), alpha=0.25))
    apart = ["conv1×1 8→8 8-bit", "table", "add 8-bit", "table"]
    assert steps[-1 - 3 * pools :] == (
        apart if pools else ["conv1×1 8→8 8-bit, table, residual, table"]
    )


def test_a_constant_with_more_axes_is_not_part_of_a_table(net):
    assert inner(net, net.Add(net.rounded("x"), np.ones((1,) * 5))) == ["add 8-bit"]


def test_the_parts_of_a_concat_are_rescaled_in_their_stores(net):
    x = net.rounded("x")
    parts = net.rounded(net.layer(x, 8, 16)), net.rounded(net.layer(x, 8, 24), 1 / 16)
    assert inner(net, net.Concat(*parts, axis=1)) == [
        "conv1×1 8→16 8-bit",
        "conv1×1 8→24 8-bit, table",
    ]


def test_conversions_pass_ops_that_only_move_elements(net):
    x = net.Transpose(net.rounded("x"), perm=[0, 1, 3, 2])
    y = net.MaxPool(net.Relu(net.layer(x)), kernel_shape=[2, 2], strides=[2, 2])
    y = net.Resize(net.Slice(y, [1], [5], [1]), "", [1.0, 1, 2, 2])
    turn, *steps = inner(net, y)
    assert turn == "copy for Convolution"
    assert steps == ["conv1×1 8→8 8-bit relu", "max pool 2×2", "resize nearest"]


@pytest.mark.parametrize(("value", "copies"), [(0.0, False), (0.5, True), (0.51, True)])
def test_only_padding_with_the_zero_point_joins_a_layer(net, value, copies):
    x = net.rounded(net.Pad(net.rounded("x"), [0, 0, 1, 2, 0, 0, 0, 1], value))
    assert ("copy for Pad" in inner(net, net.layer(x, kernel=3))) == copies


def test_space_to_batch_becomes_dilation(net):
    def moved(x, operator):
        y = getattr(net, operator)(net.Transpose(x, perm=[1, 0, 2, 3]), blocksize=2)
        return net.Transpose(y, perm=[1, 0, 2, 3])

    y = net.layer(net.rounded(moved(net.rounded("x"), "SpaceToDepth")), kernel=3)
    steps = inner(net, moved(net.rounded(y), "DepthToSpace"), x=X[:, :, :8])
    assert steps == ["conv3×3 d2 8→8 8-bit"]


def test_heads_are_stacked_if_their_results_have_one_scale(net):
    x = net.rounded("x")
    heads = [net.rounded(net.layer(x, 8, count), scale) for count, scale in ((2, STEP), (3, STEP))]
    steps = net.steps(*heads, net.rounded(net.layer(x, 8, 4), 1 / 16))
    assert [step for step in steps if "→" in step] == ["conv1×1 8→5 8-bit", "conv1×1 8→4 8-bit"]


@pytest.mark.parametrize(
    ("average", "title"),
    [
        (lambda net, x: net.GlobalAveragePool(x), "mean"),
        (lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4), "mean pool 3×3"),
        (
            lambda net, x: net.AveragePool(
                x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1
            ),
            "mean pool 3×3",
        ),
        (lambda net, x: net.Resize(x, "", [1.0, 1, 2, 2], mode="linear"), "resize linear"),
    ],
)
def test_averages(net, average, title):
    """A tie may round either way, since a count need not be a power of two."""
    assert set(inner(net, average(net, net.rounded("x")), 1 / 64, -20, error=1 / 64)) == {title}


@pytest.mark.parametrize(("kernel", "stride", "outputs"), [(2, 2, 3), (4, 2, 16), (2, 3, 5)])
def test_transposed_layers(net, kernel, stride, outputs):
    integers = net.integers(8, outputs, kernel, kernel, dtype=np.uint8)
    zero_points = np.arange(120, 120 + outputs, dtype=np.uint8)
    weights = net.DequantizeLinear(integers, net.scales(outputs), zero_points)
    y = net.ConvTranspose(net.rounded("x"), weights, net.bias(outputs), strides=[stride] * 2)
    assert all("8-bit" in step for step in inner(net, net.Abs(net.rounded(y))) if step != "table")


@pytest.mark.parametrize("is_gemm", [False, True])
def test_fully_connected_layers(net, is_gemm):
    x, weights = net.Flatten(net.GlobalMaxPool(net.rounded("x"))), net.weights(8, 5, axis=1)
    bias = net.bias(5)
    y = net.Gemm(x, weights, bias) if is_gemm else net.Add(net.MatMul(x, weights), bias)
    assert inner(net, y) == ["max", "linear 8→5 8-bit"]


def test_weights_that_the_graph_quantizes_and_a_normalisation_after_them(net):
    numbers = net.scales(8), np.zeros(8, np.int8)
    stored = net.QuantizeLinear(net.values(8, 8, 3, 3) / 100, *numbers, axis=0)
    y = net.Conv(net.rounded("x"), net.DequantizeLinear(stored, *numbers, axis=0), np.ones(8))
    y = net.Add(net.Mul(y, np.resize([2.0, -0.5], (8, 1, 1))), 0.25)
    assert inner(net, y) == ["conv3×3 8→8 8-bit"]


def test_a_layer_may_change_the_type(net):
    other = np.int8 if net.stored is np.uint8 else np.uint8
    assert inner(net, net.layer(net.rounded("x")), STEP, 5, other) == ["conv1×1 8→8 8-bit", "table"]


def test_a_capped_bias_is_kept_exactly(net):
    scales, bias = np.float32([2**-26, 2**-26]), np.int32([2**31 - 2**12, -(2**30)])
    weights = net.DequantizeLinear(net.integers(2, 8, 1, 1), scales, axis=0)
    y = net.Conv(net.rounded("x"), weights, net.DequantizeLinear(bias, scales / 32, axis=0))
    model = load(net.model(net.rounded(y)))
    assert np.unique(*model.run(X).values()).tolist() == [-0.5, 1]
    assert "8→2 8-bit" in model.describe(X.shape)


@pytest.mark.parametrize(
    "layer",
    [
        lambda net, x: net.Conv(x, net.weights(8, 8, 1, 1, axis=1)),
        lambda net, x: net.Conv(x, net.integers(8, 8, 1, 1) / 256),
        lambda net, x: net.Conv(x, net.weights(8, 8, 1, 1), np.resize([0, 2.0**20], 8)),
    ],
    ids=["scales by input", "float weights", "a bias beyond int32"],
)
def test_what_has_no_8_bit_form_runs_between_conversions(net, layer):
    assert inner(net, layer(net, net.rounded("x"))) == ["dequantize", "conv1×1 8→8", "quantize"]


def test_a_layer_whose_weights_alone_are_quantized_is_a_float_layer(net):
    assert net.steps(net.Relu(net.layer("x")), error=1e-6) == ["conv1×1 8→8 relu"]


def test_an_expression_takes_in_its_conversions(net):
    steps = net.steps(net.Mul(net.rounded(net.Abs("x")), "x"))
    assert steps == ["absolute, quantize", "dequantize, multiply"]


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_scale_for_each_index_of_an_axis(net, axis):
    count = X.shape[axis]
    numbers = net.scales(count) * 16, np.arange(count, dtype=net.stored)
    y = net.DequantizeLinear(net.QuantizeLinear("x", *numbers, axis=axis), *numbers, axis=axis)
    assert net.steps(y) == ["quantize", "dequantize"]


def test_ports_have_their_scales():
    net = QuantizedBuilder()
    net.dtype = np.dtype(np.uint8)
    x = net.DequantizeLinear(net.Transpose("x", perm=[0, 1, 3, 2]), *net.numbers())
    y = net.Flatten(net.QuantizeLinear(net.layer(x), *net.numbers(0.5, -28)))
    same = net.QuantizeLinear(net.DequantizeLinear("x", *net.numbers()), *net.numbers())
    net.steps(y, same, x=net.integers(*X.shape, dtype=np.uint8))
    model = pickle.loads(pickle.dumps(load(net.model(y, same, x))))
    scalings = [port.quantization for port in model.inputs + model.outputs]
    assert scalings == [(STEP, 131), (0.5, 100), (STEP, 131), None]


def test_a_pickled_model_at_other_sizes_and_batches(net):
    x = net.rounded("x")
    y = net.rounded(net.Add(x, net.rounded(net.Tanh(net.rounded(net.layer(x, kernel=3))))))
    model = load(net.model(y), n_threads=2)
    copy, batch = pickle.loads(pickle.dumps(model)), random(5, 8, 21, 4)
    assert model.keeps_images_apart(batch.shape)
    np.testing.assert_array_equal(model.run(batch)[y][3:4], copy.run(batch[3:4])[y])
    assert model.run(batch[:0])[y].shape == (0, 8, 21, 4)


def test_a_table_after_reshapes_and_upsampling_reaches_the_store(net):
    y = net.rounded(net.Abs(net.rounded(net.layer(net.rounded("x")))))
    y = net.Transpose(net.Resize(y, "", [1.0, 1, 2, 2]), perm=[0, 2, 3, 1])
    assert inner(net, net.Neg(net.rounded(y))) == ["conv1×1 8→8 8-bit, table", "resize nearest"]
