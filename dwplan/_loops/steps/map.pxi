# An elementwise program, a copy or a lookup. A tile is one flat run, so that vectors are full
# however few the channels are. Tensors that are not dense within it go through scratch.
# Operands: the inputs, y, the instructions or the table, the numbers.

cdef enum:
    MOST_INPUTS = 8
    MOST_SOURCES = 256


cdef struct MapJob:
    Grid grid
    Layout layouts[MOST_INPUTS + 1]  # of the inputs, and then of y
    float scales[MOST_INPUTS + 1]  # with which those of 8 bits are dequantized or quantized
    int inputs
    int instructions
    int first  # an 8-bit input that starts in the accumulator and is no source, or -1
    bint copies  # the only input, with no program
    bint buffered  # such a copy transposes into scratch, even if y has lines
    bint looks_up  # such a copy replaces each byte by its entry in the table
    int numbers
    int temporaries
    Py_ssize_t buffer_size  # for each input and for y, at the start of scratch


cdef inline Scaling scaling_of(const MapJob* job, int tensor) noexcept nogil:
    return Scaling(job.layouts[tensor].kind, job.layouts[tensor].zero, job.scales[tensor])


cdef inline void store_quantized(char* y, vec* accumulator, Scaling scaling) noexcept nogil:
    cdef int i, high = highest(scaling.kind)
    if scaling.scale != 1:
        for i in range(ACCUMULATOR):
            accumulator[i] = vdiv(accumulator[i], vsplat(scaling.scale))
    for i in range(0, ACCUMULATOR, 4):
        vstore(y + i * LANES, rounded_bytes(accumulator + i, scaling.kind, scaling.zero, high))


cdef void map_run(
    const MapJob* job, const Instruction* program, const Vectors* sources, char* y, Py_ssize_t count
) noexcept nogil:
    """The last pass moves back to end with the run, unless the accumulator is longer."""
    cdef vec accumulator[ACCUMULATOR]
    cdef Py_ssize_t i, k, position, last = max(count - ACCUMULATOR * LANES, 0)
    cdef int length = job.instructions
    cdef const char* first = sources[job.first].data if job.first >= 0 else NULL
    cdef Scaling loading = scaling_of(job, max(job.first, 0)), storing = scaling_of(job, job.inputs)
    for i in range(ACCUMULATOR):
        accumulator[i] = vsplat(0)
    for k from 0 <= k < count by ACCUMULATOR * LANES:
        position = min(k, last)
        if first:
            dequantize(ACCUMULATOR, accumulator, first + position, loading)
        interpret(program, length, sources, position, accumulator)
        if is_byte(storing.kind):
            store_quantized(y + position, accumulator, storing)
        else:
            for i in range(ACCUMULATOR):
                vstore(y + (position + i * LANES) * REAL_BYTES, accumulator[i])


cdef inline void map_tile(
    const MapJob* job, char** operands, const Place* place, Vectors* sources, Part* held,
    char* scratch,
) noexcept nogil:
    """`held` is what each input's buffer holds, so that a per-channel input is repeated once."""
    cdef int i
    cdef Kind kind
    cdef Part x, result, y = part_at(place, &job.layouts[job.inputs], operands[job.inputs])
    cdef Py_ssize_t count = size_of(y)
    cdef bint too_short = count < ACCUMULATOR * LANES
    for i in range(job.inputs):
        x = part_at(place, &job.layouts[i], operands[i])
        kind = x.kind if i == job.first else FLOAT32
        sources[i] = Vectors(x.data, REAL_BYTES, VECTOR_BYTES)
        if too_short or not is_dense_as(kind, x):
            sources[i].data = scratch
            if same_part(x, held[i]):
                pass
            elif is_byte(x.kind) and i != job.first:
                widen(dense_like(x, scratch), x, job.scales[i])
            else:
                copy_part(dense_as(kind, x, scratch), x)
            held[i] = x
        scratch += job.buffer_size
    kind = y.kind if is_byte(y.kind) else FLOAT32
    result = dense_as(kind, y, scratch) if too_short or not is_dense_as(kind, y) else y
    map_run(job, <Instruction*>operands[job.inputs + 1], sources, result.data, count)
    store(y, result)


cdef inline void copy_tile(
    const MapJob* job, char** operands, const Place* place, char* scratch
) noexcept nogil:
    cdef Part x = part_at(place, &job.layouts[0], operands[0])
    cdef Part y = part_at(place, &job.layouts[1], operands[1])
    if job.looks_up:
        store_looked_up(<unsigned char*>operands[2], y, x, scratch)
    elif is_byte(y.kind) or (has_lines(y) and not job.buffered):
        copy_part(y, x)
    else:
        copy_part(y, loaded(x, scratch))


cdef void map_loop(
    const void* settings, char** operands, Py_ssize_t first, Py_ssize_t end, char* scratch
) noexcept nogil:
    cdef const MapJob* job = <const MapJob*>settings
    cdef Place place = place_of(&job.grid, first)
    cdef Vectors sources[MOST_SOURCES]
    cdef Part held[MOST_INPUTS]
    cdef Py_ssize_t _
    memset(held, 0, job.inputs * sizeof(Part))
    set_up_sources(
        sources + job.inputs,
        <double*>operands[job.inputs + 2],
        job.numbers,
        job.temporaries,
        scratch + (job.inputs + 1) * job.buffer_size,
    )
    for _ in range(first, end):
        if job.copies:
            copy_tile(job, operands, &place, scratch)
        else:
            map_tile(job, operands, &place, sources, held, scratch)
        move_to_next(&job.grid, &place)
