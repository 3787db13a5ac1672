# Between 8-bit values and reals, in registers. A float64 result that is rounded to float32 is
# float32's own, so every module gives the same bits.

cdef struct Scaling:  # real = scale * (stored - zero)
    Kind kind
    int zero
    float scale


cdef inline void dequantize(int count, vec* x, const char* p, Scaling scaling) noexcept nogil:
    """So many vectors, from adjacent bytes."""
    cdef int i
    if scaling.kind == INT8:
        for i in range(count):
            x[i] = as_reals(iload_int8(p + i * LANES))
    else:
        for i in range(count):
            x[i] = as_reals(iload_uint8(p + i * LANES))
    for i in range(count):
        x[i] = vconvert(iadd(as_integers(x[i]), isplat(-scaling.zero)))
        x[i] = vround_to_float32(vmul(x[i], vsplat(scaling.scale)))


cdef inline vec rounded_bytes(vec* x, Kind kind, int zero, int high) noexcept nogil:
    """Four vectors, rounded, plus the zero point, saturated, and at most `high`. NaN is 0."""
    cdef int i
    for i in range(4):
        x[i] = vat_most(vnan_to_zero(x[i]), vsplat(high - zero))
    cdef ivec unsigned_bytes = vnarrow_above(x[0], x[1], x[2], x[3], -zero - sign_bit(kind))
    return as_reals(ixor(unsigned_bytes, isplat_bytes(sign_bit(kind))))


cdef inline int highest(Kind kind) noexcept nogil:
    return 255 - sign_bit(kind)
