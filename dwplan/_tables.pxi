# The tables that depend on an image's size. A new size needs nothing else, so they are filled here,
# in a fraction of the time that the planner's `spatial_spans` takes to list the same spans.

cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept:
    return (a + b - 1) // b


cdef cnp.ndarray new_table(Py_ssize_t spans):
    cdef cnp.npy_intp[2] shape = [spans, 2]
    return cnp.PyArray_EMPTY(2, shape, cnp.NPY_INTP, 0)


cdef inline Py_ssize_t out_size(const Axis* axis, const Cut* cut) noexcept:
    return (axis.size + axis.pad_before + cut.pad_after - cut.reach) // axis.stride + 1


cdef cnp.ndarray cut_axis(Stage* stage, int index, const Axis* axis):
    """Cut each view of a stage's rows or columns evenly. The caller keeps the table alive."""
    cdef const Cut* cut = &stage.cuts[index]
    cdef Py_ssize_t outputs = out_size(axis, cut), step = axis.out_step
    cdef Py_ssize_t phases = min(step, outputs), pieces = ceil_div(outputs, step * cut.size)
    cdef Py_ssize_t phase, piece, length, units, first, end, count = 0
    cdef cnp.ndarray table = new_table(phases * pieces)
    cdef Span* spans = <Span*>cnp.PyArray_DATA(table)
    for phase in range(phases):
        first, length = 0, ceil_div(outputs - phase, step)
        units = ceil_div(length, cut.unit)
        for piece in range(1, pieces + 1):
            end = min(ceil_div(units * piece, pieces) * cut.unit, length)
            if end > first:
                spans[count] = Span(phase + first * step, end - first)
                first, count = end, count + 1
    stage.spans[index], stage.counts[index] = spans, count
    return table


cdef cnp.ndarray cut_bands(Run* run, Py_ssize_t height, Py_ssize_t count):
    """Even bands of the last stage's rows, and what each needs of the stages before it."""
    cdef cnp.ndarray table = new_table(count * run.stage_count)
    cdef Span* bands = <Span*>cnp.PyArray_DATA(table)
    cdef const Axis* axis
    cdef Py_ssize_t band, s, first, end, last
    for band in range(count):
        first, end = band * height // count, (band + 1) * height // count
        for s in range(run.stage_count - 1, -1, -1):
            bands[band * run.stage_count + s] = Span(first, end - first)
            axis = &run.stages[s].job.rows
            last = (end - 1) * axis.stride - axis.pad_before + run.stages[s].cuts[0].reach
            last = 0 if end == first else last  # no rows need none
            first = min(max(first * axis.stride - axis.pad_before, 0), axis.size)
            end = min(max(last, first), axis.size)
    run.bands, run.tiles_per_image = bands, count
    return table


cdef inline void set_image(Form* form, Py_ssize_t rows, Py_ssize_t columns) noexcept:
    if form.axes[1] >= 0:
        form.shape[form.axes[1]] = rows
    if form.axes[2] >= 0:
        form.shape[form.axes[2]] = columns
