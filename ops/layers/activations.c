/* Activations. Each takes PyTorch's derivative at its kinks, and keeps the branch that it does not take finite. */
#include "ops/layers/vocabulary.h"
#include "support/float_state.h"

/* The body of an op that gives `value`, of `x`: its argument `t` in the working dtype. */
#define ACTIVATION(name, value) \
    USE_DEFAULT_FLOAT_STATE; \
    return COMPOSED(name, INPUTS(1, t), ({ \
                        lz_tensor x = has_kind(t, ON_FLOAT) ? in_working_dtype(t) : refusal(t); \
                        in_dtype_of(value, t); \
                    }))

static lz_tensor exponential_unit(lz_tensor x, double alpha, double steepness) {
    lz_tensor is_linear = lz_logical_not(lz_le(x, integer_for(x, 0))), rest = filled_where(x, is_linear, 0);
    return lz_where(is_linear, x, lz_mul_scalar(lz_expm1(lz_mul_scalar(rest, steepness)), alpha));
}

lz_tensor lz_elu(lz_tensor t, double alpha) {
    ACTIVATION("elu", exponential_unit(x, alpha, 1));
}

lz_tensor lz_celu(lz_tensor t, double alpha) {
    ACTIVATION("celu", alpha != 0 ? exponential_unit(x, alpha, 1 / alpha) : REFUSED(t, "alpha must not be 0"));
}

lz_tensor lz_selu(lz_tensor t) {
    ACTIVATION("selu", lz_mul_scalar(exponential_unit(x, 1.6732632423543772848, 1), 1.0507009873554804934));
}

/* Bounds for integers are truncated. */
static lz_tensor held_between(lz_tensor t, double least, double greatest) {
    USE_DEFAULT_FLOAT_STATE;
    if (!has_kind(t, ON_REAL)) return refusal(t);
    if (least > greatest) return REFUSED(t, "the minimum must not be above the maximum");
    lz_dtype dtype = lz_dtype_of(t);
    if (kind_of(dtype) == KIND_FLOAT) return lz_clamp(t, real_for(t, least), real_for(t, greatest));
    if (is_unsigned(dtype) && least <= -1) return REFUSED(t, "an unsigned tensor takes no negative bound");
    double low = (double)least_integer(dtype), high = fmin((double)greatest_integer(dtype), nextafter(0x1p63, 0));
    return lz_clamp(t, integer_for(t, (int64_t)fmin(fmax(least, low), high)),
                    integer_for(t, (int64_t)fmax(fmin(greatest, high), low)));
}

lz_tensor lz_hardtanh(lz_tensor t, double min_val, double max_val) {
    return COMPOSED("hardtanh", INPUTS(1, t), held_between(t, min_val, max_val));
}

lz_tensor lz_relu6(lz_tensor t) {
    return COMPOSED("relu6", INPUTS(1, t), held_between(t, 0, 6));
}

static lz_tensor ramp_to_six(lz_tensor x) {
    return lz_clamp(lz_add_scalar(x, 3), integer_for(x, 0), integer_for(x, 6));
}

lz_tensor lz_hardsigmoid(lz_tensor t) {
    ACTIVATION("hardsigmoid", lz_div(ramp_to_six(x), real_for(x, 6)));
}

lz_tensor lz_hardswish(lz_tensor t) {
    ACTIVATION("hardswish", lz_div(lz_mul(x, ramp_to_six(x)), real_for(x, 6)));
}

/* tanh(log(1 + e)) is n / (n + 2), where n is e (e + 2). From 20 on, it is 1. */
static lz_tensor mish_gate(lz_tensor x) {
    lz_tensor e = lz_exp(lz_clamp(x, LZ_NONE, real_for(x, 20))), n = lz_mul(e, lz_add_scalar(e, 2));
    return lz_div(n, lz_add_scalar(n, 2));
}

lz_tensor lz_mish(lz_tensor t) {
    ACTIVATION("mish", lz_mul(x, mish_gate(x)));
}

static lz_tensor leaking(lz_tensor x, lz_tensor slope) {
    return lz_where(exceeds(x, 0), x, lz_mul(x, slope));
}

static lz_tensor random_slopes(lz_tensor x, double lower, double upper, bool training) {
    if (!(lower <= upper)) return REFUSED(x, "the lower bound must not be above the upper");
    if (!training) return real_for(x, (lower + upper) / 2);
    return scaled_and_shifted(lz_rand_like(x, LZ_INFER, LZ_PRESERVE_FORMAT), upper - lower, lower);
}

lz_tensor lz_rrelu(lz_tensor t, double lower, double upper, bool training) {
    ACTIVATION("rrelu", leaking(x, random_slopes(x, lower, upper, training)));
}

