# The register tile of matrix products: a strip of a few pixels by a panel of a few vectors of
# output channels. Each step of the sum loads one weight vector for each vector of the panel,
# broadcasts one input of each pixel, and multiplies every pair.
#
# A thin layer gives each output two or four lanes. A step then takes that many adjacent input
# channels, and adjacent lanes are added up at the end. That fills idle lanes, and it turns a panel
# of one vector, which needs a load for each multiply-add, into a wider one. Where inputs do
# not come in twos, an output's two lanes can be a pair of pixels instead: see pairs.pxi.

cdef enum:
    WIDEST_PANEL = 4  # vectors
    MOST_PIXELS = 10  # in a strip. multiply_strips allows up to 15


cdef struct Panel:  # constants, for which the compiler makes a copy of the loop
    int vectors
    int lanes_per_output
    bint paired  # an output's two lanes are two pixels, and not two parts of one sum
    bint packed  # outputs share lanes and lie end to end, so a stored vector can span pixels


cdef enum Ending:  # the stages of a shortcut that read operands, as each output is stored
    NO_OPERANDS
    ADDEND
    SLOPES  # after any addend


cdef struct Pixels:  # where each pixel of a tile is in memory
    char** table  # [tap][pixel], or NULL where pixel i is at address i * step
    Py_ssize_t step
    Py_ssize_t base  # added to every address


cdef struct Product:  # y = x · weights, for all the pixels of a tile and one panel
    const Job* job
    Py_ssize_t pixels
    Py_ssize_t taps  # addresses that x has for each pixel
    Pixels x
    const char* padding  # the address that stands for padding in x's table, or NULL if none does
    const Py_ssize_t* zone_ends  # pixels that no strip runs past (see list_zones), or NULL
    const Py_ssize_t* offsets  # bytes from a tap's address to the input of each step
    Py_ssize_t steps  # of the sum, for each tap
    Pixels y
    Py_ssize_t partner  # bytes in y from the first pixel of a pair to the second
    Kind y_kind
    const Shortcut* shortcut  # or NULL
    Py_ssize_t to_addend  # bytes from each output to what the shortcut adds to it, if it does
    const char* slopes  # of the panel's channels, if the shortcut has them
    const char* weights  # the bias, any requantization scales, and then [tap][step][vector]
    const int32_t* excess  # of each pixel's sums (see input_sums.pxi), or NULL
    bint bare  # only the products are summed: there is no bias, scale or clamp
    bint far  # inputs and outputs are worth prefetching
    Py_ssize_t vectors  # in this panel
    Py_ssize_t last_vector  # the lane where it starts, since it may overlap the one before
    Py_ssize_t lanes  # outputs to store from a lone vector, or from a panel that shares lanes


cdef inline Pixels evenly_spaced(const char* first, Py_ssize_t step) noexcept nogil:
    return Pixels(NULL, step, <Py_ssize_t>first)


cdef inline Py_ssize_t panel_bytes(Panel panel) noexcept nogil:
    """Of one pixel's outputs, as reals."""
    return panel.vectors * VECTOR_BYTES // panel.lanes_per_output


cdef inline bint stores_scaled(const Product* product) noexcept nogil:
    """Whether integer sums are requantized in registers, and stored as bytes."""
    return INTEGER_SUMS and product.y_kind != INT32


