"""Turn an ONNX file into a `Graph`, or name everything in it that is not supported."""

from __future__ import annotations

import graphlib
import inspect
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, Literal, TypeAlias, get_args, get_origin, get_type_hints

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import TensorProto, checker, helper, numpy_helper

from dwplan.onnx.errors import UnsupportedModelError, blaming
from dwplan.onnx.graph import Graph, Node, Port
from dwplan.onnx.operators import OPERATORS
from dwplan.spec.arguments import Array

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto

_OLDEST_OPSET = 9
_DEFAULT_DOMAINS = ("", "ai.onnx")
_INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
_TYPES = {getattr(TensorProto, name) for name in ("FLOAT16", "FLOAT", "DOUBLE", "BOOL", *_INTEGERS)}


def read_graph(source: Source) -> Graph:
    is_path = isinstance(source, (str, os.PathLike))
    if not is_path and not isinstance(source, (bytes, bytearray, memoryview, onnx.ModelProto)):
        raise TypeError(f"a model is a path, bytes or a ModelProto, not {type(source).__name__}")
    title = os.fspath(source) if isinstance(source, (str, os.PathLike)) else "the model"
    try:
        model = _parse(source)
        opset = _opset(model)
        if missing := sorted(set(_unsupported(model.graph, opset))):
            raise UnsupportedModelError(f"dwplan lacks what {title} needs: {'; '.join(missing)}")
        return _convert(model, opset)
    except UnsupportedModelError:
        raise
    except (DecodeError, checker.ValidationError, ValueError) as error:
        raise ValueError(f"{title} is damaged, or is not an ONNX model: {error}") from error


def _parse(source: Source) -> onnx.ModelProto:
    if isinstance(source, (str, os.PathLike)):
        return onnx.load(source, format="protobuf")
    if isinstance(source, onnx.ModelProto):
        return source
    return onnx.load_model_from_string(bytes(source))


def _opset(model: onnx.ModelProto) -> int | None:
    if not model.graph.output or not model.opset_import:
        raise ValueError("it has no outputs, or names no opset")
    return next((o.version for o in model.opset_import if o.domain in _DEFAULT_DOMAINS), None)


def _unsupported(graph: onnx.GraphProto, opset: int | None) -> Iterator[str]:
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
    used = _used_names(graph)
    for node in graph.node:
        yield from _unsupported_in_node(node, ranks, used)
        types.update(a.t.data_type for a in node.attribute)
        types.update(a.i for a in node.attribute if node.op_type == "Cast" and a.name == "to")
    names = {code: name.lower() for name, code in TensorProto.DataType.items()}
    for code in types - _TYPES - {TensorProto.UNDEFINED}:
        yield f"data type {names.get(code, code)}"


def _used_names(graph: onnx.GraphProto) -> set[str]:
    read = {name for node in graph.node for name in node.input if name}
    return read | {port.name for port in graph.output}


def _unsupported_in_node(
    node: onnx.NodeProto, ranks: Mapping[str, int], used: set[str]
) -> Iterator[str]:
    op = node.op_type
    supported = "Resize" if op == "Upsample" else op
    if node.domain not in _DEFAULT_DOMAINS:
        yield f"operator {node.domain}.{op}"
        return
    if supported not in OPERATORS or op == "Layer":
        yield f"operator {op}"
        return
    for attribute in node.attribute:
        choices = _attribute_choices(supported).get(attribute.name)
        if choices is None:
            yield f"{op} attribute {attribute.name}"
        elif choices and (value := _attribute_value(attribute)) not in choices:
            yield f"{op} with {attribute.name}={value!r}"
    if op == "Conv":
        kernel_rank = max((len(a.ints) for a in node.attribute if a.name != "pads"), default=0)
        if max([kernel_rank, *(ranks.get(name, 0) - 2 for name in node.input)]) > 2:
            yield "Conv with more than 2 spatial axes"
    if op == "AveragePool":  # ONNX's tests and ONNX Runtime divide the last window differently
        settings = {a.name: max([a.i, *(step - 1 for step in a.ints)]) for a in node.attribute}
        if all(map(settings.get, ("dilations", "ceil_mode", "count_include_pad"))):
            yield "AveragePool with dilations, ceil_mode and count_include_pad all at once"
    if op == "BatchNormalization" and any(node.output[1:]):
        yield "BatchNormalization with the outputs of training"
    elif op != "Split" and not used.isdisjoint(node.output[1:]):
        yield f"the second output of {op}"


