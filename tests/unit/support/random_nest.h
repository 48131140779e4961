/* Seeded nests of every form, with memory to run them on. */
#ifndef TESTS_UNIT_SUPPORT_RANDOM_NEST_H
#define TESTS_UNIT_SUPPORT_RANDOM_NEST_H

#include "kernels/loop/build.h"

enum { RANDOM_POINTERS = 16 };

typedef struct random_nest {
    uint64_t seed;
    const nest *nest;
    int64_t parameters[NEST_MAX_PARAMETERS];
    lz_dtype dtypes[RANDOM_POINTERS];
    int64_t extents[RANDOM_POINTERS]; /* elements, from the least that may be addressed to the greatest */
} random_nest;

/* Memory must not run out. */
random_nest make_random_nest(arena *a, uint64_t seed);

/* Gives a pointer's elements their first values: mostly moderate numbers, and some edge cases. */
void fill_random(const random_nest *r, int pointer, void *data);

#endif
