"""`dwplan run`: every file gets its own whole result, or is reported."""

import errno
import os
import resource
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import onnx_models as models
import pytest

from dwplan.cli import main

Image = pytest.importorskip("PIL.Image")
pytest.importorskip("tqdm")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in" / "deeper").mkdir(parents=True)
    return tmp_path / "in"


def run(proto, folder, *options, output="out"):
    """The exit status, and the results by file."""
    path, output = folder.parent / "model.onnx", folder.parent / output
    path.write_bytes(proto.SerializeToString())
    status = main([str(word) for word in ("run", path, folder, "-o", output, *options)])
    return status, results_in(output)


def results_in(output):
    results = {}
    for path in filter(Path.is_file, output.rglob("*.npz")):
        with np.load(path) as arrays:
            results[str(path.relative_to(output).with_suffix(""))] = dict(arrays)
    assert not list(output.rglob("*.tmp"))
    return results


def identity(channels=1, dtype=np.float32):
    return models.Builder(("n", channels, "h", "w"), dtype=dtype).model("x")


def save_grey(*paths, level=255):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), level).save(path, "PNG")


def test_bad_files_are_reported_and_the_rest_are_done(folder, capsys):
    pixels = np.random.default_rng(0).integers(256, size=(20, 24, 3), dtype=np.uint8)
    x = (pixels.transpose(2, 0, 1) / 255).astype(np.float32)
    for name in "a.png", "a.BMP", "deeper/a.png", "cut.png":
        Image.fromarray(pixels).save(folder / name)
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
def test_images_are_fitted_to_a_fixed_input(folder, shape):
    Image.new("RGBA", (9, 9), (10, 20, 30, 255)).save(folder / "alpha.png")
    Image.new("L", (3, 5), 20).save(folder / "grey.png")
    Image.fromarray(np.full((7, 7), 20 * 257, np.uint16)).save(folder / "deep.png")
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
def test_a_model_that_loses_the_batch_axis_runs_each_file_alone(folder, build, expected):
    xs = {f"{index}.npy": models.random(3, 2, seed=index) for index in range(3)}
    for name, x in xs.items():
        np.save(folder / name, x)
    net = models.Builder(("n", 3, 2))
    y = build(net)
    status, results = run(net.model(y), folder)
    assert status == 0
    for name, x in xs.items():
        np.testing.assert_array_equal(results[name][y], expected(x), strict=True)


def test_integers_are_not_wrapped_round(folder, capsys):
    Image.new("L", (2, 2), 200).save(folder / "bright.png")
    for name, value in ("fits.npy", -128), ("large.npy", 128):
        np.save(folder / name, np.full((1, 2, 2), value))
    status, results = run(models.Builder(("n", 1, 2, 2), dtype=np.int8).model("x"), folder)
    assert (status, list(results)) == (1, ["fits.npy"])
    assert capsys.readouterr().err.count("do not fit the model's int8") == 2


def test_a_folder_with_nothing_to_do(folder, capsys):
    assert run(models.small_classifier(), folder) == (2, {})
    assert "holds no images" in capsys.readouterr().err


# Which files share a batch


@pytest.mark.parametrize("batch", ["n", 2, 4])
def test_a_result_does_not_depend_on_the_other_files(folder, batch):
    for index in range(3):
        np.save(folder / f"{index}.npy", np.float32([1, 3]) + 100 * index)
    net = models.Builder((batch, "k"))
    y = net.Sub("x", net.ReduceMean("x"))
    status, results = run(net.model(y), folder)
    assert (status, [outputs[y].tolist() for outputs in results.values()]) == (0, [[-1, 1]] * 3)


def test_an_output_as_long_as_a_fixed_batch_by_chance_is_kept_whole(folder):
    np.save(folder / "a.npy", np.float32([1, 3]))
    net = models.Builder((2, 2))
    y = net.ReduceMean("x", [0], keepdims=0)
    assert run(net.model(y), folder)[1]["a.npy"][y].tolist() == [1, 3]


