#include "ops/linalg/matrices.h"

#include <float.h>

bool are_matrices(lz_tensor t) {
    if (!has_rank(t, "a matrix", 2, LZ_MAX_RANK)) return false;
    lz_dtype dtype = lz_dtype_of(t);
    if (kind_of(dtype) < KIND_FLOAT || is_half(dtype))
        return BAD_ARGUMENT(builder_for(t), "it takes float32, float64 or complex numbers, not %s",
                            lz_dtype_name(dtype));
    return (!lz_is_nested(t)) || BAD_ARGUMENT(builder_for(t), "it does not take a nested tensor");
}

bool are_square(lz_tensor t) {
    return are_matrices(t) && (extent_equal(builder_for(t)->symbols, size_along(t, -2), size_along(t, -1)) ||
                               BAD_ARGUMENT(builder_for(t), "the matrices of %s are not square", SHAPE_OF(t)));
}

bool sizes_agree(lz_tensor x, int x_axis, lz_tensor y, int y_axis) {
    if (!op_argument(x) || !op_argument(y)) return false;
    return extent_equal(builder_for(x)->symbols, size_along(x, x_axis), size_along(y, y_axis)) ||
           BAD_ARGUMENT(builder_for(x), "the shapes %s and %s do not fit each other", SHAPE_OF(x), SHAPE_OF(y));
}

static node *factoring_node(builder *b, linalg_method method, const lz_tensor *operands) {
    int arity = method_table[method].arity;
    const tensor *whole[MOST_LINALG_OPERANDS], *batches[MOST_LINALG_OPERANDS] = {0};
    tensor leading[MOST_LINALG_OPERANDS];
    for (int k = 0; k < arity; k++) {
        if (!(whole[k] = op_argument(operands[k]))) return NULL;
        leading[k] = *whole[k];
        leading[k].view.rank -= 2;
        batches[k] = &leading[k];
    }
    extents shape;
    if (!broadcast_shape(b, batches, arity, &shape)) return NULL;
    node *values[MOST_LINALG_OPERANDS];
    for (int k = 0; k < arity; k++) {
        memcpy(shape.sizes + shape.rank, whole[k]->view.sizes + leading[k].view.rank, 2 * sizeof(extent));
        values[k] = read_expanded(whole[k], whole[k]->dtype, (outline){shape.rank + 2, shape.sizes});
    }
    return ir_linalg(b, method, values);
}

factors factored_by(linalg_method method, const lz_tensor *operands) {
    builder *b = builder_for(operands[0]);
    node *n = factoring_node(b, method, operands);
    factors f = {0};
    if (n) node_retain(n);
    for (int k = 0; k < method_table[method].result_count; k++)
        f.at[k] = k && !n ? f.at[0] : plain_result(builder_context(b), NULL, ir_result(b, n, k));
    if (n) node_release(builder_context(b), n);
    return f;
}

/* A batch of right sides for one matrix becomes the columns of one, so that it is factored once. */
factors solved_by(linalg_method method, lz_tensor a, lz_tensor b) {
    if (lz_dim(a) != 2 || lz_dim(b) <= 2) return FACTORED(method, a, b);
    lz_tensor side_by_side = lz_movedim(b, LZ_INTS(-2), LZ_INTS(0));
    sizes shape = sizes_of(side_by_side);
    factors f = FACTORED(method, a, lz_flatten(side_by_side, 1, -1));
    f.at[0] = lz_movedim(lz_reshape(f.at[0], INTS_OF(shape)), LZ_INTS(0), LZ_INTS(-2));
    return f;
}

bool are_vectors_for(lz_tensor b, lz_tensor a) {
    if (lz_dim(b) != lz_dim(a) - 1) return lz_dim(b) == 1;
    for (int i = 0; lz_dim(b) > 1 && i < lz_dim(b); i++)
        if (!extent_equal(builder_for(a)->symbols, size_along(b, i), size_along(a, i))) return false;
    return true;
}

static lz_tensor is_on_diagonal(lz_tensor t) {
    return lz_eq(lz_unsqueeze(counting(t, size_along(t, -2)), 1), counting(t, size_along(t, -1)));
}

lz_tensor identity_like(lz_tensor t) {
    return expanded_like(in_dtype_of(is_on_diagonal(t), t), t);
}

lz_tensor with_unit_diagonal(lz_tensor t) {
    return lz_where(is_on_diagonal(t), integer_for(t, 1), t);
}

double epsilon_of(lz_tensor t) {
    return real_dtype(lz_dtype_of(t)) == LZ_FLOAT64 ? DBL_EPSILON : FLT_EPSILON;
}

int derivative_order(lz_tensor t) {
    if (!may_be_differentiated(t)) return 0;
    const recorder *r = recorder_of(t.context);
    int order = 0;
    for (int i = 0; i < r->level_count; i++) order += !r->levels[i].is_vmap && !r->levels[i].is_body;
    return (int)larger(order, 1);
}
