"""ONNX's tensors and attributes as arrays and plain values, from whichever file holds them."""

from __future__ import annotations

import errno
import math
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from dwplan.graph.errors import UnsupportedModelError, blaming
from dwplan.spec.arguments import Array


def attribute_value(attribute: AttributeProto, model_path: Path | None) -> Any:
    kind = attribute.type
    if kind == AttributeProto.INTS:  # the commonest, and slow to reach in the helper
        return attribute.ints[:]
    if kind == AttributeProto.TENSOR:
        return read_tensor(attribute.t, model_path)
    value = helper.get_attribute_value(attribute)
    return value.decode() if kind == AttributeProto.STRING else value


def read_tensor(tensor: TensorProto, model_path: Path | None) -> Array:
    with blaming(f"tensor {tensor.name!r}"):
        if tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        if model_path is None:
            raise UnsupportedModelError("it is in another file: load the model by path")
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path, offset = _find(entries["location"], model_path), int(entries.get("offset", 0))
        dtype, count = helper.tensor_dtype_to_np_dtype(tensor.data_type), math.prod(tensor.dims)
        if (
            min(offset, *tensor.dims, 0) < 0
            or offset + count * dtype.itemsize > path.stat().st_size
        ):
            raise ValueError(f"it lies beyond the end of {path}")
        return np.fromfile(path, dtype, count, offset=offset).reshape(tuple(tensor.dims))


def _find(location: str, model_path: Path) -> Path:
    """Links are followed, which onnx's own loader refuses: a hub's cache is made of them."""
    name = PurePath(location)
    if name.is_absolute() or ".." in name.parts:
        raise ValueError(f"its file {location!r} is outside the model's folder")
    beside = model_path.parent / name
    for path in beside, model_path.resolve().parent / name:
        if path.is_file():
            return path
    raise FileNotFoundError(errno.ENOENT, f"a weights file of {model_path} is missing", str(beside))
