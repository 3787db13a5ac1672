# Direct convolution with a vector across output channels.

cdef Py_ssize_t spread_channels(const Tile* tile, Source* source) noexcept nogil:
    """Give each output lane its own copy of its inputs: a plane per input channel of a group.

    Returns the bytes between planes.
    """
    cdef const Job* job = tile.job
    cdef const char* loaded = tile.scratch + job.buffers.loaded
    cdef Py_ssize_t k, rows = source.rows.end - source.rows.first
    cdef Py_ssize_t columns = source.columns.end - source.columns.first
    cdef Tensor to = interleaved(
        tile.scratch + job.buffers.arranged, columns, whole_vectors(tile.channels.count)
    )
    cdef Spread shape = Spread(
        rows * columns,
        source.channels.count,
        to.column // REAL_BYTES,
        tile.channels.count,
        tile.channels.start % job.multiplier,
        1,
        0,
        0,
    )
    for k in range(job.depth):
        spread(job, shape, loaded + k * REAL_BYTES, to.data + k * rows * to.row)
    to.data -= source.rows.first * to.row + source.columns.first * to.column
    source.reals = to
    return rows * to.row


cdef inline bint shares_channels(const Job* job) noexcept nogil:
    """Whether a shuffle in registers serves the multiplier, so that nothing has to be spread."""
    return not INTEGER_SUMS and job.depth == 1 < job.multiplier


cdef inline bint has_square_groups(const Job* job) noexcept nogil:
    """Whether inputs and outputs have the same lanes, as in a plain depthwise layer."""
    return job.multiplier == job.depth == job.direct.turns


cdef inline bint reads_channels_in_place(const Tile* tile, const Source* source) noexcept nogil:
    cdef const Job* job = tile.job
    if shares_channels(job):
        return job.channels >= LANES and reads_in_place(tile, source, real_kind())
    cdef bint halves = stores_half() and job.algorithm == CHANNELS_ROLLING
    return (
        has_square_groups(job)
        and source.channels.count >= LANES
        and reads_in_place(tile, source, FLOAT16 if halves else real_kind())
    )


cdef Py_ssize_t load_channels(const Tile* tile, Source* source) noexcept nogil:
    """Load the input into scratch. Returns the bytes between its planes if it was spread."""
    cdef const Job* job = tile.job
    cdef Py_ssize_t plane
    if has_square_groups(job):
        load_operands(tile, source, pixel_pitch(source.channels.count, BYTE_OPERANDS))
        return 0
    load_interleaved(tile, source, source.channels.count * REAL_BYTES)
    if shares_channels(job):
        return 0
    plane = spread_channels(tile, source)
    if BYTE_OPERANDS:
        narrow_to_bytes(source, tile.scratch + job.buffers.arranged, job.depth)
    return plane // REAL_BYTES if BYTE_OPERANDS else plane


cdef inline void run_strips(Stencil* stencil, Kind x_kind) noexcept nogil:
    cdef Algorithm algorithm = stencil.job.algorithm
    if shares_channels(stencil.job):
        if algorithm == CHANNELS_ROLLING:
            roll_shared(stencil)
        else:
            sweep_shared(stencil)
    elif algorithm == CHANNELS_SHORT:
        sweep_short(stencil)
    elif has_cascade() and algorithm == CHANNELS_CASCADE:
        cascade_reals(stencil)
    elif algorithm == CHANNELS and is_small_square(stencil):
        sweep_square(stencil)
    elif algorithm != CHANNELS_ROLLING:
        sweep(stencil)
    elif QUADS:
        roll_quads(stencil)
    elif x_kind == real_kind():
        roll_reals(stencil)
    elif stores_half():
        roll_halves(stencil)


