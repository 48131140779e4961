/* Convolution and unfolding read windows. Their transposes add to windows, as the gradient of a view does. */
#include "ir/adjoints.h"
#include "ops/layers/sliding.h"

/* ---- Windows ---- */

static node *read_batch(const tensor *t, int spatial_rank) {
    return with_unit_axes(builder_of(t), tensor_read(t), t->view.rank == spatial_rank + 1);
}

/* Zeros that stand for images with these sizes, inside their padding. */
static node *padded_blank(builder *b, lz_dtype dtype, extent batch, extent channels, const extent *sides,
                          const sliding *w) {
    extent shape[2 + MAX_SPATIAL] = {batch, channels};
    memcpy(shape + 2, sides, sizeof(extent) * w->rank);
    return with_margins(b, ir_constant(b, dtype, 2 + w->rank, shape, (number){0}), w, (number){0});
}

/* The images in which each element sums the `terms` that `map` of `blank` puts there. */
static node *overlap_added(builder *b, const node *blank, const axis_map *map, node *terms, const sliding *w) {
    if (!terms) return NULL;
    node *sum = NULL;
    add_through_map(b, &sum, blank, map, terms);
    axis_map inside;
    map_identity(&inside, blank->rank, shape_of(blank));
    for (int i = 0; i < w->rank; i++) {
        inside.starts[2 + i] = extent_of(w->before[i]);
        inside.sizes[2 + i] = extent_sub(b->symbols, inside.sizes[2 + i], w->before[i] + w->after[i]);
    }
    return ir_view(b, derivative_or_zeros(b, sum, blank), &inside);
}

/* A convolution contracts over the axes [batch, group, output, position..., input, tap...]. */
typedef struct filtering {
    axis_map windows; /* of the padded source */
    node *filters;
    axis_set window_axes, filter_axes, result_axes;
} filtering;

enum { GROUP_AXIS = 1 << 1, OUTPUT_AXIS = 1 << 2 };

static filtering start_filtering(builder *b, const node *source, node *weight, const sliding *w, int64_t groups) {
    extent outputs = extent_floor_divide(b->symbols, shape_of(weight)[0], groups), inputs = shape_of(weight)[1];
    axis_set result = first_axes(3 + w->rank), all = first_axes(4 + 2 * w->rank);
    filtering f = {
        {.source_rank = source->rank}, NULL, all & ~OUTPUT_AXIS, GROUP_AXIS | OUTPUT_AXIS | (all & ~result), result};
    map_append_axis(&f.windows, shape_of(source)[0], 0, extent_of(1));
    map_append_axis(&f.windows, extent_of(groups), 1, inputs);
    append_positions(&f.windows, w);
    map_append_axis(&f.windows, inputs, 1, extent_of(1));
    append_taps(&f.windows, w);

    axis_map filters = {.source_rank = weight->rank};
    map_append_axis(&filters, extent_of(groups), 0, outputs);
    for (int i = 0; i < weight->rank; i++)
        map_append_axis(&filters, i ? shape_of(weight)[i] : outputs, i, extent_of(1));
    f.filters = ir_view(b, weight, &filters);
    return f;
}

static node *convolved(builder *b, node *x, node *weight, node *bias, const sliding *w, int64_t groups) {
    if (!(x = with_margins(b, x, w, (number){0})) || !weight) return NULL;
    filtering f = start_filtering(b, x, weight, w, groups);
    node *y = ir_contract(b, ir_view(b, x, &f.windows), f.window_axes, f.filters, f.filter_axes, f.result_axes);
    if (bias && y) y = plus(b, y, spread(b, ir_reshape(b, bias, 2, shape_of(y) + 1), y, ~(GROUP_AXIS | OUTPUT_AXIS)));
    y = ir_cast(b, y, weight->dtype);
    return groups == 1 ? without_axes(b, y, GROUP_AXIS) : ir_merge(b, y, GROUP_AXIS);
}

/* The gradient of a convolution of images with these `sides`, whose result has the cotangent `x`. */
static node *deconvolved(builder *b, node *x, node *weight, const extent *sides, const sliding *w, int64_t groups) {
    if (!x || !weight) return NULL;
    node *blank =
        padded_blank(b, x->dtype, shape_of(x)[0], extent_mul(b->symbols, shape_of(weight)[1], groups), sides, w);
    if (!blank) return NULL;
    filtering f = start_filtering(b, blank, weight, w, groups);
    if (!f.filters) return NULL;
    extent grouped[3 + MAX_SPATIAL] = {shape_of(x)[0], extent_of(groups), shape_of(f.filters)[1]};
    memcpy(grouped + 3, w->counts, sizeof(extent) * w->rank);
    node *terms =
        ir_contract(b, ir_reshape(b, x, x->rank + 1, grouped), f.result_axes, f.filters, f.filter_axes, f.window_axes);
    return overlap_added(b, blank, &f.windows, terms, w);
}

