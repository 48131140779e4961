/* The common float functions, as instructions. tests/unit/functions.c holds their error bounds. */
#include <math.h>

#include "kernels/loop/coefficients.h"
#include "kernels/loop/terms.h"

#define LOG10_OF_2 0x1.34413509f79ffp-2
#define LOG10_OF_2_TAIL (-0x1.9dc1da994fd21p-59)

/* What differs between float32 and float64. The parts of a constant add up to it, and are all positive. */
typedef struct format {
    int fraction_bits, bias;
    double rounder; /* adding it rounds a small number to an integer, which is then in the sum's low bits */
    double ln2_parts[2], pi_parts[3];
    double largest_angle;
} format;

static const format *format_of(term x) {
    static const format formats[] = {
        {23,
         127,
         0x1.8p23,
         {0x1.62e42ep-1, M_LN2 - 0x1.62e42ep-1},
         {0x1.921fb4p1, 0x1.4442dp-23, 0x1.84698ap-47},
         0x1p15},
        {52,
         1023,
         0x1.8p52,
         {M_LN2, 0x1.abc9e3b39803fp-56},
         {M_PI, 0x1.1a62633145c06p-53, 0x1.c1cd129024e09p-106},
         0x1p30},
    };
    return &formats[is_wide_lane(type_of(x))];
}

static bool is_wide(term x) {
    return type_of(x) == LANE_F64;
}

static term scale_and_add(term x, double factor, term y) {
    return multiply_add(x, float_like(x, factor), y);
}

static term horner(term x, const double *coefficients, int count) {
    term sum = float_like(x, coefficients[count - 1]);
    for (int i = count - 2; i >= 0; i--) sum = multiply_add(sum, x, float_like(x, coefficients[i]));
    return sum;
}
#define POLYNOMIAL(x, coefficients) horner(x, coefficients, COUNT_OF(coefficients))
#define EITHER_FIT(x, NAME) (is_wide(x) ? POLYNOMIAL(x, NAME##_WIDE_FIT) : POLYNOMIAL(x, NAME##_FIT))

static term unless(term is_rare, math_function f, term x, term usual) {
    return make_term(x.builder, NEST_CALL_IF, type_of(x), f, is_rare, x, usual);
}

/* e^x = scale^steps * e^rest, where the scale is a power of two and |rest| <= steps * ln(2) / 2. */
typedef struct split_exponent {
    term scale, rest;
} split_exponent;

/* From the format's rounder plus a biased exponent. */
static term power_of_two(term biased) {
    return bitcast(with_integer(NEST_SHIFT_LEFT, bitcast(biased), format_of(biased)->fraction_bits));
}

static split_exponent split(term x, int steps) {
    const format *f = format_of(x);
    term biased = scale_and_add(x, M_LOG2E / steps, float_like(x, f->rounder + f->bias));
    term n = with_float(NEST_SUB, biased, f->rounder + f->bias);
    return (split_exponent){power_of_two(biased),
                            scale_and_add(n, -steps * f->ln2_parts[1], scale_and_add(n, -steps * f->ln2_parts[0], x))};
}

/* Scaling twice reaches subnormals and infinity with no special case. At the lower bound the scale is
 * exactly zero, so a masked score costs no slow underflow. */
static term exponential(term x) {
    split_exponent s = split(at_most(at_least(x, is_wide(x) ? -1418 : -176), is_wide(x) ? 710 : 90), 2);
    return times(multiply_add(times(s.rest, s.scale), EITHER_FIT(s.rest, EXP), s.scale), s.scale);
}

/* e^x - 1, where e^x is a normal number. A zero may lose its sign. */
static term growth(term x) {
    split_exponent s = split(x, 1);
    term small = multiply_add(times(s.rest, s.rest), EITHER_FIT(s.rest, EXPM1), s.rest);
    return multiply_add(s.scale, small, with_float(NEST_SUB, s.scale, 1));
}

static term nears_overflow(term x) {
    return is_less(float_like(x, is_wide(x) ? 709 : 88), x);
}

/* The whole part of x goes into two scales, so an integer's power is exact down to the subnormals. */
static term binary_exponential(term x) {
    const format *f = format_of(x);
    x = at_most(at_least(x, 2 - 2 * f->bias), f->bias + 2);
    term half = scale_and_add(x, 0.5, float_like(x, f->rounder + f->bias));
    term whole = with_float(NEST_ADD, x, f->rounder + 2 * f->bias);
    term rest = with_float(NEST_MUL, minus(x, with_float(NEST_SUB, whole, f->rounder + 2 * f->bias)), M_LN2);
    term scale = power_of_two(half), other_scale = power_of_two(minus(whole, with_float(NEST_SUB, half, f->rounder)));
    return times(multiply_add(times(rest, scale), EITHER_FIT(rest, EXP), scale), other_scale);
}

