"""The table of translations, and the kinds of argument that they share."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.ops.op import Value

Ints: TypeAlias = Value | Sequence[int] | None
Scalar: TypeAlias = Value | float | None
Sizes: TypeAlias = Sequence[int] | None
AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Translation: TypeAlias = Callable[..., Value | list[Value]]

OPERATORS: dict[str, Translation] = {}


def translates(name: str) -> Callable[[Translation], Translation]:
    return lambda function: OPERATORS.setdefault(name, function)


def ints(g: GraphBuilder, values: Ints) -> Value:
    """An empty list stands for one that is left out."""
    return values if isinstance(values, Value) else g.constant(values or (), np.int64)
