"""The building blocks that only move data: the indirection table and im2col."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pyopencl as cl

from dwplan.opencl import arrays, macros
from dwplan.opencl.device import default_queue
from dwplan.opencl.program import Configure, Grid, Launch, Macros
from dwplan.planner.views import ceil_div
from dwplan.spec import arguments
from dwplan.spec.arguments import Array
from dwplan.spec.layouts import LAYOUTS, Layout
from dwplan.spec.problem import Axis

GROUP_SIZE = 256


def table_shape(batch: int, rows: Axis, columns: Axis, tile: int) -> tuple[int, int, int, int]:
    pixels = rows.out_size * columns.out_size
    return batch, ceil_div(pixels, tile), rows.kernel * columns.kernel, tile


def device_table(
    queue: cl.CommandQueue, batch: int, rows: Axis, columns: Axis, tile: int, padding_mode: str
) -> cl.Buffer:
    """The finished table of at least one image, so that any queue of the context may read it."""
    _, tiles, taps, _ = table_shape(batch, rows, columns, tile)
    entries = tiles * taps * tile
    macros.check_limits(rows, columns, the_table_of_one_image=entries)
    arrays.check_memory(queue, "the indirection table", 4 * batch * entries)
    table = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4 * batch * entries)
    constants = macros.geometry(rows, columns, padding_mode)
    constants.update(TILE=tile, IMAGE_ITEMS=entries)
    configure = _item_per_element(constants, batch * entries)
    Launch(queue.context, "table", configure, (table, batch)).run_and_wait(queue)
    return table


def indirection_table(batch: int, rows: Axis, columns: Axis, tile: int) -> Array:
    """`dwplan.indirection_table`, computed on the default device."""
    queue, shape = default_queue(), table_shape(batch, rows, columns, tile)
    if batch == 0:
        return np.empty(shape, np.int32)
    with arrays.reporting_memory():
        buffer = device_table(queue, batch, rows, columns, tile, "zeros")
        table = np.empty(shape, np.int32)
        cl.enqueue_copy(queue, table, buffer)
    return table


def im2col(
    x: Any,
    layout: Layout,
    rows: Axis,
    columns: Axis,
    pad_value: Array,
    bias_column: Array | None,
    out: Any,
) -> Any:
    """`dwplan.im2col` for NumPy or device arrays."""
    x = arrays.read_input(x)
    dtype = arguments.data_type("x", x.dtype)
    batch, _, _, channels = layout.to_nhwc(x.shape)
    pixels = rows.out_size * columns.out_size
    terms = rows.kernel * columns.kernel * channels + (bias_column is not None)
    macros.check_limits(rows, columns, the_matrix_of_one_image=pixels * terms)
    matrix_layout = LAYOUTS["NLC"] if layout.batched else Layout("LC")
    shape = matrix_layout.from_nhwc((batch, 1, pixels, terms))
    target = arrays.read_output(out, shape, dtype)
    fillers = [_bits(value, dtype) for value in (pad_value, bias_column)]
    constants: Macros = {
        **macros.geometry(rows, columns),
        "ELEMENT_TYPE": macros.c_type(np.dtype(f"u{dtype.itemsize}")),
        "CHANNELS": channels,
        "CHANNELS_FIRST": layout.channels_first,
        "TERMS": terms,
        "IMAGE_ITEMS": pixels * terms,
    }

    def prepare(queue: cl.CommandQueue, x: Any, y: Any) -> Launch:
        source, matrix = arrays.place("x", x, layout), arrays.place("out", y, matrix_layout)
        fixed = (source.start, matrix.start, batch, *fillers)
        configure = _item_per_element(constants | macros.steps(source, matrix), math.prod(shape))
        return Launch(queue.context, "im2col", configure, fixed)

    result = arrays.run_on_device(prepare, x, target, shape, dtype)
    return result if out is None else out


def _item_per_element(constants: Macros, elements: int) -> Configure:
    return lambda most_items: (constants, Grid.covering(elements, min(GROUP_SIZE, most_items)))


def _bits(value: Array | None, dtype: np.dtype[Any]) -> int:
    return 0 if value is None else int(value.astype(dtype).view(f"i{dtype.itemsize}"))
