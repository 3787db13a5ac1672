# The first stage of a tile: its input as reals, in place where it is clean, or else in scratch.

cdef struct Source:
    Tensor reals  # `data` is where input (0, 0) of the footprints would be, even if that is padding
    Footprint rows
    Footprint columns
    Span channels
    bint loaded  # into scratch


cdef struct Piece:  # inputs of a footprint that lie evenly spaced in the image
    Py_ssize_t count
    Py_ssize_t position  # of the first, or -1 for zero padding
    Py_ssize_t step


cdef inline bint is_clean(const Tensor* tensor) noexcept nogil:
    """Whether its elements are aligned reals in the machine's byte order."""
    cdef size_t addresses = <size_t>tensor.data | tensor.row | tensor.column | tensor.channel
    return tensor.kind == real_kind() and not tensor.swapped and addresses % REAL_BYTES == 0


cdef inline Tensor interleaved(char* data, Py_ssize_t columns, Py_ssize_t pixel) noexcept nogil:
    return Tensor(data, columns * pixel, pixel, REAL_BYTES, real_kind(), False)


cdef inline Tensor planar(char* data, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    cdef Py_ssize_t row = whole_vectors(columns)
    return Tensor(data, row, REAL_BYTES, rows * row, real_kind(), False)


cdef inline Source source_of(const Tile* tile) noexcept nogil:
    """The tile's input in place, in the caller's array."""
    cdef Source source
    source.rows = footprint_of(&tile.job.rows, tile.rows)
    source.columns = footprint_of(&tile.job.columns, tile.columns)
    source.channels = inputs_of(tile.job, tile.channels)
    source.reals, source.loaded = tile.x, False
    source.reals.data += source.rows.origin * tile.x.row + source.columns.origin * tile.x.column
    source.reals.data += source.channels.start * tile.x.channel
    source.reals.row *= source.rows.step
    source.reals.column *= source.columns.step
    return source


cdef inline int input_flip(const Tile* tile) noexcept nogil:
    """The bit that gives 8-bit inputs the signedness that dot products take."""
    return 0x80 if (tile.x.kind == INT8) != DOT_INPUT_SIGNED else 0


cdef inline int padding_byte(const Tile* tile) noexcept nogil:
    """What padding is filled with: the zero point for dot products, and otherwise zeros."""
    return (tile.job.input_zero & 0xff) ^ input_flip(tile) if BYTE_OPERANDS else 0


cdef inline bint reads_padding(const Source* source) noexcept nogil:
    return (
        source.rows.end - source.rows.first < source.rows.extent
        or source.columns.end - source.columns.first < source.columns.extent
    )


cdef inline bint reads_in_place(const Tile* tile, const Source* source, Kind also) noexcept nogil:
    """Whether a loop can read vectors of channels straight from the input array.

    `also` is a kind of element that this loop reads besides reals.
    """
    cdef bint readable = BYTE_OPERANDS or is_clean(&tile.x)
    readable |= (tile.x.kind == also != real_kind() and not tile.x.swapped)
    if tile.job.always_load or not readable or tile.x.channel != item_size(tile.x.kind):
        return False
    return tile.job.padding_mode == ZEROS or not reads_padding(source)


cdef inline void include_padding(Footprint* footprint) noexcept nogil:
    footprint.first, footprint.end = 0, footprint.extent


cdef inline void include_mapped_padding(const Job* job, Source* source) noexcept nogil:
    """Zero padding can be skipped, but the other modes repeat data that has to be loaded."""
    if job.padding_mode != ZEROS:
        include_padding(&source.rows)
        include_padding(&source.columns)


cdef inline Py_ssize_t mapped(
    Py_ssize_t position, Py_ssize_t size, PaddingMode mode
) noexcept nogil:
    """The input that a position in the padding repeats."""
    if mode == REPLICATE:
        return 0 if position < 0 else size - 1
    if mode == CIRCULAR:
        return position + size if position < 0 else position - size
    if mode == REFLECT:
        return -position if position < 0 else 2 * (size - 1) - position
    position = (-1 - position if position < 0 else position) % (2 * size)
    return position if position < size else 2 * size - 1 - position


cdef inline Piece piece_from(
    const Footprint* footprint, Py_ssize_t index, Py_ssize_t size, PaddingMode mode
) noexcept nogil:
    cdef Py_ssize_t position = footprint.origin + index * footprint.step
    cdef Py_ssize_t room = footprint.end - index
    if position < size:
        room = min(room, steps_to(-position if position < 0 else size - position, footprint.step))
    if 0 <= position < size:
        return Piece(room, position, footprint.step)
    if mode == ZEROS:
        return Piece(room, -1, 0)
    cdef Piece piece = Piece(1, mapped(position, size, mode), 0)
    if room > 1:
        piece.step = mapped(position + footprint.step, size, mode) - piece.position
    while piece.count < room and (
        mapped(position + piece.count * footprint.step, size, mode)
        == piece.position + piece.count * piece.step
    ):
        piece.count += 1
    return piece


cdef void load(const Tile* tile, Source* source, Tensor scratch) noexcept nogil:
    """Copy inputs [first, end) of both footprints to `scratch`, and make that the source."""
    cdef const Job* job = tile.job
    cdef Tensor part = tile.x, to = scratch
    cdef Piece down, across
    cdef Box box
    cdef Py_ssize_t column, row = source.rows.first
    cdef bint widening = WIDENS and scratch.kind == INT16
    scratch.data -= row * scratch.row + source.columns.first * scratch.column
    source.reals, source.loaded = scratch, True
    while row < source.rows.end and not tile.same_input:
        down = piece_from(&source.rows, row, job.rows.size, job.padding_mode)
        column = source.columns.first
        while column < source.columns.end:
            across = piece_from(&source.columns, column, job.columns.size, job.padding_mode)
            part.data = tile.x.data + source.channels.start * tile.x.channel
            part.data += down.position * tile.x.row + across.position * tile.x.column
            part.row, part.column = down.step * tile.x.row, across.step * tile.x.column
            to.data = scratch.data + row * scratch.row + column * scratch.column
            if down.position < 0 or across.position < 0:
                box = box_of(&to, &to, down.count, across.count, source.channels.count)
                fill_box(box, as_reals(isplat_bytes(0 if widening else padding_byte(tile))))
            else:
                box = box_of(&part, &to, down.count, across.count, source.channels.count)
                box.zero = input_flip(tile) if BYTE_OPERANDS and not widening else job.input_zero
                if widening:
                    widen_box(box, sign_bit(part.kind))
                elif BYTE_OPERANDS and scratch.kind == UINT8:
                    copy_box(False, box)
                else:
                    load_box(box, part.kind, part.swapped)
            column += across.count
        row += down.count


cdef inline void load_interleaved(
    const Tile* tile, Source* source, Py_ssize_t pixel
) noexcept nogil:
    """Load with channels last, `pixel` bytes to a pixel."""
    include_mapped_padding(tile.job, source)
    cdef Py_ssize_t columns = source.columns.end - source.columns.first
    load(tile, source, interleaved(tile.scratch + tile.job.buffers.loaded, columns, pixel))


cdef void narrow_to_bytes(Source* source, char* buffer, Py_ssize_t planes) noexcept nogil:
    """Turn loaded inputs back into bytes: transposing them widened each to a lane."""
    cdef Py_ssize_t i, size = planes * (source.rows.end - source.rows.first) * source.reals.row
    for i from 0 <= i < size // REAL_BYTES by LANES:
        vcopy_out(buffer + i, ipack_bytes(as_integers(vload(buffer + i * REAL_BYTES))), LANES)
    source.reals.data = buffer + (source.reals.data - buffer) // REAL_BYTES
    source.reals.row //= REAL_BYTES
    source.reals.column //= REAL_BYTES
    source.reals.channel, source.reals.kind = 1, UINT8


cdef inline Tensor compact_bytes(char* data, Py_ssize_t columns, Py_ssize_t pixel) noexcept nogil:
    return Tensor(data, columns * pixel, pixel, 1, UINT8, False)


cdef void load_operands(const Tile* tile, Source* source, Py_ssize_t pixel) noexcept nogil:
    """Load channels last, `pixel` elements to a pixel: reals, or bytes for dot products."""
    cdef char* loaded = tile.scratch + tile.job.buffers.loaded
    if BYTE_OPERANDS and tile.x.channel == 1:
        include_mapped_padding(tile.job, source)
        load(tile, source, compact_bytes(loaded, source.columns.end - source.columns.first, pixel))
    else:
        load_interleaved(tile, source, pixel * REAL_BYTES)
        if BYTE_OPERANDS:
            narrow_to_bytes(source, loaded, 0 if tile.same_input else 1)


cdef void load_widened(const Tile* tile, Source* source) noexcept nogil:
    """Load channels last, as int16 less the zero point, with no gaps between pixels."""
    cdef char* loaded = tile.scratch + tile.job.buffers.loaded
    include_mapped_padding(tile.job, source)
    cdef Py_ssize_t i, pixel = 2 * source.channels.count
    cdef Py_ssize_t row = (source.columns.end - source.columns.first) * pixel
    if tile.x.channel == 1:
        load(tile, source, Tensor(loaded, row, pixel, 2, INT16, False))
        return
    # Planes are transposed into bytes. Those widen in place, from the last to the first.
    load_operands(tile, source, source.channels.count)
    i = 0 if tile.same_input else (source.rows.end - source.rows.first) * row // 2
    while i > 0:
        i = (i - 1) // (2 * LANES) * (2 * LANES)
        vstore(loaded + 2 * i, widened(loaded + i, isplat(0), isplat_int16(padding_byte(tile))))
    source.reals = Tensor(loaded + 2 * (source.reals.data - loaded), row, pixel, 2, INT16, False)


cdef inline Py_ssize_t pixel_pitch(Py_ssize_t channels, bint as_bytes) noexcept nogil:
    """Elements between pixels in scratch.

    A pixel of bytes gets an odd number of cache lines. A strip reads each line several times, and
    this spreads the lines over the cache's sets.
    """
    cdef Py_ssize_t pitch = steps_to(channels, LANES) * LANES
    return pitch | CACHE_LINE if as_bytes and pitch % CACHE_LINE == 0 else pitch


cdef struct Spread:
    # A copy of lines of input in which each output's lane holds the input that it multiplies:
    # output channel o of a pixel gets the first input channel of o's group.
    Py_ssize_t pixels
    Py_ssize_t from_pixel  # reals between pixels
    Py_ssize_t to_pixel
    Py_ssize_t channels  # outputs per pixel
    Py_ssize_t in_group  # the first output's place in its group
    Py_ssize_t lines
    Py_ssize_t from_line  # bytes between lines
    Py_ssize_t to_line


cdef void spread(const Job* job, Spread shape, const char* source, char* to) noexcept nogil:
    """Both sides are scratch with room to spare, so whole vectors may run past a line's end."""
    cdef lane_int lanes[LANES]
    cdef Py_ssize_t vector, first, lane, line, pixel, channel, group, place, skipped
    cdef Py_ssize_t width = min(shape.channels, LANES), at_once = 1
    cdef const char* p
    cdef char* q
    cdef ivec index
    for vector from 0 <= vector < shape.channels by LANES:
        first = vector_start(vector, shape.channels)
        skipped = (shape.in_group + first) // job.multiplier
        group, place = 0, shape.in_group + first - skipped * job.multiplier
        for channel in range(width):
            lanes[channel] = group * job.depth
            place += 1
            if place == job.multiplier:
                group, place = group + 1, 0
        for lane in range(width, LANES):
            lanes[lane] = min(lanes[lane - width] + shape.from_pixel, 2 * LANES - 1)
        if shape.to_pixel < LANES:  # narrow pixels go several to a shuffle
            at_once = (2 * LANES - 1 - lanes[width - 1]) // shape.from_pixel + 1
            at_once = min(at_once, LANES // width)
        index = as_integers(vload(lanes))
        for line in range(shape.lines):
            p = source + line * shape.from_line + skipped * job.depth * REAL_BYTES
            q = to + line * shape.to_line + first * REAL_BYTES
            pixel = 0
            while pixel < shape.pixels:
                vstore(q, vshuffle(vload(p), vload(p + VECTOR_BYTES), index))
                p += at_once * shape.from_pixel * REAL_BYTES
                q += at_once * shape.to_pixel * REAL_BYTES
                pixel += at_once
