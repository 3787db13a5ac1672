"""Turn an ONNX file into a `Model`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import TensorProto, helper

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.errors import UnsupportedModelError, blaming
from dwplan.graph.model import Model, compile_graph
from dwplan.graph.ops.op import Type, Value
from dwplan.graph.values import Port
from dwplan.onnx.nodes import DEFAULT_DOMAINS, Call, in_order, read_calls
from dwplan.onnx.operators import OPERATORS
from dwplan.onnx.signatures import signature_of
from dwplan.onnx.support import unsupported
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
        with np.errstate(all="ignore"):
            return _convert(model, path, n_threads)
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


def _convert(model: onnx.ModelProto, path: Path | None, n_threads: int | None) -> Model:
    graph, builder, opset, calls = (
        model.graph,
        GraphBuilder(),
        _opset(model),
        read_calls(model.graph.node),
    )
    used = {name for call in calls for name in call.inputs if name} | {p.name for p in graph.output}
    if missing := sorted(set(unsupported(graph, calls, used, opset))):
        raise UnsupportedModelError(
            f"dwplan lacks what {path or 'the model'} needs: {'; '.join(missing)}"
        )

    values = {t.name: builder.constant(read_tensor(t, path)) for t in graph.initializer}
    inputs = [port for port in graph.input if port.name not in values]
    made = [name for call in calls for name in call.outputs if name]
    names = [*values, *(port.name for port in inputs), *made]
    if len(set(names)) < len(names):
        raise ValueError("two of its tensors have one name")
    if undefined := used.difference(names):
        raise ValueError(f"nothing makes the tensors {sorted(undefined, key=str)}")
    values |= {port.name: builder.input(*_declared(port)) for port in inputs}
    for call in in_order(calls):
        if not used.isdisjoint(call.outputs):
            builder.origin = str(call)
            with blaming(builder.origin):
                results = _translate(
                    builder, call, list(map(values.get, call.inputs)), opset or 0, path
                )
            values.update(zip(call.outputs, results, strict=False))
            values.pop("", None)

    results = [values[port.name] for port in graph.output]
    outputs = [
        Port._of(port.name, value.dtype, _declared(port)[1])
        for port, value in zip(graph.output, results, strict=True)
    ]
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    input_names = [port.name for port in inputs]
    return compile_graph(builder.graph(results), input_names, outputs, n_threads, metadata)


def _translate(
    builder: GraphBuilder, call: Call, inputs: list[Value | None], opset: int, path: Path | None
) -> list[Value]:
    """It spells out what an old opset meant, so that no translation needs to know the opset."""
    name, count = call.operator, len(call.outputs)
    attributes = {key: attribute_value(value, path) for key, value in call.attributes.items()}
    if name == "Upsample" or (name == "Resize" and opset < 11):
        name, inputs = "Resize", [inputs[0], None, inputs[1]]
        attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "legacy"}
    elif name in ("Softmax", "LogSoftmax") and opset < 13:
        attributes = {"axis": 1, "_onwards": True} | attributes
    elif name == "Split" and attributes.setdefault("num_outputs", count) != count:
        raise ValueError(f"num_outputs is not its {count} outputs")
    signature_of(name).check(inputs, call.attributes)
    results = OPERATORS[name](builder, *inputs, **attributes)
    return results if isinstance(results, list) else [results]


def _declared(port: onnx.ValueInfoProto) -> tuple[Type, tuple[int | str, ...] | None]:
    declared = port.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type or TensorProto.FLOAT)
    sizes = (d.dim_value if d.dim_value > 0 else d.dim_param or "?" for d in declared.shape.dim)
    return dtype, tuple(sizes) if declared.HasField("shape") else None
