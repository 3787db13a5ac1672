# Resizing bytes by picking pixels. The grid is y's (N, H, W, C), and channels are adjacent.
# Operands: x, y, the rows' indices, the columns' indices.

cdef struct NearestJob:
    Grid grid
    Layout x
    Layout y


cdef void nearest_loop(
    const void* settings, char** operands, Py_ssize_t first, Py_ssize_t end, char* scratch
) noexcept nogil:
    cdef const NearestJob* job = <const NearestJob*>settings
    cdef Place image, place = place_of(&job.grid, first)
    cdef const Py_ssize_t* rows
    cdef const Py_ssize_t* columns
    cdef Py_ssize_t _, i, j
    cdef Part x, y
    for _ in range(first, end):
        image = place
        image.start[1] = image.start[2] = 0
        x, y = part_at(&image, &job.x, operands[0]), part_at(&place, &job.y, operands[1])
        rows = <Py_ssize_t*>operands[2] + place.start[1]
        columns = <Py_ssize_t*>operands[3] + place.start[2]
        for i in range(y.outer.count):
            if i and rows[i] == rows[i - 1]:
                copy_byte_part(plane_of(y, i), plane_of(y, i - 1))
            else:
                for j in range(y.middle.count):
                    copy_line(line_at(y, i, j), line_at(x, rows[i], columns[j]), y.inner.count)
        move_to_next(&job.grid, &place)
