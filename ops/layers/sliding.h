/* Windows that slide over images. They are a view, so a convolution is a contraction and a pool is a reduction. */
#ifndef OPS_LAYERS_SLIDING_H
#define OPS_LAYERS_SLIDING_H

#include "ops/layers/images.h"

/* How windows slide over the last `rank` axes. */
typedef struct sliding {
    int rank;
    extent kernel[MAX_SPATIAL];
    int64_t stride[MAX_SPATIAL], dilation[MAX_SPATIAL];
    int64_t before[MAX_SPATIAL], after[MAX_SPATIAL]; /* the padding */
    extent counts[MAX_SPATIAL];                      /* of windows */
    extent overhang[MAX_SPATIAL];                    /* of the last window, past the padding */
} sliding;

typedef struct window_settings {
    lz_ints stride, padding, dilation;
    bool may_be_uneven;     /* the padding may have two entries for each dimension */
    bool strides_by_kernel; /* by default, as pools do */
} window_settings;

/* One value for each dimension, of at least `least`. Without `defaults`, the list may not be empty. */
bool take_setting(builder *b, const char *what, lz_ints list, int rank, const int64_t *defaults, int least,
                  int64_t *values);

/* These fill in a sliding whose rank is set, in this order. */
bool take_kernel(builder *b, lz_ints kernel, sliding *w);
bool take_window_settings(builder *b, const window_settings *settings, sliding *w);
bool count_windows(builder *b, outline images, sliding *w, bool ceil_mode);

/* How many elements a window reaches across in dimension `i`. */
extent window_span(symbols *s, const sliding *w, int i);

node *with_margins(builder *b, node *x, const sliding *w, number fill);

/* Gives a map of padded images the axes that count windows, or those that count a window's elements. */
void append_positions(axis_map *map, const sliding *w);
void append_taps(axis_map *map, const sliding *w);

/* The windows of a padded `x`, whose own axes come last. */
node *windows_of(builder *b, node *x, const sliding *w);

/* ---- pooling.c ---- */

/* Where each window of `x` has its `peak`: at the last NaN, or else at the first of the greatest. `places` has the
 * row-major index in its image of each element of `windows`, whose `own_axes` count a window's elements. */
node *peak_places(builder *b, node *windows, node *places, node *peak, axis_set own_axes);

/* The elements at such places of the images that are the last `rank` axes of `x`. */
node *elements_of_images(builder *b, node *x, int rank, node *places);

/* Sets a maximum's results. */
bool peak_results(lz_pair *result, const tensor *t, node *peak, node *places);

/* One entry may stand for both dimensions of an image. */
static inline lz_ints for_both_dimensions(lz_ints list, int64_t room[2]) {
    if (list.count != 1 || !list.values) return list;
    room[0] = room[1] = list.values[0];
    return (lz_ints){room, 2};
}

#endif
