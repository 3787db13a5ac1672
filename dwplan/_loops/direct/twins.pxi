# Depthwise layers of any kernel on bytes, with products of int16 that are summed in pairs.
#
# Twins are two successive outputs of a phase along a row. Their inputs are listed column by
# column, so that those of the first twin start the list and those of the second end it. Every two
# inputs are widened once, into the halves of each lane, and then serve either twin or both.

cdef enum:
    TWIN_VECTORS = 4  # of sums, for one vector of bytes


cdef struct Pairs:  # of inputs, by the twins that read them
    Py_ssize_t first_only
    Py_ssize_t shared
    Py_ssize_t second_only


cdef struct Twins:
    const char* weights
    Py_ssize_t channels
    Py_ssize_t height  # of the kernel
    Py_ssize_t width  # the columns of input under both twins
    Py_ssize_t* inner  # the offsets of those inputs from the first, where none is padding
    Py_ssize_t* border  # room for the offsets of other twins
    char* padding  # a pixel of zero points


cdef inline Pairs pairs_of(Py_ssize_t height, Py_ssize_t width, Py_ssize_t stride) noexcept nogil:
    cdef Py_ssize_t taps = height * width, shift = height * stride, first = (taps + 1) // 2
    return Pairs(shift // 2, first - shift // 2, (taps + shift + 1) // 2 - first)


cdef inline const char* add_pair(
    bint is_signed, int first, int end, ivec* sums, const char* a, const char* b, const char* w
) noexcept nogil:
    """Add two inputs to twins [first, end). Returns the weights that follow theirs."""
    cdef ivec left = ikeep(as_integers(vload(a))), right = ikeep(as_integers(vload(b)))
    cdef ivec both, pair, weights
    cdef int vector, twin, i
    for vector in range(TWIN_VECTORS):
        both = izip_low(left, right) if vector < 2 else izip_high(left, right)
        pair = iodd_bytes(both, is_signed) if vector % 2 else ieven_bytes(both, is_signed)
        for twin in range(first, end):
            i = twin * TWIN_VECTORS + vector
            weights = as_integers(vload(w + (i - first * TWIN_VECTORS) * VECTOR_BYTES))
            sums[i] = ikeep(idot_pairs(pair, weights, sums[i]))
    return w + (end - first) * TWIN_VECTORS * VECTOR_BYTES


cdef inline void store_twin(
    Requantizer rule, ivec span, const ivec* sums, const char* requant_scales, char* y
) noexcept nogil:
    """The scales are below 1, so rounding cannot overflow, and the clamp can wait for the bytes."""
    cdef vec v[TWIN_VECTORS]
    cdef int i
    for i in range(TWIN_VECTORS):
        v[i] = scaled(as_reals(sums[i]), vload(requant_scales + i * VECTOR_BYTES))
    cdef ivec above = imin_bytes(vweave_above(v[0], v[1], v[2], v[3], rule.low), span)
    vstore(y, as_reals(iadd_bytes(above, rule.lowest)))


cdef inline void sum_twins(
    bint is_signed, Pairs pairs, const Twins* twins, Requantizer rule, ivec span,
    const char* pixel, const Py_ssize_t* offsets, char* first_y, char* second_y,
) noexcept nogil:
    """All the channels of two outputs, whose inputs are at these offsets from `pixel`."""
    cdef ivec sums[2 * TWIN_VECTORS]
    cdef const char* w = twins.weights
    cdef const char* requant_scales
    cdef const char* x
    cdef const Py_ssize_t* at
    cdef Py_ssize_t _, start = 0, last = twins.channels - VECTOR_BYTES
    cdef int i
    while True:
        for i in range(TWIN_VECTORS):
            sums[i] = sums[TWIN_VECTORS + i] = as_integers(vload(w + i * VECTOR_BYTES))
        requant_scales = w + TWIN_VECTORS * VECTOR_BYTES
        x, at, w = advance(pixel, start), offsets, requant_scales + TWIN_VECTORS * VECTOR_BYTES
        for _ in range(pairs.first_only):
            w, at = add_pair(is_signed, 0, 1, sums, x + at[0], x + at[1], w), at + 2
        for _ in range(pairs.shared):
            w, at = add_pair(is_signed, 0, 2, sums, x + at[0], x + at[1], w), at + 2
        for _ in range(pairs.second_only):
            w, at = add_pair(is_signed, 1, 2, sums, x + at[0], x + at[1], w), at + 2
        store_twin(rule, span, sums + TWIN_VECTORS, requant_scales, second_y + start)
        store_twin(rule, span, sums, requant_scales, first_y + start)
        if start == last:
            return
        start = min(start + VECTOR_BYTES, last)


cdef inline Twins twins_of(const Tile* tile, const Source* source) noexcept nogil:
    cdef const Job* job = tile.job
    cdef Py_ssize_t i, j, height = job.rows.kernel
    cdef Py_ssize_t width = job.columns.kernel + source.columns.stride
    cdef Py_ssize_t* inner = <Py_ssize_t*>(tile.scratch + job.buffers.table)
    cdef char* padding = tile.scratch + job.buffers.arranged
    fill_bytes(padding, as_reals(isplat_bytes(job.input_zero & 0xff)), tile.channels.count)
    for j in range(width):
        for i in range(height):
            inner[j * height + i] = (
                i * source.rows.tap_step * source.reals.row
                + j * source.columns.tap_step * source.reals.column
            )
    inner[width * height] = 0  # completes an odd list, with a weight of zero
    return Twins(
        tile.weights + tile.channels.start // VECTOR_BYTES * job.weights_block,
        tile.channels.count, height, width, inner, inner + width * height + 1, padding,
    )


cdef inline Span taps_inside(
    const Footprint* footprint, Py_ssize_t output, Py_ssize_t taps
) noexcept nogil:
    """Those of an output's first `taps` that do not read padding."""
    cdef Py_ssize_t origin = output * footprint.stride, first = 0
    while first < taps and origin + first * footprint.tap_step < footprint.first:
        first += 1
    while first < taps and origin + (taps - 1) * footprint.tap_step >= footprint.end:
        taps -= 1
    return Span(first, taps - first)


cdef void list_border(const Twins* twins, const char* x, Span down, Span across) noexcept nogil:
    """Offsets for twins at `x`, whose inputs are padding but for these rows and columns."""
    cdef Py_ssize_t i, _, entry = across.start * twins.height + down.start
    cdef addresses padding = addresses_from(<char*>(twins.padding - x), 0)
    for i from 0 <= i <= twins.width * twins.height by ADDRESSES:
        store_addresses(twins.border + i, padding)
    for _ in range(across.count):
        for i in range(entry, entry + down.count):
            twins.border[i] = twins.inner[i]
        entry += twins.height


cdef inline void sweep_twins(
    bint is_signed, Pairs pairs, const Tile* tile, const Source* source, const Tensor* result
) noexcept nogil:
    cdef Twins twins = twins_of(tile, source)
    cdef Requantizer rule = requantizer_of(tile.job)
    cdef ivec span = isplat_bytes(<int>tile.job.clamp32[1] - rule.low)
    cdef Footprint rows = source.rows, columns = source.columns
    cdef Py_ssize_t i, j, start, apart = columns.tap_step
    cdef Span down, across
    cdef Py_ssize_t* offsets
    cdef const char* x
    cdef char* y
    cdef char* second_y
    for i in range(rows.outputs):
        down = taps_inside(&rows, i, twins.height)
        for start from 0 <= start < columns.outputs by 2 * apart:
            for j in range(start, min(start + apart, columns.outputs)):
                x = source.reals.data + i * rows.stride * source.reals.row
                x += j * columns.stride * source.reals.column
                across, offsets = taps_inside(&columns, j, twins.width), twins.inner
                if down.count < twins.height or across.count < twins.width:
                    list_border(&twins, x, down, across)
                    offsets = twins.border
                # Where a twin has no second output, the first overwrites it.
                y = result.data + i * result.row + j * result.column
                second_y = y + apart * result.column if j + apart < columns.outputs else y
                sum_twins(is_signed, pairs, &twins, rule, span, x, offsets, y, second_y)


cdef inline void sweep_any_twins(
    bint is_signed, const Tile* tile, const Source* source, const Tensor* result
) noexcept nogil:
    """The commonest kernels are unrolled."""
    cdef Py_ssize_t height = tile.job.rows.kernel, width = tile.job.columns.kernel
    if height == width == 3 and source.columns.stride == 1:
        sweep_twins(is_signed, pairs_of(3, 3, 1), tile, source, result)
    elif height == width == 3 and source.columns.stride == 2:
        sweep_twins(is_signed, pairs_of(3, 3, 2), tile, source, result)
    else:
        sweep_twins(is_signed, pairs_of(height, width, source.columns.stride), tile, source, result)


cdef void twins_tile(const Tile* tile) noexcept nogil:
    cdef Source source = source_of(tile)
    cdef Tensor result = outputs_in(tile, tile.y)
    cdef Tile as_stored
    if not reads_in_place(tile, &source, tile.x.kind):
        as_stored = tile[0]
        as_stored.x.kind = UINT8  # so that no bit is flipped on the way
        load_operands(&as_stored, &source, pixel_pitch(tile.channels.count, False))
    if result.channel != 1:
        result = compact_bytes(
            tile.scratch + tile.job.buffers.result, tile.columns.count, tile.channels.count
        )
    if tile.x.kind == INT8:
        sweep_any_twins(True, tile, &source, &result)
    else:
        sweep_any_twins(False, tile, &source, &result)
    store(tile, result, NULL)
