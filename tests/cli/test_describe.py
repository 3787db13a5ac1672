"""`dwplan describe`."""

import subprocess
import sys
from importlib import import_module

import pytest

from dwplan.cli import main


def command(*words):
    return main([str(word) for word in words])


@pytest.fixture
def models():
    return import_module("onnx_models")  # skips the test without onnx


def test_describing_a_layer():
    words = "describe --shape 1,33,33,96 --kernel 3,5 --stride 2 --dilation 2 --padding same"
    done = subprocess.run([sys.executable, "-m", "dwplan", *words.split()], capture_output=True)
    assert done.returncode == 0 and b"17" in done.stdout


@pytest.mark.parametrize(
    "words",
    [
        "--shape 1,100,8 --kernel 4 --padding causal --activation silu --threads 2",
        "--shape 2x8x9x9 --layout nchw --groups 1 --out-channels 4 --padding 1,0 --dtype float64",
    ],
)
def test_other_layers(words, capsys):
    assert command("describe", *words.split()) == 0
    assert capsys.readouterr().out.count("\n") > 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("describe", "an ONNX file, or --shape"),
        ("describe --shape 8,8", "each axis of NHWC"),
        ("describe --shape 1,8,8,6 --groups 4", "does not divide"),
        ("describe --shape 1,8,8,6 --activation gelu", "activation must be"),
        ("describe model.onnx --stride 2", "--stride describes a layer"),
    ],
)
def test_mistakes_get_one_line(words, message, capsys):
    assert command(*words.split()) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1


def test_describing_a_model(models, tmp_path, capsys):
    path = tmp_path / "model.onnx"
    path.write_bytes(models.small_classifier().SerializeToString())
    assert command("describe", path, "--shape", "1,3,40,40") == 0
    assert "1×16×20×20" in capsys.readouterr().out
    path.write_text("not a model")
    assert command("describe", path) == 2
    assert "damaged" in capsys.readouterr().err
