# Winograd's minimal filtering, as in Lavin and Gray, "Fast Algorithms for Convolutional Neural
# Networks". Along one axis, two outputs of k taps take k + 1 products instead of 2k, so a 2×2
# block of a 3×3 kernel takes 16 instead of 36. Blocks lie within one reduced view, so dilation
# changes nothing here.
#
# A tile is done in three passes: transform the inputs of each block, run one matrix product for
# each of a block's products, and transform those into outputs. An output is a sum of terms, which
# are products with factors of 1, ±1/2 or ±1/4. In floating point, it is summed again directly in
# two cases:
#
# - It is not finite. The transforms add inputs up before any weight scales them, so they overflow
#   sooner than a direct sum, and turn infinities into NaN.
# - Its terms dwarf those of the direct sum. A large input under a zero or tiny tap cancels out of
#   the terms, but leaves its rounding errors behind.

from libc.math cimport INFINITY, isnan

# An output stands if the magnitudes of its terms add up to at most this / depth times those of the
# direct sum. A suspect takes about the same time to clear at any depth, so deep layers afford more.
cdef enum:
    MOST_CANCELLATION = 1 << 18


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


cdef struct Weights:  # of one vector of a panel
    const char* bias  # which [plane][channel] follows
    Py_ssize_t step  # bytes from one channel to the next
    Py_ssize_t depth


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
            sub_factors(d[0], d[2 * step]),
            add_factors(d[step], d[2 * step]),
            sub_factors(d[2 * step], d[step]),
            sub_factors(d[3 * step], d[step]),
        )
    elif taps == 2:
        d[0], d[2 * step] = sub_factors(d[0], d[step]), sub_factors(d[2 * step], d[step])


cdef inline void mix_products(int taps, vec* m, int step) noexcept nogil:
    """The paper's Aᵀ along one axis, in place, with the halves that its G would have applied."""
    if taps == 3:
        m[0], m[step] = (
            vfma(vadd(m[step], m[2 * step]), vsplat(0.5), m[0]),
            vfma(vsub(m[step], m[2 * step]), vsplat(0.5), m[3 * step]),
        )
    elif taps == 2:
        m[0], m[step] = vadd(m[0], m[step]), vadd(m[step], m[2 * step])


cdef inline void mix_magnitudes(int taps, vec* m, int step) noexcept nogil:
    """mix_products without its signs."""
    cdef vec middle
    if taps == 3:
        middle = vadd(m[step], m[2 * step])
        m[0], m[step] = vfma(middle, vsplat(0.5), m[0]), vfma(middle, vsplat(0.5), m[3 * step])
    else:
        mix_products(taps, m, step)


