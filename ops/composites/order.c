/* Order statistics: values that are picked from a sorted dimension. */
#include "ops/composites/compose.h"

/* Where a statistic is taken from. A 0-d tensor counts as a vector. */
typedef struct line {
    lz_tensor x, order; /* the indices that sort `x` along `axis`, with NaN last */
    int axis;
    bool keepdim;
} line;

static bool sort_line(line *l, lz_tensor t, int64_t dim, bool keepdim, int kinds) {
    if (!take_axis(t, dim, &l->axis) || !has_kind(t, kinds)) return false;
    if (!extent_at_most(builder_for(t)->symbols, 1, size_along(t, l->axis)))
        return BAD_INDEX(builder_for(t), "dimension %d of %s is empty", l->axis, SHAPE_OF(t));
    l->x = as_vector_if_scalar(t);
    l->order = lz_sort(l->x, l->axis, false).indices;
    l->keepdim = keepdim && lz_dim(t);
    return true;
}

/* The elements at these ranks, of which there is one for each line or one for all. */
static bool pick(lz_pair *result, const line *l, lz_tensor ranks) {
    lz_tensor indices = lz_gather(l->order, l->axis, expanded_like(ranks, lz_narrow(l->order, l->axis, 0, 1)));
    *result = (lz_pair){lz_gather(l->x, l->axis, indices), indices};
    if (!l->keepdim) *result = (lz_pair){lz_select(result->values, l->axis, 0), lz_select(indices, l->axis, 0)};
    return true;
}

static lz_tensor count_numbers(const line *l) {
    return lz_sum(lz_eq(l->x, l->x), LZ_INTS(l->axis), true);
}

static bool kth_value(lz_pair *result, lz_tensor t, int64_t k, int64_t dim, bool keepdim) {
    line l;
    if (!sort_line(&l, t, dim, keepdim, ON_REAL)) return false;
    builder *b = builder_for(t);
    extent place = take_size(b, k);
    if (!extent_at_most(b->symbols, 1, place) || !extent_at_most(b->symbols, place, size_along(t, l.axis)))
        return BAD_ARGUMENT(b, "k is %" PRId64 ", which is out of range for dimension %d of %s",
                            extent_hint(b->symbols, place), l.axis, SHAPE_OF(t));
    return pick(result, &l, size_number(t, extent_sub(b->symbols, place, 1)));
}

lz_pair lz_kthvalue(lz_tensor t, int64_t k, int64_t dim, bool keepdim) {
    return COMPOSED_STRUCT("kthvalue", lz_pair, INPUTS(1, t), kth_value, t, k, dim, keepdim);
}

/* The lower of two middles. Unless NaNs are ignored, the first of them is the median. */
static bool middle(lz_pair *result, lz_tensor t, int64_t dim, bool keepdim, bool ignores_nan) {
    line l;
    if (!sort_line(&l, t, dim, keepdim, ON_REAL)) return false;
    lz_tensor count = count_numbers(&l), one = integer_for(t, 1);
    lz_tensor rank = lz_bitwise_right_shift(lz_clamp(lz_sub(count, one), integer_for(t, 0), LZ_NONE), one);
    if (!ignores_nan) rank = lz_where(lz_lt(count, size_number(t, size_along(t, l.axis))), count, rank);
    return pick(result, &l, rank);
}

lz_pair lz_median(lz_tensor t, int64_t dim, bool keepdim) {
    return COMPOSED_STRUCT("median", lz_pair, INPUTS(1, t), middle, t, dim, keepdim, false);
}

lz_pair lz_nanmedian(lz_tensor t, int64_t dim, bool keepdim) {
    return COMPOSED_STRUCT("nanmedian", lz_pair, INPUTS(1, t), middle, t, dim, keepdim, true);
}

/* Equal elements share the derivative. */
static lz_tensor overall_middle(lz_tensor t, bool ignores_nan) {
    if (extent_equal(builder_for(t)->symbols, volume_of(t), 0))
        return has_kind(t, ON_REAL) ? in_dtype_of(real_for(t, NAN), t) : refusal(t);
    lz_pair found;
    if (!middle(&found, raveled(t), 0, false, ignores_nan)) return refusal(t);
    if (!may_be_differentiated(t)) return found.values;
    lz_tensor is_it = lz_logical_or(lz_eq(t, found.values), lz_logical_and(lz_isnan(t), lz_isnan(found.values)));
    lz_tensor sum = lz_sum_all(lz_where(is_it, t, integer_for(t, 0)));
    return with_derivative_of(found.values, lz_div(sum, lz_sum_all(is_it)));
}

