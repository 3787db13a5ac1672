# How many threads a run gets, and the scratch that each thread keeps.

cdef extern from "<dlfcn.h>" nogil:
    ctypedef struct Dl_info:
        const char* dli_fname
    int dladdr(const void* address, Dl_info* info)


cdef extern from "<pthread.h>" nogil:
    ctypedef void (*ForkHandler)() noexcept nogil
    int pthread_atfork(ForkHandler before, ForkHandler in_parent, ForkHandler in_child)


cdef extern from "pythread.h" nogil:
    unsigned long PyThread_get_thread_ident()


cdef extern from "openmp.h" nogil:
    enum:
        OPENMP_VERSION
    void* OPENMP_FUNCTION
    int omp_get_max_threads()
    int omp_get_num_procs()


cdef enum:
    # Python callers spend moments between runs, so a crowd is remembered for this long.
    CROWD_MEMORY_NS = 20_000_000
    TICK_BITS = 20  # of nanoseconds

cdef int64_t cpu_quota = INT_MAX
cdef int64_t running = 0  # default runs now in progress
cdef int64_t crowd = 1  # the most that have lately been in progress at once
cdef int64_t crowd_seen = 0
cdef unsigned long stranded_thread = 0  # whose OpenMP pool a fork has lost: see cpu/fork.py

cdef pthread_key_t processors_key, scratch_key
if pthread_key_create(&processors_key, NULL) or pthread_key_create(&scratch_key, free):
    raise MemoryError("no thread-local storage is left for dwplan")


cdef int64_t visible_processors() noexcept nogil:
    """The largest team that this thread may start. Every parallel region must keep within it.

    Asking takes a system call, so each thread keeps its answer for about a millisecond.
    """
    if is_stranded():
        return 1
    cdef uint64_t answer = <uint64_t>pthread_getspecific(processors_key)
    cdef uint64_t tick = monotonic_ns() >> TICK_BITS
    if answer >> TICK_BITS != tick:
        answer = tick << TICK_BITS | omp_get_num_procs()
        pthread_setspecific(processors_key, <void*>answer)
    return answer - (tick << TICK_BITS)


cdef int64_t join_default_runs() noexcept nogil:
    """Count a run in, and return its share of the processors. Pair it with leave_default_runs."""
    cdef int64_t now = monotonic_ns(), callers = max(atomic_add(&running, 1), 1)
    if callers >= atomic_get(&crowd) or now - atomic_get(&crowd_seen) > CROWD_MEMORY_NS:
        atomic_set(&crowd, callers)
        atomic_set(&crowd_seen, now)
    cdef int64_t share = min(visible_processors(), cpu_quota) // atomic_get(&crowd)
    return max(min(omp_get_max_threads(), share), 1)


cdef void leave_default_runs() noexcept nogil:
    atomic_add(&running, -1)


def default_threads():
    """The most threads that a default run may use, were it alone."""
    return 1 if is_stranded() else min(omp_get_max_threads(), omp_get_num_procs(), cpu_quota)


def set_cpu_quota(int64_t quota):
    global cpu_quota
    cpu_quota = quota


def openmp_library():
    """The file of the runtime that parallel regions call. A process may hold several."""
    cdef Dl_info found
    return <bytes>found.dli_fname if dladdr(OPENMP_FUNCTION, &found) else None


def has_used_openmp():
    """Whether a run on this thread may have started a pool."""
    return pthread_getspecific(processors_key) != NULL


cpdef bint is_stranded() noexcept nogil:
    return stranded_thread != 0 and stranded_thread == PyThread_get_thread_ident()


def set_stranded_thread(unsigned long ident):
    global stranded_thread
    stranded_thread = ident


cdef void reset_in_child() noexcept nogil:
    """Assume the worst, since a fork from C skips the Python hooks that know better."""
    global running, crowd, stranded_thread
    running, crowd, stranded_thread = 0, 1, PyThread_get_thread_ident()


if pthread_atfork(NULL, NULL, reset_in_child):
    raise MemoryError("no memory for dwplan's fork handler")


cdef char* thread_scratch(Py_ssize_t size) noexcept nogil:
    """This thread's scratch, or NULL. It stays warm between runs and ends with the thread."""
    cdef Py_ssize_t* block = <Py_ssize_t*>pthread_getspecific(scratch_key)
    if block == NULL or block[0] < size:
        free(block)
        block = <Py_ssize_t*>calloc(size + 2 * ALIGNMENT, 1)
        pthread_setspecific(scratch_key, block)
        if block == NULL:
            return NULL
        block[0] = size
    return aligned(<char*>(block + 1))
