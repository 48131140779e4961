/* Views that reorder, add, drop or reinterpret dimensions. */
#include "ops/views.h"

static lz_tensor end_in_place(lz_tensor t, const char *name, const tensor *v, bool succeeded) {
    return succeeded && !failure_of(v)->status ? op_redescribe(t, name, v) : op_write_failed(t.context, name);
}

lz_tensor lz_alias(lz_tensor t) {
    const tensor *source = op_argument(t);
    return end_view(t, "alias", source, source);
}

lz_tensor lz_detach(lz_tensor t) {
    tensor v;
    if (!start_view(t, &v)) return op_failed(t.context, "detach");
    v.detached_levels |= first_axes(recorder_of(t.context)->level_count);
    return op_view("detach", &v);
}

/* Only where its sizes are constants does a mapped argument keep the strides that it has outside its vmap. A program
 * whose sizes were merely free meets this limit by tracing again with constants. */
static bool check_examples_lie_as_outside(const tensor *v) {
    const recorder *r = recorder_of(v->context);
    const node *stored = storage_value(v);
    for (int i = 0; i < r->level_count && varies_between_runs(v); i++) {
        if (!r->levels[i].is_vmap || !has_axis(stored->traits, i)) continue;
        if (!is_constant(r->levels[i].batch_size) || !is_constant(tensor_storage_volume(v)))
            return fail(failure_of(v), LZ_ERROR_LIMIT, "under vmap it cannot take a tensor whose sizes are free");
    }
    return true;
}

static bool restride(tensor *v, lz_ints sizes, lz_ints strides, int64_t offset) {
    builder *b = builder_of(v);
    symbols *s = b->symbols;
    extents shape;
    if (v->is_nested) return BAD_ARGUMENT(b, "it cannot be applied to a nested tensor");
    if (!check_examples_lie_as_outside(v) || !check_not_lookup(v) || !take_shape(b, sizes, &shape) ||
        !check_ints(b, strides, LZ_MAX_RANK))
        return false;
    if (strides.count != shape.rank)
        return BAD_ARGUMENT(b, "there are %d sizes and %d strides", shape.rank, strides.count);
    view_info *view = &v->view;
    view->rank = shape.rank;
    if (offset != LZ_UNSET && !extent_at_most(s, 0, view->offset = take_size(b, offset)))
        return BAD_ARGUMENT(b, "the offset is negative: %" PRId64, extent_hint(s, view->offset));
    extent end = extent_add(s, view->offset, 1);
    for (int i = 0; i < shape.rank; i++) {
        view->sizes[i] = shape.sizes[i];
        view->strides[i] = take_size(b, strides.values[i]);
        if (!extent_at_most(s, 0, view->strides[i]))
            return BAD_ARGUMENT(b, "a stride is negative: %" PRId64, extent_hint(s, view->strides[i]));
        end = extent_add(s, end, extent_mul(s, extent_sub(s, view->sizes[i], 1), view->strides[i]));
    }
    extent volume = tensor_storage_volume(v);
    return shape_is_empty(shape.rank, shape.sizes) || extent_at_most(s, end, volume) ||
           extent_equal(s, shape_volume(s, shape.rank, shape.sizes), 0) ||
           BAD_ARGUMENT(b,
                        "shape %s with strides %s and offset %" PRId64 " needs %" PRId64
                        " elements, but the storage has %" PRId64,
                        TENSOR_SHAPE_TEXT(v), shape_describe(s, view->rank, view->strides).text,
                        extent_hint(s, view->offset), extent_hint(s, end), extent_hint(s, volume));
}

lz_tensor lz_as_strided(lz_tensor t, lz_ints shape, lz_ints strides, int64_t offset) {
    tensor v;
    return end_view(t, "as_strided", &v, start_view(t, &v) && restride(&v, shape, strides, offset));
}

lz_tensor lz_as_strided_(lz_tensor t, lz_ints shape, lz_ints strides, int64_t offset) {
    tensor v;
    return end_in_place(t, "as_strided_", &v, start_view(t, &v) && restride(&v, shape, strides, offset));
}

static bool reorder(tensor *v, const int *order) {
    if (v->view.rank && order[0] && !check_within_components(v, 0)) return false;
    view_info old;
    view_copy(&old, &v->view);
    for (int i = 0; i < old.rank; i++) {
        v->view.sizes[i] = old.sizes[order[i]];
        v->view.strides[i] = old.strides[order[i]];
    }
    return true;
}

/* Wraps a list of distinct dimensions, keeping their order. */
static bool take_dim_list(const tensor *v, lz_ints dims, int *axes) {
    axis_set all;
    if (!take_dims(builder_of(v), dims, v->view.rank, &all)) return false;
    for (int i = 0; i < dims.count; i++) take_dim(builder_of(v), dims.values[i], v->view.rank, &axes[i]);
    return true;
}

