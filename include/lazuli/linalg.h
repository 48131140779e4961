/* Linear algebra. A matrix is the last two dimensions of a tensor of float32, float64 or complex numbers, and the
 * others are a batch. A matrix that a method cannot take, such as a singular one, is an error at the sync that meets
 * it. */
#ifndef LAZULI_LINALG_H
#define LAZULI_LINALG_H

#include "types.h"

/* ---- Solving ---- */

/* Python: linalg; *, upper, left=True, unitriangular=False */
LZ_API lz_tensor lz_linalg_solve(lz_tensor A, lz_tensor B, bool left);
LZ_API lz_tensor lz_linalg_solve_triangular(lz_tensor A, lz_tensor B, bool upper, bool left, bool unitriangular);
LZ_API lz_tensor lz_linalg_inv(lz_tensor A);

typedef struct lz_checked_solution {
    lz_tensor result, info;
} lz_checked_solution;

typedef struct lz_checked_inverse {
    lz_tensor inverse, info;
} lz_checked_inverse;

/* The `_ex` forms are no error unless `check_errors`. Their `info` is 0, or the step that failed, counted from 1. */
/* Python: linalg; *, left=True, check_errors=False */
LZ_API lz_checked_solution lz_linalg_solve_ex(lz_tensor A, lz_tensor B, bool left, bool check_errors);
LZ_API lz_checked_inverse lz_linalg_inv_ex(lz_tensor A, bool check_errors);

/* Python: linalg; ind=2, dims=None */
LZ_API lz_tensor lz_linalg_tensorinv(lz_tensor A, int64_t ind);
LZ_API lz_tensor lz_linalg_tensorsolve(lz_tensor A, lz_tensor B, lz_ints dims);

typedef enum lz_lstsq_driver { LZ_LSTSQ_GELSY, LZ_LSTSQ_GELS, LZ_LSTSQ_GELSD, LZ_LSTSQ_GELSS } lz_lstsq_driver;

typedef struct lz_least_squares {
    lz_tensor solution, residuals, rank, singular_values;
} lz_least_squares;

/* A NaN `rcond` is the dtype's epsilon times the longer side. */
/* Python: linalg; rcond=None, *, driver=None */
LZ_API lz_least_squares lz_linalg_lstsq(lz_tensor A, lz_tensor B, double rcond, lz_lstsq_driver driver);

/* ---- Determinants ---- */

typedef struct lz_signed_logarithm {
    lz_tensor sign, logabsdet;
} lz_signed_logarithm;

/* Python: function, method, linalg */
LZ_API lz_tensor lz_linalg_det(lz_tensor A);
LZ_API lz_signed_logarithm lz_linalg_slogdet(lz_tensor A);

/* Python: function, method */
LZ_API lz_tensor lz_logdet(lz_tensor t);

/* ---- Cholesky ---- */

typedef struct lz_checked_cholesky {
    lz_tensor L, info;
} lz_checked_cholesky;

/* Python: linalg; *, upper=False, check_errors=False */
LZ_API lz_tensor lz_linalg_cholesky(lz_tensor A, bool upper);
LZ_API lz_checked_cholesky lz_linalg_cholesky_ex(lz_tensor A, bool upper, bool check_errors);

/* Python: function, method; upper=False */
LZ_API lz_tensor lz_cholesky_solve(lz_tensor t, lz_tensor L, bool upper);
LZ_API lz_tensor lz_cholesky_inverse(lz_tensor t, bool upper);

/* ---- LU ---- */

typedef struct lz_packed_lu {
    lz_tensor LU, pivots;
} lz_packed_lu;

typedef struct lz_checked_lu {
    lz_tensor LU, pivots, info;
} lz_checked_lu;

typedef struct lz_lu_factors {
    lz_tensor P, L, U;
} lz_lu_factors;

/* `pivot` must be true, as on PyTorch's CPU. */
/* Python: linalg; *, pivot=True, check_errors=False, left=True, adjoint=False */
LZ_API lz_lu_factors lz_linalg_lu(lz_tensor A, bool pivot);
LZ_API lz_packed_lu lz_linalg_lu_factor(lz_tensor A, bool pivot);
LZ_API lz_checked_lu lz_linalg_lu_factor_ex(lz_tensor A, bool pivot, bool check_errors);
LZ_API lz_tensor lz_linalg_lu_solve(lz_tensor LU, lz_tensor pivots, lz_tensor B, bool left, bool adjoint);

