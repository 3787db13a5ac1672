"""The axis orders of inputs and weights, and how each maps onto the one order used inside."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from dwplan.spec import arguments
from dwplan.spec.arguments import Array
from dwplan.spec.caching import cached_property

LayoutName: TypeAlias = Literal["NHWC", "NCHW", "NLC", "NCL", "HWC", "CHW", "HW"]
WeightsLayoutName: TypeAlias = Literal["HWIO", "OIHW", "OHWI", "IHWO", "LIO", "OIL", "OLI", "ILO"]


@dataclass(frozen=True, eq=False)
class Layout:
    """An order of input axes. Inside, every input is (N, H, W, C) and a missing axis has size 1.

    Problems use only those in `LAYOUTS`, so their caches can hash a layout by identity.
    """

    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return read_layout, (self.name,)

    @cached_property
    def axes(self) -> tuple[int, ...]:
        """Where N, H, W and C stand in an array of this layout, or -1."""
        return tuple(self.name.replace("L", "W").find(letter) for letter in "NHWC")

    @cached_property
    def spatial_axes(self) -> int:
        return 1 if "L" in self.name else 2

    @cached_property
    def channels_first(self) -> bool:
        return 0 <= self.axes[3] < self.axes[2]

    @property
    def batched(self) -> bool:
        return self.name[0] == "N"

    def to_nhwc(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if len(shape) != len(self.name):
            fitting = [name for name in LAYOUTS if len(name) == len(shape)]
            hint = f"; layouts with {len(shape)} are {arguments.quoted(fitting)}" if fitting else ""
            raise ValueError(
                f"the input has shape {shape}, but layout {self.name!r} has "
                f"{len(self.name)} axes{hint}"
            )
        return tuple([shape[axis] if axis >= 0 else 1 for axis in self.axes])

    def from_nhwc(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple([shape[self.axes.index(axis)] for axis in range(len(self.name))])


LAYOUTS: dict[str, Layout] = {name: Layout(name) for name in get_args(LayoutName)}
# By the number of spatial axes. The first two are the defaults for channels last and first.
_WEIGHTS_LAYOUTS: dict[int, list[str]] = {
    axes: [name for name in get_args(WeightsLayoutName) if len(name) == axes + 2] for axes in (1, 2)
}


def read_layout(name: str) -> Layout:
    return LAYOUTS[arguments.choice("layout", name, LAYOUTS)]


def read_weights_layout(name: str | None, layout: Layout) -> str | None:
    if name is None:
        return None
    return arguments.choice("weights_layout", name, _WEIGHTS_LAYOUTS[layout.spatial_axes])


class WeightsOrder(NamedTuple):
    """How the caller's weights become (kh, kw, input channels per group, output channels)."""

    given_shape: tuple[int, ...]
    axes: tuple[int, ...]
    shape: tuple[int, int, int, int]

    def view(self, weights: Array) -> Array:
        return weights.transpose(self.axes).reshape(self.shape)


def find_weights_order(
    shape: tuple[int, ...],
    weights_layout: str | None,
    layout: Layout,
    input_shape: tuple[int, ...],
    groups: int | None,
) -> WeightsOrder:
    """Read a weights shape. `groups` is None for depthwise_conv, which takes more spellings."""
    channels = layout.to_nhwc(input_shape)[3]
    name = weights_layout or default_weights_layout(layout)
    order = _read(shape, name, channels, groups)
    others = {
        other: reading
        for other in _WEIGHTS_LAYOUTS[layout.spatial_axes]
        if other != name and (reading := _read(shape, other, channels, groups))
    }
    if order is None:
        hints = [f"weights_layout={other!r}" for other in others] + [
            f"layout={other.name!r}"
            for other in LAYOUTS.values()
            if other != layout
            and len(other.name) == len(input_shape)
            and _read(
                shape,
                weights_layout or default_weights_layout(other),
                other.to_nhwc(input_shape)[3],
                groups,
            )
        ]
        given = f"an input of shape {input_shape} in layout {layout.name!r}"
        if groups is not None and channels % groups:
            message = f"groups={groups} must divide the {channels} channels of {given}"
        else:
            message = (
                f"weights have shape {shape}, but {given} has {channels} channels and needs "
                f"{_wanted(name, channels, groups)}"
            )
        raise ValueError(message + (f"; the shapes fit {' or '.join(hints)}" if hints else ""))
    height, width = order.shape[:2]
    if weights_layout is None and layout.spatial_axes == 2 and height != width:
        for other, reading in others.items():
            if reading.shape[0] == reading.shape[1] > 1:
                raise ValueError(
                    f"weights of shape {shape} are a {height}×{width} kernel as {name!r} but a "
                    f"{reading.shape[0]}×{reading.shape[1]} one as {other!r}: pass weights_layout"
                )
    return order


def default_weights_layout(layout: Layout) -> str:
    return _WEIGHTS_LAYOUTS[layout.spatial_axes][layout.channels_first]


def _read(
    shape: tuple[int, ...], name: str, channels: int, groups: int | None
) -> WeightsOrder | None:
    letters = name.replace("L", "W")
    spatial = len(letters) - 2
    # Keras's depthwise spellings end in (C) or (C, M), which flatten to the output channels.
    keras = groups is None and name.endswith("IO")
    if len(shape) == len(letters):
        axes = tuple(letters.index(letter) for letter in "HWIO" if letter in letters)
        *kernel, depth, outputs = (shape[axis] for axis in axes)
        if keras and depth == channels:
            depth, outputs = 1, depth * outputs
    elif keras and shape[spatial:] == (channels,):
        axes, kernel, depth, outputs = tuple(range(len(shape))), list(shape[:-1]), 1, channels
    elif channels == 1 and len(shape) == spatial:
        axes, kernel, depth, outputs = tuple(range(len(shape))), list(shape), 1, 1
    else:
        return None
    groups = groups or channels
    if groups == 0 or 0 in shape or depth * groups != channels or outputs % groups:
        return None
    return WeightsOrder(shape, axes, (kernel[0] if spatial == 2 else 1, kernel[-1], depth, outputs))


def _wanted(name: str, channels: int, groups: int | None) -> str:
    if groups is None:
        depth, outputs = 1, f"{channels}·M"
    else:
        depth, outputs = channels // groups, "out" if groups == 1 else f"a multiple of {groups}"
    sizes = {"H": "kh", "W": "kw", "L": "k", "I": str(depth), "O": outputs}
    wanted = f"({', '.join(sizes[letter] for letter in name)})"
    if groups is None and name.endswith("IO"):
        kernel = ", ".join(sizes[letter] for letter in name[:-2])
        wanted = f"({kernel}, {channels}), ({kernel}, {channels}, M) or {wanted}"
    return f"{wanted} as {name!r}, with no size 0"
