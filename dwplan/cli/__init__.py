"""The `dwplan` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import dwplan

_LAYER_OPTIONS = ("layout", "stride", "dilation", "padding", "activation", "strategy", "dtype")


def main(argv: Sequence[str] | None = None) -> int:
    """Exits with 0, with 1 if something was skipped, or with 2 if it could not start or go on."""
    arguments = _parser().parse_args(argv)
    try:
        return int(arguments.command(arguments))
    except (ImportError, MemoryError, OSError, TypeError, ValueError) as error:
        print(f"dwplan: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="dwplan", description=dwplan.__doc__)
    commands = parser.add_subparsers(required=True)

    describe = commands.add_parser(
        "describe",
        help="show how a layer or a model would run",
        epilog="example: dwplan describe --shape 1,33,33,960 --dilation 2 --padding same",
    )
    describe.set_defaults(command=_describe)
    describe.add_argument(
        "model", nargs="?", type=Path, help="an ONNX or .tflite file; omit it for a layer"
    )
    describe.add_argument("--shape", type=_sizes, help="of the input, such as 1,56,56,144")
    layer = describe.add_argument_group(
        "a layer, which is depthwise unless --groups says otherwise"
    )
    layer.add_argument("--kernel", type=_sizes, help="such as 7 or 1,21 (default: 3)")
    layer.add_argument("--out-channels", type=_count, help="default: as many as the input has")
    layer.add_argument("--groups", type=_count, help="1 makes it dense")
    layer.add_argument("--layout", type=str.upper, choices=("NHWC", "NCHW", "NLC", "NCL"))
    layer.add_argument("--stride", type=_per_axis)
    layer.add_argument("--dilation", type=_per_axis)
    layer.add_argument("--padding", type=_padding, help="sizes, or same, valid or causal")
    layer.add_argument("--activation")
    layer.add_argument("--strategy")
    layer.add_argument("--dtype", choices=("float16", "float32", "float64"))

    run = commands.add_parser("run", help="run a model over images and .npy files")
    run.set_defaults(command=_run)
    run.add_argument("model", type=Path, help="an ONNX or .tflite file")
    run.add_argument("inputs", type=Path, help="a folder, read with its subfolders, or one file")
    run.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("outputs"),
        help="the folder that gets an .npz file per input (default: %(default)s)",
    )
    run.add_argument("--batch-size", type=_count, default=16, help="default: %(default)s")
    images = run.add_argument_group(
        "images, whose values become (value * scale - mean) / std",
        "Without any of those three, pixels span the range of a quantized model's 8-bit input.",
    )
    images.add_argument("--size", type=_sizes, help="height,width (default: the model's, if fixed)")
    images.add_argument("--scale", type=float, help="default: 1/255")
    images.add_argument("--mean", type=_numbers, help="one, or one per channel")
    images.add_argument("--std", type=_numbers, help="one, or one per channel")
    images.add_argument("--bgr", action="store_true", help="put blue first, as OpenCV does")

    for command in describe, run:
        command.add_argument("--threads", type=_count, help="the most threads to use")
    return parser


def _count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(map(_count, text.replace("x", ",").split(",")))


def _per_axis(text: str) -> int | tuple[int, ...]:
    sizes = _sizes(text)
    return sizes if len(sizes) > 1 else sizes[0]


def _padding(text: str) -> str | int | tuple[int, ...]:
    if text.isalpha():
        return text
    return tuple(map(int, text.split(","))) if "," in text else int(text)


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def _describe(arguments: argparse.Namespace) -> int:
    if arguments.model is None:
        print(_plan_layer(arguments).describe())
        return 0
    for name in ("kernel", "out_channels", "groups", *_LAYER_OPTIONS):
        if getattr(arguments, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} describes a layer, not a model")
    model = dwplan.load(arguments.model, n_threads=arguments.threads)
    print(model.describe(arguments.shape or {}))
    return 0


def _plan_layer(arguments: argparse.Namespace) -> dwplan.Plan:
    shape = arguments.shape
    if shape is None:
        raise ValueError("describe needs a .tflite or an ONNX file, or --shape for a layer")
    options = {name: value for name in _LAYER_OPTIONS if (value := getattr(arguments, name))}
    layout = options.setdefault("layout", "NLC" if len(shape) == 3 else "NHWC")
    if len(shape) != len(layout):
        raise ValueError(f"--shape needs a size for each axis of {layout}, not {shape}")
    channels, axes = shape[layout.index("C")], layout[1:].replace("C", "")
    groups, kernel = arguments.groups or channels, arguments.kernel or (3,)
    if channels % groups:
        raise ValueError(f"--groups {groups} does not divide the input's {channels} channels")
    weights_shape = (
        arguments.out_channels or channels,
        channels // groups,
        *(kernel * len(axes) if len(kernel) == 1 else kernel),
    )
    return dwplan.plan_conv(
        shape,
        np.ones(weights_shape, options.get("dtype", "float32")),
        groups=groups,
        weights_layout="OI" + axes,
        n_threads=arguments.threads,
        **options,
    )


def _run(arguments: argparse.Namespace) -> int:
    try:
        from dwplan.cli.folder import run_folder
        from dwplan.cli.inputs import ImageSettings
    except ImportError as error:
        raise ImportError(
            "run needs the onnx or tflite extra: in a clone of dwplan, pip install '.[onnx]'"
        ) from error

    settings = ImageSettings(*(getattr(arguments, name) for name in ImageSettings._fields))
    model = dwplan.load(arguments.model, n_threads=arguments.threads)
    done, skipped = run_folder(
        model, arguments.inputs, arguments.output, arguments.batch_size, settings
    )
    print(f"{done} done, {skipped} skipped; the results are in {arguments.output}")
    return 1 if skipped else 0