lz_tensor lz_median_all(lz_tensor t) {
    return COMPOSED("median", INPUTS(1, t), overall_middle(t, false));
}

lz_tensor lz_nanmedian_all(lz_tensor t) {
    return COMPOSED("nanmedian", INPUTS(1, t), overall_middle(t, true));
}

/* The end of the first of the longest runs of equal values. */
static bool most_frequent(lz_pair *result, lz_tensor t, int64_t dim, bool keepdim) {
    line l;
    if (!sort_line(&l, t, dim, keepdim, ON_ORDERED)) return false;
    lz_tensor sorted = lz_gather(l.x, l.axis, l.order), places = positions_along(sorted, l.axis);
    lz_tensor begins_run = lz_ne(sorted, lz_roll(sorted, LZ_INTS(1), LZ_INTS(l.axis)));
    lz_tensor starts = lz_cummax(lz_mul(places, begins_run), l.axis).values;
    return pick(result, &l, lz_argmax(lz_sub(places, starts), l.axis, true));
}

lz_pair lz_mode(lz_tensor t, int64_t dim, bool keepdim) {
    return COMPOSED_STRUCT("mode", lz_pair, INPUTS(1, t), most_frequent, t, dim, keepdim);
}

/* ---- Quantiles ---- */

/* The values of lines along the last axis at fractional ranks. */
static lz_tensor interpolated(const line *l, lz_tensor ranks, lz_quantile_method how) {
    lz_tensor ends[2] = {how == LZ_QUANTILE_NEAREST  ? lz_round(ranks)
                         : how == LZ_QUANTILE_HIGHER ? lz_ceil(ranks)
                                                     : lz_floor(ranks),
                         lz_ceil(ranks)};
    lz_tensor weight = how == LZ_QUANTILE_MIDPOINT ? real_for(ranks, 0.5) : in_dtype_of(lz_sub(ranks, ends[0]), l->x);
    for (int i = 0; i < 2; i++) ends[i] = lz_gather(l->x, -1, lz_gather(l->order, -1, lz_to(ends[i], LZ_INT64)));
    return how == LZ_QUANTILE_LINEAR || how == LZ_QUANTILE_MIDPOINT ? lz_lerp(ends[0], ends[1], weight) : ends[0];
}

static lz_tensor quantiles(lz_tensor t, lz_tensor q, int64_t dim, bool keepdim, lz_quantile_method how,
                           bool ignores_nan) {
    int axis = 0, rank = lz_dim(t);
    line l;
    if ((unsigned)how > LZ_QUANTILE_NEAREST) return REFUSED(t, "%d is not a kind of interpolation", (int)how);
    if (!has_rank(q, "q", 0, 1) || (!op_argument(q)->is_number && !have_same_dtype(t, q)) ||
        (dim != LZ_UNSET && !take_axis(t, dim, &axis)) ||
        !sort_line(&l, dim == LZ_UNSET || !rank ? raveled(t) : lz_movedim(t, LZ_INTS(axis), LZ_INTS(-1)), -1, true,
                   ON_FLOAT))
        return refusal(t);
    /* float32 counts exactly only so far. */
    bool is_long = !extent_at_most(builder_for(t)->symbols, size_along(l.x, -1), 1 << 24);
    lz_tensor shares = lz_to(within_unit_interval(q), is_long ? LZ_FLOAT64 : widened(lz_dtype_of(t)));
    lz_tensor count = count_numbers(&l), one = integer_for(t, 1), size = size_number(t, size_along(l.x, -1));
    lz_tensor ranks = lz_mul(as_vector_if_scalar(shares), lz_clamp(lz_sub(count, one), integer_for(t, 0), LZ_NONE));
    if (!ignores_nan) ranks = lz_where(lz_lt(count, size), lz_sub(size, one), ranks);
    lz_tensor found = lz_movedim(interpolated(&l, ranks, how), LZ_INTS(-1), LZ_INTS(0));
    for (int i = 0; keepdim && i < rank; i++)
        if (dim == LZ_UNSET || i == axis) found = lz_unsqueeze(found, i + 1);
    return lz_dim(q) ? found : lz_select(found, 0, 0);
}

lz_tensor lz_quantile(lz_tensor t, lz_tensor q, int64_t dim, bool keepdim, lz_quantile_method interpolation) {
    return COMPOSED("quantile", INPUTS(2, t, q), quantiles(t, q, dim, keepdim, interpolation, false));
}

lz_tensor lz_nanquantile(lz_tensor t, lz_tensor q, int64_t dim, bool keepdim, lz_quantile_method interpolation) {
    return COMPOSED("nanquantile", INPUTS(2, t, q), quantiles(t, q, dim, keepdim, interpolation, true));
}