static bool permute(tensor *v, lz_ints dims) {
    axis_order order;
    if (dims.count != v->view.rank)
        return BAD_ARGUMENT(builder_of(v), "%d dimensions were given for shape %s", dims.count, TENSOR_SHAPE_TEXT(v));
    return take_dim_list(v, dims, order) && reorder(v, order);
}

lz_tensor lz_permute(lz_tensor t, lz_ints dims) {
    tensor v;
    return end_view(t, "permute", &v, start_view(t, &v) && permute(&v, dims));
}

static bool transpose(tensor *v, int64_t dim0, int64_t dim1) {
    int first, second, rank = v->view.rank;
    if (!take_dim(builder_of(v), dim0, rank, &first) || !take_dim(builder_of(v), dim1, rank, &second)) return false;
    axis_order order;
    for (int i = 0; i < rank; i++) order[i] = i == first ? second : i == second ? first : i;
    return !rank || reorder(v, order);
}

lz_tensor lz_transpose(lz_tensor t, int64_t dim0, int64_t dim1) {
    tensor v;
    return end_view(t, "transpose", &v, start_view(t, &v) && transpose(&v, dim0, dim1));
}

lz_tensor lz_transpose_(lz_tensor t, int64_t dim0, int64_t dim1) {
    tensor v;
    return end_in_place(t, "transpose_", &v, start_view(t, &v) && transpose(&v, dim0, dim1));
}

static bool move_dims(tensor *v, lz_ints source, lz_ints destination) {
    axis_order from, to, order = {0};
    if (source.count != destination.count)
        return BAD_ARGUMENT(builder_of(v), "there are %d sources and %d destinations", source.count, destination.count);
    if (!take_dim_list(v, source, from) || !take_dim_list(v, destination, to)) return false;
    axis_set moved = 0, filled = 0;
    for (int i = 0; i < source.count; i++) {
        order[to[i]] = from[i];
        moved |= axis_bit(from[i]);
        filled |= axis_bit(to[i]);
    }
    for (int i = 0, next = 0; i < v->view.rank; i++) {
        if (has_axis(filled, i)) continue;
        while (has_axis(moved, next)) next++;
        order[i] = next++;
    }
    return reorder(v, order);
}

lz_tensor lz_movedim(lz_tensor t, lz_ints source, lz_ints destination) {
    tensor v;
    return end_view(t, "movedim", &v, start_view(t, &v) && move_dims(&v, source, destination));
}

static bool check_volume(const tensor *v) {
    extent sizes[LZ_MAX_RANK];
    for (int i = 0; i < v->view.rank; i++) sizes[i] = !extent_is(v->view.sizes[i], 0) ? v->view.sizes[i] : extent_of(1);
    return volume_is_allowed(symbols_of(v), shape_volume(symbols_of(v), v->view.rank, sizes)) ||
           fail(failure_of(v), LZ_ERROR_LIMIT, "shape %s has more than 2^48 elements", TENSOR_SHAPE_TEXT(v));
}

static bool expand(tensor *v, lz_ints shape) {
    builder *b = builder_of(v);
    symbols *s = b->symbols;
    if (!check_rank_limit(b, shape.count) || !check_ints(b, shape, LZ_MAX_RANK)) return false;
    int lead = shape.count - v->view.rank;
    if (lead < 0) return BAD_ARGUMENT(b, "%d sizes are too few for shape %s", shape.count, TENSOR_SHAPE_TEXT(v));
    if (lead && !check_within_components(v, 0)) return false;
    view_info wide = {.rank = shape.count, .offset = v->view.offset};
    for (int i = shape.count - 1; i >= 0; i--) {
        extent wanted = take_size(b, shape.values[i]), size = i < lead ? extent_of(1) : v->view.sizes[i - lead];
        wide.sizes[i] = size;
        wide.strides[i] = i >= lead      ? v->view.strides[i - lead]
                          : v->view.rank ? extent_mul(s, wide.sizes[i + 1], wide.strides[i + 1])
                                         : extent_of(0);
        bool is_negative = !extent_at_most(s, 0, wanted);
        bool is_kept =
            is_negative && (extent_equal(s, wanted, -1) || (extent_is(wanted, LZ_RAGGED) && is_ragged(s, size)));
        bool always_grows = extent_is(size, 1) && !is_constant(wanted);
        if ((i >= lead && is_kept) || (!always_grows && extent_equal(s, size, wanted))) continue;
        if (is_negative || is_ragged(s, size) || (v->is_nested && !i) || !extent_equal(s, size, 1))
            return BAD_ARGUMENT(b, "shape %s cannot expand to size %" PRId64 " in dimension %d", TENSOR_SHAPE_TEXT(v),
                                extent_hint(s, wanted), i);
        wide.sizes[i] = wanted;
        wide.strides[i] = extent_of(0);
    }
    view_copy(&v->view, &wide);
    return check_volume(v);
}

