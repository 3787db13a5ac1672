"""The planner's side of dwplan/_loops/direct/settings.pxd, which describes each field."""

from typing import NamedTuple


class DirectSettings(NamedTuple):
    weights_line: int
    strip: int
    period: int = 0
    turns: int = 1
    realigns: bool = False

    @property
    def family(self) -> str:
        return "direct"

    def register_tile(self) -> str:
        return f"strip {self.strip}"
