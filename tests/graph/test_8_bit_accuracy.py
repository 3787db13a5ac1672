"""Whole 8-bit models against their own runtimes, by the benchmark's measure."""

import pickle

import numpy as np
import pytest
from support import run_code

import dwplan

accuracy = pytest.importorskip("benchmarks.models.accuracy")

NAMES = "int8.tflite", "uint8.tflite", "qdq.onnx", "qlinear.onnx"
NETWORK = """<ir_version: 8, opset_import: ["": 17]>
g (float[1,3,32,32] x) => (float[1,8,16,16] y, float[1,10] scores)
<float zero = {0}, float six = {6}, float[4] twice = {1,1,2,2}> {
    a = Conv<strides=[2,2], pads=[1,1,1,1]>(x, stem, b8)
    b = Conv(a, expand, b24)  c = Clip(b, zero, six)
    d = Conv<group=24, pads=[1,1,1,1]>(c, depthwise, b24_)  e = Sigmoid(d)  f = Mul(d, e)
    g = Conv(f, project)  y = Add(a, g)
    h = MaxPool<kernel_shape=[2,2], strides=[2,2]>(y)  i = Resize(h, , twice)
    j = Concat<axis=1>(i, g)  k = GlobalAveragePool(j)  l = Flatten(k)
    scores = Gemm<transB=1>(l, head, b10)
}"""
SHAPES = {
    "stem": (8, 3, 3, 3),
    "expand": (24, 8, 1, 1),
    "depthwise": (24, 1, 3, 3),
    "project": (8, 24, 1, 1),
    "head": (10, 16),
    "b8": (8,),
    "b24": (24,),
    "b24_": (24,),
    "b10": (10,),
}


def write_tflite(path, dtype):
    pytest.importorskip("ai_edge_litert")
    path.write_bytes(pytest.importorskip("tflite_8_bit_models").network(dtype))
    rng = np.random.default_rng(0)
    return [{"t0": rng.integers(0, 256, (1, 16, 16, 3), np.uint8)} for _ in range(16)]


def write_onnx(path, form):
    onnx, quantize = map(pytest.importorskip, ("onnx", "benchmarks.models.quantize"))
    proto, rng = onnx.parser.parse_model(NETWORK), np.random.default_rng(0)
    for name, shape in SHAPES.items():
        values = rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), name))
    feeds = [{"x": rng.standard_normal((1, 3, 32, 32), np.float32)} for _ in range(16)]
    onnx.save(proto, path)
    quantize.prepare(path, path)
    quantize.quantize(path, path, form, feeds)
    return feeds


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """By name: a file, and inputs for it."""
    paths = map(tmp_path_factory.mktemp("models").joinpath, NAMES)
    write = {".onnx": write_onnx, ".tflite": write_tflite}
    return {path.name: (path, write[path.suffix](path, path.stem)) for path in paths}


@pytest.mark.parametrize("name", NAMES)
def test_a_model_is_as_close_to_its_runtime_as_that_is_to_itself(models, name):
    found = accuracy.agreement(*models[name])
    assert found.ratio <= accuracy.MOST_RATIO, found
    assert found.between < 0.01  # a long yardstick would let anything pass


def test_results_that_are_a_step_off_are_too_far(models, monkeypatch):
    path, feeds = models["uint8.tflite"]
    run = accuracy.on_dwplan(path, 1, None)
    monkeypatch.setattr(accuracy, "on_dwplan", lambda *_: lambda feed: [y ^ 1 for y in run(feed)])
    assert accuracy.agreement(path, feeds).ratio > accuracy.MOST_RATIO


def test_the_baseline_instruction_set_gives_the_same_bits(models, tmp_path):
    (listed := tmp_path / "models.pickle").write_bytes(pickle.dumps(list(models.values())))
    code = f"""
        import pickle, dwplan
        for path, feeds in pickle.load(open({str(listed)!r}, "rb")):
            for results in map(dwplan.load(path).run, feeds):
                print(*(y.tobytes().hex() for y in results.values()))
    """
    ours = [
        y.tobytes().hex()
        for path, feeds in models.values()
        for results in map(dwplan.load(path).run, feeds)
        for y in results.values()
    ]
    assert run_code(code, DWPLAN_ISA="baseline").split() == ours
