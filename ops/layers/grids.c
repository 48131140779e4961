/* Sampling images on a grid, whose coordinates run from -1 to 1 and name the last dimension first. */
#include "ops/layers/images.h"

typedef struct sampling {
    lz_grid_mode mode;
    lz_grid_padding padding;
    bool aligns_corners;
} sampling;

/* Scaling and shifting round once, as PyTorch's fused multiply-add does. */
static lz_tensor in_pixels(lz_tensor coordinates, lz_tensor size, bool aligns_corners) {
    lz_tensor half = lz_mul_scalar(aligns_corners ? lz_add_scalar(size, -1) : size, 0.5);
    lz_tensor raised = lz_add_scalar(coordinates, 1);
    if (aligns_corners) return lz_mul(raised, half);
    return in_dtype_of(lz_add_scalar(lz_mul(lz_to(raised, coordinate_dtype(raised)), half), -0.5), raised);
}

/* The mirrors stand at the corner pixels' centres if those are aligned, and otherwise at their outer edges. */
static lz_tensor brought_inside(lz_tensor x, lz_tensor size, const sampling *how) {
    if (how->padding == LZ_OUTSIDE_ZEROS) return x;
    lz_tensor last = lz_add_scalar(size, -1);
    if (how->padding == LZ_OUTSIDE_REFLECTION) {
        double edge = how->aligns_corners ? 0 : -0.5;
        lz_tensor span = how->aligns_corners ? lz_maximum(last, real_for(x, 1)) : size, period = lz_mul_scalar(span, 2);
        lz_tensor away = lz_abs(lz_add_scalar(x, -edge));
        lz_tensor phase = lz_sub(away, lz_mul(lz_floor(lz_div(away, period)), period));
        x = lz_add_scalar(lz_where(lz_lt(phase, span), phase, lz_sub(period, phase)), edge);
    }
    return lz_clamp(x, integer_for(x, 0), last);
}

/* From [batch, point] to [batch, tap, point]. */
static filter_taps taps_along(lz_tensor coordinates, lz_tensor size, const sampling *how) {
    lz_tensor x = in_pixels(coordinates, size, how->aligns_corners);
    if (how->mode == LZ_GRID_BICUBIC) {
        filter_taps taps = taps_around(x, 1, true);
        return (filter_taps){brought_inside(taps.positions, size, how), taps.weights};
    }
    x = brought_inside(x, size, how);
    return how->mode == LZ_GRID_NEAREST ? (filter_taps){lz_unsqueeze(lz_round(x), 1)} : taps_around(x, 1, false);
}

/* From [batch, tap, point] to [batch, channel, a tap for each dimension..., point]. */
static lz_tensor among_taps(lz_tensor x, int dimension, int rank) {
    for (int i = 0; i <= rank; i++)
        if (i != 1 + dimension) x = lz_unsqueeze(x, 1 + i);
    return x;
}

static bool check_grid(lz_tensor t, lz_tensor grid, const sampling *how) {
    builder *b = builder_for(t);
    int rank = lz_dim(t) - 2;
    if ((unsigned)how->mode > LZ_GRID_BICUBIC || (unsigned)how->padding > LZ_OUTSIDE_REFLECTION)
        return BAD_ARGUMENT(b, "the mode or the padding mode is unknown");
    if (!has_rank(t, "the input", 3, 2 + MAX_SPATIAL) || !check_filled_images(op_argument(t), rank, ON_FLOAT) ||
        !check_within_components(op_argument(t), 0) || !have_same_dtype(t, grid))
        return false;
    return (lz_dim(grid) == lz_dim(t) && extent_equal(b->symbols, size_along(grid, 0), size_along(t, 0)) &&
            extent_equal(b->symbols, size_along(grid, -1), rank)) ||
           BAD_ARGUMENT(b, "a grid of shape %s does not suit an input of shape %s", SHAPE_OF(grid), SHAPE_OF(t));
}

