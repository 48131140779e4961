/* Distributions, from uniform and normal draws and random words. */
#include "ops/composites/compose.h"
#include "ops/composites/elementary.h"
#include "support/float_state.h"

/* With all the bits of the working dtype, where a draw in a 16-bit one would have few. */
static lz_tensor draw_like(lz_tensor (*draw)(lz_tensor, lz_dtype, lz_memory_format), lz_tensor t) {
    return draw(t, widened(inexact_dtype(t)), LZ_PRESERVE_FORMAT);
}

/* ---- Integers ---- */

/* The upper word of the product of two uint64. */
static node *upper_product(builder *b, node *x, node *y) {
    node *x_low = with_constant(b, OP_AND, x, UINT32_MAX), *x_high = with_constant(b, OP_SHIFT_RIGHT, x, 32);
    node *y_low = with_constant(b, OP_AND, y, UINT32_MAX), *y_high = with_constant(b, OP_SHIFT_RIGHT, y, 32);
    node *middle = plus(b, product(b, x_high, y_low), with_constant(b, OP_SHIFT_RIGHT, product(b, x_low, y_low), 32));
    node *other = plus(b, product(b, x_low, y_high), with_constant(b, OP_AND, middle, UINT32_MAX));
    node *carries = plus(b, with_constant(b, OP_SHIFT_RIGHT, middle, 32), with_constant(b, OP_SHIFT_RIGHT, other, 32));
    return plus(b, product(b, x_high, y_high), carries);
}

/* A fraction of the span. One word favours some values by at most span / 2^64, so a wide span takes a second. */
static node *integers_below(builder *b, outline shape, node *span, bool is_wide) {
    node *words = ir_cast(b, random_words(b, shape), LZ_UINT64), *width = ir_cast(b, span, LZ_UINT64);
    node *value = upper_product(b, words, width);
    if (!is_wide) return value;
    node *rest = product(b, words, width);
    node *total = plus(b, rest, upper_product(b, ir_cast(b, random_words(b, shape), LZ_UINT64), width));
    return plus(b, value, ir_cast(b, below(b, total, rest), LZ_UINT64));
}

static bool holds_integer(lz_dtype dtype, int64_t value) {
    static const int digits[DTYPE_COUNT] = {[LZ_FLOAT16] = 11, [LZ_BFLOAT16] = 8, [LZ_FLOAT32] = 24, [LZ_FLOAT64] = 53};
    if (dtype == LZ_BOOL) return value == 0 || value == 1;
    if (kind_of(dtype) == KIND_FLOAT)
        return value >= -(INT64_C(1) << digits[dtype]) && value <= INT64_C(1) << digits[dtype];
    return value < 0 ? value >= least_integer(dtype) : (uint64_t)value <= greatest_integer(dtype);
}

/* Sets the ends of a range that has a free size among them to those of the widest range that the trace serves. */
static void widen_free_range(const tensor *t, extent first, extent end, int64_t *low, int64_t *high) {
    symbols *s = symbols_of(t);
    bool is_usual = holds_integer(t->dtype, INT32_MAX - 1) && extent_at_most(s, 0, first) &&
                    !extent_at_most(s, end, first) && extent_at_most(s, end, INT32_MAX);
    *low = is_usual ? 0 : extent_pin(s, first);
    *high = is_usual ? INT32_MAX : extent_pin(s, end);
}

/* In the shape, dtype and layout of `model`. Outside a trace every integer is itself, and none is a token. */
static lz_tensor integers_like(lz_tensor model, int64_t low, int64_t high) {
    if (!has_kind(model, ON_ORDERED)) return refusal(model);
    const tensor *t = op_argument(model);
    builder *b = builder_of(t);
    node *like = ir_constant(b, LZ_INT64, t->view.rank, t->view.sizes, (number){0});
    node *first = integer_like(b, like, low), *end = integer_like(b, like, high);
    if (lz_is_tracing(t->context) && (is_size_token(low) || is_size_token(high))) {
        first = size_like(b, like, take_size(b, low)), end = size_like(b, like, take_size(b, high));
        widen_free_range(t, take_size(b, low), take_size(b, high), &low, &high);
    }
    if (low >= high) return REFUSED(model, "the range from %" PRId64 " to %" PRId64 " is empty", low, high);
    if (!holds_integer(t->dtype, low) || !holds_integer(t->dtype, high - 1))
        return REFUSED(model, "%s does not hold every integer from %" PRId64 " to %" PRId64, lz_dtype_name(t->dtype),
                       low, high - 1);
    bool is_wide = (uint64_t)high - (uint64_t)low > UINT32_MAX;
    node *offsets = ir_cast(b, integers_below(b, tensor_outline(t), minus(b, end, first), is_wide), LZ_INT64);
    axis_order order;
    return result_like(t, NULL, converted(b, plus(b, offsets, first), t->dtype),
                       pointwise_order(&t, 1, t->view.rank, order));
}

