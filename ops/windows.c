/* Convolution and pooling: a contraction or a reduction over a view of overlapping windows. */
#include "ops/formulas.h"

enum { MAX_SPATIAL = 2 };

/* How windows slide over the last `rank` axes. */
typedef struct sliding {
    int rank;
    extent kernel[MAX_SPATIAL];
    int64_t stride[MAX_SPATIAL], padding[MAX_SPATIAL], dilation[MAX_SPATIAL];
    extent counts[MAX_SPATIAL];   /* of windows */
    extent overhang[MAX_SPATIAL]; /* of the last window, past the padding */
} sliding;

static const int64_t ZEROS[MAX_SPATIAL] = {0, 0}, ONES[MAX_SPATIAL] = {1, 1};

static bool take_setting(builder *b, const char *what, lz_ints list, int rank, const int64_t *defaults, int least,
                         int64_t *values) {
    if (!check_ints(b, list, INT32_MAX)) return false;
    if (list.count != 1 && list.count != rank && (list.count || !defaults))
        return BAD_ARGUMENT(b, "the %s has %d entries for %d spatial dimensions", what, list.count, rank);
    for (int i = 0; i < rank; i++) {
        values[i] = list.count ? take_fixed_size(b, list.values[i % list.count]) : defaults[i];
        if (values[i] < least || values[i] > INT32_MAX)
            return BAD_ARGUMENT(b, "the %s must be from %d to 2^31 - 1, but is %" PRId64, what, least, values[i]);
    }
    return true;
}

static bool check_images(const tensor *t, int spatial_rank) {
    return t->view.rank == spatial_rank + 2 || (t->view.rank == spatial_rank + 1 && !t->is_nested) ||
           BAD_ARGUMENT(builder_of(t), "shape %s is not a batch, channels and %d spatial dimensions",
                        TENSOR_SHAPE_TEXT(t), spatial_rank);
}

static bool count_windows(const tensor *t, sliding *w, bool ceil_mode) {
    symbols *s = symbols_of(t);
    for (int i = 0; i < w->rank; i++) {
        extent size = t->view.sizes[t->view.rank - w->rank + i];
        int64_t stride = w->stride[i];
        extent span = extent_add(s, extent_mul(s, extent_sub(s, w->kernel[i], 1), w->dilation[i]), 1);
        extent slack = extent_sub(s, extent_add(s, size, 2 * w->padding[i]), span);
        extent rounded = extent_add(s, slack, ceil_mode ? stride - 1 : 0);
        if (!extent_at_most(s, 1, w->kernel[i]) || !extent_at_most(s, 0, rounded))
            return BAD_ARGUMENT(builder_of(t),
                                "a window of %" PRId64 " does not fit in shape %s with a padding of %" PRId64,
                                extent_hint(s, span), TENSOR_SHAPE_TEXT(t), w->padding[i]);
        extent last = extent_floor_divide(s, rounded, stride);
        if (ceil_mode) /* the last window starts before the far padding */
            last = extent_least(s, last, extent_floor_divide(s, extent_add(s, size, w->padding[i] - 1), stride));
        w->counts[i] = extent_add(s, last, 1);
        w->overhang[i] = ceil_mode ? extent_greatest(s, extent_sub(s, extent_mul(s, last, stride), slack), extent_of(0))
                                   : extent_of(0);
    }
    return true;
}

static node *with_margins(builder *b, node *x, const sliding *w, const int64_t *padding, const extent *overhang,
                          number fill) {
    if (!x) return NULL;
    extent starts[LZ_MAX_RANK] = {0}, sizes[LZ_MAX_RANK];
    memcpy(sizes, shape_of(x), sizeof(extent) * x->rank);
    for (int i = 0, axis = x->rank - w->rank; i < w->rank; i++, axis++) {
        starts[axis] = extent_of(padding[i]);
        sizes[axis] = extent_add(b->symbols, sizes[axis], extent_add(b->symbols, 2 * padding[i], overhang[i]));
    }
    return placed(b, ir_constant(b, x->dtype, x->rank, sizes, fill), starts, x);
}

