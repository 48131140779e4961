/* Ops that choose, repeat or replace elements by masks and indices. */
#include "ops/composites/compose.h"

static bool is_int64_index(lz_tensor index) {
    return lz_dtype_of(index) == LZ_INT64 ||
           BAD_ARGUMENT(builder_for(index), "the index must be int64, but is %s", lz_dtype_name(lz_dtype_of(index)));
}

static lz_tensor in_shape_of(lz_tensor t, lz_tensor model) {
    sizes shape = sizes_of(model);
    return lz_reshape(t, INTS_OF(shape));
}

static lz_tensor taken(lz_tensor t, lz_tensor index) {
    if (!is_int64_index(index)) return refusal(t);
    return in_shape_of(lz_index(raveled(t), (lz_tensor[]){raveled(index)}, 1), index);
}

lz_tensor lz_take(lz_tensor t, lz_tensor index) {
    return COMPOSED("take", INPUTS(2, t, index), taken(t, index));
}

static lz_tensor with_put(lz_tensor t, lz_tensor index, lz_tensor source, bool accumulate) {
    if (!is_int64_index(index) || !have_same_shape(raveled(index), raveled(source))) return refusal(t);
    return in_shape_of(
        lz_index_put_(raveled(row_major_copy(t)), (lz_tensor[]){raveled(index)}, 1, raveled(source), accumulate), t);
}

lz_tensor lz_put(lz_tensor t, lz_tensor index, lz_tensor source, bool accumulate) {
    return COMPOSED("put", INPUTS(3, t, index, source), with_put(t, index, source, accumulate));
}

/* `t` with the sizes of `other` wherever its own are 1, but for `axis`. */
static lz_tensor expanded_across(lz_tensor t, lz_tensor other, int axis) {
    sizes shape = {lz_dim(t)};
    for (int i = 0; i < shape.rank; i++) {
        bool grows = i != axis && extent_equal(builder_for(t)->symbols, size_along(t, i), 1);
        shape.at[i] = grows ? as_size(t, size_along(other, i)) : -1;
    }
    return lz_expand(t, INTS_OF(shape));
}

static lz_tensor taken_along(lz_tensor t, lz_tensor indices, int64_t dim) {
    if (dim == LZ_UNSET) return taken(t, raveled(indices));
    int axis;
    if (!is_int64_index(indices) || !take_axis(t, dim, &axis) ||
        !has_rank(indices, "the indices", lz_dim(t), lz_dim(t)))
        return refusal(t);
    lz_tensor from_end = lz_add(indices, size_number(t, size_along(t, axis)));
    lz_tensor places = expanded_across(lz_where(lz_lt(indices, integer_for(t, 0)), from_end, indices), t, axis);
    t = expanded_across(t, indices, axis);
    if (lz_dim(t) > 0 && !have_same_shape(lz_narrow(t, axis, 0, 0), lz_narrow(places, axis, 0, 0))) return refusal(t);
    return lz_gather(t, axis, places);
}

lz_tensor lz_take_along_dim(lz_tensor t, lz_tensor indices, int64_t dim) {
    return COMPOSED("take_along_dim", INPUTS(2, t, indices), taken_along(t, indices, dim));
}

/* A mask of the slices serves any layout, and gives a repeated index's derivative once. */
static lz_tensor with_filled_slices(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor value) {
    int axis;
    if (!take_axis(t, dim, &axis) || !has_rank(index, "the index", 0, 1) || !is_int64_index(index)) return refusal(t);
    lz_tensor is_filled = lz_new_zeros(index, LZ_INTS(as_size(t, size_along(t, axis))), LZ_BOOL);
    is_filled = lz_index_put_(is_filled, (lz_tensor[]){raveled(index)}, 1, lz_bool(t.context, true), false);
    return lz_masked_fill(t, lz_dim(t) ? along_axis(is_filled, axis, lz_dim(t)) : lz_select(is_filled, 0, 0), value);
}

lz_tensor lz_index_fill(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor value) {
    return COMPOSED("index_fill", INPUTS(3, t, index, value), with_filled_slices(t, dim, index, value));
}

