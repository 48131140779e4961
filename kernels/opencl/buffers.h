/* A device's buffers. Freed ones are kept for reuse, up to a share of its memory. Not thread-safe. */
#ifndef KERNELS_OPENCL_BUFFERS_H
#define KERNELS_OPENCL_BUFFERS_H

#include "kernels/opencl/hardware.h"

enum { MAX_IDLE_BUFFERS = 256 };

/* Start one as {0}. */
typedef struct buffer_pool {
    struct idle_buffer {
        cl_mem buffer;
        size_t bytes;
    } idle[MAX_IDLE_BUFFERS]; /* oldest first */
    int count;
    size_t bytes;
} buffer_pool;

/* A buffer of at least this size that is resident on the device, or NULL on a failure. */
cl_mem buffer_take(buffer_pool *pool, const hardware *h, size_t bytes, failure *f);
void buffer_give_back(buffer_pool *pool, const hardware *h, cl_mem buffer);

#endif
