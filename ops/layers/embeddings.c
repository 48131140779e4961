/* Embeddings with PyTorch's settings, and bags of them. */
#include "ops/layers/vocabulary.h"
#include "support/float_state.h"

lz_tensor checked_classes(lz_tensor t, extent bound) {
    if (!has_kind(t, ON_INT)) return refusal(t);
    const tensor *x = op_argument(t);
    builder *b = builder_of(x);
    return result_like(x, NULL, ir_check(b, ir_cast(b, tensor_read(x), LZ_INT64), bound, CHECK_INDEX), NULL);
}

static lz_tensor indicators(lz_tensor t, int64_t num_classes) {
    builder *b = builder_for(t);
    extent count = take_size(b, num_classes);
    if (!has_kind(t, ON_INT)) return refusal(t);
    if (num_classes == -1 && !demand_size(lz_add(lz_max_all(lz_to(t, LZ_INT64)), integer_for(t, 1)), &count))
        return refusal(t);
    if (!extent_at_most(b->symbols, 1, count)) return REFUSED(t, "there must be at least one class");
    return lz_to(lz_eq(lz_unsqueeze(checked_classes(t, count), -1), counting(t, count)), LZ_INT64);
}

lz_tensor lz_one_hot(lz_tensor t, int64_t num_classes) {
    return COMPOSED("one_hot", INPUTS(1, t), indicators(t, num_classes));
}

typedef struct lookup {
    int64_t padding;
    double max_norm, norm_type;
    bool scales_by_frequency;
} lookup;

static lz_tensor is_padding(lz_tensor index, lz_tensor weight, int64_t padding) {
    symbols *s = builder_for(index)->symbols;
    extent rows = size_along(weight, 0), row = padding < 0 ? extent_add(s, rows, bounded(padding)) : extent_of(padding);
    if (padding == LZ_UNSET) return lz_zeros_like(index, LZ_BOOL, LZ_PRESERVE_FORMAT);
    if (!extent_at_most(s, 0, row) || extent_at_most(s, rows, row))
        return REFUSED(index, "the padding index %" PRId64 " is no row of shape %s", padding, SHAPE_OF(weight));
    return lz_eq(index, size_number(index, row));
}

/* Writes to the rows that `index` names, whose derivative stays as it was. */
static lz_tensor limit_norms(lz_tensor index, lz_tensor weight, const lookup *l) {
    index = lz_to(raveled(index), LZ_INT64);
    lz_tensor rows = lz_embedding(index, weight);
    lz_tensor limited = with_derivative_of(lz_renorm(lz_detach(rows), l->norm_type, 0, l->max_norm), rows);
    return lz_index_copy_(weight, 0, index, limited);
}

static lz_tensor looked_up(lz_tensor index, lz_tensor weight, const lookup *l) {
    USE_DEFAULT_FLOAT_STATE;
    if (!has_rank(weight, "the weight", 2, 2) || !has_kind(index, ON_INT) ||
        (!isnan(l->max_norm) && !op_argument(limit_norms(index, weight, l))))
        return refusal(index);
    lz_tensor rows = lz_embedding(index, weight);
    if (l->padding == LZ_UNSET && !l->scales_by_frequency) return rows;
    lz_tensor is_fixed = is_padding(index, weight, l->padding), model = rows;
    if (!op_argument(is_fixed) || !may_be_differentiated(rows)) return op_argument(is_fixed) ? rows : is_fixed;
    if (l->scales_by_frequency) {
        lz_tensor counts = lz_new_zeros(index, LZ_INTS(as_size(index, size_along(weight, 0))), LZ_INT64);
        counts = lz_scatter_add_(counts, 0, lz_to(raveled(index), LZ_INT64), integer_for(index, 1));
        model = lz_div(rows, lz_embedding(index, lz_unsqueeze(counts, 1)));
    }
    return with_derivative_of(rows, filled_where(model, lz_unsqueeze(is_fixed, -1), 0));
}

lz_tensor lz_functional_embedding(lz_tensor t, lz_tensor weight, int64_t padding_idx, double max_norm, double norm_type,
                                  bool scale_grad_by_freq) {
    return COMPOSED("embedding", INPUTS(2, t, weight),
                    looked_up(t, weight, &(lookup){padding_idx, max_norm, norm_type, scale_grad_by_freq}));
}

/* ---- Bags ---- */

