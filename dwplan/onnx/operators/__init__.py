"""ONNX's operators in terms of the graph's ops.

A function's signature says what is supported. Inputs arrive by position and attributes by name,
so one parameter serves an attribute that later opsets turned into an input. A `Literal` lists the
values that an attribute may take.
"""

from dwplan.onnx.operators import (  # noqa: F401
    elementwise,
    integer,
    layers,
    quantized,
    recurrent,
    reductions,
    selection,
    shapes,
    transposed,
)
from dwplan.onnx.operators.table import OPERATORS

__all__ = ["OPERATORS"]
