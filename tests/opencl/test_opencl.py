"""device="opencl", on whichever device it picks. Each new shape costs a build, so cases are few;
`-m slow` adds many more."""

import pickle
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
from cases import (
    ACTIVATIONS,
    FLOAT_TYPES,
    KINDS,
    LAYOUTS,
    PADDING_MODES,
    QUANTIZED_TYPES,
    Case,
    depthwise,
    listed_case,
    random_case,
    to_layout,
    workload,
)
from support import (
    ARRANGEMENTS,
    SAME_3X3,
    SAMPLES,
    assert_same_bits,
    linux_only,
    poisoned,
    run_code,
)

import dwplan

cl = pytest.importorskip("pyopencl")
cl_array = pytest.importorskip("pyopencl.array")
cl_tools = pytest.importorskip("pyopencl.tools")
opencl = pytest.importorskip("dwplan.opencl")

TYPES = (*FLOAT_TYPES, *QUANTIZED_TYPES)
SQUARE = depthwise((3, 9, 9, 32), padding=((2, 2), (2, 2)), dilation=(2, 2))
DENSE = Case((3, 6, 7, 8), 12, 1, padding=SAME_3X3)
both_strategies = pytest.mark.parametrize("case", [SQUARE, DENSE], ids=["direct", "indirect"])


