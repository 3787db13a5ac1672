"""The plans of the listed layers are as recorded, so that no change to them goes unseen.

After a deliberate change, rewrite the record and read its diff:

    python tests/planner/test_recorded_plans.py
"""

import json
from itertools import product
from pathlib import Path

import numpy as np

from dwplan.planner.classes import largest_problem
from dwplan.planner.describe import register_tile
from dwplan.planner.offer import Request
from dwplan.planner.schedule import plan_layer
from dwplan.planner.target import TARGETS
from dwplan.spec.problem import make_problem, read_options
from dwplan.spec.quantization import Quantization

RECORD = Path(__file__).with_name("recorded_plans.txt")
LAYERS = Path(__file__).resolve().parents[2] / "benchmarks" / "layers.json"
VARIANTS = (("NHWC", "float32"), ("NCHW", "float32"), ("NHWC", "int8"))


def problem_of(layer, layout, dtype):
    options = read_options(
        layer["groups"],
        layout=layout,
        weights_layout="OIHW",
        stride=layer["stride"],
        dilation=layer["dilation"],
        padding=(layer["padding"][:2], layer["padding"][2:]),
        quantization=Quantization((1, 0), (1, 0), (256, 0)) if dtype == "int8" else None,
    )
    shape = tuple(layer[letter] for letter in layout.lower())
    weights_shape = (layer["out_c"], layer["c"] // layer["groups"], *layer["kernel"])
    return make_problem(shape, np.dtype(dtype), weights_shape, np.dtype(dtype), options)


def planned_for(problem, target):
    return plan_layer(Request(largest_problem(problem), target), None).fitted_to(problem)


def summary(planned):
    offer, tiling = planned.offer, planned.offer.tiling
    rows, columns = (f"{cut.size}{'v' * cut.views}" for cut in (tiling.rows, tiling.columns))
    order = "".join("HWC"[axis] for axis in tiling.order)
    return (
        f"{planned.name} {register_tile(offer)}, "
        f"tile {rows} {columns} {tiling.channels} {order}{' transposed' * offer.sideways}"
    )


def current_plans():
    """A line per plan. In a tile's rows, columns and channels, v marks an axis cut into views."""
    layers = json.loads(LAYERS.read_text())
    return [
        f"{target} {layer['name']} {layout} {dtype}: "
        + summary(planned_for(problem_of(layer, layout, dtype), TARGETS[target]))
        for target, layer, (layout, dtype) in product(TARGETS, layers, VARIANTS)
        if dtype == "int8" or target == TARGETS[target].name  # an extension changes only those
    ]


def test_plans_are_as_recorded():
    assert current_plans() == RECORD.read_text().splitlines()


if __name__ == "__main__":
    RECORD.write_text("\n".join(current_plans()) + "\n")
