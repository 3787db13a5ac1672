"""Run the convolutions of a PyTorch module through plans, for inference.

Layers keep their classes, since models test them, and are given a `forward` from `forwards`.
Tensors cross as NumPy views, so nothing here is compiled against PyTorch.
"""

from __future__ import annotations

import copy

try:
    import torch
except ImportError as error:
    raise ImportError("dwplan.torch needs the torch extra: pip install 'dwplan[torch]'") from error

from torch import Tensor, nn

from dwplan.torch.forwards import install_forwards

__all__ = ["accelerate"]


def accelerate(module: nn.Module) -> nn.Module:
    """A copy of `module` whose Conv1d and Conv2d layers run on dwplan.

    Batch normalisation is folded into the convolution before it. Within a Sequential, activations
    are folded too, and consecutive convolutions run as one fused plan. The copy holds a snapshot of
    the weights, accepts any input size and keeps its input's memory format. Print it to see what
    was replaced.

    Raises
    ------
    ValueError
        If `module` is in training mode. The copy raises it too, when it is put in training mode
        or given an input that needs gradients.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, not {type(module).__name__}")
    if any(part.training for part in module.modules()):
        raise ValueError("module is in training mode, and dwplan only infers: call module.eval()")
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise ValueError("module has lazy layers that have no weights yet: run it once first")
    fast = _frozen_copy(module)
    install_forwards(fast)
    return fast


def _frozen_copy(module: nn.Module) -> nn.Module:
    # PyTorch refuses to copy a computed tensor, such as the weight that pruning or weight_norm
    # leaves on a layer.
    copies = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in (*vars(part).values(), *part.buffers(recurse=False))
        if isinstance(value, Tensor) and not value.is_leaf
    }
    with torch.no_grad():  # or the weights of a scripted layer become computed tensors
        return copy.deepcopy(module, copies).requires_grad_(False)
