"""The ways in which strips of channel vectors can go through an image, and their costs."""

from __future__ import annotations

from itertools import product
from math import gcd
from typing import NamedTuple

from dwplan.planner.direct import stencil
from dwplan.planner.direct.stencil import CHUNK, STRIP
from dwplan.planner.offer import MULTIPLY_ADD, Request
from dwplan.planner.target import Arithmetic
from dwplan.planner.tiles import Cut
from dwplan.planner.views import ceil_div
from dwplan.spec.problem import Problem

# Cycles, tuned on a Zen 4, a Zen 5 and a Xeon (Sapphire Rapids).
DILATED_CHUNK = 5  # for each line, to start a tap that shares no inputs with its neighbours
ROLLING_OUTPUT = 5.5  # for an output vector of a 3×3 kernel with stride 1
ROLLING_QUADS_OUTPUT = 4.5  # the same with dot products
ROLLING_STRIDE = 4.5  # more for either with stride 2
ROLLING_START = 2 * STRIP  # to load the weights and the first rows of a rolling strip
QUAD_STEP = 1.5 * MULTIPLY_ADD  # a dot product, or a load into a quad if those are more
HANDICAP = 1 / 4  # not cycles: the part of its cost that a walk must save to be taken


class Walk(NamedTuple):
    """The way that strips take through an image. It decides the order in which taps are added."""

    sideways: bool = False  # strips run down the image's columns
    dilated: bool = False  # their axis keeps its dilation, and is not split into views
    skips: bool = False  # inputs that no output reads are left out; see Cut

    def cuts(self, problem: Problem) -> tuple[Cut, Cut]:
        """The axis across the strips and the axis along them, both cut into views."""
        down, across = (
            Cut(axis, views=True, skip=gcd(axis.stride, axis.dilation) if self.skips else 1)
            for axis in problem.axes(self.sideways)
        )
        return down, across


def walks_of(problem: Problem) -> list[Walk]:
    can_skip = any(gcd(axis.stride, axis.dilation) > 1 for axis in (problem.rows, problem.columns))
    walks = map(Walk._make, product((False, True), (False, True), {False, can_skip}))
    return [walk for walk in walks if not walk.dilated or walk.cuts(problem)[1].period > 1]


def cheapest(request: Request, arithmetic: Arithmetic, walks: list[Walk]) -> Walk:
    """Sideways and dilated walks suit the caches less than their costs say, and skipping more."""

    def handicapped(walk: Walk) -> float:
        handicap = (walk.sideways + walk.dilated - walk.skips) * HANDICAP
        return vector_cost(request, arithmetic, walk) * (1 + handicap)

    return min(walks, key=handicapped)


def vector_cost(request: Request, arithmetic: Arithmetic, walk: Walk) -> float:
    """Cycles for one vector of channels."""
    problem, dots = request.problem, arithmetic.quads
    down, across = walk.cuts(problem)
    height, width, kernel = down.axis.out_size, across.axis.out_size, across.axis.kernel
    taps_down, taps_across = request.real_taps[:: -1 if walk.sideways else 1]
    strips = stencil.strip_count(across, arithmetic)
    if walk.dilated:
        strips = ceil_div(width, stencil.longest_strip(arithmetic))
        # Taps that read only padding are left out, but a strip needs more than any one output.
        chunks = min(strips * kernel, 2 * strips * taps_across / width)
        lines = problem.depth * taps_down * (taps_across + DILATED_CHUNK * chunks)
        return lines + height * (strips * STRIP + chunks * CHUNK + width)
    if stencil.can_roll(problem, down, across):
        per_output = ROLLING_QUADS_OUTPUT if dots else ROLLING_OUTPUT
        per_output += ROLLING_STRIDE * (down.stride - 1)
        return problem.pixels * per_output + strips * down.phases * ROLLING_START
    if not dots:
        lines = problem.depth * taps_down / height
        return height * stencil.strip_cost(across, taps_across, lines, arithmetic)
    chunks = stencil.chunk_count(across)
    weights = stencil.quad_weights(across)
    loads = chunks * width + strips * (kernel + weights)
    line = QUAD_STEP * max(loads, weights * width / 4)
    return height * (problem.depth * down.axis.kernel * line + strips * STRIP + width)
