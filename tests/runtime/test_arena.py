"""Slots mean what NumPy's views do, and tensors that are alive together never share memory."""

import itertools
import random

import numpy as np
import pytest

from dwplan.runtime.arena import place_buffers
from dwplan.runtime.steps import NumpyStep
from dwplan.spec.slots import Slot

BYTE = np.dtype(np.uint8)


def elements(slot):
    return np.ndarray(slot.shape, slot.dtype, slot.buffer, slot.offset, slot.strides)


def factorisations(count, parts):
    if parts == 1:
        return [(count,)]
    sizes = [size for size in range(1, count + 1) if count % size == 0]
    return [(size, *rest) for size in sizes for rest in factorisations(count // size, parts - 1)]


@pytest.mark.parametrize("part", [slice(None), slice(1, 3), slice(None, None, -2)], ids=str)
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_a_reshape_copies_only_where_numpy_does(order, part):
    whole = np.arange(4 * 4 * 6).reshape(4, 4, 6)
    view, slot = whole.transpose(order)[:, part], Slot.of(whole).transpose(order).sliced(1, part)
    for shape in (*factorisations(view.size, 1), *factorisations(view.size, 3)):
        expected, reshaped = view.reshape(shape), slot.reshaped(shape)
        assert (reshaped is not None) == np.shares_memory(expected, whole), shape
        if reshaped is not None:
            np.testing.assert_array_equal(elements(reshaped), expected)


@pytest.mark.parametrize("seed", range(20))
def test_live_buffers_do_not_overlap(seed):
    choose = random.Random(seed)
    slots = [Slot.new((choose.choice([1, 64, 100, 5000]),), BYTE) for _ in range(60)]
    steps = [
        NumpyStep(print, (slot, *choose.choices(slots[max(i - 8, 0) : i + 1], k=2)))
        for i, slot in enumerate(slots)
    ]
    size = place_buffers(steps, ())
    for i, slot in enumerate(slots):
        start, end = slot.buffer.start, slot.buffer.start + slot.buffer.size
        assert start % 64 == 0 and end <= size
        last = max(j for j, step in enumerate(steps) if slot in step.operands)
        for other in slots[i + 1 : last + 1]:
            assert other.buffer.start >= end or other.buffer.start + other.buffer.size <= start


def test_a_chain_needs_room_for_two_tensors():
    slots = [Slot.new((640,), BYTE) for _ in range(9)]
    assert place_buffers([NumpyStep(print, pair) for pair in itertools.pairwise(slots)], ()) == 1280
