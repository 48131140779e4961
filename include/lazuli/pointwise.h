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
LZ_API lz_tensor lz_erf(lz_tensor t);
LZ_API lz_tensor lz_floor(lz_tensor t);
LZ_API lz_tensor lz_ceil(lz_tensor t);
LZ_API lz_tensor lz_round(lz_tensor t);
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

LZ_API lz_tensor lz_gelu(lz_tensor t);
LZ_API lz_tensor lz_gelu_tanh(lz_tensor t); /* gelu with approximate="tanh" */
LZ_API lz_tensor lz_softplus(lz_tensor t);

/* Python: function, method, in_place */
LZ_API lz_tensor lz_floor_divide(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_remainder(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_fmod(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_atan2(lz_tensor t, lz_tensor other);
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

#endif
