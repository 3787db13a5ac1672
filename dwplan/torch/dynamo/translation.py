"""Read a region of a functional graph into a model."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, fx

from dwplan.graph.model import Model
from dwplan.graph.ops.op import FLOAT32, Value
from dwplan.graph.ops.views import Transpose
from dwplan.torch.dynamo.examples import Size, example_of, memory_order, shape_of, size_of
from dwplan.torch.dynamo.operators import OPERATORS, Builder
from dwplan.torch.layers import array_of, model_of


def tensors_read_by(node: fx.Node) -> list[fx.Node]:
    return [each for each in node.all_input_nodes if isinstance(example_of(each), Tensor)]


class Subgraph(NamedTuple):
    """The nodes of a region, each after those that it reads."""

    inputs: list[fx.Node]
    weights: list[fx.Node]  # that the graph is given
    folded: list[fx.Node]  # which PyTorch computes from those, once
    nodes: list[fx.Node]

    @classmethod
    def of(
        cls, computed: Sequence[fx.Node], views: Collection[fx.Node], weights: Collection[fx.Node]
    ) -> Subgraph:
        """It takes in the views and the arithmetic on weights that `computed` needs."""
        part, own, needed = cls([], [], [], []), set(computed), set(computed)
        for node in reversed(computed[0].graph.nodes):
            if node not in needed:
                continue
            if node in weights:
                (part.folded if node.all_input_nodes else part.weights).append(node)
            elif node in own or node in views:
                part.nodes.append(node)
            else:
                part.inputs.append(node)
                continue
            needed.update(tensors_read_by(node))
        return cls(*(nodes[::-1] for nodes in part))


def translate(
    part: Subgraph, outputs: Sequence[fx.Node], weights: Sequence[Tensor], n_threads: int | None
) -> tuple[Model, list[tuple[Size, ...]]]:
    """The model, and the sizes that it takes after its tensors. It holds copies of the weights.

    The axes of each output come in the order in which PyTorch would keep them in memory.
    """
    g, tensors = Builder(), _folded(part, weights)
    values: dict[fx.Node, Any] = {}

    def note(node: fx.Node, value: Any) -> None:
        values[node] = value
        if isinstance(value, Value):
            g.shapes[value] = shape_of(example_of(node))

    def argument(node: fx.Node) -> Any:
        if node in tensors and node not in values:
            note(node, g.constant(array_of(tensors[node])))
        return values[node] if node in values else size_of(example_of(node))

    for node in part.inputs:
        shape = shape_of(example_of(node))
        note(node, g.input(FLOAT32, tuple(n if isinstance(n, int) else "?" for n in shape)))
    with np.errstate(all="ignore"):
        for node in part.nodes:
            g.origin, g.result = node.name, node.meta["val"]
            args, kwargs = fx.map_arg((node.args, node.kwargs), argument)
            note(node, OPERATORS[node.target].translate(g, *args, **kwargs))
    orders = [tuple(memory_order(example_of(node)) or ()) for node in outputs]
    results = [g.add(Transpose(o), values[node]) for node, o in zip(outputs, orders, strict=True)]
    return model_of(g.graph(results), n_threads), list(g.size_inputs)


def _folded(part: Subgraph, weights: Sequence[Tensor]) -> dict[fx.Node, Any]:
    tensors = dict(zip(part.weights, weights, strict=True))
    with torch.no_grad():
        for node in part.folded:
            function: Any = node.target
            args, kwargs = fx.map_arg((node.args, node.kwargs), tensors.__getitem__)
            tensors[node] = function(*args, **kwargs)
    return tensors
