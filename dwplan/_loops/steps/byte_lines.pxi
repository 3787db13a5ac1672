# Copies and lookups of lines of bytes, which steps and the epilogues of 8-bit layers share.

cdef struct ByteLines:  # of bytes, with the steps between lines and within one
    char* data
    Py_ssize_t line
    Py_ssize_t element


cdef inline void copy_ends(int size, char* to, const char* source, Py_ssize_t count) noexcept nogil:
    """All of a line that has between `size` bytes and twice that."""
    memcpy(to, source, size)
    memcpy(to + count - size, source + count - size, size)


cdef inline void copy_line(char* to, const char* source, Py_ssize_t count) noexcept nogil:
    if count >= VECTOR_BYTES:
        copy_bytes(to, source, count, isplat(0))
    elif count >= 32:
        copy_ends(32, to, source, count)
    elif count >= 16:
        copy_ends(16, to, source, count)
    elif count >= 8:
        copy_ends(8, to, source, count)
    elif count >= 4:
        copy_ends(4, to, source, count)
    elif count >= 2:
        copy_ends(2, to, source, count)
    else:
        to[0] = source[0]


cdef void copy_lines(
    ByteLines to, ByteLines source, Py_ssize_t count, Py_ssize_t length
) noexcept nogil:
    cdef Py_ssize_t _, k
    for _ in range(count):
        if to.element == source.element == 1:
            copy_line(to.data, source.data, length)
        elif to.element == 1 and source.element == 0:
            memset(to.data, source.data[0], length)
        else:
            for k in range(length):
                to.data[k * to.element] = source.data[k * source.element]
        to.data += to.line
        source.data += source.line


cdef void look_up(
    const unsigned char* table, char* to, const char* source, Py_ssize_t count
) noexcept nogil:
    """Replace each byte by its entry in a table of 256. `to` may be the source."""
    cdef Py_ssize_t k, last = count - VECTOR_BYTES
    if not LOOKS_UP or last < 0:
        for k in range(count):
            to[k] = table[<unsigned char>source[k]]
        return
    cdef ivec tail = as_integers(vload(source + last))  # before the stores that overlap it
    for k from 0 <= k < last by VECTOR_BYTES:
        vstore(to + k, as_reals(ilookup(table, as_integers(vload(source + k)))))
    vstore(to + last, as_reals(ilookup(table, tail)))