/* ---- Masks ---- */

/* Gives both their common shape. */
static bool take_mask(lz_tensor *t, lz_tensor *mask) {
    lz_tensor pair[2];
    if (!check_mask(op_argument(*mask))) return false;
    bool fits = lz_broadcast_tensors((lz_tensor[]){*t, *mask}, 2, pair, 2) == 2;
    *t = pair[0], *mask = pair[1];
    return fits || op_argument(*t);
}

static lz_tensor selected_by_mask(lz_tensor t, lz_tensor mask) {
    return take_mask(&t, &mask) ? lz_index(raveled(t), (lz_tensor[]){raveled(mask)}, 1) : refusal(t);
}

lz_tensor lz_masked_select(lz_tensor t, lz_tensor mask) {
    return COMPOSED("masked_select", INPUTS(2, t, mask), selected_by_mask(t, mask));
}

/* For each element of a flat mask, how many are set before it. */
static lz_tensor turns_in(lz_tensor flags) {
    return lz_sub(lz_cumsum(flags, 0), lz_to(flags, LZ_INT64));
}

static lz_tensor scattered_by_mask(lz_tensor t, lz_tensor mask, lz_tensor source) {
    if (!have_same_dtype(t, source) || !take_mask(&t, &mask)) return refusal(t);
    extent supply = volume_of(source);
    lz_tensor flags = raveled(mask), is_enough = lz_le(lz_sum_all(flags), size_number(t, supply));
    if (extent_equal(builder_for(t)->symbols, supply, 0)) source = lz_new_zeros(t, LZ_INTS(1), LZ_INFER);
    op_inputs in = INPUTS(2, raveled(source), turns_in(flags));
    if (!in.builder) return refusal(t);
    /* This gather clamps the turns after the last. */
    lz_tensor values =
        result_like(in.at[1], NULL, ir_gather(in.builder, tensor_read(in.at[0]), tensor_read(in.at[1]), 0), NULL);
    return provided(in_shape_of(lz_where(flags, values, raveled(t)), t), is_enough, REQUIRE_SUPPLY);
}

lz_tensor lz_masked_scatter(lz_tensor t, lz_tensor mask, lz_tensor source) {
    return COMPOSED("masked_scatter", INPUTS(3, t, mask, source), scattered_by_mask(t, mask, source));
}

/* ---- Positions ---- */

/* The indices of flat positions, along a new last dimension. */
static lz_tensor unraveled(lz_tensor flat, outline shape) {
    lz_tensor indices[LZ_MAX_RANK];
    for (int i = shape.rank - 1; i >= 0; i--) {
        lz_tensor size = lz_maximum(size_number(flat, shape.sizes[i]), integer_for(flat, 1));
        indices[i] = lz_remainder(flat, size);
        flat = lz_floor_divide(flat, size);
    }
    return shape.rank ? lz_stack(indices, shape.rank, -1) : lz_narrow(lz_unsqueeze(flat, -1), -1, 0, 0);
}

static lz_tensor unraveled_in(lz_tensor indices, lz_ints size) {
    extents shape;
    if (!has_kind(indices, ON_INT) || !take_shape(builder_for(indices), size, &shape)) return refusal(indices);
    return unraveled(lz_to(indices, LZ_INT64), extents_outline(&shape));
}

lz_tensor lz_unravel_index(lz_tensor indices, lz_ints shape) {
    return COMPOSED("unravel_index", INPUTS(1, indices), unraveled_in(indices, shape));
}

static lz_tensor first_nonzeros(lz_tensor t, int64_t size, int64_t fill_value) {
    extents count;
    if (!check_within_components(op_argument(t), 0) || !take_shape(builder_for(t), LZ_INTS(size), &count))
        return refusal(t);
    lz_tensor seen = lz_cumsum(raveled(lz_to(t, LZ_BOOL)), 0);
    lz_tensor flat = lz_searchsorted(seen, counting(t, count.sizes[0]), false, true, LZ_NONE);
    lz_tensor is_missing = lz_unsqueeze(lz_eq(flat, size_number(t, volume_of(t))), 1);
    return lz_masked_fill(unraveled(flat, tensor_outline(op_argument(t))), is_missing, integer_for(t, fill_value));
}