lz_tensor lz_expand(lz_tensor t, lz_ints shape) {
    tensor v;
    return end_view(t, "expand", &v, start_view(t, &v) && expand(&v, shape));
}

static bool squeeze(tensor *v, lz_ints dims) {
    axis_set axes;
    if (!take_dims(builder_of(v), dims, v->view.rank, &axes)) return false;
    if (has_axis(axes, 0) && !check_within_components(v, 0)) return false;
    for (int i = v->view.rank - 1; i >= v->is_nested; i--) {
        extent size = v->view.sizes[i];
        if ((!dims.count || has_axis(axes, i)) && !is_ragged(symbols_of(v), size) &&
            extent_equal(symbols_of(v), size, 1))
            drop_dimension(&v->view, i);
    }
    return true;
}

lz_tensor lz_squeeze(lz_tensor t, lz_ints dims) {
    tensor v;
    return end_view(t, "squeeze", &v, start_view(t, &v) && squeeze(&v, dims));
}

lz_tensor lz_squeeze_(lz_tensor t, lz_ints dims) {
    tensor v;
    return end_in_place(t, "squeeze_", &v, start_view(t, &v) && squeeze(&v, dims));
}

static bool unsqueeze(tensor *v, int64_t dim) {
    view_info *view = &v->view;
    int axis;
    if (!take_dim(builder_of(v), dim, view->rank + 1, &axis) || !check_rank_limit(builder_of(v), view->rank + 1) ||
        !check_within_components(v, axis))
        return false;
    add_dimension(view, axis, extent_of(1),
                  axis < view->rank ? extent_mul(symbols_of(v), view->sizes[axis], view->strides[axis]) : extent_of(1));
    return true;
}

lz_tensor lz_unsqueeze(lz_tensor t, int64_t dim) {
    tensor v;
    return end_view(t, "unsqueeze", &v, start_view(t, &v) && unsqueeze(&v, dim));
}

lz_tensor lz_unsqueeze_(lz_tensor t, int64_t dim) {
    tensor v;
    return end_in_place(t, "unsqueeze_", &v, start_view(t, &v) && unsqueeze(&v, dim));
}

static bool take_diagonal(tensor *v, extent offset, int64_t dim1, int64_t dim2) {
    builder *b = builder_of(v);
    symbols *s = b->symbols;
    view_info *view = &v->view;
    int rows, columns;
    if (!take_dim(b, dim1, view->rank, &rows) || !take_dim(b, dim2, view->rank, &columns) ||
        !check_within_components(v, rows) || !check_within_components(v, columns))
        return false;
    if (rows == columns) return BAD_ARGUMENT(b, "the two dimensions are both %d", rows);
    bool is_below = !extent_at_most(s, 0, offset);
    int shifted = is_below ? rows : columns, other = is_below ? columns : rows;
    extent shift = is_below ? extent_sub(s, 0, offset) : offset, room = extent_sub(s, view->sizes[shifted], shift);
    extent shorter = (v->is_nested ? extent_least : extent_minimum)(s, room, view->sizes[other]);
    extent length = extent_greatest(s, shorter, extent_of(0));
    extent stride = extent_add(s, view->strides[rows], view->strides[columns]);
    if (!extent_is(length, 0)) view->offset = extent_add(s, view->offset, extent_mul(s, shift, view->strides[shifted]));
    drop_dimension(view, rows > columns ? rows : columns);
    drop_dimension(view, rows > columns ? columns : rows);
    add_dimension(view, view->rank, length, stride);
    return true;
}

lz_tensor lz_diagonal(lz_tensor t, int64_t offset, int64_t dim1, int64_t dim2) {
    tensor v;
    return end_view(t, "diagonal", &v,
                    start_view(t, &v) && take_diagonal(&v, take_size(builder_of(&v), offset), dim1, dim2));
}

static bool unfold(tensor *v, int64_t dim, extent size, int64_t step) {
    builder *b = builder_of(v);
    symbols *s = b->symbols;
    view_info *view = &v->view;
    int axis;
    if (!take_dim(b, dim, view->rank, &axis) || !check_rank_limit(b, view->rank + 1) ||
        !check_within_components(v, axis))
        return false;
    extent length = view->rank ? view->sizes[axis] : extent_of(1),
           stride = view->rank ? view->strides[axis] : extent_of(1);
    if (step <= 0) return BAD_ARGUMENT(b, "the step must be positive, but is %" PRId64, step);
    if (!extent_at_most(s, 0, size) || !extent_at_most(s, size, length))
        return BAD_ARGUMENT(b, "a window of %" PRId64 " does not fit in dimension %d of %s", extent_hint(s, size), axis,
                            TENSOR_SHAPE_TEXT(v));
    if (view->rank) {
        view->sizes[axis] = extent_add(s, extent_floor_divide(s, extent_sub(s, length, size), step), 1);
        view->strides[axis] = extent_mul(s, stride, step);
    }
    add_dimension(view, view->rank, size, stride);
    return check_volume(v);
}

