/* The adjoints of overlapping windows, in forms that never store a value for each element of each window. */
#ifndef IR_WINDOW_ADJOINTS_H
#define IR_WINDOW_ADJOINTS_H

#include "ir/build.h"

/* As add_through_map, for a `map` with no ragged extent and no broadcast axis: each element of `source` sums over
 * the windows that hold it. Nothing need be added to a constant border of `source`.
 * Returns false, having done nothing, if the map is not one of such windows. */
bool add_through_windows(builder *b, node **sum, const node *source, const axis_map *map, node *cotangent);

/* A contraction that sums over the positions of many windows is itself a convolution, whose window is as large as an
 * image. This rewrites it and its factors in that form, and sets `back` to the order that restores the result's axes.
 * It returns false for any other. */
bool reorder_as_convolution(builder *b, contraction *c, node **first, node **second, int *back);

#endif
