#include "string_table.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 1024, SLOTS_AN_ENTRY = 2 };

typedef struct table_entry {
    string key;
    uint32_t hash;
    int32_t value;
} table_entry;

/* FNV-1a */
static uint32_t hash_of(string key) {
    uint32_t hash = 2166136261;
    for (size_t i = 0; i < key.length; i++) hash = (hash ^ (uint8_t)key.bytes[i]) * 16777619;
    return hash;
}

/* The key's slot, or the empty one where it would go. */
static uint32_t *slot_for(const string_table *t, string key, uint32_t hash) {
    for (size_t at = hash;; at++) {
        uint32_t *slot = &t->slots[at & (SLOTS_AN_ENTRY * t->capacity - 1)];
        const table_entry *e = *slot ? &t->entries[*slot - 1] : NULL;
        if (!e || (e->hash == hash && e->key.length == key.length && !memcmp(e->key.bytes, key.bytes, key.length)))
            return slot;
    }
}

static void grow(string_table *t) {
    t->capacity = t->capacity ? 2 * t->capacity : FIRST_CAPACITY;
    t->entries = reallocate(t->entries, t->capacity, sizeof *t->entries);
    free(t->slots);
    t->slots = allocate(SLOTS_AN_ENTRY * t->capacity, sizeof *t->slots);
    for (size_t i = 0; i < t->count; i++) *slot_for(t, t->entries[i].key, t->entries[i].hash) = (uint32_t)i + 1;
}

void table_set(string_table *t, string key, int32_t value) {
    if (t->count == t->capacity) grow(t);
    uint32_t hash = hash_of(key), *slot = slot_for(t, key, hash);
    if (!*slot) *slot = (uint32_t)++t->count;
    t->entries[*slot - 1] = (table_entry){key, hash, value};
}

int32_t table_get(const string_table *t, string key) {
    uint32_t place = t->count ? *slot_for(t, key, hash_of(key)) : 0;
    return place ? t->entries[place - 1].value : -1;
}

void table_free(string_table *t) {
    free(t->entries);
    free(t->slots);
}
