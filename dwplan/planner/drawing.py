"""A picture of a schedule: the first image's outputs, coloured by view and by window."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dwplan.planner.schedule import Schedule
from dwplan.planner.tiles import Cut, Spans
from dwplan.planner.windows import Window
from dwplan.spec.arguments import Array

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#999999")
_MOST_CELLS = 32  # per axis
_CELL = 9  # pixels of the picture


def draw(schedule: Schedule, windows: Sequence[Window]) -> str:
    """An SVG of the top left corner of the output's first channel."""
    problem = schedule.layers[-1].problem
    rows = np.arange(min(problem.rows.out_size, _MOST_CELLS))[:, None]
    columns = np.arange(min(problem.columns.out_size, _MOST_CELLS))[None, :]
    phases = rows % problem.rows.dilation * problem.columns.dilation
    starts = [window.start for window in windows]
    owners = np.searchsorted(starts, _tile_numbers(schedule, rows, columns), side="right") - 1
    width, height = max(columns.size * _CELL, 130) + 20, rows.size * _CELL + 24
    grids = {
        "outputs by view": phases + columns % problem.columns.dilation,
        "outputs by window": owners,
    }
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{2 * width}" height="{height}">']
    for index, (caption, numbers) in enumerate(grids.items()):
        parts.append(
            f'<text x="{index * width}" y="14" font-family="sans-serif" font-size="13" '
            f'fill="#777">{caption}</text>'
        )
        parts += [
            f'<rect x="{index * width + j * _CELL}" y="{22 + i * _CELL}" width="{_CELL - 1}" '
            f'height="{_CELL - 1}" fill="{_COLOURS[number % len(_COLOURS)]}"/>'
            for (i, j), number in np.ndenumerate(numbers)
        ]
    return "".join([*parts, "</svg>"])


def _tile_numbers(schedule: Schedule, rows: Array, columns: Array) -> Array:
    if len(schedule.layers) > 1:
        places = np.broadcast_arrays(rows, columns)[schedule.bands.axis]
        return np.asarray(schedule.band_edges.searchsorted(places, "right") - 1)
    layer = schedule.layers[0]
    if layer.offer.sideways:
        rows, columns = columns, rows
    indices = (
        _span_of(rows, layer.tiling.rows, layer.spans[0]),
        _span_of(columns, layer.tiling.columns, layer.spans[1]),
        np.zeros((1, 1), np.intp),
    )
    order = layer.tiling.order
    counts = [len(layer.spans[axis].table) for axis in order]
    return np.asarray(np.ravel_multi_index([indices[axis] for axis in order], counts))


def _span_of(outputs: Array, cut: Cut, spans: Spans) -> Array:
    """Spans are listed phase by phase, and in order within each."""

    def rank(positions: Array) -> Array:
        return np.asarray(positions % cut.out_step * cut.length + positions // cut.out_step)

    return np.asarray(rank(spans.table[:, 0]).searchsorted(rank(outputs), "right") - 1)
