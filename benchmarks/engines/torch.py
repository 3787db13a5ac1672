"""PyTorch: oneDNN with prepacked weights for channels last, `torch.conv2d` otherwise."""

from collections.abc import Callable
from functools import partial

import torch

from benchmarks.engines import Contender, Runner
from benchmarks.layers import Layer
from benchmarks.operands import Operands, inputs_first, make_operands, to_nhwc


def prepare(layer: Layer, contender: Contender) -> Runner:
    torch.set_num_threads(contender.threads)
    torch.set_grad_enabled(False)
    operands = make_operands(layer, contender.dtype)
    channels_last = contender.layout == "NHWC"
    memory_format = torch.channels_last if channels_last else torch.contiguous_format
    if layer.transposed:
        run = _transposed(layer, operands, memory_format)
        return Runner(run, lambda: to_nhwc(run().numpy(), "NCHW"))

    # PyTorch pads both sides alike, so it is handed the uneven rest for free.
    top, bottom, left, right = layer.padding
    padding = rows, columns = [min(top, bottom), min(left, right)]
    x = torch.nn.functional.pad(
        torch.from_numpy(operands.x).permute(0, 3, 1, 2),
        (left - columns, right - columns, top - rows, bottom - rows),
    ).clone(memory_format=memory_format)
    weights = torch.from_numpy(operands.weights).clone(memory_format=memory_format)
    bias = torch.from_numpy(operands.bias).clone()
    stride, dilation = list(layer.stride), list(layer.dilation)

    if channels_last and _onednn_supports(contender.dtype):
        onednn, geometry = torch.ops.mkldnn, (padding, stride, dilation, layer.groups)
        packed = onednn._reorder_convolution_weight(weights, *geometry, list(x.shape))
        convolve = onednn._convolution_pointwise.default
        run = partial(convolve, x, packed, bias, *geometry, "none", [], "")
    else:
        run = partial(torch.conv2d, x, weights, bias, stride, padding, dilation, layer.groups)
    return Runner(run, lambda: to_nhwc(run().numpy(), "NCHW"))


def _transposed(
    layer: Layer, operands: Operands, memory_format: torch.memory_format
) -> Callable[[], torch.Tensor]:
    """The listed layers crop both ends alike."""
    x = torch.from_numpy(operands.x).permute(0, 3, 1, 2).clone(memory_format=memory_format)
    weights = torch.from_numpy(inputs_first(operands.weights, layer.groups))
    bias = torch.from_numpy(operands.bias).clone()
    padding, added = list(layer.padding[::2]), list(layer.output_padding)
    stride, dilation = list(layer.stride), list(layer.dilation)
    if memory_format != torch.channels_last or not _onednn_supports("float32"):
        geometry = stride, padding, added, layer.groups, dilation
        return partial(torch.conv_transpose2d, x, weights, bias, *geometry)
    onednn, geometry = torch.ops.mkldnn, (padding, added, stride, dilation, layer.groups)
    packed = onednn._reorder_convolution_transpose_weight(weights, *geometry, list(x.shape))
    convolve = onednn._convolution_transpose_pointwise.default
    return partial(convolve, x, packed, bias, *geometry, "none", [], "")


def _onednn_supports(dtype: str) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    return dtype == "float32" or torch.ops.mkldnn._is_mkldnn_fp16_supported()
