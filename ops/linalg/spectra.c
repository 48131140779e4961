/* Eigenvalues and singular values, and what is made of them. */
#include "ops/linalg/matrices.h"
#include "support/float_state.h"

/* The results of a method that may not converge, each of which is an error if it does not. */
static factors converged(linalg_method method, lz_tensor a) {
    factors f = FACTORED(method, a);
    int status = method_table[method].result_count - 1;
    for (int k = 0; k < status; k++) f.at[k] = unless_failed(f.at[k], f.at[status], REQUIRE_SPECTRUM);
    return f;
}

/* `triangle` is NULL unless the matrix is Hermitian. */
static bool find_spectrum(lz_spectrum *result, linalg_method method, lz_tensor a, const char *triangle) {
    if (!are_square(a)) return false;
    bool is_upper = triangle && !strcasecmp(triangle, "U");
    if (method < METHOD_EIG && !is_upper && (!triangle || strcasecmp(triangle, "L")))
        return BAD_ARGUMENT(builder_for(a), "UPLO must be \"L\" or \"U\"");
    factors f = converged(method, is_upper ? adjoint_of(a) : a);
    *result = (lz_spectrum){f.at[0], f.at[1]};
    return true;
}

static lz_tensor eigenvalues(linalg_method method, lz_tensor a, const char *triangle) {
    linalg_method with_vectors = method == METHOD_EIGVALSH ? METHOD_EIGH : METHOD_EIG; /* which a derivative needs */
    lz_spectrum s;
    return find_spectrum(&s, derivative_order(a) ? with_vectors : method, a, triangle) ? s.eigenvalues : refusal(a);
}

lz_spectrum lz_linalg_eigh(lz_tensor A, const char *UPLO) {
    return COMPOSED_STRUCT("linalg.eigh", lz_spectrum, INPUTS(1, A), find_spectrum, METHOD_EIGH, A, UPLO);
}

lz_tensor lz_linalg_eigvalsh(lz_tensor A, const char *UPLO) {
    return COMPOSED("linalg.eigvalsh", INPUTS(1, A), eigenvalues(METHOD_EIGVALSH, A, UPLO));
}

lz_spectrum lz_linalg_eig(lz_tensor A) {
    return COMPOSED_STRUCT("linalg.eig", lz_spectrum, INPUTS(1, A), find_spectrum, METHOD_EIG, A, NULL);
}

lz_tensor lz_linalg_eigvals(lz_tensor A) {
    return COMPOSED("linalg.eigvals", INPUTS(1, A), eigenvalues(METHOD_EIGVALS, A, NULL));
}

static bool decompose(lz_svd_factors *result, lz_tensor a, bool full_matrices) {
    if (!are_matrices(a)) return false;
    factors f = converged(full_matrices ? METHOD_SVD_FULL : METHOD_SVD, a);
    *result = (lz_svd_factors){f.at[1], f.at[0], f.at[2]};
    return true;
}

lz_svd_factors lz_linalg_svd(lz_tensor A, bool full_matrices) {
    return COMPOSED_STRUCT("linalg.svd", lz_svd_factors, INPUTS(1, A), decompose, A, full_matrices);
}

static lz_tensor singular_values(lz_tensor a) {
    return are_matrices(a) ? converged(derivative_order(a) ? METHOD_SVD : METHOD_SVDVALS, a).at[0] : refusal(a);
}

lz_tensor lz_linalg_svdvals(lz_tensor A) {
    return COMPOSED("linalg.svdvals", INPUTS(1, A), singular_values(A));
}

/* left diag(values) right */
static lz_tensor recomposed(lz_tensor left, lz_tensor values, lz_tensor right) {
    return lz_matmul(lz_mul(left, lz_unsqueeze(values, -2)), right);
}

/* The square root of the Hermitian `a`, given the root's spectrum as constants. Each of Newton's steps, on a residual
 * that is 0, makes one more derivative right. Unlike the vectors' own, these hold where eigenvalues repeat. */
