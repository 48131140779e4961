/* A device's built kernels, shared by their source and kept on disk. Not thread-safe. */
#ifndef KERNELS_OPENCL_PROGRAMS_H
#define KERNELS_OPENCL_PROGRAMS_H

#include "kernels/opencl/hardware.h"
#include "support/reasons.h"

typedef struct device_kernel {
    struct device_kernel *next; /* used less recently */
    cl_kernel handle;           /* NULL until built */
    int references;
    uint64_t hash;
    char source[];
} device_kernel;

/* Start one as {0}. */
typedef struct kernel_store {
    device_kernel *first;
} kernel_store;

/* The kernel with this source, built or not, with a reference for the caller; or NULL on a failure. */
device_kernel *kernel_acquire(kernel_store *store, const char *source, failure *f);
void kernel_release(device_kernel *k);

/* Gives every kernel in use its code: from the disk cache, and the rest as one program. Counts `compiles`. */
bool kernels_build(kernel_store *store, const hardware *h, counters *counts, failure *f);

#endif
