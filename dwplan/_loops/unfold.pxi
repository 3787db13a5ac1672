# The public im2col: it copies each pixel's patch into a row of a matrix, as bytes of any meaning.
# The tile's weights are a cache line of the padding value, and then one of the bias column's.

cdef enum:
    WRITE_AHEAD = 1024  # bytes by which prefetching leads the stores, tuned on a Zen 5


cdef struct Elements:  # evenly spaced on both sides, with steps in bytes
    Py_ssize_t count
    Py_ssize_t to_step
    Py_ssize_t from_step


cdef inline void join_elements(Elements* outer, Elements* inner) noexcept nogil:
    """Merge `outer` into `inner` if it continues `inner` on both sides."""
    if inner.count == 1:
        inner[0] = outer[0]
        outer.count = 1
    elif (
        outer.to_step == inner.count * inner.to_step
        and outer.from_step == inner.count * inner.from_step
    ):
        inner.count, outer.count = inner.count * outer.count, 1


cdef inline void copy_ahead(char* to, const char* source, Py_ssize_t count) noexcept nogil:
    """Copy at least a vector of bytes, and prefetch the output that later copies will write."""
    cdef Py_ssize_t i, last = count - VECTOR_BYTES
    for i from 0 <= i < last by VECTOR_BYTES:
        prefetch(to + i + WRITE_AHEAD)
        vstore(to + i, vload(source + i))
    prefetch(to + last + WRITE_AHEAD)
    vstore(to + last, vload(source + last))


cdef struct Patches:  # a box of four dimensions
    Elements pixels
    Elements outer
    Elements middle
    Elements inner


cdef inline void copy_patches(
    Kind kind, bint swapped, bint contiguous, bint one_vector,
    char* to, const char* source, Patches box,
) noexcept nogil:
    cdef Py_ssize_t i, j, k, _, size = box.inner.count * item_size(kind)
    cdef const char* p
    cdef char* q
    for _ in range(box.pixels.count):
        for i in range(box.outer.count):
            p, q = source + i * box.outer.from_step, to + i * box.outer.to_step
            for j in range(box.middle.count):
                if one_vector:
                    vstore_bytes(q, vload_bytes(p, size), size)
                elif contiguous:
                    copy_ahead(q, p, size)
                else:
                    for k in range(box.inner.count):
                        move_element(
                            q + k * box.inner.to_step, p + k * box.inner.from_step, kind, swapped
                        )
                p, q = p + box.middle.from_step, q + box.middle.to_step
        source, to = source + box.pixels.from_step, to + box.pixels.to_step


cdef void copy_any_patches(
    Py_ssize_t size, bint swapped, char* to, const char* source, Patches box
) noexcept nogil:
    join_elements(&box.middle, &box.inner)
    if box.middle.count == 1:
        box.middle = box.outer
        box.outer.count = 1
        join_elements(&box.middle, &box.inner)
    if box.middle.count == box.outer.count == 1:
        join_elements(&box.pixels, &box.inner)
    if box.inner.to_step == box.inner.from_step == size and not swapped:
        box.inner.count *= size
        if box.inner.count <= VECTOR_BYTES:
            box = Patches(box.middle, box.outer, box.pixels, box.inner)  # the longest goes inside
            copy_patches(UINT8, False, True, True, to, source, box)
        else:
            copy_patches(UINT8, False, True, False, to, source, box)
    elif size == 1:
        copy_patches(UINT8, False, False, False, to, source, box)
    elif size == 2:
        copy_patches(UINT16, swapped, False, False, to, source, box)
    elif size == 4:
        copy_patches(UINT32, swapped, False, False, to, source, box)
    else:
        copy_patches(UINT64, swapped, False, False, to, source, box)


cdef inline void fill_columns(
    const Tensor* y, char* to, const char* value, Py_ssize_t pixels, Py_ssize_t count
) noexcept nogil:
    """`value` is a whole vector of copies."""
    cdef Py_ssize_t i, size = item_size(y.kind)
    cdef Elements one = Elements(1, 0, 0)
    if y.channel == size and not y.swapped:
        for i in range(pixels):
            fill_bytes(to + i * y.column, vload(value), count * size)
    else:
        copy_any_patches(
            size, y.swapped, to, value,
            Patches(Elements(pixels, y.column, 0), one, one, Elements(count, y.channel, 0)),
        )