@pytest.mark.parametrize(("batch", "expected"), [("n", [3, 2]), (4, [4, 4])])
def test_files_share_a_batch_where_the_model_keeps_them_apart(folder, monkeypatch, batch, expected):
    from dwplan.onnx import Model

    sizes, run_model = [], Model.run
    monkeypatch.setattr(Model, "run", lambda self, x: sizes.append(len(x)) or run_model(self, x))
    xs = models.random(5, 3, 8, 8)
    for index, x in enumerate(xs):
        np.save(folder / f"{index}.npy", x)
    net = models.Builder((batch, 3, 8, 8))
    y = net.Relu("x")
    _, results = run(net.model(y), folder, "--batch-size", 3)
    assert sizes == expected
    np.testing.assert_array_equal([results[f"{index}.npy"][y] for index in range(5)], xs.clip(0))


# Arrays


@pytest.mark.parametrize(
    ("dtype", "fitting", "other"),
    [
        (np.uint8, np.int64([0, 255]), np.int64([0, -1])),
        (np.uint8, np.array([1, 2], ">u2"), np.uint16([0, 256])),
        (np.int32, np.float64([3, -4]), np.float64([0.5, np.nan])),
        (np.float16, np.float64([0.25, np.inf]), np.int64([0, 70000])),
        (np.float32, np.array([True, False]), np.complex64([1, 1j])),
    ],
)
def test_an_array_of_any_type_is_accepted_if_its_values_fit(folder, dtype, fitting, other):
    np.save(folder / "fits.npy", fitting)
    np.save(folder / "other.npy", other)
    status, results = run(models.Builder(("n", 2), dtype=dtype).model("x"), folder)
    assert (status, list(results)) == (1, ["fits.npy"])
    np.testing.assert_array_equal(results["fits.npy"]["x"], fitting.astype(dtype), strict=True)


# Finding files


def test_linked_folders_are_read_once(folder, capsys):
    save_grey(folder.parent / "elsewhere" / "a.png", folder / "deeper" / "b.png")
    (folder / "linked").symlink_to("../elsewhere")
    (folder / "alias").symlink_to("deeper")
    (folder / "deeper" / "cycle").symlink_to("..")
    status, results = run(identity(), folder)
    assert (status, results.keys()) == (0, {"linked/a.png", "deeper/b.png"})
    assert f"{folder / 'alias'} is the folder {folder / 'deeper'}" in capsys.readouterr().err


def test_nothing_is_passed_over_in_silence(folder, capsys, monkeypatch):
    def iterdir(path, listed=Path.iterdir):  # permissions do not bind the superuser
        if path.name == "locked":
            raise PermissionError(errno.EACCES, "Permission denied")
        return listed(path)

    monkeypatch.setattr(Path, "iterdir", iterdir)
    save_grey(
        folder / "a.png", folder / "locked" / "b.png", folder / "bare", folder / ".hidden.png"
    )
    (folder / "c.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    (folder / "d.jxl").write_bytes(b"\xff\x0a")
    Image.new("L", (4, 4)).save(folder / "thumbnail.NEF", "TIFF")
    (folder / "unmounted").symlink_to("nowhere")
    (folder / "loop").symlink_to("loop")
    os.mkfifo(folder / "pipe.png")
    (folder / "notes.txt").touch()
    status, results = run(identity(), folder)
    printed = capsys.readouterr()
    assert (status, list(results)) == (1, ["a.png"]) and "1 done, 7 skipped" in printed.out
    for name in "locked", "c.HEIC", "d.jxl", "thumbnail.NEF", "unmounted", "loop", "pipe.png":
        assert f"skipped {folder / name}: " in printed.err
    assert "1 without a suffix, 1 .txt" in printed.err


@pytest.mark.parametrize("output", ["in", "in/deeper"])
def test_results_may_lie_among_the_inputs(folder, capsys, output):
    save_grey(folder / "a.png", folder / "deeper" / "b.png")
    for _ in range(2):
        status, results = run(identity(), folder, output=output)
        assert (status, results.keys()) == (0, {"a.png", "deeper/b.png"})
    assert "dwplan:" not in capsys.readouterr().err


# Pictures


@pytest.mark.parametrize(
    ("name", "kind", "status"),
    [("a.tif", "TIFF", 1), ("a.gif", "GIF", 1), ("a.png", "PNG", 1), ("a.jpg", "MPO", 0)],
)
def test_further_frames_are_reported_unless_they_are_previews(folder, capsys, name, kind, status):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("white", "black"))
    first.save(folder / name, kind, save_all=True, append_images=[second])
    outcome, results = run(identity(), folder)
    assert outcome == status and results[name]["x"].min() == 1
    assert ("frames after the first" in capsys.readouterr().err) == bool(status)


