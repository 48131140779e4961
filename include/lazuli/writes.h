/* Copies and writes. */
#ifndef LAZULI_WRITES_H
#define LAZULI_WRITES_H

#include "types.h"

LZ_API lz_tensor lz_clone(lz_tensor t, lz_memory_format format);

/* As Python's copy.deepcopy: the same view, of a copy of all of the storage. To keep two views of one storage aliased,
 * pass the first one's copy as the second one's `sibling`, which is otherwise LZ_NONE. */
LZ_API lz_tensor lz_deep_copy(lz_tensor t, lz_tensor sibling);

LZ_API lz_tensor lz_copy_(lz_tensor t, lz_tensor source);
LZ_API lz_tensor lz_fill_(lz_tensor t, lz_tensor value);
LZ_API lz_tensor lz_zero_(lz_tensor t);
LZ_API lz_tensor lz_masked_fill(lz_tensor t, lz_tensor mask, lz_tensor value);
LZ_API lz_tensor lz_masked_fill_(lz_tensor t, lz_tensor mask, lz_tensor value);
LZ_API lz_tensor lz_index_copy_(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor source);
LZ_API lz_tensor lz_index_add_(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor source);
LZ_API lz_tensor lz_scatter_(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor source);
LZ_API lz_tensor lz_scatter_add_(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor source);

/* t[indices] = values, or += with `accumulate`, where equal indices all count. The indices are as for lz_index.
 * `values` is a number, or has the dtype of `t` and broadcasts. One value under one mask is no sync point. */
LZ_API lz_tensor lz_index_put_(lz_tensor t, const lz_tensor *indices, int count, lz_tensor values, bool accumulate);

/* The in-place form of any op: lz_assign_(x, lz_exp(x)). The shapes must be equal, and the dtype may
 * narrow only within its kind. */
LZ_API lz_tensor lz_assign_(lz_tensor t, lz_tensor result);

/* The out form of any op: lz_out_(out, lz_mm(a, b)). An empty `out` is resized, and another dtype is
 * refused. The result is computed straight into `out`. */
LZ_API lz_tensor lz_out_(lz_tensor out, lz_tensor result);

#endif
