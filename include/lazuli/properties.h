/* Properties. These never sync; on an error tensor they give -1, false or NULL. */
#ifndef LAZULI_PROPERTIES_H
#define LAZULI_PROPERTIES_H

#include "types.h"

#define LZ_RAGGED (-2) /* the size or stride of a dimension that differs between components */

LZ_API int lz_dim(lz_tensor t);
LZ_API int64_t lz_size(lz_tensor t, int64_t dim);
LZ_API int64_t lz_stride(lz_tensor t, int64_t dim);
LZ_API int64_t lz_storage_offset(lz_tensor t);
LZ_API int64_t lz_numel(lz_tensor t);
LZ_API lz_dtype lz_dtype_of(lz_tensor t);
LZ_API bool lz_is_contiguous(lz_tensor t);
LZ_API bool lz_is_nested(lz_tensor t);
LZ_API bool lz_shares_storage(lz_tensor a, lz_tensor b);
LZ_API int64_t lz_storage_id(lz_tensor t); /* equal for live tensors just when they share storage */
LZ_API const char *lz_device_of(lz_tensor t);

/* A size as an integer number, for ops to compute with. Unlike lz_size, it does not tie a trace to its value.
 * docs/sizes.md has the rules. */
LZ_API lz_tensor lz_size_of(lz_tensor t, int64_t dim);

/* An integer tensor of one element, in the form that ops take for a size, a length or a position. That is its value,
 * but while a program is traced it may be a negative token for a value that varies. Pass that on unchanged. */
LZ_API lz_extent lz_as_size(lz_tensor t);

/* What a result of lz_as_size is in the call under way, for messages and choices of speed. It ties nothing. */
LZ_API int64_t lz_size_hint(lz_context *ctx, lz_extent size);

#endif
