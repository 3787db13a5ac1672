"""The loops of the steps between convolutions, for one instruction set.

Each loop walks tiles of a grid of four axes (parts.pxi), which planner/steps has sized. It works
on lines of adjacent float32 values: in place where a tensor has such lines, and otherwise on a
copy in scratch (copy.pxi). So the arithmetic, and with it every bit, is the same for all strides.
Copies, lookups and maxima of 8-bit tensors work on bytes instead (bytes.pxi, byte_lines.pxi).

    map       an elementwise program (interpreter.pxi, functions.pxi), a copy or a lookup
    reduce    sums, maxima or moments of a run of lines (combine.pxi)
    argmax    the index of the largest or smallest byte
    pool      means or maxima of windows, first down and then along
    resize    weighted sums of taps, first along and then down
    nearest   pixels of bytes, picked by row and column
    rows      softmax or normalisation, of rows that fit in cache

Arithmetic and sqrt are correctly rounded, and a multiply-add may round only once. The tests hold
exp, log, erf, tanh, sigmoid, silu, hardswish and gelu to a relative error of 3e-7. Where results
underflow, exp, sigmoid and silu may be off by a further 1e-36. gelu may be off by a further 2e-7,
since 1 + erf cancels for negative inputs.

Inline functions whose leading arguments are constants are compiled anew for each call.
"""

from cpython.pycapsule cimport PyCapsule_New
from libc.float cimport FLT_MIN
from libc.math cimport INFINITY, M_LN2, M_LOG2E, M_SQRT1_2, M_SQRT2, NAN
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.string cimport memcpy, memset

from dwplan._loops.job cimport *
from dwplan._loops.simd cimport *
from dwplan._loops.steps.step cimport StepLoop

include "../tile/geometry.pxi"
include "../tile/elements.pxi"
include "../tile/transfer.pxi"
include "parts.pxi"
include "byte_lines.pxi"
include "conversions.pxi"
include "bytes.pxi"
include "copy.pxi"
include "functions.pxi"
include "interpreter.pxi"
include "map.pxi"
include "combine.pxi"
include "reduce.pxi"
include "argmax.pxi"
include "pool.pxi"
include "resize.pxi"
include "nearest.pxi"
include "rows.pxi"


cdef object capsule_of(StepLoop loop):
    return PyCapsule_New(<void*>loop, b"dwplan step loop", NULL)


def map_job(MapJob job):
    return (<char*>&job)[:sizeof(job)]


def reduce_job(ReduceJob job):
    return (<char*>&job)[:sizeof(job)]


def argmax_job(ArgmaxJob job):
    return (<char*>&job)[:sizeof(job)]


def pool_job(PoolJob job):
    return (<char*>&job)[:sizeof(job)]


def resize_job(ResizeJob job):
    return (<char*>&job)[:sizeof(job)]


def nearest_job(NearestJob job):
    return (<char*>&job)[:sizeof(job)]


def rows_job(RowsJob job):
    return (<char*>&job)[:sizeof(job)]


# What this module was built with. planner/contract.py compares it with what the planner expects.
REPORT = {
    "Opcode": OPCODES,
    "constants": {
        "ACCUMULATOR": ACCUMULATOR,
        "MOST_INPUTS": MOST_INPUTS,
        "MOST_SOURCES": MOST_SOURCES,
        "PARTIALS": PARTIALS,
        "BRANCHES": BRANCHES,
        "LEVELS": LEVELS,
        "MOST_CANDIDATES": MOST_CANDIDATES,
        "MOST_TERMS": MOST_TERMS,
        "MOST_ROWS": MOST_ROWS,
    },
}

# By name: a capsule of the StepLoop, and a function from a dict of fields to the bytes of its job.
LOOPS = {
    "map": (capsule_of(map_loop), map_job),
    "reduce": (capsule_of(reduce_loop), reduce_job),
    "argmax": (capsule_of(argmax_loop), argmax_job),
    "pool": (capsule_of(pool_loop), pool_job),
    "resize": (capsule_of(resize_loop), resize_job),
    "nearest": (capsule_of(nearest_loop), nearest_job),
    "rows": (capsule_of(rows_loop), rows_job),
}
