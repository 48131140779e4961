/* Every allocation of the library goes through here, so that tests can count and fail them. */
#ifndef SUPPORT_MEMORY_H
#define SUPPORT_MEMORY_H

#include "support/failure.h"

enum { CACHE_LINE = 64, PAGE = 4096 };

/* These return NULL on failure. Only memory_zeroed clears what it returns. */
void *memory_allocate(size_t bytes);
void *memory_zeroed(size_t bytes);
void *memory_aligned(size_t bytes); /* to a cache line */
void *memory_resize(void *block, size_t bytes);
void memory_free(void *block);

/* Lets the system have the pages within a part of a block, whose contents are then undefined. */
void memory_discard(char *data, size_t bytes);

/* Grows a heap array to hold at least `needed` items. Returns false, with the array intact, on failure. */
bool memory_reserve(void *array_address, int *capacity, int needed, size_t item_bytes);
#define RESERVE(array, capacity, needed) \
    (LIKELY((needed) <= (capacity)) || memory_reserve(&(array), &(capacity), (needed), sizeof *(array)))

/* How many allocations the process has made, and which of them is to fail (0: none). */
int64_t memory_allocation_count(void);
void memory_fail_at(int64_t allocation);

/* Memory that is freed all at once. Start one as {.failure = f}. */
typedef struct arena {
    failure *failure;
    struct arena_block *blocks;
    char *next, *end;
    size_t bytes;
} arena;

/* Zeroed memory. On failure this reports to the arena's failure, and so escapes or returns NULL. */
void *arena_allocate(arena *a, size_t bytes);
void *arena_copy(arena *a, const void *data, size_t bytes);
void arena_free(arena *a);
#define ARENA_NEW(a, type, count) ((type *)arena_allocate((a), sizeof(type) * (size_t)(count)))

/* Frees an arena whose like is not soon needed again, and gives its pages to the system. malloc would keep them for
 * as long as anything above them lives. */
void arena_discard(arena *a);

/* A growing array in an arena that has an escape. */
#define LIST(type) \
    struct { \
        type *items; \
        int count, capacity; \
    }
void arena_grow(arena *a, void *items_address, int *capacity, size_t item_bytes);
#define LIST_PUSH(a, list, ...) \
    do { \
        if ((list).count == (list).capacity) \
            arena_grow((a), &(list).items, &(list).capacity, sizeof(__typeof__(*(list).items))); \
        (list).items[(list).count] = (__VA_ARGS__); \
        (list).count++; \
    } while (0)

#endif
