/* Reading and writing a selection as one gather or scatter, whatever its strides.
 *
 * The indexed axes become one axis of another view of the same storage, whose stride divides all of theirs. A sliced
 * axis that lies between them in memory joins them too, with a count as its index. For cache[b, :, p] of a contiguous
 * [B, H, T, D], that view is [B * H * T, D], and the rows are (b * H + h) * T + p.
 */
#include "ops/indexing.h"

typedef struct addressing {
    tensor table;    /* that other view */
    int axis;        /* its merged axis */
    axis_set merged; /* the source's axes that are in it */
    extent origin;   /* where their indices are all 0; it is 0 unless a stride is negative */
    extent steps[LZ_MAX_RANK];
    axis_order memory_order; /* of the source's axes */
} addressing;

/* How far apart the neighbours along an axis lie; 0 if there are none. */
static int64_t spacing(const tensor *t, int axis) {
    int64_t stride = extent_is(t->view.sizes[axis], 1) ? 0 : extent_hint(symbols_of(t), t->view.strides[axis]);
    return larger(stride, -stride);
}

/* A nested tensor's axes stay in their order, since its component axis must come first. */
static void sort_by_spacing(const tensor *t, axis_order order) {
    for (int axis = 0; axis < t->view.rank; axis++) {
        int at = axis;
        for (; at && !t->is_nested && spacing(t, order[at - 1]) < spacing(t, axis); at--) order[at] = order[at - 1];
        order[at] = axis;
    }
}

static axis_set with_axes_between(const tensor *t, const int *order, axis_set indexed) {
    axis_set merged = indexed, between = 0;
    bool is_inside = false;
    for (int k = 0; k < t->view.rank; k++) {
        if (!spacing(t, order[k])) continue;
        if (has_axis(indexed, order[k])) {
            merged |= between;
            is_inside = true;
        } else if (is_inside) {
            between |= axis_bit(order[k]);
        }
    }
    return merged;
}

/* A positive stride that divides those of `axes`. */
static extent common_stride(const tensor *t, const int *order, axis_set axes) {
    extent common = extent_of(0), quotient;
    for (int k = t->view.rank - 1; k >= 0; k--) {
        if (!has_axis(axes, order[k]) || !spacing(t, order[k])) continue;
        extent stride = t->view.strides[order[k]];
        if (is_constant(common) && is_constant(stride))
            common = extent_of(common_divisor(constant_of(common), spacing(t, order[k])));
        else if (extent_is(common, 0))
            common = stride;
        else if (!extent_divide(symbols_of(t), stride, common, &quotient))
            common = extent_of(1);
    }
    return extent_is(common, 0) ? extent_of(1) : common;
}

static void merge_axes(addressing *a, const tensor *source, axis_set merged) {
    symbols *s = symbols_of(source);
    const view_info *from = &source->view;
    extent stride = common_stride(source, a->memory_order, merged), length = extent_of(1);
    a->table = *source;
    a->merged = merged;
    a->origin = extent_of(0);
    a->axis = NO_AXIS;
    view_info *to = &a->table.view;
    to->rank = 0;
    for (int k = 0; k < from->rank; k++) {
        int axis = a->memory_order[k];
        if (!has_axis(merged, axis)) {
            add_dimension(to, to->rank, from->sizes[axis], from->strides[axis]);
            continue;
        }
        if (a->axis == NO_AXIS) add_dimension(to, a->axis = to->rank, length, stride);
        a->steps[axis] = extent_of(0);
        if (!extent_is(from->sizes[axis], 1)) extent_divide(s, from->strides[axis], stride, &a->steps[axis]);
        extent reach = extent_mul(s, a->steps[axis], extent_sub(s, from->sizes[axis], 1));
        if (is_constant_in(a->steps[axis], SMALLEST_CONSTANT, -1)) {
            reach = extent_sub(s, 0, reach);
            a->origin = extent_add(s, a->origin, reach);
        }
        length = extent_add(s, length, reach);
    }
    to->sizes[a->axis] = length;
    to->offset = extent_sub(s, to->offset, extent_mul(s, a->origin, stride));
}

static bool may_overlap_itself(const tensor *t) {
    extent volume = tensor_storage_volume(t);
    axis_map map;
    view_resolve(symbols_of(t), &t->view, 1, &volume, &map);
    return !map_is_injective(symbols_of(t), &map);
}

/* With odd strides the table may overlap itself, which a write and a derivative cannot afford. Then every axis is
 * merged. Reading along one axis leaves the source as it is, overlaps and all. */
