# Winograd's minimal filtering, as in Lavin and Gray, "Fast Algorithms for Convolutional Neural
# Networks". Along one axis, two outputs of k taps take k + 1 products instead of 2k, so a 2×2
# block of a 3×3 kernel takes 16 instead of 36. Blocks lie within one reduced view, so dilation
# changes nothing here.
#
# A tile is done in three passes: transform the inputs of each block, run one matrix product for
# each of a block's products, and transform those into outputs. The transforms add inputs up before
# any weight scales them, so they overflow sooner than a direct sum, and turn infinities into NaN.
# Outputs that are not finite are therefore summed again, directly.

from libc.math cimport isfinite, isnan


cdef struct Kernel:  # constants, for which the compiler makes a copy of the transforms
    int rows
    int columns


cdef struct Block:
    const char* x
    Py_ssize_t row  # of its first output, within the tile
    Py_ssize_t column
    unsigned rows_present  # a bit for each input that is not padding
    unsigned columns_present
    int rows  # of outputs: fewer at an odd edge
    int columns


cdef struct Planes:  # a matrix of [block][channel] for each of a block's products
    char* data
    Py_ssize_t block  # bytes from one to the next
    Py_ssize_t plane


cdef inline int outputs_for(int taps) noexcept nogil:
    """The outputs of a block along an axis with so many taps."""
    return min(taps, 2)


cdef inline int products_for(int taps) noexcept nogil:
    """The products of a block along an axis with so many taps, and also its inputs."""
    return taps + outputs_for(taps) - 1


cdef inline Planes planes_at(char* data, Py_ssize_t blocks, Py_ssize_t block_bytes) noexcept nogil:
    """Planes lie an odd number of cache lines apart, so that they use different cache sets."""
    return Planes(data, block_bytes, (blocks * block_bytes) | CACHE_LINE)


cdef inline unsigned inputs_present(const Phase* phase, Py_ssize_t output) noexcept nogil:
    cdef Py_ssize_t end = min(phase.end, phase.outputs + phase.kernel - 1) - output
    return bits_between(phase.first - output, min(end, products_for(phase.kernel)))


cdef Py_ssize_t list_blocks(const Job* job, const Source* source, Block* blocks) noexcept nogil:
    cdef Py_ssize_t i, j, row, column, count = 0
    cdef Py_ssize_t height = outputs_for(job.rows.kernel), width = outputs_for(job.columns.kernel)
    cdef Phase down, across
    for i in range(phases_in(&source.rows)):
        down = phase_of(&source.rows, i, job.rows.kernel, source.reals.row, 1)
        for j in range(phases_in(&source.columns)):
            across = phase_of(&source.columns, j, job.columns.kernel, source.reals.column, 1)
            for row from 0 <= row < down.outputs by height:
                for column from 0 <= column < across.outputs by width:
                    blocks[count] = Block(
                        source.reals.data + down.x_offset + across.x_offset
                        + row * down.x_step + column * across.x_step,
                        down.y_offset + row * down.y_step,
                        across.y_offset + column * across.y_step,
                        inputs_present(&down, row),
                        inputs_present(&across, column),
                        min(down.outputs - row, height),
                        min(across.outputs - column, width),
                    )
                    count += 1
    return count


cdef inline void mix_inputs(int taps, vec* d, int step) noexcept nogil:
    """The paper's Bᵀ along one axis, in place."""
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
    """The paper's Aᵀ along one axis, in place, with the halves that its G would have applied."""
    if taps == 3:
        m[0], m[step] = (
            vfma(vadd(m[step], m[2 * step]), vsplat(0.5), m[0]),
            vfma(vsub(m[step], m[2 * step]), vsplat(0.5), m[3 * step]),
        )
    elif taps == 2:
        m[0], m[step] = vadd(m[0], m[step]), vadd(m[step], m[2 * step])


cdef inline void unmix_weights(int taps, vec* g, int step) noexcept nogil:
    """Undo _mix_taps of planner/matrix/packing.py along one axis, in place."""
    if taps == 3:
        g[step], g[2 * step] = vmul(vsub(g[step], g[2 * step]), vsplat(0.5)), g[3 * step]
    elif taps == 2:
        g[step] = g[2 * step]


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


