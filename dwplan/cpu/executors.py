"""Bind schedules to the compiled loops, and remember those of recent classes and shapes."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

from dwplan._kernels import Executor
from dwplan.cpu import isa
from dwplan.planner import fusion
from dwplan.planner.classes import largest_problem
from dwplan.planner.large_biases import within_int32
from dwplan.planner.matrix import winograd
from dwplan.planner.offer import Request, WeightFacts
from dwplan.planner.packing import int8_terms
from dwplan.planner.schedule import Layer, Pooling, Schedule, plan_layer
from dwplan.spec.arguments import Array
from dwplan.spec.problem import Problem


def _bind(schedule: Schedule) -> Executor:
    offers = [layer.offer for layer in schedule.layers]
    return Executor(schedule, [isa.tile_loop(each.arithmetic, each.algorithm) for each in offers])


def bind(schedule: Schedule) -> Executor:
    """An executor for the very size that was planned."""
    problem = schedule.layers[0].problem
    return _bind(schedule).resized(problem.rows.size, problem.columns.size)


@lru_cache(maxsize=512)
def _class_layer(largest: Problem, facts: WeightFacts, strategy: str | None) -> Layer:
    if strategy == "winograd":
        facts = facts._replace(against_winograd="")
    return plan_layer(Request(largest, isa.TARGET, facts), strategy)


@lru_cache(maxsize=128)
def planned_layer(problem: Problem, facts: WeightFacts, strategy: str | None, fit: bool) -> Layer:
    """The layer of the problem's class, or with `fit`, one with tiles for its very size."""
    layer = _class_layer(largest_problem(problem), facts, strategy)
    return layer.fitted_to(problem) if fit else layer


@lru_cache(maxsize=256)
def chain_executors(*layers: Layer, pooling: Pooling | None = None) -> tuple[Executor, ...]:
    """One for each group of layers that are fused. `resized` gives them an image to run."""
    return tuple(map(_bind, fusion.plan_chain(layers, pooling)))


def resize_chain(chain: Iterable[Executor], height: int, width: int) -> list[Executor]:
    """The executors for an input of this size, which must be in the class of each layer."""
    resized = []
    for executor in chain:
        resized.append(executor.resized(height, width))
        height, width = resized[-1].output_size
    return resized


@lru_cache(maxsize=128)
def layer_executor(layer: Layer, height: int, width: int) -> Executor:
    return chain_executors(layer)[0].resized(height, width)


def weight_facts(problem: Problem, weights: Array, bias: Array | None) -> WeightFacts:
    """Raises if the sums of a quantized layer could overflow."""
    quantization = problem.quantization
    if quantization is None:
        return WeightFacts(against_winograd=winograd.objection(problem, weights))
    centred = quantization.centred_weights(weights)
    largest = quantization.largest_sum(centred, bias, problem.dtype)
    fits = largest < 2**31 or within_int32(problem, centred, bias) is not None
    return WeightFacts(largest <= 2**24, int8_terms(centred), exact_in_int32=fits)
