# Choosing the register tile for a panel, and covering a tile's pixels with its strips.

cdef enum:
    MANY_SUMS = 20  # `short_sums` shortens register tiles with at least this many sums
    PREFETCH_LEAD = 128 * CACHE_LINE  # bytes ahead of a plain strip, tuned on a Zen 5

cdef enum:  # pixels in a strip, by the vectors in its panel
    STRIP_BY_1 = 10
    STRIP_BY_2 = 10
    STRIP_BY_2_16 = 6  # with 16 registers
    STRIP_BY_3 = 8
    STRIP_BY_3_16 = 4  # with 16 registers
    STRIP_BY_3_WIDENED = 3  # where products need a register on their way to the sums
    STRIP_BY_4 = 6
    SHARING_STRIP = 6  # by two or three that share lanes, whose shuffles need registers too

cdef enum:  # the same for plain strips and pairs. Packed outputs must come to whole vectors
    PLAIN_STRIP_BY_1 = 8
    PLAIN_STRIP_BY_2 = 6
    PLAIN_STRIP_BY_MORE = 4


cdef inline Pixels ahead_of(Pixels pixel) noexcept nogil:
    """The pixels that lie about PREFETCH_LEAD further on, if they are evenly spaced."""
    if pixel.step > 0:
        pixel.base += steps_to(PREFETCH_LEAD, pixel.step) * pixel.step
    return pixel


cdef inline void prefetch_pixels(
    Pixels pixel, Py_ssize_t first, int count, Py_ssize_t size
) noexcept nogil:
    """Prefetch `size` bytes of each of `count` pixels, if they are evenly spaced."""
    cdef const char* p = <char*>pixel.base + first * pixel.step
    cdef Py_ssize_t k
    cdef int _
    if pixel.step <= size:  # they make one run
        count, size = 1, count * pixel.step
    for _ in range(count):
        for k from 0 <= k < size by CACHE_LINE:
            prefetch_far(p + k)
        p += pixel.step


cdef void prefetch_plain_strip(
    const Product* product, Py_ssize_t first, int count, Py_ssize_t output_bytes
) noexcept nogil:
    cdef Py_ssize_t input_bytes = product.steps * product.job.matrix.lanes_per_output * REAL_BYTES
    cdef Pixels addend = product.y
    prefetch_pixels(product.x, first, count, input_bytes)
    prefetch_pixels(product.y, first, count, output_bytes)
    if adds(product.shortcut):
        addend.base += product.to_addend
        prefetch_pixels(addend, first, count, output_bytes)


cdef inline bint is_plain(Panel panel, const Product* product) noexcept nogil:
    """Whether sums are short and have one tap, and outputs are evenly spaced and not float16.

    Quads gain nothing from it, and nor does a lone vector that shares no lanes.
    """
    cdef bint packs = product.y.step == product.lanes * REAL_BYTES == panel_bytes(panel)
    return (
        not (QUADS or panel.paired)
        and (panel.vectors > 1 if panel.lanes_per_output == 1 else not INTEGER_SUMS and packs)
        and product.job.matrix.short_sums
        and product.taps == 1
        and product.padding == NULL
        and product.y.table == NULL
        and (INTEGER_SUMS or product.y_kind == real_kind())
    )


cdef inline int plain_strip(int vectors) noexcept nogil:
    if vectors == 1:
        return PLAIN_STRIP_BY_1
    return PLAIN_STRIP_BY_2 if vectors == 2 else PLAIN_STRIP_BY_MORE


cdef inline Py_ssize_t multiply_plain_strips(
    Panel panel, int pixels, const Product* product
) noexcept nogil:
    """Multiply the whole strips of a plain product, and return how many pixels they hold.

    Setting up a strip can take as long as a short sum. Here what is_plain has found is restated
    as constants, so that the compiler drops all other cases from this copy of the loop.
    """
    cdef Product plain, ahead
    cdef Py_ssize_t first = 0
    panel.packed = panel.lanes_per_output > 1
    if not WIDENS and product.far:
        ahead = product[0]
        ahead.x, ahead.y = ahead_of(product.x), ahead_of(product.y)
    while first + pixels <= product.pixels:
        if not WIDENS and product.far:
            prefetch_plain_strip(&ahead, first, pixels, panel_bytes(panel))
        # Copied for each strip, or else GCC holds its fields in registers that addresses need.
        plain = product[0]
        plain.taps, plain.padding, plain.y.table = 1, NULL, NULL
        if not INTEGER_SUMS:
            plain.y_kind = real_kind()
        plain.far = False  # the next strip comes too soon for a prefetch to arrive
        multiply_strip(panel, pixels, &plain, first, pixels)
        first += pixels
    return first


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
    if is_plain(panel, product):
        first = multiply_plain_strips(panel, min(plain_strip(panel.vectors), pixels), product)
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
    multiply_strips(Panel(4, 1, False, False), STRIP_BY_4, product)


cdef void multiply_3(const Product* product) noexcept nogil:
    cdef int pixels = STRIP_BY_3 if REGISTERS == 32 else STRIP_BY_3_16
    multiply_strips(Panel(3, 1, False, False), STRIP_BY_3_WIDENED if WIDENS else pixels, product)


cdef void multiply_2(const Product* product) noexcept nogil:
    cdef int pixels = STRIP_BY_2 if REGISTERS == 32 else STRIP_BY_2_16
    multiply_strips(Panel(2, 1, False, False), pixels, product)


cdef void multiply_1(const Product* product) noexcept nogil:
    multiply_strips(Panel(1, 1, False, False), STRIP_BY_1, product)


cdef void multiply_sharing_lanes(const Product* product) noexcept nogil:
    cdef Py_ssize_t lanes = product.job.matrix.lanes_per_output
    cdef bint has_three = REGISTERS == 32 and not INTEGER_SUMS
    if has_three and product.vectors == 3 and lanes == 4:
        multiply_strips(Panel(3, 4, False, False), SHARING_STRIP, product)
    elif has_three and product.vectors == 3:
        multiply_strips(Panel(3, 2, False, False), SHARING_STRIP, product)
    elif product.vectors == 2:
        multiply_strips(Panel(2, 2, False, False), SHARING_STRIP, product)
    elif lanes == 2:
        multiply_strips(Panel(1, 2, False, False), STRIP_BY_1, product)
    else:
        multiply_strips(Panel(1, 4, False, False), STRIP_BY_1, product)


cdef inline bint has_panel_of_3() noexcept nogil:
    """It takes all of 16 registers, so it needs the three-operand instructions of AVX2."""
    return REGISTERS == 32 or VECTOR_BYTES == 32


cdef inline void multiply(const Product* product) noexcept nogil:
    if BROADCASTS_RUNS and product.job.matrix.lanes_per_output > 1:
        multiply_sharing_lanes(product)
    elif REGISTERS == 32 and product.vectors == 4:
        multiply_4(product)
    elif has_panel_of_3() and product.vectors == 3:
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
