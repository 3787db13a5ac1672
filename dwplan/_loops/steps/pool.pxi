# Pooling. The grid is y's (N, H, W, C). Operands: x, y.

cdef enum:
    # A large window is combined as a tree, which keeps sums short and scratch small.
    BRANCHES = 32
    LEVELS = 12  # enough for any count of taps


cdef struct PoolAxis:
    Py_ssize_t size
    Py_ssize_t kernel
    Py_ssize_t stride
    Py_ssize_t dilation
    Py_ssize_t pad_before
    Py_ssize_t first_counted  # a mean divides by the number of taps in this range of inputs
    Py_ssize_t end_counted


cdef struct PoolJob:
    Grid grid
    Layout x
    Layout y
    PoolAxis rows
    PoolAxis columns
    bint maximum
    bint large  # windows are large, and a tile is one pixel
    double scale  # of a mean
    bint looks_up  # a maximum of bytes is replaced by its entry in the table
    unsigned char table[256]
    Py_ssize_t buffer_size  # of y and of the sums. What follows them in scratch is x's


cdef struct Window:  # the taps of one output that read inputs
    Py_ssize_t first  # the input under the first of them
    Py_ssize_t taps
    double divisor


cdef inline Span taps_between(
    const PoolAxis* axis, Py_ssize_t first, Py_ssize_t end
) noexcept nogil:
    """The taps that lie so far from the first."""
    first, end = steps_to(first, axis.dilation), min(steps_to(end, axis.dilation), axis.kernel)
    return Span(first, max(end - first, 0))


cdef inline Py_ssize_t origin_of(const PoolAxis* axis, Py_ssize_t output) noexcept nogil:
    return output * axis.stride - axis.pad_before


cdef inline Window window_of(const PoolAxis* axis, Py_ssize_t output) noexcept nogil:
    cdef Py_ssize_t origin = origin_of(axis, output)
    cdef Span live = taps_between(axis, -origin, axis.size - origin)
    cdef Span counted = taps_between(axis, axis.first_counted - origin, axis.end_counted - origin)
    return Window(origin + live.start * axis.dilation, live.count, max(counted.count, 1))


cdef inline void pool_along(
    const PoolJob* job, Py_ssize_t column, Part to, Part sums, Py_ssize_t first, double divisor
) noexcept nogil:
    """The outputs from `column` on. `sums` starts at input `first`."""
    cdef const PoolAxis* axis = &job.columns
    cdef Py_ssize_t j = 0, count, step = sums.middle.step
    cdef Py_ssize_t last_origin = axis.size - 1 - (axis.kernel - 1) * axis.dilation
    cdef Window window
    while j < to.middle.count:
        window, count = window_of(axis, column + j), 1
        if window.taps == axis.kernel:  # all the whole windows at once
            count = min(steps_to(last_origin + 1 - window.first, axis.stride), to.middle.count - j)
        combine(
            job.maximum,
            Extent(window.taps, axis.dilation * step),
            lines_of(to, j, count),
            line_at(sums, 0, window.first - first),
            axis.stride * step,
            job.scale / (divisor * window.divisor),
        )
        j += count


cdef inline void pool_row(
    const PoolJob* job, Window rows, Py_ssize_t column, Part x, Part to, char* scratch
) noexcept nogil:
    """Combine the window's rows, in every column that the outputs read, and then the columns."""
    cdef const PoolAxis* axis = &job.columns
    cdef Py_ssize_t first = max(origin_of(axis, column), 0)
    cdef Py_ssize_t last = origin_of(axis, column + to.middle.count - 1)
    last = min(last + (axis.kernel - 1) * axis.dilation, axis.size - 1)
    x = lines_of(x, first, max(last + 1 - first, 0))
    cdef Part sums = dense_as(to.kind, x, scratch)
    if x.middle.count:
        x = loaded_as(to.kind, x, scratch + job.buffer_size) if rows.taps else x
        combine(job.maximum, x.outer, sums, x.data, x.middle.step, 1)
    pool_along(job, column, to, sums, first, rows.divisor)


cdef struct Tree:
    Part lines  # BRANCHES for each level
    Py_ssize_t counts[LEVELS]
    bint maximum


cdef inline Part new_line(Tree* tree, int level) noexcept nogil:
    tree.counts[level] += 1
    return lines_of(tree.lines, level * BRANCHES + tree.counts[level] - 1, 1)


cdef inline void empty_level(Tree* tree, int level, Part to, real scale) noexcept nogil:
    cdef Extent terms = Extent(tree.counts[level], tree.lines.middle.step)
    combine(tree.maximum, terms, to, line_at(tree.lines, 0, level * BRANCHES), 0, scale)
    tree.counts[level] = 0


cdef inline void pool_large_window(
    const PoolJob* job, Window rows, Py_ssize_t column, Part x, Part to, char* scratch
) noexcept nogil:
    cdef Window columns = window_of(&job.columns, column)
    cdef Py_ssize_t i, j
    cdef int level, top = 0
    cdef Part taps
    cdef Tree tree
    memset(tree.counts, 0, sizeof(tree.counts))
    tree.lines, tree.maximum = dense_as(to.kind, to, scratch), job.maximum
    x = lines_of(x, columns.first, columns.taps)
    x.middle.step *= job.columns.dilation
    for i in range(rows.taps):
        for j from 0 <= j < columns.taps by BRANCHES:
            taps = lines_of(plane_of(x, i), j, min(columns.taps - j, BRANCHES))
            taps = loaded_as(to.kind, taps, scratch + job.buffer_size)
            combine(job.maximum, taps.middle, new_line(&tree, 0), taps.data, 0, 1)
            level = 0
            while tree.counts[level] == BRANCHES:
                empty_level(&tree, level, new_line(&tree, level + 1), 1)
                level += 1
            top = max(top, level)
    for level in range(top):
        empty_level(&tree, level, new_line(&tree, level + 1), 1)
    empty_level(&tree, top, to, job.scale / (rows.divisor * columns.divisor))


cdef void pool_loop(
    const void* settings, char** operands, Py_ssize_t first, Py_ssize_t end, char* scratch
) noexcept nogil:
    cdef const PoolJob* job = <const PoolJob*>settings
    cdef Place inputs, place = place_of(&job.grid, first)
    cdef Part x, y, result
    cdef Window rows
    cdef Kind kind = job.x.kind if job.maximum and is_byte(job.x.kind) else FLOAT32
    cdef Py_ssize_t _
    for _ in range(first, end):
        rows, inputs = window_of(&job.rows, place.start[1]), place
        inputs.start[1], inputs.count[1], inputs.start[2] = rows.first, rows.taps, 0
        x, y = part_at(&inputs, &job.x, operands[0]), part_at(&place, &job.y, operands[1])
        x.outer.step *= job.rows.dilation
        result = dense_as(kind, y, scratch) if job.looks_up else room_as(kind, y, scratch)
        if job.large:
            pool_large_window(job, rows, place.start[2], x, result, scratch + job.buffer_size)
        else:
            pool_row(job, rows, place.start[2], x, result, scratch + job.buffer_size)
        if job.looks_up:
            store_looked_up(job.table, y, result, scratch)
        else:
            store(y, result)
        move_to_next(&job.grid, &place)
