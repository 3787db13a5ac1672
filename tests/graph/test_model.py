"""Loading a model, feeding it, and running it from many threads."""

import gc
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import numpy as np
import pytest
from onnx_models import Builder, load, onnx, random, small_classifier

from dwplan.onnx import UnsupportedModelError

X = random(2, 3, 20, 24)


@pytest.fixture(scope="module")
def model():
    return load(small_classifier())


def test_every_kind_of_source(model, tmp_path):
    proto, path = small_classifier(), tmp_path / "model.json"  # the suffix decides nothing
    path.write_bytes(proto.SerializeToString())
    for source in path, str(path), path.read_bytes(), bytearray(path.read_bytes()), proto:
        np.testing.assert_array_equal(load(source).run(X)["y"], model.run({"x": X})["y"])
    assert proto == small_classifier()
    with pytest.raises(TypeError, match="a path, bytes or a ModelProto, not int"):
        load(3)
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "absent.onnx")
    with pytest.raises(ValueError, match="n_threads"):
        load(proto, n_threads=0)


def test_weights_in_another_file(model, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(small_classifier(), path, save_as_external_data=True, size_threshold=0)
    np.testing.assert_array_equal(load(path).run(X)["y"], model.run(X)["y"])
    with pytest.raises(ValueError, match="load the model by path"):
        load(path.read_bytes())


def test_weights_behind_links_as_in_a_hub_cache(model, tmp_path):
    (blobs := tmp_path / "blobs").mkdir(), (snapshot := tmp_path / "snapshot").mkdir()
    options = {"save_as_external_data": True, "size_threshold": 0, "location": "m.data"}
    onnx.save(small_classifier(), blobs / "m.onnx", **options)
    (snapshot / "m.onnx").symlink_to(blobs / "m.onnx")
    np.testing.assert_array_equal(load(snapshot / "m.onnx").run(X)["y"], model.run(X)["y"])
    (snapshot / "m.data").symlink_to((blobs / "m.data").rename(blobs / "0f3a"))
    np.testing.assert_array_equal(load(snapshot / "m.onnx").run(X)["y"], model.run(X)["y"])
    (blobs / "0f3a").write_bytes(b"cut")
    with pytest.raises(ValueError, match=r"beyond the end of .*m\.data"):
        load(snapshot / "m.onnx")
    (blobs / "0f3a").unlink()
    with pytest.raises(FileNotFoundError, match=r"weights file .*m\.data"):
        load(snapshot / "m.onnx")


@pytest.mark.parametrize("location", ["../m.data", "/m.data"])
def test_weights_outside_the_folder_are_refused(location, tmp_path):
    proto = small_classifier()
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], location)
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(ValueError, match="outside the model's folder"):
        load(tmp_path / "m.onnx")


def test_metadata():
    proto = small_classifier()
    onnx.helper.set_model_props(proto, {"character": "a\nb"})
    assert pickle.loads(pickle.dumps(load(proto))).metadata == {"character": "a\nb"}


def test_nodes_out_of_order(model):
    proto = small_classifier()
    proto.graph.node.reverse()
    np.testing.assert_array_equal(load(proto).run(X)["y"], model.run(X)["y"])


def test_inputs_and_outputs_are_names_with_types(model):
    assert (model.inputs, model.outputs) == (["x"], ["y"])
    assert (model.inputs[0].shape, model.inputs[0].dtype) == (("n", 3, "h", "w"), np.float32)


def test_all_that_is_missing_is_named_at_once():
    net = Builder(opset=6)
    y = net.Relu(net.Invented("x"), leak=1)
    y = net.GRU(y, net.values(1, 3, 1), net.values(1, 3, 1), hidden_size=1, clip=1.0)
    y = net.Cast(net.Fused(y, domain="com.example"), to=onnx.TensorProto.BFLOAT16)
    with pytest.raises(UnsupportedModelError) as refusal:
        load(net.model(y))
    for name in "opset 6", "Invented", "leak", "clip", "com.example.Fused", "bfloat16":
        assert name in str(refusal.value)


def test_a_cut_file_is_called_damaged():
    data = small_classifier().SerializeToString()
    for damaged in b"", b"version https://git-lfs", *(data[:n] for n in range(1, len(data), 97)):
        with pytest.raises(ValueError, match="damaged, or is not an ONNX model"):
            load(damaged)


def test_a_file_with_a_wrong_byte_runs_or_raises_a_clear_error():
    data, rng = small_classifier().SerializeToString(), np.random.default_rng(0)
    structure = [*range(700), *range(len(data) - 100, len(data))]  # the weights lie between
    refused = 0
    for position in rng.choice(structure, 300):
        damaged = bytearray(data)
        damaged[position] = rng.integers(256)
        try:
            load(damaged).run(X)
        except (TypeError, ValueError) as error:
            assert any(word in str(error) for word in ("model", "node", "input")), position
            refused += 1
    assert refused > 150


