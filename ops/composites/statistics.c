/* Reductions that are made of sums and extremes: counts, norms, distances and covariances. */
#include "ops/composites/compose.h"
#include "support/float_state.h"

static lz_tensor without_nan(lz_tensor t) {
    return lz_masked_fill(t, lz_isnan(t), lz_bool(t.context, false));
}

lz_tensor lz_nansum(lz_tensor t, lz_ints dim, bool keepdim, lz_dtype dtype) {
    return COMPOSED("nansum", INPUTS(1, t), lz_to(lz_sum(lz_to(without_nan(t), dtype), dim, keepdim), dtype));
}

static lz_tensor mean_of_numbers(lz_tensor t, lz_ints dims, bool keepdim, lz_dtype dtype) {
    t = lz_to(t, dtype);
    if (!has_kind(t, ON_INEXACT)) return refusal(t);
    return in_dtype_of(
        lz_div(lz_sum(without_nan(in_working_dtype(t)), dims, keepdim), lz_sum(lz_eq(t, t), dims, keepdim)), t);
}

lz_tensor lz_nanmean(lz_tensor t, lz_ints dim, bool keepdim, lz_dtype dtype) {
    return COMPOSED("nanmean", INPUTS(1, t), mean_of_numbers(t, dim, keepdim, dtype));
}

lz_tensor lz_count_nonzero(lz_tensor t, lz_ints dim) {
    return COMPOSED("count_nonzero", INPUTS(1, t), lz_sum(lz_to(t, LZ_BOOL), dim, false));
}

static bool both_extremes(lz_extremes *result, lz_tensor t, lz_ints dims, bool keepdim) {
    *result = (lz_extremes){lz_amin(t, dims, keepdim), lz_amax(t, dims, keepdim)};
    return true;
}

lz_extremes lz_aminmax(lz_tensor t, int64_t dim, bool keepdim) {
    return COMPOSED_STRUCT("aminmax", lz_extremes, INPUTS(1, t), both_extremes, t, (lz_ints){&dim, dim != LZ_UNSET},
                           keepdim);
}

/* ---- Norms ---- */

/* x^p for an x that is not negative. As in PyTorch, 0 has no derivative. */
static lz_tensor power_of_size(lz_tensor x, double p) {
    if (p == 1 || !may_be_differentiated(x)) return lz_pow(x, real_for(x, p));
    lz_tensor is_zero = lz_eq(x, integer_for(x, 0));
    lz_tensor power = lz_pow(lz_masked_fill(x, is_zero, integer_for(x, 1)), real_for(x, p));
    return lz_masked_fill(power, is_zero, real_for(x, p > 0 ? 0 : INFINITY));
}

static lz_tensor squared_size(lz_tensor x) {
    if (kind_of(lz_dtype_of(x)) != KIND_COMPLEX) return lz_square(x);
    return lz_add(lz_square(lz_real(x)), lz_square(lz_imag(x)));
}

/* Of `x` in its working dtype. */
static lz_tensor norm_of(lz_tensor x, double p, lz_ints dims, bool keepdim) {
    USE_DEFAULT_FLOAT_STATE;
    if (lz_dim(x) < 0) return x;
    if (isinf(p)) return (p > 0 ? lz_amax : lz_amin)(lz_abs(x), dims, keepdim);
    if (p == 0) return lz_to(lz_sum(lz_to(x, LZ_BOOL), dims, keepdim), real_dtype(lz_dtype_of(x)));
    return power_of_size(lz_sum(p == 2 ? squared_size(x) : power_of_size(lz_abs(x), p), dims, keepdim), 1 / p);
}

static lz_tensor vector_norm(lz_tensor t, double p, lz_ints dims, bool keepdim, lz_dtype dtype) {
    builder *b = builder_for(t);
    if (!has_kind(t, ON_INEXACT) || !take_dtype(b, &dtype, lz_dtype_of(t))) return refusal(t);
    if (kind_of(dtype) != kind_of(lz_dtype_of(t)) || promote_dtypes(b, dtype, lz_dtype_of(t)) != dtype)
        return REFUSED(t, "%s is not a widening of %s", lz_dtype_name(dtype), lz_dtype_name(lz_dtype_of(t)));
    return lz_to(norm_of(lz_to(t, widened(dtype)), p, dims, keepdim), real_dtype(dtype));
}

