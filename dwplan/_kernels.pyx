"""The executor: checks arrays, drops the GIL, and runs a schedule's windows with prange."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.ref cimport Py_INCREF, PyTypeObject
from cpython.time cimport monotonic_ns
from cython.parallel cimport prange
from libc.limits cimport INT_MAX
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memmove

from dwplan._loops.job cimport (
    EPILOGUE_OPERANDS, FLOAT16, FLOAT32, FLOAT64, INT8, UINT8, Axis, Batch, Epilogue, Job, Kind,
    Realigned, Span, Tensor, Tile, TileLoop, image_of,
)
from dwplan._loops.steps.step cimport StepLoop

from functools import lru_cache

from dwplan.planner import contract, thresholds
from dwplan.planner.schedule import band_count
from dwplan.spec import arguments, operands

cnp.import_array()


cdef extern from "machine.h" nogil:
    enum:
        PLAIN_FLOAT_MODE
    uint64_t cpuid(unsigned leaf, unsigned subleaf, int index)  # of eax, ebx, ecx and edx
    uint64_t xcr0()
    uint64_t hwcap()
    uint64_t hwcap2()
    uint64_t get_float_mode()
    void set_float_mode(uint64_t mode)
    void finish_streaming()
    void relax()
    int64_t atomic_add(int64_t* p, int64_t n)
    int64_t atomic_get(int64_t* p)
    void atomic_set(int64_t* p, int64_t value)
    bint atomic_replace(int64_t* p, int64_t old, int64_t value)
    void atomic_publish(int64_t* p, int64_t n)
    int64_t atomic_acquire(int64_t* p)


cdef extern from "<pthread.h>" nogil:
    ctypedef unsigned pthread_key_t
    int pthread_key_create(pthread_key_t* key, void (*destructor)(void*) noexcept nogil)
    void* pthread_getspecific(pthread_key_t key)
    int pthread_setspecific(pthread_key_t key, const void* value)


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        PyTypeObject* kind, cnp.dtype dtype, int ndim, cnp.npy_intp* shape, cnp.npy_intp* strides,
        void* data, int flags, void* base,
    )


cdef enum:
    ALIGNMENT = 64

cdef Py_ssize_t PAGE = thresholds.PAGE, OUTPUT_LEAD = thresholds.OUTPUT_LEAD
cdef Py_ssize_t CYCLES_PER_THREAD = thresholds.CYCLES_PER_THREAD
cdef Py_ssize_t CYCLES_PER_SLICE = thresholds.CYCLES_PER_SLICE
cdef Py_ssize_t LARGE_OUTPUT = thresholds.LARGE_OUTPUT
cdef Py_ssize_t LARGE_SHARED_OUTPUT = thresholds.LARGE_SHARED_OUTPUT
cdef Py_ssize_t FAR_TRAFFIC = thresholds.FAR_TRAFFIC, LARGE_TRAFFIC = thresholds.LARGE_TRAFFIC


cdef inline char* aligned(char* p) noexcept nogil:
    return p + (-<size_t>p) % ALIGNMENT


include "_threads.pxi"
include "_windows.pxi"
include "_tables.pxi"
include "_team.pxi"
include "_program.pxi"
include "_phases.pxi"

openmp_version = OPENMP_VERSION
cpu_words = {  # cpu/features.py knows their bits
    "cpuid 1 ecx": cpuid(1, 0, 2),
    "cpuid 7 ebx": cpuid(7, 0, 1),
    "cpuid 7 ecx": cpuid(7, 0, 2),
    "cpuid 7.1 eax": cpuid(7, 1, 0),  # all zeros where there is no such subleaf
    "xcr0": xcr0(),
    "hwcap": hwcap(),
    "hwcap2": hwcap2(),
}
REPORT = {
    "constants": {"MOST_STAGES": MOST_STAGES, "CACHE_LINE": ALIGNMENT},
    "shared structs": {"Job": sizeof(Job), "Tile": sizeof(Tile), "Epilogue": sizeof(Epilogue)},
}
contract.check_executor(REPORT)

cdef Job zeroed_job  # as every static variable is
cdef dict JOB_FIELDS = zeroed_job
cdef dict ZEROED_PARTS = {name: part for name, part in JOB_FIELDS.items() if type(part) is dict}


cdef Job job_of(dict fields) except *:
    """The planner gives the settings of one family only, so the others' stay zero."""
    contract.check_fields(fields, JOB_FIELDS)
    return {**ZEROED_PARTS, **fields}


