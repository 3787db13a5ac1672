# The register tile for kernels of any size.
#
# A strip has up to 14 outputs. Every input under it is loaded once for each line of the kernel,
# and serves all the taps of that line that read it.

cdef enum:
    LONGEST_STRIP = 14
    LONGEST_STRIP_16 = 8  # with 16 registers
    WIDEST_CHUNK = 7  # taps whose weights are in registers at once
    MOST_QUADS = 5  # of inputs under a strip and a chunk


cdef enum Lanes:  # what the lanes of a vector of inputs hold
    OWN_CHANNELS  # each output's own input channel
    SHARED_CHANNELS  # with a multiplier: a shuffle gives neighbouring outputs the same input
    ONE_CHANNEL  # neighbouring pixels of a row


cdef Py_ssize_t list_chunks(const Stencil* stencil, const Phase* strip) noexcept nogil:
    """The chunks of taps that reach any input from this strip."""
    cdef Py_ssize_t residue, tap, taps, offset, entry = 0, count = 0
    # Dilated taps share no inputs, so each is a chunk of its own.
    cdef Py_ssize_t apart = strip.stride if strip.tap_step == 1 else strip.kernel
    cdef Chunk chunk
    for residue in range(min(apart, strip.kernel)):
        tap = residue
        while tap < strip.kernel:
            chunk.taps = taps = min(steps_to(strip.kernel - tap, apart), WIDEST_CHUNK)
            offset = tap * strip.tap_step
            chunk.x_offset = offset * strip.x_step
            chunk.weights_offset = (entry if QUADS else tap) * stencil.weights_tap_step
            chunk.present = bits_between(
                steps_to(strip.first - offset, strip.stride),
                min(steps_to(strip.end - offset, strip.stride), strip.outputs + taps - 1),
            )
            stencil.chunks[count] = chunk
            if QUADS or chunk.present:
                count += 1
            tap += taps * apart
            entry += taps + 3
    return count


cdef struct Lines:  # what one chunk of one strip sums
    const char* x
    Py_ssize_t x_step
    const char* weights
    Py_ssize_t weights_step
    Py_ssize_t weights_line
    const Py_ssize_t* offset
    Py_ssize_t first  # lines outside [first, end) are padding
    Py_ssize_t end
    Py_ssize_t count
    unsigned present
    const lane_int* shift
    ivec places  # each lane's place in its row, or with a multiplier the lane that it reads
    lane_int row_lanes
    byte_slot slots[4]  # for dot products
    ivec flip
    ivec padding


cdef inline void add_taps(
    int outputs, int taps, Lanes lanes, vec* sums, const Lines* lines
) noexcept nogil:
    cdef bint one_channel = lanes == ONE_CHANNEL
    cdef vec weights[WIDEST_CHUNK]
    cdef vec value
    cdef const char* p
    cdef Py_ssize_t line
    cdef unsigned present
    cdef lane_mask mask
    cdef int i, tap
    for line in range(lines.first, lines.end):
        if one_channel and MASKS:
            mask = lanes_within(iadd(lines.places, isplat(lines.shift[line])), lines.row_lanes)
        p = lines.weights + line * lines.weights_line
        for tap in range(taps):
            weights[tap] = vbroadcast(p) if one_channel else vload(p)
            p = advance(p, lines.weights_step)
        p, present = lines.x + lines.offset[line], opaque(lines.present)
        for i in range(outputs + taps - 1):
            if likely(present & (1u << i)):
                value = vload_masked(p, mask, vsplat(0)) if one_channel and MASKS else vload(p)
                if lanes == SHARED_CHANNELS:
                    value = vpermute(value, lines.places)
                value = vkeep(value)
                for tap in range(taps):
                    if 0 <= i - tap < outputs:
                        sums[i - tap] = vfma(value, weights[tap], sums[i - tap])
            p = advance(p, lines.x_step)


