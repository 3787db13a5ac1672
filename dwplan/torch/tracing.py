"""Find out from a module's own `forward` which of its children only feed one another."""

from __future__ import annotations

import copy
import inspect
from collections import Counter
from typing import Any
from weakref import WeakValueDictionary

from torch import fx, nn


class _ChildTracer(fx.Tracer):
    def __init__(self) -> None:
        super().__init__()
        self.live_results: WeakValueDictionary[fx.Node, fx.Proxy] = WeakValueDictionary()

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return True

    def proxy(self, node: fx.Node) -> fx.Proxy:
        result = self.live_results[node] = super().proxy(node)
        return result


def chained_children(parent: nn.Module) -> list[tuple[Any, Any]]:
    """The pairs of children that `parent.forward` uses as second(first(x)), and in no other way."""
    for parameter in inspect.signature(parent.forward).parameters.values():
        if parameter.default is not parameter.empty or parameter.kind in (
            parameter.VAR_POSITIONAL,
            parameter.VAR_KEYWORD,
        ):
            return []  # a trace would see only one of the paths that it chooses between
    tracer, shared = _ChildTracer(), {id(tensor): tensor for tensor in parent.parameters()}
    try:
        traced = copy.deepcopy(parent, shared)  # `forward` may store what it is given
        nodes = tracer.trace(traced).nodes
    except Exception:  # control flow that depends on the data; all that is lost is the folding
        return []
    children = dict(parent.named_children())
    uses = Counter(n.target.split(".")[0] for n in nodes if n.op in ("call_module", "get_attr"))
    called_once = {
        node: children[node.target]
        for node in nodes
        if node.op == "call_module" and node.target in children and uses[node.target] == 1
    }
    return [
        (first, called_once[user])
        for node, first in called_once.items()
        for user in node.users
        # A result that outlives the trace was stored, for someone else to read.
        if len(node.users) == 1 and user in called_once and node not in tracer.live_results
    ]
