# What all the register tiles of direct convolution share.
#
# A strip is a line of outputs, each one vector wide, whose sums stay in registers. What a vector
# and a line are is up to the caller: channels.pxi has channel vectors and strips along a row,
# rows.pxi has pieces of rows and strips down the image.

cdef enum:
    LINE_ENTRIES = 2  # in the table, for each line: its offset and its shift


cdef struct Chunk:  # taps of a line that are a stride apart, so that neighbours share inputs
    Py_ssize_t x_offset
    Py_ssize_t weights_offset
    int taps
    unsigned present  # a bit for each input that is not padding


cdef struct Stencil:
    const Job* job
    const char* x
    Py_ssize_t x_size  # bytes of an element
    Py_ssize_t x_pixel  # bytes that the tile reads of each pixel
    bint x_is_far  # x is the caller's array and not scratch, so it is worth prefetching
    int flip  # for dot products: the bit that gives inputs the signedness of the instruction
    int padding  # for dot products: the input that stands for zero
    char* y
    Kind y_kind
    const Shortcut* shortcut  # or NULL
    bint streaming
    Phase along  # the axis that strips run along
    Phase across  # the other axis: a strip for each of its outputs
    Py_ssize_t width  # elements at each position, to be covered by vectors
    Py_ssize_t lag  # lanes by which the vectors start early; see realign.pxi
    Py_ssize_t in_group  # with a multiplier: the first output's place in its group
    Span readable  # with a multiplier: the channels that a load may touch, counted from x
    # The offset from x of each line of input. Each tap across has `lines_per_tap` of them.
    Py_ssize_t* lines
    Py_ssize_t lines_per_tap
    # Where lanes are pixels of rows that were not loaded, a mask keeps them from the padding:
    # lane i of a line is input i + shifts[line] of its row, and `row_lanes` of those are real,
    # from `first_lane` on.
    lane_int* shifts
    Py_ssize_t first_lane
    Py_ssize_t row_lanes
    Py_ssize_t joined_rows  # if not 0, a line is several rows of this length
    Py_ssize_t ahead  # if not 0, the bytes from an input to the one that is prefetched
    Py_ssize_t y_ahead  # the same for outputs
    Lookahead* lookahead  # or NULL
    Chunk* chunks  # those of the strip at hand
    Py_ssize_t chunk_count
    Py_ssize_t chunks_for  # the length of the unpadded strips that these chunks fit, or 0
    # The weights of a vector are its bias, its requantization scale if it has one, and its taps.
    const char* weights
    Py_ssize_t weights_entry  # bytes of the bias, and of the scale
    Py_ssize_t weights_line  # bytes between lines
    Py_ssize_t weights_tap_step  # bytes between the taps of a line
    Py_ssize_t weights_across  # bytes between planes where those are the outputs across, or 0


cdef inline Stencil stencil_of(
    const Tile* tile, const Source* source, const Tensor* result, Py_ssize_t lines
) noexcept nogil:
    """A stencil from `source` to `result`, whose table has room for so many lines."""
    cdef Stencil stencil
    stencil.job, stencil.x, stencil.y = tile.job, source.reals.data, result.data
    stencil.x_size, stencil.y_kind = item_size(source.reals.kind), result.kind
    stencil.x_pixel = source.channels.count * stencil.x_size
    stencil.x_is_far = not source.loaded
    stencil.flip = 0 if source.loaded else input_flip(tile)
    stencil.padding = padding_byte(tile) ^ stencil.flip
    stencil.streaming, stencil.lag, stencil.shortcut = False, 0, NULL
    stencil.lines = <Py_ssize_t*>(tile.scratch + tile.job.buffers.table)
    stencil.chunks = <Chunk*>(stencil.lines + LINE_ENTRIES * lines)
    stencil.shifts, stencil.lookahead, stencil.ahead, stencil.weights_across = NULL, NULL, 0, 0
    stencil.y_ahead = stencil.chunks_for = 0
    return stencil


