"""Several layers as one plan, fused wherever that keeps their tensors in cache."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice, pairwise
from typing import Any, SupportsIndex

import numpy as np

from dwplan.cpu import executors
from dwplan.cpu.epilogues import RESIDUAL, byte_epilogue_of, epilogue_of
from dwplan.planner import describe
from dwplan.planner.schedule import Schedule
from dwplan.plans.layer import LayerPlan
from dwplan.plans.plan import CpuPlan, Plan
from dwplan.plans.weights import describe_held
from dwplan.spec import arguments, operands
from dwplan.spec.arguments import Array, thread_count
from dwplan.spec.problem import Problem
from dwplan.spec.quantization import read_scaling
from dwplan.spec.residual import Residual


def fuse(
    plans: Iterable[Plan],
    *,
    residual: bool = False,
    sum_quantization: tuple[float, int] | None = None,
) -> Plan:
    """One plan that runs `plans` in turn. Each layer keeps its strategy, and so its bits.

    Layers run together, a band at a time, wherever the planner expects a gain from never
    writing out the tensors between them. `describe()` shows its choice.

    Parameters
    ----------
    plans : iterable of Plan
        One or more CPU plans, each taking the shape, type and layout that the one before gives.
    residual : bool
        Add the block's input after the last activation, and before any rounding to float16.
    sum_quantization : (float, int), optional
        The scale and zero point of that sum, which a residual of quantized layers needs. The last
        layer's 8-bit result and the input are dequantized, added in float32 and quantized.

    Returns
    -------
    Plan
        It shares the packed weights of `plans`.

    Examples
    --------
    >>> x = np.ones((1, 8, 8, 2))
    >>> depthwise = dwplan.plan_depthwise_conv(x.shape, np.ones((3, 3, 2)), padding="same")
    >>> pointwise = dwplan.plan_conv(x.shape, np.ones((1, 1, 2, 2)))
    >>> dwplan.fuse([depthwise, pointwise], residual=True).run(x)[0, 4, 4]
    array([19., 19.])
    """
    if not isinstance(plans, Iterable):
        raise TypeError(f"plans must be a list of plans, not {type(plans).__name__}")
    if not isinstance(residual, (bool, np.bool_)):
        raise TypeError(f"residual must be True or False, not {residual!r}")
    layers: list[LayerPlan] = []
    for index, plan in enumerate(plans):
        if isinstance(plan, LayerPlan):
            layers.append(plan)
        elif isinstance(plan, BlockPlan) and not plan._residual:
            layers += plan._layers
        elif isinstance(plan, Plan):
            raise ValueError(
                f"plans[{index}] is transposed, is on a device or adds a residual of its own, so "
                "it must run apart"
            )
        else:
            raise TypeError(f"plans[{index}] must be a Plan, not {type(plan).__name__}")
    if not layers:
        raise ValueError("plans is empty, and a block needs at least one")
    for index, (before, after) in enumerate(pairwise(layers)):
        _check_joint(before, after, f"layer {index} gives {{}}, but layer {index + 1} takes {{}}")
    if residual:
        _check_joint(layers[-1], layers[0], "a residual adds the block's output {} to its input {}")
    if residual and layers[-1]._problems[0].quantization is not None:
        if sum_quantization is None:
            raise ValueError(
                "a residual of quantized layers needs sum_quantization=(scale, zero_point)"
            )
        sum_quantization = read_scaling("sum", sum_quantization, layers[-1].output_dtype)
    elif sum_quantization is not None:
        raise ValueError("sum_quantization needs residual=True and quantized layers")
    return BlockPlan(tuple(layers), bool(residual), sum_quantization)


def _check_joint(before: LayerPlan, after: LayerPlan, message: str) -> None:
    first, second = before._problems[0], after._problems[0]
    given = f"{before.output_shape} {before.output_dtype} in {first.layout.name}"
    taken = f"{after.input_shape} {after.dtype} in {second.layout.name}"
    if (first.layout, first.output_shape(1)) != (second.layout, second.input_shape(1)):
        raise ValueError(message.format(given, taken))
    if before.output_dtype != after.dtype:
        raise TypeError(message.format(given, taken))


def _residual_epilogue(
    first: Problem, last: Problem, total: tuple[float, int] | None
) -> bytes | None:
    if total is None:
        return epilogue_of(last.activation, RESIDUAL, 1)
    assert first.quantization
    assert last.quantization
    assert last.quantization.output
    pairs, limits = (
        (last.quantization.output, first.quantization.input),
        np.iinfo(last.output_dtype),
    )
    return byte_epilogue_of(residual=Residual(*pairs, total, limits.min, limits.max))


class BlockPlan(CpuPlan):
    def __init__(
        self,
        layers: tuple[LayerPlan, ...],
        residual: bool,
        sum_quantization: tuple[float, int] | None = None,
    ) -> None:
        asked = [layer._asked_threads for layer in layers if layer._asked_threads]
        problems = tuple(layer._problems[0] for layer in layers)
        super().__init__(problems, layers[0].input_shape, min(asked, default=None))
        self._layers, self._residual, self._sum_quantization = layers, residual, sum_quantization
        chain = executors.chain_executors(*[layer._planned for layer in layers])
        self._chain = executors.resize_chain(chain, problems[0].rows.size, problems[0].columns.size)
        packed = (layer._packed[0] for layer in layers)
        epilogues = [layer._epilogues[0] for layer in layers]
        if residual:
            epilogues[-1] = _residual_epilogue(problems[0], problems[-1], sum_quantization)
        *self._earlier, (self._executor, self._packed, self._epilogues) = (
            (
                executor,
                tuple(islice(packed, executor.layer_count)),
                tuple(epilogues.pop(0) for _ in range(executor.layer_count)),
            )
            for executor in self._chain
        )

    @property
    def _schedules(self) -> list[Schedule]:
        return [executor.schedule for executor in self._chain]

    @property
    def _between(self) -> int:
        """Bytes per image of the tensors that are written to memory between schedules."""
        return sum(schedule.layers[-1].problem.output_bytes for schedule in self._schedules[:-1])

    @property
    def name(self) -> str:
        return ", ".join("+".join(layer.name for layer in s.layers) for s in self._schedules)

    @property
    def storage_size(self) -> int:
        return sum(layer.storage_size for layer in self._layers)

    @property
    def workspace_size(self) -> int:
        return self.n_threads * self._scratch_size() + self._batch * self._between

    def _scratch_size(self) -> int:
        return max(schedule.scratch_size for schedule in self._schedules)

    def run(self, x: Any, out: Any = None, *, n_threads: SupportsIndex | None = None) -> Array:
        threads = self._asked_threads if n_threads is None else thread_count(n_threads)
        between = source = x if type(x) is np.ndarray else arguments.array("x", x)
        for executor, packed, epilogues in self._earlier:
            between = executor.run(packed, between, None, threads, epilogues)
        residual = source if self._residual else None
        return self._executor.run(self._packed, between, out, threads, self._epilogues, residual)

    __call__ = run

    def run_window(self, x: Any, out: Any, thread_id: SupportsIndex) -> None:
        source, target, (start, stop, _) = self._read_window(x, out, thread_id)
        operands.check_output(self.output_shape, self.output_dtype, target)
        if self._problems[0].layout.batched:
            tiles = self._executor.schedule.tiles_per_image
            images = slice(start // tiles, -(-stop // tiles))
            source, target = source[images], target[images]
            start, stop = start - images.start * tiles, stop - images.start * tiles
        # Windows cannot wait for each other, so each runs the unfused layers on its own images.
        between = source
        for executor, packed, epilogues in self._earlier:
            between = executor.run(packed, between, None, 1, epilogues)
        residual = source if self._residual else None
        self._executor.run_tiles(
            self._packed, between, target, start, stop, self._epilogues, residual
        )

    def with_weights(self, weights: Any, bias: Any = None) -> Plan:
        count = len(self._layers)
        biases = [None] * count if bias is None else bias
        for name, values in (("weights", weights), ("bias", biases)):
            if not isinstance(values, (list, tuple)) or len(values) != count:
                raise ValueError(f"{name} of a block must be a list with one per layer ({count})")
        return self._with_layers(map(LayerPlan.with_weights, self._layers, weights, biases))

    def with_input_shape(self, shape: Sequence[SupportsIndex]) -> Plan:
        layers = []
        for layer in self._layers:
            layers.append(layer.with_input_shape(shape))
            shape = layers[-1].output_shape
        return self._with_layers(layers)

    def _with_layers(self, layers: Iterable[Plan]) -> Plan:
        return fuse(layers, residual=self._residual, sum_quantization=self._sum_quantization)

    def describe(self) -> str:
        layers = describe.plural(len(self._layers), "layer")
        return "\n".join(
            [
                f"Block of {layers}{', with a residual' * self._residual}",
                *describe.totals(self._problems, self._batch, self.storage_size, self._between),
                *describe.fields(loops=describe.loops(self._layers[-1]._layer)),
                *describe.memory(self.storage_size, self._scratch_size()),
                *describe_held(layer._recipe.weights for layer in self._layers),
                *describe.groups(self._schedules, self._batch),
                *describe.windows(self.windows, self._executor.schedule),
            ]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockPlan, (self._layers, self._residual, self._sum_quantization)
