"""A schedule in words and short tables. Everything here is read from what runs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dwplan.planner import strategies
from dwplan.planner.offer import Offer
from dwplan.planner.phases import Phase
from dwplan.planner.schedule import Layer, Schedule
from dwplan.planner.tiles import input_taps
from dwplan.planner.views import axis_view, phase_count
from dwplan.planner.windows import Window
from dwplan.spec.problem import Axis, Problem
from dwplan.spec.transposed import TransposedProblem

_MOST_ROWS = 4  # of views per axis; windows and layers get twice as many
_AXIS_NAMES = ("rows", "columns", "channels")


def amount(value: float, unit: str, base: int = 1000) -> str:
    """Three digits and a prefix, such as 12.5 MFLOP."""
    prefixes = ("", "k", "M", "G", "T", "P") if base == 1000 else ("", "Ki", "Mi", "Gi", "Ti", "Pi")
    power = min(int(math.log(max(value, 1), base)), len(prefixes) - 1)
    value /= base**power
    digits = f"{value:.0f}" if value >= 100 or not power else f"{value:.3g}"
    return f"{digits} {prefixes[power]}{unit}"


def size(count: float) -> str:
    return amount(count, "B", 1024)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def fields(**values: str) -> list[str]:
    return [f"  {label:<10}{value}" for label, value in values.items()]


def table(rows: Sequence[Sequence[object]], left: Sequence[int] = (0,)) -> list[str]:
    """Aligned columns: numbers to the right, and the columns in `left` to the left."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  "
        + "  ".join(
            cell.ljust(width) if index in left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]


def _some(count: int, most: int) -> list[int | None]:
    """Indices to show, with None for those left out."""
    return list(range(count)) if count <= most else [*range(most - 2), None, count - 1]


def title(problem: Problem) -> str:
    axes = (problem.rows, problem.columns)[2 - problem.layout.spatial_axes :]

    def per_axis(values: Sequence[object]) -> str:
        return str(values[0]) if len(set(values)) == 1 else "×".join(map(str, values))

    depthwise = problem.depth == 1 and (problem.groups > 1 or problem.multiplier == 1)
    kind = "depthwise" if depthwise else "grouped" if problem.groups > 1 else "dense"
    parts = [f"{kind} {'×'.join(str(axis.kernel) for axis in axes)}"]
    if depthwise and problem.multiplier > 1:
        parts.append(f"multiplier {problem.multiplier}")
    elif kind == "grouped":
        parts.append(f"{problem.groups} groups")
    for name in ("stride", "dilation"):
        if max(values := [getattr(axis, name) for axis in axes]) > 1:
            parts.append(f"{name} {per_axis(values)}")
    pads = [(axis.pad_before, axis.pad_after) for axis in axes]
    if any(map(any, pads)):
        mode = "" if problem.padding_mode == "zeros" else f"{problem.padding_mode} "
        parts.append(f"{mode}padding {per_axis([a if a == b else (a, b) for a, b in pads])}")
    if problem.activation != type(problem.activation)():
        parts.append(str(problem.activation))
    return ", ".join(parts + ["quantized"] * (problem.quantization is not None))


def transposed_title(problem: TransposedProblem) -> str:
    """Its padding is what it crops."""
    return title(
        replace(problem.pointwise, rows=Axis(*problem.rows), columns=Axis(*problem.columns))
    )


def flops(problem: Problem) -> int:
    """Twice the multiply-adds that read the input, in one image."""
    return 2 * math.prod(input_taps(problem)) * problem.depth * problem.out_channels


def totals(problems: Sequence[Problem], batch: int, storage: int, between: int = 0) -> list[str]:
    """`between` is the bytes per image that are written and read again between layers."""
    first, last = problems[0], problems[-1]
    moved = math.prod(first.input_shape(batch)) * first.dtype.itemsize
    moved += batch * (last.output_bytes + 2 * between) + storage
    work = batch * sum(map(flops, problems))
    return fields(
        input=f"{first.input_shape(batch)} {first.dtype}, {first.layout.name}",
        output=f"{last.output_shape(batch)} {last.output_dtype}",
        work=f"{amount(work, 'FLOP')}, {size(moved)} moved, {work / moved:.3g} FLOP per byte",
    )


def memory(storage: int, scratch: int) -> list[str]:
    return fields(
        memory=f"{size(storage)} of packed weights, {size(scratch)} of scratch per thread"
    )


def loops(layer: Layer) -> str:
    arithmetic = layer.offer.arithmetic
    sums = str(arithmetic.dtype)
    if arithmetic.products_per_lane > 1:
        sums += f" sums of {8 * arithmetic.operand_bytes}-bit dot products"
    return f"{arithmetic.isa}, {arithmetic.lanes} lanes of {sums}"


def register_tile(offer: Offer) -> str:
    return f"{offer.algorithm.name.lower()}, {offer.settings.register_tile()}"


