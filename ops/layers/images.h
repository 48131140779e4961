/* What the ops on images share. Images are [batch, channels, spatial...]. */
#ifndef OPS_LAYERS_IMAGES_H
#define OPS_LAYERS_IMAGES_H

#include "ops/composites/compose.h"

enum { MAX_SPATIAL = 3 };

/* The batch may be left out. */
bool check_images(const tensor *t, int spatial_rank);

/* The same, where no spatial size may be 0. */
bool check_filled_images(const tensor *t, int spatial_rank, int kinds);

/* `value` in the dtype of `t`, with its channels last if those of `t` are. */
lz_tensor image_result(const tensor *t, const char *name, node *value);
lz_tensor as_image_like(lz_tensor value, lz_tensor t);

/* The elements of `x` at an int64 `index` along `axis`, which is clamped and not checked. Before `axis`, the index has
 * the sizes of `x` or 1. Its remaining axes take the place of `axis`. */
node *elements_at(builder *b, node *x, int axis, node *index);
lz_tensor taken_at(lz_tensor t, int axis, lz_tensor index);

/* float64, if the device of `t` has it. */
lz_dtype coordinate_dtype(lz_tensor t);

/* `t` with dimensions of size 1 before its own, up to this rank. */
lz_tensor with_rank(lz_tensor t, int rank);

/* ---- resampling.c ---- */

/* The elements that a filter weighs for each coordinate, counted along a new dimension. Positions are whole floats. */
typedef struct filter_taps {
    lz_tensor positions, weights;
} filter_taps;

#define CUBIC_COEFFICIENT (-0.75)

filter_taps taps_around(lz_tensor coordinates, int axis, bool is_cubic);

#endif
