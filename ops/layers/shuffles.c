/* Moving elements between channels and pixels. */
#include "ops/layers/images.h"

/* A dimension as `outer` by `inner`, of which one is -1 for whatever is left. */
static lz_tensor split_in_two(lz_tensor t, int64_t dim, int64_t outer, int64_t inner) {
    return lz_unflatten(t, dim, LZ_INTS(outer, inner));
}

static bool check_shuffle(lz_tensor t, int64_t factor) {
    return has_rank(t, "the input", 3, LZ_MAX_RANK - 2) &&
           (factor > 0 || BAD_ARGUMENT(builder_for(t), "the factor must be positive, but is %" PRId64, factor));
}

static lz_tensor channels_to_pixels(lz_tensor t, int64_t factor) {
    if (!check_shuffle(t, factor)) return refusal(t);
    lz_tensor x = split_in_two(split_in_two(t, -3, -1, factor), -4, -1, factor);
    x = lz_movedim(x, LZ_INTS(-4, -3), LZ_INTS(-3, -1));
    return as_image_like(lz_flatten(lz_flatten(row_major_copy(x), -2, -1), -3, -2), t);
}

lz_tensor lz_pixel_shuffle(lz_tensor t, int64_t upscale_factor) {
    return COMPOSED("pixel_shuffle", INPUTS(1, t), channels_to_pixels(t, upscale_factor));
}

static lz_tensor pixels_to_channels(lz_tensor t, int64_t factor) {
    if (!check_shuffle(t, factor)) return refusal(t);
    lz_tensor x = split_in_two(split_in_two(t, -2, -1, factor), -1, -1, factor);
    return as_image_like(lz_flatten(lz_movedim(x, LZ_INTS(-3, -1), LZ_INTS(-4, -3)), -5, -3), t);
}

lz_tensor lz_pixel_unshuffle(lz_tensor t, int64_t downscale_factor) {
    return COMPOSED("pixel_unshuffle", INPUTS(1, t), pixels_to_channels(t, downscale_factor));
}

static lz_tensor groups_interleaved(lz_tensor t, int64_t groups) {
    if (!check_shuffle(t, groups)) return refusal(t);
    return as_image_like(lz_flatten(lz_transpose(split_in_two(t, 1, groups, -1), 1, 2), 1, 2), t);
}

lz_tensor lz_channel_shuffle(lz_tensor t, int64_t groups) {
    return COMPOSED("channel_shuffle", INPUTS(1, t), groups_interleaved(t, groups));
}
