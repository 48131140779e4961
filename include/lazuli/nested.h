/* Nested tensors. Dimension 0 counts the components. */
#ifndef LAZULI_NESTED_H
#define LAZULI_NESTED_H

#include "types.h"

/* Copies the components in. */
LZ_API lz_tensor lz_nested_tensor(lz_context *ctx, const lz_tensor *components, int64_t count);

/* A view of `values`: component i is rows offsets[i] to offsets[i + 1]. */
LZ_API lz_tensor lz_nested_from_offsets(lz_tensor values, const int64_t *offsets, int64_t count);

/* A view of flat `values`, with `rank` sizes for each component in turn. */
LZ_API lz_tensor lz_nested_from_sizes(lz_tensor values, const int64_t *sizes, int64_t count, int rank);

/* Component i is a copy of the first lengths[i] rows of padded[i]. */
LZ_API lz_tensor lz_nested_from_padded(lz_tensor padded, const int64_t *lengths, int64_t count);

LZ_API lz_tensor lz_to_padded_tensor(lz_tensor t, lz_tensor padding);

/* The components end to end: as rows when only dimension 1 is ragged, and flat otherwise. */
LZ_API lz_tensor lz_nested_values(lz_tensor t);

/* One component's size along the nested tensor's dimension `dim`, or -1 on an error. */
LZ_API int64_t lz_component_size(lz_tensor t, int64_t component, int64_t dim);

#endif
