"""A layer's weights, and the packed copies that all its schedules share."""

from __future__ import annotations

from typing import Any

from dwplan.cpu.executors import weight_facts
from dwplan.planner.offer import WeightFacts
from dwplan.planner.packing import Packing
from dwplan.planner.schedule import Layer
from dwplan.spec.arguments import Array
from dwplan.spec.problem import Problem


class Weights:
    """Weights in the caller's order, and a bias. Nobody may change either afterwards."""

    def __init__(self, values: Array, bias: Array | None) -> None:
        self.values, self.bias = values, bias
        self._facts: WeightFacts | None = None
        self._packed: dict[Packing, Array] = {}

    def facts(self, problem: Problem) -> WeightFacts:
        if self._facts is None:
            self._facts = weight_facts(problem, problem.weights_order.view(self.values), self.bias)
        return self._facts

    def packed_for(self, layer: Layer) -> Array:
        packing = layer.offer.packing
        if packing not in self._packed:
            values = layer.problem.weights_order.view(self.values)
            self._packed.setdefault(packing, layer.pack(values, self.bias))
        return self._packed[packing]

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (self.values, self.bias)
