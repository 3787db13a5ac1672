"""GRU and LSTM, with constant weights and their usual activations."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.errors import UnsupportedModelError
from dwplan.graph.ops import recurrent, views
from dwplan.graph.ops.convolution import Filter
from dwplan.graph.ops.indexing import Gather
from dwplan.graph.ops.movement import Concat, ShapeOf
from dwplan.graph.ops.op import FLOAT16, FLOAT32, Value, one_type
from dwplan.onnx.operators.table import ints, translates
from dwplan.spec.arguments import Array

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
_GOES_BACK = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_END = np.iinfo(np.int64).max


@translates("GRU")
def _gru(
    g: GraphBuilder,
    x: Value,
    weights: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    state: Value | None = None,
    *,
    hidden_size: int = 0,  # the weights say it too
    direction: Direction = "forward",
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    if lengths:
        raise UnsupportedModelError("its sequences differ in length")
    cell = partial(recurrent.gru, resets_product=bool(linear_before_reset))
    return _recurrent(g, cell, 3, x, [weights, recurrence, bias], [state], direction, bool(layout))


@translates("LSTM")
def _lstm(
    g: GraphBuilder,
    x: Value,
    weights: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    state: Value | None = None,
    cell: Value | None = None,
    peepholes: Value | None = None,
    *,
    hidden_size: int = 0,
    direction: Direction = "forward",
    layout: int = 0,
    input_forget: Literal[0] = 0,
) -> list[Value]:
    if lengths or peepholes:
        raise UnsupportedModelError("it has peepholes, or its sequences differ in length")
    terms, states = [weights, recurrence, bias], [state, cell]
    return _recurrent(g, recurrent.lstm, 4, x, terms, states, direction, bool(layout))


def _recurrent(
    g: GraphBuilder,
    cell: Callable[[Array, Array], recurrent.Recurrence],
    gates: int,
    x: Value,
    terms: Sequence[Value | None],
    states: Sequence[Value | None],
    direction: Direction,
    batch_first: bool,
) -> list[Value]:
    """The hidden state at every time step, and then each state after the last."""
    if one_type([x, *filter(None, terms)]) not in (FLOAT16, FLOAT32):
        raise UnsupportedModelError(f"only float16 and float32 run compiled, not {x.dtype}")
    x = g.add(views.Transpose((1, 0, 2)), x) if batch_first else x
    directions, side = _GOES_BACK[direction], int(batch_first)  # the states' axis of directions
    rows = g.add(views.Flatten(2), x)  # so that a batch of one still fills register tiles
    sequences, lasts = [], []
    for index, (weights, recurrence, biases) in enumerate(_split(terms, len(directions), gates)):
        shape = g.add(Concat(0), g.add(ShapeOf(0, -1), x), ints(g, [len(weights)]))
        inputs = g.add(views.Reshape(False), g.convolve(rows, Filter.of(weights, biases[0])), shape)
        inputs = _sliced(g, inputs, -1, -1) if directions[index] else inputs
        firsts = [_at(g, each, side, index) if each else g.constant(0, x.dtype) for each in states]
        history = g.add(cell(recurrence, biases[1]), inputs, *firsts)
        outputs = _sliced(g, _at(g, history, 1, [0]), 1, 1)
        sequences.append(_sliced(g, outputs, -1, -1) if directions[index] else outputs)
        lasts.append([_at(g, _at(g, history, 0, -1), 0, [i]) for i in range(len(states))])
    y, *finals = (
        _joined(g, 1, sequences),
        *(_joined(g, 0, each) for each in zip(*lasts, strict=True)),
    )
    if not batch_first:
        return [y, *finals]
    finals = [g.add(views.Transpose((1, 0, 2)), each) for each in finals]
    return [g.add(views.Transpose((2, 0, 1, 3)), y), *finals]


def _split(
    terms: Sequence[Value | None], directions: int, gates: int
) -> list[tuple[Array, Array, Array]]:
    """For each direction, the weights of the input, those of the state, and both biases."""
    arrays = [term.data for term in terms if term and term.data is not None]
    if len(arrays) < sum(map(bool, terms)):
        raise UnsupportedModelError("its weights are only known in a run")
    weights, recurrence, *bias = arrays
    rows = gates * recurrence.shape[-1]
    biases = bias[0] if bias else np.zeros((directions, 2 * rows), weights.dtype)
    shapes = weights.shape[:-1], recurrence.shape[:-1], biases.shape
    if shapes != ((directions, rows), (directions, rows), (directions, 2 * rows)):
        raise ValueError(f"its weights do not suit {gates} gates in {directions} directions")
    return list(zip(weights, recurrence, biases.reshape(directions, 2, rows), strict=True))


def _at(g: GraphBuilder, x: Value, axis: int, index: int | list[int]) -> Value:
    return g.add(Gather(axis), x, g.constant(index, np.int64))


def _sliced(g: GraphBuilder, x: Value, start: int, step: int) -> Value:
    """From that time step to the end, or backwards to the beginning."""
    return g.add(views.Slice(), x, *(ints(g, [each]) for each in (start, step * _END, 0, step)))


def _joined(g: GraphBuilder, axis: int, parts: Sequence[Value]) -> Value:
    return g.add(Concat(axis), *parts) if len(parts) > 1 else parts[0]
