/* Complex arithmetic from real instructions. Intermediate values do not overflow where the result is
 * finite, and branch cuts follow the sign of zero. The inverse functions and tanh use Kahan's formulas. */
#include <math.h>

#include "kernels/loop/terms.h"

static term is_zero(term x) {
    return is_equal(x, zero_like(x));
}

static term half_of(term x) {
    return with_float(NEST_MUL, x, 0.5);
}

static term one_plus(term x) {
    return with_float(NEST_ADD, x, 1);
}

static term one_minus(term x) {
    return minus(float_like(x, 1), x);
}

static term norm(complex_term z) {
    return call(MATH_HYPOT, z.real, z.imag);
}

static term is_origin(complex_term z) {
    return both(is_zero(z.real), is_zero(z.imag));
}

static complex_term real_number(term like, double value) {
    return (complex_term){float_like(like, value), zero_like(like)};
}

static complex_term choose_complex(term condition, complex_term z, complex_term w) {
    return (complex_term){choose(condition, z.real, w.real), choose(condition, z.imag, w.imag)};
}

/* Swapping the parts turns sinh into sin, tanh into tan, and atanh into atan. */
static complex_term swapped(complex_term z) {
    return (complex_term){z.imag, z.real};
}

static complex_term product(complex_term z, complex_term w) {
    return (complex_term){minus(times(z.real, w.real), times(z.imag, w.imag)),
                          plus(times(z.real, w.imag), times(z.imag, w.real))};
}

/* Smith's method: divide through by the divisor's larger part. */
static complex_term ratio(complex_term z, complex_term w) {
    term is_flat = is_at_most(magnitude(w.imag), magnitude(w.real));
    complex_term top = choose_complex(is_flat, z, swapped(z)), bottom = choose_complex(is_flat, w, swapped(w));
    term by_zero = is_origin(w), zero = zero_like(z.real);
    term slope = over(bottom.imag, bottom.real);
    term scale = choose(by_zero, zero, plus(bottom.real, times(bottom.imag, slope)));
    term cross = times(top.real, slope);
    complex_term scaled = {plus(top.real, times(top.imag, slope)),
                           choose(is_flat, minus(top.imag, cross), minus(cross, top.imag))};
    scaled = choose_complex(by_zero, z, scaled);
    return (complex_term){over(scaled.real, scale), over(scaled.imag, scale)};
}

static complex_term square_root(complex_term z) {
    term a = magnitude(z.real), b = magnitude(z.imag);
    term is_small = with_float(NEST_LT, plus(a, b), 1);
    term scale = choose(is_small, float_like(a, 0x1p60), float_like(a, 0.25));
    term unscale = choose(is_small, float_like(a, 0x1p-30), float_like(a, 2));
    complex_term scaled = {times(a, scale), times(b, scale)};
    term major = times(unary(NEST_SQRT, half_of(plus(scaled.real, norm(scaled)))), unscale);
    term minor = choose(is_zero(major), major, over(b, plus(major, major)));
    complex_term root = {major, minor};
    root = choose_complex(with_float(NEST_LT, z.real, 0), swapped(root), root);
    root = choose_complex(with_float(NEST_EQ, b, INFINITY), (complex_term){b, b}, root);
    return (complex_term){root.real, times_sign(root.imag, z.imag)};
}

/* x * y, where a zero beats an infinity or a NaN. */
static term vanishing_product(term x, term y) {
    return choose(is_zero(x), times_sign(x, y), choose(is_zero(y), times_sign(y, x), times(x, y)));
}

/* An x too large for exp is taken in two halves, with the cosine or sine multiplied in between. */
typedef struct growth {
    term argument, second_factor;
} growth;

static growth growth_of(term x, term size) {
    term is_huge = is_less(float_like(x, type_of(x) == LANE_F32 ? 80 : 700), size);
    return (growth){choose(is_huge, half_of(x), x),
                    choose(is_huge, real_function(MATH_EXP, half_of(size)), float_like(x, 1))};
}

