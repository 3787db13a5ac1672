"""Compile an expression into a program for _loops/steps/interpreter.pxi.

The machine has one accumulator. An instruction names up to two sources, which are numbered:
the operands, then the expression's numbers, then temporaries.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from dwplan.planner.job import Opcode
from dwplan.planner.sizes import MOST_SOURCES
from dwplan.spec.arguments import Array
from dwplan.spec.expression import Apply, Expression, Operand

# The function that gives the same result with its first two arguments exchanged.
EXCHANGED = {"subtract": "subtract_from", "divide": "divide_into"} | {
    name: name for name in ("add", "multiply", "maximum", "minimum", "multiply_add")
}
# Rough cycles for a vector, where that is more than one.
CYCLES = {"sqrt": 5, "divide": 3, "divide_into": 3, "exp": 6, "sigmoid": 9, "silu": 9}
CYCLES |= {"log": 12, "tanh": 10, "erf": 12, "gelu": 14, "hardswish": 2}


class Code(NamedTuple):
    instructions: Array  # uint8 rows of (opcode, a, b). They leave the result in the accumulator
    numbers: Array  # float64
    temporaries: int
    cycles: int  # for a vector


@functools.lru_cache(1024)
def compiled(expression: Expression, operands: int, multiply_adds: bool = True) -> Code | None:
    """None if the interpreter lacks one of its functions, or cannot name all its sources.

    Without `multiply_adds` each product is rounded, so arithmetic has the same bits on any CPU.
    """
    expression = _fused(expression, _uses(expression), multiply_adds)
    uses = _uses(expression)
    if any(isinstance(node, Apply) and node.function not in Opcode.__members__ for node in uses):
        return None
    numbers = [node for node in uses if not isinstance(node, Apply | Operand)]
    writer = _Writer(uses, [*map(Operand, range(operands)), *numbers])
    writer.compute(expression)
    if len(writer.sources) > MOST_SOURCES:
        return None
    return Code(
        np.array(writer.instructions, np.uint8),
        # Trees that differ in the sign of a zero are equal, so they must get the same code.
        np.array(numbers, np.float64) + 0.0,
        len(writer.sources) - operands - len(numbers),
        sum(CYCLES.get(Opcode(opcode).name, 1) for opcode, _, _ in writer.instructions),
    )


def _uses(expression: Expression) -> Counter[Expression]:
    """How often each subtree is an argument, when equal subtrees are computed once."""
    uses: Counter[Expression] = Counter()
    waiting = [expression]
    while waiting:
        node = waiting.pop()
        uses[node] += 1
        if uses[node] == 1 and isinstance(node, Apply):
            waiting += node.arguments
    return uses


def _fused(node: Expression, uses: Counter[Expression], multiply_adds: bool) -> Expression:
    """The tree with multiply_add and clamp for pairs whose inner result has no other use."""
    if not isinstance(node, Apply):
        return node
    function, arguments = node
    for inner, other in (arguments, arguments[::-1]) if len(arguments) == 2 else ():
        if isinstance(inner, Apply) and uses[inner] == 1:
            pair = (node.function, inner.function)
            if pair == ("add", "multiply") and multiply_adds:
                function, arguments = "multiply_add", (*inner.arguments, other)
                break
            if pair == ("minimum", "maximum") and _is_bound(other, inner.arguments[1]):
                function, arguments = "clamp", (*inner.arguments, other)
                break
    return Apply(function, tuple(_fused(argument, uses, multiply_adds) for argument in arguments))


def _is_bound(*nodes: Expression) -> bool:
    return all(isinstance(node, float) and not math.isnan(node) for node in nodes)


class _Writer:
    def __init__(self, uses: Counter[Expression], leaves: list[Expression]) -> None:
        self.uses = uses
        self.sources = {leaf: number for number, leaf in enumerate(leaves)}
        self.instructions: list[tuple[int, int, int]] = []
        self.accumulator: Expression | None = None

    def compute(self, node: Expression) -> None:
        """Bring the node's value into the accumulator."""
        if node == self.accumulator:
            return
        if isinstance(node, Apply) and node not in self.sources:
            function, (first, *others) = self.arranged(node)
            for other in others:
                if other not in self.sources:
                    self.compute(other)
                    self.save(other)
            self.compute(first)
            self.write(function, *others)
            if self.uses[node] > 1:
                self.save(node)
        else:
            self.write("load", node)
        self.accumulator = node

    def arranged(self, node: Apply) -> Apply:
        """The same value, with a first argument that is not in memory yet, if that can be."""
        function, (first, *others) = node
        if first in self.sources:
            if function in EXCHANGED and others[0] not in self.sources:
                return Apply(EXCHANGED[function], (others[0], first, *others[1:]))
            if function == "multiply_add" and others[1] not in self.sources:
                return Apply("add_product", (others[1], first, others[0]))
        return node

    def save(self, node: Expression) -> None:
        if node not in self.sources:
            self.sources[node] = len(self.sources)
            self.write("save", node)

    def write(self, name: str, *arguments: Expression) -> None:
        a, b, *_ = [*(self.sources[argument] for argument in arguments), 0, 0]
        self.instructions.append((Opcode[name], a, b))
