"""Make 8-bit versions of a folder's float ONNX image models, with onnxruntime.quantization."""

import argparse
import logging
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import dwplan
from benchmarks.models.published import (
    FORMS,
    Feed,
    is_chosen,
    is_image,
    make_feed,
    original_of,
    variants,
)
from benchmarks.models.rewriting import attributes_of, with_nodes_rewritten

_PER_CHANNEL_OPSET = 13


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds: Iterable[Feed]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def _unfused(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """ONNX Runtime's quantizer cannot read the FusedConv that its optimiser writes."""
    if node.op_type != "FusedConv":
        yield node
        return
    attributes, [y] = attributes_of(node), node.output
    activation = attributes.pop("activation").decode()
    limits = {f"{y}/{i}": v for i, v in enumerate(attributes.pop("activation_params", ()))}
    for name, limit in limits.items():
        yield make_node(
            "Constant", [], [name], value=onnx.numpy_helper.from_array(np.float32(limit))
        )
    yield make_node("Conv", node.input, [f"{y}/sum"], **attributes)
    yield make_node(activation, [f"{y}/sum", *limits], [y])


def prepare(source: Path, target: Path) -> None:
    """The pre-processing that ONNX Runtime advises, which folds constants and normalisations."""
    model = with_nodes_rewritten(onnx.load(source), _unfused)
    opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset < _PER_CHANNEL_OPSET:
        model = onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)
    onnx.save(model, target)  # given a model in memory, the pre-processing loses its weights
    quantization.quant_pre_process(target, target, skip_symbolic_shape=True)


def quantize(prepared: Path, target: Path, form: str, feeds: Iterable[Feed]) -> None:
    """Each form has the types that ONNX Runtime advises for it."""
    if form == "dynamic":
        quantization.quantize_dynamic(prepared, target, weight_type=QuantType.QUInt8)
        return
    quantization.quantize_static(
        prepared,
        target,
        _Reader(feeds),
        QuantFormat.QDQ if form == "qdq" else QuantFormat.QOperator,
        per_channel=True,
        activation_type=QuantType.QInt8 if form == "qdq" else QuantType.QUInt8,
        weight_type=QuantType.QInt8,
    )


def _convert(path: Path, folder: Path, forms: Sequence[str]) -> None:
    feed = make_feed(path, dwplan.load(path).inputs)
    if not all(is_image(x.shape) for x in feed.values()):
        return
    with tempfile.TemporaryDirectory() as scratch:
        prepare(path, prepared := Path(scratch, path.name))
        for form in forms:
            quantize(prepared, target := folder / f"{path.stem}.{form}.onnx", form, variants(feed))
            print(target, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.models.quantize", description=__doc__)
    parser.add_argument("folder", type=Path, help="see `python -m benchmarks.models.published`")
    parser.add_argument("--output", type=Path, help="default: beside the originals")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS[:2])
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the models' names")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # the quantizer remarks on every tensor that it leaves alone
    (output := options.output or options.folder).mkdir(parents=True, exist_ok=True)
    for path in sorted(options.folder.glob("*.onnx"), key=lambda path: path.stat().st_size):
        if path == original_of(path) and is_chosen(path, options.only):
            _convert(path, output, options.forms)


if __name__ == "__main__":
    main()
