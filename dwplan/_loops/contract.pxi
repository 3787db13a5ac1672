# What this module was built with. planner/contract.py compares it with what the planner expects.

REPORT = {
    "Algorithm": {
        "CHANNELS": CHANNELS,
        "CHANNELS_DILATED": CHANNELS_DILATED,
        "CHANNELS_ROLLING": CHANNELS_ROLLING,
        "CHANNELS_CASCADE": CHANNELS_CASCADE,
        "CHANNELS_SHORT": CHANNELS_SHORT,
        "ROWS_DOWN": ROWS_DOWN,
        "ROWS_ROLLING": ROWS_ROLLING,
        "ROWS_ALONG": ROWS_ALONG,
        "INDIRECT": INDIRECT,
        "IM2COL": IM2COL,
        "WINOGRAD": WINOGRAD,
        "UNFOLD": UNFOLD,
    },
    "Kind": {
        "float16": FLOAT16,
        "float32": FLOAT32,
        "float64": FLOAT64,
        "uint8": UINT8,
        "int8": INT8,
        "uint16": UINT16,
        "int16": INT16,
        "uint32": UINT32,
        "int32": INT32,
        "uint64": UINT64,
        "int64": INT64,
        "bool": BOOL,
    },
    "PaddingMode": {
        "zeros": ZEROS,
        "reflect": REFLECT,
        "replicate": REPLICATE,
        "circular": CIRCULAR,
        "symmetric": SYMMETRIC,
    },
    "Opcode": OPCODES,
    "capabilities": {
        "VECTOR_BYTES": VECTOR_BYTES,
        "REGISTERS": REGISTERS,
        "REAL_BYTES": REAL_BYTES,
        "OPERAND_BYTES": OPERAND_BYTES,
        "INTEGER_SUMS": INTEGER_SUMS,
        "PRODUCTS_PER_LANE": PRODUCTS_PER_LANE,
        "HAS_DOT_INSTRUCTION": HAS_DOT_INSTRUCTION and INTEGER_SUMS,
        "DOT_INPUT_SIGNED": DOT_INPUT_SIGNED and INTEGER_SUMS,
        "MASKS": MASKS,
        "BROADCASTS_RUNS": BROADCASTS_RUNS and not INTEGER_SUMS,
        "CONVERTS_HALF": stores_half(),
    },
    "constants": {
        "CACHE_LINE": CACHE_LINE,
        "LONGEST_STRIP": LONGEST_STRIP,
        "LONGEST_STRIP_16": LONGEST_STRIP_16,
        "ROLLING_STRIP": ROLLING_STRIP,
        "ROLLING_STRIP_16": ROLLING_STRIP_16,
        "CASCADE_STRIP": CASCADE_STRIP,
        "SHORT_STRIP": SHORT_STRIP,
        "ALONG_VECTORS": ALONG_VECTORS,
        "WIDEST_CHUNK": WIDEST_CHUNK,
        "WIDEST_PANEL": WIDEST_PANEL,
        "MOST_PIXELS": MOST_PIXELS,
        "MANY_SUMS": MANY_SUMS,
        "LINE_BYTES": LINE_ENTRIES * sizeof(Py_ssize_t),
        "EPILOGUE_OPERANDS": EPILOGUE_OPERANDS,
        "EPILOGUE_SOURCES": EPILOGUE_SOURCES,
        "EPILOGUE_LENGTH": EPILOGUE_LENGTH,
        "STRIP_BY_1": STRIP_BY_1,
        "STRIP_BY_2": STRIP_BY_2,
        "STRIP_BY_2_16": STRIP_BY_2_16,
        "STRIP_BY_2_QUADS": STRIP_BY_2_QUADS,
        "STRIP_BY_3": STRIP_BY_3,
        "STRIP_BY_4": STRIP_BY_4,
    },
    "shared structs": {"Job": sizeof(Job), "Tile": sizeof(Tile), "Epilogue": sizeof(Epilogue)},
    "scratch structs": {
        "Chunk": sizeof(Chunk),
        "Product": sizeof(Product) + sizeof(addresses),  # and the gap between its tables
        "Block": sizeof(Block),
        "lane_mask": sizeof(lane_mask),
    },
}

# By algorithm, those that this module has.
TILE_LOOPS = {
    name: PyCapsule_New(<void*>loop_of(algorithm), b"dwplan tile loop", NULL)
    for name, algorithm in REPORT["Algorithm"].items()
    if loop_of(algorithm) != NULL
}
