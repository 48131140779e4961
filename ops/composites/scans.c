/* Running products and extremes, and differences and integrals along a dimension. */
#include "ops/composites/compose.h"
#include "ops/composites/elementary.h"

typedef node *(*combiner)(builder *b, node *earlier, node *later);

/* A scan in passes that each double the reach. It takes any associative formula, whose derivatives it inherits. */
static node *scan_by_doubling(builder *b, node *x, int axis, combiner combine) {
    if (!x || !x->rank) return x;
    symbols *s = b->symbols;
    extent starts[LZ_MAX_RANK] = {0}, size = shape_of(x)[axis];
    if (is_ragged(s, size))
        return extent_at_most(s, size, 1) ? x : NO_NODE(BAD_ARGUMENT(b, "it cannot run along a ragged dimension"));
    for (int64_t reach = 1, end = power_of_two_above(s, extent_sub(s, size, 1)); x && reach < end; reach *= 2) {
        starts[axis] = extent_minimum(s, extent_of(reach), size);
        extent rest = extent_sub(s, size, starts[axis]);
        x = placed(b, x, starts,
                   combine(b, ir_slice(b, x, axis, extent_of(0), rest), ir_slice(b, x, axis, starts[axis], rest)));
    }
    return x;
}

static node *running_extreme(builder *b, node *x, int axis, bool is_max) {
    if (!x || !x->rank) return x;
    node *constant = widen(b, ir_unary(b, OP_STOP_GRADIENT, x));
    return ir_cast(b, ir_scan(b, is_max ? OP_CUMMAX : OP_CUMMIN, constant, axis), x->dtype);
}

static node *running_product(builder *b, node *x, int axis) {
    if (!x || !x->rank) return x;
    if (x->dtype == LZ_BOOL) return running_extreme(b, x, axis, false);
    if (kind_of(x->dtype) == KIND_COMPLEX) return scan_by_doubling(b, x, axis, product);
    if (!is_differentiated(b, x)) return ir_scan(b, OP_CUMPROD, x, axis);
    node *value = ir_scan(b, OP_CUMPROD, ir_unary(b, OP_STOP_GRADIENT, x), axis);
    return ir_binary(b, OP_SURROGATE, value, scan_by_doubling(b, x, axis, product));
}

lz_tensor lz_cumprod(lz_tensor t, int64_t dim, lz_dtype dtype) {
    const tensor *x = op_argument(t);
    builder *b = x ? builder_of(x) : NULL;
    int axis;
    if (!b || !take_axis(t, dim, &axis) || !take_dtype(b, &dtype, kind_of(x->dtype) < KIND_FLOAT ? LZ_INT64 : x->dtype))
        return op_failed(t.context, "cumprod");
    node *factors = converted(b, tensor_read(x), dtype);
    if (kind_of(dtype) >= KIND_FLOAT)
        factors = ir_cast(b, factors, precise_dtype(t.context, factors, number_dtype(kind_of(dtype))));
    return result_like(x, "cumprod", ir_cast(b, running_product(b, factors, axis), dtype), NULL);
}

static int add_logarithm(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    (void)ctx, (void)user;
    results[0] = results[1] = lz_logaddexp(args[1], args[0]);
    return count;
}

/* The branch of a complex logarithm depends on the order of the sums, so they go one by one, as PyTorch's do. */
static lz_tensor running_complex_logarithm(lz_tensor t, int axis) {
    lz_tensor terms = lz_movedim(t, LZ_INTS(axis), LZ_INTS(0)), results[2];
    lz_tensor nothing =
        lz_full_like(lz_sum(terms, LZ_INTS(0), false), real_for(t, -INFINITY), LZ_INFER, LZ_CONTIGUOUS_FORMAT);
    if (lz_scan(t.context, (lz_function){add_logarithm}, (lz_scan_options){1}, (lz_tensor[]){nothing, terms}, 2,
                results, 2) < 0)
        return op_call_failed(t.context);
    return row_major_copy(lz_movedim(results[1], LZ_INTS(0), LZ_INTS(axis)));
}

lz_tensor lz_logcumsumexp(lz_tensor t, int64_t dim) {
    const tensor *x = op_argument(t);
    int axis;
    if (!x || !take_axis(t, dim, &axis) || !has_kind(t, ON_INEXACT)) return op_failed(t.context, "logcumsumexp");
    if (kind_of(x->dtype) == KIND_COMPLEX && x->view.rank && !x->is_nested)
        return COMPOSED("logcumsumexp", INPUTS(1, t), running_complex_logarithm(t, axis));
    builder *b = builder_of(x);
    node *totals = scan_by_doubling(b, widen(b, tensor_read(x)), axis, logaddexp_of);
    return result_like(x, "logcumsumexp", ir_cast(b, totals, x->dtype), NULL);
}

