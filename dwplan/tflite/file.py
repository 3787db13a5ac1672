"""The main subgraph of a .tflite file as plain data, with every index and length checked."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from dwplan.graph.ops.conversions import Scaling
from dwplan.spec.arguments import Array
from dwplan.spec.slots import Shape

T = TypeVar("T")

ABSENT = -1  # in place of an optional input
_SCHEMA_VERSION = 3
_MOST_AXES = 32
_NEW_CODE_SLOT = 10  # in the vtable of an OperatorCode
_EMPTY_TABLE = bytes([8, 0, 0, 0, 4, 0, 4, 0, 4, 0, 0, 0])  # each field of it has its default

_TYPE_NAMES: dict[int, str] = {
    code: name.lower() for name, code in vars(tflite.TensorType).items() if name.isupper()
}
TYPES = {"bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8"}


class Declaration(NamedTuple):
    """What the file says of a tensor."""

    type: str  # one of TYPES, unless dwplan lacks it
    shape: Shape  # an axis of any size has the size that it was converted at
    signature: tuple[int | str, ...]  # the shape, with "?" for such an axis
    stored: Array  # the bytes of a constant
    scaling: Scaling | None  # of a quantized 8-bit tensor

    def data(self) -> Array | None:
        if not self.stored.size and 0 not in self.shape:
            return None
        dtype = np.dtype(self.type)
        if self.stored.size != math.prod(self.shape) * dtype.itemsize:
            raise ValueError(f"{self.stored.size} bytes are not {self.shape} of {dtype}")
        return self.stored.view(dtype).reshape(self.shape)


class Call(NamedTuple):
    """One use of an operator."""

    position: int
    operator: str
    inputs: list[int]
    outputs: list[int]
    table: Any

    def options(self, kind: Any) -> Any:
        """Options that are left out have their defaults."""
        table = self.table.BuiltinOptions()
        if table is None or self.table.BuiltinOptionsType() != getattr(
            tflite.BuiltinOptions, kind.__name__
        ):
            return kind.GetRootAs(_EMPTY_TABLE)
        options = kind()
        options.Init(table.Bytes, table.Pos)
        return options

    def __str__(self) -> str:
        return f"{self.operator} (operator {self.position})"


class File:
    def __init__(self, content: bytes) -> None:
        self._content, self._model = content, tflite.Model.GetRootAs(content)
        if self._model.Version() != _SCHEMA_VERSION or not self._model.SubgraphsLength():
            raise ValueError(f"it has no subgraph of schema version {_SCHEMA_VERSION}")
        self._graph = self._model.Subgraphs(0)
        self.tensors = list(map(self._declaration, _tables(self._graph, "Tensors")))
        self.inputs, self.outputs = (self._indices(self._graph, f) for f in ("Inputs", "Outputs"))
        operators = list(map(_operator_name, _tables(self._model, "OperatorCodes")))
        self.calls = [
            Call(
                position,
                _item(operators, table.OpcodeIndex(), "operator code"),
                self._indices(table, "Inputs", least=ABSENT),
                self._indices(table, "Outputs"),
                table,
            )
            for position, table in enumerate(_tables(self._graph, "Operators"))
        ]

    def name_of(self, tensor: int) -> str:
        return _text(self._graph.Tensors(tensor).Name()) or f"tensor {tensor}"

    def metadata(self) -> dict[str, Any]:
        """A value is text where it can be, and otherwise bytes."""
        entries: dict[str, Any] = {}
        for entry in _tables(self._model, "Metadata"):
            value = self._buffer(entry.Buffer()).tobytes()
            text = _text(value.rstrip(b"\0"))
            is_text = text.isprintable() and "\N{REPLACEMENT CHARACTER}" not in text
            entries[_text(entry.Name())] = text if is_text else value
        return entries

    def _declaration(self, table: Any) -> Declaration:
        shape, signature = integers(table, "Shape"), integers(table, "ShapeSignature")
        if min(shape, default=0) < 0 or len(signature) not in (0, len(shape)):
            raise ValueError(f"a tensor has the shape {shape[:8]} and signature {signature[:8]}")
        if len(shape) > _MOST_AXES:
            raise ValueError(f"a tensor has {len(shape)} axes")
        kind = _TYPE_NAMES.get(table.Type(), f"type {table.Type()}")
        stored, quantization, scaling = self._buffer(table.Buffer()), table.Quantization(), None
        if table.Sparsity() or table.IsVariable():
            kind = "sparse" if table.Sparsity() else "variable"
        elif quantization and quantization.DetailsType():
            kind = "blockwise or custom quantized"
        elif quantization and _has_scales(quantization) and not kind.startswith("float"):
            is_bias = kind == "int32" and stored.size  # whose layer decides its scale
            if kind in ("int8", "uint8"):
                scaling = _scaling(quantization, kind, shape if stored.size else None)
            elif not is_bias:
                kind = f"quantized {kind}"
        pairs = zip(shape, signature or shape, strict=True)
        sizes = tuple("?" if stated < 0 else size for size, stated in pairs)
        return Declaration(kind, tuple(shape), sizes, stored, scaling)

    def _buffer(self, index: int) -> Array:
        """A view of the file. Buffer 0 is always empty."""
        if not index:
            return np.empty(0, np.uint8)
        table = self._model.Buffers(_item(range(self._model.BuffersLength()), index, "buffer"))
        if table.DataLength():
            return np.asarray(table.DataAsNumpy())
        # Large files keep their weights after the flatbuffer.
        return np.frombuffer(self._content, np.uint8, table.Size(), table.Offset())

    def _indices(self, table: Any, field: str, least: int = 0) -> list[int]:
        indices = integers(table, field)
        for index in indices:
            _item(range(least, len(self.tensors)), index - least, "tensor")
        return indices


def integers(table: Any, field: str) -> list[int]:
    vector = getattr(table, f"{field}AsNumpy")()  # 0 if the field is left out
    return vector.tolist() if isinstance(vector, np.ndarray) else []


def _has_scales(quantization: Any) -> bool:
    """A lone scale of 0 stands for none."""
    count = quantization.ScaleLength()
    return bool(count > 1 or (count and quantization.Scale(0)))


def _scaling(quantization: Any, kind: str, constant_shape: Sequence[int] | None) -> Scaling:
    scales, zero_points = quantization.ScaleAsNumpy(), integers(quantization, "ZeroPoint")
    # Converters give a scale of 0 to a channel whose weights are all 0.
    if (bad := scales[~(np.isfinite(scales) & (scales >= 0))]).size:
        raise ValueError(f"a tensor has the scale {bad[0]}")
    if len(zero_points) not in (1, len(scales)):
        raise ValueError(f"a tensor has {len(scales)} scales and {len(zero_points)} zero points")
    for extreme in min(zero_points), max(zero_points):
        if not np.iinfo(kind).min <= extreme <= np.iinfo(kind).max:
            raise ValueError(f"a tensor of {kind} has the zero point {extreme}")
    axis = quantization.QuantizedDimension()
    if len(scales) > 1:
        if constant_shape is None:
            raise ValueError("a tensor that is no constant has a scale for each channel")
        if (axis, len(scales)) not in enumerate(constant_shape):
            raise ValueError(f"{len(scales)} scales do not suit axis {axis} of {constant_shape}")
    return Scaling.of(scales, zero_points, axis)


def _tables(table: Any, field: str) -> map[Any]:
    """One at a time, so that a wrong length fails as soon as it leads out of the vector."""
    return map(getattr(table, field), range(getattr(table, f"{field}Length")()))


def _item(items: Sequence[T], index: int, kind: str) -> T:
    if not 0 <= index < len(items):
        raise ValueError(f"it refers to a {kind} that it does not have")
    return items[index]


def _text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")


def _operator_name(table: Any) -> str:
    # The code has an old field and a new one, and the larger counts. The package's own
    # `BuiltinCode` would take an operator that fills in only the new one for an ADD.
    code = max(table.DeprecatedBuiltinCode(), table._tab.GetSlot(_NEW_CODE_SLOT, 0, Int32Flags))
    if code == tflite.BuiltinOperator.CUSTOM:
        return _text(table.CustomCode())
    return str(tflite.BUILTIN_OPCODE2NAME.get(code, f"operator code {code}"))
