/* Searching sorted values, and counting what falls where. */
#include "ops/composites/compose.h"
#include "ops/composites/elementary.h"
#include "support/float_state.h"

/* How many of `sorted` lie before each of `values`, along their last axes. All lanes halve the same length, so the
 * search has no branch, and is one kernel. NaN is greatest. */
static node *bisected(builder *b, node *sorted, node *values, bool passes_equals) {
    if (!sorted || !values) return NULL;
    int axis = values->rank - 1;
    extent length = shape_of(sorted)[axis];
    int64_t reach = power_of_two_above(b->symbols, length);
    node *found = ir_constant(b, counting_dtype(b, extent_of(reach - 1)), values->rank, shape_of(values), (number){0});
    for (int64_t step = reach / 2; step; step /= 2) {
        node *place = shifted(b, found, (double)(step - 1)),
             *probe = ir_gather(b, sorted, ir_cast(b, place, LZ_INT64), axis);
        node *stops = passes_equals ? below(b, values, probe) : at_most(b, values, probe);
        stops = either(b, stops, at_most(b, extent_like(b, place, length), place));
        found = ir_where(b, stops, found, shifted(b, place, 1));
    }
    return found;
}

static lz_tensor insertion_points(lz_tensor sorted, lz_tensor t, bool out_int32, bool right, lz_tensor sorter) {
    int rank = lz_dim(sorted);
    if (!has_rank(sorted, "the sorted sequence", 1, LZ_MAX_RANK) ||
        (rank > 1 && !has_rank(t, "the values", rank, rank)))
        return refusal(t);
    if (!is_none(sorter)) sorted = have_same_shape(sorted, sorter) ? lz_gather(sorted, -1, sorter) : refusal(t);
    op_inputs in = INPUTS(2, sorted, t);
    builder *b = in.builder;
    lz_dtype dtype = result_dtype(in.at, 2);
    if (!b || !check_kinds(b, dtype, ON_ORDERED) || !check_within_components(in.at[0], 0)) return refusal(t);
    for (int i = 0; i + 1 < rank; i++)
        if (!extent_equal(b->symbols, size_along(sorted, i), size_along(t, i)))
            return REFUSED(t, "shapes %s and %s may differ only in their last sizes", SHAPE_OF(sorted), SHAPE_OF(t));
    node *values = with_unit_axes(b, read_expanded(in.at[1], dtype, tensor_outline(in.at[1])), !lz_dim(t));
    if (!values) return refusal(t);
    extents shape = {values->rank};
    for (int i = 0; i < shape.rank; i++)
        shape.sizes[i] = i + 1 < shape.rank ? shape_of(values)[i] : size_along(sorted, -1);
    node *table = ir_broadcast(b, ir_cast(b, tensor_read(in.at[0]), dtype), shape.rank, shape.sizes,
                               first_axes(shape.rank) & ~first_axes(shape.rank - rank));
    node *found = without_axes(b, bisected(b, table, values, right), !lz_dim(t));
    return result_like(in.at[1], NULL, ir_cast(b, found, out_int32 ? LZ_INT32 : LZ_INT64), NULL);
}

lz_tensor lz_searchsorted(lz_tensor sorted_sequence, lz_tensor t, bool out_int32, bool right, lz_tensor sorter) {
    return COMPOSED("searchsorted", INPUTS(2, sorted_sequence, t, sorter),
                    insertion_points(sorted_sequence, t, out_int32, right, sorter));
}

lz_tensor lz_bucketize(lz_tensor t, lz_tensor boundaries, bool out_int32, bool right) {
    return COMPOSED("bucketize", INPUTS(2, t, boundaries),
                    has_rank(boundaries, "the boundaries", 1, 1)
                        ? insertion_points(boundaries, t, out_int32, right, LZ_NONE)
                        : refusal(t));
}

