"""8-bit files: operators against LiteRT's plain kernels, whole networks, ports and damage."""

import numpy as np
import pytest

pytest.importorskip("tflite")

from tflite_8_bit_models import RELU6, STRIDES, conv, layer_operands, network, scales, stored
from tflite_models import (
    SAME,
    VALID,
    Network,
    Scales,
    assert_agrees,
    ints,
    run_litert,
    run_mutants,
    weights,
)

import dwplan
from dwplan.cli import main

SHAPE = 2, 7, 10, 8


def assert_within_steps(content, steps):
    model = dwplan.load(content)
    feed = {str(port): stored(port.shape, port.dtype) for port in model.inputs}
    expected = run_litert(content, feed, "BUILTIN_REF")
    for name, y in model.run(feed).items():
        assert len(np.unique(y)) > 3
        np.testing.assert_allclose(y, expected[name], rtol=0, atol=steps, strict=True)


X, OTHER = object(), object()  # the input, and a constant with scales of its own
KEPT, WIDER = (0.05, 100), (0.08, 131)
WINDOW = {"options": "Pool2D", "FilterHeight": 3, "FilterWidth": 2, "StrideH": 2, "StrideW": 1}
# The operator, its operands, the result's scales, its options, and how many steps it may be off.
CASES = [
    ("ADD", (X, OTHER), WIDER, {"options": "Add", **RELU6}, 1),
    ("SUB", (OTHER, X), WIDER, {"options": "Sub"}, 1),
    ("MUL", (X, OTHER), WIDER, {"options": "Mul"}, 1),
    ("PRELU", (X, OTHER), WIDER, {}, 1),
    ("QUANTIZE", (X,), WIDER, {}, 1),
    ("RELU6", (X,), WIDER, {}, 1),
    ("HARD_SWISH", (X,), WIDER, {}, 1),
    ("LEAKY_RELU", (X,), WIDER, {"options": "LeakyRelu", "Alpha": 0.2}, 1),
    ("LOGISTIC", (X,), (1 / 256, 0), {}, 1),
    ("TANH", (X,), (1 / 128, 128), {}, 1),
    ("SOFTMAX", (X,), (1 / 256, 0), {"options": "Softmax", "Beta": 1}, 1),
    ("MEAN", (X, ints(1, 2)), WIDER, {"options": "Reducer", "KeepDims": True}, 1),
    ("AVERAGE_POOL_2D", (X,), KEPT, WINDOW, 1),
    (
        "RESIZE_BILINEAR",
        (X, ints(13, 19)),
        KEPT,
        {"options": "ResizeBilinear", "AlignCorners": True},
        1,
    ),
    ("RESIZE_NEAREST_NEIGHBOR", (X, ints(14, 20)), KEPT, {"options": "ResizeNearestNeighbor"}, 0),
    ("MAX_POOL_2D", (X,), KEPT, WINDOW, 0),
    ("PAD", (X, ints([0, 0], [1, 2], [3, 0], [0, 2])), KEPT, {}, 0),
    ("CONCATENATION", (X, X), KEPT, {"options": "Concatenation", "Axis": 3}, 0),
    ("RESHAPE", (X, ints(2, -1, 4)), KEPT, {}, 0),
    ("TRANSPOSE", (X, ints(0, 3, 1, 2)), KEPT, {}, 0),
    ("SLICE", (X, ints(0, 1, 2, 3), ints(-1, 4, -1, 2)), KEPT, {}, 0),
    ("ARG_MAX", (X, ints(3)), None, {"dtype": "int64", "options": "ArgMax", "OutputType": 4}, 0),
    ("CAST", (X,), None, {"dtype": "float32"}, 0),
    ("DEQUANTIZE", (X,), None, {"dtype": "float32"}, 1e-6),
]
both_types = pytest.mark.parametrize("dtype", ["int8", "uint8"])


