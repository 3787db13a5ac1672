# The register tile for 3×3 kernels on bytes.
#
# Each column of a strip keeps its last four rows of input in one quad, as a ring. A new row
# replaces one byte of each, and an output is then three dot products, with the weights rotated
# to match the ring.

cdef enum:
    QUAD_COLUMNS = 16


cdef inline int half_strip() noexcept nogil:
    """The outputs that are summed at once: the quads leave no registers for more."""
    return (LONGEST_STRIP if REGISTERS == 32 else LONGEST_STRIP_16) // 2


cdef inline void insert_row(
    int columns, ivec* quads, const char* p, Py_ssize_t step, unsigned present, byte_slot slot,
    ivec flip, Py_ssize_t ahead,
) noexcept nogil:
    cdef int i
    present = opaque(present)
    for i in range(columns):
        if likely(present & (1u << i)):
            quads[i] = iinsert_bytes(quads[i], ixor(iload_spread(p), flip), slot)
            if ahead:
                prefetch(p + ahead)
        p = advance(p, step)


cdef inline void sum_quads(
    int outputs, int stride, const ivec* quads, const Stencil* stencil, const char* header,
    const char* rotated, char* y, const Phase* along,
) noexcept nogil:
    """Sum and store up to half a strip."""
    cdef vec sums[7]
    cdef vec weights
    cdef int i, tap
    for i in range(outputs):
        sums[i] = vload(header)
    for tap in range(3):
        weights = vkeep(vload(rotated + tap * VECTOR_BYTES))
        for i in range(outputs):
            sums[i] = multiply_add(as_reals(quads[i * stride + tap]), weights, sums[i])
    store_strip(outputs, sums, stencil, header, y, along)


cdef inline void roll_quad_strips(
    int outputs, int stride, const Stencil* stencil, Phase along
) noexcept nogil:
    cdef ivec quads[QUAD_COLUMNS]
    cdef Phase across = stencil.across, rest = along
    cdef int half = half_strip()
    rest.outputs -= half
    cdef ivec flip = isplat_bytes(stencil.flip), padding = isplat_bytes(stencil.padding)
    cdef int i, columns = (outputs - 1) * stride + 3
    cdef unsigned present = columns_present(&along, 3)
    cdef Py_ssize_t vector, start, row, ahead
    cdef const char* header = stencil.weights
    cdef const char* rotated
    cdef const char* x
    cdef char* y
    cdef char* second
    cdef char padding_row[VECTOR_BYTES]
    cdef byte_slot slots[4]
    vstore(padding_row, as_reals(padding))
    for i in range(4):
        slots[i] = byte_slot_of(i)
    for vector from 0 <= vector < stencil.width by LANES:
        start = vector_start(vector, stencil.width)
        x = stencil.x + start + along.x_offset + across.x_offset
        y = stencil.y + start * item_size(stencil.y_kind) + along.y_offset + across.y_offset
        ahead = distance_ahead(stencil, &along, start) if vector % CACHE_LINE == 0 else 0
        for i in range(columns):
            quads[i] = ixor(padding, flip)
        for row in range((across.outputs - 1) * stride + 3):
            if not across.first <= row < across.end:
                if row >= 4:  # until the ring comes round, it holds padding already
                    insert_row(columns, quads, padding_row, 0, present, slots[row & 3], flip, 0)
            elif ahead:
                insert_row(columns, quads, x, along.x_step, present, slots[row & 3], flip, ahead)
            else:
                insert_row(columns, quads, x, along.x_step, present, slots[row & 3], flip, 0)
            x += across.x_step
            if row < 2 or row % stride:
                continue
            rotated = header + (1 + stencil.job.scaled + 3 * ((row - 2) & 3)) * VECTOR_BYTES
            sum_quads(min(outputs, half), stride, quads, stencil, header, rotated, y, &along)
            if outputs > half:
                second = y + half * along.y_step
                sum_quads(outputs - half, 1, quads + half, stencil, header, rotated, second, &rest)
            y += across.y_step
            look_ahead(stencil.lookahead, along.outputs)
        header += stencil.job.weights_block


cdef void roll_quads(const Stencil* stencil) noexcept nogil:
    cdef Strips strips = strips_of(&stencil.along)
    cdef Phase strip
    while next_strip(&strips, 2 * half_strip() // stencil.along.stride):
        strip = strips.strip
        if REGISTERS == 32 and strip.stride == 2 and strip.outputs > 4:
            roll_quad_strips(7, 2, stencil, strip)
        elif strip.stride == 2:
            roll_quad_strips(4, 2, stencil, strip)
        elif REGISTERS == 32 and strip.outputs > 10:
            roll_quad_strips(14, 1, stencil, strip)
        elif strip.outputs > 7:
            roll_quad_strips(10 if REGISTERS == 32 else 8, 1, stencil, strip)
        elif strip.outputs > 4:
            roll_quad_strips(7, 1, stencil, strip)
        elif strip.outputs > 2:
            roll_quad_strips(4, 1, stencil, strip)
        else:
            roll_quad_strips(2, 1, stencil, strip)