cdef set_cuts(Stage* stage, cuts):
    for axis, cut in enumerate(cuts):
        stage.cuts[axis] = Cut(
            cut.axis.reach, cut.axis.pad_after, cut.size, cut.span_unit, cut.grain
        )


def pack_epilogue(Epilogue epilogue):
    return (<char*>&epilogue)[:sizeof(epilogue)]


cdef struct Form:  # what an array must be like, but for its batch size
    int ndim
    cnp.npy_intp shape[4]
    int axes[4]  # where its batch, rows, columns and channels are, or -1
    int type_number
    Kind kind


cdef inline bint fits(cnp.ndarray array, const Form* form) noexcept:
    cdef int axis, number = cnp.PyArray_TYPE(array)
    if cnp.PyArray_NDIM(array) != form.ndim:
        return False
    for axis in range(form.axes[0] + 1, form.ndim):
        if cnp.PyArray_DIM(array, axis) != form.shape[axis]:
            return False
    return number == form.type_number or (
        cnp.PyTypeNum_ISINTEGER(number) and cnp.PyArray_EquivTypenums(number, form.type_number)
    )


cdef inline Py_ssize_t batch_size(cnp.ndarray array, const Form* form) noexcept:
    return 1 if form.axes[0] < 0 else cnp.PyArray_DIM(array, 0)


cdef inline Batch batch_of(cnp.ndarray array, const Form* form) noexcept:
    cdef Py_ssize_t strides[4]
    cdef int i, axis
    for i in range(4):
        axis = form.axes[i]
        if axis >= 0 and cnp.PyArray_DIM(array, axis) > 1:
            strides[i] = cnp.PyArray_STRIDE(array, axis)
        else:  # the stride of a single element is arbitrary, so call it contiguous
            strides[i] = cnp.PyArray_ITEMSIZE(array)
    return Batch(
        Tensor(
            cnp.PyArray_BYTES(array),
            strides[1],
            strides[2],
            strides[3],
            form.kind,
            cnp.PyArray_ISBYTESWAPPED(array),
        ),
        strides[0],
    )


cdef Batch operand_of(cnp.ndarray array, Form form) noexcept:
    """An operand of an epilogue: floats of any size or bytes, with the axes of the output."""
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(array)
    if size == 1:
        form.kind = INT8 if cnp.PyArray_TYPE(array) == cnp.NPY_INT8 else UINT8
    else:
        form.kind = FLOAT16 if size == 2 else FLOAT32 if size == 4 else FLOAT64
    return batch_of(array, &form)


cdef inline bint is_nested(cnp.ndarray array) noexcept:
    """Whether each axis steps over all of the next, as in any slice of a contiguous array.

    Such an array cannot overlap itself. Others get the full test, in operands.check_output.
    """
    cdef Py_ssize_t covered = cnp.PyArray_ITEMSIZE(array)
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(array) - 1, -1, -1):
        if cnp.PyArray_DIM(array, axis) > 1:
            if cnp.PyArray_STRIDE(array, axis) < covered:
                return False
            covered += (cnp.PyArray_DIM(array, axis) - 1) * cnp.PyArray_STRIDE(array, axis)
    return True


cdef (char*, char*) memory_bounds(cnp.ndarray array) noexcept:
    cdef char* low = cnp.PyArray_BYTES(array)
    cdef char* high = low + cnp.PyArray_ITEMSIZE(array)
    cdef Py_ssize_t length
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(array)):
        length = (cnp.PyArray_DIM(array, axis) - 1) * cnp.PyArray_STRIDE(array, axis)
        low += min(length, 0)
        high += max(length, 0)
    return low, high


cdef inline bint overlap(cnp.ndarray a, cnp.ndarray b) except -1:
    cdef (char*, char*) first = memory_bounds(a), second = memory_bounds(b)
    return first[0] < second[1] and second[0] < first[1] and operands.share_memory(a, b)


cdef double bytes_of(const Form* form, Py_ssize_t batch, cnp.dtype dtype) noexcept:
    cdef double size = dtype.itemsize
    cdef int axis
    for axis in range(form.ndim):
        size *= batch if axis == form.axes[0] else form.shape[axis]
    return size


