"""Fold into each layer the padding before it, and the arithmetic and the activation after it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dwplan.graph.ops.convolution import Convolution, Filter
from dwplan.graph.ops.elementwise import Elementwise
from dwplan.graph.ops.movement import Pad
from dwplan.graph.ops.op import Op, Value
from dwplan.graph.ops.transposed import TransposedConvolution
from dwplan.graph.passes.activations import as_clamp
from dwplan.graph.passes.expressions import expression_node, expression_of
from dwplan.graph.values import Graph, Node
from dwplan.plans.weights import Weights
from dwplan.spec.activation import Activation
from dwplan.spec.arguments import Array
from dwplan.spec.expression import Apply, Expression, Operand, replaced, terms

LAYERS = Convolution, TransposedConvolution


def absorb_padding(graph: Graph) -> Graph:
    pads = {node.output: node for node in graph.nodes if node.op == Pad("constant")}
    return graph.with_nodes(
        _with_padding(node, pads[node.inputs[0]])
        if isinstance(node.op, Convolution) and node.inputs[0] in pads
        else node
        for node in graph.nodes
    )


def zero_padding(pad: Node, axes: Sequence[int], layer: Filter) -> list[tuple[int, int]]:
    """The widths for each spatial axis of a Pad that a layer can absorb, or else nothing.

    `axes` are where the layer's batch, channels and spatial axes are in the padded tensor.
    """
    value, pads, listed = (each.data for each in pad.inputs[1:])
    zero = layer.quantization.input[1] if layer.quantization else 0
    if value is None or pads is None or listed is None or value.size != 1 or value.item() != zero:
        return []
    try:
        widths = Pad.widths(len(axes), pads, listed)
    except ValueError:  # the Pad's own shape rule will say what is wrong
        return []
    widths = [widths[axis] for axis in axes]
    return [] if np.any(widths[:2]) or np.min(widths) < 0 else widths[2:]


def _with_padding(node: Node, pad: Node) -> Node:
    layer = filter_of(node)
    if not layer.slides or layer.padding_mode != "zeros" or any(s.same for s in layer.slides):
        return node
    if not (widths := zero_padding(pad, range(len(layer.slides) + 2), layer)):
        return node
    slides = tuple(
        slide._replace(before=slide.before + before, after=slide.after + after)
        for slide, (before, after) in zip(layer.slides, widths, strict=True)
    )
    return replace(node, op=Convolution((replace(layer, slides=slides),)), inputs=pad.inputs[:1])


def filter_of(node: Node) -> Filter:
    """Of a convolution that is not yet part of a chain."""
    if isinstance(node.op, TransposedConvolution):
        return node.op.layer
    assert isinstance(node.op, Convolution)
    return node.op.filters[0]


def with_filter(node: Node, layer: Filter) -> Op:
    if isinstance(node.op, TransposedConvolution):
        return replace(node.op, layer=layer)
    return Convolution((layer,))


def fold_into_filters(graph: Graph) -> Graph:
    """What is left of an expression stays a node, unless nothing is."""
    sole_readers = graph.sole_readers()
    changed: dict[Node, Node | None] = {}
    for node in graph.nodes:
        reader = sole_readers.get(node.output)
        if not isinstance(node.op, LAYERS) or not reader or node.output.dtype.kind != "f":
            continue
        latest = changed.get(reader) or reader  # another layer may have taken its own part
        if isinstance(latest.op, Elementwise) and latest.output.dtype == node.output.dtype:
            own = Operand(latest.inputs.index(node.output))
            layer, rest = _fold(filter_of(node), expression_of(latest), own, latest.inputs)
            output = latest.output if rest == own else node.output
            changed[node] = replace(node, op=with_filter(node, layer), output=output)
            changed[reader] = None if rest == own else expression_node(latest, rest, latest.inputs)
    return graph.with_nodes(filter(None, (changed.get(node, node) for node in graph.nodes)))


def _fold(
    layer: Filter, expression: Expression, own: Operand, inputs: Sequence[Value]
) -> tuple[Filter, Expression]:
    """The layer with all that it can take from the bottom of the expression, and the rest."""
    scale, shift, rest = np.ones(1), np.zeros(1), expression
    while (term := _only_use(rest, own)) and (line := _as_affine(term, own, inputs, layer)):
        scale, shift = scale * line[0], shift * line[0] + line[1]
        rest = replaced(rest, term, own)
    if rest is not expression:
        if not (scaled := _then_affine(layer, scale, shift)):
            return layer, expression
        layer = scaled

    clamp: Expression = own
    while (term := _only_use(rest, clamp)) and as_clamp(term)[0] == own:
        clamp = term
    if clamp != own:
        return replace(layer, activation=Activation(*as_clamp(clamp)[1:])), replaced(
            rest, clamp, own
        )
    if term and term.function in ("hardswish", "silu"):
        return replace(layer, activation=Activation(curve=term.function)), replaced(rest, term, own)
    return layer, rest


def _only_use(expression: Expression, part: Expression) -> Apply | None:
    users = {term for term in terms(expression) if part in term.arguments}
    return users.pop() if len(users) == 1 else None


def _as_affine(
    term: Apply, own: Operand, inputs: Sequence[Value], layer: Filter
) -> tuple[Array | float, Array | float] | None:
    """The scale and shift, for each output channel, that the term applies to the layer's result."""
    others = [argument for argument in term.arguments if argument != own]
    if len(others) != 1 or (other := _per_channel(others[0], inputs, layer)) is None:
        return None
    is_first = term.arguments[0] == own
    if term.function == "subtract":
        return (1.0, -other) if is_first else (-1.0, other)
    if term.function == "divide" and is_first:
        return 1 / other, 0.0
    if term.function == "add":
        return 1.0, other
    return (other, 0.0) if term.function == "multiply" else None


def _per_channel(expression: Expression, inputs: Sequence[Value], layer: Filter) -> Array | None:
    if isinstance(expression, float):
        return np.array([expression])
    if not isinstance(expression, Operand) or (data := inputs[expression.number].data) is None:
        return None
    vector = (layer.out_channels, *[1] * len(layer.slides))
    rank = len(vector) + bool(layer.slides)  # that the result has at least
    fits = data.shape in (vector, (1, *vector)) or data.size == 1
    return data.ravel().astype(np.float64) if fits and data.ndim <= rank else None


def _then_affine(layer: Filter, scale: Array, shift: Array) -> Filter | None:
    """None if the weights would overflow or underflow where the results need not."""
    weights, bias = layer.weights.values, layer.weights.bias
    limits = np.finfo(weights.dtype)
    bias = np.broadcast_to(shift if bias is None else bias * scale + shift, len(weights))
    if (scale != 1).any():
        largest = np.abs(weights).reshape(len(weights), -1).max(1)
        least, scaled = limits.smallest_normal / limits.eps, largest * np.abs(scale)
        if ((largest >= least) & (scaled < least) & (scale != 0)).any():
            return None
        if not np.maximum(scaled, np.abs(scale)).max() < limits.max:
            return None
        weights = weights * scale.astype(weights.dtype).reshape(-1, 1, 1, 1)
    if not np.abs(bias).max() < limits.max:
        return None
    bias, stored = bias.astype(weights.dtype), layer.stored
    if stored:  # the integers stay, and only their scales change
        stored = stored[0].scaled(scale), bias
    return replace(layer, weights=Weights(weights, bias), stored=stored)
