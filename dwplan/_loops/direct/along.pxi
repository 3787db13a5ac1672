# The register tile for images with too few rows for a strip to run down, such as 1-D signals.
#
# Its strip is neighbouring vectors of one row, which share their weights. They share no inputs,
# so each tap of each vector is a load.

cdef enum:
    ALONG_VECTORS = 8


cdef enum Masked:  # the vectors of a strip that may reach the padding of a row in place
    OUTER
    EVERY


cdef struct Row:  # of one plane
    const char* x
    char* y
    const char* weights
    Py_ssize_t first_line  # lines outside [first_line, end_line) are padding
    Py_ssize_t end_line


cdef inline void sum_along(
    int vectors, bint one_channel, Masked masked, const Stencil* stencil, Row row, Py_ssize_t start
) noexcept nogil:
    """Sum vectors from element `start`, `interleave` vectors apart so that they share weights."""
    cdef vec sums[ALONG_VECTORS]
    cdef vec value, weights
    cdef Py_ssize_t line, interleave = 1 if one_channel else stencil.job.direct.interleave
    cdef Py_ssize_t size = item_size(stencil.y_kind)
    cdef const char* header = row.weights + start % interleave * REAL_BYTES
    cdef const char* weight = header + (1 + stencil.job.scaled) * stencil.weights_entry
    cdef const char* p
    cdef ivec places = places_in_row(stencil, start)
    cdef lane_mask mask
    cdef int i
    for i in range(vectors):
        sums[i] = vload(header)
    weight += row.first_line * stencil.weights_line
    for line in range(row.first_line, row.end_line):
        weights = vbroadcast(weight) if one_channel else vkeep(vload(weight))
        weight += stencil.weights_line
        p = advance(row.x + start * REAL_BYTES, stencil.lines[line])
        for i in range(vectors):
            if one_channel and MASKS and (masked == EVERY or i in (0, vectors - 1)):
                mask = lanes_in_row(stencil, places, i * LANES + stencil.shifts[line])
                value = vload_masked(p, mask, vsplat(0))
            else:
                value = vload(p)
            sums[i] = vfma(value, weights, sums[i])
            p = p + VECTOR_BYTES if one_channel else advance(p, interleave * VECTOR_BYTES)
    cdef Phase strip
    strip.outputs, strip.y_step = vectors, interleave * LANES * size
    store_strip(vectors, sums, stencil, header, row.y + start * size, &strip)


cdef inline Py_ssize_t sum_strips(
    int vectors, bint one_channel, Masked masked,
    const Stencil* stencil, Row row, Py_ssize_t start, Py_ssize_t end,
) noexcept nogil:
    """Sum as many whole strips as fit between two elements. Returns where they end."""
    cdef Py_ssize_t offset, apart = LANES if one_channel else stencil.job.direct.interleave * LANES
    while start + vectors * apart <= end:
        for offset from 0 <= offset < apart by LANES:
            sum_along(vectors, one_channel, masked, stencil, row, start + offset)
        start += vectors * apart
    return start


cdef inline void sum_row(bint one_channel, const Stencil* stencil, Row row) noexcept nogil:
    cdef Py_ssize_t start, width = stencil.width, halo = stencil.shifts[stencil.lines_per_tap - 1]
    # Between these, only the outer vectors of a strip can reach the padding.
    cdef Py_ssize_t first = steps_to(stencil.first_lane - LANES, 4 * LANES) * 4 * LANES
    cdef Py_ssize_t end = min(stencil.first_lane + stencil.row_lanes - halo + LANES, width)
    first = sum_strips(4, one_channel, EVERY, stencil, row, 0, min(first, width))
    if first + LANES >= stencil.first_lane:
        first = sum_strips(ALONG_VECTORS, one_channel, OUTER, stencil, row, first, end)
    first = sum_strips(4, one_channel, EVERY, stencil, row, first, width)
    first = sum_strips(2, one_channel, EVERY, stencil, row, first, width)
    for start from first <= start < width by LANES:
        sum_along(1, one_channel, EVERY, stencil, row, vector_start(start, width))


cdef void sweep_along(const Stencil* stencil) noexcept nogil:
    """`along` is the rows, and `across` the planes."""
    cdef Phase rows = stencil.along, planes = stencil.across
    cdef Py_ssize_t plane, index
    cdef Row row
    for plane in range(planes.outputs):
        row.weights = stencil.weights + plane * stencil.weights_across
        for index in range(rows.outputs):
            row.first_line = max(rows.first - index * rows.stride, 0) * stencil.lines_per_tap
            row.end_line = min(rows.end - index * rows.stride, rows.kernel) * stencil.lines_per_tap
            row.x = stencil.x + plane * planes.x_step + rows.x_offset
            row.x += index * rows.stride * rows.x_step
            row.y = stencil.y + plane * planes.y_step + rows.y_offset + index * rows.y_step
            if stencil.job.direct.interleave == 1:
                sum_row(True, stencil, row)
            else:
                sum_row(False, stencil, row)
