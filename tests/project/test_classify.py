"""examples/classify.py, with the pretrained weights where they have already been downloaded."""

import runpy
import sys

import numpy as np
import pytest
from cases import ROOT

safetensors = pytest.importorskip("safetensors.numpy")
Image = pytest.importorskip("PIL.Image")
pytest.importorskip("tqdm")

example = runpy.run_path(str(ROOT / "examples" / "classify.py"))


def classify(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["classify.py", *map(str, words)])
    return example["main"]()


def in_timm_order(module):
    """The tensors of `networks.mobilenet_v2`, under the names that timm gives them."""
    layers = [("conv_stem", "bn1")]
    for stage, blocks in enumerate([1, 2, 3, 4, 3, 3, 1]):
        convs = ["conv_pw", "conv_dw", "conv_pwl"] if stage else ["conv_dw", "conv_pw"]
        for name in (f"blocks.{stage}.{index}" for index in range(blocks)):
            layers += [(f"{name}.{conv}", f"{name}.bn{n}") for n, conv in enumerate(convs, 1)]
    names = [name for pair in layers for name in pair] + ["conv_head", "bn2", "classifier"]
    parts = [part for part in module.modules() if hasattr(part, "weight")]
    return {
        f"{name}.{key}": tensor.numpy()
        for name, part in zip(names, parts, strict=True)
        for key, tensor in part.state_dict().items()
    }


@pytest.mark.parametrize("output_stride", [32, 8])
def test_the_network_agrees_with_pytorch(output_stride):
    torch = pytest.importorskip("torch")
    networks = pytest.importorskip("benchmarks.networks")
    module = networks.ready(lambda: networks.mobilenet_v2(output_stride), (1, 3, 64, 64))
    x = torch.randn(2, 224, 224, 3)
    with torch.no_grad():
        expected = module(x.permute(0, 3, 1, 2)).softmax(1)
    network = example["MobileNetV2"](in_timm_order(module), output_stride)
    np.testing.assert_allclose(network.probabilities(x.numpy()), expected, rtol=1e-3)


def test_a_cat_and_a_coffee(tmp_path, monkeypatch, capsys):
    photos, hub = pytest.importorskip("skimage.data"), pytest.importorskip("huggingface_hub")
    weights = hub.try_to_load_from_cache(example["REPOSITORY"], "model.safetensors")
    if not isinstance(weights, str):
        pytest.skip("the weights have not been downloaded")
    Image.fromarray(photos.chelsea()).save(tmp_path / "cat.png")
    Image.fromarray(photos.coffee()).save(tmp_path / "coffee.png")
    (tmp_path / "broken.jpg").write_text("not a photo")
    assert classify(monkeypatch, tmp_path, "--weights", weights) == 1
    printed = capsys.readouterr()
    assert "cat.png: 282 " in printed.out and "coffee.png: 967 " in printed.out
    assert "broken.jpg" in printed.err and "2 of 3 photos" in printed.out


def test_the_wrong_weights(tmp_path, monkeypatch, capsys):
    Image.new("RGB", (8, 8)).save(tmp_path / "black.png")
    safetensors.save_file({"other": np.zeros(1)}, tmp_path / "other.safetensors")
    with pytest.raises(SystemExit):
        classify(monkeypatch, tmp_path, "--weights", tmp_path / "other.safetensors")
    assert "--weights needs the model.safetensors" in capsys.readouterr().err
