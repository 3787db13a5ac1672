"""Build quantized .tflite files."""

import numpy as np
from tflite_models import Network, Scales, ints, weights

STRIDES = {"StrideH": 1, "StrideW": 1}
RELU6 = {"FusedActivationFunction": 3}


def stored(shape, dtype):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


def scales(scale, zero_point, dtype):
    """`zero_point` is that of uint8."""
    return Scales(scale, zero_point + np.iinfo(dtype).min)


def layer_operands(net, x, shape, axis=0):
    """Weights and a bias. uint8 has one scale and a zero point, and int8 a scale per channel."""
    _, dtype, _, (input_scale, *_) = net.tensors[x]
    scale = 0.02 / np.sqrt(np.prod(shape) / shape[axis])
    if dtype == np.uint8:
        kernel = net.constant(stored(shape, dtype), Scales(scale, 119))
    else:
        scale *= np.linspace(0.5, 1.5, shape[axis])
        kernel = net.constant(stored(shape, dtype).clip(-127), Scales(scale, 0, axis))
    bias = np.int32(3000 * weights(shape[axis]))
    return kernel, net.constant(bias, Scales(input_scale * scale))


def conv(net, x, kernel_shape, result, depthwise=False, **details):
    operator, options, axis = "CONV_2D", "Conv2D", 0
    if depthwise:
        operator, options, axis = "DEPTHWISE_CONV_2D", "DepthwiseConv2D", 3
    details = {"dtype": net.tensors[x][1], "scales": result, "options": options} | STRIDES | details
    return net.add(operator, x, *layer_operands(net, x, kernel_shape, axis), **details)


def network(dtype, size=16):
    """An inverted residual block and a classifier. Its ports are uint8, as converters can make."""
    net, image = Network(), (1, size, size)
    x = net.input(*image, 3, dtype="uint8", scales=Scales(0.008, 127))
    x = net.add("QUANTIZE", x, shape=(*image, 3), dtype=dtype, scales=scales(0.008, 127, dtype))
    clamped, signed = scales(6 / 255, 0, dtype), scales(0.07, 120, dtype)
    x = conv(net, x, (8, 3, 3, 3), scales(0.03, 131, dtype), shape=(*image, 8))
    y = conv(net, x, (24, 1, 1, 8), clamped, shape=(*image, 24), **RELU6)
    y = conv(net, y, (1, 3, 3, 24), clamped, True, shape=(*image, 24), DepthMultiplier=1, **RELU6)
    y = conv(net, y, (8, 1, 1, 24), signed, shape=(*image, 8))
    y = net.add("ADD", x, y, shape=(*image, 8), dtype=dtype, scales=scales(0.09, 125, dtype))
    mean = {"shape": (1, 8), "dtype": dtype, "scales": signed}
    z = net.add("MEAN", y, ints(1, 2), options="Reducer", **mean)
    z = net.add(
        "FULLY_CONNECTED", z, *layer_operands(net, z, (8, 8)), options="FullyConnected", **mean
    )
    return net.file(
        y, net.add("QUANTIZE", z, shape=(1, 8), dtype="uint8", scales=Scales(0.07, 120))
    )
