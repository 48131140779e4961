/* Reductions, scans, softmax and losses. */
#include "onnx/operators/idioms.h"
#include "onnx/operators/tables.h"

typedef lz_tensor (*reducer)(lz_tensor t, lz_ints dims, bool keepdim);

static bool reduces_nothing(onnx_call *c, lz_tensor x, lz_ints axes) {
    for (int i = 0; i < (axes.count ? axes.count : lz_dim(x)); i++) {
        int64_t axis = axes.count ? axes.values[i] : i;
        if (!lz_size_hint(c->context, size_along(x, axis)) && has_size(c, x, axis, 0)) return true;
    }
    return false;
}

/* `of_nothing`, unless it is LZ_NONE, is the result for no elements, which the reducer would refuse. */
static lz_tensor reduced(onnx_call *c, lz_tensor x, reducer reduce, lz_tensor of_nothing) {
    lz_ints axes = ints_input(c, 1, "axes");
    bool keeps = int_attribute(c, "keepdims", 1);
    if (!rank_of(c, x) || (!axes.count && int_attribute(c, "noop_with_empty_axes", 0))) return x;
    if (is_given(of_nothing) && reduces_nothing(c, x, axes))
        return lz_full_like(lz_sum(x, axes, keeps), of_nothing, lz_dtype_of(x), LZ_PRESERVE_FORMAT);
    return reduce(x, axes, keeps);
}

static lz_tensor sum_of(onnx_call *c, lz_tensor x) {
    return reduced(c, x, lz_sum, LZ_NONE);
}

static lz_tensor reduce_sum(onnx_call *c) {
    return sum_of(c, input(c, 0));
}

static lz_tensor as_floats(onnx_call *c, lz_tensor x) {
    return kind_of(dtype_of(c, x)) < KIND_FLOAT ? lz_to(x, LZ_FLOAT64) : x;
}

static lz_tensor reduce_mean(onnx_call *c) {
    return reduced(c, as_floats(c, input(c, 0)), lz_mean, LZ_NONE);
}

/* A vector of sizes stays listed. */
static const onnx_value *reduced_list(onnx_call *c, item_rule rule) {
    const onnx_value *x = input_value(c, 0);
    if (!is_listed(x) || x->rank != 1 || !x->count || int_attribute(c, "noop_with_empty_axes", 0)) return NULL;
    const onnx_value *total = NULL;
    for (int i = 0; i < x->count; i++) {
        onnx_value *one = new_list(c, x->dtype, int_attribute(c, "keepdims", 1) ? LZ_INTS(1) : LZ_NO_INTS);
        one->items[0] = x->items[i];
        if (!(total = i ? compute_list(c, rule, (const onnx_value *[]){total, one}, 2) : one)) return NULL;
    }
    return total;
}

static lz_tensor reduce_prod(onnx_call *c) {
    const onnx_value *list = reduced_list(c, ITEMS_MUL);
    return list ? give_value(c, 0, list) : reduced(c, input(c, 0), lz_prod, LZ_NONE);
}

static lz_tensor extreme_number(onnx_call *c, lz_dtype dtype, bool is_greatest) {
    if (dtype == LZ_BOOL) return lz_bool(c->context, is_greatest);
    if (kind_of(dtype) != KIND_INTEGER) return real_number(c, is_greatest ? INFINITY : -INFINITY);
    return is_greatest ? lz_uint(c->context, greatest_integer(dtype)) : int_number(c, least_integer(dtype));
}

static lz_tensor reduce_extreme(onnx_call *c, bool is_maximum) {
    const onnx_value *list = reduced_list(c, is_maximum ? ITEMS_MAX : ITEMS_MIN);
    if (list) return give_value(c, 0, list);
    lz_tensor x = input(c, 0);
    return reduced(c, x, is_maximum ? lz_amax : lz_amin, extreme_number(c, dtype_of(c, x), !is_maximum));
}

static lz_tensor reduce_max(onnx_call *c) {
    return reduce_extreme(c, true);
}

static lz_tensor reduce_min(onnx_call *c) {
    return reduce_extreme(c, false);
}

static lz_tensor reduce_l1(onnx_call *c) {
    return sum_of(c, lz_abs(input(c, 0)));
}

static lz_tensor reduce_sum_square(onnx_call *c) {
    return sum_of(c, lz_square(input(c, 0)));
}

static lz_tensor reduce_l2(onnx_call *c) {
    return lz_sqrt(sum_of(c, lz_square(as_floats(c, input(c, 0)))));
}

static lz_tensor reduce_log_sum(onnx_call *c) {
    return lz_log(reduce_sum(c));
}

static lz_tensor reduce_log_sum_exp(onnx_call *c) {
    return reduced(c, as_floats(c, input(c, 0)), lz_logsumexp, real_number(c, -INFINITY));
}

static lz_tensor position_of_extreme(onnx_call *c, lz_tensor (*find)(lz_tensor, int64_t, bool)) {
    lz_tensor x = input(c, 0);
    int axis = axis_within(c, int_attribute(c, "axis", 0), rank_of(c, x));
    bool keeps = int_attribute(c, "keepdims", 1);
    if (!int_attribute(c, "select_last_index", 0)) return find(x, axis, keeps);
    return lz_sub(lz_sub(lz_size_of(x, axis), int_number(c, 1)), find(lz_flip(x, LZ_INTS(axis)), axis, keeps));
}

static lz_tensor arg_max(onnx_call *c) {
    return position_of_extreme(c, lz_argmax);
}

static lz_tensor arg_min(onnx_call *c) {
    return position_of_extreme(c, lz_argmin);
}

/* ---- Scans ---- */

