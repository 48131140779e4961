#include "ops/layers/images.h"

bool check_images(const tensor *t, int spatial_rank) {
    if (spatial_rank < 1 || spatial_rank > MAX_SPATIAL)
        return BAD_ARGUMENT(builder_of(t), "it works in 1 to %d spatial dimensions, not %d", MAX_SPATIAL, spatial_rank);
    return t->view.rank == spatial_rank + 2 || (t->view.rank == spatial_rank + 1 && !t->is_nested) ||
           BAD_ARGUMENT(builder_of(t), "shape %s is not a batch, channels and %d spatial dimensions",
                        TENSOR_SHAPE_TEXT(t), spatial_rank);
}

bool check_filled_images(const tensor *t, int spatial_rank, int kinds) {
    if (!t || !check_images(t, spatial_rank) || !check_kinds(builder_of(t), t->dtype, kinds)) return false;
    for (int i = t->view.rank - spatial_rank; i < t->view.rank; i++)
        if (!extent_at_most(symbols_of(t), 1, t->view.sizes[i]))
            return BAD_ARGUMENT(builder_of(t), "the images of shape %s are empty", TENSOR_SHAPE_TEXT(t));
    return true;
}

lz_tensor image_result(const tensor *t, const char *name, node *value) {
    axis_order order;
    return result_like(t, name, ir_cast(builder_of(t), value, t->dtype), image_order(t, order));
}

lz_tensor as_image_like(lz_tensor value, lz_tensor t) {
    op_inputs in = INPUTS(2, value, t);
    return in.builder ? image_result(in.at[1], NULL, tensor_read(in.at[0])) : refusal(t);
}

/* The index is flattened before it is broadcast, so that the derivative is one scatter by a small table. */
static node *gathered_by_one_axis(builder *b, node *x, int axis, node *index, const extents *result) {
    int own = index->rank - axis;
    node *flat = ir_merge(b, index, first_axes(own - 1) << axis);
    if (!flat) return NULL;
    extents shape = {x->rank};
    for (int i = 0; i < x->rank; i++) shape.sizes[i] = shape_of(i == axis ? flat : x)[i];
    flat = with_unit_axes(b, flat, first_axes(x->rank) & ~first_axes(axis + 1));
    axis_map split = {.source_rank = x->rank};
    for (int i = 0; i < result->rank; i++) {
        bool is_own = i >= axis && i < index->rank;
        map_append_axis(&split, result->sizes[i],
                        is_own     ? axis
                        : i < axis ? i
                                   : i - own + 1,
                        is_own ? reduced_count(b, index, ~first_axes(i + 1)) : extent_of(1));
    }
    return ir_view(b, ir_gather(b, x, expanded(b, flat, extents_outline(&shape)), axis), &split);
}

/* With no derivative to come, the index keeps its axes, and what computes it can share the loops that read it. */
node *elements_at(builder *b, node *x, int axis, node *index) {
    if (!x || !index || !check_rank_limit(b, x->rank + index->rank - axis - 1)) return NULL;
    int last = index->rank - 1;
    extents shape = {x->rank + last - axis};
    for (int i = 0; i < shape.rank; i++)
        shape.sizes[i] = i < axis ? shape_of(x)[i] : i <= last ? shape_of(index)[i] : shape_of(x)[i - last + axis];
    if (is_differentiated(b, x)) return gathered_by_one_axis(b, x, axis, index, &shape);
    index = with_unit_axes(b, index, first_axes(shape.rank) & ~first_axes(index->rank));
    index = expanded(b, index, extents_outline(&shape));
    shape.sizes[last] = shape_of(x)[axis];
    axis_set repeated = first_axes(last) & ~first_axes(axis);
    return ir_gather(b, ir_broadcast(b, x, shape.rank, shape.sizes, first_axes(shape.rank) & ~repeated), index, last);
}

lz_tensor taken_at(lz_tensor t, int axis, lz_tensor index) {
    op_inputs in = INPUTS(2, t, lz_to(index, LZ_INT64));
    if (!in.builder) return refusal(t);
    return result_like(in.at[0], NULL, elements_at(in.builder, tensor_read(in.at[0]), axis, tensor_read(in.at[1])),
                       NULL);
}

lz_dtype coordinate_dtype(lz_tensor t) {
    return precise_dtype(t.context, tensor_read(op_argument(t)), LZ_FLOAT64);
}

lz_tensor with_rank(lz_tensor t, int rank) {
    while (lz_dim(t) >= 0 && lz_dim(t) < rank) t = lz_unsqueeze(t, 0);
    return t;
}
