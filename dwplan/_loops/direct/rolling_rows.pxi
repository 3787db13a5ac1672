# The register tile for 3×3 kernels with vectors along rows: as in rolling.pxi, each row of input
# starts one row of sums, continues one and ends one. Here its three taps are three loads, and
# masks stand in for the padding. Without masks, rows come loaded and with their padding.
#
# The sums of one column of vectors would mostly wait for each other, so two roll at once.

cdef enum RowForm:
    PLANES
    STRIDED_PLANES
    STRIDED_ADJACENT  # the same, where the taps of a row are neighbours
    INTERLEAVED
    INTERLEAVED_SHARED  # the same, where neighbouring outputs have the same input


cdef enum Partner:  # where the second column is
    ALONE
    SAME_PLANE  # `interleave` vectors further on, and so with the same weights
    NEXT_PLANE


cdef struct Stepping:  # constants, for which the compiler makes a copy of the loop
    RowForm form
    Partner partner


cdef struct Footing:  # where a column lies in its rows
    lane_mask masks[3][2]  # for each tap; with stride 2, of each of the two vectors that it spans
    ivec inputs  # with a multiplier: the lane of input that each output reads
    Py_ssize_t x_offset
    Py_ssize_t y_offset


cdef struct Column:  # one vector of every row
    vec starting
    vec halfway
    vec ending
    vec bias
    vec weights[3][3]


cdef struct Descent:  # the progress of the columns down a plane
    const char* x
    char* y
    size_t row  # counted from the first that is not padding
    size_t rows
    Py_ssize_t x_step
    Py_ssize_t y_step
    Py_ssize_t tap_step
    Py_ssize_t x_second  # bytes from the first column to the second
    Py_ssize_t y_second
    Py_ssize_t ahead
    Py_ssize_t y_ahead
    Py_ssize_t lanes  # that hold outputs
    const Stencil* stencil
    const char* header


cdef inline int stride_of(Stepping stepping) noexcept nogil:
    return 2 if stepping.form in (STRIDED_PLANES, STRIDED_ADJACENT) else 1


cdef inline int columns_of(Stepping stepping) noexcept nogil:
    return 1 if stepping.partner == ALONE else 2


cdef inline vec load_pixels(const char* p, lane_mask mask) noexcept nogil:
    return vkeep(vload_masked(p, mask, vsplat(0)) if MASKS else vload(p))


cdef inline void load_inputs(
    RowForm form, vec* inputs, const Footing* footing, const char* p, Py_ssize_t tap_step
) noexcept nogil:
    """Load the vector of inputs for each of the three taps of a row."""
    cdef vec first, second
    cdef int tap
    if form == STRIDED_ADJACENT:  # the last tap reads the first one's inputs, moved by one lane
        first = load_pixels(p, footing.masks[0][0])
        second = load_pixels(p + VECTOR_BYTES, footing.masks[1][0])
        inputs[0] = vshuffle(first, second, even_lanes())
        inputs[1] = vshuffle(first, second, iadd(even_lanes(), isplat(1)))
        inputs[2] = vshift_in(inputs[0], load_pixels(p + 2 * VECTOR_BYTES, footing.masks[2][0]))
        return
    for tap in range(3):
        inputs[tap] = load_pixels(p + tap * tap_step, footing.masks[tap][0])
        if form == INTERLEAVED_SHARED:
            inputs[tap] = vpermute(inputs[tap], footing.inputs)
        elif form == STRIDED_PLANES:
            second = load_pixels(p + tap * tap_step + VECTOR_BYTES, footing.masks[tap][1])
            inputs[tap] = vshuffle(inputs[tap], second, even_lanes())


cdef inline void end_row(Stepping stepping, Column* columns, Descent* at) noexcept nogil:
    cdef const Stencil* stencil = at.stencil
    cdef const char* requant_scales = at.header + stencil.weights_entry
    cdef Py_ssize_t lanes = LANES if stepping.partner == SAME_PLANE else at.lanes
    cdef int i
    for i in range(columns_of(stepping)):
        if stencil.job.clamped:  # requantized sums always are
            scale_and_clamp(stencil.job, &columns[i].ending, 1, requant_scales)
            requant_scales += stencil.weights_across if stepping.partner == NEXT_PLANE else 0
    for i in range(columns_of(stepping)):
        store_lanes(real_kind(), at.y + i * at.y_second, columns[i].ending, lanes, 0)
        if stepping.form < INTERLEAVED:
            prefetch_far(at.y + at.y_ahead + i * at.y_second)
    if stepping.form >= INTERLEAVED:
        look_ahead(stencil.lookahead, columns_of(stepping))
    at.y += at.y_step


