"""The checked arguments of a layer, from which it is planned, and planned again."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from dwplan.planner.strategies import BY_NAME
from dwplan.plans.weights import Weights
from dwplan.spec import arguments
from dwplan.spec.arguments import Array
from dwplan.spec.problem import Options, Problem, make_problem

Device: TypeAlias = Literal["cpu", "opencl"]
StrategyName: TypeAlias = Literal[
    "channels", "dot", "rows", "pointwise", "indirect", "im2col", "winograd", "depthwise"
]
_DEVICES = get_args(Device)


class Execution(NamedTuple):
    """The options that say how a layer runs, as opposed to what it computes."""

    n_threads: int | None
    strategy: str | None
    device: str


def read_device(name: Any) -> Device:
    return arguments.choice("device", name, _DEVICES)  # type: ignore[return-value]


def read_execution(n_threads: Any = None, strategy: Any = None, device: Any = "cpu") -> Execution:
    device = read_device(device)
    if device == "opencl" and isinstance(strategy, str):
        strategy = strategy.lower()  # the device has strategies of its own, and checks the name
    elif strategy is not None:
        strategy = arguments.choice("strategy", strategy, BY_NAME)
    return Execution(arguments.thread_count(n_threads), strategy, device)


def read_input(x: Any, device: str) -> Any:
    """A NumPy view of `x`, unless it is already on the device that will read it."""
    if device == "opencl":
        from dwplan import opencl

        if opencl.is_device_array(x):
            return x
    return arguments.array("x", x)


class Recipe(NamedTuple):
    """All that it takes to plan a layer again: for another size, other weights or machine."""

    input_shape: tuple[int, ...]
    problem: Problem
    weights: Weights
    options: Options
    execution: Execution

    def with_weights(self, weights: Any, bias: Any) -> Recipe:
        given, old = arguments.array("weights", weights), self.problem
        check_same_shape(given, self.weights.shape)
        recipe = read_recipe(self.input_shape, old.dtype, given, bias, self.options, self.execution)
        check_same_output(recipe.problem, old)
        return recipe

    def with_input_shape(self, shape: Any) -> Recipe:
        shape, old = read_same_channels(shape, self.problem), self.problem
        new = make_problem(shape, old.dtype, self.weights.shape, old.weights_dtype, self.options)
        return self._replace(input_shape=shape, problem=new)


def check_same_shape(weights: Array, shape: tuple[int, ...]) -> None:
    if weights.shape != shape:
        raise ValueError(f"weights have shape {weights.shape}, but the plan's have {shape}")


def check_same_output(new: Problem, old: Problem) -> None:
    if new.output_dtype != old.output_dtype:
        raise TypeError(
            f"weights are {new.weights_dtype}, which would change the plan's {old.output_dtype} "
            f"output: convert them to {old.weights_dtype}"
        )


def read_same_channels(shape: Any, old: Problem) -> tuple[int, ...]:
    """Another input shape for a plan."""
    sizes = arguments.shape("shape", shape)
    if (channels := old.layout.to_nhwc(sizes)[3]) != old.channels:
        raise ValueError(
            f"shape {sizes} has {channels} channels in layout {old.layout.name!r}, but the "
            f"plan's weights are for {old.channels}"
        )
    return sizes


def read_recipe(
    input_shape: tuple[int, ...],
    dtype: np.dtype[Any] | None,
    weights: Any,
    bias: Any,
    options: Options,
    execution: Execution,
    holder: type[Weights] = Weights,
) -> Recipe:
    """It refers to the caller's arrays. A `dtype` of None stands for the type of the weights."""
    weights = arguments.array("weights", weights)
    weights_dtype = arguments.data_type("weights", weights.dtype)
    dtype = weights_dtype if dtype is None else dtype
    problem = make_problem(input_shape, dtype, weights.shape, weights_dtype, options)
    return Recipe(
        input_shape, problem, holder(weights, problem.read_bias(bias)), options, execution
    )