static lz_tensor root_of(lz_tensor a, lz_tensor vectors, lz_tensor roots) {
    lz_tensor value = recomposed(vectors, roots, adjoint_of(vectors)), root = value;
    lz_tensor sums = lz_add(lz_unsqueeze(roots, -1), lz_unsqueeze(roots, -2));
    for (int step = derivative_order(a); step; step--) {
        lz_tensor residual = lz_sub(lz_mul_scalar(lz_add(a, adjoint_of(a)), 0.5), lz_matmul(root, root));
        lz_tensor change = lz_div(lz_matmul(adjoint_of(vectors), lz_matmul(residual, vectors)), sums);
        root = with_derivative_of(value, lz_add(root, lz_matmul(vectors, lz_matmul(change, adjoint_of(vectors)))));
    }
    return root;
}

static lz_tensor hermitian_root(lz_tensor a) {
    lz_spectrum s;
    if (!find_spectrum(&s, METHOD_EIGH, derivative_order(a) ? lz_detach(a) : a, "L")) return refusal(a);
    return root_of(a, s.eigenvectors, lz_sqrt(lz_clamp(s.eigenvalues, integer_for(a, 0), LZ_NONE)));
}

lz_tensor lz_linalg_matrix_sqrth(lz_tensor A) {
    return COMPOSED("linalg.matrix_sqrth", INPUTS(1, A), hermitian_root(A));
}

static bool factor_polar(lz_polar_factors *result, lz_tensor a) {
    lz_svd_factors f;
    bool is_moving = derivative_order(a);
    if (!decompose(&f, is_moving ? lz_detach(a) : a, false)) return false;
    if (!extent_at_most(builder_for(a)->symbols, size_along(a, -1), size_along(a, -2)))
        return BAD_ARGUMENT(builder_for(a), "the matrices of %s have more columns than rows", SHAPE_OF(a));
    lz_tensor u = lz_matmul(f.U, f.Vh), h = root_of(lz_matmul(adjoint_of(a), a), adjoint_of(f.Vh), f.S);
    if (is_moving) u = with_derivative_of(u, lz_linalg_solve_ex(h, a, false, false).result);
    *result = (lz_polar_factors){u, h};
    return true;
}

lz_polar_factors lz_linalg_polar(lz_tensor A) {
    return COMPOSED_STRUCT("linalg.polar", lz_polar_factors, INPUTS(1, A), factor_polar, A);
}

/* ---- Rank ---- */

static lz_tensor default_tolerance(lz_tensor a) {
    extent longer = extent_maximum(builder_for(a)->symbols, size_along(a, -2), size_along(a, -1));
    return lz_mul_scalar(size_number(a, longer), epsilon_of(a));
}

/* Which of the singular values or eigenvalues of `a` count. */
static lz_tensor is_significant(lz_tensor a, lz_tensor values, lz_tensor atol, lz_tensor rtol) {
    if (is_none(atol)) atol = real_for(a, 0);
    if (is_none(rtol)) rtol = lz_mul(default_tolerance(a), lz_le(atol, real_for(a, 0)));
    if (!has_kind(atol, ON_REAL) || !has_kind(rtol, ON_REAL)) return refusal(a);
    lz_tensor magnitudes = lz_abs(values);
    lz_tensor largest = lz_amax(lz_pad(magnitudes, LZ_INTS(0, 1), LZ_PAD_CONSTANT, LZ_NONE), LZ_INTS(-1), false);
    return lz_gt(magnitudes, lz_unsqueeze(lz_maximum(atol, lz_mul(rtol, largest)), -1));
}

static lz_tensor rank_of(lz_tensor a, lz_tensor atol, lz_tensor rtol, bool hermitian) {
    lz_tensor values = hermitian ? eigenvalues(METHOD_EIGVALSH, lz_detach(a), "L") : singular_values(lz_detach(a));
    return lz_dim(values) < 0 ? values : lz_sum(is_significant(a, values, atol, rtol), LZ_INTS(-1), false);
}

lz_tensor lz_linalg_matrix_rank(lz_tensor A, lz_tensor atol, lz_tensor rtol, bool hermitian) {
    return COMPOSED("linalg.matrix_rank", INPUTS(1, A, atol, rtol), rank_of(A, atol, rtol, hermitian));
}

