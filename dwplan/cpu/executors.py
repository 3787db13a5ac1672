"""Bind schedules to the compiled loops, and remember those of recent shapes."""

from __future__ import annotations

from functools import lru_cache

from dwplan._kernels import Executor
from dwplan.cpu import isa
from dwplan.planner.matrix import winograd
from dwplan.planner.offer import Request, WeightFacts
from dwplan.planner.packing import int8_terms
from dwplan.planner.schedule import Schedule, plan_layer
from dwplan.spec.arguments import Array
from dwplan.spec.problem import Problem


def bind(schedule: Schedule) -> Executor:
    offers = [layer.offer for layer in schedule.layers]
    return Executor(schedule, [isa.tile_loop(each.arithmetic, each.algorithm) for each in offers])


@lru_cache(maxsize=128)
def layer_executor(problem: Problem, facts: WeightFacts, strategy: str | None) -> Executor:
    if strategy == "winograd":
        facts = facts._replace(against_winograd="")
    return bind(Schedule([plan_layer(Request(problem, isa.TARGET, facts), strategy)]))


def weight_facts(problem: Problem, weights: Array, bias: Array | None) -> WeightFacts:
    """Raises if the sums of a quantized layer could overflow."""
    quantization = problem.quantization
    if quantization is None:
        return WeightFacts(against_winograd=winograd.objection(problem, weights))
    centred = quantization.centred_weights(weights)
    largest = quantization.largest_sum(centred, bias, problem.dtype)
    return WeightFacts(largest <= 2**24, int8_terms(centred))
