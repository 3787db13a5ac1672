# The index of the largest or smallest byte along the grid's third axis, which a tile holds whole.
# A byte and its index make one key, exact in float32, so the largest key holds the answer.
# Operands: x, and y in int64.

cdef enum:
    MOST_CANDIDATES = 1024


cdef struct ArgmaxJob:
    Grid grid
    Layout x
    Layout y
    bint smallest
    bint prefers_last  # among equals


cdef inline void search_lines(Kind kind, const ArgmaxJob* job, Part x, Part y) noexcept nogil:
    """The lines of x may be read a vector past their ends."""
    cdef int flip = 0 if job.prefers_last else MOST_CANDIDATES - 1
    cdef vec weight = vsplat(-MOST_CANDIDATES if job.smallest else MOST_CANDIDATES)
    cdef vec best, rank, step = vsplat(-1 if flip else 1)
    cdef ivec keys
    cdef Py_ssize_t i, k, lane
    cdef int64_t index
    for k from 0 <= k < x.inner.count by LANES:
        best, rank = vsplat(-INFINITY), vsplat(flip)
        for i in range(x.middle.count):
            best = vat_least(
                best, vfma(load_lanes(kind, line_at(x, 0, i) + k, LANES, 0), weight, rank)
            )
            rank = vadd(rank, step)
        keys = vround(best)
        for lane in range(min(LANES, x.inner.count - k)):
            index = ((<lane_int*>&keys)[lane] & (MOST_CANDIDATES - 1)) ^ flip
            memcpy(y.data + (k + lane) * y.inner.step, &index, sizeof(index))


cdef void argmax_loop(
    const void* settings, char** operands, Py_ssize_t first, Py_ssize_t end, char* scratch
) noexcept nogil:
    cdef const ArgmaxJob* job = <const ArgmaxJob*>settings
    cdef Place place = place_of(&job.grid, first)
    cdef Py_ssize_t _
    cdef Part x, y, lines
    for _ in range(first, end):
        x, y = part_at(&place, &job.x, operands[0]), part_at(&place, &job.y, operands[1])
        lines = dense_as(x.kind, x, scratch)
        copy_byte_part(lines, x)
        if x.kind == UINT8:
            search_lines(UINT8, job, lines, y)
        else:
            search_lines(INT8, job, lines, y)
        move_to_next(&job.grid, &place)
