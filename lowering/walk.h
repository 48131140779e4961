/* The backward walk that makes stages. */
#ifndef LOWERING_WALK_H
#define LOWERING_WALK_H

#include "lowering/lowering.h"

/* What recomputing a node takes, down to the nodes that will be loaded. */
typedef struct estimate {
    int operations, loads;
} estimate;

typedef struct walk {
    lowering *l;
    term **terms; /* the first for each node */
    reason *must_store;
    estimate *estimates;
    const node **updates; /* for each node, the first write that starts from it */

} walk;

/* `outer` of `inner`. Equal maps are one object. */
const axis_map *composed(lowering *l, const axis_map *outer, const axis_map *inner);

void estimate_nodes(walk *w);

/* Why a node that has all its terms must be stored, or REASON_NONE if each stage may compute it. */
reason reason_to_store(walk *w, const node *n);

#endif
