/* Pointwise ops that are short formulas in the primitives. */
#include "ops/composites/elementary.h"

#include <float.h>

#include "ops/composites/compose.h"
#include "support/float_state.h"

static bool is_complex(const node *x) {
    return x && kind_of(x->dtype) == KIND_COMPLEX;
}

static node *real_part(builder *b, node *x) {
    return is_complex(x) ? ir_unary(b, OP_REAL, x) : x;
}

/* ---- Bits ---- */

static lz_dtype integer_of_size(lz_dtype dtype, bool is_signed) {
    if (dtype_bytes(dtype) == 2) return is_signed ? LZ_INT16 : LZ_UINT16;
    if (dtype_bytes(dtype) == 4) return is_signed ? LZ_INT32 : LZ_UINT32;
    return is_signed ? LZ_INT64 : LZ_UINT64;
}

/* A float's bits as a signed integer. */
static node *bits_of(builder *b, node *x) {
    return x ? ir_cast(b, ir_bitcast(b, x, integer_of_size(x->dtype, false)), integer_of_size(x->dtype, true)) : NULL;
}

static node *float_of(builder *b, node *bits, lz_dtype dtype) {
    return ir_bitcast(b, ir_cast(b, bits, integer_of_size(dtype, false)), dtype);
}

static node *signbit_of(builder *b, node *x) {
    return is_under(b, x && kind_of(x->dtype) == KIND_FLOAT ? bits_of(b, x) : x, 0);
}

node *with_sign(builder *b, node *size, node *sign) {
    return ir_where(b, signbit_of(b, sign), negative(b, size), size);
}

static node *copysign_of(builder *b, node *x, node *y) {
    return with_sign(b, magnitude(b, x), y);
}

static node *nextafter_of(builder *b, node *x, node *y) {
    node *bits = bits_of(b, x), *grows = equals(b, below(b, x, y), is_over(b, x, 0));
    node *next = float_of(b, ir_where(b, grows, shifted(b, bits, 1), shifted(b, bits, -1)), x->dtype);
    node *least = with_sign(b, float_of(b, ir_constant_like(b, bits, 1), x->dtype), y);
    node *value = ir_where(b, equals(b, x, y), y, ir_where(b, is_at(b, x, 0), least, next));
    value = replaced(b, value, either(b, is_nan(b, x), is_nan(b, y)), NAN);
    return is_differentiated(b, value) || is_differentiated(b, x) ? ir_binary(b, OP_SURROGATE, value, x) : value;
}

/* The power of two that leaves a mantissa in [0.5, 1). It is 0 for zero, infinity and NaN. */
static node *exponent_of(builder *b, node *x) {
    if (!x) return NULL;
    bool is_double = x->dtype == LZ_FLOAT64;
    int digits = is_double ? DBL_MANT_DIG : FLT_MANT_DIG, bias = (is_double ? DBL_MAX_EXP : FLT_MAX_EXP) - 2;
    node *size = magnitude(b, x), *is_subnormal = is_under(b, size, is_double ? DBL_MIN : FLT_MIN);
    node *normal = ir_where(b, is_subnormal, times(b, size, ldexp(1, digits)), size);
    node *field = ir_cast(b, with_constant(b, OP_SHIFT_RIGHT, bits_of(b, normal), digits - 1), LZ_INT32);
    node *exponent = ir_where(b, is_subnormal, shifted(b, field, -bias - digits), shifted(b, field, -bias));
    return ir_where(b, both(b, is_over(b, size, 0), is_under(b, size, INFINITY)), exponent,
                    ir_constant_like(b, exponent, 0));
}

/* x * 2^exponent in three steps, since that power alone may leave the range. */
static node *scaled_by_power(builder *b, node *x, node *exponent) {
    double reach = x && x->dtype == LZ_FLOAT64 ? 3 * (DBL_MAX_EXP - 2) : 3 * (FLT_MAX_EXP - 2);
    exponent = with_constant(b, OP_MAX, with_constant(b, OP_MIN, exponent, reach), -reach);
    node *third = ir_unary(b, OP_TRUNC, times(b, exponent, 1.0 / 3)), *factor = ir_unary(b, OP_EXP2, third);
    node *rest = ir_unary(b, OP_EXP2, minus(b, exponent, times(b, third, 2)));
    return product(b, product(b, product(b, x, factor), factor), rest);
}

static node *mantissa_of(builder *b, node *x) {
    return x ? scaled_by_power(b, x, ir_cast(b, negative(b, exponent_of(b, x)), x->dtype)) : NULL;
}

