"""Read the many spellings of an argument into one, or say why it cannot be read."""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from typing import Any, Literal, SupportsIndex, TypeAlias, get_args

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
PerAxis: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
PaddingRule: TypeAlias = Literal["valid", "same", "causal"]
Padding: TypeAlias = PaddingRule | SupportsIndex | Sequence[PerAxis]

LARGEST_STEP = 2**31 - 1  # of a stride, a dilation or a padding
MOST_THREADS = 4096
_SEQUENCES = (tuple, list, range, np.ndarray)
_PADDING_RULES = get_args(PaddingRule)


def is_sequence(value: object) -> bool:
    return isinstance(value, _SEQUENCES) and getattr(value, "ndim", 1) > 0


def integer(name: str, value: Any, least: int, most: int | None = LARGEST_STEP) -> int:
    if type(value) is not int:
        if isinstance(value, (bool, np.bool_)):
            raise TypeError(f"{name} must be an int, not {value!r}")
        try:
            value = int(operator.index(value))
        except TypeError:
            raise TypeError(f"{name} must be an int, not {value!r}") from None
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    if most is not None and value > most:
        raise ValueError(f"{name} must be at most {most}, not {value}")
    return value  # type: ignore[no-any-return]


def shape(name: str, value: Any) -> tuple[int, ...]:
    if not is_sequence(value):
        raise TypeError(f"{name} must be a sequence of ints, not {value!r}")
    return tuple([integer(f"each size in {name}", size, 0, 2**62) for size in value])


def per_axis(name: str, value: Any, spatial_axes: int, least: int = 1) -> tuple[int, int]:
    """An int for the rows and one for the columns. A 1-D layer is a single row, with `least`."""
    if type(value) is int or not is_sequence(value):
        step = integer(name, value, least)
        return (step if spatial_axes == 2 else least), step
    if len(value) != spatial_axes:
        raise ValueError(
            f"{name} must be an int or one int per spatial axis ({spatial_axes} here), "
            f"not {value!r}"
        )
    rows = integer(name, value[0], least) if spatial_axes == 2 else least
    return rows, integer(name, value[-1], least)


def padding(value: Any, spatial_axes: int) -> str | tuple[tuple[int, int], tuple[int, int]]:
    """The name of a rule, or (before, after) for the rows and for the columns."""
    if isinstance(value, str):
        rule = choice("padding", value, _PADDING_RULES)
        if rule == "causal" and spatial_axes != 1:
            raise ValueError("padding='causal' needs a 1-D layout: 'NLC' or 'NCL'")
        return rule
    if type(value) is int or not is_sequence(value):
        both = _before_and_after(value)
        return (both if spatial_axes == 2 else (0, 0)), both
    if spatial_axes == 1 and len(value) in (1, 2):
        return (0, 0), _before_and_after(value[0] if len(value) == 1 else value)
    if len(value) != spatial_axes:
        raise ValueError(
            "padding must be an int, a name, or one int or (before, after) pair per spatial axis "
            f"({spatial_axes} here), not {value!r}"
        )
    return _before_and_after(value[0]), _before_and_after(value[1])


def _before_and_after(value: Any) -> tuple[int, int]:
    if type(value) is int or not is_sequence(value):
        size = integer("padding", value, 0)
        return size, size
    if len(value) != 2:
        raise ValueError(f"padding of an axis must be an int or (before, after), not {value!r}")
    return integer("padding", value[0], 0), integer("padding", value[1], 0)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    """The one of `choices` that `value` spells, in any letter case."""
    if type(value) is str and value in choices:
        return value
    if not isinstance(value, str):
        raise TypeError(f"{name} must be one of {quoted(choices)}, not {value!r}")
    for spelling in (value.lower(), value.upper()):
        if spelling in choices:
            return str(spelling)
    raise ValueError(f"{name} must be one of {quoted(choices)}, not {value!r}")


def quoted(names: Collection[str]) -> str:
    return ", ".join(map(repr, names))


def thread_count(value: Any) -> int | None:
    return None if value is None else min(integer("n_threads", value, 1, None), MOST_THREADS)


def data_type(name: str, value: DTypeLike) -> np.dtype[Any]:
    """A NumPy type in this machine's byte order, since byte order never changes a result."""
    try:
        dtype = np.dtype(value)
    except (TypeError, ValueError, SyntaxError):
        raise TypeError(f"{name} must be a NumPy data type, not {value!r}") from None
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def array(name: str, value: Any) -> Array:
    """A NumPy view of `value`, without a copy wherever one exists."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ndarray):
        refuse_masked(name, value)
        return np.asarray(value)
    if getattr(value, "__dask_graph__", lambda: None)() is not None:
        raise TypeError(
            f"{name} is a Dask array, and viewing it would load all of it: run the plan on each "
            "chunk with map_blocks or map_overlap, as the Dask recipe in docs/recipes.md shows"
        )
    if type(value).__module__.startswith("pyopencl."):
        raise TypeError(f"{name} is on an OpenCL device: use device='opencl', or pass {name}.get()")
    if getattr(value, "requires_grad", False) and name in ("weights", "bias"):
        value = value.detach()  # a PyTorch parameter, of which only the values are read
    try:
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        # An object such as a netCDF variable may convert to a masked array.
        viewed = value if _has_masked(value) else np.asanyarray(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise TypeError(f"{name} cannot be viewed as a NumPy array: {error}") from error
    refuse_masked(name, viewed)
    if viewed.dtype.kind in "OUS":
        raise TypeError(f"{name} must be an array of numbers, not {type(value).__name__}")
    return np.asarray(viewed)


def refuse_masked(name: str, value: Any) -> None:
    """A plain array drops the mask, and the values that it hid would then count as data."""
    if _has_masked(value):
        raise ValueError(
            f"{name} has masked elements, which dwplan cannot leave out: give them a value "
            "first, with numpy.ma.filled"
        )


def _has_masked(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        # Looking at the types first keeps a long list of numbers quick.
        nested = any(issubclass(kind, (list, tuple, np.ndarray)) for kind in set(map(type, value)))
        return nested and any(map(_has_masked, value))
    is_subclass = isinstance(value, np.ndarray) and type(value) is not np.ndarray
    return is_subclass and bool(np.count_nonzero(np.ma.getmask(value)))
