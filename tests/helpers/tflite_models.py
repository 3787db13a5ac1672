"""Build .tflite files, and compare dwplan's results with LiteRT's."""

from typing import NamedTuple

import flatbuffers
import numpy as np
import pytest
import tflite

import dwplan
from dwplan.graph.errors import UnsupportedModelError

SAME, VALID = tflite.Padding.SAME, tflite.Padding.VALID


def ints(*values):
    return np.array(values, np.int32)


def weights(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


class Scales(NamedTuple):
    scale: object
    zero_point: object = 0
    axis: int = 0


class Network:
    """A tensor is its index. An array among an operator's inputs becomes a constant."""

    def __init__(self):
        self.tensors, self.calls, self.inputs, self.metadata = [], [], [], {}

    def tensor(self, shape, dtype="float32", data=None, scales=None):
        """A size of -1 is dynamic. An empty shape leaves a result's undeclared."""
        self.tensors.append((tuple(shape), np.dtype(dtype), data, scales))
        return len(self.tensors) - 1

    def constant(self, data, scales=None):
        return self.tensor(data.shape, data.dtype, data, scales)

    def input(self, *shape, **details):
        self.inputs.append(self.tensor(shape, **details))
        return self.inputs[-1]

    def add(
        self,
        operator,
        *inputs,
        shape=(),
        dtype="float32",
        scales=None,
        count=1,
        options=None,
        **fields,
    ):
        """`options` names a table of the schema, or is a custom operator's bytes."""
        indices = [self.constant(x) if isinstance(x, np.ndarray) else x for x in inputs]
        outputs = [self.tensor(shape, dtype, None, scales) for _ in range(count)]
        self.calls.append((operator, indices, outputs, options, fields))
        return outputs[0] if count == 1 else outputs

    def conv(self, x, kernel, shape=(), stride=1, depthwise=False, **fields):
        bias = weights(kernel.shape[3 if depthwise else 0])
        operator, options = "DEPTHWISE_CONV_2D", "DepthwiseConv2D"
        if not depthwise:
            operator, options = "CONV_2D", "Conv2D"
        if kernel.dtype == np.float16:
            kernel = self.add("DEQUANTIZE", kernel, shape=kernel.shape)
        fields = {"StrideH": stride, "StrideW": stride} | fields
        return self.add(operator, x, kernel, bias, shape=shape, options=options, **fields)

    def file(self, *outputs):
        b = flatbuffers.Builder()

        def field(value):
            if isinstance(value, np.ndarray):
                return b.CreateNumpyVector(value)
            if isinstance(value, list):
                b.StartVector(4, len(value), 4)
                for offset in reversed(value):
                    b.PrependUOffsetTRelative(offset)
                return b.EndVector()
            return b.CreateString(value) if isinstance(value, str) else value

        def table(kind, **fields):
            made = {name: field(value) for name, value in fields.items() if value is not None}
            getattr(tflite, f"{kind}Start")(b)
            for name, value in made.items():
                getattr(tflite, f"{kind}Add{name}")(b, value)
            return b.EndObject()

        def buffer(content):
            b.Prep(16, len(content))
            buffers.append(table("Buffer", Data=np.frombuffer(content, np.uint8)))
            return len(buffers) - 1

        def quantization(scale, zero_point, axis):
            scale = np.array(scale, np.float32, ndmin=1)
            zero_point = np.int64(zero_point if np.ndim(zero_point) else [zero_point] * len(scale))
            fields = {"Scale": scale, "ZeroPoint": zero_point, "QuantizedDimension": axis}
            return table("QuantizationParameters", **fields)

        buffers, tensors, codes, operators = [table("Buffer")], [], [], []
        for index, (shape, dtype, data, scales) in enumerate(self.tensors):
            fields = {
                "Name": f"t{index}",
                "Shape": abs(ints(*shape)),
                "ShapeSignature": ints(*shape) if -1 in shape else None,
                "Type": getattr(tflite.TensorType, dtype.name.upper()),
                "Buffer": 0 if data is None else buffer(data.tobytes()),
                "Quantization": scales and quantization(*scales),
            }
            tensors.append(table("Tensor", **fields))
        for index, (operator, inputs, results, options, fields) in enumerate(self.calls):
            code = getattr(tflite.BuiltinOperator, operator, tflite.BuiltinOperator.CUSTOM)
            is_old = index % 2 and code < 127  # writers fill in either field
            names = {"DeprecatedBuiltinCode" if is_old else "BuiltinCode": code}
            names["CustomCode"] = None if operator.isupper() else operator
            names["Version"] = 2 if operator == "BROADCAST_TO" else 1  # it has no first one
            codes.append(table("OperatorCode", **names))
            call = {"OpcodeIndex": index, "Inputs": ints(*inputs), "Outputs": ints(*results)}
            if isinstance(options, bytes):
                call["CustomOptions"] = np.frombuffer(options, np.uint8)
            elif options:
                call["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, f"{options}Options")
                call["BuiltinOptions"] = table(f"{options}Options", **fields)
            operators.append(table("Operator", **call))
        ports = {"Inputs": ints(*self.inputs), "Outputs": ints(*outputs)}
        graph = table("SubGraph", Tensors=tensors, Operators=operators, **ports)
        metadata = [table("Metadata", Name=k, Buffer=buffer(v)) for k, v in self.metadata.items()]
        parts = {"OperatorCodes": codes, "Subgraphs": [graph], "Buffers": buffers}
        b.Finish(table("Model", Version=3, Metadata=metadata, **parts), b"TFL3")
        return bytes(b.Output())


def run_litert(content, feed, kernels="AUTO"):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    resolver = litert.OpResolverType[kernels]
    interpreter = litert.Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    ports = interpreter.get_input_details()
    for port in ports:
        interpreter.resize_tensor_input(port["index"], feed[port["name"]].shape)
    interpreter.allocate_tensors()
    for port in ports:
        interpreter.set_tensor(port["index"], feed[port["name"]])
    interpreter.invoke()
    return {p["name"]: interpreter.get_tensor(p["index"]) for p in interpreter.get_output_details()}


def run_mutants(content, count, feed_for):
    """Each is refused as it loads, or runs. Gives how many ran."""
    rng, ran = np.random.default_rng(0), 0
    for _ in range(count):
        mutant = np.frombuffer(content, np.uint8).copy()
        if rng.random() < 0.5:
            mutant[rng.integers(8, len(mutant), 2)] = rng.integers(0, 256, 2)
        else:
            words = mutant.view(np.int32)
            words[rng.integers(2, len(words))] = rng.choice([-(2**31), -2, -1, 0, 1, 7, 2**31 - 1])
        try:
            model = dwplan.load(mutant.tobytes())
        except ValueError as error:
            assert "is damaged" in str(error) or isinstance(error, UnsupportedModelError)
            continue
        assert list(model.run({port: feed_for(port) for port in model.inputs})) == model.outputs
        ran += 1
    return ran


def assert_agrees(content, shape=None, reference=None):
    """With LiteRT on this file, or on `reference`. Gives the model."""
    model = dwplan.load(content)
    feed = {str(port): 3 * weights(*(shape or port.shape)) for port in model.inputs}
    results, expected = model.run(feed), run_litert(reference or content, feed)
    assert list(results) == list(expected)
    for y, wanted in zip(results.values(), expected.values(), strict=True):
        np.testing.assert_allclose(y, wanted, rtol=1e-5, atol=2e-5, strict=True)
    return model
