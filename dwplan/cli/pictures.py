"""Decode a picture into upright pixels of a given size and number of channels."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from dwplan.spec.arguments import Array

COLOUR_MODES = {1: "L", 3: "RGB", 4: "RGBA"}

# Pillow lists these, though they are documents, videos or data sets.
_NOT_PICTURES = {".h5", ".hdf", ".mpeg", ".mpg", ".pdf", ".ps", ".eps"}
# Pillow takes many of these for TIFF files, and would decode their thumbnails.
_CAMERA_RAW = {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw"}
_OTHER_PICTURES = {".avif", ".dcm", ".exr", ".hdr", ".heic", ".heif", ".hif", ".jxl", ".svg"}

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R 601, as Pillow turns colour to grey
_NATIVE_ORDER = "L" if sys.byteorder == "little" else "B"
_BILINEAR = Image.Resampling.BILINEAR


class Picture(NamedTuple):
    pixels: Array  # (height, width, channels) from 0 to 255, with fractions if it is deeper
    has_more_frames: bool


def picture_suffixes() -> set[str]:
    """They include formats that cannot be decoded, so that such files are reported."""
    return {*Image.registered_extensions(), *_CAMERA_RAW, *_OTHER_PICTURES} - _NOT_PICTURES


def read_picture(
    path: Path, channels: int, height: int | None, width: int | None, keep_depth: bool
) -> Picture:
    """The first frame, on white unless there is a fourth channel for its transparency."""
    with _open(path) as file:
        has_more_frames = _has_more_frames(file, path)
        deep = _deep_grey(file)
        if deep is None and keep_depth and _has_deep_colour(file):
            deep = _deep_colour(file, path)
        if deep is None:
            planes = [_in_mode(ImageOps.exif_transpose(file), channels)]
        else:
            planes = list(map(Image.fromarray, _deep_planes(deep, channels)))
    size = width or planes[0].width, height or planes[0].height
    pixels = np.dstack([np.asarray(plane.resize(size, _BILINEAR)) for plane in planes])
    return Picture(pixels if keep_depth or deep is None else pixels.round(), has_more_frames)


def _open(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix in _CAMERA_RAW:
        raise ValueError("it is a camera's raw file: convert it to PNG or TIFF")
    try:
        return Image.open(path)
    except UnidentifiedImageError:
        raise ValueError(
            f"it is damaged, or Pillow cannot read this kind of {suffix or 'file'}: "
            "convert it to PNG"
        ) from None


def _has_more_frames(file: Any, path: Path) -> bool:
    # Photoshop's further frames are layers of the first, and those in a .jpg are previews of it.
    if file.format == "PSD" or (file.format == "MPO" and path.suffix.lower() != ".mpo"):
        return False
    return bool(getattr(file, "is_animated", False))


def _in_mode(image: Image.Image, channels: int) -> Image.Image:
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if channels < 4:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image.convert(COLOUR_MODES[channels])


class _Deep(NamedTuple):
    """A picture of more than 8 bits, from 0 to 255 in float32. Pillow has no such colour mode."""

    colours: Array  # (height, width, 1 or 3)
    alpha: Array | None = None  # (height, width, 1)

    @classmethod
    def of(cls, levels: Array, white: int, transparent: Any = None) -> _Deep:
        """`levels` has 1 to 4 channels. An even number of them ends with alpha."""
        values = levels.astype(np.float32) / np.float32(white / 255)
        if levels.shape[2] % 2 == 0:
            return cls(values[..., :-1], values[..., -1:])
        if transparent is None:
            return cls(values)
        return cls(values, (levels != transparent).any(2, keepdims=True) * np.float32(255))


def _deep_planes(deep: _Deep, channels: int) -> list[Array]:
    colours, alpha = deep
    if channels < 4 and alpha is not None:
        colours = colours * (alpha / 255) + (255 - alpha)
    if channels == 1:
        return [colours @ _LUMA if colours.shape[2] == 3 else colours[..., 0]]
    planes = [colours[..., index % colours.shape[2]] for index in range(3)]
    if channels == 4:
        planes.append(np.full_like(planes[0], 255) if alpha is None else alpha[..., 0])
    return planes


def _deep_grey(file: Any) -> _Deep | None:
    """Pillow keeps such levels, but its conversions would clip them at 255."""
    if not file.mode.startswith(("I", "F")):
        return None
    if not file.mode.startswith("I;16") and (file.format, file.mode) != ("PPM", "I"):
        raise ValueError("its signed or 32-bit pixels have no standard range: save them as .npy")
    white = 2 ** _tiff_bits(file, default=16) - 1
    levels = np.atleast_3d(np.asarray(ImageOps.exif_transpose(file)))
    if _tiff_tag(file, ExifTags.Base.PhotometricInterpretation) == 0:  # 0 stands for white
        levels = white - levels
    return _Deep.of(levels, white, file.info.get("transparency"))


def _has_deep_colour(file: Any) -> bool:
    if file.format == "PNG":
        return bool(file.tile[0].args.endswith(";16B"))
    if file.format == "PPM":
        return bool(file.tile[0].codec_name == "ppm" and file.tile[0].args[1] > 255)
    return _tiff_bits(file, default=8) == 16


def _deep_colour(file: Any, path: Path) -> _Deep:
    """Pillow keeps the high byte of a sample, so the other byte order yields the low one."""
    tile = file.tile[0]
    if file.format == "PPM":
        shape = file.height, file.width, 3
        levels = np.fromfile(path, ">u2", int(np.prod(shape)), offset=tile.offset)
        return _Deep.of(levels.reshape(shape), white=tile.args[1])
    if tile.args == "LA;16B":  # its four bytes pass through an RGBA image unchanged
        return _Deep.of(_decode(path, "RGBA").view(">u2"), 65535)
    if _tiff_tag(file, ExifTags.Base.PlanarConfiguration) == 2:
        raise ValueError("Pillow cannot read all 16 bits of separate planes: convert it to PNG")
    bands, order = (tile.args if file.format == "PNG" else tile.args[0]).split(";16")
    big, little = (_decode(path, f"{bands.upper()};16{each}") for each in "BL")
    high, low = (big, little) if order.replace("N", _NATIVE_ORDER) == "B" else (little, big)
    levels = high.astype(np.uint16) << 8 | low
    if bands == "CMYK":
        light = 1 - levels / np.float32(65535)
        return _Deep(255 * light[..., :3] * light[..., 3:])
    colours, alpha = _Deep.of(levels, 65535, file.info.get("transparency"))
    if bands == "RGBa" and alpha is not None:  # the colours were stored multiplied by alpha
        colours = np.divide(255 * colours, alpha, out=np.zeros_like(colours), where=alpha > 0)
    return _Deep(colours, alpha)


def _decode(path: Path, raw_mode: str) -> Array:
    """The pixels of a PNG or TIFF file, if its samples were laid out as `raw_mode` says."""
    with _open(path) as file:
        file.tile = [
            tile._replace(args=raw_mode if file.format == "PNG" else (raw_mode, *tile.args[1:]))
            for tile in file.tile
        ]
        return np.asarray(ImageOps.exif_transpose(file))


def _tiff_tag(file: Any, tag: int) -> Any:
    return file.tag_v2.get(tag) if file.format == "TIFF" else None


def _tiff_bits(file: Any, default: int) -> int:
    return int((_tiff_tag(file, ExifTags.Base.BitsPerSample) or [default])[0])
