"""A loaded model: it checks its inputs, finds their schedule and runs it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dwplan.graph.describe import describe, describe_sections
from dwplan.graph.profile import Profile, profile
from dwplan.graph.runners import Runner
from dwplan.graph.schedules import Feed, Feeds
from dwplan.graph.sections import runner_of
from dwplan.graph.values import Graph, Port
from dwplan.runtime.arena import Arenas
from dwplan.runtime.program import Context
from dwplan.spec import arguments
from dwplan.spec.arguments import Array
from dwplan.spec.quantization import QUANTIZED_TYPES
from dwplan.spec.slots import Shape

_ASSUMED_SIZE = 256  # of an image axis that `describe` is not told
_VARIANTS_KEPT = 2


class Defaults(NamedTuple):
    """Constants that a caller may replace, by giving them as inputs."""

    names: frozenset[str]
    variant: Callable[[frozenset[str]], Model]  # the model in which those named are inputs


class Model:
    """A network that is ready to run, from any number of threads at once. `load` makes one.

    Attributes
    ----------
    inputs, outputs : list of Port
        Their names, each of which also has a `shape` and a `dtype`.
    metadata : dict
        The file's own key-value pairs.
    n_threads : int or None
        The most threads that a run may use.

    Examples
    --------
    >>> import onnx.parser, dwplan.onnx
    >>> text = '<opset_import: ["": 17]> g (float[n,3] x) => (float[n,3] y) { y = Relu(x) }'
    >>> model = dwplan.onnx.load(onnx.parser.parse_model(text))
    >>> model.inputs, model.outputs
    (['x'], ['y'])
    """

    def __init__(
        self,
        runner: Runner,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        n_threads: int | None = None,
        metadata: Mapping[str, str] = {},
        arenas: Arenas | None = None,
        defaults: Defaults | None = None,
    ) -> None:
        """Readers call `compile_graph` instead, which optimises the graph first."""
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.n_threads, self.metadata = n_threads, dict(metadata)
        self._runner, self._ports, self._defaults = runner, tuple(inputs), defaults
        self._context = Context(n_threads, arenas or Arenas())
        self._names = list(map(str, outputs))
        self._variant = lru_cache(_VARIANTS_KEPT)(defaults.variant) if defaults else None

    def run(self, inputs: Mapping[str, Any] | Any) -> dict[str, Array]:
        """Compute every output.

        Parameters
        ----------
        inputs : dict of arrays, or array
            By name. A bare array feeds a model with one input.

        Returns
        -------
        dict of arrays
            New and C-contiguous, by name.

        Examples
        --------
        >>> import onnx.parser, dwplan.onnx
        >>> text = '<opset_import: ["": 17]> g (float[n,3] x) => (float[n,3] y) { y = Relu(x) }'
        >>> model = dwplan.onnx.load(onnx.parser.parse_model(text))
        >>> model.run(np.float32([[-1, 0, 2]]))
        {'y': array([[0., 0., 2.]], dtype=float32)}
        """
        if self._defaults and (variant := self._variant_for(inputs)):
            return variant.run(inputs)
        arrays = list(map(_checked, self._ports, self._by_port(inputs, "arrays")))
        return dict(zip(self._names, self._runner.run(arrays, self._context), strict=True))

    __call__ = run

    def _run_arrays(self, arrays: Sequence[Array], channels_last: bool = False) -> list[Array]:
        """For readers, whose arrays are aligned and fit the ports.

        `channels_last` is the order of the outputs in memory.
        """
        return self._runner.run(arrays, self._context, channels_last)

    def _variant_for(self, given: Any) -> Model | None:
        """The model that takes the defaults which `given` replaces, if it replaces any."""
        if not (self._defaults and self._variant and isinstance(given, Mapping)):
            return None
        replaced = self._defaults.names.intersection(given)
        return self._variant(replaced) if replaced else None

    def profile(self, inputs: Mapping[str, Any] | Any) -> Profile:
        """Run the model a few times, and time each step.

        Parameters
        ----------
        inputs : dict of arrays, or array
            As for `run`.

        Returns
        -------
        Profile
            It prints the totals and then the slowest steps, and a notebook draws it.

        Examples
        --------
        >>> import onnx.parser, dwplan.onnx
        >>> text = '<opset_import: ["": 17]> g (float[n,3] x) => (float[n,3] y) { y = Relu(x) }'
        >>> model = dwplan.onnx.load(onnx.parser.parse_model(text))
        >>> [(row.step, row.share) for row in model.profile(np.ones((1, 3), np.float32)).rows]
        [('maximum', 1.0)]
        """
        if variant := self._variant_for(inputs):
            return variant.profile(inputs)
        arrays = list(map(_checked, self._ports, self._by_port(inputs, "arrays")))
        return profile(lambda trace: self._runner.run(arrays, self._context._replace(clocks=trace)))

    def keeps_images_apart(self, input_shapes: Mapping[str, Sequence[int]] | Sequence[int]) -> bool:
        """Whether each item of a batch is known to get the outputs that it would get alone.

        Only such a batch is run in slices.

        Parameters
        ----------
        input_shapes : dict of shapes, or shape
            With their batch axes.

        Examples
        --------
        >>> import onnx.parser, dwplan.onnx
        >>> text = '<opset_import: ["": 17]> g (float[n,3] x) => (float[n,3] y) { y = Relu(x) }'
        >>> model = dwplan.onnx.load(onnx.parser.parse_model(text))
        >>> model.keeps_images_apart((8, 3))
        True
        """
        if any(self._runner.shaping):
            return False
        feeds = self._feeds(input_shapes)
        compiled = self._runner.compiled_for(feeds)
        if not compiled or any(compiled.shaping):
            return False
        return compiled.scheduler.keeps_images_apart(feeds)

    def describe(self, input_shapes: Mapping[str, Sequence[int]] | Sequence[int] = {}) -> str:
        """The steps that a run takes, and its memory.

        Parameters
        ----------
        input_shapes : dict of shapes, or shape, optional
            By default a batch axis of any size is taken as 1, and any other such axis as 256.

        Examples
        --------
        >>> import onnx.parser, dwplan.onnx
        >>> text = '<opset_import: ["": 17]> g (float[n,3] x) => (float[n,3] y) { y = Relu(x) }'
        >>> model = dwplan.onnx.load(onnx.parser.parse_model(text))
        >>> "1 step" in model.describe((1, 3))
        True
        """
        if not len(input_shapes):
            input_shapes = {port: _assumed_shape(port) for port in self._ports}
        if any(self._runner.shaping):
            return self._depending_on(self._runner)
        feeds = self._feeds(input_shapes)
        inputs = [(port, feed.shape) for port, feed in zip(self._ports, feeds, strict=True)]
        if not (compiled := self._runner.compiled_for(feeds)):
            return describe_sections(inputs, self.outputs, self._runner, self._context)
        if any(compiled.shaping):
            return self._depending_on(compiled)
        return describe(inputs, self.outputs, compiled.schedule(feeds, self._context))

    def _depending_on(self, runner: Runner) -> str:
        shaping = [port for port, flag in zip(self._ports, runner.shaping, strict=True) if flag]
        return f"{self!r}\nIts steps depend on the values of {shaping}. `profile` lists them."

    def _feeds(self, input_shapes: Any) -> Feeds:
        shapes = [arguments.shape("input_shapes", s) for s in self._by_port(input_shapes, "shapes")]
        for port, shape in zip(self._ports, shapes, strict=True):
            _check_shape(port, shape)
        return tuple(map(Feed, shapes))

    def _by_port(self, given: Any, things: str) -> list[Any]:
        ports = self._ports
        if not isinstance(given, (dict, Mapping)):
            if len(ports) != 1:
                raise TypeError(
                    f"the model has inputs {list(ports)}, so it needs a dict of {things}"
                )
            return [given]
        if len(given) != len(ports) or not all(map(given.__contains__, ports)):
            raise ValueError(f"the model's inputs are {list(ports)}, not {list(given)}")
        return [given[port] for port in ports]

    def __reduce__(self) -> tuple[Any, ...]:
        described = self._ports, self.outputs, self.n_threads, self.metadata
        return Model, (self._runner, *described, None, self._defaults)

    def __repr__(self) -> str:
        return f"Model(inputs={self.inputs}, outputs={self.outputs})"


def compile_graph(
    graph: Graph,
    input_names: Sequence[str],
    outputs: Sequence[Port],
    n_threads: int | None = None,
    metadata: Mapping[str, str] = {},
    arenas: Arenas | None = None,
    defaults: Defaults | None = None,
) -> Model:
    """Models that take turns may share their `arenas`."""
    named = zip(input_names, graph.inputs, strict=True)
    inputs = [Port._of(name, x.dtype, x.shape, x.quantization) for name, x in named]
    ports = (*inputs, *outputs)
    if any(port.dtype in QUANTIZED_TYPES for port in ports):
        from dwplan.graph.passes.quantized import scalings_of  # as in `optimise`

        scalings = scalings_of(graph)
        for port, value in zip(ports, graph.inputs + graph.outputs, strict=True):
            port.quantization = port.quantization or scalings.get(value)
    return Model(runner_of(graph), inputs, outputs, n_threads, metadata, arenas, defaults)


def _checked(port: Port, value: Any) -> Array:
    x = value if type(value) is np.ndarray else arguments.array(f"input {port!r}", value)
    if x.dtype != port.dtype:
        if x.dtype.newbyteorder("=") != port.dtype:
            raise TypeError(f"input {port!r} must be {port.dtype}, not {x.dtype}")
        x = x.astype(port.dtype)
    if x.shape != port.shape:
        _check_shape(port, x.shape)
    return x if x.flags.aligned else x.copy()


def _check_shape(port: Port, shape: Shape) -> None:
    if not _fits(shape, port):
        hint = ""
        if len(shape) > 2 and _fits((shape[0], shape[-1], *shape[1:-1]), port):
            hint = ": its channels come last, so pass np.moveaxis(x, -1, 1)"
        elif _fits((1, *shape), port):
            hint = ": it has no batch axis, so pass x[None]"
        raise ValueError(f"input {port!r} must have shape {port.shape}, not {shape}{hint}")


def _fits(shape: Shape, port: Port) -> bool:
    if port.shape is None:
        return True
    pairs = zip(port.shape, shape, strict=False)
    return len(shape) == len(port.shape) and all(a == b or isinstance(a, str) for a, b in pairs)


def _assumed_shape(port: Port) -> Shape:
    if port.shape is None:
        raise ValueError(f"the model declares no shape for {port!r}, so give one")
    return tuple(
        size if isinstance(size, int) else _ASSUMED_SIZE if axis else 1
        for axis, size in enumerate(port.shape)
    )