static complex_term turned(term along, term across, term angle, growth g) {
    return (complex_term){
        vanishing_product(vanishing_product(along, real_function(MATH_COS, angle)), g.second_factor),
        vanishing_product(vanishing_product(across, real_function(MATH_SIN, angle)), g.second_factor)};
}

static complex_term exponential(complex_term z) {
    growth g = growth_of(z.real, z.real);
    term size = real_function(MATH_EXP, g.argument);
    return turned(size, size, z.imag, g);
}

static complex_term exponential_minus_one(complex_term z) {
    term sine = real_function(MATH_SIN, half_of(z.imag));
    term real =
        minus(times(real_function(MATH_EXPM1, z.real), real_function(MATH_COS, z.imag)), times(plus(sine, sine), sine));
    return (complex_term){real, exponential(z).imag};
}

static complex_term hyperbolic(complex_term z, math_function along, math_function across) {
    growth g = growth_of(z.real, magnitude(z.real));
    return turned(real_function(along, g.argument), real_function(across, g.argument), z.imag, g);
}

static complex_term hyperbolic_tangent(complex_term z) {
    term size = magnitude(z.real), bounded = at_most(size, 20), excess = minus(bounded, size);
    term t = real_function(MATH_TAN, z.imag), s = real_function(MATH_SINH, bounded);
    term secant_squared = one_plus(times(t, t)), s_squared = times(s, s);
    term divisor = one_plus(times(secant_squared, s_squared));
    term real = over(times(times(secant_squared, s), unary(NEST_SQRT, one_plus(s_squared))), divisor);
    real = choose(either(is_zero(size), with_float(NEST_EQ, size, INFINITY)), at_most(size, 1), real);
    term imag = vanishing_product(over(t, divisor), real_function(MATH_EXP, plus(excess, excess)));
    return (complex_term){times_sign(real, z.real), choose(is_zero(z.imag), z.imag, imag)};
}

/* log z, given also |z|^2 - 1, which is the more accurate near the unit circle. */
static complex_term logarithm_near(complex_term z, term excess) {
    term is_huge = is_less(float_like(excess, 0x1p100), excess);
    term scale = choose(is_huge, float_like(excess, 0.5), float_like(excess, 1));
    term far = real_function(MATH_LOG, norm((complex_term){times(z.real, scale), times(z.imag, scale)}));
    far = choose(is_huge, with_float(NEST_ADD, far, M_LN2), far);
    term near = half_of(real_function(MATH_LOG1P, excess));
    return (complex_term){choose(with_float(NEST_LT, magnitude(excess), 0.5), near, far),
                          call(MATH_ATAN2, z.imag, z.real)};
}

static complex_term logarithm(complex_term z) {
    term a = magnitude(z.real), b = magnitude(z.imag), major = max_of(a, b), minor = min_of(b, a);
    return logarithm_near(z, multiply_add(minor, minor, multiply_add(major, major, float_like(a, -1))));
}

static complex_term logarithm_of_one_plus(complex_term z) {
    term excess = multiply_add(z.real, with_float(NEST_ADD, z.real, 2), times(z.imag, z.imag));
    return logarithm_near((complex_term){one_plus(z.real), z.imag}, excess);
}

static complex_term power(complex_term z, complex_term w) {
    complex_term result = exponential(product(w, logarithm(z)));
    term vanishes = both(is_origin(z), is_less(zero_like(w.real), w.real));
    return choose_complex(is_origin(w), real_number(z.real, 1),
                          choose_complex(vanishes, real_number(z.real, 0), result));
}

