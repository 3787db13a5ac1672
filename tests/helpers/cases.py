"""Layers to test: each makes its own seeded data and checks a result against the reference.

case = random_case(seed, "depthwise", dtype="float16", layout="NCHW")
case.check(case.plan().run(case.x))
"""

import json
import random
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import reference

import dwplan
from dwplan.spec.caching import cached_property

ROOT = Path(__file__).resolve().parents[2]
# The project's own lists, and then other people's, which are not distributed with it.
WORKLOADS = (ROOT / "tests" / "data", ROOT.parent / "shared" / "workloads")

LAYOUTS = ("NHWC", "NCHW", "NLC", "NCL", "HWC", "CHW", "HW")
PADDING_MODES = ("zeros", "reflect", "replicate", "circular", "symmetric")
FLOAT_TYPES = ("float32", "float64", "float16")
QUANTIZED_TYPES = ("uint8", "int8")
CLAMPS = (None, "relu", "relu6", (-0.75, 1.25))
ACTIVATIONS = (*CLAMPS, "hardswish", "silu")
KINDS = ("depthwise", "grouped", "dense", "pointwise", "3x3")


def to_layout(array, layout, full="NHWC"):
    """A contiguous copy of an array whose axes are `full`, with the axes that `layout` names."""
    letters = layout.replace("L", "W")
    kept = [full.index(letter) for letter in letters]
    dropped = [axis for axis in range(4) if axis not in kept]
    return array.transpose(kept + dropped).reshape([array.shape[axis] for axis in kept]).copy()


def to_nhwc(array, layout):
    letters = layout.replace("L", "W")
    letters += "".join(letter for letter in "NHWC" if letter not in letters)
    padded = array.reshape(array.shape + (1,) * (4 - array.ndim))
    return padded.transpose([letters.index(letter) for letter in "NHWC"])


