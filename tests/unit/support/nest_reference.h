/* The rules of nest.h, one element at a time and with no thought of speed. */
#ifndef TESTS_UNIT_SUPPORT_NEST_REFERENCE_H
#define TESTS_UNIT_SUPPORT_NEST_REFERENCE_H

#include "kernels/loop/nest.h"

void reference_run(const nest *n, char *const *pointers, const int64_t *parameters);

/* The first of `count` elements whose bits differ, with all NaNs alike, or -1. */
int64_t first_difference(lz_dtype dtype, const void *a, const void *b, int64_t count);

#endif
