"""Run the compiled steps on arrays, in many layouts."""

import sys

import numpy as np
from support import assert_same_bits, guarded, poisoned

from dwplan.runtime.arena import Arenas
from dwplan.runtime.program import Context, Program
from dwplan.spec.slots import Slot

FLOATS = (np.float32, np.float32, np.float16)


def run(plan, inputs, y, n_threads=1):
    """`plan` takes the slots of the inputs and of y."""
    steps = plan(*map(Slot.of, (*inputs, y)))
    # However small the steps are, threads are to share them.
    steps = [step._replace(cycles=max(step.cycles, 1e6)) for step in steps]
    Program(steps, [], []).run([], Context(n_threads, Arenas()))
    return y


def scattered(rng, values):
    """A copy in a random order of axes, with or without gaps, beside a page that faults.

    Returns it and the array that it is a view of, whose gaps are poisoned.
    """
    order = rng.permutation(values.ndim) if rng.random() < 0.6 else np.arange(values.ndim)
    shape, picks = [], []
    for size in np.take(values.shape, order):
        step, spare = [(1, 0), (1, 3), (2, 0), (-1, 0)][rng.choice(4, p=[0.8, 0.1, 0.05, 0.05])]
        shape.append(size * abs(step) + spare)
        picks.append(slice(spare, None, step) if step > 0 else slice(None, None, step))
    whole = poisoned(shape, values.dtype)
    if sys.platform == "linux":
        whole = guarded(whole, rng.choice(["start", "end"]))
    view = whole[(*picks, ...)].transpose(np.argsort(order))
    view[...] = values
    return view, whole


def result_in_any_layout(rng, plan, inputs, shape, dtype, layouts=4):
    """The result, once other strides and two threads have given the same bits."""
    expected = run(plan, inputs, poisoned(shape, dtype))
    for number in range(layouts):
        y, whole = scattered(rng, poisoned(shape, dtype))
        run(plan, [scattered(rng, x)[0] for x in inputs], y, 1 + number % 2)
        poison = poisoned((), dtype)
        assert_same_bits(*(np.where(np.isnan(z), poison, z) for z in (y, expected)))
        y[...] = poison
        assert_same_bits(whole, poisoned(whole.shape, dtype))  # no gap in y was written
    return expected


def random_floats(rng, shape):
    return rng.standard_normal(shape).astype(rng.choice(FLOATS))


def assert_close(actual, exact, tolerance=2e-6):
    """Within the tolerance, relative or absolute, and one rounding to the actual type."""
    rounding = np.finfo(actual.dtype).eps / 2
    np.testing.assert_allclose(actual, exact, rtol=tolerance + rounding, atol=tolerance)
