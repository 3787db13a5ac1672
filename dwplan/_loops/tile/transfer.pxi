# Moving a box of elements between an array, of any type and strides, and reals in scratch.
# Scratch is contiguous along its channels or along its columns.

cdef enum:  # bytes, tuned on a Zen 5
    TRANSPOSE_AHEAD = 3 * CACHE_LINE  # how far along each line a transpose prefetches
    SHORT_LINE = 4 * CACHE_LINE  # what follows a line this short is prefetched for the next tile


cdef struct Dimension:
    Py_ssize_t count
    Py_ssize_t array_step
    Py_ssize_t scratch_step


cdef struct Box:
    char* array
    char* scratch
    Dimension outer
    Dimension middle
    Dimension inner  # contiguous in scratch
    int zero  # the zero point of 8-bit elements


cdef inline bint join(Dimension* outer, Dimension* inner) noexcept nogil:
    """Merge `outer` into `inner` if it continues `inner` on both sides."""
    if outer.count > 1:
        if outer.scratch_step != inner.count * inner.scratch_step:
            return False
        if inner.count == 1:
            inner.array_step = outer.array_step
        if outer.array_step != inner.count * inner.array_step:
            return False
    inner.count *= outer.count
    outer.count = 1
    return True


cdef inline Box box_of(
    const Tensor* array,
    const Tensor* scratch,
    Py_ssize_t rows,
    Py_ssize_t columns,
    Py_ssize_t channels,
) noexcept nogil:
    """The box in the order of scratch, with lines as long as they can be."""
    cdef Box box
    box.array, box.scratch, box.zero = array.data, scratch.data, 0
    box.outer = Dimension(rows, array.row, scratch.row)
    box.middle = Dimension(columns, array.column, scratch.column)
    box.inner = Dimension(channels, array.channel, scratch.channel)
    if scratch.channel != item_size(scratch.kind):
        box.outer, box.middle, box.inner = box.inner, box.outer, box.middle
    if box.middle.count == 1:
        box.outer, box.middle = box.middle, box.outer
    join(&box.outer, &box.middle)
    if join(&box.middle, &box.inner):
        box.outer, box.middle = box.middle, box.outer
    return box


cdef inline void move_lanes(
    bint storing, Kind kind, char* array, char* scratch, Py_ssize_t count, int zero
) noexcept nogil:
    if storing:
        store_lanes(kind, array, load_lanes(real_kind(), scratch, count, 0), count, zero)
    else:
        store_lanes(real_kind(), scratch, load_lanes(kind, array, count, zero), count, 0)


cdef inline void move_lines(bint storing, Kind kind, Box box) noexcept nogil:
    cdef Py_ssize_t i, _, k, size = item_size(kind), last = box.inner.count - LANES
    cdef char* array
    cdef char* scratch
    for i in range(box.outer.count):
        array = box.array + i * box.outer.array_step
        scratch = box.scratch + i * box.outer.scratch_step
        for _ in range(box.middle.count):
            if box.middle.array_step > SHORT_LINE >= box.inner.count * size:
                # A few channels of each pixel: the next tile will want the ones after them.
                for k from 0 <= k < box.inner.count * size by CACHE_LINE:
                    prefetch_far(array + box.inner.count * size + k + CACHE_LINE - 1)
            if last < 0:
                move_lanes(storing, kind, array, scratch, box.inner.count, box.zero)
            else:
                k = 0
                while k < last:
                    move_lanes(
                        storing, kind, array + k * size, scratch + k * REAL_BYTES, LANES, box.zero
                    )
                    k += LANES
                move_lanes(
                    storing, kind, array + last * size, scratch + last * REAL_BYTES, LANES, box.zero
                )
            array += box.middle.array_step
            scratch += box.middle.scratch_step


cdef inline void swap_blocks(vec* square, int block) noexcept nogil:
    cdef int i
    cdef vec even
    if block < LANES:
        for i in range(LANES):
            if not i & block:
                even = veven_blocks(square[i], square[i + block], block)
                square[i + block] = vodd_blocks(square[i], square[i + block], block)
                square[i] = even


