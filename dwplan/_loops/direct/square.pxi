# The register tile of stencil.pxi, made lean for depthwise 3×3 and 5×5 kernels on 16 registers.
#
# Strips are short there, so the tables of lines and chunks would cost a good part of each. Here
# the kernel's size is a constant, and a strip takes a run of vectors from its pixels before it
# moves down, which reads whole cache lines. Taps are added in the same order, so the bits agree.

cdef enum:
    WIDEST_SQUARE = 5  # taps along each axis
    SQUARE_RUN = 8 * LANES  # channels, whose inputs stay in the first cache. Tuned on a Zen 3


cdef struct SquareShape:  # constants, for which the compiler makes a copy of the loop
    int outputs
    int kernel
    bint inner  # the strip has all those outputs, and no column under it is padding


cdef inline bint is_small_square(const Stencil* stencil) noexcept nogil:
    cdef const Phase* along = &stencil.along
    return (
        REGISTERS == 16
        and not INTEGER_SUMS
        and stencil.job.depth == along.stride == along.tap_step == 1
        and along.kernel == stencil.across.kernel
        and along.kernel in (3, 5)
    )


cdef inline void add_square_row(
    SquareShape shape, vec* sums, const char* taps, const char* x, Py_ssize_t step, unsigned present
) noexcept nogil:
    cdef vec weights[WIDEST_SQUARE]
    cdef vec value
    cdef int i, tap
    for tap in range(shape.kernel):
        weights[tap] = vload(taps + tap * VECTOR_BYTES)
    for i in range(shape.outputs + shape.kernel - 1):
        if shape.inner or likely(present & (1u << i)):
            value = vkeep(vload(x))
            for tap in range(shape.kernel):
                if 0 <= i - tap < shape.outputs:
                    sums[i - tap] = vfma(value, weights[tap], sums[i - tap])
        x = advance(x, step)


cdef inline Py_ssize_t distance_to_next_run(
    SquareShape shape, const Stencil* stencil, const Phase* along, Py_ssize_t run
) noexcept nogil:
    """From an input to the same one of the next run, or else of the next strip's first run."""
    if run + SQUARE_RUN < stencil.width:
        return SQUARE_RUN * REAL_BYTES
    return shape.outputs * along.x_step - run * REAL_BYTES


cdef inline void square_strips(
    SquareShape shape, const Stencil* stencil, Phase along, Py_ssize_t run
) noexcept nogil:
    """Compute the strips that start at one place, for the channels from `run`, down the tile."""
    cdef vec sums[LONGEST_STRIP_16]
    cdef Phase across = stencil.across
    cdef unsigned present = columns_present(&along, shape.kernel)
    cdef Py_ssize_t output, vector, start, first, end, first_tap, _
    cdef Py_ssize_t lag = stencil.lag, width = stencil.width, y_size = item_size(stencil.y_kind)
    cdef Py_ssize_t ahead = distance_to_next_run(shape, stencil, &along, run)
    cdef Py_ssize_t run_end = min(run + SQUARE_RUN, width + lag)
    cdef const char* x = stencil.x + along.x_offset + across.x_offset
    cdef char* y = stencil.y + along.y_offset + across.y_offset
    cdef const char* header
    cdef const char* taps
    cdef const char* p
    cdef int i
    # The strips above and before have read all but the end of the last row.
    ahead += (shape.kernel - 1) * along.x_step - across.x_step
    if shape.inner:  # as a constant, it spares each store a test
        along.outputs = shape.outputs
    for output in range(across.outputs):
        first = max(across.first - output * across.stride, 0)
        end = min(across.end - output * across.stride, shape.kernel)
        first_tap = (1 + stencil.job.scaled + first * shape.kernel) * VECTOR_BYTES
        header = weights_at(stencil, run)
        for vector from run <= vector < run_end by LANES:
            start = vector_start(vector - lag, width)
            for i in range(shape.outputs):
                sums[i] = vload(header)
            p, taps = x + start * REAL_BYTES + first * across.x_step, header + first_tap
            for _ in range(first, end):
                add_square_row(shape, sums, taps, p, along.x_step, opaque(present))
                p, taps = p + across.x_step, taps + shape.kernel * VECTOR_BYTES
            store_strip(shape.outputs, sums, stencil, header, y + start * y_size, &along)
            header += stencil.job.weights_block
            if vector * REAL_BYTES % CACHE_LINE == 0:
                p += ahead
                for i in range(shape.outputs):
                    prefetch(p)
                    p = advance(p, along.x_step)
        look_ahead(stencil.lookahead, along.outputs * steps_to(run_end - run, LANES))
        x += across.stride * across.x_step
        y += across.y_step


cdef inline void sweep_square_as(int kernel, const Stencil* stencil) noexcept nogil:
    cdef Strips strips = strips_of(&stencil.along)
    cdef const Phase* strip = &strips.strip
    cdef int longest = LONGEST_STRIP_16
    cdef Py_ssize_t run
    cdef bint inner
    while next_strip(&strips, min(longest, stencil.job.direct.strip)):
        inner = strip.outputs == longest and strip.first <= 0 and longest + kernel - 1 <= strip.end
        for run from 0 <= run < stencil.width + stencil.lag by SQUARE_RUN:
            if inner:
                square_strips(SquareShape(longest, kernel, True), stencil, strip[0], run)
            elif strip.outputs > 7:
                square_strips(SquareShape(longest, kernel, False), stencil, strip[0], run)
            elif strip.outputs > 5:
                square_strips(SquareShape(7, kernel, False), stencil, strip[0], run)
            else:
                square_strips(SquareShape(5, kernel, False), stencil, strip[0], run)


cdef void sweep_square(const Stencil* stencil) noexcept nogil:
    if stencil.along.kernel == 3:
        sweep_square_as(3, stencil)
    else:
        sweep_square_as(5, stencil)
