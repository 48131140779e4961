#include "support/memory.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static _Atomic int64_t allocation_count, failing_allocation;

int64_t memory_allocation_count(void) {
    return allocation_count;
}

void memory_fail_at(int64_t allocation) {
    failing_allocation = allocation;
}

static bool may_allocate(void) {
    return atomic_fetch_add_explicit(&allocation_count, 1, memory_order_relaxed) + 1 != failing_allocation;
}

void *memory_allocate(size_t bytes) {
    return memory_resize(NULL, bytes);
}

void *memory_zeroed(size_t bytes) {
    return may_allocate() ? calloc(1, bytes ? bytes : 1) : NULL;
}

void *memory_aligned(size_t bytes) {
    void *block = NULL;
    return may_allocate() && posix_memalign(&block, CACHE_LINE, bytes ? bytes : 1) == 0 ? block : NULL;
}

void *memory_resize(void *block, size_t bytes) {
    return may_allocate() ? realloc(block, bytes ? bytes : 1) : NULL;
}

void memory_free(void *block) {
    free(block);
}

void memory_discard(char *data, size_t bytes) {
    size_t page = (size_t)getpagesize(), skipped = -(uintptr_t)data % page;
    if (bytes >= skipped + page) madvise(data + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
}

bool memory_reserve(void *array_address, int *capacity, int needed, size_t item_bytes) {
    if (needed > INT_MAX / 2) return false;
    int grown = needed > 2 * *capacity ? needed + 8 : 2 * *capacity;
    void *array;
    memcpy(&array, array_address, sizeof array);
    array = memory_resize(array, (size_t)grown * item_bytes);
    if (!array) return false;
    memcpy(array_address, &array, sizeof array);
    *capacity = grown;
    return true;
}

typedef struct arena_block {
    struct arena_block *previous;
    size_t bytes;
    _Alignas(max_align_t) char data[];
} arena_block;

enum { SMALLEST_BLOCK = 4096, DISCARDED_BLOCK = 128 << 10, LARGEST_BLOCK = 1 << 20 };

void *arena_allocate(arena *a, size_t bytes) {
    bytes = (bytes + _Alignof(max_align_t) - 1) & -_Alignof(max_align_t);
    if (UNLIKELY(!a->next || bytes > (size_t)(a->end - a->next))) {
        size_t size = a->bytes < LARGEST_BLOCK ? a->bytes + SMALLEST_BLOCK : LARGEST_BLOCK;
        if (size < bytes) size = bytes;
        arena_block *block = size < SIZE_MAX / 2 ? memory_allocate(sizeof *block + size) : NULL;
        if (!block) {
            fail_memory(a->failure);
            return NULL;
        }
        *block = (arena_block){a->blocks, size};
        *a = (arena){a->failure, block, block->data, block->data + size, a->bytes + size};
    }
    a->next += bytes;
    return memset(a->next - bytes, 0, bytes);
}

void *arena_copy(arena *a, const void *data, size_t bytes) {
    void *copy = arena_allocate(a, bytes);
    return copy && bytes ? memcpy(copy, data, bytes) : copy;
}

void arena_free(arena *a) {
    while (a->blocks) {
        arena_block *previous = a->blocks->previous;
        memory_free(a->blocks);
        a->blocks = previous;
    }
    *a = (arena){.failure = a->failure};
}

void arena_discard(arena *a) {
    for (arena_block *block = a->blocks; block; block = block->previous)
        if (block->bytes >= DISCARDED_BLOCK) memory_discard(block->data, block->bytes);
    arena_free(a);
}

void arena_grow(arena *a, void *items_address, int *capacity, size_t item_bytes) {
    int grown = *capacity ? 2 * *capacity : 4;
    void *old, *items = arena_allocate(a, (size_t)grown * item_bytes);
    memcpy(&old, items_address, sizeof old);
    if (*capacity) memcpy(items, old, (size_t)*capacity * item_bytes);
    memcpy(items_address, &items, sizeof items);
    *capacity = grown;
}