static lz_tensor membership(lz_tensor elements, lz_tensor set, bool invert) {
    enum { FEW = 32 }; /* comparing with each of so many costs less than a search */
    if (!has_kind(elements, ON_REAL) || !has_kind(set, ON_REAL)) return refusal(elements);
    lz_tensor is_in;
    if (!lz_dim(set)) {
        is_in = lz_eq(elements, set);
    } else if (extent_at_most(builder_for(set)->symbols, volume_of(set), FEW)) {
        is_in = lz_any(lz_eq(lz_unsqueeze(elements, 0), along_axis(raveled(set), 0, lz_dim(elements) + 1)), LZ_INTS(0),
                       false);
    } else {
        /* A NaN would break the order of the search, and never matches. */
        lz_tensor sorted = lz_sort(raveled(set), 0, false).values, keys = trimmed(sorted, 0, 0, 1);
        if (kind_of(lz_dtype_of(set)) == KIND_FLOAT)
            keys = lz_masked_fill(keys, lz_isnan(keys), real_for(set, INFINITY));
        is_in = lz_eq(elements, lz_take(sorted, lz_bucketize(elements, keys, false, false)));
    }
    return invert ? lz_logical_not(is_in) : is_in;
}

lz_tensor lz_isin(lz_tensor elements, lz_tensor test_elements, bool assume_unique, bool invert) {
    (void)assume_unique;
    return COMPOSED("isin", INPUTS(2, elements, test_elements), membership(elements, test_elements, invert));
}

/* ---- Counting ---- */

/* The sum of `weights` in each of `count` bins, or without them the number of entries. */
static lz_tensor tallied(lz_tensor bins, lz_tensor weights, extent count) {
    lz_tensor terms = is_none(weights) ? lz_ones_like(bins, LZ_INT64, LZ_CONTIGUOUS_FORMAT) : weights;
    return lz_scatter_add_(lz_new_zeros(terms, LZ_INTS(as_size(bins, count)), LZ_INFER), 0, raveled(bins),
                           raveled(terms));
}

static lz_tensor bin_counts(lz_tensor t, lz_tensor weights, int64_t minlength) {
    symbols *s = builder_for(t)->symbols;
    if (!has_rank(t, "the tensor", 1, 1) || !has_kind(t, ON_INT) || (!is_none(weights) && !have_same_shape(t, weights)))
        return refusal(t);
    extent least = take_size(builder_for(t), minlength);
    if (s->failure->status || !extent_at_most(s, 0, least))
        return REFUSED(t, "minlength must not be negative, but is %" PRId64, extent_hint(s, least));
    if (extent_equal(s, size_along(t, 0), 0)) return lz_new_zeros(t, LZ_INTS(minlength), LZ_INT64);
    lz_tensor bins = lz_to(t, LZ_INT64),
              greatest = lz_clamp(lz_max_all(bins), size_number(t, extent_sub(s, least, 1)), LZ_NONE);
    extent last;
    if (!demand_size(provided(greatest, lz_ge(bins, integer_for(t, 0)), REQUIRE_COUNTS), &last)) return refusal(t);
    if (!is_none(weights) && lz_dtype_of(weights) != LZ_FLOAT32) weights = lz_to(weights, LZ_FLOAT64);
    return tallied(bins, weights, extent_add(s, last, 1));
}

lz_tensor lz_bincount(lz_tensor t, lz_tensor weights, int64_t minlength) {
    return COMPOSED("bincount", INPUTS(1, t, weights), bin_counts(t, weights, minlength));
}

/* What lies outside `low` and `high` goes to one more bin, which is dropped. The last bin includes `high`. */
static lz_tensor tallied_within(lz_tensor x, lz_tensor bins, lz_tensor weights, lz_tensor low, lz_tensor high,
                                extent count) {
    lz_tensor spare = size_number(x, count), is_within = lz_logical_and(lz_ge(x, low), lz_le(x, high));
    bins = lz_where(is_within, lz_clamp(bins, integer_for(x, 0), lz_sub(spare, integer_for(x, 1))), spare);
    return trimmed(tallied(bins, weights, extent_add(builder_for(x)->symbols, count, 1)), 0, 0, 1);
}

