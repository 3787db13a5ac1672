"""Plan an epilogue: an expression that a layer applies to its result as it stores it."""

from __future__ import annotations

import math
from typing import Any

from dwplan.planner.job import Opcode
from dwplan.planner.sizes import EPILOGUE_LENGTH, EPILOGUE_OPERANDS, EPILOGUE_SOURCES
from dwplan.planner.steps.compiler import compiled
from dwplan.spec.arguments import Array
from dwplan.spec.expression import Expression, Operand
from dwplan.spec.residual import Residual

# The stages of a Shortcut that read no operand: the opcode of each, and the names of its numbers.
_ACTIVATING = {
    "hardswish": ("hardswish", ()),
    "leaky": ("prelu", ("slope",)),
    "affine": ("multiply_add", ("scale", "shift")),
}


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
    has_shortcut, shortcut = _shortcut(
        program, dict(enumerate(numbers, start=1 + operands)), range(1, 1 + operands)
    )
    instructions = [{"opcode": opcode, "a": a, "b": b} for opcode, a, b in program]
    return {
        "operands": operands,
        "length": len(program),
        "number_count": len(numbers),
        "temporaries": code.temporaries,
        "program": _filled(instructions, {"opcode": 0, "a": 0, "b": 0}, EPILOGUE_LENGTH),
        "numbers": _filled(numbers, 0.0, EPILOGUE_SOURCES),
        "has_shortcut": has_shortcut,
        "shortcut": shortcut,
        "on_bytes": _on_bytes(None, None, None),
    }


def byte_epilogue_fields(
    table: Array | None, residual: Residual | None, last_table: Array | None
) -> dict[str, Any]:
    """The Epilogue struct of an 8-bit layer. It has no program."""
    fields = epilogue_fields(Operand(0), int(residual is not None))
    assert fields
    return fields | {"has_shortcut": False, "on_bytes": _on_bytes(table, residual, last_table)}


def _on_bytes(
    table: Array | None, residual: Residual | None, last_table: Array | None
) -> dict[str, Any]:
    tables = table, last_table
    result, operand, total, low, high = residual or Residual((1.0, 0), (1.0, 0), (1.0, 0), 0, 0)
    scales, zeros = zip(result, operand, total, strict=True)
    return {
        "looks_up": [each is not None for each in tables],
        "tables": [bytes(256) if each is None else each.tobytes() for each in tables],
        "sum": {"scales": scales, "zeros": zeros, "low": low, "high": high},
    }


def _shortcut(
    program: list[list[int]], numbers: dict[int, float], operands: range
) -> tuple[bool, dict[str, Any]]:
    """Whether the stages of a Shortcut make up the whole program, and that struct."""
    rest = program.copy()
    if rest[1:2] == [[Opcode["add"], 0, 0]] and rest[0][0] == Opcode["load"]:  # addend + result
        rest[:2] = [[Opcode["add"], rest[0][1], 0]]
    fields: dict[str, Any] = {"slope": 0.0, "scale": 0.0, "shift": 0.0, "floor": -math.inf}

    def take(opcode: str, names: tuple[str, ...]) -> bool:
        """Move the next instruction's numbers into the fields, if it is of this form."""
        if not rest or rest[0][0] != Opcode[opcode]:
            return False
        sources = dict(zip(names, rest[0][1:], strict=False))
        if not all(source in numbers for source in sources.values()):
            return False
        fields.update({name: numbers[source] for name, source in sources.items()})
        del rest[0]
        return True

    def take_operand(opcode: str) -> int:
        """Drop the next instruction and return its source, if it is this one of an operand."""
        if rest and rest[0][0] == Opcode[opcode] and rest[0][1] in operands:
            return rest.pop(0)[1]
        return 0

    for stage, form in _ACTIVATING.items():
        fields[stage] = take(*form)
    fields["adds"], fields["slopes"] = take_operand("add"), take_operand("prelu")
    if fields["adds"] and not fields["slopes"]:
        take("maximum", ("floor",))
    return not rest, fields


def _filled(items: list[Any], filler: Any, length: int) -> list[Any]:
    return items + [filler] * (length - len(items))
