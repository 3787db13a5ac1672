# Conversion between an array's elements and reals: the numbers that this module's lanes hold.

cdef union Element:
    char raw[8]
    uint8_t uint8
    int8_t int8
    uint16_t uint16
    int16_t int16
    uint32_t uint32
    int32_t int32
    uint64_t uint64
    int64_t int64
    float float32
    double float64


cdef inline Kind real_kind() noexcept nogil:
    return INT32 if INTEGER_SUMS else FLOAT32 if REAL_BYTES == 4 else FLOAT64


cdef inline bint stores_half() noexcept nogil:
    return CONVERTS_HALF and not INTEGER_SUMS


cdef inline int sign_bit(Kind kind) noexcept nogil:
    """Of an 8-bit kind. Flipping it gives a uint8 that is larger by so much."""
    return 128 if kind == INT8 else 0


cdef inline vec centred(ivec stored, int zero) noexcept nogil:
    """Integers less their zero point.

    Byte operands keep theirs, which the bias makes up for. There `zero` holds the bits to flip.
    """
    if BYTE_OPERANDS:
        return as_reals(ixor(stored, isplat(zero)))
    return vconvert(iadd(stored, isplat(-zero)))


cdef inline vec load_lanes(Kind kind, const char* p, Py_ssize_t count, int zero) noexcept nogil:
    """`count` adjacent elements of a kind that converts in vectors."""
    cdef vec part
    if count < LANES:
        part = vload_bytes(p, count * item_size(kind))
        p = <char*>&part
    if kind == UINT8:
        return centred(iload_uint8(p), zero)
    if kind == INT8:
        return centred(iload_int8(p), zero)
    if kind == FLOAT16:
        return vload_half(p)
    return vload(p) if kind == real_kind() else vload_float32(p)


cdef inline void store_lanes(Kind kind, char* p, vec v, Py_ssize_t count, int zero) noexcept nogil:
    """The reverse of load_lanes. 8-bit values come scaled and clamped, and are rounded here."""
    if kind == UINT8 or kind == INT8:
        v = ipack_bytes(iadd(vround(v), isplat(zero)))
    elif kind == FLOAT16:
        v = vpack_half(v)
    elif kind != real_kind():
        v = vpack_int32(v)
    if count < LANES:
        vstore_bytes(p, v, count * item_size(kind))
    elif item_size(kind) == REAL_BYTES:
        vstore(p, v)
    else:
        vcopy_out(p, v, LANES * item_size(kind))


cdef inline void move_element(char* to, const char* source, Kind kind, bint swapped) noexcept nogil:
    cdef Py_ssize_t i, size = item_size(kind)
    if swapped:
        for i in range(size):
            to[i] = source[size - 1 - i]
    elif size == 4:
        memcpy(to, source, 4)
    elif size == 8:
        memcpy(to, source, 8)
    elif size == 2:
        memcpy(to, source, 2)
    else:
        to[0] = source[0]


cdef inline void load_element(
    char* to, const char* p, Kind kind, bint swapped, int zero
) noexcept nogil:
    """One element of any kind, as load_lanes would convert it."""
    cdef Element element
    element.uint64 = 0
    move_element(element.raw, p, kind, swapped)
    if BYTE_OPERANDS:
        (<int32_t*>to)[0] = element.uint8 ^ zero
    else:
        (<real*>to)[0] = value_of(element, kind, zero)


cdef inline real value_of(Element element, Kind kind, int zero) noexcept nogil:
    if kind == FLOAT32:
        return element.float32
    elif kind == FLOAT64:
        return element.float64
    elif kind == FLOAT16:
        return from_half(element.uint16)
    elif kind == UINT8:
        return element.uint8 - zero
    elif kind == INT8:
        return element.int8 - zero
    elif kind == UINT16:
        return element.uint16
    elif kind == INT16:
        return element.int16
    elif kind == UINT32:
        return element.uint32
    elif kind == INT32:
        return element.int32
    elif kind == UINT64:
        return element.uint64
    elif kind == INT64:
        return element.int64
    return element.uint8 != 0


cdef inline void store_element(
    char* p, const char* source, Kind kind, bint swapped, int zero
) noexcept nogil:
    """One real as an element of any output kind, as store_lanes would convert it."""
    cdef Element element
    element.uint64 = 0
    if kind == real_kind():
        memcpy(element.raw, source, REAL_BYTES)
    elif kind == FLOAT16:
        element.uint16 = to_half((<const real*>source)[0])
    elif kind == INT32:
        element.int32 = <int32_t>(<const real*>source)[0]
    else:
        element.uint8 = <uint8_t>(<int>((<const real*>source)[0] + ROUNDER - ROUNDER) + zero)
    move_element(p, element.raw, kind, swapped)


cdef inline float from_half(uint16_t half) noexcept nogil:
    cdef Element value
    cdef uint32_t magnitude = half & 0x7fff
    if magnitude < 0x400:  # subnormal: a count of the smallest step
        value.float32 = magnitude * <float>(2.0 ** -24)
    elif magnitude < 0x7c00:
        value.uint32 = (magnitude << 13) + ((127 - 15) << 23)
    else:
        value.uint32 = (magnitude << 13) | 0x7f800000u
    value.uint32 |= <uint32_t>(half & 0x8000) << 16
    return value.float32


cdef inline uint16_t to_half(float single) noexcept nogil:
    cdef Element value
    value.float32 = single
    cdef uint16_t sign = (value.uint32 >> 16) & 0x8000
    value.uint32 &= 0x7fffffffu
    if value.uint32 > 0x7f800000u:  # a quiet NaN that keeps what it can of the payload
        return sign | 0x7e00 | ((value.uint32 >> 13) & 0x3ff)
    if value.float32 >= 65520:
        return sign | 0x7c00
    if value.float32 < 2.0 ** -14:  # beside 0.5, a float32's last bit is a subnormal's step
        value.float32 += <float>0.5
        return sign | (value.uint32 & 0x7ff)
    value.uint32 += 0xfff + ((value.uint32 >> 13) & 1)  # to nearest, ties to even
    return sign | ((value.uint32 - ((127 - 15) << 23)) >> 13)
