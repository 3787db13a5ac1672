"""The speeds that dwplan aims for, by suite."""

from collections.abc import Callable, Iterator
from statistics import geometric_mean

from benchmarks.layers import Layer
from benchmarks.results import Finding, Row, ratio

Target = Callable[[list[Row]], Iterator[Finding]]


def measured(rows: list[Row], measure: str) -> list[float]:
    """The values of a property of `Row`, where it has one."""
    return [value for row in rows if (value := getattr(row, measure)) is not None]


def speedup(
    scope: str,
    *means: float,
    worst: float | None = None,
    where: Callable[[Layer], bool] = lambda layer: True,
) -> Target:
    """Over the fastest peer. A second mean is the more ambitious goal."""

    def target(rows: list[Row]) -> Iterator[Finding]:
        if values := measured([row for row in rows if where(row.layer)], "speedup"):
            what = f"speed-up, {scope} ({len(values)})"
            for mean in means:
                yield Finding(f"mean {what}", geometric_mean(values), at_least=mean)
            if worst:
                yield Finding(f"worst {what}", min(values), at_least=worst)

    return target


def family_speedup(families: list[str], mean: float) -> Target:
    scope = " and ".join(families)
    return speedup(scope, mean, worst=0.95, where=lambda layer: layer.family in families)


def slowdown(measure: str, *, mean: float | None = None, worst: float | None = None) -> Target:
    def target(rows: list[Row]) -> Iterator[Finding]:
        if values := measured(rows, measure):
            what = f"time {measure.replace('_', ' ')} ({len(values)})"
            yield Finding(f"mean {what}", geometric_mean(values), at_most=mean)
            yield Finding(f"worst {what}", max(values), at_most=worst)

    return target


def pair(name: str, other: str, at_most: float) -> Target:
    """One layer's time over another's."""

    def target(rows: list[Row]) -> Iterator[Finding]:
        times = {row.layer.name: row.time for row in rows}
        if value := ratio(times.get(name), times.get(other)):
            yield Finding(f"time of {name} over {other}", value, at_most=at_most)

    return target


def _level_with_onnxruntime(rows: list[Row]) -> Iterator[Finding]:
    def over_onnxruntime(row: Row) -> float | None:
        times = [time for name, time in row.peer_times.items() if name.startswith("onnxruntime")]
        return ratio(min(times, default=None), row.time)

    if values := list(filter(None, map(over_onnxruntime, rows))):
        what = f"mean speed-up over ONNX Runtime alone ({len(values)})"
        yield Finding(what, geometric_mean(values), at_least=1)


def _no_cliffs(rows: list[Row]) -> Iterator[Finding]:
    rows = [row for row in rows if row.time and row.time > 50]
    if values := measured(rows, "over_floor"):
        share = 100 * sum(value <= 4 for value in values) / len(values)
        what = f"within 4× of the floor, shapes over 50 µs ({len(values)})"
        yield Finding(what, share, "%", at_least=95)
    yield from speedup("shapes over 50 µs", worst=0.9)(rows)


def _suits_winograd(layer: Layer) -> bool:
    view = min(size // d for size, d in zip(layer.output_shape[1:3], layer.dilation, strict=True))
    return (layer.kernel, layer.stride, layer.groups) == ((3, 3), (1, 1), 1) and view >= 8


_NARROW_TYPE = slowdown("over_float32", mean=1.15, worst=1.6)
_8_BIT = [speedup("all", 2, 2.5, worst=0.95), _NARROW_TYPE]
_IM2COL = [slowdown("over_floor", mean=1.3, worst=1.3)]
_TRANSPOSED = [
    family_speedup(["transposed-depthwise"], 3),
    family_speedup(["transposed-dense"], 1.2),
]
_ABOUT_THE_SAME = 1.25

TARGETS: dict[str, list[Target]] = {
    "nhwc": [
        family_speedup(["mobile", "dilated"], 1.5),
        family_speedup(["large"], 1.8),
        family_speedup(["sequence"], 1.5),
        family_speedup(["narrow"], 4),
        speedup("all", 2, worst=1),
    ],
    "nchw": [speedup("all", 2.5, 3, worst=0.95)],
    "avx2": [speedup("all", 1.7)],
    "int8": _8_BIT,
    "uint8": _8_BIT,
    "float16": [speedup("all", 2, worst=0.95), _NARROW_TYPE],
    "float64": [slowdown("over_float32", mean=2.5)],
    "dense": [
        speedup("all", 1.2, 1.3, worst=0.95),
        speedup("plain 3×3 with views of 8×8 or more", 1.5, where=_suits_winograd),
    ],
    "dense-int8": [_level_with_onnxruntime],
    "dense-uint8": [_level_with_onnxruntime],
    "transposed": _TRANSPOSED,
    "transposed-nchw": _TRANSPOSED,
    "im2col": _IM2COL,
    "im2col-nchw": _IM2COL,
    "slow": [
        pair("dilated-256x64-uint8", "dilated-256x64", 1),
        pair("column-64x512-k87-d2", "row-64x512-k87-d2", _ABOUT_THE_SAME),
        pair("planes-26x256-k4", "planes-26x256-k5", 1),
        pair("planes-26x256-k3-subnormal", "planes-26x256-k3", _ABOUT_THE_SAME),
        pair("pointwise-1000x15x64-subnormal", "pointwise-1000x15x64", _ABOUT_THE_SAME),
    ],
    "sweep": [_no_cliffs],
}


def judge(suite: str, rows: list[Row]) -> list[Finding]:
    return [finding for target in TARGETS.get(suite, []) for finding in target(rows)]