/* It has the derivatives of a matrix that keeps its rank, which hold where singular values repeat. Each step fits the
 * range and the null space to `a`, and then takes one of Newton's, which makes one more derivative right. */
static lz_tensor pseudoinverse(lz_tensor a, lz_tensor atol, lz_tensor rtol, bool hermitian) {
    int order = derivative_order(a);
    lz_tensor constant = order ? lz_detach(a) : a;
    lz_svd_factors f;
    lz_spectrum s;
    if (!(hermitian ? find_spectrum(&s, METHOD_EIGH, constant, "L") : decompose(&f, constant, false)))
        return refusal(a);
    if (hermitian) f = (lz_svd_factors){s.eigenvectors, s.eigenvalues, adjoint_of(s.eigenvectors)};
    lz_tensor inverses = lz_where(is_significant(a, f.S, atol, rtol), lz_reciprocal(f.S), integer_for(a, 0));
    lz_tensor value = recomposed(adjoint_of(f.Vh), inverses, adjoint_of(f.U)), p = value;
    for (; order; order--) {
        lz_tensor left = lz_matmul(adjoint_of(lz_matmul(p, a)), p);
        lz_tensor fitted = with_derivative_of(value, lz_matmul(lz_matmul(left, adjoint_of(p)), adjoint_of(a)));
        p = with_derivative_of(value, lz_sub(lz_mul_scalar(fitted, 2), lz_matmul(lz_matmul(fitted, a), fitted)));
    }
    return p;
}

lz_tensor lz_linalg_pinv(lz_tensor A, lz_tensor atol, lz_tensor rtol, bool hermitian) {
    return COMPOSED("linalg.pinv", INPUTS(1, A, atol, rtol), pseudoinverse(A, atol, rtol, hermitian));
}

static bool fit_least_squares(lz_least_squares *fit, lz_tensor a, lz_tensor b, double rcond, lz_lstsq_driver driver) {
    USE_DEFAULT_FLOAT_STATE;
    if ((int)driver == -1) driver = LZ_LSTSQ_GELSY;
    if ((unsigned)driver > LZ_LSTSQ_GELSS) return BAD_ARGUMENT(builder_for(a), "%d is not a driver", (int)driver);
    if (!are_matrices(a)) return false;
    bool is_vector = are_vectors_for(b, a), uses_svd = driver >= LZ_LSTSQ_GELSD;
    if (is_vector) b = lz_unsqueeze(b, -1);
    if (!are_matrices(b) || !have_same_dtype(a, b) || !sizes_agree(a, -2, b, -2)) return false;
    lz_dtype real = real_dtype(lz_dtype_of(a));
    lz_tensor rtol = isnan(rcond) ? default_tolerance(a) : real_for(a, rcond < 0 ? epsilon_of(a) : rcond), x;
    if (driver == LZ_LSTSQ_GELS) rtol = real_for(a, 0);
    *fit = (lz_least_squares){.residuals = nothing_like(a, real), .singular_values = nothing_like(a, real)};
    if (uses_svd || derivative_order(a) || derivative_order(b)) {
        x = lz_matmul(pseudoinverse(a, LZ_NONE, rtol, false), b);
        lz_tensor values = converged(METHOD_SVD, lz_detach(a)).at[0];
        fit->rank = lz_sum(is_significant(a, values, LZ_NONE, rtol), LZ_INTS(-1), false);
        if (uses_svd) fit->singular_values = values;
    } else {
        factors f = FACTORED(METHOD_LEAST_SQUARES, a, b, lz_new_full(a, LZ_INTS(1, 1), rtol, real));
        x = unless_failed(f.at[0], f.at[2], REQUIRE_SPECTRUM);
        fit->rank = f.at[1];
    }
    if (driver == LZ_LSTSQ_GELS) fit->rank = nothing_like(a, LZ_INT64);
    if (driver != LZ_LSTSQ_GELSY && !extent_at_most(builder_for(a)->symbols, size_along(a, -2), size_along(a, -1)))
        fit->residuals = lz_sum(lz_square(lz_abs(lz_sub(lz_matmul(a, x), b))), LZ_INTS(-2), false);
    fit->solution = is_vector ? lz_select(x, -1, 0) : x;
    return true;
}

