# Copies between parts, of any strides. This adds to tile/transfer.pxi the cases that would leave
# most of its lanes empty: a repeated element, and transposes with a side of two to four.

cdef inline vec load_floats(bint half, const char* p, Py_ssize_t count) noexcept nogil:
    if CONVERTS_HALF and half:
        return load_lanes(FLOAT16, p, count, 0)
    return vload(p) if count >= LANES else vload_bytes(p, count * REAL_BYTES)


cdef inline void store_floats(bint half, char* p, vec v, Py_ssize_t count) noexcept nogil:
    if CONVERTS_HALF and half:
        store_lanes(FLOAT16, p, v, count, 0)
    else:
        store_lanes(FLOAT32, p, v, count, 0)


cdef inline float float_at(bint half, const char* p) noexcept nogil:
    return from_half((<const uint16_t*>p)[0]) if half else (<const float*>p)[0]


cdef inline void fill_line(char* line, vec value, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t k
    for k from 0 <= k < count - LANES by LANES:
        vstore(line + k * REAL_BYTES, value)
    store_floats(False, line + vector_start(count, count) * REAL_BYTES, value, count)


cdef inline void repeat_elements(bint half, Box box) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef char* array
    cdef char* line
    for i in range(box.outer.count):
        for j in range(box.middle.count):
            array = box.array + i * box.outer.array_step + j * box.middle.array_step
            line = box.scratch + i * box.outer.scratch_step + j * box.middle.scratch_step
            fill_line(line, vsplat(float_at(half, array)), box.inner.count)


cdef struct Planes:  # a few lines, apart or interleaved
    char* data
    bint half
    Py_ssize_t plane_step  # where they are apart
    Py_ssize_t outer_step


cdef inline vec woven(int ways, bint interleaving, const vec* v, int number) noexcept nogil:
    """One of the vectors that result from interleaving `ways` vectors, or from the reverse."""
    cdef ivec index = iadd(imul(lane_numbers(), isplat(ways)), isplat(number))
    if interleaving:  # element e is lane e // ways of vector e % ways
        index = iadd(lane_numbers(), isplat(number * LANES))
        index = iadd(imul(index, isplat(LANES)), imul(idiv(index, ways), isplat(1 - ways * LANES)))
    if ways == 2:
        return vshuffle(v[0], v[1], index)
    return vshuffle_four(v[0], v[1], v[2], v[ways - 1], index)


cdef inline void weave_vectors(
    int ways, bint interleaving, Planes apart, Planes joined, Py_ssize_t start, Py_ssize_t lanes
) noexcept nogil:
    cdef vec v[4]
    cdef int i
    cdef Py_ssize_t size = 2 if joined.half else 4, left
    apart.data += start * (2 if apart.half else 4)
    joined.data += start * ways * size
    for i in range(ways):
        if interleaving:
            v[i] = load_floats(apart.half, apart.data + i * apart.plane_step, lanes)
        else:
            left = max(ways * lanes - i * LANES, 0)
            v[i] = load_floats(joined.half, joined.data + i * LANES * size, left)
    for i in range(ways):
        if interleaving:
            left = max(ways * lanes - i * LANES, 0)
            store_floats(joined.half, joined.data + i * LANES * size, woven(ways, True, v, i), left)
        else:
            store_floats(
                apart.half, apart.data + i * apart.plane_step, woven(ways, False, v, i), lanes
            )


cdef inline void weave_lines(
    int ways, bint interleaving, Planes apart, Planes joined, Py_ssize_t lines, Py_ssize_t length
) noexcept nogil:
    cdef Py_ssize_t _, k
    for _ in range(lines):
        if length < LANES:
            weave_vectors(ways, interleaving, apart, joined, 0, length)
        else:
            for k from 0 <= k < length by LANES:
                weave_vectors(ways, interleaving, apart, joined, min(k, length - LANES), LANES)
        apart.data += apart.outer_step
        joined.data += joined.outer_step


cdef void weave(
    int ways, bint interleaving, Planes apart, Planes joined, Py_ssize_t lines, Py_ssize_t length
) noexcept nogil:
    if ways == 2 and interleaving:
        weave_lines(2, True, apart, joined, lines, length)
    elif ways == 2:
        weave_lines(2, False, apart, joined, lines, length)
    elif ways == 3 and interleaving:
        weave_lines(3, True, apart, joined, lines, length)
    elif ways == 3:
        weave_lines(3, False, apart, joined, lines, length)
    elif interleaving:
        weave_lines(4, True, apart, joined, lines, length)
    else:
        weave_lines(4, False, apart, joined, lines, length)


cdef inline bint wove(bint storing, bint half, Box box) noexcept nogil:
    """Move the box if one side has a few lines interleaved, and the other has them apart."""
    cdef Py_ssize_t size = 2 if half else 4
    cdef Planes array = Planes(box.array, half, box.inner.array_step, box.outer.array_step)
    cdef Planes reals = Planes(box.scratch, False, box.middle.scratch_step, box.outer.scratch_step)
    if box.middle.array_step != size:
        return False
    if 2 <= box.inner.count <= 4 and box.middle.scratch_step == box.inner.count * REAL_BYTES:
        weave(box.inner.count, not storing, array, reals, box.outer.count, box.middle.count)
    elif 2 <= box.middle.count <= 4 and box.inner.array_step == box.middle.count * size:
        weave(box.middle.count, storing, reals, array, box.outer.count, box.inner.count)
    else:
        return False
    return True


cdef inline Tensor tensor_of(const Part* part) noexcept nogil:
    cdef Tensor tensor
    tensor.data, tensor.kind = part.data, part.kind
    tensor.row, tensor.column, tensor.channel = part.outer.step, part.middle.step, part.inner.step
    return tensor


cdef void copy_float_part(Part to, Part source) noexcept nogil:
    cdef bint storing = not has_lines(to), half = to.kind == FLOAT16 or source.kind == FLOAT16
    cdef Tensor array = tensor_of(&to if storing else &source)
    cdef Tensor reals = tensor_of(&source if storing else &to)
    cdef Box box = box_of(&array, &reals, to.outer.count, to.middle.count, to.inner.count)
    if box.inner.array_step == 0 and not storing:
        repeat_elements(half, box)
    elif half and not CONVERTS_HALF:
        move_elements(storing, FLOAT16, False, box)
    elif wove(storing, half, box):
        pass
    elif half and storing:
        move_box(True, FLOAT16, box)
    elif half:
        move_box(False, FLOAT16, box)
    elif storing:
        move_box(True, FLOAT32, box)
    else:
        move_box(False, FLOAT32, box)


cdef inline void copy_part(Part to, Part source) noexcept nogil:
    """Of two floats, one has lines. Bytes convert only to and from dense scratch."""
    if is_byte(to.kind) and is_byte(source.kind):
        copy_byte_part(to, source)
    elif is_byte(source.kind):
        widen(to, source, 1)
    elif is_byte(to.kind):
        narrow(to, source)
    else:
        copy_float_part(to, source)


cdef inline Part room_as(Kind kind, Part part, char* scratch) noexcept nogil:
    """Where vectors work on the part: in place if it has such lines, and otherwise in scratch."""
    return part if has_lines_of(kind, part) else dense_as(kind, part, scratch)


cdef inline Part room_for(Part part, char* scratch) noexcept nogil:
    return room_as(FLOAT32, part, scratch)


cdef inline Part loaded_as(Kind kind, Part x, char* scratch) noexcept nogil:
    cdef Part lines = room_as(kind, x, scratch)
    if lines.data != x.data:
        copy_part(lines, x)
    return lines


cdef inline Part loaded(Part x, char* scratch) noexcept nogil:
    return loaded_as(FLOAT32, x, scratch)


cdef inline void store(Part y, Part result) noexcept nogil:
    if result.data != y.data:
        copy_part(y, result)


cdef inline void store_looked_up(
    const unsigned char* table, Part y, Part x, char* scratch
) noexcept nogil:
    """y = table[x]. A part that is not dense goes through scratch, where x may already be."""
    cdef Part run = x if is_dense_as(x.kind, x) else dense_as(x.kind, x, scratch)
    cdef Part result = y if is_dense_as(y.kind, y) else dense_as(y.kind, y, scratch)
    store(run, x)
    look_up(table, result.data, run.data, size_of(y))
    store(y, result)
