/* Reductions, scans and sorting. */
#include "ops/formulas.h"

/* A float32 scan up to this long stays within a few ulps without a wider accumulator. */
enum { SHORT_SCAN = 16 };

typedef struct reduction {
    lz_context *context;
    const char *name;
    const tensor *source;
    builder *builder;
    axis_set axes;
    node *x; /* NULL if the arguments were refused */
} reduction;

static bool keeps_components(const tensor *t, axis_set axes) {
    for (int i = 1; has_axis(axes, 0) && i < t->view.rank; i++)
        if (!has_axis(axes, i) && is_ragged(symbols_of(t), t->view.sizes[i]))
            return BAD_ARGUMENT(builder_of(t), "it cannot run across the components of %s and keep ragged dimension %d",
                                TENSOR_SHAPE_TEXT(t), i);
    return true;
}

static reduction start_reduction(lz_tensor handle, const char *name, lz_ints dims, int kinds) {
    const tensor *t = op_argument(handle);
    reduction r = {handle.context, name, t, t ? builder_of(t) : NULL};
    if (!t || !check_kinds(r.builder, t->dtype, kinds) || !take_dims(r.builder, dims, t->view.rank, &r.axes)) return r;
    if (!dims.count) r.axes = first_axes(t->view.rank);
    if (keeps_components(t, r.axes)) r.x = tensor_read(t);
    return r;
}

static lz_tensor end_reduction(const reduction *r, node *value, bool keepdim) {
    return plain_result(r->context, r->name, keepdim ? with_unit_axes(r->builder, value, r->axes) : value);
}

static lz_dtype total_dtype(lz_dtype dtype) {
    return kind_of(dtype) <= KIND_INTEGER ? LZ_INT64 : dtype;
}

/* Multiplies the two halves of each axis until one element is left. */
static node *complex_product(builder *b, node *x, axis_set axes) {
    for (int axis = x->rank - 1; x && axis >= 0; axis--) {
        if (!has_axis(axes, axis)) continue;
        extents shape = {x->rank};
        memcpy(shape.sizes, shape_of(x), sizeof(extent) * x->rank);
        int64_t length = larger(extent_pin(b->symbols, shape_of(x)[axis]), 1);
        shape.sizes[axis] = extent_of(length);
        x = placed(b, ir_constant(b, x->dtype, shape.rank, shape.sizes, (number){.real = 1}), NULL, x);
        node *leftovers = NULL;
        for (; x && length > 1; length /= 2) {
            node *last = length % 2 ? ir_slice(b, x, axis, extent_of(length - 1), extent_of(1)) : NULL;
            if (last) leftovers = leftovers ? product(b, leftovers, last) : last;
            x = product(b, ir_slice(b, x, axis, extent_of(0), extent_of(length / 2)),
                        ir_slice(b, x, axis, extent_of(length / 2), extent_of(length / 2)));
        }
        x = without_axes(b, leftovers ? product(b, x, leftovers) : x, axis_bit(axis));
    }
    return x;
}

static lz_tensor accumulate(lz_tensor t, const char *name, ir_op op, lz_ints dims, bool keepdim) {
    reduction r = start_reduction(t, name, dims, ON_ANY);
    if (!r.x) return op_failed(t.context, name);
    builder *b = r.builder;
    lz_dtype dtype = total_dtype(r.x->dtype);
    node *total = op == OP_PROD && kind_of(dtype) == KIND_COMPLEX
                      ? complex_product(b, r.x, r.axes)
                      : ir_reduce(b, op, ir_cast(b, r.x, widened(dtype)), r.axes);
    return end_reduction(&r, ir_cast(b, total, dtype), keepdim);
}

lz_tensor lz_sum(lz_tensor t, lz_ints dims, bool keepdim) {
    return accumulate(t, "sum", OP_SUM, dims, keepdim);
}

lz_tensor lz_sum_all(lz_tensor t) {
    return lz_sum(t, LZ_NO_INTS, false);
}

lz_tensor lz_prod(lz_tensor t, lz_ints dims, bool keepdim) {
    return accumulate(t, "prod", OP_PROD, dims, keepdim);
}

