/* What the passes that cut a cluster into blocks share. */
#ifndef LOWERING_BLOCKS_H
#define LOWERING_BLOCKS_H

#include "lowering/lowering.h"

static inline int last_part(const cluster_axis *axis) {
    return 31 - __builtin_clz(axis->parts);
}

static inline int loop_for(const stage *s, const cluster_axis *axis) {
    return s->shared_loops[last_part(axis)];
}

static inline int addressed_count(const stage *s) {
    return s->terms.count + (s->store != NULL);
}

/* The term if it has addresses, as loads, stores and iotas do; else NULL. */
static inline term *addressed(const stage *s, int i) {
    term *t = i < s->terms.count ? s->terms.items[i] : s->store;
    return t->value || t->node->op == OP_IOTA ? t : NULL;
}

static inline bool is_tile(const term *t) {
    return t->value && memory_of(t)->is_tile;
}

/* 1 for a loop over rows, 2 for one over columns, and 0 for a batch. */
static inline int product_role(const stage *s, int loop) {
    product_axes axes = product_axes_of(s->node);
    return has_axis(axes.rows, loop) + 2 * has_axis(axes.columns, loop);
}

/* Sets `flat` to the addresses over the whole value. */
void address_whole(lowering *l, term *t);

/* Marks the memory that only one block at a time needs. */
void find_tiles(lowering *l, const cluster *c);

/* A pointwise stage that is the last to read a tile writes over it, which halves what the cache must hold. */
void reuse_tiles(const cluster *c);

/* Likewise a value that outlives the step takes the place of one that each block has finished reading. */
void reuse_spent_memory(const lowering *l, const cluster *c);

/* A tile has its value's axes in order, or with `across` has the last cluster axis innermost. */
void lay_out_tile(lowering *l, const cluster *c, const term *t, bool across);

/* Joins the shared axes that every access steps through evenly. That is also how the rows of a nested
 * tensor's components become one run. */
void join_axes(lowering *l, cluster *c);

/* With `across`, the last axis gets enough items to fill vectors. */
void size_blocks(const lowering *l, cluster *c, bool across);

#endif
