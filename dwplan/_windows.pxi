# Running a window: a range of the tiles of a batch, on the calling thread.

cdef enum:
    MOST_STAGES = 8
    RUN_OPERANDS = MOST_STAGES * EPILOGUE_OPERANDS


cdef struct Cut:  # what it takes, beside the job's axis, to cut rows or columns of any size
    Py_ssize_t reach
    Py_ssize_t pad_after
    Py_ssize_t size  # the most outputs of a tile: its buffers hold no more
    Py_ssize_t unit
    Py_ssize_t grain  # bands start at multiples of this


cdef struct Stage:  # one layer, or a pool, which has only its axes and cuts
    Job job
    TileLoop loop
    const Span* spans[3]  # rows, columns, channels
    Py_ssize_t counts[3]
    int order[3]  # those axes, outermost first
    bint shares_input  # tiles that differ only in their channels read the same input
    bint joins_channels  # its loop is faster on neighbouring spans of channels taken as one
    Cut cuts[2]
    double cycles_per_pixel
    Tensor held  # in a fused block, the band that it keeps for the next stage
    Py_ssize_t held_offset


cdef struct Pool:  # the loop of a last stage that is no layer. Its tiles go row by row
    StepLoop loop
    const void* job
    Py_ssize_t tiles_per_row
    Py_ssize_t scratch_offset


cdef struct Run:  # a schedule, bound to its arrays
    const Stage* stages
    Py_ssize_t stage_count
    const Span* bands  # [band][stage]: the outputs of each stage that a band needs
    int band_axis  # 0 for rows, or 1 for the columns of a single row
    Py_ssize_t tiles_per_image
    Py_ssize_t scratch_size
    const char* weights[MOST_STAGES]
    Py_ssize_t weights_step  # bytes from one image's weights to the next's, in the first stage
    const Epilogue* epilogues[MOST_STAGES]
    int first_operands[MOST_STAGES]
    const Batch* operands  # of all the epilogues
    Pool pool
    Py_ssize_t output_size
    Py_ssize_t traffic  # bytes of input and output
    Py_ssize_t tiles
    bint large_output
    Batch x
    Batch y


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline const Axis* axis_of(const Stage* stage, int index) noexcept nogil:
    return &stage.job.columns if index else &stage.job.rows


cdef inline Py_ssize_t out_size(const Axis* axis, const Cut* cut) noexcept nogil:
    return (axis.size + axis.pad_before + cut.pad_after - cut.reach) // axis.stride + 1


cdef inline Py_ssize_t piece_end(
    const Cut* cut, Py_ssize_t length, Py_ssize_t piece, Py_ssize_t pieces
) noexcept nogil:
    """Where so many of the even `pieces` of a view end."""
    return min(ceil_div(ceil_div(length, cut.unit) * piece, pieces) * cut.unit, length)


cdef inline const char* weights_of(
    const Run* run, Py_ssize_t stage, Py_ssize_t image
) noexcept nogil:
    return run.weights[stage] + (0 if stage else image * run.weights_step)


cdef inline void take_stage(const Run* run, Tile* tile, Py_ssize_t stage) noexcept nogil:
    tile.job, tile.weights = &run.stages[stage].job, weights_of(run, stage, tile.image)
    tile.epilogue, tile.operands = run.epilogues[stage], run.operands + run.first_operands[stage]


cdef inline Span joined(const Span* spans, Py_ssize_t count) noexcept nogil:
    return Span(spans.start, spans[count - 1].start + spans[count - 1].count - spans.start)


cdef inline bint outgrows_core(const Run* run, Py_ssize_t tiles) noexcept nogil:
    return <double>run.traffic * tiles >= <double>FAR_TRAFFIC * run.tiles


cdef struct Place:  # of a tile in a batch
    Py_ssize_t image
    Py_ssize_t index[3]  # of its span of rows, of columns and of channels


cdef inline Place place_of(const Stage* stage, Py_ssize_t number) noexcept nogil:
    cdef Place place
    cdef int level, axis
    for level in range(2, -1, -1):
        axis = stage.order[level]
        number, place.index[axis] = number // stage.counts[axis], number % stage.counts[axis]
    place.image = number
    return place


