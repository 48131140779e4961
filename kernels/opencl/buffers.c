#include "kernels/opencl/buffers.h"

enum { SMALLEST_BUFFER = 256, IDLE_SHARE = 8 };

/* There are four sizes to each power of two, so that sizes which vary a little still meet. */
static size_t size_class(const hardware *h, size_t bytes) {
    if (bytes <= SMALLEST_BUFFER) return SMALLEST_BUFFER;
    int64_t step = INT64_C(1) << (61 - __builtin_clzll(bytes));
    return (size_t)smaller(round_up((int64_t)bytes, step), (int64_t)h->largest_buffer);
}

static cl_mem remove_idle(buffer_pool *pool, int index) {
    struct idle_buffer taken = pool->idle[index];
    memmove(&pool->idle[index], &pool->idle[index + 1], (size_t)(--pool->count - index) * sizeof taken);
    pool->bytes -= taken.bytes;
    return taken.buffer;
}

/* Drivers put off allocating until a buffer's first use, when it would be too late to fail cleanly. */
static cl_int create(const hardware *h, size_t bytes, cl_mem *buffer) {
    cl_int status;
    *buffer = cl.CreateBuffer(h->context, CL_MEM_READ_WRITE, bytes, NULL, &status);
    if (status != CL_SUCCESS) return status;
    status = cl.EnqueueMigrateMemObjects(h->queue, 1, buffer, CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0, NULL, NULL);
    if (status != CL_SUCCESS) cl.ReleaseMemObject(*buffer);
    return status;
}

cl_mem buffer_take(buffer_pool *pool, const hardware *h, size_t bytes, failure *f) {
    if (bytes > h->largest_buffer) {
        fail(f, LZ_ERROR_MEMORY, "%zu bytes do not fit in one buffer of %s, whose limit is %zu", bytes, h->description,
             h->largest_buffer);
        return NULL;
    }
    bytes = size_class(h, bytes);
    for (int i = pool->count - 1; i >= 0; i--)
        if (pool->idle[i].bytes == bytes) return remove_idle(pool, i);
    cl_mem buffer;
    cl_int status = create(h, bytes, &buffer);
    if (status != CL_SUCCESS && pool->count) {
        while (pool->count) cl.ReleaseMemObject(remove_idle(pool, pool->count - 1));
        status = create(h, bytes, &buffer);
    }
    return opencl_check(status, "allocate a buffer", f) ? buffer : NULL;
}

void buffer_give_back(buffer_pool *pool, const hardware *h, cl_mem buffer) {
    if (!buffer) return;
    size_t bytes = 0, most = h->memory_bytes / IDLE_SHARE;
    if (cl.GetMemObjectInfo(buffer, CL_MEM_SIZE, sizeof bytes, &bytes, NULL) != CL_SUCCESS || bytes > most) {
        cl.ReleaseMemObject(buffer);
        return;
    }
    while (pool->count == MAX_IDLE_BUFFERS || pool->bytes + bytes > most) cl.ReleaseMemObject(remove_idle(pool, 0));
    pool->idle[pool->count++] = (struct idle_buffer){buffer, bytes};
    pool->bytes += bytes;
}
