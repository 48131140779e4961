#include "ir/traced_order.h"

#include <stdlib.h>

typedef struct ranked_node {
    int64_t rank;
    node *node;
} ranked_node;

static int compare_ranks(const void *first, const void *second) {
    const ranked_node *a = first, *b = second;
    if (a->rank != b->rank) return a->rank < b->rank ? -1 : 1;
    return a->node->id - b->node->id;
}

node **traced_order(arena *a, const graph *g, bool keeps_arguments) {
    ranked_node *ranked = ARENA_NEW(a, ranked_node, g->node_count);
    for (int i = 0; i < g->node_count; i++) {
        node *n = g->nodes[i];
        bool leads = keeps_arguments && (n->op == OP_INPUT || n->op == OP_SCALAR);
        ranked[i] = (ranked_node){leads ? 0 : n->sequence, n};
        for (int k = 0; k < n->arity; k++) ranked[i].rank = larger(ranked[i].rank, ranked[n->operands[k]->id].rank);
    }
    if (g->node_count) qsort(ranked, (size_t)g->node_count, sizeof *ranked, compare_ranks);
    node **order = ARENA_NEW(a, node *, g->node_count);
    for (int i = 0; i < g->node_count; i++) order[i] = ranked[i].node;
    return order;
}
