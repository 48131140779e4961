/* Reductions. LZ_NO_INTS, or LZ_UNSET for a single `dim`, means every dimension. */
#ifndef LAZULI_REDUCTIONS_H
#define LAZULI_REDUCTIONS_H

#include "types.h"

LZ_API lz_tensor lz_sum(lz_tensor t, lz_ints dims, bool keepdim);
LZ_API lz_tensor lz_mean(lz_tensor t, lz_ints dims, bool keepdim);
LZ_API lz_tensor lz_prod(lz_tensor t, lz_ints dims, bool keepdim);
LZ_API lz_tensor lz_amax(lz_tensor t, lz_ints dims, bool keepdim);
LZ_API lz_tensor lz_amin(lz_tensor t, lz_ints dims, bool keepdim);
LZ_API lz_tensor lz_any(lz_tensor t, lz_ints dims, bool keepdim);
LZ_API lz_tensor lz_all(lz_tensor t, lz_ints dims, bool keepdim);
LZ_API lz_tensor lz_logsumexp(lz_tensor t, lz_ints dims, bool keepdim);
LZ_API lz_tensor lz_var(lz_tensor t, lz_ints dims, double correction, bool keepdim);
LZ_API lz_tensor lz_std(lz_tensor t, lz_ints dims, double correction, bool keepdim);
LZ_API lz_tensor lz_sum_all(lz_tensor t);
LZ_API lz_tensor lz_mean_all(lz_tensor t);
LZ_API lz_tensor lz_max_all(lz_tensor t); /* unlike lz_amax, it shares the derivative of a NaN among the NaNs */
LZ_API lz_tensor lz_min_all(lz_tensor t);
LZ_API lz_tensor lz_argmax(lz_tensor t, int64_t dim, bool keepdim);
LZ_API lz_tensor lz_argmin(lz_tensor t, int64_t dim, bool keepdim);
LZ_API lz_tensor lz_cumsum(lz_tensor t, int64_t dim);
LZ_API lz_tensor lz_softmax(lz_tensor t, int64_t dim);
LZ_API lz_tensor lz_log_softmax(lz_tensor t, int64_t dim);
LZ_API lz_pair lz_sort(lz_tensor t, int64_t dim, bool descending); /* always stable */
LZ_API lz_pair lz_topk(lz_tensor t, lz_extent k, int64_t dim, bool largest);

#endif
