"""Choose the register tile of a depthwise work item, by estimating what each candidate costs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from dwplan.opencl.macros import sum_type
from dwplan.planner.views import axis_view, ceil_div, phase_count
from dwplan.spec.problem import Axis, Problem

TILE_LENGTHS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 28, 32)
MOST_SUM_BYTES = 448  # of registers per item
MOST_UNROLLED = 3200  # multiply-adds in straight-line code
WARP = 32  # items that run in step
CACHE_LINE = 128

# The cost model, in cycles of one compute unit. Its weights are not timings of single operations:
# they were fitted together, so that the cheapest candidate runs near the fastest that was timed
# on an H100, over 60 layers at batch 64 in both layouts, float32 and float16.
ISSUED_PER_CYCLE = 4.0
LOAD = 3.2  # instructions, as are the next three
WIDEN = 3.3
ITEM_SETUP = 68.0
ROW_TURN = 34.0
LOAD_LINE = 1.7  # cycles per cache line touched, as are the next two
WEIGHT_LINE = 2.2
STORE_LINE = 0.8
BYTES_PER_CYCLE = 18.0
SUBWORD_PENALTY = 3.2  # loads of under 4 bytes keep too few bytes in flight
CROWDED_REGISTERS = 128.0  # so many leave few items resident, and double the time
WEIGHT_LATENCY = 64.0


class ItemTile(NamedTuple):
    """What one work item computes. Rows and columns are the kernel's, after any transposition."""

    vector: int  # channels
    rows: int
    columns: int
    chunk: int  # taps of a row that are unrolled together
    unrolled: bool  # whether the loop over input rows is, too
    transposed: bool

    def axes(self, problem: Problem) -> tuple[Axis, Axis]:
        return _oriented(problem, self.transposed)


@lru_cache(maxsize=128)
def choose_item_tile(problem: Problem) -> ItemTile:
    return min(candidates(problem), key=lambda item: cost(problem, item))


def runs_along_rows(problem: Problem) -> bool:
    """Whether a warp must spread over a row's pixels, for want of adjacent channels."""
    return problem.layout.channels_first or problem.out_channels < WARP // 2


def lane_count(problem: Problem, vector: int) -> int:
    """How many neighbouring items take neighbouring channels of the same tile."""
    if problem.layout.channels_first:
        return 1
    vectors = problem.out_channels // vector
    lanes = math.gcd(vectors, WARP)
    return lanes if lanes * vector * problem.output_dtype.itemsize >= CACHE_LINE else vectors


def tile_count(axis: Axis, tile: int) -> int:
    """Tiles in the longest view."""
    return ceil_div(_view_length(axis), tile)


def candidates(problem: Problem) -> Iterator[ItemTile]:
    is_tall = problem.rows.kernel > problem.columns.kernel
    for transposed in (False, True) if runs_along_rows(problem) else (is_tall,):
        rows, columns = _oriented(problem, transposed)
        taps = columns.kernel
        chunks = [taps] if taps <= 32 else sorted({_even_part(taps, most) for most in (32, 100)})
        for vector, height, width, chunk in itertools.product(
            _vectors(problem), _tile_lengths(rows), _tile_lengths(columns), chunks
        ):
            sums = vector * height * width
            if sums * sum_type(problem).itemsize > MOST_SUM_BYTES or sums * chunk > MOST_UNROLLED:
                continue
            if rows.kernel == 1 or (chunk == taps and sums * problem.taps <= MOST_UNROLLED):
                yield ItemTile(vector, height, width, chunk, True, transposed)
            if rows.kernel > 1:
                yield ItemTile(vector, height, width, chunk, False, transposed)


