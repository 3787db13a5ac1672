"""The sizes that the planner shares with compiled code.

Each is stated again where it is compiled, and contract.py compares the two when a module loads.
To share another, add it here and to the report in _loops/contract.pxi or steps/steps.pyx.
"""

MOST_STAGES = 8  # layers in one fused schedule

# Limits of the register tiles. The loops must have the same values.
LONGEST_STRIP = 14  # outputs, with 32 registers
LONGEST_STRIP_16 = 8  # with 16
ROLLING_STRIP = 7  # outputs of a 3×3 strip, with 32 registers
ROLLING_STRIP_16 = 3  # with 16
CASCADE_STRIP = 5  # outputs of a strip whose row of inputs is in registers
SHORT_STRIP = 6  # outputs of a strip whose kernel is one short line
TWIN_VECTORS = 4  # of sums, for each of the twins
ALONG_VECTORS = 8  # in a strip that lies along a row
WIDEST_CHUNK = 7  # taps whose weights are in registers at once
WIDEST_PANEL = 4  # vectors of output channels, with 32 registers
MANY_SUMS = 20  # matrix register tiles with at least this many sums shorten strips for short sums
LINE_BYTES = 16  # in a stencil's table, for each line: its offset and its shift

# Pixels in the strip of a matrix product, by the vectors in its panel.
STRIP_BY_1 = 10
STRIP_BY_2 = 10
STRIP_BY_2_16 = 6  # with 16 registers
STRIP_BY_3 = 8
STRIP_BY_3_16 = 4  # with 16 registers
STRIP_BY_3_WIDENED = 3  # where products need a register on their way to the sums
STRIP_BY_4 = 6
SHARING_STRIP = 6  # by two or three that share lanes
MOST_PIXELS = 10  # in any of them
PLAIN_STRIP_BY_1 = 8  # where sums are short, or pixels are paired
PLAIN_STRIP_BY_2 = 6
PLAIN_STRIP_BY_MORE = 4

# Limits of an epilogue.
EPILOGUE_OPERANDS = 4  # besides the layer's result
EPILOGUE_SOURCES = 24  # each has room on the stack
EPILOGUE_LENGTH = 48  # instructions

# Limits of the loops of steps.
ACCUMULATOR = 8  # vectors that an elementwise program works on at once
MOST_INPUTS = 8  # of such a program
MOST_SOURCES = 256  # an instruction names each in a byte
PARTIALS = 16  # results that a reduction keeps apart until its end
BRANCHES, LEVELS = 32, 12  # of the tree that combines a large pooling window
MOST_CANDIDATES = 1024  # along the axis of an argmax
MOST_TERMS = 16  # that a resize sums in one pass
MOST_ROWS = 64  # in a tile of a softmax or a normalisation

# Bytes of scratch that are set aside for a struct of the loops, which must be no larger.
CHUNK_BYTES = 24
PRODUCT_BYTES = 256  # with the gap between the tables that follow it
BLOCK_BYTES = 40
LANE_MASK_BYTES = 32

CONSTANTS = {
    "LONGEST_STRIP": LONGEST_STRIP,
    "LONGEST_STRIP_16": LONGEST_STRIP_16,
    "ROLLING_STRIP": ROLLING_STRIP,
    "ROLLING_STRIP_16": ROLLING_STRIP_16,
    "CASCADE_STRIP": CASCADE_STRIP,
    "SHORT_STRIP": SHORT_STRIP,
    "TWIN_VECTORS": TWIN_VECTORS,
    "ALONG_VECTORS": ALONG_VECTORS,
    "WIDEST_CHUNK": WIDEST_CHUNK,
    "WIDEST_PANEL": WIDEST_PANEL,
    "MOST_PIXELS": MOST_PIXELS,
    "MANY_SUMS": MANY_SUMS,
    "LINE_BYTES": LINE_BYTES,
    "EPILOGUE_OPERANDS": EPILOGUE_OPERANDS,
    "EPILOGUE_SOURCES": EPILOGUE_SOURCES,
    "EPILOGUE_LENGTH": EPILOGUE_LENGTH,
    "STRIP_BY_1": STRIP_BY_1,
    "STRIP_BY_2": STRIP_BY_2,
    "STRIP_BY_2_16": STRIP_BY_2_16,
    "STRIP_BY_3": STRIP_BY_3,
    "STRIP_BY_3_16": STRIP_BY_3_16,
    "STRIP_BY_3_WIDENED": STRIP_BY_3_WIDENED,
    "STRIP_BY_4": STRIP_BY_4,
    "SHARING_STRIP": SHARING_STRIP,
    "PLAIN_STRIP_BY_1": PLAIN_STRIP_BY_1,
    "PLAIN_STRIP_BY_2": PLAIN_STRIP_BY_2,
    "PLAIN_STRIP_BY_MORE": PLAIN_STRIP_BY_MORE,
}
STEP_CONSTANTS = {
    "ACCUMULATOR": ACCUMULATOR,
    "MOST_INPUTS": MOST_INPUTS,
    "MOST_SOURCES": MOST_SOURCES,
    "PARTIALS": PARTIALS,
    "BRANCHES": BRANCHES,
    "LEVELS": LEVELS,
    "MOST_CANDIDATES": MOST_CANDIDATES,
    "MOST_TERMS": MOST_TERMS,
    "MOST_ROWS": MOST_ROWS,
}
STRUCT_ROOM = {
    "Chunk": CHUNK_BYTES,
    "Product": PRODUCT_BYTES,
    "Block": BLOCK_BYTES,
    "lane_mask": LANE_MASK_BYTES,
}
