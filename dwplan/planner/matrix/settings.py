"""The planner's side of dwplan/_loops/matrix/settings.pxd, which describes each field."""

from typing import NamedTuple


class MatrixSettings(NamedTuple):
    panel: int
    fold: int = 1
    terms: int = 1

    @property
    def family(self) -> str:
        return "matrix"

    def register_tile(self) -> str:
        return f"panel {self.panel}/{self.fold}"
