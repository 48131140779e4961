/* Searching, counting and scattering. */
#ifndef LAZULI_SEARCH_H
#define LAZULI_SEARCH_H

#include "types.h"

/* ---- Searching ---- */

LZ_API lz_tensor lz_searchsorted(lz_tensor sorted_sequence, lz_tensor t, bool out_int32, bool right, lz_tensor sorter);

/* Python: function; *, out_int32=False, right=False, assume_unique=False, invert=False */
LZ_API lz_tensor lz_bucketize(lz_tensor t, lz_tensor boundaries, bool out_int32, bool right);
LZ_API lz_tensor lz_isin(lz_tensor elements, lz_tensor test_elements, bool assume_unique, bool invert);

/* lz_nonzero with `size` rows, so it is no sync point. */
/* Python: function, method; *, size, fill_value=-1 */
LZ_API lz_tensor lz_nonzero_static(lz_tensor t, lz_extent size, int64_t fill_value);

/* The indices in `shape` of row-major positions, along a new last dimension. */
LZ_API lz_tensor lz_unravel_index(lz_tensor indices, lz_extents shape);

/* Python: function; offset=0, *, dtype=None */
LZ_API lz_tensor lz_tril_indices(lz_context *ctx, lz_extent row, lz_extent col, lz_extent offset, lz_dtype dtype);
LZ_API lz_tensor lz_triu_indices(lz_context *ctx, lz_extent row, lz_extent col, lz_extent offset, lz_dtype dtype);

/* ---- Counting ---- */

/* The greatest value decides the size of lz_bincount's result, so it is a sync point. */
/* Python: function, method; weights=None, minlength=0, bins=100, min=0.0, max=0.0 */
LZ_API lz_tensor lz_bincount(lz_tensor t, lz_tensor weights, lz_extent minlength);
LZ_API lz_tensor lz_histc(lz_tensor t, int64_t bins, double min, double max);

typedef struct lz_bins {
    lz_tensor hist, bin_edges;
} lz_bins;

/* Equal bins from `min` to `max`, or over the data if both are NaN; or the bins between given edges. */
LZ_API lz_bins lz_histogram(lz_tensor t, int64_t bins, double min, double max, lz_tensor weight, bool density);
LZ_API lz_bins lz_histogram_at(lz_tensor t, lz_tensor edges, lz_tensor weight, bool density);

/* ---- Reading and writing by indices and masks ---- */

/* lz_masked_select is a sync point. */
/* Python: function, method; dim=None */
LZ_API lz_tensor lz_take(lz_tensor t, lz_tensor index);
LZ_API lz_tensor lz_take_along_dim(lz_tensor t, lz_tensor indices, int64_t dim);
LZ_API lz_tensor lz_masked_select(lz_tensor t, lz_tensor mask);

typedef enum lz_scatter_reduction {
    LZ_SCATTER_SUM,
    LZ_SCATTER_PROD,
    LZ_SCATTER_MEAN,
    LZ_SCATTER_AMAX,
    LZ_SCATTER_AMIN,
} lz_scatter_reduction;

/* Python: function, method, in_place; accumulate=False, *, include_self=True */
LZ_API lz_tensor lz_put(lz_tensor t, lz_tensor index, lz_tensor source, bool accumulate);
LZ_API lz_tensor lz_index_fill(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor value);
LZ_API lz_tensor lz_masked_scatter(lz_tensor t, lz_tensor mask, lz_tensor source);
LZ_API lz_tensor lz_scatter_reduce(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor src,
                                   lz_scatter_reduction reduce, bool include_self);
LZ_API lz_tensor lz_index_reduce(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor source,
                                 lz_scatter_reduction reduce, bool include_self);

#endif
