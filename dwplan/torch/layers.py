"""Read PyTorch's layers into a graph. A new kind of layer is one row of `_KINDS`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral, Real
from operator import sub
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor, nn

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.model import Model, compile_graph
from dwplan.graph.ops.convolution import Filter
from dwplan.graph.ops.op import Value
from dwplan.graph.ops.slides import Slide
from dwplan.graph.values import Graph, Port
from dwplan.runtime.arena import Arenas
from dwplan.spec.arguments import Array

# With their numbers of spatial axes.
_TRANSPOSED: dict[type[nn.Module], int] = {nn.ConvTranspose1d: 1, nn.ConvTranspose2d: 2}
CONVOLUTIONS: dict[type[nn.Module], int] = {nn.Conv1d: 1, nn.Conv2d: 2, **_TRANSPOSED}

_NORMS = {nn.BatchNorm1d: 1, nn.BatchNorm2d: 2}
_FLOATS = {torch.float16: np.float16, torch.float32: np.float32, torch.float64: np.float64}
# Set on a layer itself, one of these hides a method or a registered tensor.
_HIDING = frozenset(
    {"_conv_forward", "_output_padding", "weight", "bias", "running_mean", "running_var"}
)

# Runs take turns, so they share arenas, which then stay in cache. The last model frees them.
_shared: WeakValueDictionary[str, Arenas] = WeakValueDictionary()


class _Kind:
    """How to add a layer to a graph, and all the attributes and tensors that decide its result.

    `suits` tests a layer against the last convolution before it. If it fails, PyTorch gets the run
    and raises what it would.
    """

    def __init__(
        self,
        add: Callable[[GraphBuilder, Value, Any], Value],
        attributes: Sequence[str] = (),
        tensors: Sequence[str] = (),
        suits: Callable[[Any, Any], bool] = lambda layer, conv: True,
    ) -> None:
        self.add, self.attributes, self.tensors, self.suits = add, attributes, tensors, suits


def is_known(layer: nn.Module) -> bool:
    """Whether its class is one that can be read, with the `forward` that PyTorch gave it."""
    kind, state = type(layer), vars(layer)
    return (
        kind in _FORWARDS
        and kind.forward is _FORWARDS[kind]
        and state.keys().isdisjoint(_HIDING)
        and state.get("track_running_stats", True)
    )


def is_compiled(layer: nn.Module, conv: nn.Module) -> bool:
    """In float64, what does not fold into a convolution would run in NumPy, slower than PyTorch."""
    return type(layer) in _FOLDED or getattr(conv.weight, "dtype", None) != torch.float64


def entries_of(layer: nn.Module) -> list[tuple[dict[str, Any], str]]:
    """Where it keeps all that a reading of it depends on: each dict, and the name in it."""
    kind, state = _KINDS.get(type(layer), _NOTHING), vars(layer)
    homes = ["_parameters" if name in layer._parameters else "_buffers" for name in kind.tensors]
    entries = [(state, name) for name in (*kind.attributes, *dict.fromkeys(homes))]
    return entries + [(state[home], name) for home, name in zip(homes, kind.tensors, strict=True)]


def state_of(layers: Sequence[nn.Module]) -> tuple[list[Any], list[Tensor]]:
    """The settings and the tensors of known layers."""
    settings, tensors = [], []
    for layer in layers:
        kind = _KINDS[type(layer)]
        held = [getattr(layer, name, None) for name in kind.tensors]
        settings.append([kind, *map(vars(layer).get, kind.attributes), *map(type, held)])
        tensors += [tensor for tensor in held if tensor is not None]
    return settings, tensors


def can_read(layers: Sequence[Any]) -> bool:
    """Whether known layers, of which the first is a convolution, make a run that dwplan takes."""
    if not all(is_dense_float(tensor) and tensor.numel() for tensor in state_of(layers)[1]):
        return False
    conv = layers[0]
    for layer in layers:
        if not _KINDS[type(layer)].suits(layer, conv):
            return False
        conv = layer if type(layer) in CONVOLUTIONS else conv
    return True


def read(layers: Sequence[Any]) -> Model:
    """The model holds copies of the tensors."""
    builder, weight = GraphBuilder(), layers[0].weight
    x = builder.input(np.dtype(_FLOATS[weight.dtype]), ("?",) * weight.ndim)
    with np.errstate(all="ignore"):
        for layer in layers:
            builder.origin = type(layer).__name__
            x = _KINDS[type(layer)].add(builder, x, layer)
    return model_of(builder.graph([x]))


def model_of(graph: Graph, n_threads: int | None = None) -> Model:
    inputs = [f"input {index}" for index in range(len(graph.inputs))]
    outputs = [Port._of(f"output {i}", y.dtype, y.shape) for i, y in enumerate(graph.outputs)]
    arenas = _shared.setdefault("arenas", Arenas())
    return compile_graph(graph, inputs, outputs, n_threads, arenas=arenas)


def channels_of(conv: Any) -> tuple[int, int]:
    """Of its input and its output, as its weights have them."""
    first, second = len(conv.weight), conv.weight.shape[1] * conv.groups
    return (first, second) if type(conv) in _TRANSPOSED else (second, first)


def is_dense_float(tensor: Any) -> bool:
    """Whether it is a tensor of no subclass that NumPy can view as floats."""
    return (
        type(tensor) in (Tensor, nn.Parameter)
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and tensor.dtype in _FLOATS
        and not tensor.is_nested
    )


def array_of(tensor: Tensor) -> Array:
    """A copy in float32 at least, so that folding neither overflows nor rounds."""
    dtype = torch.promote_types(tensor.dtype, torch.float32)
    return tensor.detach().to(dtype, memory_format=torch.contiguous_format, copy=True).numpy()


def _vector(builder: GraphBuilder, x: Value, tensor: Tensor) -> Value:
    return replace(builder.constant(array_of(tensor)), dtype=x.dtype)


def _is_vector(tensor: Tensor | None, size: int, dtype: torch.dtype) -> bool:
    return tensor is None or (tensor.shape == (size,) and tensor.dtype == dtype)


def _per_axis(sizes: Any, count: int, least: int = 1) -> list[int]:
    """Empty if it is not valid. A list is not, since it could change unseen."""
    sizes = sizes if isinstance(sizes, tuple) else (sizes,)
    is_valid = len(sizes) in (1, count) and all(isinstance(n, Integral) for n in sizes)
    return list(map(int, sizes)) * (count // len(sizes)) if is_valid and min(sizes) >= least else []


def _slides(conv: Any) -> list[Slide]:
    """Fewer than the convolution has axes, if its attributes are not valid."""
    rank, kernel = CONVOLUTIONS[type(conv)], conv.weight.shape[2:]
    steps = _per_axis(conv.stride, rank), _per_axis(conv.dilation, rank)
    slides = list(map(Slide, kernel, *steps))
    if conv.padding_mode != "zeros":  # PyTorch then ignores `padding`
        pads = _per_axis(tuple(reversed(conv._reversed_padding_repeated_twice)), 2 * rank, least=0)
        sides = zip(pads[1::2], pads[::2], strict=True)
    elif conv.padding == "same":
        return [slide._replace(same="after") for slide in slides if slide.stride == 1]
    else:
        pads = _per_axis(0 if conv.padding == "valid" else conv.padding, rank, least=0)
        sides = zip(pads, pads, strict=True)
    return [s._replace(before=a, after=b) for s, (a, b) in zip(slides, sides, strict=False)]


def _convolution(builder: GraphBuilder, x: Value, conv: Any) -> Value:
    bias = None if conv.bias is None else array_of(conv.bias)
    layer = Filter.of(
        array_of(conv.weight), bias, _slides(conv), int(conv.groups), conv.padding_mode
    )
    return builder.convolve(x, layer)


def _transposed(builder: GraphBuilder, x: Value, conv: Any) -> Value:
    _, strides, dilations, before, *_ = zip(*_slides(conv), strict=True)
    after = list(map(sub, before, _per_axis(conv.output_padding, len(before), least=0)))
    arrays = array_of(conv.weight), None if conv.bias is None else array_of(conv.bias)
    return builder.conv_transpose(x, *arrays, strides, dilations, before, after, int(conv.groups))


def _transposed_suits(conv: Any, before: Any) -> bool:
    if conv.padding_mode != "zeros" or isinstance(conv.padding, str):
        return False
    added = _per_axis(conv.output_padding, CONVOLUTIONS[type(conv)], least=0)
    return bool(added and _convolution_suits(conv, before)) and all(
        count < max(slide.stride, slide.dilation)
        for count, slide in zip(added, _slides(conv), strict=True)
    )


def _convolution_suits(conv: Any, before: Any) -> bool:
    weight, rank = conv.weight, CONVOLUTIONS[type(before)]
    return bool(
        CONVOLUTIONS[type(conv)] == rank
        and weight is not None
        and (weight.ndim, weight.dtype) == (rank + 2, before.weight.dtype)
        and _is_vector(conv.bias, channels_of(conv)[1], weight.dtype)
        and len(_slides(conv)) == rank
        and conv.padding_mode in ("zeros", "reflect", "replicate", "circular")
    )


def _norm(builder: GraphBuilder, x: Value, norm: Any) -> Value:
    mean, variance = norm.running_mean, norm.running_var
    scale = torch.ones_like(mean) if norm.weight is None else norm.weight
    shift = torch.zeros_like(mean) if norm.bias is None else norm.bias
    scale, shift, mean, variance = (_vector(builder, x, v) for v in (scale, shift, mean, variance))
    return builder.batch_norm(x, scale, shift, mean, variance, norm.eps)


def _norm_suits(norm: Any, conv: Any) -> bool:
    if norm.running_mean is None or norm.running_var is None or not isinstance(norm.eps, Real):
        return False
    dtype, vectors = norm.running_mean.dtype, state_of([norm])[1]
    return (
        _NORMS[type(norm)] == CONVOLUTIONS[type(conv)]
        and dtype in (conv.weight.dtype, torch.promote_types(conv.weight.dtype, torch.float32))
        and all(_is_vector(vector, channels_of(conv)[1], dtype) for vector in vectors)
    )


def _prelu(builder: GraphBuilder, x: Value, layer: Any) -> Value:
    return builder.apply("prelu", x, builder.per_channel(_vector(builder, x, layer.weight), x))


def _prelu_suits(layer: Any, conv: Any) -> bool:
    return any(
        _is_vector(layer.weight, size, conv.weight.dtype) for size in (1, channels_of(conv)[1])
    )


def hardsigmoid(builder: GraphBuilder, x: Value) -> Value:
    return builder.apply("divide", builder.clamp(builder.apply("add", x, 3), 0, 6), 6)


def _function(name: str) -> _Kind:
    return _Kind(lambda builder, x, layer: builder.apply(name, x))


def _are_numbers(*values: Any) -> bool:
    return all(isinstance(value, Real) for value in values)


_CONVOLUTION = _Kind(
    _convolution,
    ["stride", "dilation", "groups", "padding", "padding_mode", "_reversed_padding_repeated_twice"],
    ["weight", "bias"],
    _convolution_suits,
)
_TRANSPOSED_CONVOLUTION = _Kind(
    _transposed,
    [*_CONVOLUTION.attributes, "output_padding"],
    _CONVOLUTION.tensors,
    _transposed_suits,
)
_NORM = _Kind(
    _norm,
    ["eps", "track_running_stats"],
    ["weight", "bias", "running_mean", "running_var"],
    _norm_suits,
)
_CLAMP = _Kind(
    lambda builder, x, layer: builder.clamp(x, layer.min_val, layer.max_val),
    ["min_val", "max_val"],
    suits=lambda a, conv: _are_numbers(a.min_val, a.max_val) and a.min_val <= a.max_val,
)
_NOTHING = _Kind(lambda builder, x, layer: x)

_FOLDED: dict[type[nn.Module], _Kind] = {
    **dict.fromkeys(CONVOLUTIONS, _CONVOLUTION),
    **dict.fromkeys(_TRANSPOSED, _TRANSPOSED_CONVOLUTION),
    **dict.fromkeys(_NORMS, _NORM),
    **dict.fromkeys([nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d], _NOTHING),
    nn.ReLU: _Kind(lambda builder, x, layer: builder.clamp(x, 0, None)),
    nn.ReLU6: _CLAMP,
    nn.Hardtanh: _CLAMP,
    nn.Hardswish: _function("hardswish"),
    nn.SiLU: _function("silu"),
}
_KINDS: dict[type[nn.Module], _Kind] = {
    **_FOLDED,
    nn.Sigmoid: _function("sigmoid"),
    nn.Tanh: _function("tanh"),
    nn.Hardsigmoid: _Kind(lambda builder, x, layer: hardsigmoid(builder, x)),
    nn.PReLU: _Kind(_prelu, tensors=["weight"], suits=_prelu_suits),
    nn.LeakyReLU: _Kind(
        lambda builder, x, layer: builder.apply("prelu", x, layer.negative_slope),
        ["negative_slope"],
        suits=lambda layer, conv: _are_numbers(layer.negative_slope),
    ),
    nn.GELU: _Kind(
        lambda builder, x, layer: builder.gelu(x, layer.approximate == "tanh"),
        ["approximate"],
        suits=lambda layer, conv: layer.approximate in ("none", "tanh"),
    ),
}
# A class may have been patched before this file was imported.
_FORWARDS = {
    kind: kind.forward
    for kind in _KINDS
    if getattr(kind.forward, "__globals__", {}).get("__package__") == "torch.nn.modules"
}
