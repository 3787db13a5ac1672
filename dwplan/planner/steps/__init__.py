"""Plan the steps between convolutions: elementwise programs, pooling, resizing and reductions.

Each function returns the steps, or None for a type, a function or a rank that no loop serves.
Tensors are float32 or float16, in native order, aligned and not empty, and y overlaps no input.
Arithmetic is float32. Results do not depend on strides, threads or the size of the batch.

Maps, pools, reductions and resizes take uint8 and int8 too, as each one says. What goes from
8 bits to 8 bits by arithmetic alone is the same on every instruction set.
"""

from dwplan.planner.steps.elementwise import map_steps, table_steps
from dwplan.planner.steps.normalization import normalize_steps, softmax_steps
from dwplan.planner.steps.pooling import pool_steps
from dwplan.planner.steps.reduction import argmax_steps, reduce_steps
from dwplan.planner.steps.rescaling import Rescaling
from dwplan.planner.steps.resizing import Taps, resize_steps

__all__ = [
    "Rescaling",
    "Taps",
    "argmax_steps",
    "map_steps",
    "normalize_steps",
    "pool_steps",
    "reduce_steps",
    "resize_steps",
    "softmax_steps",
    "table_steps",
]
