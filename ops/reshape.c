/* Changes of shape that keep the row-major order of the elements. */
#include "ops/views.h"

static bool is_same(symbols *s, extent a, extent b, bool by_value) {
    return by_value ? extent_equal(s, a, b) : extent_is(a, b);
}

/* Finds strides that give the dimensions of `old` from `first` on the shape of `new`. Each run of old
 * dimensions that is dense in memory must be spanned by whole new ones. */
static bool find_strides(symbols *s, const view_info *old, view_info *new, bool is_nested, bool by_value) {
    int first = is_nested;
    int next = new->rank - 1;
    extent run = extent_of(1), base = old->rank > first ? old->strides[old->rank - 1] : extent_of(1);
    for (int i = old->rank - 1; i >= first; i--) {
        run = extent_mul(s, run, old->sizes[i]);
        if (i > first && (is_same(s, old->sizes[i - 1], extent_of(1), by_value) ||
                          is_same(s, old->strides[i - 1], extent_mul(s, run, base), by_value)))
            continue;
        extent spanned = extent_of(1);
        for (; next >= first && (!is_same(s, spanned, run, by_value) || extent_is(new->sizes[next], 1)); next--) {
            new->strides[next] = extent_mul(s, spanned, base);
            spanned = extent_mul(s, spanned, new->sizes[next]);
        }
        if (!is_same(s, spanned, run, by_value)) return false;
        run = extent_of(1);
        if (i > first) base = old->strides[i - 1];
    }
    for (; next >= first; next--) {
        if (!is_same(s, new->sizes[next], extent_of(1), by_value)) return false;
        new->strides[next] = extent_of(1);
    }
    return true;
}

/* Gives `v` the shape, which has its volume, if strides can express that. */
static bool view_as(tensor *v, outline shape) {
    symbols *s = symbols_of(v);
    view_info new;
    new.rank = shape.rank;
    new.offset = v->view.offset;
    bool is_unchanged = shape.rank == v->view.rank;
    for (int i = 0; i < shape.rank; i++) {
        new.sizes[i] = shape.sizes[i];
        is_unchanged = is_unchanged && extent_is(shape.sizes[i], v->view.sizes[i]);
    }
    /* What holds for all values is tried first, as it leaves no guard. */
    if (shape_is_empty(v->view.rank, v->view.sizes) || !find_strides(s, &v->view, &new, v->is_nested, false)) {
        if (is_unchanged) return true;
        if (extent_equal(s, shape_volume(s, shape.rank, shape.sizes), 0))
            shape_strides(s, shape.rank, shape.sizes, new.strides);
        else if (!find_strides(s, &v->view, &new, v->is_nested, true))
            return false;
    }
    if (v->is_nested) new.strides[0] = v->view.strides[0];
    view_copy(&v->view, &new);
    return true;
}

/* Resolves the list that replaces the dimensions `old`. Its last -1 takes the size that is left over. In a
 * nested tensor there may be more of them, which keep the old size at their place. */
static bool infer_sizes(const tensor *t, outline old, lz_ints list, extent *sizes) {
    builder *b = builder_of(t);
    symbols *s = b->symbols;
    int inferred = NO_AXIS;
    extent known = extent_of(1), volume = extent_of(1);
    for (int i = 0; i < old.rank; i++) volume = extent_mul(s, volume, old.sizes[i]);
    for (int i = list.count - 1; i >= 0; i--) {
        sizes[i] = take_size(b, list.values[i]);
        bool is_negative = !extent_at_most(s, 0, sizes[i]);
        bool is_open =
            is_negative && (extent_equal(s, sizes[i], -1) || (t->is_nested && extent_is(sizes[i], LZ_RAGGED)));
        if (is_open && inferred == NO_AXIS) {
            inferred = i;
            continue;
        }
        if (is_open && (!t->is_nested || i >= old.rank)) return BAD_ARGUMENT(b, "only one size can be inferred");
        if (!is_open && is_negative) return BAD_ARGUMENT(b, "a size is negative: %" PRId64, extent_hint(s, sizes[i]));
        if (is_open) sizes[i] = old.sizes[i];
        known = extent_mul(s, known, sizes[i]);
    }
    if (inferred != NO_AXIS && (is_ragged(s, known) || extent_at_most(s, 1, known))) {
        if (!extent_divide(s, volume, known, &sizes[inferred]) && !is_ragged(s, known))
            sizes[inferred] = is_ragged(s, volume) ? extent_floor_divide(s, volume, extent_pin(s, known))
                                                   : extent_floor_quotient(s, volume, known);
        known = extent_mul(s, known, sizes[inferred]);
    } else if (inferred != NO_AXIS) {
        return BAD_ARGUMENT(b, "a size cannot be inferred when another is 0");
    }
    if (extent_equal(s, known, volume)) return true;
    for (int i = 0; i < list.count; i++) sizes[i] = take_size(b, list.values[i]);
    return BAD_ARGUMENT(b, "sizes %s do not have as many elements as %s", shape_describe(s, list.count, sizes).text,
                        SHAPE_TEXT(b, old));
}