lz_tensor lz_mean(lz_tensor t, lz_ints dims, bool keepdim) {
    reduction r = start_reduction(t, "mean", dims, ON_INEXACT);
    if (!r.x) return op_failed(t.context, r.name);
    builder *b = r.builder;
    return end_reduction(&r, ir_cast(b, mean_over(b, widen(b, r.x), r.axes), r.x->dtype), keepdim);
}

lz_tensor lz_mean_all(lz_tensor t) {
    return lz_mean(t, LZ_NO_INTS, false);
}

static bool has_candidates(const reduction *r) {
    return r->x && (extent_at_most(r->builder->symbols, 1, reduced_count(r->builder, r->x, r->axes)) ||
                    BAD_INDEX(r->builder, "a reduced dimension of %s is empty", TENSOR_SHAPE_TEXT(r->source)));
}

static lz_tensor extreme(lz_tensor t, const char *name, ir_op op, lz_ints dims, bool keepdim) {
    reduction r = start_reduction(t, name, dims, ON_ORDERED);
    return has_candidates(&r) ? end_reduction(&r, ir_reduce(r.builder, op, r.x, r.axes), keepdim)
                              : op_failed(t.context, name);
}

lz_tensor lz_amax(lz_tensor t, lz_ints dims, bool keepdim) {
    return extreme(t, "amax", OP_AMAX, dims, keepdim);
}

lz_tensor lz_amin(lz_tensor t, lz_ints dims, bool keepdim) {
    return extreme(t, "amin", OP_AMIN, dims, keepdim);
}

/* Unlike amax and amin, these share the derivative of a NaN among the NaNs. */
static lz_tensor overall_extreme(lz_tensor t, const char *name, ir_op op) {
    reduction r = start_reduction(t, name, LZ_NO_INTS, ON_ORDERED);
    if (!has_candidates(&r)) return op_failed(t.context, name);
    builder *b = r.builder;
    if (!is_differentiated(b, r.x)) return end_reduction(&r, ir_reduce(b, op, r.x, r.axes), false);
    node *x = widen(b, r.x), *value = ir_reduce(b, op, x, r.axes);
    node *is_extreme = either(b, equals(b, x, spread(b, value, x, r.axes)), differs(b, x, x));
    node *attains = ir_cast(b, is_extreme, widened(r.x->dtype));
    node *share = spread(b, reciprocal(b, ir_reduce(b, OP_SUM, attains, r.axes)), x, r.axes);
    value = with_slopes(b, value, x, product(b, attains, share), r.axes);
    return end_reduction(&r, ir_cast(b, value, r.x->dtype), false);
}

lz_tensor lz_max_all(lz_tensor t) {
    return overall_extreme(t, "max", OP_AMAX);
}

lz_tensor lz_min_all(lz_tensor t) {
    return overall_extreme(t, "min", OP_AMIN);
}

static lz_tensor extreme_position(lz_tensor t, const char *name, ir_op op, int64_t dim, bool keepdim) {
    reduction r = start_reduction(t, name, (lz_ints){&dim, dim != LZ_UNSET}, ON_REAL);
    if (!has_candidates(&r)) return op_failed(t.context, name);
    builder *b = r.builder;
    node *positions = row_major_index(b, counting_dtype(b, reduced_count(b, r.x, r.axes)), node_outline(r.x), r.axes);
    return end_reduction(&r, ir_cast(b, first_extreme(b, op, r.x, positions, r.axes), LZ_INT64), keepdim);
}

lz_tensor lz_argmax(lz_tensor t, int64_t dim, bool keepdim) {
    return extreme_position(t, "argmax", OP_AMAX, dim, keepdim);
}

lz_tensor lz_argmin(lz_tensor t, int64_t dim, bool keepdim) {
    return extreme_position(t, "argmin", OP_AMIN, dim, keepdim);
}

