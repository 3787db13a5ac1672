# Direct convolution with a vector along a row.
#
# A row holds `interleave` channels: one, or a few whose weights then repeat along it. Each tap
# reads the row at an offset. Padding is either loaded into scratch with the row, or masked out.

cdef struct TapOffsets:  # where the taps of a kernel row find their inputs, in bytes
    Py_ssize_t depth_step  # between the input channels of a group
    Py_ssize_t runs  # tap k reads run k % runs, moved by k // runs shifts
    Py_ssize_t run_step
    Py_ssize_t shift


cdef inline bint spreads_rows(const Job* job, const Footprint* columns) noexcept nogil:
    """Whether a stride or a multiplier keeps the lanes of inputs and outputs from matching."""
    cdef bint matched = job.direct.interleave == 1 or job.multiplier == job.depth == 1
    return job.algorithm != ROWS_ROLLING and not (columns.stride == 1 and matched)


cdef TapOffsets load_rows(const Tile* tile, Source* source) noexcept nogil:
    """Load such that consecutive outputs read consecutive inputs, whatever the stride."""
    cdef const Job* job = tile.job
    cdef char* scratch = tile.scratch + job.buffers.loaded
    include_mapped_padding(job, source)
    include_padding(&source.columns)
    cdef Footprint columns = source.columns
    cdef Py_ssize_t rows = source.rows.end - source.rows.first
    cdef Py_ssize_t channels = source.channels.count
    cdef Tensor loaded = planar(scratch, rows, columns.extent)
    if job.direct.interleave > 1:
        loaded = interleaved(scratch, columns.extent, channels * REAL_BYTES)
        loaded.row = whole_vectors(columns.extent * channels)
    load(tile, source, loaded)
    if not spreads_rows(job, &columns):
        return TapOffsets(loaded.channel, 1, 0, columns.tap_step * loaded.column)

    # Taps whose offsets differ by a multiple of the stride share one run of every stride-th input.
    cdef TapOffsets taps
    taps.runs = 1
    while taps.runs < job.columns.kernel and taps.runs * columns.tap_step % columns.stride:
        taps.runs += 1
    cdef Py_ssize_t shift = taps.runs * columns.tap_step // columns.stride
    cdef Spread shape = Spread(
        columns.outputs + (job.columns.kernel - 1) // taps.runs * shift,
        columns.stride * loaded.column // REAL_BYTES,
        job.direct.interleave,
        job.direct.interleave,
        0,
        rows,
        loaded.row,
        0,
    )
    shape.to_line = whole_vectors(shape.pixels * job.direct.interleave) + VECTOR_BYTES
    taps.shift = shift * job.direct.interleave * REAL_BYTES
    taps.run_step = rows * shape.to_line
    taps.depth_step = taps.runs * taps.run_step
    cdef char* arranged = tile.scratch + job.buffers.arranged
    cdef Py_ssize_t k, run
    for k in range(0 if tile.same_input else job.depth if job.direct.interleave > 1 else channels):
        for run in range(taps.runs):
            shape.pixels = columns.outputs + (job.columns.kernel - 1 - run) // taps.runs * shift
            spread(
                job,
                shape,
                scratch + k * loaded.channel + run * columns.tap_step * loaded.column,
                arranged + k * taps.depth_step + run * taps.run_step,
            )
    source.reals.data = arranged - source.rows.first * shape.to_line
    source.reals.row = shape.to_line
    return taps


cdef inline Tensor rows_result(const Tile* tile) noexcept nogil:
    cdef Tensor y = outputs_in(tile, tile.y)
    cdef Py_ssize_t interleave = tile.job.direct.interleave, width = tile.columns.count * interleave
    cdef char* scratch = tile.scratch + tile.job.buffers.result
    cdef bint direct = takes_vectors(tile) and width >= LANES
    if tile.job.algorithm == ROWS_ROLLING:
        direct = is_clean(&y) and (MASKS or width >= LANES)
    if direct and y.column == interleave * item_size(y.kind):
        if interleave == 1 or y.channel == item_size(y.kind):
            return y
    if interleave == 1:
        return planar(scratch, tile.rows.count, width)
    y = interleaved(scratch, tile.columns.count, interleave * REAL_BYTES)
    y.row = whole_vectors(width)
    return y


