/* Keeps a library call to a number of OpenMP threads, without affecting any other thread's calls. */
#ifndef KERNELS_LIBRARY_THREADS_H
#define KERNELS_LIBRARY_THREADS_H

#include <omp.h>

/* Returns what to give to threads_restore. */
static inline int threads_limit(int most) {
    int threads = omp_get_max_threads();
    if (threads <= most) return 0;
    omp_set_num_threads(most);
    return threads;
}

/* Inside a parallel region both libraries keep to the calling thread by themselves. */
static inline int threads_limit_to_caller(void) {
    return omp_in_parallel() ? 0 : threads_limit(1);
}

static inline void threads_restore(int threads) {
    if (threads) omp_set_num_threads(threads);
}

#endif
