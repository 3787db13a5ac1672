# The register tile for 3×3 kernels, which do too little per input to load it three times.
#
# All the weights stay in registers while a strip rolls down the tile. Each row of input is
# loaded once and feeds three rows of sums: it starts one, continues one and ends one.

cdef enum:
    ROLLING_STRIP = 7
    ROLLING_STRIP_16 = 3  # with 16 registers
    TOP = 1  # flags for the roles of a row of input: the kernel rows that multiply it
    MIDDLE = 2
    BOTTOM = 4


cdef struct Shape:  # constants, for which the compiler makes a copy of the loop
    int outputs
    int stride
    Kind kind  # of the input
    bint shared  # with a multiplier, neighbouring lanes share an input channel


cdef struct Roll:
    vec weights[3][3]
    vec starting[ROLLING_STRIP]
    vec halfway[ROLLING_STRIP]
    vec ending[ROLLING_STRIP]
    ivec places  # where channels are shared: the lane that each output reads
    const char* header  # the bias, and then any requantization scale and the taps
    const char* x
    char* y
    Py_ssize_t ahead
    Py_ssize_t row  # of input
    unsigned present  # a bit for each column that is not padding


cdef inline void feed(
    Shape shape, int roles, Roll* roll, vec value, int first_input, int tap
) noexcept nogil:
    """Add one tap to the sums whose window starts at `first_input`, if there are any."""
    cdef int j = first_input // shape.stride
    if first_input >= 0 and first_input % shape.stride == 0 and j < shape.outputs:
        if roles & BOTTOM:
            roll.ending[j] = vfma(value, roll.weights[2][tap], roll.ending[j])
        if roles & MIDDLE:
            roll.halfway[j] = vfma(value, roll.weights[1][tap], roll.halfway[j])
        if roles & TOP:
            roll.starting[j] = vfma(value, roll.weights[0][tap], roll.starting[j])


cdef inline void roll_row(
    Shape shape, int roles, Roll* roll, const Stencil* stencil, const Phase* along
) noexcept nogil:
    cdef const Phase* across = &stencil.across
    cdef unsigned present = opaque(roll.present if across.first <= roll.row < across.end else 0)
    cdef const char* p = roll.x
    cdef vec value
    cdef int i, tap
    for i in range(shape.outputs):
        if roles & BOTTOM:
            roll.ending[i] = roll.halfway[i]
        if roles & MIDDLE:
            roll.halfway[i] = roll.starting[i]
        if roles & TOP:
            roll.starting[i] = vload(roll.header)
    for i in range((shape.outputs - 1) * shape.stride + 3):
        if likely(present & (1u << i)):
            value = load_lanes(shape.kind, p, LANES, 0)
            value = vkeep(vpermute(value, roll.places) if shape.shared else value)
            prefetch(p + roll.ahead)
            for tap in range(3):
                feed(shape, roles, roll, value, i - tap, tap)
        p = advance(p, along.x_step)
    roll.x += across.x_step
    roll.row += 1
    if roles & BOTTOM:
        store_strip(shape.outputs, roll.ending, stencil, roll.header, roll.y, along)
        prefetch_outputs_after(shape.outputs, stencil, roll.y, along)
        roll.y += across.y_step
        look_ahead(stencil.lookahead, along.outputs)


cdef inline void roll_strips(Shape shape, const Stencil* stencil, Phase along) noexcept nogil:
    cdef Roll roll
    cdef Py_ssize_t vector, start, channel, _, rows = stencil.across.outputs
    cdef Py_ssize_t x_size = item_size(shape.kind), y_size = item_size(stencil.y_kind)
    cdef int tap
    roll.present = columns_present(&along, 3)
    roll.header = stencil.weights
    for vector from 0 <= vector < stencil.width + stencil.lag by LANES:
        start = vector_start(vector - stencil.lag, stencil.width)
        channel = share_channels(stencil, start, &roll.places) if shape.shared else start
        roll.x = stencil.x + channel * x_size + along.x_offset + stencil.across.x_offset
        roll.y = stencil.y + start * y_size + along.y_offset + stencil.across.y_offset
        roll.row, roll.ahead = 0, distance_ahead(stencil, &along, channel * x_size)
        for tap in range(9):
            roll.weights[tap // 3][tap % 3] = vload(
                roll.header + (1 + stencil.job.scaled + tap) * VECTOR_BYTES
            )
        roll_row(shape, TOP, &roll, stencil, &along)
        if shape.stride == 1 and rows > 1:
            roll_row(shape, TOP | MIDDLE, &roll, stencil, &along)
            for _ in range(rows - 2):
                roll_row(shape, TOP | MIDDLE | BOTTOM, &roll, stencil, &along)
            roll_row(shape, MIDDLE | BOTTOM, &roll, stencil, &along)
        else:
            roll_row(shape, MIDDLE, &roll, stencil, &along)
            for _ in range(rows - 1 if shape.stride == 2 else 0):
                roll_row(shape, TOP | BOTTOM, &roll, stencil, &along)
                roll_row(shape, MIDDLE, &roll, stencil, &along)
        roll_row(shape, BOTTOM, &roll, stencil, &along)
        roll.header += stencil.job.weights_block


cdef inline void roll_from(Kind kind, bint shared, const Stencil* stencil) noexcept nogil:
    cdef Strips strips = strips_of(&stencil.along)
    cdef Phase strip
    cdef int longest = ROLLING_STRIP if REGISTERS == 32 else ROLLING_STRIP_16
    cdef int shorter = 4 if REGISTERS == 32 else 2
    while next_strip(&strips, min(longest, stencil.job.direct.strip)):
        strip = strips.strip
        if strip.stride == 2 and strip.outputs > shorter:
            roll_strips(Shape(longest, 2, kind, shared), stencil, strip)
        elif strip.stride == 2:
            roll_strips(Shape(shorter, 2, kind, shared), stencil, strip)
        elif strip.outputs > shorter:
            roll_strips(Shape(longest, 1, kind, shared), stencil, strip)
        elif REGISTERS == 32 and strip.outputs <= 2:  # the views of a widely dilated layer
            roll_strips(Shape(2, 1, kind, shared), stencil, strip)
        else:
            roll_strips(Shape(shorter, 1, kind, shared), stencil, strip)


cdef void roll_reals(const Stencil* stencil) noexcept nogil:
    roll_from(real_kind(), False, stencil)


cdef void roll_shared(const Stencil* stencil) noexcept nogil:
    roll_from(real_kind(), True, stencil)


cdef void roll_halves(const Stencil* stencil) noexcept nogil:
    roll_from(FLOAT16, False, stencil)