cdef inline Py_ssize_t inputs_per_pixel(const Job* job) noexcept nogil:
    return 1 if job.direct.interleave == 1 else job.channels


cdef inline bint reads_rows_in_place(const Tile* tile, const Source* source) noexcept nogil:
    """Whether masks can stand in for the zeros that a load would put around each row."""
    cdef const Job* job = tile.job
    cdef Py_ssize_t pixel = inputs_per_pixel(job)
    return (
        MASKS
        and not job.always_load
        and (job.direct.interleave == 1 or job.algorithm == ROWS_ROLLING)
        and not spreads_rows(job, &source.columns)
        and job.padding_mode == ZEROS
        and is_clean(&tile.x)
        and source.reals.column == pixel * REAL_BYTES
        and (pixel == 1 or source.reals.channel == REAL_BYTES)
    )


cdef inline void list_lines(
    Stencil* stencil, const Source* source, TapOffsets taps, Py_ssize_t kernel_rows
) noexcept nogil:
    cdef Py_ssize_t row, k, tap, run, offset, line = 0
    for row in range(kernel_rows):
        for k in range(stencil.job.depth):
            run, offset = 0, row * source.rows.tap_step * source.reals.row + k * taps.depth_step
            for tap in range(stencil.job.columns.kernel):
                stencil.lines[line] = offset + run * taps.run_step
                stencil.shifts[line] = tap * source.columns.tap_step * inputs_per_pixel(stencil.job)
                line, run = line + 1, run + 1
                if run == taps.runs:
                    run, offset = 0, offset + taps.shift


cdef inline Py_ssize_t join_phases(
    Stencil* stencil, const Source* source, Py_ssize_t first, Py_ssize_t y_step
) noexcept nogil:
    """Aim at phase `first` of the rows, and at as many more as can be rolled with it.

    Neighbouring phases have neighbouring rows. If those leave no gaps, they make one long row
    that fills vectors better than they do. Returns how many phases that is.
    """
    cdef const Job* job = stencil.job
    cdef Py_ssize_t count = 1, columns = source.columns.outputs
    cdef Phase other, phase = phase_of(
        &source.rows, first, job.rows.kernel, source.reals.row, y_step
    )
    cdef bint rolls_in_place = job.algorithm == ROWS_ROLLING and not source.loaded
    if rolls_in_place and phase.stride == job.direct.interleave == 1:
        while source.reals.row == y_step == columns * REAL_BYTES:
            other = phase_of(&source.rows, first + count, job.rows.kernel, 0, 0)
            if first + count == phases_in(&source.rows) or not same_geometry(&phase, &other):
                break
            count += 1
    stencil.along, stencil.width = phase, count * columns * job.direct.interleave
    stencil.joined_rows = columns if count > 1 else 0
    return count


cdef inline void aim_prefetches(
    Stencil* stencil, const Tile* tile, const Source* source, Py_ssize_t planes
) noexcept nogil:
    """Aim at what follows these `planes`: the rows below them, or else the next planes.

    Rows are not walked in the order that they lie, so hardware prefetchers fall behind.
    """
    cdef const Job* job = tile.job
    cdef Py_ssize_t below = tile.rows.count * job.rows.out_step
    if source.rows.origin + source.rows.extent * source.rows.step < job.rows.size:
        stencil.ahead, stencil.y_ahead = below * job.rows.stride * tile.x.row, below * tile.y.row
    else:
        stencil.ahead = steps_to(planes, job.multiplier) * job.depth * tile.x.channel
        stencil.y_ahead = planes * tile.y.channel
    if source.loaded:
        stencil.ahead = 0
    if stencil.y == tile.scratch + job.buffers.result:
        stencil.y_ahead = 0


