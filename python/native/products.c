/* Products. */
#include "op.h"

typedef lz_tensor (*with_doubles)(lz_tensor, lz_tensor, lz_tensor, double, double);
typedef lz_tensor (*with_numbers)(lz_tensor, lz_tensor, lz_tensor, lz_tensor, lz_tensor);

static bool as_exact_double(PyObject *o, double *value) {
    if (PyFloat_CheckExact(o)) {
        *value = PyFloat_AS_DOUBLE(o);
        return true;
    }
    int overflow;
    long long integer = PyLong_CheckExact(o) ? PyLong_AsLongLongAndOverflow(o, &overflow) : LLONG_MAX;
    *value = (double)integer;
    return integer > -(1LL << 53) && integer < 1LL << 53 && !overflow;
}

/* `plain` serves where doubles hold beta and alpha. If it writes, `scaled`'s result is assigned to match. */
static lz_tensor add_product(with_doubles plain, with_numbers scaled, bool writes, const argument *a) {
    double beta_value, alpha_value;
    if (as_exact_double(OBJECT(3), &beta_value) && as_exact_double(OBJECT(4), &alpha_value))
        return plain(TENSOR(0), TENSOR(1), TENSOR(2), beta_value, alpha_value);
    lz_tensor beta = operand(OBJECT(3)), alpha = is_none(beta) ? beta : operand(OBJECT(4));
    if (is_none(alpha)) return LZ_NONE;
    lz_tensor result = scaled(TENSOR(0), TENSOR(1), TENSOR(2), beta, alpha);
    return writes ? lz_assign_(TENSOR(0), result) : result;
}

#define SCALES ", *, beta: object = 1, alpha: object = 1"
#define ADDMM "input: Tensor, mat1: Tensor, mat2: Tensor"
#define ADDMV "input: Tensor, mat: Tensor, vec: Tensor"
#define ADDBMM "input: Tensor, batch1: Tensor, batch2: Tensor"

#define ROWS(OP, QUERY) \
    OP(dot, BOTH, "input: Tensor, tensor: Tensor", lz_dot(TENSOR(0), TENSOR(1))) \
    OP(mv, BOTH, "input: Tensor, vec: Tensor", lz_mv(TENSOR(0), TENSOR(1))) \
    OP(mm, BOTH, "input: Tensor, mat2: Tensor", lz_mm(TENSOR(0), TENSOR(1))) \
    OP(bmm, BOTH, "input: Tensor, mat2: Tensor", lz_bmm(TENSOR(0), TENSOR(1))) \
    OP(matmul, BOTH, "input: Tensor, other: Tensor", lz_matmul(TENSOR(0), TENSOR(1))) \
    OP(outer, BOTH, "input: Tensor, vec2: Tensor", lz_outer(TENSOR(0), TENSOR(1))) \
    OP(_tensordot, FUNCTION, "a: Tensor, b: Tensor, a_dims: ints, b_dims: ints", \
       lz_tensordot(TENSOR(0), TENSOR(1), INTS(2), INTS(3))) \
    OP(einsum, FUNCTION, "equation: str, operands: Tensors...", IF_ANY_TENSORS(1, lz_einsum(STR(0), TENSORS(1)))) \
    OP(addmm, BOTH, ADDMM SCALES, add_product(lz_addmm, lz_addmm_scaled, false, a)) \
    OP(addmm_, METHOD, ADDMM SCALES, add_product(lz_addmm_, lz_addmm_scaled, true, a)) \
    OP(addmv, BOTH, ADDMV SCALES, add_product(lz_addmv, lz_addmv_scaled, false, a)) \
    OP(addmv_, METHOD, ADDMV SCALES, add_product(lz_addmv_, lz_addmv_scaled, true, a)) \
    OP(addbmm, BOTH, ADDBMM SCALES, add_product(lz_addbmm, lz_addbmm_scaled, false, a)) \
    OP(addbmm_, METHOD, ADDBMM SCALES, add_product(lz_addbmm_, lz_addbmm_scaled, true, a)) \
    OP(baddbmm, BOTH, ADDBMM SCALES, add_product(lz_baddbmm, lz_baddbmm_scaled, false, a)) \
    OP(baddbmm_, METHOD, ADDBMM SCALES, add_product(lz_baddbmm_, lz_baddbmm_scaled, true, a)) \
    OP(_addmm_activation, FUNCTION, ADDMM ", *, beta: float = 1, alpha: float = 1, use_gelu: bool = False", \
       lz_addmm_activation(TENSOR(0), TENSOR(1), TENSOR(2), FLOAT(3), FLOAT(4), BOOL(5)))

DEFINE_TABLE(product_ops, ROWS);
