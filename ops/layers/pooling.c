/* Pooling over windows of one size. */
#include "ops/layers/sliding.h"
#include "support/float_state.h"

typedef struct pool {
    lz_ints kernel, stride, padding, dilation;
    bool ceil_mode;
    int rank;
} pool;

static bool start_pooling(const tensor *t, const pool *p, sliding *w) {
    *w = (sliding){p->rank};
    if (!check_filled_images(t, p->rank, ON_REAL)) return false;
    builder *b = builder_of(t);
    if (extent_is(t->view.sizes[t->view.rank - p->rank - 1], 0))
        return BAD_ARGUMENT(b, "the images of shape %s have no channels", TENSOR_SHAPE_TEXT(t));
    window_settings settings = {p->stride, p->padding, p->dilation, true, true};
    if (!take_kernel(b, p->kernel, w) || !take_window_settings(b, &settings, w)) return false;
    for (int i = 0; p->padding.count <= p->rank && i < p->rank; i++)
        if (w->before[i] > constant_of(w->kernel[i]) / 2)
            return BAD_ARGUMENT(b, "the padding must be at most half of the kernel");
    return count_windows(b, tensor_outline(t), w, p->ceil_mode);
}

static axis_set window_axes(const tensor *t, const sliding *w) {
    return first_axes(w->rank) << t->view.rank;
}

/* ---- Maxima ---- */

static number least_value(lz_dtype dtype) {
    if (kind_of(dtype) == KIND_FLOAT) return (number){.real = -INFINITY};
    return (number){.integer = least_integer(dtype)};
}

/* A place that is in no image. */
static int64_t nowhere(lz_dtype dtype) {
    return dtype == LZ_INT32 ? INT32_MAX : INT64_C(1) << 62;
}

node *peak_places(builder *b, node *windows, node *places, node *peak, axis_set own_axes) {
    if (!windows || !(places = expanded(b, places, node_outline(windows)))) return NULL;
    node *is_lower = differs(b, windows, spread(b, peak, windows, own_axes));
    node *keys = replaced(b, places, is_lower, (double)nowhere(places->dtype));
    /* Inverting a NaN's place puts it below every other, and the last one lowest. */
    keys = ir_where(b, differs(b, windows, windows), ir_unary(b, OP_NOT, places), keys);
    node *least = ir_reduce(b, OP_AMIN, keys, own_axes);
    return ir_binary(b, OP_MAX, least, ir_unary(b, OP_NOT, least));
}

node *elements_of_images(builder *b, node *x, int rank, node *places) {
    if (!x || !places) return NULL;
    int first = x->rank - rank;
    axis_set joined = first_axes(rank - 1) << first;
    node *index = ir_merge(b, ir_cast(b, places, LZ_INT64), joined);
    return ir_reshape(b, ir_gather(b, ir_merge(b, x, joined), index, first), places->rank, shape_of(places));
}

/* The first result would free the second's nodes. */
bool peak_results(lz_pair *result, const tensor *t, node *peak, node *places) {
    if (!peak || !(places = ir_cast(builder_of(t), places, LZ_INT64))) return false;
    node_retain(places);
    axis_order order;
    result->values = image_result(t, NULL, peak);
    result->indices = result_like(t, NULL, places, image_order(t, order));
    node_release(t->context, places);
    return true;
}

/* Of each element of each window, in its image. */
static node *window_places(builder *b, const node *x, const sliding *w) {
    int first = x->rank - w->rank;
    outline image = {w->rank, shape_of(x) + first};
    if (shape_component_axis(b->symbols, x->rank, shape_of(x)) != NO_AXIS) image = node_outline(x);
    lz_dtype dtype = counting_dtype(b, reduced_count(b, x, first_axes(w->rank) << first));
    node *places = row_major_index(b, dtype, image, first_axes(w->rank) << (image.rank - w->rank));
    return windows_of(b, with_margins(b, places, w, (number){.integer = nowhere(dtype)}), w);
}

static bool may_hold_only_padding(const sliding *w) {
    for (int i = 0; i < w->rank; i++)
        if (w->dilation[i] > 1 || larger(w->before[i], w->after[i]) >= constant_of(w->kernel[i])) return true;
    return false;
}