cdef inline vec transform_output(
    Kernel kernel, const char* products, Py_ssize_t plane, vec bias, vec* outputs
) noexcept nogil:
    """Fill in a block's outputs, and return their total, which is finite only if they all are."""
    cdef vec m[16]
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
    cdef vec total = outputs[0]
    for i in range(1, rows * columns):
        total = vadd(total, outputs[i])
    return total


cdef inline Tensor block_outputs(
    const Source* source, const Block* block, Tensor y, Py_ssize_t channel
) noexcept nogil:
    """The part of a tile's result that a block writes, from `channel` on."""
    y.data += block.row * y.row + block.column * y.column + channel * y.channel
    y.row, y.column = source.rows.tap_step * y.row, source.columns.tap_step * y.column
    return y


cdef inline void store_outputs(
    Kernel kernel, const Job* job, Block block, vec* outputs, Tensor y
) noexcept nogil:
    cdef int i, rows = outputs_for(kernel.rows), columns = outputs_for(kernel.columns)
    scale_and_clamp(job, outputs, rows * columns, y.data)  # floats read no scales
    for i in range(rows * columns):
        if i // columns < block.rows and i % columns < block.columns:
            store_lanes(
                FLOAT16 if stores_half() and y.kind == FLOAT16 else real_kind(),
                y.data + i // columns * y.row + i % columns * y.column,
                outputs[i],
                LANES,
                0,
            )


