"""Turn a .tflite file into a `Model`."""

from __future__ import annotations

import inspect
import struct
from collections.abc import Iterator
from functools import cache

import numpy as np

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.errors import UnsupportedModelError, blaming
from dwplan.graph.model import Model, compile_graph
from dwplan.graph.ops.op import Sized
from dwplan.graph.shapes import Shaper
from dwplan.graph.values import Graph, Port
from dwplan.tflite import layers, operators  # noqa: F401 (they fill OPERATORS)
from dwplan.tflite.file import ABSENT, TYPES, Call, File
from dwplan.tflite.tensors import QuantizedTensor, Result, Sizes, Tensor
from dwplan.tflite.translation import OPERATORS, Site

_signature_of = cache(inspect.signature)


def load(content: bytes, title: str, n_threads: int | None) -> Model:
    """`title` is what messages call the file."""
    try:
        file = File(content)
        if missing := sorted(set(_unsupported(file))):
            raise UnsupportedModelError(f"dwplan lacks what {title} needs: {'; '.join(missing)}")
        with np.errstate(all="ignore"):
            return _Reader(file).model(n_threads)
    except UnsupportedModelError:
        raise
    except (OverflowError, TypeError, struct.error) as error:  # as flatbuffers reports it
        raise ValueError(f"{title} is damaged: it is cut short, or an offset is wrong") from error
    except ValueError as error:
        raise ValueError(f"{title} is damaged: {error}") from error


def _unsupported(file: File) -> Iterator[str]:
    used = {*file.inputs, *file.outputs}
    for call in file.calls:
        used.update(call.inputs, call.outputs)
        if call.operator not in OPERATORS:
            yield call.operator
    for index in used - {ABSENT}:
        if (kind := file.tensors[index].type) not in TYPES:
            yield f"{kind} tensors"


class _Reader:
    def __init__(self, file: File) -> None:
        self._file, self._g = file, GraphBuilder()
        self._tensors: dict[int, Tensor] = {}
        # With images of any size, the shapes in the file are placeholders that need not agree.
        self._has_sizes = all("?" not in file.tensors[i].signature[1:] for i in file.inputs)

    def model(self, n_threads: int | None) -> Model:
        file = self._file
        for index in file.inputs:
            declared = file.tensors[index]
            x = self._g.input(np.dtype(declared.type), declared.signature, self._pair(index))
            self._define(index, Result(x))
        for call in file.calls:
            self._g.origin = str(call)
            with blaming(call):
                self._translate(call)
        if not file.outputs:
            raise ValueError("it has no outputs")
        results = [self._tensor(index).stored.plain for index in file.outputs]
        graph = self._g.graph(results)
        self._check_shapes(graph)

        names = {index: file.name_of(index) for index in (*file.inputs, *file.outputs)}
        for ports in file.inputs, file.outputs:
            if len({names[index] for index in ports}) < len(set(ports)):
                raise ValueError("two of its inputs, or of its outputs, have one name")
        outputs = [
            Port._of(names[index], value.dtype, file.tensors[index].signature, self._pair(index))
            for index, value in zip(file.outputs, results, strict=True)
        ]
        input_names = [names[index] for index in file.inputs]
        return compile_graph(graph, input_names, outputs, n_threads, file.metadata())

    def _translate(self, call: Call) -> None:
        translate, options = OPERATORS[call.operator]
        inputs = [None if index == ABSENT else self._tensor(index) for index in call.inputs]
        while inputs and inputs[-1] is None:
            inputs.pop()
        if not (inputs and all(inputs) and call.outputs):
            raise ValueError("an input or output is missing")
        first = call.outputs[0]
        kind, sizes = self._file.tensors[first].type, self._sizes(first)
        site = Site(self._g, call, options and call.options(options), kind, sizes)
        _signature_of(translate).bind(site, *inputs)
        results = translate(site, *inputs)
        results = results if isinstance(results, list) else [results]
        if len(results) != len(call.outputs):
            raise ValueError(f"it has {len(call.outputs)} outputs, not {len(results)}")
        for index, result in zip(call.outputs, results, strict=True):
            self._define(index, result)

    def _tensor(self, index: int) -> Tensor:
        if index not in self._tensors:
            if (data := self._file.tensors[index].data()) is None:
                raise ValueError(f"{self._file.name_of(index)!r} is read before anything makes it")
            self._define(index, Result(self._g.constant(data)))
        return self._tensors[index]

    def _define(self, index: int, result: Result) -> None:
        """A quantized operator is its float form, between a Dequantize and this Quantize."""
        g, declared = self._g, self._file.tensors[index]
        if index in self._tensors:
            raise ValueError(f"{self._file.name_of(index)!r} is made twice")
        if (scaling := declared.scaling) and result.value.dtype.kind == "f":
            if scaling.axis is not None:
                raise ValueError(f"{self._file.name_of(index)!r} is both a constant and a result")
            stored = g.quantize(result.value, scaling.scale, scaling.zero_point, declared.type)
            result = result._replace(value=stored)
        if (dtype := result.value.dtype) != declared.type:
            raise ValueError(f"{self._file.name_of(index)!r} is {dtype}, not {declared.type}")
        parts = g, result, declared.signature, self._sizes(index)
        self._tensors[index] = QuantizedTensor(*parts, scaling) if scaling else Tensor(*parts)

    def _pair(self, index: int) -> tuple[float, int] | None:
        """A port's scale and zero point."""
        scaling = self._file.tensors[index].scaling
        return scaling[:2] if scaling and scaling.axis is None else None

    def _sizes(self, index: int) -> Sizes:
        return self._file.tensors[index].signature if self._has_sizes else ()

    def _check_shapes(self, graph: Graph) -> None:
        """Size the graph for the inputs that the file declares, and compare every tensor."""
        shaper = Shaper(graph)
        if not self._has_sizes or shaper.shaping.intersection(graph.inputs):
            return
        found = shaper.sizes(
            [Sized(self._file.tensors[i].shape) for i in self._file.inputs]
        ).tensors
        for index, tensor in self._tensors.items():
            value = tensor.stored.value
            if value not in found or not tensor.sizes:  # unused, or of an unknown rank
                continue
            shape = found[value].shape
            if tensor.is_image and len(shape) == 4:
                shape = (shape[0], *shape[2:], shape[1])
            pairs = zip(tensor.sizes, shape, strict=False)
            if len(shape) != len(tensor.sizes) or any(a not in ("?", b) for a, b in pairs):
                name = self._file.name_of(index)
                raise ValueError(
                    f"{name!r} is declared as {tensor.sizes}, but works out as {shape}"
                )
