"""The same answers as PyTorch, SciPy, ONNX Runtime and LiteRT, each where it is installed."""

import numpy as np
import pytest
from cases import KINDS, Case, depthwise, random_case, to_layout
from support import SAME_3X3, assert_same_bits

import dwplan


@pytest.mark.parametrize("padding_mode", ["zeros", "reflect", "replicate", "circular"])
def test_pytorch(padding_mode):
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    for seed in range(40):
        fields = {"layout": "NCHW", "dtype": "float64", "padding_mode": padding_mode}
        activation = (None, "relu", "relu6", "hardswish", "silu")[seed // 8]
        case = random_case(
            seed, KINDS[seed % len(KINDS)], activation=activation, has_bias=True, **fields
        )
        x, weights, bias = map(torch.from_numpy, (case.x, case.weights, case.bias))
        mode = "constant" if padding_mode == "zeros" else padding_mode
        padded = functional.pad(x, case.padding[1] + case.padding[0], mode)
        expected = functional.conv2d(
            padded, weights, bias, case.stride, 0, case.dilation, case.groups
        )
        if activation:
            expected = getattr(functional, activation)(expected)
        case.check(expected.numpy())  # which checks the reference too
        for tensor in (x, x.contiguous(memory_format=torch.channels_last)):
            y = dwplan.conv(tensor, torch.nn.Parameter(weights), bias, **case.options)
            np.testing.assert_allclose(y, expected.numpy(), rtol=0, atol=1e-12)


def test_pytorch_unfold():
    torch = pytest.importorskip("torch")
    x = depthwise((2, 9, 11, 5), layout="NCHW").x
    options = {"kernel_size": (2, 3), "stride": (2, 1), "dilation": (1, 2), "padding": (1, 2)}
    expected = torch.nn.functional.unfold(torch.from_numpy(x), **options).mT.numpy()
    assert_same_bits(dwplan.im2col(x, layout="NCHW", **options), expected)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("zeros", "constant"),
        ("symmetric", "reflect"),
        ("reflect", "mirror"),
        ("replicate", "nearest"),
        ("circular", "wrap"),
    ],
)
@pytest.mark.parametrize("kernel", [(3, 3), (4, 6), (1, 21), (11, 5)], ids=str)
def test_scipy(kernel, ours, theirs):
    ndimage = pytest.importorskip("scipy.ndimage")
    rng = np.random.default_rng(0)
    image, weights = rng.random((23, 37)), rng.random(kernel)
    padding = [(size // 2, (size - 1) // 2) for size in kernel]
    y = dwplan.depthwise_conv(image, weights, layout="HW", padding=padding, padding_mode=ours)
    np.testing.assert_allclose(y, ndimage.correlate(image, weights, mode=theirs), rtol=1e-13)


def qlinear_conv(case, x, weights, parameters):
    onnx = pytest.importorskip("onnx")
    runtime = pytest.importorskip("onnxruntime")
    runtime.disable_telemetry_events()
    (x_scale, x_zero), (w_scale, w_zero), (y_scale, y_zero) = parameters
    constants = {
        "x_scale": np.float32(x_scale),
        "x_zero": x.dtype.type(x_zero),
        "w": weights,
        "w_scale": np.float32(w_scale),
        "w_zero": np.full(np.shape(w_scale), w_zero, weights.dtype),
        "y_scale": np.float32(y_scale),
        "y_zero": x.dtype.type(y_zero),
        "bias": case.bias,
    }
    (top, bottom), (left, right) = case.padding
    attributes = {"group": case.groups, "strides": case.stride, "dilations": case.dilation}
    helper, element = onnx.helper, onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        [
            helper.make_node(
                "QLinearConv",
                ["x", *constants],
                ["y"],
                pads=[top, left, bottom, right],
                **attributes,
            )
        ],
        "layer",
        [helper.make_tensor_value_info("x", element, x.shape)],
        [helper.make_tensor_value_info("y", element, None)],
        [
            onnx.numpy_helper.from_array(np.asarray(value), name)
            for name, value in constants.items()
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    return runtime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})[0]


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_bits_as_onnx_runtime(kind):
    for seed in range(10):
        fields = {"layout": "NCHW", "dtype": "uint8", "padding_mode": "zeros", "has_bias": True}
        case = random_case(seed, kind, activation=None, **fields)
        # Without VNNI, ONNX Runtime saturates uint8 × int8 products unless weights are 7-bit.
        weights = case.weights // 2 if case.weights.dtype == np.int8 else case.weights
        input, (scale, _), _ = case.scales_and_zero_points
        parameters = input, (scale, 0 if weights.dtype == np.int8 else 120), (0.04, 131)
        options = case.options | {"quantization": dwplan.Quantization(*parameters)}
        y = dwplan.conv(case.x, weights, case.bias, **options)
        assert_same_bits(y, qlinear_conv(case, case.x, weights, parameters), case)


def litert_conv(case, weights, parameters, resolver):
    """An int8 layer with "same" padding, whose weights are OHWI, or IHWO if it is depthwise."""
    flatbuffers = pytest.importorskip("flatbuffers")
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    litert = pytest.importorskip("ai_edge_litert.interpreter")

    def table(name, **fields):
        made = getattr(schema, f"{name}T")()
        vars(made).update(fields)
        return made

    def tensor(shape, kind, buffer, scale, zero_point, axis=0):
        scales = np.float32(scale).reshape(-1)
        zeros = [zero_point] * len(scales)
        quantization = table(
            "QuantizationParameters", scale=scales, zeroPoint=zeros, quantizedDimension=axis
        )
        return table("Tensor", shape=shape, type=kind, buffer=buffer, quantization=quantization)

    is_depthwise, int8 = case.groups > 1, schema.TensorType.INT8
    code, options_name = (
        ("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions")
        if is_depthwise
        else ("CONV_2D", "Conv2DOptions")
    )
    options = table(
        options_name,
        padding=schema.Padding.SAME,
        strideH=case.stride[0],
        strideW=case.stride[1],
        dilationHFactor=case.dilation[0],
        dilationWFactor=case.dilation[1],
        depthMultiplier=case.out_channels // case.groups,
    )
    operator = table(
        "Operator",
        inputs=[0, 1, 2],
        outputs=[3],
        builtinOptionsType=getattr(schema.BuiltinOptions, options_name),
        builtinOptions=options,
    )
    input, (weights_scale, _), output = parameters
    tensors = [
        tensor(case.shape, int8, 0, *input),
        tensor(weights.shape, int8, 1, weights_scale, 0, 3 if is_depthwise else 0),
        tensor(case.bias.shape, schema.TensorType.INT32, 2, input[0] * weights_scale, 0),
        tensor(case.expected.shape, int8, 0, *output),
    ]
    number = getattr(schema.BuiltinOperator, code)
    model = table(
        "Model",
        version=3,
        operatorCodes=[
            table("OperatorCode", builtinCode=number, deprecatedBuiltinCode=number, version=3)
        ],
        subgraphs=[
            table("SubGraph", tensors=tensors, inputs=[0], outputs=[3], operators=[operator])
        ],
        buffers=[table("Buffer")]
        + [table("Buffer", data=a.ravel().view(np.uint8)) for a in (weights, case.bias)],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    interpreter = litert.Interpreter(
        model_content=bytes(builder.Output()),
        experimental_op_resolver_type=getattr(litert.OpResolverType, resolver),
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, case.x)
    interpreter.invoke()
    return interpreter.get_tensor(3)


@pytest.mark.parametrize("resolver", ["BUILTIN_REF", "AUTO"], ids=["reference kernels", "XNNPACK"])
@pytest.mark.parametrize(
    "case",
    [
        depthwise((2, 21, 23, 35), padding=SAME_3X3),
        depthwise((1, 21, 23, 5), (5, 5), 2, dilation=(2, 3), padding=((4, 4), (6, 6))),
        Case((1, 20, 22, 19), 21, 1, stride=(2, 2), padding=((0, 1), (0, 1))),
    ],
    ids=["depthwise", "dilated", "dense"],
)
def test_within_one_of_litert(case, resolver):
    case = case.but(dtype="int8")
    weights_layout = "IHWO" if case.groups > 1 else "OHWI"
    weights = to_layout(np.maximum(case.hwio.view(np.int8), -127), weights_layout, "HWIO")
    scales = np.linspace(0.5, 1.5, case.out_channels) / (100 * case.terms**0.5)
    parameters = (0.02, -9), (scales, 0), (0.04, 5)
    options = {"padding": "same", "weights_layout": weights_layout}
    options["quantization"] = dwplan.Quantization(*parameters)
    y = dwplan.conv(case.x, weights, case.bias, **case.options | options)
    theirs = litert_conv(case, weights, parameters, resolver)
    assert np.abs(y.astype(int) - theirs).max() <= 1