cdef inline void transpose(vec* square) noexcept nogil:
    swap_blocks(square, 1)
    swap_blocks(square, 2)
    swap_blocks(square, 4)
    swap_blocks(square, 8)


cdef inline void transpose_square(
    Kind from_kind, const char* source, Py_ssize_t from_step, Py_ssize_t from_lines,
    Kind to_kind, char* to, Py_ssize_t to_step, Py_ssize_t to_lines,
    int zero, Py_ssize_t ahead,
) noexcept nogil:
    cdef vec square[LANES]
    cdef int i
    for i in range(LANES):
        square[i] = load_lanes(from_kind, source, to_lines, zero) if i < from_lines else vsplat(0)
        if ahead:
            prefetch(source + ahead)
        source = advance(source, from_step)
    transpose(square)
    for i in range(LANES):
        if i < to_lines:
            store_lanes(to_kind, to, square[i], from_lines, zero)
            if not ahead:
                prefetch(to + TRANSPOSE_AHEAD)
        to = advance(to, to_step)


cdef inline void move_squares(
    bint storing, Kind kind, Box box, Py_ssize_t middle_lanes, Py_ssize_t inner_lanes
) noexcept nogil:
    """The array is contiguous along the middle dimension, so squares of it are transposed."""
    cdef Py_ssize_t i, j, k, middle, inner
    cdef char* array
    cdef char* scratch
    for i in range(box.outer.count):
        for k from 0 <= k < box.inner.count by LANES:
            inner = vector_start(k, box.inner.count)
            for j from 0 <= j < box.middle.count by LANES:
                middle = vector_start(j, box.middle.count)
                array = box.array + i * box.outer.array_step
                array += middle * item_size(kind) + inner * box.inner.array_step
                scratch = box.scratch + i * box.outer.scratch_step
                scratch += middle * box.middle.scratch_step + inner * REAL_BYTES
                if storing:
                    transpose_square(
                        real_kind(), scratch, box.middle.scratch_step, middle_lanes,
                        kind, array, box.inner.array_step, inner_lanes,
                        box.zero, 0,
                    )
                else:
                    transpose_square(
                        kind, array, box.inner.array_step, inner_lanes,
                        real_kind(), scratch, box.middle.scratch_step, middle_lanes,
                        box.zero, TRANSPOSE_AHEAD,
                    )


cdef inline void move_elements(bint storing, Kind kind, bint swapped, Box box) noexcept nogil:
    cdef Py_ssize_t i, j, _
    cdef char* array
    cdef char* scratch
    for i in range(box.outer.count):
        for j in range(box.middle.count):
            array = box.array + i * box.outer.array_step + j * box.middle.array_step
            scratch = box.scratch + i * box.outer.scratch_step + j * box.middle.scratch_step
            for _ in range(box.inner.count):
                if storing:
                    store_element(array, scratch, kind, swapped, box.zero)
                else:
                    load_element(scratch, array, kind, swapped, box.zero)
                array += box.inner.array_step
                scratch += REAL_BYTES


cdef inline void move_box(bint storing, Kind kind, Box box) noexcept nogil:
    cdef Py_ssize_t size = item_size(kind)
    if box.outer.array_step == size and box.outer.count > 1 and box.inner.array_step != size:
        box.outer, box.middle = box.middle, box.outer
    if box.inner.array_step == size and box.inner.count > 1:
        move_lines(storing, kind, box)
    elif box.middle.array_step != size or min(box.middle.count, box.inner.count) <= LANES // 8:
        move_elements(storing, kind, False, box)
    elif box.middle.count >= LANES and box.inner.count >= LANES:
        move_squares(storing, kind, box, LANES, LANES)
    else:
        move_squares(
            storing, kind, box, min(box.middle.count, LANES), min(box.inner.count, LANES)
        )


cdef void load_box(Box box, Kind kind, bint swapped) noexcept nogil:
    if kind == UINT8 or (BYTE_OPERANDS and kind == INT8):
        move_box(False, UINT8, box)
    elif BYTE_OPERANDS:
        pass  # dot products read nothing but bytes
    elif kind == INT8:
        move_box(False, INT8, box)
    elif not swapped and kind == real_kind():
        move_box(False, real_kind(), box)
    elif not swapped and kind == FLOAT16 and CONVERTS_HALF:
        move_box(False, FLOAT16, box)
    elif not swapped and kind == FLOAT32 and REAL_BYTES == 8:
        move_box(False, FLOAT32, box)
    else:
        move_elements(False, kind, swapped, box)


