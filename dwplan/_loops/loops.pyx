"""The tile loops for one instruction set and one arithmetic. __init__.py has the overview."""

from cpython.pycapsule cimport PyCapsule_New
from libc.float cimport FLT_MIN
from libc.math cimport INFINITY, M_LN2, M_LOG2E, M_SQRT1_2, M_SQRT2, NAN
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
include "steps/functions.pxi"
include "steps/interpreter.pxi"
include "steps/byte_lines.pxi"
include "steps/conversions.pxi"
include "tile/shortcut.pxi"
include "tile/epilogue.pxi"
include "tile/byte_epilogue.pxi"
include "tile/store.pxi"
include "tile/lookahead.pxi"
include "direct/realign.pxi"
include "direct/strips.pxi"
include "direct/lanes.pxi"
include "direct/stencil.pxi"
include "direct/square.pxi"
include "direct/short.pxi"
include "direct/rolling.pxi"
include "direct/rolling_quads.pxi"
include "direct/rolling_rows.pxi"
include "direct/cascade.pxi"
include "direct/along.pxi"
include "direct/channels.pxi"
include "direct/rows.pxi"
include "direct/twins.pxi"
include "matrix/product.pxi"
include "matrix/octets.pxi"
include "matrix/byte_stores.pxi"
include "matrix/panels.pxi"
include "matrix/input_sums.pxi"
include "matrix/dense.pxi"
include "matrix/pairs.pxi"
include "matrix/winograd.pxi"
include "matrix/winograd_integers.pxi"
include "unfold.pxi"


cdef TileLoop loop_of(Algorithm algorithm) noexcept nogil:
    """NULL if this module lacks it. The C compiler leaves out a loop that is never returned.

    Constants come first in each test: after a variable, GCC folds them too late for that.
    """
    if algorithm in (CHANNELS, CHANNELS_DILATED, CHANNELS_ROLLING, CHANNELS_SHORT):
        if not INTEGER_SUMS or HAS_DOT_INSTRUCTION:
            return channels_tile
    elif has_cascade() and algorithm == CHANNELS_CASCADE:
        return channels_tile
    elif INTEGER_SUMS and not DOT_INPUT_SIGNED and algorithm == CHANNELS_TWINS:
        return twins_tile
    elif not INTEGER_SUMS and algorithm in (ROWS_DOWN, ROWS_ROLLING, ROWS_ALONG):
        return rows_tile
    elif algorithm in (INDIRECT, IM2COL):
        return dense_tile
    elif REGISTERS == 32 and BROADCASTS_RUNS and not INTEGER_SUMS and algorithm == IM2COL_PAIRS:
        return paired_tile
    elif not QUADS and algorithm == WINOGRAD:
        return winograd_tile
    elif real_kind() == FLOAT32 and algorithm == UNFOLD:
        return unfold_tile
    return NULL


include "contract.pxi"
