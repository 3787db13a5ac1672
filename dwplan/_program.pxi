# Running a program: the steps of a model, in one parallel region.
#
# Threads work together on one slice of a batch, step by step, or apart, each on slices of its
# own. The GIL is taken back only between legs: to call NumPy or to look for Ctrl-C.

from cython.parallel cimport parallel


cdef enum:
    MOST_OPERANDS = 3 + RUN_OPERANDS
    CONSTANT = -1  # in place of the index of a memory: the offset is the whole address


cdef struct Address:
    Py_ssize_t memory
    Py_ssize_t offset


cdef struct Memory:  # the arena, an input or an output
    char* start
    Py_ssize_t lane_step  # bytes from one thread's arena to the next
    Py_ssize_t slice_step  # and from one slice of the batch to the next


cdef struct Step:
    StepLoop loop  # or NULL for convolutions, which `run` describes
    const void* job
    Py_ssize_t scratch_size
    Run run  # its operands lack their addresses
    Address operands[MOST_OPERANDS]
    Py_ssize_t operand_count
    bint computed_weights  # the last operand holds the first layer's packed weights
    Py_ssize_t tiles
    Py_ssize_t sharers  # the most threads that it can keep busy


cdef struct Leg:  # steps that run without a return to Python: one of `parts` equal parts of each
    const Step* first
    const Step* end
    Py_ssize_t part
    Py_ssize_t parts
    int64_t* clock  # if not NULL, the first thread adds each step's nanoseconds to its entry


cdef struct Lane:  # a slice of the batch, and the arena that serves it
    const Memory* memories
    Py_ssize_t arena
    Py_ssize_t slice


cdef inline Py_ssize_t start_in(const Memory* memory, Lane lane) noexcept nogil:
    return lane.arena * memory.lane_step + lane.slice * memory.slice_step


