# The register tile of matrix products: a few pixels by a panel of output channel vectors.
# Pixels are evenly spaced, or come as a table of addresses that gathers and skips padding.
#
# Outputs that would leave lanes idle are folded: each takes two or four lanes, which sum that many
# neighbouring inputs at once and are added up at the end.

cdef enum:
    MOST_PIXELS = 10
    WIDEST_PANEL = 4
    SHALLOW = 32  # steps in a sum


cdef struct Panel:  # constants, for which the compiler makes a copy of the loop
    int vectors
    int fold


cdef struct Pixels:
    char** table  # [tap][pixel], or NULL where pixel i is at address i * step
    Py_ssize_t step
    Py_ssize_t base  # added to every address


cdef struct Product:
    const Job* job
    Py_ssize_t pixels
    Py_ssize_t taps
    Pixels x
    const char* padding  # the address that stands for padding in a table
    const Py_ssize_t* zones  # if not NULL, where each run of pixels ends that blocks stay within
    const Py_ssize_t* offsets  # from a pixel's address to each of the reals that a tap reads
    Py_ssize_t depth  # how many those are
    Pixels y
    Kind y_kind
    # A panel's weights are its bias and requant_scales, unless `raw`, and then [tap][depth][vector].
    const char* weights
    bint raw
    bint far  # inputs and outputs are worth prefetching
    Py_ssize_t vectors
    Py_ssize_t last_vector  # where it starts, since it may overlap the one before
    Py_ssize_t lanes  # the outputs in a vector


cdef inline Pixels evenly_spaced(const char* first, Py_ssize_t step) noexcept nogil:
    return Pixels(NULL, step, <Py_ssize_t>first)


cdef inline void store_block(
    Kind kind,
    Py_ssize_t lanes,
    Panel panel,
    int pixels,
    vec sums[][MOST_PIXELS],
    const Product* product,
    Py_ssize_t first,
    Py_ssize_t count,
) noexcept nogil:
    cdef Pixels pixel = product.y
    cdef Py_ssize_t start, last = product.last_vector
    cdef int i, v, vectors = panel.vectors, zero = product.job.output_zero
    cdef char* y = <char*>pixel.base + first * pixel.step
    for i in range(pixels):
        if likely(i < count):
            if unlikely(pixel.table != NULL):
                y = pixel.table[first + i] + pixel.base
            for v in range(vectors):
                start = last if v == vectors - 1 and vectors > 1 else v * LANES
                start = start // panel.fold * item_size(kind)
                store_lanes(kind, y + start, sums[v][i], lanes, zero)
            y = advance(y, pixel.step)


cdef inline void store_any_block(
    Py_ssize_t lanes,
    Panel panel,
    int pixels,
    vec sums[][MOST_PIXELS],
    const Product* product,
    Py_ssize_t first,
    Py_ssize_t count,
) noexcept nogil:
    if INTEGER_SUMS and likely(product.y_kind != INT32):
        store_block(UINT8, lanes, panel, pixels, sums, product, first, count)
    elif stores_half() and unlikely(product.y_kind == FLOAT16):
        store_block(FLOAT16, lanes, panel, pixels, sums, product, first, count)
    else:
        store_block(real_kind(), lanes, panel, pixels, sums, product, first, count)


cdef inline void prefetch_block(
    int pixels, int vectors, const Product* product, Py_ssize_t first
) noexcept nogil:
    """Stores that miss every cache would hold up the sums of the next block."""
    cdef const char* y = <char*>product.y.base + (first + pixels) * product.y.step
    cdef int _, v
    for _ in range(pixels):
        for v in range(vectors):
            if v * VECTOR_BYTES % CACHE_LINE == 0:
                prefetch_far(y + v * LANES * item_size(product.y_kind))
        y = advance(y, product.y.step)


