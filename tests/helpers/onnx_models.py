"""Small ONNX models for tests, and ONNX's reference evaluator to check them against."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

from onnx import helper, parser  # noqa: E402
from onnx.reference import ReferenceEvaluator  # noqa: E402

from dwplan.onnx import load  # noqa: E402


def random(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def parse(text, **constants):
    """A model from ONNX's own notation, without the header and the graph's name."""
    model = parser.parse_model('<ir_version: 9, opset_import: ["": 19]> g ' + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in constants.items())
    return model


def assert_close(result, expected, tolerance=1e-4):
    """To within `tolerance` of the largest expected value."""
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    limit = tolerance * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(result, expected, rtol=0, atol=limit)


class Builder:
    """`net.Relu(net.conv("x", 3, 8))` adds nodes. An array as an input becomes a constant."""

    def __init__(self, shape=("n", "c", "h", "w"), opset=18, dtype=np.float32):
        self.shape, self.opset, self.dtype = shape, opset, np.dtype(dtype)
        self.nodes, self.constants = [], []

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attributes):
            names = [f"{op}{len(self.nodes)}.{index}" for index in range(outputs)]
            inputs = [value if isinstance(value, str) else self.store(value) for value in inputs]
            self.nodes.append(helper.make_node(op, inputs, names, **attributes))
            return names if outputs > 1 else names[0]

        return add

    def store(self, value):
        value = np.asarray(value)
        value = value.astype(self.dtype if value.dtype == np.float64 else value.dtype)
        self.constants.append(onnx.numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def values(self, *shape):
        return random(*shape, seed=len(self.constants), dtype=np.float64)

    def conv(self, x, c_in, c_out, kernel=1, group=1, **attributes):
        kernel = [kernel] * (len(self.shape) - 2)
        weights = self.values(c_out, c_in // group, *kernel)
        if "auto_pad" not in attributes:
            attributes.setdefault("pads", [size // 2 for size in kernel] * 2)
        weights /= weights[0].size ** 0.5
        return self.Conv(x, weights, self.values(c_out), group=group, **attributes)

    def model(self, *outputs):
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        graph = helper.make_graph(
            self.nodes,
            "test",
            [helper.make_tensor_value_info("x", element, self.shape)],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            self.constants,
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)

    def check(self, x, *outputs, tolerance=1e-4, n_threads=None):
        """Compare dwplan with the reference evaluator, and return what dwplan's steps were."""
        proto = self.model(*outputs)
        model = load(proto, n_threads)
        results = model.run(x)
        expected = ReferenceEvaluator(proto).run(None, {"x": x})
        for name, wanted in zip(outputs, expected, strict=True):
            assert_close(results[name], np.asarray(wanted), tolerance)
        return model.describe(x.shape)


def small_classifier(shape=("n", 3, "h", "w")):
    net = Builder(shape)
    y = net.Relu(net.conv("x", 3, 16, 3, strides=[2, 2]))
    y = net.Add(y, net.conv(net.Relu(net.conv(y, 16, 16, 3, group=16)), 16, 16))
    y = net.Flatten(net.GlobalAveragePool(net.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2])))
    net.nodes.append(helper.make_node("Softmax", [net.MatMul(y, net.values(16, 5))], ["y"]))
    return net.model("y")
