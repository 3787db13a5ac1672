# Vectors that start where cache lines do, in arrays that do not.
#
# NumPy aligns arrays to 16 bytes, so every vector of channels would straddle two lines and fetch
# both. Instead, all but the first and the last vector of a pixel start a few lanes early. That
# takes one vector more, and a copy of the weights with their lanes moved to match.

cdef inline Py_ssize_t lag_of(
    const Tile* tile, const Source* source, const Tensor* result
) noexcept nogil:
    """The lanes by which vectors should start early."""
    cdef size_t x = <size_t>source.reals.data, y = <size_t>result.data
    cdef size_t steps = source.reals.row | source.reals.column | result.row | result.column
    cdef bint pays = (
        tile.job.direct.realigns
        and tile.channels.count >= 4 * LANES
        and source.reals.kind == result.kind == real_kind()
        and steps % VECTOR_BYTES == 0
        and ((x - y) % VECTOR_BYTES == 0 or tile.large_output)
    )
    return y % VECTOR_BYTES // REAL_BYTES if pays else 0


cdef const char* realigned_weights(
    const Tile* tile, const char* weights, Py_ssize_t lag
) noexcept nogil:
    """A copy of the weights for vectors that start `lag` lanes early, kept from tile to tile."""
    cdef char* copy = tile.scratch + tile.job.buffers.products
    cdef Realigned* held = tile.realigned
    if held.lag == lag and same_span(held.channels, tile.channels):
        return copy
    held.lag, held.channels = lag, tile.channels
    cdef Py_ssize_t at, block = tile.job.weights_block, size = tile.channels.count // LANES * block
    cdef ivec lanes = iadd(lane_numbers(), isplat(LANES - lag))
    for at from 0 <= at < block by VECTOR_BYTES:
        vstore(copy + at, vload(weights + at))
        vstore(copy + size + at, vload(weights + size - block + at))
    for at from block <= at < size by VECTOR_BYTES:
        vstore(copy + at, vshuffle(vload(weights + at - block), vload(weights + at), lanes))
    return copy
