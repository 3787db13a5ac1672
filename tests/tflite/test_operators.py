"""Each operator against LiteRT, on tensors in the file's order of axes and in the graph's."""

import struct

import numpy as np
import pytest

pytest.importorskip("tflite")

from tflite_models import SAME, VALID, Network, assert_agrees, ints, weights

from dwplan.tflite.translation import OPERATORS

X = object()  # stands for the input
SHAPE = 2, 7, 10, 6
PADS = ints([0, 0], [1, 2], [3, 0], [0, 2])
RELU6 = {"FusedActivationFunction": 3}
CASES = []


def case(operator, *inputs, **details):
    CASES.append(pytest.param(operator, inputs, details, id=operator))


def window(options, padding, strides, **fields):
    down, across = strides
    return {"options": options, "Padding": padding, "StrideH": down, "StrideW": across, **fields}


for name in "ABS CEIL EXP FLOOR HARD_SWISH LOG LOGISTIC NEG SQRT RSQRT SQUARE TANH".split():  # noqa: SIM905
    case(name, X)
for name in "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "GELU":
    case(name, X)
for name in "ADD", "SUB", "MUL", "DIV":
    case(name, X, weights(6), options=name.title(), **RELU6)
    case(name, weights(7, 1, 1), X)
for name in "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU":
    case(name, X, weights(1, 1, 6))
case("ADD", X, weights(3, 1, 1, 10, 1))
case("ADD_N", X, X, weights(*SHAPE))
case("POW", X, np.array(2, np.float32))
case("EQUAL", X, X, dtype=bool)
case("SELECT_V2", weights(10, 6) > 0, X, weights(6))
case("LEAKY_RELU", X, options="LeakyRelu", Alpha=0.3)
case("GELU", X, options="Gelu", Approximate=True)
case("CAST", X, dtype="int32")
case("SOFTMAX", X, options="Softmax", Beta=0.5)
case("L2_NORMALIZATION", X, options="L2Norm")
case("ARG_MAX", X, ints(3), dtype="int64", options="ArgMax", OutputType=4)
for name in "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN":
    case(name, X, ints(1, 2), options="Reducer", KeepDims=True)
for axes in (1, 2), (-1,), (1,), (0, 2), (0, 3), (2, 1, 0):
    case("MEAN", X, ints(*axes), options="Reducer")

for padding in SAME, VALID:
    for strides in (1, 1), (2, 3):
        conv, depthwise = (window(o, padding, strides) for o in ("Conv2D", "DepthwiseConv2D"))
        case("CONV_2D", X, weights(5, 3, 2, 6), weights(5), **conv, **RELU6)
        case("CONV_2D", X, weights(4, 2, 3, 3), weights(4), **conv, DilationHFactor=3)
        case("DEPTHWISE_CONV_2D", X, weights(1, 3, 4, 12), weights(12), **depthwise)
        for name in "MAX_POOL_2D", "AVERAGE_POOL_2D":
            for height, width in (2, 3), (7, 10):
                size = {"FilterHeight": height, "FilterWidth": width}
                case(name, X, **window("Pool2D", padding, strides, **size))
for padding, kernel, size in [
    (SAME, 3, (14, 30)),
    (SAME, 4, (13, 28)),
    (SAME, 1, (14, 29)),
    (VALID, 3, (15, 30)),
    (VALID, 4, (17, 33)),
]:
    operands = ints(2, *size, 5), weights(5, kernel, kernel, 6), X, weights(5)
    case("TRANSPOSE_CONV", *operands, **window("TransposeConv", padding, (2, 3)))
for corners, centres in (False, False), (True, False), (False, True):
    for name in "ResizeBilinear", "ResizeNearestNeighbor":
        operator = "RESIZE_BILINEAR" if "Bi" in name else "RESIZE_NEAREST_NEIGHBOR"
        for size in ints(13, 20), ints(4, 7):
            case(operator, X, size, options=name, AlignCorners=corners, HalfPixelCenters=centres)