static void append_spatial_axes(axis_map *map, const sliding *w, const extent *sizes, const int64_t *steps) {
    for (int i = 0; i < w->rank; i++)
        map_append_axis(map, sizes[i], map->source_rank - w->rank + i, extent_of(steps[i]));
}

/* ---- Convolution ---- */

static bool check_filters(const op_inputs *in, int spatial_rank, int64_t groups) {
    builder *b = in->builder;
    const tensor *x = in->at[0], *weight = in->at[1], *bias = in->at[2];
    if (!check_images(x, spatial_rank) || !check_rank(weight, "the weight", spatial_rank + 2) ||
        !check_within_components(weight, 0) || !check_same_dtype(x, weight) || !check_kinds(b, x->dtype, ON_NUMBER))
        return false;
    extent channels = x->view.sizes[x->view.rank - spatial_rank - 1];
    extent outputs = weight->view.sizes[0];
    if (groups < 1 ||
        !extent_equal(b->symbols, extent_mul(b->symbols, extent_floor_divide(b->symbols, outputs, groups), groups),
                      outputs) ||
        !extent_equal(b->symbols, channels, extent_mul(b->symbols, weight->view.sizes[1], groups)))
        return BAD_ARGUMENT(b, "a weight of shape %s does not suit an input of shape %s in %" PRId64 " groups",
                            TENSOR_SHAPE_TEXT(weight), TENSOR_SHAPE_TEXT(x), groups);
    return !bias ||
           (check_same_dtype(x, bias) && check_same_shape(b, tensor_outline(bias), (outline){1, weight->view.sizes}));
}

/* Contracts over the axes [batch, group, output, spatial..., input, window...]. */
static node *convolved(const op_inputs *in, const sliding *w, int64_t groups) {
    builder *b = in->builder;
    const tensor *weight = in->at[1];
    extent outputs = extent_floor_divide(b->symbols, weight->view.sizes[0], groups), inputs = weight->view.sizes[1];
    axis_set missing_batch = in->at[0]->view.rank == w->rank + 1;
    node *x = with_margins(b, with_unit_axes(b, tensor_read(in->at[0]), missing_batch), w, w->padding, w->overhang,
                           (number){0});
    if (!x) return NULL;

    axis_map windows = {.source_rank = x->rank}, filters = {.source_rank = x->rank};
    map_append_axis(&windows, shape_of(x)[0], 0, extent_of(1));
    map_append_axis(&windows, extent_of(groups), 1, inputs);
    append_spatial_axes(&windows, w, w->counts, w->stride);
    map_append_axis(&windows, inputs, 1, extent_of(1));
    append_spatial_axes(&windows, w, w->kernel, w->dilation);
    map_append_axis(&filters, extent_of(groups), 0, outputs);
    map_append_axis(&filters, outputs, 0, extent_of(1));
    map_append_axis(&filters, inputs, 1, extent_of(1));
    append_spatial_axes(&filters, w, w->kernel, ONES);

    axis_set result = first_axes(3 + w->rank), summed = first_axes(4 + 2 * w->rank) & ~result;
    axis_set group = axis_bit(1), output = axis_bit(2);
    node *y = ir_contract(b, ir_view(b, x, &windows), (result | summed) & ~output,
                          ir_view(b, tensor_read(weight), &filters), group | output | summed, result);
    if (in->at[2]) {
        node *bias = ir_reshape(b, widen(b, tensor_read(in->at[2])), 2, (extent[]){extent_of(groups), outputs});
        y = plus(b, y, spread(b, bias, y, ~(group | output)));
    }
    y = ir_cast(b, y, weight->dtype);
    return without_axes(b, groups == 1 ? without_axes(b, y, group) : ir_merge(b, y, group), missing_batch);
}

