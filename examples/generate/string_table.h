/* Numbers by strings. A JSON object of a vocabulary's size takes as long to fill as a small model takes to load. */
#ifndef EXAMPLES_STRING_TABLE_H
#define EXAMPLES_STRING_TABLE_H

#include "common.h"

/* Start one as {0}. It borrows its keys. */
typedef struct string_table {
    struct table_entry *entries; /* in the order that they came */
    uint32_t *slots;             /* an entry's place plus one, or 0 */
    size_t count, capacity;
} string_table;

void table_set(string_table *t, string key, int32_t value);

/* Returns -1 for a key that it lacks. */
int32_t table_get(const string_table *t, string key);

void table_free(string_table *t);

#endif
