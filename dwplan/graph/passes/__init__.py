"""Rewrites that hold for every input size, and so are made once. Each takes linear time."""

from __future__ import annotations

from dwplan.graph.passes.chains import link_chains
from dwplan.graph.passes.dilation import recognise_dilation
from dwplan.graph.passes.expressions import fuse_elementwise
from dwplan.graph.passes.folding import absorb_padding, fold_into_filters
from dwplan.graph.passes.gates import absorb_gates
from dwplan.graph.passes.heads import stack_heads
from dwplan.graph.passes.upsampling import defer_upsampling
from dwplan.graph.values import Graph

PASSES = (
    recognise_dilation,
    absorb_padding,
    defer_upsampling,
    fuse_elementwise,
    fold_into_filters,
    stack_heads,
    link_chains,
    absorb_gates,
)


def optimise(graph: Graph) -> Graph:
    for rewrite in PASSES:
        graph = rewrite(graph)
    return graph
