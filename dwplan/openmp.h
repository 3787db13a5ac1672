/* One-line access to OpenMP, or its serial stand-ins. */
#ifdef _OPENMP
#include <omp.h>
#define OPENMP_VERSION _OPENMP
#define release_thread_pool() omp_pause_resource_all(omp_pause_soft)
#else
#define OPENMP_VERSION 0
#define omp_get_max_threads() 1
#define omp_get_num_procs() 1
#define release_thread_pool() 0
#endif
