/* Pointwise ops. */
#include "op.h"

/* other * alpha, in the dtype of the sum so that a narrow `other` does not wrap. */
static lz_tensor scaled_other(const argument *a) {
    if (!GIVEN(2)) return TENSOR(1);
    lz_tensor sum = lz_add(TENSOR(0), TENSOR(1));
    return lz_check(sum) == LZ_OK ? lz_mul(lz_to(TENSOR(1), lz_dtype_of(sum)), TENSOR(2)) : sum;
}

static lz_tensor divide(const argument *a) {
    return (!GIVEN(2) ? lz_div : CHOICE(2) ? lz_floor_divide : lz_trunc_divide)(TENSOR(0), TENSOR(1));
}

#define UNARY "input: Tensor"
#define BINARY "input: Tensor, other: Tensor"
#define SCALED BINARY ", *, alpha: Tensor = None"
#define ROUNDED BINARY ", *, rounding_mode: trunc|floor = None"

#define ROWS(OP, QUERY) \
    OP(neg, ALL_FORMS, UNARY, lz_neg(TENSOR(0))) \
    OP(abs, ALL_FORMS, UNARY, lz_abs(TENSOR(0))) \
    OP(sign, ALL_FORMS, UNARY, lz_sign(TENSOR(0))) \
    OP(square, ALL_FORMS, UNARY, lz_square(TENSOR(0))) \
    OP(reciprocal, ALL_FORMS, UNARY, lz_reciprocal(TENSOR(0))) \
    OP(sqrt, ALL_FORMS, UNARY, lz_sqrt(TENSOR(0))) \
    OP(rsqrt, ALL_FORMS, UNARY, lz_rsqrt(TENSOR(0))) \
    OP(exp, ALL_FORMS, UNARY, lz_exp(TENSOR(0))) \
    OP(exp2, ALL_FORMS, UNARY, lz_exp2(TENSOR(0))) \
    OP(expm1, ALL_FORMS, UNARY, lz_expm1(TENSOR(0))) \
    OP(log, ALL_FORMS, UNARY, lz_log(TENSOR(0))) \
    OP(log2, ALL_FORMS, UNARY, lz_log2(TENSOR(0))) \
    OP(log10, ALL_FORMS, UNARY, lz_log10(TENSOR(0))) \
    OP(log1p, ALL_FORMS, UNARY, lz_log1p(TENSOR(0))) \
    OP(sin, ALL_FORMS, UNARY, lz_sin(TENSOR(0))) \
    OP(cos, ALL_FORMS, UNARY, lz_cos(TENSOR(0))) \
    OP(tan, ALL_FORMS, UNARY, lz_tan(TENSOR(0))) \
    OP(asin, ALL_FORMS, UNARY, lz_asin(TENSOR(0))) \
    OP(acos, ALL_FORMS, UNARY, lz_acos(TENSOR(0))) \
    OP(atan, ALL_FORMS, UNARY, lz_atan(TENSOR(0))) \
    OP(sinh, ALL_FORMS, UNARY, lz_sinh(TENSOR(0))) \
    OP(cosh, ALL_FORMS, UNARY, lz_cosh(TENSOR(0))) \
    OP(tanh, ALL_FORMS, UNARY, lz_tanh(TENSOR(0))) \
    OP(erf, ALL_FORMS, UNARY, lz_erf(TENSOR(0))) \
    OP(sigmoid, ALL_FORMS, UNARY, lz_sigmoid(TENSOR(0))) \
    OP(relu, ALL_FORMS, UNARY, lz_relu(TENSOR(0))) \
    OP(floor, ALL_FORMS, UNARY, lz_floor(TENSOR(0))) \
    OP(ceil, ALL_FORMS, UNARY, lz_ceil(TENSOR(0))) \
    OP(round, ALL_FORMS, UNARY, lz_round(TENSOR(0))) \
    OP(trunc, ALL_FORMS, UNARY, lz_trunc(TENSOR(0))) \
    OP(logical_not, ALL_FORMS, UNARY, lz_logical_not(TENSOR(0))) \
    OP(bitwise_not, ALL_FORMS, UNARY, lz_bitwise_not(TENSOR(0))) \
    OP(isnan, BOTH, UNARY, lz_isnan(TENSOR(0))) \
    OP(isinf, BOTH, UNARY, lz_isinf(TENSOR(0))) \
    OP(isfinite, BOTH, UNARY, lz_isfinite(TENSOR(0))) \
    OP(floor_divide, ALL_FORMS, BINARY, lz_floor_divide(TENSOR(0), TENSOR(1))) \
    OP(remainder, ALL_FORMS, BINARY, lz_remainder(TENSOR(0), TENSOR(1))) \
    OP(fmod, ALL_FORMS, BINARY, lz_fmod(TENSOR(0), TENSOR(1))) \
    OP(atan2, ALL_FORMS, BINARY, lz_atan2(TENSOR(0), TENSOR(1))) \
    OP(eq, ALL_FORMS, BINARY, lz_eq(TENSOR(0), TENSOR(1))) \
    OP(ne, ALL_FORMS, BINARY, lz_ne(TENSOR(0), TENSOR(1))) \
    OP(lt, ALL_FORMS, BINARY, lz_lt(TENSOR(0), TENSOR(1))) \
    OP(le, ALL_FORMS, BINARY, lz_le(TENSOR(0), TENSOR(1))) \
    OP(gt, ALL_FORMS, BINARY, lz_gt(TENSOR(0), TENSOR(1))) \
    OP(ge, ALL_FORMS, BINARY, lz_ge(TENSOR(0), TENSOR(1))) \
    OP(logical_and, ALL_FORMS, BINARY, lz_logical_and(TENSOR(0), TENSOR(1))) \
    OP(logical_or, ALL_FORMS, BINARY, lz_logical_or(TENSOR(0), TENSOR(1))) \
    OP(logical_xor, ALL_FORMS, BINARY, lz_logical_xor(TENSOR(0), TENSOR(1))) \
    OP(bitwise_and, ALL_FORMS, BINARY, lz_bitwise_and(TENSOR(0), TENSOR(1))) \
    OP(bitwise_or, ALL_FORMS, BINARY, lz_bitwise_or(TENSOR(0), TENSOR(1))) \
    OP(bitwise_xor, ALL_FORMS, BINARY, lz_bitwise_xor(TENSOR(0), TENSOR(1))) \
    OP(bitwise_left_shift, ALL_FORMS, BINARY, lz_bitwise_left_shift(TENSOR(0), TENSOR(1))) \
    OP(bitwise_right_shift, ALL_FORMS, BINARY, lz_bitwise_right_shift(TENSOR(0), TENSOR(1))) \
    OP(maximum, BOTH, BINARY, lz_maximum(TENSOR(0), TENSOR(1))) \
    OP(minimum, BOTH, BINARY, lz_minimum(TENSOR(0), TENSOR(1))) \
    OP(mul, BOTH, BINARY, lz_mul(TENSOR(0), TENSOR(1))) \
    OP(mul_, METHOD, BINARY, lz_mul_(TENSOR(0), TENSOR(1))) \
    OP(add, BOTH, SCALED, lz_add(TENSOR(0), scaled_other(a))) \
    OP(add_, METHOD, SCALED, lz_add_(TENSOR(0), scaled_other(a))) \
    OP(sub, BOTH, SCALED, lz_sub(TENSOR(0), scaled_other(a))) \
    OP(sub_, METHOD, SCALED, lz_sub_(TENSOR(0), scaled_other(a))) \
    OP(div, BOTH, ROUNDED, divide(a)) \
    OP(div_, METHOD, ROUNDED, GIVEN(2) ? lz_assign_(TENSOR(0), divide(a)) : lz_div_(TENSOR(0), TENSOR(1))) \
    OP(pow, ALL_FORMS, "input: Tensor, exponent: Tensor", lz_pow(TENSOR(0), TENSOR(1))) \
    OP(complex, FUNCTION, "real: Tensor, imag: Tensor", lz_complex(TENSOR(0), TENSOR(1))) \
    OP(clamp, ALL_FORMS, "input: Tensor, min: Tensor = None, max: Tensor = None", \
       lz_clamp(TENSOR(0), TENSOR(1), TENSOR(2))) \
    OP(clamp_min, ALL_FORMS, "input: Tensor, min: Tensor", lz_clamp(TENSOR(0), TENSOR(1), LZ_NONE)) \
    OP(clamp_max, ALL_FORMS, "input: Tensor, max: Tensor", lz_clamp(TENSOR(0), LZ_NONE, TENSOR(1))) \
    OP(where, FUNCTION, "condition: Tensor, input: Tensor, other: Tensor", lz_where(TENSOR(0), TENSOR(1), TENSOR(2)))

DEFINE_TABLE(pointwise_ops, ROWS);
