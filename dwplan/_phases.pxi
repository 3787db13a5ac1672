# Running the phases of a transposed layer: layers that write apart, in one parallel region.
#
# They take turns, each with an equal part of its tiles, so they find their common input in cache.

cdef int run_turns(
    const Run* runs, Py_ssize_t count, Py_ssize_t first, Py_ssize_t end, Py_ssize_t turns
) noexcept nogil:
    """Turns [first, end) of `turns`."""
    cdef Py_ssize_t turn, index, tiles
    cdef int failures = 0
    for turn in range(first, end):
        for index in range(count):
            tiles = runs[index].tiles
            failures += execute_window(
                runs + index, part_of(tiles, turn, turns), part_of(tiles, turn + 1, turns)
            )
    return failures


cdef execute_phases(
    const Run* runs, Py_ssize_t count, Py_ssize_t turns, int threads, double cycles
):
    cdef Py_ssize_t slices = <Py_ssize_t>(cycles / threads / CYCLES_PER_SLICE) + 1
    cdef Py_ssize_t index, first, each = ceil_div(turns, threads * slices)
    cdef int rank, failures = 0
    turns = each * slices * threads
    for index in range(slices):
        PyErr_CheckSignals()
        with nogil:
            if threads == 1:
                failures = run_turns(runs, count, index * each, (index + 1) * each, turns)
            else:
                for rank in prange(threads, num_threads=threads, schedule="static", chunksize=1):
                    first = (rank * slices + index) * each
                    failures += run_turns(runs, count, first, first + each, turns)
        if failures:
            raise MemoryError("no memory for a thread's scratch")


def run_phases(list phases, tuple epilogues, Py_ssize_t turns, n_threads):
    """Each phase is an executor, its packed weights, and its views of the input and the output."""
    cdef Py_ssize_t index, count = len(phases), output_size = 0
    cdef bytearray memory = bytearray(count * sizeof(Run))
    cdef Run* runs = <Run*><char*>memory
    cdef Executor executor
    cdef double cycles = 0
    for index, (executor, weights, x, y) in enumerate(phases):
        x, y = executor.read_input(x), executor.read_output(y, len(x))
        runs[index] = executor.bind(weights, epilogues, x, y)
        output_size += runs[index].output_size
        cycles += len(x) * executor.cycles_per_image
    cdef int threads = <int>max(min(cycles / CYCLES_PER_THREAD, n_threads or INT_MAX), 1)
    is_default = n_threads is None and threads > 1
    try:
        if threads > 1:
            threads = min(threads, join_default_runs() if is_default else visible_processors())
        for index in range(count):
            runs[index].large_output = output_size >= (
                LARGE_OUTPUT if threads == 1 else LARGE_SHARED_OUTPUT
            )
        execute_phases(runs, count, turns, threads, cycles)
    finally:
        if is_default:
            leave_default_runs()


def aligned_array(tuple shape, cnp.dtype dtype, cnp.ndarray x):
    """A new result of four axes, placed as that of a layer which reads `x`."""
    cdef Form form
    form.ndim, form.axes[0] = 4, 0
    form.shape = shape
    cdef size_t place = <size_t>cnp.PyArray_BYTES(x) + OUTPUT_LEAD
    return new_array(form, shape[0], dtype, bytes_of(&form, shape[0], dtype), place, 0)
