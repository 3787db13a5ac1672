"""Read a picture or a .npy file as one item of a model's batch."""

from __future__ import annotations

from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

import numpy as np

from dwplan.cli.pictures import COLOUR_MODES, read_picture
from dwplan.graph.values import Port
from dwplan.spec.arguments import Array
from dwplan.spec.quantization import quantize


class ImageSettings(NamedTuple):
    size: tuple[int, ...] | None
    scale: float | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    bgr: bool


class Item(NamedTuple):
    path: Path
    x: Array  # without the batch axis
    has_more_frames: bool = False


class Reader:
    """Reads a file as one item of a batch for `port`."""

    def __init__(self, port: Port, settings: ImageSettings) -> None:
        self._dtype, self._quantization, self._settings = port.dtype, port.quantization, settings
        self._shape = shape = (port.shape or ())[1:]
        self._is_channels_last = (
            bool(shape) and shape[-1] in COLOUR_MODES and shape[0] not in (1, 3)
        )
        size, scale, mean, std, _ = settings
        self._scale = np.float32(1 / 255 if scale is None else scale)
        self._mean, self._std = np.array(mean or [0], "f4"), np.array(std or [1], "f4")
        is_told = (scale, mean, std) != (None, None, None)
        self._normalises = port.dtype.kind == "f" or bool(port.quantization and is_told)
        if size and len(size) > 2:
            raise ValueError(f"--size is one number or height,width, not {size}")
        if not self._std.all():
            raise ValueError("--std must not be 0")
        if len(shape) == 3:
            self._fit_pictures()

    def _fit_pictures(self) -> None:
        """Settings that would fail every picture are refused before any result is removed."""
        shape = self._shape if self._is_channels_last else (*self._shape[1:], self._shape[0])
        height, width, channels = (size if isinstance(size, int) else None for size in shape)
        size = self._settings.size
        self._channels = channels or 3
        self._size = (size[0], size[-1]) if size else (height, width)
        if not {len(self._mean), len(self._std)} <= {1, self._channels}:
            raise ValueError(f"--mean and --std take one number or {self._channels}")
        if height not in (None, self._size[0]) or width not in (None, self._size[1]):
            raise ValueError(f"--size is {self._size}, but the model takes {shape[:2]}")

    def read(self, path: Path) -> Item:
        if not S_ISREG(path.stat().st_mode):  # opening a pipe would wait for ever
            raise ValueError("it is not a regular file")
        item = self._read_array(path) if path.suffix.lower() == ".npy" else self._read_picture(path)
        return item._replace(x=self._convert(item.x))

    def _convert(self, x: Array) -> Array:
        if x.dtype.kind not in "biuf":
            raise ValueError(f"it holds {x.dtype}, and the model takes {self._dtype}")
        if self._quantization and x.dtype.kind == "f":  # real values, and not stored ones
            if not np.isfinite(x).all():
                raise ValueError(f"its NaN or infinite values do not fit the model's {self._dtype}")
            return quantize(x, *self._quantization, self._dtype)
        with np.errstate(all="ignore"):
            converted = np.asarray(x).astype(self._dtype, copy=False)
        if self._dtype.kind == "f":  # rounding is expected, and overflow is not
            fits = np.array_equal(np.isinf(converted), np.isinf(x))
        else:
            fits = np.array_equal(converted, x)
        if not fits:
            raise ValueError(f"its values do not fit the model's {self._dtype}")
        return converted

    def _read_array(self, path: Path) -> Item:
        with path.open("rb") as file:
            x = np.lib.format.read_array(file, allow_pickle=False)
        return Item(path, x[0] if x.ndim == len(self._shape) + 1 and len(x) == 1 else x)

    def _read_picture(self, path: Path) -> Item:
        if len(self._shape) != 3:
            raise ValueError(f"the model takes items of shape {self._shape}, which are not images")
        channels, normalises = self._channels, self._normalises
        if channels not in COLOUR_MODES:
            raise ValueError(f"the model takes {channels} channels, and an image has 1, 3 or 4")
        pixels, has_more_frames = read_picture(path, channels, *self._size, keep_depth=normalises)
        if self._settings.bgr and channels >= 3:
            pixels = pixels[..., [2, 1, 0, 3][:channels]]
        if normalises:
            pixels = (pixels * self._scale - self._mean) / self._std
        elif self._quantization:  # a converter fits the type's range to that of its pictures
            pixels = pixels.astype(np.int16) + np.iinfo(self._dtype).min
        x = pixels if self._is_channels_last else pixels.transpose(2, 0, 1)
        return Item(path, x, has_more_frames)