cdef cnp.ndarray new_array(
    Form form, Py_ssize_t batch, cnp.dtype dtype, double size,
    size_t place_in_page, size_t place_in_line,
):
    """Like np.empty, but aligned: a vector that straddles two cache lines costs up to double.

    A large array also gets its place in a page. Allocators would give input and output the same
    one, where they share cache sets and loads seem to depend on recent stores.
    """
    if form.axes[0] == 0:
        form.shape[0] = batch
    if size > 2.0 ** 52:
        raise MemoryError(f"the output would take {size:.3g} bytes")
    cdef size_t play = PAGE if size >= 64 * PAGE else 1
    cdef cnp.npy_intp length = <cnp.npy_intp>size + play + 2 * ALIGNMENT
    cdef cnp.ndarray memory = cnp.PyArray_EMPTY(1, &length, cnp.NPY_UINT8, 0)
    cdef char* start = cnp.PyArray_BYTES(memory)
    start = aligned(start + (place_in_page - <size_t>start) % play) + place_in_line
    Py_INCREF(dtype)  # the call takes a reference
    cdef cnp.ndarray array = PyArray_NewFromDescr(
        <PyTypeObject*>cnp.ndarray,
        dtype,
        form.ndim,
        form.shape,
        NULL,
        start,
        cnp.NPY_ARRAY_CARRAY,
        NULL,
    )
    cnp.set_array_base(array, memory)
    return array


