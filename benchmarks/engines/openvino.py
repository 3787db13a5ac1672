"""OpenVINO: a one-layer model in float32, reading and writing its own buffers."""

from functools import cache, partial

import openvino as ov
import openvino.opset13 as ops
from openvino.preprocess import PrePostProcessor

from benchmarks.engines import Contender, Runner
from benchmarks.layers import Layer
from benchmarks.operands import Array, Operands, inputs_first, make_operands, to_nhwc

_core = cache(ov.Core)


def prepare(layer: Layer, contender: Contender) -> Runner:
    operands = make_operands(layer, contender.dtype, contender.layout)
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # the default is bfloat16 where the CPU has it
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": contender.threads,
    }
    model = _build_model(layer, operands, contender.layout)
    request = _core().compile_model(model, "CPU", settings).create_infer_request()
    request.get_input_tensor().data[...] = operands.x
    run = partial(request.infer, share_inputs=True, share_outputs=True)

    def result() -> Array:
        return to_nhwc(run()[0], contender.layout)

    return Runner(run, result)


def _build_model(layer: Layer, operands: Operands, layout: str) -> ov.Model:
    x = ops.parameter([layer.n, layer.c, layer.h, layer.w], ov.Type.f32)
    geometry = layer.stride, layer.padding[0::2], layer.padding[1::2], layer.dilation
    if layer.transposed:
        y = _transposed(x, layer, inputs_first(operands.weights, layer.groups))
    elif layer.groups == 1:
        y = ops.convolution(x, operands.weights, *geometry)
    else:
        grouped = operands.weights.reshape(layer.groups, -1, *layer.weights_shape[1:])
        y = ops.group_convolution(x, grouped, *geometry)
    model = ov.Model([ops.add(y, operands.bias.reshape(1, -1, 1, 1))], [x])

    processor = PrePostProcessor(model)
    for port in processor.input(), processor.output():
        port.model().set_layout(ov.Layout("NCHW"))
        port.tensor().set_layout(ov.Layout(layout))
    return processor.build()


def _transposed(x: ov.Node, layer: Layer, weights: Array) -> ov.Node:
    geometry = {
        "strides": layer.stride,
        "pads_begin": layer.padding[0::2],
        "pads_end": layer.padding[1::2],
        "dilations": layer.dilation,
        "output_padding": layer.output_padding,
    }
    if layer.groups == 1:
        return ops.convolution_backprop_data(x, weights, **geometry)
    grouped = weights.reshape(layer.groups, -1, *weights.shape[1:])
    return ops.group_convolution_backprop_data(x, grouped, **geometry)
