/* The Cholesky, LU and QR factorisations, and determinants. */
#include "ops/linalg/matrices.h"
#include "support/float_state.h"

static bool factor_cholesky(lz_checked_cholesky *result, lz_tensor a, bool upper, bool check_errors) {
    if (!are_square(a)) return false;
    factors f = FACTORED(METHOD_CHOLESKY, upper ? transposed(a) : a);
    lz_tensor factor = upper ? transposed(f.at[0]) : f.at[0];
    *result = (lz_checked_cholesky){check_errors ? unless_failed(factor, f.at[1], REQUIRE_DEFINITE) : factor, f.at[1]};
    return true;
}

lz_checked_cholesky lz_linalg_cholesky_ex(lz_tensor A, bool upper, bool check_errors) {
    return COMPOSED_STRUCT("linalg.cholesky_ex", lz_checked_cholesky, INPUTS(1, A), factor_cholesky, A, upper,
                           check_errors);
}

lz_tensor lz_linalg_cholesky(lz_tensor A, bool upper) {
    lz_checked_cholesky result;
    return COMPOSED("linalg.cholesky", INPUTS(1, A), factor_cholesky(&result, A, upper, true) ? result.L : refusal(A));
}

/* ---- LU ---- */

static bool factor_lu(lz_packed_lu *result, lz_tensor a, bool pivot, bool check_errors) {
    if (!are_matrices(a)) return false;
    if (!pivot) return BAD_ARGUMENT(builder_for(a), "it always pivots");
    factors f = FACTORED(METHOD_LU, a);
    *result =
        (lz_packed_lu){check_errors ? provided(f.at[0], diagonal_of(f.at[0]), REQUIRE_INVERTIBLE) : f.at[0], f.at[1]};
    return true;
}

lz_packed_lu lz_linalg_lu_factor(lz_tensor A, bool pivot) {
    return COMPOSED_STRUCT("linalg.lu_factor", lz_packed_lu, INPUTS(1, A), factor_lu, A, pivot, true);
}

static bool factor_lu_with_info(lz_checked_lu *result, lz_tensor a, bool pivot, bool check_errors) {
    lz_packed_lu f;
    if (!factor_lu(&f, a, pivot, check_errors)) return false;
    lz_tensor zeros_so_far = lz_cumsum(lz_logical_not(diagonal_of(f.LU)), -1);
    lz_tensor first_zero = lz_add(lz_sum(lz_logical_not(zeros_so_far), LZ_INTS(-1), false), integer_for(a, 1));
    *result =
        (lz_checked_lu){f.LU, f.pivots, lz_to(lz_mul(first_zero, lz_any(zeros_so_far, LZ_INTS(-1), false)), LZ_INT32)};
    return true;
}

lz_checked_lu lz_linalg_lu_factor_ex(lz_tensor A, bool pivot, bool check_errors) {
    return COMPOSED_STRUCT("linalg.lu_factor_ex", lz_checked_lu, INPUTS(1, A), factor_lu_with_info, A, pivot,
                           check_errors);
}

/* Row i of L U is row order[i] of the matrix. */
static lz_tensor order_of_rows(lz_tensor lu, lz_tensor pivots) {
    const tensor *p = op_argument(lu) ? op_argument(pivots) : NULL;
    return plain_result(lu.context, NULL, p ? row_order(builder_of(p), tensor_read(p), size_along(lu, -2)) : NULL);
}

static lz_tensor checked_pivots(lz_tensor lu, lz_tensor pivots) {
    if (lz_dtype_of(pivots) != LZ_INT32) return REFUSED(lu, "pivots must be int32, as lu_factor gives them");
    if (!have_same_shape(diagonal_of(lu), pivots)) return refusal(lu);
    lz_tensor is_a_row =
        lz_logical_and(lz_ge(pivots, integer_for(lu, 1)), lz_le(pivots, size_number(lu, size_along(lu, -2))));
    return provided(pivots, is_a_row, REQUIRE_PIVOTS);
}

