# im2col for a thin layer whose inputs cannot share lanes, such as the first layer on an RGB image.
#
# Each pixel in the left half of a tile is paired with one in the right half. The two halves of the
# input are zipped, element by element, so that one broadcast reads an input of both pixels. Each
# weight is packed twice, and sums have the same order as without pairs.

cdef struct Zip:  # a line of the input, in reals
    Py_ssize_t first  # those before it are padding
    Py_ssize_t end  # and so are those from here on
    Py_ssize_t shift  # from a real of the left half to its partner
    Py_ssize_t count  # in each half


cdef inline void zip_line(Zip line, const char* source, char* to, Py_ssize_t ahead) noexcept nogil:
    """Write whole vectors, with zeros for padding, and prefetch any line so many bytes `ahead`."""
    # Lanes 0, LANES, 1, LANES + 1, ... of two vectors.
    cdef ivec low = imul(idiv(lane_numbers(), 2), isplat(1 - 2 * LANES))
    low = iadd(low, imul(lane_numbers(), isplat(LANES)))
    cdef ivec high = iadd(low, isplat(LANES // 2))
    cdef ivec left = iadd(lane_numbers(), isplat(-line.first))  # counted from the first input
    cdef ivec right = iadd(left, isplat(line.shift))
    cdef Py_ssize_t _, length = line.end - line.first, shift = line.shift * REAL_BYTES
    cdef vec a, b
    for _ from 0 <= _ < line.count by LANES:
        a = vload_masked(source, lanes_within(left, length), vsplat(0))
        b = vload_masked(source + shift, lanes_within(right, length), vsplat(0))
        if ahead:
            prefetch_far(source + ahead)
            prefetch_far(source + shift + ahead)
        vstore(to, vshuffle(a, b, low))
        vstore(to + VECTOR_BYTES, vshuffle(a, b, high))
        source, to = source + VECTOR_BYTES, to + 2 * VECTOR_BYTES
        left, right = iadd(left, isplat(LANES)), iadd(right, isplat(LANES))


cdef void zip_halves(const Tile* tile, Source* source, Py_ssize_t partner) noexcept nogil:
    """Make the source a zipped copy, in which a pixel's partner is `partner` outputs further on."""
    cdef Py_ssize_t depth = tile.job.depth
    cdef Tensor x = source.reals
    cdef bint interleaved_rows = x.channel == REAL_BYTES and x.column == depth * REAL_BYTES
    cdef bint has_lines = is_clean(&x) and (x.column == REAL_BYTES or interleaved_rows)
    if not has_lines or (tile.job.padding_mode != ZEROS and reads_padding(source)):
        load_patches(tile, source)
        x = source.reals
    cdef Footprint rows = source.rows, columns = source.columns
    cdef Py_ssize_t interleave = x.column // REAL_BYTES, shift = partner * columns.stride
    cdef Zip line = Zip(
        columns.first * interleave,
        columns.end * interleave,
        shift * interleave,
        (columns.extent - shift) * interleave,
    )
    cdef Py_ssize_t plane, row, pitch = 2 * whole_vectors(line.count)
    cdef char* to = tile.scratch + tile.job.buffers.arranged
    cdef Py_ssize_t channel = rows.extent * pitch if interleave == 1 else 2 * REAL_BYTES
    source.reals = Tensor(to, pitch, 2 * x.column, channel, real_kind(), False)
    cdef Py_ssize_t ahead = 0
    if tile.far and not source.loaded:  # the tile below usually comes next
        ahead = rows.outputs * rows.stride * x.row
    for plane in range(depth // interleave):
        for row in range(rows.extent):
            if rows.first <= row < rows.end:
                zip_line(line, x.data + plane * x.channel + row * x.row, to, ahead)
            else:
                memset(to, 0, pitch)
            to += pitch


cdef inline void multiply_pairs(const Product* product) noexcept nogil:
    if product.vectors == 3:
        multiply_strips(Panel(3, 2, True, False), PLAIN_STRIP_BY_MORE, product)
    elif product.vectors == 2:
        multiply_strips(Panel(2, 2, True, False), PLAIN_STRIP_BY_2, product)
    else:
        multiply_strips(Panel(1, 2, True, False), PLAIN_STRIP_BY_1, product)


cdef void paired_tile(const Tile* tile) noexcept nogil:
    cdef const Job* job = tile.job
    cdef Source source = source_of(tile)
    cdef Tensor result = result_of(tile, True)
    cdef char** table = <char**>(tile.scratch + job.buffers.table)
    cdef Py_ssize_t* offsets = <Py_ssize_t*>(tile.scratch + job.buffers.products)
    # The halves of an odd number of columns both have the middle one.
    cdef Py_ssize_t partner = tile.columns.count // 2
    cdef Tile left = tile[0]
    left.columns.count -= partner
    zip_halves(tile, &source, partner)

    cdef Product product
    product.job, product.weights, product.bare, product.far = job, tile.weights, False, False
    product.pixels, product.taps = left.rows.count * left.columns.count, 1
    product.x = patches_of(&left, &source, table + product.pixels + ADDRESSES)
    product.padding, product.zone_ends = NULL, NULL
    product.offsets, product.steps = offsets, list_patch(job, &source, offsets, 1)
    product.y = pixels_of(&left, result.data, result.row, result.column, table)
    product.partner, product.y_kind = partner * result.column, result.kind
    product.vectors, product.lanes = job.matrix.panel, job.multiplier
    product.shortcut, product.to_addend = shortcut_of(tile, False), 0
    multiply_pairs(&product)
    store(tile, result, product.shortcut)
