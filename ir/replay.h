/* Making a graph's nodes again with another builder, with other values for its leaves. */
#ifndef IR_REPLAY_H
#define IR_REPLAY_H

#include "ir/build.h"

/* Embed it as the first member of whatever `substitute` needs. */
typedef struct graph_replay {
    const graph *graph;
    builder *builder;
    extent *atom_map; /* from the graph's symbols to the builder's, as for extent_import; NULL if they agree */
    node **nodes;     /* the new ones, by the ids of the old */
    /* Returns what stands for `n`, which is replay_copy unless it is special, or NULL on a failure. For an input or a
     * scalar, `ordinal` is its place among a run's inputs or scalars. */
    node *(*substitute)(struct graph_replay *r, const node *n, int ordinal);
    int count, input_count, scalar_count; /* replayed so far */
} graph_replay;

/* Goes on until the first `count` nodes have been replayed. Returns false on a failure. */
bool replay_nodes(graph_replay *r, int count);

/* Replays them all, in `order`. The builder's failure must have an escape. */
void replay_in_order(graph_replay *r, node *const *order, arena *scratch);

/* `n` itself, on the new operands. */
node *replay_copy(const graph_replay *r, const node *n);

/* The shape of `n` in the builder's symbols. */
void replay_shape(const graph_replay *r, const node *n, extent *shape);

static inline node *replayed(const graph_replay *r, const node *n) {
    return r->nodes[n->id];
}

#endif
