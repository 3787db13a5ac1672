# Winograd's minimal filtering, as in Lavin and Gray, "Fast Algorithms for Convolutional Neural
# Networks". Along one axis, two outputs of k taps take k + 1 products instead of 2k, so a 2×2
# block of a 3×3 kernel takes 16 instead of 36. Blocks lie within one reduced view, so dilation
# changes nothing here.

cdef struct Kernel:  # constants, for which the compiler makes a copy of the transforms
    int rows
    int columns


cdef struct Block:
    const char* x
    char* y
    unsigned rows_present  # a bit for each input that is not padding
    unsigned columns_present
    Py_ssize_t rows  # outputs: fewer at an odd edge
    Py_ssize_t columns


cdef inline int outputs_for(int taps) noexcept nogil:
    """Of a block, along an axis with so many taps."""
    return min(taps, 2)


cdef inline int products_for(int taps) noexcept nogil:
    """As many as the block has inputs."""
    return taps + outputs_for(taps) - 1


cdef inline unsigned inputs_present(const Phase* phase, Py_ssize_t output) noexcept nogil:
    cdef Py_ssize_t end = min(phase.end, phase.outputs + phase.kernel - 1) - output
    return bits_between(phase.first - output, min(end, products_for(phase.kernel)))


cdef Py_ssize_t list_blocks(
    const Job* job, const Source* source, const Tensor* result, Block* blocks
) noexcept nogil:
    cdef Py_ssize_t i, j, row, column, count = 0
    cdef Py_ssize_t height = outputs_for(job.rows.kernel), width = outputs_for(job.columns.kernel)
    cdef Phase down, across
    for i in range(phases_in(&source.rows)):
        down = phase_of(&source.rows, i, job.rows.kernel, source.reals.row, result.row)
        for j in range(phases_in(&source.columns)):
            across = phase_of(
                &source.columns, j, job.columns.kernel, source.reals.column, result.column
            )
            for row from 0 <= row < down.outputs by height:
                for column from 0 <= column < across.outputs by width:
                    blocks[count] = Block(
                        source.reals.data + down.x_offset + across.x_offset
                        + row * down.x_step + column * across.x_step,
                        result.data + down.y_offset + across.y_offset
                        + row * down.y_step + column * across.y_step,
                        inputs_present(&down, row),
                        inputs_present(&across, column),
                        min(down.outputs - row, height),
                        min(across.outputs - column, width),
                    )
                    count += 1
    return count


cdef inline void mix_inputs(int taps, vec* d, int step) noexcept nogil:
    if taps == 3:
        d[0], d[step], d[2 * step], d[3 * step] = (
            vsub(d[0], d[2 * step]),
            vadd(d[step], d[2 * step]),
            vsub(d[2 * step], d[step]),
            vsub(d[3 * step], d[step]),
        )
    elif taps == 2:
        d[0], d[2 * step] = vsub(d[0], d[step]), vsub(d[2 * step], d[step])


cdef inline void mix_products(int taps, vec* m, int step) noexcept nogil:
    if taps == 3:
        m[0], m[step] = (
            vfma(vadd(m[step], m[2 * step]), vsplat(0.5), m[0]),
            vfma(vsub(m[step], m[2 * step]), vsplat(0.5), m[3 * step]),
        )
    elif taps == 2:
        m[0], m[step] = vadd(m[0], m[step]), vadd(m[step], m[2 * step])


cdef inline void transform_input(
    Kernel kernel, const Source* source, Block block, char* to, Py_ssize_t plane
) noexcept nogil:
    cdef vec d[16]
    cdef int i, height = products_for(kernel.rows), width = products_for(kernel.columns)
    cdef Py_ssize_t channel, offset, channels = source.channels.count
    cdef Py_ssize_t row = source.rows.tap_step * source.reals.row
    cdef Py_ssize_t column = source.columns.tap_step * source.reals.column
    cdef unsigned present = 0
    cdef const char* p
    cdef char* q
    for i in range(height):
        if block.rows_present & (1u << i):
            present |= block.columns_present << (width * i)
    for channel from 0 <= channel < channels by LANES:
        offset = vector_start(channel, channels) * REAL_BYTES
        p, q, present = block.x + offset, to + offset, opaque(present)
        for i in range(height * width):
            d[i] = vload(p) if likely(present & (1u << i)) else vsplat(0)
            p = advance(p, column if (i + 1) % width else row - (width - 1) * column)
        for i in range(width):
            mix_inputs(kernel.rows, d + i, width)
        for i in range(height):
            mix_inputs(kernel.columns, d + width * i, 1)
        for i in range(height * width):
            vstore(q, d[i])
            q = advance(q, plane)


