/* What a call of OpenBLAS needs from the process: a place in its table of buffers, and a known number of threads. */
#ifndef KERNELS_LIBRARY_BLAS_GATE_H
#define KERNELS_LIBRARY_BLAS_GATE_H

#include <stdbool.h>

typedef struct blas_pass {
    bool has_place, overrides_count, has_threads;
    int threads, active_levels; /* OpenMP's settings to restore, or 0 */
} blas_pass;

/* Call it once. `library` is a handle for dlsym. */
void blas_gate_open(void *library);

blas_pass blas_gate_enter(bool takes_buffer, bool may_thread);

/* For long work. Outside a parallel region, OpenBLAS may then use the threads that OpenMP gives the caller. */
blas_pass blas_gate_enter_with_threads(void);

void blas_gate_leave(blas_pass pass);

#endif