/* Python: function; unpack_data=True, unpack_pivots=True */
LZ_API lz_lu_factors lz_lu_unpack(lz_tensor LU_data, lz_tensor LU_pivots, bool unpack_data, bool unpack_pivots);

/* ---- QR ---- */

typedef enum lz_qr_mode { LZ_QR_REDUCED, LZ_QR_COMPLETE, LZ_QR_R } lz_qr_mode;

typedef struct lz_qr_factors {
    lz_tensor Q, R;
} lz_qr_factors;

typedef struct lz_reflectors {
    lz_tensor a, tau;
} lz_reflectors;

/* Python: linalg; mode=reduced */
LZ_API lz_qr_factors lz_linalg_qr(lz_tensor A, lz_qr_mode mode);
LZ_API lz_tensor lz_linalg_householder_product(lz_tensor A, lz_tensor tau);

/* Python: function, method; left=True, transpose=False */
LZ_API lz_reflectors lz_geqrf(lz_tensor t);
LZ_API lz_tensor lz_ormqr(lz_tensor t, lz_tensor tau, lz_tensor other, bool left, bool transpose);

/* ---- Eigenvalues and singular values ---- */

typedef struct lz_spectrum {
    lz_tensor eigenvalues, eigenvectors;
} lz_spectrum;

typedef struct lz_svd_factors {
    lz_tensor U, S, Vh;
} lz_svd_factors;

typedef struct lz_polar_factors {
    lz_tensor U, H;
} lz_polar_factors;

/* `UPLO` is "L" or "U": the triangle that is read. */
/* Python: linalg; UPLO=L, full_matrices=True */
LZ_API lz_spectrum lz_linalg_eigh(lz_tensor A, const char *UPLO);
LZ_API lz_tensor lz_linalg_eigvalsh(lz_tensor A, const char *UPLO);
LZ_API lz_spectrum lz_linalg_eig(lz_tensor A);
LZ_API lz_tensor lz_linalg_eigvals(lz_tensor A);
LZ_API lz_svd_factors lz_linalg_svd(lz_tensor A, bool full_matrices);
LZ_API lz_tensor lz_linalg_svdvals(lz_tensor A);
LZ_API lz_polar_factors lz_linalg_polar(lz_tensor A);
LZ_API lz_tensor lz_linalg_matrix_sqrth(lz_tensor A);

/* Singular values up to the greater of `atol` and `rtol` times the largest count as 0. Either may be LZ_NONE. */
LZ_API lz_tensor lz_linalg_pinv(lz_tensor A, lz_tensor atol, lz_tensor rtol, bool hermitian);
LZ_API lz_tensor lz_linalg_matrix_rank(lz_tensor A, lz_tensor atol, lz_tensor rtol, bool hermitian);

/* ---- Norms ---- */

/* The orders of a matrix norm are 1, 2, infinity and their negatives, and these two, which are no norm's otherwise. */
#define LZ_FROBENIUS_NORM 0.25
#define LZ_NUCLEAR_NORM 0.75

/* LZ_NO_INTS is the last two dimensions. */
LZ_API lz_tensor lz_linalg_matrix_norm(lz_tensor A, double ord, lz_ints dim, bool keepdim, lz_dtype dtype);
LZ_API lz_tensor lz_linalg_cond(lz_tensor A, double p);

/* ---- Products and powers ---- */

/* Python: function, method, linalg */
LZ_API lz_tensor lz_linalg_matrix_power(lz_tensor A, int64_t n);
LZ_API lz_tensor lz_linalg_matrix_exp(lz_tensor A);

/* Python: linalg; *, dim=-1, N=None */
LZ_API lz_tensor lz_linalg_multi_dot(const lz_tensor *tensors, int64_t count);
LZ_API lz_tensor lz_linalg_vecdot(lz_tensor x, lz_tensor y, int64_t dim);
LZ_API lz_tensor lz_linalg_vander(lz_tensor x, lz_extent N);

#endif