lz_least_squares lz_linalg_lstsq(lz_tensor A, lz_tensor B, double rcond, lz_lstsq_driver driver) {
    return COMPOSED_STRUCT("linalg.lstsq", lz_least_squares, INPUTS(2, A, B), fit_least_squares, A, B, rcond, driver);
}

/* ---- Norms ---- */

/* The greatest of nothing is 0 here. */
static lz_tensor extreme_of(lz_tensor magnitudes, double ord) {
    if (ord < 0) return lz_amin(magnitudes, LZ_INTS(-1), false);
    bool is_empty = extent_equal(builder_for(magnitudes)->symbols, size_along(magnitudes, -1), 0);
    return (is_empty ? lz_sum : lz_amax)(magnitudes, LZ_INTS(-1), false);
}

/* Of the last two dimensions. */
static lz_tensor norm_of_matrices(lz_tensor a, double ord, lz_dtype dtype) {
    USE_DEFAULT_FLOAT_STATE;
    if (ord == LZ_FROBENIUS_NORM) return lz_vector_norm(a, 2, LZ_INTS(-2, -1), false, dtype);
    if (fabs(ord) == 1 || isinf(ord))
        return extreme_of(lz_vector_norm(a, 1, LZ_INTS(isinf(ord) ? -1 : -2), false, dtype), ord);
    if (fabs(ord) != 2 && ord != LZ_NUCLEAR_NORM) return REFUSED(a, "a matrix has no norm of order %g", ord);
    lz_tensor values = singular_values(lz_to(a, dtype));
    return ord == LZ_NUCLEAR_NORM ? lz_sum(values, LZ_INTS(-1), false) : extreme_of(values, ord);
}

static lz_tensor matrix_norm(lz_tensor a, double ord, lz_ints dim, bool keepdim, lz_dtype dtype) {
    axis_set axes;
    lz_ints last = LZ_INTS(-2, -1);
    if (!dim.count) dim = last;
    if (!has_rank(a, "a matrix", 2, LZ_MAX_RANK) || !has_kind(a, ON_INEXACT) ||
        !take_dims(builder_for(a), dim, lz_dim(a), &axes))
        return refusal(a);
    if (dim.count != 2) return REFUSED(a, "a matrix has two dimensions, not %d", dim.count);
    lz_tensor norm = norm_of_matrices(lz_movedim(a, dim, last), ord, dtype);
    for (int i = 0; keepdim && i < lz_dim(a); i++)
        if (has_axis(axes, i)) norm = lz_unsqueeze(norm, i);
    return norm;
}

lz_tensor lz_linalg_matrix_norm(lz_tensor A, double ord, lz_ints dim, bool keepdim, lz_dtype dtype) {
    return COMPOSED("linalg.matrix_norm", INPUTS(1, A), matrix_norm(A, ord, dim, keepdim, dtype));
}

static lz_tensor condition_number(lz_tensor a, double p) {
    USE_DEFAULT_FLOAT_STATE;
    if (!are_matrices(a)) return refusal(a);
    if (extent_equal(builder_for(a)->symbols, shorter_side(a), 0))
        return norm_of_matrices(a, LZ_FROBENIUS_NORM, LZ_INFER);
    if (fabs(p) == 2) {
        lz_tensor values = singular_values(a);
        return lz_div(lz_select(values, -1, p > 0 ? 0 : -1), lz_select(values, -1, p > 0 ? -1 : 0));
    }
    lz_checked_inverse inverse = lz_linalg_inv_ex(a, false);
    lz_tensor is_singular = lz_to(inverse.info, LZ_BOOL);
    lz_tensor finite = lz_where(lz_unsqueeze(lz_unsqueeze(is_singular, -1), -1), integer_for(a, 0), inverse.inverse);
    return lz_masked_fill(lz_mul(norm_of_matrices(a, p, LZ_INFER), norm_of_matrices(finite, p, LZ_INFER)), is_singular,
                          real_for(a, INFINITY));
}

lz_tensor lz_linalg_cond(lz_tensor A, double p) {
    return COMPOSED("linalg.cond", INPUTS(1, A), condition_number(A, p));
}