/* `places` may be NULL. */
static node *maxima(const tensor *t, const pool *p, node **places) {
    sliding w;
    node *x = start_pooling(t, p, &w) ? tensor_read(t) : NULL;
    if (!x) return NULL;
    builder *b = builder_of(t);
    node *windows = windows_of(b, with_margins(b, x, &w, least_value(t->dtype)), &w);
    node *peak = ir_reduce(b, OP_AMAX, windows, window_axes(t, &w));
    if (!places && !is_differentiated(b, x)) return peak;
    node *found = peak_places(b, windows, window_places(b, x, &w), peak, window_axes(t, &w));
    node *is_missing =
        found && may_hold_only_padding(&w) ? with_constant(b, OP_EQ, found, (double)nowhere(found->dtype)) : NULL;
    if (places) *places = is_missing ? replaced(b, found, is_missing, -1) : found;
    if (!is_differentiated(b, x)) return peak;
    node *chosen = elements_of_images(b, x, w.rank, found);
    return ir_binary(b, OP_SURROGATE, peak, is_missing ? replaced(b, chosen, is_missing, 0) : chosen);
}

static lz_tensor max_pool(lz_tensor handle, const char *name, pool p) {
    const tensor *t = op_argument(handle);
    node *peak = maxima(t, &p, NULL);
    return peak ? image_result(t, name, peak) : op_failed(handle.context, name);
}

lz_tensor lz_max_pool(lz_tensor t, lz_ints kernel, lz_ints stride, lz_ints padding, lz_ints dilation, bool ceil_mode) {
    return max_pool(t, "max_pool", (pool){kernel, stride, padding, dilation, ceil_mode, kernel.count});
}

lz_tensor lz_max_pool2d(lz_tensor t, lz_ints kernel, lz_ints stride, lz_ints padding, lz_ints dilation,
                        bool ceil_mode) {
    return max_pool(t, "max_pool2d", (pool){kernel, stride, padding, dilation, ceil_mode, 2});
}

static bool locate_maxima(lz_pair *result, const tensor *t, pool p) {
    node *places = NULL, *peak = maxima(t, &p, &places);
    return peak_results(result, t, peak, places);
}

lz_pair lz_max_pool_with_indices(lz_tensor t, lz_ints kernel, lz_ints stride, lz_ints padding, lz_ints dilation,
                                 bool ceil_mode) {
    return COMPOSED_STRUCT("max_pool", lz_pair, INPUTS(1, t), locate_maxima, op_argument(t),
                           (pool){kernel, stride, padding, dilation, ceil_mode, kernel.count});
}

static lz_tensor unpooled(lz_tensor t, lz_tensor indices, lz_ints size) {
    if (!check_filled_images(op_argument(t), size.count, ON_ANY) || !have_same_shape(t, indices) ||
        !check_ints(builder_for(t), size, MAX_SPATIAL))
        return refusal(t);
    int first = lz_dim(t) - size.count;
    sizes shape = sizes_of(t);
    memcpy(shape.at + first, size.values, sizeof(int64_t) * size.count);
    lz_tensor images = lz_flatten(lz_new_zeros(t, INTS_OF(shape), LZ_INFER), first, -1);
    images = lz_scatter_(images, first, lz_flatten(indices, first, -1), lz_flatten(t, first, -1));
    return as_image_like(lz_reshape(images, INTS_OF(shape)), t);
}

lz_tensor lz_max_unpool(lz_tensor t, lz_tensor indices, lz_ints size) {
    return COMPOSED("max_unpool", INPUTS(2, t, indices), unpooled(t, indices, size));
}

/* ---- Averages ---- */

/* How many elements of each window that begins at `start` lie before `bound`. */
static node *taps_before(builder *b, node *start, extent bound, const sliding *w, int i) {
    node *count = with_constant(b, OP_MAX, minus(b, extent_like(b, start, bound), start), 0);
    double dilation = (double)w->dilation[i];
    if (dilation > 1) count = with_constant(b, OP_DIV, with_constant(b, OP_ADD, count, dilation - 1), dilation);
    return ir_binary(b, OP_MIN, count, extent_like(b, start, w->kernel[i]));
}

