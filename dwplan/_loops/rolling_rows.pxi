# The register tile for 3×3 kernels with vectors along rows: as in rolling.pxi, each row of input
# starts one row of sums, continues one and ends one. Here its three taps are three loads, and
# masks stand in for the padding. Without masks, rows come loaded and with their padding.

cdef struct Stepping:  # constants, for which the compiler makes a copy of the loop
    int columns
    int stride
    bint adjacent  # with stride 2: the taps of a row are neighbours


cdef struct Column:  # one vector of every row
    vec starting
    vec halfway
    vec ending
    vec taps[3]  # of the row at hand
    lane_mask masks[3][2]  # for each tap; with stride 2, of each of the two vectors that it spans
    vec weights[3][3]  # those of the first column serve both
    Py_ssize_t start


cdef struct Descent:
    const char* x
    char* y
    size_t row  # counted from the first that is not padding
    size_t rows
    Py_ssize_t x_step
    Py_ssize_t y_step
    Py_ssize_t tap_step
    Py_ssize_t second  # bytes from the first column to the second, in the output
    Py_ssize_t ahead
    Py_ssize_t y_ahead
    vec bias
    vec low
    vec high
    bint clamped
    const char* multipliers  # or NULL
    Py_ssize_t lanes  # that hold outputs


cdef inline vec load_pixels(const char* p, lane_mask mask) noexcept nogil:
    return vkeep(vload_masked(p, mask, vsplat(0)) if MASKS else vload(p))


cdef inline void load_taps(
    Stepping stepping, Column* column, const char* p, Py_ssize_t tap_step
) noexcept nogil:
    cdef vec first, second
    cdef int tap
    if stepping.adjacent:  # the last tap's inputs are the first one's, but for one more
        first = load_pixels(p, column.masks[0][0])
        second = load_pixels(p + VECTOR_BYTES, column.masks[0][1])
        column.taps[0] = vshuffle(first, second, even_lanes())
        column.taps[1] = vshuffle(first, second, iadd(even_lanes(), isplat(1)))
        second = load_pixels(p + 2 * VECTOR_BYTES, column.masks[2][0])
        column.taps[2] = vshift_in(column.taps[0], second)
        return
    for tap in range(3):
        column.taps[tap] = load_pixels(p + tap * tap_step, column.masks[tap][0])
        if stepping.stride == 2:
            second = load_pixels(p + tap * tap_step + VECTOR_BYTES, column.masks[tap][1])
            column.taps[tap] = vshuffle(column.taps[tap], second, even_lanes())


cdef inline void descend(Stepping stepping, int roles, Column* columns, Descent* at) noexcept nogil:
    """Feed one row of input to the columns."""
    cdef Column* column
    cdef vec value
    cdef Py_ssize_t lanes = at.lanes if stepping.columns == 1 else LANES
    cdef int i, tap
    for i in range(stepping.columns):
        column = columns + i
        if roles & BOTTOM:
            column.ending = column.halfway
        if roles & MIDDLE:
            column.halfway = column.starting
        if roles & TOP:
            column.starting = at.bias
    if likely(at.row < at.rows):
        for i in range(stepping.columns):
            load_taps(stepping, columns + i, at.x + i * stepping.stride * at.second, at.tap_step)
        for tap in range(3):
            for i in range(stepping.columns):
                column = columns + i
                value = column.taps[tap]
                if roles & BOTTOM:
                    column.ending = vfma(value, columns.weights[2][tap], column.ending)
                if roles & MIDDLE:
                    column.halfway = vfma(value, columns.weights[1][tap], column.halfway)
                if roles & TOP:
                    column.starting = vfma(value, columns.weights[0][tap], column.starting)
        for i in range(stepping.columns * stepping.stride):
            prefetch_far(at.x + at.ahead + i * VECTOR_BYTES)
    at.x, at.row = at.x + at.x_step, at.row + 1
    if roles & BOTTOM:
        if at.clamped:
            for i in range(stepping.columns):
                if unlikely(at.multipliers != NULL):
                    columns[i].ending = scaled(columns[i].ending, vload(at.multipliers))
                columns[i].ending = vat_most(vat_least(columns[i].ending, at.low), at.high)
        for i in range(stepping.columns):
            store_lanes(real_kind(), at.y + i * at.second, columns[i].ending, lanes, 0)
            prefetch_far(at.y + at.y_ahead + i * VECTOR_BYTES)
        at.y += at.y_step