static bool unpack(lz_lu_factors *result, lz_tensor lu, lz_tensor pivots, bool wants_data, bool wants_pivots) {
    *result = (lz_lu_factors){nothing_like(lu, LZ_INFER), nothing_like(lu, LZ_INFER), nothing_like(lu, LZ_INFER)};
    if (wants_pivots) {
        lz_tensor rows = lz_unsqueeze(counting(lu, size_along(lu, -2)), 1);
        result->P = in_dtype_of(lz_eq(rows, lz_unsqueeze(order_of_rows(lu, pivots), -2)), lu);
    }
    if (wants_data) {
        result->L = with_unit_diagonal(lz_tril(first_along(lu, -1, shorter_side(lu)), 0));
        result->U = lz_triu(first_along(lu, -2, shorter_side(lu)), 0);
    }
    return true;
}

static bool factor_and_unpack(lz_lu_factors *result, lz_tensor a, bool pivot) {
    lz_packed_lu f;
    return factor_lu(&f, a, pivot, false) && unpack(result, f.LU, f.pivots, true, true);
}

lz_lu_factors lz_linalg_lu(lz_tensor A, bool pivot) {
    return COMPOSED_STRUCT("linalg.lu", lz_lu_factors, INPUTS(1, A), factor_and_unpack, A, pivot);
}

static bool unpack_given(lz_lu_factors *result, lz_tensor lu, lz_tensor pivots, bool wants_data, bool wants_pivots) {
    return are_matrices(lu) &&
           unpack(result, lu, wants_pivots ? checked_pivots(lu, pivots) : pivots, wants_data, wants_pivots);
}

lz_lu_factors lz_lu_unpack(lz_tensor LU_data, lz_tensor LU_pivots, bool unpack_data, bool unpack_pivots) {
    return COMPOSED_STRUCT("lu_unpack", lz_lu_factors, INPUTS(2, LU_data, LU_pivots), unpack_given, LU_data, LU_pivots,
                           unpack_data, unpack_pivots);
}

static lz_tensor rows_in_order(lz_tensor t, lz_tensor order) {
    lz_tensor parts[] = {t, lz_unsqueeze(order, -1)};
    return lz_broadcast_tensors(parts, 2, parts, 2) < 0 ? refusal(t) : lz_gather(parts[0], -2, parts[1]);
}

static lz_tensor solution_by_lu(lz_tensor lu, lz_tensor pivots, lz_tensor b, bool adjoint) {
    lz_tensor order = order_of_rows(lu, pivots), l = with_unit_diagonal(lu);
    if (!adjoint) return over_upper(lu, over_lower(l, rows_in_order(b, order)));
    return rows_in_order(over_upper(adjoint_of(l), over_lower(adjoint_of(lu), b)), lz_sort(order, -1, false).indices);
}

static lz_tensor solution_by_given_lu(lz_tensor lu, lz_tensor pivots, lz_tensor b, bool left, bool adjoint) {
    if (!are_square(lu) || !are_matrices(b) || !have_same_dtype(lu, b) || !sizes_agree(lu, -1, b, left ? -2 : -1))
        return refusal(lu);
    pivots = checked_pivots(lu, pivots);
    if (left) return solution_by_lu(lu, pivots, b, adjoint);
    return lz_resolve_conj(adjoint_of(solution_by_lu(lu, pivots, adjoint_of(b), !adjoint)));
}

lz_tensor lz_linalg_lu_solve(lz_tensor LU, lz_tensor pivots, lz_tensor B, bool left, bool adjoint) {
    return COMPOSED("linalg.lu_solve", INPUTS(3, LU, pivots, B), solution_by_given_lu(LU, pivots, B, left, adjoint));
}

/* ---- Determinants ---- */

/* Factors whose product is the determinant: U's diagonal, negated where rows were swapped. */
static lz_tensor signed_diagonal(lz_tensor lu, lz_tensor pivots) {
    lz_tensor stays = lz_eq(lz_sub(pivots, integer_for(lu, 1)), counting(lu, size_along(lu, -1)));
    return lz_where(stays, diagonal_of(lu), lz_neg(diagonal_of(lu)));
}

/* A zero with the derivatives of the logarithm of the determinant of `a`, whose factors are constants here. It is the
 * series of log det(I + E), in which E is 0, so only as many terms count as there are derivatives. */