static lz_tensor cumulative(onnx_call *c, bool multiplies) {
    lz_tensor x = input(c, 0);
    int axis = axis_within(c, int_input(c, 1, 0), rank_of(c, x));
    bool is_reversed = int_attribute(c, "reverse", 0);
    if (is_reversed) x = lz_flip(x, LZ_INTS(axis));
    if (int_attribute(c, "exclusive", 0)) {
        lz_tensor shifted =
            lz_pad(lz_transpose(x, axis, -1), LZ_INTS(1, 0), LZ_PAD_CONSTANT, int_number(c, multiplies));
        x = lz_narrow(lz_transpose(shifted, axis, -1), axis, 0, size_along(x, axis));
    }
    x = multiplies ? lz_cumprod(x, axis, LZ_INFER) : lz_cumsum(x, axis);
    return is_reversed ? lz_flip(x, LZ_INTS(axis)) : x;
}

static lz_tensor cum_sum(onnx_call *c) {
    return cumulative(c, false);
}

static lz_tensor cum_prod(onnx_call *c) {
    return cumulative(c, true);
}

static lz_tensor log_cum_sum_exp(onnx_call *c) {
    return lz_logcumsumexp(input(c, 0), int_attribute(c, "axis", 0));
}

/* ---- Softmax ---- */

/* Before opset 13, these take the axis and all that follow it as one. */
static lz_tensor along_classes(onnx_call *c, lz_tensor (*normalize)(lz_tensor, int64_t)) {

    lz_tensor x = input(c, 0);
    bool is_old = c->node->opset < FIRST_OPSET_OF_ONE_AXIS;
    int rank = rank_of(c, x), axis = axis_within(c, int_attribute(c, "axis", is_old ? 1 : -1), rank);
    if (!is_old || axis == rank - 1) return normalize(x, axis);
    return lz_reshape(normalize(lz_flatten(x, axis, -1), axis), (lz_extents){extents_of_tensor(c, x), rank});
}

static lz_tensor softmax(onnx_call *c) {
    return along_classes(c, lz_softmax);
}

/* Unlike PyTorch, ONNX keeps the digits of a result near 0. So the 1 that the maximum adds stays out of the sum. */
static lz_tensor exact_log_softmax(lz_tensor x, int64_t axis) {
    if (!lz_size_hint(x.context, size_along(x, axis)) && !lz_size(x, axis)) return x;
    lz_tensor shifted = lz_sub(x, lz_detach(lz_amax(x, LZ_INTS(axis), true)));
    lz_tensor is_maximum = lz_to(lz_eq(shifted, lz_int(x.context, 0)), lz_dtype_of(x));
    lz_tensor others = lz_sum(lz_sub(lz_exp(shifted), is_maximum), LZ_INTS(axis), true);
    return lz_sub(shifted, lz_log1p(lz_add(others, lz_add_scalar(lz_sum(is_maximum, LZ_INTS(axis), true), -1))));
}

static lz_tensor log_softmax(onnx_call *c) {
    return along_classes(c, exact_log_softmax);
}

static lz_tensor first_maximum(lz_tensor x, int64_t axis) {
    lz_tensor zeros = lz_zeros_like(x, LZ_INFER, LZ_PRESERVE_FORMAT);
    return lz_scatter_(zeros, axis, lz_argmax(x, axis, true), lz_ones_like(x, LZ_INFER, LZ_PRESERVE_FORMAT));
}

static lz_tensor hardmax(onnx_call *c) {
    return along_classes(c, first_maximum);
}

/* ---- Losses ---- */

static lz_tensor loss_of(onnx_call *c, lz_tensor log_probabilities) {
    lz_reduction reduction = CHOICE(c, "reduction", LZ_REDUCE_MEAN, "mean", "sum", "none");
    return lz_nll_loss(log_probabilities, lz_to(input(c, 1), LZ_INT64), optional_input(c, 2),
                       int_attribute(c, "ignore_index", INT32_MIN), reduction);
}

static lz_tensor negative_log_likelihood(onnx_call *c) {
    return loss_of(c, input(c, 0));
}

static lz_tensor softmax_cross_entropy(onnx_call *c) {
    lz_tensor log_probabilities = exact_log_softmax(input(c, 0), 1);
    give_tensor(c, 1, lz_to(log_probabilities, input_value(c, 0)->dtype));
    return loss_of(c, log_probabilities);
}

/* Widening also gives an integer result the dtype of its input. */
const onnx_operator reduction_operators[] = {
    {"ReduceSum", reduce_sum, .is_widened = true},
    {"ReduceMean", reduce_mean, .is_widened = true},
    {"ReduceProd", reduce_prod, .is_widened = true},
    {"ReduceMax", reduce_max},
    {"ReduceMin", reduce_min},
    {"ReduceL1", reduce_l1, .is_widened = true},
    {"ReduceL2", reduce_l2, .is_widened = true},
    {"ReduceSumSquare", reduce_sum_square, .is_widened = true},
    {"ReduceLogSum", reduce_log_sum, .is_widened = true},
    {"ReduceLogSumExp", reduce_log_sum_exp, .is_widened = true},
    {"ArgMax", arg_max},
    {"ArgMin", arg_min},
    {"CumSum", cum_sum, .is_widened = true},
    {"CumProd", cum_prod, .is_widened = true},
    {"LogCumSumExp", log_cum_sum_exp, .is_widened = true},
    {"Softmax", softmax, .follows = follow_softmax},
    {"LogSoftmax", log_softmax, .is_widened = true},
    {"Hardmax", hardmax},
    {"NegativeLogLikelihoodLoss", negative_log_likelihood, .is_widened = true},
    {"SoftmaxCrossEntropyLoss", softmax_cross_entropy, .is_widened = true},
    {0},
};