cdef void unfold_row(
    const Tile* tile, const Source* source, Py_ssize_t row, Tensor y
) noexcept nogil:
    """Runs of pixels that have the same taps in the padding are copied together."""
    cdef const Job* job = tile.job
    cdef Footprint rows = source.rows, columns = source.columns
    cdef Tensor x = source.reals
    cdef Py_ssize_t height = job.rows.kernel, width = job.columns.kernel
    cdef bint channels_first = job.unfold.channels_first
    cdef Py_ssize_t tap_step = y.channel * (1 if channels_first else job.depth)
    cdef Py_ssize_t left, right, room, j = 0
    cdef Py_ssize_t top = steps_to(rows.first - row * rows.stride, rows.tap_step)
    cdef Py_ssize_t bottom = min(steps_to(rows.end - row * rows.stride, rows.tap_step), height)
    cdef char* to
    cdef Patches box
    box.pixels = Elements(0, y.column, columns.stride * x.column)
    box.outer = Elements(bottom - top, width * tap_step, rows.tap_step * x.row)
    cdef Elements across = Elements(0, tap_step, columns.tap_step * x.column)
    cdef Py_ssize_t taps = height * width
    cdef Elements deep = Elements(job.depth, y.channel * (taps if channels_first else 1), x.channel)
    while j < columns.outputs:
        left = min(steps_to(columns.first - j * columns.stride, columns.tap_step), width)
        right = min(steps_to(columns.end - j * columns.stride, columns.tap_step), width)
        box.pixels.count, across.count, to = 1, right - left, y.data + j * y.column
        if across.count == width:
            room = columns.end - (width - 1) * columns.tap_step
            box.pixels.count = steps_to(room, columns.stride) - j
        if box.outer.count < height or across.count < width:
            fill_columns(&y, to, tile.weights, box.pixels.count, taps * job.depth)
        if box.outer.count > 0 and across.count > 0:
            box.middle, box.inner = across, deep
            if channels_first:
                box.middle, box.inner = deep, across
            copy_any_patches(
                item_size(y.kind),
                x.swapped != y.swapped,
                to + top * box.outer.to_step + left * tap_step,
                x.data + row * rows.stride * x.row + j * box.pixels.from_step
                + top * box.outer.from_step + left * across.from_step,
                box,
            )
        j += box.pixels.count


cdef void transpose_row(
    const Tile* tile, const Source* source, Py_ssize_t row, Tensor y
) noexcept nogil:
    """With channels first, each column of the matrix is a piece of a row of the input."""
    cdef const Job* job = tile.job
    cdef Footprint rows = source.rows, columns = source.columns
    cdef Tensor x = source.reals
    cdef Py_ssize_t length = job.depth * job.rows.kernel * job.columns.kernel
    cdef Py_ssize_t* offsets = <Py_ssize_t*>(tile.scratch + job.buffers.table)
    cdef Py_ssize_t* taps = offsets + length
    cdef lane_mask* masks = <lane_mask*>(tile.scratch + job.buffers.arranged)
    cdef vec square[LANES]
    cdef vec padding = vload(tile.weights)
    cdef Py_ssize_t pixel, first, ky, kx, in_row, tap, shift, end, column, start, k
    cdef const char* patch
    cdef const char* p
    cdef char* to
    cdef int i
    for pixel from 0 <= pixel < columns.outputs by LANES:
        first = vector_start(pixel, columns.outputs)
        patch = x.data + row * rows.stride * x.row + first * columns.stride * REAL_BYTES
        for ky in range(job.rows.kernel):
            in_row = row * rows.stride + ky * rows.tap_step
            end = columns.end if rows.first <= in_row < rows.end else 0
            for kx in range(job.columns.kernel):
                tap = ky * job.columns.kernel + kx
                shift = first * columns.stride + kx * columns.tap_step
                masks[2 * tap] = lanes_between(columns.first - shift, end - shift)
                shift += LANES
                masks[2 * tap + 1] = lanes_between(columns.first - shift, end - shift)
        for column from 0 <= column < length by LANES:
            start = vector_start(column, length)
            for i in range(LANES):
                k = min(start + i, length - 1)
                p = patch + offsets[k]
                square[i] = vload_masked(p, masks[2 * taps[k]], padding)
                if columns.stride == 2:
                    square[i] = vshuffle(
                        square[i],
                        vload_masked(p + VECTOR_BYTES, masks[2 * taps[k] + 1], padding),
                        even_lanes(),
                    )
            transpose(square)
            to = y.data + first * y.column + start * REAL_BYTES
            for i in range(LANES):
                if i < columns.outputs:
                    store_lanes(real_kind(), to, square[i], length, 0)
                    prefetch(to + 2 * CACHE_LINE)
                to = advance(to, y.column)


cdef void unfold_tile(const Tile* tile) noexcept nogil:
    cdef const Job* job = tile.job
    cdef Source source = source_of(tile)
    cdef Tensor x = source.reals, y = outputs_in(tile, tile.y)
    cdef Py_ssize_t row, k, taps = job.rows.kernel * job.columns.kernel, length = taps * job.depth
    cdef Py_ssize_t* offsets = <Py_ssize_t*>(tile.scratch + job.buffers.table)
    cdef const char* bias_value = tile.weights + CACHE_LINE
    cdef bint transposes = (
        job.unfold.transposes
        and x.column == y.channel == item_size(x.kind) == REAL_BYTES
        and not (x.swapped or y.swapped)
    )
    for k in range(taps if transposes else 0):
        offsets[k] = k // job.columns.kernel * source.rows.tap_step * x.row
        offsets[k] += k % job.columns.kernel * source.columns.tap_step * x.column
        offsets[length + k] = k
    for k in range(taps, length if transposes else 0):
        offsets[k], offsets[length + k] = offsets[k - taps] + x.channel, offsets[length + k - taps]
    for row in range(tile.rows.count):
        if transposes:
            transpose_row(tile, &source, row, y)
        else:
            unfold_row(tile, &source, row, y)
        if job.unfold.bias_column:
            fill_columns(&y, y.data + length * y.channel, bias_value, tile.columns.count, 1)
        y.data += y.row
