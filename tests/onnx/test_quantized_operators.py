"""The QLinear operators and dynamic quantization, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import helper, load, random
from quantized_models import QuantizedBuilder, X, compiled_steps

onnxruntime = pytest.importorskip("onnxruntime")

OWN, RESULT = (np.float32(0.03), np.uint8(131)), (np.float32(0.021), np.uint8(100))
MICROSOFT = {"domain": "com.microsoft"}


def compared(net, y, x=X, error=0):
    proto = net.model(y)
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    [expected] = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": x})
    model = load(proto)
    result = model.run(x)[y]
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(result.astype(float), expected, rtol=0, atol=error)
    return model


def weights(net, *shape, count):
    """In uint8, whose products ONNX Runtime does not saturate on any CPU."""
    zero_points = np.full(count, 125, np.uint8)
    return net.integers(*shape, dtype=np.uint8), net.scales(count) * np.float32(1.1), zero_points


def conv(net, q):
    bias, window = np.arange(-900, 900, 300, np.int32), {"strides": [2, 1], "pads": [1, 0, 1, 2]}
    filters = weights(net, 6, 4, 3, 3, count=6)
    return net.QLinearConv(q, *OWN, *filters, *RESULT, bias, group=2, **window)


def gemm(net, q, result=RESULT, **attributes):
    shape, bias = (5, 10) if attributes.get("transB") else (10, 5), np.int32([9, -900, 0, 5, 700])
    rows, matrix = net.Reshape(q, [-1, 10]), weights(net, *shape, count=5)
    return net.QGemm(rows, *OWN, *matrix, bias, *result, **attributes, **MICROSOFT)


def other(net):
    return net.QuantizeLinear(net.Neg("x"), *RESULT), *RESULT


EXACT = {
    "conv": conv,
    "conv 1-D": lambda net, q: net.QLinearConv(
        net.Reshape(q, [2, 8, 90]), *OWN, *weights(net, 4, 8, 3, count=4), *RESULT
    ),
    "matmul": lambda net, q: net.QLinearMatMul(q, *OWN, *weights(net, 10, 7, count=7), *RESULT),
    "gemm": gemm,
    "gemm transposed": lambda net, q: gemm(net, q, transB=1),
    "concat": lambda net, q: net.QLinearConcat(*OWN, q, *OWN, *other(net), axis=1, **MICROSOFT),
    "leaky": lambda net, q: net.QLinearLeakyRelu(q, *OWN, *RESULT, alpha=0.1, **MICROSOFT),
    "resize": lambda net, q: net.Resize(q, "", [1.0, 1, 2, 2], mode="linear"),
    "resize int8": lambda net, q: net.Resize(
        net.QuantizeLinear("x", OWN[0], np.int8(3)), "", [1.0, 1, 2, 2], mode="linear"
    ),
    "resize to itself": lambda net, q: net.Resize(q, "", np.ones(4), mode="linear"),
}
WITHIN_A_STEP = {
    "gemm scaled": lambda net, q: gemm(net, q, alpha=0.7),
    "add": lambda net, q: net.QLinearAdd(q, *OWN, *other(net), *RESULT, **MICROSOFT),
    "multiply": lambda net, q: net.QLinearMul(q, *OWN, *other(net), *RESULT, **MICROSOFT),
    "add a constant": lambda net, q: net.QLinearAdd(
        q, *OWN, net.integers(8, 1, 1, dtype=np.uint8), *RESULT, *RESULT, **MICROSOFT
    ),
    "sigmoid": lambda net, q: net.QLinearSigmoid(q, OWN[0], "", *RESULT, **MICROSOFT),
    "mean": lambda net, q: net.QLinearGlobalAveragePool(q, *OWN, *RESULT, **MICROSOFT),
    "mean, channels last": lambda net, q: net.QLinearGlobalAveragePool(
        q, *OWN, *RESULT, channels_last=1, **MICROSOFT
    ),
    "pool": lambda net, q: net.QLinearAveragePool(
        q, *OWN, *RESULT, kernel_shape=[3, 2], pads=[1, 0, 1, 1], **MICROSOFT
    ),
    "softmax": lambda net, q: net.QLinearSoftmax(
        q, *OWN, np.float32(1 / 256), np.uint8(0), axis=1, opset=13, **MICROSOFT
    ),
    "old softmax": lambda net, q: net.QLinearSoftmax(
        q, *OWN, np.float32(1 / 256), np.uint8(0), axis=2, opset=11, **MICROSOFT
    ),
}


@pytest.mark.parametrize("name", EXACT | WITHIN_A_STEP)
def test_operators(name):
    net = QuantizedBuilder()
    y = (EXACT | WITHIN_A_STEP)[name](net, net.QuantizeLinear("x", *OWN))
    steps = compiled_steps(compared(net, y, error=name in WITHIN_A_STEP), X.shape)
    assert ("dequantize" in steps) == ("softmax" in name or name == "resize int8")


def test_where():
    net = QuantizedBuilder()
    q = net.QuantizeLinear("x", *OWN)
    compared(net, net.QLinearWhere(net.Less("x", 0.5), q, *OWN, *other(net), *OWN, **MICROSOFT))


def test_a_gemm_may_give_floats():
    net = QuantizedBuilder()
    compared(net, gemm(net, net.QuantizeLinear("x", *OWN), result=()), error=1e-5)


def products(net, kind, q, zero):
    if kind == "conv":
        integers = net.integers(6, 8, 3, 3, dtype=np.uint8)
        return net.ConvInteger(q, integers, zero, np.uint8(120), pads=[1] * 4)
    integers, _, zero_points = weights(net, 10, 7, count=7)
    return net.MatMulInteger(q, integers, zero, zero_points)


@pytest.mark.parametrize("kind", ["conv", "matmul"])
@pytest.mark.parametrize("x", [X, np.abs(X), -np.abs(X), 0 * X], ids=["any", "+", "-", "zeros"])
def test_dynamic_quantization_is_compiled(kind, x):
    net = QuantizedBuilder()
    q, scale, zero = net.DynamicQuantizeLinear("x", outputs=3)
    y = net.Mul(net.Cast(products(net, kind, q, zero), to=1), net.Mul(scale, 0.003))
    model = compared(net, net.Add(y, 0.37), x)
    assert compiled_steps(model, x.shape)
    assert not model.keeps_images_apart(x.shape)


def test_sums_beyond_float32_are_exact():
    net = QuantizedBuilder(("n", 3001))
    q, _, zero = net.DynamicQuantizeLinear("x", outputs=3)
    y = net.MatMulInteger(q, net.integers(3001, 9, dtype=np.uint8) | 128, zero)
    x = 5 + random(3, 3001).clip(-1, 1)
    assert compared(net, y, x).run(x)[y].min() > 2**26
