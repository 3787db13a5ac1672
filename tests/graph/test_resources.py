"""Memory and time grow no faster than the job needs, and Ctrl-C is prompt in every step."""

import sys

import numpy as np
import pytest
from onnx_models import Builder, load, onnx, parse
from support import linux_only, run_code

pytestmark = [linux_only, pytest.mark.resources]


def megabytes_to_run(model, shapes, folder, dtype="f"):
    """What loading and running the model add to the peak memory of a process."""
    onnx.save(model, folder / "m.onnx")
    return int(
        run_code(f"""
        import numpy as np, dwplan.onnx
        peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10
        before, model = peak(), dwplan.onnx.load({str(folder / "m.onnx")!r}, n_threads=1)
        for shape in {shapes}:
            model.run(np.ones(shape, {dtype!r}))
        print(peak() - before)
    """)
    )


SKIP_CONNECTION = parse(
    """(float[n, 3, h, w] x) => (float[n, 1, h, w] y)
    { p = Conv(x, a) q = Conv(p, b) c = Concat<axis = 1>(p, q) y = Conv(c, d) }""",
    a=np.ones((32, 3, 1, 1), "f"),
    b=np.ones((32, 32, 1, 1), "f"),
    d=np.ones((1, 64, 1, 1), "f"),
)


def test_memory_does_not_grow_with_the_batch(tmp_path):
    # The data take 64 MB, and one image's tensors 65.
    assert megabytes_to_run(SKIP_CONNECTION, [(16, 3, 512, 512)], tmp_path) < 200


def test_memory_does_not_grow_with_the_number_of_sizes(tmp_path):
    shapes = [(1, 3, 512, 512 + i) for i in range(8)]
    assert megabytes_to_run(SKIP_CONNECTION, shapes, tmp_path) < 160


def test_packed_weights_are_shared_whatever_size_came_first(tmp_path):
    net = Builder()
    model = net.model(net.conv("x", 512, 512, 3, strides=[2, 2], auto_pad="SAME_UPPER"))
    shapes = [(1, 512, 1 + i, 1 + 2 * i) for i in range(12)]
    assert megabytes_to_run(model, shapes, tmp_path) < 70  # the weights take 9


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_memory_does_not_grow_with_a_pooling_window(dtype, tmp_path):
    net = Builder((1, 1, "n"), dtype=dtype)
    model = net.model(net.AveragePool("x", kernel_shape=[100]))
    assert megabytes_to_run(model, [(1, 1, 1_000_000)], tmp_path, dtype) < (
        60 if dtype == "f" else 120
    )


def test_finding_shapes_allocates_no_tensor():
    net = Builder()
    y = net.Pad(net.Concat("x", net.Gather("x", [0, 0], axis=1), axis=1), [0, 0, 1, 1] * 2)
    assert "×3×1000002×1000002" in load(net.model(y)).describe((1, 1, 10**6, 10**6))


def test_a_huge_constant_is_left_to_the_run(tmp_path):
    net = Builder(("n",))
    ones = net.ConstantOfShape(
        [100_000, 100_000], value=onnx.numpy_helper.from_array(np.ones(1, "f"))
    )
    model = net.model(net.Add("x", net.Slice(ones, [0, 0], [2, 1])))
    assert megabytes_to_run(model, [(3,)], tmp_path) < 30
    np.testing.assert_array_equal(*load(model).run(np.float32([1, 2])).values(), [[2, 3]] * 2)


def test_a_shape_that_takes_too_much_work_is_refused():
    net = Builder(("n",))
    size = net.ReduceMean(net.Expand([1], [100_000, 100_000]), keepdims=0)
    with pytest.raises(ValueError, match=r"over 2\*\*27 elements"):
        load(net.model(net.Reshape("x", net.Unsqueeze(size, [0])))).run(np.ones(1, "f"))


def chain(net, count):
    y = "x"
    for _ in range(count):
        y = net.Add(y, net.Relu(net.conv(y, 2, 2)))
    return y


def fan(net, count):
    return net.Concat(*(net.MaxPool("x", kernel_shape=[1, 1]) for _ in range(count)), axis=1)


def nest(net, count):
    y = "x"
    for _ in range(count):
        y = net.Concat(y, net.Neg("x"), axis=1)
    return y


def spread(net, count):
    return net.Sum(*net.Split(net.Expand("x", [count, 1, 1, 1]), num_outputs=count, outputs=count))


@pytest.mark.parametrize("build", [chain, fan, nest, spread])
def test_loading_and_planning_are_linear_in_the_graph(build):
    def calls(count):
        net, made = Builder(), []
        proto = net.model(build(net, count))
        sys.setprofile(lambda *_: made.append(None))
        try:
            load(proto).run(np.ones((1, 2, 3, 3), "f"))
        finally:
            sys.setprofile(None)
        return len(made)

    assert calls(1200) < 4.4 * calls(300)


@pytest.mark.parametrize(
    ("node", "dtype", "shape"),
    [
        ("AveragePool('x', kernel_shape=[2_000_000])", "f", (1, 1, 4_000_000)),
        ("MaxPool('x', kernel_shape=[2_000_000])", "d", (1, 1, 4_000_000)),
        ("MatMul('x', 'x')", "i", (6000, 6000)),
        ("Conv('x', np.ones((64, 64, 10_000)))", "f", (1, 64, 1_000_000)),
    ],
)
def test_ctrl_c_ends_a_long_step(node, dtype, shape):
    """Each would take minutes, and `run_code` allows two."""
    run_code(f"""
        import signal
        import numpy as np, pytest
        from onnx_models import Builder, load

        net = Builder({shape}, dtype={dtype!r})
        model, x = load(net.model(net.{node})), np.ones({shape}, {dtype!r})
        model.describe()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            model.run(x)
    """)
