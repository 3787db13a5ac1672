# Which inputs a tile reads. Everything here is about one axis at a time.

cdef struct Reach:
    # Input i of the tile is input origin + i * step of the image, and tap k of its output j
    # reads input j * stride + k * tap. Those in [first, end) hold data and the rest are padding.
    Py_ssize_t origin
    Py_ssize_t step
    Py_ssize_t extent
    Py_ssize_t first
    Py_ssize_t end
    Py_ssize_t outputs
    Py_ssize_t stride
    Py_ssize_t tap


cdef struct Phase:
    # One reduced view of a reach: tap k of output j reads input j * stride + k * tap, where
    # `tap` is 1 unless the reach is left whole. Offsets and steps are in bytes.
    Py_ssize_t outputs
    Py_ssize_t stride
    Py_ssize_t kernel
    Py_ssize_t first
    Py_ssize_t end
    Py_ssize_t x_offset
    Py_ssize_t x_step
    Py_ssize_t y_offset
    Py_ssize_t y_step
    Py_ssize_t tap


cdef inline Py_ssize_t steps_to(Py_ssize_t distance, Py_ssize_t step) noexcept nogil:
    """The fewest steps that cover `distance`. The usual steps need no division."""
    if distance <= 0:
        return 0
    if step <= 2:
        return (distance + step - 1) >> (step - 1)
    return (distance + step - 1) // step


cdef inline Py_ssize_t whole_vectors(Py_ssize_t count) noexcept nogil:
    """The bytes of the vectors that hold `count` reals."""
    return (count + LANES - 1) // LANES * VECTOR_BYTES


cdef inline Py_ssize_t vector_start(Py_ssize_t position, Py_ssize_t count) noexcept nogil:
    """Where the vector for `position` starts in a line of `count` reals.

    A last, partial vector moves back to end with the line. It repeats a few lanes of its
    neighbour, and in return no register tile needs a mask.
    """
    return max(min(position, count - LANES), 0)


cdef inline Reach reach_of(const Axis* axis, Span span) noexcept nogil:
    cdef Reach reach
    reach.origin = span.start * axis.stride - axis.pad_before
    reach.step = axis.in_step
    reach.outputs = span.count
    reach.stride = steps_to(axis.stride * axis.out_step, reach.step)
    reach.tap = steps_to(axis.dilation, reach.step)
    reach.extent = (span.count - 1) * reach.stride + (axis.kernel - 1) * reach.tap + 1
    reach.end = min(steps_to(axis.size - reach.origin, reach.step), reach.extent)
    reach.first = min(steps_to(-reach.origin, reach.step), reach.end)
    return reach


cdef inline Py_ssize_t phases_in(const Reach* reach) noexcept nogil:
    return min(reach.tap, reach.outputs)


cdef inline Phase phase_of(
    const Reach* reach, Py_ssize_t index, Py_ssize_t kernel, Py_ssize_t x_step, Py_ssize_t y_step
) noexcept nogil:
    cdef Phase phase
    cdef Py_ssize_t origin = index * reach.stride
    phase.outputs = steps_to(reach.outputs - index, reach.tap)
    phase.stride = reach.stride
    phase.kernel = kernel
    phase.first = steps_to(reach.first - origin, reach.tap)
    phase.end = steps_to(reach.end - origin, reach.tap)
    phase.x_offset = origin * x_step
    phase.x_step = reach.tap * x_step
    phase.y_offset = index * y_step
    phase.y_step = reach.tap * y_step
    phase.tap = 1
    return phase


cdef inline bint same_geometry(const Phase* a, const Phase* b) noexcept nogil:
    return a.outputs == b.outputs and a.first == b.first and a.end == b.end


cdef inline Phase left_whole(
    const Reach* reach, Py_ssize_t kernel, Py_ssize_t x_step, Py_ssize_t y_step
) noexcept nogil:
    """All phases as one, for when each would have too few outputs to fill a strip."""
    return Phase(
        reach.outputs, reach.stride, kernel, reach.first, reach.end, 0, x_step, 0, y_step, reach.tap
    )


cdef inline bint same_span(Span a, Span b) noexcept nogil:
    return a.start == b.start and a.count == b.count


cdef inline Span inputs_of(const Job* job, Span channels) noexcept nogil:
    """The input channels of the groups that these output channels belong to."""
    cdef Py_ssize_t first = steps_to(channels.start + 1, job.multiplier) - 1
    cdef Py_ssize_t end = steps_to(channels.start + channels.count, job.multiplier)
    return Span(first * job.depth, (end - first) * job.depth)


cdef inline unsigned bits_between(Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    """A mask of the bits in [first, end), of the lowest 31."""
    return ((1u << min(max(end, 0), 31)) - 1) & ~((1u << min(max(first, 0), 31)) - 1)


cdef inline unsigned columns_present(const Phase* strip, int taps) noexcept nogil:
    """A bit for each input under a strip that is not padding."""
    return bits_between(strip.first, min(strip.end, (strip.outputs - 1) * strip.stride + taps))