lz_tensor lz_unfold(lz_tensor t, int64_t dim, int64_t size, int64_t step) {
    tensor v;
    return end_view(t, "unfold", &v,
                    start_view(t, &v) &&
                        unfold(&v, dim, take_size(builder_of(&v), size), take_fixed_size(builder_of(&v), step)));
}

/* Makes `*count`, of elements of `v`, count the larger ones of `dtype`. */
static bool count_in_wider(const tensor *v, lz_dtype dtype, const char *what, extent *count) {
    symbols *s = symbols_of(v);
    int ratio = dtype_bytes(dtype) / dtype_bytes(v->dtype);
    extent whole = *count;
    *count = extent_floor_divide(s, whole, ratio);
    return extent_equal(s, extent_mul(s, *count, ratio), whole) ||
           BAD_ARGUMENT(builder_of(v), "to view %s as %s, %s must be a multiple of %d, not %" PRId64,
                        lz_dtype_name(v->dtype), lz_dtype_name(dtype), what, ratio, extent_hint(s, whole));
}

static bool recount(const tensor *v, lz_dtype dtype, const char *what, extent *count) {
    int ratio = dtype_bytes(v->dtype) / dtype_bytes(dtype);
    if (!ratio) return count_in_wider(v, dtype, what, count);
    *count = extent_mul(symbols_of(v), *count, ratio);
    return true;
}

static bool resize_elements(tensor *v, lz_dtype dtype) {
    view_info *view = &v->view;
    int last = view->rank - 1;
    if (v->is_nested || last < 0 || !extent_equal(symbols_of(v), view->strides[last], 1))
        return BAD_ARGUMENT(builder_of(v), "to view %s as %s, which has another size, it needs %s",
                            lz_dtype_name(v->dtype), lz_dtype_name(dtype),
                            v->is_nested ? "a tensor that is not nested" : "a last dimension of stride 1");
    bool fits =
        recount(v, dtype, "the last size", &view->sizes[last]) && recount(v, dtype, "the offset", &view->offset);
    for (int i = 0; fits && i < last; i++) fits = recount(v, dtype, "each other stride", &view->strides[i]);
    return fits && check_volume(v);
}

static bool retype(tensor *v, lz_dtype dtype) {
    if (!take_dtype(builder_of(v), &dtype, v->dtype)) return false;
    if (v->is_conjugated || v->is_negated)
        return BAD_ARGUMENT(builder_of(v), "a conjugated view has no bytes of its own; clone it first");
    if (dtype_bytes(dtype) != dtype_bytes(v->dtype) && !resize_elements(v, dtype)) return false;
    v->dtype = dtype;
    v->detached_levels |= first_axes(recorder_of(v->context)->level_count);
    return true;
}

lz_tensor lz_view_dtype(lz_tensor t, lz_dtype dtype) {
    tensor v;
    return end_view(t, "view_dtype", &v, start_view(t, &v) && retype(&v, dtype));
}

static bool take_part(tensor *v, bool is_imaginary) {
    if (kind_of(v->dtype) != KIND_COMPLEX) return !is_imaginary || check_kinds(builder_of(v), v->dtype, ON_COMPLEX);
    symbols *s = symbols_of(v);
    v->dtype = real_dtype(v->dtype);
    v->is_negated ^= is_imaginary && v->is_conjugated;
    v->is_conjugated = false;
    v->view.offset = extent_add(s, extent_mul(s, v->view.offset, 2), is_imaginary);
    for (int i = 0; i < v->view.rank; i++) v->view.strides[i] = extent_mul(s, v->view.strides[i], 2);
    return true;
}

lz_tensor lz_real(lz_tensor t) {
    tensor v;
    return end_view(t, "real", &v, start_view(t, &v) && take_part(&v, false));
}

lz_tensor lz_imag(lz_tensor t) {
    tensor v;
    return end_view(t, "imag", &v, start_view(t, &v) && take_part(&v, true));
}

lz_tensor lz_conj(lz_tensor t) {
    tensor v;
    if (!start_view(t, &v)) return op_failed(t.context, "conj");
    v.is_conjugated ^= kind_of(v.dtype) == KIND_COMPLEX;
    return op_view("conj", &v);
}
