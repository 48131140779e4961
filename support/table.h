/* A hash set of pointers, in an arena that has an escape. Start one as {0}. */
#ifndef SUPPORT_TABLE_H
#define SUPPORT_TABLE_H

#include "support/memory.h"

typedef struct table {
    struct table_entry *entries;
    size_t count, capacity;
} table;

/* The item that equals `key`, or NULL. */
void *table_find(const table *t, uint64_t hash, const void *key, bool (*equal)(const void *, const void *));

/* The place of the item that equals `key`. If it holds NULL there is none, and the caller must put one
 * there before the next call. */
void **table_place(table *t, arena *a, uint64_t hash, const void *key, bool (*equal)(const void *, const void *));

#endif