@cache
def _attribute_choices(op: str) -> dict[str, tuple[Any, ...]]:
    """The attributes that an operator takes, with their values where only some are supported."""
    function = OPERATORS[op].signature or OPERATORS[op].function
    hints = get_type_hints(function)
    return {
        name: get_args(hints[name]) if get_origin(hints.get(name)) is Literal else ()
        for name in inspect.signature(function).parameters
    }


def _convert(model: onnx.ModelProto, opset: int | None) -> Graph:
    context = checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset or 0}
    used = _used_names(model.graph)
    nodes = []
    for proto in model.graph.node:
        node = onnx.NodeProto()
        node.CopyFrom(proto)
        node.domain = ""  # the checker does not know its other name
        checker.check_node(node, context)
        if not used.isdisjoint(node.output):
            nodes.append(_modernise(_node(node), opset or 0))
    constants = {tensor.name: _array(tensor) for tensor in model.graph.initializer}
    inputs = tuple(_port(port) for port in model.graph.input if port.name not in constants)
    sources = [*constants, *inputs, *(name for node in nodes for name in node.outputs if name)]
    if len(set(sources)) < len(sources):
        raise ValueError("two of its tensors have one name")
    if undefined := used.difference(sources):
        raise ValueError(f"nothing makes the tensors {sorted(undefined, key=str)}")
    graph = Graph((), constants, inputs, tuple(map(_port, model.graph.output)))
    return graph.with_nodes(_in_order(nodes))


def _node(proto: onnx.NodeProto) -> Node:
    attributes = {attribute.name: _attribute_value(attribute) for attribute in proto.attribute}
    outputs = proto.output if proto.op_type == "Split" else proto.output[:1]
    return Node(proto.op_type, tuple(proto.input), tuple(outputs), attributes)


def _modernise(node: Node, opset: int) -> Node:
    """Spell out what an old opset meant, so that nothing later needs to know the opset."""
    implied: dict[str, Any] = {}
    if node.op == "Upsample" or (node.op == "Resize" and opset < 11):
        node = replace(node, op="Resize", inputs=(node.inputs[0], "", node.inputs[1]))
        implied = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "legacy"}
    elif node.op == "Softmax" and opset < 13:
        implied = {"axis": 1, "spans_later_axes": True}
    elif node.op == "Split":
        implied = {"num_outputs": len(node.outputs)}
    return replace(node, attributes={**implied, **node.attributes})


def _in_order(nodes: list[Node]) -> list[Node]:
    """The file's order if it is valid, since it tends to use each tensor while that is cached."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    needs = {i: [makers[name] for name in n.inputs if name in makers] for i, n in enumerate(nodes)}
    if all(earlier < index for index in needs for earlier in needs[index]):
        return nodes
    return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]


def _attribute_value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto):
        return _array(value)
    return value.decode() if isinstance(value, bytes) else value


def _array(tensor: TensorProto) -> Array:
    if tensor.data_location == TensorProto.EXTERNAL:
        raise UnsupportedModelError(f"{tensor.name!r} is in another file: load the model by path")
    with blaming(f"tensor {tensor.name!r}"):
        return numpy_helper.to_array(tensor)


def _port(proto: onnx.ValueInfoProto) -> Port:
    declared = proto.type.tensor_type
    port = Port(proto.name)
    port.dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type or TensorProto.FLOAT)
    sizes = (d.dim_value if d.dim_value > 0 else d.dim_param or "?" for d in declared.shape.dim)
    port.shape = tuple(sizes) if declared.HasField("shape") else None
    return port