static term exponential_minus_one(term x) {
    term result = growth(at_least(x, is_wide(x) ? -40 : -20));
    return unless(nears_overflow(x), MATH_EXPM1, x, choose(with_float(NEST_EQ, x, 0), x, result));
}

/* With t = e^|x| - 1 and u = 1 - e^-|x|, they are (t + u) / 2 and 1 + t u / 2, in which nothing cancels. */
static term hyperbolic_sine_or_cosine(math_function f, term x) {
    term a = magnitude(x), t = growth(a), u = over(t, with_float(NEST_ADD, t, 1));
    term result = f == MATH_SINH ? times_sign(with_float(NEST_MUL, plus(t, u), 0.5), x)
                                 : multiply_add(with_float(NEST_MUL, t, 0.5), u, float_like(x, 1));
    return unless(nears_overflow(a), f, x, result);
}

/* What to add to the bits of x to bring it between the roots of one half and of two. */
static term exponent_shift(term x) {
    term distance = minus(bitcast(float_like(x, M_SQRT2)), bitcast(x));
    return with_integer(NEST_AND, distance, -(INT64_C(1) << format_of(x)->fraction_bits));
}

/* A shift as a float: in binades for float64, and as it is for float32. */
static term shift_value(term f, term shift) {
    if (!is_wide(f)) return convert(shift, LANE_F32);
    /* Only AVX-512 converts 64-bit integers, so the 12 signed bits go into a float's fraction. */
    term zero = float_like(f, 0x1p52 + 0x800);
    return minus(bitcast(exclusive(with_integer(NEST_SHIFT_RIGHT_UNSIGNED, shift, 52), bitcast(zero))), zero);
}

/* In bases 2 and 10 the exponent's share is all but exact, so exact powers give integers. */
static term shifted_logarithm(math_function base, term f, term shift) {
    term near_one = multiply_add(times(f, f), EITHER_FIT(f, LOG), f), exponent = shift_value(f, shift);
    double unit = is_wide(f) ? -1 : -0x1p-23;
    if (base == MATH_LOG) return scale_and_add(exponent, M_LN2 * unit, near_one);
    if (base == MATH_LOG2) return scale_and_add(near_one, M_LOG2E, with_float(NEST_MUL, exponent, unit));
    double high = is_wide(f) ? LOG10_OF_2 : (float)LOG10_OF_2, low = LOG10_OF_2 - high + LOG10_OF_2_TAIL;
    term small = scale_and_add(near_one, M_LOG10E, with_float(NEST_MUL, exponent, low * unit));
    return scale_and_add(exponent, high * unit, small);
}

/* Whether x is anything but a positive normal number, or is in the top `margin` binades. One signed comparison does
 * it, by wrapping. */
static term is_unusual(term x, int margin) {
    int64_t binade = INT64_C(1) << format_of(x)->fraction_bits, to_overflow = (1 + margin) * binade;
    return with_integer(NEST_LT, with_integer(NEST_ADD, bitcast(x), to_overflow), to_overflow + binade);
}

static term logarithm(math_function base, term x) {
    term shift = exponent_shift(x), f = with_float(NEST_SUB, bitcast(plus(bitcast(x), shift)), 1);
    return unless(is_unusual(x, 0), base, x, shifted_logarithm(base, f, shift));
}

static term logarithm_of_one_plus(term x) {
    term sum = with_float(NEST_ADD, x, 1), shift = exponent_shift(sum);
    term scale = bitcast(plus(shift, bitcast(float_like(x, 1))));
    term f = minus(times(x, scale), minus(float_like(x, 1), scale));
    return unless(is_unusual(sum, 2), MATH_LOG1P, x, shifted_logarithm(MATH_LOG, f, shift));
}

/* x + x^3 * tail, where `square` is x^2. Adding zero to the product keeps the sign of a zero x. */
static term odd_series(term x, term square, term tail) {
    return multiply_add(x, multiply_add(square, tail, zero_like(x)), x);
}

/* x - n * unit * pi. The parts of pi are all positive, which keeps -0. */
static term less_turns(term x, term n, double unit) {
    const format *f = format_of(x);
    for (int i = 0; i < COUNT_OF(f->pi_parts); i++) x = scale_and_add(n, -unit * f->pi_parts[i], x);
    return x;
}

static term is_large_angle(term x) {
    return is_less(float_like(x, format_of(x)->largest_angle), magnitude(x));
}

