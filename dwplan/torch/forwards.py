"""The `forward` methods that accelerated layers are given.

A layer that is called alone always does its own work and no more. Only its parent's `forward`
folds or fuses it, so code that reaches into a model for features gets what it got before.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from torch import Tensor, nn

from dwplan.torch.chains import FLOATS, Affine, Chain, Stage
from dwplan.torch.tracing import chained_children

_NORM_RANKS = {nn.BatchNorm1d: 1, nn.BatchNorm2d: 2}
_DO_NOTHING = (nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d)
_ACTIVATIONS = {nn.ReLU: "relu", nn.Hardswish: "hardswish", nn.SiLU: "silu"}

# The convolutions and normalisations that the running parent has folded together.
_folded: ContextVar[Sequence[nn.Module]] = ContextVar("folded", default=())


def install_forwards(root: nn.Module) -> None:
    uses = Counter(module for _, module in root.named_modules(remove_duplicate=False))
    for module in uses:
        if isinstance(vars(module).get("forward"), _Forward):  # from an earlier snapshot
            del module.forward, module.extra_repr
    pairs = {parent: _traced_pairs(parent, uses) for parent in uses}
    for module in filter(_can_plan, uses):
        _ConvForward(module).install()
    for parent in uses:
        if _is_sequential(parent):
            _SequentialForward(parent).install()
            for conv, norm in itertools.pairwise(_leaves(parent)):
                if _can_fold(conv, norm):
                    _NormForward(norm).install()
        elif pairs[parent]:
            _ParentForward(parent, pairs[parent]).install()
            for conv, norm in pairs[parent]:
                _NormForward(norm).install()
                conv.forward.prepare_to_fold(norm.forward.affine)


def _traced_pairs(parent: nn.Module, uses: Counter[nn.Module]) -> list[tuple[Any, Any]]:
    has_norm = any(type(child) in _NORM_RANKS for child in parent.children())
    if not has_norm or _is_sequential(parent) or _is_patched(parent):
        return []
    return [
        (conv, norm)
        for conv, norm in chained_children(parent)
        if _can_fold(conv, norm) and uses[conv] == uses[norm] == 1
    ]


def _has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def _is_patched(module: nn.Module) -> bool:
    """Whether someone else has replaced its `forward`."""
    return "forward" in vars(module) and not isinstance(module.forward, _Forward)


def _is_plain(module: nn.Module) -> bool:
    """Whether it only infers, as its class says: a hook or a patch could do anything."""
    return not (module.training or _has_hooks(module) or _is_patched(module))


def _is_sequential(module: nn.Module) -> bool:
    return (
        isinstance(module, nn.Sequential)
        and type(module).forward is nn.Sequential.forward
        and not _is_patched(module)
    )


def _can_plan(conv: Any) -> bool:
    return (
        type(conv) in (nn.Conv1d, nn.Conv2d)
        and _is_plain(conv)
        and conv.weight.is_cpu
        and conv.weight.dtype in FLOATS
        and conv.weight.numel() > 0
    )


def _can_fold(conv: Any, norm: Any) -> bool:
    return (
        _can_plan(conv)
        and _NORM_RANKS.get(type(norm)) == len(conv.stride)
        and _is_plain(norm)
        and norm.running_mean is not None
        and norm.num_features == conv.out_channels
    )


def _leaves(sequential: Any) -> Iterator[nn.Module]:
    for child in sequential:
        if _is_sequential(child) and not _has_hooks(child):
            yield from _leaves(child)
        else:
            yield child


class _Forward:
    """Stands in for the `forward` of one module, and says so when the module is printed."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module

    def install(self) -> None:
        vars(self._module).update(forward=self, extra_repr=self._extra_repr)

    def _note(self) -> str:
        return ""

    def _extra_repr(self) -> str:
        return ", ".join(filter(None, (self._note(), type(self._module).extra_repr(self._module))))

    def _refuse_training(self) -> None:
        if self._module.training:
            raise ValueError("the module is in training mode, and dwplan only infers: call eval()")


