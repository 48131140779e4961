#include "runtime/buffer.h"

#include "kernels/tuning.h"
#include "support/poison.h"

enum {
    CACHE_WAY_BYTES = 4096, /* addresses this far apart compete for one set of the first-level cache */
    STAGGERED_BYTES = 4 * CACHE_WAY_BYTES,
    STAGGER_STEP = 11 * CACHE_LINE, /* an odd number of lines visits every set */
};

static bool is_on_cpu(const buffer_pool *pool) {
    return pool->device == cpu_device();
}

/* Four classes for each doubling, each a whole number of cache lines. */
static int size_class_of(size_t bytes, size_t *capacity) {
    size_t last_line = bytes ? (bytes - 1) / CACHE_LINE : 0;
    int shift = last_line < 8 ? 0 : 61 - __builtin_clzll(last_line);
    *capacity = (((last_line >> shift) + 1) << shift) * CACHE_LINE;
    return 4 * shift + (int)(last_line >> shift);
}

static void unlink_idle(buffer_pool *pool, buffer *b) {
    *(b->previous_in_class ? &b->previous_in_class->next_in_class : &pool->classes[b->size_class]) = b->next_in_class;
    if (b->next_in_class) b->next_in_class->previous_in_class = b->previous_in_class;
    *(b->older ? &b->older->newer : &pool->oldest) = b->newer;
    *(b->newer ? &b->newer->older : &pool->newest) = b->older;
    pool->idle_bytes -= b->capacity;
    if (is_on_cpu(pool)) UNPOISON(b->memory.data, b->capacity);
}

static void link_idle(buffer_pool *pool, buffer *b) {
    b->previous_in_class = b->newer = NULL;
    b->next_in_class = pool->classes[b->size_class];
    if (b->next_in_class) b->next_in_class->previous_in_class = b;
    pool->classes[b->size_class] = b;
    b->older = pool->newest;
    *(b->older ? &b->older->newer : &pool->oldest) = b;
    pool->newest = b;
    pool->idle_bytes += b->capacity;
    if (is_on_cpu(pool)) POISON(b->memory.data, b->capacity);
}

static void free_idle(buffer_pool *pool, buffer *b) {
    unlink_idle(pool, b);
    pool->device->ops->release(pool->device, b->allocation);
    memory_free(b);
}

static void trim(buffer_pool *pool, size_t idle_limit) {
    while (pool->idle_bytes > idle_limit) free_idle(pool, pool->oldest);
}

void buffer_pool_drain(buffer_pool *pool) {
    trim(pool, 0);
}

static buffer *allocate(buffer_pool *pool, size_t bytes, size_t capacity, failure *f) {
    device *d = pool->device;
    size_t largest = d->ops->largest_allocation(d);
    if (bytes > largest) {
        fail(f, LZ_ERROR_MEMORY, "a buffer of %zu bytes is larger than the %zu that %s can allocate", bytes, largest,
             d->name);
        return NULL;
    }
    size_t needed = pool->live_bytes + capacity;
    trim(pool, (pool->peak_bytes > needed ? pool->peak_bytes - needed : 0) + default_tuning.pool_growth_bytes);

    size_t padding = is_on_cpu(pool) && capacity >= STAGGERED_BYTES ? CACHE_WAY_BYTES : 0;
    buffer *b = memory_zeroed(sizeof *b);
    if (!b) {
        fail_memory(f);
        return NULL;
    }
    size_t asked = capacity + padding < largest ? capacity + padding : largest;
    /* Unlike the CPU, another device may lack only what the pool is keeping idle. */
    if (!is_on_cpu(pool) && pool->idle_bytes && !(b->allocation = d->ops->allocate(d, asked, &(failure){0})))
        buffer_pool_drain(pool);
    if (!b->allocation) b->allocation = d->ops->allocate(d, asked, f);
    if (!(b->memory.data = b->allocation)) {
        memory_free(b);
        return NULL;
    }
    if (padding && capacity + padding <= largest) {
        pool->stagger += STAGGER_STEP;
        b->memory.data = (char *)b->allocation + (pool->stagger - (uintptr_t)b->allocation) % CACHE_WAY_BYTES;
    }
    return b;
}

void buffer_pool_count_packed(buffer_pool *pool) {
    if (!is_on_cpu(pool)) return;
    counters *c = pool->counts;
    c->live_bytes -= c->packed_bytes - c->replaced_bytes;
    c->packed_bytes = pool->packed.packed_bytes;
    c->replaced_bytes = pool->packed.replaced_bytes;
    c->weights_restored = pool->packed.weights_restored;
    c->live_bytes += c->packed_bytes - c->replaced_bytes;
    c->peak_bytes = larger(c->peak_bytes, c->live_bytes);
}

/* A copy takes memory before the counters hear of it, so they are brought up to date before any is given back. */
static void count_packed_if_any(buffer_pool *pool) {
    if (UNLIKELY(atomic_load_explicit(&pool->packed.packed_bytes, memory_order_relaxed) || pool->counts->packed_bytes))
        buffer_pool_count_packed(pool);
}

buffer *buffer_acquire(buffer_pool *pool, size_t bytes, failure *f) {
    size_t capacity;
    int size_class = size_class_of(bytes, &capacity);
    buffer *b = pool->classes[size_class];
    if (LIKELY(b && b->capacity >= bytes)) {
        unlink_idle(pool, b);
        capacity = b->capacity;
    } else {
        /* On a huge page even what is never written takes memory. So a buffer fills its class only once sizes vary. */
        if (b)
            free_idle(pool, b);
        else if (is_on_cpu(pool) && bytes >= default_tuning.least_reserved_bytes)
            capacity = bytes;
        if (!(b = allocate(pool, bytes, capacity, f))) return NULL;
    }
    count_packed_if_any(pool);
    b->memory.bytes = bytes;
    b->memory.totals = &pool->packed;
    b->capacity = capacity;
    b->size_class = size_class;
    pool->live_bytes += capacity;
    if (pool->live_bytes > pool->peak_bytes) pool->peak_bytes = pool->live_bytes;
    pool->counts->live_bytes += (int64_t)bytes;
    pool->counts->peak_bytes = larger(pool->counts->peak_bytes, pool->counts->live_bytes);
    return b;
}

buffer *buffer_lent(void *data, size_t bytes, failure *f) {
    buffer *b = memory_allocate(sizeof *b);
    if (!b) {
        fail_memory(f);
        return NULL;
    }
    *b = (buffer){.memory = {.data = data, .bytes = bytes, .is_lent = true}};
    return b;
}

void buffer_release(buffer_pool *pool, buffer *b) {
    if (b->memory.is_lent) {
        if (b->on_release) b->on_release(b->user);
        memory_free(b);
        return;
    }
    count_packed_if_any(pool);
    device_memory_changed(&b->memory);
    pool->live_bytes -= b->capacity;
    pool->counts->live_bytes -= (int64_t)b->memory.bytes;
    count_packed_if_any(pool);
    link_idle(pool, b);
    trim(pool, pool->live_bytes + default_tuning.idle_pool_bytes + pool->extra_idle_bytes);
}
