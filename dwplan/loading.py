"""Load a model of any format, with the one reader that it needs."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from dwplan.spec import arguments

if TYPE_CHECKING:
    from dwplan.graph.model import Model

_TFLITE_IDENTIFIER = b"TFL3"  # bytes 4 to 8 of the file. ONNX has none.


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview, *, n_threads: int | None = None
) -> Model:
    """Load a float convolutional network from an ONNX or .tflite file, told apart by content.

    Parameters
    ----------
    source : path or bytes
        Only a path can bring ONNX weights that are stored in other files.
    n_threads : int, optional
        The most threads that a run may use. By default, it chooses as a plan does.

    Returns
    -------
    Model
        Its inputs and outputs have the file's own names, types and order of axes.

    Raises
    ------
    ValueError
        If the file is damaged. Its subclass `UnsupportedModelError` names every operator and type
        in the model that dwplan lacks.
    ImportError
        Naming the extra, `onnx` or `tflite`, that the file needs.

    Examples
    --------
    >>> try:
    ...     model = dwplan.load("selfie_segmentation.tflite", n_threads=2)
    ... except FileNotFoundError:
    ...     print("Download a model first.")
    Download a model first.
    """
    n_threads = arguments.thread_count(n_threads)
    if isinstance(source, (str, os.PathLike)):
        content, title = Path(source).read_bytes(), os.fspath(source)
    elif isinstance(source, (bytes, bytearray, memoryview)):
        content, title = bytes(source), "the model"
    else:
        raise TypeError(f"a model is a path or bytes, not {type(source).__name__}")

    if content[4:8] == _TFLITE_IDENTIFIER:
        from dwplan.tflite import load as load_tflite

        return load_tflite(content, title, n_threads)

    from dwplan.onnx import load as load_onnx

    if isinstance(source, (str, os.PathLike)) and Path(source).is_file():
        del content  # the reader takes the path, to find weights that are stored beside the file
        return load_onnx(source, n_threads=n_threads)
    return load_onnx(content, n_threads=n_threads)