case("SPACE_TO_BATCH_ND", X, ints(2, 3), ints([1, 0], [0, 2]))
case("BATCH_TO_SPACE_ND", X, ints(2, 1), ints([1, 0], [0, 2]))
case("FULLY_CONNECTED", X, weights(5, 60), weights(5), options="FullyConnected", **RELU6)
case("FULLY_CONNECTED", X, weights(5, 6), -1, options="FullyConnected", KeepNumDims=True)
case("BATCH_MATMUL", X, X, options="BatchMatMul", AdjX=True)
case("BATCH_MATMUL", X, weights(3, 6), options="BatchMatMul", AdjY=True)

case("SHAPE", X, dtype="int32", options="Shape", OutType=2)
case("RESHAPE", X, ints(2, -1, 6))
case("RESHAPE", X, options="Reshape", NewShape=ints(14, 60))
case("EXPAND_DIMS", X, ints(-2))
case("SQUEEZE", X, options="Squeeze")
for order in (0, 3, 1, 2), (0, 2, 3, 1), (0, 1, 2, 3), (3, 1, 0, 2):
    case("TRANSPOSE", X, ints(*order))
case("BROADCAST_TO", X, ints(2, *SHAPE))
case("FILL", ints(2, 3), np.array(2, np.float32))
for axis in 0, 1, -1:
    case("CONCATENATION", X, weights(*SHAPE), options="Concatenation", Axis=axis)
case("PACK", X, X, options="Pack", Axis=-2, ValuesCount=2)
case("UNPACK", X, count=7, options="Unpack", Axis=1, Num=7)
case("SPLIT", ints(3), X, count=3, options="Split", NumSplits=3)
case("SPLIT_V", X, ints(2, -1, 3), ints(2), count=3, options="SplitV", NumSplits=3)
case("SLICE", X, ints(0, 1, 2, 3), ints(-1, 4, -1, 2))
for masks in {}, {"BeginMask": 6, "EndMask": 12}, {"ShrinkAxisMask": 10}:
    limits = ints(0, 1, 8, -1), ints(2, -1, 2, 6), ints(1, 1, -2, 1)
    case("STRIDED_SLICE", X, *limits, options="StridedSlice", **masks)
case("GATHER", X, ints(3, 0), options="Gather", Axis=2)
case("PAD", X, PADS)
case("PADV2", X, PADS, np.array(2, np.float32))
case("MIRROR_PAD", X, PADS, options="MirrorPad")
case("MIRROR_PAD", X, PADS.clip(0, 1), options="MirrorPad", Mode=1)


@pytest.mark.parametrize(("operator", "inputs", "details"), CASES)
def test_an_operator_agrees_with_litert(operator, inputs, details):
    for is_image in False, True:
        net = Network()
        x = net.input(*SHAPE)
        if is_image:  # it changes nothing but the order in which the reader holds the axes
            pool = window("Pool2D", VALID, (1, 1), FilterHeight=1, FilterWidth=1)
            x = net.add("MAX_POOL_2D", x, shape=SHAPE, **pool)
        if operator in ("LOG", "SQRT", "RSQRT"):
            x = net.add("ABS", x, shape=SHAPE)
        y = net.add(operator, *(x if each is X else each for each in inputs), **details)
        assert_agrees(net.file(*np.ravel(y)))


def test_every_operator_has_a_case():
    elsewhere = {"Convolution2DTransposeBias", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"}
    elsewhere |= {"QUANTIZE", "DEQUANTIZE"}
    assert {each.id for each in CASES} | elsewhere == set(OPERATORS)


@pytest.mark.parametrize(("padding", "kernel"), [(1, 2), (1, 4), (2, 3)])
def test_mediapipe_has_its_own_transposed_convolution(padding, kernel):
    shape = (1, 10, 12, 3) if padding == 1 else (1, 11, 13, 3)
    operands = weights(3, kernel, kernel, 4), weights(3)
    net = Network()
    options = struct.pack("<3i", padding, 2, 2)
    x = net.input(1, 5, 6, 4)
    y = net.add("Convolution2DTransposeBias", x, *operands, shape=shape, options=options)
    assert_agrees(net.file(y))


def test_blocks_move_between_pixels_and_channels():
    net = Network()
    deep = net.add("SPACE_TO_DEPTH", net.input(2, 6, 9, 4), options="SpaceToDepth", BlockSize=3)
    assert_agrees(
        net.file(deep, net.add("DEPTH_TO_SPACE", deep, options="DepthToSpace", BlockSize=2))
    )