cdef inline Stencil stencil_for_rows(
    const Tile* tile, const Source* source, TapOffsets taps, const Tensor* result
) noexcept nogil:
    cdef const Job* job = tile.job
    cdef Py_ssize_t lines = job.depth * job.columns.kernel
    cdef Stencil stencil = stencil_of(tile, source, result, job.rows.kernel * lines)
    stencil.shifts = <lane_int*>(stencil.lines + job.rows.kernel * lines)
    list_lines(&stencil, source, taps, job.rows.kernel if job.algorithm == ROWS_ALONG else 1)
    stencil.first_lane, stencil.row_lanes = 0, INT32_MAX
    if not source.loaded:
        stencil.first_lane = source.columns.first * inputs_per_pixel(job)
        stencil.row_lanes = source.columns.end * inputs_per_pixel(job) - stencil.first_lane
    stencil.lines_per_tap = lines
    stencil.weights_entry = (job.direct.interleave + LANES - 1) * REAL_BYTES
    stencil.weights_line = job.direct.weights_line
    stencil.weights_tap_step = lines * job.direct.weights_line
    stencil.weights_across = job.weights_block
    return stencil


cdef inline void run_rows(Stencil* stencil) noexcept nogil:
    cdef const Job* job = stencil.job
    if job.algorithm == ROWS_ALONG:
        sweep_along(stencil)
    elif job.algorithm == ROWS_DOWN and job.direct.interleave > 1:
        sweep(stencil)
    elif job.algorithm == ROWS_DOWN:
        sweep_planes(stencil)
    elif job.direct.interleave > 1:
        roll_interleaved(stencil)
    elif stencil.along.stride == 1:
        roll_planes(stencil)
    else:
        roll_strided_planes(stencil)


cdef void rows_tile(const Tile* tile) noexcept nogil:
    cdef const Job* job = tile.job
    cdef Source source = source_of(tile)
    cdef Py_ssize_t shift = source.columns.tap_step * source.reals.column
    cdef TapOffsets taps = TapOffsets(source.reals.channel, 1, 0, shift)
    if not reads_rows_in_place(tile, &source):
        taps = load_rows(tile, &source)
    cdef Tensor result = rows_result(tile)
    cdef Stencil stencil = stencil_for_rows(tile, &source, taps, &result)
    # Finishing one plane before the next keeps its lines in the cache. But planes of short rows
    # or many phases go together, to share the set-up of each strip.
    cdef bint one_by_one = tile.columns.count > 2 * LANES and job.algorithm != ROWS_ALONG
    if job.algorithm == ROWS_ROLLING and phases_in(&source.rows) > 1:
        one_by_one = False
    cdef Lookahead lookahead
    if job.direct.interleave == 1:
        aim_prefetches(&stencil, tile, &source, 1 if one_by_one else tile.channels.count)
    elif tile.next != NULL:
        lookahead, stencil.lookahead = lookahead_of(tile, False), &lookahead

    # Planes go through the stencil together, as long as their inputs are evenly spaced.
    cdef Py_ssize_t count, channel, first_input, phase, plane = 0
    cdef Py_ssize_t planes = tile.channels.count if job.direct.interleave == 1 else 1
    while plane < planes:
        channel, count = tile.channels.start + plane, planes - plane
        if job.multiplier > 1:
            count = min(count, job.multiplier - channel % job.multiplier)
        elif one_by_one:
            count = 1
        stencil.across = Phase(
            count, 1, 1, 0, count,
            0, job.depth * taps.depth_step if job.multiplier == 1 else 0,
            0, result.channel, 1,
        )
        first_input = inputs_of(job, Span(channel, 1)).start - source.channels.start
        stencil.x = source.reals.data + first_input * taps.depth_step
        stencil.y = result.data + plane * result.channel
        stencil.weights = tile.weights + channel * job.weights_block
        phase = 0
        while phase < phases_in(&source.rows):
            phase += join_phases(&stencil, &source, phase, result.row)
            run_rows(&stencil)
        plane += count
    store(tile, result, NULL)
