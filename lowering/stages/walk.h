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
    node_list *results;   /* those of its results that the graph has */

    /* holding.c */
    int *needed_until;    /* the latest node that is known to read it */
    double *stored_later; /* the bytes that the stages of later nodes store; known back to the node at hand */
    int *visited_for;     /* the node whose operands were last searched through it */
    double idle_bytes;    /* in all, that nodes were allowed to hold */
} walk;

/* ---- storing.c ---- */

/* Fills in `estimates` and `updates`. */
void estimate_nodes(walk *w);

/* Whether its consumers are likely to load it, as far as can be told before the walk reaches it. */
bool is_likely_loaded(const walk *w, const node *n);

/* Why a node that has all its exprs must be stored, or REASON_NONE if each stage may compute it. */
reason reason_to_store(const walk *w, const node *n);

/* ---- holding.c ---- */

void start_holding(walk *w);

/* Notes that the walk has passed `n`, and made `s` for it, which may be NULL. */
void note_visit(walk *w, const node *n, const stage *s);

/* The bytes that would wait long in memory only because the consumers of `n` compute it, beyond its own; or 0 if
 * storing it would gain little. */
double bytes_held_by_inlining(const walk *w, const node *n);

#endif
