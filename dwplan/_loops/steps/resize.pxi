# Resizing. The grid is y's (N, H, W, C). Rows of x are resized along their length into a ring in
# scratch, where the following output rows find them, and each row of y is a weighted sum of those.
# x has lines. Operands: x, y, the rows' indices and weights, the columns' indices and weights.

cdef enum:
    MOST_TERMS = 16  # of a sum in one pass, and so of the ring's rows
    NO_TAP = -32  # in a lane of a shuffle, where it selects lane 0


cdef struct ResizeJob:
    Grid grid
    Layout x
    Layout y
    Py_ssize_t width  # of x
    Py_ssize_t row_taps
    Py_ssize_t column_taps
    int ring_rows  # a power of two
    # Vectors run along the row, not along a pixel's channels. The tile's channels of a row of x
    # are then dense, and at least two vectors long.
    bint shuffles
    bint fused  # a multiply-add may round only once
    Py_ssize_t buffer_size  # of y, of a partial sum and of each row of the ring. Shuffles follow


cdef struct Taps:
    const Py_ssize_t* indices  # negative where there is no tap
    const float* weights
    Py_ssize_t count  # for each output


cdef struct Terms:  # of a weighted sum of lines
    const char* lines[MOST_TERMS]
    float weights[MOST_TERMS]
    int count
    bint fused


cdef struct Shuffle:  # one tap of one vector of outputs
    ivec indices  # from `start`
    vec weights
    Py_ssize_t start  # in the row, or -1 if the inputs do not lie within two vectors


cdef inline Taps taps_from(char** tables, Py_ssize_t count, Py_ssize_t output) noexcept nogil:
    return Taps(<Py_ssize_t*>tables[0] + output * count, <float*>tables[1] + output * count, count)


cdef inline vec with_product(bint fused, vec total, vec a, vec b) noexcept nogil:
    return vfma(a, b, total) if fused else vadd(total, vmul(a, b))


cdef inline vec sum_of_terms(
    int count, const Terms* terms, Py_ssize_t offset, Py_ssize_t lanes
) noexcept nogil:
    cdef vec total = vsplat(-0.0)  # which adds to anything without changing it
    cdef vec x
    cdef int i
    for i in range(count):
        x = load_floats(False, terms.lines[i] + offset, lanes)
        total = with_product(terms.fused, total, x, vsplat(terms.weights[i]))
    return total


cdef inline void add_up_line(
    int count, const Terms* terms, Py_ssize_t offset, char* to, Py_ssize_t length
) noexcept nogil:
    cdef Py_ssize_t k, left = length % LANES, whole = (length - left) * REAL_BYTES
    for k from 0 <= k < whole by VECTOR_BYTES:
        vstore(to + k, sum_of_terms(count, terms, offset + k, LANES))
    if left:
        store_floats(False, to + whole, sum_of_terms(count, terms, offset + whole, left), left)


cdef inline void add_up_few(
    int count, bint fused, const Terms* terms, Py_ssize_t offset, char* to, Py_ssize_t length
) noexcept nogil:
    """Stores cannot change a local copy of the terms, so it stays in registers."""
    cdef Terms few
    cdef int i
    for i in range(count):
        few.lines[i], few.weights[i] = terms.lines[i], terms.weights[i]
    few.fused = fused
    add_up_line(count, &few, offset, to, length)


cdef inline void add_up(
    const Terms* terms, Py_ssize_t offset, char* to, Py_ssize_t length
) noexcept nogil:
    if terms.count == 1:  # a lone product is rounded once either way
        add_up_few(1, True, terms, offset, to, length)
    elif terms.count == 2 and terms.fused:
        add_up_few(2, True, terms, offset, to, length)
    elif terms.count == 2:
        add_up_few(2, False, terms, offset, to, length)
    elif terms.count == 4 and terms.fused:
        add_up_few(4, True, terms, offset, to, length)
    else:
        add_up_line(terms.count, terms, offset, to, length)


cdef inline void append_term(Terms* terms, const char* line, float weight) noexcept nogil:
    terms.lines[terms.count], terms.weights[terms.count] = line, weight
    terms.count += 1


cdef void collapse(Terms* terms, char* partial, Py_ssize_t length) noexcept nogil:
    """Replace the terms by their sum, to make room for more."""
    add_up_line(terms.count, terms, 0, partial, length)
    terms.count = 0
    append_term(terms, partial, 1)


cdef void resize_pixels(bint fused, Taps taps, Part x, Part to) noexcept nogil:
    cdef Py_ssize_t _, i
    cdef Terms terms
    terms.fused = fused
    for _ in range(to.middle.count):
        terms.count = 0
        for i in range(taps.count):
            if taps.indices[i] >= 0:
                if terms.count == MOST_TERMS:
                    collapse(&terms, to.data, to.inner.count)
                append_term(&terms, line_at(x, 0, taps.indices[i]), taps.weights[i])
        add_up(&terms, 0, to.data, to.inner.count)
        taps.indices += taps.count
        taps.weights += taps.count
        to.data += to.middle.step