/* The latest place that holds the running extreme, or a NaN. */
static bool track_extreme(lz_pair *result, lz_tensor t, int64_t dim, bool is_max) {
    int axis;
    if (!take_axis(t, dim, &axis) || !has_kind(t, ON_ORDERED)) return false;
    const tensor *source = op_argument(t);
    builder *b = builder_of(source);
    node *x = tensor_read(source), *leads = either(b, equals(b, x, running_extreme(b, x, axis, is_max)), is_nan(b, x));
    if (!leads) return false;
    node *places =
        row_major_index(b, counting_dtype(b, size_along(t, axis)), node_outline(x), x->rank ? axis_bit(axis) : 0);
    node *latest = running_extreme(b, ir_where(b, leads, places, ir_constant_like(b, places, 0)), axis, true);
    result->indices = result_like(source, NULL, ir_cast(b, latest, LZ_INT64), NULL);
    const tensor *indices = op_argument(result->indices);
    x = indices ? tensor_read(source) : NULL;
    result->values = result_like(source, NULL, x && x->rank ? ir_gather(b, x, tensor_read(indices), axis) : x, NULL);
    return true;
}

lz_pair lz_cummax(lz_tensor t, int64_t dim) {
    return COMPOSED_STRUCT("cummax", lz_pair, INPUTS(1, t), track_extreme, t, dim, true);
}

lz_pair lz_cummin(lz_tensor t, int64_t dim) {
    return COMPOSED_STRUCT("cummin", lz_pair, INPUTS(1, t), track_extreme, t, dim, false);
}

/* ---- Differences ---- */

static lz_tensor steps_of(lz_tensor t, int axis) {
    return (lz_dtype_of(t) == LZ_BOOL ? lz_logical_xor : lz_sub)(trimmed(t, axis, 1, 0), trimmed(t, axis, 0, 1));
}

static lz_tensor differences(lz_tensor t, int64_t n, int64_t dim, lz_tensor prepend, lz_tensor append) {
    int axis, count = 0;
    if (!has_rank(t, "the tensor", 1, LZ_MAX_RANK) || !take_axis(t, dim, &axis)) return refusal(t);
    if (n < 0) return REFUSED(t, "n must not be negative, but is %" PRId64, n);
    if (!n) return lz_clone(t, LZ_PRESERVE_FORMAT);
    lz_tensor parts[3] = {prepend, t, append};
    for (int i = 0; i < COUNT_OF(parts); i++) {
        if (is_none(parts[i])) continue;
        if (!has_rank(parts[i], "what is joined", lz_dim(t), lz_dim(t))) return refusal(t);
        parts[count++] = parts[i];
    }
    if (count > 1) t = lz_cat(parts, count, axis);
    do t = steps_of(t, axis);
    while (--n && lz_dim(t) >= 0 && !extent_equal(builder_for(t)->symbols, size_along(t, axis), 0));
    return t;
}

lz_tensor lz_diff(lz_tensor t, int64_t n, int64_t dim, lz_tensor prepend, lz_tensor append) {
    return COMPOSED("diff", INPUTS(1, t, prepend, append), differences(t, n, dim, prepend, append));
}

/* Central differences of second order, and one-sided ones at the ends. `h` has the steps between the points. */
static lz_tensor slopes_between(lz_tensor y, lz_tensor h, int axis, int64_t edge_order) {
    lz_tensor slopes = lz_div(steps_of(y, axis), h), before = trimmed(h, axis, 0, 1), after = trimmed(h, axis, 1, 0);
    lz_tensor bend = lz_div(steps_of(slopes, axis), lz_add(before, after));
    lz_tensor parts[] = {lz_narrow(slopes, axis, 0, 1), lz_add(trimmed(slopes, axis, 0, 1), lz_mul(bend, before)),
                         lz_narrow(slopes, axis, -1, 1)};
    if (edge_order == 2) {
        parts[0] = lz_sub(parts[0], lz_narrow(lz_mul(bend, before), axis, 0, 1));
        parts[2] = lz_add(parts[2], lz_narrow(lz_mul(bend, after), axis, -1, 1));
    }
    return lz_cat(parts, COUNT_OF(parts), axis);
}

