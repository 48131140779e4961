/* Machine code on disk. A *bundle* is one shared object with the key of each of its functions, and has a hard
 * link for each key. Nothing here reports a failure: a cache that does not work only costs time. */
#ifndef KERNELS_CACHE_CACHE_H
#define KERNELS_CACHE_CACHE_H

#include "kernels/cache/files.h"
#include "support/memory.h"

typedef struct disk_cache {
    const char *folder; /* NULL if the environment names none */
    int64_t byte_limit;
} disk_cache;

/* The arena's failure must have an escape. */
disk_cache find_disk_cache(arena *a);

typedef struct bundle {
    span file; /* to be freed with free_file */
    span code;
    span keys; /* terminated strings */
} bundle;

/* An intact bundle that has `key`, or one with an empty file. */
bundle read_bundle(const disk_cache *cache, const char *key);

/* The index of the function with this key, or -1. */
int find_in_bundle(const bundle *b, const char *key);

void write_bundle(const disk_cache *cache, span code, const char *const *keys, int count);

#endif
