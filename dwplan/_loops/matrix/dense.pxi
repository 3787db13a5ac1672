# Dense and grouped convolution as matrix products, of pixels by output channels.
#
# The matrix of inputs is never written out. INDIRECT reads it through a table with an address for
# each pixel and tap. IM2COL loads the tile with its padding, so that one address for each pixel and
# one list of offsets, shared by all pixels, reach every input of a patch.

cdef enum:
    SHORTEST_ZONE = 8  # pixels: a shorter zone would waste most of a strip
    ZONE_DEPTH = 4  # vectors of input channels, from which a skipped tap repays listing the zones
    LONG_ROW = 48  # pixels, from which packed strips repay the ragged end of each row


cdef inline void list_addresses(
    const char** table, const char* first, Py_ssize_t step, Py_ssize_t count
) noexcept nogil:
    """Write `count` evenly spaced addresses, and up to a vector of them past the last."""
    cdef addresses line = addresses_from(first, step)
    cdef Py_ssize_t i
    for i from 0 <= i < count by ADDRESSES:
        store_addresses(table + i, line)
        line = addresses_add(line, ADDRESSES * step)


cdef inline Pixels pixels_of(
    const Tile* tile, char* first, Py_ssize_t row, Py_ssize_t column, char** table
) noexcept nogil:
    """One address for each output of the tile. They need a table only where rows leave gaps."""
    cdef Py_ssize_t i, columns = tile.columns.count
    if tile.rows.count == 1 or row == columns * column:
        return evenly_spaced(first, column)
    for i in range(tile.rows.count):
        list_addresses(<const char**>table + i * columns, first + i * row, column, columns)
    return Pixels(table, 0, 0)


cdef inline Pixels patches_of(const Tile* tile, const Source* source, char** table) noexcept nogil:
    """The address of each output's first input."""
    cdef Tensor x = source.reals
    cdef Py_ssize_t row = source.rows.stride * x.row, column = source.columns.stride * x.column
    return pixels_of(tile, x.data, row, column, table)


cdef void address_inputs(
    const Job* job, const Source* source, const char** table, const char* padding
) noexcept nogil:
    """The indirection table of a tile: the address that each tap of each pixel reads."""
    cdef Footprint rows = source.rows, columns = source.columns
    cdef Py_ssize_t ky, kx, i, j, row, column, first, end
    cdef Py_ssize_t step = columns.stride * source.reals.column
    cdef const char* start
    for ky in range(job.rows.kernel):
        for kx in range(job.columns.kernel):
            column = kx * columns.tap_step
            first = min(steps_to(columns.first - column, columns.stride), columns.outputs)
            for i in range(rows.outputs):
                row = i * rows.stride + ky * rows.tap_step
                end = steps_to(columns.end - column, columns.stride)
                if not rows.first <= row < rows.end:
                    end = 0
                start = source.reals.data + row * source.reals.row + column * source.reals.column
                list_addresses(table, start, step, columns.outputs)
                for j in range(first):
                    table[j] = padding
                for j in range(end, columns.outputs):
                    table[j] = padding
                table += columns.outputs


cdef void list_zones(const Product* product, Py_ssize_t* ends) noexcept nogil:
    """Cut the pixels into zones: runs whose taps fall on padding alike.

    A strip skips a tap only if that is padding for all of its pixels, so strips stay in a zone.
    """
    cdef Py_ssize_t pixel, tap, start = 0
    cdef char** table
    for pixel in range(1, product.pixels):
        for tap in range(product.taps):
            table = product.x.table + tap * product.pixels + pixel
            if (table[0] == product.padding) != ((table - 1)[0] == product.padding):
                if pixel - start >= SHORTEST_ZONE:
                    ends[0], start = pixel, pixel
                    ends += 1
                break
    ends[0] = product.pixels


cdef inline Py_ssize_t list_run(
    Py_ssize_t* offsets, Py_ssize_t start, Py_ssize_t count, Py_ssize_t step
) noexcept nogil:
    """List the offsets of `count` inputs, and return how many steps of a sum they make.

    Dot products take a lane of them at a step, or an octet. The last step may run past the end,
    under zero weights.
    """
    cdef Py_ssize_t i, inputs = 8 if OCTETS else PRODUCTS_PER_LANE
    count, step = steps_to(count, inputs), step * inputs
    for i in range(count):
        offsets[i] = start + i * step
    return count