static lz_tensor estimated_gradient(lz_tensor t, lz_tensor spacing, int64_t dim, int64_t edge_order) {
    int axis;
    symbols *s = builder_for(t)->symbols;
    if (!take_axis(t, dim, &axis) || !has_kind(t, ON_NUMBER) || !has_rank(spacing, "the spacing", 0, 1))
        return refusal(t);
    if (edge_order != 1 && edge_order != 2) return REFUSED(t, "edge_order must be 1 or 2, but is %" PRId64, edge_order);
    if (!extent_at_most(s, edge_order + 1, size_along(t, axis)))
        return REFUSED(t, "dimension %d of %s has too few points", axis, SHAPE_OF(t));
    if (lz_dim(spacing) && !extent_equal(s, size_along(spacing, 0), size_along(t, axis)))
        return REFUSED(t, "coordinates of shape %s do not match dimension %d of %s", SHAPE_OF(spacing), axis,
                       SHAPE_OF(t));
    lz_tensor y = in_working_dtype(t), h = steps_of(lz_dim(spacing) ? spacing : counting(t, size_along(t, axis)), 0);
    if (!lz_dim(spacing)) h = lz_mul(in_dtype_of(h, y), spacing);
    lz_tensor gradient = slopes_between(y, along_axis(h, axis, lz_dim(t)), axis, edge_order);
    return is_half(lz_dtype_of(t)) ? in_dtype_of(gradient, t) : gradient;
}

lz_tensor lz_gradient(lz_tensor t, lz_tensor spacing, int64_t dim, int64_t edge_order) {
    return COMPOSED("gradient", INPUTS(2, t, spacing), estimated_gradient(t, spacing, dim, edge_order));
}

/* ---- Integrals ---- */

static lz_tensor sum_along(lz_tensor t, int64_t dim) {
    return lz_sum(t, LZ_INTS(dim), false);
}

static lz_tensor integral(lz_tensor (*add_up)(lz_tensor, int64_t), lz_tensor y, lz_tensor x, lz_tensor dx,
                          int64_t dim) {
    int axis;
    if (!has_rank(y, "y", 1, LZ_MAX_RANK) || !take_axis(y, dim, &axis) || !has_kind(y, ON_NUMBER)) return refusal(y);
    if (!is_none(x) && !is_none(dx)) return REFUSED(y, "it takes x or dx, not both");
    if (!is_none(dx) && !has_rank(dx, "dx", 0, 0)) return refusal(y);
    lz_tensor widths = LZ_NONE;
    if (!is_none(x)) {
        if (!has_rank(x, "x", 1, LZ_MAX_RANK) || !has_kind(x, ON_NUMBER)) return refusal(y);
        if (lz_dim(x) == 1 && !extent_equal(builder_for(y)->symbols, size_along(x, 0), size_along(y, axis)))
            return REFUSED(y, "x of shape %s does not match dimension %d of %s", SHAPE_OF(x), axis, SHAPE_OF(y));
        if (lz_dim(x) == 1) x = along_axis(x, axis, lz_dim(y));
        while (lz_dim(x) >= 0 && lz_dim(x) < lz_dim(y)) x = lz_unsqueeze(x, 0);
        widths = steps_of(x, axis);
    }
    lz_tensor heights = is_half(lz_dtype_of(y)) ? in_working_dtype(y) : y;
    heights = lz_add(trimmed(heights, axis, 0, 1), trimmed(heights, axis, 1, 0));
    lz_tensor area = lz_mul_scalar(add_up(is_none(x) ? heights : lz_mul(heights, widths), axis), 0.5);
    if (!is_none(dx)) area = lz_mul(area, dx);
    return is_half(lz_dtype_of(y)) && (is_none(x) || lz_dtype_of(x) == lz_dtype_of(y)) ? in_dtype_of(area, y) : area;
}

lz_tensor lz_trapezoid(lz_tensor y, lz_tensor x, lz_tensor dx, int64_t dim) {
    return COMPOSED("trapezoid", INPUTS(1, y, x, dx), integral(sum_along, y, x, dx, dim));
}

lz_tensor lz_cumulative_trapezoid(lz_tensor y, lz_tensor x, lz_tensor dx, int64_t dim) {
    return COMPOSED("cumulative_trapezoid", INPUTS(1, y, x, dx), integral(lz_cumsum, y, x, dx, dim));
}
