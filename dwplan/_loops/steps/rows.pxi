# Softmax or normalisation along the grid's last axis, which a tile holds whole.
# Operands: x, y, and for a normalisation the scale and the shift.

cdef enum:
    # Each pass takes all the rows of a tile in turn, so that their chains of latency overlap.
    MOST_ROWS = 64
    SHORT_SUM = 64  # vectors that are added up before they join a row's total


cdef struct RowsJob:
    Grid grid
    Layout layouts[4]
    bint normalizes
    bint transposes  # rows are short, so each lane takes one
    float epsilon
    Py_ssize_t buffer_size  # for each operand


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


cdef inline vec maximum_of(const real* x, Py_ssize_t count) noexcept nogil:
    """It may miss a NaN, which still reaches every output of a softmax through the sum."""
    cdef Py_ssize_t k
    cdef vec top = tail_of(x, count, vsplat(-INFINITY))
    for k from 0 <= k < before_tail(count) by LANES:
        top = vat_least(top, vload(x + k))
    return across_lanes(True, top)


cdef inline vec store_powers(const real* x, Py_ssize_t last, vec top, real* to) noexcept nogil:
    """Store e**(x - top) for the vectors before `last`, and return the sum of each lane."""
    cdef Py_ssize_t k, start
    cdef vec power, partial, total = vsplat(0)
    for start from 0 <= start < last by SHORT_SUM * LANES:
        partial = vsplat(0)
        for k from start <= k < min(start + SHORT_SUM * LANES, last) by LANES:
            power = exponential(vsub(vload(x + k), top))
            vstore(to + k, power)
            partial = vadd(partial, power)
        total = vadd(total, partial)
    return total


cdef inline void softmax_rows(Part x, Part y) noexcept nogil:
    cdef Py_ssize_t j, k, count = x.inner.count, last = before_tail(count)
    cdef real* row
    cdef vec tops[MOST_ROWS]
    cdef vec tails[MOST_ROWS]
    cdef vec sums[MOST_ROWS]
    cdef vec factor
    for j in range(x.middle.count):
        tops[j] = maximum_of(<real*>line_at(x, 0, j), count)
    for j in range(x.middle.count):
        row = <real*>line_at(x, 0, j)
        tails[j] = exponential(vsub(tail_of(row, count, vsplat(-INFINITY)), tops[j]))
        sums[j] = vadd(store_powers(row, last, tops[j], <real*>line_at(y, 0, j)), tails[j])
    # Backwards, since a load waits for a masked store that its line overlaps.
    for j in range(x.middle.count - 1, -1, -1):
        row, factor = <real*>line_at(y, 0, j), vdiv(vsplat(1), across_lanes(False, sums[j]))
        for k from 0 <= k < last by LANES:
            vstore(row + k, vmul(vload(row + k), factor))
        store_floats(False, <char*>(row + last), vmul(tails[j], factor), count - last)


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


cdef inline void normalize_rows(
    Part x, Part scale, Part shift, Part y, real epsilon
) noexcept nogil:
    """The second pass also finds the rounding error of the first mean, and takes it out."""
    cdef Py_ssize_t j, k, at, count = x.inner.count, lanes = min(count, LANES)
    cdef vec means[MOST_ROWS]
    cdef Moments moments[MOST_ROWS]
    cdef vec factors[MOST_ROWS]
    cdef vec value, mean, error, factor
    for j in range(x.middle.count):
        means[j] = moments_of(<real*>line_at(x, 0, j), count, vsplat(0)).first
    for j in range(x.middle.count):
        moments[j] = moments_of(<real*>line_at(x, 0, j), count, means[j])
    for j in range(x.middle.count):
        value = vfma(moments[j].first, vnegate(moments[j].first), moments[j].second)
        factors[j] = vdiv(vsplat(1), vsqrt(vadd(vat_least(value, vsplat(0)), vsplat(epsilon))))
    for j in range(x.middle.count):
        mean, error, factor = means[j], moments[j].first, factors[j]
        for k from 0 <= k < count by LANES:
            at = min(k, count - lanes) * REAL_BYTES
            value = vsub(vsub(load_floats(False, line_at(x, 0, j) + at, lanes), mean), error)
            value = vfma(
                vmul(value, factor),
                load_floats(False, line_at(scale, 0, j) + at, lanes),
                load_floats(False, line_at(shift, 0, j) + at, lanes),
            )
            store_floats(False, line_at(y, 0, j) + at, value, lanes)


cdef inline void rows_tile(
    const RowsJob* job, char** operands, const Place* place, char* scratch
) noexcept nogil:
    cdef Py_ssize_t size = job.buffer_size
    cdef Part x = part_at(place, &job.layouts[0], operands[0])
    cdef Part y = part_at(place, &job.layouts[1], operands[1]), scale, shift
    if job.transposes:
        x, y = transposed(x), transposed(y)
    x = loaded(x, scratch)
    cdef Part result = room_for(y, scratch + size)
    if job.normalizes:
        scale = loaded(part_at(place, &job.layouts[2], operands[2]), scratch + 2 * size)
        shift = loaded(part_at(place, &job.layouts[3], operands[3]), scratch + 3 * size)
        normalize_rows(x, scale, shift, result, job.epsilon)
    elif job.transposes:
        softmax_columns(x, result)
    else:
        softmax_rows(x, result)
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
