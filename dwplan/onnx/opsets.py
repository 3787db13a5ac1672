"""Spell out what an old opset meant, so that no translation needs to know the opset."""

from __future__ import annotations

from typing import Any

import numpy as np

from dwplan.graph.builder import GraphBuilder
from dwplan.graph.ops.op import Value
from dwplan.onnx.nodes import Call

RENAMED = {"Upsample": "Resize", "Scatter": "ScatterElements"}
# Attributes that only old opsets have, and that `modernised` takes away.
RETIRED = {("Upsample", "scales"), ("BatchNormalization", "spatial")}
# Before opset 13 these take all the axes from `axis` on, which is 1 by default.
FLATTENING = ("Softmax", "LogSoftmax", "Hardmax")


def modernised(
    builder: GraphBuilder,
    call: Call,
    inputs: list[Value | None],
    attributes: dict[str, Any],
    opset: int,
) -> tuple[str, list[Value | None], dict[str, Any]]:
    """The operator, its inputs and its attributes."""
    name, count = RENAMED.get(call.operator, call.operator), len(call.outputs)
    attributes = dict(attributes)
    if call.operator == "Upsample" or (name == "Resize" and opset < 11):
        if "scales" in attributes:
            inputs = [inputs[0], builder.constant(attributes.pop("scales"), np.float32)]
        inputs = [inputs[0], None, inputs[1]]
        attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "legacy"}
    elif name in FLATTENING and opset < 13:
        attributes = {"axis": 1, "_onwards": True} | attributes
    elif name == "BatchNormalization":
        attributes.pop("spatial", None)  # `support` refuses 0
    elif name == "Split" and attributes.setdefault("num_outputs", count) != count:
        raise ValueError(f"num_outputs is not its {count} outputs")
    return name, inputs, attributes
