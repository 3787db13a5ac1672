"""Rewrites that hold for every input shape, and so are made once."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dwplan.onnx.errors import blaming
from dwplan.onnx.graph import Graph, Node
from dwplan.onnx.layers import Layer, read_conv
from dwplan.onnx.operators import OPERATORS, normalisation_as_affine, pad_widths
from dwplan.spec.activation import IDENTITY, Activation
from dwplan.spec.arguments import Array

_WIDEST_VECTOR = 16  # floats; a layer with fewer output channels leaves lanes idle


def simplify(graph: Graph) -> Graph:
    for rewrite in (_fold_constants, _skip_identities, _make_layers, _grow_layers, _merge_heads):
        graph = rewrite(graph)
    return graph


def _layer_node(layer: Layer, source: str, target: str) -> Node:
    return Node("Layer", (source,), (target,), {"layer": layer})


def _constants(graph: Graph, names: Sequence[str]) -> list[Any] | None:
    """The values of `names`, unless one of them is only known in a run."""
    if all(name in graph.constants for name in names if name):
        return [graph.constants.get(name) for name in names]
    return None


def _fold_constants(graph: Graph) -> Graph:
    constants = dict(graph.constants)
    graph = replace(graph, constants=constants)
    nodes = []
    for node in graph.nodes:
        if (operands := _constants(graph, node.inputs)) is None:
            nodes.append(node)
            continue
        with blaming(node):
            results = OPERATORS[node.op].compute(*operands, **node.attributes)
            constants.update(zip(filter(None, node.outputs), results, strict=True))
    return graph.with_nodes(nodes)


def _skip_identities(graph: Graph) -> Graph:
    """Drop the nodes that do nothing, since they would keep their neighbours apart."""
    sources: dict[str, str] = {}
    nodes = []
    for node in graph.nodes:
        node = replace(node, inputs=tuple(sources.get(name, name) for name in node.inputs))
        nodes.append(node)
        settings = _constants(graph, node.inputs[1:])
        if node.op in ("Identity", "Dropout") and settings is not None:
            with blaming(node):  # a Dropout that is set to train refuses
                OPERATORS[node.op].compute(np.empty(0), *settings, **node.attributes)
            sources[node.output] = node.inputs[0]
    return graph.with_nodes(nodes)


def _make_layers(graph: Graph) -> Graph:
    makers = {node.output: node for node in graph.nodes}
    nodes = []
    for node in graph.nodes:
        weights = _constants(graph, node.inputs[1:])
        with blaming(node):
            if weights and node.op == "Conv":
                node = _layer_node(read_conv(*weights, **node.attributes), *_ends(node))
                node = _absorb_padding(graph, makers.get(node.inputs[0]), node)
            elif weights and node.op in ("Gemm", "MatMul"):
                layer = _read_matrix(*weights, **node.attributes)
                node = _layer_node(layer, *_ends(node)) if layer else node
        nodes.append(node)
    return graph.with_nodes(nodes)


def _ends(node: Node) -> tuple[str, str]:
    return node.inputs[0], node.output


def _read_matrix(
    matrix: Array,
    bias: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Layer | None:
    if transA or matrix.ndim != 2 or matrix.dtype.kind != "f" or not matrix.size:
        return None
    weights = matrix if transB else matrix.T
    layer = Layer(weights, np.zeros(len(weights), weights.dtype))
    if bias is None or not beta:
        return layer.then_affine(alpha, 0.0)
    if math.prod(bias.shape[:-1]) != 1:
        return None  # it differs from row to row
    return layer.then_affine(alpha, beta * bias.ravel())


def _absorb_padding(graph: Graph, pad: Node | None, node: Node) -> Node:
    if not pad or pad.op != "Pad" or pad.attributes.get("mode", "constant") != "constant":
        return node
    if (given := _constants(graph, pad.inputs[1:])) is None:
        return node
    settings = {**dict(zip(("pads", "value", "axes"), given, strict=False)), **pad.attributes}
    layer: Layer = node.attributes["layer"]
    widths = pad_widths(layer.weights.ndim, settings["pads"], settings.get("axes"))
    is_automatic = layer.slides[0].auto_pad.startswith("SAME")
    if is_automatic or settings.get("value") or widths[:2].any() or widths.min() < 0:
        return node
    slides = tuple(
        slide._replace(before=slide.before + before, after=slide.after + after)
        for slide, (before, after) in zip(layer.slides, widths[2:].tolist(), strict=True)
    )
    return _layer_node(replace(layer, slides=slides), pad.inputs[0], node.output)


def _grow_layers(graph: Graph) -> Graph:
    """Fold into each layer the per-channel arithmetic, and then the activation, that follow it."""
    readers = graph.readers()
    absorbed: set[Node] = set()
    nodes = []
    for node in graph.nodes:
        if node.op == "Layer":
            layer, tip = node.attributes["layer"], node.output
            while layer.activation == IDENTITY:
                followers = [reader for reader in readers[tip] if reader]
                if len(followers) < len(readers[tip]):
                    break
                with blaming(followers[0]):
                    if not (grown := _grow(graph, layer, tip, followers, readers)):
                        break
                absorbed.update(followers)
                layer, tip = grown, followers[-1].output
            node = _layer_node(layer, node.inputs[0], tip)
        if node not in absorbed:
            nodes.append(node)
    return graph.with_nodes(nodes)


def _grow(
    graph: Graph,
    layer: Layer,
    tip: str,
    followers: list[Node],
    readers: dict[str, list[Node | None]],
) -> Layer | None:
    """The layer that also does the work of `followers`, which are all the readers of `tip`."""
    first, last = followers[0], followers[-1]
    activation = None
    if len(followers) == 2 and last.op == "Mul" and readers[first.output] == [last]:
        activation = _gated_activation(first)
    elif len(followers) == 1:
        operands = _constants(graph, [name for name in first.inputs if name != tip])
        if operands is None or (first.inputs[0] != tip and first.op not in ("Add", "Mul")):
            return None
        if affine := _affine(layer, first, operands):
            return layer.then_affine(*affine)
        activation = _activation(first, operands)
    return replace(layer, activation=activation) if activation else None


def _affine(layer: Layer, node: Node, operands: list[Array]) -> tuple[Any, Any] | None:
    if node.op == "BatchNormalization" and layer.slides:
        scale, shift = normalisation_as_affine(*operands, **node.attributes)
    elif node.op in ("Add", "Sub", "Mul", "Div"):
        per_channel = (layer.channels_out, *[1] * len(layer.slides))
        with_batch = (1, *per_channel) if layer.slides else per_channel
        shape = operands[0].shape
        is_single = math.prod(shape) == 1 and len(shape) <= len(with_batch)
        if not is_single and shape not in (per_channel, with_batch):
            return None
        term = operands[0].ravel().astype(np.float64)
        scale = {"Mul": term, "Div": 1 / term}.get(node.op, np.ones(1))
        shift = {"Add": term, "Sub": -term}.get(node.op, np.zeros(1))
    else:
        return None
    # In float16 above all, a scale that the outputs can bear may overflow the weights.
    largest = float(abs(layer.weights).max(initial=0)) * abs(scale).max()
    return (scale, shift) if largest < np.finfo(layer.weights.dtype).max else None


def _activation(node: Node, operands: list[Array | None]) -> Activation | None:
    if node.op == "Clip":
        bounds = {**dict(zip(("min", "max"), operands, strict=False)), **node.attributes}
        low, high = (
            default if bounds.get(side) is None else float(np.asarray(bounds[side]).item())
            for side, default in (("min", -math.inf), ("max", math.inf))
        )
        return Activation(low, high) if low <= high else None
    if node.op == "Swish" and node.attributes.get("alpha", 1) == 1:
        return Activation(curve="silu")
    return {"Relu": Activation(0.0), "HardSwish": Activation(curve="hardswish")}.get(node.op)


def _gated_activation(gate: Node) -> Activation | None:
    """The name of x * gate(x), which is how older opsets spell SiLU and hardswish."""
    if gate.op == "Sigmoid":
        return Activation(curve="silu")
    slope, offset = gate.attributes.get("alpha", 0.2), gate.attributes.get("beta", 0.5)
    if gate.op == "HardSigmoid" and math.isclose(slope, 1 / 6, rel_tol=1e-6) and offset == 0.5:
        return Activation(curve="hardswish")
    return None


def _merge_heads(graph: Graph) -> Graph:
    """Stack narrow convolutions of one tensor into one that fills the vectors, and a Split.

    Detectors end in such heads. Depthwise layers that follow all of them are stacked too.
    """
    siblings = defaultdict(list)
    for node in graph.nodes:
        layer = node.attributes.get("layer")
        if layer and layer.slides and layer.groups == 1 and layer.channels_out < _WIDEST_VECTOR:
            siblings[node.inputs[0], layer.channels_in, _manner(layer)].append(node)
    sole_readers = graph.sole_readers()
    replacements: dict[Node, Sequence[Node]] = {}
    for heads in siblings.values():
        if len(heads) < 2 or not replacements.keys().isdisjoint(heads):
            continue
        stacked = replacements[heads[0]] = [_stack(heads, heads[0].inputs[0], groups=1)]
        sizes = [head.attributes["layer"].channels_out for head in heads]
        replacements.update(dict.fromkeys(heads[1:], ()))
        while followers := _depthwise_followers(heads, sole_readers):
            heads = followers
            stacked.append(_stack(heads, stacked[-1].output, groups=sum(sizes)))
            replacements.update(dict.fromkeys(heads, ()))
        attributes = {"axis": 1, "split": sizes, "num_outputs": len(sizes)}
        names = tuple(head.output for head in heads)
        stacked.append(Node("Split", stacked[-1].outputs, names, attributes))
    return graph.with_nodes(new for node in graph.nodes for new in replacements.get(node, [node]))


def _manner(layer: Layer) -> tuple[Any, ...]:
    return layer.slides, layer.activation, layer.weights.dtype


def _depthwise_followers(heads: list[Node], sole_readers: dict[str, Node]) -> list[Node] | None:
    followers = []
    for head in heads:
        follower = sole_readers.get(head.output)
        if not follower or follower.op != "Layer":
            return None
        layer = follower.attributes["layer"]
        is_chained = layer.channels_in == head.attributes["layer"].channels_out
        if not (layer.slides and layer.is_depthwise and is_chained):
            return None
        followers.append(follower)
    manners = {_manner(follower.attributes["layer"]) for follower in followers}
    return followers if len(manners) == 1 else None


def _stack(nodes: list[Node], source: str, groups: int) -> Node:
    layers = [node.attributes["layer"] for node in nodes]
    weights = np.concatenate([layer.weights for layer in layers])
    bias = np.concatenate([layer.bias for layer in layers])
    stacked = replace(layers[0], weights=weights, bias=bias, groups=groups)
    return _layer_node(stacked, source, " | ".join(node.output for node in nodes))
