"""Turn a graph of known shapes into a `Program`.

Tensors keep ONNX's axes throughout, and only their strides say that the channels come last. The
Transpose that ends a detector's head is therefore free, and no operator knows about layouts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

import dwplan
from dwplan._kernels import default_threads
from dwplan.onnx import _operators
from dwplan.onnx.chains import link_chains
from dwplan.onnx.errors import blaming
from dwplan.onnx.graph import Node
from dwplan.onnx.layers import Layer
from dwplan.onnx.memory import Placeholders
from dwplan.onnx.operators import OPERATORS, relu, softmax_axes
from dwplan.onnx.program import ARENA, Program, Step
from dwplan.onnx.sampling import Sampling, Taps
from dwplan.onnx.shapes import ShapedGraph
from dwplan.spec.arguments import Array

# NumPy pays for each pass of its innermost loop, so axes up to this size are kept out of it.
_SHORT_AXIS = 4
_SHORT_SOFTMAX_AXIS = 32
_LONG_LOOP = 256
_SAMPLES_PER_THREAD = 1 << 15


def lower(shaped: ShapedGraph, channels_last_inputs: Collection[str]) -> Program:
    return _Lowering(shaped, channels_last_inputs).program()


def channels_last_order(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1) if rank > 2 else tuple(range(rank))


def _order_of(tensor: Array) -> tuple[int, ...]:
    """Its axes from the outermost in memory. One of size 1 could be anywhere."""
    steps = [abs(step) for step in tensor.strides]
    for order in channels_last_order(tensor.ndim), tuple(range(tensor.ndim)):
        real_steps = [steps[axis] for axis in order if tensor.shape[axis] > 1]
        if real_steps == sorted(real_steps, reverse=True):
            return order
    return tuple(sorted(range(tensor.ndim), key=lambda axis: -steps[axis]))


class _Lowering:
    def __init__(self, shaped: ShapedGraph, channels_last_inputs: Collection[str]) -> None:
        self._shaped = shaped
        self._nodes = link_chains(shaped)
        self._placeholders = Placeholders()
        self._tensors = dict(shaped.graph.constants)
        self._steps: list[Step] = []
        self._report: list[tuple[str, ...]] = []
        self._concats = {
            name: node
            for node in reversed(self._nodes)
            for name in node.inputs
            if node.op == "Concat"
        }
        for index, name in enumerate(shaped.graph.inputs):
            like = shaped.tensors[name]
            is_last = name in channels_last_inputs
            order = channels_last_order(like.ndim) if is_last else range(like.ndim)
            if name not in self._tensors:
                self._tensors[name] = self._placeholders.new(like.shape, like.dtype, order, index)

    def program(self) -> Program:
        for node in self._nodes:
            first_step = len(self._steps)
            with blaming(node):
                strategy = self._lower(node, [self._tensors.get(name) for name in node.inputs])
            if steps := self._steps[first_step:]:
                self._steps[first_step:] = [step._replace(culprit=str(node)) for step in steps]
                self._report += _report(node, self._shaped.tensors[node.output], strategy)
        outputs = [
            self._ready_to_return(self._tensors[name]) for name in self._shaped.graph.outputs
        ]
        return Program(*self._placeholders.place(self._steps, outputs), self._report)

    def _lower(self, node: Node, operands: list[Any]) -> str:
        """Add a node's steps, and say what runs them."""
        special = {
            "Chain": self._chain,
            "Layer": self._fully_connected,
            "Add": self._add,
            "Concat": self._concat,
            "Softmax": self._softmax,
        }
        by_kind = {
            "view": self._view,
            "sampling": self._sampling,
            "elementwise": self._in_place,
            "preserving": self._in_place,
            "general": self._general,
        }
        return (special.get(node.op) or by_kind[OPERATORS[node.op].kind])(node, operands)

    # Tensors

    def _scratch(self, like: Array, order: Sequence[int]) -> Array:
        return self._placeholders.new(like.shape, like.dtype, order)

    def _result(self, name: str, order: Sequence[int]) -> Array:
        """Where a tensor is written: straight into the Concat that it is bound for, if any."""
        if name not in self._tensors:
            if concat := self._concats.get(name):
                self._tensors[name] = self._parts(concat, order)[concat.inputs.index(name)]
            else:
                self._tensors[name] = self._scratch(self._shaped.tensors[name], order)
        return self._tensors[name]

    def _result_like(self, node: Node, operands: list[Any]) -> Array:
        """A result laid out like the largest operand of its rank."""
        rank = self._shaped.tensors[node.output].ndim
        peers = [operand for operand in operands if operand is not None and operand.ndim == rank]
        order = _order_of(max(peers, key=np.size)) if peers else range(rank)
        return self._result(node.output, order)

    def _parts(self, concat: Node, order: Sequence[int]) -> list[Array]:
        axis = concat.attributes["axis"]
        sizes = [self._shaped.tensors[name].shape[axis] for name in concat.inputs]
        return np.split(self._result(concat.output, order), np.cumsum(sizes[:-1], dtype=int), axis)

    def _copy(self, source: Array, target: Array) -> Array:
        axis = _short_inner_axis(source, target)
        if axis is None:
            self._steps.append(Step(np.copyto, (target, source)))
        else:
            for pair in zip(
                np.moveaxis(target, axis, 0), np.moveaxis(source, axis, 0), strict=True
            ):
                self._steps.append(Step(np.copyto, pair))
        return target

    def _append_loop(self, loop: Callable[..., None], samples: int, *arrays: Array) -> None:
        """A step for a compiled loop that reads `samples` floats."""
        function = partial(_on_threads, loop, max(1, samples // _SAMPLES_PER_THREAD))
        self._steps.append(Step(function, arrays, takes_threads=True))

    def _in_order(self, tensor: Array, order: Sequence[int]) -> Array:
        if tensor.transpose(order).flags.c_contiguous:
            return tensor
        return self._copy(tensor, self._scratch(tensor, order))

    def _ready_to_return(self, tensor: Array) -> Array:
        """A run copies each output from the arena to a new array, in one call."""
        memory = self._placeholders.memory_of(tensor)
        if memory is None:
            return tensor
        dense = self._scratch(tensor, range(tensor.ndim))
        if memory != ARENA or _short_inner_axis(tensor, dense) is not None:
            return self._copy(tensor, dense)
        return tensor

    # Operators

    def _chain(self, node: Node, operands: list[Array]) -> str:
        layers: list[Layer] = node.attributes["layers"]
        x = layers[0].channels_last(operands[0])
        out = layers[0].channels_last(self._result(node.output, channels_last_order(x.ndim)))
        plans: list[dwplan.Plan] = []
        for layer in layers:
            plans.append(layer.plan(plans[-1].output_shape if plans else x.shape))
        residual = node.attributes["residual"]
        plan = dwplan.fuse(plans, residual=residual) if residual or plans[1:] else plans[0]
        self._steps.append(Step(plan.run, (x, out), takes_threads=True))
        return plan.name

    def _fully_connected(self, node: Node, operands: list[Array]) -> str:
        layer: Layer = node.attributes["layer"]
        order = range(operands[0].ndim)
        x = layer.channels_last(self._in_order(operands[0], order))
        out = self._tensors[node.output] = self._scratch(self._shaped.tensors[node.output], order)
        plan = layer.plan(x.shape)
        self._steps.append(Step(plan.run, (x, layer.channels_last(out)), takes_threads=True))
        return plan.name

    def _add(self, node: Node, operands: list[Array]) -> str:
        out, has_relu = self._result_like(node, operands), "relu" in node.attributes
        order = _order_of(out)
        dense = [each.transpose(order) for each in (*operands, out) if each.shape == out.shape]
        if len(dense) == 3 and out.dtype == np.float32 and all(t.flags.c_contiguous for t in dense):
            add = partial(_operators.add, 0.0 if has_relu else -math.inf)
            self._append_loop(add, 2 * out.size, *map(np.ravel, dense))
            return "add"
        self._steps.append(Step(np.add, (*operands, out)))
        if has_relu:
            self._steps.append(Step(partial(_write, relu), (out, out)))
        return "numpy"

    def _concat(self, node: Node, operands: list[Array]) -> str:
        parts = self._parts(node, _order_of(max(operands, key=np.size)))
        for source, target in zip(operands, parts, strict=True):
            if source.size and source.__array_interface__ != target.__array_interface__:
                self._copy(source, target)
        return "copy"

    def _view(self, node: Node, operands: list[Any]) -> str:
        x, *settings = operands
        views = OPERATORS[node.op].compute(x, *settings, **node.attributes)
        if self._placeholders.memory_of(views[0]) is None:  # a reshape that strides cannot express
            # A channel shuffle ends in one, and should leave the channels last for what follows.
            views = [self._scratch(views[0], channels_last_order(views[0].ndim))]
            if self._placeholders.memory_of(views[0].reshape(x.shape)) is None:
                views = [self._scratch(views[0], range(views[0].ndim))]
            self._copy(x, views[0].reshape(x.shape))
        self._tensors.update(pair for pair in zip(node.outputs, views, strict=True) if pair[0])
        return "copy"

    def _sampling(self, node: Node, operands: list[Any]) -> str:
        x = operands[0]
        sampling: Sampling = OPERATORS[node.op].function(*operands, **node.attributes)
        order = channels_last_order(x.ndim)
        if x.dtype != np.float32 or x.ndim != 4 or not sampling.taps.keys() <= {2, 3}:
            out = self._result_like(node, [x])
            self._steps.append(Step(partial(_store, sampling.apply), (out, x)))
            return "numpy"
        out = self._result(node.output, order)
        if not _has_packed_channels(out):
            out = self._tensors[node.output] = self._scratch(out, order)
        x = x if _has_packed_channels(x) else self._in_order(x, order)
        rows, columns = (_tables(sampling.taps.get(axis), x.shape[axis]) for axis in (2, 3))
        samples = out.size * rows[0].shape[1] * columns[0].shape[1]
        resample = partial(_operators.resample, sampling.takes_maximum)
        images = x.transpose(order), out.transpose(order)
        self._append_loop(resample, samples, *images, *rows, *columns)
        return "resample"

    def _softmax(self, node: Node, operands: list[Array]) -> str:
        x = operands[0]
        axes = softmax_axes(x.ndim, **node.attributes)
        length = math.prod(x.shape[axis] for axis in axes)
        if length <= _SHORT_SOFTMAX_AXIS and x.size // length >= _LONG_LOOP:
            x = self._in_order(x, sorted(_order_of(x), key=lambda axis: axis not in axes))
        return self._in_place(node, [x])

    def _in_place(self, node: Node, operands: list[Any]) -> str:
        function = partial(OPERATORS[node.op].function, **node.attributes)
        out = self._result_like(node, operands)
        self._steps.append(Step(partial(_write, function), (out, *operands)))
        return "numpy"

    def _general(self, node: Node, operands: list[Any]) -> str:
        function = partial(OPERATORS[node.op].function, **node.attributes)
        out = self._result_like(node, operands[:1])
        self._steps.append(Step(partial(_store, function), (out, *operands), node.op == "Conv"))
        return "numpy"


def _report(node: Node, result: Array, strategy: str) -> list[tuple[str, ...]]:
    """A row for each layer of a chain, of which only the last has a result, or else one row."""
    titles = list(map(str, node.attributes.get("layers", [node.attributes.get("layer", node.op)])))
    titles[-1] += "".join(f", {end}" for end in ("residual", "relu") if node.attributes.get(end))
    shapes = [""] * (len(titles) - 1) + ["×".join(map(str, result.shape))]
    strategies = strategy.replace("+", ", + ").split(", ")
    return list(zip_longest(titles, strategies, shapes, fillvalue=""))


def _short_inner_axis(source: Array, target: Array) -> int | None:
    """The axis that would give the copy a very short inner loop, to be unrolled in Python."""
    axes = [axis for axis in _order_of(target) if target.shape[axis] > 1]
    if not axes or not target.shape[axes[-1]] <= min(_SHORT_AXIS, target.size // _LONG_LOOP):
        return None
    outer, inner = axes[-2:]
    is_one_loop = all(
        t.strides[outer] == t.strides[inner] * t.shape[inner] for t in (source, target)
    )
    return None if is_one_loop else inner


def _has_packed_channels(image: Array) -> bool:
    return image.shape[1] == 1 or image.strides[1] == image.itemsize


def _tables(taps: Taps | None, size: int) -> tuple[Array, Array]:
    indices, weights = taps or (np.arange(size)[:, None], np.ones((size, 1)))
    return np.ascontiguousarray(indices, np.intp), np.ascontiguousarray(weights, np.float32)


def _on_threads(
    loop: Callable[..., None], useful: int, *arrays: Array, n_threads: int | None
) -> None:
    loop(min(useful, n_threads or default_threads()), *arrays)


def _write(function: Callable[..., object], out: Array, *operands: Any) -> None:
    function(*operands, out=out)


def _store(function: Callable[..., Array], out: Array, *operands: Any, **threads: Any) -> None:
    out[...] = function(*operands, **threads)
