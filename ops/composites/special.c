/* The error, gamma and Bessel functions, as polynomials that fuse with their neighbours. */
#include "ops/composites/coefficients.h"
#include "ops/composites/compose.h"
#include "ops/composites/elementary.h"
#include "support/float_state.h"

enum {
    ASYMPTOTIC_FROM = 10, /* where the gamma functions' series take over */
    MAX_POLYGAMMA = 100,  /* whose factorial float64 still holds with room to spare */
};

/* B2, B4, ... */
static const double BERNOULLI[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

static bool is_double(const node *x) {
    return x && x->dtype == LZ_FLOAT64;
}

static node *horner(builder *b, node *x, const double *coefficients, int count) {
    node *sum = ir_constant_like(b, x, coefficients[count - 1]);
    for (int i = count - 2; i >= 0; i--) sum = shifted(b, product(b, sum, x), coefficients[i]);
    return sum;
}

static node *fitted(builder *b, node *x, const fit *pair) {
    const fit *f = &pair[is_double(x)];
    return horner(b, times(b, shifted(b, x, -f->middle), 1 / f->radius), f->coefficients, f->count);
}

static node *logarithm(builder *b, node *x) {
    return ir_unary(b, OP_LOG, x);
}

/* ---- The error function's relatives ---- */

/* exp(factor * x^2), for a power of two as `factor`. The square of the short head is exact, where the whole square's
 * rounding would be magnified. */
static node *gaussian(builder *b, node *x, double factor) {
    node *size = with_constant(b, OP_MIN, magnitude(b, x), 40);
    node *head = times(b, ir_unary(b, OP_ROUND, times(b, size, 64)), 1.0 / 64);
    node *rest = product(b, minus(b, size, head), plus(b, size, head));
    node *correction = ir_unary(b, OP_EXP, times(b, rest, factor));
    return product(b, ir_unary(b, OP_EXP, times(b, product(b, head, head), factor)), correction);
}

/* erfcx of `size`, which is not negative. */
static node *scaled_tail(builder *b, node *size) {
    node *place = taken_from(b, 1, times(b, reciprocal(b, shifted(b, size, 3)), 6));
    return ratio(b, times(b, fitted(b, place, ERFCX), 0.5), shifted(b, size, 0.5));
}

static node *bell(builder *b, node *x, double factor, double height) {
    return times(b, ir_unary(b, OP_EXP, times(b, product(b, x, x), factor)), height);
}

static node *erfc_of(builder *b, node *x) {
    node *tail = product(b, gaussian(b, x, -1), scaled_tail(b, magnitude(b, x)));
    return WITH_SLOPE(b, ir_where(b, is_under(b, x, 0), taken_from(b, 2, tail), tail), x, bell(b, x, -1, -M_2_SQRTPI));
}

static node *erfcx_of(builder *b, node *x) {
    node *tail = scaled_tail(b, magnitude(b, x));
    node *value = ir_where(b, is_under(b, x, 0), minus(b, times(b, gaussian(b, x, 1), 2), tail), tail);
    return WITH_SLOPE(b, value, x, shifted(b, times(b, product(b, x, value), 2), -M_2_SQRTPI));
}

/* The normal distribution's mass beyond |x|, without the factor exp(-x^2 / 2). */
static node *scaled_normal_tail(builder *b, node *x) {
    return times(b, scaled_tail(b, times(b, magnitude(b, x), M_SQRT1_2)), 0.5);
}

static const double NORMAL_HEIGHT = 0.5 * M_2_SQRTPI * M_SQRT1_2;

static node *ndtr_of(builder *b, node *x) {
    node *tail = product(b, gaussian(b, x, -0.5), scaled_normal_tail(b, x));
    return WITH_SLOPE(b, ir_where(b, is_under(b, x, 0), tail, taken_from(b, 1, tail)), x,
                      bell(b, x, -0.5, NORMAL_HEIGHT));
}

static node *log_ndtr_of(builder *b, node *x) {
    node *is_low = is_under(b, x, 0), *scaled = scaled_normal_tail(b, x), *exponent = times(b, product(b, x, x), -0.5);
    node *tail = product(b, gaussian(b, x, -0.5), scaled);
    node *value =
        ir_where(b, is_low, plus(b, logarithm(b, scaled), exponent), ir_unary(b, OP_LOG1P, negative(b, tail)));
    if (!is_differentiated(b, x)) return value;
    node *is_far = is_under(b, x, -1), *near = replaced(b, x, is_far, 0);
    node *slope = ir_where(b, is_far, reciprocal(b, scaled), ratio(b, bell(b, near, -0.5, 1), ndtr_of(b, near)));
    return with_slope(b, value, x, times(b, slope, NORMAL_HEIGHT));
}

/* erfinv(x), given also 1 - |x|, which the caller can find without cancellation. */
static node *inverse_error(builder *b, node *x, node *gap) {
    node *w = negative(b, logarithm(b, gap));
    node *tail = product(b, ir_unary(b, OP_SQRT, w), fitted(b, logarithm(b, w), ERFINV_TAIL));
    tail = replaced(b, tail, is_at(b, gap, 0), INFINITY);
    node *v = negative(b, logarithm(b, product(b, gap, taken_from(b, 2, gap))));
    return ir_where(b, is_under(b, v, 5), product(b, x, fitted(b, v, ERFINV_MIDDLE)), with_sign(b, tail, x));
}

/* `value`, whose slope is height * exp(factor * value^2), to as many orders as the open transforms can ask for. */
static node *with_inverse_slope(builder *b, node *value, node *x, double factor, double height) {
    node *stated = value;
    for (int order = is_differentiated(b, x) ? recorder_of(builder_context(b))->level_count : 0; order > 0; order--)
        stated = with_slope(b, value, x, bell(b, stated, factor, height));
    return stated;
}

static node *erfinv_of(builder *b, node *x) {
    node *value = inverse_error(b, x, taken_from(b, 1, magnitude(b, x)));
    return with_inverse_slope(b, value, x, 1, 1 / M_2_SQRTPI);
}

static node *ndtri_of(builder *b, node *p) {
    node *gap = times(b, ir_binary(b, OP_MIN, p, taken_from(b, 1, p)), 2);
    node *value = inverse_error(b, shifted(b, times(b, p, 2), -1), gap);
    return with_inverse_slope(b, times(b, value, M_SQRT2), p, 0.5, 1 / NORMAL_HEIGHT);
}

UNARY(erfc, ON_ORDERED, true, .formula = erfc_of)
UNARY(erfinv, ON_ORDERED, true, .formula = erfinv_of)
UNARY(special_erfcx, ON_ORDERED, true, .formula = erfcx_of)
UNARY(special_ndtr, ON_ORDERED, true, .formula = ndtr_of)
UNARY(special_log_ndtr, ON_ORDERED, true, .formula = log_ndtr_of)
UNARY(special_ndtri, ON_ORDERED, true, .formula = ndtri_of)

/* ---- The gamma function's relatives ---- */

/* pi * x, less a multiple of pi that is taken off exactly. */
static node *reduced_angle(builder *b, node *x) {
    return times(b, minus(b, x, ir_unary(b, OP_ROUND, x)), M_PI);
}

/* Its cosine, as a sine, so that it is exactly 0 at halves. */
static node *reduced_cosine(builder *b, node *x) {
    node *distance = magnitude(b, minus(b, x, ir_unary(b, OP_ROUND, x)));
    return ir_unary(b, OP_SIN, times(b, taken_from(b, 0.5, distance), M_PI));
}

/* The sum of B(2k) * weights[k - 1] / y^(2k - 2), given 1 / y. */
static node *bernoulli_series(builder *b, node *inverse, const double *weights, int count) {
    double coefficients[COUNT_OF(BERNOULLI)];
    for (int k = 0; k < count; k++) coefficients[k] = BERNOULLI[k] * weights[k];
    return horner(b, product(b, inverse, inverse), coefficients, count);
}

static int series_terms(const node *x) {
    return is_double(x) ? COUNT_OF(BERNOULLI) : 3;
}

/* The zeros at 1 and 2 are factors, so the result is accurate near them. Below 1, it steps up; below 0, it reflects. */
static node *lgamma_value(builder *b, node *x) {
    static const double weights[] = {1 / 2.0, 1 / 12.0, 1 / 30.0, 1 / 56.0, 1 / 90.0, 1 / 132.0, 1 / 182.0, 1 / 240.0};
    node *size = magnitude(b, x), *is_small = is_under(b, size, 1), *is_negative = is_under(b, x, 0);
    node *y = ir_where(b, is_small, shifted(b, size, 1), size), *log_y = logarithm(b, y), *inverse = reciprocal(b, y);
    node *zeros = product(b, shifted(b, size, -1), ir_where(b, is_small, size, shifted(b, size, -2)));
    node *series = product(b, inverse, bernoulli_series(b, inverse, weights, series_terms(x)));
    node *stirling =
        plus(b, product(b, shifted(b, y, -0.5), shifted(b, log_y, -1)), shifted(b, series, 0.5 * log(2 * M_PI) - 0.5));
    node *of_y = ir_where(b, is_under(b, y, ASYMPTOTIC_FROM), product(b, zeros, fitted(b, log_y, LGAMMA)), stirling);
    node *sine = times(b, magnitude(b, ir_unary(b, OP_SIN, reduced_angle(b, x))), M_1_PI);
    node *divisor = ir_where(b, is_negative, product(b, sine, replaced(b, size, is_small, 1)),
                             ir_where(b, is_small, size, ir_constant_like(b, x, 1)));
    node *value = minus(b, ir_where(b, is_negative, negative(b, of_y), of_y), logarithm(b, divisor));
    return replaced(b, value, either(b, is_at(b, size, INFINITY), is_at(b, divisor, 0)), INFINITY);
}

static node *digamma_value(builder *b, node *x) {
    static const double weights[] = {1 / 2.0, 1 / 4.0, 1 / 6.0, 1 / 8.0, 1 / 10.0, 1 / 12.0, 1 / 14.0, 1 / 16.0};
    node *is_negative = is_under(b, x, 0), *is_small = is_under(b, x, 1);
    node *y = ir_where(b, is_small, shifted(b, magnitude(b, x), 1), x), *log_y = logarithm(b, y);
    node *inverse = reciprocal(b, y), *near = product(b, shifted(b, y, -DIGAMMA_ROOT), fitted(b, log_y, DIGAMMA));
    node *series = shifted(b, product(b, inverse, bernoulli_series(b, inverse, weights, series_terms(x))), 0.5);
    node *of_y = ir_where(b, is_under(b, y, ASYMPTOTIC_FROM), product(b, near, inverse),
                          minus(b, log_y, product(b, series, inverse)));
    node *angle = reduced_angle(b, x);
    node *pole = ratio(b, ir_where(b, is_negative, times(b, reduced_cosine(b, x), M_PI), ir_constant_like(b, x, 1)),
                       ir_where(b, is_negative, ir_unary(b, OP_SIN, angle), x));
    node *value = ir_where(b, is_small, minus(b, of_y, pole), of_y);
    return replaced(b, value, both(b, is_negative, is_at(b, angle, 0)), NAN);
}

static node *integer_power(builder *b, node *x, int exponent) {
    if (exponent == 1) return x;
    node *half = integer_power(b, x, exponent / 2), *square = product(b, half, half);
    return exponent % 2 ? product(b, square, x) : square;
}

/* The sum of (x + k)^-s over k >= 0, for x > 0: some terms, and Euler and Maclaurin's formula for the rest. */
static node *hurwitz_zeta(builder *b, int s, node *x) {
    int direct = (is_double(x) ? ASYMPTOTIC_FROM : ASYMPTOTIC_FROM / 2) + s;
    double weights[COUNT_OF(BERNOULLI)] = {s / 2.0};
    for (int k = 1; k < COUNT_OF(weights); k++)
        weights[k] = weights[k - 1] * (s + 2 * k - 1) * (s + 2 * k) / ((2 * k + 1) * (2 * k + 2));
    node *inverse = reciprocal(b, shifted(b, x, direct));
    node *series = shifted(b, product(b, inverse, bernoulli_series(b, inverse, weights, COUNT_OF(weights))), 0.5);
    node *sum = product(b, integer_power(b, inverse, s - 1), shifted(b, product(b, series, inverse), 1.0 / (s - 1)));
    for (int k = direct - 1; k >= 0; k--) sum = plus(b, sum, integer_power(b, reciprocal(b, shifted(b, x, k)), s));
    return sum;
}

/* The same for an exponent that varies. */
static node *zeta_of_positive(builder *b, node *s, node *q) {
    int direct = is_double(q) ? ASYMPTOTIC_FROM : ASYMPTOTIC_FROM / 2;
    node *start = shifted(b, q, direct), *inverse = reciprocal(b, start), *exponent = negative(b, s);
    node *term = product(b, ir_binary(b, OP_POW, start, exponent), inverse), *square = product(b, inverse, inverse);
    node *sum = plus(b, ratio(b, ir_binary(b, OP_POW, start, taken_from(b, 1, s)), shifted(b, s, -1)),
                     times(b, product(b, term, start), 0.5));
    term = times(b, product(b, term, s), 0.5);
    for (int k = 1; k <= (is_double(q) ? COUNT_OF(BERNOULLI) : 5); k++) {
        sum = plus(b, sum, times(b, term, BERNOULLI[k - 1]));
        term = product(b, product(b, term, shifted(b, s, 2 * k - 1)), shifted(b, s, 2 * k));
        term = product(b, term, times(b, square, 1.0 / ((2 * k + 1) * (2 * k + 2))));
    }
    for (int k = direct - 1; k >= 0; k--) sum = plus(b, sum, ir_binary(b, OP_POW, shifted(b, q, k), exponent));
    return sum;
}

/* The terms below 0 mirror a stretch of another series. Only whole exponents have them. */
static node *zeta_of(builder *b, node *s, node *q) {
    node *is_positive = is_over(b, q, 0), *fraction = minus(b, q, ir_unary(b, OP_FLOOR, q));
    node *mirrored = minus(b, zeta_of_positive(b, s, replaced(b, taken_from(b, 1, fraction), is_positive, 1)),
                           zeta_of_positive(b, s, replaced(b, taken_from(b, 1, q), is_positive, 1)));
    node *parity = with_constant(b, OP_REM, s, 2);
    mirrored = replaced(b, ir_where(b, is_at(b, parity, 1), negative(b, mirrored), mirrored),
                        differs(b, s, ir_unary(b, OP_FLOOR, s)), NAN);
    node *value =
        plus(b, zeta_of_positive(b, s, ir_where(b, is_positive, q, fraction)), replaced(b, mirrored, is_positive, 0));
    /* Where the terms on both sides of 0 overflow, the nearer one wins. */
    node *overflows = both(b, both(b, is_nan(b, value), is_under(b, q, 0)), equals(b, s, ir_unary(b, OP_FLOOR, s)));
    node *is_negative = both(b, is_at(b, parity, 1), is_over(b, fraction, 0.5));
    value = replaced(b, replaced(b, value, overflows, INFINITY), both(b, overflows, is_negative), -INFINITY);
    node *is_pole = both(b, ir_unary(b, OP_NOT, is_positive), equals(b, q, ir_unary(b, OP_FLOOR, q)));
    return replaced(b, replaced(b, value, either(b, is_pole, is_at(b, s, 1)), INFINITY), is_under(b, s, 1), NAN);
}

lz_tensor lz_special_zeta(lz_tensor t, lz_tensor other) {
    static const binary_rule rule = {"special.zeta", ON_FLOAT, GIVES_FLOAT | WIDENS, .formula = zeta_of};
    return binary_op(t, other, &rule);
}

/* The derivative of this order of pi * cot(pi * x), which is a polynomial in that cotangent. */
static node *cotangent_derivative(builder *b, int order, node *x) {
    double terms[MAX_POLYGAMMA + MAX_LEVELS + 3] = {0, M_PI};
    for (int n = 1; n <= order; n++) {
        double lower = 0;
        for (int k = 0; k <= n + 1; k++) {
            double own = terms[k];
            terms[k] = -M_PI * ((k + 1) * terms[k + 1] + (k - 1) * lower);
            lower = own;
        }
    }
    node *angle = reduced_angle(b, x), *cotangent = ratio(b, reduced_cosine(b, x), ir_unary(b, OP_SIN, angle));
    return horner(b, cotangent, terms, order + 2);
}

/* Order -1 is lgamma. */
static node *polygamma_value(builder *b, int order, node *x) {
    if (order <= 0) return (order ? lgamma_value : digamma_value)(b, x);
    node *is_negative = is_under(b, x, 0), *y = ir_where(b, is_negative, taken_from(b, 1, x), magnitude(b, x));
    node *size = times(b, hurwitz_zeta(b, order + 1, y), tgamma(order + 1));
    return ir_where(b, is_negative, minus(b, negative(b, size), cotangent_derivative(b, order, x)),
                    order % 2 ? size : negative(b, size));
}

static node *polygamma_of(builder *b, int order, node *x) {
    USE_DEFAULT_FLOAT_STATE;
    int derivatives = is_differentiated(b, x) ? recorder_of(builder_context(b))->level_count : 0;
    node *value = polygamma_value(b, order + derivatives, x);
    while (derivatives--) value = with_slope(b, polygamma_value(b, order + derivatives, x), x, value);
    return value;
}

static node *lgamma_of(builder *b, node *x) {
    return polygamma_of(b, -1, x);
}

static node *digamma_of(builder *b, node *x) {
    return polygamma_of(b, 0, x);
}

UNARY(lgamma, ON_ORDERED, true, .formula = lgamma_of)
UNARY(digamma, ON_ORDERED, true, .formula = digamma_of)

lz_tensor lz_polygamma(int64_t n, lz_tensor t) {
    const tensor *x = op_argument(t);
    builder *b = x ? builder_of(x) : NULL;
    if (!b || !check_kinds(b, x->dtype, ON_ORDERED) ||
        !((n >= 0 && n <= MAX_POLYGAMMA) ||
          BAD_ARGUMENT(b, "n must be from 0 to %d, but is %" PRId64, MAX_POLYGAMMA, n)))
        return op_failed(t.context, "polygamma");
    lz_dtype dtype = inexact_dtype(t);
    node *argument = tensor_read(x);
    /* The factorial and the powers leave float32's range long before their product does. */
    argument = ir_cast(b, argument, n > 4 ? precise_dtype(t.context, argument, LZ_FLOAT64) : widened(dtype));
    return pointwise_result("polygamma", ir_cast(b, polygamma_of(b, (int)n, argument), dtype), &x, 1, false);
}

static lz_tensor multivariate_lgamma(lz_tensor t, int64_t p) {
    USE_DEFAULT_FLOAT_STATE;
    if (!has_kind(t, ON_REAL)) return refusal(t);
    if (p < 1) return REFUSED(t, "p must be at least 1, but is %" PRId64, p);
    lz_tensor x = in_working_dtype(t), halves = lz_mul_scalar(in_dtype_of(counting(t, extent_of(bounded(p))), x), 0.5);
    lz_tensor sum = lz_sum(lz_lgamma(lz_sub(lz_unsqueeze(x, -1), halves)), LZ_INTS(-1), false);
    return lz_to(lz_add_scalar(sum, (double)p * (double)(p - 1) / 4 * log(M_PI)), inexact_dtype(t));
}

lz_tensor lz_mvlgamma(lz_tensor t, int64_t p) {
    return COMPOSED("mvlgamma", INPUTS(1, t), multivariate_lgamma(t, p));
}

/* ---- Modified Bessel functions of the first kind ---- */

/* exp(-size) I(size), of order 0 or 1. For order 1 and `is_over_size`, that divided by `size`. */
static node *scaled_bessel(builder *b, int order, node *size, bool is_over_size) {
    node *place = times(b, reciprocal(b, shifted(b, size, 4)), 4),
         *near = fitted(b, place, order ? I1E_NEAR : I0E_NEAR);
    node *far =
        ratio(b, fitted(b, place, order ? I1E_FAR : I0E_FAR), ir_unary(b, OP_SQRT, with_constant(b, OP_MAX, size, 1)));
    if (order) near = product(b, near, is_over_size ? place : product(b, place, size));
    return ir_where(b, is_under(b, size, 12), near,
                    is_over_size ? ratio(b, far, with_constant(b, OP_MAX, size, 1)) : far);
}

static node *unscaled(builder *b, node *scaled, node *x) {
    node *root = ir_unary(b, OP_EXP, times(b, magnitude(b, x), 0.5));
    return product(b, product(b, scaled, root), root);
}

static node *i1e_of(builder *b, node *x) {
    node *size = magnitude(b, x), *of_size = scaled_bessel(b, 1, size, false);
    return WITH_SLOPE(b, with_sign(b, of_size, x), x,
                      minus(b, minus(b, scaled_bessel(b, 0, size, false), of_size), scaled_bessel(b, 1, size, true)));
}

static node *i0e_of(builder *b, node *x) {
    node *value = scaled_bessel(b, 0, magnitude(b, x), false);
    return WITH_SLOPE(b, value, x, minus(b, i1e_of(b, x), product(b, signum(b, x), value)));
}

static node *i1_of(builder *b, node *x) {
    node *size = magnitude(b, x);
    return WITH_SLOPE(b, unscaled(b, with_sign(b, scaled_bessel(b, 1, size, false), x), x), x,
                      unscaled(b, minus(b, scaled_bessel(b, 0, size, false), scaled_bessel(b, 1, size, true)), x));
}

static node *i0_of(builder *b, node *x) {
    return WITH_SLOPE(b, unscaled(b, scaled_bessel(b, 0, magnitude(b, x), false), x), x, i1_of(b, x));
}

UNARY(i0, ON_ORDERED, true, .formula = i0_of)
UNARY(special_i0e, ON_ORDERED, true, .formula = i0e_of)
UNARY(special_i1, ON_ORDERED, true, .formula = i1_of)
UNARY(special_i1e, ON_ORDERED, true, .formula = i1e_of)
