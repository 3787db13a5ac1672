"""The function applied to each output."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from dwplan.spec import arguments

ActivationName: TypeAlias = Literal["relu", "relu6", "hardswish", "silu"]
ActivationLike: TypeAlias = ActivationName | Sequence[float] | None


class Activation(NamedTuple):
    """A clamp to [low, high], or a named curve: "hardswish" or "silu"."""

    low: float = -math.inf
    high: float = math.inf
    curve: str | None = None

    def __str__(self) -> str:
        names = {value: name for name, value in _NAMED.items()}
        return names.get(self, f"clamp to [{self.low:g}, {self.high:g}]")


IDENTITY = Activation()
_NAMED = {
    "relu": Activation(0.0),
    "relu6": Activation(0.0, 6.0),
    "hardswish": Activation(curve="hardswish"),
    "silu": Activation(curve="silu"),
}


def read_activation(value: Any) -> Activation:
    if value is None:
        return IDENTITY
    if isinstance(value, str):
        return _NAMED[arguments.choice("activation", value, _NAMED)]
    wanted = f"activation must be None, {arguments.quoted(_NAMED)} or (low, high), not {value!r}"
    if not arguments.is_sequence(value) or not all(isinstance(v, numbers.Real) for v in value):
        raise TypeError(wanted)
    if len(value) != 2:
        raise ValueError(wanted)
    if not value[0] <= value[1]:
        raise ValueError(f"an activation clamp needs low <= high, not {value!r}")
    return Activation(_as_float(value[0]), _as_float(value[1]))


def _as_float(bound: Any) -> float:
    """An int too large for a float counts as infinite."""
    try:
        return float(bound)
    except OverflowError:
        return math.inf if bound > 0 else -math.inf
