"""Read a picture or a .npy file as one item of a model's batch."""

from __future__ import annotations

from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

import numpy as np

from dwplan.cli.pictures import COLOUR_MODES, read_picture
from dwplan.graph.values import Port
from dwplan.spec.arguments import Array


class ImageSettings(NamedTuple):
    size: tuple[int, ...] | None
    scale: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool


class Item(NamedTuple):
    path: Path
    x: Array  # without the batch axis
    has_more_frames: bool = False


class Reader:
    """Reads a file as one item of a batch for `port`."""

    def __init__(self, port: Port, settings: ImageSettings) -> None:
        self._dtype, self._settings = port.dtype, settings
        self._shape = shape = (port.shape or ())[1:]
        self._is_channels_last = (
            bool(shape) and shape[-1] in COLOUR_MODES and shape[0] not in (1, 3)
        )
        size = settings.size
        if size and len(size) > 2:
            raise ValueError(f"--size is one number or height,width, not {size}")
        if not all(settings.std):
            raise ValueError("--std must not be 0")
        if len(shape) == 3:
            self._fit_pictures()

    def _fit_pictures(self) -> None:
        """Settings that would fail every picture are refused before any result is removed."""
        shape = self._shape if self._is_channels_last else (*self._shape[1:], self._shape[0])
        height, width, channels = (size if isinstance(size, int) else None for size in shape)
        size, _, mean, std, _ = self._settings
        self._channels = channels or 3
        self._size = (size[0], size[-1]) if size else (height, width)
        if not {len(mean), len(std)} <= {1, self._channels}:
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
        channels, is_float = self._channels, self._dtype.kind == "f"
        if channels not in COLOUR_MODES:
            raise ValueError(f"the model takes {channels} channels, and an image has 1, 3 or 4")
        pixels, has_more_frames = read_picture(path, channels, *self._size, keep_depth=is_float)
        _, scale, mean, std, bgr = self._settings
        if bgr and channels >= 3:
            pixels = pixels[..., [2, 1, 0, 3][:channels]]
        if is_float:
            pixels = (pixels * np.float32(scale) - np.array(mean, "f4")) / np.array(std, "f4")
        x = pixels if self._is_channels_last else pixels.transpose(2, 0, 1)
        return Item(path, x, has_more_frames)
