/* Operators of object detectors, which sample images at places that depend on data. */
#include "onnx/operators/tables.h"
#include "onnx/operators/windows.h"

/* ---- Suppressing boxes ---- */

/* The boxes are [batch, 1, boxes, 2], by their least and greatest corners. */
typedef struct suppression {
    lz_tensor low, high, area, scores;
    lz_tensor most, threshold;
} suppression;

/* Every class of every image takes its next box in the same turn. */
enum { TURN, ALIVE, CHOSEN, CARRIED_COUNT };

static int has_next_box(onnx_call *c, const lz_tensor *args, lz_tensor *results, const void *state) {
    const suppression *s = state;
    results[0] = checked(c, lz_logical_and(lz_lt(args[TURN], s->most), lz_any(args[ALIVE], LZ_NO_INTS, false)));
    return 1;
}

static lz_tensor of_box(lz_tensor values, lz_tensor box) {
    return lz_take_along_dim(values, lz_unsqueeze(box, -1), 2);
}

static int take_next_box(onnx_call *c, const lz_tensor *args, lz_tensor *results, const void *state) {
    const suppression *s = state;
    lz_tensor alive = args[ALIVE], places = count_up_to(c, lz_size_of(alive, 2));
    lz_tensor best = lz_argmax(lz_where(alive, s->scores, real_number(c, -INFINITY)), 2, true);
    lz_tensor sides = lz_sub(lz_minimum(s->high, of_box(s->high, best)), lz_maximum(s->low, of_box(s->low, best)));
    lz_tensor shared = lz_prod(lz_relu(sides), LZ_INTS(3), true);
    lz_tensor either = lz_sub(lz_add(s->area, of_box(s->area, best)), shared);
    lz_tensor overlaps = lz_select(lz_gt(lz_div(shared, either), s->threshold), 3, 0), is_best = lz_eq(places, best);
    results[TURN] = lz_add(args[TURN], int_number(c, 1));
    results[ALIVE] = lz_logical_and(alive, lz_logical_not(lz_logical_or(overlaps, is_best)));
    results[CHOSEN] = checked(c, lz_where(lz_logical_and(is_best, alive), args[TURN], args[CHOSEN]));
    return CARRIED_COUNT;
}

static lz_tensor scalar_input(onnx_call *c, int index, lz_tensor otherwise) {
    return optional_value(c, index) ? lz_reshape(input(c, index), LZ_NO_INTS) : otherwise;
}

static suppression describe_boxes(onnx_call *c) {
    lz_tensor boxes = lz_unsqueeze(input(c, 0), 1), first = lz_narrow(boxes, 3, 0, 2),
              second = lz_narrow(boxes, 3, 2, 2);
    suppression s = {lz_minimum(first, second), lz_maximum(first, second)};
    if (int_attribute(c, "center_point_box", 0))
        s = (suppression){lz_sub(first, lz_mul_scalar(second, 0.5)), lz_add(first, lz_mul_scalar(second, 0.5))};
    s.area = lz_prod(lz_sub(s.high, s.low), LZ_INTS(3), true);
    s.scores = input(c, 1);
    s.most = scalar_input(c, 2, int_number(c, 0));
    s.threshold = scalar_input(c, 3, real_number(c, 0));
    return s;
}

