"""Turn an ONNX file into a `Model`."""

from __future__ import annotations

import copy
import os
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import TensorProto, helper

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.errors import UnsupportedModelError
from dwplan.graph.model import Defaults, Model, compile_graph
from dwplan.graph.ops.op import Type
from dwplan.graph.values import Port
from dwplan.onnx.nodes import DEFAULT_DOMAINS, live_calls
from dwplan.onnx.scopes import Scope
from dwplan.onnx.support import unsupported
from dwplan.spec import arguments

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto


def load(source: Source, n_threads: int | None = None) -> Model:
    """Load a model of ONNX opset 7 or later.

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
        return _convert(model, path, n_threads, is_borrowed=model is source)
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


def _convert(
    model: onnx.ModelProto,
    path: Path | None,
    n_threads: int | None,
    replaced: frozenset[str] = frozenset(),
    is_borrowed: bool = False,
) -> Model:
    """`replaced` are the initializers that the caller gives instead."""
    if model.functions:
        from onnx.inliner import inline_local_functions

        try:
            model = inline_local_functions(model, convert_version=True)
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise ValueError(f"its functions cannot be inlined: {error}") from error
    graph, builder, opset = model.graph, GraphBuilder(), _opset(model)
    calls, used = live_calls(graph)
    if missing := sorted(set(unsupported(graph, calls, used, opset))):
        raise UnsupportedModelError(
            f"dwplan lacks what {path or 'the model'} needs: {'; '.join(missing)}"
        )

    stored = {tensor.name for tensor in graph.initializer} - replaced
    inputs = [port for port in graph.input if port.name not in stored]
    given = [builder.input(*_declared(port)) for port in inputs]
    input_names = [port.name for port in inputs]
    with np.errstate(all="ignore"):
        scope = Scope(builder, opset or 0, path)
        results = scope.read(graph, list(zip(input_names, given, strict=True)), (calls, used))
    outputs = [
        Port._of(port.name, value.dtype, _declared(port)[1])
        for port, value in zip(graph.output, results, strict=True)
    ]
    metadata = {entry.key: entry.value for entry in model.metadata_props}

    # Before version 4 of the format, every initializer had to be listed as an input.
    defaults = None
    if len(inputs) < len(graph.input) and model.ir_version >= 4 and not replaced:
        kept = copy.copy(model) if is_borrowed else model
        variant = partial(_convert, kept, path and path.absolute(), n_threads)
        defaults = Defaults(frozenset(stored.intersection(p.name for p in graph.input)), variant)
    return compile_graph(
        builder.graph(results), input_names, outputs, n_threads, metadata, defaults=defaults
    )


def _declared(port: onnx.ValueInfoProto) -> tuple[Type, tuple[int | str, ...] | None]:
    declared = port.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type or TensorProto.FLOAT)
    sizes = (d.dim_value if d.dim_value > 0 else d.dim_param or "?" for d in declared.shape.dim)
    return dtype, tuple(sizes) if declared.HasField("shape") else None
