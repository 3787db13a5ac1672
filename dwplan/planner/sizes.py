"""The sizes that the planner shares with compiled code.

Each is stated again where it is compiled, and contract.py compares the two when a module loads.
To share another, add it here and to the report in _loops/contract.pxi.
"""

MOST_STAGES = 8  # layers in one fused schedule

# Limits of the register tiles. The loops must have the same values.
LONGEST_STRIP = 14  # outputs, with 32 registers
ROLLING_STRIP = 7  # outputs of a 3×3 strip, with 32 registers
SHORT_STRIP = 6  # outputs of a strip whose kernel is one short line
ALONG_VECTORS = 8  # in a strip that lies along a row
WIDEST_CHUNK = 7  # taps whose weights are in registers at once
WIDEST_PANEL = 4  # vectors of output channels, with 32 registers
MOST_PIXELS = 10  # in the strip of a matrix product
MANY_SUMS = 20  # vectors in its register tile, from which short sums get shorter strips

# Bytes of scratch that are set aside for a struct of the loops, which must be no larger.
CHUNK_BYTES = 24
PRODUCT_BYTES = 256  # with the gap between the tables that follow it
BLOCK_BYTES = 40
LANE_MASK_BYTES = 32

CONSTANTS = {
    "LONGEST_STRIP": LONGEST_STRIP,
    "ROLLING_STRIP": ROLLING_STRIP,
    "SHORT_STRIP": SHORT_STRIP,
    "ALONG_VECTORS": ALONG_VECTORS,
    "WIDEST_CHUNK": WIDEST_CHUNK,
    "WIDEST_PANEL": WIDEST_PANEL,
    "MOST_PIXELS": MOST_PIXELS,
    "MANY_SUMS": MANY_SUMS,
}
STRUCT_ROOM = {
    "Chunk": CHUNK_BYTES,
    "Product": PRODUCT_BYTES,
    "Block": BLOCK_BYTES,
    "lane_mask": LANE_MASK_BYTES,
}
