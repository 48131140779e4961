/* Losses that compare each element with its target, and margins between classes. */
#include "ops/layers/vocabulary.h"
#include "support/float_state.h"

bool check_reduction(builder *b, lz_reduction reduction) {
    return (unsigned)reduction <= LZ_REDUCE_NONE || BAD_ARGUMENT(b, "%d is not a reduction", (int)reduction);
}

lz_tensor reduced_loss(lz_tensor each, lz_reduction reduction, lz_tensor x, lz_tensor y) {
    op_inputs in = INPUTS(3, x, y, each);
    if (!in.builder || !check_reduction(in.builder, reduction)) return refusal(x);
    lz_dtype dtype = result_dtype(in.at, 2);
    if (reduction != LZ_REDUCE_NONE) each = (reduction == LZ_REDUCE_SUM ? lz_sum_all : lz_mean_all)(each);
    return is_half(dtype) ? lz_to(each, dtype) : each;
}

/* The body of a loss that is `each`, of `x` and `y`: its arguments `t` and `target`, with 16-bit floats widened. */
#define LOSS(name, kinds, each) \
    USE_DEFAULT_FLOAT_STATE; \
    return COMPOSED(name, INPUTS(2, t, target), ({ \
                        lz_tensor x = widened_if_half(t), y = widened_if_half(target); \
                        has_kind(lz_add(x, y), kinds) ? reduced_loss(each, (lz_reduction)reduction, t, target) \
                                                      : refusal(t); \
                    }))

static lz_tensor weighted(lz_tensor each, lz_tensor weight) {
    return is_none(weight) ? each : lz_mul(each, expanded_like(in_dtype_of(weight, each), each));
}

static lz_tensor complement(lz_tensor x) {
    return lz_sub(integer_for(x, 1), x);
}

/* ---- Differences ---- */

/* Their mean is then a weighted one. */
static lz_tensor in_shares(lz_tensor each, lz_tensor weight, lz_reduction reduction) {
    if (is_none(weight) || reduction != LZ_REDUCE_MEAN) return weighted(each, weight);
    return lz_div(weighted(each, weight), lz_mean_all(in_dtype_of(weight, each)));
}

lz_tensor lz_mse_loss(lz_tensor t, lz_tensor target, lz_reduction reduction, lz_tensor weight) {
    LOSS("mse_loss", ON_FLOAT, in_shares(lz_square(lz_sub(x, y)), weight, reduction));
}

lz_tensor lz_l1_loss(lz_tensor t, lz_tensor target, lz_reduction reduction, lz_tensor weight) {
    LOSS("l1_loss", ON_NUMBER, in_shares(lz_abs(lz_sub(x, y)), weight, reduction));
}

static lz_tensor huber(lz_tensor difference, double delta) {
    lz_tensor size = lz_abs(difference), is_far = lz_ge(size, real_for(size, delta));
    return lz_where(is_far, lz_mul_scalar(lz_add_scalar(size, -0.5 * delta), delta),
                    lz_mul_scalar(lz_square(difference), 0.5));
}

lz_tensor lz_huber_loss(lz_tensor t, lz_tensor target, lz_reduction reduction, double delta, lz_tensor weight) {
    LOSS("huber_loss", ON_FLOAT,
         delta > 0 ? weighted(huber(lz_sub(x, y), delta), weight) : REFUSED(t, "delta must be positive"));
}

static lz_tensor smooth_size(lz_tensor difference, double beta) {
    if (!(beta >= 0)) return REFUSED(difference, "beta must not be negative");
    return beta == 0 ? lz_abs(difference) : lz_div(huber(difference, beta), real_for(difference, beta));
}

lz_tensor lz_smooth_l1_loss(lz_tensor t, lz_tensor target, lz_reduction reduction, double beta) {
    LOSS("smooth_l1_loss", ON_FLOAT, smooth_size(lz_sub(x, y), beta));
}

/* ---- Likelihoods ---- */

/* PyTorch holds the logarithms above -100, and the derivative's denominator above 1e-12. */
static lz_tensor surprise(lz_tensor p, lz_tensor y) {
    if (!have_same_shape(p, y)) return refusal(p);
    p = within_unit_interval(p);
    lz_tensor fixed = lz_detach(p);
    lz_tensor log_p = at_least(lz_log(fixed), -100), log_q = at_least(lz_log1p(lz_neg(fixed)), -100);
    lz_tensor value = lz_neg(lz_add(lz_mul(y, log_p), lz_mul(complement(y), log_q)));
    if (!may_be_differentiated(p)) return value;
    op_inputs in = INPUTS(2, p, in_dtype_of(lz_div(lz_sub(p, y), at_least(lz_mul(p, complement(p)), 1e-12)), p));
    if (!in.builder) return refusal(p);
    node *x = tensor_read(in.at[0]),
         *zero = with_slope(in.builder, ir_constant_like(in.builder, x, 0), x, tensor_read(in.at[1]));
    return lz_add(value, result_like(in.at[0], NULL, zero, NULL));
}

