/* Ops that put several tensors together, or give them one shape. */
#include "ops/composites/compose.h"

/* NumPy's rule: a vector becomes a row, and then gains a last dimension. */
static lz_tensor with_rank(lz_tensor t, int rank) {
    while (lz_dim(t) >= 0 && lz_dim(t) < rank) t = lz_unsqueeze(t, lz_dim(t) == 2 ? -1 : 0);
    return lz_alias(t);
}

lz_tensor lz_atleast_1d(lz_tensor t) {
    return COMPOSED("atleast_1d", INPUTS(1, t), with_rank(t, 1));
}

lz_tensor lz_atleast_2d(lz_tensor t) {
    return COMPOSED("atleast_2d", INPUTS(1, t), with_rank(t, 2));
}

lz_tensor lz_atleast_3d(lz_tensor t) {
    return COMPOSED("atleast_3d", INPUTS(1, t), with_rank(t, 3));
}

static lz_tensor as_columns(lz_tensor t) {
    return lz_dim(t) == 1 ? lz_unsqueeze(t, 1) : with_rank(t, 2);
}

/* Room for `count` handles, or NULL after reporting that there is none. */
static lz_tensor *new_handles(lz_tensor beside, int64_t count) {
    lz_tensor *handles = memory_allocate((size_t)count * sizeof *handles);
    if (!handles) fail_memory(builder_for(beside)->failure);
    return handles;
}

static lz_tensor joined_as(lz_tensor (*prepare)(lz_tensor), const lz_tensor *tensors, int64_t count, int64_t dim) {
    lz_tensor *parts = new_handles(tensors[0], count);
    for (int64_t i = 0; parts && i < count; i++) parts[i] = prepare(tensors[i]);
    lz_tensor whole = parts ? lz_cat(parts, count, dim) : refusal(tensors[0]);
    memory_free(parts);
    return whole;
}

lz_tensor lz_hstack(const lz_tensor *tensors, int64_t count) {
    return COMPOSED("hstack", list_inputs(tensors, count),
                    joined_as(lz_atleast_1d, tensors, count, lz_dim(tensors[0]) > 1));
}

lz_tensor lz_vstack(const lz_tensor *tensors, int64_t count) {
    return COMPOSED("vstack", list_inputs(tensors, count), joined_as(lz_atleast_2d, tensors, count, 0));
}

lz_tensor lz_dstack(const lz_tensor *tensors, int64_t count) {
    return COMPOSED("dstack", list_inputs(tensors, count), joined_as(lz_atleast_3d, tensors, count, 2));
}

lz_tensor lz_column_stack(const lz_tensor *tensors, int64_t count) {
    return COMPOSED("column_stack", list_inputs(tensors, count), joined_as(as_columns, tensors, count, 1));
}

static lz_tensor block_diagonal(const lz_tensor *tensors, int64_t count) {
    lz_tensor first = tensors[0];
    builder *b = builder_for(first);
    extent corner[2] = {0}, shape[2] = {0};
    lz_dtype dtype = LZ_INFER;
    for (int64_t k = 0; k < count; k++) {
        lz_tensor block = with_rank(tensors[k], 2);
        if (!has_rank(block, "each block", 0, 2) || !check_within_components(op_argument(block), 0))
            return refusal(first);
        dtype = promote_dtypes(b, dtype, lz_dtype_of(block));
        for (int i = 0; i < 2; i++) shape[i] = extent_add(b->symbols, shape[i], size_along(block, i));
    }
    node *whole = ir_constant(b, dtype, 2, shape, (number){0});
    for (int64_t k = 0; whole && k < count; k++) {
        const tensor *t = op_argument(tensors[k]);
        node *block = with_unit_axes(b, converted(b, tensor_read(t), dtype), first_axes(2 - t->view.rank));
        whole = placed(b, whole, corner, block);
        for (int i = 0; block && i < 2; i++) corner[i] = extent_add(b->symbols, corner[i], shape_of(block)[i]);
    }
    return result_like(op_argument(first), NULL, whole, NULL);
}

lz_tensor lz_block_diag(const lz_tensor *tensors, int64_t count) {
    return COMPOSED("block_diag", list_inputs(tensors, count), block_diagonal(tensors, count));
}

/* ---- One shape for all ---- */

/* The end of an op that has made `count` parts, or has failed. */
static int64_t end_parts(composite c, bool is_filled, lz_tensor *parts, int64_t count, int64_t capacity) {
    return composite_end_filled(c, is_filled, parts, parts ? larger(smaller(count, capacity), 0) : 0) ? count : -1;
}

