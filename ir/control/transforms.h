/* The transforms' rules for control nodes. Each runs its transform on the bodies, and makes a control node of the
 * outcome. It is called at the control node's entry, and reads or sets the values of that node's results. */
#ifndef IR_CONTROL_TRANSFORMS_H
#define IR_CONTROL_TRANSFORMS_H

#include "ir/control/bodies.h"

void control_batched(builder *b, const tape *t, int entry, node **values, extent *batch_size);
void control_tangents(builder *b, const tape *t, int entry, const node *primal, node **tangents);
void control_cotangents(builder *b, const tape *t, int entry, const node *primal, node **cotangents);

/* Computes before a scan the products that depend on its slices but on nothing that it carries. */
void lift_products(builder *b, control *c);

/* The entry of an argument of the node, if it is inside; otherwise NO_ENTRY. */
static inline int inside_entry(const tape *t, const node *argument) {
    int entry = tape_find(t, argument);
    return entry != NO_ENTRY && t->entries.items[entry].is_inside ? entry : NO_ENTRY;
}

#define EACH_ARGUMENT(kind, i, c) \
    for (int kind = 0; (kind) < ARGUMENT_KINDS; (kind)++) \
        for (int i = 0; (i) < (c)->arguments[kind].count; (i)++)

#endif
