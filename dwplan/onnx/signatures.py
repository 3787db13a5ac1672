"""What each translation takes, read from its annotations.

They stand in for onnx's checker, whose first use takes as long as loading a small model.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from types import UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

from onnx import AttributeProto

from dwplan.onnx.operators import OPERATORS
from dwplan.spec.arguments import Array

_ATTRIBUTE_TYPES: dict[Any, int] = {
    int: AttributeProto.INT,
    float: AttributeProto.FLOAT,
    str: AttributeProto.STRING,
    Sequence[int]: AttributeProto.INTS,
    Sequence[float]: AttributeProto.FLOATS,
    Array: AttributeProto.TENSOR,
}


class Signature(NamedTuple):
    types: dict[str, set[int]]  # that each attribute may have
    choices: dict[str, tuple[Any, ...]]  # of those attributes of which only some values run
    required: int  # inputs; a variadic operator requires all that it is given
    is_variadic: bool
    gives_all_outputs: bool  # and not only the first

    def check(self, inputs: Sequence[object], attributes: Mapping[str, AttributeProto]) -> None:
        """The call itself finds too few or too many inputs."""
        if None in (inputs if self.is_variadic else inputs[: self.required]):
            raise ValueError("it leaves out an input that it needs")
        for name, attribute in attributes.items():
            if name in self.types and attribute.type not in self.types[name]:
                raise ValueError(f"its attribute {name} has the wrong type")


@cache
def signature_of(operator: str) -> Signature:
    signature = inspect.signature(OPERATORS[operator])
    _, *parameters = signature.parameters.values()
    # A name with an underscore is for the reader, and not for files.
    hints = {p.name: p.annotation for p in parameters if not p.name.startswith("_")}
    return Signature(
        {name: types for name, hint in hints.items() if (types := set(_attribute_types(hint)))},
        {name: get_args(hint) for name, hint in hints.items() if get_origin(hint) is Literal},
        sum(p.kind is p.POSITIONAL_OR_KEYWORD and p.default is p.empty for p in parameters),
        any(p.kind is p.VAR_POSITIONAL for p in parameters),
        get_origin(signature.return_annotation) is list,
    )


def _attribute_types(hint: Any) -> Iterator[int]:
    if get_origin(hint) is Literal:
        hint = type(get_args(hint)[0])
    for each in get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]:
        if each in _ATTRIBUTE_TYPES:
            yield _ATTRIBUTE_TYPES[each]
