# The last pass of Winograd's algorithm for 8-bit layers. Widened inputs and weights leave room for
# their transforms in int16, and the planner sees to it that no sum passes int32. So every output
# is exact, and none needs the checks of floating point.

cdef inline void mix_integer_products(int taps, ivec* m, int step) noexcept nogil:
    """As mix_products. What gets halved is even."""
    if taps == 3:
        m[0], m[step] = (
            iadd(ihalve(iadd(m[step], m[2 * step])), m[0]),
            iadd(ihalve(isub(m[step], m[2 * step])), m[3 * step]),
        )
    elif taps == 2:
        m[0], m[step] = iadd(m[0], m[step]), iadd(m[step], m[2 * step])


cdef inline void transform_integers(
    Kernel kernel, const char* products, Py_ssize_t plane, vec bias, vec* outputs
) noexcept nogil:
    cdef ivec m[16]
    cdef int i, width = products_for(kernel.columns)
    cdef int rows = outputs_for(kernel.rows), columns = outputs_for(kernel.columns)
    for i in range(products_for(kernel.rows) * width):
        m[i] = as_integers(vload(products))
        products = advance(products, plane)
    for i in range(width):
        mix_integer_products(kernel.rows, m + i, width)
    for i in range(rows):
        mix_integer_products(kernel.columns, m + width * i, 1)
    for i in range(rows * columns):
        outputs[i] = add_sums(as_reals(m[i // columns * width + i % columns]), bias)


cdef inline void store_byte_block(
    Kernel kernel, const Job* job, const Block* block, const vec* sums, vec scale, Tensor y
) noexcept nogil:
    cdef vec four[4]
    cdef int i, rows = outputs_for(kernel.rows), columns = outputs_for(kernel.columns)
    for i in range(4):
        four[i] = scaled(sums[i % (rows * columns)], scale)
    cdef ivec packed = four_as_bytes(requantizer_of(job), four)
    for i in range(rows * columns):
        if i // columns < block.rows and i % columns < block.columns:
            istore_quarter(y.data + i // columns * y.row + i % columns * y.column, packed, i)


cdef inline void finish_integer_block(
    Kernel kernel, const Tile* tile, const Source* source, const Block* block,
    const char* products, Py_ssize_t plane, const char* panel, Span channels, Tensor result,
) noexcept nogil:
    """Turn a block's products with a panel into outputs."""
    cdef vec outputs[4]
    cdef Tensor y
    cdef const char* scales
    cdef Py_ssize_t v, channel, vectors = steps_to(channels.count, LANES)
    for v in range(vectors):
        transform_integers(
            kernel, products + v * VECTOR_BYTES, plane, vload(panel + v * VECTOR_BYTES), outputs
        )
        channel = vector_start(channels.start + v * LANES, tile.channels.count)
        y = block_outputs(source, block, result, channel)
        scales = panel + (vectors + v) * VECTOR_BYTES
        if likely(y.kind != INT32):
            store_byte_block(kernel, tile.job, block, outputs, vload(scales), y)
        else:
            store_outputs(kernel, tile.job, block[0], outputs, scales, y)
