"""Space-to-batch around a convolution becomes dilation, as either format spells it."""

import numpy as np
import pytest

pytest.importorskip("tflite")

from tflite_models import SAME, VALID, Network, assert_agrees, ints, weights

import dwplan


def steps_of(model):
    [port] = model.inputs
    return [row.step for row in model.profile(weights(*port.shape)).rows]


def dilated(block, pads, crops, addend=(4,), back=None, also_small=False, **details):
    net = Network()
    x = net.add("SPACE_TO_BATCH_ND", net.input(2, 11, 13, 4), ints(*block), ints(*pads))
    details = {"Padding": VALID, "FusedActivationFunction": 3} | details
    small = net.conv(x, weights(1, 3, 3, 4), depthwise=True, DepthMultiplier=1, **details)
    y = net.add("ADD", small, weights(*addend))
    y = net.add("BATCH_TO_SPACE_ND", y, ints(*(back or block)), ints(*crops))
    return assert_agrees(net.file(y, *[small] * also_small))


@pytest.mark.parametrize(
    ("block", "pads", "crops", "details", "title"),
    [
        ((2, 2), ([2, 3], [2, 3]), ([0, 1], [0, 1]), {}, "d2"),
        ((3, 1), ([3, 4], [1, 1]), ([0, 1], [0, 0]), {}, "d3"),
        ((2, 2), ([0, 1], [0, 1]), ([1, 1], [0, 2]), {"Padding": SAME}, "d2"),
    ],
)
def test_tflite_spelling_is_one_step(block, pads, crops, details, title):
    [step] = steps_of(dilated(block, pads, crops, **details))
    assert step.startswith(f"dw3×3 {title} ")


def test_a_crop_that_is_wider_than_the_padding_stays():
    assert "d2" in steps_of(dilated((2, 2), ([0, 1], [0, 1]), ([1, 2], [0, 1])))[0]


@pytest.mark.parametrize(
    "details", [{"stride": 2}, {"addend": (7, 1)}, {"back": (4, 1)}, {"also_small": True}]
)
def test_what_only_resembles_dilation_runs_as_written(details):
    model = dilated((2, 2), ([2, 3], [2, 3]), ([0, 1], [0, 1]), **details)
    assert not any("d2" in step for step in steps_of(model))


def test_sequences_move_to_the_batch_and_back():
    net = Network()
    x = net.add("SPACE_TO_BATCH_ND", net.input(2, 11, 4), ints(3), ints([1, 0]), shape=(6, 4, 4))
    assert_agrees(net.file(x, net.add("BATCH_TO_SPACE_ND", x, ints(2), ints([1, 2]))))


TF2ONNX = {
    "depth": (
        """a = Transpose<perm=[3,0,1,2]>(padded)  b = SpaceToDepth<blocksize=2>(a)
           small = Transpose<perm=[1,0,2,3]>(b)""",
        """c = Transpose<perm=[1,0,2,3]>(z)  d = DepthToSpace<blocksize=2>(c)
           large = Transpose<perm=[1,2,3,0]>(d)""",
    ),
    "reshape": (
        """s1 = Constant<value_ints=[-1,8,2,9,2,4]>()  s2 = Constant<value_ints=[-1,8,9,4]>()
           a = Reshape(padded, s1)  b = Transpose<perm=[2,4,0,1,3,5]>(a)  b2 = Reshape(b, s2)
           small = Transpose<perm=[0,3,1,2]>(b2)""",
        """s3 = Constant<value_ints=[2,2,-1,6,7,4]>()  s4 = Constant<value_ints=[-1,12,14,4]>()
           c = Transpose<perm=[0,2,3,1]>(z)  c2 = Reshape(c, s3)
           d = Transpose<perm=[2,3,0,4,1,5]>(c2)  large = Reshape(d, s4)""",
    ),
}


@pytest.mark.parametrize("spelling", TF2ONNX)
def test_tf2onnx_spellings_are_dilated(spelling):
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    there, back = TF2ONNX[spelling]
    proto = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 17]> g (float[2,11,13,4] x) => (float[2,11,13,4] y)
        <int64[8] pads = {{0,2,2,0,0,3,3,0}}, int64[2] starts = {{0,0}}, int64[2] ends = {{-1,-1}},
         int64[2] axes = {{1,2}}>
        {{ padded = Pad(x, pads)  {there}  z = Conv<group=4>(small, w)  {back}
           y = Slice(large, starts, ends, axes) }}"""
    )
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weights(4, 1, 3, 3), "w"))
    content, feed = proto.SerializeToString(), {"x": weights(2, 11, 13, 4)}
    model, [expected] = dwplan.load(content), onnxruntime.InferenceSession(content).run(None, feed)
    np.testing.assert_allclose(model.run(feed)["y"], expected, atol=1e-5)
    steps = steps_of(model)
    assert "dw3×3 d2 4→4" in steps
    assert len(steps) == 1 or spelling == "reshape"
