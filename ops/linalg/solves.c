/* Solving square systems. */
#include "ops/linalg/matrices.h"

static bool is_system(lz_tensor a, lz_tensor b, bool left) {
    return are_square(a) && are_matrices(b) && have_same_dtype(a, b) && sizes_agree(a, -1, b, left ? -2 : -1);
}

static bool solve_checked(lz_checked_solution *s, lz_tensor a, lz_tensor b, bool left, bool check_errors) {
    if (!are_square(a)) return false;
    bool is_vector = are_vectors_for(b, a);
    if (is_vector && !left) return BAD_ARGUMENT(builder_for(a), "with left=False, B must be a matrix");
    if (is_vector) b = lz_unsqueeze(b, -1);
    if (!is_system(a, b, left)) return false;
    factors f = left ? solved_by(METHOD_SOLVE, a, b) : solved_by(METHOD_SOLVE, transposed(a), transposed(b));
    lz_tensor x = is_vector ? lz_select(f.at[0], -1, 0) : left ? f.at[0] : transposed(f.at[0]);
    *s = (lz_checked_solution){check_errors ? unless_failed(x, f.at[1], REQUIRE_INVERTIBLE) : x, f.at[1]};
    return true;
}

/* There is one status for each matrix of `a`, even if the right sides broadcast it. */
static bool solve_with_info(lz_checked_solution *s, lz_tensor a, lz_tensor b, bool left, bool check_errors) {
    if (!solve_checked(s, a, b, left, check_errors)) return false;
    bool is_broadcast = lz_dim(s->info) != lz_dim(a) - 2;
    for (int i = 0; i < lz_dim(s->info); i++) is_broadcast |= !extent_is(size_along(s->info, i), size_along(a, i));
    if (is_broadcast) s->info = lz_linalg_lu_factor_ex(left ? a : transposed(a), true, false).info;
    return true;
}

lz_checked_solution lz_linalg_solve_ex(lz_tensor A, lz_tensor B, bool left, bool check_errors) {
    return COMPOSED_STRUCT("linalg.solve_ex", lz_checked_solution, INPUTS(2, A, B), solve_with_info, A, B, left,
                           check_errors);
}

lz_tensor lz_linalg_solve(lz_tensor A, lz_tensor B, bool left) {
    lz_checked_solution s;
    return COMPOSED("linalg.solve", INPUTS(2, A, B), solve_checked(&s, A, B, left, true) ? s.result : refusal(A));
}

static bool invert(lz_checked_inverse *result, lz_tensor a, bool check_errors) {
    if (!are_square(a)) return false;
    factors f = FACTORED(METHOD_SOLVE, a, identity_like(a));
    *result =
        (lz_checked_inverse){check_errors ? unless_failed(f.at[0], f.at[1], REQUIRE_INVERTIBLE) : f.at[0], f.at[1]};
    return true;
}

lz_checked_inverse lz_linalg_inv_ex(lz_tensor A, bool check_errors) {
    return COMPOSED_STRUCT("linalg.inv_ex", lz_checked_inverse, INPUTS(1, A), invert, A, check_errors);
}

lz_tensor lz_linalg_inv(lz_tensor A) {
    lz_checked_inverse result;
    return COMPOSED("linalg.inv", INPUTS(1, A), invert(&result, A, true) ? result.inverse : refusal(A));
}

static lz_tensor triangular_solution(lz_tensor a, lz_tensor b, bool upper, bool left, bool unitriangular) {
    if (!is_system(a, b, left)) return refusal(a);
    if (unitriangular) a = with_unit_diagonal(a);
    if (left) return (upper ? over_upper : over_lower)(a, b);
    return transposed((upper ? over_lower : over_upper)(transposed(a), transposed(b)));
}

lz_tensor lz_linalg_solve_triangular(lz_tensor A, lz_tensor B, bool upper, bool left, bool unitriangular) {
    return COMPOSED("linalg.solve_triangular", INPUTS(2, A, B), triangular_solution(A, B, upper, left, unitriangular));
}

static lz_tensor cholesky_solution(lz_tensor b, lz_tensor factor, bool upper) {
    if (!is_system(factor, b, true)) return refusal(b);
    lz_tensor l = upper ? adjoint_of(factor) : factor;
    return over_upper(adjoint_of(l), over_lower(l, b));
}

lz_tensor lz_cholesky_solve(lz_tensor t, lz_tensor L, bool upper) {
    return COMPOSED("cholesky_solve", INPUTS(2, t, L), cholesky_solution(t, L, upper));
}

static lz_tensor inverse_from_cholesky(lz_tensor factor, bool upper) {
    if (!are_square(factor)) return refusal(factor);
    lz_tensor half = over_lower(upper ? adjoint_of(factor) : factor, identity_like(factor));
    return provided(lz_matmul(adjoint_of(half), half), diagonal_of(factor), REQUIRE_INVERTIBLE);
}

lz_tensor lz_cholesky_inverse(lz_tensor t, bool upper) {
    return COMPOSED("cholesky_inverse", INPUTS(1, t), inverse_from_cholesky(t, upper));
}

/* ---- Tensors as matrices ---- */

static extent volume_between(lz_tensor t, int first, int end) {
    return shape_volume(builder_for(t)->symbols, end - first, op_argument(t)->view.sizes + first);
}

/* The first `row_rank` dimensions are the rows. */
static lz_tensor as_matrix(lz_tensor t, int row_rank) {
    return lz_reshape(
        t, LZ_INTS(as_size(t, volume_between(t, 0, row_rank)), as_size(t, volume_between(t, row_rank, lz_dim(t)))));
}

static lz_tensor tensor_inverse(lz_tensor a, int64_t ind) {
    int rank = lz_dim(a);
    if (ind < 1 || ind > rank) return REFUSED(a, "ind must be from 1 to %d, but is %" PRId64, rank, ind);
    sizes own = sizes_of(a), swapped = own;
    for (int i = 0; i < rank; i++) swapped.at[i] = own.at[(i + ind) % rank];
    return lz_reshape(lz_linalg_inv(as_matrix(a, (int)ind)), INTS_OF(swapped));
}

lz_tensor lz_linalg_tensorinv(lz_tensor A, int64_t ind) {
    return COMPOSED("linalg.tensorinv", INPUTS(1, A), tensor_inverse(A, ind));
}

static lz_tensor tensor_solution(lz_tensor a, lz_tensor b, lz_ints dims) {
    if (!check_ints(builder_for(a), dims, LZ_MAX_RANK)) return refusal(a);
    sizes last = {dims.count};
    for (int i = 0; i < dims.count; i++) last.at[i] = i - dims.count;
    a = lz_movedim(a, dims, INTS_OF(last));
    if (!has_rank(a, "A", lz_dim(b), LZ_MAX_RANK)) return refusal(a);
    sizes shape = sizes_of(a);
    lz_tensor x = lz_linalg_solve(as_matrix(a, lz_dim(b)), raveled(b), true);
    return lz_reshape(x, (lz_ints){shape.at + lz_dim(b), shape.rank - lz_dim(b)});
}

lz_tensor lz_linalg_tensorsolve(lz_tensor A, lz_tensor B, lz_ints dims) {
    return COMPOSED("linalg.tensorsolve", INPUTS(2, A, B), tensor_solution(A, B, dims));
}
