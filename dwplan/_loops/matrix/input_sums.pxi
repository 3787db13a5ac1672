# Weights that do not fit int8 once their zero point is subtracted are packed with a shift added.
# Each sum then holds the shift times the sum of its inputs too much. That is the same for all the
# outputs of a group at one pixel, so a tile works it out once.

cdef struct Runs:  # the adjacent bytes of input that each address of a pixel reaches
    Py_ssize_t count
    Py_ssize_t length


cdef inline ivec last_ones(Py_ssize_t length) noexcept nogil:
    """A 1 for each byte of a run's last vector that belongs to the run and to no other vector.

    That vector moves back to end with the run. A shorter run is in scratch, which has room.
    """
    cdef vec ones = vsplat(0)
    cdef Py_ssize_t rest = (length - 1) % VECTOR_BYTES + 1
    memset(<char*>&ones + min(length, VECTOR_BYTES) - rest, 1, rest)
    return as_integers(ones)


cdef inline vec sum_pixel(
    const Product* product, Py_ssize_t pixel, Py_ssize_t base, Runs runs, Py_ssize_t run_steps,
    ivec last_weights,
) noexcept nogil:
    """Lanes that add up to all the inputs of one pixel."""
    cdef Py_ssize_t tap, run, k, last = max(runs.length - VECTOR_BYTES, 0)
    cdef ivec total = isplat(0)
    cdef const char* address = <char*>base + pixel * product.x.step
    cdef const char* p
    for tap in range(product.taps):
        if product.x.table != NULL:
            address = product.x.table[tap * product.pixels + pixel] + base
        for run in range(runs.count):
            p = address + product.offsets[run * run_steps]
            for k from 0 <= k < last by VECTOR_BYTES:
                total = idot(as_integers(vload(p + k)), isplat_bytes(1), total)
            total = idot(as_integers(vload(p + last)), last_weights, total)
    return as_reals(total)


cdef inline void fold_blocks(vec* parts, int block) noexcept nogil:
    """One step of a transposition, which adds up what it would have exchanged."""
    cdef vec a, b
    cdef int i
    if block < LANES:
        for i in range(LANES // (2 * block)):
            a, b = parts[2 * i], parts[2 * i + 1]
            parts[i] = add_sums(veven_blocks(a, b, block), vodd_blocks(a, b, block))


cdef void list_excess(
    const Product* product, Runs runs, Py_ssize_t groups, int32_t* excess
) noexcept nogil:
    """Write what the shift adds to each sum, as [group][pixel], and up to a vector past the end."""
    cdef vec parts[LANES]
    cdef ivec last_weights = last_ones(runs.length)
    cdef ivec shift = isplat(product.job.matrix.weights_shift)
    cdef Py_ssize_t group, first, base, run_steps = product.steps // runs.count
    cdef int i
    for group in range(groups):
        base = product.x.base + group * product.job.depth
        for first from 0 <= first < product.pixels by LANES:
            for i in range(min(product.pixels - first, LANES)):
                parts[i] = sum_pixel(product, first + i, base, runs, run_steps, last_weights)
            for i in range(product.pixels - first, LANES):
                parts[i] = vsplat(0)
            fold_blocks(parts, 1)
            fold_blocks(parts, 2)
            fold_blocks(parts, 4)
            fold_blocks(parts, 8)
            vstore(excess + first, as_reals(imul(as_integers(parts[0]), shift)))
        excess += product.pixels
