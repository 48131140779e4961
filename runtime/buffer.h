/* A device's memory. A pool keeps released buffers, so a loop in its steady state meets no page fault. */
#ifndef RUNTIME_BUFFER_H
#define RUNTIME_BUFFER_H

#include "runtime/device.h"

typedef struct buffer {
    device_memory memory;
    void *allocation; /* what the device gave; NULL if the memory is lent */
    size_t capacity;
    int size_class;
    struct buffer *next_in_class, *previous_in_class, *older, *newer; /* while the pool has it */
    void (*on_release)(void *user);
    void *user;
    struct loan *loan; /* if the library's caller can reach the memory */
} buffer;

enum { BUFFER_CLASSES = 4 * 64 };

/* Start one as {.device = d, .counts = c}. */
typedef struct buffer_pool {
    device *device;
    counters *counts;
    size_t extra_idle_bytes; /* that it may keep, for a pool whose buffers all go idle at once */
    size_t live_bytes, idle_bytes, peak_bytes;
    packed_totals packed;
    unsigned stagger;
    buffer *oldest, *newest, *classes[BUFFER_CLASSES];
} buffer_pool;

/* Memory of undefined content, or NULL on a failure. */
buffer *buffer_acquire(buffer_pool *pool, size_t bytes, failure *f);

/* The caller's own memory, which must be on the CPU. Releasing it calls its `on_release`, if that is set. */
buffer *buffer_lent(void *data, size_t bytes, failure *f);

void buffer_release(buffer_pool *pool, buffer *b);

/* Brings the counters up to date with the packed copies of the pool's buffers. */
void buffer_pool_count_packed(buffer_pool *pool);

/* Gives the idle buffers back to the device. */
void buffer_pool_drain(buffer_pool *pool);

#endif
