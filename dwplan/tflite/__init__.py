"""Read .tflite files into `dwplan.graph`. `dwplan.load` is the public way in.

`file` parses the flatbuffer, and `reader` walks its operators. `layers` and `operators` translate
each of them, on `tensors` that switch between the file's order of axes and the graph's.
"""

from __future__ import annotations

try:
    import tflite as _tflite  # noqa: F401
except ImportError as error:
    raise ImportError(
        "a .tflite file needs the tflite extra: run pip install '.[tflite]' in a clone of dwplan"
    ) from error

from dwplan.tflite.reader import load

__all__ = ["load"]
