"""Whole networks: PyTorch's exports of the usual architectures, and two face detectors."""

from functools import cache, partial

import pytest
from cases import ROOT
from onnx_models import assert_close, load, random

torch = pytest.importorskip("torch")
networks = pytest.importorskip("benchmarks.networks")

NETWORKS = {
    "mobilenet_v2": networks.mobilenet_v2,
    "mobilenet_v3": partial(networks.gated_network, torch.nn.Hardswish, torch.nn.Hardsigmoid),
    "efficientnet": partial(networks.gated_network, torch.nn.SiLU, torch.nn.Sigmoid),
    "shufflenet_v2": networks.shufflenet_v2,
    "resnet": networks.resnet,
    "deeplab": networks.DeepLab,
}
SHAPE = (1, 3, 64, 64)


@cache
def network(name):
    return networks.ready(NETWORKS[name], SHAPE)


@pytest.mark.parametrize("opset", [9, 11, 13, 18])
@pytest.mark.parametrize("name", NETWORKS)
def test_export(name, opset):
    if (name, opset) == ("deeplab", 9):
        pytest.skip("opset 9 cannot express PyTorch's bilinear resizing")
    # Without constant folding, the batch normalisations stay in the file.
    data = networks.export(network(name), SHAPE, opset, (0, 2, 3), do_constant_folding=opset > 11)
    model = load(data)
    for x in random(*SHAPE), random(3, 3, 75, 97):
        with torch.no_grad():
            assert_close(model.run(x)["output"], network(name)(torch.from_numpy(x)).numpy())
    for folded in "BatchNormalization", "Clip", "HardSwish", "Conv":
        assert folded not in model.describe()


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("yunet_n_dynamic", (1, 3, 320, 320)),
        ("yunet_n_dynamic", (3, 3, 160, 448)),
        ("version-RFB-320_simplified", (1, 3, 240, 320)),
    ],
)
def test_face_detector(name, shape):
    onnxruntime = pytest.importorskip("onnxruntime")
    onnxruntime.disable_telemetry_events()
    path = ROOT.parent / "shared" / "models" / f"{name}.onnx"
    if not path.exists():
        pytest.skip(f"{path.name} is absent")
    x = random(*shape) * (50 if "yunet" in name else 1)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    results = load(path).run(x)
    for output, expected in zip(
        session.get_outputs(), session.run(None, {"input": x}), strict=True
    ):
        assert_close(results[output.name], expected)