lz_tensor lz_randint(lz_context *ctx, int64_t low, int64_t high, lz_ints size, lz_dtype dtype) {
    return COMPOSED("randint", no_inputs(ctx),
                    integers_like(lz_empty(ctx, size, dtype == LZ_INFER ? LZ_INT64 : dtype), low, high));
}

lz_tensor lz_randint_like(lz_tensor t, int64_t low, int64_t high, lz_dtype dtype, lz_memory_format format) {
    return COMPOSED("randint_like", INPUTS(1, t), integers_like(lz_empty_like(t, dtype, format), low, high));
}

/* The order of random words, of which two are equal once in 2^64. */
static lz_tensor permutation(lz_tensor model) {
    if (!has_kind(model, ON_REAL)) return refusal(model);
    const tensor *t = op_argument(model);
    builder *b = builder_of(t);
    if (t->dtype != LZ_INT64 && !holds_integer(t->dtype, larger(extent_pin(b->symbols, t->view.sizes[0]) - 1, 0)))
        return REFUSED(model, "%s does not hold so many integers", lz_dtype_name(t->dtype));
    node *order = ir_argsort(b, random_words(b, tensor_outline(t)), 0, t->view.sizes[0], false);
    return result_like(t, NULL, ir_cast(b, order, t->dtype), NULL);
}

lz_tensor lz_randperm(lz_context *ctx, int64_t n, lz_dtype dtype) {
    return COMPOSED("randperm", no_inputs(ctx),
                    permutation(lz_empty(ctx, LZ_INTS(n), dtype == LZ_INFER ? LZ_INT64 : dtype)));
}

/* ---- Choices ---- */

static lz_tensor coin_tosses(lz_tensor t, lz_tensor p) {
    if (!has_kind(t, ON_ORDERED) || !has_kind(p, op_argument(p)->is_number ? ON_ORDERED : ON_FLOAT)) return refusal(t);
    lz_dtype dtype =
        lz_dtype_of(t) == LZ_FLOAT64 || (lz_dtype_of(p) == LZ_FLOAT64 && lz_dim(p)) ? LZ_FLOAT64 : LZ_FLOAT32;
    lz_tensor chances = expanded_like(lz_to(within_unit_interval(p), dtype), t);
    return in_dtype_of(lz_lt(lz_rand_like(t, dtype, LZ_PRESERVE_FORMAT), chances), t);
}

lz_tensor lz_bernoulli(lz_tensor t, lz_tensor p) {
    return COMPOSED("bernoulli", INPUTS(1, t, p), coin_tosses(t, is_none(p) ? t : p));
}

/* Of rate 1. Half a step keeps it from 0 and from infinity. */
static lz_tensor waiting_times(lz_tensor t) {
    lz_tensor uniform = draw_like(lz_rand_like, t);
    lz_tensor least = real_for(t, lz_dtype_of(uniform) == LZ_FLOAT64 ? 0x1p-54 : 0x1p-25);
    return lz_neg(lz_log1p(lz_neg(lz_maximum(uniform, least))));
}

/* With replacement, a search of the running totals. Without, the classes whose exponential clocks ring first. */
static lz_tensor categories(lz_tensor t, int64_t count, bool replacement) {
    symbols *s = builder_for(t)->symbols;
    if (!has_rank(t, "the weights", 1, 2) || !has_kind(t, ON_FLOAT)) return refusal(t);
    extent samples = take_size(builder_for(t), count);
    if (!extent_at_most(s, 1, samples))
        return REFUSED(t, "the number of samples must be positive, but is %" PRId64, extent_hint(s, samples));
    if (!extent_at_most(s, replacement ? extent_of(1) : samples, size_along(t, -1)))
        return REFUSED(t, "%" PRId64 " samples cannot be drawn from weights of shape %s", extent_hint(s, samples),
                       SHAPE_OF(t));
    lz_tensor weights = lz_detach(in_working_dtype(t)), zero = integer_for(t, 0), chosen;
    lz_tensor least = lz_amin(weights, LZ_INTS(-1), true), greatest = lz_amax(weights, LZ_INTS(-1), true);
    lz_tensor is_valid =
        lz_logical_and(lz_logical_and(lz_ge(least, zero), lz_gt(greatest, zero)), lz_isfinite(greatest));
    if (replacement || extent_equal(s, samples, 1)) {
        lz_dtype dtype = precise_dtype(t.context, tensor_read(op_argument(t)), LZ_FLOAT64);
        lz_tensor totals = lz_cumsum(lz_div(lz_to(weights, dtype), greatest), -1);
        sizes shape = sizes_of(t);
        shape.at[shape.rank - 1] = count;
        lz_tensor shares = lz_rand_like(lz_new_empty(t, INTS_OF(shape), dtype), LZ_INFER, LZ_CONTIGUOUS_FORMAT);
        chosen = lz_searchsorted(trimmed(totals, -1, 0, 1), lz_mul(shares, lz_narrow(totals, -1, -1, 1)), false, true,
                                 LZ_NONE);
    } else {
        chosen = lz_topk(lz_div(lz_div(weights, greatest), waiting_times(weights)), count, -1, true).indices;
    }
    return provided(chosen, is_valid, REQUIRE_WEIGHTS);
}

