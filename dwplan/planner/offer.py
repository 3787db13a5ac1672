"""What a strategy is asked, what it answers, and the costs that all strategies share.

Costs are cycles per image, on a core that does two vector multiply-adds in each.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from dwplan.planner.job import Algorithm, Buffers
from dwplan.planner.packing import Packing
from dwplan.planner.target import Arithmetic, Target
from dwplan.planner.tiles import Cut, Shrink, Tiling, real_taps, shrink
from dwplan.spec.caching import cached_property
from dwplan.spec.problem import Problem

MULTIPLY_ADD = 0.5
COPY = 1.6  # a vector converted to or from scratch
TRANSPOSE = 5  # and transposed on the way
TILE = 150  # setting one up
# Enough tiles to balance many threads, as long as each is worth setting up.
TILES_WANTED = 32
SMALLEST_TILE = 20 * TILE
LARGEST_TILE = 10**7


class WeightFacts(NamedTuple):
    """All that a schedule knows of the values of 8-bit weights."""

    exact_in_float32: bool = True  # no sum can pass 2**24
    terms: int = 1  # int8 values that it takes to add up to any weight less its zero point


@dataclass(frozen=True)
class Request:
    problem: Problem
    target: Target
    facts: WeightFacts = WeightFacts()  # noqa: RUF009
    fused: bool = False  # tiles come as bands of adjacent rows

    @cached_property
    def floats(self) -> Arithmetic:
        """The floating-point loops that give this problem's results."""
        double = self.problem.output_dtype == "float64" or not self.facts.exact_in_float32
        return self.target.arithmetic("float64" if double else "float32")

    @cached_property
    def real_taps(self) -> tuple[int, int]:
        """Per axis, the pairs of an output and a tap that do not read zero padding."""
        rows, columns = (
            real_taps(axis) if self.problem.padding_mode == "zeros" else axis.out_size * axis.kernel
            for axis in (self.problem.rows, self.problem.columns)
        )
        return rows, columns

    @cached_property
    def planar(self) -> bool:
        """Whether the layout keeps each channel's rows contiguous, and not each pixel."""
        return self.problem.layout.channels_first

    @cached_property
    def converts_input(self) -> bool:
        return self.problem.dtype != self.floats.dtype

    def load_cost(self, transposed: bool) -> float:
        """Per vector of input; nothing where loops can read it in place."""
        return TRANSPOSE if transposed else COPY * self.converts_input

    def store_cost(self, transposed: bool, narrow: bool) -> float:
        """Per vector of output; nothing where loops can store whole vectors of it in place."""
        return TRANSPOSE if transposed else 3 * COPY * narrow

    def copies(self, loads: bool, stores: bool, transposed: bool) -> str:
        """What a tile copies, for people."""
        if transposed:
            return "input and output transposed"
        parts = ["output copied"] * stores
        if loads:
            parts.insert(0, "input converted" if self.converts_input else "input gathered")
        elif self.problem.padding_mode != "zeros":
            parts.insert(0, "input at the borders gathered")
        return " and ".join(parts)


class Settings(Protocol):
    """What only one family of loops reads. Its fields are those of that family's struct."""

    @property
    def family(self) -> str:
        """The member of the Job struct that holds them."""

    def register_tile(self) -> str:
        """Its size, for people."""

    def _asdict(self) -> dict[str, Any]: ...


class Offer(NamedTuple):
    """A strategy's way to run a problem."""

    cost: float
    algorithm: Algorithm
    tiling: Tiling
    buffers: Buffers
    packing: Packing
    settings: Settings
    copies: str  # what a tile copies, for people
    group: int  # output channels that a tile either holds whole or stays within
    channel_lanes: int  # output channels in one vector
    always_store: bool = False
    always_load: bool = False
    joins_channels: bool = False  # the loop gains from getting neighbouring tiles as one
    sideways: bool = False  # rows and columns trade places

    @property
    def arithmetic(self) -> Arithmetic:
        return self.packing.arithmetic


def tile_work_limit(cycles: float) -> float:
    """The largest part of an image that one tile should be."""
    cycles = max(cycles, 1)
    return max(min(1 / TILES_WANTED, LARGEST_TILE / cycles), SMALLEST_TILE / cycles)


class Draft(ABC):
    """A strategy at work on a request: it says how tiles may shrink, and what they need.

    A tile has three sizes: rows, columns, and `units` of channels, which each strategy defines.
    """

    rows: Cut
    columns: Cut
    cycles: float  # of the arithmetic alone

    def __init__(self, request: Request, arithmetic: Arithmetic, units: int) -> None:
        self.request, self.problem = request, request.problem
        self.arithmetic, self.units = arithmetic, units
        self.padded = request.problem.padding_mode != "zeros"  # whether loads include padding

    @abstractmethod
    def buffers(self, height: int, width: int, units: int, /) -> Buffers:
        """What a tile needs at most, whatever the strides and type of the arrays turn out to be."""

    @abstractmethod
    def steps(self) -> list[Shrink]:
        """How to shrink a whole view into a tile, the most harmless step first."""

    def scratch(self, height: int, width: int, units: int, /) -> int:
        return sum(self.buffers(height, width, units))

    def work(self, height: int, width: int, units: int, /) -> float:
        """A tile's work, where 1 is small enough to share out well."""
        part = height * width * units / (self.problem.pixels * self.units)
        return part / tile_work_limit(self.cycles)

    def cut(self, channels_per_unit: int, order: tuple[int, int, int]) -> tuple[Tiling, Buffers]:
        whole = [self.rows.length, self.columns.length, self.units]
        height, width, units = shrink(whole, self.steps(), (self.rows.unit, self.columns.unit, 1))
        rows, columns = self.rows._replace(size=height), self.columns._replace(size=width)
        tiling = Tiling(rows, columns, units * channels_per_unit, order)
        return tiling, self.buffers(height, width, units)
