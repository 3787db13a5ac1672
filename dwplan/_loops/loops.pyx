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

include "geometry.pxi"
include "elements.pxi"
include "transfer.pxi"
include "load.pxi"
include "store.pxi"
include "lookahead.pxi"
include "realign.pxi"
include "strips.pxi"
include "lanes.pxi"
include "stencil.pxi"
include "short.pxi"
include "rolling.pxi"
include "rolling_quads.pxi"
include "rolling_rows.pxi"
include "along.pxi"
include "channels.pxi"
include "rows.pxi"
include "matrix.pxi"
include "dense.pxi"
include "winograd.pxi"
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