static lz_tensor non_max_suppression(onnx_call *c) {
    suppression s = describe_boxes(c);
    expect_rank(c, s.scores, 3, "its scores");
    if (has_size(c, s.scores, 2, 0)) return lz_zeros(c->context, LZ_INTS(0, 3), LZ_INT64);
    lz_tensor never = int_number(c, INT64_MAX), last[CARRIED_COUNT];
    lz_tensor first[] = {lz_zeros(c->context, LZ_NO_INTS, LZ_INT64),
                         lz_gt(s.scores, scalar_input(c, 4, real_number(c, -INFINITY))),
                         lz_full_like(s.scores, never, LZ_INT64, LZ_CONTIGUOUS_FORMAT)};
    call_body condition = {c, has_next_box, &s}, body = {c, take_next_box, &s};
    check_body(c, lz_while_loop(c->context, function_of_body(&condition), function_of_body(&body), first, CARRIED_COUNT,
                                last));
    lz_pair by_turn = lz_sort(last[CHOSEN], 2, false);
    lz_tensor places = lz_nonzero(lz_ne(by_turn.values, never));
    lz_tensor columns[] = {lz_select(places, 1, 0), lz_select(places, 1, 1), lz_select(places, 1, 2)};
    columns[2] = lz_index(by_turn.indices, columns, 3);
    return lz_stack(columns, 3, 1);
}

/* ---- Regions of interest ---- */

/* The two neighbours of each sample along one dimension. Each is [regions, bins, samples, 2]. */
typedef struct neighbours {
    lz_tensor indices, weights;
    lz_tensor is_used,
        count; /* a region may have fewer samples than the most: [regions, 1, samples, 1], and [regions] */
} neighbours;

static neighbours samples_along(onnx_call *c, lz_tensor corners, int coordinate, lz_tensor size, int64_t bins,
                                bool is_aligned) {
    lz_tensor start = lz_select(corners, 1, coordinate), length = lz_sub(lz_select(corners, 1, coordinate + 2), start);
    lz_tensor bin = lz_div(is_aligned ? length : lz_clamp(length, int_number(c, 1), LZ_NONE), int_number(c, bins));
    int64_t ratio = int_attribute(c, "sampling_ratio", 0);
    lz_tensor most = int_number(c, ratio),
              count = ratio > 0 ? lz_full_like(bin, most, LZ_INFER, LZ_PRESERVE_FORMAT) : lz_ceil(bin);
    if (ratio <= 0) {
        lz_tensor greatest =
            lz_max_all(lz_pad(lz_to(count, LZ_INT64), LZ_INTS(1, 0), LZ_PAD_CONSTANT, int_number(c, 1)));
        most = number_of_item(c, as_list(c, tensor_value(c, greatest))->items[0], LZ_INT64);
    }
    lz_tensor samples = lz_to(count_up_to(c, most), dtype_of(c, bin)),
              divisor = lz_clamp(count, int_number(c, 1), LZ_NONE);
    lz_tensor within = lz_div(lz_add_scalar(samples, 0.5), with_trailing_axes(divisor, 2));
    lz_tensor at = lz_add(
        with_trailing_axes(start, 2),
        lz_mul(lz_add(lz_unsqueeze(count_up_to(c, int_number(c, bins)), 1), within), with_trailing_axes(bin, 2)));
    lz_tensor is_used = lz_lt(samples, with_trailing_axes(count, 2)), last = lz_sub(size, int_number(c, 1));
    lz_tensor counts = lz_logical_and(is_used, lz_logical_and(lz_ge(at, int_number(c, -1)), lz_le(at, size)));
    at = lz_clamp(at, int_number(c, 0), last);
    lz_tensor below = lz_to(at, LZ_INT64), fraction = lz_sub(at, below);
    lz_tensor indices[] = {below, lz_clamp(lz_add(below, int_number(c, 1)), LZ_NONE, last)};
    lz_tensor weights[] = {lz_mul(lz_sub(int_number(c, 1), fraction), counts), lz_mul(fraction, counts)};
    return (neighbours){lz_stack(indices, 2, 3), lz_stack(weights, 2, 3), lz_unsqueeze(is_used, 3), divisor};
}

/* Rows and columns meet in [regions, bins, samples, 2, bins, samples, 2]. */
static lz_tensor as_rows(lz_tensor t) {
    return with_trailing_axes(t, 3);
}

static lz_tensor as_columns(lz_tensor t) {
    return lz_unsqueeze(lz_unsqueeze(lz_unsqueeze(t, 1), 1), 1);
}

