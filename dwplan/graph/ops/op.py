"""What an operation is, and what it is given at each stage."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from dwplan.graph.ops.stored import Stored
from dwplan.runtime.steps import Step
from dwplan.spec.arguments import Array
from dwplan.spec.slots import Shape, Slot

Type: TypeAlias = np.dtype[Any]
FLOAT16, FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)


@dataclass(eq=False, slots=True)
class Value:
    """A tensor, as far as it is known before any input is. Nothing changes it."""

    dtype: Type
    shape: tuple[int | str, ...] | None = None  # an axis of any size is a string
    quantization: tuple[float, int] | None = None  # the scale and zero point of an 8-bit value
    data: Array | None = None  # of a constant; contiguous, and float32 if folded from float16
    stored: Stored | None = None  # of a constant that was dequantized

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)


class Sized(NamedTuple):
    """A tensor whose shape is known, but not its elements."""

    shape: Shape


Tensor: TypeAlias = Array | Sized


class Emitter(Protocol):
    """What an op lowers itself to. It stands for one node."""

    shape: Shape  # of the result
    dtype: Type  # in which the result is kept
    has_one_size: bool  # whether the model fixes all its inputs' sizes but the batch

    def result(self, order: Sequence[int], fits: Callable[[Slot], bool] | None = None) -> Slot:
        """Where to write: where the result is bound for if that `fits`, or else a new slot."""

    def alias(self, slot: Slot) -> None:
        """Make `slot` the result."""

    def is_whole_model(self) -> bool:
        """Whether it reads a model's input and writes a channels-first output."""

    def emit(self, steps: Sequence[Step], *titles: object, shape: Shape | None = None) -> None:
        """Add steps. `describe` shows their `titles` and `shape`, by default the node's."""

    def emit_numpy(self, op: Op, operands: Sequence[Slot], y: Slot) -> None:
        """Add a step that calls the op's `evaluate`."""

    def copy(self, x: Slot, y: Slot) -> None:
        """Add a copy or a conversion, unless x already lies where y does."""


class Op(ABC):
    """One operation with one result. The defaults are safe for any op, and slow."""

    # The inputs whose elements decide the result's shape. Rules always get those as arrays.
    parameters: ClassVar[slice] = slice(0)
    # Whether those state the result's shape, so that a batch size in them ends up in it.
    states_shape: ClassVar[bool] = False
    # When its inputs are written straight into its result: "always", or if that result is
    # itself "bound" for a place, as an output is.
    places_inputs: ClassVar[Literal["never", "bound", "always"]] = "never"

    def result_type(self, *inputs: Value) -> Type:
        return inputs[0].dtype

    def kept_type(self, dtype: Type) -> Type:
        """float16 results are kept in float32, so that they are rounded only as outputs."""
        return FLOAT32 if dtype == FLOAT16 else dtype

    def result_rank(self, *inputs: Value) -> int | None:
        """None where it cannot be known before the sizes are."""
        return None

    @abstractmethod
    def shape(self, *operands: Any) -> Shape:
        """The result's shape, from a `Tensor` for each input. Raises if they do not suit."""

    @abstractmethod
    def evaluate(self, *operands: Any) -> Any:
        """The reference, in NumPy. It folds constants, and runs where no compiled loop does."""

    def work(self, shape: Shape, *operands: Tensor) -> int:
        """About how many elements `evaluate` touches for a result of that shape."""
        return math.prod(shape) + sum(math.prod(operand.shape) for operand in operands)

    def lower(self, to: Emitter, *operands: Any) -> None:
        """Emit steps. Parameters come as arrays, and other inputs as slots that are not empty."""
        slots = [x if isinstance(x, Slot) else Slot.of(x) for x in operands]
        to.emit_numpy(self, slots, to.result(order_like(slots, len(to.shape))))

    def place_inputs(self, y: Slot, shapes: Sequence[Shape]) -> Sequence[Slot | None]:
        """Where each input could be written so that `y` needs no copy. See `places_inputs`."""
        return ()

    def keeps_images_apart(self, batched: Sequence[bool], *operands: Any) -> bool:
        """Whether index i of the result's first axis needs only index i of the `batched` inputs.

        The result is already known to lead with the batch.
        """
        return False

    def moves_elements_of(self, position: int) -> bool:
        """Whether it only moves that input's elements, so that a batch size stays one."""
        return False

    def __str__(self) -> str:
        return type(self).__name__


def evaluate(op: Op, operands: Sequence[Any], dtype: Type, shape: Shape) -> Array:
    """The op's reference result as a contiguous array, with float16 computed as float32."""
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.asarray(op.evaluate(*map(widened, operands)), dtype, "C")


def widened(x: Array) -> Array:
    return x.astype(FLOAT32) if x.dtype == FLOAT16 else x


def one_type(inputs: Sequence[Value]) -> Type:
    if any(value.dtype != inputs[0].dtype for value in inputs):
        raise TypeError(f"its inputs differ in type: {[str(value.dtype) for value in inputs]}")
    return inputs[0].dtype


def integers(values: Array) -> list[int]:
    return list(map(int, values.ravel().tolist()))


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} among {rank}")
    return axis % rank


def broadcast(shapes: Sequence[Shape]) -> Shape:
    """As `np.broadcast_shapes`, at a fraction of its cost."""
    result = max(shapes, key=len)
    for shape in shapes:
        if shape and shape != result:
            sizes = list(result)
            for axis, size in enumerate(shape, len(result) - len(shape)):
                if size != 1 and sizes[axis] not in (1, size):
                    raise ValueError(f"shapes {list(shapes)} do not broadcast")
                sizes[axis] *= size if sizes[axis] == 1 else 1
            result = tuple(sizes)
    return result


def broadcasts_by_image(batched: Sequence[bool], operands: Sequence[Tensor]) -> bool:
    """Whether broadcasting lines the batch axes up, and nothing else varies along them."""
    rank = max(len(operand.shape) for operand in operands)
    return all(
        len(x.shape) == rank if is_batched else len(x.shape) < rank or x.shape[0] == 1
        for is_batched, x in zip(batched, operands, strict=True)
    )


def channels_last(rank: int) -> tuple[int, ...]:
    """The order in memory, outermost first, of the axes of an (N, C, ...) tensor."""
    return (0, *range(2, rank), 1) if rank > 2 else tuple(range(rank))


def order_of(x: Slot) -> Sequence[int]:
    """Its axes, outermost in memory first. One of size 1 could be anywhere."""
    shape, strides, rank = x.shape, x.strides, len(x.shape)
    for order in channels_last(rank), range(rank):
        steps = [abs(strides[axis]) for axis in order if shape[axis] > 1]
        if steps == sorted(steps, reverse=True):
            return order
    return sorted(range(rank), key=lambda axis: -abs(strides[axis]))


def order_like(operands: Sequence[Slot], rank: int) -> Sequence[int]:
    """The order of the largest operand of that rank."""
    peers = [x for x in operands if len(x.shape) == rank]
    return order_of(max(peers, key=lambda x: x.size)) if peers else range(rank)


def as_images(x: Slot) -> Slot:
    """(N, C, H, W) or (N, C, L) as (N, H, W, C), in which a sequence is a single row."""
    buffer, offset, (batch, channels, *sizes), (image, channel, *steps), dtype = x
    if len(sizes) == 1:
        sizes, steps = [1, *sizes], [0, *steps]
    return Slot(buffer, offset, (batch, *sizes, channels), (image, *steps, channel), dtype)