static lz_tensor logarithm_change(lz_tensor a, lz_tensor lu, lz_tensor pivots) {
    lz_tensor zeros = lz_zeros_like(a, LZ_INFER, LZ_CONTIGUOUS_FORMAT);
    lz_tensor step = with_derivative_of(zeros, solution_by_lu(lu, pivots, a, false)), power = step;
    lz_tensor series = diagonal_of(step);
    for (int k = 2; k <= derivative_order(a); k++) {
        power = lz_neg(lz_matmul(power, step));
        series = lz_add(series, lz_div(diagonal_of(power), integer_for(a, k)));
    }
    return lz_sum(series, LZ_INTS(-1), false);
}

/* A singular matrix has the derivatives of a neighbour that is not. */
static lz_tensor determinant(lz_tensor a) {
    USE_DEFAULT_FLOAT_STATE;
    if (!are_square(a)) return refusal(a);
    int order = derivative_order(a);
    factors f = FACTORED(METHOD_LU, order ? lz_detach(a) : a);
    lz_tensor lu = f.at[0], value = lz_prod(signed_diagonal(lu, f.at[1]), LZ_INTS(-1), false);
    if (!order || extent_equal(builder_for(a)->symbols, size_along(a, -1), 0)) return value;
    lz_tensor scale = lz_amax(lz_abs(lu), LZ_INTS(-2, -1), true);
    scale = lz_mul_scalar(lz_add(scale, lz_logical_not(scale)), pow(epsilon_of(a), 1.0 / order));
    lu = lz_where(lz_logical_and(identity_like(lu), lz_logical_not(lu)), in_dtype_of(scale, lu), lu);
    lz_tensor nearby = lz_prod(signed_diagonal(lu, f.at[1]), LZ_INTS(-1), false);
    return with_derivative_of(value, lz_mul(nearby, lz_exp(logarithm_change(a, lu, f.at[1]))));
}

lz_tensor lz_linalg_det(lz_tensor A) {
    return COMPOSED("linalg.det", INPUTS(1, A), determinant(A));
}

static bool signed_logarithm(lz_signed_logarithm *result, lz_tensor a) {
    if (!are_square(a)) return false;
    bool is_moving = derivative_order(a);
    factors f = FACTORED(METHOD_LU, is_moving ? lz_detach(a) : a);
    lz_tensor diagonal = signed_diagonal(f.at[0], f.at[1]);
    *result = (lz_signed_logarithm){lz_prod(lz_sgn(diagonal), LZ_INTS(-1), false),
                                    lz_sum(lz_log(lz_abs(diagonal)), LZ_INTS(-1), false)};
    if (!is_moving) return true;
    lz_tensor change = logarithm_change(a, f.at[0], f.at[1]);
    result->logabsdet = lz_add(result->logabsdet, lz_real(change));
    if (kind_of(lz_dtype_of(a)) == KIND_COMPLEX)
        result->sign = lz_mul(result->sign, lz_exp(lz_sub(change, lz_real(change))));
    return true;
}

lz_signed_logarithm lz_linalg_slogdet(lz_tensor A) {
    return COMPOSED_STRUCT("linalg.slogdet", lz_signed_logarithm, INPUTS(1, A), signed_logarithm, A);
}

lz_tensor lz_logdet(lz_tensor t) {
    lz_signed_logarithm s;
    return COMPOSED("logdet", INPUTS(1, t), signed_logarithm(&s, t) ? lz_add(lz_log(s.sign), s.logabsdet) : refusal(t));
}

/* ---- QR ---- */

static bool factor_qr(lz_qr_factors *result, lz_tensor a, lz_qr_mode mode) {
    if (!are_matrices(a)) return false;
    if ((unsigned)mode > LZ_QR_R) return BAD_ARGUMENT(builder_for(a), "%d is not a mode", (int)mode);
    if (mode == LZ_QR_R && !derivative_order(a)) {
        lz_tensor r = lz_triu(first_along(FACTORED(METHOD_REFLECTORS, a).at[0], -2, shorter_side(a)), 0);
        *result = (lz_qr_factors){nothing_like(a, LZ_INFER), r};
        return true;
    }
    bool completes =
        mode == LZ_QR_COMPLETE && !extent_at_most(builder_for(a)->symbols, size_along(a, -2), size_along(a, -1));
    factors f = FACTORED(completes ? METHOD_QR_COMPLETE : METHOD_QR, a);
    *result = (lz_qr_factors){mode == LZ_QR_R ? nothing_like(a, LZ_INFER) : f.at[0], f.at[1]};
    return true;
}

