"""Building blocks for convolutions of one's own: patches as a matrix, or as addresses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, SupportsIndex, cast

import numpy as np

from dwplan._kernels import Executor
from dwplan.cpu import executors, isa
from dwplan.planner.indirection import build_table
from dwplan.planner.unfold import plan_unfold
from dwplan.plans.recipe import Device, read_device, read_input
from dwplan.spec import arguments, operands
from dwplan.spec.arguments import Array, Padding, PerAxis
from dwplan.spec.layouts import Layout, LayoutName
from dwplan.spec.problem import LARGEST_IMAGE, Axis, Options, make_axes, read_options, read_sizes

_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_VALUE_BYTES = 64  # the loop reads the pad and bias values as whole vectors of copies


def im2col(
    x: Any,
    kernel_size: PerAxis,
    *,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    layout: LayoutName = "NHWC",
    pad_value: Any = 0,
    bias_column: Any = None,
    n_threads: SupportsIndex | None = None,
    out: Any = None,
    device: Device = "cpu",
) -> Array:
    """Unfold every patch of `x` into a row of a matrix.

    Parameters
    ----------
    x : array_like
        Of any type of 1, 2, 4 or 8 bytes.
    kernel_size : int or sequence of int
        One size for all spatial axes, or one for each.
    stride, dilation, padding, layout, n_threads, out, device
        As in `depthwise_conv`.
    pad_value : scalar
        What padding reads as.
    bias_column : scalar, optional
        Appends a column that holds this: 1 for floats, 2**p for p fraction bits.

    Returns
    -------
    ndarray
        (N, OH·OW, kh·kw·C) in the type of `x`, without N if the layout has none. Columns run
        (ky, kx, c) for channels last and (c, ky, kx) for channels first.

    Examples
    --------
    >>> dwplan.im2col([[0, 1, 2], [3, 4, 5]], 2, layout="HW")
    array([[0, 1, 3, 4],
           [1, 2, 4, 5]])
    """
    options = read_options(None, layout, None, stride, dilation, padding)
    kernel = arguments.per_axis("kernel_size", kernel_size, options.layout.spatial_axes)
    threads = arguments.thread_count(n_threads)
    device = read_device(device)
    x = read_input(x, device)
    dtype = arguments.data_type("x", x.dtype)
    rows, columns, shape = _matrix_of(x.shape, dtype, kernel, options, bias_column is not None)
    pad = _read_value("pad_value", pad_value, dtype)
    bias = None if bias_column is None else _read_value("bias_column", bias_column, dtype)
    if device == "opencl":
        from dwplan import opencl

        matrix: Array = opencl.im2col(x, options.layout, rows, columns, pad, bias, out)
        return matrix

    target = None
    if out is not None:
        viewed = out if type(out) is np.ndarray else operands.view_output(out)
        operands.check_output(shape, dtype, viewed)
        pixels = (rows.out_size, columns.out_size)
        target = _as_unsigned(viewed).reshape(math.prod(shape[:-2]), *pixels, shape[-1])
    copies = _VALUE_BYTES // dtype.itemsize
    values = pad.tobytes() * copies + (b"" if bias is None else bias.tobytes() * copies)
    executor = _executor(
        options.layout, x.shape[options.layout.batched :], rows, columns, shape[-1], dtype.itemsize
    )
    result = executor.run((np.frombuffer(values, np.uint8),), _as_unsigned(x), target, threads)
    if out is None:
        return result.view(dtype).reshape(shape)
    if _is_swapped_complex(viewed):
        viewed[...] = result.view(dtype).reshape(shape)
    return cast("Array", out)


def indirection_table(
    input_shape: Sequence[SupportsIndex],
    kernel_size: PerAxis,
    *,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    tile: SupportsIndex = 1,
    device: Device = "cpu",
) -> Array:
    """List the input pixel that each tap of each output reads.

    Parameters
    ----------
    input_shape : sequence of int
        (N, H, W, C).
    kernel_size : int or sequence of int
        One size for all spatial axes, or one for each.
    stride, dilation, padding, device
        As in `depthwise_conv`.
    tile : int
        The number of output pixels whose entries for one tap lie together.

    Returns
    -------
    ndarray
        int32 of shape (N, ceil(OH·OW / tile), kh·kw, tile). Entry [n, t, k, i] is (n·H + y)·W + x
        for tap k (row-major) of output pixel t·tile + i, or -1 for padding. Slots past the last
        output pixel continue into the rows below.

    Examples
    --------
    >>> dwplan.indirection_table((1, 1, 4, 8), (1, 3), padding=(0, 1), tile=4)[0, 0]
    array([[-1,  0,  1,  2],
           [ 0,  1,  2,  3],
           [ 1,  2,  3, -1]], dtype=int32)
    """
    options = read_options(None, "NHWC", None, stride, dilation, padding)
    shape, tile = arguments.shape("input_shape", input_shape), arguments.integer("tile", tile, 1)
    batch, rows, columns, _ = _read_geometry(
        shape, arguments.per_axis("kernel_size", kernel_size, 2), options
    )
    if max(batch, 1) * rows.size * columns.size > 2**31:
        raise ValueError(
            f"input_shape {shape} has more than 2**31 pixels, too many to index in int32"
        )
    slots = -(-rows.out_size * columns.out_size // tile) * tile
    _checked_size((batch, slots, rows.kernel * columns.kernel))
    if read_device(device) == "cpu":
        return build_table(batch, rows, columns, tile)
    from dwplan import opencl

    table: Array = opencl.indirection_table(batch, rows, columns, tile)
    return table


def _read_geometry(
    shape: tuple[int, ...], kernel: tuple[int, int], options: Options
) -> tuple[int, Axis, Axis, int]:
    batch, height, width, channels = read_sizes(shape, options.layout)
    return batch, *make_axes((height, width), kernel, options), channels


@lru_cache(maxsize=32)
def _matrix_of(
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    kernel: tuple[int, int],
    options: Options,
    has_bias_column: bool,
) -> tuple[Axis, Axis, tuple[int, ...]]:
    if dtype.itemsize not in _UNSIGNED or dtype.hasobject:
        raise TypeError(f"x must have elements of 1, 2, 4 or 8 bytes, not {dtype}")
    batch, rows, columns, channels = _read_geometry(shape, kernel, options)
    length = rows.kernel * columns.kernel * channels + has_bias_column
    matrix = _checked_size((batch, rows.out_size * columns.out_size, length))
    return rows, columns, matrix[not options.layout.batched :]


def _checked_size(shape: tuple[int, ...]) -> tuple[int, ...]:
    if math.prod(shape[1:]) > LARGEST_IMAGE:
        raise ValueError(f"a result of {shape[1:]} per image is over the limit of 2**40 elements")
    return shape


def _read_value(name: str, value: Any, dtype: np.dtype[Any]) -> Array:
    if type(value) is int and value == 0:
        return np.zeros((), dtype)
    arguments.refuse_masked(name, value)
    given = np.asarray(value)
    if given.ndim or (given.dtype.kind not in "biuf" and given.dtype.kind != dtype.kind):
        raise TypeError(f"{name} must be a scalar that {dtype} can hold, not {value!r}")
    with np.errstate(all="ignore"):
        stored = given.astype(dtype)
    # Floats may round, as they do anywhere, but nothing may wrap around or overflow.
    if (dtype.kind in "biu" and stored.item() != given.item()) or (
        dtype.kind == "f" and np.isfinite(given) != np.isfinite(stored)
    ):
        raise ValueError(f"{name}={value!r} does not fit {dtype}")
    return stored


def _is_swapped_complex(array: Array) -> bool:
    """The loops reverse whole elements, but a complex number swaps each half on its own."""
    return array.dtype.kind == "c" and not array.dtype.isnative


def _as_unsigned(array: Array) -> Array:
    """The same bytes as unsigned integers, which is all that a copy needs to know."""
    unsigned = _UNSIGNED[array.itemsize]
    if array.dtype.isnative:
        return array.view(unsigned)
    if _is_swapped_complex(array):
        return array.astype(array.dtype.newbyteorder("=")).view(unsigned)
    return array.view(unsigned.newbyteorder())


@lru_cache(maxsize=32)
def _executor(
    layout: Layout, image: tuple[int, ...], rows: Axis, columns: Axis, length: int, itemsize: int
) -> Executor:
    channels = layout.to_nhwc((1,) * layout.batched + image)[3]
    return executors.bind(
        plan_unfold(isa.TARGET, layout, rows, columns, channels, length, _UNSIGNED[itemsize])
    )