lz_tensor lz_binary_cross_entropy(lz_tensor t, lz_tensor target, lz_tensor weight, lz_reduction reduction) {
    LOSS("binary_cross_entropy", ON_FLOAT, weighted(surprise(x, y), weight));
}

static lz_tensor surprise_of_logits(lz_tensor x, lz_tensor y, lz_tensor pos_weight) {
    if (!have_same_shape(x, y)) return refusal(x);
    lz_tensor log_p = lz_logsigmoid(x);
    if (!is_none(pos_weight)) log_p = lz_mul(log_p, lz_add(complement(y), weighted(y, pos_weight)));
    return lz_sub(lz_mul(complement(y), x), log_p);
}

lz_tensor lz_binary_cross_entropy_with_logits(lz_tensor t, lz_tensor target, lz_tensor weight, lz_reduction reduction,
                                              lz_tensor pos_weight) {
    LOSS("binary_cross_entropy_with_logits", ON_FLOAT, weighted(surprise_of_logits(x, y, pos_weight), weight));
}

lz_tensor lz_multilabel_soft_margin_loss(lz_tensor t, lz_tensor target, lz_tensor weight, lz_reduction reduction) {
    LOSS("multilabel_soft_margin_loss", ON_FLOAT,
         lz_mean(weighted(surprise_of_logits(x, y, LZ_NONE), weight), LZ_INTS(-1), false));
}

lz_tensor lz_soft_margin_loss(lz_tensor t, lz_tensor target, lz_reduction reduction) {
    LOSS("soft_margin_loss", ON_FLOAT, lz_neg(lz_logsigmoid(lz_mul(x, expanded_like(y, x)))));
}

static lz_tensor divergence(lz_tensor x, lz_tensor y, bool is_logarithm, bool per_item) {
    lz_tensor each = is_logarithm ? lz_mul(lz_exp(y), lz_sub(y, x)) : lz_sub(lz_xlogy(y, y), lz_mul(y, x));
    return per_item ? lz_div(lz_sum_all(each), size_number(x, size_along(x, 0))) : each;
}

lz_tensor lz_kl_div(lz_tensor t, lz_tensor target, lz_divergence_reduction reduction, bool log_target) {
    bool per_item = reduction == LZ_DIVERGENCE_BATCHMEAN;
    reduction = per_item ? LZ_DIVERGENCE_NONE : reduction;
    LOSS("kl_div", ON_FLOAT, divergence(x, y, log_target, per_item));
}

static lz_tensor poisson_surprise(lz_tensor x, lz_tensor y, bool is_logarithm, bool is_full, double eps) {
    lz_tensor each =
        is_logarithm ? lz_sub(lz_exp(x), lz_mul(y, x)) : lz_sub(x, lz_mul(y, lz_log(lz_add_scalar(x, eps))));
    if (!is_full) return each;
    lz_tensor is_small = lz_le(y, integer_for(y, 1)), n = filled_where(y, is_small, 1);
    lz_tensor stirling =
        lz_add(lz_sub(lz_mul(n, lz_log(n)), n), lz_mul_scalar(lz_log(lz_mul_scalar(n, 2 * M_PI)), 0.5));
    return lz_add(each, filled_where(stirling, is_small, 0));
}

lz_tensor lz_poisson_nll_loss(lz_tensor t, lz_tensor target, bool log_input, bool full, double eps,
                              lz_reduction reduction) {
    LOSS("poisson_nll_loss", ON_NUMBER, poisson_surprise(x, y, log_input, full, eps));
}

/* The variance may leave out the last dimension. Raising it to `eps` leaves its derivative as it was. */
static lz_tensor gaussian_surprise(lz_tensor x, lz_tensor y, lz_tensor var, bool is_full, double eps) {
    if (!has_kind(var, ON_REAL)) return refusal(x);
    if (lz_dim(var) && lz_dim(var) == lz_dim(x) - 1) var = lz_unsqueeze(var, -1);
    if (lz_dim(var) && !has_rank(var, "the variance", lz_dim(x), lz_dim(x))) return refusal(x);
    var = expanded_like(in_dtype_of(var, x), x);
    var = provided(var, lz_logical_not(lz_lt(var, integer_for(x, 0))), REQUIRE_VARIANCE);
    var = with_derivative_of(at_least(var, eps), var);
    lz_tensor twice = lz_add(lz_log(var), lz_div(lz_square(lz_sub(x, y)), var));
    return scaled_and_shifted(twice, 0.5, is_full ? 0.5 * log(2 * M_PI) : 0);
}

lz_tensor lz_gaussian_nll_loss(lz_tensor t, lz_tensor target, lz_tensor var, bool full, double eps,
                               lz_reduction reduction) {
    LOSS("gaussian_nll_loss", ON_FLOAT, gaussian_surprise(x, y, var, full, eps));
}

/* ---- Margins ---- */