cdef inline bint find_rows(
    int pixels, const char** rows, const Product* product, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    """The addresses of a block's pixels, and whether any has to be read.

    A block of fewer than `pixels` repeats its last one.
    """
    cdef Pixels pixel = product.x
    cdef bint any_input = INTEGER_SUMS  # there, padding is the zero point and not zero
    cdef int i
    if pixel.table == NULL:
        rows[0] = <char*>pixel.base + first * pixel.step
        for i in range(1, pixels):
            rows[i] = rows[i - 1] + (pixel.step if i < pixels // 3 or i < count else 0)
        return True
    for i in range(pixels):
        rows[i] = pixel.table[first + (i if i < pixels // 3 else min(i, count - 1))]
        any_input |= rows[i] != product.padding
        rows[i] += pixel.base
    return any_input


cdef inline const char* add_products(
    Panel panel,
    int pixels,
    bint prefetching,
    vec sums[][MOST_PIXELS],
    const char** rows,
    const char* w,
    const Product* product,
) noexcept nogil:
    """Those of one tap. Returns the weights of the next."""
    cdef vec weights[WIDEST_PANEL]
    cdef vec value
    cdef const Py_ssize_t* offset = product.offsets
    cdef const Py_ssize_t* end = offset + product.depth
    cdef Py_ssize_t step = panel.fold * REAL_BYTES
    cdef const char* next_block = rows[pixels - 1] + product.depth * step  # most likely
    cdef int i, v, vectors = panel.vectors
    while offset < end:
        for v in range(vectors):
            weights[v] = vkeep(vload(w + v * VECTOR_BYTES))
        w += vectors * VECTOR_BYTES
        if prefetching:
            prefetch_far(next_block)
            next_block += pixels * step
        for i in range(pixels):
            if panel.fold == 1:
                value = vbroadcast(rows[i] + offset[0])
            else:
                value = vbroadcast_run(rows[i] + offset[0], panel.fold)
            for v in range(vectors):
                sums[v][i] = multiply_add(value, weights[v], sums[v][i])
        offset += 1
    return w


cdef inline vec unfolded(int fold, vec sums) noexcept nogil:
    """The total of each output's lanes, in the first lanes."""
    sums = vadd(sums, vpermute(sums, ixor(lane_numbers(), isplat(1))))
    if fold == 4:
        sums = vadd(sums, vpermute(sums, ixor(lane_numbers(), isplat(2))))
    return vpermute(sums, imul(lane_numbers(), isplat(fold)))


cdef inline void multiply_block(
    Panel panel, int pixels, const Product* product, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    cdef vec sums[WIDEST_PANEL][MOST_PIXELS]
    cdef vec parts[1][MOST_PIXELS]
    cdef const char* rows[MOST_PIXELS]
    cdef vec value
    cdef const char* w = product.weights
    cdef Py_ssize_t tap
    cdef int i, v, vectors = panel.vectors
    for v in range(vectors):
        value = vsplat(0) if product.raw else vload(w + v * VECTOR_BYTES)
        for i in range(pixels):
            sums[v][i] = value
    if not product.raw:
        w += (1 + product.job.scaled) * vectors * VECTOR_BYTES

    if unlikely(product.far) and product.y.table == NULL:
        prefetch_block(pixels, vectors, product, first)
    for tap in range(product.taps):
        if not find_rows(pixels, rows, product, first + tap * product.pixels, count):
            w += product.depth * vectors * VECTOR_BYTES
            continue
        if vectors > 1 and unlikely(product.far):  # a lone vector has no time for another load
            w = add_products(panel, pixels, True, sums, rows, w, product)
        else:
            w = add_products(panel, pixels, False, sums, rows, w, product)

    if not product.raw:
        for v in range(vectors):
            for i in range(pixels if panel.fold > 1 else 0):
                sums[v][i] = unfolded(panel.fold, sums[v][i])
            scale_and_clamp(
                product.job, sums[v], pixels, product.weights + (vectors + v) * VECTOR_BYTES
            )
    if vectors > 1 or (panel.fold == 1 and likely(product.lanes == LANES)):
        store_any_block(LANES // panel.fold, panel, pixels, sums, product, first, count)
    else:
        # GCC fears that a partial store could touch the sums, and would keep them on the stack.
        for i in range(pixels):
            parts[0][i] = vkeep(sums[0][i])
        store_any_block(min(product.lanes, LANES - 1), panel, pixels, parts, product, first, count)


cdef inline void multiply_blocks(Panel panel, int pixels, const Product* product) noexcept nogil:
    """Whole blocks, and then the smaller ones that cover the rest with the least waste."""
    cdef const Py_ssize_t* end = product.zones if product.zones != NULL else &product.pixels
    cdef Py_ssize_t count, first = 0
    cdef int medium = (2 * pixels + 2) // 3, small = (pixels + 2) // 3
    # After short sums, fewer stores at a time can hide behind the next block's multiply-adds.
    cdef bint shallow = pixels * panel.vectors >= 20 and product.taps * product.depth <= SHALLOW
    while first < product.pixels:
        if first == end[0]:
            end += 1
        count = end[0] - first
        if count >= pixels and not (shallow or pixels + small < count <= 2 * medium):
            count = pixels
            multiply_block(panel, pixels, product, first, pixels)
        elif count > small:
            count = min(count, medium)
            multiply_block(panel, medium, product, first, count)
        else:
            multiply_block(panel, small, product, first, count)
        first += count


cdef void multiply_4(const Product* product) noexcept nogil:
    multiply_blocks(Panel(4, 1), 6, product)


cdef void multiply_3(const Product* product) noexcept nogil:
    multiply_blocks(Panel(3, 1), 8, product)


cdef void multiply_2(const Product* product) noexcept nogil:
    multiply_blocks(Panel(2, 1), 10 if REGISTERS == 32 else 4 if QUADS else 6, product)


cdef void multiply_1(const Product* product) noexcept nogil:
    multiply_blocks(Panel(1, 1), 10, product)


cdef void multiply_folded(const Product* product) noexcept nogil:
    if REGISTERS == 32 and product.vectors == 3:
        multiply_blocks(Panel(3, 2), 8, product)
    elif product.job.matrix.fold == 2:
        multiply_blocks(Panel(1, 2), 10, product)
    else:
        multiply_blocks(Panel(1, 4), 10, product)


cdef inline void multiply(const Product* product) noexcept nogil:
    if BROADCASTS_RUNS and not INTEGER_SUMS and product.job.matrix.fold > 1:
        multiply_folded(product)
    elif REGISTERS == 32 and product.vectors == 4:
        multiply_4(product)
    elif REGISTERS == 32 and product.vectors == 3:
        multiply_3(product)
    elif product.vectors == 2:
        multiply_2(product)
    else:
        multiply_1(product)


cdef inline Py_ssize_t take_panel(
    Product* product, Py_ssize_t channel, Py_ssize_t channels
) noexcept nogil:
    """Aim at the panel for lane `channel`, of a line of so many, and return where it starts."""
    cdef Py_ssize_t start = vector_start(channel, channels)
    product.vectors = min(product.job.matrix.panel, steps_to(channels - channel, LANES))
    product.last_vector = vector_start(channel + (product.vectors - 1) * LANES, channels) - start
    return start