cdef inline ivec places_in_joined_rows(const Stencil* stencil, Py_ssize_t start) noexcept nogil:
    cdef Py_ssize_t _, length = stencil.joined_rows
    cdef ivec places = iadd(lane_numbers(), isplat(<unsigned>start % <unsigned>length))
    for _ from 0 <= _ < LANES by length:
        places = iwrap(places, length)
    return iadd(places, isplat(-stencil.first_lane))


cdef inline void aim_column(
    Stepping stepping, Column* column, const Stencil* stencil, Py_ssize_t vector
) noexcept nogil:
    column.start = vector_start(vector, stencil.width)
    cdef ivec places = places_in_row(stencil, column.start * stepping.stride)
    cdef Py_ssize_t shift
    cdef int tap
    if stepping.stride == 1 and stencil.joined_rows:
        places = places_in_joined_rows(stencil, column.start)
    for tap in range(3):
        shift = tap * (LANES if stepping.adjacent else stencil.shifts[1])
        column.masks[tap][0] = lanes_in_row(stencil, places, shift)
        column.masks[tap][1] = lanes_in_row(stencil, places, shift + LANES)


cdef inline void roll_columns(
    Stepping stepping, const Stencil* stencil, Py_ssize_t vector
) noexcept nogil:
    """`along` is the rows, and `across` the planes. Columns a period apart share their weights."""
    cdef Column columns[2]
    cdef Descent at
    cdef Phase down = stencil.along, planes = stencil.across
    cdef Py_ssize_t plane, _, entry = stencil.weights_entry
    cdef const char* header = weights_at(stencil, vector)
    cdef const char* weights
    cdef int tap, stride = stepping.stride
    at.rows, at.x_step, at.y_step = max(down.end - down.first, 0), down.x_step, down.y_step
    at.tap_step, at.clamped = stencil.lines[1], stencil.job.clamped
    at.ahead, at.y_ahead = stencil.ahead, stencil.y_ahead
    at.low, at.high = clamp_bound(stencil.job, 0), clamp_bound(stencil.job, 1)
    at.lanes = min(stencil.width, LANES) if MASKS else LANES
    aim_column(stepping, columns, stencil, vector)
    if stepping.columns == 2:
        aim_column(stepping, columns + 1, stencil, vector + stencil.job.period * LANES)
    at.second = (columns[stepping.columns - 1].start - columns[0].start) * REAL_BYTES
    for plane in range(planes.outputs):
        at.x = stencil.x + columns[0].start * stride * REAL_BYTES
        at.x += down.x_offset + plane * planes.x_step
        at.y = stencil.y + columns[0].start * REAL_BYTES + down.y_offset + plane * planes.y_step
        at.row, at.bias = -down.first, vload(header)
        at.multipliers = header + entry if stencil.job.scaled else NULL
        weights = header + (1 + stencil.job.scaled) * entry
        for tap in range(9):
            columns[0].weights[tap // 3][tap % 3] = load_weight(stencil, weights)
            weights += stencil.weights_line
        descend(stepping, TOP, columns, &at)
        if stride == 1 and down.outputs > 1:
            descend(stepping, TOP | MIDDLE, columns, &at)
            for _ in range(down.outputs - 2):
                descend(stepping, TOP | MIDDLE | BOTTOM, columns, &at)
            descend(stepping, MIDDLE | BOTTOM, columns, &at)
        else:
            descend(stepping, MIDDLE, columns, &at)
            for _ in range(down.outputs - 1 if stride == 2 else 0):
                descend(stepping, TOP | BOTTOM, columns, &at)
                descend(stepping, MIDDLE, columns, &at)
        descend(stepping, BOTTOM, columns, &at)
        header += stencil.weights_across


cdef inline void roll_all_columns(int stride, bint adjacent, const Stencil* stencil) noexcept nogil:
    """Two at a time if they can, since the sums of one would mostly wait for each other."""
    cdef Py_ssize_t vector, first = 0, group = stencil.job.period * LANES
    # A second column may move back to end with the row only if that keeps its weights.
    cdef Py_ssize_t least = 2 * group if stencil.job.period > 1 else LANES + 1
    while REGISTERS == 32 and first + least <= stencil.width:
        for vector from first <= vector < first + group by LANES:
            roll_columns(Stepping(2, stride, adjacent), stencil, vector)
        first += 2 * group
    for vector from first <= vector < stencil.width by LANES:
        roll_columns(Stepping(1, stride, adjacent), stencil, vector)


cdef void roll_rows(const Stencil* stencil) noexcept nogil:
    if stencil.along.stride == 1:
        roll_all_columns(1, False, stencil)
    elif stencil.lines[1] == REAL_BYTES:
        roll_all_columns(2, True, stencil)
    else:
        roll_all_columns(2, False, stencil)
