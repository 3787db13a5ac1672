"""Rewrites that hold for every input size, and so are made once. Each takes linear time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dwplan.graph.ops.conversions import Dequantize, Quantize
from dwplan.graph.passes.chains import link_chains
from dwplan.graph.passes.dilation import recognise_dilation
from dwplan.graph.passes.expressions import fuse_elementwise
from dwplan.graph.passes.folding import LAYERS, absorb_padding, filter_of, fold_into_filters
from dwplan.graph.passes.gates import absorb_gates
from dwplan.graph.passes.heads import stack_heads
from dwplan.graph.passes.upsampling import defer_upsampling
from dwplan.graph.values import Graph, Node

_MOVES = recognise_dilation, absorb_padding
_ARITHMETIC = fuse_elementwise, fold_into_filters
_LAYERS = stack_heads, link_chains, absorb_gates
PASSES = *_MOVES, defer_upsampling, *_ARITHMETIC, *_LAYERS


def optimise(graph: Graph) -> Graph:
    for rewrite in _quantized_passes() if any(map(_is_quantized, graph.nodes)) else PASSES:
        graph = rewrite(graph)
    return graph


def _is_quantized(node: Node) -> bool:
    kind = type(node.op)
    return bool(filter_of(node).stored) if kind in LAYERS else kind in (Quantize, Dequantize)


def _quantized_passes() -> Sequence[Callable[[Graph], Graph]]:
    from dwplan.graph.passes import quantized  # which float models need not import

    return (
        *_MOVES,
        defer_upsampling,
        quantized.dequantize_late,
        quantized.quantize_early,
        quantized.tabulate,
        quantized.look_up_early,
        quantized.tabulate,  # which joins the tables that have met
        *_ARITHMETIC,
        quantized.absorb_conversions,
        *_MOVES,  # again, for those that conversions kept from their layers
        quantized.quantize_channels_last,
        *_LAYERS,
    )
