"""What has no translation, control flow, and the forms of a file, against ONNX Runtime."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_models import Builder, assert_close, load, onnx, parse, random, small_classifier

from dwplan.onnx import UnsupportedModelError

onnxruntime = pytest.importorskip("onnxruntime")

X, W = random(2, 4, 6, 5), random(4, 4, 1, 1, seed=1)


def agrees(proto, *feeds):
    """Also after pickling. It returns the model."""
    model, session = load(proto), onnxruntime.InferenceSession(proto.SerializeToString())
    for each in model, pickle.loads(pickle.dumps(model)):
        for feed in feeds:
            for result, wanted in zip(
                each.run(feed).values(), session.run(None, feed), strict=True
            ):
                assert_close(result, wanted)
                assert result.flags.c_contiguous and result.flags.writeable
                assert not any(np.shares_memory(result, x) for x in feed.values())
    return model


def runners(model, feed):
    return {row.runs_as for row in model.profile(feed).rows}


def quantized(net):
    scale, zero = np.float32(0.05), np.uint8(128)
    return net.DequantizeLinear(net.QuantizeLinear("x", scale, zero), scale, zero)


ROIS = np.float32([[0, 1, 4, 5], [1.5, 1, 2, 4.5]]), np.int64([1, 0])
NODES = {
    "Upsample 7": (7, lambda n: n.Upsample("x", scales=[1.0, 1.0, 2.0, 3.0])),
    "BatchNormalization 7": (7, lambda n: n.BatchNormalization("x", *np.ones((4, 4)), spatial=1)),
    "TopK 7": (7, lambda n: n.TopK("x", k=2, axis=1, outputs=2)),
    "Scatter 9": (9, lambda n: n.Scatter("x", np.int64([[[[3]]]]), [[[[7.0]]]], axis=2)),
    "RoiAlign 10": (10, lambda n: n.RoiAlign("x", *ROIS, output_height=2, output_width=3)),
    "DequantizeLinear 10": (10, quantized),
    "Hardmax 11": (11, lambda n: n.Hardmax("x")),
    "OneHot of reals": (11, lambda n: n.OneHot("x", np.float32(4), [1.0, 3.0])),
    "MaxPool's indices": (
        12,
        lambda n: n.MaxPool("x", kernel_shape=[2, 2], strides=[2, 2], outputs=2),
    ),
    "default axes": (13, lambda n: n.MeanVarianceNormalization("x")),
    "GridSample 16": (16, lambda n: n.GridSample("x", n.values(2, 3, 3, 2), mode="bilinear")),
    "3-D Conv": (
        17,
        lambda n: n.Conv(n.Unsqueeze("x", [2]), n.values(6, 2, 1, 2, 3), group=2),
    ),
    "sequences": (17, lambda n: n.SequenceAt(n.SplitToSequence("x", axis=1), np.int64(2))),
    "insertion at the end": (
        17,
        lambda n: n.ConcatFromSequence(
            n.SequenceInsert(n.SequenceConstruct("x"), n.Neg("x"), np.int64(1)), axis=0
        ),
    ),
    "OneHot with a vector of depth": (13, lambda n: n.OneHot("x", [4.0], [1.0, 3.0], axis=1)),
    "CumSum with a vector of axes": (14, lambda n: n.CumSum("x", [1])),
    "TopK of ties": (13, lambda n: n.TopK(n.Floor("x"), [3], axis=1, outputs=2)),
    "TopK of the least": (13, lambda n: n.TopK(n.Floor("x"), [3], largest=0, outputs=2)),
    "TopK of none": (13, lambda n: n.TopK("x", [0], outputs=2)),
    "GatherND": (
        13,
        lambda n: n.GatherND("x", [[[3, -1], [0, 2]], [[1, 1], [-4, 5]]], batch_dims=1),
    ),
    "a measured shape": (
        17,
        lambda n: n.Slice("x", n.Reshape(n.ArgMax(n.Reshape("x", [-1])), [1]), [0], [3], [-1]),
    ),
}


@pytest.mark.parametrize(("opset", "build"), NODES.values(), ids=NODES)
def test_node(opset, build):
    net = Builder(opset=opset)
    outputs = build(net)
    agrees(net.model(*([outputs] if isinstance(outputs, str) else outputs)), {"x": X})


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda n: n.MaxPool("x", kernel_shape=[2, 2], outputs=2)[1], "MaxPool with indices"),
        (lambda n: n.RNN("x", "x", "x", activations=["Relu"]), "RNN with other activations"),
        (lambda n: n.GridSample("x", "x", mode="bicubic", padding_mode="border"), "border"),
        (lambda n: n.ConvTranspose("x", n.values(4, 3, 2, 2, 2), group=2), "groups"),
        (
            lambda n: n.ConvTranspose("x", n.values(4, 3, 2, 2, 2), output_shape=[3] * 3),
            "output_sh",
        ),
    ],
)
def test_what_the_reference_gets_wrong_is_refused(build, reason):
    net = Builder()
    with pytest.raises(UnsupportedModelError, match=reason):
        load(net.model(build(net)))


@pytest.mark.parametrize("has_centres", [0, 1])
@pytest.mark.parametrize(
    "limits", [(), ([7],), ([2**63 - 1], [0.3]), (9, 0.2, 0.0), (9, 0.2, 99.0)]
)
def test_non_max_suppression(has_centres, limits):
    net, boxes = Builder((2, 3, 60)), np.abs(random(2, 60, 4)).round(1)
    proto = net.model(net.NonMaxSuppression(boxes, "x", *limits, center_point_box=has_centres))
    assert runners(agrees(proto, {"x": (scores := random(2, 3, 60).round())}), scores) == {"NumPy"}


def test_a_quantized_3d_convolution_with_a_scale_for_each_channel_is_refused():
    net, unit = Builder((1, 2, 5, 1, 1)), (np.float32(1), np.uint8(0))
    weights = np.ones((2, 2, 1, 1, 1), np.uint8), np.float32([1, 2]), np.uint8([0, 0])
    proto = net.model(net.QLinearConv(net.QuantizeLinear("x", *unit), *unit, *weights, *unit))
    with pytest.raises(UnsupportedModelError, match="a scale for each channel"):
        load(proto).run(random(1, 2, 5, 1, 1))


@pytest.mark.parametrize("count", ["n", "4"])
@pytest.mark.parametrize(
    "ending",
    [
        "y = Range(zero, peak, one)",
        """c = Greater(peak, one)  y = If (c) <then_branch = t () => (float[1] p) { p = Neg(w) },
            else_branch = e () => (float[1] q) { q = Abs(w) }>""",
    ],
    ids=["shape", "branch"],
)
def test_layers_between_tokens_and_a_decision_run_compiled(count, ending):
    text = f"""(int64[1, {count}] tokens) => (float[m] y) {{
        embedded = Gather(table, tokens)  z = Conv(embedded, weights)
        peak = ReduceMax <keepdims = 0> (z)  {ending}
    }}"""
    scalars = {"zero": np.float32(0), "one": np.float32(1), "w": random(1)}
    proto = parse(text, table=random(9, 20), weights=random(8, 4, 3), **scalars)
    feed = {"tokens": np.int64([[3, 1, 4, 1]])}
    assert any(row.flops for row in agrees(proto, feed).profile(feed).rows)


def test_deeply_nested_ifs():
    text = "y0 = Neg(x)"
    for i in range(24):
        text = f"""y{i + 1} = If (c) <then_branch = t () => (float[n] y{i}) {{ {text} }},
            else_branch = e () => (float[n] q{i}) {{ q{i} = Abs(x) }}>"""
    model = load(parse(f"(float[n] x, bool c) => (float[n] y24) {{ {text} }}"))
    assert model.run({"x": np.float32([2]), "c": np.array(True)})["y24"] == -2


def test_short_sequences_are_refused():
    net = Builder(("t", "n", 3))
    y = net.RNN("x", net.values(1, 2, 3), net.values(1, 2, 2), "", np.int32([4]), hidden_size=2)
    model = agrees(net.model(y), {"x": random(4, 1, 3)})
    with pytest.raises(UnsupportedModelError, match="sequence_lens"):
        model.run(random(5, 1, 3))


def test_shapes_that_depend_on_values_from_many_threads():
    net = Builder()
    y = net.Reshape(net.conv("x", 4, 4, 3), [-1])
    proto = net.model(net.Exp(net.Gather(y, net.NonZero(net.Relu(net.Sub(y, 1.0))))))
    feeds = [{"x": X * scale} for scale in np.linspace(0, 2, 12, dtype=np.float32)]
    model = agrees(proto, *feeds)
    with ThreadPoolExecutor(4) as pool:
        for feed, result in zip(feeds * 5, pool.map(model.run, feeds * 5), strict=True):
            np.testing.assert_equal(result, model.run(feed))


def test_a_fallback_is_shown_and_may_mix_images():
    net = Builder()
    model = agrees(net.model(net.conv(net.LRN(net.conv("x", 4, 4), size=3), 4, 4)), {"x": X})
    assert "onnx.reference" in runners(model, X)
    text = model.describe(X.shape)
    assert "onnx.reference" in text and "2 programs and 1 call" in text
    assert not model.keeps_images_apart(X.shape)


def test_constants_are_folded_unless_random():
    net = Builder()
    folded = net.model(net.Conv("x", net.Sinh(W)))
    assert "onnx.reference" not in agrees(folded, {"x": X}).describe(X.shape)
    model = load(net.model(name := net.RandomUniformLike(W)))
    assert (model.run(X)[name] != model.run(X)[name]).any()


def test_a_model_without_fallbacks_does_not_import_the_reference(tmp_path):
    onnx.save(small_classifier(), path := tmp_path / "model.onnx")
    code = "import sys, dwplan.onnx as o; o.load(sys.argv[1]); assert 'onnx.reference' not in "
    subprocess.run([sys.executable, "-c", code + "sys.modules", path], check=True)


@pytest.mark.parametrize(
    ("condition", "is_folded"),
    [
        ("c = Equal(one, one)", True),
        ("c = Equal(rate, one)", True),
        ("s = Shape <end = 1> (x)  c = Equal(s, one)", True),
        ("m = ReduceMean <keepdims = 0> (x)  c = Greater(m, zero)", False),
    ],
)
def test_if(condition, is_folded):
    text = """(float[n, 4, h, w] x, int64 rate) => (float[n, 4, h, w] y, float[n, 4, h, w] b) {
        CONDITION
        a, b = If (c) <
            then_branch = t () => (float[n, 4, h, w] p, float[n, 4, h, w] q) {
                p = Conv(x, weights)  q = Identity(x)
            },
            else_branch = e () => (float[n, 4, h, w] r, float[n, 4, h, w] u) {
                r = Neg(x)
                u = If (c) <
                    then_branch = tt () => (float[n, 4, h, w] v) { v = Abs(r) },
                    else_branch = ee () => (float[n, 4, h, w] z) { z = Conv(r, weights) }>
            }>
        y = Relu(a)
    }""".replace("CONDITION", condition)
    proto = parse(text, weights=W, one=np.array(1), zero=np.array(0, np.float32))
    feeds = [{"x": X[:1] + 1, "rate": np.array(1)}, {"x": X - 1, "rate": np.array(2)}]
    model = agrees(proto, *feeds)
    for feed in feeds:
        assert ("Python" not in runners(model, feed)) == is_folded
        assert any(row.flops for row in model.profile(feed).rows)


def test_loop_without_a_condition():
    text = """(float[n, 4, h, w] x, int64 rounds) => (float[n, 4, h, w] y, float[r, n, 4, h, w] z) {
        y, z = Loop (rounds, "", x) <body = b (int64 i, bool on, float[n, 4, h, w] state)
                => (bool again, float[n, 4, h, w] next, float[n, 4, h, w] each) {
            again = Identity(on)  each = Conv(state, weights)  next = Add(each, x)
        }>
    }"""
    proto = parse(text.replace("n, 4, h, w", "2, 4, 6, 5"), weights=W)
    agrees(proto, *({"x": X, "rounds": np.array(rounds)} for rounds in (0, 1, 3)))


def test_scan_backwards_along_another_axis():
    text = """(float[3] start, float[3, t] x) => (float[3] y, float[3, t] sums) {
        y, sums = Scan (start, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1],
            body = b (float[3] sum, float[3] item) => (float[3] next, float[3] each) {
                next = Add(sum, item)  each = Mul(next, start)
            }>
    }"""
    agrees(parse(text), {"start": random(3), "x": random(3, 5)})


def test_local_functions_and_dead_nodes():
    proto = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 19, "own": 1]>
        g (float[n] x) => (float[n] y) { y = own.Leak <slope = 0.5> (x) }
        <domain: "own", opset_import: ["": 19]>
        Leak <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }
    """)
    wanted = agrees(proto, {"x": random(9)}).run(random(9))
    proto.graph.node.append(onnx.helper.make_node("Invented", ["x"], ["dead"]))
    proto.graph.node.append(onnx.helper.make_node("Relu", ["dead"], ["unread"]))
    np.testing.assert_equal(load(proto).run(random(9)), wanted)


def test_an_initializer_that_is_an_input_may_be_replaced():
    text = "(float[n, 4, h, w] x, float[4, 4, 1, 1] k) => (float[n, 4, h, w] y) { y = Conv(x, k) }"
    proto = parse(text, k=W)
    assert agrees(proto, {"x": X}, {"x": X, "k": -W}, {"x": X}).inputs == ["x"]
    proto.ir_version = 3
    with pytest.raises(ValueError, match="inputs are"):
        load(proto).run({"x": X, "k": W})
