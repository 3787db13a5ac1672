"""Each engine loads a file, and gives a function from NumPy inputs to NumPy outputs.

`fixed` is an input of the only size that will come, if that is known.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.models.published import Feed

Run = Callable[[Feed], Sequence[np.ndarray]]


def on_dwplan(path: Path, threads: int, fixed: Feed | None) -> Run:
    import dwplan

    model = dwplan.load(path, n_threads=threads)
    return lambda feed: list(model.run(feed).values())


def own_runtime(path: Path) -> str:
    return "xnnpack" if path.suffix == ".tflite" else "onnxruntime"


def on_litert(path: Path, threads: int, fixed: Feed | None) -> Run:
    """XNNPACK is its default delegate."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    inputs = {port["name"]: port["index"] for port in interpreter.get_input_details()}
    outputs = [port["index"] for port in interpreter.get_output_details()]

    def run(feed: Feed) -> list[np.ndarray]:
        for name, x in feed.items():
            interpreter.set_tensor(inputs[name], x)
        interpreter.invoke()
        return list(map(interpreter.get_tensor, outputs))

    return run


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
    try:
        network = core.read_model(path)
    except RuntimeError as error:
        if "No translator found" not in str(error):
            raise
        raise NotImplementedError(path) from error
    if fixed:  # it is faster when every size is fixed
        network.reshape({name: list(x.shape) for name, x in fixed.items()})
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()


ENGINES = {
    "onnxruntime": on_onnxruntime,
    "xnnpack": on_litert,
    "openvino": on_openvino,
    "dwplan": on_dwplan,
}
