"""Hide `interpolate` from AOTAutograd, which would break it into dozens of slow operators."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses import FakeTensor
from torch.nn import functional

_SIGNATURE = inspect.signature(functional.interpolate)


def _interpolate(
    x: Tensor,
    size: Sequence[int] | None,
    scales: Sequence[float] | None,
    mode: str,
    align_corners: bool | None,
) -> Tensor:
    return functional.interpolate(x, size, scales, mode, align_corners)


torch.library.custom_op("dwplan::interpolate", _interpolate, mutates_args=()).register_fake(
    _interpolate
)
INTERPOLATE = torch.ops.dwplan.interpolate.default


def keep_interpolation_whole(captured: fx.GraphModule) -> None:
    for node in captured.graph.find_nodes(op="call_function", target=functional.interpolate):
        call = _SIGNATURE.bind(*node.args, **node.kwargs)
        call.apply_defaults()
        x, size, scale, mode, align_corners, recomputes, antialias = call.args
        image = _example(x)
        if not isinstance(image, FakeTensor) or image.requires_grad or recomputes or antialias:
            continue
        sizes, scales = (_per_axis(given, image.ndim - 2) for given in (size, scale))
        if _are(sizes, (int, torch.SymInt)) and _are(scales, (int, float)):
            node.target, node.kwargs = INTERPOLATE, {}
            node.args = x, sizes, scales, mode, align_corners
    captured.recompile()


def _example(argument: Any) -> Any:
    return argument.meta["example_value"] if isinstance(argument, fx.Node) else argument


def _per_axis(given: Any, count: int) -> Any:
    return given if given is None or isinstance(_example(given), Sequence) else [given] * count


def _are(arguments: Any, types: tuple[type, ...]) -> bool:
    return all(isinstance(_example(argument), types) for argument in _example(arguments) or ())
