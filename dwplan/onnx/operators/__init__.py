"""ONNX's operators in terms of the graph's ops.

A function's signature says what is supported. Inputs arrive by position and attributes by name,
so one parameter serves an attribute that later opsets turned into an input. A `Literal` lists the
values that an attribute may take.
"""

from dwplan.onnx.operators import elementwise, layers, recurrent, reductions, shapes, transposed  # noqa: F401
from dwplan.onnx.operators.table import OPERATORS

__all__ = ["OPERATORS"]
