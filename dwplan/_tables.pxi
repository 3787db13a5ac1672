# The tables that depend on an image's size. A new size needs nothing else, so they are filled here,
# in a fraction of the time that the planner's `spatial_spans` takes to list the same spans.

cdef cnp.ndarray new_table(Py_ssize_t spans):
    cdef cnp.npy_intp[2] shape = [spans, 2]
    return cnp.PyArray_EMPTY(2, shape, cnp.NPY_INTP, 0)


cdef cnp.ndarray cut_axis(Stage* stage, int index):
    """Cut each view of a stage's rows or columns evenly. The caller keeps the table alive."""
    cdef const Axis* axis = axis_of(stage, index)
    cdef const Cut* cut = &stage.cuts[index]
    cdef Py_ssize_t outputs = out_size(axis, cut), step = axis.out_step
    cdef Py_ssize_t phases = min(step, outputs), pieces = ceil_div(outputs, step * cut.size)
    cdef Py_ssize_t phase, piece, length, first, end, count = 0
    cdef cnp.ndarray table = new_table(phases * pieces)
    cdef Span* spans = <Span*>cnp.PyArray_DATA(table)
    for phase in range(phases):
        first, length = 0, ceil_div(outputs - phase, step)
        for piece in range(1, pieces + 1):
            end = piece_end(cut, length, piece, pieces)
            if end > first:
                spans[count] = Span(phase + first * step, end - first)
                first, count = end, count + 1
    stage.spans[index], stage.counts[index] = spans, count
    return table


cdef inline Span in_grains(
    Py_ssize_t first, Py_ssize_t end, const Axis* axis, const Cut* cut
) noexcept:
    """The whole grains that hold those of the outputs [first, end) that exist."""
    cdef Py_ssize_t length = out_size(axis, cut)
    first, end = min(max(first, 0), length), min(end, length)
    cdef Py_ssize_t start = first // cut.grain * cut.grain
    end = min(ceil_div(end, cut.grain) * cut.grain, length) if end > first else start
    return Span(start, end - start)


cdef cnp.ndarray cut_bands(Run* run, Py_ssize_t band_size):
    """Even bands of the last stage's output, and the whole grains that each needs of the others."""
    cdef const Stage* stage = run.stages + run.stage_count - 1
    cdef const Axis* axis = axis_of(stage, run.band_axis)
    cdef const Cut* cut = &stage.cuts[run.band_axis]
    cdef Py_ssize_t length = out_size(axis, cut), grain = cut.grain
    cdef Py_ssize_t count = band_count(length, band_size, grain), grains = ceil_div(length, grain)
    cdef cnp.ndarray table = new_table(count * run.stage_count)
    cdef Span* bands = <Span*>cnp.PyArray_DATA(table)
    cdef Py_ssize_t band, s, first, end
    cdef Span made
    for band in range(count):
        first, end = band * grains // count * grain, (band + 1) * grains // count * grain
        for s in range(run.stage_count - 1, -1, -1):
            stage = run.stages + s
            axis = axis_of(stage, run.band_axis)
            cut = &stage.cuts[run.band_axis]
            bands[band * run.stage_count + s] = made = in_grains(first, end, axis, cut)
            first = made.start * axis.stride - axis.pad_before
            end = first + (made.count - 1) * axis.stride + cut.reach if made.count else first
    run.bands, run.tiles_per_image = bands, count
    return table


cdef inline void set_image(Form* form, Py_ssize_t rows, Py_ssize_t columns) noexcept:
    if form.axes[1] >= 0:
        form.shape[form.axes[1]] = rows
    if form.axes[2] >= 0:
        form.shape[form.axes[2]] = columns