@both_types
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_an_operator_is_within_a_step_of_litert(case, dtype):
    operator, operands, result, details, steps = case
    for is_image in False, True:
        net, kept = Network(), {"dtype": dtype, "scales": scales(*KEPT, dtype)}
        x = net.input(*SHAPE, **kept)
        if is_image:  # it changes nothing but the order in which the reader holds the axes
            window = WINDOW | STRIDES | {"FilterHeight": 1, "FilterWidth": 1}
            x = net.add("MAX_POOL_2D", x, shape=SHAPE, **window, **kept)
        other = net.constant(stored((1, 1, 8), dtype), scales(0.01, 140, dtype))
        inputs = [x if each is X else other if each is OTHER else each for each in operands]
        declared = {"dtype": dtype, "scales": result and scales(*result, dtype)}
        assert_within_steps(net.file(net.add(operator, *inputs, **declared | details)), steps)


@both_types
def test_layers_are_within_a_step_of_litert(dtype):
    net, result = Network(), scales(*WIDER, dtype)
    x, declared = (
        net.input(*SHAPE, dtype=dtype, scales=scales(*KEPT, dtype)),
        {"dtype": dtype, "scales": result},
    )
    kernel, bias = layer_operands(net, x, (5, 3, 3, 8))
    doubled = {"options": "TransposeConv", "Padding": SAME, "StrideH": 2, "StrideW": 2}
    results = (
        conv(net, x, (5, 3, 2, 8), result, StrideH=2, **RELU6),
        conv(net, x, (5, 1, 1, 8), result, Padding=VALID),
        conv(net, x, (1, 3, 3, 16), result, depthwise=True, DilationHFactor=2, DepthMultiplier=2),
        net.add(
            "FULLY_CONNECTED",
            x,
            *layer_operands(net, x, (5, 80)),
            options="FullyConnected",
            **declared,
        ),
        net.add("TRANSPOSE_CONV", ints(2, 14, 20, 5), kernel, x, bias, **doubled, **declared),
    )
    assert_within_steps(net.file(*results), 1)


def test_a_bias_has_the_scale_of_the_sums_and_a_dead_channel_may_have_none():
    net, kernel = Network(), stored((4, 1, 1, 8), "int8").clip(-127)
    kernel[2] = 0
    x = net.input(*SHAPE, dtype="int8", scales=Scales(0.05, 3))
    operands = net.constant(kernel, Scales([0.01, 0.02, 0, 0.01])), ints(900, -700, 0, 5000)
    details = {"dtype": "int8", "scales": Scales(0.2, -5), "options": "Conv2D"} | STRIDES
    assert_within_steps(net.file(net.add("CONV_2D", x, *operands, **details)), 1)


@pytest.mark.parametrize(
    ("depthwise", "scale", "dtype"),
    [
        (False, 0.01, "int8"),
        (False, 0.01, "uint8"),
        *((d, np.arange(1, 9) / 500, "int8") for d in (False, True)),
    ],
)
def test_8_bit_weights_alone_run_in_float(depthwise, scale, dtype):
    """Early converters declared them as uint8, and LiteRT still reads those as signed."""
    kernel, axis = (
        (stored((1, 3, 3, 8), "int8"), 3) if depthwise else (stored((8, 3, 3, 8), "int8"), 0)
    )
    real = np.float32(kernel * np.reshape(scale, (-1, *[1] * (3 - axis))))
    files = []
    for data, given in (kernel.view(dtype), Scales(scale, 0, axis)), (real, None):
        net = Network()
        operator, options = (
            ("DEPTHWISE_CONV_2D", "DepthwiseConv2D") if depthwise else ("CONV_2D", "Conv2D")
        )
        operands = net.input(*SHAPE), net.constant(data, given), weights(8)
        files.append(net.file(net.add(operator, *operands, options=options, **STRIDES)))
    model, feed = assert_agrees(files[0], reference=files[1]), {"t0": weights(*SHAPE)}
    [y], [rounded] = model.run(feed).values(), run_litert(files[0], feed).values()
    np.testing.assert_allclose(y, rounded, atol=0.02 * abs(y).max())


def test_8_bit_ports_have_their_scales():
    model = dwplan.load(network("int8"))
    assert [(port.dtype, port.quantization) for port in (*model.inputs, *model.outputs)] == [
        (np.uint8, (np.float32(0.008), 127)),
        (np.int8, (np.float32(0.09), -3)),
        (np.uint8, (np.float32(0.07), 120)),
    ]


