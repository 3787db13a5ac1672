"""Fast, transparent depthwise and dilated convolution.

`depthwise_conv` and `conv` run a layer in one call. `plan_depthwise_conv` and `plan_conv` make a
`Plan` that runs it many times, and `fuse` joins plans. `load` reads an ONNX or .tflite model.
`dwplan.onnx`, `dwplan.torch` and `dwplan.opencl` are imported on first use. The examples in
docstrings assume these imports:

>>> import numpy as np
>>> import dwplan
"""

import importlib
from types import ModuleType

from dwplan._version import __version__ as __version__
from dwplan.cpu import threads
from dwplan.cpu.isa import show_config
from dwplan.loading import load
from dwplan.planner.views import reduced_view
from dwplan.plans.blocks import fuse
from dwplan.plans.functional import (
    Status,
    conv,
    depthwise_conv,
    plan_conv,
    plan_depthwise_conv,
    validate,
)
from dwplan.plans.plan import Plan
from dwplan.plans.transposed import conv_transpose, plan_conv_transpose
from dwplan.plans.unfold import im2col, indirection_table
from dwplan.spec.quantization import Quantization, dequantize, quantize

__all__ = [
    "Plan",
    "Quantization",
    "Status",
    "conv",
    "conv_transpose",
    "depthwise_conv",
    "dequantize",
    "fuse",
    "im2col",
    "indirection_table",
    "load",
    "plan_conv",
    "plan_conv_transpose",
    "plan_depthwise_conv",
    "quantize",
    "reduced_view",
    "show_config",
    "validate",
]

threads.set_up()


def __dir__() -> list[str]:
    # The optional parts are left out, or help() and completion would import PyTorch.
    return [*__all__, "__version__"]


def __getattr__(name: str) -> ModuleType:
    """Import the optional parts, and the packages that they need, on first use."""
    if name in ("onnx", "opencl", "torch"):
        return importlib.import_module(f"dwplan.{name}")
    raise AttributeError(f"module 'dwplan' has no attribute {name!r}")
