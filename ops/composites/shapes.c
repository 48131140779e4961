/* Ops that rearrange one tensor: rolls, turns, tiles, diagonals and cuts. */
#include "ops/composites/compose.h"
#include "ops/views.h"

lz_tensor lz_ravel(lz_tensor t) {
    return COMPOSED("ravel", INPUTS(1, t), raveled(lz_contiguous(t)));
}

static lz_tensor tiled(lz_tensor t, lz_ints dims) {
    if (!check_ints(builder_for(t), dims, LZ_MAX_RANK)) return refusal(t);
    sizes repeats = {(int)larger(lz_dim(t), dims.count)};
    for (int i = 0, lead = repeats.rank - dims.count; i < repeats.rank; i++)
        repeats.at[i] = i < lead ? 1 : dims.values[i - lead];
    return lz_repeat(t, INTS_OF(repeats));
}

lz_tensor lz_tile(lz_tensor t, lz_ints dims) {
    return COMPOSED("tile", INPUTS(1, t), tiled(t, dims));
}

/* Each of the two parts is rolled along the next dimension before they are joined, so that the data moves once. That
 * doubles the parts each time, so it takes at most two dimensions. */
static lz_tensor rolled_along(lz_tensor t, const int64_t *shifts, const int64_t *dims, int count) {
    int axis;
    if (!count) return t;
    if (!take_axis(t, *dims, &axis)) return refusal(t);
    symbols *s = builder_for(t)->symbols;
    extent size = size_along(t, axis), cut = extent_sub(s, 0, take_size(builder_for(t), *shifts));
    if (s->failure->status) return refusal(t);
    if (extent_is(cut, 0) || extent_equal(s, size, 0)) return rolled_along(t, shifts + 1, dims + 1, count - 1);
    if (!extent_at_most(s, cut, size) || !extent_at_most(s, extent_sub(s, 0, cut), size)) {
        if (is_ragged(s, size)) size = extent_of(extent_pin(s, size));
        cut = extent_sub(s, cut, extent_mul(s, extent_floor_quotient(s, cut, size), size));
    }
    int64_t at = as_size(t, cut);
    lz_tensor parts[] = {lz_slice(t, axis, at, LZ_UNSET, 1), lz_slice(t, axis, 0, at, 1)};
    for (int i = 0; i < 2; i++) parts[i] = rolled_along(parts[i], shifts + 1, dims + 1, count - 1);
    return lz_cat(parts, 2, axis);
}

static lz_tensor rolled(lz_tensor t, lz_ints shifts, lz_ints dims) {
    if (!check_ints(builder_for(t), shifts, INT32_MAX) || !check_ints(builder_for(t), dims, INT32_MAX))
        return refusal(t);
    if (!shifts.count || shifts.count != larger(dims.count, 1))
        return REFUSED(t, "%d shifts do not match %d dimensions", shifts.count, dims.count);
    if (!dims.count) {
        sizes shape = sizes_of(t);
        return row_major_copy(lz_reshape(rolled_along(raveled(t), shifts.values, (int64_t[]){0}, 1), INTS_OF(shape)));
    }
    if (!has_rank(t, "a tensor with a dimension to roll", 1, LZ_MAX_RANK)) return refusal(t);
    axis_set seen = 0;
    for (int i = 0, axis; i < dims.count; i++) {
        if (!take_axis(t, dims.values[i], &axis)) return refusal(t);
        seen |= axis_bit(axis);
    }
    int stride = count_axes(seen) == dims.count ? 2 : 1; /* parts cannot roll along the dimension that cut them */
    for (int i = 0; i < dims.count; i += stride)
        t = rolled_along(t, shifts.values + i, dims.values + i, (int)smaller(stride, dims.count - i));
    return lz_clone(t, LZ_PRESERVE_FORMAT);
}

lz_tensor lz_roll(lz_tensor t, lz_ints shifts, lz_ints dims) {
    return COMPOSED("roll", INPUTS(1, t), rolled(t, shifts, dims));
}

static lz_tensor turned(lz_tensor t, int64_t k, lz_ints dims) {
    axis_set axes;
    if (!has_rank(t, "the tensor", 2, LZ_MAX_RANK) || !take_dims(builder_for(t), dims, lz_dim(t), &axes))
        return refusal(t);
    if (dims.count && dims.count != 2) return REFUSED(t, "a plane has 2 dimensions, not %d", dims.count);
    int64_t from = dims.count ? dims.values[0] : 0, to = dims.count ? dims.values[1] : 1;
    if (k % 4 == 0) return row_major_copy(t);
    if (k % 2 == 0) return lz_flip(t, LZ_INTS(from, to));
    return lz_transpose(lz_flip(t, LZ_INTS((k & 3) == 1 ? to : from)), from, to);
}