@dataclass(frozen=True)
class Case:
    """A layer in (N, H, W, C) terms. An 8-bit `dtype` makes it a quantized one."""

    shape: tuple
    out_channels: int
    groups: int
    kernel: tuple = (3, 3)
    stride: tuple = (1, 1)
    dilation: tuple = (1, 1)
    padding: tuple = reference.NO_PADDING
    padding_mode: str = "zeros"
    layout: str = "NHWC"
    dtype: str = "float32"
    activation: object = None
    has_bias: bool = True
    seed: int = 0

    def but(self, **changes):
        return replace(self, **changes)

    @property
    def quantized(self):
        return self.dtype in QUANTIZED_TYPES

    @property
    def terms(self):
        return self.kernel[0] * self.kernel[1] * self.shape[3] // self.groups

    @property
    def weights_layout(self):
        name = "OIHW" if self.layout in ("NCHW", "NCL", "CHW") else "HWIO"
        return name.replace("HW", "L") if "L" in self.layout else name

    def _values(self, stream, shape, dtype):
        rng = np.random.default_rng([self.seed, stream])
        if not self.quantized:
            return rng.standard_normal(shape).astype(dtype)
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    @cached_property
    def nhwc(self):
        return self._values(0, self.shape, self.dtype)

    @cached_property
    def hwio(self):
        shape = (*self.kernel, self.shape[3] // self.groups, self.out_channels)
        if self.quantized:
            return self._values(1, shape, random.Random(self.seed).choice(QUANTIZED_TYPES))
        return (self._values(1, shape, "float64") * (2 / self.terms**0.5)).astype(self.dtype)

    @cached_property
    def x(self):
        return to_layout(self.nhwc, self.layout)

    @cached_property
    def weights(self):
        return to_layout(self.hwio, self.weights_layout, "HWIO")

    @cached_property
    def bias(self):
        if not self.has_bias:
            return None
        if self.quantized:
            return self._values(2, self.out_channels, "int16").astype(np.int32) // 4
        return self._values(2, self.out_channels, self.dtype)

    @cached_property
    def scales_and_zero_points(self):
        """Of the input, the weights and the output, chosen so that few outputs saturate."""
        rng = np.random.default_rng([self.seed, 3])
        scale_shape, zero_shape = (self.out_channels if rng.random() < 0.5 else () for _ in "sz")
        weights_zero = self._values(4, zero_shape, self.hwio.dtype)
        if rng.random() < 0.4:  # symmetric weights, as most converters write them
            weights_zero = np.full(zero_shape, 0 if self.hwio.dtype == np.int8 else 128)
        weights_scale = rng.uniform(0.5, 1.5, scale_shape) / (100 * self.terms**0.5)
        input_zero, output_zero = self._values(5, 2, self.dtype).tolist()
        raw_sums = self.activation is None and rng.random() < 0.3
        return (
            (0.02, input_zero),
            (weights_scale.tolist(), weights_zero.tolist()),
            None if raw_sums else (0.04, output_zero),
        )

    @property
    def geometry(self):
        """The keywords of `reference.conv`."""
        names = ("groups", "stride", "dilation", "padding", "padding_mode")
        return {name: getattr(self, name) for name in names}

    @property
    def options(self):
        """The keywords of `dwplan.conv`."""
        spatial = slice(1 if "L" in self.layout else 0, 2)
        return self.geometry | {
            "layout": self.layout,
            "weights_layout": self.weights_layout,
            "stride": self.stride[spatial],
            "dilation": self.dilation[spatial],
            "padding": self.padding[spatial],
            "activation": self.activation,
            "quantization": (
                dwplan.Quantization(*self.scales_and_zero_points) if self.quantized else None
            ),
        }

    def plan(self, **options):
        options = self.options | options
        shape = [self.shape["NHWC".index(axis)] for axis in self.layout.replace("L", "W")]
        return dwplan.plan_conv(shape, self.weights, self.bias, dtype=self.dtype, **options)

    @cached_property
    def _expected(self):
        """The exact result, and for floats S and the value before the activation."""
        arrays = self.nhwc, self.hwio, self.bias
        if self.quantized:
            parameters = *self.scales_and_zero_points, self.activation
            return reference.quantized_conv(*arrays, *parameters, **self.geometry), None, None
        linear = reference.conv(*arrays, **self.geometry)
        magnitude = reference.magnitude(*arrays, **self.geometry)
        return reference.activate(linear, self.activation), magnitude, linear

    @property
    def expected(self):
        return to_layout(self._expected[0], self.layout)

    def tolerance(self, strategy=None):
        """The error that docs/numerics.md allows each output, as (N, H, W, C)."""
        exact, magnitude, linear = self._expected
        if self.quantized:
            return np.zeros(exact.shape)
        # The float64 reference rounds as much as a float64 result does.
        unit = 2 * 2.0**-53 if self.dtype == "float64" else 2.0**-24
        allowed = (self.terms + 2) * unit * magnitude
        if strategy == "winograd":
            largest = np.broadcast_to(np.abs(self.hwio).max(axis=(0, 1)), self.hwio.shape)
            widened = reference.magnitude(self.nhwc, largest, self.bias, **self.geometry)
            roundings = (16 if self.kernel == (3, 3) else 4) * (self.hwio.shape[2] + 12)
            # That bound is for the worst inputs. Gaussian ones stay far below it.
            usual = 1e-5 / 2.0**-24 * magnitude.max(initial=0)
            allowed = unit * np.minimum(roundings * widened, usual)
        if self.activation in ("hardswish", "silu"):  # slopes of at most 1.5, and a few roundings
            allowed = 1.5 * allowed + 8 * unit * np.abs(linear)
        if self.dtype == "float16":
            allowed = allowed + np.maximum(2.0**-11 * (np.abs(exact) + allowed), 2.0**-25)
        return allowed

    def check(self, y, strategy=None):
        """Assert that `y` is this layer's result, naming the first wrong output otherwise."""
        exact, label = self._expected[0], f"{self} with strategy {strategy}"
        assert y.dtype == (exact.dtype if self.quantized else self.dtype), label
        assert y.shape == self.expected.shape, label
        actual = to_nhwc(y, self.layout).astype(np.float64)
        wrong = ~(np.abs(actual - exact) <= self.tolerance(strategy))
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            raise AssertionError(
                f"{wrong.sum()} of {wrong.size} outputs are wrong, first at (n, y, x, c) = {at}: "
                f"{actual[at]} for {exact[at]}, in {label}"
            )


def depthwise(shape, kernel=(3, 3), multiplier=1, **fields):
    return Case(shape, shape[3] * multiplier, shape[3], kernel, **fields)


def random_case(seed, kind="depthwise", **fixed):
    """A small layer of one of KINDS. Any field of Case may be fixed; the seed draws the others.

    Channel counts gather around the vector widths, where tails begin.
    """
    rng = random.Random(f"{kind} {seed}")
    layout = fixed.get("layout") or rng.choices(LAYOUTS, (8, 6, 2, 2, 1, 1, 1))[0]
    dtype = fixed.get("dtype") or rng.choice(("float32", *FLOAT_TYPES, *QUANTIZED_TYPES))
    mode = fixed.get("padding_mode") or rng.choices(PADDING_MODES, (8, 1, 1, 1, 1))[0]
    groups, depth, multiplier = (1, 1, 1) if layout == "HW" else _random_channels(rng, kind)
    rows = (1, 1, 1, 1, (0, 0)) if "L" in layout else _random_axis(rng, kind, mode, 24)
    columns = _random_axis(rng, kind, mode, 150 if "L" in layout or rng.random() < 0.15 else 40)
    size, kernel, stride, dilation, padding = zip(rows, columns, strict=True)
    batch = rng.choice((1, 1, 2, 3)) if layout[0] == "N" else 1
    case = Case(
        (batch, *size, groups * depth),
        groups * multiplier,
        groups,
        kernel,
        stride,
        dilation,
        padding,
        mode,
        layout,
        dtype,
        activation=rng.choice((None, None, *(CLAMPS if dtype in QUANTIZED_TYPES else ACTIVATIONS))),
        has_bias=rng.random() < 0.75,
        seed=seed,
    )
    return case.but(**fixed)


def _random_channels(rng, kind):
    """The groups, and the input and output channels of each."""
    counts = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 80)
    if kind == "depthwise":
        multiplier = rng.choice((1, 1, 1, 1, 1, 2, 2, 3, 4, 8, 17))
        return rng.choice([c for c in counts if c * multiplier <= 160]), 1, multiplier
    if kind == "grouped" or (kind != "dense" and rng.random() < 0.15):
        return rng.choice((2, 3, 4, 5, 8)), *rng.choices((1, 2, 3, 4, 4, 8, 8, 16, 17), k=2)
    return 1, rng.choice(counts), rng.choice(counts)