lz_tensor lz_vector_norm(lz_tensor t, double p, lz_ints dims, bool keepdim, lz_dtype dtype) {
    return COMPOSED("norm", INPUTS(1, t), vector_norm(t, p, dims, keepdim, dtype));
}

lz_tensor lz_dist(lz_tensor t, lz_tensor other, double p) {
    return COMPOSED("dist", INPUTS(2, t, other), vector_norm(lz_sub(t, other), p, LZ_NO_INTS, false, LZ_INFER));
}

static lz_tensor renormalized(lz_tensor t, double p, int64_t dim, double maxnorm) {
    USE_DEFAULT_FLOAT_STATE;
    int axis;
    if (!has_rank(t, "the tensor", 2, LZ_MAX_RANK) || !has_kind(t, ON_INEXACT) || !take_axis(t, dim, &axis))
        return refusal(t);
    if (!(p > 0 && maxnorm >= 0)) return REFUSED(t, "p must be positive, and maxnorm must not be negative");
    sizes others = {0};
    for (int i = 0; i < lz_dim(t); i++)
        if (i != axis) others.at[others.rank++] = i;
    lz_tensor x = in_working_dtype(t), norm = norm_of(x, p, INTS_OF(others), true), limit = real_for(t, maxnorm);
    lz_tensor factor = lz_where(lz_gt(norm, limit), lz_div(limit, lz_add_scalar(norm, 1e-7)), real_for(t, 1));
    return in_dtype_of(lz_mul(x, factor), t);
}

lz_tensor lz_renorm(lz_tensor t, double p, int64_t dim, double maxnorm) {
    return COMPOSED("renorm", INPUTS(1, t), renormalized(t, p, dim, maxnorm));
}

/* From |x|^2 + |y|^2 - 2 x.y, which is one matrix product but cancels for points that are close. */
static lz_tensor distances_by_product(lz_tensor x, lz_tensor y) {
    lz_tensor columns = lz_transpose(y, -2, -1);
    lz_tensor squares = lz_sub(lz_sum(lz_square(x), LZ_INTS(-1), true), lz_mul_scalar(lz_matmul(x, columns), 2));
    squares = lz_add(squares, lz_sum(lz_square(columns), LZ_INTS(-2), true));
    return power_of_size(lz_clamp(squares, integer_for(x, 0), LZ_NONE), 0.5);
}

static lz_tensor pairwise_distances(lz_tensor x1, lz_tensor x2, double p, lz_distance_mode mode) {
    USE_DEFAULT_FLOAT_STATE;
    enum { FEW_POINTS = 25 }; /* PyTorch's limit */
    symbols *s = builder_for(x1)->symbols;
    if (!has_rank(x1, "x1", 2, LZ_MAX_RANK - 1) || !has_rank(x2, "x2", 2, LZ_MAX_RANK - 1) || !has_kind(x1, ON_FLOAT) ||
        !have_same_dtype(x1, x2))
        return refusal(x1);
    if (!(p >= 0)) return REFUSED(x1, "p must not be negative");
    if ((unsigned)mode > LZ_DONOT_USE_MM_FOR_EUCLID_DIST) return REFUSED(x1, "%d is not a mode", (int)mode);
    if (!extent_equal(s, size_along(x1, -1), size_along(x2, -1)))
        return REFUSED(x1, "the points of %s and %s differ in length", SHAPE_OF(x1), SHAPE_OF(x2));
    lz_tensor x = in_working_dtype(x1), y = in_working_dtype(x2);
    if (p == 2 && mode != LZ_DONOT_USE_MM_FOR_EUCLID_DIST &&
        (mode == LZ_USE_MM_FOR_EUCLID_DIST || !extent_at_most(s, size_along(x, -2), FEW_POINTS) ||
         !extent_at_most(s, size_along(y, -2), FEW_POINTS)))
        return in_dtype_of(distances_by_product(x, y), x1);
    if (extent_equal(s, size_along(x, -1), 0)) p = 1;
    return in_dtype_of(norm_of(lz_sub(lz_unsqueeze(x, -2), lz_unsqueeze(y, -3)), p, LZ_INTS(-1), false), x1);
}

