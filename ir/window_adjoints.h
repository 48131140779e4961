/* The adjoints of overlapping windows, in forms that never store a value for each element of each window. */
#ifndef IR_WINDOW_ADJOINTS_H
#define IR_WINDOW_ADJOINTS_H

#include "ir/build.h"

/* As add_through_map, for a `map` with no ragged extent and no broadcast axis: each element of `source` sums over
 * the windows that hold it. Returns false, having done nothing, if the map is not one of such windows. */
bool add_through_windows(builder *b, node **sum, const node *source, const axis_map *map, node *cotangent);

/* The value of `n`. If that is a contraction which sums over the positions of many windows, as the gradient of a
 * convolution's weights does, it is put in the form of a convolution. */
node *as_convolution(builder *b, node *n);

#endif