def _random_axis(rng, kind, mode, longest):
    """The size, kernel, stride, dilation and padding of an axis that has outputs."""
    kernels = {"pointwise": (1,), "3x3": (3,), "depthwise": (1, 2, 3, 3, 3, 4, 5, 5, 7, 9, 13)}
    while True:
        size = rng.randint(1, rng.choice((6, longest, longest)))
        kernel = rng.choice(kernels.get(kind, (1, 2, 3, 3, 3, 4, 5)))
        stride = 1 if kind == "3x3" else rng.choice((1, 1, 1, 1, 1, 2, 2, 3, 5))
        dilation = rng.choice((1, 1, 1, 1, 2, 2, 3, 4, 7))
        reach = (kernel - 1) * dilation + 1
        same = ((reach - 1) // 2, reach // 2)
        padding = rng.choice(
            ((0, 0), same, same, (rng.randint(0, reach), rng.randint(0, reach + 2)))
        )
        most = {"reflect": size - 1, "circular": size}.get(mode, max(padding))
        if size + sum(padding) >= reach and max(padding) <= most:
            return size, kernel, stride, dilation, padding


def usual_case(seed):
    """A layer like those of real networks. These take the specialised loops, which layers with
    independent random axes seldom reach."""
    rng = random.Random(f"usual {seed}")
    kernel = rng.choice([(3, 3)] * 6 + [(5, 5), (7, 7), (1, 1), (1, 2), (1, 3), (1, 4), (1, 5)])
    stride, dilation = rng.choice([(1, 1), (1, 1), (1, 1), (2, 1), (2, 1), (1, 2), (1, 4), (2, 2)])
    depth, multiplier = rng.choice(
        [(1, 1)] * 12 + [(1, 2), (2, 2), (4, 4), (8, 8), (16, 16), (3, 24)]
    )
    groups = max(
        rng.choice([1, 3, 8, 16, 24, 32, 58, 64, 72, 128, 256, 512, 1024]) // multiplier, 1
    )
    pixels = 40_000 // (groups * multiplier)
    width = rng.choice([7, 14, 16, 17, 28, 32, 33, rng.randint(1, 130)])
    height = rng.randint(1, min(max(pixels // width, 9), 40))
    padding = []
    for size, taps in zip((height, width), kernel, strict=True):
        total = (taps - 1) * dilation
        choices = [(total // 2, total - total // 2)] * 3 + [(total, 0), (0, total // 2), (0, 0)]
        padding.append(rng.choice([pad for pad in choices if size + sum(pad) > total]))
    dtype = rng.choice(["float32", "float32", "float16", "float64", "int8", "int8", "uint8"])
    return Case(
        (rng.choice((1, 1, 2)), height, width, groups * depth),
        groups * multiplier,
        groups,
        kernel,
        (stride, stride),
        (dilation, dilation),
        tuple(padding),
        rng.choice(["zeros"] * 9 + ["replicate"]),
        rng.choice(["NHWC", "NCHW"]),
        dtype,
        rng.choice((None, *(CLAMPS if dtype in QUANTIZED_TYPES else ACTIVATIONS))),
        seed=seed,
    )


def workload(file_name):
    """The entries of a list of layers, or none where it is absent."""
    paths = [folder / file_name for folder in WORKLOADS]
    return next((json.loads(path.read_text()) for path in paths if path.exists()), [])


def listed_case(entry):
    """The Case of a workload entry, whose padding is top, bottom, left, right."""
    return Case(
        tuple(entry[size] for size in "nhwc"),
        entry["out_c"],
        entry["groups"],
        *(tuple(entry[name]) for name in ("kernel", "stride", "dilation")),
        padding=(tuple(entry["padding"][:2]), tuple(entry["padding"][2:])),
        layout=entry.get("layout", "NHWC"),
        dtype=entry.get("dtype", "float32"),
    )
