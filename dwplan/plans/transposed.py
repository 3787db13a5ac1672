"""Transposed convolution in one call, or planned for many."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, SupportsIndex

from numpy.typing import ArrayLike, DTypeLike

from dwplan.plans.plan import Plan
from dwplan.plans.recipe import read_device
from dwplan.plans.transposed_plan import Settings, TransposedPlan
from dwplan.spec import arguments
from dwplan.spec.activation import ActivationLike
from dwplan.spec.arguments import Array, Padding, PerAxis
from dwplan.spec.layouts import LayoutName, WeightsLayoutName
from dwplan.spec.problem import read_options


def conv_transpose(
    x: Any,
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    groups: SupportsIndex = 1,
    output_padding: PerAxis = 0,
    out: Any = None,
    layout: LayoutName = "NHWC",
    weights_layout: WeightsLayoutName | None = None,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    padding_mode: Literal["zeros"] = "zeros",
    activation: ActivationLike = None,
    quantization: None = None,
    n_threads: SupportsIndex | None = None,
    strategy: None = None,
    device: Literal["cpu"] = "cpu",
) -> Array:
    """Add the kernel, scaled by each input, to a window of outputs. Windows are `stride` apart.

    Parameters
    ----------
    x, bias, out
        As in `depthwise_conv`.
    weights : array_like
        Channels last: (*kernel, out / groups, C). Channels first: (C, out / groups, *kernel).
        They are those of the `conv` that this is the transpose of.
    groups : int
        As in `conv`. With C groups, the layer is depthwise.
    output_padding : int or sequence of int
        Outputs to add at the end of each spatial axis.
    padding : int, sequence or {"valid", "same", "causal"}
        Outputs to crop from the ends of each spatial axis. "same" and "causal" leave
        size · stride of them, and "causal" crops only at the end.
    layout, weights_layout, stride, dilation, activation, n_threads
        As in `depthwise_conv`.
    padding_mode, quantization, strategy, device
        Only the defaults are supported.

    Returns
    -------
    ndarray
        In the layout of `x`.

    Examples
    --------
    >>> x, weights = np.array([[[1.0, 2.0]]]), np.array([[[1.0, 10.0, 100.0]]])
    >>> dwplan.conv_transpose(x, weights, layout="NCL", stride=2).ravel()
    array([  1.,  10., 102.,  20., 200.])
    """
    x = arguments.array("x", x)
    plan = plan_conv_transpose(
        x.shape,
        weights,
        bias,
        groups=groups,
        output_padding=output_padding,
        dtype=x.dtype,
        layout=layout,
        weights_layout=weights_layout,
        stride=stride,
        dilation=dilation,
        padding=padding,
        padding_mode=padding_mode,
        activation=activation,
        quantization=quantization,
        n_threads=n_threads,
        strategy=strategy,
        device=device,
    )
    return plan.run(x, out)


def plan_conv_transpose(
    input_shape: Sequence[SupportsIndex],
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    groups: SupportsIndex = 1,
    output_padding: PerAxis = 0,
    dtype: DTypeLike | None = None,
    layout: LayoutName = "NHWC",
    weights_layout: WeightsLayoutName | None = None,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    padding_mode: Literal["zeros"] = "zeros",
    activation: ActivationLike = None,
    quantization: None = None,
    n_threads: SupportsIndex | None = None,
    strategy: None = None,
    device: Literal["cpu"] = "cpu",
) -> Plan:
    """Schedule `conv_transpose` and pack its weights once, to run it many times.

    Parameters
    ----------
    input_shape, dtype
        As in `plan_conv`.
    weights, bias, groups, output_padding
        As in `conv_transpose`.
    layout, weights_layout, stride, dilation, padding, padding_mode, activation, quantization
        As in `conv_transpose`.
    n_threads, strategy, device
        As in `conv_transpose`.

    Returns
    -------
    Plan
        It holds its own copy of the weights and the bias. It has no `run_window`, and `fuse` does
        not take it.

    Examples
    --------
    >>> weights = np.ones((4, 4, 1, 8))
    >>> plan = dwplan.plan_conv_transpose((1, 5, 5, 8), weights, groups=8, stride=2, padding="same")
    >>> plan.output_shape
    (1, 10, 10, 8)
    """
    groups = arguments.integer("groups", groups, 1)
    options = read_options(
        groups, layout, weights_layout, stride, dilation, padding, padding_mode, activation
    )
    for name, value, default in (
        ("padding_mode", options.padding_mode, "zeros"),
        ("quantization", quantization, None),
        ("strategy", strategy, None),
        ("device", read_device(device), "cpu"),
    ):
        if value != default:
            raise ValueError(f"a transposed convolution takes only {name}={default!r}")
    weights = arguments.array("weights", weights)
    settings = Settings(
        arguments.data_type("dtype", weights.dtype if dtype is None else dtype),
        weights.shape,
        options,
        arguments.per_axis("output_padding", output_padding, options.layout.spatial_axes, least=0),
        arguments.thread_count(n_threads),
    )
    return TransposedPlan.of(arguments.shape("input_shape", input_shape), weights, bias, settings)