static lz_tensor roi_align(onnx_call *c) {
    enum { FIRST_ALIGNED_OPSET = 16 };
    lz_tensor x = input(c, 0);
    expect_rank(c, x, 4, "its input");
    bool is_aligned = CHOICE(c, "coordinate_transformation_mode", c->node->opset >= FIRST_ALIGNED_OPSET,
                             "output_half_pixel", "half_pixel");
    lz_tensor corners =
        lz_add_scalar(lz_mul_scalar(input(c, 1), real_attribute(c, "spatial_scale", 1)), is_aligned ? -0.5 : 0);
    neighbours rows =
        samples_along(c, corners, 1, lz_size_of(x, 2), count_attribute(c, "output_height", 1), is_aligned);
    neighbours columns =
        samples_along(c, corners, 0, lz_size_of(x, 3), count_attribute(c, "output_width", 1), is_aligned);
    lz_tensor indices[] = {with_trailing_axes(input(c, 2), 6), as_rows(rows.indices), as_columns(columns.indices)};
    lz_tensor weights = lz_unsqueeze(lz_mul(as_rows(rows.weights), as_columns(columns.weights)), -1);
    lz_tensor terms = lz_mul(lz_index(lz_permute(x, LZ_INTS(0, 2, 3, 1)), indices, 3), weights), pooled;
    if (CHOICE(c, "mode", 0, "avg", "max")) {
        lz_tensor is_used = lz_unsqueeze(lz_logical_and(as_rows(rows.is_used), as_columns(columns.is_used)), -1);
        pooled = lz_amax(lz_where(is_used, terms, real_number(c, -INFINITY)), LZ_INTS(2, 3, 5, 6), false);
        pooled = lz_where(lz_isneginf(pooled), int_number(c, 0), pooled);
    } else {
        pooled =
            lz_div(lz_sum(terms, LZ_INTS(2, 3, 5, 6), false), with_trailing_axes(lz_mul(rows.count, columns.count), 3));
    }
    return lz_permute(pooled, LZ_INTS(0, 3, 1, 2));
}

/* Whether each index along one dimension lies in each bin of each region: [regions, bins, size]. */
static lz_tensor within_bins(onnx_call *c, lz_tensor corners, int coordinate, lz_tensor size, int64_t bins) {
    lz_tensor start = with_trailing_axes(lz_select(corners, 1, coordinate), 2);
    lz_tensor length = lz_add_scalar(lz_sub(with_trailing_axes(lz_select(corners, 1, coordinate + 2), 2), start), 1);
    lz_tensor bin = lz_div(lz_clamp(length, int_number(c, 1), LZ_NONE), int_number(c, bins));
    lz_tensor place = lz_unsqueeze(count_up_to(c, int_number(c, bins)), 1), at = lz_sub(count_up_to(c, size), start);
    lz_tensor end = lz_ceil(lz_mul(lz_add(place, int_number(c, 1)), bin));
    return lz_logical_and(lz_ge(at, lz_floor(lz_mul(place, bin))), lz_lt(at, end));
}

/* The last dimension of [regions, channels, ..., size] gives way to the bins, which come after the channels. */
static lz_tensor greatest_in_bins(onnx_call *c, lz_tensor x, lz_tensor is_within) {
    is_within = lz_unsqueeze(lz_unsqueeze(is_within, 2), 1);
    return lz_amax(lz_where(is_within, lz_unsqueeze(x, 2), real_number(c, -INFINITY)), LZ_INTS(-1), false);
}

static lz_tensor max_roi_pool(onnx_call *c) {
    lz_tensor x = input(c, 0), regions = input(c, 1);
    lz_ints bins = required_attribute(c, "pooled_shape")->integers;
    EXPECT(c, bins.count == 2, "pooled_shape needs a height and a width");
    lz_tensor scaled = lz_mul_scalar(lz_narrow(regions, 1, 1, 4), real_attribute(c, "spatial_scale", 1));
    lz_tensor corners = lz_trunc(lz_add(scaled, lz_mul_scalar(lz_sign(scaled), 0.5)));
    lz_tensor y = lz_index_select(x, 0, lz_to(lz_select(regions, 1, 0), LZ_INT64));
    y = greatest_in_bins(c, y, within_bins(c, corners, 0, lz_size_of(x, 3), bins.values[1]));
    y = greatest_in_bins(c, y, within_bins(c, corners, 1, lz_size_of(x, 2), bins.values[0]));
    return lz_where(lz_isneginf(y), int_number(c, 0), y);
}