/* ---- Volumes. Each slab that a window's depth covers is an image, with a channel for each channel and plane. ---- */

static sliding along_depth(const sliding *w) {
    return (sliding){3, .before = {w->before[0]}, .after = {w->after[0]}};
}

static sliding across_planes(const sliding *w) {
    sliding planes = {2};
    for (int i = 0; i < 2; i++) {
        planes.kernel[i] = w->kernel[i + 1], planes.counts[i] = w->counts[i + 1];
        planes.stride[i] = w->stride[i + 1], planes.dilation[i] = w->dilation[i + 1];
        planes.before[i] = w->before[i + 1], planes.after[i] = w->after[i + 1];
    }
    return planes;
}

/* To [batch, slab, channel, plane, height, width]. */
static axis_map slabs_of(const node *padded, const sliding *w) {
    axis_map map = {.source_rank = padded->rank};
    map_append_axis(&map, shape_of(padded)[0], 0, extent_of(1));
    map_append_axis(&map, w->counts[0], 2, extent_of(w->stride[0]));
    map_append_axis(&map, shape_of(padded)[1], 1, extent_of(1));
    map_append_axis(&map, w->kernel[0], 2, extent_of(w->dilation[0]));
    for (int i = 3; i < padded->rank; i++) map_append_axis(&map, shape_of(padded)[i], i, extent_of(1));
    return map;
}

static node *volumes_convolved(builder *b, node *x, node *weight, node *bias, const sliding *w, int64_t groups) {
    sliding depth = along_depth(w), planes = across_planes(w);
    if (!(x = with_margins(b, x, &depth, (number){0}))) return NULL;
    axis_map slabs = slabs_of(x, w);
    node *images = ir_merge(b, ir_view(b, x, &slabs), axis_bit(0) | axis_bit(2));
    node *y = convolved(b, images, ir_merge(b, weight, axis_bit(1)), bias, &planes, groups);
    if (!y) return NULL;
    extent shape[] = {shape_of(x)[0], w->counts[0], shape_of(y)[1], w->counts[1], w->counts[2]};
    return ir_move_axis(b, ir_reshape(b, y, COUNT_OF(shape), shape), 1, 2);
}

static node *volumes_deconvolved(builder *b, node *x, node *weight, const extent *sides, const sliding *w,
                                 int64_t groups) {
    if (!x || !weight) return NULL;
    sliding depth = along_depth(w), planes = across_planes(w);
    node *blank =
        padded_blank(b, x->dtype, shape_of(x)[0], extent_mul(b->symbols, shape_of(weight)[1], groups), sides, &depth);
    if (!blank) return NULL;
    axis_map slabs = slabs_of(blank, w);
    node *images = deconvolved(b, ir_merge(b, ir_move_axis(b, x, 2, 1), axis_bit(0)), ir_merge(b, weight, axis_bit(1)),
                               sides + 1, &planes, groups);
    return overlap_added(b, blank, &slabs, ir_reshape(b, images, slabs.rank, slabs.sizes), &depth);
}

/* ---- Convolution ---- */

typedef struct convolution_settings {
    window_settings windows;
    int64_t groups;
    bool is_transposed;
    lz_ints output_padding;
} convolution_settings;

static bool check_filters(const op_inputs *in, int spatial_rank, int64_t groups, bool is_transposed) {
    builder *b = in->builder;
    symbols *s = b->symbols;
    const tensor *x = in->at[0], *weight = in->at[1], *bias = in->at[2];
    if (!check_images(x, spatial_rank) || !check_rank(weight, "the weight", spatial_rank + 2) ||
        !check_within_components(weight, 0) || !check_same_dtype(x, weight) || !check_kinds(b, x->dtype, ON_NUMBER) ||
        ((is_transposed || spatial_rank == 3) && !check_within_components(x, 0)))
        return false;
    if (groups < 1) return BAD_ARGUMENT(b, "the number of groups must be positive, but is %" PRId64, groups);
    extent channels[] = {weight->view.sizes[0], extent_mul(s, weight->view.sizes[1], groups)};
    if (!extent_equal(s, extent_mul(s, extent_floor_divide(s, channels[0], groups), groups), channels[0]) ||
        !extent_equal(s, x->view.sizes[x->view.rank - spatial_rank - 1], channels[!is_transposed]))
        return BAD_ARGUMENT(b, "a weight of shape %s does not suit an input of shape %s in %" PRId64 " groups",
                            TENSOR_SHAPE_TEXT(weight), TENSOR_SHAPE_TEXT(x), groups);
    return !bias || (check_same_dtype(x, bias) &&
                     check_same_shape(b, tensor_outline(bias), (outline){1, &channels[is_transposed]}));
}