static bool split_float(lz_split_float *parts, lz_tensor t) {
    parts->mantissa = unary_op(t, &(unary_rule){"frexp", ON_FLOAT, .formula = mantissa_of});
    parts->exponent = unary_op(t, &(unary_rule){"frexp", ON_FLOAT, .formula = exponent_of});
    return true;
}

lz_split_float lz_frexp(lz_tensor t) {
    return COMPOSED_STRUCT("frexp", lz_split_float, INPUTS(1, t), split_float, t);
}

static node *ldexp_of(builder *b, node *x, node *exponent) {
    if (is_complex(x)) return product(b, x, ir_unary(b, OP_EXP, times(b, exponent, M_LN2)));
    node *at_limit = product(b, x, with_constant(b, OP_MAX, exponent, 0)); /* so 0 times infinity is NaN */
    return ir_where(b, is_at(b, magnitude(b, exponent), INFINITY), at_limit, scaled_by_power(b, x, exponent));
}

/* ---- Inverse hyperbolic functions ---- */

static node *swapped_parts(builder *b, node *z) {
    return ir_binary(b, OP_COMPLEX, ir_unary(b, OP_IMAG, z), ir_unary(b, OP_REAL, z));
}

/* log1p(rest), or log(2x) where x is so large that the square in `rest` would be all of it or overflow. */
static node *logarithm_or_asymptote(builder *b, node *x, node *rest) {
    node *is_large = is_over(b, x, 0x1p28),
         *value = ir_unary(b, OP_LOG1P, ir_where(b, is_large, shifted(b, x, -1), rest));
    return ir_where(b, is_large, shifted(b, value, M_LN2), value);
}

static node *asinh_of(builder *b, node *x) {
    if (is_complex(x)) return swapped_parts(b, ir_unary(b, OP_ASIN, swapped_parts(b, x)));
    node *size = magnitude(b, x), *square = product(b, x, x), *raised = shifted(b, square, 1);
    node *rest = plus(b, size, ratio(b, square, shifted(b, ir_unary(b, OP_SQRT, raised), 1)));
    return WITH_SLOPE(b, with_sign(b, logarithm_or_asymptote(b, size, rest), x), x, ir_unary(b, OP_RSQRT, raised));
}

static node *acosh_of(builder *b, node *x) {
    if (is_complex(x)) {
        node *angle = ir_unary(b, OP_ACOS, x);
        return ir_binary(b, OP_COMPLEX, magnitude(b, ir_unary(b, OP_IMAG, angle)),
                         with_sign(b, ir_unary(b, OP_REAL, angle), ir_unary(b, OP_IMAG, x)));
    }
    node *excess = shifted(b, x, -1), *lowered = product(b, excess, shifted(b, x, 1));
    node *value = logarithm_or_asymptote(b, x, plus(b, excess, ir_unary(b, OP_SQRT, lowered)));
    return WITH_SLOPE(b, replaced(b, value, is_under(b, x, 1), NAN), x, ir_unary(b, OP_RSQRT, lowered));
}

static node *atanh_of(builder *b, node *x) {
    if (is_complex(x)) return swapped_parts(b, ir_unary(b, OP_ATAN, swapped_parts(b, x)));
    node *size = magnitude(b, x), *rest = ratio(b, times(b, size, 2), taken_from(b, 1, size));
    return WITH_SLOPE(b, with_sign(b, times(b, ir_unary(b, OP_LOG1P, rest), 0.5), x), x,
                      reciprocal(b, taken_from(b, 1, product(b, x, x))));
}

/* ---- Other functions of one operand ---- */

static node *angle_of(builder *b, node *x) {
    if (is_complex(x)) return ir_binary(b, OP_ATAN2, ir_unary(b, OP_IMAG, x), ir_unary(b, OP_REAL, x));
    node *angle = replaced(b, ir_constant_like(b, x, 0), is_under(b, x, 0), M_PI);
    return replaced(b, angle, is_nan(b, x), NAN);
}

static node *sgn_of(builder *b, node *x) {
    if (!is_complex(x)) return x && x->dtype == LZ_BOOL ? x : signum(b, x);
    node *is_zero = is_at(b, x, 0), *length = replaced(b, magnitude(b, x), is_zero, 1);
    node *value =
        ir_binary(b, OP_COMPLEX, ratio(b, ir_unary(b, OP_REAL, x), length), ratio(b, ir_unary(b, OP_IMAG, x), length));
    return replaced(b, value, is_zero, 0);
}

