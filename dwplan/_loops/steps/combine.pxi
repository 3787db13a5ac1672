# The sum or the maximum of evenly spaced lines, taken in their order. Bytes have only maxima.

cdef struct Moments:  # sums or means of deviations from some centre, and of their squares
    vec first
    vec second


cdef inline Moments no_moments() noexcept nogil:
    cdef Moments sums
    sums.first = sums.second = vsplat(0)
    return sums


cdef inline Moments with_deviation(Moments sums, vec deviation) noexcept nogil:
    sums.first, sums.second = vadd(sums.first, deviation), vfma(deviation, deviation, sums.second)
    return sums


cdef inline vec combined(bint maximum, vec a, vec b) noexcept nogil:
    return vmax(a, b) if maximum else vadd(a, b)


cdef inline void combine_vectors(
    bint maximum, int vectors, Py_ssize_t lanes, char* to, const char* x, Extent terms, vec scale
) noexcept nogil:
    cdef vec totals[4]
    cdef Py_ssize_t i, _
    for i in range(vectors):
        totals[i] = load_floats(False, x + i * VECTOR_BYTES, lanes)
    for _ in range(1, terms.count):
        x += terms.step
        for i in range(vectors):
            totals[i] = combined(
                maximum, totals[i], load_floats(False, x + i * VECTOR_BYTES, lanes)
            )
    for i in range(vectors):
        store_floats(
            False, to + i * VECTOR_BYTES, totals[i] if maximum else vmul(totals[i], scale), lanes
        )


cdef inline void combine_lines(
    bint maximum, Extent terms, Part to, const char* x, Py_ssize_t x_step, vec scale
) noexcept nogil:
    cdef Py_ssize_t _, k, last = (to.inner.count - LANES) * REAL_BYTES
    for _ in range(to.middle.count):
        if last < 0:
            combine_vectors(maximum, 1, to.inner.count, to.data, x, terms, scale)
        else:
            k = 0
            while k + 3 * VECTOR_BYTES <= last:
                combine_vectors(maximum, 4, LANES, to.data + k, x + k, terms, scale)
                k += 4 * VECTOR_BYTES
            while k < last + VECTOR_BYTES:
                k = min(k, last)
                combine_vectors(maximum, 1, LANES, to.data + k, x + k, terms, scale)
                k += VECTOR_BYTES
        to.data += to.middle.step
        x += x_step


cdef inline void combine_by_count(
    bint maximum, Extent terms, Part to, const char* x, Py_ssize_t x_step, vec scale
) noexcept nogil:
    if terms.count == 2:
        combine_lines(maximum, Extent(2, terms.step), to, x, x_step, scale)
    elif terms.count == 3:
        combine_lines(maximum, Extent(3, terms.step), to, x, x_step, scale)
    else:
        combine_lines(maximum, terms, to, x, x_step, scale)


cdef inline Part joined_with(Part to, Py_ssize_t x_step) noexcept nogil:
    """As one long line, if neither it nor x has gaps between lines."""
    if x_step == to.middle.step == to.inner.count * to.inner.step:
        to.inner.count *= to.middle.count
        to.middle.count = 1
    return to


cdef inline void largest_bytes(
    int flip, Extent terms, Part to, const char* x, Py_ssize_t x_step
) noexcept nogil:
    """They are compared as uint8, with the bits of `flip` flipped."""
    cdef Py_ssize_t _, i, k, at, last = to.inner.count - BYTE_LANES
    cdef byte_vec tops
    cdef unsigned char top
    for _ in range(to.middle.count):
        if last < 0 or terms.count == 0:
            for k in range(to.inner.count):
                top = 0
                for i in range(terms.count):
                    top = max(top, <unsigned char>(x[k + i * terms.step] ^ flip))
                to.data[k] = top ^ flip
        else:
            for k from 0 <= k < to.inner.count by BYTE_LANES:
                at = min(k, last)
                tops = bflip(bload(x + at), flip)
                for i in range(1, terms.count):
                    tops = bmax(tops, bflip(bload(x + at + i * terms.step), flip))
                bstore(to.data + at, bflip(tops, flip))
        to.data += to.middle.step
        x += x_step


cdef void combine_bytes(Extent terms, Part to, const char* x, Py_ssize_t x_step) noexcept nogil:
    if terms.count == 2:
        largest_bytes(sign_bit(to.kind), Extent(2, terms.step), to, x, x_step)
    elif terms.count == 3:
        largest_bytes(sign_bit(to.kind), Extent(3, terms.step), to, x, x_step)
    else:
        largest_bytes(sign_bit(to.kind), terms, to, x, x_step)


cdef void combine(
    bint maximum, Extent terms, Part to, const char* x, Py_ssize_t x_step, real scale
) noexcept nogil:
    """Line j of `to` combines the terms that start at x + j * x_step. Sums are then scaled."""
    cdef Py_ssize_t j
    to = joined_with(to, x_step)
    if is_byte(to.kind):
        combine_bytes(terms, to, x, x_step)
    elif terms.count == 0:
        for j in range(to.middle.count):
            fill_line(line_at(to, 0, j), vsplat(-INFINITY if maximum else 0), to.inner.count)
    elif maximum:
        combine_by_count(True, terms, to, x, x_step, vsplat(1))
    else:
        combine_by_count(False, terms, to, x, x_step, vsplat(scale))
