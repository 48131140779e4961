/* How many threads work. Kernels and libraries all ask OpenMP, so a count is set there for the length of a call, and
 * the host's is then put back. */
#ifndef KERNELS_CPU_THREAD_COUNT_H
#define KERNELS_CPU_THREAD_COUNT_H

#include "kernels/library/threads.h"

/* OpenMP ends the process if it cannot start a thread, so a wild count is refused. */
enum { MOST_CHOSEN_THREADS = 1024 };

/* The most threads that the process takes unless asked for more, or 0 if OpenMP's count stands. */
extern int default_thread_limit;

/* Sets that from the process's CPU quota. Call it once, before any of the others. */
void threads_find_limit(void);

/* For a process in which no other thread can start, whatever is chosen. */
void threads_forbid(void);

/* `chosen` is the user's count, or 0 for the default. */
int thread_count(int chosen);

static inline int threads_enter(int chosen) {
    if (!chosen && !default_thread_limit) return 0;
    int before = omp_get_max_threads(), wanted = thread_count(chosen);
    if (wanted == before) return 0;
    omp_set_num_threads(wanted);
    return before;
}

static inline void threads_leave(const int *before) {
    threads_restore(*before);
}

/* Until the end of the block, OpenMP's count on this thread is thread_count(chosen). */
#define USE_THREADS(chosen) \
    const int host_thread_count __attribute__((cleanup(threads_leave), unused)) = threads_enter(chosen)

#endif