@pytest.mark.parametrize(
    ("of_input", "of_weights", "message"),
    [
        (Scales(-1), Scales(1), "the scale -1"),
        (Scales(np.nan), Scales(1), "the scale nan"),
        (Scales(1), Scales([1, np.inf, 1, 1]), "the scale inf"),
        (Scales(1, 128), Scales(1), "of int8 has the zero point 128"),
        (Scales(1), Scales([1] * 4, [0, -(2**40), 0, 0]), "of int8 has the zero point -10"),
        (Scales(1, []), Scales(1), "1 scales and 0 zero points"),
        (Scales(1), Scales([1] * 4, [0] * 3), "4 scales and 3 zero points"),
        (Scales([1] * 8, 0, 3), Scales(1), "no constant has a scale for each channel"),
        (Scales(1), Scales([1] * 3), "3 scales do not suit axis 0"),
        (Scales(1), Scales([1] * 4, 0, 4), "4 scales do not suit axis 4"),
        (Scales(1), Scales([1] * 4, 0, -4), "4 scales do not suit axis -4"),
        (Scales(0), Scales(1), "CONV_2D.* differ in type"),
        (Scales(1), None, "CONV_2D.* differ in type"),
    ],
)
def test_bad_scales_are_refused_as_the_file_loads(of_input, of_weights, message):
    net = Network()
    x = net.input(*SHAPE, dtype="int8", scales=of_input)
    kernel = net.constant(stored((4, 1, 1, 8), "int8"), of_weights)
    y = net.add("CONV_2D", x, kernel, dtype="int8", scales=Scales(1), options="Conv2D", **STRIDES)
    with pytest.raises(ValueError, match=f"is damaged: .*{message}"):
        dwplan.load(net.file(y))


@both_types
def test_extreme_scales_run(dtype):
    """Each in turn is the least or the greatest that float32 holds."""
    content, feed = network(dtype, 4), stored((1, 4, 4, 3), "uint8")
    for scale in 0.008, 0.03, 6 / 255, 0.07, 0.09:
        assert np.float32(scale).tobytes() in content
        for extreme in 1e-45, 3e38:
            mutant = content.replace(np.float32(scale).tobytes(), np.float32(extreme).tobytes())
            assert len(dwplan.load(mutant).run(feed)) == 2


@both_types
def test_a_mutated_file_is_refused_or_runs(dtype):
    ran = run_mutants(network(dtype, 4), 120, lambda port: stored((1, 4, 4, 3), port.dtype))
    assert 20 < ran < 100


@both_types
def test_the_command_quantizes_inputs_and_saves_real_values(dtype, tmp_path):
    image = pytest.importorskip("PIL.Image")
    pytest.importorskip("tqdm")
    net, pixels, given = Network(), stored((4, 4, 3), "uint8"), scales(1 / 128, 128, dtype)
    (path := tmp_path / "m.tflite").write_bytes(
        net.file(net.input(1, 4, 4, 3, dtype=dtype, scales=given))
    )
    (folder := tmp_path / "in").mkdir()
    spanning = np.float32(pixels / 128 - 1)
    image.fromarray(pixels).save(folder / "a.png")
    np.save(folder / "real.npy", spanning)
    np.save(folder / "stored.npy", np.int64(pixels) + np.iinfo(dtype).min)
    np.save(folder / "nan.npy", spanning * np.nan)
    for options, of_picture in ([], spanning), (["--mean", "0.5"], pixels / 255 - 0.5):
        assert main(["run", str(path), str(folder), "-o", str(tmp_path / "out"), *options]) == 1
        for name, expected in (
            ("a.png", of_picture),
            ("real.npy", spanning),
            ("stored.npy", spanning),
        ):
            with np.load(tmp_path / f"out/{name}.npz") as saved:
                np.testing.assert_allclose(saved["t0"], expected, rtol=0, atol=0.5 / 128)
        assert not (tmp_path / "out/nan.npy.npz").exists()
