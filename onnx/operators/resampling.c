/* Resizing and sampling images. Coordinates are float32, as in ONNX Runtime. */
#include "onnx/operators/tables.h"

typedef enum resize_mode { RESIZE_NEAREST, RESIZE_LINEAR, RESIZE_CUBIC } resize_mode;
typedef enum rounding { ROUND_HALF_DOWN, ROUND_HALF_UP, ROUND_DOWN, ROUND_UP } rounding;

typedef enum coordinate_mode {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_CROP_AND_RESIZE,
    TF_HALF_PIXEL_FOR_NN,
} coordinate_mode;

typedef struct resize_settings {
    resize_mode mode;
    coordinate_mode coordinates;
    rounding rounding;
} resize_settings;

/* What becomes of one axis. The tensors are numbers. */
typedef struct resized_axis {
    int axis;
    lz_tensor from, to;
    double scale;      /* 0 if it is the ratio of the sizes */
    double start, end; /* of the region, for TF_CROP_AND_RESIZE */
} resized_axis;

static lz_tensor scale_of(onnx_call *c, const resized_axis *a) {
    return a->scale != 0 ? real_number(c, a->scale) : lz_div(a->to, a->from);
}

static lz_tensor source_coordinates(onnx_call *c, const resized_axis *a, coordinate_mode mode) {
    lz_tensor at = lz_to(count_up_to(c, a->to), LZ_FLOAT32), scale = scale_of(c, a), one = int_number(c, 1);
    lz_tensor centres = lz_div(lz_add_scalar(at, 0.5), scale), half_pixel = lz_add_scalar(centres, -0.5);
    lz_tensor last = lz_sub(a->from, one), gaps = lz_maximum(lz_sub(a->to, one), one);
    switch (mode) {
    case HALF_PIXEL: return half_pixel;
    case HALF_PIXEL_SYMMETRIC: return lz_add(half_pixel, lz_mul_scalar(lz_sub(a->from, lz_div(a->to, scale)), 0.5));
    case PYTORCH_HALF_PIXEL: return lz_mul(half_pixel, lz_gt(a->to, one));
    case ALIGN_CORNERS: return lz_div(lz_mul(at, last), gaps);
    case ASYMMETRIC: return lz_div(at, scale);
    case TF_HALF_PIXEL_FOR_NN: return centres;
    default:
        if (holds(c, lz_eq(a->to, one))) at = lz_add_scalar(at, 0.5);
        return lz_add(lz_div(lz_mul(lz_mul_scalar(at, a->end - a->start), last), gaps), lz_mul_scalar(last, a->start));
    }
}

static lz_tensor nearest_indices(onnx_call *c, lz_tensor at, rounding mode, lz_tensor size) {
    if (mode <= ROUND_HALF_UP) at = lz_add_scalar(at, mode == ROUND_HALF_UP ? 0.5 : -0.5);
    at = mode == ROUND_HALF_UP || mode == ROUND_DOWN ? lz_floor(at) : lz_ceil(at);
    return lz_clamp(lz_to(at, LZ_INT64), int_number(c, 0), lz_sub(size, int_number(c, 1)));
}

static lz_filter filter_for(onnx_call *c, const resized_axis *a, resize_mode mode) {
    lz_filter filter = {mode == RESIZE_CUBIC, real_attribute(c, "cubic_coeff_a", -0.75), 1,
                        int_attribute(c, "exclude_outside", 0)};
    if (!int_attribute(c, "antialias", 0)) return filter;
    double scale = a->scale != 0 ? a->scale : (double)fixed_integer(c, a->to) / (double)fixed_integer(c, a->from);
    filter.stretch = scale > 0 && scale < 1 ? 1 / scale : 1;
    return filter;
}

/* Where each element is only repeated, no index is needed. */
static bool only_repeats(const resized_axis *a, resize_settings s) {
    bool rounds_down = (s.coordinates == ASYMMETRIC && s.rounding == ROUND_DOWN) ||
                       (s.coordinates == HALF_PIXEL && s.rounding <= ROUND_HALF_UP);
    return s.mode == RESIZE_NEAREST && rounds_down && a->scale >= 1 && a->scale == floor(a->scale);
}