/* The place of a tap that is outside the image in any dimension is negative. */
static lz_tensor sampled(lz_tensor t, lz_tensor grid, sampling how) {
    if (!check_grid(t, grid, &how)) return refusal(t);
    int rank = lz_dim(t) - 2;
    lz_tensor points = lz_flatten(in_working_dtype(grid), 1, rank), zero = integer_for(t, 0);
    lz_tensor outside = integer_for(t, -LZ_MAX_ELEMENTS), places = LZ_NONE, weights = LZ_NONE;
    extent stride = extent_of(1);
    for (int i = 0; i < rank; i++) {
        extent side = size_along(t, -1 - i);
        lz_tensor size = size_number(t, side);
        filter_taps taps = taps_along(lz_select(points, -1, i), size, &how);
        lz_tensor is_inside = lz_logical_and(lz_ge(taps.positions, zero), lz_lt(taps.positions, size));
        lz_tensor own = lz_where(is_inside, lz_mul(lz_to(taps.positions, LZ_INT64), size_number(t, stride)), outside);
        own = among_taps(own, rank - 1 - i, rank);
        places = i ? lz_add(own, places) : own;
        stride = extent_mul(builder_for(t)->symbols, stride, side);
        if (how.mode == LZ_GRID_NEAREST) continue;
        own = among_taps(taps.weights, rank - 1 - i, rank);
        weights = i ? lz_mul(own, weights) : own;
    }
    lz_tensor values = in_working_dtype(taken_at(lz_flatten(t, 2, -1), 2, places));
    values = lz_masked_fill(values, lz_lt(places, zero), zero);
    if (how.mode != LZ_GRID_NEAREST) values = lz_mul(values, weights);
    sizes shape = sizes_of(grid);
    return in_dtype_of(
        lz_unflatten(lz_sum(values, (lz_ints){(int64_t[]){2, 3, 4}, rank}, false), 2, (lz_ints){shape.at + 1, rank}),
        t);
}

lz_tensor lz_grid_sample(lz_tensor t, lz_tensor grid, lz_grid_mode mode, lz_grid_padding padding_mode,
                         bool align_corners) {
    return COMPOSED("grid_sample", INPUTS(2, t, grid), sampled(t, grid, (sampling){mode, padding_mode, align_corners}));
}

/* The centres of `count` pixels. */
static lz_tensor pixel_centres(lz_tensor model, extent count, bool aligns_corners) {
    symbols *s = builder_for(model)->symbols;
    lz_tensor twice =
        lz_sub(lz_mul(counting(model, count), integer_for(model, 2)), size_number(model, extent_sub(s, count, 1)));
    extent span = extent_maximum(s, extent_sub(s, count, aligns_corners), extent_of(1));
    return lz_div(in_dtype_of(twice, model), size_number(model, span));
}

static lz_tensor transformed_grid(lz_tensor theta, lz_ints size, bool aligns_corners) {
    builder *b = builder_for(theta);
    extents shape;
    if (!has_kind(theta, ON_FLOAT) || !take_shape(b, size, &shape)) return refusal(theta);
    int rank = shape.rank - 2;
    if (rank < 1 || rank > MAX_SPATIAL) return REFUSED(theta, "the size must have 3 to %d entries", 2 + MAX_SPATIAL);
    extent wanted[] = {shape.sizes[0], extent_of(rank), extent_of(rank + 1)};
    if (!check_same_shape(b, tensor_outline(op_argument(theta)), (outline){3, wanted})) return refusal(theta);
    lz_tensor matrices = in_working_dtype(theta);
    for (int i = 0; i < rank; i++) matrices = lz_unsqueeze(matrices, 1);
    lz_tensor planes[MAX_SPATIAL]; /* so that vectors lie along the width, and not across a point's coordinates */
    for (int k = 0; k < rank; k++) {
        lz_tensor row = lz_select(matrices, -2, k);
        planes[k] = lz_select(row, -1, rank);
        for (int i = 0; i < rank; i++) {
            lz_tensor centres = along_axis(pixel_centres(row, shape.sizes[2 + i], aligns_corners), 1 + i, rank + 1);
            planes[k] = lz_add(planes[k], lz_mul(centres, lz_select(row, -1, rank - 1 - i)));
        }
    }
    return in_dtype_of(lz_stack(planes, rank, -1), theta);
}

lz_tensor lz_affine_grid(lz_tensor theta, lz_ints size, bool align_corners) {
    return COMPOSED("affine_grid", INPUTS(1, theta), transformed_grid(theta, size, align_corners));
}
