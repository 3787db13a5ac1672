"""Plan an epilogue: an expression that a layer applies to its result as it stores it."""

from __future__ import annotations

from typing import Any

from dwplan.planner.job import Opcode
from dwplan.planner.sizes import EPILOGUE_LENGTH, EPILOGUE_OPERANDS, EPILOGUE_SOURCES
from dwplan.planner.steps.compiler import compiled
from dwplan.spec.expression import Expression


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
    instructions = [{"opcode": opcode, "a": a, "b": b} for opcode, a, b in program]
    return {
        "operands": operands,
        "length": len(program),
        "number_count": len(numbers),
        "temporaries": code.temporaries,
        "program": _filled(instructions, {"opcode": 0, "a": 0, "b": 0}, EPILOGUE_LENGTH),
        "numbers": _filled(numbers, 0.0, EPILOGUE_SOURCES),
    }


def _filled(items: list[Any], filler: Any, length: int) -> list[Any]:
    return items + [filler] * (length - len(items))