def test_any_array_gives_the_same_bits(model):
    read_only = X.copy()
    read_only.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    channels_last = np.moveaxis(np.moveaxis(X, 1, -1).copy(), -1, 1)
    strided = np.repeat(X, 2, axis=3)[..., ::2]
    for x in read_only, unaligned, channels_last, strided, X.astype(">f4"), np.asfortranarray(X):
        np.testing.assert_array_equal(model.run(x)["y"], model.run(X)["y"])


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        (X.astype(np.float64), TypeError, "'x' must be float32, not float64"),
        (np.moveaxis(X, 1, -1), ValueError, "channels come last"),
        (X[0], ValueError, "no batch axis"),
        ({"image": X}, ValueError, r"inputs are \['x'\], not \['image'\]"),
        (X[:, :, :0], ValueError, "Conv node .* does not fit"),
    ],
)
def test_bad_input(model, inputs, error, message):
    with pytest.raises(error, match=message):
        model.run(inputs)


def test_a_failure_in_a_run_names_its_node():
    net = Builder(("n",), dtype=np.int64)
    with pytest.raises(ValueError, match=r"Gather node .* out of bounds"):
        load(net.model(net.Gather([5, 6], "x"))).run(np.array([0, 2]))


def test_an_empty_batch(model):
    assert model.run(X[:0])["y"].shape == (0, 5)


def test_outputs_belong_to_the_caller(model):
    first = model.run(X)["y"]
    kept = first.copy()
    assert not np.array_equal(model.run(X + 1)["y"], kept)
    np.testing.assert_array_equal(first, kept)
    assert first.flags.c_contiguous and first.flags.writeable


def test_one_model_on_many_threads():
    inputs = [random(1 + i % 3, 3, 16 + 11 * i, 200, seed=i) for i in range(12)]
    expected = [load(small_classifier(), 1).run(x)["y"] for x in inputs]
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(load(small_classifier()).run, inputs * 10)
        for result, wanted in zip(results, expected * 10, strict=True):
            np.testing.assert_array_equal(result["y"], wanted)


def test_memory_is_bounded_over_many_shapes():
    def memory_after(sizes):
        for height, width in sizes:
            model.run(np.zeros((1, 3, height, width), np.float32))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    model = load(small_classifier())
    tracemalloc.start()
    try:
        early = memory_after((200, 200 - i) for i in range(60))  # enough to fill every cache
        assert memory_after((199 - i, 200) for i in range(120)) < 1.2 * early
    finally:
        tracemalloc.stop()


def test_pickling(model):
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.run(X)["y"], model.run(X)["y"])
    assert copy.inputs[0].shape == model.inputs[0].shape


def test_describe(model):
    assert "(1, 3, 256, 256)" in model.describe()
    text = model.describe({"x": (1, 3, 32, 32)})
    for part in "conv3×3 s2 3→16 relu", "1×16×16×16", "residual", "max pool", "linear 16→5":
        assert part in text


@pytest.mark.parametrize("batch", [1, 7])
def test_profile(batch):
    net = Builder()
    y = net.ArgMax(net.MaxPool(net.conv("x", 3, 16), kernel_shape=[2, 2]), axis=1)
    profile = load(net.model(y), n_threads=2).profile(random(batch, 3, 20, 30))
    assert {row.runs_as for row in profile.rows} == {"pointwise", "pool", "NumPy"}
    assert sum(row.flops for row in profile.rows) == 2 * batch * 20 * 30 * 3 * 16
    assert sum(row.share for row in profile.rows) == pytest.approx(1)
    seconds = [row.seconds for row in profile.rows]
    assert seconds == sorted(seconds, reverse=True) and 1e-9 < seconds[-1] < profile.seconds
    assert str(profile).index("FLOP/s") < str(profile).index("conv1×1 3→16")
    assert len(ElementTree.fromstring(profile._repr_svg_())) == 2 * len(profile.rows)


@pytest.mark.parametrize("n_threads", [1, 3])
def test_a_long_sequence_runs_as_one_fused_block(n_threads):
    net = Builder(("n", "c", "l"))
    y = net.Relu(net.Conv("x", net.values(48, 8, 1)))
    y = net.Relu(net.Conv(y, net.values(48, 1, 5), group=48, dilations=[6], pads=[24, 0]))
    y = net.Add(net.Conv(y, net.values(8, 48, 1)), "x")
    assert "1 step " in net.check(random(2, 8, 30011), y, n_threads=n_threads)
