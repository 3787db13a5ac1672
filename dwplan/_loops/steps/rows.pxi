# Softmax or normalisation along the grid's last axis, which a tile holds whole.
# Operands: x, y, and for a normalisation the scale and the shift.

cdef struct RowsJob:
    Grid grid
    Layout layouts[4]
    bint normalizes
    bint transposes  # rows are short, so each lane takes one
    float epsilon
    Py_ssize_t buffer_size  # for each operand, and for the exponentials of a softmax


cdef inline vec across_lanes(bint maximum, vec v) noexcept nogil:
    """The sum or the maximum, in every lane."""
    cdef int i
    for i in range(4):
        if 1 << i < LANES:
            v = combined(maximum, v, vpermute(v, ixor(lane_numbers(), isplat(1 << i))))
    return v


cdef inline void softmax_columns(Part x, Part y) noexcept nogil:
    """Along the middle axis."""
    cdef Py_ssize_t j, k, at, lanes = min(x.inner.count, LANES)
    cdef vec top, total, value
    for k from 0 <= k < x.inner.count by LANES:
        at = vector_start(k, x.inner.count) * REAL_BYTES
        top, total = vsplat(-INFINITY), vsplat(0)
        for j in range(x.middle.count):
            top = vat_least(top, load_floats(False, line_at(x, 0, j) + at, lanes))
        for j in range(x.middle.count):
            value = exponential(vsub(load_floats(False, line_at(x, 0, j) + at, lanes), top))
            store_floats(False, line_at(y, 0, j) + at, value, lanes)
            total = vadd(total, value)
        total = vdiv(vsplat(1), total)
        for j in range(x.middle.count):
            value = load_floats(False, line_at(y, 0, j) + at, lanes)
            store_floats(False, line_at(y, 0, j) + at, vmul(value, total), lanes)


cdef inline Py_ssize_t before_tail(Py_ssize_t count) noexcept nogil:
    """The reals of a line before its last vector, which may be whole."""
    return (count - 1) // LANES * LANES


cdef inline vec tail_of(const real* x, Py_ssize_t count, vec rest) noexcept nogil:
    cdef Py_ssize_t start = before_tail(count)
    return vload_masked(<const char*>(x + start), lanes_between(0, count - start), rest)


cdef inline void softmax_row(const real* x, real* y, Py_ssize_t count, real* powers) noexcept nogil:
    """A NaN that the maximum misses still reaches every output, through the sum."""
    cdef Py_ssize_t k, last = before_tail(count)
    cdef vec value, tail = tail_of(x, count, vsplat(-INFINITY)), top = tail
    for k from 0 <= k < last by LANES:
        top = vat_least(top, vload(x + k))
    top = across_lanes(True, top)
    tail = exponential(vsub(tail, top))
    cdef vec total = tail
    for k from 0 <= k < last by LANES:
        value = exponential(vsub(vload(x + k), top))
        vstore(powers + k, value)
        total = vadd(total, value)
    total = vdiv(vsplat(1), across_lanes(False, total))
    for k from 0 <= k < last by LANES:
        vstore(y + k, vmul(vload(powers + k), total))
    store_floats(False, <char*>(y + last), vmul(tail, total), count - last)


cdef inline Moments moments_of(const real* x, Py_ssize_t count, vec centre) noexcept nogil:
    cdef Py_ssize_t k, last = before_tail(count)
    cdef Moments odd = no_moments()
    cdef Moments even = with_deviation(odd, vsub(tail_of(x, count, centre), centre))
    cdef vec share = vsplat(1.0 / count)
    for k from 0 <= k < last by 2 * LANES:
        even = with_deviation(even, vsub(vload(x + k), centre))
        if k + LANES < last:
            odd = with_deviation(odd, vsub(vload(x + k + LANES), centre))
    even.first = vmul(across_lanes(False, vadd(even.first, odd.first)), share)
    even.second = vmul(across_lanes(False, vadd(even.second, odd.second)), share)
    return even


cdef inline void normalize_row(
    const char* x, const char* scale, const char* shift, char* y, Py_ssize_t count, real epsilon
) noexcept nogil:
    """The second pass also finds the rounding error of the first mean, and takes it out."""
    cdef Py_ssize_t k, at, lanes = min(count, LANES)
    cdef vec value, mean = moments_of(<const real*>x, count, vsplat(0)).first
    cdef Moments moments = moments_of(<const real*>x, count, mean)
    cdef vec variance = vfma(moments.first, vnegate(moments.first), moments.second)
    cdef vec factor = vdiv(vsplat(1), vsqrt(vadd(vat_least(variance, vsplat(0)), vsplat(epsilon))))
    for k from 0 <= k < count by LANES:
        at = vector_start(k, count) * REAL_BYTES
        value = vmul(vsub(vsub(load_floats(False, x + at, lanes), mean), moments.first), factor)
        value = vfma(
            value, load_floats(False, scale + at, lanes), load_floats(False, shift + at, lanes)
        )
        store_floats(False, y + at, value, lanes)


cdef inline void rows_tile(
    const RowsJob* job, char** operands, const Place* place, char* scratch
) noexcept nogil:
    cdef Py_ssize_t j, size = job.buffer_size
    cdef Part x = part_at(place, &job.layouts[0], operands[0])
    cdef Part y = part_at(place, &job.layouts[1], operands[1]), scale, shift
    if job.transposes:
        x, y = transposed(x), transposed(y)
    x = loaded(x, scratch)
    cdef Part result = room_for(y, scratch + size)
    if job.normalizes:
        scale = loaded(part_at(place, &job.layouts[2], operands[2]), scratch + 2 * size)
        shift = loaded(part_at(place, &job.layouts[3], operands[3]), scratch + 3 * size)
        for j in range(x.middle.count):
            normalize_row(
                line_at(x, 0, j), line_at(scale, 0, j), line_at(shift, 0, j),
                line_at(result, 0, j), x.inner.count, job.epsilon,
            )
    elif job.transposes:
        softmax_columns(x, result)
    else:
        for j in range(x.middle.count):
            softmax_row(
                <real*>line_at(x, 0, j), <real*>line_at(result, 0, j), x.inner.count,
                <real*>(scratch + 2 * size),
            )
    store(y, result)


cdef void rows_loop(
    const void* settings, char** operands, Py_ssize_t first, Py_ssize_t end, char* scratch
) noexcept nogil:
    cdef const RowsJob* job = <const RowsJob*>settings
    cdef Place place = place_of(&job.grid, first)
    cdef Py_ssize_t _
    for _ in range(first, end):
        rows_tile(job, operands, &place, scratch)
        move_to_next(&job.grid, &place)
