# Applying an epilogue to a tile's result, in place, while that is in cache.
#
# The interpreter takes a block at a time: one vector from each of ACCUMULATOR lines. It reads
# reals where they lie. Other elements, and blocks that are cut short, are gathered on the stack.

cdef enum:
    FEW_VECTORS = 4  # in a line: so few are each taken down all the lines in turn


cdef struct Strided:  # one tensor's part of a tile. Axes go from the result's outermost inwards
    char* data
    Py_ssize_t steps[3]
    Kind kind
    bint swapped


cdef struct Walk:
    const Epilogue* epilogue
    int tensors  # the result, and then the operands
    Strided lines[1 + EPILOGUE_OPERANDS]
    Py_ssize_t counts[3]
    Vectors sources[EPILOGUE_SOURCES]
    vec blocks[EPILOGUE_SOURCES][ACCUMULATOR]  # room for each source


cdef inline Strided strided_like(Tensor tensor, const Tensor* result) noexcept nogil:
    cdef Strided lines
    lines.data, lines.kind, lines.swapped = tensor.data, tensor.kind, tensor.swapped
    if result.channel == REAL_BYTES:
        lines.steps[0], lines.steps[1], lines.steps[2] = tensor.row, tensor.column, tensor.channel
    else:
        lines.steps[0], lines.steps[1], lines.steps[2] = tensor.channel, tensor.row, tensor.column
    return lines


cdef inline void join_axes(Walk* walk, int outer, int inner) noexcept nogil:
    """Merge `outer` into `inner`, if it continues `inner` in every tensor."""
    cdef Py_ssize_t* steps
    cdef int t
    if walk.counts[inner] == 1 and (inner == 1 or walk.lines[0].steps[outer] == REAL_BYTES):
        for t in range(walk.tensors):
            walk.lines[t].steps[inner] = walk.lines[t].steps[outer]
    for t in range(walk.tensors):
        steps = &walk.lines[t].steps[0]
        if steps[outer] != walk.counts[inner] * steps[inner]:
            return
    walk.counts[inner] *= walk.counts[outer]
    walk.counts[outer] = 1


cdef inline bint has_reals(const Strided* lines) noexcept nogil:
    return lines.kind == real_kind() and not lines.swapped


cdef void gather(
    vec* block, const Strided* lines, char* first, Py_ssize_t step, Py_ssize_t count, Py_ssize_t lanes
) noexcept nogil:
    """The first `lanes` lanes of `count` vectors. The rest of the block is zero."""
    cdef Py_ssize_t i
    cdef Box box
    for i in range(ACCUMULATOR):
        block[i] = vsplat(0)
    if has_reals(lines) and lines.steps[2] == REAL_BYTES:
        for i in range(count):
            block[i] = load_lanes(real_kind(), first + i * step, lanes, 0)
    elif has_reals(lines) and lines.steps[2] == 0:
        for i in range(count):
            block[i] = vbroadcast(first + i * step)
    elif stores_half() and lines.kind == FLOAT16 and lines.steps[2] == 2 and not lines.swapped:
        for i in range(count):
            block[i] = load_lanes(FLOAT16, first + i * step, lanes, 0)
    else:
        box.array, box.scratch, box.zero, box.outer = first, <char*>block, 0, Dimension(1, 0, 0)
        box.middle = Dimension(count, step, VECTOR_BYTES)
        box.inner = Dimension(lanes, lines.steps[2], REAL_BYTES)
        load_box(box, lines.kind, lines.swapped)


cdef void interpret_blocks(const Walk* walk, Py_ssize_t count) noexcept nogil:
    cdef vec x[ACCUMULATOR]
    cdef Py_ssize_t position
    cdef Reader result
    cdef int i
    for position in range(count):
        result = reader_of(walk.sources, position)
        for i in range(ACCUMULATOR):
            x[i] = read(&result, i)
        interpret(walk.epilogue.program, walk.epilogue.length, walk.sources, position, x)
        for i in range(ACCUMULATOR):
            vstore(seek(&result, i), x[i])


cdef void shortcut_blocks(const Walk* walk, Py_ssize_t count) noexcept nogil:
    """A shortcut needs no dispatch, so it goes a vector at a time, which suits the prefetchers."""
    cdef Shortcut shortcut = walk.epilogue.shortcut
    cdef Vectors result = walk.sources[0], addend = walk.sources[shortcut.adds]
    cdef vec x, floor = vsplat(shortcut.floor)
    cdef Py_ssize_t _, i, length = ACCUMULATOR
    if result.pace == length * result.step and addend.pace == length * addend.step:
        count, length = 1, count * length
    for _ in range(count):
        for i in range(length):
            x = vload(result.data + i * result.step)
            activate(&shortcut, &x, 1)
            if shortcut.adds:
                x = added(x, addend.data + i * addend.step, LANES, floor)
            vstore(result.data + i * result.step, x)
        result.data += result.pace
        addend.data += addend.pace


cdef inline void finish_blocks(const Walk* walk, Py_ssize_t count) noexcept nogil:
    """Apply the epilogue at the first `count` positions of the sources, and overwrite the first."""
    if walk.epilogue.has_shortcut:
        shortcut_blocks(walk, count)
    else:
        interpret_blocks(walk, count)