/* Near zero, the series keeps the derivatives accurate. */
static node *sinc_of(builder *b, node *x) {
    node *angle = times(b, x, M_PI), *is_small = is_under(b, magnitude(b, angle), 0x1p-13);
    node *safe = replaced(b, angle, is_small, 1), *series = shifted(b, times(b, product(b, angle, angle), -1.0 / 6), 1);
    return ir_where(b, is_small, series, ratio(b, ir_unary(b, OP_SIN, safe), safe));
}

static node *frac_of(builder *b, node *x) {
    return minus(b, x, ir_unary(b, OP_TRUNC, x));
}

static node *deg2rad_of(builder *b, node *x) {
    return times(b, x, M_PI / 180);
}

static node *rad2deg_of(builder *b, node *x) {
    return times(b, x, 180 / M_PI);
}

static node *isposinf_of(builder *b, node *x) {
    return x && kind_of(x->dtype) == KIND_FLOAT ? is_at(b, x, INFINITY) : is_nan(b, x);
}

static node *isneginf_of(builder *b, node *x) {
    return x && kind_of(x->dtype) == KIND_FLOAT ? is_at(b, x, -INFINITY) : is_nan(b, x);
}

static node *isreal_of(builder *b, node *x) {
    if (is_complex(x)) return is_at(b, ir_unary(b, OP_IMAG, x), 0);
    return x ? ir_constant(b, LZ_BOOL, x->rank, shape_of(x), (number){.integer = 1}) : NULL;
}

static node *entr_of(builder *b, node *x) {
    node *logarithm = ir_unary(b, OP_LOG, x), *value = negative(b, product(b, x, logarithm));
    value = replaced(b, replaced(b, value, is_at(b, x, 0), 0), is_under(b, x, 0), -INFINITY);
    return WITH_SLOPE(b, value, x, taken_from(b, -1, logarithm));
}

UNARY(asinh, ON_ANY, true, .formula = asinh_of)
UNARY(acosh, ON_ANY, true, .formula = acosh_of)
UNARY(atanh, ON_ANY, true, .formula = atanh_of)
UNARY(angle, ON_ANY, true, .formula = angle_of)
UNARY(sgn, ON_ANY, .formula = sgn_of)
UNARY(signbit, ON_ORDERED, .formula = signbit_of)
UNARY(sinc, ON_ANY, true, .formula = sinc_of)
UNARY(frac, ON_FLOAT, .formula = frac_of)
UNARY(deg2rad, ON_ORDERED, true, .formula = deg2rad_of)
UNARY(rad2deg, ON_ORDERED, true, .formula = rad2deg_of)
UNARY(isposinf, ON_ORDERED, .formula = isposinf_of)
UNARY(isneginf, ON_ORDERED, .formula = isneginf_of)
UNARY(isreal, ON_ANY, .formula = isreal_of)
UNARY(conj_physical, ON_ANY, .formula = ir_conjugate)
UNARY(special_entr, ON_ORDERED, true, .formula = entr_of)

/* ---- Functions of two operands ---- */

static node *with_two_slopes(builder *b, node *value, node *x, node *x_slope, node *y, node *y_slope) {
    node *model = plus(b, ir_binary(b, OP_SLOPED, x, x_slope), ir_binary(b, OP_SLOPED, y, y_slope));
    return ir_binary(b, OP_SURROGATE, value, model);
}

static node *hypot_of(builder *b, node *x, node *y) {
    return magnitude(b, ir_binary(b, OP_COMPLEX, x, y));
}

/* `value`, except where complex operands have the same infinite real part. Two zeros give the later one, and two
 * infinities are added as they stand. */
static node *with_infinite_phases(builder *b, node *value, node *greater, node *lesser) {
    node *are_infinite = is_at(b, real_part(b, lesser), INFINITY);
    node *sum = plus(b, ir_unary(b, OP_EXP, replaced(b, lesser, ir_unary(b, OP_NOT, are_infinite), 0)),
                     ir_unary(b, OP_EXP, replaced(b, greater, ir_unary(b, OP_NOT, are_infinite), 0)));
    value = ir_where(b, are_infinite, ir_unary(b, OP_LOG, sum), value);
    node *are_zeros = both(b, is_at(b, real_part(b, greater), -INFINITY), is_at(b, real_part(b, lesser), -INFINITY));
    return ir_where(b, are_zeros, lesser, value);
}

