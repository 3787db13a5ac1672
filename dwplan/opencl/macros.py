"""Spell a layer's geometry and numbers as the constants that geometry.cl and numbers.cl read."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dwplan.opencl.arrays import Placement
from dwplan.opencl.program import Macros
from dwplan.spec.problem import Axis, Problem

# Kernels count in 32 bits inside an image, and a tile may hang well over the end of an axis.
LONGEST_AXIS = 2**28
MOST_ELEMENTS = 2**31 - 1


def check_limits(rows: Axis, columns: Axis, **elements: int) -> None:
    """Refuse axes, or the named numbers of elements, that the kernels' indices cannot hold."""
    for axis in (rows, columns):
        length = axis.pad_before + axis.size + axis.pad_after + axis.stride
        if length > LONGEST_AXIS:
            raise ValueError(
                "with device='opencl', an axis with its padding and one stride may be at most "
                f"2**28 long, not {length}"
            )
    for name, count in elements.items():
        if count > MOST_ELEMENTS:
            raise ValueError(
                f"with device='opencl', {name.replace('_', ' ')} must have fewer than 2**31 "
                f"elements, not {count}"
            )


def sum_type(problem: Problem) -> np.dtype[Any]:
    if problem.quantization is not None:
        return np.dtype(np.int32)
    return np.promote_types(problem.output_dtype, np.float32)


def c_type(dtype: np.dtype[Any]) -> str:
    if dtype.char in "fd":
        return "float" if dtype.char == "f" else "double"
    integer = {1: "char", 2: "short", 4: "int", 8: "long"}[dtype.itemsize]
    return integer if dtype.kind == "i" else f"u{integer}"


def geometry(rows: Axis, columns: Axis, padding_mode: str = "zeros") -> Macros:
    macros: Macros = {"PADDING_MODE": padding_mode.upper()}
    for name, axis in (("ROW", rows), ("COLUMN", columns)):
        macros |= {
            f"{name}_SIZE": axis.size,
            f"{name}_KERNEL": axis.kernel,
            f"{name}_STRIDE": axis.stride,
            f"{name}_DILATION": axis.dilation,
            f"{name}_PAD": axis.pad_before,
            f"{name}_OUTPUTS": axis.out_size,
        }
    return macros


def steps(x: Placement, y: Placement) -> Macros:
    return {
        f"{array}_{axis}_STEP": step
        for array, placement in (("X", x), ("Y", y))
        for axis, step in zip(("IMAGE", "ROW", "COLUMN", "CHANNEL"), placement.steps, strict=True)
    }


def numbers(
    problem: Problem, x: Placement, y: Placement, input_vector: int, output_vector: int
) -> Macros:
    """The types and the activation, for a kernel that moves so many channels at a time."""
    macros: Macros = {
        "SUM_TYPE": c_type(sum_type(problem)),
        "NEEDS_DOUBLE": sum_type(problem) == np.float64,
        "QUANTIZED": problem.quantization is not None,
    }
    for name, dtype, placement, vector in (
        ("INPUT", problem.dtype, x, input_vector),
        ("OUTPUT", problem.output_dtype, y, output_vector),
    ):
        macros |= {
            f"{name}_TYPE": c_type(dtype),
            f"{name}_IS_HALF": dtype == np.float16,
            f"{name}_VECTOR": vector,
            f"{name}_VECTOR_BYTES": vector * dtype.itemsize,
            f"{name}_ALIGNED": placement.holds_vectors(vector),
        }
    return macros | _activation(problem)


def _activation(problem: Problem) -> Macros:
    activation, quantization = problem.activation, problem.quantization
    if quantization is None:
        return {
            "INPUT_ZERO": 0,
            "ACTIVATION": (activation.curve or "clamp").upper(),
            "LOW": _literal(activation.low, sum_type(problem)),
            "HIGH": _literal(activation.high, sum_type(problem)),
        }
    macros: Macros = {"INPUT_ZERO": quantization.input[1], "REQUANTIZE": False}
    if quantization.output is not None:
        low, high = quantization.output_range(activation, problem.output_dtype)
        macros.update(REQUANTIZE=True, OUTPUT_ZERO=quantization.output[1], LOW=low, HIGH=high)
    return macros


def _literal(value: float, dtype: np.dtype[Any]) -> str:
    with np.errstate(over="ignore", under="ignore"):
        value = float(dtype.type(value))
    if math.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    return value.hex() + ("f" if dtype == np.float32 else "")
