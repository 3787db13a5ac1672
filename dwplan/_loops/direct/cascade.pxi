# The register tile for 5×5 kernels, and for 3×3 kernels whose two strides differ.
#
# As in rolling.pxi, a strip goes down the tile and loads each row of input once, so it does not
# matter whether the first cache can keep the rows. Here the registers hold that row of input and
# not the weights. The sums of each unfinished row of outputs are a level of a cascade: in every
# step they move down one level, and add that level's kernel row.

cdef enum:
    CASCADE_STRIP = 5
    WIDEST_CASCADE = 5  # taps along each axis


cdef struct CascadeShape:  # constants, for which the compiler makes a copy of the loop
    int outputs
    int kernel
    int row_stride
    int column_stride


cdef struct Cascade:
    vec sums[WIDEST_CASCADE][CASCADE_STRIP]  # level k belongs to row `step - k` of the outputs
    vec inputs[2 * (CASCADE_STRIP - 1) + WIDEST_CASCADE]
    const char* header  # the bias, and then any requantization scale
    const char* taps
    const char* x
    char* y
    Py_ssize_t ahead
    Py_ssize_t step
    unsigned present  # a bit for each column that is not padding


cdef inline bint has_cascade() noexcept nogil:
    return REGISTERS == 32 and not INTEGER_SUMS


cdef inline int last_level(CascadeShape shape) noexcept nogil:
    return (shape.kernel - 1) // shape.row_stride


cdef inline void load_row(
    CascadeShape shape, Cascade* cascade, const char* x, Py_ssize_t x_step
) noexcept nogil:
    cdef unsigned present = opaque(cascade.present)
    cdef int i
    for i in range((shape.outputs - 1) * shape.column_stride + shape.kernel):
        if likely(present & (1u << i)):
            cascade.inputs[i] = vload(x)
            prefetch(x + cascade.ahead)
        else:
            cascade.inputs[i] = vsplat(0)
        x = advance(x, x_step)


cdef inline void add_kernel_row(
    CascadeShape shape, Cascade* cascade, vec* sums, int row
) noexcept nogil:
    cdef vec weight
    cdef int i, tap
    for tap in range(shape.kernel):
        weight = vkeep(vload(cascade.taps + (row * shape.kernel + tap) * VECTOR_BYTES))
        for i in range(shape.outputs):
            sums[i] = vfma(cascade.inputs[i * shape.column_stride + tap], weight, sums[i])


cdef inline void move_down(
    CascadeShape shape, bint adding, Cascade* cascade, const Stencil* stencil, const Phase* along
) noexcept nogil:
    """The last level goes first and is stored, so that its registers are free for a new one."""
    cdef vec* sums
    cdef int i, level
    for level in range(last_level(shape), -1, -1):
        sums = cascade.sums[level]
        for i in range(shape.outputs):
            sums[i] = cascade.sums[level - 1][i] if level else vload(cascade.header)
        if likely(<size_t>(cascade.step - level) < <size_t>stencil.across.outputs):
            if adding:
                add_kernel_row(shape, cascade, sums, level * shape.row_stride)
            if level == last_level(shape):
                store_strip(shape.outputs, sums, stencil, cascade.header, cascade.y, along)
                prefetch_outputs_after(shape.outputs, stencil, cascade.y, along)
                cascade.y += stencil.across.y_step


cdef inline void cascade_step(
    CascadeShape shape, Cascade* cascade, const Stencil* stencil, const Phase* along
) noexcept nogil:
    """With a stride, a step has a second row of input, which the odd kernel rows multiply."""
    cdef const Phase* across = &stencil.across
    cdef Py_ssize_t row = cascade.step * shape.row_stride
    cdef int level
    if likely(across.first <= row < across.end):
        load_row(shape, cascade, cascade.x + row * across.x_step, along.x_step)
        move_down(shape, True, cascade, stencil, along)
    else:
        move_down(shape, False, cascade, stencil, along)
    if shape.row_stride == 2 and likely(across.first <= row + 1 < across.end):
        load_row(shape, cascade, cascade.x + (row + 1) * across.x_step, along.x_step)
        for level in range(last_level(shape)):
            if likely(<size_t>(cascade.step - level) < <size_t>across.outputs):
                add_kernel_row(shape, cascade, cascade.sums[level], 2 * level + 1)


cdef inline void cascade_strips(
    CascadeShape shape, const Stencil* stencil, Phase along
) noexcept nogil:
    cdef Cascade cascade
    cdef const Phase* across = &stencil.across
    cdef int i, level, last = last_level(shape)
    cdef Py_ssize_t vector, start, step, y_size = item_size(stencil.y_kind)
    # Earlier steps would read only padding, and store nothing.
    cdef Py_ssize_t first_step = min(across.first // shape.row_stride, last)
    cascade.present, cascade.header = columns_present(&along, shape.kernel), stencil.weights
    for vector from 0 <= vector < stencil.width + stencil.lag by LANES:
        start = vector_start(vector - stencil.lag, stencil.width)
        cascade.x = stencil.x + start * REAL_BYTES + along.x_offset + across.x_offset
        cascade.y = stencil.y + start * y_size + along.y_offset + across.y_offset
        cascade.taps = cascade.header + (1 + stencil.job.scaled) * VECTOR_BYTES
        cascade.ahead = distance_ahead(stencil, &along, start * REAL_BYTES)
        for level in range(last):
            for i in range(shape.outputs):
                cascade.sums[level][i] = vload(cascade.header)
        for step in range(first_step, across.outputs + last):
            cascade.step = step
            cascade_step(shape, &cascade, stencil, &along)
            if step >= last:
                look_ahead(stencil.lookahead, along.outputs)
        cascade.header += stencil.job.weights_block


cdef inline void cascade_as(
    int kernel, int row_stride, int column_stride, const Stencil* stencil
) noexcept nogil:
    cdef CascadeShape longest = CascadeShape(CASCADE_STRIP, kernel, row_stride, column_stride)
    cdef CascadeShape shorter = CascadeShape(CASCADE_STRIP - 1, kernel, row_stride, column_stride)
    cdef Strips strips = strips_of(&stencil.along)
    while next_strip(&strips, CASCADE_STRIP):
        if strips.strip.outputs == CASCADE_STRIP:
            cascade_strips(longest, stencil, strips.strip)
        else:
            cascade_strips(shorter, stencil, strips.strip)


cdef void cascade_reals(const Stencil* stencil) noexcept nogil:
    cdef Py_ssize_t row_stride = stencil.across.stride, column_stride = stencil.along.stride
    if stencil.along.kernel == 3 and row_stride == 2:
        cascade_as(3, 2, 1, stencil)
    elif stencil.along.kernel == 3:
        cascade_as(3, 1, 2, stencil)
    elif column_stride == 2:
        cascade_as(5, 2, 2, stencil)
    elif row_stride == 2:
        cascade_as(5, 2, 1, stencil)
    else:
        cascade_as(5, 1, 1, stencil)
