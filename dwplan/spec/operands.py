"""Checks of the arrays that a run is given. The executor comes here only when in doubt."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from dwplan.spec import arguments
from dwplan.spec.arguments import Array
from dwplan.spec.layouts import LAYOUTS
from dwplan.spec.problem import Problem

_MOST_OVERLAP_WORK = 10_000  # deciding overlap exactly can take exponential time


def check_input(problem: Problem, shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    """Raise unless an input fits the problem, and return its batch size."""
    batch = shape[0] if problem.layout.batched and shape else 1
    if shape != problem.input_shape(batch) or arguments.data_type("x", dtype) != problem.dtype:
        refuse_input(problem, shape, dtype)
    return batch


def refuse_input(problem: Problem, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NoReturn:
    layout, image = problem.layout, (problem.rows.size, problem.columns.size, problem.channels)
    if len(shape) == len(layout.name) and layout.to_nhwc(shape)[1:] == image:
        advice = f", or plan with dtype='{dtype.name}'" if dtype.kind in "biuf" else ""
        raise TypeError(f"x is {dtype}, but the plan takes {problem.dtype}: convert x{advice}")
    fitting = [
        name
        for name, other in LAYOUTS.items()
        if len(name) == len(shape) and other.to_nhwc(shape)[1:] == image
    ]
    sizes = ["N"] * layout.batched + list(map(str, problem.input_shape(1)[layout.batched :]))
    raise ValueError(
        f"x has shape {shape}, but the plan takes ({', '.join(sizes)}) in layout {layout.name!r}; "
        + (
            f"x fits layout {fitting[0]!r}"
            if fitting
            else "with_input_shape gives a plan for another size"
        )
    )


def view_output(out: Any) -> Array:
    viewed = arguments.array("out", out)
    if viewed.flags.owndata and not isinstance(out, np.ndarray):
        raise TypeError(f"out must be an array to write into, not {type(out).__name__}")
    return viewed


def check_output(shape: tuple[int, ...], dtype: np.dtype[Any], out: Any) -> None:
    if tuple(out.shape) != shape:
        raise ValueError(f"out has shape {tuple(out.shape)}, but the result has shape {shape}")
    if arguments.data_type("out", out.dtype) != dtype:
        raise TypeError(f"out is {out.dtype}, but the result is {dtype}")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only")
    if _overlaps_itself(shape, out.strides, dtype.itemsize):
        raise ValueError(
            f"out has strides {out.strides}, under which its elements may share memory"
        )


def _overlaps_itself(shape: tuple[int, ...], strides: tuple[int, ...], covered: int) -> bool:
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if size > 1 and stride < covered:
            return 0 not in shape
        covered += (size - 1) * stride
    return False


def share_memory(a: Array, b: Array) -> bool:
    """Whether two arrays have a byte in common. Two channel ranges of one buffer do not."""
    return bool(np.may_share_memory(a, b, max_work=_MOST_OVERLAP_WORK))  # type: ignore[arg-type]