cdef inline void descend(
    Stepping stepping, int roles, const Footing* footings, Column* columns, Descent* at
) noexcept nogil:
    """Feed one row of input to the columns."""
    cdef Column* column
    cdef const Column* owner  # the column that holds its weights
    cdef const Footing* footing
    cdef const char* p
    cdef vec inputs[3]
    cdef int i, tap
    for i in range(columns_of(stepping)):
        column = columns + i
        if roles & BOTTOM:
            column.ending = column.halfway
        if roles & MIDDLE:
            column.halfway = column.starting
        if roles & TOP:
            column.starting = columns[i * (stepping.partner == NEXT_PLANE)].bias
    if likely(at.row < at.rows):
        for i in range(columns_of(stepping)):
            column, owner = columns + i, columns + i * (stepping.partner == NEXT_PLANE)
            p = at.x + i * at.x_second
            footing = footings + i * (stepping.partner == SAME_PLANE)
            load_inputs(stepping.form, inputs, footing, p, at.tap_step)
            for tap in range(3):
                if roles & BOTTOM:
                    column.ending = vfma(inputs[tap], owner.weights[2][tap], column.ending)
                if roles & MIDDLE:
                    column.halfway = vfma(inputs[tap], owner.weights[1][tap], column.halfway)
                if roles & TOP:
                    column.starting = vfma(inputs[tap], owner.weights[0][tap], column.starting)
            for tap in range(stride_of(stepping) if stepping.form < INTERLEAVED else 0):
                prefetch_far(p + at.ahead + tap * VECTOR_BYTES)
    at.x, at.row = at.x + at.x_step, at.row + 1
    if roles & BOTTOM:
        end_row(stepping, columns, at)


cdef inline ivec places_in_joined_rows(const Stencil* stencil, Py_ssize_t start) noexcept nogil:
    cdef Py_ssize_t _, length = stencil.joined_rows
    cdef ivec places = iadd(lane_numbers(), isplat(<unsigned>start % <unsigned>length))
    for _ from 0 <= _ < min(LANES, stencil.width - length) by length:  # never past the last row
        places = iwrap(places, length)
    return iadd(places, isplat(-stencil.first_lane))


cdef inline void find_footing(
    Stepping stepping, Footing* footing, const Stencil* stencil, Py_ssize_t vector
) noexcept nogil:
    cdef Py_ssize_t shift, start = vector_start(vector, stencil.width)
    cdef Py_ssize_t first_input = start * stride_of(stepping)
    cdef int tap
    if stepping.form == INTERLEAVED_SHARED:
        first_input = start // stencil.job.multiplier
        footing.inputs = inputs_of_lanes(stencil.job.multiplier, start)
    footing.x_offset, footing.y_offset = first_input * REAL_BYTES, start * REAL_BYTES
    cdef ivec places = places_in_row(stencil, first_input)
    if stepping.form == PLANES and stencil.joined_rows:
        places = places_in_joined_rows(stencil, start)
    for tap in range(3):
        shift = tap * (LANES if stepping.form == STRIDED_ADJACENT else stencil.shifts[1])
        footing.masks[tap][0] = lanes_in_row(stencil, places, shift)
        footing.masks[tap][1] = lanes_in_row(stencil, places, shift + LANES)


