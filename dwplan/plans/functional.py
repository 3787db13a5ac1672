"""The front door: convolve in one call, plan for many, or ask whether a layer is valid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, SupportsIndex

from numpy.typing import ArrayLike, DTypeLike

from dwplan.cpu import executors
from dwplan.planner.offer import WeightFacts
from dwplan.plans import channels_last
from dwplan.plans.layer import Execution, Recipe, own_copy, plan_recipe, read_execution
from dwplan.plans.plan import Plan
from dwplan.spec import arguments
from dwplan.spec.activation import ActivationLike
from dwplan.spec.arguments import Array, Padding, PerAxis
from dwplan.spec.problem import Options, make_problem, read_options
from dwplan.spec.quantization import Quantization

_layer_keywords = itemgetter(*(name for name in Options._fields if name != "groups"))
_run_keywords = itemgetter(*Execution._fields)


def depthwise_conv(
    x: Any,
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    out: Any = None,
    layout: str = "NHWC",
    weights_layout: str | None = None,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    padding_mode: str = "zeros",
    activation: ActivationLike = None,
    quantization: Quantization | None = None,
    n_threads: SupportsIndex | None = None,
    strategy: str | None = None,
    device: str = "cpu",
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
    return _convolve(x, weights, bias, out, *_read_keywords(locals()))


def conv(
    x: Any,
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    groups: SupportsIndex = 1,
    out: Any = None,
    layout: str = "NHWC",
    weights_layout: str | None = None,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    padding_mode: str = "zeros",
    activation: ActivationLike = None,
    quantization: Quantization | None = None,
    n_threads: SupportsIndex | None = None,
    strategy: str | None = None,
    device: str = "cpu",
) -> Array:
    """Dense or grouped cross-correlation, with the options of `depthwise_conv`.

    Weights are (*kernel, C / groups, out) for channels last, and (out, C / groups, *kernel) for
    channels first.
    """
    return _convolve(x, weights, bias, out, *_read_keywords(locals()))


def plan_depthwise_conv(
    input_shape: Sequence[SupportsIndex],
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    layout: str = "NHWC",
    weights_layout: str | None = None,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    padding_mode: str = "zeros",
    activation: ActivationLike = None,
    quantization: Quantization | None = None,
    n_threads: SupportsIndex | None = None,
    strategy: str | None = None,
    device: str = "cpu",
) -> Plan:
    """Plan `depthwise_conv` for inputs of this shape and `dtype`, by default the weights' type."""
    return _plan(input_shape, weights, bias, dtype, *_read_keywords(locals()))


def plan_conv(
    input_shape: Sequence[SupportsIndex],
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    groups: SupportsIndex = 1,
    dtype: DTypeLike | None = None,
    layout: str = "NHWC",
    weights_layout: str | None = None,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    padding_mode: str = "zeros",
    activation: ActivationLike = None,
    quantization: Quantization | None = None,
    n_threads: SupportsIndex | None = None,
    strategy: str | None = None,
    device: str = "cpu",
) -> Plan:
    """Plan `conv` for inputs of this shape and `dtype`, by default the weights' type."""
    return _plan(input_shape, weights, bias, dtype, *_read_keywords(locals()))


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
    layout: str = "NHWC",
    weights_layout: str | None = None,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    padding_mode: str = "zeros",
    activation: ActivationLike = None,
    quantization: Quantization | None = None,
    n_threads: SupportsIndex | None = None,
    strategy: str | None = None,
    device: str = "cpu",
) -> Status:
    """Whether `conv` would take these shapes and options. It needs no data and never raises.

    The weights are taken to be of `dtype` too, or of whichever 8-bit type holds their zero points.
    """
    try:
        options, execution = _read_keywords(locals())
        shape, dtype = (
            arguments.shape("input_shape", input_shape),
            arguments.data_type("dtype", dtype),
        )
        weights_dtype = quantization.weights_type() if quantization else dtype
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


def _read_keywords(given: dict[str, Any]) -> tuple[Options, Execution]:
    """The keywords that all of these functions share. Those for depthwise have no `groups`."""
    groups = arguments.integer("groups", given["groups"], 1) if "groups" in given else None
    return read_options(groups, *_layer_keywords(given)), read_execution(*_run_keywords(given))


def _plan(
    input_shape: Any, weights: Any, bias: Any, dtype: Any, options: Options, execution: Execution
) -> Plan:
    shape, weights = arguments.shape("input_shape", input_shape), own_copy("weights", weights)
    dtype = weights.dtype if dtype is None else arguments.data_type("dtype", dtype)
    return plan_recipe(Recipe(shape, dtype, weights, None, options, execution).with_bias(bias))


def _convolve(
    x: Any, weights: Any, bias: Any, out: Any, options: Options, execution: Execution
) -> Array:
    x = arguments.operand("x", x, execution.device)
    if execution.device != "cpu":
        return _plan(x.shape, weights, bias, x.dtype, options, execution).run(x, out)
    # No plan is made: the schedule is remembered by shape, and the weights are packed afresh.
    weights = arguments.array("weights", weights)
    dtypes = arguments.data_type("x", x.dtype), arguments.data_type("weights", weights.dtype)
    problem = make_problem(x.shape, dtypes[0], weights.shape, dtypes[1], options)
    weights, bias = problem.weights_order.view(weights), problem.read_bias(bias)
    facts = executors.weight_facts(problem, weights, bias)
    executor = executors.layer_executor(problem, facts, execution.strategy)
    if channels_last.applies(problem, x) and (twin := channels_last.twin_of(executor)):
        packed = twin.schedule.layers[0].pack(weights, bias)
        return channels_last.run(twin, (packed,), problem, x, out, execution.n_threads)
    packed = executor.schedule.layers[0].pack(weights, bias)
    return executor.run((packed,), x, out, execution.n_threads)
