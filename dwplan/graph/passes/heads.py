"""Stack narrow convolutions of one tensor into one that fills the vectors.

Detectors end in such heads. Depthwise layers that follow all of them are stacked too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dwplan.graph.ops.convolution import Convolution, Filter
from dwplan.graph.ops.op import Value
from dwplan.graph.ops.views import Slice
from dwplan.graph.passes.folding import filter_of
from dwplan.graph.values import Graph, Node
from dwplan.plans.weights import Weights
from dwplan.spec.quantization import Quantization

_WIDEST_VECTOR = 16  # floats; a layer with fewer output channels leaves lanes idle


def stack_heads(graph: Graph) -> Graph:
    siblings = defaultdict(list)
    for node in graph.nodes:
        if isinstance(node.op, Convolution):
            layer = filter_of(node)
            if layer.slides and layer.groups == 1 and layer.out_channels < _WIDEST_VECTOR:
                siblings[node.inputs[0], layer.channels, _manner(layer)].append(node)
    sole_readers = graph.sole_readers()
    replacements: dict[Node, Sequence[Node]] = {}
    for heads in siblings.values():
        if len(heads) < 2 or any(head in replacements for head in heads):
            continue
        stacked = [_stack(heads, heads[0].inputs[0], groups=1)]
        replacements |= dict.fromkeys(heads[1:], ()) | {heads[0]: stacked}
        ends = np.cumsum([filter_of(head).out_channels for head in heads]).tolist()
        while followers := _depthwise_followers(heads, sole_readers):
            heads = followers
            stacked.append(_stack(heads, stacked[-1].output, groups=ends[-1]))
            replacements |= dict.fromkeys(heads, ())
        whole = stacked[-1].output
        for head, start, end in zip(heads, [0, *ends], ends, strict=False):
            bounds = map(np.array, ([start], [end], [1], [1]))
            parameters = (Value(bound.dtype, bound.shape, data=bound) for bound in bounds)
            stacked.append(replace(head, op=Slice(), inputs=(whole, *parameters)))
    return graph.with_nodes(new for node in graph.nodes for new in replacements.get(node, [node]))


def _manner(layer: Filter) -> Hashable:
    ports = layer.quantization and (layer.quantization.input, layer.quantization.output)
    return layer.slides, layer.padding_mode, layer.activation, layer.dtype, ports


def _depthwise_followers(heads: list[Node], sole_readers: Mapping[Value, Node]) -> list[Node]:
    followers = []
    for head in heads:
        follower = sole_readers.get(head.output)
        if not follower or not isinstance(follower.op, Convolution):
            return []
        layer, count = filter_of(follower), filter_of(head).out_channels
        if not (layer.slides and layer.groups == layer.channels == layer.out_channels == count):
            return []
        followers.append(follower)
    return followers if len({_manner(filter_of(node)) for node in followers}) == 1 else []


def _stack(nodes: list[Node], source: Value, groups: int) -> Node:
    layers = list(map(filter_of, nodes))
    weights = np.concatenate([layer.weights.values for layer in layers])
    bias = np.concatenate(
        [
            np.zeros(layer.out_channels, np.int32 if layer.quantization else layer.dtype)
            if layer.weights.bias is None
            else layer.weights.bias
            for layer in layers
        ]
    )
    stacked = replace(
        layers[0],
        weights=Weights(weights, bias),
        channels=weights.shape[1] * groups,
        out_channels=len(weights),
        groups=groups,
        quantization=_stacked_quantization(layers),
    )
    return Node(Convolution((stacked,)), (source,), replace(nodes[0].output), nodes[0].origin)


def _stacked_quantization(layers: list[Filter]) -> Quantization | None:
    if not (first := layers[0].quantization):
        return None
    pairs = [
        [np.broadcast_to(each, layer.out_channels) for each in layer.quantization.weights]
        for layer in layers
        if layer.quantization
    ]
    scales, zero_points = map(np.concatenate, zip(*pairs, strict=True))
    return replace(first, weights=(scales, zero_points))
