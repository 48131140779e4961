/* Products. */
#ifndef LAZULI_PRODUCTS_H
#define LAZULI_PRODUCTS_H

#include "types.h"

LZ_API lz_tensor lz_dot(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_mv(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_mm(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_bmm(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_matmul(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_outer(lz_tensor a, lz_tensor b);
LZ_API lz_tensor lz_linear(lz_tensor input, lz_tensor weight, lz_tensor bias);
LZ_API lz_tensor lz_tensordot(lz_tensor a, lz_tensor b, lz_ints a_dims, lz_ints b_dims);
LZ_API lz_tensor lz_einsum(const char *equation, const lz_tensor *operands, int64_t count);

/* "highest", the default, keeps float32 factors whole. "high" lets the matrix products that are called from now on
 * round them to TF32, and "medium" to bfloat16, where that is faster. Sums stay float32, and convolutions are not
 * affected. */
LZ_API lz_status lz_set_float32_matmul_precision(lz_context *ctx, const char *precision);
LZ_API const char *lz_get_float32_matmul_precision(lz_context *ctx);

/* beta * t + alpha * (a @ b). A zero beta never reads `t`, and a zero alpha never reads the factors. */
LZ_API lz_tensor lz_addmm(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha);
LZ_API lz_tensor lz_addmv(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha);
LZ_API lz_tensor lz_addbmm(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha);
LZ_API lz_tensor lz_baddbmm(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha);
LZ_API lz_tensor lz_addmm_(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha);
LZ_API lz_tensor lz_addmv_(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha);
LZ_API lz_tensor lz_addbmm_(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha);
LZ_API lz_tensor lz_baddbmm_(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha);

/* The same with numbers as beta and alpha: complex ones, 64-bit integers or a program's arguments. */
LZ_API lz_tensor lz_addmm_scaled(lz_tensor t, lz_tensor a, lz_tensor b, lz_tensor beta, lz_tensor alpha);
LZ_API lz_tensor lz_addmv_scaled(lz_tensor t, lz_tensor a, lz_tensor b, lz_tensor beta, lz_tensor alpha);
LZ_API lz_tensor lz_addbmm_scaled(lz_tensor t, lz_tensor a, lz_tensor b, lz_tensor beta, lz_tensor alpha);
LZ_API lz_tensor lz_baddbmm_scaled(lz_tensor t, lz_tensor a, lz_tensor b, lz_tensor beta, lz_tensor alpha);

/* addmm followed by GELU or ReLU, rounded once. */
LZ_API lz_tensor lz_addmm_activation(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha, bool use_gelu);

/* Python: function, method; dim=None */
LZ_API lz_tensor lz_vdot(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_inner(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_kron(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_cross(lz_tensor t, lz_tensor other, int64_t dim);

/* Python: function, method, in_place; *, beta=1, alpha=1 */
LZ_API lz_tensor lz_addr(lz_tensor t, lz_tensor vec1, lz_tensor vec2, lz_tensor beta, lz_tensor alpha);

#endif
