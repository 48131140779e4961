/* Joining and indexing. An index out of range is an error at the sync that meets it. */
#ifndef LAZULI_INDEXING_H
#define LAZULI_INDEXING_H

#include "types.h"

LZ_API lz_tensor lz_cat(const lz_tensor *parts, int64_t count, int64_t dim);
LZ_API lz_tensor lz_stack(const lz_tensor *parts, int64_t count, int64_t dim);
LZ_API lz_tensor lz_repeat(lz_tensor t, lz_extents repeats);
LZ_API lz_tensor lz_flip(lz_tensor t, lz_ints dims);
LZ_API lz_tensor lz_tril(lz_tensor t, lz_extent diagonal);
LZ_API lz_tensor lz_triu(lz_tensor t, lz_extent diagonal);
LZ_API lz_tensor lz_gather(lz_tensor t, int64_t dim, lz_tensor index);
LZ_API lz_tensor lz_index_select(lz_tensor t, int64_t dim, lz_tensor index);
LZ_API lz_tensor lz_embedding(lz_tensor index, lz_tensor weight);

/* A copy of t[indices]. Each index is an integer tensor, which may count from the end; a bool mask, which takes as many
 * dimensions as it has and is a sync point; or LZ_NONE for a whole dimension. A 0-d integer acts as a number does. */
LZ_API lz_tensor lz_index(lz_tensor t, const lz_tensor *indices, int count);

/* A row of int64 indices for each element that is not zero, in row-major order. It is a sync point. */
LZ_API lz_tensor lz_nonzero(lz_tensor t);

typedef struct lz_distinct {
    lz_tensor values, inverse, counts;
} lz_distinct;

/* The distinct elements, or with a `dim` that is not LZ_UNSET the distinct slices; where each of `t` is among them; and
 * how often each occurs. lz_unique sorts them, and lz_unique_consecutive only joins runs. Both are sync points. */
LZ_API lz_distinct lz_unique(lz_tensor t, int64_t dim);
LZ_API lz_distinct lz_unique_consecutive(lz_tensor t, int64_t dim);

typedef enum lz_pad_mode { LZ_PAD_CONSTANT, LZ_PAD_REFLECT, LZ_PAD_REPLICATE, LZ_PAD_CIRCULAR } lz_pad_mode;

LZ_API lz_tensor lz_pad(lz_tensor t, lz_extents pad, lz_pad_mode mode, lz_tensor value);

#endif