def slow(values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


@pytest.fixture(autouse=True, scope="module")
def queue():
    try:
        cl.get_platforms()
    except cl.Error:
        pytest.skip("needs an OpenCL platform")
    return opencl.default_queue()


def planned(case, **options):
    if case.dtype == "float64" and not opencl.default_queue().device.double_fp_config:
        pytest.skip("the device has no float64")
    return case.plan(device="opencl", **options)


def check_on_device(case, **options):
    """Run between poisoned margins, which show a write outside `out` or a read outside `x`."""
    plan, queue, margin = planned(case, **options), opencl.default_queue(), 64
    x = np.concatenate([poisoned(margin, case.dtype), case.x.ravel(), poisoned(margin, case.dtype)])
    before = poisoned(case.expected.size + 2 * margin, plan.output_dtype)
    device_x, device_y = cl_array.to_device(queue, x), cl_array.to_device(queue, before)
    plan.run(
        device_x[margin:-margin].reshape(case.x.shape),
        device_y[margin:-margin].reshape(case.expected.shape),
    )
    y = device_y.get()
    case.check(y[margin:-margin].reshape(case.expected.shape))
    assert_same_bits(np.r_[y[:margin], y[-margin:]], before[: 2 * margin], case)


# Results


@pytest.mark.parametrize("seed", [*range(21), *slow(range(21, 420))])
def test_random_depthwise_layers(seed):
    check_on_device(random_case(seed, layout=LAYOUTS[seed % 7], dtype=TYPES[seed % 5]))


@pytest.mark.parametrize("seed", [*range(5), *slow(range(5, 120))])
def test_random_dense_and_grouped_layers(seed):
    layout = ("NHWC", "NCHW", "NLC")[seed % 3]
    case = random_case(seed, KINDS[1 + seed % 4], layout=layout, dtype=TYPES[seed % 5])
    check_on_device(case, strategy="indirect")


@pytest.mark.parametrize("seed", [*range(10), *slow(range(10, 300))])
def test_tiles_that_the_cost_model_passed_over(seed, monkeypatch):
    def any_tile(problem):
        rng = random.Random(seed)
        tile = rng.choice(list(opencl.item_tile.candidates(problem)))
        return tile._replace(chunk=rng.choice((tile.chunk, rng.randint(1, tile.chunk))))

    monkeypatch.setattr("dwplan.opencl.depthwise.choose_item_tile", any_tile)
    check_on_device(random_case(1000 + seed))


@pytest.mark.parametrize("mode", PADDING_MODES[1:])
def test_padding_modes(mode):
    most = 4 if mode in ("reflect", "circular") else 13  # past a whole reflection, where allowed
    check_on_device(depthwise((2, 5, 6, 4), padding=((most, 1), (2, most)), padding_mode=mode))


def test_the_table_holds_the_padding_mode():
    check_on_device(DENSE.but(padding_mode="reflect", dilation=(2, 1), dtype="float16"))


@pytest.mark.parametrize(
    "case",
    [
        depthwise((1, 1, 1, 16), dilation=(2, 2), padding=((3, 3), (3, 3))),
        depthwise((1, 33, 33, 16), dilation=(18, 18), padding=((18, 18), (18, 18))),
        depthwise((1, 1, 150, 16), (1, 211), padding=((0, 0), (105, 105)), layout="NLC"),
        depthwise((1, 40, 3, 16), (37, 1), padding=((18, 18), (0, 0))),
        depthwise((1, 1, 5000, 2), (1, 3), stride=(1, 2000), layout="NCL"),
        depthwise((1, 3, 3, 2), dilation=(2**26, 2**26), padding=((2**26, 2**26),) * 2),
    ],
    ids=["views without input", "tiny views", "wide", "tall", "long stride", "huge dilation"],
)
def test_far_corners_of_the_geometry(case):
    if case.dilation[0] < 100:
        check_on_device(case)
    else:  # too much padding for the reference: only the middle tap meets the image
        np.testing.assert_allclose(
            planned(case).run(case.x), case.x * case.hwio[1, 1] + case.bias, atol=1e-6
        )


@pytest.mark.parametrize(
    "entry", slow(workload("edge_cases.json")), ids=lambda entry: entry["name"]
)
def test_shapes_that_other_libraries_got_wrong(entry):
    case = listed_case(entry)
    if not 0 < np.prod(case.shape) <= 2**23:
        pytest.skip("empty, or too large for the reference")
    check_on_device(case)


@pytest.mark.parametrize("activation", ACTIVATIONS[2:], ids=str)
def test_activations_are_right_and_pass_nan_on(activation):
    case = depthwise((1, 4, 5, 6), (2, 2), activation=activation)
    plan = planned(case)
    case.check(plan.run(case.x))
    assert np.isnan(plan.run(np.full_like(case.x, np.nan))).all()


@pytest.mark.parametrize("case", [SQUARE, SAMPLES["grouped"]], ids=["direct", "indirect"])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_nan_and_infinity_reach_only_their_own_windows(case, poison):
    marked = np.zeros(case.shape, bool)
    marked.flat[[0, marked.size // 3, -1]] = True
    reached = reference.conv(marked, np.ones(case.hwio.shape), **case.geometry) > 0
    plan = planned(case)
    y = plan.run(np.where(marked, np.float32(poison), case.x))
    assert_same_bits(y[~reached], plan.run(case.x)[~reached])
    assert not np.isfinite(y[reached]).any()


def test_quantized_ties_round_to_even_and_extremes_saturate():
    x = np.arange(-128, 128, dtype=np.int8).reshape(1, 16, 16, 1)
    weights = np.array([1, -128, 127], np.int8).reshape(1, 1, 1, 3)
    parameters = (1.0, 0), (0.5, 0), (1.0, 3)
    y = dwplan.conv(x, weights, quantization=dwplan.Quantization(*parameters), device="opencl")
    assert_same_bits(y, reference.quantized_conv(x, weights, None, *parameters))


def test_a_photo_takes_float_weights():
    photo = np.random.default_rng(0).integers(0, 256, (9, 11, 3), np.uint8)
    weights = np.ones((3, 3, 3), np.float32)
    y = dwplan.depthwise_conv(photo, weights, layout="HWC", device="opencl")
    expected = reference.conv(photo[None], weights[:, :, None], groups=3)[0]
    assert_same_bits(y, expected.astype(np.float32))


@both_strategies
def test_bits_do_not_depend_on_the_batch(case):
    plan = planned(case)
    one_by_one = np.concatenate([plan.run(image[None]) for image in case.x])
    assert_same_bits(one_by_one, plan.run(case.x))
    assert plan.run(case.x[:0]).shape == (0, *case.expected.shape[1:])


# Arrays


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_numpy_arrays_may_lie_anyhow(arrangement):
    plan, arrange = planned(SQUARE), ARRANGEMENTS[arrangement]
    out = arrange(poisoned(SQUARE.expected.shape, "float32"))
    assert plan.run(arrange(SQUARE.x), out) is out
    assert_same_bits(out, plan.run(SQUARE.x))


def test_device_arrays_chain_without_transfers(queue, monkeypatch):
    plan = planned(SQUARE)
    pool = cl_tools.MemoryPool(cl_tools.ImmediateAllocator(queue))
    x = cl_array.to_device(queue, SQUARE.x, allocator=pool)
    with monkeypatch.context() as patch:
        patch.delattr(cl, "enqueue_copy")
        patch.delattr("dwplan.opencl.arrays.upload")
        y = plan.run(plan.run(x))
    assert isinstance(y, cl_array.Array) and y.allocator is pool
    assert_same_bits(y.get(), plan.run(plan.run(SQUARE.x)))


def test_one_call_functions_take_device_arrays(queue):
    x = cl_array.to_device(queue, SQUARE.x)
    y = dwplan.conv(x, SQUARE.weights, SQUARE.bias, **SQUARE.options, device="opencl")
    SQUARE.check(y.get())


def test_x_and_out_may_be_on_different_sides(queue):
    plan, shape = planned(SQUARE), SQUARE.expected.shape
    SQUARE.check(plan.run(cl_array.to_device(queue, SQUARE.x), poisoned(shape, "float32")))
    SQUARE.check(plan.run(SQUARE.x, cl_array.empty(queue, shape, np.float32)).get())
    assert plan.run(cl_array.empty(queue, (0, *shape[1:]), np.float32)).shape == (0, *shape[1:])


@both_strategies
def test_slices_of_device_arrays_are_used_in_place(queue, case):
    plan = planned(case)
    expected = plan.run(case.x)
    wide_x = np.pad(case.x[:, ::-1], [(0, 0), (0, 0), (1, 2), (1, 2)], constant_values=np.nan)
    wide_y = np.pad(expected, [(0, 0), (0, 0), (0, 0), (3, 2)], constant_values=7)
    device_y = cl_array.to_device(queue, np.full_like(wide_y, 7))
    plan.run(cl_array.to_device(queue, wide_x)[:, ::-1, 1:-2, 1:-2], device_y[..., 3:-2])
    assert_same_bits(device_y.get(), wide_y)


def test_out_may_overlap_x(queue):
    plan = planned(SQUARE)
    expected = plan.run(SQUARE.x)
    for _ in range(2):  # the second run finds its launch remembered
        x = cl_array.to_device(queue, SQUARE.x)
        assert_same_bits(plan.run(x, x).get(), expected)

    whole = cl_array.to_device(queue, np.concatenate([SQUARE.x, SQUARE.x]))
    part = whole.base_data.get_sub_region(4096, SQUARE.x.nbytes)
    out = cl_array.Array(queue, expected.shape, np.float32, data=part)
    assert_same_bits(plan.run(whole[:3], out).get(), expected)


def test_a_device_array_on_the_cpu_path_names_the_option(queue):
    x = cl_array.to_device(queue, np.ones((1, 4, 4, 2), np.float32))
    with pytest.raises(TypeError, match="device='opencl'"):
        dwplan.depthwise_conv(x, np.ones((3, 3, 2), np.float32))


def test_a_buffer_around_host_memory_need_not_be_aligned(queue):
    case = SQUARE.but(dtype="float16")
    host = ARRANGEMENTS["one element off"](case.x)
    buffer = cl.Buffer(queue.context, cl.mem_flags.USE_HOST_PTR, hostbuf=host)
    case.check(planned(case).run(cl_array.Array(queue, host.shape, host.dtype, data=buffer)).get())


def test_arrays_may_come_from_the_callers_own_context(queue):
    own = cl.CommandQueue(cl.Context([queue.device]))
    plan, x = planned(SQUARE), cl_array.to_device(own, SQUARE.x)
    y = plan.run(x)
    assert y.queue is own
    SQUARE.check(y.get())
    with pytest.raises(ValueError, match="different OpenCL contexts"):
        plan.run(x, cl_array.empty(queue, y.shape, y.dtype))


def test_a_run_waits_for_work_on_another_queue(queue):
    plan, other = planned(SQUARE), cl.CommandQueue(queue.context)
    x, gate = (
        cl_array.to_device(queue, poisoned(SQUARE.shape, "float32")),
        cl.UserEvent(queue.context),
    )
    source = cl_array.to_device(queue, SQUARE.x)
    x.add_event(cl.enqueue_copy(other, x.data, source.data, wait_for=[gate]))
    other.flush()
    try:
        y = plan.run(x)
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    SQUARE.check(y.get())


def test_a_write_waits_for_an_earlier_read_on_another_queue(queue):
    plan, other = planned(SQUARE), cl.CommandQueue(queue.context)
    x, zeros = (cl_array.to_device(queue, values) for values in (SQUARE.x, 0 * SQUARE.x))
    y, gate = plan.run(x), cl.UserEvent(queue.context)
    plan.run(zeros.with_queue(other)).finish()
    y.add_event(gate)
    try:
        plan.run(x, y)  # reads x once the gate opens
        written = plan.run(zeros.with_queue(other), x).events[-1]
        other.flush()
        time.sleep(0.2)
        assert written.command_execution_status != cl.command_execution_status.COMPLETE
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    SQUARE.check(y.get())


def test_an_input_that_is_read_many_times_keeps_one_event(queue):
    plan, x = planned(SQUARE), cl_array.to_device(queue, SQUARE.x)
    for _ in range(20):
        plan.run(x)
    assert len(x.events) == 1


# Work groups


def test_a_device_with_small_work_groups(queue):
    if "Portable" not in queue.device.platform.name:
        pytest.skip("needs PoCL, whose limit can be set")
    code = """
        import dwplan
        from cases import Case, depthwise
        from support import assert_same_bits

        for case in depthwise((1, 5, 5, 4)), Case((1, 8, 8, 8), 128, 1):
            plan = case.plan(device="opencl")
            case.check(plan.run(case.x))
            assert "work groups of 64 items" in plan.describe()
        assert_same_bits(dwplan.im2col(case.x, 3, device="opencl"), dwplan.im2col(case.x, 3))
    """
    run_code(code, POCL_MAX_WORK_GROUP_SIZE="64")


@pytest.mark.parametrize(
    ("case", "limit"), [(SQUARE, 48), (DENSE, 3), pytest.param(DENSE, 1, marks=pytest.mark.slow)]
)
def test_a_kernel_that_allows_fewer_items_than_its_device(case, limit, monkeypatch):
    expected, sizes, enqueue = planned(case).run(case.x), [], cl.enqueue_nd_range_kernel

    def noting_the_size(queue, kernel, items, group, *rest):
        sizes.extend(group)
        return enqueue(queue, kernel, items, group, *rest)

    monkeypatch.setattr("dwplan.opencl.program._kernel_limit", lambda kernel, context: limit)
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", noting_the_size)
    assert_same_bits(planned(case).run(case.x), expected)
    assert max(sizes) <= limit


# Plans


@both_strategies
def test_one_plan_runs_on_many_threads(queue, case):
    plan = planned(case)
    inputs = [case.x * scale for scale in range(1, 9)]
    expected = [plan.run(x) for x in inputs]

    def work(index):
        x = cl_array.to_device(queue, inputs[index])
        y = plan.run(x)
        for _ in range(20):
            assert_same_bits(plan.run(x, y).get(), expected[index])
            assert_same_bits(plan.run(inputs[index]), expected[index])

    with ThreadPoolExecutor(len(inputs)) as threads:
        list(threads.map(work, range(len(inputs))))


@both_strategies
def test_another_image_size_shares_the_uploaded_weights(case, monkeypatch):
    plan, larger = planned(case), case.but(shape=(1, 11, 5, case.shape[3]))
    with monkeypatch.context() as patch:
        patch.delattr("dwplan.opencl.arrays.upload")
        resized = plan.with_input_shape(larger.x.shape)
    larger.check(resized.run(larger.x))
    case.check(plan.run(case.x))


def test_a_plan_owns_its_weights_and_pickles():
    weights, bias = SQUARE.weights.copy(), SQUARE.bias.copy()
    plan = dwplan.plan_conv(SQUARE.shape, weights, bias, **SQUARE.options, device="opencl")
    weights[...], bias[...] = np.nan, np.nan
    SQUARE.check(plan.run(SQUARE.x))
    SQUARE.check(pickle.loads(pickle.dumps(plan)).run(SQUARE.x))


def test_describe_names_the_device_the_work_groups_and_the_tiles(queue):
    for case, name in ((SQUARE, "direct"), (DENSE, "indirect")):
        plan = planned(case)
        assert plan.name == name
        for fact in (queue.device.name.strip(), "work groups", "per item"):
            assert fact in plan.describe()


# Building blocks


@pytest.mark.parametrize("seed", [*range(4), *slow(range(4, 40))])
def test_the_table_equals_the_cpus(seed):
    case, tile = random_case(seed, "dense", layout="NHWC"), (1, 4, 7, 500)[seed % 4]
    geometry = {name: getattr(case, name) for name in ("stride", "dilation", "padding")}
    table = dwplan.indirection_table(
        case.shape, case.kernel, **geometry, tile=tile, device="opencl"
    )
    assert_same_bits(
        table, dwplan.indirection_table(case.shape, case.kernel, **geometry, tile=tile)
    )
    assert_same_bits(
        table, reference.indirection_table(case.shape, case.kernel, **geometry, tile=tile)
    )


@pytest.mark.parametrize("seed", [*range(7), *slow(range(7, 56))])
def test_im2col_equals_the_cpus(queue, seed):
    dtype = ("int8", "float16", "float32", "float64", "int16", "complex64")[seed % 6]
    case = random_case(seed, "dense", layout=LAYOUTS[seed % 7], dtype="int8", padding_mode="zeros")
    x = to_layout(case.nhwc.astype(dtype), case.layout)
    kernel = case.kernel[1:] if "L" in case.layout else case.kernel
    options = {name: case.options[name] for name in ("layout", "stride", "dilation", "padding")}
    options |= {"pad_value": -3, "bias_column": (None, 16)[seed % 2]}
    expected = dwplan.im2col(x, kernel, **options)
    assert_same_bits(dwplan.im2col(x, kernel, **options, device="opencl"), expected, case)
    on_device = dwplan.im2col(cl_array.to_device(queue, x), kernel, **options, device="opencl")
    assert_same_bits(on_device.get(), expected, case)


def test_building_blocks_take_an_empty_batch():
    assert dwplan.indirection_table((0, 4, 4, 1), 3, device="opencl").shape == (0, 4, 9, 1)
    assert dwplan.im2col(np.zeros((0, 4, 4, 2)), 3, device="opencl").shape == (0, 4, 18)


# Refusals


def test_wrong_device_arrays_are_refused_even_after_a_good_run(queue):
    plan, x = planned(SQUARE), cl_array.to_device(queue, SQUARE.x)
    y = plan.run(x)
    with pytest.raises(ValueError, match="shape"):
        plan.run(x[:, 1:], y)
    with pytest.raises(ValueError, match="shape"):
        plan.run(x, y[1:])
    with pytest.raises(TypeError, match="int32"):
        plan.run(x.view(np.int32), y)
    with pytest.raises(ValueError, match="with_queue"):
        plan.run(x.with_queue(None), y)
    with pytest.raises(ValueError, match="aligned"):
        plan.run(cl_array.Array(queue, (1, *x.shape[1:]), x.dtype, data=x.data, offset=2))


@pytest.mark.parametrize(("axis", "step"), [(0, 0), (2, 0), (0, 4), (1, -4)])
def test_a_device_out_that_overlaps_itself_is_refused(queue, axis, step):
    def overlapping(like):
        strides = (*like.strides[:axis], step, *like.strides[axis + 1 :])
        memory = cl_array.zeros(queue, like.size + 256, like.dtype)
        return cl_array.Array(
            queue, like.shape, like.dtype, data=memory.data, offset=1024, strides=strides
        )

    plan, x = planned(SQUARE), cl_array.to_device(queue, SQUARE.x)
    with pytest.raises(ValueError, match="may share memory"):
        plan.run(x, overlapping(plan.run(x)))
    with pytest.raises(ValueError, match="may share memory"):
        dwplan.im2col(x, 3, out=overlapping(dwplan.im2col(SQUARE.x, 3)), device="opencl")


@pytest.mark.parametrize("fault", ["short buffer", "offset", "before the start"])
def test_a_device_array_that_reaches_past_its_buffer_is_refused(queue, fault):
    plan, x = planned(SQUARE), cl_array.to_device(queue, SQUARE.x)
    y = plan.run(x)
    where = {
        "short buffer": {"data": cl_array.empty(queue, x.size - 1, x.dtype).data},
        "offset": {"data": x.data, "offset": 4},
        "before the start": {"data": x.data, "strides": (-x.strides[0], *x.strides[1:])},
    }
    wrong = cl_array.Array(queue, x.shape, x.dtype, **where[fault])
    with pytest.raises(ValueError, match="x reaches past its buffer"):
        plan.run(wrong, y)
    with pytest.raises(ValueError, match="out reaches past its buffer"):
        plan.run(x, wrong)
    with pytest.raises(ValueError, match="x reaches past its buffer"):
        dwplan.im2col(wrong, 3, device="opencl")


def test_a_read_only_device_out_is_refused(queue):
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_ONLY, SQUARE.x.nbytes)
    out = cl_array.Array(queue, SQUARE.expected.shape, np.float32, data=buffer)
    with pytest.raises(ValueError, match="read-only"):
        planned(SQUARE).run(SQUARE.x, out)


def test_an_out_that_is_not_an_array_is_refused():
    with pytest.raises(TypeError, match="out"):
        planned(SQUARE.but(dtype="float64")).run(SQUARE.x.astype(float), SQUARE.expected.tolist())


@pytest.mark.parametrize(
    ("shape", "options", "reason"),
    [
        ((1, 8, 8, 4), {"strategy": "direct"}, "one input channel per group"),
        ((1, 8, 8, 4), {"strategy": "winograd"}, "winograd"),
        ((1, 8, 8, 4), {"padding": 2**28, "stride": 2**27}, "2**28"),
        ((1, 2**15, 2**15, 4), {}, "2**31"),
    ],
)
def test_unsupported_layers_are_refused_with_the_reason(shape, options, reason):
    weights = np.ones((3, 3, 4, 2), np.float32)
    status = dwplan.validate(shape, weights.shape, device="opencl", **options)
    assert not status and reason in status.reason
    with pytest.raises(ValueError) as refusal:
        dwplan.plan_conv(shape, weights, device="opencl", **options)
    assert reason in str(refusal.value)


def test_a_batch_larger_than_the_device_is_refused():
    endless = np.broadcast_to(SQUARE.x[:1], (2**30, *SQUARE.shape[1:]))
    with pytest.raises(MemoryError, match="smaller batch"):
        planned(SQUARE).run(endless)


def test_a_full_device_is_reported(queue, monkeypatch):
    def full(*arguments):
        raise cl.MemoryError("MEM_OBJECT_ALLOCATION_FAILURE")

    plan, x = planned(SQUARE), cl_array.to_device(queue, SQUARE.x)
    y = plan.run(x)
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", full)
    for operands in ((SQUARE.x,), (x, y)):
        with pytest.raises(MemoryError, match="too little free memory"):
            plan.run(*operands)


ONE_CALL = """
    import dwplan
    try:
        dwplan.conv([[[[1.0]]]], [[[[1.0]]]], device="opencl")
    except RuntimeError as error:
        print(error)
"""


def test_no_platform_is_an_error():
    hide = """
    import pyopencl
    def no_platforms():
        raise pyopencl.LogicError("PLATFORM_NOT_FOUND_KHR")
    pyopencl.get_platforms = no_platforms
    """
    assert "found no OpenCL device" in run_code(hide.rstrip() + ONE_CALL, PYOPENCL_CTX="")


def test_pyopencl_ctx_chooses_the_device(queue):
    assert "PYOPENCL_CTX='no such card'" in run_code(ONE_CALL, PYOPENCL_CTX="no such card")
    code = "import dwplan.opencl; print(dwplan.opencl.default_queue().device.name)"
    assert run_code(code, PYOPENCL_CTX="0:0").strip() == (
        cl.get_platforms()[0].get_devices()[0].name.strip()
    )


USE_PYOPENCL = "queue = cl.CommandQueue(cl.create_some_context(interactive=False))"


@linux_only
@pytest.mark.parametrize(
    ("in_parent", "in_child", "outcome"),
    [
        ("import dwplan.opencl; dwplan.opencl.default_queue()", "pass", "'spawn'"),
        (USE_PYOPENCL, "pass", "'spawn'"),
        (f"import dwplan; {USE_PYOPENCL}", "pass", "'spawn'"),
        ("import dwplan.opencl", "pass", "6.0"),
        ("pass", USE_PYOPENCL, "6.0"),
    ],
    ids=["dwplan", "pyopencl alone", "pyopencl", "only imported", "first used in the child"],
)
def test_a_forked_child_runs_or_is_told_to_spawn(in_parent, in_child, outcome):
    code = f"""
        import os, signal
        import pyopencl as cl
        {in_parent}
        if os.fork() == 0:
            signal.alarm(100)  # a hang must not outlive the test
            {in_child}
            import dwplan
            try:
                print(dwplan.conv([[[[2.0]]]], [[[[3.0]]]], device="opencl").item(), flush=True)
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert outcome in run_code(code)
