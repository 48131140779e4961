/* The common float32 functions, as instructions. tests/unit/functions.c holds their error bounds. */
#include <math.h>

#include "kernels/loop/coefficients.h"
#include "kernels/loop/float_bits.h"
#include "kernels/loop/terms.h"

/* Adding this rounds a small float to an integer, which is then in the sum's low bits. */
#define ROUNDER 0x1.8p23

#define LN2_HIGH 0x1.62e42ep-1
#define LN2_LOW (M_LN2 - LN2_HIGH)

enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127 };

static term scale_and_add(term x, double factor, term y) {
    return multiply_add(x, float_like(x, factor), y);
}

static term horner(term x, const float *coefficients, int count) {
    term sum = float_like(x, coefficients[count - 1]);
    for (int i = count - 2; i >= 0; i--) sum = multiply_add(sum, x, float_like(x, coefficients[i]));
    return sum;
}
#define POLYNOMIAL(x, coefficients) horner(x, coefficients, COUNT_OF(coefficients))

static term unless(term is_rare, math_function f, term x, term usual) {
    return make_term(x.builder, NEST_CALL_IF, type_of(x), f, is_rare, x, usual);
}

/* e^x = scale^steps * e^rest, where the scale is a power of two and |rest| <= steps * ln(2) / 2. */
typedef struct split_exponent {
    term scale, rest;
} split_exponent;

static split_exponent split(term x, int steps) {
    term biased = scale_and_add(x, M_LOG2E / steps, float_like(x, ROUNDER + EXPONENT_BIAS));
    term n = with_float(NEST_SUB, biased, ROUNDER + EXPONENT_BIAS);
    return (split_exponent){bitcast(with_integer(NEST_SHIFT_LEFT, bitcast(biased), FRACTION_BITS)),
                            scale_and_add(n, -steps * LN2_LOW, scale_and_add(n, -steps * LN2_HIGH, x))};
}

/* Scaling twice reaches subnormals and infinity with no special case. At the lower bound the scale is
 * exactly zero, so a masked score costs no slow underflow. */
static term exponential(term x) {
    split_exponent s = split(at_most(at_least(x, -176), 90), 2);
    return times(multiply_add(times(s.rest, s.scale), POLYNOMIAL(s.rest, EXP_FIT), s.scale), s.scale);
}

static term exponential_minus_one(term x) {
    split_exponent s = split(at_least(x, -20), 1);
    term small = multiply_add(times(s.rest, s.rest), POLYNOMIAL(s.rest, EXPM1_FIT), s.rest);
    term result = multiply_add(s.scale, small, with_float(NEST_SUB, s.scale, 1));
    return unless(is_less(float_like(x, 88), x), MATH_EXPM1, x, choose(with_float(NEST_EQ, x, 0), x, result));
}

/* What to add to the bits of x to bring it between the roots of one half and of two. */
static term exponent_shift(term x) {
    term distance = minus(integer_term(x.builder, LANE_I32, bits_of_f32((float)M_SQRT2)), bitcast(x));
    return with_integer(NEST_AND, distance, -(1 << FRACTION_BITS));
}

static term shifted_logarithm(term f, term shift) {
    term near_one = multiply_add(times(f, f), POLYNOMIAL(f, LOG_FIT), f);
    return scale_and_add(convert(shift, LANE_F32), -M_LN2 / (1 << FRACTION_BITS), near_one);
}

/* Whether x is outside [FLT_MIN, 2^limit). One signed comparison does it, by wrapping. */
static term is_unusual(term x, int limit) {
    int32_t to_overflow = (EXPONENT_BIAS + 2 - limit) << FRACTION_BITS;
    return with_integer(NEST_LT, with_integer(NEST_ADD, bitcast(x), to_overflow), to_overflow + (1 << FRACTION_BITS));
}

static term logarithm(term x) {
    term shift = exponent_shift(x), f = with_float(NEST_SUB, bitcast(plus(bitcast(x), shift)), 1);
    return unless(is_unusual(x, 128), MATH_LOG, x, shifted_logarithm(f, shift));
}

static term logarithm_of_one_plus(term x) {
    term sum = with_float(NEST_ADD, x, 1), shift = exponent_shift(sum);
    term scale = bitcast(with_integer(NEST_ADD, shift, bits_of_f32(1)));
    term f = minus(times(x, scale), minus(float_like(x, 1), scale));
    return unless(is_unusual(sum, 126), MATH_LOG1P, x, shifted_logarithm(f, shift));
}

/* x + x^3 * tail, where `square` is x^2. Adding zero to the product keeps the sign of a zero x. */
static term odd_series(term x, term square, term tail) {
    return multiply_add(x, multiply_add(square, tail, zero_like(x)), x);
}

/* x - n * unit * pi. The parts of pi are all positive, which keeps -0. */
static term less_turns(term x, term n, double unit) {
    static const double pi_parts[] = {0x1.921fb4p1, 0x1.4442dp-23, 0x1.84698ap-47};
    for (int i = 0; i < COUNT_OF(pi_parts); i++) x = scale_and_add(n, -unit * pi_parts[i], x);
    return x;
}

static term is_large_angle(term x) {
    return is_less(float_like(x, 0x1p15), magnitude(x));
}

/* The lowest bit of a rounded sum, as a sign bit. */
static term parity(term rounded) {
    return with_integer(NEST_SHIFT_LEFT, bitcast(rounded), 31);
}

