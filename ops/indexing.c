/* Reads and writes at indices that are data. */
#include "ops/indexing.h"

#include "ops/views.h"

/* A 0-d operand counts as a vector of one element. */
static node *read_vector(const tensor *t) {
    return with_unit_axes(builder_of(t), tensor_read(t), !t->view.rank);
}

static node *restore_rank(builder *b, node *x, int rank) {
    return without_axes(b, x, !rank);
}

static node *read_index(const tensor *index) {
    builder *b = builder_of(index);
    if (index->dtype != LZ_INT64 && index->dtype != LZ_INT32)
        return NO_NODE(BAD_ARGUMENT(b, "the index must be int32 or int64, but is %s", lz_dtype_name(index->dtype)));
    return ir_cast(b, read_vector(index), LZ_INT64);
}

static node *checked(builder *b, node *index, extent bound, int dimension) {
    if (!index || shape_is_empty(index->rank, shape_of(index))) return index;
    if (!is_ragged(b->symbols, bound) && extent_equal(b->symbols, bound, 0) &&
        !extent_equal(b->symbols, shape_volume(b->symbols, index->rank, shape_of(index)), 0))
        return NO_NODE(BAD_INDEX(b, "every index is out of range for a dimension of size 0"));
    return ir_check(b, index, bound, dimension);
}

/* The same for `positions`, which were read from `index`. They are checked as they lie in memory, so that an expanded
 * or transposed index is not copied. */
static node *checked_in_place(builder *b, node *positions, const tensor *index, extent bound, int dimension) {
    if (!positions || index->is_nested || is_ragged(b->symbols, bound)) return checked(b, positions, bound, dimension);
    node *distinct = positions;
    for (int i = 0; i < index->view.rank; i++)
        if (extent_is(index->view.strides[i], 0) && is_constant_in(shape_of(positions)[i], 2, INT64_MAX))
            distinct = ir_slice(b, distinct, i, extent_of(0), extent_of(1));
    axis_order room, back;
    const int *order = pointwise_order(&index, 1, index->view.rank, room);
    for (int i = 0; order && i < index->view.rank; i++) back[order[i]] = i;
    node *valid = order ? ir_permute(b, checked(b, ir_permute(b, distinct, order), bound, dimension), back)
                        : checked(b, distinct, bound, dimension);
    return distinct == positions ? valid : expanded(b, valid, node_outline(positions));
}

/* A bad index reaches the check as it was written, so that the error names it. */
node *checked_position(builder *b, node *index, extent size, int dimension) {
    node *at = ir_cast(b, index, LZ_INT64), *from_end = plus(b, at, extent_like(b, at, size));
    node *zero = ir_constant_like(b, at, 0), *counts_from_end = both(b, below(b, at, zero), at_most(b, zero, from_end));
    return checked(b, ir_where(b, counts_from_end, from_end, at), size, dimension);
}

/* The corner of `x` that has the index's sizes on every axis but `except`. */
static node *corner(builder *b, node *x, const node *index, int except) {
    if (!x || !index) return NULL;
    static const char cause[] = "do not match: the first needs as many dimensions as the second, and none larger";
    if (x->rank != index->rank)
        return NO_NODE(refuse_sizes(b, cause, node_outline(index), node_outline(x), extent_of(0), extent_of(0)));
    extents shape = {x->rank};
    bool is_nested = shape_component_axis(b->symbols, x->rank, shape_of(x)) != NO_AXIS;
    for (int i = 0; i < x->rank; i++) {
        extent wanted = shape_of(index)[i], size = shape_of(x)[i];
        bool must_match = is_nested && !i;
        if (i != except && !(must_match ? extents_are_equal : extents_are_ordered)(b->symbols, wanted, size))
            return NO_NODE(refuse_sizes(b, cause, node_outline(index), node_outline(x), wanted, size));
        shape.sizes[i] = i == except || must_match ? size : wanted;
    }
    axis_map map;
    map_identity(&map, shape.rank, shape.sizes);
    return ir_view(b, x, &map);
}

/* The index, with the count of components of `x` if that is nested. */
static node *index_for(builder *b, const tensor *x, node *index) {
    if (!index || !x->is_nested || !extent_equal(b->symbols, shape_of(index)[0], x->view.sizes[0])) return index;
    axis_map map;
    map_identity(&map, index->rank, shape_of(index));
    map.sizes[0] = x->view.sizes[0];
    map.sources[0] = 0;
    map.steps[0] = extent_of(1);
    return ir_view(b, index, &map);
}

static bool take_indexed_dim(const op_inputs *in, int64_t dim, int *axis) {
    return in->builder && take_dim(in->builder, dim, in->at[0]->view.rank, axis) &&
           check_within_components(in->at[0], *axis);
}

lz_tensor lz_gather(lz_tensor t, int64_t dim, lz_tensor index) {
    op_inputs in = INPUTS(2, t, index);
    builder *b = in.builder;
    int axis;
    if (!take_indexed_dim(&in, dim, &axis)) return op_failed(in.context, "gather");
    node *positions = index_for(b, in.at[0], read_index(in.at[1]));
    node *x = corner(b, read_vector(in.at[0]), positions, axis);
    node *value = x ? ir_gather(b, x, checked_in_place(b, positions, in.at[1], shape_of(x)[axis], axis), axis) : NULL;
    return result_like(in.at[in.at[1]->is_nested], "gather", restore_rank(b, value, in.at[1]->view.rank), NULL);
}

