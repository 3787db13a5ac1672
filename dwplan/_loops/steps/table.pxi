# Replacing each byte by its entry in a table of 256.

cdef void look_up(
    const unsigned char* table, char* to, const char* source, Py_ssize_t count
) noexcept nogil:
    """`to` may be the source."""
    cdef Py_ssize_t k, last = count - VECTOR_BYTES
    if not LOOKS_UP or last < 0:
        for k in range(count):
            to[k] = table[<unsigned char>source[k]]
        return
    cdef ivec tail = as_integers(vload(source + last))  # before the stores that overlap it
    for k from 0 <= k < last by VECTOR_BYTES:
        vstore(to + k, as_reals(ilookup(table, as_integers(vload(source + k)))))
    vstore(to + last, as_reals(ilookup(table, tail)))
