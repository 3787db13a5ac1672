"""What readers build a graph with. It types each node, and folds constants as they come."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dwplan.graph.ops.conversions import Dequantize, Quantize, Scaling
from dwplan.graph.ops.convolution import Convolution, Filter
from dwplan.graph.ops.elementwise import Cast, Elementwise
from dwplan.graph.ops.movement import ShapeOf
from dwplan.graph.ops.op import FLOAT16, FLOAT32, Op, Type, Value, evaluate
from dwplan.graph.ops.routines import OPAQUE, Result, Routine
from dwplan.graph.ops.stored import Constant, Stored
from dwplan.graph.ops.transposed import TransposedConvolution, Upsampling
from dwplan.graph.ops.views import Reshape, Unsqueeze, View
from dwplan.graph.values import Graph, Node
from dwplan.spec.expression import Expression, Operand, apply
from dwplan.spec.quantization import QUANTIZED_TYPES

# Folding may touch this many elements, and so many more for each one that the model stores.
# What is over the budget is left to the runs.
FOLDING_BUDGET = 2**24
FOLDING_BUDGET_PER_ELEMENT = 8


class GraphBuilder:
    def __init__(self) -> None:
        self.origin = "a node"  # what messages call the nodes that are added next
        self.whole_numbers: set[Value] = set()  # the floats that were given to `with_reals`
        self._nodes: list[Node] = []
        self._inputs: list[Value] = []
        self._reals: dict[Value, Value] = {}
        self._budget = FOLDING_BUDGET

    def nested(self) -> GraphBuilder:
        """A builder for the body of a routine."""
        builder = GraphBuilder()
        builder._budget = self._budget
        return builder

    def input(
        self,
        dtype: Type,
        shape: tuple[int | str, ...] | None,
        quantization: tuple[float, int] | None = None,
    ) -> Value:
        self._inputs.append(Value(dtype, shape, quantization))
        return self._inputs[-1]

    def constant(self, data: Any, dtype: Type | type | None = None) -> Value:
        """An array is not copied, so nobody may change it afterwards."""
        array = np.asarray(data, dtype, "C")
        array = array if array.flags.aligned else array.copy()
        self._budget += FOLDING_BUDGET_PER_ELEMENT * array.size
        return Value(array.dtype, array.shape, data=array)

    def add(self, op: Op, *inputs: Value) -> Value:
        dtype = op.result_type(*inputs)
        arrays = [value.data for value in inputs if value.data is not None]
        if len(arrays) == len(inputs):
            shape = op.shape(*arrays)
            if (work := op.work(shape, *arrays)) <= self._budget:
                self._budget -= work
                folded = Value(dtype, shape, data=evaluate(op, arrays, op.kept_type(dtype), shape))
                if isinstance(op, View) and (stored := inputs[0].stored) is not None:
                    folded.stored = stored.moved(lambda part: op.evaluate(part, *arrays[1:]))
                return folded
        rank = op.result_rank(*inputs)
        result = Value(dtype, None if rank is None else ("?",) * rank)
        self._nodes.append(Node(op, inputs, result, self.origin))
        return result

    def call(
        self, routine: Routine, inputs: Sequence[Value], types: Sequence[Type], work: float = np.inf
    ) -> list[Value]:
        """It is folded only if told its `work`, which promises that it draws no random numbers."""
        arrays = [v.data.astype(v.dtype, copy=False) for v in inputs if v.data is not None]
        if len(arrays) == len(inputs) and work <= self._budget:
            self._budget -= int(work)
            folded = [np.array(y, order="C") for y in routine.call(arrays)]
            return [Value(y.dtype, y.shape, data=y) for y in folded]
        bundle, results = Value(OPAQUE), list(map(Value, types))
        self._nodes.append(Node(routine, tuple(inputs), bundle, self.origin))
        self._nodes += [Node(Result(i), (bundle,), y, self.origin) for i, y in enumerate(results)]
        return results

    def graph(self, outputs: Sequence[Value]) -> Graph:
        return Graph((), tuple(self._inputs), tuple(outputs)).with_nodes(self._nodes)

    # Operations that several readers spell alike.

    def elementwise(self, expression: Expression, *inputs: Value) -> Value:
        return self.add(Elementwise(expression), *inputs)

    def apply(self, function: str, *arguments: Value | float) -> Value:
        """One function of spec/expression.py."""
        inputs = [argument for argument in arguments if isinstance(argument, Value)]
        numbers = iter(range(len(inputs)))
        terms = [Operand(next(numbers)) if isinstance(a, Value) else float(a) for a in arguments]
        return self.elementwise(apply(function, *terms), *inputs)

    def clamp(self, x: Value, low: Value | float | None, high: Value | float | None) -> Value:
        x = x if low is None else self.apply("maximum", x, low)
        return x if high is None else self.apply("minimum", x, high)

    def gelu(self, x: Value, approximates: bool) -> Value:
        """The approximation is x · (1 + tanh z) / 2, which is x · sigmoid 2z."""
        if not approximates:
            return self.apply("gelu", x)
        own, slope = Operand(0), 2 * math.sqrt(2 / math.pi)
        cubic = apply("multiply", apply("multiply", own, own), 0.044715 * slope)
        gate = apply("sigmoid", apply("multiply", own, apply("add", cubic, slope)))
        return self.elementwise(apply("multiply", own, gate), x)

    def cast(self, x: Value, dtype: Type) -> Value:
        if dtype == FLOAT32 and x in self._reals:
            return self._reals[x]
        return x if x.dtype == dtype else self.add(Cast(dtype), x)

    def with_reals(self, integers: Value, reals: Value) -> Value:
        """The integers, whose cast to float32 is then `reals`. That may leave them unused."""
        self._reals[integers] = reals
        self.whole_numbers.add(reals)
        return integers

    def quantize(
        self,
        x: Value,
        scale: ArrayLike,
        zero_point: ArrayLike,
        dtype: DTypeLike,
        axis: int | None = None,
    ) -> Value:
        """As uint8 or int8. The scale and the zero point are numbers, or run along `axis`."""
        scaling, stored = Scaling.of(scale, zero_point, axis), np.dtype(dtype)
        if x.dtype.kind != "f" or stored not in QUANTIZED_TYPES:
            raise TypeError(f"only floats are quantized, to 8 bits, and not {x.dtype} to {stored}")
        return self.add(Quantize(scaling, stored), x)

    def dequantize(
        self, q: Value, scale: ArrayLike, zero_point: ArrayLike, axis: int | None = None
    ) -> Value:
        """Integers as the float32 values that they stand for.

        A constant remembers its integers, also through any view. `weights` takes them to a layer.
        """
        scaling = Scaling.of(scale, zero_point, axis)
        if q.dtype.kind not in "iu":
            raise TypeError(f"only integers are dequantized, and not {q.dtype}")
        if (integers := q.data) is None:
            return self.add(Dequantize(scaling), q)
        data, parts = scaling.dequantize(integers), scaling.arrays(integers.shape)
        spread = (np.broadcast_to(part, data.shape) if part.ndim else part for part in parts)
        return Value(FLOAT32, data.shape, data=data, stored=Stored(data, integers, *spread))

    def weights(self, constant: Value) -> Constant:
        """A layer's weights or bias. Use this in place of `.data`, or the layer stays float.

        The result can be transposed, reshaped and indexed as an array is. Give it to `Filter.of`,
        `conv_transpose` or an op's `with_weights`.
        """
        assert constant.data is not None
        return constant.data if constant.stored is None else constant.stored

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        return self.add(Reshape(), x, self.constant(shape, np.int64))

    def convolve(self, x: Value, layer: Filter) -> Value:
        return self.add(Convolution((layer,)), x)

    def conv_transpose(
        self,
        x: Value,
        weights: Constant,
        bias: Constant | None,
        strides: Sequence[int],
        dilations: Sequence[int],
        before: Sequence[int],
        after: Sequence[int],
        groups: int,
    ) -> Value:
        """The weights are (C, out / groups, *kernel).

        `before` and `after` are the outputs cropped from each end of each axis. A negative number
        adds outputs, as output padding does.
        """
        axes = [Upsampling(*axis) for axis in zip(strides, dilations, before, after, strict=True)]
        return self.add(TransposedConvolution.of(weights, bias, axes, groups), x)

    def per_channel(self, vector: Value, x: Value) -> Value:
        """A value for each channel of `x`, in a shape that broadcasts. The rank must be known."""
        assert x.rank is not None
        shape = (-1, *[1] * (x.rank - 2))
        if vector.data is None:
            return self.reshape(self.cast(vector, x.dtype), shape)
        # A cast to float16 would round a float32 statistic, or make it infinite.
        data = vector.data.astype(FLOAT32 if x.dtype == FLOAT16 else x.dtype).reshape(shape)
        return Value(x.dtype, data.shape, data=data)

    def with_known_rank(self, x: Value) -> Value:
        """(N, C, ...) as it is, or else with all its later axes as one. `shaped_like` undoes it."""
        if x.rank is not None:
            return x
        # The added axis gives a vector its one channel.
        return self.reshape(self.add(Unsqueeze(), x, self.constant([-1], np.int64)), (0, 0, -1))

    def shaped_like(self, y: Value, x: Value) -> Value:
        return y if x.rank is not None else self.add(Reshape(False), y, self.add(ShapeOf(), x))

    def batch_norm(
        self, x: Value, scale: Value, shift: Value, mean: Value, variance: Value, epsilon: float
    ) -> Value:
        z = self.with_known_rank(x)
        terms = [self.per_channel(term, z) for term in (mean, shift, scale, variance)]
        deviation = apply("sqrt", apply("add", Operand(1), float(epsilon)))
        gain = self.elementwise(apply("divide", Operand(0), deviation), *terms[2:])
        scaled = apply("multiply", apply("subtract", Operand(0), Operand(1)), Operand(3))
        return self.shaped_like(
            self.elementwise(apply("add", scaled, Operand(2)), z, *terms[:2], gain), x
        )
