/* Scans and statistics. */
#ifndef LAZULI_STATISTICS_H
#define LAZULI_STATISTICS_H

#include "types.h"

/* ---- Scans, differences and integrals ---- */

/* Python: function, method, in_place; dtype=None */
LZ_API lz_tensor lz_cumprod(lz_tensor t, int64_t dim, lz_dtype dtype);

/* Python: function, method */
LZ_API lz_tensor lz_logcumsumexp(lz_tensor t, int64_t dim);
LZ_API lz_pair lz_cummax(lz_tensor t, int64_t dim);
LZ_API lz_pair lz_cummin(lz_tensor t, int64_t dim);

/* Python: function, method; n=1, dim=-1, prepend=None, append=None */
LZ_API lz_tensor lz_diff(lz_tensor t, int64_t n, int64_t dim, lz_tensor prepend, lz_tensor append);

/* Python: function; x=None, *, dx=None, dim=-1 */
LZ_API lz_tensor lz_trapezoid(lz_tensor y, lz_tensor x, lz_tensor dx, int64_t dim);
LZ_API lz_tensor lz_cumulative_trapezoid(lz_tensor y, lz_tensor x, lz_tensor dx, int64_t dim);

/* torch.gradient along one dimension. `spacing` is a number, or a vector of coordinates. */
LZ_API lz_tensor lz_gradient(lz_tensor t, lz_tensor spacing, int64_t dim, int64_t edge_order);

/* ---- Sums and extremes ---- */

typedef struct lz_extremes {
    lz_tensor min, max;
} lz_extremes;

/* Python: function, method; *, dim=None, keepdim=False */
LZ_API lz_extremes lz_aminmax(lz_tensor t, int64_t dim, bool keepdim);

/* Python: function, method; dim=None, keepdim=False, *, dtype=None */
LZ_API lz_tensor lz_nansum(lz_tensor t, lz_ints dim, bool keepdim, lz_dtype dtype);
LZ_API lz_tensor lz_nanmean(lz_tensor t, lz_ints dim, bool keepdim, lz_dtype dtype);
LZ_API lz_tensor lz_count_nonzero(lz_tensor t, lz_ints dim);
LZ_API lz_tensor lz_trace(lz_tensor t);

/* Python: function, method; *, correction=1, fweights=None, aweights=None */
LZ_API lz_tensor lz_cov(lz_tensor t, int64_t correction, lz_tensor fweights, lz_tensor aweights);
LZ_API lz_tensor lz_corrcoef(lz_tensor t);

/* ---- Norms and distances ---- */

LZ_API lz_tensor lz_vector_norm(lz_tensor t, double p, lz_ints dims, bool keepdim, lz_dtype dtype);

/* Python: function, method, in_place */
LZ_API lz_tensor lz_renorm(lz_tensor t, double p, int64_t dim, double maxnorm);

/* Python: function, method; p=2.0 */
LZ_API lz_tensor lz_dist(lz_tensor t, lz_tensor other, double p);

typedef enum lz_distance_mode {
    LZ_USE_MM_FOR_EUCLID_DIST_IF_NECESSARY,
    LZ_USE_MM_FOR_EUCLID_DIST,
    LZ_DONOT_USE_MM_FOR_EUCLID_DIST,
} lz_distance_mode;

/* Python: function; p=2.0, compute_mode=use_mm_for_euclid_dist_if_necessary */
LZ_API lz_tensor lz_cdist(lz_tensor x1, lz_tensor x2, double p, lz_distance_mode compute_mode);

/* ---- Order statistics ---- */

/* Equal values are ranked in their order, and lz_mode gives the last of its value. */
/* Python: function, method; dim=-1, keepdim=False */
LZ_API lz_pair lz_kthvalue(lz_tensor t, lz_extent k, int64_t dim, bool keepdim);
LZ_API lz_pair lz_mode(lz_tensor t, int64_t dim, bool keepdim);

LZ_API lz_pair lz_median(lz_tensor t, int64_t dim, bool keepdim);
LZ_API lz_pair lz_nanmedian(lz_tensor t, int64_t dim, bool keepdim);
LZ_API lz_tensor lz_median_all(lz_tensor t);
LZ_API lz_tensor lz_nanmedian_all(lz_tensor t);

typedef enum lz_quantile_method {
    LZ_QUANTILE_LINEAR,
    LZ_QUANTILE_LOWER,
    LZ_QUANTILE_HIGHER,
    LZ_QUANTILE_MIDPOINT,
    LZ_QUANTILE_NEAREST,
} lz_quantile_method;

/* Python: function, method; dim=None, keepdim=False, *, interpolation=linear */
LZ_API lz_tensor lz_quantile(lz_tensor t, lz_tensor q, int64_t dim, bool keepdim, lz_quantile_method interpolation);
LZ_API lz_tensor lz_nanquantile(lz_tensor t, lz_tensor q, int64_t dim, bool keepdim, lz_quantile_method interpolation);

#endif
