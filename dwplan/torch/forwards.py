"""The `forward` methods that convolutions and Sequentials are given.

A layer that is called alone does its own work and no more. Only a Sequential folds and fuses, since
only there is it certain that nothing else reads the results in between.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.modules import module as every_module
from torch.utils._device import DeviceContext

from dwplan.torch.layers import CONVOLUTIONS, can_read, is_known
from dwplan.torch.runs import Runner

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
        self._runner = Runner()

    def __call__(self, input: Any) -> Any:
        self._refuse_training()
        conv = self.module
        y = None if _is_intercepted() or not is_known(conv) else self._runner([conv], input)
        return type(conv).forward(conv, input) if y is None else y

    def _note(self) -> str:
        return "dwplan: planned" if is_known(self.module) and can_read([self.module]) else ""


class _SequentialForward(_Forward):
    """Gives each run of plain layers to a runner, and calls the other layers."""

    def __init__(self, sequential: nn.Module) -> None:
        super().__init__(sequential)
        self._runners: dict[int, Runner] = {}  # by position among the steps

    def __call__(self, input: Any) -> Any:
        self._refuse_training()
        if _is_intercepted() or _has_global_hooks():
            return type(self.module).forward(self.module, input)
        runners = {}
        for position, layers in enumerate(_steps(self.module)):
            if len(layers) > 1:
                runner = runners[position] = self._runners.setdefault(position, Runner())
                if (y := runner(layers, input)) is not None:
                    input = y
                    continue
            for layer in layers:
                input = layer(input)
        self._runners = runners
        return input

    def _note(self) -> str:
        lengths = [len(run) for run in _steps(self.module) if len(run) > 1 and can_read(run)]
        return f"dwplan: runs of {lengths} layers" if lengths else ""


def _steps(sequential: nn.Module) -> Iterator[Sequence[nn.Module]]:
    """Each run, which is a convolution and the plain layers after it, and each other layer alone.

    It looks at a run only when its turn comes, because the layers before it may change it.
    """
    run: list[nn.Module] = []
    for layer in _leaves(sequential):
        if (run or type(layer) in CONVOLUTIONS) and is_known(layer) and _is_plain(layer):
            run.append(layer)
            continue
        if run:
            yield run
            run = []
        yield [layer]
    if run:
        yield run


def _leaves(sequential: Any) -> Iterator[nn.Module]:
    for child in sequential:
        if _is_sequential(child) and _is_plain(child):
            yield from _leaves(child)
        else:
            yield child


def _is_sequential(module: nn.Module) -> bool:
    kind = type(module)
    return kind is nn.Sequential or (
        issubclass(kind, nn.Sequential)
        and kind.forward is nn.Sequential.forward
        and kind.__call__ is nn.Sequential.__call__
    )


def _is_plain(module: nn.Module) -> bool:
    """Whether calling it only infers, as its class says: a hook or a patch could do anything."""
    state = vars(module)
    if state["training"] or state["_forward_hooks"] or state["_forward_pre_hooks"]:
        return False
    forward = state.get("forward")
    return forward is None or (isinstance(forward, _Forward) and forward.module is module)


def _has_global_hooks() -> bool:
    return bool(every_module._global_forward_hooks or every_module._global_forward_pre_hooks)


def _is_intercepted() -> bool:
    """Whether something wants to see or change each of PyTorch's operators."""
    return bool(
        _is_compiling()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._len_torch_dispatch_stack()
        or (torch._C._len_torch_function_stack() and _has_function_mode())
        or _is_autocast()
    )


def _has_function_mode() -> bool:
    """A default device is a mode too, but it only places new tensors."""
    modes = torch.overrides._get_current_function_mode_stack()
    return any(type(mode) is not DeviceContext for mode in modes)


def _is_autocast() -> bool:
    """Asks the dispatcher, since no public function does so in every release without a warning."""
    return not torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.AutocastCPU)
