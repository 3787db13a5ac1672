"""The planner's side of dwplan/_loops/direct/settings.pxd, which describes each field."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dwplan.planner.job import Algorithm

_REGISTER_TILES = {
    Algorithm.CHANNELS: "strips of up to {} pixel",
    Algorithm.CHANNELS_DILATED: "dilated strips of up to {} pixel",
    Algorithm.CHANNELS_ROLLING: "rolling 3×3 strips of up to {} pixel",
    Algorithm.CHANNELS_CASCADE: "cascading strips of up to {} pixel",
    Algorithm.CHANNELS_SHORT: "short strips of up to {} pixel",
    Algorithm.CHANNELS_TWINS: "pairs of taps for {} pixel",
    Algorithm.ROWS_DOWN: "strips of up to {} row",
    Algorithm.ROWS_ROLLING: "rolling 3×3 strips of up to {} vector",
    Algorithm.ROWS_ALONG: "strips along a row, of up to {} vector",
}


@dataclass(frozen=True)
class DirectSettings:
    algorithm: Algorithm  # the loops read it from the job, so it is not in their struct
    weights_line: int
    strip: int
    interleave: int = 0
    turns: int = 1
    realigns: bool = False

    @property
    def family(self) -> str:
        return "direct"

    def register_tile(self) -> str:
        return _REGISTER_TILES[self.algorithm].format(self.strip) + "s" * (self.strip > 1)

    def _asdict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "algorithm"}
