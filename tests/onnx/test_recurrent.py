"""GRU and LSTM against ONNX Runtime."""

import pickle

import numpy as np
import pytest
from onnx_models import Builder, assert_close, load, random

from dwplan.graph.ops.recurrent import MOST_UNROLLED

runtime = pytest.importorskip("onnxruntime")

CELLS = [("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {})]


def recurrent(cell, direction, batch, units, is_bare=False, dtype=np.float32, layout=0):
    (name, attributes), net = cell, Builder(["t", "n", 7], dtype=dtype)
    gates, states = (3, 1) if name == "GRU" else (4, 2)
    count, rows = 1 + (direction == "bidirectional"), gates * units
    terms = [net.values(count, rows, 7) / 3, net.values(count, rows, units) / units]
    if not is_bare:
        firsts = random(states, count, batch, units, dtype=np.float64)
        terms += [net.values(count, 2 * rows), "", *(firsts.swapaxes(1, 2) if layout else firsts)]
    attributes = attributes | {"hidden_size": units, "direction": direction, "layout": layout}
    return net.model(*getattr(net, name)("x", *terms, outputs=1 + states, **attributes))


def expected(proto, x):
    return runtime.InferenceSession(proto.SerializeToString()).run(None, {"x": x})


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("steps", "batch", "units", "is_bare"), [(1, 1, 1, False), (9, 3, 5, True), (4, 70, 130, False)]
)
def test_short_sequences_run_compiled(cell, direction, steps, batch, units, is_bare):
    proto, x = recurrent(cell, direction, batch, units, is_bare), random(steps, batch, 7)
    model = pickle.loads(pickle.dumps(load(proto, 2)))
    for result, wanted in zip(model.run(x).values(), expected(proto, x), strict=True):
        assert_close(result, wanted)
    assert "NumPy" not in model.describe(x.shape)


@pytest.mark.parametrize("cell", CELLS)
def test_a_long_sequence_is_one_step(cell):
    proto, x = recurrent(cell, "reverse", 2, 5), random(MOST_UNROLLED + 1, 2, 7)
    model = load(proto)
    for result, wanted in zip(model.run(x).values(), expected(proto, x), strict=True):
        assert_close(result, wanted)
    assert len(model.describe(x.shape).splitlines()) < 20


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 5e-3), (np.float64, 1e-5)])
def test_other_types_with_the_batch_first(cell, dtype, tolerance):
    x, options = random(6, 2, 7), (cell, "bidirectional", 2, 5)
    model = load(recurrent(*options, dtype=dtype, layout=1))
    y, *states = expected(recurrent(*options), x)
    wanted = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    for result, each in zip(
        model.run(x.swapaxes(0, 1).astype(dtype)).values(), wanted, strict=True
    ):
        assert_close(result, each.astype(dtype), tolerance)


@pytest.mark.parametrize("cell", CELLS)
def test_the_length_of_a_sequence_changes_no_bit(cell):
    model, x = load(recurrent(cell, "forward", 3, 20)), random(MOST_UNROLLED + 1, 3, 7)
    [long, *_], [short, *_] = model.run(x).values(), model.run(x[:9]).values()
    np.testing.assert_array_equal(long[:9], short)


def test_an_empty_sequence_keeps_the_first_state():
    y, state = load(recurrent(CELLS[0], "forward", 2, 5)).run(random(0, 2, 7)).values()
    assert y.shape == (0, 1, 2, 5)
    np.testing.assert_array_equal(state, random(1, 2, 5))


def test_a_first_state_for_another_batch_is_refused():
    with pytest.raises(ValueError, match="first state"):
        load(recurrent(CELLS[0], "forward", 2, 5)).run(random(4, 3, 7))