@cython.final
@cython.auto_pickle(False)
cdef class Executor:
    """A schedule, bound to its loops. It holds no weights, so plans of one shape can share it.

    Only the copies that `resized` makes can run.
    """

    cdef readonly object planned  # the schedule, which keeps the spans of channels alive
    cdef object described  # it, for this size of input
    cdef object cut  # described.cut, with its recent answers kept
    cdef readonly list tables  # of each stage's rows and columns, and then of any bands
    cdef readonly (Py_ssize_t, Py_ssize_t) input_size, output_size  # height and width
    cdef readonly double cycles_per_image
    cdef readonly cnp.dtype output_dtype
    cdef readonly Py_ssize_t layer_count
    cdef readonly bint pools  # its last stage is a pool, so only a program can run it
    cdef Stage stages[MOST_STAGES]
    cdef Run template
    cdef Form x_form, y_form
    cdef Py_ssize_t band_size
    cdef bint sideways

    def __init__(self, schedule, loops):
        cdef Stage* stage
        self.planned = schedule
        self.x_form, self.y_form = schedule.forms()
        self.output_dtype, self.band_size = schedule.output_dtype, schedule.band_size
        self.sideways = schedule.layers[0].offer.sideways
        self.template.stages, self.template.stage_count = self.stages, len(schedule.held)
        self.template.scratch_size = schedule.scratch_size
        self.template.band_axis = schedule.bands.axis
        for index, (layer, loop, held) in enumerate(zip(schedule.layers, loops, schedule.held)):
            stage = &self.stages[index]
            stage.job = job_of(layer.job())
            stage.loop = <TileLoop>PyCapsule_GetPointer(loop, b"dwplan tile loop")
            stage.order, stage.shares_input = layer.tiling.order, layer.shares_input
            stage.joins_channels = layer.offer.joins_channels
            stage.cycles_per_pixel = layer.offer.cost / layer.problem.pixels
            stage.held_offset, stage.held.column, stage.held.channel, stage.held.kind = held
            set_cuts(stage, layer.tiling[:2])
            stage.spans[2] = <Span*>cnp.PyArray_DATA(layer.channel_spans.table)
            stage.counts[2] = len(layer.channel_spans.table)
        self.layer_count, self.pools = len(loops), schedule.pooling is not None
        if self.pools:
            stage = &self.stages[self.layer_count]
            stage.job.rows, stage.job.columns, cuts = schedule.pool_stage()
            set_cuts(stage, cuts)

    def resized(self, Py_ssize_t height, Py_ssize_t width):
        """A copy that runs inputs of this size. No layer's may be larger than was planned."""
        cdef Executor other = Executor.__new__(Executor)
        other.planned, other.output_dtype = self.planned, self.output_dtype
        other.x_form, other.y_form, other.sideways = self.x_form, self.y_form, self.sideways
        other.template, other.band_size = self.template, self.band_size
        other.layer_count, other.pools = self.layer_count, self.pools
        other.template.stages = other.stages
        memmove(other.stages, self.stages, self.template.stage_count * sizeof(Stage))
        other.input_size = height, width
        if self.sideways:
            width, height = other.cut_stages(width, height)
        else:
            height, width = other.cut_stages(height, width)
        other.output_size = height, width
        return other

    cdef (Py_ssize_t, Py_ssize_t) cut_stages(self, Py_ssize_t rows, Py_ssize_t columns) except *:
        """Takes the rows and columns of the input, and returns those of the output."""
        cdef Stage* stage
        cdef Py_ssize_t index
        self.tables = []
        set_image(&self.x_form, rows, columns)
        for index in range(self.template.stage_count):
            stage = &self.stages[index]
            if rows > stage.job.rows.size or columns > stage.job.columns.size:
                raise ValueError("an image is larger than the one that scratch was sized for")
            stage.job.rows.size, stage.job.columns.size = rows, columns
            self.tables.append(cut_axis(stage, 0))
            self.tables.append(cut_axis(stage, 1))
            rows = out_size(&stage.job.rows, &stage.cuts[0])
            columns = out_size(&stage.job.columns, &stage.cuts[1])
            stage.held.row = columns * stage.held.column
            self.cycles_per_image += stage.cycles_per_pixel * rows * columns
        set_image(&self.y_form, rows, columns)
        if self.band_size:
            self.tables.append(cut_bands(&self.template, self.band_size))
        else:
            stage = self.stages
            self.template.tiles_per_image = stage.counts[0] * stage.counts[1] * stage.counts[2]
        return rows, columns

    @property
    def schedule(self):
        """What runs. It is made on demand, since only windows and descriptions read it."""
        if self.described is None:
            self.described = self.planned.resized(*self.input_size)
        return self.described

    def output_shape(self, Py_ssize_t batch):
        cdef Form form = self.y_form
        if form.axes[0] == 0:
            form.shape[0] = batch
        return tuple([form.shape[axis] for axis in range(form.ndim)])

    def run(self, tuple weights, x, out, n_threads, tuple epilogues=(), residual=None):
        """`epilogues` are packed, or empty, for each layer. `residual` is their only operand."""
        cdef cnp.ndarray source = self.read_input(x), target
        cdef Py_ssize_t batch = batch_size(source, &self.x_form)
        if out is None:
            out = target = self.new_output(source, batch, n_threads)
        else:
            target = self.read_output(out, batch)
            if overlap(source, target):
                source = source.copy()
            if residual is not None and overlap(residual, target):
                residual = residual.copy()
        if batch == 0:
            return out
        cdef Run run = self.bind(weights, epilogues, source, target)
        cdef Batch operand
        if residual is not None:
            operand, run.operands = operand_of(residual, self.y_form), &operand
        cdef Py_ssize_t useful = self.useful_threads(batch)
        if n_threads is not None:
            self.execute(&run, batch, n_threads)
        elif useful == 1:
            self.execute(&run, batch, 1)
        else:
            try:
                self.execute(&run, batch, min(join_default_runs(), useful))
            finally:
                leave_default_runs()
        return out

    def run_tiles(
        self, tuple weights, x, out, Py_ssize_t first, Py_ssize_t end, tuple epilogues=(),
        residual=None,
    ):
        """Run one window on this thread."""
        cdef cnp.ndarray source = self.read_input(x)
        cdef Py_ssize_t batch = batch_size(source, &self.x_form)
        cdef cnp.ndarray target = self.read_output(out, batch)
        if not 0 <= first <= end <= batch * self.template.tiles_per_image:
            raise ValueError(f"tiles {first} to {end} are not in a batch of {batch}")
        cdef Run run = self.bind(weights, epilogues, source, target)
        cdef Batch operand
        if residual is not None:
            operand, run.operands = operand_of(residual, self.y_form), &operand
        cdef int failed
        with nogil:
            failed = execute_window(&run, first, end)
        if failed:
            raise self.no_scratch()

    cpdef Py_ssize_t useful_threads(self, Py_ssize_t batch):
        return <Py_ssize_t>max(min(batch * self.cycles_per_image / CYCLES_PER_THREAD, INT_MAX), 1)

    cdef cnp.ndarray new_output(self, cnp.ndarray x, Py_ssize_t batch, n_threads):
        """A new output. For loops that realign, it starts as far into a cache line as `x` does.

        Neighbouring pixels then share a line. So it is not done where that would hinder streaming
        stores, or where threads divide the channels of the same pixels.
        """
        cdef const Stage* stage = self.stages
        cdef size_t address = <size_t>cnp.PyArray_BYTES(x), offset = 0
        cdef Py_ssize_t threads, bands = batch * stage.counts[0] * stage.counts[1]
        cdef Py_ssize_t pixel = stage.job.channels * self.output_dtype.itemsize
        cdef double size = bytes_of(&self.y_form, batch, self.output_dtype)
        cdef bint hinders_streaming = size >= LARGE_OUTPUT and pixel < PAGE
        if stage.job.direct.realigns and not hinders_streaming and address % 16 == 0:
            threads = n_threads or min(self.useful_threads(batch), omp_get_max_threads())
            offset = address % ALIGNMENT if bands >= 4 * (threads - 1) else 0
        return new_array(self.y_form, batch, self.output_dtype, size, address + OUTPUT_LEAD, offset)

    cdef cnp.ndarray read_input(self, x):
        cdef cnp.ndarray array = x if cnp.PyArray_CheckExact(x) else arguments.array("x", x)
        if not fits(array, &self.x_form):
            problem = self.schedule.layers[0].problem
            operands.refuse_input(problem, (<object>array).shape, array.dtype)
        return array

    cdef cnp.ndarray read_output(self, out, Py_ssize_t batch):
        cdef cnp.ndarray array = out if cnp.PyArray_CheckExact(out) else operands.view_output(out)
        if not (
            fits(array, &self.y_form)
            and batch_size(array, &self.y_form) == batch
            and cnp.PyArray_ISWRITEABLE(array)
            and is_nested(array)
        ):
            operands.check_output(self.output_shape(batch), self.output_dtype, array)
        return array

    cdef Run bind(self, tuple weights, tuple epilogues, cnp.ndarray x, cnp.ndarray y):
        cdef Run run = self.template
        cdef Py_ssize_t index
        for index in range(self.layer_count):
            run.weights[index] = cnp.PyArray_BYTES(weights[index])
        cdef int first_operand = 0
        for index in range(len(epilogues)):
            if epilogues[index]:
                run.epilogues[index] = <const Epilogue*><const char*>epilogues[index]
                run.first_operands[index] = first_operand
                first_operand += run.epilogues[index].operands
        run.x, run.y = batch_of(x, &self.x_form), batch_of(y, &self.y_form)
        run.output_size = cnp.PyArray_NBYTES(y)
        run.large_output = run.output_size >= LARGE_SHARED_OUTPUT
        run.tiles = batch_size(x, &self.x_form) * run.tiles_per_image
        run.traffic = cnp.PyArray_NBYTES(x) + run.output_size
        return run

    cdef execute(self, Run* run, Py_ssize_t batch, Py_ssize_t threads):
        cdef int64_t[2] whole = [0, run.tiles]
        cdef const int64_t* bounds = whole
        cdef Py_ssize_t index, count = 1
        cdef int failures
        if threads > 1 and whole[1] > 1:
            if self.cut is None:
                self.cut = lru_cache(maxsize=64)(self.schedule.cut)
            cut = self.cut(batch, threads)
            bounds, count = <int64_t*>cnp.PyArray_DATA(cut), len(cut) - 1
        if count == 1:
            run.large_output = run.output_size >= LARGE_OUTPUT
        cdef double cycles = batch * self.cycles_per_image
        if cycles > CYCLES_PER_SLICE:
            cycles /= min(count, visible_processors())
        cdef Py_ssize_t slices = <Py_ssize_t>min(cycles / CYCLES_PER_SLICE + 1, whole[1])
        for index in range(slices):
            if index:
                PyErr_CheckSignals()
            with nogil:
                failures = run_windows(run, bounds, count, index, slices)
            if failures:
                raise self.no_scratch()

    cdef no_scratch(self):
        return MemoryError(f"no memory for {self.template.scratch_size} bytes of scratch")