/* How many elements count in each window along dimension `i`. */
static node *window_lengths(const tensor *t, const node *totals, const sliding *w, int i, bool counts_padding) {
    builder *b = builder_of(t);
    symbols *s = b->symbols;
    int axis = t->view.rank - w->rank + i;
    if (extent_is(w->overhang[i], 0) && (counts_padding || !(w->before[i] + w->after[i])))
        return extent_like(b, totals, w->kernel[i]);
    extent from = extent_of(counts_padding ? 0 : w->before[i]);
    extent to = extent_add(s, t->view.sizes[axis], w->before[i] + (counts_padding ? w->after[i] : 0));
    lz_dtype dtype = counting_dtype(b, extent_add(s, extent_add(s, to, w->after[i]), w->dilation[i]));
    node *start =
        with_constant(b, OP_MUL, ir_iota(b, dtype, totals->rank, shape_of(totals), axis), (double)w->stride[i]);
    return ir_cast(b, minus(b, taps_before(b, start, to, w, i), taps_before(b, start, from, w, i)), totals->dtype);
}

static lz_tensor avg_pool(lz_tensor handle, const char *name, pool p, bool counts_padding, int64_t divisor) {
    const tensor *t = op_argument(handle);
    sliding w;
    if (!start_pooling(t, &p, &w) || !check_kinds(builder_of(t), t->dtype, t->dtype == LZ_INT64 ? ON_INT : ON_FLOAT) ||
        !(divisor || BAD_ARGUMENT(builder_of(t), "the divisor must not be 0")))
        return op_failed(handle.context, name);
    builder *b = builder_of(t);
    node *x = windows_of(b, with_margins(b, tensor_read(t), &w, (number){0}), &w);
    node *totals = ir_reduce(b, OP_SUM, widen(b, x), window_axes(t, &w)), *counts = NULL;
    for (int i = 0; totals && divisor == LZ_UNSET && i < w.rank; i++) {
        node *lengths = window_lengths(t, totals, &w, i, counts_padding);
        counts = i ? product(b, counts, lengths) : lengths;
    }
    if (divisor != LZ_UNSET) counts = integer_like(b, totals, take_fixed_size(b, divisor));
    return image_result(t, name, ratio(b, totals, counts));
}

lz_tensor lz_avg_pool(lz_tensor t, lz_ints kernel, lz_ints stride, lz_ints padding, lz_ints dilation, bool ceil_mode,
                      bool count_include_pad, int64_t divisor) {
    return avg_pool(t, "avg_pool", (pool){kernel, stride, padding, dilation, ceil_mode, kernel.count},
                    count_include_pad, divisor);
}

lz_tensor lz_avg_pool2d(lz_tensor t, lz_ints kernel, lz_ints stride, lz_ints padding, bool ceil_mode,
                        bool count_include_pad) {
    return avg_pool(t, "avg_pool2d", (pool){kernel, stride, padding, LZ_NO_INTS, ceil_mode, 2}, count_include_pad,
                    LZ_UNSET);
}

/* As in PyTorch, the powers keep their signs, and a window that hangs over the end is scaled up to a whole one. */
static lz_tensor power_pooled(lz_tensor t, double power, pool p) {
    USE_DEFAULT_FLOAT_STATE;
    sliding w;
    if (!has_kind(t, ON_FLOAT) || !start_pooling(op_argument(t), &p, &w)) return refusal(t);
    if (power == 0) return REFUSED(t, "the power must not be 0");
    if (isinf(power)) {
        double sign = copysign(1, power);
        return lz_mul_scalar(max_pool(lz_mul_scalar(lz_abs(t), sign), NULL, p), sign);
    }
    lz_tensor means = avg_pool(lz_pow(in_working_dtype(t), real_for(t, power)), NULL, p, true, LZ_UNSET);
    lz_tensor totals = lz_mul(means, size_number(t, shape_volume(builder_for(t)->symbols, w.rank, w.kernel)));
    totals = lz_masked_fill(totals, lz_eq(totals, integer_for(t, 0)), integer_for(t, 0)); /* 0 has no derivative */
    return in_dtype_of(lz_pow(totals, real_for(t, 1 / power)), t);
}

lz_tensor lz_lp_pool(lz_tensor t, double p, lz_ints kernel, lz_ints stride, bool ceil_mode) {
    return COMPOSED("lp_pool", INPUTS(1, t),
                    power_pooled(t, p, (pool){kernel, stride, .ceil_mode = ceil_mode, .rank = kernel.count}));
}
