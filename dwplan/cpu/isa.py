"""Which instruction set runs, and its compiled loops."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterable
from functools import cache
from typing import Any

from dwplan import _kernels
from dwplan._version import __version__
from dwplan.cpu import features
from dwplan.planner import contract
from dwplan.planner.capabilities import (
    INSTRUCTION_SETS,
    MODULES,
    InstructionSet,
    Module,
    architecture_of,
)
from dwplan.planner.job import Algorithm
from dwplan.planner.target import Arithmetic, Target, target_for
from dwplan.spec import arguments

_ARCHITECTURE = architecture_of(os.uname().machine)
_FEATURES = features.usable(_kernels.cpu_words)
_BUILT = [isa for isa in INSTRUCTION_SETS if _ARCHITECTURE in isa.architectures]


def _runnable(cpu: frozenset[str]) -> list[InstructionSet]:
    return [isa for isa in _BUILT if cpu.issuperset(isa.features)]


def available() -> tuple[str, ...]:
    """The instruction sets that this CPU can run, slowest first."""
    return tuple(isa.name for isa in _runnable(_FEATURES))


def runnable_modules(cpu: frozenset[str] = _FEATURES) -> list[Module]:
    """Those that this build has, and that a CPU with these features can run."""
    return [
        module
        for module in MODULES
        if module.isa in _BUILT
        and cpu.issuperset(module.features)
        and (not module.optional or importlib.util.find_spec(f"dwplan._loops.{module.name}"))
    ]


def choose(cpu: frozenset[str], cap: str = "", modules: Iterable[Module] = MODULES) -> Target:
    """The best loops for a CPU with these features, up to the instruction set named `cap`."""
    ranks = {isa.name: isa.rank for isa in INSTRUCTION_SETS}
    most = ranks[arguments.choice("DWPLAN_ISA", cap, ranks)] if cap else max(ranks.values())
    return target_for([isa for isa in _runnable(cpu) if isa.rank <= most][-1], cpu, modules)


TARGET = choose(_FEATURES, os.environ.get("DWPLAN_ISA", "").strip(), runnable_modules())


@cache
def _tile_loops(arithmetic: Arithmetic) -> dict[str, object]:
    """Modules are imported one by one, since even importing one can use its instructions."""
    module = importlib.import_module(f"dwplan._loops.{arithmetic.module}")
    contract.check_loops(module.REPORT, arithmetic, _kernels.REPORT)
    return dict(module.TILE_LOOPS)


def tile_loop(arithmetic: Arithmetic, algorithm: Algorithm) -> object:
    loops = _tile_loops(arithmetic)
    if algorithm.name not in loops:
        raise contract.ContractError(
            f"the module {arithmetic.module} has no loop for {algorithm.name}, "
            f"only for {', '.join(loops)}"
        )
    return loops[algorithm.name]


@cache
def step_loops() -> dict[str, Any]:
    """The chosen instruction set's loops for the steps between layers, by name."""
    name = f"{TARGET.name}_steps"
    module = importlib.import_module(f"dwplan._loops.{name}")
    contract.check_steps(module.REPORT, name)
    return dict(module.LOOPS)


def show_config() -> None:
    """Print the instruction sets built and chosen, the OpenMP runtime and the default threads.

    Examples
    --------
    >>> dwplan.show_config()  # doctest: +ELLIPSIS
    dwplan           ...
    built for        baseline, ...
    default threads  ...
    """
    from threadpoolctl import threadpool_info

    openmp = "none: built without OpenMP, so runs are serial"
    if _kernels.openmp_version:
        pools = [pool["prefix"] for pool in threadpool_info() if pool["user_api"] == "openmp"]
        openmp = f"{', '.join(sorted(set(pools)))} (specification {_kernels.openmp_version})"
    for label, value in {
        "dwplan": __version__,
        "built for": ", ".join(isa.name for isa in _BUILT),
        "this CPU runs": ", ".join(available()),
        "chosen": TARGET.name,
        "8-bit products": TARGET.dot_instruction or "widened to 16 bits",
        "OpenMP": openmp,
        "default threads": _kernels.default_threads(),
    }.items():
        print(f"{label:<17}{value}")
