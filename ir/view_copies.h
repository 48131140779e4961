/* Keeps a view of memory from being copied for the sake of a few of its elements.
 *
 * A transform or a saved program takes each argument as a row-major value, and puts that back if it was written. So a
 * small write to a strided argument would copy it out and back, and a gather across two of its axes would copy it to
 * merge them. Both go to the memory beneath instead.
 */
#ifndef IR_VIEW_COPIES_H
#define IR_VIEW_COPIES_H

#include "ir/graph.h"

/* `g` has been simplified, and so has the result, which is `g` itself if it has no such copy. */
graph without_view_copies(const graph *g, arena *scratch, arena *home);

#endif
