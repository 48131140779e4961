/* The adjoints of the ops that move elements, in the cheapest form that each map allows. */
#ifndef IR_ADJOINTS_H
#define IR_ADJOINTS_H

#include "ir/derivatives.h"

/* The axes, longer than 1, along which `map` repeats its source. */
axis_set map_broadcast_axes(const axis_map *map);

/* Adds each element of `cotangent` to `*sum`, the derivative of `source`, where `map` reads it. */
void add_through_map(builder *b, node **sum, const node *source, const axis_map *map, node *cotangent);

/* The same for a gather along `axis` of the view `map` of `source`, but without a copy of the sums for
 * each index that the view broadcasts over. Returns false, having done nothing, if there is no such saving. */
bool add_through_shared_table(builder *b, node **sum, const node *source, const axis_map *map, node *index, int axis,
                              node *cotangent);

/* A view of `x` that looks past the latest updates to other regions. NULL if it is known to be zero. */
node *read_region(builder *b, node *x, const axis_map *map);

#endif
