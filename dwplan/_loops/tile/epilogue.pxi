# Applying an epilogue to a tile's result, in place, while that is in cache.
#
# The interpreter takes a block at a time: one vector from each of ACCUMULATOR lines. It reads
# reals where they lie. Other elements, and blocks that are cut short, are gathered on the stack.

cdef enum:
    FEW_VECTORS = 4  # in a line: so few are each taken down all the lines in turn
    PIECE_SQUARES = 12  # of LANES vectors each, of an operand that is transposed on the stack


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


cdef inline char* address_in(
    const Strided* lines, Py_ssize_t plane, Py_ssize_t line, Py_ssize_t element
) noexcept nogil:
    return lines.data + plane * lines.steps[0] + line * lines.steps[1] + element * lines.steps[2]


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


cdef inline bint has_adjacent_reals(const Strided* lines) noexcept nogil:
    return has_reals(lines) and lines.steps[2] == REAL_BYTES


cdef inline bint has_adjacent_halves(const Strided* lines) noexcept nogil:
    return stores_half() and lines.kind == FLOAT16 and lines.steps[2] == 2 and not lines.swapped


cdef void gather(
    vec* block, const Strided* lines, char* first, Py_ssize_t step, Py_ssize_t count,
    Py_ssize_t lanes,
) noexcept nogil:
    """The first `lanes` lanes of `count` vectors. The rest of the block is zero."""
    cdef Py_ssize_t i
    cdef Box box
    for i in range(ACCUMULATOR):
        block[i] = vsplat(0)
    if has_adjacent_reals(lines):
        for i in range(count):
            block[i] = load_lanes(real_kind(), first + i * step, lanes, 0)
    elif has_reals(lines) and lines.steps[2] == 0:
        for i in range(count):
            block[i] = vbroadcast(first + i * step)
    elif has_adjacent_halves(lines):
        for i in range(count):
            block[i] = load_lanes(FLOAT16, first + i * step, lanes, 0)
    else:
        box.array, box.scratch, box.zero, box.outer = first, <char*>block, 0, Dimension(1, 0, 0)
        box.middle = Dimension(count, step, VECTOR_BYTES)
        box.inner = Dimension(lanes, lines.steps[2], REAL_BYTES)
        load_box(box, lines.kind, lines.swapped)


cdef void interpret_blocks(const Walk* walk, Py_ssize_t count) noexcept nogil:
    """Run the program at the first `count` positions of the sources, and overwrite the first."""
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


cdef inline void shortcut_vectors(
    Shortcut shortcut, Kind kind, const Vectors* run, Py_ssize_t blocks, Py_ssize_t count,
    Py_ssize_t lanes,
) noexcept nogil:
    """`kind` is that of any addend."""
    cdef Vectors result = run[0], addend = run[shortcut.adds]
    cdef vec x, floor = vsplat(shortcut.floor)
    cdef Py_ssize_t _, i
    if result.pace == count * result.step and addend.pace == count * addend.step:
        blocks, count = 1, blocks * count
    for _ in range(blocks):
        for i in range(count):
            x = load_lanes(real_kind(), result.data + i * result.step, lanes, 0)
            activate(&shortcut, &x, 1)
            if shortcut.adds:
                x = added(x, load_lanes(kind, addend.data + i * addend.step, lanes, 0), floor)
            store_lanes(real_kind(), result.data + i * result.step, x, lanes, 0)
        result.data += result.pace
        addend.data += addend.pace