cdef void finish_run(
    Walk* walk, const Vectors* run, Py_ssize_t blocks, Py_ssize_t count, Py_ssize_t lanes
) noexcept nogil:
    """So many blocks of each tensor in `run`, each of `count` vectors with `lanes` lanes."""
    cdef bint whole = count == ACCUMULATOR and lanes == LANES
    cdef bint[1 + EPILOGUE_OPERANDS] in_place
    cdef bint all_in_place = True
    cdef Py_ssize_t block, i
    cdef char* first
    cdef int t
    for t in range(walk.tensors):
        in_place[t] = whole and has_reals(&walk.lines[t]) and walk.lines[t].steps[2] == REAL_BYTES
        all_in_place &= in_place[t]
        walk.sources[t] = run[t]
    if all_in_place:
        finish_blocks(walk, blocks)
        return
    for block in range(blocks):
        for t in range(walk.tensors):
            first = run[t].data + block * run[t].pace
            if in_place[t]:
                walk.sources[t].data = first
            elif block == 0 or run[t].pace:
                gather(walk.blocks[t], &walk.lines[t], first, run[t].step, count, lanes)
                walk.sources[t] = Vectors(<char*>walk.blocks[t], 0, VECTOR_BYTES)
        finish_blocks(walk, 1)
        for i in range(0 if whole else count):
            first = run.data + block * run.pace + i * run.step
            store_lanes(real_kind(), first, walk.blocks[0][i], lanes, 0)


cdef inline void finish_column(
    Walk* walk, Vectors* column, Py_ssize_t count, Py_ssize_t lanes
) noexcept nogil:
    """`count` vectors of each tensor in `column`, a step apart."""
    cdef int t
    for t in range(walk.tensors):
        column[t].pace = ACCUMULATOR * column[t].step
    if count >= ACCUMULATOR:
        finish_run(walk, column, count // ACCUMULATOR, ACCUMULATOR, lanes)
    if count % ACCUMULATOR:
        for t in range(walk.tensors):
            column[t].data += count // ACCUMULATOR * column[t].pace
        finish_run(walk, column, 1, count % ACCUMULATOR, lanes)


cdef inline void start_at(
    const Walk* walk, Vectors* to, Py_ssize_t plane, Py_ssize_t line, Py_ssize_t element, bint along
) noexcept nogil:
    """Each tensor's vectors from that element on: along its line, or else down the lines."""
    cdef const Py_ssize_t* steps
    cdef int t
    for t in range(walk.tensors):
        steps = &walk.lines[t].steps[0]
        to[t].data = walk.lines[t].data + plane * steps[0] + line * steps[1] + element * steps[2]
        to[t].pace, to[t].step = LANES * steps[2], LANES * steps[2] if along else steps[1]


cdef inline void finish_plane(Walk* walk, Py_ssize_t plane) noexcept nogil:
    """Whole vectors go along or down the lines, whichever makes fewer blocks. The rest go down."""
    cdef Vectors at[1 + EPILOGUE_OPERANDS]
    cdef Py_ssize_t i, lines = walk.counts[1], vectors = walk.counts[2] // LANES
    cdef Py_ssize_t rest = walk.counts[2] % LANES
    if lines * steps_to(vectors, ACCUMULATOR) < vectors * steps_to(lines, ACCUMULATOR):
        for i in range(lines):
            start_at(walk, at, plane, i, 0, True)
            finish_column(walk, at, vectors, LANES)
    elif vectors <= FEW_VECTORS:
        for i in range(vectors):
            start_at(walk, at, plane, 0, i * LANES, False)
            finish_column(walk, at, lines, LANES)
    else:
        for i from 0 <= i < lines by ACCUMULATOR:
            start_at(walk, at, plane, i, 0, False)
            finish_run(walk, at, vectors, min(lines - i, ACCUMULATOR), LANES)
    if rest:
        start_at(walk, at, plane, 0, vectors * LANES, False)
        finish_column(walk, at, lines, rest)


cdef void apply_epilogue(const Tile* tile, const Tensor* result) noexcept nogil:
    cdef const Epilogue* epilogue = tile.epilogue
    cdef Tensor shape = Tensor(
        NULL, tile.rows.count, tile.columns.count, tile.channels.count, result.kind, False
    )
    cdef Walk walk
    cdef Py_ssize_t i
    walk.epilogue, walk.tensors = epilogue, 1 + epilogue.operands
    walk.counts = strided_like(shape, result).steps
    walk.lines[0] = strided_like(result[0], result)
    for i in range(epilogue.operands):
        walk.lines[1 + i] = strided_like(operand_of(tile, i), result)
    join_axes(&walk, 0, 1)
    join_axes(&walk, 1, 2)
    if walk.counts[1] == 1:
        join_axes(&walk, 0, 1)
    set_up_sources(
        walk.sources + walk.tensors,
        epilogue.numbers,
        epilogue.number_count,
        epilogue.temporaries,
        <char*>walk.blocks[walk.tensors],
    )
    for i in range(walk.counts[0]):
        finish_plane(&walk, i)
