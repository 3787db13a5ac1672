# The register tile for kernels of one short line, such as those of most 1-D layers.
#
# They are bound by memory, so short strips walk the input in the order that it lies. A long strip
# would touch more lines of one cache set than a cache holds, when pixels are a power of two apart.

cdef enum:
    SHORT_STRIP = 6


cdef inline void sweep_line(int taps, const Stencil* stencil) noexcept nogil:
    cdef vec sums[SHORT_STRIP]
    cdef Strips strips
    cdef Phase along
    cdef Lines lines = lines_of(stencil, &stencil.along)
    cdef Py_ssize_t row, vector, start, offset = 0, width = stencil.width
    cdef Py_ssize_t y_size = item_size(stencil.y_kind)
    cdef const char* header
    cdef const char* x
    cdef char* y
    cdef int i
    lines.offset, lines.end, lines.count = &offset, 1, 1
    for row in range(stencil.across.outputs):
        strips = strips_of(&stencil.along)
        while next_strip(&strips, SHORT_STRIP):
            along = strips.strip
            lines.present = columns_present(&along, taps)
            if not stencil.across.first <= row < stencil.across.end:
                lines.present = 0
            x = stencil.x + along.x_offset + row * stencil.across.x_step
            y = stencil.y + along.y_offset + row * stencil.across.y_step
            header = stencil.weights
            for vector from 0 <= vector < width by LANES:
                start = vector_start(vector, width)
                lines.x = x + start * OPERAND_BYTES
                lines.weights = header + (1 + stencil.job.scaled) * VECTOR_BYTES
                for i in range(SHORT_STRIP):
                    sums[i] = vload(header)
                add_chunk(SHORT_STRIP, taps, OWN_CHANNELS, sums, &lines)
                store_strip(SHORT_STRIP, sums, stencil, header, y + start * y_size, &along)
                header += stencil.job.weights_block


cdef void sweep_short(const Stencil* stencil) noexcept nogil:
    if stencil.along.kernel == 5:
        sweep_line(5, stencil)
    elif stencil.along.kernel == 4:
        sweep_line(4, stencil)
    elif stencil.along.kernel == 3:
        sweep_line(3, stencil)
    elif stencil.along.kernel == 2:
        sweep_line(2, stencil)
    else:
        sweep_line(1, stencil)
