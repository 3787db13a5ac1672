"""Convolve in one call, plan for many, or ask whether a layer is valid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, SupportsIndex

from numpy.typing import ArrayLike, DTypeLike

from dwplan.cpu import executors
from dwplan.planner.offer import WeightFacts
from dwplan.plans.layer import lasting_plan, plan_recipe
from dwplan.plans.plan import Plan
from dwplan.plans.recipe import (
    Device,
    Execution,
    StrategyName,
    read_execution,
    read_input,
    read_recipe,
)
from dwplan.plans.weights import BorrowedWeights
from dwplan.spec import arguments
from dwplan.spec.activation import ActivationLike
from dwplan.spec.arguments import Array, Padding, PerAxis
from dwplan.spec.layouts import LayoutName, WeightsLayoutName
from dwplan.spec.problem import Options, PaddingMode, make_problem, read_options
from dwplan.spec.quantization import Quantization, weights_type


def depthwise_conv(
    x: Any,
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    out: Any = None,
    layout: LayoutName = "NHWC",
    weights_layout: WeightsLayoutName | None = None,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    padding_mode: PaddingMode = "zeros",
    activation: ActivationLike = None,
    quantization: Quantization | None = None,
    n_threads: SupportsIndex | None = None,
    strategy: StrategyName | None = None,
    device: Device = "cpu",
) -> Array:
    """Cross-correlate each channel of `x` with its own kernel, or with M of them.

    Parameters
    ----------
    x : array
        Anything that NumPy can view, with the axes that `layout` names.
    weights : array
        Channels last: (*kernel, C), (*kernel, C, M) or (*kernel, 1, C·M).
        Channels first: (C·M, 1, *kernel). Output channel c·M + m reads input channel c.
    bias : array, optional
        One value per output channel.
    out : array, optional
        Receives the result and is returned. It must have the result's shape and type.
    layout : "NHWC", "NCHW", "NLC", "NCL", "HWC", "CHW" or "HW"
    weights_layout : "HWIO", "OIHW", "OHWI" or "IHWO", optional
        In 1-D, L replaces HW. By default it follows `layout`.
    stride, dilation : int, or one per spatial axis
    padding : int, one int or (before, after) per spatial axis, "valid", "same" or "causal"
    padding_mode : "zeros", "reflect", "replicate", "circular" or "symmetric"
    activation : None, "relu", "relu6", "hardswish", "silu" or (low, high)
    quantization : Quantization, optional
    n_threads : int, optional
        The most threads to use. By default, as many as are allowed and useful.
    strategy : str, optional
        A name from `Plan.describe`, to force it.
    device : "cpu" or "opencl"

    Returns
    -------
    array
        In the layout of `x`.

    Examples
    --------
    >>> import numpy as np
    >>> depthwise_conv(np.ones((1, 8, 8, 4)), np.ones((3, 3, 4)), dilation=2).shape
    (1, 4, 4, 4)
    """
    options = read_options(
        None,
        layout,
        weights_layout,
        stride,
        dilation,
        padding,
        padding_mode,
        activation,
        quantization,
    )
    return _convolve(x, weights, bias, out, options, read_execution(n_threads, strategy, device))


def conv(
    x: Any,
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    groups: SupportsIndex = 1,
    out: Any = None,
    layout: LayoutName = "NHWC",
    weights_layout: WeightsLayoutName | None = None,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    padding_mode: PaddingMode = "zeros",
    activation: ActivationLike = None,
    quantization: Quantization | None = None,
    n_threads: SupportsIndex | None = None,
    strategy: StrategyName | None = None,
    device: Device = "cpu",
) -> Array:
    """Dense or grouped cross-correlation, with the options of `depthwise_conv`.

    Weights are (*kernel, C / groups, out) for channels last, and (out, C / groups, *kernel) for
    channels first.
    """
    groups = arguments.integer("groups", groups, 1)
    options = read_options(
        groups,
        layout,
        weights_layout,
        stride,
        dilation,
        padding,
        padding_mode,
        activation,
        quantization,
    )
    return _convolve(x, weights, bias, out, options, read_execution(n_threads, strategy, device))


def plan_depthwise_conv(
    input_shape: Sequence[SupportsIndex],
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    layout: LayoutName = "NHWC",
    weights_layout: WeightsLayoutName | None = None,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    padding_mode: PaddingMode = "zeros",
    activation: ActivationLike = None,
    quantization: Quantization | None = None,
    n_threads: SupportsIndex | None = None,
    strategy: StrategyName | None = None,
    device: Device = "cpu",
) -> Plan:
    """Plan `depthwise_conv` for inputs of this shape and `dtype`, by default the weights' type."""
    options = read_options(
        None,
        layout,
        weights_layout,
        stride,
        dilation,
        padding,
        padding_mode,
        activation,
        quantization,
    )
    return _plan(
        input_shape, weights, bias, dtype, options, read_execution(n_threads, strategy, device)
    )


