# The last stage of a tile: from sums to outputs.

cdef inline vec multiply_add(vec x, vec weight, vec total) noexcept nogil:
    if INTEGER_SUMS:
        return as_reals(idot(as_integers(x), as_integers(weight), as_integers(total)))
    return vfma(x, weight, total)


cdef inline vec scaled(vec total, vec requant_scale) noexcept nogil:
    """Requantization is in float32, whatever the sums are in."""
    total = vconvert(as_integers(total)) if INTEGER_SUMS else vround_to_float32(total)
    return vround_to_float32(vmul(total, requant_scale))


cdef inline vec clamp_bound(const Job* job, int which) noexcept nogil:
    return vsplat(job.clamp32[which] if REAL_BYTES == 4 else job.clamp64[which])


cdef inline void scale_and_clamp(
    const Job* job, vec* sums, int count, const char* requant_scales
) noexcept nogil:
    """Requantize and clamp `count` sums of one vector of channels, in their registers."""
    cdef int i
    cdef vec operand
    if likely(job.scaled) if INTEGER_SUMS else unlikely(job.scaled):
        operand = vload(requant_scales)
        for i in range(count):
            sums[i] = scaled(sums[i], operand)
    if job.clamped:
        operand = clamp_bound(job, 0)
        for i in range(count):
            sums[i] = vat_least(sums[i], operand)
        operand = clamp_bound(job, 1)
        for i in range(count):
            sums[i] = vat_most(sums[i], operand)


cdef struct Requantizer:  # what turns scaled sums into bytes
    vec high  # the clamp, less the zero point
    int low
    ivec lowest  # the byte that `low` is stored as


cdef inline Requantizer requantizer_of(const Job* job) noexcept nogil:
    cdef Requantizer rule
    rule.high, rule.low = clamp_bound(job, 1), <int>job.clamp32[0]
    rule.lowest = isplat_bytes((rule.low + job.output_zero) & 0xff)
    return rule


cdef inline ivec four_as_bytes(Requantizer rule, const vec* scaled_sums) noexcept nogil:
    """Clamp, round and pack four vectors. The pack's own saturation is the clamp from below."""
    cdef vec v[4]
    cdef int i
    for i in range(4):
        v[i] = vat_most(scaled_sums[i], rule.high)
    return iadd_bytes(vnarrow_above(v[0], v[1], v[2], v[3], rule.low), rule.lowest)


cdef inline Tensor outputs_in(const Tile* tile, Tensor image) noexcept nogil:
    """The part of an output-shaped image that the tile covers."""
    image.data += tile.rows.start * image.row + tile.columns.start * image.column
    image.data += tile.channels.start * image.channel
    image.row *= tile.job.rows.out_step
    image.column *= tile.job.columns.out_step
    return image


cdef inline Tensor operand_of(const Tile* tile, Py_ssize_t number) noexcept nogil:
    """The tile's part of an operand of its epilogue."""
    return outputs_in(tile, image_of(tile.operands + number, tile.image))


cdef inline bint stores_bytes() noexcept nogil:
    return REAL_BYTES == 4


cdef inline bint needs_finish(const Tile* tile) noexcept nogil:
    return not INTEGER_SUMS and tile.epilogue != NULL and not tile.job.scaled


cdef inline bint takes_vectors(const Tile* tile) noexcept nogil:
    """Whether the output's elements are such that loops can store them from registers."""
    if is_clean(&tile.y):
        return True
    if tile.y.kind == FLOAT16:
        return stores_half() and not tile.y.swapped and not needs_finish(tile)
    return stores_bytes() and item_size(tile.y.kind) == 1


cdef inline bint can_stream(const Tile* tile, const Tensor* result, Py_ssize_t lag) noexcept nogil:
    """Whether to store past the caches. That only pays for whole lines that nothing reads again."""
    cdef size_t addresses = (<size_t>result.data - lag * REAL_BYTES) | result.row | result.column
    addresses |= tile.channels.count * REAL_BYTES
    return (
        STREAMS
        and tile.large_output
        and result.kind == real_kind()
        and result.data == outputs_in(tile, tile.y).data
        and not needs_finish(tile)
        and addresses % VECTOR_BYTES == 0
    )


cdef inline Tensor result_of(const Tile* tile, bint stores_parts) noexcept nogil:
    """Where a loop writes: the output array if it can, or else scratch.

    `stores_parts` says whether this loop can store less than a whole vector.
    """
    cdef Py_ssize_t pixel = whole_vectors(tile.channels.count)
    cdef bint fits = stores_parts or tile.channels.count >= LANES
    cdef char* scratch = tile.scratch + tile.job.buffers.result
    if takes_vectors(tile) and tile.y.channel == item_size(tile.y.kind) and fits:
        if not tile.job.always_store:
            return outputs_in(tile, tile.y)
        if INTEGER_SUMS and tile.y.channel == 1:
            pixel = pixel_pitch(tile.channels.count, True)
            return compact_bytes(scratch, tile.columns.count, pixel)
    return interleaved(scratch, tile.columns.count, pixel)


cdef inline char* operand_like(const Tile* tile, int source, const Tensor* layout) noexcept nogil:
    """Where a source of the epilogue starts, or NULL unless it is reals with that layout."""
    cdef Tensor operand = operand_of(tile, source - 1)
    cdef bint alike = (
        is_clean(&operand)
        and operand.channel == layout.channel
        and (operand.column == layout.column or tile.columns.count == 1)
        and (operand.row == layout.row or tile.rows.count == 1)
    )
    return operand.data if alike else NULL


cdef inline Box output_box(
    const Tile* tile, const Tensor* array, const Tensor* reals
) noexcept nogil:
    return box_of(array, reals, tile.rows.count, tile.columns.count, tile.channels.count)


cdef void store(const Tile* tile, Tensor result, const Shortcut* taken) noexcept nogil:
    """Finish the result unless a shortcut was `taken`, and move it to the output if need be."""
    cdef const Job* job = tile.job
    cdef Tensor y = outputs_in(tile, tile.y)
    cdef Box box
    if needs_finish(tile) and taken == NULL:
        apply_epilogue(tile, &result)
    if result.data != y.data:
        box = output_box(tile, &y, &result)
        if INTEGER_SUMS and result.kind == UINT8:
            copy_box(True, box)
        else:
            box.zero = job.output_zero
            store_box(box, y.kind, y.swapped)
    if tile.epilogue != NULL and job.scaled:
        apply_byte_epilogue(tile, &y)