cdef inline void add_quads(int outputs, int taps, vec* sums, const Lines* lines) noexcept nogil:
    """add_taps for bytes. Every four inputs make a quad, which one instruction multiplies.

    A window may start anywhere in a quad, so the weights come in four alignments: taps + 3
    vectors in all. Padding is the zero point here and not zero, so none of it can be skipped.
    """
    cdef ivec quads[MOST_QUADS]
    cdef vec weights
    cdef const char* p
    cdef Py_ssize_t line
    cdef unsigned present
    cdef int i, alignment, part
    for line in range(lines.count):
        p = lines.x + lines.offset[line]
        present = opaque(lines.present if lines.first <= line < lines.end else 0)
        for i in range(outputs + taps - 1):
            if i % 4 == 0:
                quads[i // 4] = lines.padding
            if likely(present & (1u << i)):
                quads[i // 4] = iinsert_bytes(quads[i // 4], iload_spread(p), lines.slots[i % 4])
            p = advance(p, lines.x_step)
        for i in range((outputs + taps + 2) // 4):
            quads[i] = ixor(quads[i], lines.flip)
        p = lines.weights + line * lines.weights_line
        for alignment in range(4):
            for part in range(3):
                if 4 * part < alignment + taps:
                    weights = vkeep(vload(p))
                    p += VECTOR_BYTES
                    for i in range(outputs):
                        if i % 4 == alignment:
                            sums[i] = multiply_add(as_reals(quads[i // 4 + part]), weights, sums[i])


cdef inline void add_chunk(
    int outputs, int taps, Lanes lanes, vec* sums, const Lines* lines
) noexcept nogil:
    if QUADS:
        add_quads(outputs, taps, sums, lines)
    else:
        add_taps(outputs, taps, lanes, sums, lines)


cdef inline void add_any_chunk(
    int outputs, int taps, Lanes lanes, vec* sums, const Lines* lines
) noexcept nogil:
    if taps == 7:
        add_chunk(outputs, 7, lanes, sums, lines)
    elif taps == 6:
        add_chunk(outputs, 6, lanes, sums, lines)
    elif taps == 5:
        add_chunk(outputs, 5, lanes, sums, lines)
    elif taps == 4:
        add_chunk(outputs, 4, lanes, sums, lines)
    elif taps == 3:
        add_chunk(outputs, 3, lanes, sums, lines)
    elif taps == 2:
        add_chunk(outputs, 2, lanes, sums, lines)
    else:
        add_chunk(outputs, 1, lanes, sums, lines)


cdef inline void prefetch_strip(
    int outputs, const char* last, const Phase* along, const Phase* across
) noexcept nogil:
    """Prefetch the inputs that no earlier strip has read, from the first output's `last` one."""
    cdef Py_ssize_t row, column
    cdef const char* p
    cdef int _
    for row in range(min(across.stride, across.kernel)):
        for column in range(min(along.stride, along.kernel)):
            p = last - row * across.x_step - column * along.x_step
            for _ in range(outputs):
                prefetch(p)
                p = advance(p, along.stride * along.x_step)


cdef inline Lines lines_of(const Stencil* stencil, const Phase* along) noexcept nogil:
    cdef Lines lines
    cdef int byte
    lines.x_step = along.stride * along.x_step
    lines.weights_step = along.stride * stencil.weights_tap_step
    lines.weights_line, lines.offset = stencil.weights_line, stencil.lines
    lines.shift = stencil.shifts
    lines.first, lines.end = 0, stencil.across.kernel * stencil.lines_per_tap
    lines.count = lines.end
    lines.flip, lines.padding = isplat_bytes(stencil.flip), isplat_bytes(stencil.padding)
    for byte in range(4):
        lines.slots[byte] = byte_slot_of(byte)
    return lines


cdef inline void rotate_sums(int outputs, vec* sums, ivec index) noexcept nogil:
    cdef int i
    for i in range(outputs):
        sums[i] = vpermute(sums[i], index)


cdef inline void sweep_strips(
    int outputs, Lanes lanes, const Stencil* stencil, const Phase* along
) noexcept nogil:
    """Compute the strips that start at one place, for every vector and every output across.

    In a square group, the inputs keep their lanes and the sums rotate by one lane in each turn.
    So each sum meets every input of its group, and the last turn brings it back to its own lane.
    """
    cdef vec sums[LONGEST_STRIP]
    cdef bint one_channel = lanes == ONE_CHANNEL
    cdef Phase across = stencil.across
    cdef Lines lines = lines_of(stencil, along)
    cdef Py_ssize_t chunks = stencil.chunk_count, per_tap = stencil.lines_per_tap
    cdef Py_ssize_t taps_offset = (1 + stencil.job.scaled) * stencil.weights_entry
    cdef Py_ssize_t last = (along.kernel - 1) * along.x_step + (across.kernel - 1) * across.x_step
    if along.tap_step > 1 or across.outputs < across.kernel:  # the last taps may read only padding
        last = max(along.first, 0) * along.x_step + across.first * across.x_step
    cdef Py_ssize_t vector, start, channel, output, turn, chunk, ahead, previous = -LANES
    cdef Py_ssize_t turns = stencil.job.direct.turns if lanes == OWN_CHANNELS else 1
    # A line of several chunks reads its inputs again, and prefetches could push them out.
    cdef bint prefetching, far = stencil.x_is_far and (along.kernel <= WIDEST_CHUNK or one_channel)
    cdef const char* header
    cdef const char* x
    cdef char* y
    cdef int i
    for vector from 0 <= vector < stencil.width + stencil.lag by LANES:
        start = vector_start(vector - stencil.lag, stencil.width)
        header = weights_at(stencil, vector)
        channel = start
        if lanes == SHARED_CHANNELS:
            channel = share_channels(stencil, start, &lines.places)
        x = stencil.x + channel * stencil.x_size + along.x_offset + across.x_offset
        y = stencil.y + start * item_size(stencil.y_kind) + along.y_offset + across.y_offset
        ahead = last + distance_ahead(stencil, along, channel * stencil.x_size)
        prefetching = far and vector * stencil.x_size % CACHE_LINE == 0
        if lanes == SHARED_CHANNELS:
            prefetching, previous = far and channel != previous, channel
        if one_channel:
            lines.places, lines.row_lanes = places_in_row(stencil, start), stencil.row_lanes
        for output in range(across.outputs):
            if prefetching:
                prefetch_strip(outputs, x + ahead, along, &across)
            prefetch_outputs_after(outputs, stencil, y, along)
            lines.first = max(across.first - output * across.stride, 0) * per_tap
            lines.end = min(across.end - output * across.stride, across.kernel) * per_tap
            for i in range(outputs):
                sums[i] = vload(header)
            for turn in range(turns):
                for chunk in range(chunks):
                    lines.x = x + stencil.chunks[chunk].x_offset
                    lines.weights = header + taps_offset + stencil.chunks[chunk].weights_offset
                    lines.weights += turn * lines.count * lines.weights_line
                    lines.present = stencil.chunks[chunk].present
                    add_any_chunk(outputs, stencil.chunks[chunk].taps, lanes, sums, &lines)
                if turns > 1:
                    rotate_sums(outputs, sums, next_in_group(turns))
            store_strip(outputs, sums, stencil, header, y, along)
            if not one_channel:
                look_ahead(stencil.lookahead, along.outputs)
            x += across.stride * across.x_step
            y += across.y_step
            header += stencil.weights_across


cdef inline void update_chunks(Stencil* stencil, const Phase* strip) noexcept nogil:
    """List the chunks only if they change: unpadded strips of one length have the same."""
    cdef Py_ssize_t halo = (strip.kernel - 1) * strip.tap_step
    cdef Py_ssize_t extent = (strip.outputs - 1) * strip.stride + halo + 1
    cdef Py_ssize_t inner = strip.outputs if strip.first <= 0 and extent <= strip.end else 0
    if inner == 0 or inner != stencil.chunks_for:
        stencil.chunk_count, stencil.chunks_for = list_chunks(stencil, strip), inner


cdef void sweep_14(const Stencil* stencil, const Phase* strip) noexcept nogil:
    sweep_strips(14, OWN_CHANNELS, stencil, strip)


cdef void sweep_11(const Stencil* stencil, const Phase* strip) noexcept nogil:
    sweep_strips(11, OWN_CHANNELS, stencil, strip)


cdef void sweep_8(const Stencil* stencil, const Phase* strip) noexcept nogil:
    sweep_strips(LONGEST_STRIP_16, OWN_CHANNELS, stencil, strip)


cdef void sweep_7(const Stencil* stencil, const Phase* strip) noexcept nogil:
    sweep_strips(7, OWN_CHANNELS, stencil, strip)


cdef void sweep_5(const Stencil* stencil, const Phase* strip) noexcept nogil:
    sweep_strips(5, OWN_CHANNELS, stencil, strip)


cdef void sweep_2(const Stencil* stencil, const Phase* strip) noexcept nogil:
    sweep_strips(2, OWN_CHANNELS, stencil, strip)


cdef void sweep(Stencil* stencil) noexcept nogil:
    cdef Strips strips = strips_of(&stencil.along)
    cdef const Phase* strip = &strips.strip
    while next_strip(&strips, stencil.job.direct.strip):
        update_chunks(stencil, strip)
        if REGISTERS == 32 and strip.outputs > 11:
            sweep_14(stencil, strip)
        elif REGISTERS == 32 and strip.outputs > LONGEST_STRIP_16:
            sweep_11(stencil, strip)
        elif strip.outputs > 7:
            sweep_8(stencil, strip)
        elif strip.outputs > 5:
            sweep_7(stencil, strip)
        elif strip.outputs > 2:
            sweep_5(stencil, strip)
        else:
            sweep_2(stencil, strip)


cdef inline void sweep_coarsely(Lanes lanes, Stencil* stencil) noexcept nogil:
    """As `sweep`, with fewer lengths of strip to keep the code small."""
    cdef Strips strips = strips_of(&stencil.along)
    cdef const Phase* strip = &strips.strip
    while next_strip(&strips, stencil.job.direct.strip):
        update_chunks(stencil, strip)
        if REGISTERS == 32 and strip.outputs > 11:
            sweep_strips(14, lanes, stencil, strip)
        elif REGISTERS == 32 and strip.outputs > LONGEST_STRIP_16:
            sweep_strips(11, lanes, stencil, strip)
        elif strip.outputs > 4:
            sweep_strips(LONGEST_STRIP_16, lanes, stencil, strip)
        else:
            sweep_strips(4, lanes, stencil, strip)


cdef void sweep_shared(Stencil* stencil) noexcept nogil:
    sweep_coarsely(SHARED_CHANNELS, stencil)


cdef void sweep_planes(Stencil* stencil) noexcept nogil:
    """For vectors within one channel: each weight is a scalar, and masks keep lanes in the row."""
    sweep_coarsely(ONE_CHANNEL, stencil)
