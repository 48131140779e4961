/* t[indices] and t[indices] = values, with PyTorch's rules for shapes and strides. */
#include "ops/indexing.h"
#include "ops/views.h"

enum { MAX_INDICES = 2 * LZ_MAX_RANK };

typedef struct subscripts {
    const tensor *of;
    const tensor *at[MAX_INDICES]; /* NULL for a whole dimension */
    lz_tensor found[MAX_INDICES];  /* for a mask, its nonzero */
    int count, mask_count, list_count;
} subscripts;

static bool is_mask(const tensor *index) {
    return index && index->dtype == LZ_BOOL;
}

static bool check_mask_shape(const tensor *t, int dimension, const tensor *mask) {
    bool fits = !mask->is_nested || (t->is_nested && !dimension);
    for (int i = 0; fits && i < mask->view.rank; i++)
        fits = extent_equal(symbols_of(t), mask->view.sizes[i], t->view.sizes[dimension + i]);
    return fits || BAD_INDEX(builder_of(t), "a mask of shape %s does not match %s at dimension %d",
                             TENSOR_SHAPE_TEXT(mask), TENSOR_SHAPE_TEXT(t), dimension);
}

static bool check_positions(const tensor *index) {
    builder *b = builder_of(index);
    if (index->dtype == LZ_UINT8)
        return BAD_INDEX(b, "a uint8 index is ambiguous: make it bool for a mask, or int64 for positions");
    if (index->dtype == LZ_UINT64) return BAD_INDEX(b, "a uint64 index may not fit in int64; convert it");
    if (kind_of(index->dtype) != KIND_INTEGER)
        return BAD_INDEX(b, "indices must be integers or bools, not %s", lz_dtype_name(index->dtype));
    return !index->is_nested ||
           BAD_ARGUMENT(b, "the index %s is nested; use gather or embedding", TENSOR_SHAPE_TEXT(index));
}

static bool take_subscripts(subscripts *s, lz_tensor handle, const lz_tensor *indices, int count) {
    const tensor *t = s->of = op_argument(handle);
    if (!t) return false;
    builder *b = builder_of(t);
    if (count < 0 || (count && !indices)) return BAD_ARGUMENT(b, "the list of indices is invalid");
    s->mask_count = s->list_count = 0;
    int dimension = 0;
    for (s->count = 0; s->count < count; s->count++) {
        const tensor *index = is_none(indices[s->count]) ? NULL : op_argument_in(t->context, indices[s->count]);
        if (b->failure->status) return false;
        int width = is_mask(index) ? index->view.rank : 1;
        if (dimension + width > t->view.rank || s->count == MAX_INDICES)
            return BAD_INDEX(b, "too many indices for a tensor of %d dimensions", t->view.rank);
        if (index && !(is_mask(index) ? check_mask_shape(t, dimension, index) : check_positions(index))) return false;
        s->at[s->count] = index;
        s->found[s->count] = LZ_NONE;
        s->mask_count += is_mask(index);
        s->list_count += index && !is_mask(index) && index->view.rank;
        dimension += width;
    }
    return true;
}

/* This syncs, so it comes before any node or extent is made. A 0-d mask keeps or drops a new axis. */
static bool search_masks(subscripts *s, const lz_tensor *indices) {
    for (int k = 0; k < s->count; k++) {
        if (!is_mask(s->at[k])) continue;
        s->found[k] = lz_nonzero(s->at[k]->view.rank ? indices[k] : lz_unsqueeze(indices[k], 0));
        if (!op_argument(s->found[k])) return false;
    }
    return true;
}

/* ---- From subscripts to a selection ---- */

static bool add_indexed_axis(selection *s, int axis, int dimension, const tensor *positions) {
    const tensor *t = &s->source;
    if (!check_within_components(t, axis)) return false;
    if (is_ragged(symbols_of(t), t->view.sizes[axis]))
        return BAD_ARGUMENT(builder_of(t), "dimension %d of %s is ragged; use gather or index_select", axis,
                            TENSOR_SHAPE_TEXT(t));
    s->indexed[s->indexed_count++] = (struct indexed_axis){axis, dimension, *positions};
    return true;
}

static bool add_mask_axes(selection *s, int axis, const tensor *found) {
    for (int i = 0; i < constant_of(found->view.sizes[1]); i++) {
        tensor column = *found;
        if (!select_index(&column, 1, extent_of(i)) || !add_indexed_axis(s, axis + i, NO_AXIS, &column)) return false;
    }
    return true;
}

static bool select_known(tensor *t, int axis, int dimension, extent index) {
    symbols *s = symbols_of(t);
    extent size = t->view.sizes[axis];
    if (is_constant(index)) index = extent_of(bounded(constant_of(index)));
    if (is_ragged(s, size) || (extent_at_most(s, extent_sub(s, 0, size), index) && !extent_at_most(s, size, index)))
        return select_index(t, axis, index);
    return BAD_INDEX(builder_of(t), "index %" PRId64 " is out of range for dimension %d of size %" PRId64,
                     extent_hint(s, index), dimension, extent_hint(s, size));
}