cdef inline Runs runs_of_patch(const Job* job, const Source* source) noexcept nogil:
    """Dot products go on from one tap to the next, where no other inputs lie between them."""
    cdef bint one_group = job.tile_channels <= job.multiplier
    if PRODUCTS_PER_LANE > 1 and source.columns.tap_step == 1 and one_group:
        return Runs(job.rows.kernel, job.columns.kernel * job.depth)
    return Runs(job.rows.kernel * job.columns.kernel, job.depth)


cdef Py_ssize_t list_patch(
    const Job* job, const Source* source, Py_ssize_t* offsets, Py_ssize_t inputs_per_step
) noexcept nogil:
    """The columns of the im2col matrix, as offsets into padded input: it need not be written."""
    cdef Tensor x = source.reals
    cdef Runs runs = runs_of_patch(job, source)
    cdef Py_ssize_t ky, kx, count = 0
    for ky in range(job.rows.kernel):
        for kx in range(runs.count // job.rows.kernel):
            count += list_run(
                offsets + count,
                ky * source.rows.tap_step * x.row + kx * source.columns.tap_step * x.column,
                runs.length // inputs_per_step,
                inputs_per_step * x.channel,
            )
    return count


cdef inline void load_factors(const Tile* tile, Source* source) noexcept nogil:
    """Load channels last, as the register tile multiplies them."""
    if WIDENS:
        load_widened(tile, source)
    else:
        load_operands(tile, source, source.channels.count)


cdef inline void load_patches(const Tile* tile, Source* source) noexcept nogil:
    """Load the input with its padding. Offsets reach any layout, so a few planes stay planes."""
    cdef char* loaded = tile.scratch + tile.job.buffers.loaded
    cdef bint single_inputs = not BYTE_OPERANDS and tile.job.matrix.lanes_per_output == 1
    include_padding(&source.rows)
    include_padding(&source.columns)
    if single_inputs and tile.x.column == item_size(tile.x.kind) and tile.job.depth <= LANES:
        load(tile, source, planar(loaded, source.rows.extent, source.columns.extent))
    else:
        load_factors(tile, source)


cdef void multiply_groups(const Tile* tile, Product product) noexcept nogil:
    """Multiply by each panel of the tile, which holds whole groups or whole panels of one."""
    cdef const Job* job = tile.job
    cdef Py_ssize_t width = min(tile.channels.count, job.multiplier)
    cdef Py_ssize_t lanes = width * job.matrix.lanes_per_output  # if shared, they fit one panel
    cdef Py_ssize_t group = tile.channels.start // job.multiplier
    cdef Py_ssize_t vector = (tile.channels.start - group * job.multiplier) // LANES
    cdef Py_ssize_t channel, start, y = product.y.base, size = item_size(product.y_kind)
    cdef const char* slopes = product.slopes
    vector += group * steps_to(job.multiplier * job.matrix.lanes_per_output, LANES)
    product.weights = tile.weights + vector * job.weights_block
    product.lanes = width if lanes > width else min(width, LANES)
    for group in range(tile.channels.count // width):
        channel = 0
        while channel < lanes:
            start = (group * width + take_panel(&product, channel, lanes)) * size
            product.y.base, product.slopes = y + start, slopes + start
            multiply(&product)
            product.weights += product.vectors * job.weights_block
            channel += product.vectors * LANES
        product.x.base += job.depth * FACTOR_BYTES
        if QUADS and product.excess != NULL:
            product.excess += product.pixels


cdef inline bint goes_by_rows(const Tile* tile, const Product* product) noexcept nogil:
    """Whether gaps between rows, as in a transposed layer, keep thin outputs from being packed.

    Wide outputs gain nothing from going row by row.
    """
    return (
        not INTEGER_SUMS
        and tile.job.matrix.lanes_per_output > 1
        and tile.job.matrix.short_sums
        and product.x.table == NULL
        and product.y.table != NULL
        and tile.columns.count >= LONG_ROW
    )


cdef void multiply_rows(const Tile* tile, Product product, const Tensor* result) noexcept nogil:
    cdef Py_ssize_t row
    product.pixels = tile.columns.count
    for row in range(tile.rows.count):
        product.y = evenly_spaced(result.data + row * result.row, result.column)
        multiply_groups(tile, product)
        product.x.base += product.pixels * product.x.step


cdef void find_operands(const Tile* tile, Product* product, char** table) noexcept nogil:
    """Load what has to be loaded, and work out where each pixel's inputs are."""
    cdef const Job* job = tile.job
    cdef Source source = source_of(tile)
    cdef char* padding = tile.scratch + job.buffers.arranged
    cdef Py_ssize_t* offsets = <Py_ssize_t*>(tile.scratch + job.buffers.products)
    cdef Py_ssize_t term, lanes = job.matrix.lanes_per_output
    cdef Runs runs = runs_of_patch(job, &source) if job.algorithm == IM2COL else Runs(1, job.depth)
    product.taps, product.offsets, product.zone_ends, product.padding = 1, offsets, NULL, NULL
    product.excess = NULL
    if job.algorithm == IM2COL:
        load_patches(tile, &source)
        product.steps = list_patch(job, &source, offsets, lanes)
    else:
        if (QUADS and input_flip(tile)) or not reads_in_place(tile, &source, real_kind()):
            load_factors(tile, &source)
        product.taps = job.rows.kernel * job.columns.kernel
        product.steps = list_run(offsets, 0, job.depth // lanes, lanes * FACTOR_BYTES)
    for term in range(1, job.matrix.terms):  # each term of the weights reads the same inputs
        memcpy(offsets + term * product.steps, offsets, product.steps * sizeof(Py_ssize_t))
    product.steps *= job.matrix.terms

    if product.taps == 1 and not reads_padding(&source):
        product.x = patches_of(tile, &source, table)
    else:
        memset(padding, QUADS * padding_byte(tile), source.channels.count * source.reals.channel)
        address_inputs(job, &source, <const char**>table, padding)
        product.x, product.padding = Pixels(table, 0, 0), padding
        if (
            not QUADS
            and source.columns.tap_step >= SHORTEST_ZONE
            and job.depth >= ZONE_DEPTH * LANES
        ):
            product.zone_ends = offsets + product.steps
            list_zones(product, offsets + product.steps)
    if QUADS and job.matrix.weights_shift:
        product.excess = <int32_t*>(offsets + product.steps)
        list_excess(product, runs, source.channels.count // job.depth, <int32_t*>product.excess)


cdef inline const Shortcut* fit_shortcut(
    const Tile* tile, const Tensor* result, Product* product
) noexcept nogil:
    """Find the operands of the tile's shortcut. Returns NULL if strips cannot read them."""
    cdef const Shortcut* shortcut = shortcut_of(tile, True)
    cdef Tensor per_channel = Tensor(NULL, 0, 0, REAL_BYTES, real_kind(), False)
    cdef const char* addend
    if adds(shortcut):
        addend = operand_like(tile, shortcut.adds, result)
        if addend == NULL:
            return NULL
        product.to_addend = addend - result.data
    if has_slopes(shortcut):
        product.slopes = operand_like(tile, shortcut.slopes, &per_channel)
        if product.slopes == NULL or tile.job.matrix.lanes_per_output > 1:
            return NULL
    return shortcut


cdef void dense_tile(const Tile* tile) noexcept nogil:
    cdef const Job* job = tile.job
    cdef Tensor result = result_of(tile, True)
    # The product stays in scratch, for the next tile to use if it has the same input.
    cdef Product* product = <Product*>(tile.scratch + job.buffers.table)
    cdef char** table = <char**>(product + 1)
    product.job, product.bare, product.y_kind = job, False, result.kind
    product.pixels, product.far = tile.rows.count * tile.columns.count, tile.far
    product.y = pixels_of(tile, result.data, result.row, result.column, table)
    product.shortcut = fit_shortcut(tile, &result, product)
    if not tile.same_input:
        find_operands(tile, product, table + product.pixels + ADDRESSES)
    if goes_by_rows(tile, product):
        multiply_rows(tile, product[0], &result)
    else:
        multiply_groups(tile, product[0])
    store(tile, result, product.shortcut)
