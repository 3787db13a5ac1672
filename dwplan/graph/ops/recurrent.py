"""Recurrent layers, unrolled into fully connected layers and expressions.

The product with the inputs is an ordinary layer before them, for all time steps at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dwplan.graph.ops import op
from dwplan.graph.ops.convolution import Convolution, Filter
from dwplan.graph.ops.elementwise import Elementwise
from dwplan.graph.ops.op import Emitter, Op, Tensor, Type, Value
from dwplan.planner.steps import map_steps
from dwplan.runtime.arena import Arenas
from dwplan.runtime.program import Context, Program
from dwplan.runtime.steps import Step
from dwplan.spec.arguments import Array
from dwplan.spec.expression import Apply, Expression, Operand, apply
from dwplan.spec.slots import Shape, Slot

MOST_UNROLLED = 256  # time steps. A longer sequence repeats a program of one, on one thread


class Stage(NamedTuple):
    """Part of one time step. It works on named vectors, each with one element for each unit."""

    op: Convolution | Elementwise
    inputs: Sequence[str]
    outputs: Sequence[str]  # a layer's result is cut into several


@dataclass(frozen=True, eq=False)
class Recurrence(Op):
    """Its inputs are (time, batch, gates · units), and each first state as (batch, units).

    Its result is (time + 1, states, batch, units), and starts with those states.
    """

    name: str
    units: int
    gates: Sequence[str]  # the names of the parts of a time step's input
    states: Sequence[str]  # their names before a time step. After it, h is called h'
    stages: Sequence[Stage]

    def result_type(self, *inputs: Value) -> Type:
        return op.one_type(inputs)

    def result_rank(self, *inputs: Value) -> int:
        return 4

    def shape(self, x: Tensor, *states: Tensor) -> Shape:
        if len(x.shape) != 3:
            raise ValueError("its input is not a batch of sequences")
        steps, batch, _ = x.shape
        if any(state.shape not in ((), (batch, self.units)) for state in states):
            raise ValueError(f"a first state is not {self.units} values for each of {batch}")
        return steps + 1, len(states), batch, self.units

    def work(self, shape: Shape, *operands: Tensor) -> int:
        return super().work(shape, *operands) * self.units

    def evaluate(self, x: Array, *states: Array) -> Array:
        """Through the compiled loops, so that the length of a sequence changes no bit."""
        y = np.empty(self.shape(x, *states), x.dtype)
        for index, state in enumerate(states):
            y[0, index] = state
        if len(x):
            source, target = Slot.new(x.shape[1:], x.dtype), Slot.new((2, *y.shape[1:]), x.dtype)
            program = Program(self._first_steps(source, target), [source], [target])
            # Each time step is a slice, and one thread takes them in order.
            paces = source.size * x.itemsize, y[0].nbytes
            program.run([np.ascontiguousarray(x), y], Context(1, Arenas()), len(x), paces)
        return y

    def lower(self, to: Emitter, x: Slot, *states: Slot) -> None:
        if x.shape[0] > MOST_UNROLLED:
            super().lower(to, x, *states)
            return
        y = Slot.new(to.shape, to.dtype)
        to.alias(y)
        for index, state in enumerate(states):
            to.copy(state.broadcast_to(y.shape[2:]), _at(_at(y, 0), index))
        # One time step is planned. The others differ only in where they read x and y.
        paces = {id(x.buffer): x.strides[0], id(y.buffer): y.strides[0]}
        first = self._first_steps(_at(x, 0), y)
        for time in range(x.shape[0]):
            for step in first:
                operands = [
                    slot._replace(offset=slot.offset + time * paces[id(slot.buffer)])
                    if id(slot.buffer) in paces
                    else slot
                    for slot in step.operands
                ]
                to.emit([step._replace(operands=tuple(operands))], shape=y.shape[2:])

    def _first_steps(self, x: Slot, y: Slot) -> list[Step]:
        named, steps = self._parts(self.gates, x), list[Step]()
        for index, name in enumerate(self.states):
            named[name], named[name + "'"] = (_at(_at(y, time), index) for time in (0, 1))
        for stage, inputs, outputs in self.stages:
            operands = [named[name] for name in inputs]
            shape = x.shape[0], len(outputs) * self.units
            result = named.get(outputs[0]) or Slot.new(shape, y.dtype)
            if isinstance(stage, Convolution):
                steps += stage.plain_steps(operands[0], result)
            else:
                mapped = map_steps(stage.expression, operands, result)
                assert mapped
                steps += mapped
            named |= self._parts(outputs, result)
        return steps

    def _parts(self, names: Sequence[str], x: Slot) -> dict[str, Slot]:
        size = self.units
        return {name: x.sliced(1, slice(i * size, (i + 1) * size)) for i, name in enumerate(names)}

    def __str__(self) -> str:
        return self.name


def _at(x: Slot, index: int) -> Slot:
    return x.sliced(0, slice(index, index + 1)).split(x.shape[1:])


def _layer(weights: Array, bias: Array, x: str, outputs: str) -> Stage:
    return Stage(Convolution((Filter.of(weights, bias),)), [x], outputs.split())


def _gate(function: str, first: int) -> Apply:
    """The function of the sum of two operands in a row."""
    return apply(function, apply("add", Operand(first), Operand(first + 1)))


def _formula(output: str, expression: Apply, inputs: str) -> Stage:
    return Stage(Elementwise(expression), inputs.split(), [output])


def gru(weights: Array, bias: Array, resets_product: bool) -> Recurrence:
    """The weights' rows are the update gate z, the reset gate r and the candidate n.

    The reset gate scales the candidate's product with the state, or else the state before that.
    """
    units, state = weights.shape[1], Operand(0)
    product: Expression
    if resets_product:
        stages = [_layer(weights, bias, "h", "hz hr hn")]
        product, more = apply("multiply", _gate("sigmoid", 5), Operand(4)), " xr hr"
    else:
        biases = np.split(bias, [2 * units])
        stages = [
            _layer(weights[: 2 * units], biases[0], "h", "hz hr"),
            _formula("reset", apply("multiply", _gate("sigmoid", 1), state), "h xr hr"),
            _layer(weights[2 * units :], biases[1], "reset", "hn"),
        ]
        product, more = Operand(4), ""
    candidate = apply("tanh", apply("add", product, Operand(3)))
    kept = apply("multiply", _gate("sigmoid", 1), apply("subtract", state, candidate))
    stages.append(_formula("h'", apply("add", kept, candidate), "h xz hz xn hn" + more))
    return Recurrence("GRU", units, ["xz", "xr", "xn"], ["h"], stages)


def lstm(weights: Array, bias: Array) -> Recurrence:
    """The weights' rows are the input, output and forget gates, and the candidate n."""
    added = apply("multiply", _gate("sigmoid", 1), _gate("tanh", 3))
    cell = apply("add", apply("multiply", _gate("sigmoid", 5), Operand(0)), added)
    output = apply("multiply", _gate("sigmoid", 1), apply("tanh", Operand(0)))
    stages = [
        _layer(weights, bias, "h", "hi ho hf hn"),
        _formula("c'", cell, "c xi hi xn hn xf hf"),
        _formula("h'", output, "c' xo ho"),
    ]
    return Recurrence("LSTM", weights.shape[1], ["xi", "xo", "xf", "xn"], ["h", "c"], stages)