class _ConvForward(_Forward):
    def __init__(self, conv: nn.Module) -> None:
        super().__init__(conv)
        self.stage = Stage.of(conv)
        self._alone = self._with_norm = Chain([self.stage])

    def prepare_to_fold(self, affine: Affine) -> None:
        self._with_norm = Chain([self.stage.then_affine(affine)])

    def __call__(self, input: Tensor) -> Tensor:
        self._refuse_training()
        return self._with_norm(input) if self._module in _folded.get() else self._alone(input)

    def _note(self) -> str:
        return "dwplan: planned"


class _NormForward(_Forward):
    def __init__(self, norm: nn.Module) -> None:
        super().__init__(norm)
        self.affine = Affine.of(norm)

    def __call__(self, input: Tensor) -> Any:
        norm = self._module
        return input if norm in _folded.get() else type(norm).forward(norm, input)

    def _note(self) -> str:
        return "dwplan: folded"


class _ParentForward(_Forward):
    """Runs the module's own `forward`, in which each pair is only used as norm(conv(x))."""

    def __init__(self, parent: nn.Module, pairs: Sequence[tuple[nn.Module, nn.Module]]) -> None:
        super().__init__(parent)
        self._pairs = pairs
        self._settings = _settings(parent)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        token = _folded.set(self._foldable())
        try:
            return type(self._module).forward(self._module, *args, **kwargs)
        finally:
            _folded.reset(token)

    def _foldable(self) -> list[nn.Module]:
        """The trace only holds for the settings and the children that it saw."""
        if _settings(self._module) != self._settings:
            return []
        return [layer for pair in self._pairs if all(map(_is_plain, pair)) for layer in pair]


def _settings(module: nn.Module) -> list[Any]:
    flags = [value for value in vars(module).values() if isinstance(value, (int, float, str))]
    return [*flags, *module._modules.values()]


class _SequentialForward(_Forward):
    """Runs each chain of convolutions in a Sequential as one."""

    def __init__(self, sequential: nn.Module) -> None:
        super().__init__(sequential)
        self._linked: tuple[list[Any], list[Callable[[Any], Any]]] = [], []

    def __call__(self, input: Any) -> Any:
        self._refuse_training()
        for step in self._steps():
            input = step(input)
        return input

    def _note(self) -> str:
        lengths = [len(step.stages) for step in self._steps() if isinstance(step, Chain)]
        return f"dwplan: convolutions in chains of {lengths}" if lengths else ""

    def _steps(self) -> list[Callable[[Any], Any]]:
        """Worked out again if a child has been replaced or given a hook since."""
        state = [(leaf, _is_plain(leaf)) for leaf in _leaves(self._module)]
        if state != self._linked[0]:
            self._linked = state, _link([leaf for leaf, _ in state])
        return self._linked[1]


def _link(leaves: Sequence[Any]) -> list[Callable[[Any], Any]]:
    steps: list[Any] = []
    for leaf in leaves:
        last = steps[-1] if steps and isinstance(steps[-1], Stage) else None
        if not _is_plain(leaf):
            steps.append(leaf)
        elif isinstance(leaf.forward, _ConvForward):
            steps.append(leaf.forward.stage)
        elif last and (longer := _extended(last, leaf)):
            steps[-1] = longer
        elif type(leaf) not in _DO_NOTHING:
            steps.append(leaf)
    runs = itertools.groupby(steps, lambda step: isinstance(step, Stage) and step.weights.ndim)
    return [step for rank, run in runs for step in ([Chain(list(run))] if rank else run)]


def _extended(stage: Stage, layer: Any) -> Stage | None:
    """The stage that also does the work of `layer`, if there is one."""
    kind = type(layer)
    if stage.activation is not None:
        return None
    if isinstance(layer.forward, _NormForward) and _NORM_RANKS[kind] == stage.weights.ndim - 2:
        return stage.then_affine(layer.forward.affine)
    if kind in (nn.Hardtanh, nn.ReLU6):
        return stage._replace(activation=(layer.min_val, layer.max_val))
    return stage._replace(activation=_ACTIVATIONS[kind]) if kind in _ACTIVATIONS else None
