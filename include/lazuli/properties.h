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
LZ_API const char *lz_device_of(lz_tensor t);

#endif
