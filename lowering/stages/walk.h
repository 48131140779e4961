/* The backward walk that makes stages. */
#ifndef LOWERING_STAGES_WALK_H
#define LOWERING_STAGES_WALK_H

#include "ir/simplify.h"
#include "lowering/stages/stages.h"

/* A nest has room for twice MOST_LEAVES accesses, which complex numbers need. */
enum { MOST_EXPRS = 160, MOST_LEAVES = 28 };

/* What recomputing a node takes, down to the nodes that will be loaded. */
typedef struct estimate {
    int operations, loads;
} estimate;

/* Each array has an entry for each node. */
typedef struct walk {
    lowering *l;
    expr **exprs; /* the first of those that its consumers have left on it */
    reason *must_store;
    estimate *estimates;
    const node **updates; /* the first write that starts from it */
} walk;

/* Fills in `estimates` and `updates`. */
void estimate_nodes(walk *w);

/* Why a node that has all its exprs must be stored, or REASON_NONE if each stage may compute it. */
reason reason_to_store(const walk *w, const node *n);

#endif