cdef inline void prefetch_outputs(Kernel kernel, Tensor y, Py_ssize_t vectors) noexcept nogil:
    cdef Py_ssize_t at
    cdef int i, columns = outputs_for(kernel.columns)
    for at from 0 <= at < vectors * LANES * y.channel by CACHE_LINE:
        for i in range(outputs_for(kernel.rows) * columns):
            prefetch_far(y.data + i // columns * y.row + i % columns * y.column + at)


cdef inline bint all_finite(vec values) noexcept nogil:
    cdef int lane
    cdef bint finite = True
    for lane in range(LANES):
        finite &= isfinite((<real*>&values)[lane]) != 0
    return finite


cdef inline const real* block_input(
    const Source* source, const Block* block, int row, int column
) noexcept nogil:
    """The channels of one input pixel of a block, or NULL for padding."""
    if not (block.rows_present >> row) & (block.columns_present >> column) & 1:
        return NULL
    return <const real*>(
        block.x
        + row * source.rows.tap_step * source.reals.row
        + column * source.columns.tap_step * source.reals.column
    )


cdef inline bint shares_nan(Kernel kernel, const Source* source, const Block* block) noexcept nogil:
    """Whether a pixel in the windows of all the block's outputs has a NaN, so that they are right.

    Without this test, the inside of a large area of NaN would all be summed twice.
    """
    cdef int row = outputs_for(kernel.rows) - 1, column = outputs_for(kernel.columns) - 1
    cdef const real* x = block_input(source, block, row, column)
    cdef Py_ssize_t channel
    for channel in range(source.channels.count if x != NULL else 0):
        if isnan(x[channel]):
            return True
    return False


cdef inline void sum_directly(
    Kernel kernel, const Source* source, const Block* block, const char* w, Py_ssize_t w_step,
    vec* outputs,
) noexcept nogil:
    """Replace the lanes of a block's outputs that are not finite by the plain sum over their taps.

    `w` is the bias of one vector of a panel, and its weights follow, `w_step` bytes apart.
    """
    cdef vec g[16]
    cdef vec sums[4]
    cdef const real* inputs[16]
    cdef const real* x
    cdef Py_ssize_t channel, depth = source.channels.count
    cdef int i, tap, row, column
    cdef int height = products_for(kernel.rows), width = products_for(kernel.columns)
    cdef int rows = outputs_for(kernel.rows), columns = outputs_for(kernel.columns)
    for i in range(height * width):
        inputs[i] = block_input(source, block, i // width, i % width)
    for i in range(rows * columns):
        sums[i] = vload(w)
    for channel in range(depth):
        for i in range(height * width):
            g[i] = vload(w + (1 + i * depth + channel) * w_step)
        for i in range(width):
            unmix_weights(kernel.rows, g + i, width)
        for i in range(kernel.rows):
            unmix_weights(kernel.columns, g + width * i, 1)
        for tap in range(kernel.rows * kernel.columns):
            row, column = tap // kernel.columns, tap % kernel.columns
            for i in range(rows * columns):
                x = inputs[(row + i // columns) * width + column + i % columns]
                if likely(x != NULL):
                    sums[i] = vfma(vbroadcast(x + channel), g[row * width + column], sums[i])
    for i in range(rows * columns * LANES):
        if not isfinite((<real*>outputs)[i]):
            (<real*>outputs)[i] = (<real*>sums)[i]


cdef inline bint finish_panel(
    Kernel kernel, bint repairing, const Tile* tile, const Source* source, const Block* blocks,
    Py_ssize_t count, Planes products, const char* weights, Span channels, Tensor result,
) noexcept nogil:
    """Turn a panel's products into outputs, and return whether all of those are finite.

    When `repairing`, only those that are not get stored, after they are summed directly.
    """
    cdef vec outputs[4]
    cdef vec total, check = vsplat(0)
    cdef Py_ssize_t i, v, channel, vectors = steps_to(channels.count, LANES)
    cdef const char* w
    cdef const char* first
    for i in range(count):
        for v in range(vectors):
            w = weights + v * VECTOR_BYTES
            first = products.data + i * products.block + v * VECTOR_BYTES
            total = transform_output(kernel, first, products.plane, vload(w), outputs)
            check = vfma(total, vsplat(0), check)  # zero, until a total is not finite
            if repairing:
                if all_finite(total) or shares_nan(kernel, source, blocks + i):
                    continue
                sum_directly(kernel, source, blocks + i, w, vectors * VECTOR_BYTES, outputs)
            channel = vector_start(channels.start + v * LANES, tile.channels.count)
            store_outputs(
                kernel, tile.job, blocks[i], outputs,
                block_outputs(source, blocks + i, result, channel),
            )
    return all_finite(check)


cdef inline void filter_blocks(Kernel kernel, const Tile* tile) noexcept nogil:
    cdef const Job* job = tile.job
    cdef Source source = source_of(tile)
    cdef Tensor y, result = result_of(tile, False)
    if not reads_in_place(tile, &source, real_kind()):
        load_interleaved(tile, &source, whole_vectors(job.depth))

    # The table and the transformed inputs stay in scratch, for tiles that have the same input.
    cdef Py_ssize_t* offsets = <Py_ssize_t*>(tile.scratch + job.buffers.table)
    cdef Py_ssize_t* block_count = offsets + job.depth
    cdef Block* blocks = <Block*>(block_count + 1)
    if not tile.same_input:
        list_run(offsets, 0, job.depth, REAL_BYTES)
        block_count[0] = list_blocks(job, &source, blocks)
    cdef Py_ssize_t i, j, count = block_count[0]
    cdef Planes inputs = planes_at(
        tile.scratch + job.buffers.arranged, count, whole_vectors(job.depth)
    )
    cdef Planes products = planes_at(
        tile.scratch + job.buffers.products, count, job.matrix.panel * VECTOR_BYTES
    )
    for i in range(0 if tile.same_input else count):
        transform_input(kernel, &source, blocks[i], inputs.data + i * inputs.block, inputs.plane)

    cdef Product product
    product.job, product.bare, product.padding, product.y_kind = job, True, NULL, real_kind()
    product.pixels, product.taps, product.steps, product.lanes = count, 1, job.depth, LANES
    product.offsets, product.zone_ends, product.far = offsets, NULL, False
    product.weights = tile.weights + tile.channels.start // LANES * job.weights_block
    cdef const char* weights
    cdef int planes = products_for(kernel.rows) * products_for(kernel.columns)
    cdef Span channels = Span(0, 0)  # of the panel, within the tile
    while channels.start < tile.channels.count:
        take_panel(&product, channels.start, tile.channels.count)
        channels.count = product.vectors * LANES
        product.last_vector = channels.count - LANES
        weights = product.weights
        product.weights += product.vectors * VECTOR_BYTES  # past the bias
        for i in range(planes):
            product.x = evenly_spaced(inputs.data + i * inputs.plane, inputs.block)
            product.y = evenly_spaced(products.data + i * products.plane, products.block)
            for j from i <= j < count by planes:  # a share of the blocks before each product
                y = block_outputs(&source, blocks + j, result, channels.start)
                prefetch_outputs(kernel, y, product.vectors)
            multiply(&product)
            product.weights += job.depth * product.vectors * VECTOR_BYTES
        if unlikely(not finish_panel(
            kernel, False, tile, &source, blocks, count, products, weights, channels, result
        )):
            finish_panel(
                kernel, True, tile, &source, blocks, count, products, weights, channels, result
            )
        channels.start += channels.count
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
