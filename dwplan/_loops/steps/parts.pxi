# Tiles of a grid of four axes, and the parts of tensors that they cover.

cdef struct Grid:
    Py_ssize_t shape[4]
    Py_ssize_t tile[4]  # the shape of a whole tile, which is 1 on the first axis
    int order[4]  # the axes as tiles are numbered, from the slowest


cdef struct Place:  # of one tile
    Py_ssize_t start[4]
    Py_ssize_t count[4]


cdef struct Layout:  # of a tensor, along the axes of the grid
    Py_ssize_t strides[4]
    Kind kind
    int zero  # the zero point, which 8-bit elements lose as they become reals


cdef struct Extent:
    Py_ssize_t count
    Py_ssize_t step


cdef struct Part:  # of a tensor or of scratch
    char* data
    Kind kind
    int zero
    Extent outer
    Extent middle
    Extent inner


cdef Place place_of(const Grid* grid, Py_ssize_t number) noexcept nogil:
    cdef Place place
    cdef Py_ssize_t i, axis, tiles
    for i in range(3, -1, -1):
        axis = grid.order[i]
        tiles = steps_to(grid.shape[axis], grid.tile[axis])
        place.start[axis] = number % tiles * grid.tile[axis]
        place.count[axis] = min(grid.tile[axis], grid.shape[axis] - place.start[axis])
        number //= tiles
    return place


cdef inline void move_to_next(const Grid* grid, Place* place) noexcept nogil:
    cdef Py_ssize_t i, axis
    for i in range(3, -1, -1):
        axis = grid.order[i]
        place.start[axis] += grid.tile[axis]
        if place.start[axis] >= grid.shape[axis]:
            place.start[axis] = 0
        place.count[axis] = min(grid.tile[axis], grid.shape[axis] - place.start[axis])
        if place.start[axis]:
            return


cdef inline Part part_at(const Place* place, const Layout* layout, char* data) noexcept nogil:
    cdef int axis
    for axis in range(4):
        data += place.start[axis] * layout.strides[axis]
    return Part(
        data,
        layout.kind,
        layout.zero,
        Extent(place.count[1], layout.strides[1]),
        Extent(place.count[2], layout.strides[2]),
        Extent(place.count[3], layout.strides[3]),
    )


cdef inline char* line_at(Part part, Py_ssize_t outer, Py_ssize_t middle) noexcept nogil:
    return part.data + outer * part.outer.step + middle * part.middle.step


cdef inline Part transposed(Part part) noexcept nogil:
    return Part(part.data, part.kind, part.zero, part.outer, part.inner, part.middle)


cdef inline Py_ssize_t size_of(Part part) noexcept nogil:
    return part.outer.count * part.middle.count * part.inner.count


cdef inline bint is_byte(Kind kind) noexcept nogil:
    return kind == UINT8 or kind == INT8


cdef inline Py_ssize_t working_size(Kind kind) noexcept nogil:
    """Loops work on reals, or on bytes as they are."""
    return 1 if is_byte(kind) else REAL_BYTES


cdef inline Part dense_as(Kind kind, Part part, char* data) noexcept nogil:
    """Reals or bytes of the same shape, with no gaps."""
    part.data, part.kind = data, kind
    part.inner.step = working_size(kind)
    part.middle.step = part.inner.count * part.inner.step
    part.outer.step = part.middle.count * part.middle.step
    return part


cdef inline Part dense_like(Part part, char* data) noexcept nogil:
    return dense_as(FLOAT32, part, data)


cdef inline bint has_lines_of(Kind kind, Part part) noexcept nogil:
    """Whether it holds that kind, adjacent along the inner axis, as vectors need."""
    return part.kind == kind and part.inner.step == working_size(kind)


cdef inline bint has_lines(Part part) noexcept nogil:
    return has_lines_of(FLOAT32, part)


cdef inline bint is_dense_as(Kind kind, Part part) noexcept nogil:
    cdef Part dense = dense_as(kind, part, NULL)
    return (
        has_lines_of(kind, part)
        and (part.middle.count == 1 or part.middle.step == dense.middle.step)
        and (part.outer.count == 1 or part.outer.step == dense.outer.step)
    )


cdef inline bint is_dense(Part part) noexcept nogil:
    return is_dense_as(FLOAT32, part)


cdef inline Part plane_of(Part part, Py_ssize_t outer) noexcept nogil:
    part.data, part.outer.count = line_at(part, outer, 0), 1
    return part


cdef inline Part lines_of(Part part, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    part.data, part.middle.count = line_at(part, 0, first), count
    return part


cdef inline bint same_part(Part a, Part b) noexcept nogil:
    """For two parts of one tensor."""
    return (
        a.data == b.data
        and a.outer.count == b.outer.count
        and a.middle.count == b.middle.count
        and a.inner.count == b.inner.count
    )