cdef inline void store_panel_as(
    Kind kind,
    Ending ending,
    Py_ssize_t lanes,
    Panel panel,
    int pixels,
    vec sums[][MOST_PIXELS],
    const Product* product,
    Py_ssize_t first,
    Py_ssize_t count,
) noexcept nogil:
    """Store `count` pixels. Of the last vector of each, only so many `lanes` are outputs."""
    cdef Pixels pixel = product.y
    cdef Py_ssize_t start, stored, last = product.last_vector, to_addend = product.to_addend
    cdef vec value, floor = vsplat(product.shortcut.floor if ending == ADDEND else 0)
    cdef const char* slopes = product.slopes
    cdef bint adding = ending == SLOPES and adds(product.shortcut)
    cdef int i, v, vectors = panel.vectors
    cdef char* y = <char*>pixel.base + first * pixel.step
    for i in range(pixels):
        if likely(i < count):
            if unlikely(pixel.table != NULL):
                y = pixel.table[first + i] + pixel.base
            for v in range(vectors):
                start = v * LANES
                if v == vectors - 1 and vectors > 1 and panel.lanes_per_output == 1:
                    start = last
                start *= item_size(kind)
                value, stored = sums[v][i], lanes if v == vectors - 1 else LANES
                if ending == ADDEND:
                    value = added(value, load_lanes(kind, y + start + to_addend, stored, 0), floor)
                elif ending == SLOPES:
                    if likely(adding):
                        value = vadd(value, load_lanes(kind, y + start + to_addend, stored, 0))
                    value = prelu(value, load_lanes(kind, slopes + start, stored, 0))
                store_lanes(kind, y + start, value, stored, 0)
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
    if stores_half() and unlikely(product.y_kind == FLOAT16):
        store_panel_as(FLOAT16, NO_OPERANDS, lanes, panel, pixels, sums, product, first, count)
    elif panel.lanes_per_output == 1 and has_slopes(product.shortcut):
        store_panel_as(real_kind(), SLOPES, lanes, panel, pixels, sums, product, first, count)
    elif adds(product.shortcut):
        store_panel_as(real_kind(), ADDEND, lanes, panel, pixels, sums, product, first, count)
    else:
        store_panel_as(real_kind(), NO_OPERANDS, lanes, panel, pixels, sums, product, first, count)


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
        for k from 0 <= k < panel_bytes(panel) by CACHE_LINE:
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
    # The padding of quads holds the zero point, which has to be summed.
    cdef bint any_input = QUADS or product.padding == NULL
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