cdef void tabulate_shuffles(
    Taps taps, Py_ssize_t columns, Py_ssize_t channels, Py_ssize_t width, Shuffle* table
) noexcept nogil:
    cdef Py_ssize_t tap, lane, index, low, high, column, channel
    cdef Shuffle* shuffle
    cdef lane_int* indices
    for tap in range(taps.count):
        shuffle, column, channel = table + tap, 0, 0
        while column < columns:
            indices = <lane_int*>&shuffle.indices
            shuffle.indices, shuffle.weights = isplat(NO_TAP), vsplat(0)
            low, high = width * channels - 2 * LANES, 0
            for lane in range(LANES):
                index = taps.indices[column * taps.count + tap] if column < columns else -1
                if index >= 0:
                    index = index * channels + channel
                    low, high, indices[lane] = min(low, index), max(high, index), index
                    (<real*>&shuffle.weights)[lane] = taps.weights[column * taps.count + tap]
                channel += 1
                if channel == channels:
                    column, channel = column + 1, 0
            shuffle.start = low if high - low < 2 * LANES else -1
            if shuffle.start > 0:
                for lane in range(LANES):
                    indices[lane] -= low if indices[lane] >= 0 else 0
            shuffle += taps.count


cdef inline vec shuffled(const Shuffle* shuffle, const real* row) noexcept nogil:
    cdef real gathered[LANES]
    cdef int lane
    if likely(shuffle.start >= 0):
        row += shuffle.start
        return vshuffle(vload(row), vload(row + LANES), shuffle.indices)
    for lane in range(LANES):
        gathered[lane] = row[max((<const lane_int*>&shuffle.indices)[lane], 0)]
    return vload(gathered)


cdef void resize_by_shuffles(
    const ResizeJob* job, const Shuffle* shuffle, const real* row, real* to, Py_ssize_t length
) noexcept nogil:
    cdef Py_ssize_t _, k, taps = job.column_taps
    cdef bint fused = job.fused
    cdef vec total, added
    for k from 0 <= k < length by LANES:
        total = vsplat(-0.0)
        for _ in range(taps):
            added = with_product(fused, total, shuffled(shuffle, row), shuffle.weights)
            total = vif_less(vconvert(shuffle.indices), vsplat(0), total, added)
            shuffle += 1
        vstore(to + k, total)


cdef struct Ring:  # row i of x, once resized, is in slot i % job.ring_rows
    Py_ssize_t rows[MOST_TERMS]  # which each slot holds
    Part x  # the tile's channels of one image
    Part resized  # with a slot for each outer index
    Taps columns
    Shuffle* shuffles


cdef inline void fill_slot(
    const ResizeJob* job, Ring* ring, int slot, Py_ssize_t row
) noexcept nogil:
    cdef Part x = plane_of(ring.x, row), to = plane_of(ring.resized, slot)
    cdef Py_ssize_t length = to.middle.count * to.inner.count
    ring.rows[slot] = row
    if job.shuffles:
        resize_by_shuffles(job, ring.shuffles, <real*>x.data, <real*>to.data, length)
    else:
        resize_pixels(job.fused, ring.columns, x, to)


cdef inline void resize_row(
    const ResizeJob* job, Ring* ring, Taps taps, Part y, char* scratch
) noexcept nogil:
    cdef Py_ssize_t i, row, length = y.middle.count * y.inner.count
    cdef unsigned needed = 0  # a bit for each slot among the terms
    cdef int slot
    cdef Terms terms
    terms.count, terms.fused = 0, job.fused
    for i in range(taps.count):
        row = taps.indices[i]
        if row >= 0:
            slot = row & (job.ring_rows - 1)
            if terms.count == MOST_TERMS or (ring.rows[slot] != row and needed >> slot & 1):
                collapse(&terms, scratch + job.buffer_size, length)
                needed = 0
            if ring.rows[slot] != row:
                fill_slot(job, ring, slot, row)
            append_term(&terms, line_at(ring.resized, slot, 0), taps.weights[i])
            needed |= 1u << slot
    y = transposed(y) if y.inner.count == 1 else y
    cdef Part result = room_for(y, scratch)
    if is_dense(result):
        add_up(&terms, 0, result.data, length)
    else:
        for i in range(y.middle.count):
            add_up(&terms, i * y.inner.count * REAL_BYTES, line_at(result, 0, i), y.inner.count)
    store(y, result)


cdef void resize_loop(
    const void* settings, char** operands, Py_ssize_t first, Py_ssize_t end, char* scratch
) noexcept nogil:
    cdef const ResizeJob* job = <const ResizeJob*>settings
    cdef Place image, place = place_of(&job.grid, first)
    cdef Py_ssize_t _, i
    cdef Part x, y
    cdef Taps columns, rows
    cdef Ring ring
    memset(&ring, 0, sizeof(ring))
    ring.shuffles = <Shuffle*>(scratch + (2 + job.ring_rows) * job.buffer_size)
    for _ in range(first, end):
        image = place
        image.start[1] = image.start[2] = 0
        x, y = part_at(&image, &job.x, operands[0]), part_at(&place, &job.y, operands[1])
        columns = taps_from(operands + 4, job.column_taps, place.start[2])
        if job.shuffles and columns.indices != ring.columns.indices:
            tabulate_shuffles(columns, y.middle.count, y.inner.count, job.width, ring.shuffles)
        if columns.indices != ring.columns.indices or not same_part(plane_of(x, 0), ring.x):
            ring.x, ring.columns = plane_of(x, 0), columns
            ring.resized = dense_like(y, scratch + 2 * job.buffer_size)
            ring.resized.outer.step = job.buffer_size
            memset(ring.rows, -1, sizeof(ring.rows))
        for i in range(y.outer.count):
            rows = taps_from(operands + 2, job.row_taps, place.start[1] + i)
            resize_row(job, &ring, rows, plane_of(y, i), scratch)
        move_to_next(&job.grid, &place)