/* `*is_outside` gathers the places that lie outside the image, if the mode has such. */
static lz_tensor resized_along(onnx_call *c, lz_tensor x, const resized_axis *a, resize_settings s,
                               lz_tensor *is_outside) {
    bool is_whole = s.coordinates != TF_CROP_AND_RESIZE || (a->start == 0 && a->end == 1);
    if (is_whole && (a->scale != 0 ? a->scale == 1 : holds(c, lz_eq(a->from, a->to)))) return x;
    if (only_repeats(a, s)) return lz_repeat_interleave(x, int_number(c, (int64_t)a->scale), a->axis, LZ_UNSET);
    lz_tensor at = source_coordinates(c, a, s.coordinates);
    if (s.coordinates == TF_CROP_AND_RESIZE) {
        lz_tensor beyond = lz_logical_or(lz_lt(at, int_number(c, 0)), lz_gt(at, lz_sub(a->from, int_number(c, 1))));
        beyond = with_trailing_axes(beyond, rank_of(c, x) - 1 - a->axis);
        *is_outside = is_given(*is_outside) ? lz_logical_or(*is_outside, beyond) : beyond;
    }
    if (s.mode == RESIZE_NEAREST) return lz_index_select(x, a->axis, nearest_indices(c, at, s.rounding, a->from));
    return lz_resample(x, a->axis, at, filter_for(c, a, s.mode));
}

/* A scale with few digits leaves a size free for nothing. With any other, each run computes it. */
static lz_tensor scaled_length(onnx_call *c, lz_tensor length, double scale) {
    onnx_value *size = new_list(c, LZ_INT64, LZ_NO_INTS), *factor = new_list(c, LZ_FLOAT32, LZ_NO_INTS);
    size->items[0] = item_of_number(c, length);
    factor->items[0].real = scale;
    const onnx_value *product =
        compute_list(c, ITEMS_MUL, (const onnx_value *[]){cast_list(c, size, LZ_FLOAT32), factor}, 2);
    const onnx_value *whole = cast_list(c, product, LZ_INT64);
    if (!whole)
        whole =
            as_list(c, tensor_value(c, lz_to(lz_mul_scalar(lz_full(LZ_NO_INTS, length, LZ_FLOAT32), scale), LZ_INT64)));
    return number_of_item(c, whole->items[0], LZ_INT64);
}

static void keep_aspect_ratio(onnx_call *c, resized_axis *axes, int count) {
    enum { STRETCH, NOT_LARGER };
    int policy = CHOICE(c, "keep_aspect_ratio_policy", STRETCH, "stretch", "not_larger", "not_smaller");
    if (policy == STRETCH) return;
    double scale = NAN;
    for (int i = 0; i < count; i++) {
        double own = (double)fixed_integer(c, axes[i].to) / (double)larger(fixed_integer(c, axes[i].from), 1);
        scale = policy == NOT_LARGER ? fmin(scale, own) : fmax(scale, own);
    }
    for (int i = 0; i < count; i++) {
        axes[i].scale = scale;
        axes[i].to = int_number(c, llround(fmin(scale * (double)fixed_integer(c, axes[i].from), 0x1p60)));
    }
}

/* An input of no elements is left out too. */
static const onnx_value *setting_list(onnx_call *c, int index) {
    const onnx_value *list = optional_value(c, index) ? as_list(c, optional_value(c, index)) : NULL;
    return list && list->count ? list : NULL;
}

static const onnx_value *scales_attribute(onnx_call *c) {
    const attribute *a = attribute_named(c, "scales");
    return a && a->real_count <= LZ_MAX_RANK ? list_of_data(c, LZ_FLOAT32, LZ_INTS(a->real_count), a->reals) : NULL;
}