static bool infer_shape(const tensor *t, lz_ints list, extents *shape) {
    builder *b = builder_of(t);
    if (!check_rank_limit(b, list.count) || !check_ints(b, list, LZ_MAX_RANK)) return false;
    shape->rank = list.count;
    if (!t->is_nested) return infer_sizes(t, tensor_outline(t), list, shape->sizes);
    shape->sizes[0] = t->view.sizes[0];
    if (!list.count ||
        (list.values[0] != -1 && !extent_equal(b->symbols, shape->sizes[0], take_size(b, list.values[0]))))
        return check_within_components(t, 0);
    return infer_sizes(t, (outline){t->view.rank - 1, t->view.sizes + 1}, (lz_ints){list.values + 1, list.count - 1},
                       shape->sizes + 1);
}

/* The storage keeps the old dimensions, so that making the copy needs no merge of axes. */
lz_tensor reshaped_copy(const tensor *t, const char *name, outline shape, bool is_nested) {
    composite c = composite_begin(t->context, name);
    lz_tensor copy = result_like(t, name, tensor_read(t), NULL);
    tensor v;
    bool is_ready = start_view(copy, &v);
    if (is_ready) {
        view_contiguous(symbols_of(t), &v.view, shape.rank, shape.sizes);
        v.is_nested = is_nested;
    }
    return composite_end(c, end_view(copy, name, &v, is_ready));
}

static lz_tensor view_or_copy(lz_tensor t, const char *name, tensor *v, const extents *shape) {
    int guard_count = symbols_of(v)->guard_count;
    if (view_as(v, extents_outline(shape))) return end_view(t, name, v, true);
    bool is_unguarded = drop_guards_of_copy(v, guard_count);
    lz_tensor copy = reshaped_copy(v, name, extents_outline(shape), v->is_nested);
    if (is_unguarded) note_unguarded_copy(v, copy);
    return copy;
}

lz_tensor lz_view(lz_tensor t, lz_ints sizes) {
    tensor v;
    extents shape;
    if (!start_view(t, &v) || !infer_shape(&v, sizes, &shape)) return op_failed(t.context, "view");
    builder *b = builder_of(&v);
    return end_view(
        t, "view", &v,
        view_as(&v, extents_outline(&shape)) ||
            BAD_ARGUMENT(b, "shape %s with strides %s has no view of shape %s; use reshape", TENSOR_SHAPE_TEXT(&v),
                         shape_describe(b->symbols, v.view.rank, v.view.strides).text, SHAPE_TEXT(b, shape)));
}

lz_tensor lz_reshape(lz_tensor t, lz_ints sizes) {
    tensor v;
    extents shape;
    if (!start_view(t, &v) || !infer_shape(&v, sizes, &shape)) return op_failed(t.context, "reshape");
    return view_or_copy(t, "reshape", &v, &shape);
}

static bool flattened_shape(const tensor *t, int64_t start_dim, int64_t end_dim, extents *shape) {
    builder *b = builder_of(t);
    int first, last;
    if (!take_dim(b, start_dim, t->view.rank, &first) || !take_dim(b, end_dim, t->view.rank, &last)) return false;
    if (first > last) return BAD_ARGUMENT(b, "the first dimension, %d, comes after the last, %d", first, last);
    if (first < last && !check_within_components(t, first)) return false;
    shape->sizes[0] = extent_of(1);
    shape->rank = (int)larger(
        shape_merge(b->symbols, t->view.rank, t->view.sizes, first_axes(last) & ~first_axes(first), shape->sizes), 1);
    return true;
}

lz_tensor lz_flatten(lz_tensor t, int64_t start_dim, int64_t end_dim) {
    tensor v;
    extents shape;
    if (!start_view(t, &v) || !flattened_shape(&v, start_dim, end_dim, &shape)) return op_failed(t.context, "flatten");
    if (shape.rank == v.view.rank) return op_view("flatten", &v);
    return view_or_copy(t, "flatten", &v, &shape);
}

static bool unflattened_shape(const tensor *t, int64_t dim, lz_ints sizes, extents *shape) {
    builder *b = builder_of(t);
    int axis;
    if (!check_ints(b, sizes, LZ_MAX_RANK) || !take_dim(b, dim, t->view.rank, &axis) ||
        !check_within_components(t, axis))
        return false;
    if (!sizes.count || !t->view.rank) return BAD_ARGUMENT(b, "it needs a dimension to split, and at least one size");
    shape->rank = t->view.rank - 1 + sizes.count;
    if (!check_rank_limit(b, shape->rank)) return false;
    for (int i = 0; i < t->view.rank; i++) shape->sizes[i <= axis ? i : i + sizes.count - 1] = t->view.sizes[i];
    return infer_sizes(t, (outline){1, t->view.sizes + axis}, sizes, shape->sizes + axis);
}

lz_tensor lz_unflatten(lz_tensor t, int64_t dim, lz_ints sizes) {
    tensor v;
    extents shape;
    if (!start_view(t, &v) || !unflattened_shape(&v, dim, sizes, &shape)) return op_failed(t.context, "unflatten");
    return view_or_copy(t, "unflatten", &v, &shape);
}
