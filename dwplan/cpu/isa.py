"""Which instruction set runs, and its compiled loops."""

from __future__ import annotations

import importlib
import os
from functools import cache
from typing import Any

from dwplan import _kernels
from dwplan.planner.target import TARGETS, Arithmetic, Target
from dwplan.spec import arguments

_ARM = os.uname().machine in ("aarch64", "arm64")
BUILT = ("baseline", "neon") if _ARM else ("baseline", "avx2", "avx512")


def available() -> tuple[str, ...]:
    """The instruction sets that this CPU can run, slowest first."""
    return tuple(name for name in BUILT if _kernels.cpu_features.get(name, True))


def _choose() -> Target:
    cap = os.environ.get("DWPLAN_ISA", "").strip()
    most = TARGETS[arguments.choice("DWPLAN_ISA", cap, TARGETS)].rank if cap else len(TARGETS)
    chosen = [TARGETS[name] for name in available() if TARGETS[name].rank <= most][-1]
    if chosen.dot == chosen.name and not _kernels.cpu_features["dot"]:
        return chosen._replace(dot=chosen.dot_fallback)
    return chosen


TARGET = _choose()


@cache
def tile_loop(arithmetic: Arithmetic) -> object:
    """Import the one module that this needs, and never one that the CPU cannot run."""
    return importlib.import_module(f"dwplan._loops.{arithmetic.isa}_{arithmetic.name}").tile_loop


@cache
def step_loops() -> dict[str, Any]:
    """The chosen instruction set's loops for the steps between layers, by name."""
    loops: dict[str, Any] = importlib.import_module(f"dwplan._loops.{TARGET.name}_steps").LOOPS
    return loops


def show_config() -> None:
    """Print the instruction sets built and chosen, the OpenMP runtime and the default threads."""
    from threadpoolctl import threadpool_info

    from dwplan import __version__

    openmp = "none: built without OpenMP, so runs are serial"
    if _kernels.openmp_version:
        pools = [pool["prefix"] for pool in threadpool_info() if pool["user_api"] == "openmp"]
        openmp = f"{', '.join(sorted(set(pools)))} (specification {_kernels.openmp_version})"
    for label, value in {
        "dwplan": __version__,
        "built for": ", ".join(BUILT),
        "this CPU runs": ", ".join(available()),
        "chosen": TARGET.name,
        "8-bit products": TARGET.dot_instruction or "widened to 16 bits",
        "OpenMP": openmp,
        "default threads": _kernels.default_threads(),
    }.items():
        print(f"{label:<17}{value}")