cdef inline const char* weights_at(const Stencil* stencil, Py_ssize_t vector) noexcept nogil:
    cdef unsigned interleave = stencil.job.direct.interleave
    if interleave == 0:  # every vector has other channels
        return stencil.weights + <size_t>vector // LANES * stencil.job.weights_block
    if interleave == 1:
        return stencil.weights
    cdef unsigned start = vector_start(vector, stencil.width)
    return stencil.weights + start % interleave * REAL_BYTES


cdef inline Py_ssize_t distance_ahead(
    const Stencil* stencil, const Phase* strip, Py_ssize_t offset
) noexcept nogil:
    """From the vector at byte `offset` to the end of the cache line that is needed after it.

    That is the next one of the same pixel, or else the first of the next strip. Hardware
    prefetchers do not follow this order.
    """
    cdef Py_ssize_t ahead = 2 * CACHE_LINE - 1, pixel = stencil.x_pixel
    if stencil.ahead:
        return stencil.ahead
    if offset + CACHE_LINE >= pixel:
        ahead += strip.outputs * strip.stride * strip.x_step - max(pixel, CACHE_LINE)
    return ahead


cdef inline void prefetch_outputs_after(
    int outputs, const Stencil* stencil, const char* y, const Phase* strip
) noexcept nogil:
    cdef int _
    if stencil.y_ahead:
        y += stencil.y_ahead
        for _ in range(outputs):
            prefetch_far(y)
            y = advance(y, strip.y_step)


cdef struct Strips:  # cuts an axis into strips of about one length
    Phase strip
    Py_ssize_t rest  # outputs after this strip


cdef inline Strips strips_of(const Phase* along) noexcept nogil:
    cdef Strips strips = Strips(along[0], along.outputs)
    strips.strip.outputs = 0
    return strips


cdef inline bint next_strip(Strips* strips, Py_ssize_t longest) noexcept nogil:
    cdef Phase* strip = &strips.strip
    strip.first -= strip.outputs * strip.stride
    strip.end -= strip.outputs * strip.stride
    strip.x_offset += strip.outputs * strip.stride * strip.x_step
    strip.y_offset += strip.outputs * strip.y_step
    strip.outputs = min(strips.rest, longest)
    if longest < strips.rest < 4 * longest:
        strip.outputs = steps_to(strips.rest, steps_to(strips.rest, longest))
    strips.rest -= strip.outputs
    return strip.outputs > 0


cdef inline void store_strip_as(
    Kind kind, bint streaming, int outputs, const vec* sums, char* y, const Phase* along, int zero
) noexcept nogil:
    cdef Py_ssize_t wanted = along.outputs, step = along.y_step
    cdef int i
    for i in range(outputs):
        if likely(i < wanted):
            if streaming:
                vstream(y, sums[i])
            else:
                store_lanes(kind, y, sums[i], LANES, zero)
        y = advance(y, step)


cdef inline void store_strip(
    int outputs, vec* sums, const Stencil* stencil, const char* header, char* y, const Phase* along
) noexcept nogil:
    scale_and_clamp(stencil.job, sums, outputs, header + stencil.weights_entry)
    activate(stencil.shortcut, sums, outputs)
    if INTEGER_SUMS and likely(stencil.y_kind != INT32):
        store_strip_as(UINT8, False, outputs, sums, y, along, stencil.job.output_zero)
    elif (
        STREAMS and not INTEGER_SUMS and unlikely(stencil.streaming) and <size_t>y % CACHE_LINE == 0
    ):
        store_strip_as(real_kind(), True, outputs, sums, y, along, 0)
    elif INTEGER_SUMS or likely(stencil.y_kind == real_kind()):
        store_strip_as(real_kind(), False, outputs, sums, y, along, 0)
    elif stores_half() and stencil.y_kind == FLOAT16:
        store_strip_as(FLOAT16, False, outputs, sums, y, along, 0)
    elif stores_bytes():
        store_strip_as(UINT8, False, outputs, sums, y, along, stencil.job.output_zero)