static lz_tensor convolution(const op_inputs *in, const char *name, int rank, const lz_ints *settings, int64_t groups) {
    builder *b = in->builder;
    sliding w = {rank};
    if (!b || !check_filters(in, rank, groups = take_fixed_size(b, groups))) return op_failed(in->context, name);
    memcpy(w.kernel, in->at[1]->view.sizes + 2, sizeof(extent) * rank);
    if (!take_setting(b, "stride", settings[0], rank, ONES, 1, w.stride) ||
        !take_setting(b, "padding", settings[1], rank, ZEROS, 0, w.padding) ||
        !take_setting(b, "dilation", settings[2], rank, ONES, 1, w.dilation) || !count_windows(in->at[0], &w, false))
        return op_failed(in->context, name);
    axis_order room;
    const int *order = image_order(in->at[0], room);
    if (!order && in->at[0]->view.rank == 4) order = image_order(in->at[1], room);
    return result_like(in->at[0], name, convolved(in, &w, groups), order);
}

lz_tensor lz_conv1d(lz_tensor t, lz_tensor weight, lz_tensor bias, lz_ints stride, lz_ints padding, lz_ints dilation,
                    int64_t groups) {
    op_inputs in = INPUTS(2, t, weight, bias);
    return convolution(&in, "conv1d", 1, (lz_ints[]){stride, padding, dilation}, groups);
}

lz_tensor lz_conv2d(lz_tensor t, lz_tensor weight, lz_tensor bias, lz_ints stride, lz_ints padding, lz_ints dilation,
                    int64_t groups) {
    op_inputs in = INPUTS(2, t, weight, bias);
    return convolution(&in, "conv2d", 2, (lz_ints[]){stride, padding, dilation}, groups);
}

/* ---- Pooling ---- */

static bool check_pooled(const tensor *t, int kinds) {
    if (!t || !check_images(t, 2) || !check_kinds(builder_of(t), t->dtype, kinds)) return false;
    for (int i = t->view.rank - 2; i < t->view.rank; i++)
        if (!extent_at_most(symbols_of(t), 1, t->view.sizes[i]))
            return BAD_ARGUMENT(builder_of(t), "the images of shape %s are empty", TENSOR_SHAPE_TEXT(t));
    return true;
}

static bool start_pooling(const tensor *t, sliding *w, lz_ints kernel, lz_ints stride, lz_ints padding,
                          lz_ints dilation, bool ceil_mode) {
    if (!check_pooled(t, ON_REAL)) return false;
    builder *b = builder_of(t);
    *w = (sliding){2};
    int64_t sizes[MAX_SPATIAL];
    if (!take_setting(b, "kernel", kernel, 2, NULL, 1, sizes) ||
        !take_setting(b, "stride", stride, 2, sizes, 1, w->stride) ||
        !take_setting(b, "padding", padding, 2, ZEROS, 0, w->padding) ||
        !take_setting(b, "dilation", dilation, 2, ONES, 1, w->dilation))
        return false;
    extents_of(2, sizes, w->kernel);
    if (w->padding[0] > sizes[0] / 2 || w->padding[1] > sizes[1] / 2)
        return BAD_ARGUMENT(b, "the padding must be at most half of the kernel");
    return count_windows(t, w, ceil_mode);
}

/* The windows of a padded `x`, whose own axes come last. */
static node *windows_of(builder *b, node *x, const sliding *w) {
    if (!x) return NULL;
    axis_map map = {.source_rank = x->rank};
    for (int i = 0; i < x->rank - w->rank; i++) map_append_axis(&map, shape_of(x)[i], i, extent_of(1));
    append_spatial_axes(&map, w, w->counts, w->stride);
    append_spatial_axes(&map, w, w->kernel, w->dilation);
    return ir_view(b, x, &map);
}

static axis_set window_axes(const tensor *t) {
    return (axis_set)3 << t->view.rank;
}

static lz_tensor pooled(const tensor *t, const char *name, node *value) {
    axis_order order;
    return result_like(t, name, ir_cast(builder_of(t), value, t->dtype), image_order(t, order));
}

static number least_value(lz_dtype dtype) {
    if (kind_of(dtype) == KIND_FLOAT) return (number){.real = -INFINITY};
    return (number){.integer = least_integer(dtype)};
}

