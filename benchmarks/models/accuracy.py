"""Whether an 8-bit model's results are as close to its own runtime's as rounding allows.

Two correct kernels round a few values differently, and each such step spreads through the later
layers. So the yardstick is the distance between that runtime's own optimised and plain kernels.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx.helper import make_node
from onnx.numpy_helper import from_array, to_array

from benchmarks.models.engines import Run, on_dwplan, on_litert, on_onnxruntime
from benchmarks.models.published import Feed
from benchmarks.models.rewriting import attributes_of, with_nodes_rewritten

MOST_RATIO = 2
_FLOAT_ROUNDING = 1e-6  # the least yardstick, for a runtime whose two kinds of kernel agree

Outputs = list[np.ndarray]  # each holds one output for all the inputs


class Agreement(NamedTuple):
    """Distances, as `_distance` measures them."""

    from_optimised: float
    from_plain: float
    between: float

    @property
    def ratio(self) -> float:
        ours = np.maximum(self.from_optimised, self.from_plain)
        return float(ours / max(self.between, _FLOAT_ROUNDING))


def agreement(path: Path, feeds: Sequence[Feed]) -> Agreement:
    kernels = _of_litert(path) if path.suffix == ".tflite" else _of_onnxruntime(path)
    optimised, plain = (outputs_of(run, feeds) for run in kernels)
    ours = outputs_of(on_dwplan(path, 1, None), feeds)
    return Agreement(
        _distance(ours, optimised), _distance(ours, plain), _distance(optimised, plain)
    )


def outputs_of(run: Run, feeds: Sequence[Feed]) -> Outputs:
    return [np.stack(each) for each in zip(*map(run, feeds), strict=True)]


def _distance(outputs: Outputs, expected: Outputs) -> float:
    """The mean difference as a share of each output's range, or the share of labels that differ."""
    distances = []
    for y, wanted in zip(outputs, expected, strict=True):
        if y.shape != wanted.shape or y.dtype != wanted.dtype:
            return np.inf
        if y.dtype.kind == "i" and y.itemsize > 1:
            distances.append(np.mean(y != wanted))
        else:
            real = wanted.astype(np.float64)
            distances.append(np.mean(abs(y - real)) / (np.ptp(real) or 1))
    return float(np.mean(distances))


def _of_litert(path: Path) -> tuple[Run, Run]:
    return on_litert(path, 1, None), on_litert(path, 1, None, kernels="BUILTIN_REF")


def _of_onnxruntime(path: Path) -> tuple[Run, Run]:
    import onnxruntime

    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    in_float = with_nodes_rewritten(onnx.load(path), _in_float)
    return (
        on_onnxruntime(_unsigned(onnx.load(path)).SerializeToString(), 1, None),
        on_onnxruntime(in_float.SerializeToString(), 1, None, plain),
    )


def _unsigned(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same model in uint8, with 128 added to int8 weights and zero points.

    Without VNNI, the kernels for int8 weights saturate, and the yardstick would be far too long.
    """
    model.graph.ClearField("value_info")
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.INT8:
            tensor.CopyFrom(from_array(to_array(tensor).view(np.uint8) ^ 128, tensor.name))
    return model


def _in_float(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """A QLinear operator as its definition has it, since ONNX Runtime has no plain kernel of it."""
    kind, inputs, [y, *_] = node.op_type.removeprefix("QLinear"), list(node.input), node.output
    if kind == node.op_type and kind != "QGemm":
        yield node
        return
    bias = ""
    if kind == "Concat":
        result, inputs = inputs[:2], inputs[2:]
    elif kind == "QGemm":
        kind, bias, result, inputs = "Gemm", inputs[6], inputs[7:], inputs[:6]
    elif kind == "Conv":
        bias, result, inputs = "".join(inputs[8:]), inputs[6:8], inputs[:6]
    else:
        result, inputs = inputs[-2:], inputs[:-2]
    attributes = {
        k: v for k, v in attributes_of(node).items() if k not in ("channels_last", "opset")
    }
    outputs_axis = 0 if kind == "Conv" or attributes.get("transB") else -1  # of the weights
    operands = [inputs[first : first + 3] for first in range(0, len(inputs), 3)]
    if bias:
        yield make_node("Mul", [inputs[1], inputs[4]], [f"{y}/bias scale"])
        operands.append([bias, f"{y}/bias scale"])
    names = [f"{y}/operand {index}" for index in range(len(operands))]
    for operand, name in zip(operands, names, strict=True):
        yield make_node("DequantizeLinear", operand, [name], axis=outputs_axis)
    yield make_node(kind, names, [f"{y}/real"], **attributes)
    yield make_node("QuantizeLinear", [f"{y}/real", *result], [y])