cdef void store_box(Box box, Kind kind, bint swapped) noexcept nogil:
    if kind == UINT8 or kind == INT8:
        move_box(True, UINT8, box)
    elif not swapped and kind == real_kind():
        move_box(True, real_kind(), box)
    elif not swapped and kind == FLOAT16 and stores_half():
        move_box(True, FLOAT16, box)
    elif not swapped and kind == INT32 and box.inner.array_step == 4:
        move_lines(True, INT32, box)
    else:
        move_elements(True, kind, swapped, box)


cdef inline void copy_bytes(
    char* to, const char* source, Py_ssize_t count, ivec flip
) noexcept nogil:
    cdef Py_ssize_t i, last = count - VECTOR_BYTES
    if last < 0:
        vstore_bytes(to, as_reals(ixor(as_integers(vload_bytes(source, count)), flip)), count)
        return
    for i from 0 <= i < last by VECTOR_BYTES:
        vstore(to + i, as_reals(ixor(as_integers(vload(source + i)), flip)))
    vstore(to + last, as_reals(ixor(as_integers(vload(source + last)), flip)))


cdef void copy_box(bint storing, Box box) noexcept nogil:
    """Lines of bytes, which scratch holds as they are, but for the bits that `zero` flips."""
    cdef Py_ssize_t i, j, k
    cdef ivec flip = isplat_bytes(box.zero)
    cdef char* array
    cdef char* scratch
    for i in range(box.outer.count):
        for j in range(box.middle.count):
            array = box.array + i * box.outer.array_step + j * box.middle.array_step
            scratch = box.scratch + i * box.outer.scratch_step + j * box.middle.scratch_step
            if box.inner.array_step != 1:  # a single channel, whose line runs across pixels
                for k in range(box.inner.count):
                    if storing:
                        array[k * box.inner.array_step] = scratch[k]
                    else:
                        scratch[k] = array[k * box.inner.array_step] ^ box.zero
            elif storing:
                copy_bytes(array, scratch, box.inner.count, flip)
            else:
                copy_bytes(scratch, array, box.inner.count, flip)


cdef inline vec widened(const char* p, ivec flips, ivec zero) noexcept nogil:
    return sub_factors(as_reals(ixor(iload_widened(p), flips)), as_reals(zero))


cdef void widen_box(Box box, int flip) noexcept nogil:
    """Lines of bytes into scratch as int16, less the zero point. `flip` makes both unsigned."""
    cdef Py_ssize_t i, j, k, last = box.inner.count - 2 * LANES
    cdef ivec flips = isplat_int16(flip), zero = isplat_int16(box.zero + flip)
    cdef const char* array
    cdef int16_t* to
    for i in range(box.outer.count):
        for j in range(box.middle.count):
            array = box.array + i * box.outer.array_step + j * box.middle.array_step
            to = <int16_t*>(box.scratch + i * box.outer.scratch_step + j * box.middle.scratch_step)
            if box.inner.array_step != 1 or last < 0:
                for k in range(box.inner.count):
                    to[k] = (<uint8_t>array[k * box.inner.array_step] ^ flip) - flip - box.zero
                continue
            for k from 0 <= k < last by 2 * LANES:
                vstore(to + k, widened(array + k, flips, zero))
            vstore(to + last, widened(array + last, flips, zero))


cdef inline void fill_bytes(char* to, vec value, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i from 0 <= i <= count - VECTOR_BYTES by VECTOR_BYTES:
        vstore(to + i, value)
    if count % VECTOR_BYTES:
        vstore_bytes(to + count - count % VECTOR_BYTES, value, count % VECTOR_BYTES)


cdef void fill_box(Box box, vec value) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(box.outer.count):
        for j in range(box.middle.count):
            fill_bytes(
                box.scratch + i * box.outer.scratch_step + j * box.middle.scratch_step,
                value,
                box.inner.count * box.inner.scratch_step,
            )