lz_qr_factors lz_linalg_qr(lz_tensor A, lz_qr_mode mode) {
    return COMPOSED_STRUCT("linalg.qr", lz_qr_factors, INPUTS(1, A), factor_qr, A, mode);
}

static bool find_reflectors(lz_reflectors *result, lz_tensor a) {
    if (!are_matrices(a)) return false;
    factors f = FACTORED(METHOD_REFLECTORS, a);
    *result = (lz_reflectors){f.at[0], f.at[1]};
    return true;
}

lz_reflectors lz_geqrf(lz_tensor t) {
    return COMPOSED_STRUCT("geqrf", lz_reflectors, INPUTS(1, t), find_reflectors, t);
}

/* Q x or its adjoint's. All the reflectors together are I - V T V^H, where T is a triangular solve. With no `x`, it is
 * the first columns of the identity, so that V^H x is a slice. */
static lz_tensor reflected(lz_tensor a, lz_tensor tau, lz_tensor x, bool is_adjoint) {
    if (!are_matrices(a) || !have_same_dtype(a, tau) || !has_rank(tau, "tau", lz_dim(a) - 1, lz_dim(a) - 1))
        return refusal(a);
    if (!extent_at_most(builder_for(a)->symbols, size_along(tau, -1), shorter_side(a)))
        return REFUSED(a, "%s has fewer reflectors than tau of shape %s", SHAPE_OF(a), SHAPE_OF(tau));
    lz_tensor v = with_unit_diagonal(lz_tril(first_along(a, -1, size_along(tau, -1)), 0));
    if (!have_same_shape(diagonal_of(v), tau)) return refusal(a);
    lz_tensor scales = lz_unsqueeze(is_adjoint ? lz_conj(tau) : tau, -1);
    lz_tensor overlaps = with_unit_diagonal(lz_mul(scales, lz_matmul(adjoint_of(v), v)));
    lz_tensor along = is_none(x) ? first_along(adjoint_of(v), -1, size_along(a, -1)) : lz_matmul(adjoint_of(v), x);
    along = (is_adjoint ? over_lower : over_upper)(overlaps, lz_mul(scales, along));
    return lz_sub(is_none(x) ? identity_like(a) : x, lz_matmul(v, along));
}

static lz_tensor product_of_reflectors(lz_tensor a, lz_tensor tau) {
    if (are_matrices(a) && !extent_at_most(builder_for(a)->symbols, size_along(a, -1), size_along(a, -2)))
        return REFUSED(a, "the matrices of %s have more columns than rows", SHAPE_OF(a));
    return reflected(a, tau, LZ_NONE, false);
}

lz_tensor lz_linalg_householder_product(lz_tensor A, lz_tensor tau) {
    return COMPOSED("linalg.householder_product", INPUTS(2, A, tau), product_of_reflectors(A, tau));
}

static lz_tensor times_reflectors(lz_tensor a, lz_tensor tau, lz_tensor other, bool left, bool transpose) {
    if (!are_matrices(a) || !has_rank(other, "the other tensor", lz_dim(a), lz_dim(a)) || !have_same_dtype(a, other) ||
        !sizes_agree(a, -2, other, left ? -2 : -1))
        return refusal(a);
    if (left) return reflected(a, tau, other, transpose);
    return lz_resolve_conj(adjoint_of(reflected(a, tau, adjoint_of(other), !transpose)));
}

lz_tensor lz_ormqr(lz_tensor t, lz_tensor tau, lz_tensor other, bool left, bool transpose) {
    return COMPOSED("ormqr", INPUTS(3, t, tau, other), times_reflectors(t, tau, other, left, transpose));
}