cdef inline void transform_input(
    Kernel kernel, const Source* source, Block block, char* to, Py_ssize_t plane
) noexcept nogil:
    cdef vec d[16]
    cdef int i, height = products_for(kernel.rows), width = products_for(kernel.columns)
    cdef Py_ssize_t lane, offset, lanes = steps_to(source.channels.count, PRODUCTS_PER_LANE)
    cdef Py_ssize_t row = source.rows.tap_step * source.reals.row
    cdef Py_ssize_t column = source.columns.tap_step * source.reals.column
    cdef unsigned present = 0
    cdef const char* p
    cdef char* q
    for i in range(height):
        if block.rows_present & (1u << i):
            present |= block.columns_present << (width * i)
    for lane from 0 <= lane < lanes by LANES:
        offset = vector_start(lane, lanes) * REAL_BYTES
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
    Kernel kernel, const char* products, Py_ssize_t plane, vec bias, vec* outputs, vec* terms
) noexcept nogil:
    """Fill in a block's outputs, and for each the sum of the magnitudes of its terms."""
    cdef vec m[16]
    cdef vec sizes[16]
    cdef int i, width = products_for(kernel.columns)
    cdef int rows = outputs_for(kernel.rows), columns = outputs_for(kernel.columns)
    for i in range(products_for(kernel.rows) * width):
        m[i] = vload(products)
        sizes[i] = vabs(m[i])
        products = advance(products, plane)
    for i in range(width):
        mix_products(kernel.rows, m + i, width)
        mix_magnitudes(kernel.rows, sizes + i, width)
    for i in range(rows):
        mix_products(kernel.columns, m + width * i, 1)
        mix_magnitudes(kernel.columns, sizes + width * i, 1)
    for i in range(rows * columns):
        outputs[i] = vadd(m[i // columns * width + i % columns], bias)
        terms[i] = sizes[i // columns * width + i % columns]


cdef inline Tensor block_outputs(
    const Source* source, const Block* block, Tensor y, Py_ssize_t channel
) noexcept nogil:
    """The part of a tile's result that a block writes, from `channel` on."""
    y.data += block.row * y.row + block.column * y.column + channel * y.channel
    y.row, y.column = source.rows.tap_step * y.row, source.columns.tap_step * y.column
    return y


cdef inline void store_outputs(
    Kernel kernel, const Job* job, Block block, vec* outputs, const char* requant_scales, Tensor y
) noexcept nogil:
    cdef int i, rows = outputs_for(kernel.rows), columns = outputs_for(kernel.columns)
    scale_and_clamp(job, outputs, rows * columns, requant_scales)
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


cdef inline vec shortfall(vec size, vec terms, vec share) noexcept nogil:
    """+0 where `size` reaches that share of `terms`, and elsewhere a negative number or NaN."""
    return vat_most(vfma(terms, vnegate(share), size), vsplat(0))


cdef inline bint any_bits(vec values) noexcept nogil:
    cdef ivec bits = as_integers(values)
    cdef lane_int found = 0
    cdef int lane
    for lane in range(LANES):
        found |= (<lane_int*>&bits)[lane]
    return found != 0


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


cdef inline int plane_of_tap(Kernel kernel, int row, int column) noexcept nogil:
    """Where the weights hold a tap as it was given. See WinogradPacking."""
    cdef int height = products_for(kernel.rows), width = products_for(kernel.columns)
    if kernel.rows == 3 and row == 1:
        return height * width + column
    if kernel.columns == 3 and column == 1:
        return height * width + (kernel.columns + row // 2 if kernel.rows == 3 else 0)
    return (height - 1 if row else 0) * width + (width - 1 if column else 0)


cdef inline vec tap_weights(
    Kernel kernel, Weights weights, int row, int column, Py_ssize_t channel
) noexcept nogil:
    cdef Py_ssize_t step = 1 + plane_of_tap(kernel, row, column) * weights.depth + channel
    return vload(weights.bias + step * weights.step)


cdef inline vec direct_shortfall(
    Kernel kernel, const Source* source, const Block* block, Weights weights, int output,
    vec size, vec terms, vec share,
) noexcept nogil:
    """The shortfall of an output of this size, or of the magnitudes in its direct sum if larger.

    Most small outputs are small by chance, which the first channel or two will show. Only the
    kernel's corners are counted, since their weights are in cache.
    """
    cdef const real* inputs[4]
    cdef vec tap, missing = shortfall(size, terms, share), direct = vsplat(0)
    cdef int i, rows = outputs_for(kernel.rows), columns = outputs_for(kernel.columns)
    cdef int last_row = kernel.rows - 1, last_column = kernel.columns - 1
    cdef Py_ssize_t channel = 0
    if not any_bits(missing):
        return missing
    # No sum makes up for terms that are not finite, so their lanes skip the loop and fall short.
    cdef vec overflow = vif_less(terms, vsplat(INFINITY), vsplat(0), vsplat(-1))
    terms = vif_less(terms, vsplat(INFINITY), terms, vsplat(0))
    size = vif_less(size, vsplat(INFINITY), size, vsplat(0))
    missing = shortfall(size, terms, share)
    for i in range(rows * columns):
        inputs[i] = block_input(
            source, block,
            output // columns + i // columns * last_row,
            output % columns + i % columns * last_column,
        )
    while channel < weights.depth and any_bits(missing):
        for i in range(rows * columns):
            if inputs[i] != NULL:
                tap = tap_weights(
                    kernel, weights, i // columns * last_row, i % columns * last_column, channel
                )
                direct = vadd(direct, vabs(vmul(vbroadcast(inputs[i] + channel), tap)))
        missing = shortfall(vat_least(size, direct), terms, share)
        channel += 1
    return vadd(missing, overflow)


cdef inline void sum_directly(
    Kernel kernel, const Source* source, const Block* block, Weights weights, vec* sums
) noexcept nogil:
    cdef const real* inputs[16]
    cdef const real* x
    cdef vec tap
    cdef Py_ssize_t channel
    cdef int i, row, column, width = products_for(kernel.columns)
    cdef int rows = outputs_for(kernel.rows), columns = outputs_for(kernel.columns)
    for i in range(products_for(kernel.rows) * width):
        inputs[i] = block_input(source, block, i // width, i % width)
    for i in range(rows * columns):
        sums[i] = vload(weights.bias)
    for channel in range(weights.depth):
        for row in range(kernel.rows):
            for column in range(kernel.columns):
                tap = tap_weights(kernel, weights, row, column, channel)
                for i in range(rows * columns):
                    x = inputs[(row + i // columns) * width + column + i % columns]
                    if likely(x != NULL):
                        sums[i] = vfma(vbroadcast(x + channel), tap, sums[i])


cdef inline void repair(
    Kernel kernel, const Source* source, const Block* block, Weights weights, vec* outputs,
    const vec* terms, vec share,
) noexcept nogil:
    """Replace each output that falls short, or is not finite, by its direct sum."""
    cdef vec missing[4]
    cdef vec sums[4]
    cdef vec total = vsplat(0)
    cdef int i, count = outputs_for(kernel.rows) * outputs_for(kernel.columns)
    for i in range(count):
        missing[i] = direct_shortfall(
            kernel, source, block, weights, i, vabs(outputs[i]), terms[i], share
        )
        total = vadd(total, missing[i])
    if not any_bits(total) or shares_nan(kernel, source, block):
        return
    sum_directly(kernel, source, block, weights, sums)
    for i in range(count):
        outputs[i] = vif_less(missing[i], vsplat(0), sums[i], outputs[i])


cdef inline bint finish_block(
    Kernel kernel, bint repairing, const Tile* tile, const Source* source, const Block* block,
    const char* products, Py_ssize_t plane, const char* panel, Span channels, Tensor result,
) noexcept nogil:
    """Turn a block's products with a panel into outputs, and return whether any is suspect.

    When `repairing`, only vectors with a suspect get stored, after their repair.
    """
    cdef vec outputs[4]
    cdef vec terms[4]
    cdef Tensor y
    cdef Py_ssize_t v, channel, vectors = steps_to(channels.count, LANES)
    cdef Weights weights = Weights(panel, vectors * VECTOR_BYTES, source.channels.count)
    cdef vec share = vsplat(weights.depth * <real>(1.0 / MOST_CANCELLATION))
    cdef vec missing, total = vsplat(0)
    cdef int i
    for v in range(vectors):
        weights.bias = panel + v * VECTOR_BYTES
        transform_output(
            kernel, products + v * VECTOR_BYTES, plane, vload(weights.bias), outputs, terms
        )
        missing = shortfall(vabs(outputs[0]), terms[0], share)
        for i in range(1, outputs_for(kernel.rows) * outputs_for(kernel.columns)):
            missing = vadd(missing, shortfall(vabs(outputs[i]), terms[i], share))
        total = vadd(total, missing)
        if repairing:
            if not any_bits(missing):
                continue
            repair(kernel, source, block, weights, outputs, terms, share)
        channel = vector_start(channels.start + v * LANES, tile.channels.count)
        y = block_outputs(source, block, result, channel)
        store_outputs(kernel, tile.job, block[0], outputs, panel, y)  # floats read no scales
    return any_bits(total)


cdef inline void filter_blocks(Kernel kernel, const Tile* tile) noexcept nogil:
    cdef const Job* job = tile.job
    cdef Source source = source_of(tile)
    cdef Tensor y, result = result_of(tile, False)
    cdef Py_ssize_t steps = steps_to(job.depth, PRODUCTS_PER_LANE)
    if WIDENS:
        load_widened(tile, &source)
    elif not reads_in_place(tile, &source, real_kind()):
        load_interleaved(tile, &source, whole_vectors(job.depth))

    # The table and the transformed inputs stay in scratch, for tiles that have the same input.
    cdef Py_ssize_t* offsets = <Py_ssize_t*>(tile.scratch + job.buffers.table)
    cdef Py_ssize_t* block_count = offsets + steps
    cdef Block* blocks = <Block*>(block_count + 1)
    if not tile.same_input:
        list_run(offsets, 0, job.depth, FACTOR_BYTES)
        block_count[0] = list_blocks(job, &source, blocks)
    cdef Py_ssize_t i, j, count = block_count[0]
    cdef Planes inputs = planes_at(tile.scratch + job.buffers.arranged, count, whole_vectors(steps))
    cdef Planes products = planes_at(
        tile.scratch + job.buffers.products, count, job.matrix.panel * VECTOR_BYTES
    )
    for i in range(0 if tile.same_input else count):
        transform_input(kernel, &source, blocks[i], inputs.data + i * inputs.block, inputs.plane)

    cdef Product product
    product.job, product.bare, product.padding, product.y_kind = job, True, NULL, real_kind()
    product.shortcut, product.excess = NULL, NULL
    product.pixels, product.taps, product.steps, product.lanes = count, 1, steps, LANES
    product.offsets, product.zone_ends, product.far = offsets, NULL, False
    product.weights = tile.weights + tile.channels.start // LANES * job.weights_block
    cdef const char* weights
    cdef const char* sums
    cdef Py_ssize_t plane
    cdef int planes = products_for(kernel.rows) * products_for(kernel.columns)
    cdef Span channels = Span(0, 0)  # of the panel, within the tile
    while channels.start < tile.channels.count:
        take_panel(&product, channels.start, tile.channels.count)
        channels.count = product.vectors * LANES
        product.last_vector = channels.count - LANES
        weights = product.weights
        product.weights += (1 + job.scaled) * product.vectors * VECTOR_BYTES  # past the header
        for i in range(planes):
            product.x = evenly_spaced(inputs.data + i * inputs.plane, inputs.block)
            product.y = evenly_spaced(products.data + i * products.plane, products.block)
            for j from i <= j < count by planes:  # a share of the blocks before each product
                y = block_outputs(&source, blocks + j, result, channels.start)
                prefetch_outputs(kernel, y, product.vectors)
            multiply(&product)
            product.weights += steps * product.vectors * VECTOR_BYTES
        for i in range(count):
            sums, plane = products.data + i * products.block, products.plane
            if INTEGER_SUMS:
                finish_integer_block(
                    kernel, tile, &source, blocks + i, sums, plane, weights, channels, result
                )
            elif unlikely(finish_block(
                kernel, False, tile, &source, blocks + i, sums, plane, weights, channels, result
            )):
                finish_block(
                    kernel, True, tile, &source, blocks + i, sums, plane, weights, channels, result
                )
        product.weights = weights + product.vectors * job.weights_block
        channels.start += channels.count
    store(tile, result, NULL)


cdef void winograd_tile(const Tile* tile) noexcept nogil:
    cdef Py_ssize_t rows = tile.job.rows.kernel, columns = tile.job.columns.kernel
    if rows == columns == 3:
        filter_blocks(Kernel(3, 3), tile)
    elif rows == columns:
        filter_blocks(Kernel(2, 2), tile)
    elif rows == 3:
        filter_blocks(Kernel(3, 1), tile)
    elif columns == 3:
        filter_blocks(Kernel(1, 3), tile)
    else:
        filter_blocks(Kernel(1, 2), tile)
