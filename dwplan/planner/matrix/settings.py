"""The planner's side of dwplan/_loops/matrix/settings.pxd, which describes each field."""

from typing import NamedTuple


class MatrixSettings(NamedTuple):
    panel: int
    strip: int
    short_sums: bool
    lanes_per_output: int
    paired: bool
    terms: int = 1
    weights_shift: int = 0

    @property
    def family(self) -> str:
        return "matrix"

    def register_tile(self) -> str:
        phrase = f"{self.strip} pixels × {self.panel} vector{'s' * (self.panel > 1)}"
        if self.paired:
            return phrase.replace("pixels", "pairs of pixels")
        if self.lanes_per_output > 1:
            phrase += f", {self.lanes_per_output} lanes per output"
        return phrase