/* Both reduce to a sine on [-pi/2, pi/2]. */
static term sine_or_cosine(math_function f, term x) {
    term rounder = float_like(x, ROUNDER), half = float_like(x, 0.5);
    term turns = f == MATH_SIN ? scale_and_add(x, M_1_PI, rounder) : plus(scale_and_add(x, M_1_PI, half), rounder);
    term n = f == MATH_SIN ? minus(turns, rounder) : minus(minus(turns, rounder), half);
    term r = less_turns(x, n, 1), square = times(r, r), sine = odd_series(r, square, POLYNOMIAL(square, SIN_FIT));
    return unless(is_large_angle(x), f, x, bitcast(exclusive(bitcast(sine), parity(turns))));
}

static term tangent(term x) {
    term quarters = scale_and_add(x, M_2_PI, float_like(x, ROUNDER));
    term r = less_turns(x, with_float(NEST_SUB, quarters, ROUNDER), 0.5), square = times(r, r);
    term near_zero = odd_series(r, square, POLYNOMIAL(square, TAN_FIT));
    term is_odd = with_integer(NEST_LT, parity(quarters), 0);
    return unless(is_large_angle(x), MATH_TAN, x, choose(is_odd, over(float_like(x, -1), near_zero), near_zero));
}

/* Beyond one half, acos |x| = 2 asin sqrt((1 - |x|) / 2). Either way the smaller argument is the one to use. */
static term arcsine_or_arccosine(math_function f, term x) {
    term a = magnitude(x), half_gap = scale_and_add(a, -0.5, float_like(x, 0.5));
    term r = min_of(a, unary(NEST_SQRT, half_gap)), square = min_of(times(a, a), half_gap);
    term angle = multiply_add(times(r, square), POLYNOMIAL(square, ASIN_FIT), r);
    term is_near_zero = with_float(NEST_LT, a, 0.5), right_angle = float_like(x, M_PI_2);
    if (f == MATH_ASIN) return times_sign(choose(is_near_zero, angle, scale_and_add(angle, -2, right_angle)), x);
    term signed_angle = times_sign(angle, x), end = minus(right_angle, times_sign(right_angle, x));
    return choose(is_near_zero, minus(right_angle, signed_angle), scale_and_add(signed_angle, 2, end));
}

static term arctangent(term x) {
    term a = magnitude(x), r = over(at_most(a, 1), at_least(a, 1)), square = times(r, r);
    term angle = multiply_add(times(r, square), POLYNOMIAL(square, ATAN_FIT), r);
    return times_sign(choose(with_float(NEST_LT, a, 1), angle, minus(float_like(x, M_PI_2), angle)), x);
}

/* Any whole quotient that leaves less than the divisor leaves it exactly, so one test covers every hard case. */
term float_remainder(term x, term y) {
    term a = magnitude(x), b = magnitude(y), r = multiply_add(unary(NEST_TRUNC, over(a, b)), negated(b), a);
    term is_exact = is_less(magnitude(r), b), result = times_sign(choose(with_float(NEST_LT, r, 0), plus(r, b), r), x);
    return unless(inverted(is_exact), MATH_FMOD, x, choose(is_exact, result, y));
}

/* Halving the exponent gives a guess within 3.5%, and one fourth-order step finishes. Zeros, subnormals,
 * negative numbers and infinity all make a bad guess, which shows as a large `curve`. */
static term reciprocal_root(term x) {
    term halved = with_integer(NEST_SHIFT_RIGHT_UNSIGNED, bitcast(x), 1);
    term guess = bitcast(minus(integer_like(halved, 0x5f375a86), halved));
    term error = multiply_add(times(x, guess), guess, float_like(x, -1));
    term curve = horner(error, RSQRT_FIT + 1, COUNT_OF(RSQRT_FIT) - 1);
    term result = multiply_add(times(guess, error), multiply_add(curve, error, float_like(x, RSQRT_FIT[0])), guess);
    return unless(is_less(float_like(x, 0.3985), curve), MATH_RSQRT, x, result);
}

/* An odd function that tends to 1, as w - w^2 / 4 for a rational w of a = |x|. That form cannot pass 1,
 * and it damps the rounding errors of w as it gets there, so one short fit serves the whole range. */
static term saturating(term x, term a, term above, term below) {
    term w = over(multiply_add(times(a, a), above, a), below);
    return times_sign(multiply_add(with_float(NEST_MUL, w, -0.25), w, w), x);
}

static term error_function(term x) {
    term a = at_most(magnitude(x), 3.92);
    return saturating(x, a, POLYNOMIAL(a, ERF_ABOVE_FIT), POLYNOMIAL(a, ERF_BELOW_FIT));
}

static term hyperbolic_tangent(term x) {
    term a = at_most(magnitude(x), 9.02);
    return saturating(x, a, POLYNOMIAL(a, TANH_ABOVE_FIT), POLYNOMIAL(a, TANH_BELOW_FIT));
}

term real_function(math_function f, term x) {
    if (type_of(x) == LANE_F64)
        return f == MATH_RSQRT ? over(float_like(x, 1), unary(NEST_SQRT, x)) : call(f, x, NO_TERM);
    switch (f) {
    case MATH_EXP: return exponential(x);
    case MATH_EXPM1: return exponential_minus_one(x);
    case MATH_LOG: return logarithm(x);
    case MATH_LOG1P: return logarithm_of_one_plus(x);
    case MATH_SIN:
    case MATH_COS: return sine_or_cosine(f, x);
    case MATH_TAN: return tangent(x);
    case MATH_ASIN:
    case MATH_ACOS: return arcsine_or_arccosine(f, x);
    case MATH_ATAN: return arctangent(x);
    case MATH_RSQRT: return reciprocal_root(x);
    case MATH_ERF: return error_function(x);
    case MATH_TANH: return hyperbolic_tangent(x);
    default: return call(f, x, NO_TERM);
    }
}
