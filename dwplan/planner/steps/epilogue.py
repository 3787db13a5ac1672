"""Plan an epilogue: an expression that a layer applies to its result as it stores it."""

from __future__ import annotations

from typing import Any

from dwplan.planner.job import Opcode
from dwplan.planner.sizes import EPILOGUE_LENGTH, EPILOGUE_OPERANDS, EPILOGUE_SOURCES
from dwplan.planner.steps.compiler import compiled
from dwplan.spec.expression import Expression

# The stages of a Shortcut, each with its opcode and the names of that one's numbers.
_STAGES = (
    ("hardswish", "hardswish", ()),
    ("leaky", "prelu", ("slope",)),
    ("affine", "multiply_add", ("scale", "shift")),
    ("adds", "add", ()),
    ("floored", "maximum", ("floor",)),
)


def epilogue_fields(expression: Expression, operands: int) -> dict[str, Any] | None:
    """The Epilogue struct of job.pxd, or None if the expression does not fit in one.

    Operand 0 of the expression is the layer's result, and `operands` more follow it.
    """
    code = compiled(expression, 1 + operands)
    if code is None or operands > EPILOGUE_OPERANDS:
        return None
    program, numbers = code.instructions.tolist(), code.numbers.tolist()
    if program[0] == [Opcode["load"], 0, 0]:  # the result starts in the accumulator
        del program[0]
    sources = 1 + operands + len(numbers) + code.temporaries
    if len(program) > EPILOGUE_LENGTH or sources > EPILOGUE_SOURCES:
        return None
    has_shortcut, shortcut = _shortcut(program, dict(enumerate(numbers, start=1 + operands)))
    instructions = [{"opcode": opcode, "a": a, "b": b} for opcode, a, b in program]
    return {
        "operands": operands,
        "length": len(program),
        "number_count": len(numbers),
        "temporaries": code.temporaries,
        "program": _filled(instructions, {"opcode": 0, "a": 0, "b": 0}, EPILOGUE_LENGTH),
        "numbers": _filled(numbers, 0.0, EPILOGUE_SOURCES),
        "has_shortcut": has_shortcut and operands == shortcut["adds"],
        "shortcut": shortcut,
    }


def _shortcut(program: list[list[int]], numbers: dict[int, float]) -> tuple[bool, dict[str, Any]]:
    """Whether the stages of a Shortcut make up the whole program, and that struct."""
    rest, fields = program.copy(), {}
    for stage, opcode, names in _STAGES:
        is_next = bool(rest) and rest[0][0] == Opcode[opcode]
        sources = rest[0][1:][: len(names)] if is_next else []
        is_next &= all(source in numbers for source in sources)
        if stage == "adds":
            is_next = is_next and rest[0][1] == 1
        if stage == "floored":
            is_next &= fields["adds"]
        fields[stage] = is_next
        fields |= {name: numbers[sources[i]] if is_next else 0.0 for i, name in enumerate(names)}
        del rest[:is_next]
    return not rest, fields


def _filled(items: list[Any], filler: Any, length: int) -> list[Any]:
    return items + [filler] * (length - len(items))