def layer_summary(layer: Layer) -> list[str]:
    names = ("columns", "rows", "channels") if layer.offer.sideways else _AXIS_NAMES
    largest = [int(spans.table[:, 1].max()) for spans in layer.spans]
    count = math.prod(len(spans.table) for spans in layer.spans)
    shape = " × ".join(f"{largest[axis]} {names[axis]}" for axis in layer.tiling.order)
    copies = f"{layer.offer.copies}, tile by tile" if layer.offer.copies else "none"
    weights = "; the weights if x is off a cache line" * layer.offer.copies_weights
    return fields(
        strategy=f"{layer.name}: {strategies.BY_NAME[layer.name].summary}",
        loops=loops(layer),
        registers=register_tile(layer.offer),
        tiles=f"{count:,} per image, of up to {shape} (outermost loop first)",
        copies=f"{copies}, for contiguous arrays; all of x if out overlaps it{weights}",
    )


def candidates(layer: Layer, forced: bool) -> list[str]:
    rows: list[tuple[str, str, str]] = [("strategy", "cycles", "")]
    for name, offer in strategies.collect_offers(layer.choice).items():
        if isinstance(offer, Offer):
            verdict = "forced" if forced else "chosen: the cheapest"
            rows.append((name, amount(offer.cost, "").strip(), verdict * (name == layer.name)))
        else:
            rows.append((name, "-", offer))
    heading, largest = "Candidates, with estimated cycles per image", layer.choice.problem
    if largest != layer.problem:
        sizes = (largest.rows.size, largest.columns.size)[2 - largest.layout.spatial_axes :]
        heading += f" of {'×'.join(map(str, sizes))}, the largest in its class"
    return ["", heading, *table(rows, left=(0, 2))]


def views(problem: Problem) -> list[str]:
    counts = phase_count(problem.rows), phase_count(problem.columns)
    if counts == (1, 1):
        return ["", "1 view: there is no dilation to split"]
    rows: list[Sequence[object]] = [
        ("axis", "phase", "outputs", "inputs", "from", "step", "padding")
    ]
    for name, axis in (("rows", problem.rows), ("columns", problem.columns)):
        if phase_count(axis) > 1:
            rows += [_view_row(name, axis, phase) for phase in _some(phase_count(axis), _MOST_ROWS)]
    heading = (
        f"{plural(math.prod(counts), 'view')}: {counts[0]} × {counts[1]} phases, each undilated"
    )
    return ["", heading, *table(rows)]


def _view_row(name: str, axis: Axis, phase: int | None) -> Sequence[object]:
    if phase is None:
        return (name, "...", "", "", "", "", "")
    view = axis_view(axis, phase)
    padding = f"{view.pad_before}, {view.pad_after}"
    return name, phase, view.out_size, view.in_size, view.start, axis.dilation, padding


def phases(layers: Mapping[Phase, Layer], spatial_axes: int) -> list[str]:
    """Those of a transposed layer."""
    rows: list[Sequence[object]] = []
    for phase, layer in layers.items():
        outputs = "×".join(str(len(axis.outputs)) for axis in phase[2 - spatial_axes :])
        what = title(layer.problem) if phase.has_taps else "fills the result first"
        rows.append((phase.name(spatial_axes), outputs, what, layer.name))
    shown = [
        ("...", "", "", "") if i is None else rows[i] for i in _some(len(rows), 4 * _MOST_ROWS)
    ]
    heading = f"{plural(len(rows), 'phase')}, each a convolution of stride 1"
    return ["", heading, *table([("", "outputs", "layer", "strategy"), *shown], (0, 2, 3))]


def windows(shares: Sequence[Window], schedule: Schedule) -> list[str]:
    unit = "bands" if len(schedule.layers) > 1 else "tiles"
    rows: list[Sequence[object]] = [("thread", unit, "images", "share")]
    for index in _some(len(shares), 2 * _MOST_ROWS):
        if index is None:
            rows.append(("...", "", "", ""))
            continue
        start, stop, share = shares[index]
        first, last = start // schedule.tiles_per_image, (stop - 1) // schedule.tiles_per_image
        images = f"{first}–{last}" if last > first else str(first) * (stop > start)
        rows.append((index, f"{stop - start:,}", images, f"{share:.1%}"))
    return ["", f"{plural(len(shares), 'window')}, balanced by cost", *table(rows)]


def groups(schedules: Sequence[Schedule], batch: int) -> list[str]:
    """Which layers of a block are fused, and what that saves."""
    rows: list[Sequence[object]] = []
    saved = 0
    for schedule in schedules:
        for layer in schedule.layers:
            written = layer.problem.output_bytes
            if layer is not schedule.layers[-1]:
                saved += 2 * batch * written
                fate = f"fused: stays in cache, in {plural(schedule.tiles_per_image, 'band')}"
            else:
                fate = "the result" if schedule is schedules[-1] else "apart: written to memory"
            rows.append((len(rows), title(layer.problem), layer.name, size(written), fate))
    shown = [
        ("...", "", "", "", "") if index is None else rows[index]
        for index in _some(len(rows), 4 * _MOST_ROWS)
    ]
    heading = ("layer", "", "strategy", "output", "")
    return ["", f"Fusion: {size(saved)} of traffic saved", *table([heading, *shown], (0, 1, 2, 4))]