/* In the base whose natural logarithm is `log_of_base`. Equal infinities would have no difference. */
static node *logaddexp_in(builder *b, node *x, node *y, double log_of_base) {
    node *is_less = below(b, real_part(b, x), real_part(b, y));
    node *greater = ir_where(b, is_less, y, x), *lesser = ir_where(b, is_less, x, y);
    bool is_complex = greater && kind_of(greater->dtype) == KIND_COMPLEX;
    node *gap = is_complex ? minus(b, lesser, greater) : replaced(b, minus(b, lesser, greater), equals(b, x, y), 0);
    if (log_of_base != 1) gap = times(b, gap, log_of_base);
    node *excess = ir_unary(b, OP_LOG1P, ir_unary(b, OP_EXP, gap));
    node *value = plus(b, greater, log_of_base == 1 ? excess : times(b, excess, 1 / log_of_base));
    if (is_complex) return with_infinite_phases(b, value, greater, lesser);
    if (!is_differentiated(b, value)) return value;
    node *difference = times(b, replaced(b, minus(b, y, x), is_at(b, greater, -INFINITY), 0), log_of_base);
    node *x_share = reciprocal(b, shifted(b, ir_unary(b, OP_EXP, difference), 1));
    node *y_share = reciprocal(b, shifted(b, ir_unary(b, OP_EXP, negative(b, difference)), 1));
    return with_two_slopes(b, value, x, x_share, y, y_share);
}

node *logaddexp_of(builder *b, node *x, node *y) {
    return logaddexp_in(b, x, y, 1);
}

static node *logaddexp2_of(builder *b, node *x, node *y) {
    return logaddexp_in(b, x, y, M_LN2);
}

/* x * logarithm, which is that of `argument`, or 0 where x is. */
static node *times_logarithm(builder *b, node *x, node *y, node *logarithm, node *argument) {
    node *is_zero = is_at(b, x, 0);
    node *value = replaced(b, replaced(b, product(b, x, logarithm), is_zero, 0), is_nan(b, y), NAN);
    if (!is_differentiated(b, value)) return value;
    node *x_slope = replaced(b, logarithm, both(b, is_zero, with_constant(b, OP_LE, argument, 0)), 0);
    return with_two_slopes(b, value, x, x_slope, y, ratio(b, x, argument));
}

static node *xlogy_of(builder *b, node *x, node *y) {
    return times_logarithm(b, x, y, ir_unary(b, OP_LOG, y), y);
}

static node *xlog1py_of(builder *b, node *x, node *y) {
    return times_logarithm(b, x, y, ir_unary(b, OP_LOG1P, y), shifted(b, y, 1));
}

static node *fmax_of(builder *b, node *x, node *y) {
    return ir_where(b, either(b, at_most(b, y, x), is_nan(b, y)), x, y);
}

static node *fmin_of(builder *b, node *x, node *y) {
    return ir_where(b, either(b, at_most(b, x, y), is_nan(b, y)), x, y);
}

static node *heaviside_of(builder *b, node *x, node *at_zero) {
    return ir_where(b, is_at(b, x, 0), at_zero, ir_cast(b, is_over(b, x, 0), x->dtype));
}

static node *polar_of(builder *b, node *length, node *angle) {
    return ir_binary(b, OP_COMPLEX, product(b, length, ir_unary(b, OP_COS, angle)),
                     product(b, length, ir_unary(b, OP_SIN, angle)));
}

#define BINARY(name, ...) \
    lz_tensor lz_##name(lz_tensor t, lz_tensor other) { \
        static const binary_rule rule = {#name, __VA_ARGS__}; \
        return binary_op(t, other, &rule); \
    }

BINARY(copysign, ON_FLOAT, GIVES_FLOAT, .formula = copysign_of)
BINARY(nextafter, ON_FLOAT, .formula = nextafter_of)
BINARY(ldexp, ON_INEXACT, GIVES_FLOAT | WIDENS, .formula = ldexp_of)
BINARY(hypot, ON_FLOAT, WIDENS, .formula = hypot_of)
BINARY(logaddexp, ON_INEXACT, WIDENS, .formula = logaddexp_of)
BINARY(logaddexp2, ON_FLOAT, WIDENS, .formula = logaddexp2_of)
BINARY(xlogy, ON_FLOAT, GIVES_FLOAT | WIDENS, .formula = xlogy_of)
BINARY(special_xlog1py, ON_FLOAT, GIVES_FLOAT | WIDENS, .formula = xlog1py_of)
BINARY(fmax, ON_ORDERED, .formula = fmax_of)
BINARY(fmin, ON_ORDERED, .formula = fmin_of)

