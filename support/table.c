#include "support/table.h"

typedef struct table_entry {
    uint64_t hash;
    void *item;
} table_entry;

static void grow(table *t, arena *a) {
    size_t capacity = t->capacity ? 2 * t->capacity : 64;
    table_entry *entries = ARENA_NEW(a, table_entry, capacity);
    for (size_t i = 0; i < t->capacity; i++) {
        if (!t->entries[i].item) continue;
        size_t at = t->entries[i].hash & (capacity - 1);
        while (entries[at].item) at = (at + 1) & (capacity - 1);
        entries[at] = t->entries[i];
    }
    t->entries = entries;
    t->capacity = capacity;
}

/* The entry that holds the key, or the empty one where it would go. */
static table_entry *entry_for(const table *t, uint64_t hash, const void *key,
                              bool (*equal)(const void *, const void *)) {
    for (size_t at = hash;; at++) {
        table_entry *entry = &t->entries[at & (t->capacity - 1)];
        if (!entry->item || (entry->hash == hash && equal(entry->item, key))) return entry;
    }
}

void *table_find(const table *t, uint64_t hash, const void *key, bool (*equal)(const void *, const void *)) {
    return t->capacity ? entry_for(t, hash, key, equal)->item : NULL;
}

void **table_place(table *t, arena *a, uint64_t hash, const void *key, bool (*equal)(const void *, const void *)) {
    if (2 * t->count >= t->capacity) grow(t, a);
    table_entry *entry = entry_for(t, hash, key, equal);
    t->count += !entry->item;
    entry->hash = hash;
    return &entry->item;
}
