"""Anything that NumPy can view serves as x, weights, bias or out."""

import tracemalloc

import numpy as np
import pytest
from cases import depthwise
from support import ARRANGEMENTS, SAME_3X3, SAMPLES, assert_same_bits, each_sample, every_plan

import dwplan

CASE = SAMPLES["depthwise"]


def convolve(case, **replaced):
    arrays = {"x": case.x, "weights": case.weights, "bias": case.bias} | replaced
    return dwplan.conv(**arrays, **case.options)


class DLPackOnly:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class ArrayMethodOnly:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


class Subclass(np.ndarray):
    pass


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


WRAPPERS = [DLPackOnly, ArrayMethodOnly, memoryview, read_only, lambda a: a.view(Subclass)]


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_one_call_takes_any_arrangement_of_any_argument(arrangement, dtype):
    for sample in (CASE, SAMPLES["dense"]):
        case = sample.but(dtype=dtype)
        for name in ("x", "weights", "bias"):
            arranged = ARRANGEMENTS[arrangement](getattr(case, name))
            assert_same_bits(convolve(case, **{name: arranged}), convolve(case), name)


@pytest.mark.parametrize("name", ["x", "weights", "bias"])
@pytest.mark.parametrize("wrap", WRAPPERS)
def test_array_likes(wrap, name):
    assert_same_bits(convolve(CASE, **{name: wrap(getattr(CASE, name))}), convolve(CASE))


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_plan_runs_array_likes(wrap):
    assert_same_bits(CASE.plan().run(wrap(CASE.x)), convolve(CASE))


def test_nested_lists():
    y = dwplan.depthwise_conv([[1, 2, 3], [4, 5, 6]], [[1, 0], [0, 1]], [0.5], layout="HW")
    assert_same_bits(y, np.array([[6.5, 8.5]]))


def test_memory_maps(tmp_path):
    np.save(tmp_path / "x.npy", CASE.x)
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    out = np.memmap(tmp_path / "y", np.float32, "w+", shape=CASE.expected.shape)
    assert convolve(CASE, x=x, out=out) is out
    assert_same_bits(np.asarray(out), convolve(CASE))


@pytest.mark.kernels
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@each_sample
def test_an_input_broadcast_along_any_axis(case, layout):
    case = case.but(layout=layout)
    for plan in every_plan(case):
        for axis in range(4):
            x = np.broadcast_to(case.x.take([0], axis), case.x.shape)
            assert_same_bits(plan.run(x), plan.run(x.copy()), (plan.name, axis))


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@each_sample
def test_writing_to_a_slice_leaves_the_rest_alone(case, layout, dtype):
    case = case.but(layout=layout, dtype=dtype)
    for plan in every_plan(case):
        larger = np.full([size + 20 for size in plan.output_shape], 77, plan.output_dtype)
        inside = tuple(slice(3, 3 + size) for size in plan.output_shape)
        assert_same_bits(plan.run(case.x, larger[inside]), plan.run(case.x), plan.name)
        larger[inside] = 77
        assert (larger == 77).all(), plan.name


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("shift", [0, 1, -1, 500, -500])
@pytest.mark.parametrize("n_threads", [1, 2])
def test_out_may_overlap_x(layout, shift, n_threads):
    case = CASE.but(layout=layout)
    buffer = np.zeros(case.x.size + 1000, np.float32)
    x, out = (buffer[at : at + case.x.size].reshape(case.x.shape) for at in (500, 500 + shift))
    x[...] = case.x
    assert_same_bits(case.plan().run(x, out, n_threads=n_threads), convolve(case))


def test_out_may_be_x_reversed():
    x = CASE.x.copy()
    assert_same_bits(CASE.plan().run(x, np.flip(x)), convolve(CASE))


def test_out_may_overlap_the_weights():
    case = depthwise((1, 3, 3, 8), padding=SAME_3X3)
    weights = case.weights.copy()
    assert_same_bits(
        convolve(case, weights=weights, out=weights.reshape(1, 3, 3, 8)), convolve(case)
    )


@each_sample
def test_arguments_are_left_unchanged(case):
    arrays = {name: getattr(case, name).copy() for name in ("x", "weights", "bias")}
    convolve(case, **arrays)
    for name, array in arrays.items():
        assert_same_bits(array, getattr(case, name))


def peak_bytes(function):
    function()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


WHOLE_TENSOR_RISKS = [
    {},
    {"layout": "NCHW"},
    {"dilation": (4, 4)},
    {"padding_mode": "reflect"},
    {"dtype": "float16"},
    {"dtype": "uint8", "activation": "relu"},
]


@pytest.mark.parametrize("arrangement", ["aligned", "sliced", "second axis last"])
@pytest.mark.parametrize("fields", WHOLE_TENSOR_RISKS, ids=str)
def test_a_run_copies_no_whole_tensor(fields, arrangement):
    case = depthwise((2, 200, 200, 32), padding=SAME_3X3, **fields)
    plan = case.plan(n_threads=1)
    x = ARRANGEMENTS[arrangement](case.x)
    out = ARRANGEMENTS[arrangement](plan.run(x))
    assert peak_bytes(lambda: plan.run(x, out)) < 2**20 + 2**14 < x.nbytes


def test_channel_ranges_of_one_array_serve_as_x_and_out():
    case = depthwise((1, 200, 200, 32), padding=SAME_3X3)
    both = np.concatenate([case.x, np.zeros_like(case.x)], axis=3)
    x, out, plan = both[..., :32], both[..., 32:], case.plan(n_threads=1)
    assert peak_bytes(lambda: plan.run(x, out)) < 2**20 + 2**14 < x.nbytes
    assert_same_bits(out, convolve(case))
