/* Joining parts that are already in host memory, at the call.
 *
 * A recorded join has nodes for each part, so a list that grows would need a new plan on each turn. A long run of parts
 * that need no computing is copied into one input instead, whose size a plan can leave open. */
#ifndef OPS_PACKING_H
#define OPS_PACKING_H

#include "ops/arguments.h"

/* How many of the first `parts` are to be packed; it may be none. */
int64_t count_packable(const lz_tensor *parts, int64_t count, lz_dtype dtype);

/* An input of this shape that holds those parts side by side along `axis`, which they lack if `stacks`. */
node *packed_parts(const lz_tensor *parts, int64_t count, outline shape, int axis, bool stacks);

#endif