cdef inline void run_phases(
    Stencil* stencil, const Source* source, const Tensor* result
) noexcept nogil:
    cdef const Job* job = stencil.job
    cdef Tensor x = source.reals
    cdef Py_ssize_t i, j, kernel = job.columns.kernel
    cdef bint whole = job.algorithm == CHANNELS_DILATED
    for i in range(phases_in(&source.rows)):
        stencil.across = phase_of(&source.rows, i, job.rows.kernel, x.row, result.row)
        for j in range(1 if whole else phases_in(&source.columns)):
            if whole:
                stencil.along = left_whole(&source.columns, kernel, x.column, result.column)
            else:
                stencil.along = phase_of(&source.columns, j, kernel, x.column, result.column)
            run_strips(stencil, x.kind)


cdef inline Py_ssize_t distance_to_next_outputs(
    const Tile* tile, const Tensor* result, bint in_place
) noexcept nogil:
    """Bytes to the outputs to prefetch: the next vector's, or for a loaded tile the next tile's."""
    cdef Py_ssize_t pixel = tile.channels.count * result.channel
    if in_place:
        return CACHE_LINE if tile.far and LANES * result.channel == CACHE_LINE else 0
    return pixel if result.column > pixel else 0


cdef bint convolve_channels(const Tile* tile, bint may_use_scratch) noexcept nogil:
    """Returns False, and does nothing, if it would need scratch that it may not use."""
    cdef const Job* job = tile.job
    cdef Source source = source_of(tile)
    cdef Tensor result = result_of(tile, False)
    cdef bint in_place = reads_channels_in_place(tile, &source)
    if not may_use_scratch and not (in_place and result.data == outputs_in(tile, tile.y).data):
        return False
    cdef Py_ssize_t plane = 0 if in_place else load_channels(tile, &source)
    cdef Py_ssize_t i, j, planes = job.depth if job.direct.turns == 1 else 1
    cdef Stencil stencil = stencil_of(tile, &source, &result, job.rows.kernel * planes)
    for i in range(job.rows.kernel):
        for j in range(planes):
            stencil.lines[i * planes + j] = i * source.rows.tap_step * source.reals.row + j * plane
    stencil.width, stencil.lines_per_tap = tile.channels.count, planes
    stencil.weights = tile.weights + tile.channels.start // LANES * job.weights_block
    stencil.weights_entry = stencil.weights_tap_step = VECTOR_BYTES
    stencil.weights_line = job.direct.weights_line
    if shares_channels(job):
        stencil.in_group = tile.channels.start - source.channels.start * job.multiplier
        stencil.readable = Span(0, source.channels.count + LANES)  # scratch has room to spare
        if in_place:
            stencil.readable = Span(-source.channels.start, job.channels)
    if in_place and not INTEGER_SUMS:
        stencil.lag = lag_of(tile, &source, &result)
    if stencil.lag:
        stencil.weights = realigned_weights(tile, stencil.weights, stencil.lag)
    stencil.streaming = can_stream(tile, &result, stencil.lag)
    stencil.shortcut = shortcut_of(tile, False)

    cdef Lookahead lookahead
    if tile.next != NULL:
        lookahead, stencil.lookahead = lookahead_of(tile, stencil.streaming), &lookahead
    elif not stencil.streaming:
        stencil.y_ahead = distance_to_next_outputs(tile, &result, in_place)
    run_phases(&stencil, &source, &result)
    store(tile, result, stencil.shortcut)
    return True


cdef void channels_tile(const Tile* tile) noexcept nogil:
    """The executor joins neighbouring tiles. If they need scratch, they are taken apart again."""
    cdef Py_ssize_t rest = tile.channels.count, most = tile.job.tile_channels
    if convolve_channels(tile, rest < most + LANES):
        return
    cdef Tile part = tile[0], after = part, following = part
    if tile.next != NULL:
        following = tile.next[0]
        following.channels.count = min(following.channels.count, most)
    while rest > 0:
        part.channels.count = most if rest >= most + LANES else rest
        rest -= part.channels.count
        after.channels = Span(part.channels.start + part.channels.count, min(rest, most))
        if tile.next != NULL:
            part.next = &after if rest else &following
        convolve_channels(&part, True)
        part.channels.start = after.channels.start
