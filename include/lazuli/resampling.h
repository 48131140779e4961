/* Resizing, sampling and shuffling images. */
#ifndef LAZULI_RESAMPLING_H
#define LAZULI_RESAMPLING_H

#include "types.h"

typedef enum lz_interpolation {
    LZ_INTERPOLATE_NEAREST,
    LZ_INTERPOLATE_NEAREST_EXACT,
    LZ_INTERPOLATE_LINEAR, /* bilinear and trilinear too */
    LZ_INTERPOLATE_CUBIC,
    LZ_INTERPOLATE_AREA,
} lz_interpolation;

/* `scale_factors` is NULL or has an entry for each dimension after the channels. They give the sizes if `size` is
 * empty, and map the coordinates unless `recompute_scale_factor` is set. */
LZ_API lz_tensor lz_interpolate(lz_tensor t, lz_extents size, const double *scale_factors, lz_interpolation mode,
                                bool align_corners, bool recompute_scale_factor, bool antialias);

typedef struct lz_filter {
    bool is_cubic;         /* or else linear */
    double coefficient;    /* of a cubic, such as -0.75 */
    double stretch;        /* above 1, the filter is so many times as wide, which antialiases */
    bool excludes_outside; /* what lies past an end has no weight; otherwise the end repeats */
} lz_filter;

/* `t` at a vector of `coordinates` along one dimension, in which element i lies at i. */
LZ_API lz_tensor lz_resample(lz_tensor t, int64_t dim, lz_tensor coordinates, lz_filter filter);

typedef enum lz_grid_mode { LZ_GRID_BILINEAR, LZ_GRID_NEAREST, LZ_GRID_BICUBIC } lz_grid_mode;
typedef enum lz_grid_padding { LZ_OUTSIDE_ZEROS, LZ_OUTSIDE_BORDER, LZ_OUTSIDE_REFLECTION } lz_grid_padding;

/* These take 1 to 3 spatial dimensions. */
LZ_API lz_tensor lz_grid_sample(lz_tensor t, lz_tensor grid, lz_grid_mode mode, lz_grid_padding padding_mode,
                                bool align_corners);
LZ_API lz_tensor lz_affine_grid(lz_tensor theta, lz_extents size, bool align_corners);

/* Python: function, functional */
LZ_API lz_tensor lz_pixel_shuffle(lz_tensor t, int64_t upscale_factor);
LZ_API lz_tensor lz_pixel_unshuffle(lz_tensor t, int64_t downscale_factor);
LZ_API lz_tensor lz_channel_shuffle(lz_tensor t, int64_t groups);

#endif