lz_tensor lz_heaviside(lz_tensor t, lz_tensor values) {
    static const binary_rule rule = {"heaviside", ON_ORDERED, .formula = heaviside_of};
    return COMPOSED(rule.name, INPUTS(2, t, values),
                    have_same_dtype(t, values) ? binary_op(t, values, &rule) : refusal(t));
}

lz_tensor lz_polar(lz_tensor abs, lz_tensor angle) {
    static const binary_rule rule = {"polar", ON_FLOAT, .formula = polar_of};
    return COMPOSED(rule.name, INPUTS(2, abs, angle),
                    have_same_dtype(abs, angle) && has_kind(abs, is_half(lz_dtype_of(abs)) ? 0 : ON_FLOAT)
                        ? binary_op(abs, angle, &rule)
                        : refusal(abs));
}

static lz_tensor float_power(lz_tensor t, lz_tensor exponent) {
    bool has_complex = kind_of(lz_dtype_of(t)) == KIND_COMPLEX || kind_of(lz_dtype_of(exponent)) == KIND_COMPLEX;
    lz_dtype dtype = has_complex ? LZ_COMPLEX128 : LZ_FLOAT64;
    return lz_pow(lz_to(t, dtype), op_argument(exponent)->is_number ? exponent : lz_to(exponent, dtype));
}

lz_tensor lz_float_power(lz_tensor t, lz_tensor exponent) {
    return COMPOSED("float_power", INPUTS(2, t, exponent), float_power(t, exponent));
}

/* ---- Functions with more operands, or with settings ---- */

/* The inputs, broadcast together and in the dtype to compute in. */
typedef struct operands {
    op_inputs in;
    const char *name;
    lz_dtype dtype; /* of the first `count` promoted together; those after them are numbers */
    int count;
    node *at[4]; /* all NULL if they were refused */
} operands;

static operands take_operands(const char *name, op_inputs in, int count, int kinds, bool gives_float) {
    operands o = {in, name, in.builder ? result_dtype(in.at, count) : LZ_FLOAT32, count};
    extents shape;
    if (!in.builder || !check_kinds(in.builder, o.dtype, kinds) ||
        !broadcast_shape(in.builder, in.at, COUNT_OF(o.at), &shape))
        return o;
    if (gives_float && kind_of(o.dtype) < KIND_FLOAT) o.dtype = LZ_FLOAT32;
    for (int i = 0; i < COUNT_OF(o.at); i++)
        if (in.at[i]) o.at[i] = read_expanded(in.at[i], widened(o.dtype), extents_outline(&shape));
    return o;
}

static lz_tensor operands_result(const operands *o, node *value) {
    if (!value) return op_failed(o->in.context, o->name);
    if (value->dtype != LZ_BOOL) value = ir_cast(o->in.builder, value, o->dtype);
    return pointwise_result(o->name, value, o->in.at, o->count, false);
}

/* Each half counts from its own end, so that both ends are exact. */
lz_tensor lz_lerp(lz_tensor t, lz_tensor end, lz_tensor weight) {
    operands o = take_operands("lerp", INPUTS(3, t, end, weight), 3, ON_INEXACT, false);
    builder *b = o.in.builder;
    if (!o.at[0] || !check_same_dtype(o.in.at[0], o.in.at[1])) return op_failed(o.in.context, o.name);
    node *is_early = is_under(b, magnitude(b, o.at[2]), 0.5), *origin = ir_where(b, is_early, o.at[0], o.at[1]);
    node *share = ir_where(b, is_early, o.at[2], shifted(b, o.at[2], -1));
    return operands_result(&o, plus(b, origin, product(b, share, minus(b, o.at[1], o.at[0]))));
}

static lz_tensor add_scaled(const char *name, ir_op op, op_inputs in) {
    operands o = take_operands(name, in, 3, op == OP_DIV ? ON_INEXACT : ON_NUMBER, false);
    builder *b = in.builder;
    if (!o.at[0] || (op == OP_DIV && !check_kinds(b, result_dtype(in.at + 1, 2), ON_INEXACT)))
        return op_failed(in.context, name);
    node *scaled = in.at[3] ? product(b, o.at[3], o.at[1]) : o.at[1];
    return operands_result(&o, plus(b, o.at[0], ir_binary(b, op, scaled, o.at[2])));
}

