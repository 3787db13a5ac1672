"""Tell at little cost that modules still hold the objects that they did.

Each call of a model checks every layer, after its kernels have emptied the caches. So a guard keeps
flat lists of what to look up, and walks them without a Python loop.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain
from operator import attrgetter, is_, itemgetter
from typing import Any

from torch import nn

from dwplan.torch.layers import entries_of

_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_forward_of = attrgetter("forward")


class Guard:
    """Watches classes, modes, hooks, patches and children, and what `entries_of` lists.

    It does not look inside tensors, which is the work of a snapshot.
    """

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        states = list(map(vars, modules))
        parents = [vars(module) for module in modules if isinstance(module, nn.Sequential)]
        entries = [(state, name) for state in states for name in ("training", "forward", *_HOOKS)]
        entries += [(state, "_modules") for state in parents]
        entries += chain.from_iterable(map(entries_of, modules))
        entries.sort(key=itemgetter(1))  # neighbours are in different dicts, so misses overlap
        self._dicts, self._names = [each for each, _ in entries], [name for _, name in entries]
        self._modules, self._classes = modules, list(set(map(type, modules)))
        self._children = [state["_modules"].values() for state in parents]
        self._sized = [*states, *(state[name] for state in states for name in _HOOKS)]
        self._objects, self._sizes = list(self._look()), list(map(len, self._sized))
        self._child_list = list(chain(*self._children))

    def holds(self) -> bool:
        return (
            all(map(is_, self._look(), self._objects))
            and list(map(len, self._sized)) == self._sizes
            and list(chain(*self._children)) == self._child_list
        )

    def _look(self) -> Iterable[Any]:
        return chain(
            map(dict.get, self._dicts, self._names),
            map(type, self._modules),
            map(_forward_of, self._classes),
        )