/* A vector of indices along `axis` of `x`, checked and then broadcast over its other axes. */
static node *index_along(builder *b, const node *x, int axis, node *index) {
    if (!x || !index) return NULL;
    if (index->rank != 1)
        return NO_NODE(
            BAD_ARGUMENT(b, "the index must be a vector, but has shape %s", SHAPE_TEXT(b, node_outline(index))));
    extent sizes[LZ_MAX_RANK], bound = shape_of(x)[axis];
    for (int i = 0; i < x->rank; i++) sizes[i] = i == axis ? shape_of(index)[0] : shape_of(x)[i];
    bool varies = is_ragged(b->symbols, bound);
    index = ir_broadcast(b, varies ? index : checked(b, index, bound, axis), x->rank, sizes, axis_bit(axis));
    return varies ? checked(b, index, bound, axis) : index;
}

lz_tensor lz_index_select(lz_tensor t, int64_t dim, lz_tensor index) {
    op_inputs in = INPUTS(2, t, index);
    builder *b = in.builder;
    int axis;
    if (!take_indexed_dim(&in, dim, &axis)) return op_failed(in.context, "index_select");
    node *x = read_vector(in.at[0]), *value = ir_gather(b, x, index_along(b, x, axis, read_index(in.at[1])), axis);
    if (value && !in.at[0]->view.rank && !extent_equal(b->symbols, shape_of(value)[0], 1))
        value = NO_NODE(BAD_ARGUMENT(b, "a 0-d tensor takes exactly one index"));
    return result_like(in.at[0], "index_select", restore_rank(b, value, in.at[0]->view.rank), NULL);
}

/* The indices are flattened, so that the derivative is one scatter into the table. */
lz_tensor lz_embedding(lz_tensor index, lz_tensor weight) {
    op_inputs in = INPUTS(2, index, weight);
    builder *b = in.builder;
    const tensor *tokens = in.at[0];
    if (!b || !check_rank(in.at[1], "the weight", 2) || !check_within_components(in.at[1], 0) ||
        !check_rank_limit(b, tokens->view.rank + 1))
        return op_failed(in.context, "embedding");
    extents shape = {tokens->view.rank + 1};
    for (int i = 0; i < shape.rank; i++)
        shape.sizes[i] = i < tokens->view.rank ? tokens->view.sizes[i] : in.at[1]->view.sizes[1];
    node *table = tensor_read(in.at[1]), *rows = read_index(tokens);
    if (rows) rows = ir_merge(b, rows, first_axes(rows->rank - 1));
    node *value = ir_gather(b, table, index_along(b, table, 0, rows), 0);
    return result_like(tokens, "embedding", ir_reshape(b, value, shape.rank, shape.sizes), NULL);
}

lz_tensor scatter_with(lz_tensor t, const char *name, ir_op op, int64_t dim, lz_tensor index, lz_tensor source) {
    op_inputs in = INPUTS(3, t, index, source);
    builder *b = in.builder;
    const tensor *target = in.at[0], *from = in.at[2];
    int axis;
    if (!take_indexed_dim(&in, dim, &axis) || (!from->is_number && !check_same_dtype(target, from)))
        return op_write_failed(in.context, name);
    if (shape_is_empty(in.at[1]->view.rank, in.at[1]->view.sizes)) return t;
    node *positions = index_for(b, target, read_index(in.at[1]));
    const node *reached = corner(b, read_vector(target), positions, axis);
    if (!reached) return op_write_failed(in.context, name);
    tensor part = *target;
    for (int i = 0; i < part.view.rank; i++) part.view.sizes[i] = shape_of(reached)[i];
    node *values = from->is_number ? read_fill(from, target->dtype, node_outline(positions))
                                   : corner(b, read_vector(from), positions, NO_AXIS);
    positions = checked_in_place(b, positions, in.at[1], shape_of(reached)[axis], axis);
    node *scattered = ir_scatter(b, op, read_vector(&part), positions, values, axis);
    return op_write_through(t, name, &part, restore_rank(b, scattered, part.view.rank));
}

lz_tensor lz_scatter_(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor source) {
    return scatter_with(t, "scatter_", OP_SCATTER, dim, index, source);
}

lz_tensor lz_scatter_add_(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor source) {
    return scatter_with(t, "scatter_add_", OP_SCATTER_ADD, dim, index, source);
}

static lz_tensor scatter_slices(lz_tensor t, const char *name, ir_op op, int64_t dim, lz_tensor index,
                                lz_tensor source) {
    op_inputs in = INPUTS(3, t, index, source);
    builder *b = in.builder;
    int axis;
    if (!take_indexed_dim(&in, dim, &axis) || !check_same_dtype(in.at[0], in.at[2]))
        return op_write_failed(in.context, name);
    node *x = read_vector(in.at[0]), *values = read_vector(in.at[2]);
    node *positions = index_along(b, x, axis, read_index(in.at[1]));
    if (!positions || !values || !check_same_shape(b, node_outline(positions), node_outline(values)))
        return op_write_failed(in.context, name);
    return write_result(t, name, restore_rank(b, ir_scatter(b, op, x, positions, values, axis), in.at[0]->view.rank));
}

lz_tensor lz_index_copy_(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor source) {
    return scatter_slices(t, "index_copy_", OP_SCATTER, dim, index, source);
}

lz_tensor lz_index_add_(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor source) {
    return scatter_slices(t, "index_add_", OP_SCATTER_ADD, dim, index, source);
}
