/* Pointwise ops. */
#ifndef LAZULI_POINTWISE_H
#define LAZULI_POINTWISE_H

#include "types.h"

/* Python: function, method, in_place */
LZ_API lz_tensor lz_neg(lz_tensor t);
LZ_API lz_tensor lz_abs(lz_tensor t);
LZ_API lz_tensor lz_sign(lz_tensor t);
LZ_API lz_tensor lz_square(lz_tensor t);
LZ_API lz_tensor lz_reciprocal(lz_tensor t);
LZ_API lz_tensor lz_sqrt(lz_tensor t);
LZ_API lz_tensor lz_rsqrt(lz_tensor t);
LZ_API lz_tensor lz_exp(lz_tensor t);
LZ_API lz_tensor lz_exp2(lz_tensor t);
LZ_API lz_tensor lz_expm1(lz_tensor t);
LZ_API lz_tensor lz_log(lz_tensor t);
LZ_API lz_tensor lz_log2(lz_tensor t);
LZ_API lz_tensor lz_log10(lz_tensor t);
LZ_API lz_tensor lz_log1p(lz_tensor t);
LZ_API lz_tensor lz_sin(lz_tensor t);
LZ_API lz_tensor lz_cos(lz_tensor t);
LZ_API lz_tensor lz_tan(lz_tensor t);
LZ_API lz_tensor lz_asin(lz_tensor t);
LZ_API lz_tensor lz_acos(lz_tensor t);
LZ_API lz_tensor lz_atan(lz_tensor t);
LZ_API lz_tensor lz_sinh(lz_tensor t);
LZ_API lz_tensor lz_cosh(lz_tensor t);
LZ_API lz_tensor lz_asinh(lz_tensor t);
LZ_API lz_tensor lz_acosh(lz_tensor t);
LZ_API lz_tensor lz_atanh(lz_tensor t);
LZ_API lz_tensor lz_sgn(lz_tensor t);
LZ_API lz_tensor lz_frac(lz_tensor t);
LZ_API lz_tensor lz_deg2rad(lz_tensor t);
LZ_API lz_tensor lz_rad2deg(lz_tensor t);
LZ_API lz_tensor lz_conj_physical(lz_tensor t);
LZ_API lz_tensor lz_erf(lz_tensor t);
LZ_API lz_tensor lz_floor(lz_tensor t);
LZ_API lz_tensor lz_ceil(lz_tensor t);
LZ_API lz_tensor lz_trunc(lz_tensor t);
LZ_API lz_tensor lz_logical_not(lz_tensor t);
LZ_API lz_tensor lz_bitwise_not(lz_tensor t);

/* Python: function, method, in_place, functional */
LZ_API lz_tensor lz_sigmoid(lz_tensor t);
LZ_API lz_tensor lz_tanh(lz_tensor t);

/* Python: function, method, in_place, functional; inplace=False */
LZ_API lz_tensor lz_relu(lz_tensor t);

/* Python: function, functional; negative_slope=0.01, inplace=False */
LZ_API lz_tensor lz_silu(lz_tensor t);
LZ_API lz_tensor lz_leaky_relu(lz_tensor t, double negative_slope);

/* Python: function, method */
LZ_API lz_tensor lz_isnan(lz_tensor t);
LZ_API lz_tensor lz_isinf(lz_tensor t);
LZ_API lz_tensor lz_isfinite(lz_tensor t);
LZ_API lz_tensor lz_isposinf(lz_tensor t);
LZ_API lz_tensor lz_isneginf(lz_tensor t);
LZ_API lz_tensor lz_isreal(lz_tensor t);
LZ_API lz_tensor lz_signbit(lz_tensor t);
LZ_API lz_tensor lz_angle(lz_tensor t);

LZ_API lz_tensor lz_round(lz_tensor t);
LZ_API lz_tensor lz_round_decimals(lz_tensor t, int64_t decimals);
LZ_API lz_tensor lz_gelu(lz_tensor t);
LZ_API lz_tensor lz_gelu_tanh(lz_tensor t); /* gelu with approximate="tanh" */
LZ_API lz_tensor lz_softplus(lz_tensor t);

/* Python: function, method, in_place */
LZ_API lz_tensor lz_floor_divide(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_remainder(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_fmod(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_gcd(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_lcm(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_atan2(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_hypot(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_copysign(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_nextafter(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_ldexp(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_eq(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_ne(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_lt(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_le(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_gt(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_ge(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_logical_and(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_logical_or(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_logical_xor(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_bitwise_and(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_bitwise_or(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_bitwise_xor(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_bitwise_left_shift(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_bitwise_right_shift(lz_tensor t, lz_tensor other);

/* Python: function, method */
LZ_API lz_tensor lz_maximum(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_minimum(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_fmax(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_fmin(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_logaddexp(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_logaddexp2(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_mul(lz_tensor t, lz_tensor other);

LZ_API lz_tensor lz_add(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_sub(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_div(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_trunc_divide(lz_tensor a, lz_tensor b); /* div with rounding_mode="trunc" */
LZ_API lz_tensor lz_pow(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_complex(lz_tensor a, lz_tensor b);

LZ_API lz_tensor lz_add_(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_sub_(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_mul_(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_div_(lz_tensor t, lz_tensor other);

/* Short for lz_add(t, lz_float(ctx, value)), and the same for lz_mul. */
LZ_API lz_tensor lz_add_scalar(lz_tensor t, double value);
LZ_API lz_tensor lz_mul_scalar(lz_tensor t, double value);

LZ_API lz_tensor lz_where(lz_tensor condition, lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_clamp(lz_tensor t, lz_tensor min, lz_tensor max);

/* A NaN `eps` clamps nothing. */
/* Python: function, method, in_place, special; eps=None */
LZ_API lz_tensor lz_logit(lz_tensor t, double eps);
LZ_API lz_tensor lz_sinc(lz_tensor t);
LZ_API lz_tensor lz_xlogy(lz_tensor t, lz_tensor other);

/* Python: function, method, in_place; nan=None, posinf=None, neginf=None, *, value=None */
LZ_API lz_tensor lz_float_power(lz_tensor t, lz_tensor exponent);
LZ_API lz_tensor lz_heaviside(lz_tensor t, lz_tensor values);
LZ_API lz_tensor lz_lerp(lz_tensor t, lz_tensor end, lz_tensor weight);
LZ_API lz_tensor lz_addcmul(lz_tensor t, lz_tensor tensor1, lz_tensor tensor2, lz_tensor value);
LZ_API lz_tensor lz_addcdiv(lz_tensor t, lz_tensor tensor1, lz_tensor tensor2, lz_tensor value);
LZ_API lz_tensor lz_nan_to_num(lz_tensor t, lz_tensor nan, lz_tensor posinf, lz_tensor neginf);

/* Python: function */
LZ_API lz_tensor lz_polar(lz_tensor abs, lz_tensor angle);

typedef struct lz_split_float {
    lz_tensor mantissa, exponent;
} lz_split_float;

/* Python: function, method; rtol=1e-05, atol=1e-08, equal_nan=False */
LZ_API lz_split_float lz_frexp(lz_tensor t);
LZ_API lz_tensor lz_isclose(lz_tensor t, lz_tensor other, double rtol, double atol, bool equal_nan);

#endif
