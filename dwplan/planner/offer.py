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
from dwplan.planner.tiles import Cut, Shrink, Tiling, input_taps, shrink
from dwplan.spec.caching import cached_property
from dwplan.spec.problem import Problem

# Cycles, tuned on a Zen 5.
MULTIPLY_ADD = 0.5  # per vector
COPY = 1.6  # per vector converted to or from scratch
TRANSPOSE = 5  # per vector that is also transposed on the way
NARROW_STORE = 3 * COPY  # per vector of which only some lanes are outputs
TILE = 150  # to set up one tile
SMALLEST_TILE = 20 * TILE  # so that setting up is a twentieth of a tile's work at most
LARGEST_TILE = 10**7  # a few milliseconds, since Ctrl-C is only seen between tiles

TILES_WANTED = 32  # per image, to balance many threads


class WeightFacts(NamedTuple):
    """All that a schedule knows of the values of the weights."""

    exact_in_float32: bool = True  # no 8-bit sum can pass 2**24
    terms: int = 1  # int8 values that it takes to add up to any weight less its zero point
    against_winograd: str = ""  # why it should run only if forced
    exact_in_int32: bool = True  # no 8-bit sum can pass 2**31, with the help of large_biases.py


@dataclass(frozen=True)
class Request:
    problem: Problem
    target: Target
    facts: WeightFacts = WeightFacts()  # noqa: RUF009
    fused: bool = False  # tiles come in bands, of adjacent rows or along a single one

    @cached_property
    def floats(self) -> Arithmetic:
        """The floating-point loops that give this problem's results."""
        double = self.problem.output_dtype == "float64" or not self.facts.exact_in_float32
        return self.target.arithmetic("float64" if double else "float32")

    @cached_property
    def real_taps(self) -> tuple[int, int]:
        return input_taps(self.problem)

    @cached_property
    def planar(self) -> bool:
        """Whether the layout keeps each channel's rows contiguous, and not each pixel."""
        return self.problem.layout.channels_first

    @cached_property
    def converts_input(self) -> bool:
        return self.problem.dtype != self.floats.dtype

    def load_cost(self, transposed: bool) -> float:
        """Cycles per vector of input; none where loops can read it in place."""
        return TRANSPOSE if transposed else COPY * self.converts_input

    def store_cost(self, transposed: bool, narrow: bool) -> float:
        """Cycles per vector of output; none where loops can store whole vectors of it in place."""
        return TRANSPOSE if transposed else NARROW_STORE * narrow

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
        """The size of the register tile, as describe() prints it."""

    def _asdict(self) -> dict[str, Any]: ...


class Offer(NamedTuple):
    """A strategy's way to run a problem."""

    cost: float  # cycles per image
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
    copies_weights: bool = False  # in each run whose input starts inside a cache line
    joins_channels: bool = False  # the loop gains from getting neighbouring tiles as one
    sideways: bool = False  # rows and columns trade places

    @property
    def arithmetic(self) -> Arithmetic:
        return self.packing.arithmetic

    def _order_of_sums(self) -> Algorithm:
        """Without a stride, a rolling strip adds its taps in the same order as a plain one."""
        plain = self.algorithm == Algorithm.CHANNELS_ROLLING and self.tiling.columns.stride == 1
        return Algorithm.CHANNELS if plain else self.algorithm

    def sums_like(self, other: Offer) -> bool:
        """Whether two offers of one strategy add in the same order, from the same weights."""
        return (
            (self._order_of_sums(), self.sideways) == (other._order_of_sums(), other.sideways)
            and self.packing == other.packing
            and self.tiling.rows.skip == other.tiling.rows.skip
            and self.tiling.columns.skip == other.tiling.columns.skip
            and not any(cut.splits_blocks for cut in (*self.tiling[:2], *other.tiling[:2]))
        )


def tile_work_limit(cycles: float) -> float:
    """The largest fraction of an image that a tile should be, if the image takes `cycles`."""
    cycles = max(cycles, 1)
    return max(min(1 / TILES_WANTED, LARGEST_TILE / cycles), SMALLEST_TILE / cycles)


class Draft(ABC):
    """An offer in the making: it says how much scratch a tile needs, and how it may shrink.

    A tile has three sizes: rows, columns, and `units` of channels, which each strategy defines.
    """

    rows: Cut
    columns: Cut
    cycles: float  # per image, of the multiply-adds alone

    def __init__(self, request: Request, arithmetic: Arithmetic, units: int) -> None:
        self.request, self.problem = request, request.problem
        self.arithmetic, self.units = arithmetic, units
        self.padded = request.problem.padding_mode != "zeros"  # whether loads include padding

    @abstractmethod
    def buffers(self, height: int, width: int, units: int, /) -> Buffers:
        """What a tile needs at most, whatever the strides and type of the arrays turn out to be."""

    @abstractmethod
    def shrinks(self) -> list[Shrink]:
        """How to shrink a whole view into a tile, the most harmless way first."""

    def scratch(self, height: int, width: int, units: int, /) -> int:
        return sum(self.buffers(height, width, units))

    def work(self, height: int, width: int, units: int, /) -> float:
        """A tile's work, as a multiple of the most that still divides well among threads."""
        part = height * width * units / (self.problem.pixels * self.units)
        return part / tile_work_limit(self.cycles)

    def cut(self, channels_per_unit: int, order: tuple[int, int, int]) -> tuple[Tiling, Buffers]:
        """Shrink a whole view to a tile. `order` lists the axes of its loops, outermost first."""
        whole = [self.rows.length, self.columns.length, self.units]
        height, width, units = shrink(whole, self.shrinks(), (self.rows.unit, self.columns.unit, 1))
        rows, columns = self.rows._replace(size=height), self.columns._replace(size=width)
        tiling = Tiling(rows, columns, units * channels_per_unit, order)
        return tiling, self.buffers(height, width, units)