/* The element of `x` that gives each window's `peak`: the last NaN, or else the first of the greatest. */
static node *chosen_elements(builder *b, node *x, node *windows, node *peak, const sliding *w) {
    if (!peak) return NULL;
    int rows = x->rank - w->rank;
    axis_set own_axes = first_axes(w->rank) << x->rank;
    outline image = {w->rank, shape_of(x) + rows};
    if (shape_component_axis(b->symbols, x->rank, shape_of(x)) != NO_AXIS) image = node_outline(x);
    axis_set spatial = first_axes(w->rank) << (image.rank - w->rank);
    lz_dtype dtype = counting_dtype(b, reduced_count(b, x, first_axes(w->rank) << rows));
    int64_t nowhere = dtype == LZ_INT32 ? INT32_MAX : INT64_C(1) << 62;
    node *places = row_major_index(b, dtype, image, spatial);
    places = with_margins(b, places, w, w->padding, w->overhang, (number){.integer = nowhere});
    places = expanded(b, windows_of(b, places, w), node_outline(windows));

    /* Inverting a NaN's place puts it below every other, and the last one lowest. */
    node *keys = replaced(b, places, differs(b, windows, spread(b, peak, windows, own_axes)), (double)nowhere);
    keys = ir_where(b, differs(b, windows, windows), ir_unary(b, OP_NOT, places), keys);
    node *least = ir_reduce(b, OP_AMIN, keys, own_axes);
    node *place = ir_binary(b, OP_MAX, least, ir_unary(b, OP_NOT, least));

    node *index = ir_merge(b, ir_cast(b, place, LZ_INT64), axis_bit(rows));
    node *chosen = ir_reshape(b, ir_gather(b, ir_merge(b, x, axis_bit(rows)), index, rows), peak->rank, shape_of(peak));
    /* Only a dilated window can hold nothing but padding. */
    bool is_dilated = !extent_is(w->dilation[0], 1) || !extent_is(w->dilation[1], 1);
    return is_dilated ? replaced(b, chosen, with_constant(b, OP_EQ, place, (double)nowhere), 0) : chosen;
}

lz_tensor lz_max_pool2d(lz_tensor handle, lz_ints kernel, lz_ints stride, lz_ints padding, lz_ints dilation,
                        bool ceil_mode) {
    const tensor *t = op_argument(handle);
    sliding w;
    if (!start_pooling(t, &w, kernel, stride, padding, dilation, ceil_mode))
        return op_failed(handle.context, "max_pool2d");
    builder *b = builder_of(t);
    node *x = tensor_read(t);
    node *windows = windows_of(b, with_margins(b, x, &w, w.padding, w.overhang, least_value(t->dtype)), &w);
    node *peak = ir_reduce(b, OP_AMAX, windows, window_axes(t));
    if (is_differentiated(b, x)) peak = ir_binary(b, OP_SURROGATE, peak, chosen_elements(b, x, windows, peak, &w));
    return pooled(t, "max_pool2d", peak);
}

/* How many elements each window along one axis has in the range [from, to) of the padded input. */
static node *window_lengths(builder *b, const node *like, int axis, const sliding *w, int i, extent from, extent to) {
    node *index =
        ir_iota(b, counting_dtype(b, extent_add(b->symbols, to, w->kernel[i])), like->rank, shape_of(like), axis);
    node *start = product(b, index, extent_like(b, index, extent_of(w->stride[i])));
    node *end = ir_binary(b, OP_MIN, plus(b, start, extent_like(b, index, w->kernel[i])), extent_like(b, index, to));
    return ir_cast(b, minus(b, end, ir_binary(b, OP_MAX, start, extent_like(b, index, from))), like->dtype);
}

lz_tensor lz_avg_pool2d(lz_tensor handle, lz_ints kernel, lz_ints stride, lz_ints padding, bool ceil_mode,
                        bool count_include_pad) {
    const tensor *t = op_argument(handle);
    sliding w;
    if (!start_pooling(t, &w, kernel, stride, padding, LZ_NO_INTS, ceil_mode) ||
        !check_kinds(builder_of(t), t->dtype, t->dtype == LZ_INT64 ? ON_INT : ON_FLOAT))
        return op_failed(handle.context, "avg_pool2d");
    builder *b = builder_of(t);
    node *x = windows_of(b, with_margins(b, tensor_read(t), &w, w.padding, w.overhang, (number){0}), &w);
    node *totals = ir_reduce(b, OP_SUM, widen(b, x), window_axes(t)), *lengths[2] = {0};
    for (int i = 0, axis = t->view.rank - 2; totals && i < 2; i++, axis++) {
        extent ignored = extent_of(count_include_pad ? 0 : w.padding[i]);
        extent end = extent_add(b->symbols, t->view.sizes[axis], extent_sub(b->symbols, 2 * w.padding[i], ignored));
        lengths[i] = !extent_is(ignored, 0) || !extent_is(w.overhang[i], 0)
                         ? window_lengths(b, totals, axis, &w, i, ignored, end)
                         : extent_like(b, totals, w.kernel[i]);
    }
    return pooled(t, "avg_pool2d", ratio(b, totals, product(b, lengths[0], lengths[1])));
}