def plan_conv(
    input_shape: Sequence[SupportsIndex],
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    groups: SupportsIndex = 1,
    dtype: DTypeLike | None = None,
    layout: LayoutName = "NHWC",
    weights_layout: WeightsLayoutName | None = None,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    padding_mode: PaddingMode = "zeros",
    activation: ActivationLike = None,
    quantization: Quantization | None = None,
    n_threads: SupportsIndex | None = None,
    strategy: StrategyName | None = None,
    device: Device = "cpu",
) -> Plan:
    """Plan `conv` for inputs of this shape and `dtype`, by default the weights' type."""
    groups = arguments.integer("groups", groups, 1)
    options = read_options(
        groups,
        layout,
        weights_layout,
        stride,
        dilation,
        padding,
        padding_mode,
        activation,
        quantization,
    )
    return _plan(
        input_shape, weights, bias, dtype, options, read_execution(n_threads, strategy, device)
    )


@dataclass(frozen=True)
class Status:
    """The answer of `validate`. It is true if the layer can run."""

    reason: str = ""  # why it cannot
    is_optimized: bool = False  # whether vector loops would run it
    output_shape: tuple[int, ...] | None = None

    def __bool__(self) -> bool:
        return self.output_shape is not None


def validate(
    input_shape: Sequence[SupportsIndex],
    weights_shape: Sequence[SupportsIndex],
    *,
    groups: SupportsIndex = 1,
    dtype: DTypeLike = "float32",
    layout: LayoutName = "NHWC",
    weights_layout: WeightsLayoutName | None = None,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    padding_mode: PaddingMode = "zeros",
    activation: ActivationLike = None,
    quantization: Quantization | None = None,
    n_threads: SupportsIndex | None = None,
    strategy: StrategyName | None = None,
    device: Device = "cpu",
) -> Status:
    """Whether `conv` would take these shapes and options. It needs no data and never raises.

    The weights are taken to be of `dtype` too, or of whichever 8-bit type holds their zero points.
    """
    try:
        groups = arguments.integer("groups", groups, 1)
        options = read_options(
            groups,
            layout,
            weights_layout,
            stride,
            dilation,
            padding,
            padding_mode,
            activation,
            quantization,
        )
        execution = read_execution(n_threads, strategy, device)
        shape = arguments.shape("input_shape", input_shape)
        dtype = arguments.data_type("dtype", dtype)
        weights_dtype = weights_type(quantization) if quantization else dtype
        weights_shape = arguments.shape("weights_shape", weights_shape)
        problem = make_problem(shape, dtype, weights_shape, weights_dtype, options)
        if execution.device == "cpu":
            executors.layer_executor(problem, WeightFacts(), execution.strategy)
        else:
            from dwplan import opencl

            opencl.check(problem, execution.strategy)
    except (TypeError, ValueError, ImportError, RuntimeError) as error:
        return Status(str(error))
    return Status("", True, problem.output_shape(problem.layout.to_nhwc(shape)[0]))


def _plan(
    input_shape: Any, weights: Any, bias: Any, dtype: Any, options: Options, execution: Execution
) -> Plan:
    shape = arguments.shape("input_shape", input_shape)
    dtype = None if dtype is None else arguments.data_type("dtype", dtype)
    return lasting_plan(read_recipe(shape, dtype, weights, bias, options, execution))


def _convolve(
    x: Any, weights: Any, bias: Any, out: Any, options: Options, execution: Execution
) -> Array:
    """Make a plan for this one run. Schedules are remembered by shape, so that is cheap."""
    x = read_input(x, execution.device)
    dtype = arguments.data_type("x", x.dtype)
    recipe = read_recipe(x.shape, dtype, weights, bias, options, execution, BorrowedWeights)
    return plan_recipe(recipe).run(x, out)