static lz_tensor learned_slopes(lz_tensor t, lz_tensor weight) {
    symbols *s = builder_for(t)->symbols;
    if (!have_same_dtype(t, weight) || !has_rank(weight, "the weight", 0, 1)) return refusal(t);
    if (extent_equal(s, volume_of(weight), 1)) return in_working_dtype(lz_reshape(weight, LZ_NO_INTS));
    if (lz_dim(t) < 2 || !extent_equal(s, volume_of(weight), size_along(t, 1)))
        return REFUSED(t, "a weight of shape %s does not suit the channels of shape %s", SHAPE_OF(weight), SHAPE_OF(t));
    return along_axis(in_working_dtype(weight), 1, lz_dim(t));
}

lz_tensor lz_prelu(lz_tensor t, lz_tensor weight) {
    ACTIVATION("prelu", leaking(x, learned_slopes(t, weight)));
}

lz_tensor lz_threshold(lz_tensor t, lz_tensor threshold, lz_tensor value) {
    return COMPOSED("threshold", INPUTS(3, t, threshold, value),
                    has_kind(t, ON_REAL) ? lz_masked_fill(t, lz_le(t, in_dtype_of(threshold, t)), value) : refusal(t));
}

/* `outside` where `x` is beyond `lambd`. Elsewhere it is 0 or NaN, with no derivative. */
static lz_tensor shrunk(lz_tensor x, double lambd, lz_tensor outside) {
    lz_tensor fixed = lz_detach(x);
    return lz_where(exceeds(lz_abs(x), lambd), outside, lz_sub(fixed, fixed));
}

lz_tensor lz_hardshrink(lz_tensor t, double lambd) {
    ACTIVATION("hardshrink", shrunk(t, lambd, x));
}

lz_tensor lz_softshrink(lz_tensor t, double lambd) {
    ACTIVATION("softshrink", lambd >= 0 ? shrunk(x, lambd, lz_sub(x, lz_mul_scalar(lz_sign(x), lambd)))
                                        : REFUSED(t, "lambd must not be negative"));
}

lz_tensor lz_tanhshrink(lz_tensor t) {
    return COMPOSED("tanhshrink", INPUTS(1, t), lz_sub(t, lz_tanh(t)));
}

lz_tensor lz_softsign(lz_tensor t) {
    return COMPOSED("softsign", INPUTS(1, t), lz_div(t, lz_add(lz_abs(t), integer_for(t, 1))));
}

static lz_tensor log_of_sigmoid(lz_tensor x) {
    lz_tensor is_negative = lz_lt(x, integer_for(x, 0));
    return lz_sub(lz_where(is_negative, x, integer_for(x, 0)), lz_log1p(lz_exp(lz_where(is_negative, x, lz_neg(x)))));
}

lz_tensor lz_logsigmoid(lz_tensor t) {
    ACTIVATION("logsigmoid", log_of_sigmoid(x));
}

static lz_tensor gated_half(lz_tensor x, int64_t dim) {
    int axis;
    if (!has_rank(x, "the input", 1, LZ_MAX_RANK - 1) || !take_axis(x, dim, &axis)) return refusal(x);
    lz_tensor halves = lz_unflatten(x, axis, LZ_INTS(2, -1));
    return lz_mul(lz_select(halves, axis, 0), lz_sigmoid(lz_select(halves, axis, 1)));
}

lz_tensor lz_glu(lz_tensor t, int64_t dim) {
    ACTIVATION("glu", gated_half(x, dim));
}

static lz_tensor softened(lz_tensor x, double beta, double threshold) {
    lz_tensor scaled = lz_mul_scalar(x, beta), is_linear = exceeds(scaled, threshold);
    return lz_where(is_linear, x, lz_div(lz_log1p(lz_exp(filled_where(scaled, is_linear, 0))), real_for(x, beta)));
}

lz_tensor lz_softplus_scaled(lz_tensor t, double beta, double threshold) {
    ACTIVATION("softplus", softened(x, beta, threshold));
}

lz_tensor lz_softmin(lz_tensor t, int64_t dim, lz_dtype dtype) {
    return COMPOSED("softmin", INPUTS(1, t), lz_softmax(lz_to(lz_neg(t), dtype), dim));
}

/* A hard sample has the derivative of the soft one. */
static lz_tensor relaxed_sample(lz_tensor x, double tau, bool hard, int64_t dim) {
    int axis;
    if (!has_rank(x, "the logits", 1, LZ_MAX_RANK) || !take_axis(x, dim, &axis)) return refusal(x);
    lz_tensor noise = lz_log(lz_exponential_(lz_empty_like(x, LZ_INFER, LZ_CONTIGUOUS_FORMAT), 1));
    lz_tensor soft = lz_softmax(lz_div(lz_sub(x, noise), real_for(x, tau)), axis);
    if (!hard) return soft;
    return with_derivative_of(in_dtype_of(lz_eq(positions_along(x, axis), lz_argmax(soft, axis, true)), x), soft);
}

lz_tensor lz_gumbel_softmax(lz_tensor t, double tau, bool hard, int64_t dim) {
    ACTIVATION("gumbel_softmax", relaxed_sample(x, tau, hard, dim));
}
