"""The list of strategies, and the choice between them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from dwplan.planner.direct import channels, rows
from dwplan.planner.matrix import dense, winograd
from dwplan.planner.offer import Offer, Request


class Strategy(NamedTuple):
    name: str
    summary: str
    offer: Callable[[Request], Offer | str]  # a string declines, and says why


STRATEGIES = (
    Strategy("channels", "vectors across channels", channels.channels),
    Strategy("dot", "8-bit dot products over taps, with vectors across channels", channels.dot),
    Strategy("rows", "vectors along rows", rows.rows),
    Strategy("pointwise", "a matrix product straight from the input", dense.pointwise),
    Strategy("indirect", "a matrix product through a table of addresses", dense.indirect),
    Strategy("im2col", "a matrix product over the patches of a padded tile", dense.im2col),
    Strategy("winograd", "Winograd's pairs of outputs in each view", winograd.winograd),
)
BY_NAME = {strategy.name: strategy for strategy in STRATEGIES}


def collect_offers(request: Request) -> dict[str, Offer | str]:
    return {strategy.name: strategy.offer(request) for strategy in STRATEGIES}


def choose(request: Request, forced: str | None) -> tuple[str, Offer]:
    """The cheapest offer, or that of the forced strategy."""
    names = [forced] if forced else contenders(request)
    offers = [(name, BY_NAME[name].offer(request)) for name in names]
    if valid := [(name, offer) for name, offer in offers if isinstance(offer, Offer)]:
        return min(valid, key=lambda named: named[1].cost)
    others = [name for name, offer in collect_offers(request).items() if isinstance(offer, Offer)]
    raise ValueError(
        f"strategy={forced!r} does not apply, because {offers[0][1]}; "
        f"those that do are {', '.join(map(repr, others))}"
    )


def contenders(request: Request) -> Iterable[str]:
    """The strategies worth costing. The commonest layers have only one that can win."""
    problem, lanes = request.problem, request.floats.lanes
    if request.planar or problem.quantization is not None or problem.channels < lanes:
        return BY_NAME
    if problem.taps == 1 and problem.groups == 1:
        return ("pointwise",) if problem.out_channels >= lanes else BY_NAME
    if problem.depth == problem.multiplier == 1 and problem.channels > 2 * lanes:
        small = max(problem.rows.kernel, problem.columns.kernel) <= 5
        return ("channels",) if small else BY_NAME
    return BY_NAME
