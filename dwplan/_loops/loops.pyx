"""The tile loops for one instruction set and one arithmetic.

A tile is load, compute, store. Functions marked inline take their tile shape and element type as
leading arguments and are called with constants, so the C compiler unrolls a copy for each call
and keeps its vectors in registers.
"""

from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport M_LOG2E
from libc.stdint cimport (
    INT32_MAX, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.string cimport memcpy, memset

from dwplan._loops.job cimport *
from dwplan._loops.simd cimport *

include "tile/geometry.pxi"
include "tile/elements.pxi"
include "tile/transfer.pxi"
include "tile/load.pxi"
include "tile/store.pxi"
include "tile/lookahead.pxi"
include "direct/realign.pxi"
include "direct/strips.pxi"
include "direct/lanes.pxi"
include "direct/stencil.pxi"
include "direct/short.pxi"
include "direct/rolling.pxi"
include "direct/rolling_quads.pxi"
include "direct/rolling_rows.pxi"
include "direct/along.pxi"
include "direct/channels.pxi"
include "direct/rows.pxi"
include "matrix/product.pxi"
include "matrix/dense.pxi"
include "matrix/winograd.pxi"
include "unfold.pxi"


cdef void run_tile(const Tile* tile) noexcept nogil:
    cdef Algorithm algorithm = tile.job.algorithm
    if algorithm in (CHANNELS, CHANNELS_DILATED, CHANNELS_ROLLING, CHANNELS_SHORT):
        if not DOT or HAS_DOT_INSTRUCTION:
            channels_tile(tile)
    elif algorithm in (ROWS_DOWN, ROWS_ROLLING, ROWS_ALONG) and not DOT:
        rows_tile(tile)
    elif algorithm == INDIRECT or algorithm == IM2COL:
        dense_tile(tile)
    elif algorithm == WINOGRAD and not DOT:
        winograd_tile(tile)
    elif algorithm == UNFOLD and REAL_BYTES == 4 and not DOT:
        unfold_tile(tile)


tile_loop = PyCapsule_New(<void*>run_tile, b"dwplan tile loop", NULL)
