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


cdef inline vec exponential(vec x) noexcept nogil:
    """e**x as 2**n * e**r, where r is small enough for a short Taylor series."""
    cdef int power
    cdef double factorial = 1
    cdef int degree = 7 if REAL_BYTES == 4 else 13
    # The upper bound is just past overflow, so that large arguments give infinity.
    x = vat_least(x, vsplat(-87 if REAL_BYTES == 4 else -708))
    x = vat_most(x, vsplat(89 if REAL_BYTES == 4 else 710))
    cdef vec rounded = vfma(x, vsplat(M_LOG2E), vsplat(ROUNDER))
    cdef vec n = vsub(rounded, vsplat(ROUNDER))
    # ln 2 in two parts, the first short enough for its product with n to be exact.
    cdef vec r = vfma(n, vsplat(2.1219444005469058e-4), vfma(n, vsplat(-0.693359375), x))
    for power in range(1, degree + 1):
        factorial *= power
    cdef vec series = vsplat(1 / factorial)
    for power in range(degree, 0, -1):
        factorial /= power
        series = vfma(series, r, vsplat(1 / factorial))
    return vmul(series, vpower_of_two(rounded))


cdef inline vec curved(Curve curve, vec x) noexcept nogil:
    cdef vec gate
    if curve == HARDSWISH:
        gate = vmul(vadd(x, vsplat(3)), vsplat(1.0 / 6))
        return vmul(x, vat_most(vat_least(gate, vsplat(0)), vsplat(1)))
    if curve == SILU:
        return vdiv(x, vadd(vsplat(1), exponential(vsub(vsplat(0), x))))
    return x


cdef inline void finish_lines(Curve curve, bint adding, Box box) noexcept nogil:
    """Apply the curve to box.scratch in place, and add box.array."""
    cdef Py_ssize_t i, j, k, count
    cdef char* result
    cdef char* residual
    cdef vec value, added
    for i in range(box.outer.count):
        for j in range(box.middle.count):
            result = box.scratch + i * box.outer.scratch_step + j * box.middle.scratch_step
            residual = box.array + i * box.outer.array_step + j * box.middle.array_step
            for k from 0 <= k < box.inner.count by LANES:
                count = box.inner.count - k
                value = curved(curve, load_lanes(real_kind(), result + k * REAL_BYTES, count, 0))
                if adding:
                    added = load_lanes(real_kind(), residual + k * REAL_BYTES, count, 0)
                    value = vadd(value, added)
                store_lanes(real_kind(), result + k * REAL_BYTES, value, count, 0)


cdef inline Tensor outputs_in(const Tile* tile, Tensor image) noexcept nogil:
    """The part of an output-shaped image that the tile covers."""
    image.data += tile.rows.start * image.row + tile.columns.start * image.column
    image.data += tile.channels.start * image.channel
    image.row *= tile.job.rows.out_step
    image.column *= tile.job.columns.out_step
    return image


cdef inline bint stores_bytes() noexcept nogil:
    return REAL_BYTES == 4


cdef inline bint needs_finish(const Tile* tile) noexcept nogil:
    return tile.job.curve != NO_CURVE or tile.residual.data != NULL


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


cdef inline Box output_box(
    const Tile* tile, const Tensor* array, const Tensor* reals
) noexcept nogil:
    return box_of(array, reals, tile.rows.count, tile.columns.count, tile.channels.count)


cdef void store(const Tile* tile, Tensor result) noexcept nogil:
    """Finish the result, and move it to the output unless it is there already."""
    cdef const Job* job = tile.job
    cdef Tensor y = outputs_in(tile, tile.y), residual = result, loaded = result
    cdef bint adding = tile.residual.data != NULL
    cdef Box box
    if adding:
        residual = outputs_in(tile, tile.residual)
        box = output_box(tile, &residual, &result)
        if not is_clean(&residual) or box.inner.array_step != REAL_BYTES:
            loaded.data = tile.residual_scratch
            if result.channel == REAL_BYTES:
                loaded.column = tile.channels.count * REAL_BYTES
                loaded.row = tile.columns.count * loaded.column
            else:
                loaded = planar(loaded.data, tile.rows.count, tile.columns.count)
            load_box(output_box(tile, &residual, &loaded), residual.kind, residual.swapped)
            residual = loaded
    if not INTEGER_SUMS and needs_finish(tile):
        box = output_box(tile, &residual, &result)
        if job.curve == SILU:
            finish_lines(SILU, adding, box)
        elif job.curve == HARDSWISH:
            finish_lines(HARDSWISH, adding, box)
        else:
            finish_lines(NO_CURVE, True, box)
    if result.data != y.data:
        box = output_box(tile, &y, &result)
        if INTEGER_SUMS and result.kind == UINT8:
            copy_box(True, box)
        else:
            box.zero = job.output_zero
            store_box(box, y.kind, y.swapped)
