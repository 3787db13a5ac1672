"""Gather what can be translated into as few regions as the other operators allow.

The graph is functional, so nodes may move. Each gets the earliest stage that its inputs permit:
an even one in PyTorch, or an odd one, which is a region. Views and arithmetic on weights belong to
no stage, and each side repeats those that it needs. So a region returns only new tensors, and
PyTorch's views of them share memory as they always did.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

from dwplan.torch.dynamo.examples import (
    example_of,
    memory_order,
    shape_of,
    size_of,
    strides_of,
    symbols_in,
)
from dwplan.torch.dynamo.operators import OPERATORS, aten
from dwplan.torch.dynamo.regions import Region
from dwplan.torch.dynamo.translation import Subgraph, tensors_read_by
from dwplan.torch.layers import is_dense_float


def is_stored(given: Any) -> bool:
    """Whether an input of a captured graph is a tensor that a module holds."""
    is_held = isinstance(given, nn.Parameter) or hasattr(given, "_dynamo_static_input_type")
    return is_held and is_dense_float(given)


def partition(
    functional: fx.GraphModule, examples: Sequence[Any], n_threads: int | None
) -> fx.GraphModule:
    """A module that gives the same results, and has a `Region` as a child for each region.

    `examples` has None for each input that the graph mutates, which is therefore no weight.
    """
    graph = functional.graph
    graph.eliminate_dead_code()
    inputs = graph.find_nodes(op="placeholder")
    if len(inputs) != len(examples):  # AOTAutograd merged aliases, or unpacked a tensor subclass
        return functional
    sizes = {size_of(n.meta["val"]): n for n in inputs if isinstance(example_of(n), torch.SymInt)}
    symbols = {size: node for size, node in sizes.items() if getattr(size, "is_Symbol", False)}
    weights = _weights(graph, examples)
    translated = {n for n in graph.nodes if n not in weights and _translates(n, weights, symbols)}
    views = {node for node in translated if OPERATORS[node.target].is_view}
    stages = _stages(graph, translated - views, views, weights)
    regions = {
        stage: nodes
        for stage, nodes in stages.items()
        if stage % 2 and any(OPERATORS[node.target].weights for node in nodes)
    }
    homes = {node: stage for stage, nodes in regions.items() for node in nodes}
    subgraphs = {stage: Subgraph.of(nodes, views, weights) for stage, nodes in regions.items()}
    wanted = {node for each in subgraphs.values() for node in each.inputs}
    for node in reversed(graph.nodes):
        if node not in homes and (node in wanted or node.is_impure()):
            wanted.update(node.all_input_nodes)

    result = fx.Graph()
    copies: dict[fx.Node, Any] = {node: result.node_copy(node) for node in inputs}
    for stage, nodes in sorted(stages.items()):
        if stage not in regions:
            for node in nodes:
                if node in wanted or node.is_impure():
                    _copy(node, result, copies)
        elif outputs := [node for node in nodes if node in wanted]:
            part, name = subgraphs[stage], f"region_{stage // 2}"
            functional.add_module(name, Region(part, outputs, list(symbols), n_threads))
            groups = part.inputs, part.weights, symbols.values()
            call = result.call_module(
                name, tuple([_copy(n, result, copies) for n in g] for g in groups)
            )
            for index, node in enumerate(outputs):
                y = result.call_function(operator.getitem, (call, index))
                copies[node] = y if isinstance(node.meta["val"], Tensor) else (y,)
    return fx.GraphModule(functional, result)


def _copy(node: fx.Node, graph: fx.Graph, copies: dict[fx.Node, Any]) -> Any:
    """Its copy in the graph, which is made when it is first needed."""
    if node not in copies:
        copies[node] = graph.node_copy(node, lambda each: _copy(each, graph, copies))
    return copies[node]


def _weights(graph: fx.Graph, examples: Sequence[Any]) -> set[fx.Node]:
    """The inputs that seldom change, and all that is computed from them alone."""
    given = dict(zip(graph.find_nodes(op="placeholder"), examples, strict=True))
    weights: set[fx.Node] = set()
    for node in graph.nodes:
        if node in given:
            is_weight = _is_weight(node, given[node])
        else:
            sources = node.all_input_nodes
            is_weight = bool(sources) and weights.issuperset(sources) and _is_repeatable(node)
        if is_weight:
            weights.add(node)
    return weights


def _is_weight(node: fx.Node, given: Any) -> bool:
    """A buffer that is neither a statistic nor a kernel may be a state, which each call changes."""
    if not is_stored(given) or symbols_in(shape_of(example_of(node))):
        return False
    is_kernel = any(n.target is aten.convolution.default and n.args[1] is node for n in node.users)
    return isinstance(given, nn.Parameter) or given.ndim == 1 or is_kernel


def _is_repeatable(node: fx.Node) -> bool:
    target: Any = node.target
    if target is operator.getitem:
        return True
    return (
        getattr(target, "namespace", None) == "aten"
        and torch.Tag.nondeterministic_seeded not in target.tags
        and isinstance(example := example_of(node), Tensor)
        and not symbols_in(shape_of(example))
        and not node.is_impure()
    )


def _translates(node: fx.Node, weights: set[fx.Node], symbols: Collection[Any]) -> bool:
    if node.op != "call_function" or not (entry := OPERATORS.get(node.target)):
        return False
    if node.target is operator.getitem:
        source = node.all_input_nodes[0]
        return _is_float32(example_of(node), symbols) and _translates(source, weights, symbols)
    for value in map(example_of, [node, *node.all_input_nodes]):
        is_size = isinstance(value, torch.SymInt) and entry.takes_sizes
        if not (_are_known([size_of(value)], symbols) if is_size else _is_float32(value, symbols)):
            return False
    if not all(node.args[place] is None or node.args[place] in weights for place in entry.weights):
        return False
    if not entry.is_view:
        has_others = not isinstance(node.meta["val"], Tensor)
        if has_others and any(user.args[1:] != (0,) for user in node.users):
            return False
        if memory_order(example_of(node)) is None:
            return False
    args, kwargs = fx.map_arg((node.args, node.kwargs), example_of)
    return entry.when(*args, **kwargs)


def _is_float32(value: Any, symbols: Collection[Any]) -> bool:
    """Whether it is a plain tensor on the CPU, with elements, whose size each call tells."""
    return (
        isinstance(value, Tensor)
        and (value.dtype, value.device.type, value.layout) == (torch.float32, "cpu", torch.strided)
        and 0 not in shape_of(value)
        and _are_known([*shape_of(value), *strides_of(value)], symbols)
    )


def _are_known(sizes: Sequence[Any], symbols: Collection[Any]) -> bool:
    return symbols_in(sizes).issubset(symbols)


def _stages(
    graph: fx.Graph, computed: set[fx.Node], views: set[fx.Node], weights: set[fx.Node]
) -> dict[int, list[fx.Node]]:
    """PyTorch's nodes keep their order, since some draw random numbers or have effects."""
    stages: dict[int, list[fx.Node]] = defaultdict(list)
    in_pytorch: dict[fx.Node, int] = {}  # the first stage at which PyTorch can have each result
    in_region: dict[fx.Node, int] = {}  # and at which a region can
    latest = 0
    for node in graph.nodes:
        ready = max(map(in_pytorch.__getitem__, node.all_input_nodes), default=0)
        if node in computed or node in views:
            in_region[node] = max(map(in_region.__getitem__, tensors_read_by(node)))
            in_pytorch[node] = ready if node in views else in_region[node] + 1
            if node in computed:
                stages[in_region[node]].append(node)
            continue
        is_size = isinstance(example_of(node), torch.SymInt) and not node.is_impure()
        if not (node.op == "placeholder" or node in weights or is_size):
            ready = latest = max(ready, latest)
            stages[ready].append(node)
        in_pytorch[node], in_region[node] = ready, ready + 1
    stages[2 * len(graph.nodes)].append(stages[latest].pop())  # the output follows every region
    return stages
