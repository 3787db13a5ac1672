"""Read ONNX files into `dwplan.graph`.

`reader` opens a file, `support` checks it, and `scopes` walks its nodes. `operators` translates
them, and `fallback` hands the rest to onnx's reference implementation.
"""

from __future__ import annotations

try:
    import onnx as _onnx  # noqa: F401
except ImportError as error:
    raise ImportError(
        "dwplan.onnx needs the onnx extra: run pip install '.[onnx]' in a clone of dwplan"
    ) from error

from dwplan.graph.errors import UnsupportedModelError
from dwplan.graph.model import Model
from dwplan.graph.profile import Profile
from dwplan.graph.values import Port
from dwplan.onnx.reader import load

__all__ = ["Model", "Port", "Profile", "UnsupportedModelError", "load"]
