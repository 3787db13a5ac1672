"""ONNX's ConvTranspose."""

from typing import Literal

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.errors import UnsupportedModelError
from dwplan.graph.ops.op import Value
from dwplan.graph.ops.transposed import ComputedTransposedConvolution, Upsampling
from dwplan.onnx.operators.layers import add_layer
from dwplan.onnx.operators.table import AutoPad, Sizes, translates


@translates("ConvTranspose")
def _conv_transpose(
    g: GraphBuilder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    kernel_shape: Sizes = None,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    output_padding: Sizes = None,
    output_shape: Sizes = None,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
) -> Value:
    rank = len(kernel_shape or strides or dilations or output_padding or ()) or len(pads or ()) // 2
    if (rank := rank or (weights.rank or x.rank or 2) - 2) < 1:
        raise UnsupportedModelError("nothing says how many axes its kernel has")
    if kernel_shape and weights.data is not None and weights.data.shape[2:] != tuple(kernel_shape):
        raise ValueError(f"a kernel of {kernel_shape} is not {weights.data.shape}")
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads if pads and auto_pad == "NOTSET" and not output_shape else [0] * 2 * rank
    added = output_padding or [0] * rank
    same: Literal["same"] | None = "same" if auto_pad.startswith("SAME") else None
    # Some exporters start `output_shape` with the batch and the channels.
    sizes = output_shape[-rank:] if output_shape else [same] * rank
    if not len(strides) == len(dilations) == len(pads) / 2 == len(added) == len(sizes) == rank:
        raise ValueError(f"its attributes do not all suit a kernel of {rank} axes")
    if min(*pads, *added) < 0:
        raise ValueError("a pad or an output padding is below 0")
    after = [pad - extra for pad, extra in zip(pads[rank:], added, strict=True)]
    longer_before = [auto_pad != "SAME_UPPER"] * rank
    axes = tuple(map(Upsampling, strides, dilations, pads, after, sizes, longer_before))
    layer = ComputedTransposedConvolution(axes, group)
    return add_layer(g, layer, x, weights, bias)
