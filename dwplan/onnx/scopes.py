"""Walk a graph's nodes, and those of its bodies, and hand each to what can translate it."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from onnx import GraphProto, TypeProto

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.errors import UnsupportedModelError, blaming
from dwplan.graph.ops import routines
from dwplan.graph.ops.op import Value
from dwplan.graph.ops.routines import OPAQUE
from dwplan.graph.values import Graph
from dwplan.onnx import opsets
from dwplan.onnx.nodes import CONTROL_FLOW, Call, live_calls, outer_names
from dwplan.onnx.operators import OPERATORS
from dwplan.onnx.signatures import signature_of
from dwplan.onnx.support import gaps
from dwplan.onnx.tensors import attribute_value, read_tensor
from dwplan.spec.arguments import Array

_INT64, _BOOL = np.dtype(np.int64), np.dtype(bool)


@dataclass
class Scope:
    """One graph, while it is being read."""

    builder: GraphBuilder
    opset: int
    path: Path | None
    values: dict[str, Value] = field(default_factory=dict)
    # The types of sequences and optionals, which a `Value` cannot hold. All scopes share it.
    opaque_types: dict[Value, TypeProto] = field(default_factory=dict)

    def read(
        self,
        graph: GraphProto,
        inputs: Sequence[tuple[str, Value]] = (),
        live: tuple[list[Call], set[str]] | None = None,
    ) -> list[Value]:
        """Its outputs. `live` is the result of `live_calls`, if that is at hand."""
        builder, values, (calls, used) = self.builder, self.values, live or live_calls(graph)
        stored = [(name, t) for t in graph.initializer if (name := t.name) in used]
        values |= {name: builder.constant(read_tensor(t, self.path)) for name, t in stored}
        values.update(inputs)
        made = [name for call in calls for name in call.outputs if name]
        names = [*{name for name, _ in stored}.union(name for name, _ in inputs), *made]
        if len(set(names)) < len(names) or len(dict(inputs)) < len(inputs):
            raise ValueError("two of its tensors have one name")
        if undefined := used.difference(values, made):
            raise ValueError(f"nothing makes the tensors {sorted(undefined, key=str)}")
        for call in calls:
            builder.origin = str(call)
            with blaming(builder.origin):
                results = self._results(call, list(map(values.get, call.inputs)), used)
                values.update(zip(call.outputs, results, strict=False))
            values.pop("", None)
        return [values[port.name] for port in graph.output]

    def _results(self, call: Call, inputs: list[Value | None], used: set[str]) -> list[Value]:
        attributes = {key: attribute_value(a, self.path) for key, a in call.attributes.items()}
        if call.operator in CONTROL_FLOW:
            control = {"If": self._if, "Loop": self._loop, "Scan": self._scan}[call.operator]
            results: list[Value] = control(*inputs, **attributes)  # type: ignore[operator]
            if len(results) < len(call.outputs):
                raise ValueError("its body has too few outputs")
            return results
        if not any(gaps(call, used)) and not _is_beyond_plans(call, inputs):
            name, given, spelled = opsets.modernised(
                self.builder, call, inputs, attributes, self.opset
            )
            signature_of(name).check(given, call.attributes)
            # A translation may find only now that it cannot serve these inputs.
            with contextlib.suppress(UnsupportedModelError):
                result = OPERATORS[name](self.builder, *given, **spelled)
                return result if isinstance(result, list) else [result]
        from dwplan.onnx.fallback import fall_back  # importing onnx.reference is slow

        return fall_back(self.builder, call, inputs, attributes, self.opset, self.opaque_types)

    # Control flow. A body is a graph like any other, so its convolutions run compiled.

    def _if(
        self, condition: Value, *, then_branch: GraphProto, else_branch: GraphProto
    ) -> list[Value]:
        if condition.data is not None:
            branch = then_branch if routines.is_true(condition.data) else else_branch
            return replace(self, values=self._outer(branch)).read(branch)
        outer = self._outer(then_branch) | self._outer(else_branch)
        if_false, if_true = (self._body(each, [], outer) for each in (else_branch, then_branch))
        _check_types(if_false.outputs, if_true.outputs)
        return self._call(routines.If(if_false, if_true), [condition], outer, if_true.outputs)

    def _loop(
        self, rounds: Value | None, starts: Value | None, *given: Value, body: GraphProto
    ) -> list[Value]:
        constant, outer = self.builder.constant, self._outer(body)
        operands = [rounds or constant(2**63 - 1, _INT64), starts or constant(True), *given]
        graph = self._body(body, [Value(_INT64), Value(_BOOL), *given], outer)
        _check_types(graph.outputs[: 1 + len(given)], operands[1:])
        loop = routines.Loop(graph, len(given), _empty_stacks(body, graph)[1 + len(given) :])
        return self._call(loop, operands, outer, graph.outputs[1:])

    def _scan(
        self,
        *given: Value,
        body: GraphProto,
        num_scan_inputs: int,
        scan_input_axes: Sequence[int] = (),
        scan_input_directions: Sequence[int] = (),
        scan_output_axes: Sequence[int] = (),
        scan_output_directions: Sequence[int] = (),
    ) -> list[Value]:
        states, outer = len(given) - num_scan_inputs, self._outer(body)
        graph = self._body(body, given, outer)
        _check_types(graph.outputs[:states], given[:states])
        scan = routines.Scan(
            graph,
            states,
            _empty_stacks(body, graph)[states:],
            _walks(num_scan_inputs, scan_input_axes, scan_input_directions),
            _walks(len(graph.outputs) - states, scan_output_axes, scan_output_directions),
        )
        return self._call(scan, given, outer, graph.outputs)

    def _outer(self, body: GraphProto) -> dict[str, Value]:
        return {name: self.values[name] for name in outer_names(body)}

    def _body(self, body: GraphProto, like: Sequence[Value], outer: Mapping[str, Value]) -> Graph:
        """Its inputs are its own, with the types of `like`, and then the outer ones that vary."""
        if len(body.input) != len(like):
            raise ValueError(f"its body has {len(body.input)} inputs instead of {len(like)}")
        builder = self.builder.nested()
        inputs = [builder.input(value.dtype, None) for value in like]
        self._share_types(inputs, like)
        named = [(port.name, value) for port, value in zip(body.input, inputs, strict=True)]
        outputs = replace(self, builder=builder, values=dict(outer)).read(body, named)
        return replace(builder.graph(outputs), inputs=(*inputs, *_varying(outer)))

    def _call(
        self,
        routine: routines.Routine,
        operands: Sequence[Value],
        outer: Mapping[str, Value],
        like: Sequence[Value],
    ) -> list[Value]:
        types = [value.dtype for value in like]
        results = self.builder.call(routine, [*operands, *_varying(outer)], types)
        self._share_types(results, like)
        return results

    def _share_types(self, values: Sequence[Value], like: Sequence[Value]) -> None:
        for value, other in zip(values, like, strict=True):
            if other.dtype == OPAQUE:
                self.opaque_types[value] = self.opaque_types[other]


def _is_beyond_plans(call: Call, inputs: Sequence[Value | None]) -> bool:
    """Whether it is a convolution with over two spatial axes."""
    if call.operator not in ("Conv", "ConvTranspose"):
        return False
    listed = [call.attributes.get(name) for name in ("kernel_shape", "strides", "dilations")]
    ranks = [2 + len(each.ints) for each in listed if each] + [v.rank or 0 for v in inputs if v]
    return max(ranks, default=0) > 4


def _varying(outer: Mapping[str, Value]) -> list[Value]:
    return list(dict.fromkeys(value for value in outer.values() if value.data is None))


def _empty_stacks(body: GraphProto, graph: Graph) -> list[Array]:
    """Each output, stacked over no rounds. A size that the file does not declare is 0."""
    stacks = []
    for port, value in zip(body.output, graph.outputs, strict=True):
        sizes = [max(size.dim_value, 0) for size in port.type.tensor_type.shape.dim]
        stacks.append(np.empty([0, *(sizes or [0] * (value.rank or 0))], value.dtype))
    return stacks


def _walks(count: int, axes: Sequence[int], directions: Sequence[int]) -> list[routines.Walk]:
    if {len(axes), len(directions)} - {0, count}:
        raise ValueError(f"it does not give {count} axes and directions")
    pairs = zip(axes or [0] * count, directions or [0] * count, strict=True)
    return [routines.Walk(axis, bool(direction)) for axis, direction in pairs]


def _check_types(values: Sequence[Value], wanted: Sequence[Value]) -> None:
    types, others = ([str(value.dtype) for value in each] for each in (values, wanted))
    if types != others:
        raise TypeError(f"its body gives {types} instead of {others}")
