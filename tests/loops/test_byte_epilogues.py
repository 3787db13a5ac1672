"""Tables and residuals in an 8-bit layer's store have the bits of separate steps."""

import pickle

import numpy as np
import pytest
from cases import KINDS, Case, depthwise, random_case
from support import ARRANGEMENTS, SAME_3X3, assert_same_bits, check_windows, every_plan, poisoned

import dwplan
from dwplan.cpu.epilogues import byte_epilogue_of
from dwplan.spec.residual import Residual

pytestmark = pytest.mark.kernels

BYTES = ("uint8", "int8")


def random_bytes(rng, shape, dtype):
    return rng.integers(0, 256, shape, np.uint8).view(dtype)


def added(y, operand, pairs):
    real = dwplan.dequantize(y, *pairs[0]) + dwplan.dequantize(operand, *pairs[1])
    return dwplan.quantize(real, *pairs[2], y.dtype)


def check_epilogue(plan, x, seed):
    rng, y = np.random.default_rng(seed), plan.run(x)
    shape = [size if rng.random() < 0.9 else 1 for size in y.shape]
    arrange, place = (rng.choice([np.copy] * 12 + [*ARRANGEMENTS.values()]) for _ in range(2))
    operand = np.broadcast_to(arrange(random_bytes(rng, shape, rng.choice(BYTES))), y.shape)
    scales = rng.choice([0.25, 0.5, *rng.uniform(0.2, 0.6, 2).astype(np.float32)], 3).tolist()
    zeros = [int(random_bytes(rng, 1, z.dtype)[0]) for z in (y, operand, y)]
    clamp = np.iinfo(y.dtype).min + int(rng.integers(30)), np.iinfo(y.dtype).max - seed % 2
    residual = Residual(*zip(scales, zeros, strict=True), *clamp) if seed % 4 else None
    table, last = (random_bytes(rng, 256, y.dtype) if rng.random() < 0.6 else None for _ in "ab")
    expected = y if table is None else table[y.view(np.uint8)]
    expected = added(expected, operand, residual).clip(*clamp) if residual else expected
    expected = expected if last is None else last[expected.view(np.uint8)]
    out, epilogues = place(poisoned(y.shape, y.dtype)), (byte_epilogue_of(table, residual, last),)
    plan._executor.run(plan._packed, x, out, 1 + seed % 2, epilogues, operand)
    assert_same_bits(out, expected, plan.name)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("kind", KINDS)
def test_random_layers(kind, seed):
    case = random_case(seed, kind, dtype=BYTES[seed // 4 % 2], activation=(-4, 4))
    for plan in every_plan(case):
        check_epilogue(plan, case.x, seed)


@pytest.mark.parametrize("seed", range(4))
def test_sums_too_large_for_float32(seed):
    case = depthwise((1, 45, 46, 21), (40, 40), dtype=BYTES[seed % 2], activation=(-4, 4))
    for plan in every_plan(case):
        check_epilogue(plan, case.x, seed)


def block_of(dtype, layout="NHWC", size=70):
    shape, common = (2, size, size), {"dtype": dtype, "layout": layout, "activation": (-4, 4)}
    cases = [
        Case((*shape, 24), 96, 1, (1, 1), **common),
        depthwise((*shape, 96), padding=SAME_3X3, seed=1, **common),
        Case((*shape, 96), 24, 1, (1, 1), seed=2, **common),
    ]
    return cases, [case.plan() for case in cases]


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("dtype", BYTES)
def test_a_block_with_a_residual(dtype, layout):
    cases, plans = block_of(dtype, layout)
    y = x = cases[0].x
    for plan in plans:
        y = plan.run(y)
    pairs = cases[2].scales_and_zero_points[2], cases[0].scales_and_zero_points[0], (0.06, 50)
    expected = added(y, x, pairs)
    block = dwplan.fuse(plans, residual=True, sum_quantization=pairs[2])
    for each in block, pickle.loads(pickle.dumps(block)), block.with_input_shape(x.shape):
        assert_same_bits(each.run(x), expected)
    check_windows(block, x)
    in_place = x.copy()
    assert_same_bits(block.run(in_place, in_place), expected)


def test_refusals():
    plans, floats = block_of("uint8", size=4)[1], block_of("float32", size=4)[1]
    for layers, residual, pair, error, message in [
        (plans, True, None, ValueError, "needs sum_quantization"),
        (plans, False, (1.0, 0), ValueError, "needs residual=True"),
        (floats, True, (1.0, 0), ValueError, "quantized layers"),
        (plans, True, 0.5, TypeError, r"\(scale, zero_point\)"),
        (plans, True, (0.0, 0), ValueError, "sum scale must be finite and positive"),
        (plans, True, (1.0, -1), ValueError, "outside uint8"),
    ]:
        with pytest.raises(error, match=message):
            dwplan.fuse(layers, residual=residual, sum_quantization=pair)