static void choose_table(addressing *a, const selection *s, bool is_written) {
    const tensor *source = &s->source;
    axis_set all = first_axes(source->view.rank), indexed = all & ~s->sliced;
    sort_by_spacing(source, a->memory_order);
    merge_axes(a, source, source->is_nested ? indexed : with_axes_between(source, a->memory_order, indexed));
    if (!source->is_nested && (is_written || s->indexed_count > 1) && may_overlap_itself(&a->table))
        merge_axes(a, source, all);
}

/* The selection's axes in the table's order. The merged axis stands for the indices' and then its sliced ones. */
static void order_like_table(const addressing *a, const selection *s, axis_order order) {
    int count = 0, rank = s->source.view.rank;
    bool has_merged = false;
    for (int k = 0; k < rank; k++) {
        int axis = a->memory_order[k];
        if (!has_axis(a->merged, axis)) order[count++] = selected_axis(s, axis);
        if (!has_axis(a->merged, axis) || has_merged) continue;
        has_merged = true;
        for (int i = 0; i < s->index_shape.rank; i++) order[count++] = s->index_start + i;
        for (int m = k; m < rank; m++)
            if (has_axis(a->merged & s->sliced, a->memory_order[m]))
                order[count++] = selected_axis(s, a->memory_order[m]);
    }
}

static node *scaled(builder *b, node *index, extent step) {
    return extent_is(step, 1) ? index : product(b, index, extent_like(b, index, step));
}

/* The index along the table's merged axis, broadcast over its others. */
static node *table_index(const addressing *a, const selection *s) {
    builder *b = builder_of(&s->source);
    const view_info *source = &s->source.view;
    node *sum = NULL;
    for (const struct indexed_axis *i = s->indexed; i < s->indexed + s->indexed_count; i++) {
        node *index = tensor_read(&i->positions);
        if (i->dimension != NO_AXIS) index = checked_position(b, index, source->sizes[i->axis], i->dimension);
        index = expanded(b, scaled(b, index, a->steps[i->axis]), extents_outline(&s->index_shape));
        if (!(sum = sum ? plus(b, sum, index) : index)) return NULL;
    }
    if (!extent_is(a->origin, 0)) sum = plus(b, sum, extent_like(b, sum, a->origin));
    extents shape = s->index_shape;
    for (int k = 0; k < source->rank; k++) {
        int axis = a->memory_order[k], last = shape.rank;
        if (!has_axis(a->merged & s->sliced, axis)) continue;
        shape.sizes[shape.rank++] = source->sizes[axis];
        sum = ir_broadcast(b, sum, shape.rank, shape.sizes, first_axes(last));
        sum = plus(b, sum, scaled(b, ir_iota(b, LZ_INT64, shape.rank, shape.sizes, last), a->steps[axis]));
    }
    view_info spread = a->table.view;
    spread.sizes[a->axis] = shape_volume(b->symbols, shape.rank, shape.sizes);
    return ir_broadcast(b, ir_reshape(b, sum, 1, &spread.sizes[a->axis]), spread.rank, spread.sizes, axis_bit(a->axis));
}

node *read_selected(const selection *s) {
    builder *b = builder_of(&s->source);
    addressing a;
    choose_table(&a, s, false);
    axis_order order = {0}, inverse;
    order_like_table(&a, s, order);
    extent sizes[LZ_MAX_RANK];
    for (int i = 0; i < s->shape.rank; i++) {
        sizes[i] = s->shape.sizes[order[i]];
        inverse[order[i]] = i;
    }
    node *index = table_index(&a, s), *gathered = ir_gather(b, tensor_read(&a.table), index, a.axis);
    return ir_permute(b, ir_reshape(b, gathered, s->shape.rank, sizes), inverse);
}

node *scatter_selected(const selection *s, ir_op op, node *values, tensor *table) {
    builder *b = builder_of(&s->source);
    addressing a;
    choose_table(&a, s, true);
    axis_order order = {0};
    order_like_table(&a, s, order);
    node *index = table_index(&a, s);
    values = index ? ir_reshape(b, ir_permute(b, values, order), index->rank, shape_of(index)) : NULL;
    /* The signs go to the values, since applying them to the table would rewrite all of it. */
    if (a.table.is_conjugated) values = ir_conjugate(b, values);
    if (a.table.is_negated) values = ir_unary(b, OP_NEG, values);
    a.table.is_conjugated = a.table.is_negated = false;
    *table = a.table;
    return ir_scatter(b, op, tensor_read(table), index, values, a.axis);
}
