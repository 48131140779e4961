/* A set of address ranges that finds those which overlap a given one. It allocates nothing. */
#ifndef SUPPORT_INTERVALS_H
#define SUPPORT_INTERVALS_H

#include <stdbool.h>
#include <stdint.h>

/* A member, to be embedded in its owner. A set is a pointer to one, NULL while it is empty. */
typedef struct interval {
    uintptr_t begin, end;
    uintptr_t greatest_end; /* in its subtree */
    struct interval *left, *right;
} interval;

static inline bool intervals_overlap(const interval *a, const interval *b) {
    return a->begin < b->end && b->begin < a->end && a->begin < a->end && b->begin < b->end;
}

void interval_insert(interval **set, interval *member);
void interval_remove(interval **set, interval *member);

/* A member other than `range` that overlaps it and that `is_wanted` accepts, or NULL. Without `is_wanted`, any does. */
interval *interval_find(interval *set, const interval *range, bool (*is_wanted)(const interval *member));

#endif
