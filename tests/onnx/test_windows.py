"""Where the windows of Conv and pooling fall, in the corners on which ONNX's runtimes disagree."""

import itertools

import numpy as np
import pytest
from onnx_models import Builder, load, onnx

# float32 images take the compiled loop, and float64 ones take NumPy.
both_loops = pytest.mark.parametrize("dtype", ["float32", "float64"])


def along_a_row(op, size, kernel, stride, dtype="float32", **attributes):
    """The results for the row 1, 2, ..., `size`. A Conv sums its window."""
    net = Builder(opset=19, dtype=dtype)
    weights = [np.ones((1, 1, 1, kernel))] if op == "Conv" else []
    y = getattr(net, op)("x", *weights, kernel_shape=[1, kernel], strides=[1, stride], **attributes)
    x = np.arange(1, size + 1, dtype=dtype).reshape(1, 1, 1, size)
    return load(net.model(y)).run(x)[y][0, 0, 0].tolist()


@both_loops
@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(
    ("op", "expected"), [("AveragePool", [1.5, 7.5]), ("MaxPool", [2, 8]), ("Conv", [3, 15])]
)
def test_same_padding_is_never_negative(op, expected, auto_pad, dtype):
    assert along_a_row(op, 12, 2, 6, dtype, auto_pad=auto_pad) == expected


def test_same_padding_covers_a_dilated_window():
    assert along_a_row("MaxPool", 7, 3, 2, dilations=[1, 2], auto_pad="SAME_UPPER") == [3, 5, 7, 7]


@both_loops
@pytest.mark.parametrize(
    ("op", "attributes", "expected"),
    [
        ("MaxPool", {}, 3),
        ("AveragePool", {}, 2),
        ("AveragePool", {"pads": [0, 1, 0, 0]}, 2),
        ("AveragePool", {"pads": [0, 1, 0, 0], "count_include_pad": 1}, 1.5),
    ],
)
def test_a_window_larger_than_its_input_pools_what_is_there(op, attributes, expected, dtype):
    assert along_a_row(op, 3, 5, 3, dtype, **attributes) == pytest.approx([expected])


@pytest.mark.parametrize("ceil_mode", [0, 1])
def test_a_window_that_overhangs_by_a_stride_gives_no_output(ceil_mode):
    assert along_a_row("MaxPool", 2, 3, 2, ceil_mode=ceil_mode) == [2]
    assert along_a_row("MaxPool", 2, 4, 2, ceil_mode=ceil_mode) == []


def test_pooled_sizes_are_those_of_shape_inference():
    for size, kernel, stride, pad in itertools.product((1, 2, 5), (2, 3, 7), (1, 2, 3), (0, 1)):
        net = Builder((1, 1, size))
        y = net.MaxPool("x", kernel_shape=[kernel], strides=[stride], pads=[pad, pad])
        [inferred] = onnx.shape_inference.infer_shapes(net.model(y)).graph.output
        expected = inferred.type.tensor_type.shape.dim[2].dim_value
        model, x = load(net.model(y)), np.ones(net.shape, np.float32)
        if expected >= 0:
            np.testing.assert_array_equal(model.run(x)[y], np.ones((1, 1, expected)))
        else:
            with pytest.raises(ValueError, match=r"MaxPool node .* does not fit"):
                model.run(x)


@pytest.mark.parametrize(("op", "size"), [("Conv", 2), ("MaxPool", 0), ("AveragePool", 0)])
def test_windows_that_are_refused(op, size):
    with pytest.raises(ValueError, match=f"a window of 3 does not fit an axis of {size}"):
        along_a_row(op, size, 3, 4)


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool"])
def test_an_image_that_was_pooled_away_is_refused(op):
    net = Builder()
    y = getattr(net, op)(net.MaxPool("x", kernel_shape=[3, 3]))
    with pytest.raises(ValueError, match=f"{op} node .* no pixels"):
        load(net.model(y)).run(np.ones((1, 1, 2, 2), np.float32))
