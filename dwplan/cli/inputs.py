"""Find images and .npy files, and read each as one item of a model's batch."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from dwplan.onnx import Port
from dwplan.spec.arguments import Array

_COLOUR_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_OTHER_DOCUMENTS = {".h5", ".hdf", ".mpeg", ".mpg", ".pdf", ".ps", ".eps"}  # Pillow lists these too


class ImageSettings(NamedTuple):
    size: tuple[int, ...] | None
    scale: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool


def find_inputs(source: Path) -> list[Path]:
    if source.is_file():
        return [source]
    if not source.is_dir():
        raise ValueError(f"{source} is neither a folder nor a file")
    suffixes = {".npy", *Image.registered_extensions()} - _OTHER_DOCUMENTS
    paths = sorted(
        path
        for path in source.rglob("*")
        if path.suffix.lower() in suffixes
        and not any(part.startswith(".") for part in path.relative_to(source).parts)
        and (path.is_file() or not path.exists())  # a broken link is reported
    )
    if not paths:
        raise ValueError(f"{source} holds no images or .npy files")
    return paths


class Reader:
    """Reads a file as one item of a batch for `port`."""

    def __init__(self, port: Port, settings: ImageSettings) -> None:
        self._dtype, self._settings = port.dtype, settings
        self._shape = shape = (port.shape or ())[1:]
        self._is_channels_last = (
            bool(shape) and shape[-1] in _COLOUR_MODES and shape[0] not in (1, 3)
        )
        if settings.size and len(settings.size) > 2:
            raise ValueError(f"--size is one number or height,width, not {settings.size}")
        if not all(settings.std):
            raise ValueError("--std must not be 0")

    def read(self, path: Path) -> Array:
        if path.suffix.lower() != ".npy":
            return self._convert(self._read_image(path))
        with path.open("rb") as file:
            x = np.lib.format.read_array(file, allow_pickle=False)
        if x.ndim == len(self._shape) + 1 and len(x) == 1:
            x = x[0]
        return self._convert(x)

    def _convert(self, x: Array) -> Array:
        converted = np.asarray(x.astype(self._dtype, casting="same_kind"))
        if self._dtype.kind in "iu" and not np.array_equal(converted, x):
            raise ValueError(f"its values do not fit the model's {self._dtype}")
        return converted

    def _read_image(self, path: Path) -> Array:
        if len(self._shape) != 3:
            raise ValueError(f"the model takes items of shape {self._shape}, which are not images")
        shape = self._shape if self._is_channels_last else (*self._shape[1:], self._shape[0])
        channels = shape[2] if isinstance(shape[2], int) else 3
        if channels not in _COLOUR_MODES:
            raise ValueError(f"the model takes {channels} channels, and an image has 1, 3 or 4")
        size, scale, mean, std, bgr = self._settings
        if not {len(mean), len(std)} <= {1, channels}:
            raise ValueError(f"--mean and --std take one number or {channels}")
        with Image.open(path) as file:
            image = _eight_bit(ImageOps.exif_transpose(file)).convert(_COLOUR_MODES[channels])
        wanted = (size[0], size[-1]) if size else shape[:2]
        height, width = (
            given if isinstance(given, int) else own
            for given, own in zip(wanted, (image.height, image.width), strict=True)
        )
        pixels = np.atleast_3d(np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)))
        if bgr and channels >= 3:
            pixels = pixels[..., [2, 1, 0, 3][:channels]]
        if self._dtype.kind == "f":
            pixels = (pixels * np.float32(scale) - np.array(mean, "f4")) / np.array(std, "f4")
        return pixels if self._is_channels_last else pixels.transpose(2, 0, 1)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip deeper pixels at 255."""
    if image.mode.startswith("I;16"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no standard range: save them as .npy")
    return image