/* The lowest bit of a rounded sum, as a sign bit. */
static term parity(term rounded) {
    return with_integer(NEST_SHIFT_LEFT, bitcast(rounded), is_wide(rounded) ? 63 : 31);
}

/* Both reduce to a sine on [-pi/2, pi/2]. */
static term sine_or_cosine(math_function f, term x) {
    term rounder = float_like(x, format_of(x)->rounder), half = float_like(x, 0.5);
    term turns = f == MATH_SIN ? scale_and_add(x, M_1_PI, rounder) : plus(scale_and_add(x, M_1_PI, half), rounder);
    term n = f == MATH_SIN ? minus(turns, rounder) : minus(minus(turns, rounder), half);
    term r = less_turns(x, n, 1), square = times(r, r), sine = odd_series(r, square, EITHER_FIT(square, SIN));
    if (is_wide(x)) sine = at_most(at_least(sine, -1), 1); /* the float32 fit peaks at exactly 1 */
    return unless(is_large_angle(x), f, x, bitcast(exclusive(bitcast(sine), parity(turns))));
}

static term tangent(term x) {
    term quarters = scale_and_add(x, M_2_PI, float_like(x, format_of(x)->rounder));
    term r = less_turns(x, with_float(NEST_SUB, quarters, format_of(x)->rounder), 0.5), square = times(r, r);
    term near_zero = odd_series(r, square, EITHER_FIT(square, TAN));
    term is_odd = with_integer(NEST_LT, parity(quarters), 0);
    return unless(is_large_angle(x), MATH_TAN, x, choose(is_odd, over(float_like(x, -1), near_zero), near_zero));
}

/* Beyond one half, acos |x| = 2 asin sqrt((1 - |x|) / 2). Either way the smaller argument is the one to use. */
static term arcsine_or_arccosine(math_function f, term x) {
    term a = magnitude(x), half_gap = scale_and_add(a, -0.5, float_like(x, 0.5));
    term r = min_of(a, unary(NEST_SQRT, half_gap)), square = min_of(times(a, a), half_gap);
    term angle = multiply_add(times(r, square), EITHER_FIT(square, ASIN), r);
    term is_near_zero = with_float(NEST_LT, a, 0.5), right_angle = float_like(x, M_PI_2);
    if (f == MATH_ASIN) return times_sign(choose(is_near_zero, angle, scale_and_add(angle, -2, right_angle)), x);
    term signed_angle = times_sign(angle, x), end = minus(right_angle, times_sign(right_angle, x));
    return choose(is_near_zero, minus(right_angle, signed_angle), scale_and_add(signed_angle, 2, end));
}

static term arctangent(term x) {
    term a = magnitude(x), r = over(at_most(a, 1), at_least(a, 1)), square = times(r, r);
    term angle = multiply_add(times(r, square), EITHER_FIT(square, ATAN), r);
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

/* erf a = 1 - e^-y, where y / a is smooth, and needs fewer digits the larger it is. */
static term wide_error_function(term x) {
    term a = at_most(magnitude(x), 6), y = multiply_add(a, POLYNOMIAL(a, ERF_WIDE_FIT), a);
    return times_sign(magnitude(growth(negated(y))), x);
}

static term wide_hyperbolic_tangent(term x) {
    term a = at_most(magnitude(x), 20), t = growth(plus(a, a));
    return times_sign(over(t, with_float(NEST_ADD, t, 2)), x);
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
    switch (f) {
    case MATH_EXP: return exponential(x);
    case MATH_EXPM1: return exponential_minus_one(x);
    case MATH_EXP2: return binary_exponential(x);
    case MATH_LOG:
    case MATH_LOG2:
    case MATH_LOG10: return logarithm(f, x);
    case MATH_LOG1P: return logarithm_of_one_plus(x);
    case MATH_SIN:
    case MATH_COS: return sine_or_cosine(f, x);
    case MATH_TAN: return tangent(x);
    case MATH_ASIN:
    case MATH_ACOS: return arcsine_or_arccosine(f, x);
    case MATH_ATAN: return arctangent(x);
    case MATH_SINH:
    case MATH_COSH: return hyperbolic_sine_or_cosine(f, x);
    case MATH_RSQRT: return is_wide(x) ? over(float_like(x, 1), unary(NEST_SQRT, x)) : reciprocal_root(x);
    case MATH_ERF: return is_wide(x) ? wide_error_function(x) : error_function(x);
    case MATH_TANH: return is_wide(x) ? wide_hyperbolic_tangent(x) : hyperbolic_tangent(x);
    default: return call(f, x, NO_TERM);
    }
}