lz_tensor lz_rot90(lz_tensor t, int64_t k, lz_ints dims) {
    return COMPOSED("rot90", INPUTS(1, t), turned(t, k, dims));
}

static lz_tensor flipped(lz_tensor t, int axis) {
    return has_rank(t, "the tensor", axis + 1, LZ_MAX_RANK) ? lz_flip(t, LZ_INTS(axis)) : refusal(t);
}

lz_tensor lz_flipud(lz_tensor t) {
    return COMPOSED("flipud", INPUTS(1, t), flipped(t, 0));
}

lz_tensor lz_fliplr(lz_tensor t) {
    return COMPOSED("fliplr", INPUTS(1, t), flipped(t, 1));
}

static lz_tensor summed_to(lz_tensor t, lz_ints size) {
    builder *b = builder_for(t);
    extents shape;
    if (!take_shape(b, size, &shape) || !check_expands(b, extents_outline(&shape), tensor_outline(op_argument(t))))
        return refusal(t);
    if (!shape.rank) return lz_sum_all(t);
    sizes summed = {0};
    for (int i = 0, lead = lz_dim(t) - shape.rank; i < lz_dim(t); i++)
        if (i < lead || !extent_equal(b->symbols, shape.sizes[i - lead], size_along(t, i)))
            summed.at[summed.rank++] = i;
    return summed.rank ? lz_view(lz_sum(t, INTS_OF(summed), true), size) : lz_alias(t);
}

lz_tensor lz_sum_to_size(lz_tensor t, lz_ints size) {
    return COMPOSED("sum_to_size", INPUTS(1, t), summed_to(t, size));
}

/* ---- Complex numbers as pairs ---- */

static lz_tensor as_pairs(lz_tensor t) {
    tensor v;
    if (!has_kind(t, ON_COMPLEX) || !check_rank_limit(builder_for(t), lz_dim(t) + 1)) return refusal(t);
    if (op_argument(t)->is_conjugated) return REFUSED(t, "the tensor is a conjugated view; call resolve_conj first");
    if (!start_view(lz_real(t), &v)) return refusal(t);
    v.view.sizes[v.view.rank] = extent_of(2);
    v.view.strides[v.view.rank++] = extent_of(1);
    return op_view(NULL, &v);
}

lz_tensor lz_view_as_real(lz_tensor t) {
    return COMPOSED("view_as_real", INPUTS(1, t), as_pairs(t));
}

static lz_tensor from_pairs(lz_tensor t) {
    lz_dtype dtype = lz_dtype_of(t);
    if (!has_kind(t, is_half(dtype) ? 0 : ON_FLOAT)) return refusal(t);
    if (!extent_equal(builder_for(t)->symbols, size_along(t, -1), 2))
        return REFUSED(t, "the last size must be 2, but the shape is %s", SHAPE_OF(t));
    /* Bytes seen as another dtype have no derivative. */
    if (may_be_differentiated(t)) return lz_complex(lz_select(t, -1, 0), lz_select(t, -1, 1));
    return lz_squeeze(lz_view_dtype(t, complex_dtype(dtype)), LZ_INTS(-1));
}

lz_tensor lz_view_as_complex(lz_tensor t) {
    return COMPOSED("view_as_complex", INPUTS(1, t), from_pairs(t));
}

lz_tensor lz_resolve_conj(lz_tensor t) {
    return COMPOSED("resolve_conj", INPUTS(1, t),
                    op_argument(t)->is_conjugated ? lz_clone(t, LZ_PRESERVE_FORMAT) : lz_alias(t));
}

lz_tensor lz_resolve_neg(lz_tensor t) {
    return COMPOSED("resolve_neg", INPUTS(1, t),
                    op_argument(t)->is_negated ? lz_clone(t, LZ_PRESERVE_FORMAT) : lz_alias(t));
}

/* ---- Copies with a part replaced ---- */

/* `whole`, once `part`, a view of it, holds `source`. */
static lz_tensor with_part(lz_tensor whole, lz_tensor part, lz_tensor source) {
    if (!have_same_shape(part, source)) return refusal(whole);
    lz_tensor written = lz_copy_(part, source);
    return lz_dim(written) < 0 ? written : whole;
}

static lz_tensor writable_copy(lz_tensor t) {
    return lz_clone(t, LZ_PRESERVE_FORMAT);
}

static lz_tensor select_scattered(lz_tensor copy, lz_tensor src, int64_t dim, int64_t index) {
    return with_part(copy, lz_select(copy, dim, index), src);
}

lz_tensor lz_select_scatter(lz_tensor t, lz_tensor src, int64_t dim, int64_t index) {
    return COMPOSED("select_scatter", INPUTS(2, t, src), select_scattered(writable_copy(t), src, dim, index));
}

