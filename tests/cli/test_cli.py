"""The `dwplan` command."""

import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest

from dwplan.cli import main


def command(*words):
    return main([str(word) for word in words])


@pytest.fixture
def models():
    return import_module("onnx_models")  # skips the test without onnx


@pytest.fixture
def image():
    pytest.importorskip("tqdm")
    return pytest.importorskip("PIL.Image")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in" / "deeper").mkdir(parents=True)
    return tmp_path / "in"


def run(proto, folder, *options):
    """The exit status, and the results by file."""
    path, output = folder.parent / "model.onnx", folder.parent / "out"
    path.write_bytes(proto.SerializeToString())
    status = command("run", path, folder, "-o", output, *options)
    results = {}
    for path in output.rglob("*.npz"):
        with np.load(path) as arrays:
            results[str(path.relative_to(output).with_suffix(""))] = dict(arrays)
    return status, results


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


def test_bad_files_are_reported_and_the_rest_are_done(models, image, folder, capsys):
    pixels = np.random.default_rng(0).integers(256, size=(20, 24, 3), dtype=np.uint8)
    x = (pixels.transpose(2, 0, 1) / 255).astype(np.float32)
    for name in "a.png", "a.BMP", "deeper/a.png", "cut.png":
        image.fromarray(pixels).save(folder / name)
    np.save(folder / "a.npy", x.astype(np.float64))
    np.save(folder / "batched.npy", x[None, :, :10])
    (folder / "notes.txt").write_text("not an input")
    (folder / "cut.png").write_bytes((folder / "a.png").read_bytes()[:200])
    (folder / "empty.npy").touch()
    (folder / "link.jpg").symlink_to("nowhere")
    np.save(folder / "flat.npy", x.ravel())
    np.save(folder / "tiny.npy", x[:, :0])
    np.save(folder / "objects.npy", np.array([None]))

    status, results = run(models.small_classifier(), folder, "--batch-size", 2)

    assert status == 1
    assert results.keys() == {"a.png", "a.BMP", "deeper/a.png", "a.npy", "batched.npy"}
    model = models.load(models.small_classifier())
    for name, outputs in results.items():
        expected = model.run(x[None, :, : 10 if name == "batched.npy" else None])["y"][0]
        models.assert_close(outputs["y"], expected)
    printed = capsys.readouterr()
    assert "5 done, 6 skipped" in printed.out
    for name in "cut.png", "empty.npy", "link.jpg", "flat.npy", "tiny.npy", "objects.npy":
        assert f"skipped {folder / name}" in printed.err


@pytest.mark.parametrize("shape", [(2, 3, 4, 6), (2, 4, 6, 3)])
def test_images_are_fitted_to_a_fixed_input(models, image, folder, shape):
    image.new("RGBA", (9, 9), (10, 20, 30, 255)).save(folder / "alpha.png")
    image.new("L", (3, 5), 20).save(folder / "grey.png")
    image.fromarray(np.full((7, 7), 20 * 257, np.uint16)).save(folder / "deep.png")
    options = "--scale", 1, "--mean", "0,10,0", "--std", 2, "--bgr"
    status, results = run(models.Builder(shape).model("x"), folder, *options)
    assert status == 0
    expected = {"alpha.png": [15, 5, 5], "grey.png": [10, 5, 10], "deep.png": [10, 5, 10]}
    for name, colour in expected.items():
        pixels = np.moveaxis(results[name]["x"], shape.index(3) - 1, -1)
        np.testing.assert_array_equal(pixels, np.broadcast_to(colour, (4, 6, 3)))


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda net: net.Reshape("x", [1, 6]), np.ravel),
        (lambda net: net.Reshape("x", [1, -1]), np.ravel),
        (lambda net: net.Reshape("x", [-1, 2]), lambda x: x),
        (lambda net: net.ReduceMean("x", [0], keepdims=0), lambda x: x),
    ],
    ids=["written in", "flattened", "merged", "as long as the batch by chance"],
)
def test_a_model_that_loses_the_batch_axis_runs_each_file_alone(
    models, image, folder, build, expected
):
    xs = {f"{index}.npy": models.random(3, 2, seed=index) for index in range(3)}
    for name, x in xs.items():
        np.save(folder / name, x)
    net = models.Builder(("n", 3, 2))
    y = build(net)
    status, results = run(net.model(y), folder)
    assert status == 0
    for name, x in xs.items():
        np.testing.assert_array_equal(results[name][y], expected(x), strict=True)


def test_integers_are_not_wrapped_round(models, image, folder, capsys):
    image.new("L", (2, 2), 200).save(folder / "bright.png")
    for name, value in ("fits.npy", -128), ("large.npy", 128):
        np.save(folder / name, np.full((1, 2, 2), value))
    status, results = run(models.Builder(("n", 1, 2, 2), dtype=np.int8).model("x"), folder)
    assert (status, list(results)) == (1, ["fits.npy"])
    assert capsys.readouterr().err.count("do not fit the model's int8") == 2


def test_a_folder_with_nothing_to_do(models, image, folder, capsys):
    assert run(models.small_classifier(), folder) == (2, {})
    assert "holds no images" in capsys.readouterr().err