cdef inline void transform_output(
    Kernel kernel, const Job* job, Block block, const char* products, Py_ssize_t plane, vec bias,
    Tensor y,
) noexcept nogil:
    cdef vec m[16]
    cdef vec outputs[4]
    cdef int i, width = products_for(kernel.columns)
    cdef int rows = outputs_for(kernel.rows), columns = outputs_for(kernel.columns)
    for i in range(products_for(kernel.rows) * width):
        m[i] = vload(products)
        products = advance(products, plane)
    for i in range(width):
        mix_products(kernel.rows, m + i, width)
    for i in range(rows):
        mix_products(kernel.columns, m + width * i, 1)
    for i in range(rows * columns):
        outputs[i] = vadd(m[i // columns * width + i % columns], bias)
    scale_and_clamp(job, outputs, rows * columns, products)
    for i in range(rows * columns):
        if i // columns < block.rows and i % columns < block.columns:
            store_lanes(
                FLOAT16 if stores_half() and y.kind == FLOAT16 else real_kind(),
                y.data + i // columns * y.row + i % columns * y.column,
                outputs[i],
                LANES,
                0,
            )


cdef inline void prefetch_outputs(
    Kernel kernel, const Block* block, Tensor y, Py_ssize_t channel, Py_ssize_t vectors
) noexcept nogil:
    cdef Py_ssize_t at, end = (channel + vectors * LANES) * y.channel
    cdef int i, columns = outputs_for(kernel.columns)
    for at from channel * y.channel <= at < end by CACHE_LINE:
        for i in range(outputs_for(kernel.rows) * columns):
            prefetch_far(block.y + i // columns * y.row + i % columns * y.column + at)


cdef inline void filter_blocks(Kernel kernel, const Tile* tile) noexcept nogil:
    cdef const Job* job = tile.job
    cdef Source source = source_of(tile)
    cdef Tensor result = result_of(tile, False)
    if not reads_in_place(tile, &source, real_kind()):
        load_interleaved(tile, &source, whole_vectors(job.depth))
    cdef Block* blocks = <Block*>(tile.scratch + job.buffers.table)
    cdef Py_ssize_t count = list_blocks(job, &source, &result, blocks)

    # Each product is a matrix of [block][channel]. A spare vector after each keeps them from
    # falling into the same cache sets.
    cdef Py_ssize_t input_pitch = whole_vectors(job.depth), product_pitch = job.matrix.panel * VECTOR_BYTES
    cdef Py_ssize_t input_plane = (count * input_pitch) | CACHE_LINE
    cdef Py_ssize_t product_plane = (count * product_pitch) | CACHE_LINE
    cdef Py_ssize_t i, v, channel = 0
    cdef Product product
    product.job, product.raw, product.padding, product.y_kind = job, True, NULL, real_kind()
    product.pixels, product.taps, product.depth, product.lanes = count, 1, job.depth, LANES
    cdef char* inputs = tile.scratch + job.buffers.arranged
    cdef char* products = tile.scratch + job.buffers.products
    cdef Py_ssize_t* offsets = <Py_ssize_t*>(blocks + count)
    product.offsets, product.zones, product.far = offsets, NULL, False
    if not tile.same_input:
        list_run(offsets, 0, job.depth, REAL_BYTES)
        for i in range(count):
            transform_input(kernel, &source, blocks[i], inputs + i * input_pitch, input_plane)

    cdef const char* bias
    cdef int products_per_block = products_for(kernel.rows) * products_for(kernel.columns)
    cdef Tensor y = result
    y.row, y.column = source.rows.tap_step * y.row, source.columns.tap_step * y.column
    product.weights = tile.weights + tile.channels.start // LANES * job.weights_block
    while channel < tile.channels.count:
        take_panel(&product, channel, tile.channels.count)
        product.last_vector = (product.vectors - 1) * LANES
        bias = product.weights
        product.weights += product.vectors * VECTOR_BYTES
        for i in range(products_per_block):
            product.x = evenly_spaced(inputs + i * input_plane, input_pitch)
            product.y = evenly_spaced(products + i * product_plane, product_pitch)
            for v from i <= v < count by products_per_block:
                prefetch_outputs(kernel, blocks + v, y, channel, product.vectors)
            multiply(&product)
            product.weights += job.depth * product.vectors * VECTOR_BYTES
        for i in range(count):
            for v in range(product.vectors):
                y.data = blocks[i].y
                y.data += vector_start(channel + v * LANES, tile.channels.count) * y.channel
                transform_output(
                    kernel,
                    job,
                    blocks[i],
                    products + i * product_pitch + v * VECTOR_BYTES,
                    product_plane,
                    vload(bias + v * VECTOR_BYTES),
                    y,
                )
        channel += product.vectors * LANES
    store(tile, result)


cdef void winograd_tile(const Tile* tile) noexcept nogil:
    cdef Py_ssize_t rows = tile.job.rows.kernel, columns = tile.job.columns.kernel
    if rows == columns:
        filter_blocks(Kernel(3, 3), tile)
    elif rows == 3:
        filter_blocks(Kernel(3, 1), tile)
    elif columns == 3:
        filter_blocks(Kernel(1, 3), tile)
    else:
        filter_blocks(Kernel(1, 2), tile)
