"""The `forward` methods that convolutions and Sequentials are given.

A layer that is called alone does its own work and no more. Only a Sequential folds and fuses, since
only there is it certain that nothing else reads the results in between.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.modules import module as every_module
from torch.utils._device import DeviceContext

from dwplan.torch.guards import Guard
from dwplan.torch.layers import CONVOLUTIONS, can_read, is_compiled, is_known
from dwplan.torch.runs import Run

_Step = Run | nn.Module
_AUTOCAST = torch._C.DispatchKey.AutocastCPU
_is_compiling = getattr(torch.compiler, "is_compiling", lambda: False)  # older releases lack it


def install_forwards(root: nn.Module) -> None:
    for module in root.modules():
        if "forward" in vars(module):
            continue
        if type(module) in CONVOLUTIONS:
            _ConvForward(module).install()
        elif _is_sequential(module):
            _SequentialForward(module).install()


class _Forward:
    """Stands in for the `forward` of one module, and says so when the module is printed."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module

    def install(self) -> None:
        vars(self.module).update(forward=self, extra_repr=self._extra_repr)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.module,)  # a copy watches and packs its own weights

    def _note(self) -> str:
        raise NotImplementedError

    def _extra_repr(self) -> str:
        return ", ".join(filter(None, (self._note(), type(self.module).extra_repr(self.module))))

    def _refuse_training(self) -> None:
        if self.module.training:
            raise ValueError("the module is in training mode, and dwplan only infers: call eval()")


class _ConvForward(_Forward):
    def __init__(self, conv: nn.Module) -> None:
        super().__init__(conv)
        self._run = Run([conv], lambda layers: is_known(conv))

    def __call__(self, input: Any, *args: Any, **kwargs: Any) -> Any:
        """PyTorch takes a call with more arguments, as a transposed layer's `output_size` is."""
        self._refuse_training()
        y = None if args or kwargs or is_intercepted() else self._run(input)
        return type(self.module).forward(self.module, input, *args, **kwargs) if y is None else y

    def _note(self) -> str:
        return "dwplan: planned" if is_known(self.module) and can_read([self.module]) else ""


class _SequentialForward(_Forward):
    """Takes each run of plain layers as one step, and each other layer as another.

    A run checks its own layers when its turn comes, because the steps before it may change them.
    """

    def __init__(self, sequential: nn.Module) -> None:
        super().__init__(sequential)
        self._grouping: tuple[Guard, list[_Step]] | None = None
        self._runs: dict[tuple[int, ...], Run] = {}  # by the ids of their layers

    def __call__(self, input: Any) -> Any:
        self._refuse_training()
        if is_intercepted() or _has_global_hooks():
            return type(self.module).forward(self.module, input)
        return self._take(self._steps(), input)

    def _take(self, steps: Sequence[_Step], x: Any) -> Any:
        for step in steps:
            if not isinstance(step, Run):
                x = step(x)
            elif (y := step(x)) is not None:
                x = y
            elif _is_run(step.layers):
                x = self._take(step.layers, x)
            else:  # one has been given a hook, say
                self._grouping = None
                x = self._take(self._group(step.layers), x)
        return x

    def _steps(self) -> list[_Step]:
        if (grouping := self._grouping) and grouping[0].holds():
            return grouping[1]
        opened = [self.module]
        steps = self._group(_leaves(self.module, opened))
        self._runs = {_ids(step.layers): step for step in steps if isinstance(step, Run)}
        alone = [s for s in steps if not isinstance(s, Run) and (is_known(s) or _is_sequential(s))]
        self._grouping = Guard([*opened, *alone]), steps
        return steps

    def _group(self, layers: Iterable[nn.Module]) -> list[_Step]:
        groups: list[list[nn.Module]] = []
        is_open = False
        for layer in layers:
            if is_open and _can_join(layer, groups[-1][0]):
                groups[-1].append(layer)
            else:
                groups.append([layer])
                is_open = type(layer) in CONVOLUTIONS and _can_join(layer, layer)
        return [
            self._runs.setdefault(_ids(group), Run(group, _is_run)) if group[1:] else group[0]
            for group in groups
        ]

    def _note(self) -> str:
        runs = [
            step.layers for step in self._group(_leaves(self.module, [])) if isinstance(step, Run)
        ]
        lengths = [len(layers) for layers in runs if can_read(layers)]
        return f"dwplan: runs of {lengths} layers" if lengths else ""


def _leaves(sequential: Any, opened: list[nn.Module]) -> Iterator[nn.Module]:
    """Its layers, through the plain Sequentials in it, which are added to `opened`."""
    for child in sequential:
        if _is_sequential(child) and _is_plain(child):
            opened.append(child)
            yield from _leaves(child, opened)
        else:
            yield child


def _ids(layers: Sequence[nn.Module]) -> tuple[int, ...]:
    return tuple(map(id, layers))


def _is_run(layers: Sequence[nn.Module]) -> bool:
    return all(_can_join(layer, layers[0]) for layer in layers)


def _can_join(layer: nn.Module, first: nn.Module) -> bool:
    return is_known(layer) and _is_plain(layer) and is_compiled(layer, first)


def _is_sequential(module: nn.Module) -> bool:
    return isinstance(module, nn.Sequential) and all(
        getattr(type(module), name) is getattr(nn.Sequential, name)
        for name in ("forward", "__call__", "__iter__")
    )


def _is_plain(module: nn.Module) -> bool:
    """Whether calling it only infers, as its class says: a hook or a patch could do anything."""
    if module.training or module._forward_hooks or module._forward_pre_hooks:
        return False
    forward = vars(module).get("forward")
    return forward is None or (isinstance(forward, _Forward) and forward.module is module)


def _has_global_hooks() -> bool:
    return bool(every_module._global_forward_hooks or every_module._global_forward_pre_hooks)


def is_intercepted() -> bool:
    """Whether something wants to see or change each of PyTorch's operators."""
    return bool(
        _is_compiling()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._len_torch_dispatch_stack()
        or (torch._C._len_torch_function_stack() and _has_function_mode())
        # No public function tests for autocast in every release without a warning.
        or not torch._C._dispatch_tls_is_dispatch_key_excluded(_AUTOCAST)
    )


def _has_function_mode() -> bool:
    """A default device is a mode too, but it only places new tensors."""
    modes = torch.overrides._get_current_function_mode_stack()  # type: ignore[no-untyped-call]
    return any(type(mode) is not DeviceContext for mode in modes)