/* A mask that has not been searched leaves its axes sliced; `mask_axis` is then the first of them. */
static bool assign_axes(selection *s, const subscripts *given, int *mask_axis) {
    tensor *t = &s->source;
    *t = *given->of;
    t->is_number = false;
    s->indexed_count = 0;
    for (int k = 0, axis = 0, dimension = 0; k < given->count; k++) {
        const tensor *index = given->at[k];
        extent known;
        if (!is_mask(index)) {
            bool is_known = tensor_known_extent(index, &known);
            if (index &&
                !(is_known ? select_known(t, axis, dimension, known) : add_indexed_axis(s, axis, dimension, index)))
                return false;
            axis += !is_known;
            dimension++;
            continue;
        }
        if (!index->view.rank) {
            if (!check_rank_limit(builder_of(t), t->view.rank + 1) || !check_within_components(t, axis)) return false;
            add_dimension(&t->view, axis, extent_of(1), extent_of(0));
        }
        *mask_axis = axis;
        if (!is_none(given->found[k]) && !add_mask_axes(s, axis, op_argument(given->found[k]))) return false;
        axis += (int)larger(index->view.rank, 1);
        dimension += index->view.rank;
    }
    s->sliced = first_axes(t->view.rank);
    for (int i = 0; i < s->indexed_count; i++) s->sliced &= ~axis_bit(s->indexed[i].axis);
    return true;
}

/* The indices' dimensions take the place of those that they index, or come first if a sliced one parts those. A 0-d
 * index has no say, just as an integer has none. */
static bool place_indices(selection *s) {
    bool is_placed = false;
    s->index_start = 0;
    for (const struct indexed_axis *i = s->indexed; i < s->indexed + s->indexed_count; i++) {
        int sliced_before = count_axes(s->sliced & first_axes(i->axis));
        if (!i->positions.view.rank) continue;
        if (is_placed && sliced_before != s->index_start) {
            s->index_start = 0;
            return check_within_components(&s->source, 0);
        }
        s->index_start = sliced_before;
        is_placed = true;
    }
    return true;
}

/* Spreads what the source has for each sliced axis, and `of_indices` for the others, over the selection's axes. */
static void arrange(const selection *s, const extent *of_source, const extent *of_indices, extent *arranged) {
    for (int i = 0; i < s->index_shape.rank; i++) arranged[s->index_start + i] = of_indices[i];
    for (int axis = 0; axis < s->source.view.rank; axis++)
        if (has_axis(s->sliced, axis)) arranged[selected_axis(s, axis)] = of_source[axis];
}

bool measure_selection(selection *s) {
    builder *b = builder_of(&s->source);
    const tensor *indices[LZ_MAX_RANK];
    for (int i = 0; i < s->indexed_count; i++) indices[i] = &s->indexed[i].positions;
    if (!broadcast_shape(b, indices, s->indexed_count, &s->index_shape)) {
        b->failure->status = LZ_ERROR_INDEX;
        return false;
    }
    s->shape.rank = count_axes(s->sliced) + s->index_shape.rank;
    if (!check_rank_limit(b, s->shape.rank) || !place_indices(s)) return false;
    arrange(s, s->source.view.sizes, s->index_shape.sizes, s->shape.sizes);
    extent index_count = shape_volume(b->symbols, s->index_shape.rank, s->index_shape.sizes);
    for (const struct indexed_axis *i = s->indexed; i < s->indexed + s->indexed_count; i++)
        if (i->dimension != NO_AXIS && extent_equal(b->symbols, s->source.view.sizes[i->axis], 0) &&
            !extent_equal(b->symbols, index_count, 0))
            return BAD_INDEX(b, "every index is out of range for dimension %d of size 0", i->dimension);
    return true;
}

/* What is built for a selection that is not empty holds for empty ones too, so only the other answer is guarded. */
bool selection_is_empty(const selection *s) {
    symbols *table = symbols_of(&s->source);
    extent volume = shape_volume(table, s->shape.rank, s->shape.sizes);
    extent source_volume = shape_volume(table, s->source.view.rank, s->source.view.sizes);
    if (!s->source.is_nested && !is_constant(volume) && extent_hint(table, source_volume)) return false;
    return extent_equal(table, volume, 0);
}

/* ---- Reading ---- */

node *selected_values(const selection *s) {
    if (!s->indexed_count) return tensor_read(&s->source);
    if (!selection_is_empty(s)) return read_selected(s);
    return ir_constant(builder_of(&s->source), s->source.dtype, s->shape.rank, s->shape.sizes, (number){0});
}

/* The strides of an index, spread to the selection's shape. Even those along a dimension of size 1 can decide the order
 * of others, so they are what PyTorch's reshape gives. */
