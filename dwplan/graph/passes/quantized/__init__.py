"""Keep the tensors of a quantized model in 8 bits.

Readers spell every quantized operation as Dequantize, a float op, and Quantize. `moves` takes the
conversions out from around ops that only move elements, and `tables` replaces each function of one
8-bit value. Once the float passes have joined the rest into layers and expressions, `absorption`
has those take in the conversions around them.

Each gives an 8-bit value a new maker, and the float nodes drop out when nothing reads them.
"""

from dwplan.graph.passes.quantized.absorption import absorb_conversions, quantize_channels_last
from dwplan.graph.passes.quantized.moves import (
    dequantize_late,
    look_up_early,
    quantize_early,
    scalings_of,
)
from dwplan.graph.passes.quantized.tables import tabulate

__all__ = [
    "absorb_conversions",
    "dequantize_late",
    "look_up_early",
    "quantize_channels_last",
    "quantize_early",
    "scalings_of",
    "tabulate",
]
