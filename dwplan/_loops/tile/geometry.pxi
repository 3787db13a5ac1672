# Which inputs a tile reads. Everything here is about one axis at a time.

cdef struct Footprint:
    # Input i of the tile is input origin + i * step of the image, and tap k of its output j
    # reads input j * stride + k * tap_step. Those in [first, end) hold data, and the rest padding.
    Py_ssize_t origin
    Py_ssize_t step
    Py_ssize_t extent
    Py_ssize_t first
    Py_ssize_t end
    Py_ssize_t outputs
    Py_ssize_t stride
    Py_ssize_t tap_step


cdef struct Phase:
    # One reduced view of a footprint: tap k of output j reads input j * stride + k * tap_step,
    # where tap_step is 1 unless the footprint is left whole. x and y offsets and steps are bytes.
    Py_ssize_t outputs
    Py_ssize_t stride
    Py_ssize_t kernel
    Py_ssize_t first
    Py_ssize_t end
    Py_ssize_t x_offset
    Py_ssize_t x_step
    Py_ssize_t y_offset
    Py_ssize_t y_step
    Py_ssize_t tap_step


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


cdef inline Footprint footprint_of(const Axis* axis, Span span) noexcept nogil:
    cdef Footprint footprint
    footprint.origin = span.start * axis.stride - axis.pad_before
    footprint.step = axis.in_step
    footprint.outputs = span.count
    footprint.stride = steps_to(axis.stride * axis.out_step, footprint.step)
    footprint.tap_step = steps_to(axis.dilation, footprint.step)
    cdef Py_ssize_t halo = (axis.kernel - 1) * footprint.tap_step
    footprint.extent = (span.count - 1) * footprint.stride + halo + 1
    footprint.end = min(steps_to(axis.size - footprint.origin, footprint.step), footprint.extent)
    footprint.first = min(steps_to(-footprint.origin, footprint.step), footprint.end)
    return footprint


cdef inline Py_ssize_t phases_in(const Footprint* footprint) noexcept nogil:
    return min(footprint.tap_step, footprint.outputs)


cdef inline Phase phase_of(
    const Footprint* footprint, Py_ssize_t index, Py_ssize_t kernel,
    Py_ssize_t x_step, Py_ssize_t y_step,
) noexcept nogil:
    cdef Phase phase
    cdef Py_ssize_t origin = index * footprint.stride
    phase.outputs = steps_to(footprint.outputs - index, footprint.tap_step)
    phase.stride = footprint.stride
    phase.kernel = kernel
    phase.first = steps_to(footprint.first - origin, footprint.tap_step)
    phase.end = steps_to(footprint.end - origin, footprint.tap_step)
    phase.x_offset = origin * x_step
    phase.x_step = footprint.tap_step * x_step
    phase.y_offset = index * y_step
    phase.y_step = footprint.tap_step * y_step
    phase.tap_step = 1
    return phase


cdef inline bint same_geometry(const Phase* a, const Phase* b) noexcept nogil:
    return a.outputs == b.outputs and a.first == b.first and a.end == b.end


cdef inline Phase left_whole(
    const Footprint* footprint, Py_ssize_t kernel, Py_ssize_t x_step, Py_ssize_t y_step
) noexcept nogil:
    """All phases as one, for when each would have too few outputs to fill a strip."""
    return Phase(
        footprint.outputs, footprint.stride, kernel, footprint.first, footprint.end,
        0, x_step, 0, y_step, footprint.tap_step,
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