def test_transparent_pixels_are_put_on_white(folder):
    alpha = Image.fromarray(np.uint8([[0, 255]]))
    for mode, name in ("RGBA", "rgba.png"), ("LA", "la.png"), ("PA", "pa.tif"):
        picture = Image.new("RGB", (2, 1)).convert(mode[:-1])
        picture.putalpha(alpha)
        picture.save(folder / name)
    palette = Image.fromarray(np.uint8([[0, 1]])).convert("P")
    palette.putpalette([255, 0, 0, 0, 0, 0])
    for name in "palette.png", "palette.gif":
        palette.save(folder / name, transparency=0)
    Image.fromarray(np.uint8([[7, 0]])).save(folder / "keyed.png", transparency=7)
    Image.fromarray(np.uint16([[7, 0]])).save(folder / "deep.png", transparency=7)
    for channels in 1, 3, 4:
        status, results = run(identity(channels), folder, "--scale", 1)
        assert (status, len(results)) == (0, 7)
        for name, outputs in results.items():
            if channels == 4:
                assert outputs["x"][3].tolist() == [[0, 255]], name
            else:
                assert outputs["x"].tolist() == [[[255, 0]]] * channels, name


def png_of(levels):
    """Pillow cannot write 16-bit colour."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width, channels = levels.shape
    header = struct.pack(">2I5B", width, height, 16, [0, 4, 2, 6][channels - 1], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (b"IHDR" + header, b"IDAT" + rows, b"IEND")))


def tiff_of(levels, order="<", deflated=False, tags=()):
    height, width, channels = levels.shape
    strip = levels.astype(f"{order}u2").tobytes()
    strip = zlib.compress(strip) if deflated else strip
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflated else 1, 273: 8} | dict(tags)
    tags = {262: 2 if channels > 1 else 1, 277: channels, 279: len(strip)} | tags
    entries = (struct.pack(f"{order}2HI2H", tag, 3, 1, tags[tag], 0) for tag in sorted(tags))
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(strip))
    return header + strip + struct.pack(f"{order}H", len(tags)) + b"".join(entries) + bytes(4)


def test_a_float_model_gets_all_16_bits(folder):
    levels = np.random.default_rng(0).integers(65536, size=(5, 7, 4))
    grey, colours, alpha = levels[..., :1], levels[..., :3], levels[..., 3:] / 65535
    white = 65535 * (1 - alpha)
    multiplied = np.dstack([(colours * alpha).round(), levels[..., 3:]])
    files = {
        "grey.png": (png_of(grey), grey),
        "la.png": (png_of(levels[..., ::3]), grey * alpha + white),
        "rgb.png": (png_of(colours), colours),
        "rgba.png": (png_of(levels), colours * alpha + white),
        "grey.tif": (tiff_of(grey, ">"), grey),
        "negative.tif": (tiff_of(grey, tags={262: 0}), 65535 - grey),
        "little.tif": (tiff_of(colours), colours),
        "big.tif": (tiff_of(colours, ">"), colours),
        "deflated.tif": (tiff_of(colours, ">", deflated=True), colours),
        "turned.tif": (tiff_of(colours, tags={274: 6}), np.rot90(colours, -1)),
        "multiplied.tif": (tiff_of(multiplied, tags={338: 1}), multiplied[..., :3] + white),
        "cmyk.tif": (tiff_of(levels, tags={262: 5}), (65535 - colours) * (1 - alpha)),
        "grey.pgm": (b"P5 7 5 65535 " + grey.astype(">u2").tobytes(), grey),
        "rgb.ppm": (b"P6 7 5 65535 " + colours.astype(">u2").tobytes(), colours),
    }
    for name, (content, _) in files.items():
        (folder / name).write_bytes(content)
    for channels, mix in (3, np.eye(3)), (1, [[0.299], [0.587], [0.114]]):
        status, results = run(identity(channels), folder)
        assert status == 0
        for name, (_, expected) in files.items():
            result = results[name]["x"].transpose(1, 2, 0) * 65535
            np.testing.assert_allclose(result, expected * [1, 1, 1] @ mix, atol=0.05, err_msg=name)


def test_16_bits_outlast_resizing_but_not_an_integer_model(folder):
    (folder / "a.png").write_bytes(png_of(np.full((5, 7, 3), 5200)))
    (folder / "b.png").write_bytes(png_of(np.full((5, 7, 1), 5200)))
    for dtype, expected in (np.float32, 5200 / 65535), (np.uint8, 20):
        _, results = run(identity(3, dtype), folder, "--size", 3)
        for name in "a.png", "b.png":
            np.testing.assert_allclose(results[name]["x"], np.full((3, 3, 3), expected), rtol=1e-6)


def test_16_bits_that_cannot_be_kept_are_reported(folder, capsys):
    (folder / "a.tif").write_bytes(tiff_of(np.ones((2, 2, 3)), deflated=True, tags={284: 2}))
    assert run(identity(3), folder) == (1, {})
    assert "all 16 bits" in capsys.readouterr().err


# Writing results


def test_an_input_that_now_fails_leaves_no_result(folder):
    save_grey(folder / "cut.png", folder / "good.png")
    np.save(folder / "reshaped.npy", np.ones((1, 4, 4)))
    assert len(run(identity(), folder)[1]) == 3
    (folder / "cut.png").write_bytes(b"")
    np.save(folder / "reshaped.npy", np.ones((2, 4, 4)))
    assert list(run(identity(), folder)[1]) == ["good.png"]


@pytest.mark.parametrize("options", [("--mean", "1,2"), ("--size", 5)])
def test_a_mistaken_option_removes_no_result(folder, options):
    save_grey(folder / "a.png")
    proto = models.Builder(("n", 3, 4, 4)).model("x")
    run(proto, folder)
    status, results = run(proto, folder, *options)
    assert (status, list(results)) == (2, ["a.png"])


def test_a_failed_write_keeps_the_earlier_result(folder):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    save_grey(folder / "a.png")
    run(identity(), folder)
    line = [sys.executable, "-B", "-m", "dwplan", "run", "model.onnx", "in", "-o", "out"]
    done = subprocess.run(line, cwd=folder.parent, capture_output=True, preexec_fn=limit_files)
    assert done.returncode == 1 and b"cannot be written: File too large" in done.stderr
    assert results_in(folder.parent / "out")["a.png"]["x"].min() == 1


@pytest.mark.parametrize(
    ("error", "status"), [(OSError(errno.ENOSPC, "No space"), 2), (KeyboardInterrupt(), 130)]
)
def test_a_run_that_stops_leaves_whole_results(folder, monkeypatch, error, status):
    def save_only_once(file, y, save=np.save):
        save(file, y)
        if saved:
            raise error
        saved.append(y)

    paths, saved = [folder / f"{name}.png" for name in "abc"], []
    save_grey(*paths)
    run(identity(), folder)
    save_grey(*paths, level=0)
    monkeypatch.setattr(np, "save", save_only_once)
    outcome, results = run(identity(), folder)
    assert (outcome, [results[path.name]["x"].max() for path in paths]) == (status, [0, 1, 1])


def test_results_that_cannot_be_named_are_reported(folder, capsys):
    too_long = "x" * (os.pathconf(folder, "PC_NAME_MAX") - 4) + ".png"
    longest = too_long[4:]
    save_grey(*(folder / name for name in ("a.png", "a.png.npz/b.png", "A/c.png", longest)))
    save_grey(folder / too_long, folder / "deeper" / "c.png", level=0)
    (folder.parent / "out" / "A").mkdir(parents=True)
    (folder.parent / "out" / "deeper").symlink_to("A")  # as on a disk that ignores letter case
    status, results = run(identity(), folder)
    assert (status, results.keys()) == (1, {"a.png", "A/c.png", longest})
    assert results["A/c.png"]["x"].min() == 1
    error = capsys.readouterr().err
    for name in too_long, "a.png.npz/b.png", "deeper/c.png":
        assert f"skipped {folder / name}: its result cannot be written" in error
