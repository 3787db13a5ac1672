# Prefetching the next tile, a little after each strip of this one.
#
# Strips take one vector from each of many pixels, and main memory is up to twice as fast when it
# is read in order. So a cursor goes through the next tile from its first byte to its last.

cdef enum:  # bytes, tuned on a Zen 4
    SHORTEST_STREAMED_RUN = 48 * CACHE_LINE  # prefetching less delays streaming stores for no gain
    OUTPUT_PER_MOVE = 8 * CACHE_LINE  # moving the cursors more often costs more than it gains


cdef struct Cursor:  # over runs of adjacent bytes, in a grid of two dimensions
    const char* start  # of the current run
    Py_ssize_t done  # bytes of that run already prefetched
    Py_ssize_t run  # bytes in each
    Py_ssize_t column
    Py_ssize_t columns
    Py_ssize_t column_step
    Py_ssize_t row_gap  # from the end of one row of runs to the start of the next
    Py_ssize_t rows  # that remain
    Py_ssize_t pace  # bytes for each vector of output


cdef struct Lookahead:
    Cursor input
    Cursor output
    Py_ssize_t vectors  # of output, since the cursors last moved


cdef inline Cursor cursor_over(
    Tensor array, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t channels, Py_ssize_t vectors
) noexcept nogil:
    """A cursor over a box of the array, paced to reach its end after `vectors` of output."""
    cdef Py_ssize_t size = item_size(array.kind)
    cdef Tensor dense = compact_bytes(NULL, columns, channels)
    if array.channel != size:
        dense = Tensor(NULL, columns, 1, rows * columns, UINT8, False)
    cdef Box box = box_of(&array, &dense, rows, columns, channels)
    return Cursor(
        array.data,
        0,
        box.inner.count * size,
        0,
        box.middle.count,
        box.middle.array_step,
        box.outer.array_step - box.middle.count * box.middle.array_step,
        box.outer.count if box.inner.array_step == size else 0,
        rows * columns * channels * size // vectors + 1,
    )


cdef Lookahead lookahead_of(const Tile* tile, bint streaming) noexcept nogil:
    cdef const Tile* next = tile.next
    cdef Source source = source_of(next)
    cdef Py_ssize_t vectors = tile.rows.count * tile.columns.count * tile.channels.count
    vectors = steps_to(vectors, LANES)
    source.reals.data += source.rows.first * source.reals.row
    source.reals.data += source.columns.first * source.reals.column
    cdef Lookahead ahead = Lookahead(
        cursor_over(
            source.reals,
            source.rows.end - source.rows.first,
            source.columns.end - source.columns.first,
            source.channels.count,
            vectors,
        ),
        cursor_over(
            outputs_in(next, next.y), next.rows.count, next.columns.count, next.channels.count,
            vectors,
        ),
        0,
    )
    if streaming:
        ahead.output.rows = 0
        if ahead.input.run < SHORTEST_STREAMED_RUN:
            ahead.input.rows = 0
    return ahead


cdef inline void move_cursor(Cursor* cursor, Py_ssize_t vectors) noexcept nogil:
    cdef Py_ssize_t done, end, owed = vectors * cursor.pace
    while owed > 0 and cursor.rows > 0:
        done, end = cursor.done, min(cursor.done + owed, cursor.run)
        while done < end:
            prefetch_far(cursor.start + done)
            done += CACHE_LINE
        owed -= max(end - cursor.done, 1)
        cursor.done = done
        if done >= cursor.run:
            cursor.start += cursor.column_step
            cursor.done, cursor.column = 0, cursor.column + 1
            if cursor.column == cursor.columns:
                cursor.start += cursor.row_gap
                cursor.column, cursor.rows = 0, cursor.rows - 1


cdef inline void look_ahead(Lookahead* ahead, Py_ssize_t vectors) noexcept nogil:
    """Prefetch what is due, now that a loop has written `vectors` more of its output."""
    if unlikely(ahead != NULL):
        ahead.vectors += vectors
        if ahead.vectors * VECTOR_BYTES >= OUTPUT_PER_MOVE:
            move_cursor(&ahead.input, ahead.vectors)
            move_cursor(&ahead.output, ahead.vectors)
            ahead.vectors = 0
