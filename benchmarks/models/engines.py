"""Each engine loads a file, and gives a function from NumPy inputs to NumPy outputs.

`fixed` is an input of the only size that will come, if that is known.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.engines import is_installed
from benchmarks.models.published import Feed
from benchmarks.network_race import Engine

Run = Callable[[Feed], Sequence[np.ndarray]]


def on_dwplan(path: Path, threads: int, fixed: Feed | None) -> Run:
    import dwplan

    model = dwplan.load(path, n_threads=threads)
    return lambda feed: list(model.run(feed).values())


def own_runtime(path: Path) -> str:
    return "xnnpack" if path.suffix == ".tflite" else "onnxruntime"


def on_litert(path: Path, threads: int, fixed: Feed | None, kernels: str = "AUTO") -> Run:
    """XNNPACK is its default delegate."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType[kernels]
    interpreter = Interpreter(
        str(path), num_threads=threads, experimental_op_resolver_type=resolver
    )
    interpreter.allocate_tensors()
    inputs = {port["name"]: port["index"] for port in interpreter.get_input_details()}
    outputs = [port["index"] for port in interpreter.get_output_details()]

    def run(feed: Feed) -> list[np.ndarray]:
        for name, x in feed.items():
            interpreter.set_tensor(inputs[name], x)
        interpreter.invoke()
        return list(map(interpreter.get_tensor, outputs))

    return run


def on_onnxruntime(
    path: Path | bytes, threads: int, fixed: Feed | None, options: Any = None
) -> Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = options or onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def on_openvino(path: Path, threads: int, fixed: Feed | None) -> Run:
    import openvino

    core = openvino.Core()
    try:
        network = core.read_model(path)
    except RuntimeError as error:
        if not any(words in str(error) for words in ("No translator found", "OpConversionFailure")):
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


def at_one_size(engine: str, path: Path, feed: Feed, threads: int) -> Callable[[], Any]:
    if engine not in (own_runtime(path), "openvino", "dwplan"):
        raise NotImplementedError(path)
    return partial(ENGINES[engine](path, threads, feed), feed)


def installed_engines() -> dict[str, Engine]:
    names = [name for name in ENGINES if name != "openvino" or is_installed(name)]
    return {name: partial(at_one_size, name) for name in names}
