"""What the planner knows about a CPU. A port is one row of TARGETS."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dwplan.planner.views import ceil_div

KIB = 1024
# Sizes that current cores have at least. They are fixed, so that plans are the same everywhere.
CACHE_LINE = 64
LEVEL_1_CACHE = 32 * KIB
LEVEL_2_CACHE = 512 * KIB


class Arithmetic(NamedTuple):
    """One compiled module of loops: "float32", "float64" or "dot", for an instruction set."""

    isa: str
    name: str
    vector_bytes: int
    registers: int
    lanes: int
    signed_input: bool = False  # what its 8-bit dot products take

    @property
    def real_bytes(self) -> int:
        return self.vector_bytes // self.lanes

    @property
    def masks(self) -> bool:
        """Whether it can load some lanes of a vector at full speed."""
        return self.isa in ("avx2", "avx512")

    @property
    def broadcasts_runs(self) -> bool:
        """Whether one load can repeat two or four reals over a vector."""
        return self.isa in ("avx2", "avx512") and self.name == "float32"

    @property
    def converts_half(self) -> bool:
        return self.isa != "baseline" and self.name == "float32"

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.int32 if self.name == "dot" else self.name)

    def vectors(self, reals: int) -> int:
        return ceil_div(reals, self.lanes)

    def whole_vectors(self, reals: int) -> int:
        """The bytes of the vectors that hold so many reals."""
        return ceil_div(reals, self.lanes) * self.vector_bytes


class Target(NamedTuple):
    name: str
    rank: int  # what DWPLAN_ISA compares
    vector_bytes: int
    registers: int
    dot: str  # whose loops serve 8-bit products
    dot_fallback: str  # and whose do on a CPU without the dot-product instruction

    @property
    def dot_instruction(self) -> str | None:
        return {"avx512": "vpdpbusd", "neon": "sdot"}.get(self.dot)

    def arithmetic(self, name: str) -> Arithmetic:
        isa = TARGETS[self.dot] if name == "dot" else self
        lanes = isa.vector_bytes // (8 if name == "float64" else 4)
        return Arithmetic(
            isa.name, name, isa.vector_bytes, isa.registers, lanes, isa.name == "neon"
        )


TARGETS = {
    target.name: target
    for target in (
        Target("baseline", 0, 16, 16, "baseline", "baseline"),
        Target("neon", 1, 16, 32, "neon", "baseline"),
        Target("avx2", 1, 32, 16, "avx2", "avx2"),
        Target("avx512", 2, 64, 32, "avx512", "avx2"),
    )
}