static lz_tensor slice_scattered(lz_tensor copy, lz_tensor src, int64_t dim, int64_t start, int64_t end, int64_t step) {
    return with_part(copy, lz_slice(copy, dim, start, end, step), src);
}

lz_tensor lz_slice_scatter(lz_tensor t, lz_tensor src, int64_t dim, int64_t start, int64_t end, int64_t step) {
    return COMPOSED("slice_scatter", INPUTS(2, t, src), slice_scattered(writable_copy(t), src, dim, start, end, step));
}

static lz_tensor diagonal_scattered(lz_tensor copy, lz_tensor src, int64_t offset, int64_t dim1, int64_t dim2) {
    return with_part(copy, lz_diagonal(copy, offset, dim1, dim2), src);
}

lz_tensor lz_diagonal_scatter(lz_tensor t, lz_tensor src, int64_t offset, int64_t dim1, int64_t dim2) {
    return COMPOSED("diagonal_scatter", INPUTS(2, t, src),
                    diagonal_scattered(writable_copy(t), src, offset, dim1, dim2));
}

/* The strides address the whole storage, so that is what is copied. */
static lz_tensor strided_scattered(lz_tensor t, lz_tensor src, lz_ints size, lz_ints stride, int64_t offset) {
    tensor v;
    if (!start_view(t, &v) || !check_within_components(&v, 0)) return refusal(t);
    lz_tensor memory = row_major_copy(lz_as_strided(t, LZ_INTS(as_size(t, tensor_storage_volume(&v))), LZ_INTS(1), 0));
    sizes shape = sizes_of(t), strides = {shape.rank};
    for (int i = 0; i < shape.rank; i++) strides.at[i] = as_size(t, v.view.strides[i]);
    lz_tensor copy = lz_as_strided(memory, INTS_OF(shape), INTS_OF(strides), as_size(t, v.view.offset));
    return with_part(copy, lz_as_strided(copy, size, stride, offset), src);
}

lz_tensor lz_as_strided_scatter(lz_tensor t, lz_tensor src, lz_ints size, lz_ints stride, int64_t storage_offset) {
    return COMPOSED("as_strided_scatter", INPUTS(2, t, src), strided_scattered(t, src, size, stride, storage_offset));
}

/* ---- Diagonals ---- */

static lz_tensor embedded(lz_tensor t, int64_t offset, int64_t dim1, int64_t dim2) {
    builder *b = builder_for(t);
    int rank = lz_dim(t) + 1;
    axis_set plane;
    if (!has_rank(t, "the tensor", 1, LZ_MAX_RANK - 1) || !take_dims(b, LZ_INTS(dim1, dim2), rank, &plane))
        return refusal(t);
    extent above = take_size(b, offset), margin = extent_maximum(b->symbols, above, extent_sub(b->symbols, 0, above));
    int64_t side = as_size(t, extent_add(b->symbols, size_along(t, -1), margin));
    sizes shape = {rank};
    for (int i = 0, next = 0; i < rank; i++)
        shape.at[i] = has_axis(plane, i) ? side : as_size(t, size_along(t, next++));
    return diagonal_scattered(lz_new_zeros(t, INTS_OF(shape), LZ_INFER), t, offset, dim1, dim2);
}

lz_tensor lz_diag_embed(lz_tensor t, int64_t offset, int64_t dim1, int64_t dim2) {
    return COMPOSED("diag_embed", INPUTS(1, t), embedded(t, offset, dim1, dim2));
}

lz_tensor lz_diagflat(lz_tensor t, int64_t offset) {
    return COMPOSED("diagflat", INPUTS(1, t), embedded(raveled(t), offset, 0, 1));
}

static lz_tensor to_or_from_diagonal(lz_tensor t, int64_t diagonal) {
    if (!has_rank(t, "the tensor", 1, 2)) return refusal(t);
    return lz_dim(t) == 1 ? embedded(t, diagonal, 0, 1) : row_major_copy(lz_diagonal(t, diagonal, 0, 1));
}

lz_tensor lz_diag(lz_tensor t, int64_t diagonal) {
    return COMPOSED("diag", INPUTS(1, t), to_or_from_diagonal(t, diagonal));
}

lz_tensor lz_trace(lz_tensor t) {
    return COMPOSED("trace", INPUTS(1, t),
                    has_rank(t, "the tensor", 2, 2) ? lz_sum_all(lz_diagonal(t, 0, 0, 1)) : refusal(t));
}

/* ---- Cuts ---- */

