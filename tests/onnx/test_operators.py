"""Operators that run compiled, at sizes and in layouts that ONNX's node tests do not reach."""

import numpy as np
import pytest
from onnx_models import Builder, assert_close, load, onnx, random

X = random(2, 36, 12, 18)


def check_compiled(build, opset=18):
    """On the model's input, which is channels-first, and after a layer, which is not."""
    net = Builder(opset=opset)
    steps = net.check(X, build(net, "x"), net.Abs(build(net, net.conv("x", 36, 36))))
    assert "NumPy" not in steps
    return steps


@pytest.mark.parametrize("operator", ["ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2"])
@pytest.mark.parametrize(("axes", "keeps"), [([1], 1), ([-1], 0), ([2, 3], 0), ([0, 1, 2, 3], 1)])
def test_reductions(operator, axes, keeps):
    check_compiled(lambda net, x: getattr(net, operator)(x, axes, keepdims=keeps))


def test_sums_of_integers_are_exact():
    net = Builder([3], dtype=np.int64)
    [y] = load(net.model(net.ReduceSum("x"))).run(np.array([2**60, 1, 2])).values()
    assert y.tolist() == [2**60 + 3]


@pytest.mark.parametrize("side", [2, 3])
def test_blocks(side):
    check_compiled(lambda net, x: net.DepthToSpace(x, blocksize=side, mode="DCR"))
    check_compiled(lambda net, x: net.DepthToSpace(x, blocksize=side, mode="CRD"))
    check_compiled(lambda net, x: net.SpaceToDepth(x, blocksize=side))


def test_tile():
    check_compiled(lambda net, x: net.Tile(x, [1, 2, 1, 3]))


@pytest.mark.parametrize(("opset", "terms"), [(18, 4), (21, 36)])
def test_group_normalization(opset, terms):
    net, scale, shift = Builder(opset=opset), random(terms), random(terms, seed=1)
    model = load(net.model(net.GroupNormalization("x", scale, shift, num_groups=4)))
    groups = X.reshape(2, 4, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    expected = normal.reshape(2, terms, -1) * scale[:, None] + shift[:, None]
    assert_close(*model.run(X).values(), expected.reshape(X.shape))
    assert "NumPy" not in model.describe(X.shape)


@pytest.mark.parametrize("axis", [1, -1])
def test_log_softmax(axis):
    check_compiled(lambda net, x: net.LogSoftmax(x, axis=axis))


def test_an_old_log_softmax_spans_all_later_axes():
    net = Builder(opset=11)
    expected = X - np.log(np.exp(X).sum((2, 3), keepdims=True))
    assert_close(*load(net.model(net.LogSoftmax("x", axis=2))).run(X).values(), expected)


CURVES = {
    "Elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Reciprocal": np.reciprocal,
}
CURVES |= {n: lambda x, n=n: x**n for n in (-4.0, -3.0, -2.0, -1.0, 0.5, 4.0)}


@pytest.mark.parametrize("curve", CURVES)
def test_curves_are_accurate_near_zero_and_far_from_it(curve):
    sizes = np.geomspace(1e-8, 1e4, 500, dtype=np.float32)
    x, net = np.concatenate([sizes, -sizes, np.float32([np.inf, np.nan])]), Builder(["n"])
    y = getattr(net, curve)("x") if isinstance(curve, str) else net.Pow("x", curve)
    model = load(net.model(y))
    with np.errstate(all="ignore"):
        expected = CURVES[curve](x.astype(np.float64))
    np.testing.assert_allclose(model.run(x)[y], expected, rtol=1e-6, atol=1e-33)
    assert "NumPy" not in model.describe(x.shape)


@pytest.mark.parametrize("indices", [3, -1, [1, 4, 7], [-1, -2], [5, 5], [[0, 1, 2], [1, 2, 3]]])
@pytest.mark.parametrize("axis", [1, -1])
def test_evenly_spaced_indices_make_a_view(indices, axis):
    check_compiled(lambda net, x: net.Gather(x, indices, axis=axis))


@pytest.mark.parametrize("indices", [[0, 1, 3], [-1, 0, 1], [[0, 1], [1, 3]]])
def test_other_indices_are_gathered(indices):
    net = Builder()
    net.check(X, net.Gather("x", indices, axis=1))


def test_a_constant_index_out_of_bounds_is_refused():
    net = Builder()
    with pytest.raises(ValueError, match="out of bounds"):
        load(net.model(net.Gather("x", [35, 36], axis=1))).run(X)


@pytest.mark.parametrize(
    ("indices", "is_copied"),
    [
        ([[1]], True),
        ([1, -1], True),
        (np.moveaxis(np.mgrid[:2, 3:30:2, 4:9], 0, -1), True),
        ([[0, 0], [0, 1], [0, 3]], False),
        ([[0, 2], [0, 2]], False),
    ],
)
def test_scatter(indices, is_copied):
    net, (*places, depth) = Builder(), np.shape(indices)
    x = net.conv("x", 36, 36)
    y = net.ScatterND(x, indices, net.values(*places, *X.shape[depth:]))
    assert ("NumPy" not in net.check(X, y, net.Add(x, y))) == is_copied


def test_a_grid_of_anchors_folds_for_each_size():
    net = Builder()
    width = net.Gather(net.Shape("x"), 3)
    columns = net.Range(0, width, 1)
    odd = net.And(net.Greater(net.Mod(columns, 2), 0), net.Less(columns, net.Size("x")))
    offsets = net.Tile(net.Cast(net.Where(odd, columns, width), to=1), [1])
    y = net.Add("x", offsets)
    for x in X, X[:1, :, :5, :7]:
        assert "1 step over" in net.check(x, y)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", []),
        ("Tanh", []),
        ("Clip", [0.0, 0.5]),
        ("LeakyRelu", [0.1]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
@pytest.mark.parametrize("addend", [[], ["x"]])
def test_fused_conv(activation, parameters, addend):
    runtime = pytest.importorskip("onnxruntime")
    net, attributes = Builder(), {"activation_params": parameters} if parameters else {}
    operands = "x", net.values(36, 1, 3, 3) / 3, net.values(36), *addend
    y = net.FusedConv(
        *operands,
        domain="com.microsoft",
        activation=activation,
        group=36,
        pads=[1] * 4,
        **attributes,
    )
    proto = net.model(y)
    proto.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    [expected] = runtime.InferenceSession(proto.SerializeToString()).run(None, {"x": X})
    assert_close(load(proto).run(X)[y], expected)
