"""dwplan, called as its users call it: an ordinary array in, an earlier result as `out`."""

from functools import partial
from typing import Any

import numpy as np

import dwplan
from benchmarks.engines import Contender, Runner
from benchmarks.layers import Layer
from benchmarks.operands import Array, Operands, inputs_first, make_operands, to_nhwc


def geometry(layer: Layer, layout: str = "NHWC") -> dict[str, Any]:
    """The keywords that convolution and `im2col` have in common."""
    return {
        "layout": layout,
        "stride": layer.stride,
        "dilation": layer.dilation,
        "padding": layer.pad_pairs,
    }


def make_plan(
    layer: Layer, operands: Operands, layout: str = "NHWC", n_threads: int | None = None
) -> dwplan.Plan:
    quantization = None
    if scales := operands.scales:
        quantization = dwplan.Quantization(
            input=(scales.input, scales.zero_point),
            weights=(scales.weights, 0),
            output=(scales.output, scales.zero_point),
        )
    plan, weights = dwplan.plan_conv, operands.weights
    if layer.transposed:
        plan = partial(dwplan.plan_conv_transpose, output_padding=layer.output_padding)
        weights = inputs_first(weights, layer.groups)
    return plan(
        operands.x.shape,
        weights,
        operands.bias,
        groups=layer.groups,
        dtype=operands.x.dtype,
        weights_layout="OIHW",
        quantization=quantization,
        n_threads=n_threads,
        **geometry(layer, layout),
    )


def prepare(layer: Layer, contender: Contender) -> Runner:
    layout, threads = contender.layout, contender.threads
    operands = make_operands(layer, contender.dtype, layout)
    if contender.operation == "im2col":
        options = {"n_threads": threads, **geometry(layer, layout)}
        allocating = partial(dwplan.im2col, operands.x, layer.kernel, **options)
        out = allocating()
        run, strategy = partial(allocating, out=out), "im2col"
        nhwc = out.reshape(*layer.output_shape[:3], -1)
    else:
        plan = make_plan(layer, operands, layout, threads)
        allocating = partial(plan.run, operands.x)
        out = allocating()
        run, strategy = partial(allocating, out), plan.name
        nhwc = to_nhwc(out, layout)

    def result() -> Array:
        out.fill(np.nan if out.dtype.kind == "f" else 0)  # exposes outputs that a run skips
        run()
        return nhwc

    return Runner(run, result, run_allocating=allocating, strategy=strategy)
