# The steps of a product on a CPU that multiplies small matrices of bytes, as Arm's SMMLA does.
#
# One instruction takes an octet of inputs from each of two pixels, and an octet of weights for each
# of two channels, and adds to their four sums. So while a strip is summed, two vectors that would
# each hold four channels of one pixel hold two channels of both:
#
#     sums[v][i]        a0 a1 a2 a3           a0 a1 b0 b1
#     sums[v][i + 1]    b0 b1 b2 b3    <->    a2 a3 b2 b3
#
# The last pixel of an odd strip goes with a copy of itself, whose sums are not stored.

cdef inline void trade_halves(int vectors, int pixels, vec sums[][MOST_PIXELS]) noexcept nogil:
    """Change the sums from either order to the other."""
    cdef vec a, b
    cdef int i, v
    for v in range(vectors):
        for i in range(0, pixels, 2):
            a, b = sums[v][i], sums[v][i + 1]
            sums[v][i], sums[v][i + 1] = veven_blocks(a, b, 2), vodd_blocks(a, b, 2)


cdef inline const char* add_octet_products(
    int vectors,
    int pixels,
    vec sums[][MOST_PIXELS],
    const char** inputs,
    const char* w,
    const Product* product,
) noexcept nogil:
    """As add_products. A step has twice the weights, so they stream and the inputs stay."""
    cdef ivec octets[MOST_PIXELS]
    cdef ivec weights, total
    cdef const char* second
    cdef const Py_ssize_t* offset = product.offsets
    cdef const Py_ssize_t* end = offset + product.steps
    cdef int i, v, half, twos = (pixels + 1) // 2
    while offset < end:
        for i in range(twos):
            second = inputs[min(2 * i + 1, pixels - 1)]
            octets[i] = iload_octets(inputs[2 * i] + offset[0], second + offset[0])
            keep_order()
        for v in range(vectors):
            for half in range(2):
                weights = as_integers(vload(w + (2 * v + half) * VECTOR_BYTES))
                for i in range(twos):
                    total = as_integers(sums[v][2 * i + half])
                    sums[v][2 * i + half] = as_reals(idot_octets(octets[i], weights, total))
            keep_order()
        w += 2 * vectors * VECTOR_BYTES
        offset += 1
    return w
