"""ONNX Runtime: a one-layer model with its input and output bound to its own buffers."""

from functools import partial

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from benchmarks.engines import Contender, Runner
from benchmarks.layers import Layer
from benchmarks.operands import Array, Operands, inputs_first, make_operands, to_layout, to_nhwc

ort.disable_telemetry_events()


def prepare(layer: Layer, contender: Contender) -> Runner:
    operands = make_operands(layer, contender.dtype, contender.layout)
    options = ort.SessionOptions()
    options.intra_op_num_threads = contender.threads
    model = _build_model(layer, operands, contender.layout).SerializeToString()
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    dtype = operands.x.dtype
    output_shape = to_layout(np.broadcast_to(0, layer.output_shape), contender.layout).shape
    x = ort.OrtValue.ortvalue_from_shape_and_type(operands.x.shape, dtype)
    y = ort.OrtValue.ortvalue_from_shape_and_type(output_shape, dtype)
    x.update_inplace(operands.x)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    run = partial(session.run_with_iobinding, binding)

    def result() -> Array:
        run()
        return to_nhwc(y.numpy(), contender.layout)

    return Runner(run, result)


def _build_model(layer: Layer, operands: Operands, layout: str) -> onnx.ModelProto:
    constants = {"weights": operands.weights, "bias": operands.bias}
    operator, extras = "Conv", {}
    if layer.transposed:
        operator, extras = "ConvTranspose", {"output_padding": layer.output_padding}
        constants["weights"] = inputs_first(operands.weights, layer.groups)
    if scales := operands.scales:
        zero_point = np.array(scales.zero_point, operands.x.dtype)
        constants = {
            "x_scale": np.array(scales.input),
            "x_zero_point": zero_point,
            "weights": operands.weights,
            "weights_scale": scales.weights,
            "weights_zero_point": np.zeros(layer.out_c, np.int8),
            "y_scale": np.array(scales.output),
            "y_zero_point": zero_point,
            "bias": operands.bias,
        }
    source, target = ("x", "y") if layout == "NCHW" else ("x_nchw", "y_nchw")
    nodes = [
        helper.make_node(
            "QLinearConv" if scales else operator,
            [source, *constants],
            [target],
            group=layer.groups,
            kernel_shape=layer.kernel,
            strides=layer.stride,
            dilations=layer.dilation,
            pads=layer.padding[0::2] + layer.padding[1::2],
            **extras,
        )
    ]
    if layout == "NHWC":  # the optimiser folds these into its channels-last operators
        nodes.insert(0, helper.make_node("Transpose", ["x"], [source], perm=[0, 3, 1, 2]))
        nodes.append(helper.make_node("Transpose", [target], ["y"], perm=[0, 2, 3, 1]))

    element = helper.np_dtype_to_tensor_dtype(operands.x.dtype)
    graph = helper.make_graph(
        nodes,
        layer.name,
        [helper.make_tensor_value_info("x", element, operands.x.shape)],
        [helper.make_tensor_value_info("y", element, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
