"""What the planner knows about a CPU: its caches, and the loops that it runs."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from dwplan.planner.capabilities import INT8, MODULES, InstructionSet, Module
from dwplan.planner.views import ceil_div

KIB = 1024
# Bytes that current cores have at least. They are fixed, so that plans are the same everywhere.
CACHE_LINE = 64
LEVEL_1_CACHE = 32 * KIB
LEVEL_2_CACHE = 512 * KIB


class Arithmetic(NamedTuple):
    """One module of loops, as strategies see it. capabilities.py describes the fields."""

    module: str
    isa: str
    name: str
    dtype: np.dtype[Any]  # of a lane
    vector_bytes: int
    registers: int
    lanes: int
    real_bytes: int
    operand_bytes: int
    integer_sums: bool
    products_per_lane: int
    instruction: str | None
    signed_input: bool
    octets: bool
    masks: bool
    broadcasts_runs: bool
    converts_half: bool

    @property
    def quads(self) -> bool:
        """Whether each lane of a multiply-add sums four products."""
        return self.products_per_lane == 4

    @property
    def widens(self) -> bool:
        """Whether matrix products multiply bytes as int16, two to a lane."""
        return self.products_per_lane == 2

    def vectors(self, reals: int) -> int:
        return ceil_div(reals, self.lanes)

    def whole_vectors(self, reals: int) -> int:
        """The bytes of the vectors that hold so many reals."""
        return ceil_div(reals, self.lanes) * self.vector_bytes


def arithmetic_of(module: Module) -> Arithmetic:
    isa, numbers = module.isa, module.numbers
    return Arithmetic(
        module=module.name,
        isa=isa.name,
        name=numbers.name,
        dtype=np.dtype(numbers.sums),
        vector_bytes=isa.vector_bytes,
        registers=isa.registers,
        lanes=isa.vector_bytes // numbers.lane_bytes,
        real_bytes=numbers.lane_bytes,
        operand_bytes=numbers.operand_bytes,
        integer_sums=numbers.integer_sums,
        products_per_lane=module.products_per_lane,
        instruction=module.instruction,
        signed_input=module.signed_input,
        octets=module.octets,
        masks=isa.masks,
        broadcasts_runs=module.broadcasts_runs,
        converts_half=module.converts_half,
    )


class Target(NamedTuple):
    """An instruction set, with the loops that serve each arithmetic on one CPU."""

    name: str
    vector_bytes: int
    registers: int
    arithmetics: tuple[Arithmetic, ...]

    @property
    def dot_instruction(self) -> str | None:
        """The instruction that sums 8-bit products, if there is one."""
        return self.arithmetic("int8").instruction

    def arithmetic(self, name: str) -> Arithmetic:
        for arithmetic in self.arithmetics:
            if arithmetic.name == name:
                return arithmetic
        raise KeyError(f"{self.name} has no {name} arithmetic")


def target_for(
    isa: InstructionSet, features: Collection[str], modules: Iterable[Module] = MODULES
) -> Target:
    """Where a CPU with these features cannot run a module of `isa`, a lower one serves."""
    best = {
        module.numbers: module
        for module in modules
        if module.isa.rank <= isa.rank
        and set(module.isa.architectures) >= set(isa.architectures)
        and all(feature in features for feature in module.features)
    }
    arithmetics = tuple(map(arithmetic_of, best.values()))
    return Target(isa.name, isa.vector_bytes, isa.registers, arithmetics)


def _every_target() -> dict[str, Target]:
    """One for each 8-bit module. An instruction set's later ones are named as "avx2+avxvnni"."""
    targets: dict[str, Target] = {}
    for module in MODULES:
        if module.numbers == INT8:
            name = module.isa.name
            if name in targets:
                name += f"+{module.features[-1]}"
            targets[name] = target_for(module.isa, module.features)
    return targets


TARGETS = _every_target()