/* The sizes of the images that have as many windows as `x` has elements. */
static bool measure_transposed(const tensor *x, lz_ints output_padding, sliding *w, extent *sides) {
    builder *b = builder_of(x);
    symbols *s = b->symbols;
    int64_t extra[MAX_SPATIAL];
    if (!take_setting(b, "output padding", output_padding, w->rank, (int64_t[MAX_SPATIAL]){0}, 0, extra) ||
        !check_filled_images(x, w->rank, ON_NUMBER))
        return false;
    for (int i = 0; i < w->rank; i++) {
        if (extra[i] >= larger(w->stride[i], w->dilation[i]))
            return BAD_ARGUMENT(b, "the output padding must be less than the stride or the dilation");
        w->counts[i] = x->view.sizes[x->view.rank - w->rank + i];
        extent reach = extent_add(s, extent_mul(s, extent_sub(s, w->counts[i], 1), w->stride[i]), window_span(s, w, i));
        sides[i] = extent_add(s, reach, extra[i] - w->before[i] - w->after[i]);
        if (!extent_at_most(s, 1, w->kernel[i]) || !extent_at_most(s, 1, sides[i]))
            return BAD_ARGUMENT(b, "the result for shape %s would be empty", TENSOR_SHAPE_TEXT(x));
    }
    return true;
}

static node *convolution_of(const op_inputs *in, int rank, const convolution_settings *settings) {
    builder *b = in->builder;
    int64_t groups = take_fixed_size(b, settings->groups);
    sliding w = {rank};
    extent sides[MAX_SPATIAL];
    if (!check_filters(in, rank, groups, settings->is_transposed)) return NULL;
    memcpy(w.kernel, in->at[1]->view.sizes + 2, sizeof(extent) * rank);
    if (!take_window_settings(b, &settings->windows, &w) ||
        !(settings->is_transposed ? measure_transposed(in->at[0], settings->output_padding, &w, sides)
                                  : count_windows(b, tensor_outline(in->at[0]), &w, false)))
        return NULL;
    node *x = read_batch(in->at[0], rank), *weight = tensor_read(in->at[1]), *bias = widen(b, tensor_read(in->at[2]));
    if (!settings->is_transposed) return (rank == 3 ? volumes_convolved : convolved)(b, x, weight, bias, &w, groups);
    node *y = (rank == 3 ? volumes_deconvolved : deconvolved)(b, x, weight, sides, &w, groups);
    return ir_cast(b, bias ? plus(b, y, spread(b, bias, y, ~axis_bit(1))) : y, in->at[0]->dtype);
}

static lz_tensor convolution(const char *name, op_inputs in, int rank, convolution_settings settings) {
    if (!in.builder) return op_failed(in.context, name);
    const tensor *t = in.at[0];
    bool has_batch = t->view.rank == rank + 2;
    node *y = without_axes(in.builder, convolution_of(&in, rank, &settings), !has_batch);
    axis_order room;
    const int *order = has_batch ? image_order(t, room) : NULL;
    return result_like(t, name, y, order || !has_batch ? order : image_order(in.at[1], room));
}

lz_tensor lz_convolution(lz_tensor t, lz_tensor weight, lz_tensor bias, lz_ints stride, lz_ints padding,
                         lz_ints dilation, bool transposed, lz_ints output_padding, int64_t groups) {
    return convolution("convolution", INPUTS(2, t, weight, bias), lz_dim(weight) - 2,
                       (convolution_settings){{stride, padding, dilation, true}, groups, transposed, output_padding});
}

#define CONVOLUTIONS(rank) \
    lz_tensor lz_conv##rank##d(lz_tensor t, lz_tensor weight, lz_tensor bias, lz_ints stride, lz_ints padding, \
                               lz_ints dilation, int64_t groups) { \
        return convolution("conv" #rank "d", INPUTS(2, t, weight, bias), rank, \
                           (convolution_settings){{stride, padding, dilation}, groups}); \
    } \
    lz_tensor lz_conv_transpose##rank##d(lz_tensor t, lz_tensor weight, lz_tensor bias, lz_ints stride, \
                                         lz_ints padding, lz_ints output_padding, int64_t groups, lz_ints dilation) { \
        return convolution("conv_transpose" #rank "d", INPUTS(2, t, weight, bias), rank, \
                           (convolution_settings){{stride, padding, dilation}, groups, true, output_padding}); \
    }

