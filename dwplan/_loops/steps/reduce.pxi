# Sums, maxima or moments along the grid's third axis. Each tile reduces its own run of lines to
# one, so y has a line for every run.
# Operands: x and y. For moments, y is the first, and then come the second and the centre.

cdef enum:
    # Line i is added to partial result i % PARTIALS. Sums stay short, and the partial results of
    # a dense run form one long line, which fills vectors however few the channels are.
    PARTIALS = 16

cdef enum:  # the buffers in scratch. Only the last may be longer than buffer_size
    FIRST_PARTIALS, SECOND_PARTIALS, CENTRES, REDUCED, RUN


cdef struct ReduceJob:
    Grid grid
    Layout x
    Layout y  # its stride on the third axis is from one run to the next
    Layout centre
    bint maximum
    bint moments
    float scale
    Py_ssize_t buffer_size


cdef void add_moments(
    Extent terms, Part to, const char* x, Py_ssize_t x_step, Py_ssize_t buffer_size
) noexcept nogil:
    """As `combine`. `to` is in FIRST_PARTIALS, and the other buffers have the same shape."""
    to = joined_with(to, x_step)
    cdef Py_ssize_t i, j, k, at, lanes = min(to.inner.count, LANES)
    cdef char* first
    cdef vec centre, value
    cdef Moments sums
    for j in range(to.middle.count):
        for k from 0 <= k < to.inner.count by LANES:
            at = vector_start(k, to.inner.count) * REAL_BYTES
            first = line_at(to, 0, j) + at
            centre = load_floats(False, first + CENTRES * buffer_size, lanes)
            sums = no_moments()
            for i in range(terms.count):
                value = load_floats(False, x + j * x_step + i * terms.step + at, lanes)
                sums = with_deviation(sums, vsub(value, centre))
            store_floats(False, first, sums.first, lanes)
            store_floats(False, first + SECOND_PARTIALS * buffer_size, sums.second, lanes)


cdef inline void make_partials(
    const ReduceJob* job, Part x, Part partials, Py_ssize_t first, Py_ssize_t end, Py_ssize_t count
) noexcept nogil:
    """Those in [first, end), of `count` terms each."""
    cdef Extent terms = Extent(count, PARTIALS * x.middle.step)
    partials = lines_of(partials, first, end - first)
    if first == end or count == 0:
        return
    if job.moments:
        add_moments(terms, partials, line_at(x, 0, first), x.middle.step, job.buffer_size)
    else:
        combine(job.maximum, terms, partials, line_at(x, 0, first), x.middle.step, 1)


cdef inline void finish_run(
    const ReduceJob* job, Part partials, Part y, char* scratch
) noexcept nogil:
    cdef Part result = room_for(y, scratch + REDUCED * job.buffer_size)
    combine(job.maximum, partials.middle, result, partials.data, 0, job.scale)
    store(y, result)


cdef inline void sum_byte_vectors(
    int vectors, Kind kind, char* to, Part x, Py_ssize_t start, vec scale
) noexcept nogil:
    cdef ivec totals[4]
    cdef Py_ssize_t i, j
    cdef const char* p
    for i in range(vectors):
        totals[i] = isplat(-x.zero * x.middle.count)
    for j in range(x.middle.count):
        for i in range(vectors):
            p = line_at(x, 0, j) + start + i * LANES
            totals[i] = iadd(totals[i], iload_int8(p) if kind == INT8 else iload_uint8(p))
    for i in range(vectors):
        vstore(to + (start + i * LANES) * REAL_BYTES, vmul(vconvert(totals[i]), scale))


cdef inline void sum_bytes(Kind kind, char* to, Part x, vec scale) noexcept nogil:
    """Lines of at least a vector, read in place. The sums are exact, so their order is free."""
    cdef Py_ssize_t k, count = x.inner.count, whole = count - count % (4 * LANES)
    for k from 0 <= k < whole by 4 * LANES:
        sum_byte_vectors(4, kind, to, x, k, scale)
    for k from whole <= k < count by LANES:
        sum_byte_vectors(1, kind, to, x, vector_start(k, count), scale)


cdef inline void sum_byte_tile(const ReduceJob* job, Part x, Part y, char* scratch) noexcept nogil:
    cdef Part result = room_for(y, scratch)
    if x.kind == INT8:
        sum_bytes(INT8, result.data, x, vsplat(job.scale))
    else:
        sum_bytes(UINT8, result.data, x, vsplat(job.scale))
    store(y, result)


cdef inline void reduce_tile(
    const ReduceJob* job, char** operands, Place place, char* scratch
) noexcept nogil:
    cdef Py_ssize_t size = job.buffer_size, count = place.count[2]
    cdef Part x = part_at(&place, &job.x, operands[0])
    cdef Place line = place  # of y
    line.start[2], line.count[2] = place.start[2] // job.grid.tile[2], 1
    if is_byte(x.kind) and not job.maximum and x.inner.step == 1 and x.inner.count >= LANES:
        sum_byte_tile(job, x, part_at(&line, &job.y, operands[1]), scratch)
        return
    x = loaded(x, scratch + RUN * size)
    place.count[2] = min(count, PARTIALS)
    cdef Part partials = dense_like(lines_of(x, 0, place.count[2]), scratch)
    if job.moments:
        copy_part(
            dense_like(partials, scratch + CENTRES * size),
            part_at(&place, &job.centre, operands[3]),
        )
    make_partials(job, x, partials, 0, count % PARTIALS, count // PARTIALS + 1)
    make_partials(job, x, partials, count % PARTIALS, PARTIALS, count // PARTIALS)
    finish_run(job, partials, part_at(&line, &job.y, operands[1]), scratch)
    if job.moments:
        partials.data += SECOND_PARTIALS * size
        finish_run(job, partials, part_at(&line, &job.y, operands[2]), scratch)


cdef void reduce_loop(
    const void* settings, char** operands, Py_ssize_t first, Py_ssize_t end, char* scratch
) noexcept nogil:
    cdef const ReduceJob* job = <const ReduceJob*>settings
    cdef Place place = place_of(&job.grid, first)
    cdef Py_ssize_t _
    for _ in range(first, end):
        reduce_tile(job, operands, place, scratch)
        move_to_next(&job.grid, &place)
