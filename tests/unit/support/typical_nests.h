/* Nests in the shapes that the C emitter has special code for, which random ones seldom hit. */
#ifndef TESTS_UNIT_SUPPORT_TYPICAL_NESTS_H
#define TESTS_UNIT_SUPPORT_TYPICAL_NESTS_H

#include "kernels/loop/build.h"

enum { TYPICAL_LOOPS = 4, TYPICAL_POINTERS = 5 };

typedef struct typical_body typical_body;

/* Pointer 0 is stored to. Every pointer is to the least element that is addressed through it. */
typedef struct typical_nest {
    const char *name;
    void (*body)(typical_body *);
    lz_dtype dtype;
    int64_t sizes[TYPICAL_LOOPS]; /* ended by 0 */
    int parallel_count;
    int64_t strides[TYPICAL_POINTERS][TYPICAL_LOOPS];
    int partials; /* if not 0, the last loop is the vector loop; otherwise the last parallel one is */
    bool cascades;
    axis_set run_time_sizes; /* loop i's size is parameter i */
} typical_nest;

extern const typical_nest typical_nests[];
extern const int typical_nest_count;

/* The arena's failure must have an escape, or memory must not run out. */
nest *build_typical_nest(arena *a, const typical_nest *t);

/* How many elements there are from the least that a pointer addresses to the greatest. */
int64_t typical_extent(const typical_nest *t, int pointer);

#endif
