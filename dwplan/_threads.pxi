# How many threads a run gets, and the scratch that each thread keeps.

cdef extern from "openmp.h" nogil:
    enum:
        OPENMP_VERSION
    int omp_get_max_threads()
    int omp_get_num_procs()
    int release_thread_pool()


cdef enum:
    # Python callers spend moments between runs, so a crowd is remembered for this long.
    CROWD_MEMORY_NS = 20_000_000
    TICK_BITS = 20  # of nanoseconds

cdef int64_t cpu_quota = INT_MAX
cdef int64_t running = 0  # default runs now in progress
cdef int64_t crowd = 1  # the most that have lately been in progress at once
cdef int64_t crowd_seen = 0

cdef pthread_key_t processors_key, scratch_key
if pthread_key_create(&processors_key, NULL) or pthread_key_create(&scratch_key, free):
    raise MemoryError("no thread-local storage is left for dwplan")


cdef int64_t visible_processors() noexcept nogil:
    """Asking takes a system call, so each thread keeps its answer for about a millisecond."""
    cdef uint64_t answer = <uint64_t>pthread_getspecific(processors_key)
    cdef uint64_t tick = monotonic_ns() >> TICK_BITS
    if answer >> TICK_BITS != tick:
        answer = tick << TICK_BITS | omp_get_num_procs()
        pthread_setspecific(processors_key, <void*>answer)
    return answer - (tick << TICK_BITS)


cdef int64_t join_default_runs() noexcept nogil:
    """Count a run in, and return its share of the processors. Pair it with leave_default_runs."""
    cdef int64_t now = monotonic_ns(), callers = atomic_add(&running, 1)
    if callers >= atomic_get(&crowd) or now - atomic_get(&crowd_seen) > CROWD_MEMORY_NS:
        atomic_set(&crowd, callers)
        atomic_set(&crowd_seen, now)
    cdef int64_t share = min(visible_processors(), cpu_quota) // atomic_get(&crowd)
    return max(min(omp_get_max_threads(), share), 1)


cdef void leave_default_runs() noexcept nogil:
    atomic_add(&running, -1)


def default_threads():
    """The most threads that a default run may use, were it alone."""
    return min(omp_get_max_threads(), omp_get_num_procs(), cpu_quota)


def set_cpu_quota(int64_t quota):
    global cpu_quota
    cpu_quota = quota


def before_fork():
    # A child has none of its parent's pool threads, and libgomp would wait for them forever.
    release_thread_pool()


def after_fork_in_child():
    global running, crowd
    running, crowd = 0, 1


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
