"""Plans of a single layer, on the CPU or on an OpenCL device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex

import numpy as np

from dwplan._kernels import Executor
from dwplan.cpu import executors
from dwplan.planner import describe
from dwplan.planner.schedule import Layer
from dwplan.planner.strategies import BY_NAME
from dwplan.planner.windows import Window
from dwplan.plans import channels_last
from dwplan.plans.plan import CpuPlan, Plan
from dwplan.spec import arguments
from dwplan.spec.arguments import Array, thread_count
from dwplan.spec.caching import cached_property
from dwplan.spec.problem import Options, Problem, make_problem

if TYPE_CHECKING:
    from dwplan.opencl import DeviceLayer


class Execution(NamedTuple):
    """The options that say how a layer runs, as opposed to what it computes."""

    n_threads: int | None
    strategy: str | None
    device: str


def read_execution(n_threads: Any = None, strategy: Any = None, device: Any = "cpu") -> Execution:
    device = arguments.choice("device", device, ("cpu", "opencl"))
    if device == "opencl" and isinstance(strategy, str):
        strategy = strategy.lower()  # the device has strategies of its own, and checks the name
    elif strategy is not None:
        strategy = arguments.choice("strategy", strategy, BY_NAME)
    return Execution(thread_count(n_threads), strategy, device)


class Recipe(NamedTuple):
    """All that it takes to plan a layer again: for another size, other weights or machine."""

    input_shape: tuple[int, ...]
    dtype: np.dtype[Any]
    weights: Array
    bias: Array | None
    options: Options
    execution: Execution

    def problem(self) -> Problem:
        weights = self.weights
        return make_problem(
            self.input_shape, self.dtype, weights.shape, weights.dtype, self.options
        )

    def with_weights(self, weights: Any, bias: Any) -> Recipe:
        given = own_copy("weights", weights)
        if given.shape != self.weights.shape:
            raise ValueError(
                f"weights have shape {given.shape}, but the plan's have {self.weights.shape}"
            )
        problem, recipe = self.problem(), self._replace(weights=given)
        if recipe.problem().output_dtype != problem.output_dtype:
            raise TypeError(
                f"weights are {given.dtype}, which would change the plan's {problem.output_dtype} "
                f"output: convert them to {self.weights.dtype}"
            )
        return recipe.with_bias(bias)

    def with_bias(self, bias: Any) -> Recipe:
        values = self.problem().read_bias(bias)
        return self._replace(bias=None if values is None else own_copy("bias", values))

    def with_input_shape(self, shape: Any) -> Recipe:
        shape, layout = arguments.shape("shape", shape), self.options.layout
        if layout.to_nhwc(shape)[3] != (channels := layout.to_nhwc(self.input_shape)[3]):
            raise ValueError(
                f"shape {shape} has {layout.to_nhwc(shape)[3]} channels in layout "
                f"{layout.name!r}, but the plan's weights are for {channels}"
            )
        return self._replace(input_shape=shape)


def own_copy(name: str, value: Any) -> Array:
    given = arguments.array(name, value)
    return np.array(given, arguments.data_type(name, given.dtype))


def plan_recipe(recipe: Recipe) -> Plan:
    return LayerPlan(recipe) if recipe.execution.device == "cpu" else DevicePlan(recipe)


class LayerPlan(CpuPlan):
    _layer: Layer

    def __init__(self, recipe: Recipe, same_weights: LayerPlan | None = None) -> None:
        problem = recipe.problem()
        super().__init__([problem], recipe.input_shape, recipe.execution.n_threads)
        weights = problem.weights_order.view(recipe.weights)
        if same_weights:
            facts = same_weights._layer.request.facts
        else:
            facts = executors.weight_facts(problem, weights, recipe.bias)
        self._recipe = recipe
        self._executor = executors.layer_executor(problem, facts, recipe.execution.strategy)
        (self._layer,) = self._executor.schedule.layers
        self._packed: tuple[Array]
        if same_weights and same_weights._layer.offer.packing == self._layer.offer.packing:
            self._packed = same_weights._packed
        else:
            self._packed = (self._layer.pack(weights, recipe.bias),)

    @property
    def name(self) -> str:
        return self._layer.name

    @property
    def storage_size(self) -> int:
        return self._packed[0].nbytes

    @property
    def workspace_size(self) -> int:
        return self.n_threads * self._executor.schedule.scratch_size

    def run(self, x: Any, out: Any = None, *, n_threads: SupportsIndex | None = None) -> Array:
        threads = self._asked_threads if n_threads is None else thread_count(n_threads)
        problem = self._layer.problem
        if channels_last.applies(problem, x) and self._twin:
            return channels_last.run(*self._twin, problem, x, out, threads)
        return self._executor.run(self._packed, x, out, threads)

    __call__ = run

    @cached_property
    def _twin(self) -> tuple[Executor, tuple[Array]] | None:
        if (twin := channels_last.twin_of(self._executor)) is None:
            return None
        weights = self._layer.problem.weights_order.view(self._recipe.weights)
        return twin, (twin.schedule.layers[0].pack(weights, self._recipe.bias),)

    def run_window(self, x: Any, out: Any, thread_id: SupportsIndex) -> None:
        source, target, window = self._read_window(x, out, thread_id)
        self._executor.run_tiles(self._packed, source, target, window.start, window.stop)

    def with_weights(self, weights: Any, bias: Any = None) -> LayerPlan:
        return LayerPlan(self._recipe.with_weights(weights, bias))

    def with_input_shape(self, shape: Sequence[SupportsIndex]) -> LayerPlan:
        return LayerPlan(self._recipe.with_input_shape(shape), same_weights=self)

    def describe(self) -> str:
        layer, schedule = self._layer, self._executor.schedule
        return "\n".join(
            [
                f"Convolution: {describe.title(layer.problem)}",
                *describe.totals(self._problems, self._batch, self.storage_size),
                *describe.layer_summary(layer),
                *describe.memory(self.storage_size, schedule.scratch_size),
                *describe.candidates(layer, self._recipe.execution.strategy is not None),
                *describe.views(layer.problem),
                *describe.windows(self.windows, schedule),
            ]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return plan_recipe, (self._recipe,)


class DevicePlan(Plan):
    def __init__(self, recipe: Recipe, same_weights: DeviceLayer | None = None) -> None:
        from dwplan.opencl import DeviceLayer

        problem = recipe.problem()
        super().__init__([problem], recipe.input_shape, recipe.execution.n_threads)
        self._recipe = recipe
        if same_weights is None:
            weights = problem.weights_order.view(recipe.weights)
            executors.weight_facts(problem, weights, recipe.bias)
            self._layer = DeviceLayer(problem, weights, recipe.bias, recipe.execution.strategy)
        else:
            self._layer = same_weights.with_problem(problem)

    @property
    def name(self) -> str:
        return self._layer.name

    @property
    def windows(self) -> tuple[Window, ...]:
        """One launch serves the whole batch."""
        return (Window(0, self._batch, 1.0),)

    @property
    def storage_size(self) -> int:
        return self._layer.storage_size

    @property
    def workspace_size(self) -> int:
        return self._layer.workspace_size

    def run(self, x: Any, out: Any = None, *, n_threads: SupportsIndex | None = None) -> Array:
        thread_count(n_threads)
        result: Array = self._layer.run(x, out)
        return result

    def run_window(self, x: Any, out: Any, thread_id: SupportsIndex) -> None:
        raise ValueError("run_window needs a plan with device='cpu', and this one is for 'opencl'")

    def with_weights(self, weights: Any, bias: Any = None) -> DevicePlan:
        return DevicePlan(self._recipe.with_weights(weights, bias))

    def with_input_shape(self, shape: Sequence[SupportsIndex]) -> DevicePlan:
        return DevicePlan(self._recipe.with_input_shape(shape), same_weights=self._layer)

    def describe(self) -> str:
        return "\n".join(
            [
                f"Convolution: {describe.title(self._problems[0])}",
                *describe.totals(self._problems, self._batch, self.storage_size),
                *self._layer.describe(self._batch),
                *describe.views(self._problems[0]),
            ]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return plan_recipe, (self._recipe,)