def cost(problem: Problem, item: ItemTile) -> float:
    """Cycles per image: instructions, cache lines and memory, which overlap only in part."""
    rows, columns = item.axes(problem)
    down = _axis_work(rows, item.rows, rows.kernel, skips_padding=not item.unrolled)
    across = _axis_work(columns, item.columns, item.chunk, skips_padding=False)
    vector, sums = item.vector, item.rows * item.columns * item.vector
    input_vector = ceil_div(vector, problem.multiplier)
    loads = down.inputs * across.inputs
    weight_rows = min(rows.kernel, down.products) if item.unrolled else down.products
    weight_loads = weight_rows * min(columns.kernel, across.products)

    instructions = down.products * across.products * vector + loads * LOAD + ITEM_SETUP
    if problem.dtype != sum_type(problem):
        instructions += loads * input_vector * WIDEN
    if not item.unrolled:
        instructions += down.inputs * item.rows * ROW_TURN
    per_load, per_weight, per_store = _lines(problem, item, down.tiles * across.tiles)
    cache = loads * per_load * LOAD_LINE + weight_loads * per_weight * WEIGHT_LINE
    cache += item.rows * item.columns * per_store * STORE_LINE
    moved = math.prod(problem.input_shape(1)) * problem.dtype.itemsize
    moved += problem.pixels * problem.out_channels * problem.output_dtype.itemsize
    subword = input_vector * problem.dtype.itemsize < 4

    warps = down.tiles * across.tiles * problem.out_channels / (vector * WARP)
    cycles = math.hypot(
        warps * instructions / ISSUED_PER_CYCLE,
        warps * cache,
        moved / BYTES_PER_CYCLE * (SUBWORD_PENALTY if subword else 1),
    )
    # Unrolled rows share their weights, which then stay in registers beside the sums.
    held = rows.kernel * item.chunk * vector if item.unrolled and item.rows > 1 else 0
    registers = (sums + held) * sum_type(problem).itemsize / 4
    last_item = instructions + weight_loads * vector * WEIGHT_LATENCY  # which nothing overlaps
    return cycles * (1 + math.sqrt(registers / CROWDED_REGISTERS)) + last_item


class _AxisWork(NamedTuple):
    tiles: int  # over all views
    inputs: int  # that one tile loads
    products: int  # of an input and a weight, in one tile


@lru_cache(maxsize=256)
def _axis_work(axis: Axis, tile: int, chunk: int, skips_padding: bool) -> _AxisWork:
    tiles = tile_count(axis, tile)
    inputs = ceil_div(axis.kernel, chunk) * ((tile - 1) * axis.stride + chunk)
    products = tile * axis.kernel
    if tiles == 1 and chunk == axis.kernel:  # where the padding lies is known when compiling
        first = axis_view(axis, phase_count(axis) - 1).pad_before
        end = min(inputs, ceil_div(axis.pad_before + axis.size, axis.dilation))
        starts = range(0, tile * axis.stride, axis.stride)
        inputs = max(end - first, 0)
        products = sum(max(min(end, s + axis.kernel) - max(first, s), 0) for s in starts)
    elif skips_padding:
        real = ceil_div(axis.size, axis.dilation)
        inputs, products = min(inputs, real), tile * min(axis.kernel, real)
    return _AxisWork(tiles * phase_count(axis), inputs, products)


def _lines(problem: Problem, item: ItemTile, tiles: int) -> tuple[float, float, float]:
    """The cache lines that a warp touches to load an input, to load a weight, and to store."""
    written = WARP * item.vector * problem.output_dtype.itemsize / CACHE_LINE
    read = WARP * item.vector * problem.dtype.itemsize / CACHE_LINE
    if not problem.layout.channels_first:
        read /= problem.multiplier
    if not runs_along_rows(problem):
        return max(read, 1), item.vector, max(written, 1)
    apart = item.rows if item.transposed else item.columns  # neighbouring items' outputs
    planes = WARP / tiles if problem.layout.channels_first else 1
    return max(read * apart * problem.columns.stride, 1), max(planes, 1), max(written * apart, 1)


def _oriented(problem: Problem, transposed: bool) -> tuple[Axis, Axis]:
    return (problem.columns, problem.rows) if transposed else (problem.rows, problem.columns)


def _vectors(problem: Problem) -> list[int]:
    """Channel counts that divide the outputs and read a whole number of inputs, or share one."""
    multiplier = problem.multiplier
    return [
        vector
        for vector in ((1,) if problem.layout.channels_first else (1, 2, 4, 8))
        if problem.out_channels % vector == 0
        and (vector % multiplier == 0 or multiplier % vector == 0)
        and vector * max(problem.dtype.itemsize, problem.output_dtype.itemsize) <= 16
    ]


def _tile_lengths(axis: Axis) -> list[int]:
    if axis.stride > max(axis.kernel, 4):  # its outputs would share nothing
        return [1]
    return sorted({_even_part(_view_length(axis), most) for most in TILE_LENGTHS})


def _view_length(axis: Axis) -> int:
    return axis_view(axis, 0).out_size


def _even_part(length: int, most: int) -> int:
    """The shortest part that covers `length` in as few pieces as `most` does."""
    return ceil_div(length, ceil_div(length, most))
