"""The contract between the planner and compiled code, which is checked before anything runs.

The planner hands the loops enumerations as numbers, and sizes their scratch from what it believes
of their register tiles and structs. A difference would give wrong results or overrun scratch. So
each compiled module reports what it was built with, and the checks here raise on any gap.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from dwplan.planner import job, sizes
from dwplan.planner.target import CACHE_LINE, Arithmetic

Report = Mapping[str, Mapping[str, int]]  # by section, and then by name


class ContractError(RuntimeError):
    """Compiled code differs from what the planner expects of it."""


def check_executor(report: Report) -> None:
    expected = {"constants": {"MOST_STAGES": sizes.MOST_STAGES, "CACHE_LINE": CACHE_LINE}}
    _raise_on("the executor", list(_differences(report, expected)))


def check_loops(report: Report, arithmetic: Arithmetic, executor: Report) -> None:
    """The loops must also agree with the executor on the structs that it hands them."""
    expected = {
        **job.ENUMERATIONS,
        "capabilities": _capabilities(arithmetic),
        "constants": {**sizes.CONSTANTS, "CACHE_LINE": CACHE_LINE},
        "shared structs": executor["shared structs"],
    }
    gaps = list(_differences(report, expected))
    structs = report.get("scratch structs", {})
    for name in sorted(structs.keys() | sizes.STRUCT_ROOM.keys()):
        size, room = structs.get(name), sizes.STRUCT_ROOM.get(name)
        if size is None or room is None or size > room:
            gaps.append(f"the struct {name} takes {size} bytes, and the planner allows {room}")
    _raise_on(f"the module {arithmetic.module}", gaps)


def check_steps(report: Report, module: str) -> None:
    expected = {"Opcode": job.ENUMERATIONS["Opcode"], "constants": sizes.STEP_CONSTANTS}
    _raise_on(f"the module {module}", list(_differences(report, expected)))


def check_fields(fields: Mapping[str, Any], struct: Mapping[str, Any]) -> None:
    """Cython fills a struct from a dict and raises on a missing field, but drops a spare one."""
    _raise_on("the executor", [f"a job has no field {name}" for name in _spare(fields, struct)])


def _capabilities(arithmetic: Arithmetic) -> dict[str, int]:
    return {
        "VECTOR_BYTES": arithmetic.vector_bytes,
        "REGISTERS": arithmetic.registers,
        "REAL_BYTES": arithmetic.real_bytes,
        "OPERAND_BYTES": arithmetic.operand_bytes,
        "INTEGER_SUMS": arithmetic.integer_sums,
        "PRODUCTS_PER_LANE": arithmetic.products_per_lane,
        "HAS_DOT_INSTRUCTION": arithmetic.instruction is not None,
        "OCTETS": arithmetic.octets,
        "DOT_INPUT_SIGNED": arithmetic.signed_input,
        "MASKS": arithmetic.masks,
        "BROADCASTS_RUNS": arithmetic.broadcasts_runs,
        "CONVERTS_HALF": arithmetic.converts_half,
    }


def _differences(report: Report, expected: Report) -> Iterator[str]:
    for section, wanted in expected.items():
        found = report.get(section, {})
        for name in sorted(found.keys() | wanted.keys()):
            if found.get(name) != wanted.get(name):
                yield f"{name} ({section}) is {found.get(name)} and should be {wanted.get(name)}"


def _spare(fields: Mapping[str, Any], struct: Mapping[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        if name not in struct:
            yield name
        elif isinstance(value, dict):
            yield from (f"{name}.{inner}" for inner in value if inner not in struct[name])


def _raise_on(subject: str, gaps: list[str]) -> None:
    if gaps:
        raise ContractError(
            f"{subject} does not match the planner: {'; '.join(gaps)}. "
            "If the sources have changed, build dwplan again"
        )