CONVOLUTIONS(1)
CONVOLUTIONS(2)
CONVOLUTIONS(3)

/* ---- Columns ---- */

static bool start_columns(builder *b, outline images, lz_ints kernel, const window_settings *settings, sliding *w) {
    return take_kernel(b, kernel, w) && take_window_settings(b, settings, w) && count_windows(b, images, w, false);
}

/* To [batch, channel, tap..., position...]. */
static axis_map columns_of(const node *padded, const sliding *w) {
    axis_map map = {.source_rank = padded->rank};
    for (int i = 0; i < 2; i++) map_append_axis(&map, shape_of(padded)[i], i, extent_of(1));
    append_taps(&map, w);
    append_positions(&map, w);
    return map;
}

static node *unfolded(const tensor *t, lz_ints kernel, const window_settings *settings) {
    builder *b = builder_of(t);
    sliding w = {kernel.count == 1 ? 2 : kernel.count};
    if (!check_filled_images(t, w.rank, ON_ANY) || !start_columns(b, tensor_outline(t), kernel, settings, &w))
        return NULL;
    node *x = with_margins(b, read_batch(t, w.rank), &w, (number){0});
    if (!x) return NULL;
    axis_map map = columns_of(x, &w);
    node *columns = ir_merge(b, ir_view(b, x, &map), first_axes(w.rank) << 1 | first_axes(w.rank - 1) << (2 + w.rank));
    return without_axes(b, columns, t->view.rank == w.rank + 1);
}

lz_tensor lz_functional_unfold(lz_tensor handle, lz_ints kernel_size, lz_ints dilation, lz_ints padding,
                               lz_ints stride) {
    const tensor *t = op_argument(handle);
    if (!t) return op_failed(handle.context, "unfold");
    return result_like(t, "unfold", unfolded(t, kernel_size, &(window_settings){stride, padding, dilation, true}),
                       NULL);
}

static node *folded(const tensor *t, lz_ints size, lz_ints kernel, const window_settings *settings) {
    builder *b = builder_of(t);
    symbols *s = b->symbols;
    extents sides;
    if (!check_images(t, 1) || !check_within_components(t, 0) || !take_shape(b, size, &sides)) return NULL;
    if (sides.rank < 1 || sides.rank > MAX_SPATIAL)
        return NO_NODE(BAD_ARGUMENT(b, "the size must have 1 to %d entries", MAX_SPATIAL));
    sliding w = {sides.rank};
    node *x = widen(b, read_batch(t, 1));
    if (!x || !start_columns(b, extents_outline(&sides), kernel, settings, &w)) return NULL;
    extent taps = shape_volume(s, w.rank, w.kernel), windows = shape_volume(s, w.rank, w.counts);
    extent channels = extent_floor_quotient(s, shape_of(x)[1], taps);
    if (!extent_equal(s, extent_mul(s, channels, taps), shape_of(x)[1]) || !extent_equal(s, windows, shape_of(x)[2]))
        return NO_NODE(BAD_ARGUMENT(b, "shape %s does not hold %" PRId64 " windows of %" PRId64 " for each channel",
                                    TENSOR_SHAPE_TEXT(t), extent_hint(s, windows), extent_hint(s, taps)));
    node *blank = padded_blank(b, x->dtype, shape_of(x)[0], channels, sides.sizes, &w);
    if (!blank) return NULL;
    axis_map map = columns_of(blank, &w);
    node *images = overlap_added(b, blank, &map, ir_reshape(b, x, map.rank, map.sizes), &w);
    return without_axes(b, ir_cast(b, images, t->dtype), t->view.rank == 2);
}

lz_tensor lz_fold(lz_tensor handle, lz_ints output_size, lz_ints kernel_size, lz_ints dilation, lz_ints padding,
                  lz_ints stride) {
    const tensor *t = op_argument(handle);
    if (!t) return op_failed(handle.context, "fold");
    window_settings settings = {stride, padding, dilation, true};
    return result_like(t, "fold", folded(t, for_both_dimensions(output_size, (int64_t[2]){0}), kernel_size, &settings),
                       NULL);
}
