"""Turn an ONNX file into a `Model`."""

from __future__ import annotations

import graphlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import TensorProto, helper

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.errors import UnsupportedModelError, blaming
from dwplan.graph.model import Model, compile_graph
from dwplan.graph.ops.op import Type, Value
from dwplan.graph.values import Port
from dwplan.onnx.operators import OPERATORS
from dwplan.onnx.signatures import signature_of
from dwplan.onnx.support import DEFAULT_DOMAINS, unsupported, used_names
from dwplan.onnx.tensors import attribute_value, read_tensor
from dwplan.spec import arguments

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto


def load(source: Source, n_threads: int | None = None) -> Model:
    """Load a float convolutional network, of ONNX opset 9 or later.

    Parameters
    ----------
    source : path, bytes or onnx.ModelProto
        Only a path can bring weights that are stored in other files.
    n_threads : int, optional
        The most threads that a run may use. By default, it chooses as a plan does.

    Returns
    -------
    Model

    Raises
    ------
    UnsupportedModelError
        Naming every operator, attribute and type in the model that dwplan lacks.
    ValueError
        If the file is damaged.
    FileNotFoundError
        Naming the model, or the file of its weights, that is missing.

    Examples
    --------
    >>> import onnx.parser, dwplan.onnx
    >>> text = '<opset_import: ["": 17]> g (float[n, 3] x) => (float[n, 3] y) { y = Relu(x) }'
    >>> dwplan.onnx.load(onnx.parser.parse_model(text))
    Model(inputs=['x'], outputs=['y'])
    """
    n_threads = arguments.thread_count(n_threads)
    path = Path(source) if isinstance(source, (str, os.PathLike)) else None
    title = path or "the model"
    try:
        model = _parse(path.read_bytes() if path else source)
        opset = _opset(model)
        if missing := sorted(set(unsupported(model.graph, opset))):
            raise UnsupportedModelError(f"dwplan lacks what {title} needs: {'; '.join(missing)}")
        with np.errstate(all="ignore"):
            return _convert(model, opset or 0, path, n_threads)
    except UnsupportedModelError:
        raise
    except (DecodeError, ValueError) as error:
        raise ValueError(f"{title} is damaged, or is not an ONNX model: {error}") from error


def _parse(source: Source) -> onnx.ModelProto:
    if isinstance(source, (bytes, bytearray, memoryview)):
        return onnx.load_model_from_string(bytes(source))
    if not isinstance(source, onnx.ModelProto):
        raise TypeError(f"a model is a path, bytes or a ModelProto, not {type(source).__name__}")
    return source


def _opset(model: onnx.ModelProto) -> int | None:
    if not model.graph.output or not model.opset_import:
        raise ValueError("it has no outputs, or names no opset")
    return next((o.version for o in model.opset_import if o.domain in DEFAULT_DOMAINS), None)


def _convert(model: onnx.ModelProto, opset: int, path: Path | None, n_threads: int | None) -> Model:
    graph, builder, used = model.graph, GraphBuilder(), used_names(model.graph)
    values = {t.name: builder.constant(read_tensor(t, path)) for t in graph.initializer}
    inputs = [port for port in graph.input if port.name not in values]
    made = [name for node in graph.node for name in node.output if name]
    names = [*values, *(port.name for port in inputs), *made]
    if len(set(names)) < len(names):
        raise ValueError("two of its tensors have one name")
    if undefined := used.difference(names):
        raise ValueError(f"nothing makes the tensors {sorted(undefined, key=str)}")
    values |= {port.name: builder.input(*_declared(port)) for port in inputs}

    for node in _in_order(graph.node):
        if not used.isdisjoint(node.output):
            builder.origin = f"{node.op_type} node that makes {node.output[0]!r}"
            attributes = {a.name: attribute_value(a, path) for a in node.attribute}
            with blaming(builder.origin):
                results = _translate(
                    builder, node, list(map(values.get, node.input)), attributes, opset
                )
            values |= {
                name: value for name, value in zip(node.output, results, strict=False) if name
            }

    results = [values[port.name] for port in graph.output]
    outputs = [
        Port._of(port.name, value.dtype, _declared(port)[1])
        for port, value in zip(graph.output, results, strict=True)
    ]
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    input_names = [port.name for port in inputs]
    return compile_graph(builder.graph(results), input_names, outputs, n_threads, metadata)


def _translate(
    builder: GraphBuilder,
    node: onnx.NodeProto,
    inputs: list[Value | None],
    attributes: dict[str, Any],
    opset: int,
) -> list[Value]:
    """It spells out what an old opset meant, so that no translation needs to know the opset."""
    name = node.op_type
    implied: dict[str, Any] = {}
    if name == "Upsample" or (name == "Resize" and opset < 11):
        name, inputs = "Resize", [inputs[0], None, inputs[1]]
        implied = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "legacy"}
    elif name == "Softmax" and opset < 13:
        implied = {"axis": 1, "_onwards": True}
    elif name == "Split" and attributes.setdefault("num_outputs", len(node.output)) != len(
        node.output
    ):
        raise ValueError(f"num_outputs is not its {len(node.output)} outputs")
    signature_of(name).check(inputs, node.attribute)
    results = OPERATORS[name](builder, *inputs, **implied | attributes)
    return results if isinstance(results, list) else [results]


def _in_order(nodes: Sequence[onnx.NodeProto]) -> Sequence[onnx.NodeProto]:
    """The file's order if it is valid, since it tends to use each tensor while that is cached."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {i: [makers[name] for name in n.input if name in makers] for i, n in enumerate(nodes)}
    if all(earlier < index for index in needs for earlier in needs[index]):
        return nodes
    return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]


def _declared(port: onnx.ValueInfoProto) -> tuple[Type, tuple[int | str, ...] | None]:
    declared = port.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type or TensorProto.FLOAT)
    sizes = (d.dim_value if d.dim_value > 0 else d.dim_param or "?" for d in declared.shape.dim)
    return dtype, tuple(sizes) if declared.HasField("shape") else None
