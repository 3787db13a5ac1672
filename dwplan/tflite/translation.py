"""The table of translations, and what each is given.

A translation takes a `Site` and then the operator's inputs, of which an absent one is None. Its
signature says how many there may be, and which may be absent.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tflite

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.errors import UnsupportedModelError
from dwplan.graph.ops.op import Value
from dwplan.graph.ops.views import Transpose
from dwplan.tflite.file import Call
from dwplan.tflite.tensors import Result, Sizes, Tensor

_ACTIVATIONS = tflite.ActivationFunctionType
CLAMPS = {"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_FUSED_CLAMPS = {_ACTIVATIONS.NONE: (None, None)} | {
    code: CLAMPS[name] for name, code in vars(_ACTIVATIONS).items() if name in CLAMPS
}


class Site(NamedTuple):
    g: GraphBuilder
    call: Call
    options: Any  # of the class that the translation asked for
    type: str  # that the file gives the first result
    sizes: Sizes  # of that result, as in `Tensor`

    def ints(self, values: object) -> Value:
        return self.g.constant(values, np.int64)

    def pads(self, widths: Tensor) -> Value:
        """A row of (before, after) for each axis, as all the befores and then all the afters."""
        return self.g.reshape(self.g.add(Transpose((1, 0)), widths.plain), [-1])

    def activated(self, y: Value) -> Value:
        code = self.options.FusedActivationFunction()
        if code not in _FUSED_CLAMPS:
            raise UnsupportedModelError(f"its fused activation, number {code}, is no clamp")
        return self.g.clamp(y, *_FUSED_CLAMPS[code])


Translation: TypeAlias = Callable[..., Result | list[Result]]

OPERATORS: dict[str, tuple[Translation, Any]] = {}  # each with the class of its options


def translates(*names: str, options: Any = None) -> Callable[[Translation], Translation]:
    def register(function: Translation) -> Translation:
        OPERATORS.update(dict.fromkeys(names, (function, options)))
        return function

    return register
