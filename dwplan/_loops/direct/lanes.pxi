# Vectors of inputs whose lanes do not simply match those of the outputs: a multiplier gives several
# outputs the same input, and some lanes of a piece of a row may be padding.

cdef inline ivec inputs_of_lanes(unsigned multiplier, unsigned output) noexcept nogil:
    """The input of each output in a vector, counted from that of the first."""
    cdef ivec inputs = isplat(0)
    cdef Py_ssize_t lane
    for lane from multiplier - output % multiplier <= lane < LANES by multiplier:
        inputs = icount_from(inputs, lane)
    return inputs


cdef inline Py_ssize_t share_channels(
    const Stencil* stencil, Py_ssize_t start, ivec* index
) noexcept nogil:
    """The input channel to load from for the outputs from `start`, and which lane each reads."""
    cdef Span readable = stencil.readable
    cdef unsigned multiplier = stencil.job.multiplier, output = stencil.in_group + start
    cdef Py_ssize_t first = output // multiplier, last = (output + LANES - 1) // multiplier
    # Most of the vector is not used, so it can usually start where a cache line does.
    cdef Py_ssize_t load = first - (<size_t>stencil.x // REAL_BYTES + first) % LANES
    if last >= load + LANES:
        load = first
    load = readable.start + vector_start(load - readable.start, readable.count)
    index[0] = iadd(inputs_of_lanes(multiplier, output), isplat(first - load))
    return load


cdef inline ivec places_in_row(const Stencil* stencil, Py_ssize_t start) noexcept nogil:
    """The lanes of the vector at element `start`, counted from the row's first real input."""
    return iadd(lane_numbers(), isplat(start - stencil.first_lane))


cdef inline lane_mask lanes_in_row(
    const Stencil* stencil, ivec places, Py_ssize_t shift
) noexcept nogil:
    return lanes_within(iadd(places, isplat(shift)), stencil.row_lanes)