static lz_tensor hinge(lz_tensor x, lz_tensor y, double margin) {
    lz_tensor apart = at_least(scaled_and_shifted(x, -1, margin), 0);
    return lz_add(filled_where(apart, lz_eq(y, integer_for(y, 1)), 0),
                  filled_where(x, lz_eq(y, integer_for(y, -1)), 0));
}

lz_tensor lz_hinge_embedding_loss(lz_tensor t, lz_tensor target, double margin, lz_reduction reduction) {
    LOSS("hinge_embedding_loss", ON_FLOAT, hinge(x, y, margin));
}

static lz_tensor misranking(lz_tensor x, lz_tensor other, lz_tensor y, double margin) {
    if (!has_rank(other, "input2", lz_dim(x), lz_dim(x)) || !has_rank(y, "the target", lz_dim(x), lz_dim(x)))
        return refusal(x);
    return at_least(lz_add_scalar(lz_mul(y, lz_sub(widened_if_half(other), x)), margin), 0);
}

lz_tensor lz_margin_ranking_loss(lz_tensor input1, lz_tensor input2, lz_tensor target, double margin,
                                 lz_reduction reduction) {
    lz_tensor t = input1;
    LOSS("margin_ranking_loss", ON_REAL, misranking(x, input2, y, margin));
}

static bool has_classes(lz_tensor x) {
    return has_rank(x, "the input", 0, 2) && has_kind(x, ON_FLOAT) &&
           (extent_at_most(builder_for(x)->symbols, 1, size_along(x, -1)) ||
            BAD_ARGUMENT(builder_for(x), "shape %s has no classes", SHAPE_OF(x)));
}

static lz_tensor class_margins(lz_tensor scores, lz_tensor y, int64_t p, double margin, lz_tensor weight) {
    if (p != 1 && p != 2) return REFUSED(scores, "p must be 1 or 2");
    if (!has_classes(scores) || !has_rank(y, "the target", 0, 1)) return refusal(scores);
    lz_tensor x = lz_atleast_2d(scores),
              labels = checked_classes(lz_unsqueeze(as_vector_if_scalar(y), 1), size_along(x, 1));
    if (!have_same_shape(labels, lz_narrow(x, 1, 0, 1))) return refusal(x);
    lz_tensor excess = lz_relu(lz_add_scalar(lz_sub(x, lz_gather(x, 1, labels)), margin));
    excess = filled_where(p == 2 ? lz_square(excess) : excess, lz_eq(positions_along(x, 1), labels), 0);
    lz_tensor each = lz_mean(excess, LZ_INTS(1), false);
    if (!is_none(weight)) {
        if (!has_rank(weight, "the weight", 0, 1) ||
            !check_same_shape(builder_for(x), (outline){1, (extent[]){volume_of(weight)}},
                              (outline){1, (extent[]){size_along(x, 1)}}))
            return refusal(x);
        each = weighted(each, lz_index_select(lz_detach(as_vector_if_scalar(weight)), 0, raveled(labels)));
    }
    return lz_dim(y) ? each : lz_select(each, 0, 0);
}

lz_tensor lz_multi_margin_loss(lz_tensor t, lz_tensor target, int64_t p, double margin, lz_tensor weight,
                               lz_reduction reduction) {
    return COMPOSED("multi_margin_loss", INPUTS(2, t, target, weight),
                    reduced_loss(class_margins(widened_if_half(t), target, p, margin, weight), reduction, t, t));
}

/* Each row of `y` lists classes, up to its first negative entry. */
static lz_tensor label_margins(lz_tensor x, lz_tensor y) {
    if (!has_classes(x) || !has_kind(y, ON_INT)) return refusal(x);
    x = as_vector_if_scalar(x), y = as_vector_if_scalar(y);
    if (!have_same_shape(x, y)) return refusal(x);
    lz_tensor zero = integer_for(x, 0), has_ended = lz_gt(lz_cumsum(lz_lt(y, zero), -1), zero);
    lz_tensor labels = checked_classes(filled_where(y, has_ended, 0), size_along(x, -1));
    lz_tensor listings = lz_scatter_add_(lz_zeros_like(labels, LZ_INFER, LZ_CONTIGUOUS_FORMAT), -1, labels,
                                         lz_to(lz_logical_not(has_ended), LZ_INT64));
    lz_tensor excess = lz_relu(lz_add(complement(lz_unsqueeze(lz_gather(x, -1, labels), -1)), lz_unsqueeze(x, -2)));
    lz_tensor is_left_out = lz_logical_or(lz_unsqueeze(has_ended, -1), lz_unsqueeze(lz_gt(listings, zero), -2));
    return lz_mean(lz_sum(filled_where(excess, is_left_out, 0), LZ_INTS(-1), false), LZ_INTS(-1), false);
}

lz_tensor lz_multilabel_margin_loss(lz_tensor t, lz_tensor target, lz_reduction reduction) {
    return COMPOSED("multilabel_margin_loss", INPUTS(2, t, target),
                    reduced_loss(label_margins(widened_if_half(t), target), reduction, t, t));
}