cdef inline bint take_shortcut(
    const Walk* walk, const Vectors* run, Py_ssize_t blocks, Py_ssize_t count, Py_ssize_t lanes
) noexcept nogil:
    """A shortcut needs no blocks. Returns False unless it reads at most source 1, in place.

    A stage on its own is restated as constants, so that its copy of the loop has no branches.
    """
    cdef Shortcut stages = walk.epilogue.shortcut
    cdef const Strided* addend = &walk.lines[stages.adds]
    cdef int taken = stages.hardswish + stages.leaky + stages.affine + (stages.adds != 0)
    cdef bint alone = taken == 1 and lanes == LANES
    cdef Shortcut only_adds = Shortcut(False, False, False, 1, 0, 0, 0, 0, stages.floor)
    cdef Shortcut only_hardswish = Shortcut(True, False, False, 0, 0, 0, 0, 0, 0)
    if stages.slopes or stages.adds > 1:
        return False
    if has_adjacent_halves(addend) and alone:
        shortcut_vectors(only_adds, FLOAT16, run, blocks, count, LANES)
    elif has_adjacent_halves(addend):
        shortcut_vectors(stages, FLOAT16, run, blocks, count, lanes)
    elif not has_adjacent_reals(addend):
        return False
    elif alone and stages.adds:
        shortcut_vectors(only_adds, real_kind(), run, blocks, count, LANES)
    elif alone and stages.hardswish:
        shortcut_vectors(only_hardswish, real_kind(), run, blocks, count, LANES)
    else:
        shortcut_vectors(stages, real_kind(), run, blocks, count, lanes)
    return True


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
    if walk.epilogue.has_shortcut and take_shortcut(walk, run, blocks, count, lanes):
        return
    for t in range(walk.tensors):
        in_place[t] = whole and has_adjacent_reals(&walk.lines[t])
        all_in_place &= in_place[t]
        walk.sources[t] = run[t]
    if all_in_place:
        interpret_blocks(walk, blocks)
        return
    for block in range(blocks):
        for t in range(walk.tensors):
            first = run[t].data + block * run[t].pace
            if in_place[t]:
                walk.sources[t].data = first
            elif block == 0 or run[t].pace:
                gather(walk.blocks[t], &walk.lines[t], first, run[t].step, count, lanes)
                walk.sources[t] = Vectors(<char*>walk.blocks[t], 0, VECTOR_BYTES)
        interpret_blocks(walk, 1)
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
        to[t].data = address_in(&walk.lines[t], plane, line, element)
        to[t].pace, to[t].step = LANES * steps[2], LANES * steps[2] if along else steps[1]


cdef void finish_plane(Walk* walk, Py_ssize_t plane) noexcept nogil:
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


cdef void finish_transposed(Walk* walk) noexcept nogil:
    """The only operand is contiguous down the lines, so it is loaded in pieces of whole squares."""
    cdef vec loaded[PIECE_SQUARES * LANES]
    cdef Strided result = walk.lines[0], operand = walk.lines[1]
    cdef Py_ssize_t plane, line, element, lines = walk.counts[1], length = walk.counts[2]
    cdef Py_ssize_t across = min(steps_to(length, LANES), PIECE_SQUARES)
    cdef Py_ssize_t width = across * LANES, height = PIECE_SQUARES // across * LANES
    cdef Box box
    box.scratch, box.zero, box.outer = <char*>loaded, 0, Dimension(1, 0, 0)
    walk.lines[1].data, walk.lines[1].kind, walk.lines[1].swapped = box.scratch, real_kind(), False
    walk.lines[1].steps[1], walk.lines[1].steps[2] = width * REAL_BYTES, REAL_BYTES
    for plane in range(walk.counts[0]):
        for element from 0 <= element < length by width:
            for line from 0 <= line < lines by height:
                walk.counts[1] = min(lines - line, height)
                walk.counts[2] = min(length - element, width)
                box.array = address_in(&operand, plane, line, element)
                box.middle = Dimension(walk.counts[1], operand.steps[1], width * REAL_BYTES)
                box.inner = Dimension(walk.counts[2], operand.steps[2], REAL_BYTES)
                load_box(box, operand.kind, operand.swapped)
                walk.lines[0].data = address_in(&result, plane, line, element)
                finish_plane(walk, 0)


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
    cdef const Strided* operand = &walk.lines[1]
    if epilogue.operands == 1 and operand.steps[1] == item_size(operand.kind) < operand.steps[2]:
        finish_transposed(&walk)
        return
    for i in range(walk.counts[0]):
        finish_plane(&walk, i)
