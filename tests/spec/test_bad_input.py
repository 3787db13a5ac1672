"""Seeded wrong shapes, types and values for every public function: a result, or a plain refusal."""

import inspect
import random

import numpy as np
import pytest
from cases import KINDS, random_case

import dwplan

# Nothing here is both large and valid, so that calls which succeed are cheap.
WRONG = [
    *(None, True, ..., object(), len, int, {}, {1}, {"a": 1}, b"ab", 1j, range(2), iter([1])),
    *(0, 1, 2, 3, -1, 7, 2**31, 2**63, -(2**63), 10**30, np.int8(-3), np.uint64(2)),
    *(0.5, 2.0, float("nan"), float("inf"), np.float32(1)),
    *(
        "",
        "same",
        "causal",
        "NCHW",
        "HW",
        "NCL",
        "OIHW",
        "relu",
        "reflect",
        "rows",
        "float16",
        "\0",
    ),
    *((), [], (1,), (0, 0), (2, 3), (1, 2, 3), (1, 9, 9, 4), (-1, 2), (1.5, 2), (None, None)),
    *(((1, 2), (3, 4)), ((1,), (2,)), [[1, 2], [3]], [[[]]], ("a", "b"), (2**63, 1), (0, 10**400)),
    *(
        np.ones(shape)
        for shape in [(), (0,), (1,), (2,), (3, 3), (1, 3, 3), (3, 3, 0, 4), (1,) * 5]
    ),
    *(np.ones((2, 2, 2, 2), kind) for kind in ["?", "i1", ">u2", "g", "c8", "O", "U1", "m8[s]"]),
    np.zeros(2, [("a", "f4")]),
    np.ma.masked_all((2, 2)),
    np.dtype("f2"),
    dwplan.Quantization((1.0, 0), (1.0, 0), None),
]


def good_calls(seed):
    """Each public function, with arguments that it accepts."""
    case = random_case(seed, KINDS[seed % len(KINDS)], padding_mode="zeros")
    plan, options = case.plan(), case.options
    layer = {"weights": case.weights, "bias": case.bias, **options}
    small = {"weights": np.ones((2, 2, 2, 2))}
    out = plan.run(case.x)
    return {
        "conv": (dwplan.conv, {"x": case.x, **layer}),
        "depthwise_conv": (dwplan.depthwise_conv, {"x": np.ones((2, 5, 5, 2)), **small}),
        "plan_conv": (
            dwplan.plan_conv,
            {"input_shape": case.x.shape, "dtype": case.dtype, **layer},
        ),
        "plan_depthwise_conv": (dwplan.plan_depthwise_conv, {"input_shape": (2, 5, 5, 2), **small}),
        "validate": (
            dwplan.validate,
            {"input_shape": case.x.shape, "weights_shape": case.weights.shape, **options},
        ),
        "run": (plan.run, {"x": case.x, "out": out}),
        "run_window": (plan.run_window, {"x": case.x, "out": out, "thread_id": 0}),
        "with_weights": (plan.with_weights, {"weights": case.weights}),
        "with_input_shape": (plan.with_input_shape, {"shape": case.x.shape}),
        "fuse": (dwplan.fuse, {"plans": [plan]}),
        "im2col": (dwplan.im2col, {"x": np.ones((2, 5, 5, 2), case.dtype), "kernel_size": 2}),
        "indirection_table": (
            dwplan.indirection_table,
            {"input_shape": (2, 5, 5, 2), "kernel_size": 2},
        ),
        "reduced_view": (
            dwplan.reduced_view,
            dict.fromkeys(inspect.signature(dwplan.reduced_view).parameters, 2) | {"phase": 1},
        ),
        "Quantization": (dwplan.Quantization, {"input": (1.0, 0), "weights": (1.0, 0)}),
        "quantize": (
            dwplan.quantize,
            {"x": [0.5, 2], "scale": 0.5, "zero_point": 1, "dtype": "u1"},
        ),
        "dequantize": (dwplan.dequantize, {"q": np.uint8([1, 2]), "scale": 0.5, "zero_point": 1}),
    }


@pytest.mark.filterwarnings("ignore:Data type alias:DeprecationWarning")
@pytest.mark.parametrize("name", good_calls(0))
def test_never_anything_but_value_error_or_type_error(name):
    for seed in range(4):
        function, good = good_calls(seed)[name]
        function(**good)
        rng = random.Random(seed)
        parameters = [*inspect.signature(function).parameters]
        singles = [{parameter: value} for parameter in parameters for value in WRONG]
        mixtures = [{rng.choice(parameters): rng.choice(WRONG) for _ in "ab"} for _ in range(150)]
        for wrong in (singles if seed < 2 else []) + mixtures:
            try:
                result = function(**good | wrong)
                if isinstance(result, dwplan.Plan):
                    result.describe()
                    result.run(np.ones(result.input_shape, result.dtype))
            except (ValueError, TypeError) as refusal:
                assert name != "validate", wrong
                assert str(refusal), wrong
            except Exception as error:
                pytest.fail(f"{name} with {wrong!r} raised {error!r}")
