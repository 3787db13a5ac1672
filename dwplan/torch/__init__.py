"""Run the convolutions of a PyTorch module through plans, for inference.

Modules keep their classes, since models test them. Convolutions and Sequentials get a `forward`
from `forwards`, which picks out runs of plain layers. `layers` reads a run into a dwplan.graph
model, and `runs` keeps that model for as long as `guards` and `snapshots` find no change. Tensors
cross as NumPy views, so nothing here is compiled against PyTorch.
"""

from __future__ import annotations

import copy

try:
    import torch
except ImportError as error:
    raise ImportError(
        "dwplan.torch needs the torch extra: in a clone of dwplan, pip install '.[torch]'"
    ) from error

from torch import Tensor, nn

from dwplan.torch.forwards import install_forwards

__all__ = ["accelerate"]


def accelerate(module: nn.Module) -> nn.Module:
    """Copy a module so that its 1-D and 2-D convolutions run on dwplan, for inference.

    Within a Sequential, normalisations and activations are folded into the convolutions, and
    consecutive convolutions are fused. Print the copy to see what was replaced.

    Parameters
    ----------
    module : torch.nn.Module
        In evaluation mode. It is left as it is.

    Returns
    -------
    torch.nn.Module
        A copy with the same classes, whose parameters need no gradients. It takes any input size,
        keeps its input's memory format, and follows changes to its own weights and attributes.

    Raises
    ------
    TypeError
        If `module` is not a module.
    ValueError
        If `module` is in training mode, or has lazy layers that have never run. The copy raises it
        when it is put in training mode, traced, or given an input that needs gradients.

    Examples
    --------
    >>> import torch
    >>> from torch import nn
    >>> from dwplan.torch import accelerate
    >>> module = nn.Sequential(nn.Conv2d(8, 8, 3, groups=8), nn.BatchNorm2d(8), nn.ReLU()).eval()
    >>> fast = accelerate(module)
    >>> x = torch.randn(1, 8, 32, 32)
    >>> torch.allclose(fast(x), module(x), atol=1e-5)
    True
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