/* The ends of a histogram: those given, or without them the data's. Equal ends are moved apart by `margin`. */
static bool find_range(lz_extremes *range, lz_tensor x, int64_t bins, double min, double max, double margin) {
    USE_DEFAULT_FLOAT_STATE;
    builder *b = builder_for(x);
    if (bins <= 0) return BAD_ARGUMENT(b, "the number of bins must be positive, but is %" PRId64, bins);
    bool is_given = !isnan(min) || !isnan(max);
    if (is_given && !(isfinite(min) && isfinite(max) && min <= max))
        return BAD_ARGUMENT(b, "the range must be finite, and must not end before it starts");
    if (is_given || extent_equal(b->symbols, volume_of(x), 0)) {
        *range = (lz_extremes){lz_new_full(x, LZ_NO_INTS, real_for(x, is_given ? min : 0), LZ_INFER),
                               lz_new_full(x, LZ_NO_INTS, real_for(x, is_given ? max : 1), LZ_INFER)};
    } else {
        *range = lz_aminmax(x, LZ_UNSET, false);
        range->min =
            provided(range->min, lz_logical_and(lz_isfinite(range->min), lz_isfinite(range->max)), REQUIRE_FINITE);
    }
    lz_tensor widening = lz_mul_scalar(in_dtype_of(lz_eq(range->min, range->max), x), margin);
    *range = (lz_extremes){lz_sub(range->min, widening), lz_add(range->max, widening)};
    return true;
}

static lz_tensor even_histogram(lz_tensor t, int64_t bins, double min, double max) {
    USE_DEFAULT_FLOAT_STATE;
    lz_extremes range;
    lz_tensor x = lz_detach(in_working_dtype(t));
    bool is_own = min == max && !extent_equal(builder_for(t)->symbols, volume_of(t), 0);
    if (!has_kind(t, ON_FLOAT) || !find_range(&range, x, bins, is_own ? NAN : min, is_own ? NAN : max, 1))
        return refusal(t);
    lz_tensor place = lz_div(lz_mul_scalar(lz_sub(x, range.min), (double)bins), lz_sub(range.max, range.min));
    return in_dtype_of(
        tallied_within(x, lz_to(place, LZ_INT64), LZ_NONE, range.min, range.max, extent_of(bounded(bins))), t);
}

lz_tensor lz_histc(lz_tensor t, int64_t bins, double min, double max) {
    return COMPOSED("histc", INPUTS(1, t), even_histogram(t, bins, min, max));
}

static bool count_between(lz_bins *result, lz_tensor t, lz_tensor edges, lz_tensor weight, bool density) {
    builder *b = builder_for(t);
    if (!has_kind(t, ON_FLOAT) || !has_rank(edges, "the edges", 1, 1) || !have_same_dtype(t, edges) ||
        (!is_none(weight) && (!have_same_dtype(t, weight) || !have_same_shape(t, weight))))
        return false;
    if (!extent_at_most(b->symbols, 2, size_along(edges, 0))) return BAD_ARGUMENT(b, "there must be at least 2 edges");
    lz_tensor bins = lz_sub(lz_bucketize(t, edges, false, true), integer_for(t, 1));
    lz_tensor totals =
        tallied_within(t, bins, is_none(weight) ? weight : in_working_dtype(weight), lz_select(edges, 0, 0),
                       lz_select(edges, 0, -1), extent_sub(b->symbols, size_along(edges, 0), 1));
    totals = lz_to(totals, widened(lz_dtype_of(t)));
    if (density) totals = lz_div(lz_div(totals, lz_sum_all(totals)), lz_diff(edges, 1, 0, LZ_NONE, LZ_NONE));
    *result = (lz_bins){in_dtype_of(totals, t), row_major_copy(edges)};
    return true;
}

lz_bins lz_histogram_at(lz_tensor t, lz_tensor edges, lz_tensor weight, bool density) {
    return COMPOSED_STRUCT("histogram", lz_bins, INPUTS(2, t, edges, weight), count_between, t, edges, weight, density);
}

static bool count_evenly(lz_bins *result, lz_tensor t, int64_t bins, double min, double max, lz_tensor weight,
                         bool density) {
    lz_extremes range;
    if (!has_kind(t, ON_FLOAT) || !find_range(&range, t, bins, min, max, 0.5)) return false;
    lz_tensor edges = lz_linspace(range.min, range.max, bounded(bins) + 1, lz_dtype_of(t));
    return count_between(result, t, edges, weight, density);
}

lz_bins lz_histogram(lz_tensor t, int64_t bins, double min, double max, lz_tensor weight, bool density) {
    return COMPOSED_STRUCT("histogram", lz_bins, INPUTS(1, t, weight), count_evenly, t, bins, min, max, weight,
                           density);
}
