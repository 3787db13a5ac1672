"""Schedule indirect.cl: dense and grouped convolution through the indirection table."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from dwplan.opencl import macros
from dwplan.opencl.arrays import Placement
from dwplan.opencl.gather import device_table
from dwplan.opencl.program import Grid, Macros
from dwplan.planner.views import ceil_div
from dwplan.spec.arguments import Array
from dwplan.spec.problem import Problem


class Block(NamedTuple):
    """What a work group computes, what each of its items does, and the terms taken per step."""

    pixels: int
    outputs: int
    tile_pixels: int
    tile_outputs: int
    step: int
    cost: float  # relative time per multiply-add

    @property
    def items(self) -> int:
        return self.pixels // self.tile_pixels * (self.outputs // self.tile_outputs)

    def within(self, most_items: int) -> Block:
        """With fewer pixels, then with more outputs for each item. Neither changes the packing."""
        block = self
        while block.items > most_items:
            if block.pixels > block.tile_pixels:
                block = block._replace(pixels=block.pixels // 2)
            else:
                block = block._replace(tile_outputs=block.tile_outputs * 2)
        return block


# Each fits in the 32 KiB of local memory that OpenCL promises, even in float64.
BLOCKS = (
    Block(64, 128, 8, 8, 16, 1.0),
    Block(128, 64, 8, 8, 16, 1.03),
    Block(128, 32, 8, 4, 8, 1.4),
    Block(128, 16, 4, 4, 16, 2.0),
    Block(128, 8, 4, 4, 16, 3.0),
    Block(256, 4, 4, 4, 8, 5.0),
)


class Indirect:
    name = "indirect"
    file = "indirect"

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.block = min(
            BLOCKS, key=lambda b: ceil_div(problem.multiplier, b.outputs) * b.outputs * b.cost
        )
        self.blocks = ceil_div(problem.multiplier, self.block.outputs)
        self.steps = ceil_div(problem.taps * problem.depth, self.block.step)
        self.table_size = 4 * problem.taps * problem.pixels

    def pack(self, weights: Array) -> Array:
        problem, block = self.problem, self.block
        matrices = weights.reshape(-1, problem.groups, problem.multiplier)
        terms = self.steps * block.step
        padded = np.zeros((terms, problem.groups, self.blocks * block.outputs), weights.dtype)
        padded[: len(matrices), :, : problem.multiplier] = matrices
        return padded.reshape(terms, -1, block.outputs).transpose(1, 0, 2)

    def tables(self, queue: cl.CommandQueue) -> tuple[cl.Buffer, ...]:
        p = self.problem
        return (device_table(queue, 1, p.rows, p.columns, p.pixels, p.padding_mode),)

    def configure(
        self, x: Placement, y: Placement, batch: int, most_items: int
    ) -> tuple[Macros, Grid]:
        problem, block = self.problem, self.block.within(most_items)
        channels_first = problem.layout.channels_first
        widest = 1 if channels_first else 4
        vectors = math.gcd(problem.depth, widest), math.gcd(problem.multiplier, widest)
        constants: Macros = {
            **macros.geometry(problem.rows, problem.columns),
            **macros.steps(x, y),
            **macros.numbers(problem, x, y, *vectors),
            "CHANNELS_FIRST": channels_first,
            "GROUPS": problem.groups,
            "DEPTH": problem.depth,
            "MULTIPLIER": problem.multiplier,
            "BLOCKS": self.blocks,
            "BLOCK_PIXELS": block.pixels,
            "BLOCK_OUTPUTS": block.outputs,
            "TILE_PIXELS": block.tile_pixels,
            "TILE_OUTPUTS": block.tile_outputs,
            "STEP": block.step,
            "STEPS": self.steps,
        }
        return constants, self.grid(batch, most_items)

    def grid(self, batch: int, most_items: int) -> Grid:
        block = self.block.within(most_items)
        down = ceil_div(batch * self.problem.pixels, block.pixels)
        return Grid(down * self.problem.groups * self.blocks, block.items)

    def describe(self, most_items: int) -> dict[str, str]:
        block = self.block.within(most_items)
        return {
            "block": f"{block.pixels} pixels × {block.outputs} channels per work group, "
            f"{block.step} terms at a time through local memory",
            "tile": f"{block.tile_pixels} pixels × {block.tile_outputs} channels per item",
            "table": f"{self.problem.taps} taps × {self.problem.pixels:,} pixels, built once on "
            "the device and shared by the batch",
        }
