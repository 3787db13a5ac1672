"""Each engine loads a file, and gives a function from NumPy inputs to NumPy outputs.

`fixed` is an input of the only size that will come, if that is known.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.models.published import Feed

Run = Callable[[Feed], Sequence[np.ndarray]]


def on_dwplan(path: Path, threads: int, fixed: Feed | None) -> Run:
    from dwplan.onnx import load

    model = load(path, n_threads=threads)
    return lambda feed: list(model.run(feed).values())


def on_onnxruntime(path: Path, threads: int, fixed: Feed | None) -> Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def on_openvino(path: Path, threads: int, fixed: Feed | None) -> Run:
    import openvino

    core = openvino.Core()
    network = core.read_model(path)
    if fixed:  # it is faster when every size is fixed
        network.reshape({name: list(x.shape) for name, x in fixed.items()})
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()


ENGINES = {"onnxruntime": on_onnxruntime, "openvino": on_openvino, "dwplan": on_dwplan}
