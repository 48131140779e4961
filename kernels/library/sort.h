/* OP_ARGSORT of one row, on the calling thread. */
#ifndef KERNELS_LIBRARY_SORT_H
#define KERNELS_LIBRARY_SORT_H

#include "lazuli/types.h"

typedef struct sort_row {
    lz_dtype dtype;
    bool descending;
    int64_t length, count;              /* the first `count` indices are wanted */
    int64_t value_stride, index_stride; /* in elements */
} sort_row;

size_t sort_scratch_bytes(int64_t length);
void sort_run(const sort_row *row, const void *values, int64_t *indices, void *scratch);

#endif
