/* The order in which a graph's nodes were traced. It needs the memory that the program would if each op ran at once. */
#ifndef IR_TRACED_ORDER_H
#define IR_TRACED_ORDER_H

#include "ir/build.h"

/* The nodes in that order, operands first. With `keeps_arguments`, inputs and scalars lead in the order that they have
 * now, in which a run gives them. The arena's failure must have an escape. */
node **traced_order(arena *a, const graph *g, bool keeps_arguments);

#endif
