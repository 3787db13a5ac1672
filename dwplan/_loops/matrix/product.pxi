# The register tile of matrix products: a strip of a few pixels by a panel of a few vectors of
# output channels. Each step of the sum loads one weight vector for each vector of the panel,
# broadcasts one input of each pixel, and multiplies every pair.
#
# A layer with too few outputs to fill its vectors gives each output two or four lanes. A step then
# takes that many adjacent input channels, and a horizontal sum adds the lanes up at the end.

cdef enum:
    WIDEST_PANEL = 4  # vectors
    MANY_SUMS = 20  # `short_sums` applies to register tiles with at least this many sums

cdef enum:  # pixels in a strip, by the vectors in its panel
    STRIP_BY_1 = 10
    STRIP_BY_2 = 10
    STRIP_BY_2_16 = 6  # with 16 registers
    STRIP_BY_2_QUADS = 4  # with 16 registers and quads
    STRIP_BY_3 = 8
    STRIP_BY_4 = 6
    MOST_PIXELS = 10  # in any of them. multiply_strips allows up to 15


cdef struct Panel:  # constants, for which the compiler makes a copy of the loop
    int vectors
    int lanes_per_output


cdef struct Pixels:  # where each pixel of a tile is in memory
    char** table  # [tap][pixel], or NULL where pixel i is at address i * step
    Py_ssize_t step
    Py_ssize_t base  # added to every address


cdef struct Product:  # y = x · weights, for all the pixels of a tile and one panel
    const Job* job
    Py_ssize_t pixels
    Py_ssize_t taps  # addresses that x has for each pixel
    Pixels x
    const char* padding  # the address that stands for padding in x's table
    const Py_ssize_t* zone_ends  # pixels that no strip runs past (see list_zones), or NULL
    const Py_ssize_t* offsets  # bytes from a tap's address to the input of each step
    Py_ssize_t steps  # of the sum, for each tap
    Pixels y
    Kind y_kind
    const Shortcut* shortcut  # or NULL
    Py_ssize_t to_addend  # bytes from each output to what the shortcut adds to it, if it does
    const char* weights  # the bias, any requantization scales, and then [tap][step][vector]
    bint bare  # only the products are summed: there is no bias, scale or clamp
    bint far  # inputs and outputs are worth prefetching
    Py_ssize_t vectors  # in this panel
    Py_ssize_t last_vector  # the lane where it starts, since it may overlap the one before
    Py_ssize_t lanes  # outputs to store from a lone vector


cdef inline Pixels evenly_spaced(const char* first, Py_ssize_t step) noexcept nogil:
    return Pixels(NULL, step, <Py_ssize_t>first)


cdef inline void store_panel_as(
    Kind kind,
    bint adding,
    Py_ssize_t lanes,
    Panel panel,
    int pixels,
    vec sums[][MOST_PIXELS],
    const Product* product,
    Py_ssize_t first,
    Py_ssize_t count,
) noexcept nogil:
    cdef Pixels pixel = product.y
    cdef Py_ssize_t start, last = product.last_vector, to_addend = product.to_addend
    cdef vec value, floor = vsplat(product.shortcut.floor if adding else 0)
    cdef int i, v, vectors = panel.vectors, zero = product.job.output_zero
    cdef char* y = <char*>pixel.base + first * pixel.step
    for i in range(pixels):
        if likely(i < count):
            if unlikely(pixel.table != NULL):
                y = pixel.table[first + i] + pixel.base
            for v in range(vectors):
                start = last if v == vectors - 1 and vectors > 1 else v * LANES
                start = start // panel.lanes_per_output * item_size(kind)
                value = sums[v][i]
                if adding:
                    value = added(value, load_lanes(kind, y + start + to_addend, lanes, 0), floor)
                store_lanes(kind, y + start, value, lanes, zero)
            y = advance(y, pixel.step)


cdef inline void store_panel(
    Py_ssize_t lanes,
    Panel panel,
    int pixels,
    vec sums[][MOST_PIXELS],
    const Product* product,
    Py_ssize_t first,
    Py_ssize_t count,
) noexcept nogil:
    if INTEGER_SUMS and likely(product.y_kind != INT32):
        store_panel_as(UINT8, False, lanes, panel, pixels, sums, product, first, count)
    elif stores_half() and unlikely(product.y_kind == FLOAT16):
        store_panel_as(FLOAT16, False, lanes, panel, pixels, sums, product, first, count)
    elif adds(product.shortcut):
        store_panel_as(real_kind(), True, lanes, panel, pixels, sums, product, first, count)
    else:
        store_panel_as(real_kind(), False, lanes, panel, pixels, sums, product, first, count)


