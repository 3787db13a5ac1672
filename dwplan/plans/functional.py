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
    x : array_like
        Anything that NumPy can view, with the axes that `layout` names and no masked elements.
    weights : array_like
        Channels last: (*kernel, C), (*kernel, C, M) or (*kernel, 1, C·M).
        Channels first: (C·M, 1, *kernel). Output channel c·M + m reads input channel c.
    bias : array_like, optional
        One value per output channel.
    out : ndarray, optional
        Receives the result and is returned. It must have the result's shape and type.
    layout : {"NHWC", "NCHW", "NLC", "NCL", "HWC", "CHW", "HW"}
        The axes of `x`. This name, like all that follow, may be in any letter case.
    weights_layout : {"HWIO", "OIHW", "OHWI", "IHWO"}, optional
        The axes of `weights`. In 1-D, L replaces HW. By default it follows `layout`.
    stride, dilation : int or sequence of int
        One value for all spatial axes, or one for each.
    padding : int, sequence or {"valid", "same", "causal"}
        A sequence holds an int or a (before, after) pair for each spatial axis.
    padding_mode : {"zeros", "reflect", "replicate", "circular", "symmetric"}
        What the padding holds.
    activation : {"relu", "relu6", "hardswish", "silu"} or (low, high), optional
        Applied after the bias. A pair is a clamp.
    quantization : Quantization, optional
        The scales and zero points of an 8-bit layer.
    n_threads : int, optional
        The most threads to use. By default, as many as are allowed and useful.
    strategy : str, optional
        A name from `Plan.describe`, to force it.
    device : {"cpu", "opencl"}
        Where the layer runs.

    Returns
    -------
    ndarray
        In the layout of `x`. It is a pyopencl array if `x` is one.

    Examples
    --------
    >>> x = np.arange(7.0).reshape(1, 7, 1)
    >>> dwplan.depthwise_conv(x, np.ones((3, 1)), layout="NLC", dilation=2).ravel()
    array([ 6.,  9., 12.])
    >>> dwplan.depthwise_conv(np.ones((1, 8, 8, 4)), np.ones((3, 3, 4, 2)), padding="same").shape
    (1, 8, 8, 8)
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
    """Cross-correlate `x` with dense or grouped kernels.

    Parameters
    ----------
    x, bias, out
        As in `depthwise_conv`.
    weights : array_like
        Channels last: (*kernel, C / groups, out). Channels first: (out, C / groups, *kernel).
    groups : int
        The number of groups of channels. Each output reads only the inputs of its own group.
    layout, weights_layout, stride, dilation, padding, padding_mode, activation, quantization
        As in `depthwise_conv`.
    n_threads, strategy, device
        As in `depthwise_conv`.

    Returns
    -------
    ndarray
        In the layout of `x`. It is a pyopencl array if `x` is one.

    Examples
    --------
    >>> x, weights = np.ones((2, 3, 32, 32)), np.ones((16, 3, 3, 3))
    >>> dwplan.conv(x, weights, layout="NCHW", stride=2, padding=1).shape
    (2, 16, 16, 16)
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
    """Schedule `depthwise_conv` and pack its weights once, to run it many times.

    Parameters
    ----------
    input_shape : sequence of int
        The shape of the input, in `layout`. The plan takes any other batch size too.
    weights, bias
        As in `depthwise_conv`.
    dtype : dtype, optional
        The type of the input. By default, that of the weights.
    layout, weights_layout, stride, dilation, padding, padding_mode, activation, quantization
        As in `depthwise_conv`.
    n_threads, strategy, device
        As in `depthwise_conv`.

    Returns
    -------
    Plan
        It holds its own copy of the weights and the bias.

    Examples
    --------
    >>> plan = dwplan.plan_depthwise_conv((1, 8, 8, 4), np.ones((3, 3, 4)), dilation=2)
    >>> plan.run(np.ones((5, 8, 8, 4))).shape
    (5, 4, 4, 4)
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
    """Schedule `conv` and pack its weights once, to run it many times.

    Parameters
    ----------
    input_shape : sequence of int
        The shape of the input, in `layout`. The plan takes any other batch size too.
    weights, bias, groups
        As in `conv`.
    dtype : dtype, optional
        The type of the input. By default, that of the weights.
    layout, weights_layout, stride, dilation, padding, padding_mode, activation, quantization
        As in `depthwise_conv`.
    n_threads, strategy, device
        As in `depthwise_conv`.

    Returns
    -------
    Plan
        It holds its own copy of the weights and the bias.

    Examples
    --------
    >>> plan = dwplan.plan_conv((1, 8, 8, 4), np.ones((3, 3, 2, 6)), groups=2)
    >>> plan.run(np.ones((1, 8, 8, 4)))[0, 0, 0]
    array([18., 18., 18., 18., 18., 18.])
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
    return _plan(
        input_shape, weights, bias, dtype, options, read_execution(n_threads, strategy, device)
    )


@dataclass(frozen=True)
class Status:
    """The answer of `validate`. It is true if the layer can run.

    Attributes
    ----------
    reason : str
        Why the layer cannot run, or "" if it can.
    is_optimized : bool
        Whether vector loops would run it.
    output_shape : tuple of int or None
        The shape of the result, if the layer can run.

    Examples
    --------
    >>> status = dwplan.validate((1, 8, 8, 4), (3, 3, 4, 4), stride=0)
    >>> bool(status), status.reason
    (False, 'stride must be at least 1, not 0')
    """

    reason: str = ""
    is_optimized: bool = False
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
    """Say whether `conv` would take these shapes and options. It needs no data and never raises.

    Parameters
    ----------
    input_shape, weights_shape : sequence of int
        The shapes of the arrays that `conv` would get.
    groups : int
        As in `conv`.
    dtype : dtype
        The type of the input. The weights are taken to be of this type too, or of whichever 8-bit
        type holds their zero points.
    layout, weights_layout, stride, dilation, padding, padding_mode, activation, quantization
        As in `depthwise_conv`.
    n_threads, strategy, device
        As in `depthwise_conv`.

    Returns
    -------
    Status
        True if the layer can run, and otherwise false, with the reason.

    Examples
    --------
    >>> dwplan.validate((1, 32, 32, 8), (3, 3, 1, 8), groups=8, dilation=2)
    Status(reason='', is_optimized=True, output_shape=(1, 28, 28, 8))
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
            executors.planned_layer(problem, WeightFacts(), execution.strategy, False)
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
