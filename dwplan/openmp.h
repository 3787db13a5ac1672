/* One-line access to OpenMP, or its serial stand-ins.
 *
 * Nothing newer than OpenMP 4.5 may be linked: PyTorch 2.1 to 2.6 load a libgomp that lacks it. */
#ifdef _OPENMP
#include <omp.h>
#define OPENMP_VERSION _OPENMP
#define OPENMP_FUNCTION ((void *)omp_get_num_procs) /* any one, to find the runtime by */
#else
#define omp_get_thread_num() 0
#define omp_get_num_threads() 1
#define OPENMP_VERSION 0
#define OPENMP_FUNCTION NULL
#define omp_get_max_threads() 1
#define omp_get_num_procs() 1
#endif
