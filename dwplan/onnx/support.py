"""Name everything in an ONNX graph that dwplan lacks, before any of it is translated."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx
from onnx import TensorProto

from dwplan.onnx import faults
from dwplan.onnx.nodes import CONTROL_FLOW, Call, live_calls
from dwplan.onnx.operators import OPERATORS
from dwplan.onnx.opsets import RENAMED, RETIRED
from dwplan.onnx.signatures import signature_of
from dwplan.onnx.tensors import attribute_value

_OLDEST_OPSET = 7
_UNSET = onnx.AttributeProto()
_INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
_TYPES = {getattr(TensorProto, name) for name in ("FLOAT16", "FLOAT", "DOUBLE", "BOOL", *_INTEGERS)}


def unsupported(
    graph: onnx.GraphProto, calls: Sequence[Call], used: set[str], opset: int | None
) -> Iterator[str]:
    """`calls` and `used` are what `live_calls` gives."""
    newest = onnx.defs.onnx_opset_version()
    if opset is not None and not _OLDEST_OPSET <= opset <= newest:
        yield f"opset {opset} ({_OLDEST_OPSET} to {newest} are supported)"
    types = set()
    for port in (*graph.input, *graph.output):
        kind = port.type.WhichOneof("value")
        if kind == "tensor_type":
            types.add(port.type.tensor_type.elem_type)
        elif kind:
            yield f"{kind.replace('_', ' ')} for {port.name!r}"
    yield from unsupported_types(types)
    yield from _unsupported_inside(graph, calls, used, min(max(opset or 0, 1), newest))


def unsupported_types(codes: set[int]) -> Iterator[str]:
    for code in codes - _TYPES - {TensorProto.UNDEFINED}:
        names = {code: name.lower() for name, code in TensorProto.DataType.items()}
        yield f"data type {names.get(code, code)}"


def gaps(call: Call, used: set[str]) -> Iterator[str]:
    """Why dwplan's own translation cannot serve a node, which is then left to onnx's reference."""
    op, outputs, attributes = call.operator, call.outputs, call.attributes
    if (translated := RENAMED.get(op, op)) not in OPERATORS:
        yield f"operator {op}"
        return
    signature = signature_of(translated)
    for name, attribute in attributes.items():
        if name not in signature.types:
            if (op, name) not in RETIRED:
                yield f"{op} attribute {name}"
        elif name in signature.choices and attribute.type in signature.types[name]:
            value = attribute_value(attribute, None)
            if value not in signature.choices[name]:
                yield f"{op} with {name}={value!r}"
    if len(outputs) > 1 and not signature.gives_all_outputs:
        is_training = op == "BatchNormalization" and any(outputs[1:])
        if is_training or not used.isdisjoint(outputs[1:]):
            yield f"the second output of {op}"


def _unsupported_inside(
    graph: onnx.GraphProto, calls: Sequence[Call], used: set[str], opset: int
) -> Iterator[str]:
    if graph.sparse_initializer:
        yield "sparse initializers"
    types = {tensor.data_type for tensor in graph.initializer if tensor.name in used}
    for call in calls:
        op, attributes = call.operator, call.attributes
        if op in CONTROL_FLOW:
            if op == "Scan" and opset < 9:
                yield "Scan of opset 8"
            for body in call.bodies:
                yield from _unsupported_inside(body, *live_calls(body), opset)
        elif any(gaps(call, used)):
            yield from unsupported_by_the_reference(call, opset)
        if op in ("Cast", "Constant", "ConstantOfShape"):
            types.update([a.i if name == "to" else a.t.data_type for name, a in attributes.items()])
        elif op == "AveragePool":  # ONNX's tests and ONNX Runtime disagree on its last window
            is_dilated = max(attributes.get("dilations", _UNSET).ints, default=1) > 1
            flags = [attributes.get(name, _UNSET).i for name in ("ceil_mode", "count_include_pad")]
            if is_dilated and all(flags):
                yield "AveragePool with dilations, ceil_mode and count_include_pad all at once"
        elif op == "BatchNormalization" and "spatial" in attributes and not attributes["spatial"].i:
            yield "BatchNormalization with spatial=0"
    yield from unsupported_types(types)


def unsupported_by_the_reference(call: Call, opset: int) -> Iterator[str]:
    op = call.operator
    # Optional values are lists in the reference, and it runs bodies without the repairs.
    if not isinstance(op, str) or not onnx.defs.has(op, opset) or "Optional" in op or call.bodies:
        yield f"operator {op}"
        return
    known = onnx.defs.get_schema(op, opset).attributes
    yield from (f"{op} attribute {name}" for name in call.attributes if name not in known)
    yield from faults.refusals(call, opset)
