"""Name everything in an ONNX graph that dwplan lacks, before any of it is translated."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import onnx
from onnx import TensorProto

from dwplan.onnx.nodes import Call
from dwplan.onnx.operators import OPERATORS
from dwplan.onnx.signatures import signature_of
from dwplan.onnx.tensors import attribute_value

_OLDEST_OPSET = 9
_INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
_TYPES = {getattr(TensorProto, name) for name in ("FLOAT16", "FLOAT", "DOUBLE", "BOOL", *_INTEGERS)}


def unsupported(
    graph: onnx.GraphProto, calls: Sequence[Call], used: set[str], opset: int | None
) -> Iterator[str]:
    """`used` are the tensors that anything reads."""
    newest = onnx.defs.onnx_opset_version()
    if opset is not None and not _OLDEST_OPSET <= opset <= newest:
        yield f"opset {opset} ({_OLDEST_OPSET} to {newest} are supported)"
    if graph.sparse_initializer:
        yield "sparse initializers"
    ranks = {tensor.name: len(tensor.dims) for tensor in graph.initializer}
    types = {tensor.data_type for tensor in graph.initializer}
    for port in (*graph.input, *graph.output):
        kind = port.type.WhichOneof("value")
        if kind == "tensor_type":
            types.add(port.type.tensor_type.elem_type)
            ranks.setdefault(port.name, len(port.type.tensor_type.shape.dim))
        elif kind:
            yield f"{kind.replace('_', ' ')} for {port.name!r}"
    for call in calls:
        yield from _unsupported_in_call(call, ranks, used)
        if call.operator in ("Cast", "Constant", "ConstantOfShape"):
            types.update(
                [a.i if name == "to" else a.t.data_type for name, a in call.attributes.items()]
            )
    for code in types - _TYPES - {TensorProto.UNDEFINED}:
        names = {code: name.lower() for name, code in TensorProto.DataType.items()}
        yield f"data type {names.get(code, code)}"


def _unsupported_in_call(call: Call, ranks: Mapping[str, int], used: set[str]) -> Iterator[str]:
    op, inputs, outputs, attributes = call
    supported = "Resize" if op == "Upsample" else op
    if supported not in OPERATORS:
        yield f"operator {op}"
        return
    signature = signature_of(supported)
    for name, attribute in attributes.items():
        if name not in signature.types:
            yield f"{op} attribute {name}"
        elif name in signature.choices and attribute.type in signature.types[name]:
            value = attribute_value(attribute, None)
            yield from [f"{op} with {name}={value!r}"] * (value not in signature.choices[name])
    if op in ("Conv", "ConvTranspose"):
        kernel_rank = len(attributes["kernel_shape"].ints) if "kernel_shape" in attributes else 0
        if max([kernel_rank, *[ranks.get(name, 0) - 2 for name in inputs]]) > 2:
            yield f"{op} with more than 2 spatial axes"
    if op == "AveragePool":  # ONNX's tests and ONNX Runtime divide the last window differently
        settings = {
            name: max([a.i, *(step - 1 for step in a.ints)]) for name, a in attributes.items()
        }
        if all(map(settings.get, ("dilations", "ceil_mode", "count_include_pad"))):
            yield "AveragePool with dilations, ceil_mode and count_include_pad all at once"
    if op == "BatchNormalization" and any(outputs[1:]):
        yield "BatchNormalization with the outputs of training"
    elif op != "Split" and not used.isdisjoint(outputs[1:]):
        yield f"the second output of {op}"
