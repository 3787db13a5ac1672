"""Plans of a single layer, on the CPU or on an OpenCL device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

from dwplan._kernels import Executor
from dwplan.cpu import executors
from dwplan.cpu.epilogues import epilogue_of
from dwplan.planner import describe
from dwplan.planner.schedule import Layer
from dwplan.planner.windows import Window
from dwplan.plans import channels_last
from dwplan.plans.plan import CpuPlan, Plan
from dwplan.plans.recipe import Recipe
from dwplan.plans.weights import BorrowedWeights, describe_held
from dwplan.spec.arguments import Array, thread_count
from dwplan.spec.caching import cached_property

if TYPE_CHECKING:
    from dwplan.opencl import DeviceLayer


def plan_recipe(recipe: Recipe) -> Plan:
    return LayerPlan(recipe) if recipe.execution.device == "cpu" else DevicePlan(recipe)


def lasting_plan(recipe: Recipe) -> Plan:
    """A plan that outlives the caller's arrays. Packing comes first, and often spares a copy."""
    plan = plan_recipe(recipe)
    recipe.weights.detach()
    return plan


class LayerPlan(CpuPlan):
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        input_shape, problem, weights, _, (n_threads, strategy, _) = recipe
        super().__init__((problem,), input_shape, n_threads)
        self._planned = executors.planned_layer(problem, weights.facts(problem), strategy, True)
        self._executor = executors.layer_executor(
            self._planned, problem.rows.size, problem.columns.size
        )
        self._epilogues = (epilogue_of(problem.activation),)
        # A plan for one run packs once it sees the strides of x, which decide the schedule.
        self._packed = () if type(weights) is BorrowedWeights else self._pack(self._planned)

    @property
    def _layer(self) -> Layer:
        return self._executor.schedule.layers[0]

    def _pack(self, layer: Layer) -> tuple[Array, ...]:
        return (self._recipe.weights.packed_for(layer),)

    @cached_property
    def _channels_last(self) -> tuple[Executor, tuple[Array, ...]] | None:
        if (executor := channels_last.executor_like(self._executor)) is None:
            return None
        return executor, self._pack(executor.schedule.layers[0])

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
        problem = self._problems[0]
        if channels_last.applies(problem, x) and self._channels_last:
            return channels_last.run(
                *self._channels_last, self._epilogues, problem, x, out, threads
            )
        packed = self._packed or self._pack(self._planned)
        return self._executor.run(packed, x, out, threads, self._epilogues)

    __call__ = run

    def run_window(self, x: Any, out: Any, thread_id: SupportsIndex) -> None:
        source, target, (start, stop, _) = self._read_window(x, out, thread_id)
        self._executor.run_tiles(self._packed, source, target, start, stop, self._epilogues)

    def with_weights(self, weights: Any, bias: Any = None) -> Plan:
        return lasting_plan(self._recipe.with_weights(weights, bias))

    def with_input_shape(self, shape: Sequence[SupportsIndex]) -> LayerPlan:
        return LayerPlan(self._recipe.with_input_shape(shape))

    def describe(self) -> str:
        layer, schedule = self._layer, self._executor.schedule
        return "\n".join(
            [
                f"Convolution: {describe.title(layer.problem)}",
                *describe.totals(self._problems, self._batch, self.storage_size),
                *describe.layer_summary(layer),
                *describe.memory(self.storage_size, schedule.scratch_size),
                *describe_held([self._recipe.weights]),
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

        self._recipe = recipe
        input_shape, problem, weights, _, (n_threads, strategy, _) = recipe
        super().__init__((problem,), input_shape, n_threads)
        if same_weights is None:
            if problem.quantization is not None:
                weights.facts(problem)  # refuses 8-bit sums that could overflow
            values = problem.weights_order.view(weights.values)
            self._layer = DeviceLayer(problem, values, weights.bias, strategy)
        else:
            self._layer = same_weights.with_problem(problem)

    @property
    def name(self) -> str:
        return self._layer.name

    @property
    def windows(self) -> tuple[Window, ...]:
        return (Window(0, self._batch, 1.0),)  # one launch serves the whole batch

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

    def with_weights(self, weights: Any, bias: Any = None) -> Plan:
        return lasting_plan(self._recipe.with_weights(weights, bias))

    def with_input_shape(self, shape: Sequence[SupportsIndex]) -> DevicePlan:
        return DevicePlan(self._recipe.with_input_shape(shape), same_weights=self._layer)

    def describe(self) -> str:
        packed, unpacked = map(
            describe.size, (self.storage_size, self._recipe.weights.values.nbytes)
        )
        return "\n".join(
            [
                f"Convolution: {describe.title(self._problems[0])}",
                *describe.totals(self._problems, self._batch, self.storage_size),
                *self._layer.describe(self._batch),
                *describe.fields(holds=f"{packed} packed, and {unpacked} unpacked"),
                *describe.views(self._problems[0]),
            ]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return plan_recipe, (self._recipe,)
