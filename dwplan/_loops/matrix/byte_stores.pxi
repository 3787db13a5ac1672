# The end of a strip of 8-bit outputs: its sums are requantized and packed four vectors at a time.

cdef inline void store_byte_panel(
    int vectors,
    int pixels,
    vec sums[][MOST_PIXELS],
    const Product* product,
    const char* requant_scales,
    Pixels pixel,
    Py_ssize_t first,
    Py_ssize_t count,
) noexcept nogil:
    """Store `count` pixels of whole vectors, from pixel `first` on."""
    cdef vec four[4]
    cdef vec scale
    cdef ivec packed = isplat(0)
    cdef Requantizer rule = requantizer_of(product.job)
    cdef Py_ssize_t last = product.last_vector if vectors > 1 else 0
    cdef char* y = <char*>pixel.base + first * pixel.step
    cdef int i, v, k, quarter, which
    for i in range(pixels):
        if unlikely(i >= count):
            break
        if unlikely(pixel.table != NULL):
            y = pixel.table[first + i] + pixel.base
        for v in range(vectors):
            quarter = (i * vectors + v) % 4
            if quarter == 0:
                for k in range(4):
                    which = min(i * vectors + v + k, pixels * vectors - 1)
                    scale = vload(requant_scales + which % vectors * VECTOR_BYTES)
                    four[k] = scaled(sums[which % vectors][which // vectors], scale)
                packed = four_as_bytes(rule, four)
            istore_quarter(y + (last if v == vectors - 1 else v * LANES), packed, quarter)
        y = advance(y, pixel.step)


cdef void copy_few_bytes(
    const Product* product, const char* source, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    cdef Pixels pixel = product.y
    cdef Py_ssize_t i, lanes = min(product.lanes, LANES - 1)  # which spares copy_line its tests
    for i in range(first, first + count):
        if pixel.table == NULL:
            copy_line(<char*>pixel.base + i * pixel.step, source, lanes)
        else:
            copy_line(pixel.table[i] + pixel.base, source, lanes)
        source += LANES


cdef inline void store_bytes(
    int vectors,
    int pixels,
    bint whole,
    vec sums[][MOST_PIXELS],
    const Product* product,
    const char* requant_scales,
    Py_ssize_t first,
    Py_ssize_t count,
) noexcept nogil:
    """Unless the vectors are `whole`, there is one of them, and it goes by way of the stack."""
    cdef char held[MOST_PIXELS * LANES]
    cdef Pixels to = product.y if whole else evenly_spaced(held, LANES)
    store_byte_panel(vectors, pixels, sums, product, requant_scales, to, first * whole, count)
    if not whole:
        copy_few_bytes(product, held, first, count)