cdef inline void prefetch_next_outputs(
    int pixels, int vectors, const Product* product, Py_ssize_t first
) noexcept nogil:
    """Fetch the next strip's outputs: stores that miss every cache would hold up the sums."""
    cdef const char* y = <char*>product.y.base + (first + pixels) * product.y.step
    cdef int _, v
    for _ in range(pixels):
        for v in range(vectors):
            if v * VECTOR_BYTES % CACHE_LINE == 0:
                prefetch_far(y + v * LANES * item_size(product.y_kind))
        y = advance(y, product.y.step)


cdef inline void prefetch_addends(
    Panel panel, int pixels, const Product* product, Py_ssize_t first
) noexcept nogil:
    """Fetch what this strip adds, so that it arrives behind the multiply-adds."""
    cdef Py_ssize_t k, step = product.y.step
    cdef const char* addend = <char*>product.y.base + product.to_addend + first * step
    cdef int _
    for _ in range(pixels):
        for k from 0 <= k < panel.vectors * VECTOR_BYTES // panel.lanes_per_output by CACHE_LINE:
            prefetch(addend + k)
        addend = advance(addend, step)


cdef inline bint find_inputs(
    int pixels, const char** inputs, const Product* product, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    """Fill in the address of each pixel's input, and return False if all are zero padding.

    A strip of only `count` pixels repeats its last one. `count` must be at least pixels // 3,
    which saves testing the first third.
    """
    cdef Pixels pixel = product.x
    cdef bint any_input = INTEGER_SUMS  # 8-bit padding holds the zero point, which has to be summed
    cdef int i
    if pixel.table == NULL:
        inputs[0] = <char*>pixel.base + first * pixel.step
        for i in range(1, pixels):
            inputs[i] = inputs[i - 1] + (pixel.step if i < pixels // 3 or i < count else 0)
        return True
    for i in range(pixels):
        inputs[i] = pixel.table[first + (i if i < pixels // 3 else min(i, count - 1))]
        any_input |= inputs[i] != product.padding
        inputs[i] += pixel.base
    return any_input


cdef inline const char* add_products(
    Panel panel,
    int pixels,
    bint prefetching,
    vec sums[][MOST_PIXELS],
    const char** inputs,
    const char* w,
    const Product* product,
) noexcept nogil:
    """Add the products of one tap to the sums, and return the weights of the next tap."""
    cdef vec weights[WIDEST_PANEL]
    cdef vec value
    cdef const Py_ssize_t* offset = product.offsets
    cdef const Py_ssize_t* end = offset + product.steps
    cdef Py_ssize_t step = panel.lanes_per_output * REAL_BYTES
    # The inputs of the next strip usually follow those of this one.
    cdef const char* next_strip = inputs[pixels - 1] + product.steps * step
    cdef int i, v, vectors = panel.vectors
    while offset < end:
        for v in range(vectors):
            weights[v] = vkeep(vload(w + v * VECTOR_BYTES))
        w += vectors * VECTOR_BYTES
        if prefetching:
            prefetch_far(next_strip)
            next_strip += pixels * step
        for i in range(pixels):
            if panel.lanes_per_output == 1:
                value = vbroadcast(inputs[i] + offset[0])
            else:
                value = vbroadcast_run(inputs[i] + offset[0], panel.lanes_per_output)
            for v in range(vectors):
                sums[v][i] = multiply_add(value, weights[v], sums[v][i])
        offset += 1
    return w


cdef inline vec horizontal_sum(int lanes_per_output, vec sums) noexcept nogil:
    """The total of each output's lanes, in the first lanes."""
    sums = vadd(sums, vpermute(sums, ixor(lane_numbers(), isplat(1))))
    if lanes_per_output == 4:
        sums = vadd(sums, vpermute(sums, ixor(lane_numbers(), isplat(2))))
    return vpermute(sums, imul(lane_numbers(), isplat(lanes_per_output)))


cdef inline void multiply_strip(
    Panel panel, int pixels, const Product* product, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    cdef vec sums[WIDEST_PANEL][MOST_PIXELS]
    cdef vec parts[1][MOST_PIXELS]
    cdef const char* inputs[MOST_PIXELS]
    cdef vec value
    cdef const char* w = product.weights
    cdef Py_ssize_t tap
    cdef int i, v, vectors = panel.vectors
    for v in range(vectors):
        value = vsplat(0) if product.bare else vload(w + v * VECTOR_BYTES)
        for i in range(pixels):
            sums[v][i] = value
    if not product.bare:
        w += (1 + product.job.scaled) * vectors * VECTOR_BYTES

    if unlikely(product.far) and product.y.table == NULL:
        prefetch_next_outputs(pixels, vectors, product, first)
    if adds(product.shortcut) and product.y.table == NULL:
        prefetch_addends(panel, pixels, product, first)
    for tap in range(product.taps):
        if not find_inputs(pixels, inputs, product, first + tap * product.pixels, count):
            w += product.steps * vectors * VECTOR_BYTES
            continue
        # A panel of one vector already has a load for each multiply-add, and cannot prefetch too.
        if vectors > 1 and unlikely(product.far):
            w = add_products(panel, pixels, True, sums, inputs, w, product)
        else:
            w = add_products(panel, pixels, False, sums, inputs, w, product)

    if not product.bare:
        for v in range(vectors):
            for i in range(pixels if panel.lanes_per_output > 1 else 0):
                sums[v][i] = horizontal_sum(panel.lanes_per_output, sums[v][i])
            scale_and_clamp(
                product.job, sums[v], pixels, product.weights + (vectors + v) * VECTOR_BYTES
            )
            activate(product.shortcut, sums[v], pixels)
    if vectors > 1 or (panel.lanes_per_output == 1 and likely(product.lanes == LANES)):
        store_panel(LANES // panel.lanes_per_output, panel, pixels, sums, product, first, count)
    else:
        # Partial stores get a copy, or else GCC keeps the sums on the stack for the whole loop.
        for i in range(pixels):
            parts[0][i] = vkeep(sums[0][i])
        store_panel(min(product.lanes, LANES - 1), panel, pixels, parts, product, first, count)


cdef inline void multiply_strips(Panel panel, int pixels, const Product* product) noexcept nogil:
    """Cover each zone with whole strips, and its rest with strips of two thirds or a third.

    Each gets the third of its pixels that find_inputs needs. A small strip may get only one, so it
    can have at most 5, and a whole strip at most 15.
    """
    cdef const Py_ssize_t* end = product.zone_ends if product.zone_ends != NULL else &product.pixels
    cdef Py_ssize_t count, first = 0
    cdef int medium = (2 * pixels + 2) // 3, small = (pixels + 2) // 3
    cdef bint two_medium
    cdef bint shortened = pixels * panel.vectors >= MANY_SUMS and product.job.matrix.short_sums
    while first < product.pixels:
        if first == end[0]:
            end += 1
        count = end[0] - first
        # Two medium strips waste less than a whole one whose rest is too long for a small one.
        two_medium = pixels + small < count <= 2 * medium
        if count >= pixels and not (shortened or two_medium):
            count = pixels
            multiply_strip(panel, pixels, product, first, pixels)
        elif count > small:
            count = min(count, medium)
            multiply_strip(panel, medium, product, first, count)
        else:
            multiply_strip(panel, small, product, first, count)
        first += count


# The register tiles. Those of one panel width have one strip length, as panels.py assumes.

cdef void multiply_4(const Product* product) noexcept nogil:
    multiply_strips(Panel(4, 1), STRIP_BY_4, product)


cdef void multiply_3(const Product* product) noexcept nogil:
    multiply_strips(Panel(3, 1), STRIP_BY_3, product)


cdef void multiply_2(const Product* product) noexcept nogil:
    cdef int pixels = STRIP_BY_2_QUADS if QUADS else STRIP_BY_2_16
    multiply_strips(Panel(2, 1), STRIP_BY_2 if REGISTERS == 32 else pixels, product)


cdef void multiply_1(const Product* product) noexcept nogil:
    multiply_strips(Panel(1, 1), STRIP_BY_1, product)


cdef void multiply_sharing_lanes(const Product* product) noexcept nogil:
    if REGISTERS == 32 and product.vectors == 3:
        multiply_strips(Panel(3, 2), STRIP_BY_3, product)
    elif product.job.matrix.lanes_per_output == 2:
        multiply_strips(Panel(1, 2), STRIP_BY_1, product)
    else:
        multiply_strips(Panel(1, 4), STRIP_BY_1, product)


cdef inline void multiply(const Product* product) noexcept nogil:
    if BROADCASTS_RUNS and not INTEGER_SUMS and product.job.matrix.lanes_per_output > 1:
        multiply_sharing_lanes(product)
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
    """Size the panel that follows the first `channel` of `channels`, and return its first lane."""
    cdef Py_ssize_t start = vector_start(channel, channels)
    product.vectors = min(product.job.matrix.panel, steps_to(channels - channel, LANES))
    product.last_vector = vector_start(channel + (product.vectors - 1) * LANES, channels) - start
    return start
