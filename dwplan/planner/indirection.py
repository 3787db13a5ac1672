"""The input pixel that each tap of each output pixel reads."""

from __future__ import annotations

import numpy as np

from dwplan.planner.views import ceil_div
from dwplan.spec.arguments import Array
from dwplan.spec.problem import Axis


def build_table(batch: int, rows: Axis, columns: Axis, tile: int) -> Array:
    tiles = ceil_div(rows.out_size * columns.out_size, tile)
    table = np.empty((batch, tiles, rows.kernel, columns.kernel, tile), np.int32)
    if batch:
        row, column = np.divmod(np.arange(tiles * tile).reshape(tiles, 1, tile), columns.out_size)
        y, x = _positions(rows, row)[:, :, None], _positions(columns, column)[:, None]
        padding = (y < 0) | (x < 0)
        table[0] = (y * columns.size).astype(np.int32) + x.astype(np.int32)
        images = (np.arange(1, batch) * rows.size * columns.size).astype(np.int32)
        np.add(table[0], images.reshape(-1, 1, 1, 1, 1), out=table[1:])
        np.copyto(table, -1, where=padding)
    return table.reshape(batch, tiles, rows.kernel * columns.kernel, tile)


def _positions(axis: Axis, outputs: Array) -> Array:
    """(tiles, taps, tile) of inputs along one axis, with -1 for padding."""
    taps = np.arange(axis.kernel)[:, None] * axis.dilation
    inputs = outputs * axis.stride - axis.pad_before + taps
    return np.where((inputs >= 0) & (inputs < axis.size), inputs, -1)