int64_t lz_broadcast_tensors(const lz_tensor *tensors, int64_t count, lz_tensor *parts, int64_t capacity) {
    op_inputs in = list_inputs(tensors, count);
    composite c = composite_begin(in.context, "broadcast_tensors");
    tensor common = in.builder ? *op_argument(tensors[0]) : (tensor){0};
    bool fits = in.builder;
    for (int64_t k = 1; fits && k < count; k++) {
        extents shape;
        fits = broadcast_shape(in.builder, (const tensor *[]){&common, op_argument(tensors[k])}, 2, &shape);
        common.view.rank = shape.rank;
        memcpy(common.view.sizes, shape.sizes, sizeof(extent) * shape.rank);
    }
    sizes shape = {common.view.rank};
    for (int i = 0; fits && i < shape.rank; i++) shape.at[i] = as_size(tensors[0], common.view.sizes[i]);
    for (int64_t k = 0; fits && parts && k < smaller(count, capacity); k++)
        parts[k] = lz_expand(tensors[k], INTS_OF(shape));
    return end_parts(c, fits, parts, count, capacity);
}

static bool fill_grids(const lz_tensor *tensors, int64_t count, lz_indexing indexing, lz_tensor *grids) {
    builder *b = builder_for(tensors[0]);
    if (!check_rank_limit(b, (int)smaller(count, INT32_MAX))) return false;
    if ((unsigned)indexing > LZ_INDEXING_XY) return BAD_ARGUMENT(b, "%d is not a kind of indexing", (int)indexing);
    sizes shape = {(int)count};
    int axes[LZ_MAX_RANK];
    for (int k = 0; k < count; k++) {
        if (!has_rank(tensors[k], "each tensor", 0, 1) || !have_same_dtype(tensors[0], tensors[k])) return false;
        axes[k] = indexing == LZ_INDEXING_XY && count > 1 && k < 2 ? 1 - k : k;
        shape.at[axes[k]] = as_size(tensors[k], size_along(tensors[k], 0));
    }
    for (int k = 0; k < count; k++)
        grids[k] = lz_expand(along_axis(as_vector_if_scalar(tensors[k]), axes[k], shape.rank), INTS_OF(shape));
    return true;
}

int64_t lz_meshgrid(const lz_tensor *tensors, int64_t count, lz_indexing indexing, lz_tensor *parts, int64_t capacity) {
    op_inputs in = list_inputs(tensors, count);
    composite c = composite_begin(in.context, "meshgrid");
    lz_tensor grids[LZ_MAX_RANK];
    bool is_filled = in.builder && fill_grids(tensors, count, indexing, grids);
    for (int64_t k = 0; is_filled && parts && k < smaller(count, capacity); k++) parts[k] = grids[k];
    return end_parts(c, is_filled, parts, count, capacity);
}

static lz_tensor all_tuples(const lz_tensor *tensors, int64_t count) {
    lz_tensor grids[LZ_MAX_RANK];
    for (int64_t k = 0; k < count; k++)
        if (!has_rank(tensors[k], "each tensor", 1, 1)) return refusal(tensors[0]);
    if (!fill_grids(tensors, count, LZ_INDEXING_IJ, grids)) return refusal(tensors[0]);
    for (int64_t k = 0; k < count; k++) grids[k] = raveled(grids[k]);
    return count == 1 ? grids[0] : lz_stack(grids, count, 1);
}

lz_tensor lz_cartesian_prod(const lz_tensor *tensors, int64_t count) {
    return COMPOSED("cartesian_prod", list_inputs(tensors, count), all_tuples(tensors, count));
}

/* Each step extends every tuple of indices by each index that may follow its last. */
static lz_tensor ascending_tuples(lz_tensor t, int64_t r, bool with_replacement) {
    if (!has_rank(t, "the tensor", 1, 1)) return refusal(t);
    if (r < 0) return REFUSED(t, "r must not be negative, but is %" PRId64, r);
    if (!r) return lz_new_empty(t, LZ_INTS(0), LZ_INFER);
    int64_t n = lz_size(t, 0);
    if (!n || (!with_replacement && r > n)) return lz_new_empty(t, LZ_INTS(0, r), LZ_INFER);
    lz_tensor indices = counting(t, extent_of(n)), tuples = lz_unsqueeze(indices, 1);
    for (int64_t k = 1; k < r && lz_dim(tuples) >= 0; k++) {
        lz_tensor steps = lz_nonzero((with_replacement ? lz_le : lz_lt)(lz_narrow(tuples, 1, k - 1, 1), indices));
        lz_tensor kept = lz_index_select(tuples, 0, lz_select(steps, 1, 0));
        tuples = lz_cat((lz_tensor[]){kept, lz_narrow(steps, 1, 1, 1)}, 2, 1);
    }
    return lz_index(t, &tuples, 1);
}

lz_tensor lz_combinations(lz_tensor t, int64_t r, bool with_replacement) {
    return COMPOSED("combinations", INPUTS(1, t), ascending_tuples(t, r, with_replacement));
}