cdef inline void load_weights(
    RowForm form, Column* column, const Stencil* stencil, const char* header
) noexcept nogil:
    cdef const char* p = header + (1 + stencil.job.scaled) * stencil.weights_entry
    cdef int tap
    column.bias = vload(header)
    for tap in range(9):
        if form < INTERLEAVED:
            column.weights[tap // 3][tap % 3] = vbroadcast(p + tap * REAL_BYTES)
        else:
            column.weights[tap // 3][tap % 3] = vload(p + tap * stencil.weights_line)


cdef inline void roll_columns(
    Stepping stepping, const Stencil* stencil, Py_ssize_t vector, Py_ssize_t plane, Py_ssize_t end
) noexcept nogil:
    """Roll down the planes in [plane, end). `along` is the rows, and `across` the planes."""
    cdef Footing footings[2]
    cdef Column columns[2]
    cdef Descent at
    cdef const Phase* down = &stencil.along
    cdef const Phase* planes = &stencil.across
    cdef size_t last
    cdef Py_ssize_t partner
    at.rows, at.x_step, at.y_step = max(down.end - down.first, 0), down.x_step, down.y_step
    at.stencil, at.tap_step = stencil, stencil.lines[1]
    at.ahead, at.y_ahead = stencil.ahead, stencil.y_ahead
    at.lanes = min(stencil.width, LANES) if MASKS else LANES
    at.x_second, at.y_second = planes.x_step, planes.y_step
    find_footing(stepping, footings, stencil, vector)
    if stepping.partner == SAME_PLANE:
        partner = vector + stencil.job.direct.interleave * LANES
        find_footing(stepping, footings + 1, stencil, partner)
        at.x_second = footings[1].x_offset - footings[0].x_offset
        at.y_second = footings[1].y_offset - footings[0].y_offset
    while plane < end:
        at.x = stencil.x + footings[0].x_offset + down.x_offset + plane * planes.x_step
        at.y = stencil.y + footings[0].y_offset + down.y_offset + plane * planes.y_step
        at.header = weights_at(stencil, vector) + plane * stencil.weights_across
        load_weights(stepping.form, columns, stencil, at.header)
        if stepping.partner == NEXT_PLANE:
            load_weights(stepping.form, columns + 1, stencil, at.header + stencil.weights_across)
        at.row, last = -down.first, down.outputs * stride_of(stepping) - down.first
        descend(stepping, TOP, footings, columns, &at)
        if stride_of(stepping) == 1 and down.outputs > 1:
            descend(stepping, TOP | MIDDLE, footings, columns, &at)
            while at.row != last:
                descend(stepping, TOP | MIDDLE | BOTTOM, footings, columns, &at)
            descend(stepping, MIDDLE | BOTTOM, footings, columns, &at)
        else:
            descend(stepping, MIDDLE, footings, columns, &at)
            while stride_of(stepping) == 2 and at.row != last:
                descend(stepping, TOP | BOTTOM, footings, columns, &at)
                descend(stepping, MIDDLE, footings, columns, &at)
        descend(stepping, BOTTOM, footings, columns, &at)
        plane += 2 if stepping.partner == NEXT_PLANE else 1


cdef inline void roll_all_columns(RowForm form, const Stencil* stencil) noexcept nogil:
    cdef Py_ssize_t vector, first = 0, group = stencil.job.direct.interleave * LANES
    cdef Py_ssize_t paired = 0, planes = stencil.across.outputs
    # A partial second column moves back to end with the row. Interleaved, it would then need
    # other weights than the first, so there it has to be whole.
    cdef Py_ssize_t least = 2 * group if form >= INTERLEAVED else LANES + 1
    while REGISTERS == 32 and first + least <= stencil.width:
        for vector from first <= vector < first + group by LANES:
            roll_columns(Stepping(form, SAME_PLANE), stencil, vector, 0, planes)
        first += 2 * group
    for vector from first <= vector < stencil.width by LANES:
        if REGISTERS == 32 and form == PLANES and planes > 1:
            paired = planes // 2 * 2
            roll_columns(Stepping(form, NEXT_PLANE), stencil, vector, 0, paired)
        if paired < planes:
            roll_columns(Stepping(form, ALONE), stencil, vector, paired, planes)


cdef void roll_interleaved(const Stencil* stencil) noexcept nogil:
    if stencil.job.multiplier > 1:
        roll_all_columns(INTERLEAVED_SHARED, stencil)
    else:
        roll_all_columns(INTERLEAVED, stencil)


cdef void roll_planes(const Stencil* stencil) noexcept nogil:
    roll_all_columns(PLANES, stencil)


cdef void roll_strided_planes(const Stencil* stencil) noexcept nogil:
    if stencil.lines[1] == REAL_BYTES:
        roll_all_columns(STRIDED_ADJACENT, stencil)
    else:
        roll_all_columns(STRIDED_PLANES, stencil)
