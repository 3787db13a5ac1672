# Sharing out a program's steps among the threads of one parallel region.
#
# A barrier waits for every thread, so on a busy machine each step would cost a time slice of the
# operating system. A team waits only for work: a share that its own thread has not started goes to
# one that is running.

cdef extern from "openmp.h" nogil:
    int omp_get_thread_num()
    int omp_get_num_threads()


cdef extern from "<sched.h>" nogil:
    int sched_yield()


cdef enum:
    PATIENCE_NS = 5_000  # before a waiting thread takes the shares of others
    YIELD_NS = 200_000  # before it offers its processor, which a working thread may be waiting for


cdef struct Counter:  # alone in its cache line
    int64_t value
    char padding[2 * ALIGNMENT - 8]


cdef struct Team:  # as one of its threads sees it
    int rank
    int size
    Counter* finished  # the shares of all steps so far
    Counter* taken  # for each share, the last step in which a thread took it
    int64_t step  # that this thread has reached, from 1
    int64_t due  # what `finished` is when that step ends


cdef inline Team alone() noexcept nogil:
    return Team(0, 1, NULL, NULL, 0, 0)


cdef inline Team join_team(Counter* counters) noexcept nogil:
    """Inside a parallel region. It has one counter more than threads, all at zero."""
    return Team(omp_get_thread_num(), omp_get_num_threads(), counters, counters + 1, 0, 0)


cdef inline bint take(const Team* team, int share) noexcept nogil:
    cdef int64_t* taken = &team.taken[share].value
    cdef int64_t last = atomic_get(taken)
    return last < team.step and atomic_replace(taken, last, team.step)


cdef inline int first_share(Team* team, int shares) noexcept nogil:
    """Start a step, and return a share of it as `next_share` does."""
    if team.size == 1:
        return 0
    team.step += 1
    team.due += shares
    return team.rank if team.rank < shares and take(team, team.rank) else await_share(team, shares)


cdef inline int next_share(const Team* team, int shares) noexcept nogil:
    """Finish a share, and return another, or -1 once the results of all of them can be read."""
    if team.size == 1:
        return -1
    atomic_publish(&team.finished.value, 1)
    return await_share(team, shares)


cdef int await_share(const Team* team, int shares) noexcept nogil:
    cdef int64_t start = 0, waited
    cdef int share = 0
    while atomic_acquire(&team.finished.value) < team.due:
        start = start or monotonic_ns()
        waited = monotonic_ns() - start
        while waited > PATIENCE_NS and share < shares:
            if take(team, share):
                return share
            share += 1
        if waited > YIELD_NS:
            sched_yield()
        relax()
    return -1
