#include "kernels/library/blas_gate.h"

#include <cblas.h>
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/library/threads.h"

enum { USUAL_MAX_THREADS = 24 }; /* the table never has fewer than 50 places */

/* The table has two places for each of the build's MAX_THREADS, and OpenBLAS's own threads may hold half of them.
 * Past its end OpenBLAS prints a warning, and may crash. */
static sem_t places;
static unsigned place_count;

/* Since 0.3.34, a count from openblas_set_num_threads holds even inside a parallel region, where the threads that
 * OpenBLAS waits for never start. No call undoes that, and none sets a count for one thread. So the count is 1 for
 * as long as any of our calls is under way, and then the host's again. */
static struct {
    atomic_int *is_explicit, *count; /* OpenBLAS's variables; NULL in other versions */
    pthread_mutex_t lock;
    int calls, of_host;
} forced = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* OpenBLAS has one set of buffers for its threads, which it resizes for each caller's count. */
static sem_t turn_with_threads;

static void lock_count(void) {
    pthread_mutex_lock(&forced.lock);
}

static void unlock_count(void) {
    pthread_mutex_unlock(&forced.lock);
}

static void override_count(void) {
    lock_count();
    int found = atomic_exchange(forced.count, 1);
    if (!forced.calls++ || found != 1) forced.of_host = found;
    unlock_count();
}

/* A count that the host has set meanwhile stays. */
static void restore_count(void) {
    atomic_compare_exchange_strong(forced.count, &(int){1}, forced.of_host);
}

static void forget_other_threads(void) {
    if (forced.calls) restore_count();
    forced.calls = 0;
    unlock_count();
    sem_init(&places, 0, place_count);
    sem_init(&turn_with_threads, 0, 1);
}

void blas_gate_open(void *library) {
    const char *setting = strstr(openblas_get_config(), "MAX_THREADS=");
    long most = setting ? strtol(setting + strlen("MAX_THREADS="), NULL, 10) : 0;
    if (most < USUAL_MAX_THREADS) most = USUAL_MAX_THREADS;
    place_count = (unsigned)(most - most / 8); /* the host may have calls of its own */
    sem_init(&places, 0, place_count);
    sem_init(&turn_with_threads, 0, 1);
    if ((forced.count = dlsym(library, "blas_cpu_number")))
        forced.is_explicit = dlsym(library, "blas_is_num_threads_set_explicitly");
    pthread_atfork(lock_count, unlock_count, forget_other_threads);
}

static bool has_forced_count(void) {
    return forced.is_explicit && *forced.is_explicit;
}

blas_pass blas_gate_enter(bool takes_buffer, bool may_thread) {
    blas_pass pass = {takes_buffer, may_thread && has_forced_count()};
    while (takes_buffer && sem_wait(&places)) continue;
    if (pass.overrides_count) override_count();
    if (!may_thread) return pass;
    pass.threads = threads_limit_to_caller();
    /* Should the host set a count at this very moment, the threads that OpenBLAS then asks for do start. */
    int levels = omp_get_max_active_levels();
    if (levels && levels == omp_get_active_level()) omp_set_max_active_levels((pass.active_levels = levels) + 1);
    return pass;
}

blas_pass blas_gate_enter_with_threads(void) {
    if (omp_in_parallel() || omp_get_max_threads() == 1 || has_forced_count()) return blas_gate_enter(true, true);
    while (sem_wait(&turn_with_threads)) continue;
    blas_pass pass = blas_gate_enter(true, false);
    pass.has_threads = true;
    return pass;
}

void blas_gate_leave(blas_pass pass) {
    if (pass.has_threads) sem_post(&turn_with_threads);
    if (pass.active_levels) omp_set_max_active_levels(pass.active_levels);
    threads_restore(pass.threads);
    if (pass.overrides_count) {
        lock_count();
        if (!--forced.calls) restore_count();
        unlock_count();
    }
    if (pass.has_place) sem_post(&places);
}
