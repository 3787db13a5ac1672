"""The list of strategies, and the choice between them."""

from __future__ import annotations

from collections.abc import Callable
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


def choose(offers: dict[str, Offer | str], forced: str | None) -> tuple[str, Offer]:
    valid = {name: offer for name, offer in offers.items() if isinstance(offer, Offer)}
    if forced is not None and forced not in valid:
        raise ValueError(
            f"strategy={forced!r} does not apply, because {offers[forced]}; "
            f"those that do are {', '.join(map(repr, valid))}"
        )
    name = forced or min(valid, key=lambda name: valid[name].cost)
    return name, valid[name]