static lz_tensor bags_of_one_length(lz_tensor rows, lz_tensor is_left_out, lz_bag_mode mode) {
    is_left_out = lz_unsqueeze(is_left_out, -1);
    lz_tensor counts = lz_sum(lz_logical_not(is_left_out), LZ_INTS(1), false), zero = integer_for(rows, 0);
    if (mode == LZ_BAG_MAX && !extent_is(size_along(rows, 1), 0)) {
        lz_tensor peaks = lz_amax(lz_masked_fill(rows, is_left_out, real_for(rows, -INFINITY)), LZ_INTS(1), false);
        return filled_where(peaks, lz_eq(counts, zero), 0);
    }
    lz_tensor totals = lz_sum(filled_where(rows, is_left_out, 0), LZ_INTS(1), false);
    return mode == LZ_BAG_MEAN ? lz_div(totals, lz_maximum(counts, integer_for(rows, 1))) : totals;
}

/* What belongs to no bag goes to a spare one at the end. */
static lz_tensor bags_at_offsets(lz_tensor rows, lz_tensor is_left_out, lz_bag_mode mode, lz_tensor offsets,
                                 bool has_end) {
    symbols *s = builder_for(rows)->symbols;
    if (!has_rank(offsets, "the offsets", 1, 1) || !has_kind(offsets, ON_INT)) return refusal(rows);
    extent length = size_along(rows, 0), count = extent_sub(s, size_along(offsets, 0), has_end);
    if (!extent_at_most(s, 0, count)) return REFUSED(rows, "the offsets must include the last");
    offsets = lz_to(offsets, LZ_INT64);
    lz_tensor end = lz_new_full(offsets, LZ_INTS(1), size_number(rows, length), LZ_INFER), zero = integer_for(rows, 0);
    lz_tensor is_valid = lz_logical_and(lz_ge(lz_diff(offsets, 1, 0, LZ_NONE, end), zero),
                                        lz_logical_or(lz_gt(positions_along(offsets, 0), zero), lz_eq(offsets, zero)));
    lz_tensor bag = lz_searchsorted(trimmed(offsets, 0, 1, 0), counting(rows, length), false, true, LZ_NONE);
    bag = provided(lz_where(is_left_out, size_number(rows, count), bag), is_valid, REQUIRE_OFFSETS);

    int64_t with_spare = as_size(rows, extent_add(s, count, 1));
    lz_tensor bags = lz_new_zeros(rows, LZ_INTS(with_spare, as_size(rows, size_along(rows, 1))), LZ_INFER);
    bags = mode == LZ_BAG_MAX ? lz_index_reduce(lz_add_scalar(bags, -INFINITY), 0, bag, rows, LZ_SCATTER_AMAX, true)
                              : lz_index_add_(bags, 0, bag, rows);
    if (mode != LZ_BAG_SUM) {
        lz_tensor counts = lz_new_zeros(rows, LZ_INTS(with_spare), LZ_INT64), one = integer_for(rows, 1);
        counts = lz_unsqueeze(lz_scatter_add_(counts, 0, bag, one), 1);
        bags = mode == LZ_BAG_MAX ? filled_where(bags, lz_eq(counts, zero), 0) : lz_div(bags, lz_maximum(counts, one));
    }
    return row_major_copy(trimmed(bags, 0, 0, 1));
}

static lz_tensor bagged(lz_tensor index, lz_tensor weight, lz_tensor offsets, lz_bag_mode mode, lz_tensor shares,
                        bool has_end, const lookup *l) {
    if ((unsigned)mode > LZ_BAG_MAX) return REFUSED(index, "%d is not a mode of bags", (int)mode);
    if (lz_dim(index) != (is_none(offsets) ? 2 : 1))
        return REFUSED(index, "the input must be 1-D with offsets or 2-D without, but has shape %s", SHAPE_OF(index));
    if (!is_none(shares) && mode != LZ_BAG_SUM) return REFUSED(index, "only sums take weights for each sample");
    if (!has_kind(weight, ON_FLOAT) ||
        (!is_none(shares) && (!have_same_shape(shares, index) || !have_same_dtype(shares, weight))))
        return refusal(index);
    lz_tensor rows = in_working_dtype(looked_up(index, weight, l));
    if (!is_none(shares)) rows = lz_mul(rows, lz_unsqueeze(in_working_dtype(shares), -1));
    if (!op_argument(rows)) return rows;
    lz_tensor is_left_out = is_padding(index, weight, l->padding);
    return in_dtype_of(is_none(offsets) ? bags_of_one_length(rows, is_left_out, mode)
                                        : bags_at_offsets(rows, is_left_out, mode, offsets, has_end),
                       weight);
}

lz_tensor lz_embedding_bag(lz_tensor t, lz_tensor weight, lz_tensor offsets, double max_norm, double norm_type,
                           bool scale_grad_by_freq, lz_bag_mode mode, lz_tensor per_sample_weights,
                           bool include_last_offset, int64_t padding_idx) {
    return COMPOSED("embedding_bag", INPUTS(2, t, weight, offsets, per_sample_weights),
                    bagged(t, weight, offsets, mode, per_sample_weights, include_last_offset,
                           &(lookup){padding_idx, max_norm, norm_type, scale_grad_by_freq}));
}
