"""Whole files: ports, dynamic axes, refusals and damage."""

import pickle

import numpy as np
import pytest

pytest.importorskip("tflite")

from support import run_code
from tflite_models import SAME, Network, Scales, assert_agrees, ints, run_mutants, weights

import dwplan
from dwplan.cli import main
from dwplan.graph.errors import UnsupportedModelError


def network(batch=1, size=12):
    """A block with float16 weights and a padded shortcut, and a head that computes its shape."""
    net, half = Network(), max(size // 2, -1)
    net.metadata = {"version": b"1.5\0\0", "labels": b"\xff\0\1"}
    x = net.input(batch, size, size, 3)
    narrow, wide = (batch, half, half, 4), (batch, half, half, 8)
    x = net.conv(x, weights(4, 3, 3, 3).astype(np.float16), narrow, stride=2)
    x = net.add("PRELU", x, weights(1, 1, 4), shape=narrow)
    y = net.conv(x, weights(1, 3, 3, 4), narrow, depthwise=True, FusedActivationFunction=1)
    y = net.conv(y, weights(8, 1, 1, 4), wide)
    shortcut = net.add("PAD", x, ints([0, 0], [0, 0], [0, 0], [0, 4]), shape=wide)
    y = net.add("ADD", y, shortcut, shape=wide)
    shape = net.add("SHAPE", y, shape=[4], dtype="int32", options="Shape", OutType=2)
    first = shape, ints(0), ints(1), ints(1)
    count = net.add(
        "STRIDED_SLICE", *first, dtype="int32", options="StridedSlice", ShrinkAxisMask=1
    )
    sizes = count, np.array(-1, np.int32), np.array(2, np.int32)
    wanted = net.add("PACK", *sizes, shape=[3], dtype="int32", options="Pack", ValuesCount=3)
    return net.file(y, net.add("RESHAPE", y, wanted, shape=(batch, -1, 2)))


def test_ports_and_metadata_are_the_files_own():
    model = assert_agrees(network())
    [x], [y, _] = model.inputs, model.outputs
    assert (x, x.shape, x.dtype, y.shape) == ("t0", (1, 12, 12, 3), np.float32, (1, 6, 6, 8))
    assert model.metadata == {"version": "1.5", "labels": b"\xff\0\1"}
    image = weights(*x.shape)
    np.testing.assert_equal(pickle.loads(pickle.dumps(model)).run(image), model.run(image))


def test_dynamic_axes_take_any_size():
    model = assert_agrees(network(batch=-1), (5, 12, 12, 3))
    assert model.inputs[0].shape == ("?", 12, 12, 3)
    assert model.keeps_images_apart((5, 12, 12, 3))
    assert_agrees(network(batch=-1, size=-1), (2, 9, 14, 3))


def test_a_transposed_convolution_may_compute_its_output_shape():
    net = Network()
    x = net.input(-1, -1, -1, 4)
    shape = net.add("SHAPE", x, shape=[4], dtype="int32", options="Shape", OutType=2)
    shape = net.add("MUL", shape, ints(1, 2, 2, 1), shape=[4], dtype="int32")
    window = {"options": "TransposeConv", "Padding": SAME, "StrideH": 2, "StrideW": 2}
    y = net.add("TRANSPOSE_CONV", shape, weights(4, 3, 3, 4), x, shape=(-1, -1, -1, 4), **window)
    assert_agrees(net.file(y), (2, 5, 7, 4))


def test_no_transpose_keeps_layers_apart():
    net = Network()
    x = net.add("PAD", net.input(1, 9, 9, 8), ints([0, 0], [1, 1], [1, 1], [0, 0]))
    x = net.conv(x, weights(8, 3, 3, 8))
    x = net.add("TRANSPOSE", x, ints(0, 3, 1, 2))
    x = net.add("TRANSPOSE", x, ints(0, 2, 3, 1))
    x = net.add("RELU6", net.add("MUL", x, weights(8)))
    steps = assert_agrees(net.file(x)).profile(weights(1, 9, 9, 8)).rows
    assert [row.step for row in steps] == ["conv3×3 8→8 relu6"]


def test_all_that_is_missing_is_named_at_once():
    net = Network()
    x = net.add("DEQUANTIZE", net.input(1, 4, dtype="int16", scales=Scales(0.5)))
    y = net.add("TFLite_Detection_PostProcess", net.add("SVDF", x), options=b"")
    with pytest.raises(
        UnsupportedModelError, match=r"SVDF; TFLite_Det\w+; quantized int16 tensors"
    ):
        dwplan.load(net.file(y))


@pytest.mark.parametrize(
    ("channels", "details", "message"),
    [
        (5, {}, r"CONV_2D \(operator 0\).* does not suit"),
        (3, {"shape": (1, 7, 8, 4)}, r"'t3' is declared as \(1, 7, 8, 4\)"),
        (3, {"stride": 0}, "stride or dilation is below 1"),
        (3, {"dtype": "int32"}, "'t3' is float32, not int32"),
    ],
)
def test_an_inconsistent_file_is_refused_as_it_loads(channels, details, message):
    net = Network()
    y = net.conv(net.input(1, 8, 8, 3), weights(4, 3, 3, channels), **details)
    with pytest.raises(ValueError, match=f"is damaged: .*{message}"):
        dwplan.load(net.file(y))


def test_a_truncated_file_is_refused():
    content = network()
    for length in range(8, len(content) - 8, 13):
        with pytest.raises(ValueError, match="is damaged"):
            dwplan.load(content[:length])


def test_a_mutated_file_is_refused_or_runs():
    assert 100 < run_mutants(network(), 600, lambda port: weights(1, 12, 12, 3)) < 500


def test_only_the_reader_that_is_needed_is_imported(tmp_path):
    (path := tmp_path / "misnamed.onnx").write_bytes(network())
    run_code(
        f"import sys, dwplan; assert 'tflite' not in sys.modules; dwplan.load({str(path)!r})\n"
        "assert not {'onnx', 'dwplan.onnx', 'ai_edge_litert'} & set(sys.modules)"
    )


def test_the_command_feeds_pictures_with_their_channels_last(tmp_path):
    image = pytest.importorskip("PIL.Image")
    pytest.importorskip("tqdm")
    pixels = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
    image.fromarray(pixels).save(picture := tmp_path / "a.png")
    (path := tmp_path / "model.tflite").write_bytes(network(batch=-1))
    assert main(["describe", str(path)]) == 0
    assert main(["run", str(path), str(picture), "-o", str(tmp_path / "out")]) == 0
    with np.load(tmp_path / "out/a.png.npz") as saved:
        for name, y in dwplan.load(path).run(pixels[None] / np.float32(255)).items():
            np.testing.assert_allclose(saved[name], y[0], atol=1e-5)


def test_tensors_may_declare_no_shape():
    net = Network()
    image = net.conv(net.input(1, 6, 6, 4), weights(4, 3, 3, 4))
    unknown = net.add("EXPAND_DIMS", net.add("SQUEEZE", image, options="Squeeze"), ints(0))
    part = net.add("SLICE", unknown, ints(0, 1, 0, 0), ints(1, 3, -1, -1))
    mean = net.add("MEAN", unknown, ints(-2), options="Reducer")
    total = net.add("ADD", image, unknown)
    assert_agrees(net.file(net.conv(part, weights(2, 1, 1, 4)), mean, total))