static term real_arcsinh(term x) {
    term a = magnitude(x), is_huge = is_less(float_like(x, 0x1p30), a);
    term growth_past_one = multiply_add(a, over(a, one_plus(unary(NEST_SQRT, one_plus(times(a, a))))), a);
    term result = real_function(MATH_LOG1P, choose(is_huge, a, growth_past_one));
    return times_sign(choose(is_huge, with_float(NEST_ADD, result, M_LN2), result), x);
}

static complex_term inverse_sine_or_cosine(ir_op op, complex_term z) {
    complex_term below = square_root((complex_term){one_minus(z.real), negated(z.imag)});
    complex_term above = square_root((complex_term){one_plus(z.real), z.imag});
    term imag =
        real_arcsinh(minus(vanishing_product(below.real, above.imag), vanishing_product(below.imag, above.real)));
    if (op == OP_ACOS) {
        /* Two infinite parts have roots that no longer show their direction. */
        term height = magnitude(z.imag), is_far = with_float(NEST_EQ, height, INFINITY);
        term angle = call(MATH_ATAN2, choose(is_far, height, below.real), choose(is_far, z.real, above.real));
        return (complex_term){choose(is_far, angle, plus(angle, angle)), negated(imag)};
    }
    term cosine = minus(vanishing_product(below.real, above.real), vanishing_product(below.imag, above.imag));
    return (complex_term){call(MATH_ATAN2, z.real, cosine), imag};
}

static complex_term inverse_hyperbolic_tangent(complex_term z) {
    term a = magnitude(z.real), gap = one_minus(a), distance = norm((complex_term){gap, z.imag});
    term real = real_function(MATH_LOG1P, over(with_float(NEST_MUL, over(a, distance), 4), distance));
    term near_pole = with_float(NEST_MUL, with_float(NEST_SUB, real_function(MATH_LOG, distance), M_LN2), -2);
    real = choose(with_float(NEST_LT, distance, 0x1p-60), near_pole, real);
    term imag = call(MATH_ATAN2, z.imag, half_of(minus(times(gap, one_plus(a)), times(z.imag, z.imag))));
    complex_term result = {with_float(NEST_MUL, real, 0.25), half_of(imag)};
    complex_term limit = {zero_like(a), times_sign(float_like(a, M_PI_2), z.imag)};
    result = choose_complex(with_float(NEST_EQ, distance, INFINITY), limit, result);
    return (complex_term){times_sign(result.real, z.real), result.imag};
}

complex_term complex_apply(ir_op op, complex_term z, complex_term w) {
    switch (op) {
    case OP_NEG: return (complex_term){negated(z.real), negated(z.imag)};
    case OP_ADD: return (complex_term){plus(z.real, w.real), plus(z.imag, w.imag)};
    case OP_SUB: return (complex_term){minus(z.real, w.real), minus(z.imag, w.imag)};
    case OP_MUL: return product(z, w);
    case OP_DIV: return ratio(z, w);
    case OP_SQRT: return square_root(z);
    case OP_RSQRT: return ratio(real_number(z.real, 1), square_root(z));
    case OP_EXP: return exponential(z);
    case OP_EXPM1: return exponential_minus_one(z);
    case OP_LOG: return logarithm(z);
    case OP_LOG1P: return logarithm_of_one_plus(z);
    case OP_SINH: return hyperbolic(z, MATH_SINH, MATH_COSH);
    case OP_COSH: return hyperbolic(z, MATH_COSH, MATH_SINH);
    case OP_TANH: return hyperbolic_tangent(z);
    case OP_SIN: return swapped(hyperbolic(swapped(z), MATH_SINH, MATH_COSH));
    case OP_COS: return hyperbolic((complex_term){negated(z.imag), z.real}, MATH_COSH, MATH_SINH);
    case OP_TAN: return swapped(hyperbolic_tangent(swapped(z)));
    case OP_ASIN:
    case OP_ACOS: return inverse_sine_or_cosine(op, z);
    case OP_ATAN: return swapped(inverse_hyperbolic_tangent(swapped(z)));
    default: return power(z, w);
    }
}