static void spread_strides(const selection *s, const view_info *index, extent *strides) {
    int end = s->index_start + s->index_shape.rank, start = end - index->rank;
    extent stride = index->rank ? index->strides[index->rank - 1] : extent_of(0);
    for (int axis = s->shape.rank - 1; axis >= 0; axis--) {
        bool is_own = axis >= start && axis < end;
        extent size = is_own ? index->sizes[axis - start] : extent_of(1);
        if (is_own) stride = index->strides[axis - start];
        strides[axis] = extent_is(size, s->shape.sizes[axis]) ? stride : extent_of(0);
        stride = extent_mul(symbols_of(&s->source), stride, size);
    }
}

/* PyTorch lays the result out as that of a pointwise op on the source and the indices, all spread to its shape. */
static const int *result_order(const selection *s, axis_order order) {
    static const extent unmoving[LZ_MAX_RANK];
    tensor spread[LZ_MAX_RANK + 1];
    const tensor *operands[LZ_MAX_RANK + 1];
    for (int k = 0; k <= s->indexed_count; k++) {
        operands[k] = &spread[k];
        spread[k] = (tensor){s->source.context, .is_nested = s->source.is_nested, .view.rank = s->shape.rank};
        memcpy(spread[k].view.sizes, s->shape.sizes, sizeof(extent) * (size_t)s->shape.rank);
        if (k) spread_strides(s, &s->indexed[k - 1].positions.view, spread[k].view.strides);
    }
    arrange(s, s->source.view.strides, unmoving, spread[0].view.strides);
    return pointwise_order(operands, s->indexed_count + 1, s->shape.rank, order);
}

lz_tensor lz_index(lz_tensor t, const lz_tensor *indices, int count) {
    lz_scope scope = lz_scope_begin(t.context);
    subscripts given;
    selection s;
    axis_order order;
    bool is_ready = take_subscripts(&given, t, indices, count) && search_masks(&given, indices) &&
                    assign_axes(&s, &given, &(int){0}) && measure_selection(&s);
    return lz_scope_return(scope, is_ready
                                      ? result_like(&s.source, "index", selected_values(&s), result_order(&s, order))
                                      : op_failed(t.context, "index"));
}

/* ---- Writing ---- */

static bool is_one_value(const tensor *t) {
    for (int i = 0; i < t->view.rank; i++)
        if (!extent_is(t->view.sizes[i], 1)) return false;
    return true;
}

/* Leading dimensions of size 1 need no counterpart in the selection. */
static node *values_for(const selection *s, const tensor *values) {
    outline shape = extents_outline(&s->shape);
    if (values->is_number) return read_fill(values, s->source.dtype, shape);
    tensor v = *values;
    while (v.view.rank > shape.rank && !v.is_nested && extent_is(v.view.sizes[0], 1)) drop_dimension(&v.view, 0);
    bool fits = check_same_dtype(&s->source, &v) && check_expands(builder_of(&v), tensor_outline(&v), shape);
    return fits ? read_expanded(&v, v.dtype, shape) : NULL;
}

/* `values` where the one mask holds, and elsewhere what is there now. */
static node *where_masked(const selection *s, const subscripts *given, int mask_axis, node *values) {
    builder *b = builder_of(&s->source);
    const tensor *const *mask = given->at;
    while (!is_mask(*mask)) mask++;
    axis_set axes = first_axes((*mask)->view.rank) << selected_axis(s, mask_axis);
    return ir_where(b, ir_broadcast(b, tensor_read(*mask), s->shape.rank, s->shape.sizes, axes), values,
                    selected_values(s));
}

static lz_tensor put(lz_tensor t, const lz_tensor *indices, int count, lz_tensor values, bool accumulate) {
    static const char name[] = "index_put_";
    subscripts given;
    const tensor *from = take_subscripts(&given, t, indices, count) ? op_argument_in(t.context, values) : NULL;
    /* One value under one mask needs no positions, and so no sync. */
    bool fills = from && !accumulate && given.mask_count == 1 && !given.list_count && is_one_value(from);
    selection s;
    int mask_axis = 0;
    if (!from || !(fills || search_masks(&given, indices)) || !assign_axes(&s, &given, &mask_axis) ||
        !measure_selection(&s))
        return op_write_failed(t.context, name);
    node *written = values_for(&s, from);
    if (written && fills) written = where_masked(&s, &given, mask_axis, written);
    if (!written) return op_write_failed(t.context, name);
    if (selection_is_empty(&s)) return t;
    tensor target = s.source;
    if (s.indexed_count)
        written = scatter_selected(&s, accumulate ? OP_SCATTER_ADD : OP_SCATTER, written, &target);
    else if (accumulate)
        written = plus(builder_of(from), tensor_read(&s.source), written);
    return op_write_through(t, name, &target, written);
}

lz_tensor lz_index_put_(lz_tensor t, const lz_tensor *indices, int count, lz_tensor values, bool accumulate) {
    lz_scope scope = lz_scope_begin(t.context);
    lz_tensor result = put(t, indices, count, values, accumulate);
    lz_scope_end(scope); /* the target is not the scope's, and an error tensor needs none */
    return result;
}
