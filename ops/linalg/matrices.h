/* The vocabulary of linear algebra. As in compose.h, error tensors pass through. */
#ifndef OPS_LINALG_MATRICES_H
#define OPS_LINALG_MATRICES_H

#include "ir/linalg.h"
#include "ops/composites/compose.h"

/* Whether `t` is a batch of matrices in a dtype that can be factored; and of square ones. */
bool are_matrices(lz_tensor t);
bool are_square(lz_tensor t);

bool sizes_agree(lz_tensor x, int x_axis, lz_tensor y, int y_axis);

typedef struct factors {
    lz_tensor at[MOST_LINALG_RESULTS];
} factors;

/* The results of OP_LINALG, after the operands' batches are broadcast. */
factors factored_by(linalg_method method, const lz_tensor *operands);
#define FACTORED(method, ...) factored_by(method, (lz_tensor[MOST_LINALG_OPERANDS]){__VA_ARGS__})

/* The solution by one of the solving methods, and its status if it has one. */
factors solved_by(linalg_method method, lz_tensor a, lz_tensor b);

static inline lz_tensor over_lower(lz_tensor l, lz_tensor b) {
    return solved_by(METHOD_SOLVE_LOWER, l, b).at[0];
}

static inline lz_tensor over_upper(lz_tensor u, lz_tensor b) {
    return solved_by(METHOD_SOLVE_UPPER, u, b).at[0];
}

/* `t`, but the run fails unless every status is 0. */
static inline lz_tensor unless_failed(lz_tensor t, lz_tensor status, requirement what) {
    return provided(t, lz_logical_not(status), what);
}

/* Whether `b` is one vector for each matrix of `a`, by PyTorch's rule. */
bool are_vectors_for(lz_tensor b, lz_tensor a);

static inline lz_tensor transposed(lz_tensor t) {
    return lz_transpose(t, -2, -1);
}

static inline lz_tensor adjoint_of(lz_tensor t) {
    return lz_conj(transposed(t));
}

static inline lz_tensor diagonal_of(lz_tensor t) {
    return lz_diagonal(t, 0, -2, -1);
}

static inline lz_tensor first_along(lz_tensor t, int dim, extent count) {
    return lz_narrow(t, dim, 0, as_size(t, count));
}

static inline extent shorter_side(lz_tensor t) {
    return extent_minimum(builder_for(t)->symbols, size_along(t, -2), size_along(t, -1));
}

/* Ones on the diagonal and zeros elsewhere, or `t` elsewhere. */
lz_tensor identity_like(lz_tensor t);
lz_tensor with_unit_diagonal(lz_tensor t);

/* What stands for a result that was not asked for. */
static inline lz_tensor nothing_like(lz_tensor t, lz_dtype dtype) {
    return lz_new_empty(t, LZ_INTS(0), dtype);
}

double epsilon_of(lz_tensor t);

/* The highest derivative that the open transforms may take through `t`. */
int derivative_order(lz_tensor t);

#endif