lz_tensor lz_multinomial(lz_tensor t, int64_t num_samples, bool replacement) {
    return COMPOSED("multinomial", INPUTS(1, t), categories(t, num_samples, replacement));
}

/* ---- Continuous distributions ---- */

static lz_tensor normal_around(lz_tensor mean, lz_tensor std) {
    lz_tensor model = lz_add(mean, std);
    if (!has_kind(model, ON_INEXACT) || !has_kind(std, ON_ORDERED)) return refusal(mean);
    number known;
    if (tensor_known_number(op_argument(std), &known) &&
        !isgreaterequal(number_for(known, lz_dtype_of(std), LZ_FLOAT64).real, 0))
        return REFUSED(std, "std must not be negative");
    std = provided(std, lz_ge(std, integer_for(std, 0)), REQUIRE_DEVIATION);
    return lz_detach(in_dtype_of(lz_add(lz_mul(draw_like(lz_randn_like, model), std), mean), model));
}

lz_tensor lz_normal(lz_tensor mean, lz_tensor std) {
    return COMPOSED("normal", INPUTS(2, mean, std), normal_around(mean, std));
}

/* The body of an op that fills `t` with `values`, if its dtype is of these kinds and its parameters are valid. */
#define FILLED(name, t, kinds, is_valid, requirement, values) \
    USE_DEFAULT_FLOAT_STATE; \
    return COMPOSED(name, INPUTS(1, t), \
                    lz_copy_(t, !has_kind(t, kinds) ? refusal(t) \
                                : !(is_valid)       ? REFUSED(t, requirement) \
                                                    : (values)))

lz_tensor lz_normal_(lz_tensor t, double mean, double std) {
    FILLED("normal_", t, ON_INEXACT, std >= 0, "std must not be negative",
           scaled_and_shifted(draw_like(lz_randn_like, t), std, mean));
}

lz_tensor lz_log_normal_(lz_tensor t, double mean, double std) {
    FILLED("log_normal_", t, ON_FLOAT, std > 0, "std must be positive",
           lz_exp(scaled_and_shifted(draw_like(lz_randn_like, t), std, mean)));
}

/* Rounding may reach the upper end, which then stands for the lower. */
static lz_tensor uniform_between(lz_tensor t, double from, double to) {
    if (kind_of(lz_dtype_of(t)) == KIND_COMPLEX)
        return lz_complex(uniform_between(lz_real(t), from, to), uniform_between(lz_imag(t), from, to));
    lz_tensor values = in_dtype_of(scaled_and_shifted(draw_like(lz_rand_like, t), to - from, from), t);
    return lz_where(lz_ge(values, real_for(t, to)), real_for(t, from), values);
}

lz_tensor lz_uniform_(lz_tensor t, double from, double to) {
    FILLED("uniform_", t, ON_INEXACT, from <= to && isfinite(to - from),
           "the range must be finite, and must not end before it starts", uniform_between(t, from, to));
}

lz_tensor lz_exponential_(lz_tensor t, double lambd) {
    FILLED("exponential_", t, ON_FLOAT, lambd > 0, "lambd must be positive",
           lz_div(waiting_times(t), real_for(t, lambd)));
}

lz_tensor lz_cauchy_(lz_tensor t, double median, double sigma) {
    FILLED("cauchy_", t, ON_FLOAT, sigma > 0, "sigma must be positive",
           scaled_and_shifted(lz_tan(scaled_and_shifted(draw_like(lz_rand_like, t), M_PI, -M_PI / 2)), sigma, median));
}

lz_tensor lz_geometric_(lz_tensor t, double p) {
    FILLED("geometric_", t, ON_REAL, p > 0 && p < 1, "p must be between 0 and 1",
           lz_ceil(lz_mul_scalar(waiting_times(t), -1 / log1p(-p))));
}
