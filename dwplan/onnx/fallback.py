"""Run a node that has no translation in onnx's own reference implementation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TypeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.errors import UnsupportedModelError
from dwplan.graph.ops.movement import ShapeOf
from dwplan.graph.ops.op import Type, Value
from dwplan.graph.ops.routines import OPAQUE, Body, Routine
from dwplan.graph.ops.views import Flatten, Reshape
from dwplan.onnx import faults
from dwplan.onnx.nodes import Call
from dwplan.onnx.opsets import FLATTENING
from dwplan.onnx.support import unsupported_by_the_reference, unsupported_types

_MOST_PARAMETERS = 64  # elements of a constant that may decide a shape
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")  # as their names start


class Reference(Routine):
    """A model of one node. Its evaluator keeps nothing from a run, so threads may share it."""

    runs_as = "onnx.reference"

    def __init__(self, model: onnx.ModelProto, types: Sequence[Type]) -> None:
        self._model, self._types, self._node = model, types, model.graph.node[0]
        self._names = [port.name for port in model.graph.input]
        try:
            self._evaluator = ReferenceEvaluator(model)
        except RuntimeError as error:
            raise UnsupportedModelError(f"onnx's reference cannot run it: {error}") from None

    def call(self, operands: Sequence[Any], *bodies: Body) -> Sequence[Any]:
        feeds = dict(zip(self._names, map(_read_only, operands), strict=True))
        faults.repair_operands(self._node, feeds)
        try:
            results = self._evaluator.run(None, feeds)
        except (AssertionError, AttributeError, RuntimeError) as error:
            raise ValueError(f"onnx's reference failed: {error}") from error
        pairs = zip(results, self._types, strict=True)
        return [y if dtype == OPAQUE else np.asarray(y, dtype) for y, dtype in pairs]

    def __reduce__(self) -> tuple[Any, ...]:
        return Reference, (self._model, self._types)

    def __str__(self) -> str:
        return str(self._node.op_type)


def fall_back(
    builder: GraphBuilder,
    call: Call,
    inputs: Sequence[Value | None],
    attributes: dict[str, Any],
    opset: int,
    opaque_types: dict[Value, TypeProto],
) -> list[Value]:
    """A value for each of its outputs, up to the last that has a name."""
    if lacking := list(unsupported_by_the_reference(call, opset)):
        raise UnsupportedModelError(f"dwplan lacks {'; '.join(lacking)}")
    if call.operator in FLATTENING and opset < 13:
        [x] = filter(None, inputs)
        rows = builder.add(Flatten(attributes.get("axis", 1)), x)
        [y] = fall_back(builder, call._replace(attributes={}), [rows], {}, 13, opaque_types)
        return [builder.add(Reshape(False), y, builder.add(ShapeOf(), x))]

    given = {f"x{at}": value for at, value in enumerate(inputs) if value}
    last = max(at for at, name in enumerate(call.outputs) if name)
    node = helper.make_node(
        call.operator,
        [f"x{at}" if value else "" for at, value in enumerate(inputs)],
        [name and f"y{at}" for at, name in enumerate(call.outputs[: last + 1])],
    )
    for name, attribute in call.attributes.items():
        if attribute.type == attribute.TENSOR:  # which may lie in another file
            attribute = helper.make_attribute(name, numpy_helper.from_array(attributes[name]))
        node.attribute.append(attribute)
    # The reference would take the defaults of the newest opset.
    for name, known in onnx.defs.get_schema(call.operator, opset).attributes.items():
        if name not in call.attributes and known.default_value.type:
            node.attribute.append(known.default_value)
    model = _typed_model(node, given, opset, opaque_types)
    declared = [port.type for port in model.graph.output]
    types = list(map(_dtype, declared))
    faults.repair(model)

    is_random = call.operator.startswith(_RANDOM)
    work = math.inf if is_random else sum(map(_size, declared))
    results = builder.call(Reference(model, types), list(given.values()), types, work)
    opaque_types |= {y: t for y, t in zip(results, declared, strict=True) if y.dtype == OPAQUE}
    found = iter(results)
    return [next(found) if name else results[0] for name in node.output]


def _typed_model(
    node: onnx.NodeProto, inputs: dict[str, Value], opset: int, opaque_types: dict[Value, TypeProto]
) -> onnx.ModelProto:
    """The node as a checked model, with the types that its outputs have."""
    ports, parameters = [], []
    for name, value in inputs.items():
        if value.dtype == OPAQUE:
            ports.append(helper.make_value_info(name, opaque_types[value]))
            continue
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        shape = None if value.data is None else value.data.shape
        ports.append(helper.make_tensor_value_info(name, element, shape))
        if value.data is not None and value.data.size <= _MOST_PARAMETERS:
            parameters.append(numpy_helper.from_array(value.data.astype(value.dtype), name))
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], "node", ports, outputs, parameters)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = model.ir_version, {"": opset}
    try:
        onnx.checker.check_node(node, context)
        model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ValueError(str(error)) from error
    del model.graph.initializer[:]
    return model


def _dtype(declared: TypeProto) -> Type:
    if declared.HasField("sequence_type"):
        return OPAQUE
    if not (element := declared.tensor_type.elem_type):
        raise UnsupportedModelError("nothing says the type of its result")
    for lacking in unsupported_types({element}):
        raise UnsupportedModelError(lacking)
    return helper.tensor_dtype_to_np_dtype(element)


def _size(declared: TypeProto) -> float:
    shape = declared.tensor_type.shape
    if not declared.tensor_type.HasField("shape") or not all(
        size.HasField("dim_value") for size in shape.dim
    ):
        return math.inf
    return math.prod(size.dim_value for size in shape.dim)


def _read_only(x: Any) -> Any:
    """So that no operator can change a caller's input, or a constant."""
    if isinstance(x, list):
        return x.copy()  # its tensors were made read-only as they joined it
    view = x.view()
    view.flags.writeable = False
    return view
