"""Operations that Python calls between two programs: control flow, and what has no op at all."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from dwplan.graph.ops.op import Op
from dwplan.graph.values import Graph
from dwplan.spec.arguments import Array

# The type of a value that is no tensor, such as a list of them. Only routines can read it.
OPAQUE = np.dtype(object)

Body: TypeAlias = Callable[[Sequence[Any]], list[Any]]


class _Unscheduled(Op):
    """`sections` takes it out of the graph before anything is sized."""

    def shape(self, *operands: Any) -> NoReturn:
        raise NotImplementedError(f"{self} is never part of a program")

    evaluate = shape


class Routine(_Unscheduled):
    """It has any number of results, of shapes that nobody knows until it has run.

    Its node makes one opaque value, from which a `Result` takes each.
    """

    runs_as = "Python"  # for `describe`
    bodies: tuple[Graph, ...] = ()  # the graphs that it runs in turn

    @abstractmethod
    def call(self, operands: Sequence[Any], *bodies: Body) -> Sequence[Any]:
        """Its results, which may share memory with the operands but may not change them."""


@dataclass(frozen=True)
class Result(_Unscheduled):
    index: int


class If(Routine):
    """Its first operand picks a branch, which takes the others."""

    def __init__(self, if_false: Graph, if_true: Graph) -> None:
        self.bodies = if_false, if_true

    def call(self, operands: Sequence[Any], *bodies: Body) -> Sequence[Any]:
        return bodies[is_true(operands[0])](operands[1:])


class Loop(Routine):
    """Its operands are the most rounds, whether to start, the states, and whatever else it reads.

    The body takes the round's number and then all but the first of those. It gives whether to go
    on, the next states, and tensors that are stacked over the rounds. Without a round, `empties`
    stand for those stacks.
    """

    def __init__(self, body: Graph, states: int, empties: Sequence[Array]) -> None:
        self.bodies, self._states, self._empties = (body,), states, empties

    def call(self, operands: Sequence[Any], *bodies: Body) -> Sequence[Any]:
        end = 1 + self._states
        carried, others, rounds = operands[1 : 1 + end], operands[1 + end :], []
        for number in range(operands[0].item()):
            if not is_true(carried[0]):
                break
            results = bodies[0]([np.array(number, np.int64), *carried, *others])
            carried = results[:end]
            rounds.append(results[end:])
        return [*carried[1:], *(_stacked(rounds) or self._empties)]


class Walk(NamedTuple):
    axis: int
    is_backwards: bool


class Scan(Routine):
    """Its operands are the states, the tensors that it walks, and whatever else it reads.

    The body takes the same, with one item of each that is walked. It gives the next states, and
    tensors that are stacked over the rounds, as a Loop's are.
    """

    def __init__(
        self,
        body: Graph,
        states: int,
        empties: Sequence[Array],
        reads: Sequence[Walk],
        writes: Sequence[Walk],
    ) -> None:
        self.bodies, self._states, self._reads, self._writes = (body,), states, reads, writes
        self._empties = empties

    def call(self, operands: Sequence[Any], *bodies: Body) -> Sequence[Any]:
        first, end = self._states, self._states + len(self._reads)
        states, rounds = operands[:first], []
        walked = [
            np.moveaxis(x, axis, 0)[:: -1 if is_backwards else 1]
            for x, (axis, is_backwards) in zip(operands[first:end], self._reads, strict=True)
        ]
        for items in zip(*walked, strict=True):
            results = bodies[0]([*states, *map(np.asarray, items), *operands[end:]])
            states = results[:first]
            rounds.append(results[first:])
        stacks = zip(_stacked(rounds) or self._empties, self._writes, strict=True)
        return [
            *states,
            *(np.moveaxis(y[:: -1 if back else 1], 0, axis) for y, (axis, back) in stacks),
        ]


def is_true(condition: Array) -> bool:
    if condition.size != 1:
        raise ValueError(f"its condition has {condition.size} elements instead of one")
    return bool(condition.item())


def _stacked(rounds: Sequence[Sequence[Array]]) -> list[Array]:
    return list(map(np.stack, zip(*rounds, strict=True)))
