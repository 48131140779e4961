/* Clusters. The stages of one share axes, such that different indices touch different elements. So a block of those
 * axes can go through all of them, on any thread, while its data is in cache. */
#ifndef LOWERING_CLUSTERS_CLUSTERS_H
#define LOWERING_CLUSTERS_CLUSTERS_H

#include "lowering/schedule/schedule.h"

enum { MOST_CLUSTER_STAGES = 64 };

struct cluster {
    int number;        /* clusters are formed backwards, so a higher one runs earlier */
    stage_list stages; /* in running order, which merge may change */
    axis_set shared;   /* indices into each stage's `shared_loops` */
    double work;
    double stored_bytes; /* by its stages */
    double stored_later; /* by all the stages that followed its last one in the schedule */
};

/* The stage's loops for these of its cluster's axes. */
static inline axis_set loops_along(const stage *s, axis_set axes) {
    axis_set loops = 0;
    for (; axes; axes &= axes - 1) loops |= axis_bit(s->shared_loops[first_axis(axes)]);
    return loops;
}

/* ---- fuse.c ---- */

void form_clusters(lowering *l);

/* ---- holding.c ---- */

/* The bytes that would wait long in memory if `s` ran as late as `c`, beyond those of its result. `stored_later` counts
 * what the stages after `s` store. */
double bytes_held_by_delay(const lowering *l, const stage *s, const cluster *c, double stored_later);

/* ---- nesting.c: which stages can be one nest ---- */

/* Whether it is loops that can share a nest, which a scan's or a scatter's cannot. */
bool is_mergeable(const stage *s);
bool have_same_loops(const stage *a, const stage *b);

/* How many of the stages, from the first, can make one call. `places` gets the place of each of those. */
int count_mergeable(const lowering *l, stage *const *stages, int count, axis_set shared, nest_place *places);

/* Whether two accesses of one nest, whose stages have these of its loops, touch the same element on every iteration. */
bool accesses_coincide(const expr *a, axis_set a_loops, const expr *b, axis_set b_loops);

/* ---- inspect.c ---- */

void print_clusters(text *out, const lowering *l);
void verify_clusters(const lowering *l);

#endif