lz_tensor lz_cdist(lz_tensor x1, lz_tensor x2, double p, lz_distance_mode compute_mode) {
    return COMPOSED("cdist", INPUTS(2, x1, x2), pairwise_distances(x1, x2, p, compute_mode));
}

/* ---- Covariance ---- */

static lz_tensor checked_weights(lz_tensor weights, lz_tensor x, const char *role, int kinds) {
    if (is_none(weights)) return integer_for(x, 1);
    if (!has_rank(weights, role, 0, 1) || !has_kind(weights, kinds)) return refusal(x);
    if (!extent_equal(builder_for(x)->symbols, size_along(weights, 0), size_along(x, 1)))
        return REFUSED(x, "%s of shape %s do not match the observations of %s", role, SHAPE_OF(weights), SHAPE_OF(x));
    return provided(weights, lz_ge(weights, integer_for(x, 0)), REQUIRE_WEIGHTS);
}

/* In the working dtype, and as a matrix. */
static lz_tensor covariance(lz_tensor t, int64_t correction, lz_tensor fweights, lz_tensor aweights) {
    if (!has_rank(t, "the tensor", 0, 2) || !has_kind(t, ON_NUMBER)) return refusal(t);
    lz_tensor x = in_working_dtype(lz_atleast_2d(t)), importance = checked_weights(aweights, x, "aweights", ON_FLOAT);
    lz_tensor weights = lz_mul(checked_weights(fweights, x, "fweights", ON_INT), importance);
    weights = expanded_like(in_dtype_of(weights, lz_real(x)), counting(x, size_along(x, 1)));
    lz_tensor total = lz_sum_all(weights);
    if ((!is_none(fweights) || !is_none(aweights)) && !extent_equal(builder_for(x)->symbols, size_along(x, 1), 0))
        total = provided(total, lz_ne(total, integer_for(x, 0)), REQUIRE_WEIGHTS);
    lz_tensor centred = lz_sub(x, lz_div(lz_sum(lz_mul(x, weights), LZ_INTS(1), true), total));
    lz_tensor lost = integer_for(x, correction);
    if (!is_none(aweights)) lost = lz_mul(lost, lz_div(lz_sum_all(lz_mul(weights, importance)), total));
    lz_tensor weighted = is_none(fweights) && is_none(aweights) ? centred : lz_mul(centred, weights);
    lz_tensor products = lz_mm(centred, lz_conj(lz_transpose(weighted, 0, 1)));
    return lz_div(products, lz_clamp(lz_sub(total, lost), integer_for(x, 0), LZ_NONE));
}

static lz_dtype covariance_dtype(lz_tensor t, lz_tensor aweights) {
    return is_none(aweights) ? inexact_dtype(t)
                             : promote_dtypes(builder_for(t), inexact_dtype(t), inexact_dtype(aweights));
}

lz_tensor lz_cov(lz_tensor t, int64_t correction, lz_tensor fweights, lz_tensor aweights) {
    return COMPOSED(
        "cov", INPUTS(1, t, fweights, aweights),
        lz_to(lz_squeeze(covariance(t, correction, fweights, aweights), LZ_NO_INTS), covariance_dtype(t, aweights)));
}

static lz_tensor clamped_to_unit(lz_tensor x) {
    return lz_clamp(x, integer_for(x, -1), integer_for(x, 1));
}

static lz_tensor correlation(lz_tensor t) {
    lz_tensor c = covariance(t, 1, LZ_NONE, LZ_NONE), spread = lz_sqrt(lz_real(lz_diagonal(c, 0, 0, 1)));
    c = lz_div(lz_div(c, lz_unsqueeze(spread, 1)), spread);
    bool is_complex = kind_of(lz_dtype_of(t)) == KIND_COMPLEX;
    c = is_complex ? lz_complex(clamped_to_unit(lz_real(c)), clamped_to_unit(lz_imag(c))) : clamped_to_unit(c);
    return lz_to(lz_squeeze(c, LZ_NO_INTS), inexact_dtype(t));
}

lz_tensor lz_corrcoef(lz_tensor t) {
    return COMPOSED("corrcoef", INPUTS(1, t), correlation(t));
}
