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

#define BINARY "input: Tensor, other: Tensor"
#define SCALED BINARY ", *, alpha: Tensor = None"
#define ROUNDED BINARY ", *, rounding_mode: trunc|floor = None"

#define ROWS(OP, QUERY) \
    OP(mul_, METHOD, BINARY, lz_mul_(TENSOR(0), TENSOR(1))) \
    OP(add, BOTH, SCALED, lz_add(TENSOR(0), scaled_other(a))) \
    OP(add_, METHOD, SCALED, lz_add_(TENSOR(0), scaled_other(a))) \
    OP(sub, BOTH, SCALED, lz_sub(TENSOR(0), scaled_other(a))) \
    OP(sub_, METHOD, SCALED, lz_sub_(TENSOR(0), scaled_other(a))) \
    OP(div, BOTH, ROUNDED, divide(a)) \
    OP(div_, METHOD, ROUNDED, GIVEN(2) ? lz_assign_(TENSOR(0), divide(a)) : lz_div_(TENSOR(0), TENSOR(1))) \
    OP(rsub, FUNCTION, SCALED, lz_sub(TENSOR(1), scaled_other((argument[]){a[1], a[0], a[2]}))) \
    OP(round, ALL_FORMS, "input: Tensor, *, decimals: int = 0", \
       INT(1) ? lz_round_decimals(TENSOR(0), INT(1)) : lz_round(TENSOR(0))) \
    OP(pow, ALL_FORMS, "input: Tensor, exponent: Tensor", lz_pow(TENSOR(0), TENSOR(1))) \
    OP(complex, FUNCTION, "real: Tensor, imag: Tensor", lz_complex(TENSOR(0), TENSOR(1))) \
    OP(clamp, ALL_FORMS, "input: Tensor, min: Tensor = None, max: Tensor = None", \
       lz_clamp(TENSOR(0), TENSOR(1), TENSOR(2))) \
    OP(clamp_min, ALL_FORMS, "input: Tensor, min: Tensor", lz_clamp(TENSOR(0), TENSOR(1), LZ_NONE)) \
    OP(clamp_max, ALL_FORMS, "input: Tensor, max: Tensor", lz_clamp(TENSOR(0), LZ_NONE, TENSOR(1))) \
    OP(where, FUNCTION, "condition: Tensor, input: Tensor, other: Tensor", lz_where(TENSOR(0), TENSOR(1), TENSOR(2)))

DEFINE_TABLE(pointwise_ops, ROWS);