lz_tensor lz_addcmul(lz_tensor t, lz_tensor tensor1, lz_tensor tensor2, lz_tensor value) {
    return add_scaled("addcmul", OP_MUL, INPUTS(3, t, tensor1, tensor2, value));
}

lz_tensor lz_addcdiv(lz_tensor t, lz_tensor tensor1, lz_tensor tensor2, lz_tensor value) {
    return add_scaled("addcdiv", OP_DIV, INPUTS(3, t, tensor1, tensor2, value));
}

lz_tensor lz_isclose(lz_tensor t, lz_tensor other, double rtol, double atol, bool equal_nan) {
    USE_DEFAULT_FLOAT_STATE;
    operands o = take_operands("isclose", INPUTS(2, t, other), 2, ON_ANY, true);
    builder *b = o.in.builder;
    if (!o.at[0] || !check_same_dtype(o.in.at[0], o.in.at[1]) ||
        !((rtol >= 0 && atol >= 0) || BAD_ARGUMENT(b, "rtol and atol must not be negative")))
        return op_failed(o.in.context, o.name);
    node *x = o.at[0], *y = o.at[1], *error = magnitude(b, minus(b, x, y));
    node *allowed = plus(b, real_like(b, error, atol), product(b, real_like(b, error, rtol), magnitude(b, y)));
    node *close = either(b, equals(b, x, y), both(b, is_under(b, error, INFINITY), at_most(b, error, allowed)));
    return operands_result(&o, equal_nan ? either(b, close, both(b, is_nan(b, x), is_nan(b, y))) : close);
}

lz_tensor lz_logit(lz_tensor t, double eps) {
    USE_DEFAULT_FLOAT_STATE;
    operands o = take_operands("logit", INPUTS(1, t), 1, ON_ORDERED, true);
    builder *b = o.in.builder;
    node *x = o.at[0];
    if (x && eps >= 0) {
        node *low = real_like(b, x, eps), *high = taken_from(b, 1, low);
        x = ir_where(b, below(b, x, low), low, ir_where(b, below(b, high, x), high, x));
    }
    return operands_result(&o, x ? ir_unary(b, OP_LOG, ratio(b, x, taken_from(b, 1, x))) : NULL);
}

static node *made_finite(builder *b, node *x, node *const *substitutes, lz_dtype dtype) {
    double largest = dtype == LZ_FLOAT16    ? 65504
                     : dtype == LZ_BFLOAT16 ? 0x1.fep127
                     : dtype == LZ_FLOAT32  ? FLT_MAX
                                            : DBL_MAX;
    node *cases[] = {is_nan(b, x), is_at(b, x, INFINITY), is_at(b, x, -INFINITY)};
    const double defaults[] = {0, largest, -largest};
    for (int i = 0; i < COUNT_OF(cases); i++)
        x = substitutes[i] ? ir_where(b, cases[i], real_part(b, substitutes[i]), x)
                           : replaced(b, x, cases[i], defaults[i]);
    return x;
}

lz_tensor lz_nan_to_num(lz_tensor t, lz_tensor nan, lz_tensor posinf, lz_tensor neginf) {
    operands o = take_operands("nan_to_num", INPUTS(1, t, nan, posinf, neginf), 1, ON_ANY, false);
    builder *b = o.in.builder;
    node *x = o.at[0];
    if (!x || kind_of(x->dtype) < KIND_FLOAT) return operands_result(&o, x);
    node *value = made_finite(b, real_part(b, x), o.at + 1, real_dtype(o.dtype));
    if (is_complex(x))
        value = ir_binary(b, OP_COMPLEX, value, made_finite(b, ir_unary(b, OP_IMAG, x), o.at + 1, real_dtype(o.dtype)));
    return operands_result(&o, value);
}

lz_tensor lz_round_decimals(lz_tensor t, int64_t decimals) {
    USE_DEFAULT_FLOAT_STATE;
    operands o = take_operands("round", INPUTS(1, t), 1, ON_FLOAT, false);
    builder *b = o.in.builder;
    if (!o.at[0]) return op_failed(o.in.context, o.name);
    node *scale = real_like(b, o.at[0], pow(10, fabs((double)decimals)));
    node *whole = ir_unary(b, OP_ROUND, ir_binary(b, decimals < 0 ? OP_DIV : OP_MUL, o.at[0], scale));
    return operands_result(&o, ir_binary(b, decimals < 0 ? OP_MUL : OP_DIV, whole, scale));
}