cdef inline void add_adjacent_lanes(vec* sums, int count) noexcept nogil:
    """Add each even lane of `count` vectors to the next, and close up into half as many."""
    cdef int i
    for i in range((count + 1) // 2):
        sums[i] = vadd_adjacent(sums[2 * i], sums[min(2 * i + 1, count - 1)])


cdef inline void total_shared_lanes(Panel panel, vec* sums, int count) noexcept nogil:
    """Leave the total of each output's lanes in the first of `count` vectors, in order."""
    add_adjacent_lanes(sums, count)
    if panel.lanes_per_output == 4:
        add_adjacent_lanes(sums, (count + 1) // 2)


cdef inline void store_packed(
    Panel panel, int pixels, vec sums[][MOST_PIXELS], const Product* product, Py_ssize_t first
) noexcept nogil:
    cdef vec outputs[WIDEST_PANEL * MOST_PIXELS]
    cdef vec floor
    cdef char* y = <char*>product.y.base + first * product.y.step
    cdef int i, count = pixels * panel.vectors
    for i in range(count):
        outputs[i] = sums[i % panel.vectors][i // panel.vectors]
    total_shared_lanes(panel, outputs, count)
    count //= panel.lanes_per_output
    scale_and_clamp(product.job, outputs, count, product.weights)
    activate(product.shortcut, outputs, count)
    if adds(product.shortcut):
        floor = vsplat(product.shortcut.floor)
        for i in range(count):
            outputs[i] = added(outputs[i], vload(y + product.to_addend + i * VECTOR_BYTES), floor)
    for i in range(count):
        vstore(y + i * VECTOR_BYTES, outputs[i])


cdef inline void finish_strip(
    Panel panel,
    int pixels,
    vec sums[][MOST_PIXELS],
    const Product* product,
    Py_ssize_t first,
    Py_ssize_t count,
) noexcept nogil:
    """Scale, clamp and store sums that have come down to one lane for each output."""
    cdef vec parts[WIDEST_PANEL][MOST_PIXELS]
    cdef ivec excess
    cdef int i, v, vectors = panel.vectors, shared = panel.lanes_per_output
    cdef const char* requant_scales = product.weights + vectors * VECTOR_BYTES
    panel.vectors = (vectors + shared - 1) // shared
    cdef Py_ssize_t lanes = product.lanes - (panel.vectors - 1) * LANES
    cdef bint whole = (
        (shared == 1 and vectors > 1) or (vectors % shared == 0 and likely(lanes == LANES))
    )
    if QUADS and unlikely(product.excess != NULL):
        for i in range(pixels):
            excess = isplat(product.excess[first + i])
            for v in range(panel.vectors):
                sums[v][i] = as_reals(isub(as_integers(sums[v][i]), excess))
    if likely(stores_scaled(product)):
        store_bytes(panel.vectors, pixels, whole, sums, product, requant_scales, first, count)
        return
    if not product.bare:
        for v in range(panel.vectors):
            scale_and_clamp(product.job, sums[v], pixels, requant_scales + v * VECTOR_BYTES)
            activate(product.shortcut, sums[v], pixels)

    if whole:
        store_panel(LANES, panel, pixels, sums, product, first, count)
    else:
        # Partial stores get a copy, or else GCC keeps the sums on the stack for the whole loop.
        for v in range(panel.vectors):
            for i in range(pixels):
                parts[v][i] = vkeep(sums[v][i])
        store_panel(min(lanes, LANES - 1), panel, pixels, parts, product, first, count)


cdef inline void store_shared(
    Panel panel,
    int pixels,
    vec sums[][MOST_PIXELS],
    const Product* product,
    Py_ssize_t first,
    Py_ssize_t count,
) noexcept nogil:
    cdef vec pixel[WIDEST_PANEL]
    cdef int i, v
    for i in range(pixels):
        for v in range(panel.vectors):
            pixel[v] = sums[v][i]
        total_shared_lanes(panel, pixel, panel.vectors)
        for v in range(panel.vectors):
            sums[v][i] = pixel[v]
    finish_strip(panel, pixels, sums, product, first, count)


cdef inline void store_pairs(
    Panel panel,
    int pixels,
    vec sums[][MOST_PIXELS],
    const Product* product,
    Py_ssize_t first,
    Py_ssize_t count,
) noexcept nogil:
    """Store the even lanes as the first pixel of each pair, and the odd lanes as the second."""
    cdef vec outputs[WIDEST_PANEL][MOST_PIXELS]
    cdef Product side = product[0]
    cdef ivec lanes
    cdef int i, v, odd, last = panel.vectors - 1
    for odd in range(2):
        lanes = iadd(even_lanes(), isplat(odd))
        for v in range(last // 2 + 1):
            for i in range(pixels):
                outputs[v][i] = vshuffle(sums[2 * v][i], sums[min(2 * v + 1, last)][i], lanes)
        finish_strip(panel, pixels, outputs, &side, first, count)
        side.y.base += side.partner


cdef inline void multiply_strip(
    Panel panel, int pixels, const Product* product, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    cdef vec sums[WIDEST_PANEL][MOST_PIXELS]
    cdef const char* inputs[MOST_PIXELS]
    cdef vec value
    cdef const char* w = product.weights
    cdef Py_ssize_t tap
    cdef int i, v, vectors = panel.vectors
    for v in range(vectors):
        value = vsplat(0) if product.bare else vload(w + v * VECTOR_BYTES)
        for i in range(pixels + (OCTETS and pixels % 2)):
            sums[v][i] = value
    if OCTETS:
        trade_halves(vectors, pixels, sums)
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
        if OCTETS:
            w = add_octet_products(vectors, pixels, sums, inputs, w, product)
        # A panel of one vector already has a load for each multiply-add, and cannot prefetch too.
        # Widened inputs are in scratch.
        elif vectors > 1 and not WIDENS and unlikely(product.far):
            w = add_products(panel, pixels, True, sums, inputs, w, product)
        else:
            w = add_products(panel, pixels, False, sums, inputs, w, product)
    if OCTETS:
        trade_halves(vectors, pixels, sums)

    if panel.packed:
        store_packed(panel, pixels, sums, product, first)
    elif panel.paired:
        store_pairs(panel, pixels, sums, product, first, count)
    elif panel.lanes_per_output > 1:
        store_shared(panel, pixels, sums, product, first, count)
    else:
        finish_strip(panel, pixels, sums, product, first, count)
