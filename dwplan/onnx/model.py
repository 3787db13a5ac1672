"""A loaded model: checks its inputs, keeps a schedule per input shape, and shares out batches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from dwplan._kernels import default_threads
from dwplan.onnx._parallel import for_each
from dwplan.onnx.graph import Graph, Port
from dwplan.onnx.lowering import channels_last_order
from dwplan.onnx.program import Program
from dwplan.onnx.reader import Source, read_graph
from dwplan.onnx.scheduler import Feed, Schedule, Scheduler
from dwplan.onnx.shapes import shaping_inputs, stand_in
from dwplan.onnx.simplify import simplify
from dwplan.spec import arguments
from dwplan.spec.arguments import Array

_SHAPES_KEPT = 8
_ASSUMED_SIZE = 256  # of an image axis that `describe` is not told


def load(source: Source, n_threads: int | None = None) -> Model:
    """Load a float convolutional network, of ONNX opset 9 or later.

    Parameters
    ----------
    source
        A path, the bytes of a file, or an `onnx.ModelProto`.
    n_threads
        The most threads that a run may use. None chooses as a plan does.

    Raises
    ------
    UnsupportedModelError
        Naming every operator, attribute and type in the model that dwplan lacks.
    ValueError
        If the file is damaged.
    """
    n_threads = arguments.thread_count(n_threads)
    with np.errstate(all="ignore"):
        return Model(simplify(read_graph(source)), n_threads)


class Model:
    """A network that is ready to run, from any number of threads at once. `load` makes one.

    Attributes
    ----------
    inputs, outputs
        Their names, each of which also has a `shape` and a `dtype`.
    """

    def __init__(self, graph: Graph, n_threads: int | None) -> None:
        self.inputs = list(graph.inputs)
        self.outputs = list(graph.outputs)
        self.n_threads = n_threads
        self._graph = graph
        self._shaping_inputs = shaping_inputs(graph)
        scheduler = Scheduler(graph)  # apart, so that no cycle delays freeing the model's memory
        self._schedule = lru_cache(_SHAPES_KEPT)(scheduler.schedule)

    def run(self, inputs: Mapping[str, Any] | Any) -> dict[str, Array]:
        """Compute every output, as a new array. A bare array feeds a model with one input."""
        arrays = [self._check(port, value) for port, value in self._by_port(inputs, "arrays")]
        feeds = []
        for index, (port, x) in enumerate(zip(self._graph.inputs, arrays, strict=True)):
            arrays[index], is_channels_last = _dense(x)
            value = x.tobytes() if port in self._shaping_inputs else None
            feeds.append(Feed(x.shape, is_channels_last, value))
        stand_ins, parts = self._schedule(tuple(feeds))
        outputs = [np.empty(like.shape, like.dtype) for like in stand_ins]
        if len(parts) == 1:
            parts[0][1].run(arrays, outputs, self.n_threads)
        else:
            self._run_parts(parts, arrays, outputs)
        return dict(zip(map(str, self._graph.outputs), outputs, strict=True))

    __call__ = run

    def _run_parts(
        self, parts: list[tuple[slice, Program]], inputs: list[Array], outputs: list[Array]
    ) -> None:
        """Give each thread whole images while there are enough, and share out those left over."""

        def run(part: tuple[slice, Program], n_threads: int | None = 1) -> None:
            images, program = part
            program.run([x[images] for x in inputs], [y[images] for y in outputs], n_threads)

        n_threads = self.n_threads or default_threads()
        apart = len(parts) - len(parts) % n_threads if n_threads > 1 else 0
        if apart:
            for_each(run, parts[:apart], n_threads)
        for part in parts[apart:]:
            run(part, self.n_threads)

    def describe(self, input_shapes: Mapping[str, Sequence[int]] | Sequence[int] = {}) -> str:
        """The steps that a run takes, for the given input shapes.

        By default a batch axis of any size is taken as 1, and any other such axis as 256.
        """
        if not len(input_shapes):
            input_shapes = {port: _assumed_shape(port) for port in self._graph.inputs}
        if self._shaping_inputs:
            return f"{self!r}\nIts steps depend on the values of {sorted(self._shaping_inputs)}."
        feeds = []
        for port, shape in self._by_port(input_shapes, "shapes"):
            like = stand_in(arguments.shape("input_shapes", shape), port.dtype)
            feeds.append(Feed(self._check(port, like).shape))
        return _describe(self._graph, feeds, self._schedule(tuple(feeds)))

    def _by_port(self, given: Any, things: str) -> list[tuple[Port, Any]]:
        ports = self._graph.inputs
        if not isinstance(given, Mapping):
            if len(ports) != 1:
                raise TypeError(
                    f"the model has inputs {list(ports)}, so it needs a dict of {things}"
                )
            return [(ports[0], given)]
        if given.keys() != set(ports):
            raise ValueError(f"the model's inputs are {list(ports)}, not {list(given)}")
        return [(port, given[port]) for port in ports]

    @staticmethod
    def _check(port: Port, value: Any) -> Array:
        x = arguments.array(f"input {port!r}", value)
        if x.dtype != port.dtype and x.dtype.newbyteorder("=") != port.dtype:
            raise TypeError(f"input {port!r} must be {port.dtype}, not {x.dtype}")
        if not _fits(x.shape, port):
            hint = ""
            if x.ndim > 2 and _fits(np.moveaxis(x, -1, 1).shape, port):
                hint = ": its channels come last, so pass np.moveaxis(x, -1, 1)"
            elif _fits((1, *x.shape), port):
                hint = ": it has no batch axis, so pass x[None]"
            raise ValueError(f"input {port!r} must have shape {port.shape}, not {x.shape}{hint}")
        return x if x.dtype.isnative and x.flags.aligned else x.astype(port.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._graph, self.n_threads)

    def __repr__(self) -> str:
        return f"Model(inputs={self.inputs}, outputs={self.outputs})"


def _fits(shape: tuple[int, ...], port: Port) -> bool:
    if port.shape is None or port.shape == shape:
        return True
    pairs = zip(port.shape, shape, strict=False)
    return len(shape) == len(port.shape) and all(isinstance(a, str) or a == b for a, b in pairs)


def _dense(x: Array) -> tuple[Array, bool]:
    """A contiguous array with the elements of `x`, and whether its channels were moved last."""
    if x.flags.c_contiguous:
        return x, False
    channels_last = x.transpose(channels_last_order(x.ndim))
    return (channels_last, True) if channels_last.flags.c_contiguous else (x.copy(), False)


def _assumed_shape(port: Port) -> tuple[int, ...]:
    if port.shape is None:
        raise ValueError(f"the model declares no shape for {port!r}, so give one")
    return tuple(
        size if isinstance(size, int) else _ASSUMED_SIZE if axis else 1
        for axis, size in enumerate(port.shape)
    )


def _describe(graph: Graph, feeds: Sequence[Feed], schedule: Schedule) -> str:
    images, program = schedule.parts[0]
    lines = [
        f"input    {port}  {port.dtype} {feed.shape}"
        for port, feed in zip(graph.inputs, feeds, strict=True)
    ]
    lines += [
        f"output   {port}  {like.dtype} {like.shape}"
        for port, like in zip(graph.outputs, schedule.outputs, strict=True)
    ]
    if len(schedule.parts) > 1:
        lines.append(f"batch    {len(schedule.parts)} slices of up to {images.stop}, a thread each")
    lines.append(
        f"program  {len(program.steps)} calls over {program.arena_size / 2**20:.1f} MiB of buffers"
    )
    rows = [("step", "runs as (+ is fused)", "result"), *program.report]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*lines, "", *table])