static lz_tensor quantify(lz_tensor t, const char *name, ir_op op, lz_ints dims, bool keepdim) {
    reduction r = start_reduction(t, name, dims, ON_ANY);
    if (!r.x) return op_failed(t.context, name);
    node *truth = ir_reduce(r.builder, op, is_nonzero(r.builder, r.x), r.axes);
    return end_reduction(&r, r.x->dtype == LZ_UINT8 ? ir_cast(r.builder, truth, LZ_UINT8) : truth, keepdim);
}

lz_tensor lz_any(lz_tensor t, lz_ints dims, bool keepdim) {
    return quantify(t, "any", OP_AMAX, dims, keepdim);
}

lz_tensor lz_all(lz_tensor t, lz_ints dims, bool keepdim) {
    return quantify(t, "all", OP_AMIN, dims, keepdim);
}

lz_tensor lz_logsumexp(lz_tensor t, lz_ints dims, bool keepdim) {
    reduction r = start_reduction(t, "logsumexp", dims, ON_ANY);
    if (!r.x) return op_failed(t.context, r.name);
    builder *b = r.builder;
    lz_dtype dtype = kind_of(r.x->dtype) < KIND_FLOAT ? LZ_FLOAT32 : r.x->dtype, wide = widened(dtype);
    node *x = ir_cast(b, r.x, wide);
    node *shift = ir_cast(b, finite_maximum(b, ir_cast(b, x, real_dtype(wide)), r.axes), wide);
    node *total = ir_reduce(b, OP_SUM, ir_unary(b, OP_EXP, minus(b, x, spread(b, shift, x, r.axes))), r.axes);
    return end_reduction(&r, ir_cast(b, plus(b, ir_unary(b, OP_LOG, total), shift), dtype), keepdim);
}

static node *centred(builder *b, node *x, axis_set axes) {
    return minus(b, x, spread(b, mean_over(b, x, axes), x, axes));
}

static lz_tensor dispersion(lz_tensor t, const char *name, lz_ints dims, double correction, bool keepdim,
                            bool takes_root) {
    reduction r = start_reduction(t, name, dims, ON_INEXACT);
    if (!r.x) return op_failed(t.context, name);
    builder *b = r.builder;
    /* Squares of float32 numbers overflow and underflow long before their root would. */
    lz_dtype wide = precise_dtype(t.context, r.x, number_dtype(kind_of(r.x->dtype)));
    node *x = ir_cast(b, r.x, wide), *shifted = x;
    extent count = reduced_count(b, x, r.axes);
    /* The mean of equal values may round, unless it has bits to spare, so they are first made zeros. */
    if (x && wide == widened(r.x->dtype) && extent_at_most(b->symbols, 1, count) &&
        !(r.source->is_nested && has_axis(r.axes, 0)))
        shifted = minus(b, x, spread(b, ir_unary(b, OP_STOP_GRADIENT, without_axes(b, x, r.axes)), x, r.axes));
    node *squares = ir_reduce(b, OP_SUM, squared_magnitude(b, centred(b, shifted, r.axes)), r.axes);
    node *freedom = minus(b, extent_like(b, squares, count), real_like(b, squares, correction));
    freedom = with_constant(b, OP_MAX, freedom, 0);
    node *value = ratio(b, squares, freedom);
    if (is_differentiated(b, x)) {
        node *scale = spread(b, ratio(b, ir_constant_like(b, freedom, 2), freedom), x, r.axes);
        value = with_slopes(b, value, x, product(b, centred(b, x, r.axes), scale), r.axes);
    }
    if (takes_root) {
        /* PyTorch gives constant data a derivative of 0. */
        node *is_flat = with_constant(b, OP_EQ, value, 0);
        value = replaced(b, ir_unary(b, OP_SQRT, replaced(b, value, is_flat, 1)), is_flat, 0);
    }
    return end_reduction(&r, ir_cast(b, value, real_dtype(r.x->dtype)), keepdim);
}

lz_tensor lz_var(lz_tensor t, lz_ints dims, double correction, bool keepdim) {
    return dispersion(t, "var", dims, correction, keepdim, false);
}

lz_tensor lz_std(lz_tensor t, lz_ints dims, double correction, bool keepdim) {
    return dispersion(t, "std", dims, correction, keepdim, true);
}