lz_tensor lz_nonzero_static(lz_tensor t, int64_t size, int64_t fill_value) {
    return COMPOSED("nonzero_static", INPUTS(1, t), first_nonzeros(t, size, fill_value));
}

/* The rows of a lower triangle: empty ones, then ones that each grow by an element, and then full ones. */
typedef struct triangle {
    extent columns, empty_rows, first_length, growing_rows, growing_volume, volume;
} triangle;

static triangle lower_triangle(symbols *s, extent rows, extent columns, extent offset) {
    triangle t = {columns, extent_minimum(s, extent_maximum(s, extent_sub(s, 0, offset), extent_of(0)), rows),
                  extent_maximum(s, extent_minimum(s, extent_add(s, offset, 1), columns), extent_of(1))};
    extent filled_rows = extent_sub(s, rows, t.empty_rows);
    t.growing_rows = extent_minimum(s, filled_rows, extent_add(s, extent_sub(s, columns, t.first_length), 1));
    extent both_ends = extent_add(s, extent_mul(s, t.first_length, 2), extent_sub(s, t.growing_rows, 1));
    t.growing_volume = extent_floor_divide(s, extent_mul(s, t.growing_rows, both_ends), 2);
    t.volume = extent_add(s, t.growing_volume, extent_mul(s, extent_sub(s, filled_rows, t.growing_rows), columns));
    return t;
}

/* The row and the column of each element that `k` counts, in floats. Growing row i starts at i (i + slope) / 2, which
 * is solved for the element's middle, so that rounding moves none to another row. */
static void locate_in_triangle(const triangle *t, lz_tensor k, lz_tensor *place) {
    lz_tensor columns = size_number(k, t->columns), growing_rows = size_number(k, t->growing_rows);
    lz_tensor slope = scaled_and_shifted(size_number(k, t->first_length), 2, -1), middle = lz_add_scalar(k, 0.5);
    lz_tensor past = lz_sub(middle, size_number(k, t->growing_volume)), grows = lz_lt(past, integer_for(k, 0));
    lz_tensor root = lz_sqrt(lz_add(lz_mul_scalar(middle, 8), lz_square(slope)));
    lz_tensor row =
        lz_floor(lz_div(lz_where(grows, lz_mul_scalar(middle, 4), lz_add(past, lz_mul(growing_rows, columns))),
                        lz_where(grows, lz_add(root, slope), columns)));
    lz_tensor grown = lz_where(grows, row, growing_rows);
    lz_tensor start =
        lz_add(lz_mul_scalar(lz_mul(grown, lz_add(grown, slope)), 0.5), lz_mul(lz_sub(row, grown), columns));
    place[0] = lz_add(row, size_number(k, t->empty_rows));
    place[1] = lz_sub(k, start);
}

/* An upper triangle is a lower one turned half round. */
static lz_tensor triangle_indices(lz_tensor zero, lz_ints size, int64_t offset, lz_dtype dtype, bool is_upper) {
    builder *b = builder_for(zero);
    symbols *s = b->symbols;
    extents shape;
    if (!take_shape(b, size, &shape) || !take_dtype(b, &dtype, LZ_INT64)) return refusal(zero);
    if (precise_dtype(zero.context, NULL, LZ_FLOAT64) != LZ_FLOAT64) { /* float32 counts too few, so it searches */
        lz_tensor mask = (is_upper ? lz_triu : lz_tril)(lz_ones(zero.context, size, LZ_BOOL), offset);
        return lz_to(row_major_copy(lz_transpose(lz_nonzero(mask), 0, 1)), dtype);
    }
    extent rows = shape.sizes[0], columns = shape.sizes[1], diagonal = take_size(b, offset);
    triangle t =
        lower_triangle(s, rows, columns, is_upper ? extent_sub(s, extent_sub(s, columns, rows), diagonal) : diagonal);
    lz_tensor k = counting(zero, t.volume), place[2];
    if (is_upper) k = lz_sub(size_number(k, extent_sub(s, t.volume, 1)), k);
    locate_in_triangle(&t, lz_to(k, LZ_FLOAT64), place);
    for (int i = 0; i < 2; i++) {
        place[i] = lz_to(place[i], LZ_INT64);
        if (is_upper) place[i] = lz_sub(size_number(zero, extent_sub(s, shape.sizes[i], 1)), place[i]);
    }
    return lz_to(lz_stack(place, 2, 0), dtype);
}