/* `axis` as `count` runs of `width` elements, which a new last axis counts. */
static node *split_into_bins(builder *b, node *x, int axis, extent count, extent width) {
    if (!x) return NULL;
    axis_map map = {.source_rank = x->rank};
    for (int i = 0; i < x->rank; i++)
        map_append_axis(&map, i == axis ? count : shape_of(x)[i], i, i == axis ? width : extent_of(1));
    map_append_axis(&map, width, axis, extent_of(1));
    return ir_view(b, x, &map);
}

/* Averages `axis` into `count` bins, of which bin i is [floor(i * size / count), ceil((i + 1) * size / count)). */
static node *binned(builder *b, node *x, int axis, extent count) {
    if (!x) return NULL;
    symbols *s = b->symbols;
    extent size = shape_of(x)[axis], width, sizes[LZ_MAX_RANK];
    axis_set bin = axis_bit(x->rank);
    if (extent_is(count, 0)) return ir_slice(b, x, axis, extent_of(0), extent_of(0));
    if (extent_divide(s, size, count, &width)) return mean_over(b, split_into_bins(b, x, axis, count, width), bin);

    /* Every bin gathers as many elements as the longest has. The places are the same for all the other axes. */
    extent longest = is_ragged(s, size) ? extent_of(extent_pin(s, size)) : size;
    extent bins[] = {count, extent_add(s, extent_floor_divide(s, longest, constant_of(count)), 2)};
    node *which = ir_iota(b, LZ_INT64, 1, bins, 0), *divisor = extent_like(b, which, count);
    node *scaled = product(b, which, extent_like(b, which, size)), *start = ratio(b, scaled, divisor);
    node *last = plus(b, scaled, extent_like(b, which, extent_add(s, size, constant_of(count) - 1)));
    node *length = minus(b, ratio(b, last, divisor), start), *offset = ir_iota(b, LZ_INT64, 2, bins, 1);
    node *places = ir_merge(b, plus(b, spread(b, start, offset, axis_bit(1)), offset), axis_bit(0));
    memcpy(sizes, shape_of(x), sizeof(extent) * x->rank);
    sizes[axis] = extent_mul(s, bins[0], bins[1]);
    node *gathered = ir_gather(b, x, ir_broadcast(b, places, x->rank, sizes, axis_bit(axis)), axis);
    node *values = split_into_bins(b, gathered, axis, count, bins[1]);
    node *is_past = at_most(b, spread(b, length, offset, axis_bit(1)), offset);
    values = replaced(b, values, spread(b, is_past, values, ~(axis_bit(axis) | bin)), 0);
    node *totals = ir_reduce(b, OP_SUM, values, bin);
    return ratio(b, totals, spread(b, ir_cast(b, length, x->dtype), totals, ~axis_bit(axis)));
}

lz_tensor lz_adaptive_avg_pool2d(lz_tensor handle, lz_ints size) {
    static const char name[] = "adaptive_avg_pool2d";
    const tensor *t = op_argument(handle);
    int64_t counts[2];
    if (!check_pooled(t, ON_FLOAT) || !take_setting(builder_of(t), "size", size, 2, NULL, 0, counts))
        return op_failed(handle.context, name);
    builder *b = builder_of(t);
    node *x = binned(b, widen(b, tensor_read(t)), t->view.rank - 2, extent_of(counts[0]));
    return pooled(t, name, binned(b, x, t->view.rank - 1, extent_of(counts[1])));
}