cdef inline Py_ssize_t take_tiles(
    const Run* run, Tile* tile, Place* place, Py_ssize_t most
) noexcept nogil:
    """Point `tile` at the tile in `place`, and move `place` past it.

    Where the loop joins channels, up to `most` tiles are taken as one. Returns how many.
    """
    cdef const Stage* stage = run.stages
    cdef Py_ssize_t count = 1
    cdef int level, axis
    cdef bint channels_inside = stage.order[2] == 2
    if stage.joins_channels and channels_inside:
        count = min(stage.counts[2] - place.index[2], most)
    tile.x, tile.y = image_of(&run.x, place.image), image_of(&run.y, place.image)
    tile.image, tile.weights = place.image, weights_of(run, 0, place.image)
    tile.rows = stage.spans[0][place.index[0]]
    tile.columns = stage.spans[1][place.index[1]]
    tile.channels = joined(stage.spans[2] + place.index[2], count)
    tile.same_input = stage.shares_input and channels_inside and place.index[2] > 0
    place.index[2] += count - 1
    for level in range(2, -1, -1):
        axis = stage.order[level]
        place.index[axis] += 1
        if place.index[axis] < stage.counts[axis]:
            return count
        place.index[axis] = 0
    place.image += 1
    return count


cdef void run_layer(const Run* run, Tile* tile, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    """Run a layer's tiles. Each is set up a turn early, so the one before can prefetch for it."""
    cdef Place place = place_of(run.stages, first)
    tile.image = place.image
    take_stage(run, tile, 0)
    tile.far, tile.large_output = outgrows_core(run, end - first), run.large_output
    cdef Tile other = tile[0]
    cdef Tile* next = &other
    first += take_tiles(run, tile, &place, end - first)
    tile.same_input = False
    while first < end:
        first += take_tiles(run, next, &place, end - first)
        tile.next = next if run.traffic >= LARGE_TRAFFIC else NULL
        run.stages.loop(tile)
        tile, next = next, tile
    tile.next = NULL
    run.stages.loop(tile)


cdef inline bint move_on(const Stage* stage, Tile* tile, int axis, Py_ssize_t index) noexcept nogil:
    """Move a tile from this span across a band to the next, or else further along the band's axis.

    Returns whether it is still within the image.
    """
    cdef const Axis* along = axis_of(stage, axis)
    cdef Span* span = &tile.columns if axis else &tile.rows
    cdef Span* across = &tile.rows if axis else &tile.columns
    index = (index + 1) % stage.counts[1 - axis]
    across[0] = stage.spans[1 - axis][index]
    span.start += 0 if index else span.count * along.out_step
    return span.start + (span.count - 1) * along.out_step < out_size(along, &stage.cuts[axis])


cdef inline void run_across(
    const Stage* stage, Tile* tile, int axis, Span span, bint prefetches
) noexcept nogil:
    """Run the tiles that have this span of the rows, or of the columns."""
    cdef Py_ssize_t other, channel, count = stage.counts[2] if stage.joins_channels else 1
    cdef Tile next
    for other in range(stage.counts[1 - axis]):
        tile.rows = stage.spans[0][other] if axis else span
        tile.columns = span if axis else stage.spans[1][other]
        for channel in range(stage.counts[2] // count):
            tile.channels = joined(stage.spans[2] + channel, count)
            tile.same_input = stage.shares_input and channel > 0
            if prefetches:
                next = tile[0]
                tile.next = &next if move_on(stage, &next, axis, other) else NULL
            stage.loop(tile)
    tile.next = NULL


cdef void run_band(
    const Stage* stage, Tile* tile, int axis, Span band, bint prefetches
) noexcept nogil:
    """Run one stage of a band, view by view, in tiles that fit its buffers."""
    cdef const Cut* cut = &stage.cuts[axis]
    cdef Py_ssize_t phase, piece, pieces, length, first, end, step = axis_of(stage, axis).out_step
    cdef Span span
    for phase in range(min(step, band.count)):
        first, length = 0, ceil_div(band.count - phase, step)
        pieces = ceil_div(length, cut.size)
        for piece in range(1, pieces + 1):
            end = piece_end(cut, length, piece, pieces)
            span, first = Span(band.start + phase + first * step, end - first), end
            run_across(stage, tile, axis, span, prefetches)


cdef inline void slide(
    const Stage* stage, char* held, Py_ssize_t start, Py_ssize_t size
) noexcept nogil:
    """Move so many bytes to the front of a held band, or of each of its planes."""
    cdef Py_ssize_t _, channels = joined(stage.spans[2], stage.counts[2]).count
    for _ in range(channels if stage.held.channel > stage.held.column else 1):
        memmove(held, held + start, size)
        held += stage.held.channel


cdef inline void pool_band(const Run* run, const Tile* tile, Span rows) noexcept nogil:
    """The job is that of one image, whose input is the held band."""
    cdef const Pool* pool = &run.pool
    cdef char* operands[2]
    cdef Py_ssize_t first = rows.start * pool.tiles_per_row
    cdef Py_ssize_t end = first + rows.count * pool.tiles_per_row
    operands[0], operands[1] = tile.x.data, tile.y.data
    pool.loop(pool.job, operands, first, end, tile.scratch + pool.scratch_offset)


cdef inline Py_ssize_t end_of(Span span) noexcept nogil:
    return span.start + span.count


cdef inline Py_ssize_t first_new(const Span* needed, const Span* before, int s) noexcept nogil:
    """The first output of a stage that the band before, if there is one, has not made."""
    return max(needed[s].start, end_of(before[s])) if before else needed[s].start


cdef void run_bands(const Run* run, Tile* tile, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    """Take each band through every stage. Outputs that the band before made are reused."""
    cdef const Stage* stage
    cdef const Axis* reader
    cdef const Span* needed
    cdef const Span* before
    cdef Py_ssize_t origins[MOST_STAGES]  # the first output that each stage holds
    cdef Py_ssize_t index, image, band, new, origin, line
    cdef int s, last = run.stage_count - 1
    cdef char* held
    cdef Span fresh
    cdef bint far = outgrows_core(run, end - first)
    for index in range(first, end):
        image, band = index // run.tiles_per_image, index % run.tiles_per_image
        needed = run.bands + band * run.stage_count
        before = needed - run.stage_count if index > first and band > 0 else NULL
        tile.y = image_of(&run.x, image)
        tile.image, tile.next, tile.large_output = image, NULL, False
        for s in range(run.stage_count):
            stage, new = run.stages + s, first_new(needed, before, s)
            take_stage(run, tile, s)
            tile.x, tile.far = tile.y, far and s in (0, last)
            if s == last:
                tile.y, tile.large_output = image_of(&run.y, image), run.large_output
            else:
                # Of the old outputs, keep only those that the next stage's new ones read.
                reader = axis_of(stage + 1, run.band_axis)
                origin = first_new(needed, before, s + 1) * reader.stride - reader.pad_before
                origin = min(max(origin, needed[s].start), new)
                held, tile.y = tile.scratch + stage.held_offset, stage.held
                line = tile.y.column if run.band_axis else tile.y.row
                if origin < new:
                    slide(stage, held, (origin - origins[s]) * line, (new - origin) * line)
                tile.y.data, origins[s] = held - origin * line, origin
            if stage.loop == NULL:
                pool_band(run, tile, needed[s])
            else:
                fresh = Span(new, end_of(needed[s]) - new)
                run_band(stage, tile, run.band_axis, fresh, s == 0 and run.traffic >= LARGE_TRAFFIC)


cdef int execute_window(const Run* run, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    """Returns 1 if there was no memory for scratch."""
    cdef Tile tile
    cdef Realigned realigned = Realigned(Span(0, 0), 0)
    if first == end:
        return 0
    tile.scratch = thread_scratch(run.scratch_size)
    if tile.scratch == NULL:
        return 1
    tile.realigned = &realigned
    cdef uint64_t mode = get_float_mode()
    set_float_mode(PLAIN_FLOAT_MODE)
    if run.stage_count == 1:
        run_layer(run, &tile, first, end)
    else:
        run_bands(run, &tile, first, end)
    set_float_mode(mode)
    if run.large_output:
        finish_streaming()
    return 0


cdef inline int run_slice(
    const Run* run, const int64_t* bounds, Py_ssize_t index, Py_ssize_t slices
) noexcept nogil:
    """One of `slices` equal parts of the window from bounds[0] to bounds[1]."""
    cdef Py_ssize_t size = (bounds[1] - bounds[0] + slices - 1) // slices
    cdef Py_ssize_t first = bounds[0] + index * size
    return execute_window(run, first, min(first + size, bounds[1])) if first < bounds[1] else 0


cdef int run_windows(
    const Run* run, const int64_t* bounds, Py_ssize_t count, Py_ssize_t index, Py_ssize_t slices
) noexcept nogil:
    cdef Py_ssize_t window
    cdef int failures = 0
    if count == 1:
        return run_slice(run, bounds, index, slices)
    # Windows are dealt out in turn, so all of them run however many threads OpenMP grants.
    cdef int threads = min(count, visible_processors())
    for window in prange(count, num_threads=threads, schedule="static", chunksize=1):
        failures += run_slice(run, bounds + window, index, slices)
    return failures