static int describe_axes(onnx_call *c, lz_tensor x, const onnx_value *scales, bool is_cropped, resized_axis *axes) {
    const onnx_value *sizes = scales ? NULL : setting_list(c, 3), *region = is_cropped ? setting_list(c, 1) : NULL;
    lz_ints given = ints_attribute(c, "axes");
    int rank = rank_of(c, x), count = given.count ? given.count : rank;
    EXPECT(c,
           count <= rank &&
               (scales ? scales->count == count : sizes && sizes->dtype == LZ_INT64 && sizes->count == count),
           "it needs a scale or a size for each axis");
    EXPECT(c, !region || region->count == 2 * count, "its region needs a start and an end for each axis");
    for (int i = 0; i < count; i++) {
        resized_axis *a = &axes[i];
        *a = (resized_axis){axis_within(c, given.count ? given.values[i] : i, rank), .end = 1};
        a->from = lz_size_of(x, a->axis);
        a->scale = scales ? pinned_real(c, scales->items[i], scales->dtype) : 0;
        EXPECT(c, !scales || (a->scale > 0 && a->scale <= INT32_MAX), "a scale is out of range");
        a->to = scales ? scaled_length(c, a->from, a->scale) : number_of_item(c, sizes->items[i], LZ_INT64);
        if (region) a->start = pinned_real(c, region->items[i], region->dtype);
        if (region) a->end = pinned_real(c, region->items[count + i], region->dtype);
    }
    if (sizes) keep_aspect_ratio(c, axes, count);
    return count;
}

static lz_tensor resized(onnx_call *c, const onnx_value *scales, coordinate_mode coordinates, rounding rounds) {
    resize_settings s = {CHOICE(c, "mode", RESIZE_NEAREST, "nearest", "linear", "cubic"), coordinates, rounds};
    lz_tensor x = input(c, 0), is_outside = LZ_NONE;
    lz_dtype dtype = dtype_of(c, x);
    resized_axis axes[LZ_MAX_RANK];
    int count = describe_axes(c, x, scales, coordinates == TF_CROP_AND_RESIZE, axes);
    bool blends_integers = s.mode != RESIZE_NEAREST && kind_of(dtype) != KIND_FLOAT;
    if (blends_integers) x = lz_to(x, LZ_FLOAT32);
    for (int i = count - 1; i >= 0; i--) x = resized_along(c, x, &axes[i], s, &is_outside);
    if (is_given(is_outside)) x = lz_where(is_outside, real_number(c, real_attribute(c, "extrapolation_value", 0)), x);
    if (!blends_integers) return x;
    return lz_clamp(lz_round(x), real_number(c, (double)least_integer(dtype)),
                    real_number(c, (double)greatest_integer(dtype)));
}

static lz_tensor upsample(onnx_call *c) {
    return resized(c, optional_value(c, 1) ? setting_list(c, 1) : scales_attribute(c), ASYMMETRIC, ROUND_DOWN);
}

static lz_tensor resize(onnx_call *c) {
    enum { FIRST_OPSET_WITH_MODES = 11 };
    if (c->node->opset < FIRST_OPSET_WITH_MODES) return upsample(c);
    coordinate_mode coordinates =
        CHOICE(c, "coordinate_transformation_mode", HALF_PIXEL, "half_pixel", "half_pixel_symmetric",
               "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn");
    rounding rounds =
        CHOICE(c, "nearest_mode", ROUND_HALF_DOWN, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil");
    return resized(c, setting_list(c, 2), coordinates, rounds);
}

/* ---- Grids ---- */

static lz_tensor grid_sample(onnx_call *c) {
    static const lz_grid_mode modes[] = {LZ_GRID_BILINEAR, LZ_GRID_BILINEAR, LZ_GRID_NEAREST, LZ_GRID_BICUBIC,
                                         LZ_GRID_BICUBIC};
    lz_grid_mode mode = modes[CHOICE(c, "mode", 0, "linear", "bilinear", "nearest", "cubic", "bicubic")];
    lz_grid_padding padding = CHOICE(c, "padding_mode", LZ_OUTSIDE_ZEROS, "zeros", "border", "reflection");
    lz_tensor x = input(c, 0), grid = input(c, 1);
    if (kind_of(dtype_of(c, x)) != KIND_FLOAT) x = lz_to(x, dtype_of(c, grid));
    return lz_grid_sample(x, lz_to(grid, dtype_of(c, x)), mode, padding, int_attribute(c, "align_corners", 0));
}

static lz_tensor affine_grid(onnx_call *c) {
    return lz_affine_grid(input(c, 0), sizes_input(c, 1, NULL), int_attribute(c, "align_corners", 0));
}

const onnx_operator resampling_operators[] = {
    {"Resize", resize, .is_widened = true},
    {"Upsample", upsample, .is_widened = true},
    {"GridSample", grid_sample, .is_widened = true},
    {"AffineGrid", affine_grid, .is_widened = true},
    {MICROSOFT("GridSample"), grid_sample, .is_widened = true},
    {0},
};