/* ---- Deformable convolution ---- */

/* Where each tap samples along one dimension, from -1 to 1. `offsets` is [batch, taps, height, width]. */
static lz_tensor tap_coordinates(onnx_call *c, lz_tensor x, lz_tensor offsets, const window_settings *w, int i) {
    lz_tensor taps = count_up_to(c, lz_size_of(offsets, 1)), across = int_number(c, w->kernel.values[1]);
    taps =
        lz_mul(i ? lz_remainder(taps, across) : lz_floor_divide(taps, across), int_number(c, w->dilations.values[i]));
    lz_tensor starts = lz_mul(count_up_to(c, lz_size_of(offsets, 2 + i)), int_number(c, w->strides.values[i]));
    lz_tensor at = lz_add(offsets, lz_add(with_trailing_axes(taps, 2), with_trailing_axes(starts, 1 - i)));
    at = lz_add_scalar(at, 0.5 - (double)w->pads.values[i]);
    return lz_add_scalar(lz_div(lz_mul_scalar(at, 2), lz_size_of(x, 2 + i)), -1);
}

/* Each group of offsets is an image of the batch, while it is sampled. */
static lz_tensor groups_as_images(lz_tensor t, int64_t groups) {
    return lz_flatten(lz_unflatten(t, 1, LZ_INTS(groups, -1)), 0, 1);
}

static lz_tensor deform_conv(onnx_call *c) {
    lz_tensor x = input(c, 0), weight = input(c, 1), bias = optional_input(c, 3), mask = optional_input(c, 4);
    expect_rank(c, x, 4, "its input");
    window_settings w = window_over(c, x, kernel_of_weight(c, weight));
    int64_t offset_groups = count_attribute(c, "offset_group", 1), groups = count_attribute(c, "group", 1);
    lz_tensor offsets = lz_unflatten(groups_as_images(input(c, 2), offset_groups), 1, LZ_INTS(-1, 2));
    lz_tensor at[] = {tap_coordinates(c, x, lz_select(offsets, 2, 1), &w, 1),
                      tap_coordinates(c, x, lz_select(offsets, 2, 0), &w, 0)};
    lz_tensor grid = lz_flatten(lz_stack(at, 2, -1), 2, 3);
    lz_tensor taps =
        lz_grid_sample(groups_as_images(x, offset_groups), grid, LZ_GRID_BILINEAR, LZ_OUTSIDE_ZEROS, false);
    if (is_given(mask)) taps = lz_mul(taps, lz_unsqueeze(lz_flatten(groups_as_images(mask, offset_groups), 2, 3), 1));
    taps = lz_reshape(taps, LZ_INTS(size_along(x, 0), groups, -1, size_along(taps, 3)));
    lz_tensor y = lz_flatten(lz_matmul(lz_unflatten(lz_flatten(weight, 1, 3), 0, LZ_INTS(groups, -1)), taps), 1, 2);
    y = lz_unflatten(y, 2, LZ_INTS(size_along(offsets, 3), size_along(offsets, 4)));
    return is_given(bias) ? lz_add(y, with_trailing_axes(bias, 2)) : y;
}

const onnx_operator detection_operators[] = {
    {"NonMaxSuppression", non_max_suppression},
    {"RoiAlign", roi_align, .is_widened = true},
    {"MaxRoiPool", max_roi_pool, .is_widened = true},
    {"DeformConv", deform_conv, .is_widened = true},
    {0},
};