/* Where part `k` starts, of `count` nearly equal ones or at `indices`. */
static int64_t cut_at(lz_tensor t, int axis, int64_t count, const int64_t *indices, int64_t k) {
    if (!k || k == count) return LZ_UNSET;
    if (indices) return indices[k - 1];
    symbols *s = builder_for(t)->symbols;
    extent size = size_along(t, axis);
    if (is_ragged(s, size)) size = extent_of(lz_size(t, axis));
    extent least = extent_floor_quotient(s, size, extent_of(count)),
           longer = extent_sub(s, size, extent_mul(s, least, count));
    return as_size(t, extent_add(s, extent_mul(s, least, k), extent_minimum(s, extent_of(k), longer)));
}

static int64_t cut(lz_tensor t, int64_t count, const int64_t *indices, int64_t dim, lz_tensor *parts,
                   int64_t capacity) {
    int axis;
    if (!has_rank(t, "the tensor", 1, LZ_MAX_RANK) || !take_axis(t, dim, &axis) ||
        !(count > 0 || BAD_ARGUMENT(builder_for(t), "the number of sections must be positive"))) {
        op_failed(t.context, "tensor_split");
        return -1;
    }
    for (int64_t k = 0; parts && k < smaller(count, capacity); k++) {
        parts[k] = lz_slice(t, axis, cut_at(t, axis, count, indices, k), cut_at(t, axis, count, indices, k + 1), 1);
        if (lz_check(parts[k])) return -1;
    }
    return count;
}

int64_t lz_tensor_split(lz_tensor t, int64_t sections, int64_t dim, lz_tensor *parts, int64_t capacity) {
    return cut(t, sections, NULL, dim, parts, capacity);
}

int64_t lz_tensor_split_at(lz_tensor t, lz_ints indices, int64_t dim, lz_tensor *parts, int64_t capacity) {
    bool is_valid = !t.context || check_ints(builder_for(t), indices, INT32_MAX);
    return cut(t, is_valid ? (int64_t)indices.count + 1 : 0, indices.values, dim, parts, capacity);
}

/* ---- Changing a tensor's own shape ---- */

static lz_tensor resized(lz_tensor t, lz_ints size, lz_memory_format format) {
    tensor v;
    if (!start_view(t, &v) || !check_within_components(&v, 0) || !check_not_lookup(&v)) return refusal(t);
    lz_tensor model =
        lz_clone(lz_new_empty(t, size, LZ_INFER), format == LZ_PRESERVE_FORMAT ? LZ_CONTIGUOUS_FORMAT : format);
    if (lz_dim(model) < 0) return model;
    symbols *s = symbols_of(&v);
    extent room = tensor_storage_volume(&v), lack = extent_sub(s, extent_add(s, v.view.offset, volume_of(model)), room);
    if (!extent_at_most(s, lack, 0)) {
        lz_tensor memory = lz_as_strided(t, LZ_INTS(as_size(t, room)), LZ_INTS(1), 0);
        const tensor *grown = op_argument(lz_pad(memory, LZ_INTS(0, as_size(t, lack)), LZ_PAD_CONSTANT, LZ_NONE));
        if (!grown) return refusal(t);
        extent offset = v.view.offset;
        v = *grown;
        v.view.offset = offset;
    }
    extent offset = v.view.offset;
    view_copy(&v.view, &op_argument(model)->view);
    v.view.offset = offset;
    return op_redescribe(t, NULL, &v);
}

lz_tensor lz_resize_(lz_tensor t, lz_ints size, lz_memory_format memory_format) {
    return COMPOSED("resize_", INPUTS(1, t), resized(t, size, memory_format));
}

static lz_tensor strided_zeros(lz_context *ctx, lz_ints size, lz_ints stride, lz_dtype dtype) {
    builder *b = &recorder_of(ctx)->builder;
    extents shape, steps;
    if (!take_shape(b, size, &shape) || !check_ints(b, stride, LZ_MAX_RANK)) return op_failed(ctx, NULL);
    extent reach = extent_of(1);
    for (int i = 0; i < smaller(size.count, stride.count); i++) {
        if (!take_shape(b, LZ_INTS(stride.values[i]), &steps)) return op_failed(ctx, NULL);
        reach = extent_add(b->symbols, reach,
                           extent_mul(b->symbols, extent_sub(b->symbols, shape.sizes[i], 1), steps.sizes[0]));
    }
    if (extent_equal(b->symbols, shape_volume(b->symbols, shape.rank, shape.sizes), 0)) reach = extent_of(0);
    return lz_as_strided(lz_zeros(ctx, LZ_INTS(as_size(lz_int(ctx, 0), reach)), dtype), size, stride, 0);
}

lz_tensor lz_empty_strided(lz_context *ctx, lz_ints size, lz_ints stride, lz_dtype dtype) {
    return COMPOSED("empty_strided", no_inputs(ctx), strided_zeros(ctx, size, stride, dtype));
}
