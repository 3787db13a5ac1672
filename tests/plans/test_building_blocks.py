"""`im2col` and `indirection_table`."""

import numpy as np
import pytest
import reference
from cases import random_case, to_layout
from support import ARRANGEMENTS, SAMPLES, assert_same_bits, guarded, linux_only

import dwplan

ELEMENT_TYPES = "bool int8 uint8 int16 float16 int32 float32 int64 uint64 float64 complex64".split()  # noqa: SIM905


def geometry(case):
    return {name: getattr(case, name) for name in ("stride", "dilation", "padding")}


def columns_of(case, x, **options):
    options |= {name: case.options[name] for name in ("layout", "stride", "dilation", "padding")}
    return dwplan.im2col(x, case.kernel[1:] if "L" in case.layout else case.kernel, **options)


def expected_columns(case, nhwc, pad_value=0):
    channels_first = case.weights_layout.startswith("O")
    return reference.im2col(
        nhwc, case.kernel, **geometry(case), pad_value=pad_value, channels_first=channels_first
    )


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ELEMENT_TYPES)
@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "NLC", "NCL"])
def test_im2col_of_random_layers(layout, dtype):
    first = 10 * ELEMENT_TYPES.index(dtype)
    for seed in range(first, first + 8):
        case = random_case(seed, "dense", layout=layout, dtype="uint8", padding_mode="zeros")
        nhwc = (case.nhwc // 2).astype(dtype)
        x, n_threads = to_layout(nhwc, layout), 1 + seed % 3
        assert_same_bits(columns_of(case, x), expected_columns(case, nhwc), case)
        columns = columns_of(case, x, pad_value=1, bias_column=1, n_threads=n_threads)
        assert_same_bits(columns[..., :-1], expected_columns(case, nhwc, 1), case)
        assert (columns[..., -1] == 1).all()


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_im2col_takes_any_arrangement(arrangement, layout):
    case, arrange = SAMPLES["dilated"].but(layout=layout), ARRANGEMENTS[arrangement]
    expected = expected_columns(case, case.nhwc, -2.5)
    assert_same_bits(columns_of(case, arrange(case.x), pad_value=-2.5), expected)
    out = arrange(np.zeros_like(expected))
    assert columns_of(case, case.x, pad_value=-2.5, out=out) is out
    assert_same_bits(out, expected)


@linux_only
@pytest.mark.kernels
@pytest.mark.parametrize("flush_with", ["start", "end"])
def test_im2col_stays_inside_its_arrays(flush_with):
    for seed in range(60):
        case = random_case(seed, "dense", layout=("NHWC", "NCHW")[seed % 2], padding_mode="zeros")
        expected = expected_columns(case, case.nhwc)
        out = guarded(np.ones_like(expected), flush_with)
        assert_same_bits(columns_of(case, guarded(case.x, flush_with), out=out), expected, case)


def test_columns_times_weights_is_the_convolution():
    case = SAMPLES["dense"]
    matrix = np.vstack([case.weights.reshape(-1, case.out_channels), case.bias])
    case.check((columns_of(case, case.x, bias_column=1) @ matrix).reshape(case.expected.shape))


def test_a_fixed_point_bias_column():
    x = np.arange(8, dtype=np.int16).reshape(1, 2, 2, 2)
    assert dwplan.im2col(x, 2, bias_column=2**7).tolist() == [[[0, 1, 2, 3, 4, 5, 6, 7, 128]]]


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_a_kernel_as_large_as_the_image_flattens_it(layout):
    x = np.arange(2 * 4**3, dtype=np.float32).reshape(2, 4, 4, 4)
    assert_same_bits(dwplan.im2col(x, 4, layout=layout), x.reshape(2, 1, -1))


def test_im2col_into_its_own_input():
    x = np.arange(2 * 6 * 6 * 3, dtype=np.float32).reshape(2, 6, 6, 3)
    expected = reference.im2col(x, (2, 2), stride=(2, 2))
    assert_same_bits(dwplan.im2col(x, 2, stride=2, out=x.reshape(expected.shape)), expected)


def test_empty_batches():
    assert dwplan.im2col(np.ones((0, 5, 5, 2)), 3).shape == (0, 9, 18)
    assert dwplan.indirection_table((0, 5, 5, 2), 3, tile=2).shape == (0, 5, 9, 2)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": np.ones((1, 5, 5, 2), complex)}, TypeError, "complex128"),
        ({"x": np.ones((1, 5, 5, 2), object)}, TypeError, "object"),
        ({"kernel_size": 0}, ValueError, "kernel_size"),
        ({"kernel_size": 6}, ValueError, "kernel"),
        ({"pad_value": 128}, ValueError, "pad_value"),
        ({"pad_value": 0.5}, (TypeError, ValueError), "pad_value"),
        ({"bias_column": 2**7}, ValueError, "bias_column"),
        ({"bias_column": "one"}, TypeError, "bias_column"),
        ({"out": np.ones((1, 9, 17), np.int8)}, ValueError, "out"),
        ({"out": np.ones((1, 9, 18), np.uint8)}, TypeError, "out"),
    ],
)
def test_im2col_refusals(arguments, error, message):
    with pytest.raises(error, match=message):
        dwplan.im2col(**{"x": np.ones((1, 5, 5, 2), np.int8), "kernel_size": 3} | arguments)


@pytest.mark.parametrize("tile", [1, 2, 4, 5, 7, 64])
def test_tables_of_random_layers(tile):
    for seed in range(25):
        case = random_case(seed + 100 * tile, "dense", layout="NHWC", padding_mode="zeros")
        arguments = {"tile": tile, **geometry(case)}
        table = dwplan.indirection_table(case.shape, case.kernel, **arguments)
        assert_same_bits(table, reference.indirection_table(case.shape, case.kernel, **arguments))


def test_a_table_worked_by_hand():
    # Two outputs from rows 0 and 2. The third slot goes on to the row below, where 3 is padding.
    table = dwplan.indirection_table((2, 3, 2, 9), (2, 1), dilation=2, tile=3)
    assert table.tolist() == [[[[0, 1, 2], [4, 5, -1]]], [[[6, 7, 8], [10, 11, -1]]]]


def test_pixel_indices_must_fit_int32():
    side = 2**15
    table = dwplan.indirection_table((2, side, side, 1), 1, stride=side - 1)
    assert table.max() == 2**31 - 1
    with pytest.raises(ValueError, match="int32"):
        dwplan.indirection_table((2, side, side + 1, 1), 1, stride=side)


def test_a_tile_must_be_positive():
    with pytest.raises(ValueError, match="tile"):
        dwplan.indirection_table((1, 5, 5, 1), 3, tile=0)