lz_tensor lz_tril_indices(lz_context *ctx, int64_t row, int64_t col, int64_t offset, lz_dtype dtype) {
    return COMPOSED("tril_indices", no_inputs(ctx),
                    triangle_indices(lz_int(ctx, 0), LZ_INTS(row, col), offset, dtype, false));
}

lz_tensor lz_triu_indices(lz_context *ctx, int64_t row, int64_t col, int64_t offset, lz_dtype dtype) {
    return COMPOSED("triu_indices", no_inputs(ctx),
                    triangle_indices(lz_int(ctx, 0), LZ_INTS(row, col), offset, dtype, true));
}

/* ---- Repeating ---- */

static lz_tensor each_repeated(lz_tensor t, int axis, extent count) {
    sizes shape = sizes_of(t = lz_unsqueeze(t, axis + 1));
    shape.at[axis + 1] = as_size(t, count);
    return lz_flatten(row_major_copy(lz_expand(t, INTS_OF(shape))), axis, axis + 1);
}

/* Each index as often as `repeats` says: the running count of the runs that have ended. */
static lz_tensor repeated_indices(lz_tensor repeats, extent total) {
    lz_tensor ends = lz_cumsum(repeats, 0), is_right = lz_eq(lz_sum_all(repeats), size_number(repeats, total));
    ends = provided(lz_clamp(ends, integer_for(ends, 0), size_number(repeats, total)),
                    lz_logical_and(lz_all(lz_ge(repeats, integer_for(ends, 0)), LZ_NO_INTS, false), is_right),
                    REQUIRE_COUNTS);
    int64_t room = as_size(ends, extent_add(builder_for(ends)->symbols, total, 1));
    lz_tensor ended = lz_scatter_add_(lz_new_zeros(ends, LZ_INTS(room), LZ_INT64), 0, ends, integer_for(ends, 1));
    return lz_cumsum(trimmed(ended, 0, 0, 1), 0);
}

static lz_tensor interleaved(lz_tensor t, lz_tensor repeats, int64_t dim, int64_t output_size) {
    builder *b = builder_for(t);
    int axis = 0;
    extents total = {0};
    if (dim == LZ_UNSET) t = raveled(t);
    if (!has_rank(t, "the tensor", 1, LZ_MAX_RANK - 1) || (dim != LZ_UNSET && !take_axis(t, dim, &axis)) ||
        !has_kind(repeats, ON_INT) || !has_rank(repeats, "the repeats", 0, 1) ||
        (output_size != LZ_UNSET && !take_shape(b, LZ_INTS(output_size), &total)))
        return refusal(t);
    if (op_argument(repeats)->is_number) {
        extent count;
        if (!demand_size(repeats, &count)) return refusal(t);
        if (!extent_at_most(b->symbols, 0, count)) return REFUSED(t, "the repeats must not be negative");
        if (total.rank && !extent_equal(b->symbols, total.sizes[0], extent_mul(b->symbols, count, size_along(t, axis))))
            return REFUSED(t, "the repeats must add up to output_size");
        return each_repeated(t, axis, count);
    }
    repeats = expanded_like(repeats, counting(t, size_along(t, axis)));
    lz_tensor sum = lz_clamp(lz_sum_all(repeats), integer_for(t, 0), LZ_NONE);
    if (!total.rank && !demand_size(sum, &total.sizes[0])) return refusal(t);
    return lz_index_select(t, axis, repeated_indices(repeats, total.sizes[0]));
}

lz_tensor lz_repeat_interleave(lz_tensor t, lz_tensor repeats, int64_t dim, int64_t output_size) {
    return COMPOSED("repeat_interleave", INPUTS(2, t, repeats), interleaved(t, repeats, dim, output_size));
}
