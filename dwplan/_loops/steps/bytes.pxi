# 8-bit parts: copies of any strides, and conversion of dense runs to and from reals.

cdef inline void riffle(int count, int rounds, bint undoing, byte_vec* v) noexcept nogil:
    """Perfect shuffles of `count` vectors. Each doubles a byte's position, modulo the last."""
    cdef byte_vec before[BYTE_LANES]
    cdef int i, _, half = count // 2
    for _ in range(rounds):
        for i in range(count):
            before[i] = v[i]
        for i in range(half):
            if undoing:
                v[i] = beven(before[2 * i], before[2 * i + 1])
                v[half + i] = bodd(before[2 * i], before[2 * i + 1])
            else:
                v[2 * i] = bzip_low(before[i], before[half + i])
                v[2 * i + 1] = bzip_high(before[i], before[half + i])


cdef inline void transpose_bytes(char* to, const char* source, Box box) noexcept nogil:
    cdef byte_vec square[BYTE_LANES]
    cdef Py_ssize_t i, j, k, middle, inner
    cdef char* line
    for k from 0 <= k < box.inner.count by BYTE_LANES:
        inner = min(k, box.inner.count - BYTE_LANES)
        for j from 0 <= j < box.middle.count by BYTE_LANES:
            middle = min(j, box.middle.count - BYTE_LANES)
            line = <char*>source + inner * box.inner.array_step + middle
            for i in range(BYTE_LANES):
                square[i] = bload(line)
                line = advance(line, box.inner.array_step)
            riffle(BYTE_LANES, 4, False, square)
            line = to + middle * box.middle.scratch_step + inner
            for i in range(BYTE_LANES):
                bstore(line, square[i])
                line = advance(line, box.middle.scratch_step)


cdef inline Py_ssize_t woven_length(Py_ssize_t ways) noexcept nogil:
    """The bytes of each line that are woven at once. A riffle needs an even number of vectors."""
    return 2 * BYTE_LANES if ways == 3 else BYTE_LANES


cdef inline void weave_bytes(
    int ways, bint interleaving, char* apart, Py_ssize_t step, char* joined, Py_ssize_t length
) noexcept nogil:
    cdef byte_vec v[6]
    cdef int i, each = woven_length(ways) // BYTE_LANES
    cdef Py_ssize_t k, start
    cdef char* places[6][2]  # of each vector: where the lines are apart, and interleaved
    for k from 0 <= k < length by woven_length(ways):
        start = min(k, length - woven_length(ways))
        for i in range(ways * each):
            places[i][0] = apart + i // each * step + start + i % each * BYTE_LANES
            places[i][1] = joined + start * ways + i * BYTE_LANES
            v[i] = bload(places[i][not interleaving])
        if ways == 3:  # modulo 95, dividing a position by 32 multiplies it by 3
            riffle(6, 5, interleaving, v)
        else:
            riffle(ways, ways // 2, not interleaving, v)
        for i in range(ways * each):
            bstore(places[i][interleaving], v[i])


cdef inline bint wove_bytes(
    bint interleaving, char* apart, Dimension lines, char* joined, Dimension along
) noexcept nogil:
    """False unless there are a few lines, long enough, with no gaps where they are interleaved."""
    cdef Py_ssize_t step = lines.array_step if interleaving else lines.scratch_step
    cdef Py_ssize_t pitch = along.scratch_step if interleaving else along.array_step
    if not 2 <= lines.count == pitch <= 4 or along.count < woven_length(lines.count):
        return False
    if lines.count == 2:
        weave_bytes(2, interleaving, apart, step, joined, along.count)
    elif lines.count == 3:
        weave_bytes(3, interleaving, apart, step, joined, along.count)
    else:
        weave_bytes(4, interleaving, apart, step, joined, along.count)
    return True


cdef inline void copy_byte_plane(char* to, char* source, Box box) noexcept nogil:
    if box.inner.scratch_step == box.middle.array_step == 1 and box.inner.array_step != 1:
        if min(box.middle.count, box.inner.count) >= BYTE_LANES:
            transpose_bytes(to, source, box)
            return
        if wove_bytes(True, source, box.inner, to, box.middle):
            return
        if wove_bytes(False, to, box.middle, source, box.inner):
            return
    copy_lines(
        ByteLines(to, box.middle.scratch_step, box.inner.scratch_step),
        ByteLines(source, box.middle.array_step, box.inner.array_step),
        box.middle.count,
        box.inner.count,
    )


cdef void copy_byte_part(Part to, Part source) noexcept nogil:
    """The source is the box's array, and `to` its scratch."""
    cdef Py_ssize_t i
    cdef Box box
    box.outer = Dimension(to.outer.count, source.outer.step, to.outer.step)
    box.middle = Dimension(to.middle.count, source.middle.step, to.middle.step)
    box.inner = Dimension(to.inner.count, source.inner.step, to.inner.step)
    if box.middle.count == 1:
        box.outer, box.middle = box.middle, box.outer
    if box.inner.count == 1 or (box.middle.scratch_step == 1 and box.middle.count > 1):
        box.middle, box.inner = box.inner, box.middle
    join(&box.outer, &box.middle)
    if join(&box.middle, &box.inner):
        box.outer, box.middle = box.middle, box.outer
    for i in range(box.outer.count):
        copy_byte_plane(
            to.data + i * box.outer.scratch_step, source.data + i * box.outer.array_step, box
        )


cdef void widen(Part to, Part x, float scale) noexcept nogil:
    """Dequantize into dense scratch. Its last quarter gathers the bytes if need be."""
    cdef Py_ssize_t k, count = size_of(x), whole = count - count % LANES
    cdef Scaling scaling = Scaling(x.kind, x.zero, scale)
    cdef Part run = x
    cdef vec real_values, rest
    if not is_dense_as(x.kind, x):
        run = dense_as(x.kind, x, to.data + 3 * count)
        copy_byte_part(run, x)
    for k from 0 <= k < whole by LANES:
        dequantize(1, &real_values, run.data + k, scaling)
        vstore(to.data + k * REAL_BYTES, real_values)
    if whole < count:
        rest = vload_bytes(run.data + whole, count - whole)
        dequantize(1, &real_values, <char*>&rest, scaling)
        vstore(to.data + whole * REAL_BYTES, real_values)


cdef inline vec narrowed(Part y, const char* reals, Py_ssize_t count) noexcept nogil:
    """The first VECTOR_BYTES of so many reals. It reads no vector that starts past them."""
    cdef vec x[4]
    cdef int i
    for i in range(4):
        x[i] = vload(reals + i * VECTOR_BYTES) if i * LANES < count else vsplat(0)
    return rounded_bytes(x, y.kind, y.zero, highest(y.kind))


cdef void narrow(Part y, Part result) noexcept nogil:
    """Dense scratch, rounded, plus y's zero point, saturated. It may be overwritten on the way."""
    cdef Py_ssize_t k, count = size_of(y), left = count % VECTOR_BYTES, whole = count - left
    cdef Part run = y if is_dense_as(y.kind, y) else dense_as(y.kind, y, result.data)
    for k from 0 <= k < whole by VECTOR_BYTES:
        vstore(run.data + k, narrowed(y, result.data + k * REAL_BYTES, VECTOR_BYTES))
    if left:
        vstore_bytes(run.data + whole, narrowed(y, result.data + whole * REAL_BYTES, left), left)
    if run.data != y.data:
        copy_byte_part(y, run)