cdef int run_step(const Step* step, Lane lane, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    """Tiles [first, end). Returns 1 if there was no memory for scratch."""
    cdef char* operands[MOST_OPERANDS]
    cdef const Memory* memory
    cdef Py_ssize_t i
    cdef Run run
    cdef Batch batches[RUN_OPERANDS]
    operands[0] = operands[1] = NULL
    for i in range(step.operand_count):
        operands[i] = <char*>step.operands[i].offset
        if step.operands[i].memory != CONSTANT:
            memory = lane.memories + step.operands[i].memory
            operands[i] = memory.start + start_in(memory, lane) + step.operands[i].offset
    if step.loop == NULL:
        run = step.run
        run.x.image.data, run.y.image.data = operands[0], operands[1]
        if step.computed_weights:
            run.weights[0] = operands[step.operand_count - 1]
        for i in range(step.operand_count - 2 - step.computed_weights):
            batches[i] = run.operands[i]
            batches[i].image.data = operands[2 + i]
        run.operands = batches
        return execute_window(&run, first, end)
    cdef char* scratch = thread_scratch(step.scratch_size)
    if scratch == NULL:
        return 1
    step.loop(step.job, operands, first, end, scratch)
    return 0


cdef inline Py_ssize_t part_of(Py_ssize_t count, Py_ssize_t part, Py_ssize_t parts) noexcept nogil:
    """Where that one of so many equal parts starts."""
    return count // parts * part + count % parts * part // parts


cdef int run_share(
    const Step* step, Leg leg, Lane lane, Py_ssize_t share, Py_ssize_t shares
) noexcept nogil:
    cdef Py_ssize_t piece = share * leg.parts + leg.part, pieces = shares * leg.parts
    cdef Py_ssize_t first = part_of(step.tiles, piece, pieces)
    cdef Py_ssize_t end = part_of(step.tiles, piece + 1, pieces)
    return run_step(step, lane, first, end) if first < end else 0


cdef int run_leg(Leg leg, Lane lane, Team* team) noexcept nogil:
    """Every thread of the team calls it."""
    cdef const Step* step = leg.first
    cdef Py_ssize_t i, count
    cdef int share, shares, failures = 0
    cdef int64_t* clock = leg.clock if team.rank == lane.arena == 0 else NULL
    cdef int64_t start = monotonic_ns() if clock else 0, now
    while step < leg.end:
        shares, count = min(step.sharers, team.size), 1
        # To the team, steps that one thread runs in a row are a single step.
        while step + count < leg.end and step.sharers == step[count].sharers == 1 and not leg.clock:
            count += 1
        share = first_share(team, shares)
        while share >= 0:
            for i in range(count):
                failures += run_share(step + i, leg, lane, share, shares)
            share = next_share(team, shares)
        if clock:
            now = monotonic_ns()
            clock[step - leg.first] += now - start
            start = now
        step += count
    return failures


cdef int run_lane(Leg leg, Lane lane, Py_ssize_t rounds, Py_ssize_t step, Team team) noexcept nogil:
    """The leg on so many slices, `step` apart."""
    cdef Py_ssize_t _
    cdef int failures = 0
    cdef uint64_t mode = get_float_mode()
    set_float_mode(PLAIN_FLOAT_MODE)
    for _ in range(rounds):
        failures += run_leg(leg, lane, &team)
        lane.slice += step
    set_float_mode(mode)
    return failures


cdef int run_together(Leg leg, Lane lane, Py_ssize_t rounds, int threads) noexcept nogil:
    cdef int64_t failures = 0
    if threads == 1:
        return run_lane(leg, lane, rounds, 1, alone())
    cdef Counter* counters = <Counter*>calloc(1 + threads, sizeof(Counter))
    if counters == NULL:
        return 1
    with parallel(num_threads=threads):
        if run_lane(leg, lane, rounds, 1, join_team(counters)):
            atomic_add(&failures, 1)
    free(counters)
    return failures


cdef int run_apart(Leg leg, Lane lane, Py_ssize_t rounds, int lanes) noexcept nogil:
    cdef int i, failures = 0
    for i in prange(lanes, num_threads=lanes, schedule="static", chunksize=1):
        failures += run_lane(leg, Lane(lane.memories, i, lane.slice + i), rounds, lanes, alone())
    return failures


cdef cnp.ndarray stand_in(slot):
    """An array with the slot's shape and strides, to bind. Its data must never be touched."""
    cdef cnp.npy_intp[4] shape, strides
    cdef int axis, ndim = len(slot.shape)
    cdef cnp.dtype dtype = slot.dtype
    for axis in range(min(ndim, 4)):
        shape[axis], strides[axis] = slot.shape[axis], slot.strides[axis]
    Py_INCREF(dtype)  # the call takes a reference
    return PyArray_NewFromDescr(
        <PyTypeObject*>cnp.ndarray, dtype, min(ndim, 4), shape, strides, <void*>ALIGNMENT,
        cnp.NPY_ARRAY_WRITEABLE, NULL,
    )


@cython.final
@cython.auto_pickle(False)
cdef class ProgramExecutor:
    """Steps bound to their loops, in the order in which they were added."""

    cdef Step* steps
    cdef Py_ssize_t count, capacity
    cdef list kept  # whatever the steps point into

    def __cinit__(self, Py_ssize_t capacity):
        self.capacity, self.kept = capacity, []
        self.steps = <Step*>calloc(capacity + 1, sizeof(Step))
        if self.steps == NULL:
            raise MemoryError

    def __dealloc__(self):
        free(self.steps)

    def add_loop(self, loop, bytes job, tuple slots, tiles, sharers, scratch_size):
        cdef Step* step = self.add(slots, tiles, sharers)
        step.loop = <StepLoop>PyCapsule_GetPointer(loop, b"dwplan step loop")
        step.job, step.scratch_size = <const char*>job, scratch_size
        self.kept.append(job)

    def add_layers(
        self, Executor executor, tuple weights, tuple epilogues, tuple slots, sharers,
        bint computed_weights,
    ):
        """The slots are the input, the output, the epilogues' operands and any computed weights."""
        cdef cnp.ndarray x = executor.read_input(stand_in(slots[0]))
        cdef cnp.ndarray y = stand_in(slots[1])
        cdef bint rounds = y.dtype == "float16"  # as the store of any float32 layer can
        if not rounds:
            executor.read_output(y, len(x))
        cdef Run run = executor.bind(weights, epilogues, x, y)
        if rounds:
            run.y.image.kind = FLOAT16
        cdef bytearray memory = bytearray((len(slots) - 2) * sizeof(Batch))
        cdef Batch* batches = <Batch*><char*>memory
        for i, slot in enumerate(slots[2 : len(slots) - computed_weights]):
            batches[i] = operand_of(stand_in(slot), executor.y_form)
        run.operands = batches
        if computed_weights:
            packed = slots[len(slots) - 1]
            run.weights_step = packed.strides[0] if packed.shape[0] > 1 else 0
        cdef Step* step = self.add(slots, run.tiles, sharers)
        step.run, step.computed_weights = run, computed_weights
        self.kept += executor, weights, epilogues, memory

    def add_pool(self, loop, bytes job, tiles_per_row, scratch_size):
        """Give the layers that were added last the loop of their pool stage."""
        cdef Run* run = &self.steps[self.count - 1].run
        run.pool.loop = <StepLoop>PyCapsule_GetPointer(loop, b"dwplan step loop")
        run.pool.job, run.pool.tiles_per_row = <const char*>job, tiles_per_row
        run.pool.scratch_offset = run.scratch_size
        run.scratch_size += scratch_size
        self.kept.append(job)

    def add_gap(self):
        """For a step that Python runs, so that steps keep their numbers."""
        self.add((), 0, 0)

    cdef Step* add(self, tuple slots, Py_ssize_t tiles, Py_ssize_t sharers) except NULL:
        cdef Step* step = self.steps + self.count
        cdef Address* address = step.operands
        if self.count == self.capacity or len(slots) > MOST_OPERANDS:
            raise OverflowError("a program has more steps or operands than it has room for")
        for slot in slots:
            buffer, address.offset = slot[0], slot[1]
            if cnp.PyArray_Check(buffer):
                address.memory = CONSTANT
                address.offset += <Py_ssize_t>cnp.PyArray_BYTES(buffer)
                self.kept.append(buffer)
            else:
                address.memory = buffer.memory
                address.offset += <Py_ssize_t>buffer.start
            address += 1
        step.operand_count, step.tiles, step.sharers = len(slots), tiles, min(sharers, tiles)
        self.count += 1
        return step

    def run(self, program, list arrays, Py_ssize_t slices, tuple slice_steps, context):
        """`arrays` are the inputs and outputs, whose slices lie `slice_steps` apart."""
        cdef Py_ssize_t useful = int(slices * program.useful_threads)
        n_threads = context.n_threads
        if n_threads is not None or useful <= 1:
            threads = min(useful, n_threads, visible_processors()) if useful > 1 else 1
            return self.run_slices(program, arrays, slices, slice_steps, threads, context)
        try:
            threads = min(useful, join_default_runs())
            return self.run_slices(program, arrays, slices, slice_steps, threads, context)
        finally:
            leave_default_runs()

    cdef run_slices(
        self, program, list arrays, Py_ssize_t slices, tuple slice_steps, int threads, context
    ):
        """Apart while there is a slice for every thread, and then together."""
        cdef Py_ssize_t i, first, end, lanes, rounds, arena_size = program.arena_size
        cdef Py_ssize_t most_rounds = program.rounds_per_leg
        cdef Leg leg
        cdef int64_t* clock = NULL
        if context.clocks is not None:
            clock = <int64_t*>cnp.PyArray_DATA(context.clocks[program])
        arena = context.arenas.take(arena_size * (threads if slices >= threads else 1))
        arrays = [arena, *arrays]
        cdef Memory* memories = <Memory*>calloc(len(arrays), sizeof(Memory))
        cdef Lane lane = Lane(memories, 0, 0)
        if memories == NULL:
            raise MemoryError
        try:
            for i in range(len(arrays)):
                memories[i].start = cnp.PyArray_BYTES(arrays[i])
                memories[i].slice_step = slice_steps[i - 1] if i and slices > 1 else 0
            memories.lane_step = arena_size
            while lane.slice < slices:
                lanes = threads if slices - lane.slice >= threads else 1
                rounds = min((slices - lane.slice) // lanes, most_rounds)
                for entry in program.legs:
                    PyErr_CheckSignals()
                    first, end, leg.part, leg.parts, call = entry
                    leg.first, leg.end = self.steps + first, self.steps + end
                    leg.clock = clock + first if clock else NULL
                    if call is None:
                        run_compiled(leg, lane, lanes, rounds, threads)
                    else:
                        call_for_lanes(call, arrays, lane, lanes, leg.clock)
                lane.slice += lanes * rounds
        finally:
            free(memories)
            context.arenas.give_back(arena)


cdef run_compiled(Leg leg, Lane lane, int lanes, Py_ssize_t rounds, int threads):
    cdef int failures
    with nogil:
        if lanes > 1:
            failures = run_apart(leg, lane, rounds, lanes)
        else:
            failures = run_together(leg, lane, rounds, threads)
    if failures:
        raise MemoryError("no memory for a thread's scratch")


cdef call_for_lanes(call, list arrays, Lane lane, int lanes, int64_t* clock):
    cdef Py_ssize_t i, k
    cdef int64_t start = monotonic_ns()
    cdef Lane each
    for i in range(lanes):
        each = Lane(lane.memories, i, lane.slice + i)
        call(arrays, [start_in(lane.memories + k, each) for k in range(len(arrays))])
    if clock:
        clock[0] += monotonic_ns() - start