static bool is_short_scan(symbols *s, extent length) {
    return is_ragged(s, length) ? extent_at_most(s, length, SHORT_SCAN) : extent_surely_at_most(s, length, SHORT_SCAN);
}

lz_tensor lz_cumsum(lz_tensor t, int64_t dim) {
    reduction r = start_reduction(t, "cumsum", (lz_ints){&dim, 1}, ON_ANY);
    if (!r.x) return op_failed(t.context, r.name);
    builder *b = r.builder;
    lz_dtype dtype = total_dtype(r.x->dtype), accumulator = widened(dtype);
    if (real_dtype(dtype) == LZ_FLOAT32 && !is_short_scan(b->symbols, reduced_count(b, r.x, r.axes)))
        accumulator = precise_dtype(t.context, r.x, number_dtype(kind_of(dtype)));
    node *totals = r.axes ? ir_cumsum(b, ir_cast(b, r.x, accumulator), __builtin_ctz(r.axes)) : r.x;
    return result_like(r.source, r.name, ir_cast(b, totals, dtype), NULL);
}

lz_tensor lz_softmax(lz_tensor t, int64_t dim) {
    reduction r = start_reduction(t, "softmax", (lz_ints){&dim, 1}, ON_FLOAT);
    if (!r.x) return op_failed(t.context, r.name);
    builder *b = r.builder;
    node *weights = ir_unary(b, OP_EXP, below_maximum(b, widen(b, r.x), r.axes));
    node *scale = spread(b, reciprocal(b, ir_reduce(b, OP_SUM, weights, r.axes)), weights, r.axes);
    return result_like(r.source, r.name, ir_cast(b, product(b, weights, scale), r.x->dtype), NULL);
}

lz_tensor lz_log_softmax(lz_tensor t, int64_t dim) {
    reduction r = start_reduction(t, "log_softmax", (lz_ints){&dim, 1}, ON_FLOAT);
    if (!r.x) return op_failed(t.context, r.name);
    builder *b = r.builder;
    return result_like(r.source, r.name, ir_cast(b, log_softmax_over(b, widen(b, r.x), r.axes), r.x->dtype), NULL);
}

/* The first `count` in sorted order, or all of them if that is NULL. */
static lz_pair sorted(lz_tensor t, const char *name, int64_t dim, const int64_t *count, bool descending) {
    reduction r = start_reduction(t, name, (lz_ints){&dim, 1}, ON_ORDERED);
    builder *b = r.builder;
    int axis = r.axes ? __builtin_ctz(r.axes) : 0;
    extent length = r.x ? reduced_count(b, r.x, r.axes) : extent_of(0);
    extent kept = r.x && count ? take_size(b, *count) : length;
    if (r.x && (!extent_at_most(b->symbols, 0, kept) || !extent_at_most(b->symbols, kept, length)))
        r.x = NO_NODE(BAD_ARGUMENT(b, "k is %" PRId64 ", which is out of range for dimension %d of %s",
                                   extent_hint(b->symbols, kept), axis, TENSOR_SHAPE_TEXT(r.source)));
    if (!r.x) {
        lz_tensor error = op_failed(t.context, name);
        return (lz_pair){error, lz_alias(error)};
    }

    axis_order room;
    const int *order = count ? NULL : pointwise_order(&r.source, 1, r.x->rank, room);
    node *positions =
        r.axes ? ir_argsort(b, r.x, axis, kept, descending) : ir_constant(b, LZ_INT64, 0, NULL, (number){0});
    lz_pair pair = {.indices = result_like(r.source, name, positions, order)};
    const tensor *indices = op_argument(pair.indices);
    node *x = indices ? tensor_read(r.source) : NULL;
    pair.values = result_like(r.source, name, r.axes ? ir_gather(b, x, tensor_read(indices), axis) : x, order);
    return pair;
}

lz_pair lz_sort(lz_tensor t, int64_t dim, bool descending) {
    return sorted(t, "sort", dim, NULL, descending);
}

lz_pair lz_topk(lz_tensor t, int64_t k, int64_t dim, bool largest) {
    return sorted(t, "topk", dim, &k, largest);
}
